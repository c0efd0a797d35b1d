"""The microkernel: the one loop in which every matrix product and convolution spends its time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, Literal, NamedTuple

import numpy as np

from axgraph.codegen.cpu.matmul.lookahead import Fetcher
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.scalar_functions import FUNCTIONS
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.indexing import row_major
from axgraph.ir.symbolic import Symbolic
from axgraph.plan.dims import Dim
from axgraph.target.machine import Machine

_LONGEST_UNROLLED = 8
_MULTIPLY_ADDS_A_PASS = 48  # beside which a loop's own instructions no longer count

Mask = Literal["left", "right"] | None
"""The factor of a masked product whose zeros hide NaN and infinities in the other."""


class Settings(NamedTuple):
    """The words of a microkernel's last argument."""

    wanted: Any  # the head of the queue of lines to fetch,
    wanted_end: Any  # and its end
    left_step: Any
    right_step: Any
    source_step: Any
    panel_stride: Any
    totals_stride: Any
    resumed: Any  # whether to add to the totals
    source: Any  # the right operand as it lies, if the microkernel packs it
    stage: Any  # room for a packed copy of the left rows,
    is_staged: Any  # and whether it holds those of this strip


@dataclass(frozen=True)
class Microkernel(Routine):
    """`totals[rows, columns] (+)= Σ left[rows, depth] · right[depth, columns]`, for several panels.

    Each left element is broadcast against a row of `right`, which is contiguous. The length of the
    outermost dimension of the `depth` is an argument, and so are its strides unless it is
    `unrolled`. So a few microkernels serve all the matrix products of a program.

    The multiplications hide the time of other work. Each pass of the innermost loop fetches `pace`
    lines ahead. One that `packs` reads the right operand where it lies, and leaves it in the panels
    for later strips. If it `stages`, its first panel copies the left rows, which are neighbours,
    for the other panels to read.

    A `mask` matters only where the plain sum is NaN, so only then is the work done again with it.
    """

    dtype: np.dtype
    rows: int
    columns: int
    depth: tuple[Dim, ...]  # strides: left, right, and the right one's source if it packs
    mask: Mask = None
    unrolled: int = 1  # steps in a pass
    pace: int = 0
    left_ahead: int = 0  # elements, by which to fetch the left operand ahead of its first row
    stages: bool = False

    @property
    def packs(self) -> bool:
        return len(self.depth[0].strides) == 3

    def emit(self, f: Function) -> None:
        _, row_table = f.pointer_parameter(), f.pointer_parameter()
        right_start, totals_start = (f.pointer_parameter(self.dtype) for _ in range(2))
        panels, count = f.integer_parameter(), f.integer_parameter()
        words = f.pointer_parameter()
        settings = Settings(*((words + k).load() for k in range(len(Settings._fields))))
        left_rows = [(row_table + i).load().as_pointer(self.dtype) for i in range(self.rows)]
        fetcher, stage = Fetcher(f, words), settings.stage.as_pointer(self.dtype)
        in_stage = row_major([*(dim.length for dim in self.depth), self.rows])
        depth = [
            Dim(dim.length, (stride, *dim.strides))
            for dim, stride in zip(self.depth, in_stage, strict=False)
        ]
        if self.unrolled == 1:
            steps = in_stage[0], settings.left_step, settings.right_step, settings.source_step
            depth[0] = Dim(0, steps[: len(depth[0].strides)])
        if self.stages:
            left_rows = [left_rows[0] + i for i in range(self.rows)]

        def step(in_stage: Index, left: Index, in_panel: Index, *in_source: Index) -> None:
            if self.left_ahead:
                (left_rows[0] + left + self.left_ahead).prefetch()
            if self.stages:
                (stage + in_stage).store((left_rows[0] + left).load(self.rows))
            line = sums.line(source + in_source[0] if self.packs else right + in_panel)
            for k, vector in enumerate(line * self.packs):
                (right + in_panel + k * vector.lanes).store(vector)
            sums.add(left_rows, left, line)

        def staged_step(in_stage: Index, _: Index, in_panel: Index) -> None:
            sums.add([stage + i for i in range(self.rows)], in_stage, sums.line(right + in_panel))

        def masked_step(_: Index, left: Index, in_panel: Index, *__: Index) -> None:
            sums.add(left_rows, left, sums.line(right + in_panel), self.mask)

        fetch = partial(fetcher.fetch, self.pace) if self.pace else None
        with f.loop(0, panels) as panel:
            right = right_start + panel * settings.panel_stride
            source = settings.source.as_pointer(self.dtype) + panel * self.columns
            sums = Sums(f, self.dtype, self.rows, self.columns)
            with f.when(not self.stages or panel.equals(0)):
                over_depth(f, depth, count, step, self.unrolled, fetch)
            if self.stages:
                with f.when(panel > 0):
                    over_depth(f, depth, count, staged_step, self.unrolled, fetch)
            if self.mask is not None:
                with f.when(sums.hold_nan()):
                    sums.clear()
                    over_depth(f, depth, count, masked_step)
            totals = totals_start + panel * self.columns
            sums.store(totals, settings.totals_stride, settings.resumed)
        if self.pace:
            fetcher.close()


class Sums:
    """A microtile's registers: for each left row, vectors that cover `columns`. They start at 0."""

    def __init__(self, f: Function, dtype: np.dtype, rows: int, columns: int) -> None:
        self._f, self._columns, self._lanes = f, columns, f.machine.lanes(dtype)
        self._starts = range(0, columns, self._lanes)
        zero = f.constant(0, dtype, self._lanes)
        self._sums = [[Variable(zero) for _ in self._starts] for _ in range(rows)]

    def line(self, right: Pointer) -> list[Value]:
        lanes = self._lanes
        return [
            (right + j).load(min(lanes, self._columns - j)).padded(lanes, 0) for j in self._starts
        ]

    def add(
        self, left_rows: Sequence[Pointer], left_offset: Index, line: list[Value], mask: Mask = None
    ) -> None:
        """One step of the depth."""
        for left, row in zip(left_rows, self._sums, strict=True):
            factor = (left + left_offset).load().splat(self._lanes)
            for vector, total in zip(line, row, strict=True):
                if mask is None:
                    total.set(factor.fma(vector, total.get()))
                else:
                    pair = (factor, vector) if mask == "left" else (vector, factor)
                    total.set(total.get() + FUNCTIONS["masked_multiply"](*pair))

    def hold_nan(self) -> Value:
        """It may also be true if they hold infinities."""
        by_row = (reduce(add, (total.get() for total in row)) for row in self._sums)
        return reduce(add, by_row).is_nan().any()

    def clear(self) -> None:
        for row in self._sums:
            for total in row:
                total.set(0)

    def store(self, totals: Pointer, row_stride: Index, resumed: Value) -> None:
        """Write whole vectors, added to what is there unless `resumed` is 0."""
        places = [
            (totals + row_stride * i + j, total)
            for i, row in enumerate(self._sums)
            for j, total in zip(self._starts, row, strict=True)
        ]
        with self._f.when(resumed.differs(0)):
            for place, total in places:
                total.set(total.get() + place.load(self._lanes))
        for place, total in places:
            place.store(total.get())


def microtile_shapes(machine: Machine) -> list[tuple[int, int]]:
    """(rows, vectors) that leave registers for a line of the right operand and a broadcast."""
    if machine.registers >= 32:
        return [(6, 4), (4, 4), (8, 3), (8, 2), (8, 1)]
    return [(6, 2), (4, 3), (4, 2), (8, 1)]


def step_cycles(rows: int, vectors: int) -> float:
    """Two multiply-adds or two loads a cycle, and four cycles from one step to the next."""
    return max(rows * vectors / 2, (rows + vectors) / 1.8, 4) + 0.1 * (rows + vectors)


def unrolling_for(rows: int, vectors: int) -> int:
    """How far it pays to unroll a microkernel's loop."""
    return 2 if 2 * rows * vectors >= _MULTIPLY_ADDS_A_PASS else 4


def over_depth(
    f: Function,
    dims: Sequence[Dim],
    count: Value,
    visit: Callable[..., None],
    unrolled: int = 1,
    each_pass: Callable[[], None] | None = None,
) -> None:
    """Call `visit` with the operands' offsets at every position of `dims`, the first `count` long.

    The innermost loop takes up to `unrolled` steps in a pass, or all if it is short.
    """

    def moved(offsets: Sequence[Index], dim: Dim, steps: Index) -> list[Index]:
        return [x + steps * stride for x, stride in zip(offsets, dim.strides, strict=True)]

    def passes(level: int, offsets: Sequence[Index], i: Value, steps: int) -> None:
        is_innermost = level == len(dims) - 1
        if is_innermost and each_pass:
            each_pass()
        start = moved(offsets, dims[level], i)
        for k in range(steps):
            here = moved(start, dims[level], k)
            visit(*here) if is_innermost else walk(level + 1, here)
            f.keep_order()

    def walk(level: int, offsets: Sequence[Index]) -> None:
        steps = steps_in_a_pass(dims[: level + 1], unrolled) if level == len(dims) - 1 else 1
        if level or steps == 1:
            with f.loop(0, dims[level].length if level else count, steps) as i:
                return passes(level, offsets, i, steps)
        with f.loop_if_any(0, count & -steps, steps) as i:
            passes(level, offsets, i, steps)
        with f.loop_if_any(count & -steps, count) as i:
            visit(*moved(offsets, dims[level], i))

    walk(0, [0] * len(dims[0].strides))


def steps_in_a_pass(dims: Sequence[Dim], unrolled: int) -> int:
    if len(dims) == 1:
        return unrolled
    length = dims[-1].length
    if not isinstance(length, Symbolic) and length <= _LONGEST_UNROLLED:
        return length
    return next(n for n in (max(unrolled, 2), 2, 1) if length % n == 0)
