"""The microkernel: the one loop in which every matrix product and convolution spends its time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Literal, NamedTuple

import numpy as np

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.scalar_functions import FUNCTIONS
from axgraph.codegen.llvm.values import INT32, INT64, Pointer, Value
from axgraph.ir.symbolic import Symbolic
from axgraph.plan.dims import Dim
from axgraph.schedule.machine import LINE_BYTES, Machine

AHEAD_FRACTION = 10  # bits
MOST_ROWS = 32
_LONGEST_UNROLLED = 8

Mask = Literal["left", "right"] | None
"""The factor of a masked product whose zeros hide NaN and infinities in the other."""


class Settings(NamedTuple):
    """The words of a microkernel's last argument."""

    left_step: Any
    right_step: Any
    panel_stride: Any
    totals_stride: Any
    resumed: Any  # whether to add to the totals
    streams: Any  # how many of the epilogue's rows follow `MOST_ROWS` left rows in the row table
    ahead: Any  # the address of what will be packed next,
    ahead_lines: Any  # that of a table of its lines' offsets,
    ahead_position: Any  # and the place in that table, in fixed point, which the microkernel moves
    ahead_pace: Any  # by this much for each step of the depth,
    busy_panels: Any  # in so many panels of each strip
    stage: Any  # room for a packed copy of the left rows,
    is_staged: Any  # and whether it holds those of this strip


@dataclass(frozen=True)
class Microkernel(Routine):
    """`totals[rows, columns] (+)= Σ left[rows, depth] · right[depth, columns]`, for several panels.

    Each left element is broadcast against a row of `right`, which is contiguous. The depth is one
    loop whose count and strides are arguments, around the fixed loops of `inner`. So a few
    microkernels serve all the matrix products of a program.

    The multiplications hide the wait for memory that is needed later: the epilogue's rows, a panel
    at a time, and if the microtile `looks_ahead`, the next block of the right operand. Each further
    instruction in the loop costs time, so only the first, *busy* panels have such chores. If it
    `stages`, they also copy the left rows, which are neighbours, for the other panels to read.

    A `mask` matters only where the plain sum is NaN, so only then is the work done again with it.
    """

    dtype: np.dtype
    rows: int
    columns: int
    inner: tuple[Dim, ...]  # strides: left, right
    looks_ahead: bool
    mask: Mask
    left_ahead: int = 0  # elements, by which to fetch the left operand ahead of its first row
    stages: bool = False

    def emit(self, f: Function) -> None:
        _, row_table = f.pointer_parameter(), f.pointer_parameter()
        right_start, totals_start = (f.pointer_parameter(self.dtype) for _ in range(2))
        panels, count = f.integer_parameter(), f.integer_parameter()
        words = f.pointer_parameter()
        settings = Settings(*((words + k).load() for k in range(len(Settings._fields))))
        left_rows = [(row_table + i).load().as_pointer(self.dtype) for i in range(self.rows)]
        position = Variable(settings.ahead_position)

        stage = settings.stage.as_pointer(self.dtype)

        def step(left_offset: Index, right_offset: Index) -> None:
            sums.add(left_rows, left_offset, right + right_offset)

        def masked_step(left_offset: Index, right_offset: Index) -> None:
            sums.add(left_rows, left_offset, right + right_offset, self.mask)

        def busy_step(left_offset: Index, right_offset: Index) -> None:
            if self.looks_ahead:
                entry = settings.ahead_lines.as_pointer(INT32) + (position.get() >> AHEAD_FRACTION)
                (settings.ahead + entry.load().resized(INT64)).as_pointer().prefetch(near=False)
                position.set(position.get() + settings.ahead_pace)
            if self.left_ahead:
                (left_rows[0] + left_offset + self.left_ahead).prefetch()
            step(left_offset, right_offset)

        def all_steps(visit: Callable[[Index, Index], None], stages: bool = False) -> None:
            with f.loop(0, count) as k:
                if stages:
                    line = (left_rows[0] + k * settings.left_step).load(self.rows)
                    (stage + k * self.rows).store(line)
                over_depth(f, self.inner, k * settings.left_step, k * settings.right_step, visit)

        def staged_steps() -> None:
            rows = [stage + i for i in range(self.rows)]
            with f.loop(0, count) as k:
                sums.add(rows, k * self.rows, right + k * settings.right_step)

        with f.loop(0, panels) as panel:
            fetch_streams(f, row_table, settings, self.dtype, panel * self.columns, self.columns)
            right = right_start + panel * settings.panel_stride
            sums = Sums(f, self.dtype, self.rows, self.columns)
            is_quiet: Value | bool = True
            if self.looks_ahead or self.left_ahead or self.stages:
                is_quiet = panel >= settings.busy_panels
                with f.when(~is_quiet):
                    all_steps(busy_step, self.stages)
            with f.when(is_quiet):
                staged_steps() if self.stages else all_steps(step)
            if self.mask is not None:
                with f.when(sums.hold_nan()):
                    sums.clear()
                    all_steps(masked_step)
            totals = totals_start + panel * self.columns
            sums.store(totals, settings.totals_stride, settings.resumed)
        if self.looks_ahead:
            (words + Settings._fields.index("ahead_position")).store(position.get())


def fetch_streams(
    f: Function, row_table: Pointer, settings: Settings, dtype: np.dtype, first: Value, columns: int
) -> None:
    with f.loop_if_any(0, settings.streams) as k:
        row = (row_table + MOST_ROWS + k).load().as_pointer(dtype)
        for j in range(0, columns, LINE_BYTES // dtype.itemsize):
            (row + first + j).prefetch()


class Sums:
    """A microtile's registers: for each left row, vectors that cover `columns`. They start at 0."""

    def __init__(self, f: Function, dtype: np.dtype, rows: int, columns: int) -> None:
        self._f, self._columns, self._lanes = f, columns, f.machine.lanes(dtype)
        self._starts = range(0, columns, self._lanes)
        zero = f.constant(0, dtype, self._lanes)
        self._sums = [[Variable(zero) for _ in self._starts] for _ in range(rows)]

    def add(
        self, left_rows: Sequence[Pointer], left_offset: Index, right: Pointer, mask: Mask = None
    ) -> None:
        """One step of the depth."""
        lanes = self._lanes
        line = [
            (right + j).load(min(lanes, self._columns - j)).padded(lanes, 0) for j in self._starts
        ]
        for left, row in zip(left_rows, self._sums, strict=True):
            factor = (left + left_offset).load().splat(lanes)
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


def over_depth(
    f: Function,
    dims: Sequence[Dim],
    first: Index,
    second: Index,
    visit: Callable[[Index, Index], None],
) -> None:
    """Call `visit` with two operands' offsets at every position of `dims`."""
    if not dims:
        visit(first, second)
        return
    (length, (first_stride, second_stride), _), *inner = dims
    if inner or isinstance(length, Symbolic):
        unrolled = 2 if not inner and length % 2 == 0 else 1
    else:
        unrolled = length if length <= _LONGEST_UNROLLED else 2 - length % 2
    with f.loop(0, length, unrolled) as i:
        first, second = first + i * first_stride, second + i * second_stride
        for k in range(unrolled):
            over_depth(f, inner, first + k * first_stride, second + k * second_stride, visit)
