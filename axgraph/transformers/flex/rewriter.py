"""Flex in front of any back end, and the executable that tells a first call from a later one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axgraph.graph import Binding, Storage
from axgraph.graph.dtypes import is_complex
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Program
from axgraph.ir.remarks import Declined
from axgraph.lowering import Lowered, Slots, Source, lower
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable, Timing
from axgraph.transformers.flex.expansion import expand, tensors_in
from axgraph.transformers.flex.keys import Key
from axgraph.transformers.flex.marks import Marker
from axgraph.transformers.flex.records import Recorder
from axgraph.transformers.flex.scales import Scales
from axgraph.transformers.flex.tensors import Tensor, Tensors
from axgraph.transformers.rewriter import Rewriter
from axgraph.transformers.summary import Estimate


class Flex(Rewriter):
    """Marks each write while lowering, expands the marks into arithmetic, and keeps the scales."""

    def __init__(
        self, backend: Backend, slots: Slots, recorder: Recorder, fixed_point: bool = False
    ) -> None:
        super().__init__(backend, slots)
        self._tensors = Tensors()
        self._scales = Scales(backend, slots.stored, self._tensors, recorder, fixed_point)

    @contextmanager
    def adding(self, source: Source) -> Iterator[None]:
        yield
        self._tensors.add(source)
        self._scales.hand_out_spares()

    def lower(self, source: Source, lengths: Binding, target: Target) -> Lowered:
        marker = Marker(self._tensors, self._scales.constant)
        return lower(source, lengths, self.slots, target.check_nans, marker)

    def compile(self, program: Program, target: Target) -> Executable:
        return _FlexExecutable(program, self._scales, partial(super().compile, target=target))

    def plain(self, program: Program) -> Program:
        return expand(program, self._scales.fixed_point, False)[0]

    def set_value(self, op: Storage, value: np.ndarray) -> None:
        if is_complex(op.dtype):  # it has no scale
            return super().set_value(op, value)
        self._scales.settle()
        self._scales.write(op, value)

    def note_stored(self, new: Sequence[Slot]) -> None:
        self._scales.is_settled = False

    def own_slots(self) -> list[Slot]:
        self._scales.settle()
        return self._tensors.slots()

    def renamed(self, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A checkpoint's own state, with each row of scales under the name of a slot of today's."""
        self._scales.settle()
        keys = {name: key for name in saved if (key := Key.parsed(name)) is not None}
        slots = dict(zip(keys, self._tensors.slots_for(list(keys.values())), strict=True))
        self._tensors.slots()  # which names them
        return {slots[name].name if name in slots else name: x for name, x in saved.items()}

    def read(self, slot: Slot) -> np.ndarray:
        self._scales.settle()
        return self.backend.read(slot)

    def write(self, slot: Slot, value: np.ndarray) -> None:
        self._scales.restore(slot, value)


class _Variant(NamedTuple):
    executable: Executable
    written: list[Tensor]


class _FlexExecutable(Executable):
    """Runs a slower program, which measures before it rounds, while some tensor is unwritten."""

    def __init__(
        self, program: Program, scales: Scales, compile: Callable[[Program], Executable]
    ) -> None:
        self._program, self._scales, self._compile = program, scales, compile
        self._tensors = [x for x in tensors_in(program.roots) if not x.was_rounded]
        self._variants: dict[bool, _Variant] = {}
        self._steady_in = -1  # the epoch in which all its tensors were found written

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        variant = self._current()
        return self._noted(variant, variant.executable.run(feeds))

    def try_run(self, feeds: tuple[Any, ...]) -> list[np.ndarray] | None:
        variant = self._current()
        results = variant.executable.try_run(feeds)
        return None if results is None else self._noted(variant, results)

    def explain(self) -> tuple[str, str]:
        heading, steps = self._steady.explain()
        return (
            f"flex: {len(self._tensors)} tensors with scales, after the first call; {heading}",
            steps,
        )

    def text(self) -> str:
        return self._steady.text()

    def estimates(self) -> Iterable[Estimate]:
        return self._steady.estimates()

    def scratch_bytes(self) -> int:
        return self._steady.scratch_bytes()

    @property
    def declined(self) -> Sequence[Declined]:  # type: ignore[override]
        return self._steady.declined

    @property
    def _steady(self) -> Executable:
        return self._variant(first=False).executable

    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        return self._current().executable.profile(feeds)

    def _current(self) -> _Variant:
        scales = self._scales
        scales.settle()
        if self._steady_in != scales.epoch:
            if not scales.fixed_point and not all(map(scales.is_written, self._tensors)):
                return self._variant(first=True)
            self._steady_in = scales.epoch
        return self._variant(first=False)

    def _variant(self, first: bool) -> _Variant:
        if first not in self._variants:
            program, written, outcomes = expand(self._program, self._scales.fixed_point, first)
            if self._scales.recorder.is_on:
                program = replace(program, results=(*program.results, *outcomes))
            self._variants[first] = _Variant(self._compile(program), written)
        return self._variants[first]

    def _noted(self, variant: _Variant, results: list[np.ndarray]) -> list[np.ndarray]:
        recorder = self._scales.recorder
        if recorder.is_on and variant.written:
            *results, scales, peaks = results
            recorder.note(variant.written, scales, peaks)
        recorder.step += 1
        return results
