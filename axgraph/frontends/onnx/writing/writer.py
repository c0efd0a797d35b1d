"""The walk that exports a graph, or a scan's step, and the table of rules that it follows.

ONNX goes by position, so a tensor remembers the order in which its axes happen to lie, and is
transposed only when a node needs another.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from axgraph import Axes, Axis, Op, graph
from axgraph.errors import report
from axgraph.frontends.onnx.marks import BOTH_BRANCHES
from axgraph.frontends.onnx.writing.builder import Builder, Data, Value, integers, number
from axgraph.frontends.onnx.writing.lengths import Lengths, UnknownLength
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Dim, Size
from axgraph.graph.dtypes import INT64
from axgraph.ops.invariants import IF_STARTED

F = TypeVar("F", bound=Callable[..., Any])

Groups: TypeAlias = Sequence[Sequence[Axis]]
"""For each dimension of an ONNX tensor, the axes that it runs through: none, one or several."""


class Tensor(NamedTuple):
    """`value` has a dimension for each of `axes`. Its op repeats it along any other axes."""

    value: Value
    axes: Axes


RULES: dict[type[Op], list[Callable[[Writer, Any], Tensor | None]]] = {}

_CHOICES = {BOTH_BRANCHES, IF_STARTED}  # open loops that are saved as a `where`
_ROUNDING = (*graph.ARITHMETIC, graph.Size, graph.CustomGradient)


def rule(*kinds: type[Op], special: bool = False) -> Callable[[F], F]:
    """Register an exporter. A `special` one is tried first, and declines by returning None."""

    def register(function: F) -> F:
        for kind in kinds:
            rules = RULES.setdefault(kind, [])
            rules.insert(0 if special else len(rules), function)
        return function

    return register


def refusal(op: Op, reason: str, remedy: str = "") -> ValueError:
    return ValueError(report(f"cannot export {op.kind}: {reason}", remedy=remedy, at=op.location))


def each(axes: Iterable[Axis]) -> Groups:
    return [[axis] for axis in axes]


class Writer:
    """Exports ops into one ONNX graph. `tensors` begins with those that it is given."""

    def __init__(self, builder: Builder, lengths: Lengths, tensors: ChainMap[Op, Tensor]) -> None:
        self.builder, self.lengths, self.tensors = builder, lengths, tensors
        self.emit, self.size = builder.emit, lengths.size
        self.pending: list[Op] = []  # the ops of the current `run`
        self._exported: set[Op] = set()

    def run(self, roots: Iterable[Op]) -> None:
        """Export all that `roots` need, beyond the ops that this graph already has."""
        own = self.tensors.maps[0]
        order = graph.ordered(roots, lambda op: () if op in own else op.running_args)
        self.pending = [op for op in order if op not in own]
        for op in self.pending:
            if isinstance(op, graph.Scan) and op.is_open and _CHOICES.isdisjoint(op.metadata):
                raise refusal(op, "while_loop and cond are not exported")
            if op in own or isinstance(op, graph.Scan | graph.Call):
                continue
            try:
                own[op] = self._tensor(op)
            except UnknownLength as error:
                remedy = "Set its length, or list an input that has this axis."
                raise refusal(op, f"{error} has no length", remedy) from None
            self._exported.add(op)

    def _tensor(self, op: Op) -> Tensor:
        attempts = (export(self, op) for export in RULES.get(type(op), ()))
        tensor = next((found for found in attempts if found is not None), None)
        if tensor is None:
            raise refusal(op, "ONNX has nothing like it")
        if isinstance(op, _ROUNDING) and isinstance(tensor.value, str):
            narrow = self.builder.name(self.builder.narrowed(tensor.value, op.dtype))
            tensor = Tensor(self.builder.widened(narrow, op.dtype), tensor.axes)
        return Tensor(tensor.value, Axes([op.axes[op.axes.index(a)] for a in tensor.axes]))

    def instead(self, op: Op) -> Tensor:
        """Export an op that a rule has just composed from exported ones."""
        pending = self.pending
        self.run([op])
        self.pending = pending
        return self.tensors[op]

    def can_see_into(self, op: Op) -> bool:
        """Whether `op` is computed here from its args, and is neither fed nor handed to a step."""
        return op in self._exported

    def whole(self, op: Op) -> Tensor:
        """`op`'s tensor with all its axes."""
        tensor = self.tensors[op]
        return self.spread(tensor, (op.axes - tensor.axes) + tensor.axes)

    def spread(self, tensor: Tensor, axes: Axes) -> Tensor:
        """`tensor` on `axes`, in order, repeated along those that it lacks."""
        groups = [[axis] if axis in tensor.axes else [] for axis in axes]
        value = self.arranged(tensor, groups)
        repeats = [1 if axis in tensor.axes else self.size(axis) for axis in axes]
        if any(count != 1 for count in repeats):
            value = self.emit("Expand", value, self.lengths.vector(repeats))
        return Tensor(value, axes)

    def in_order(self, op: Op, axes: Axes | None = None) -> Value:
        """`op`'s value with a dimension for each of `axes`; by default its own."""
        order = op.axes if axes is None else Axes([op.axes[op.axes.index(a)] for a in axes])
        return self.spread(self.tensors[op], order).value

    def arranged(self, tensor: Tensor, groups: Groups) -> Value:
        """`tensor` with one dimension for each of `groups`, which divide its axes."""
        value, order = tensor.value, [tensor.axes.index(a) for group in groups for a in group]
        if order != sorted(order) and isinstance(value, Data):
            value = value._replace(array=value.array.transpose(order))
        elif order != sorted(order):
            value = self.emit("Transpose", value, perm=order)
        if all(len(group) == 1 for group in groups):
            return value
        if isinstance(value, str) and all(len(group) <= 1 for group in groups):
            return self.emit("Unsqueeze", value, integers(_empty(groups)))
        sizes = {axis: self.size(axis) for axis in tensor.axes}
        return self.reshaped(value, [dims.product([sizes[a] for a in group]) for group in groups])

    def parted(self, value: Value, groups: Groups) -> Tensor:
        """The reverse of `arranged`."""
        axes = Axes([axis for group in groups for axis in group])
        if any(len(group) > 1 for group in groups):
            value = self.reshaped(value, [self.size(axis) for axis in axes])
        elif _empty(groups):
            value = self.emit("Squeeze", value, integers(_empty(groups)))
        return Tensor(value, axes)

    def reshaped(self, value: Value, sizes: list[Size]) -> Value:
        is_open = [isinstance(size, Dim) for size in sizes]
        if isinstance(value, Data) and not any(is_open):
            return value._replace(array=np.reshape(value.array, sizes))  # type: ignore[arg-type]
        if sum(is_open) <= 1 and 0 not in sizes:
            shape = [-1 if isinstance(size, Dim) else size for size in sizes]
            return self.emit("Reshape", value, integers(shape))
        return self.emit("Reshape", value, self.lengths.vector(sizes), allowzero=1)

    def counting(self, axis: Axis, start: Size = 0, step: int = 1) -> Value:
        """The int64 numbers `start`, `start + step`, … along `axis`."""
        bounds = map(self.lengths.scalar, (start, start + step * self.size(axis)))
        return self.emit("Range", *bounds, number(step, INT64))


def _empty(groups: Groups) -> list[int]:
    return [k for k, group in enumerate(groups) if not group]
