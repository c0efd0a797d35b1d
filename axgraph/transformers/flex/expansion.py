"""The flex pass: replace each marked write by its arithmetic, and add the scales' state.

A tensor's scale follows from its history, so one kernel can compute the tensor, round it and find
its maximum. Only a first write needs the true maximum beforehand. All of a scan's steps together
are one write.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, all_nodes, rebuilt
from axgraph.lowering.printing import Printing
from axgraph.transformers.flex import autoflex
from axgraph.transformers.flex.autoflex import row, stacked
from axgraph.transformers.flex.marks import Write
from axgraph.transformers.flex.tensors import Tensor


class Expanded(NamedTuple):
    """`written` has a tensor for each write of the program; `outcomes`, their scales and peaks."""

    program: Program
    written: list[Tensor]
    outcomes: tuple[Node, ...]


def tensors_in(roots: Sequence[Node]) -> list[Tensor]:
    return list(dict.fromkeys(write.tensor for write in _writes_in(roots)))


def expand(program: Program, fixed_point: bool, first: bool) -> Expanded:
    """`first` says that some of the program's tensors may never have been written."""
    tensors = tensors_in(program.roots)
    if not tensors:
        return Expanded(program, [], ())
    call = _Call(tensors, fixed_point, first)
    program = program.with_roots(call.expanded(program.roots))
    program = replace(program, writes={**program.writes, **call.new_rows()})
    written, scales, peaks = zip(*call.log, strict=True)
    return Expanded(program, list(written), (stacked(scales), stacked(peaks)))


def _writes_in(roots: Sequence[Node]) -> list[Write]:
    return [node for node in dict.fromkeys(all_nodes(roots)) if isinstance(node, Write)]


def _prints(node: Node) -> bool:
    return isinstance(node, nodes.CallResult) and isinstance(node.call.function, Printing)


def _quantised(write: Write, x: Node, scale: Node) -> tuple[Node, Node]:
    """The value and its peak. At a scale of 0, a tensor that `was_rounded` is not written."""
    value, peak = autoflex.quantise(x, scale, write.truncate)
    if not write.tensor.was_rounded:
        return value, peak
    has_scale = build.apply("greater", scale, 0)
    everywhere = build.broadcast(has_scale, x.shape, [None] * len(x.shape))
    value = build.apply("where", everywhere, value, build.cast(x, value.dtype))
    return value, build.apply("where", has_scale, peak, -1)


class _Scope(ABC):
    """Expands the writes of a whole call, or of one scan's step."""

    is_a_rehearsal = False

    def expanded(self, roots: Sequence[Node], given: Mapping[Node, Node] = {}) -> list[Node]:
        new = dict(given)
        for old in ordered(roots):
            if old in new:
                continue
            args = [new[arg] for arg in old.args]
            if isinstance(old, Write):
                new[old] = self.write(old, args[0])
            elif isinstance(old, nodes.Scan) and (writes := _writes_in(old.body.outputs)):
                new[old] = self.scan(old.with_args(args), writes)
            elif self.is_a_rehearsal and _prints(old):
                new[old] = build.constant(0, old.dtype)
            elif isinstance(old, nodes.ScanResult) and old.position >= old.scan.carries:
                gained = old.with_args(args).scan.carries - old.scan.carries
                new[old] = replace(old, args=tuple(args), position=old.position + gained)
            else:
                new[old] = rebuilt(old, args)
        return [new[root] for root in roots]

    @abstractmethod
    def write(self, write: Write, x: Node) -> Node:
        """The value of `write`, whose operand is now `x`."""

    @abstractmethod
    def scan(self, scan: nodes.Scan, writes: list[Write]) -> Node:
        """`scan` with its `writes` expanded."""


class _Step(_Scope):
    """Quantises at `scales`, or with None only measures. `peaks` gains each write's maximum."""

    def __init__(self, scales: Mapping[Write, Node] | None) -> None:
        self._scales, self.is_a_rehearsal = scales, scales is None
        self.peaks: dict[Write, Node] = {}

    def write(self, write: Write, x: Node) -> Node:
        if self._scales is None:
            self.peaks[write] = autoflex.largest(x)
            return build.cast(x, write.dtype)
        value, self.peaks[write] = _quantised(write, x, self._scales[write])
        return value

    def scan(self, scan: nodes.Scan, writes: list[Write]) -> Node:
        scales = None if self._scales is None else [self._scales[write] for write in writes]
        loop, peaks = _watched(scan, writes, scales)
        self.peaks.update(zip(writes, peaks, strict=True))
        return loop


def _watched(
    scan: nodes.Scan, writes: list[Write], scales: list[Node] | None
) -> tuple[Node, list[Node]]:
    """`scan` with a `_Step` for its step, and each write's maximum over all the steps, or -1."""
    fresh: dict[Node, Node] = {old: replace(old) for old in scan.body.parameters}
    parameters = [fresh[old] for old in scan.body.parameters]
    args, step = scan.args, _Step(None)
    if scales is not None:
        args += (stacked(scales),)
        parameters.append(build.parameter((len(scales),), np.float32, scan.origin))
        step = _Step({write: row(parameters[-1], k) for k, write in enumerate(writes)})
    outputs = step.expanded(scan.body.outputs, fresh)
    peaks = stacked([step.peaks[write] for write in writes])
    so_far, count = build.parameter(peaks.shape, peaks.dtype, scan.origin), scan.carries
    parameters.insert(count, so_far)
    outputs.insert(count, build.apply("maximum", so_far, peaks))
    args = (*args[:count], build.full(-1, peaks.shape, peaks.dtype), *args[count:])
    body = nodes.Body(tuple(parameters), tuple(outputs))  # type: ignore[arg-type]
    loop = replace(scan, args=args, body=body, carries=count + 1)
    overall = nodes.ScanResult((loop,), peaks.shape, peaks.dtype, scan.origin, count)
    return loop, [row(overall, k) for k in range(len(writes))]


class _Call(_Scope):
    """Runs Autoflex, for all tensors at once where they are written once."""

    def __init__(self, tensors: list[Tensor], fixed_point: bool, first: bool) -> None:
        self._fixed_point, self._first = fixed_point, first
        slots = [tensor.slot for tensor in tensors]
        states = [nodes.State((), slot.shape, slot.dtype, None, slot) for slot in slots]
        self._table = stacked(states)
        scales = autoflex.predicted(self._table)
        self._rows: dict[Tensor, Node] = dict(zip(tensors, states, strict=True))
        self._predictions = {tensor: row(scales, k) for k, tensor in enumerate(tensors)}
        self._unrecorded: dict[Tensor, tuple[Node, Node]] = {}
        self.log: list[tuple[Tensor, Node, Node]] = []

    def write(self, write: Write, x: Node) -> Node:
        scale = self._scale(write.tensor, lambda: autoflex.largest(x))
        value, peak = _quantised(write, x, scale)
        self._note(write.tensor, scale, peak)
        return value

    def scan(self, scan: nodes.Scan, writes: list[Write]) -> Node:
        magnitudes = _watched(scan, writes, None)[1] if self._first else []
        scales = [self._scale(w.tensor, lambda k=k: magnitudes[k]) for k, w in enumerate(writes)]  # type: ignore[misc]
        loop, peaks = _watched(scan, writes, scales)
        for write, scale, peak in zip(writes, scales, peaks, strict=True):
            self._note(write.tensor, scale, peak)
        return loop

    def new_rows(self) -> dict[nodes.Slot, Node]:
        is_once_each = len(self.log) == len(self._rows)
        table = self._table if is_once_each else stacked(list(self._rows.values()))
        scales, peaks = zip(*(self._unrecorded[tensor] for tensor in self._rows), strict=True)
        table = autoflex.recorded(table, stacked(scales), stacked(peaks))
        return {tensor.slot: row(table, k) for k, tensor in enumerate(self._rows)}

    def _scale(self, tensor: Tensor, magnitude: Callable[[], Node]) -> Node:
        prediction = self._predictions[tensor]
        if tensor in self._unrecorded:
            scale, peak = self._unrecorded.pop(tensor)
            table = autoflex.recorded(*(stacked([x]) for x in (self._rows[tensor], scale, peak)))
            self._rows[tensor] = row(table, 0)
            prediction = row(autoflex.predicted(table), 0)
        elif self._first and not tensor.was_rounded:
            prediction = autoflex.first_or_predicted(prediction, magnitude())
        if self._fixed_point and not tensor.was_rounded:
            return build.constant(autoflex.FIXED_SCALE, np.float32)
        return prediction

    def _note(self, tensor: Tensor, scale: Node, peak: Node) -> None:
        self._unrecorded[tensor] = scale, peak
        self.log.append((tensor, scale, peak))
