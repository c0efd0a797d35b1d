"""Choose how a product is cut up, by estimating the cycles of each way to cut it.

Any dimension that only one operand has can be the *columns*, which vectors run along; that operand
is then called right. The other's own dimensions are the *rows*, and the rest are the *batch*.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.cpu.loops.schedule import dims_of
from axgraph.codegen.cpu.matmul.blocks import EPILOGUE, LEFT, RIGHT
from axgraph.codegen.cpu.matmul.microkernel import Mask, microtile_shapes, step_cycles
from axgraph.codegen.cpu.matmul.units import TILE_SIDE, Unit, unit_for
from axgraph.ir.symbolic import Symbolic, are_numbers, larger, smaller, typical
from axgraph.plan.dims import Dim, ceil_div, crosses, merged, round_up, size_of
from axgraph.plan.steps import Access, Accumulation, Kernel
from axgraph.target import Target
from axgraph.target.machine import Machine

_DEEPEST_BLOCK = 1024  # it also bounds the additions that round into one register
_SHALLOWEST_BLOCK = 256
_TASKS_A_THREAD = 8
_SHORTEST_TASK = 100_000  # cycles
_FINER = ((1, 8), (8, 1), (1, 4), (4, 1), (1, 2), (2, 1))
_WIDEST_BLOCK = 512
_LARGEST_TOTALS = 1 << 20  # bytes
_COMPACT_ROW = 256  # bytes; a right operand with rows no longer is as good as packed
_NOWHERE = Access(None, 0, ())


class Problem(NamedTuple):
    """A product with its roles assigned. Strides are (left, right, the epilogue's operands…)."""

    left: Access
    right: Access
    batch: Sequence[Dim]
    rows: Sequence[Dim]
    columns: Dim
    depth: Sequence[Dim]  # strides: left, right
    dtype: np.dtype
    mask: Mask
    is_ragged: bool  # the columns' length is fed, so that only a mask can read the last ones
    unit: Unit | None
    is_packed_ahead: bool  # the right operand, which then costs nothing to pack


@dataclass(frozen=True)
class Blocking:
    problem: Problem
    microtile_rows: int
    panel: int
    row_block: int
    column_block: int
    cut: int  # the depth dimension that is cut into blocks
    depth_block: int  # positions of that dimension
    splits: int  # of the depth, each with a partial result
    packs: bool

    @property
    def inner_depth(self) -> Sequence[Dim]:
        return self.problem.depth[self.cut + 1 :]

    @property
    def stages(self) -> bool:
        """Whether a strip's first panel copies a transposed left operand, to spare the others."""
        problem = self.problem
        rows = merged(dim.of(LEFT) for dim in problem.rows)
        if len(rows) != 1 or problem.unit:
            return False
        length, (stride,), _ = rows[0]
        is_wide = typical(smaller(self.column_block, problem.columns.length)) >= 2 * self.panel
        return is_wide and are_numbers((length, stride)) and stride == 1

    @property
    def blocks_per_run(self) -> int:
        return ceil_div(self.problem.depth[self.cut].length, self.depth_block)

    @property
    def blocks(self) -> int:
        return size_of(self.problem.depth[: self.cut]) * self.blocks_per_run

    @property
    def blocks_per_split(self) -> int:
        return ceil_div(self.blocks, self.splits)

    @property
    def row_blocks(self) -> int:
        return ceil_div(size_of(self.problem.rows), self.row_block)

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.problem.columns.length, self.column_block)

    @property
    def shared_batches(self) -> int:
        return size_of(dim for dim in self.problem.batch if not dim.exclusive)

    @property
    def items(self) -> int:
        return self.splits * size_of(self.problem.batch) * self.row_blocks * self.column_blocks

    @property
    def tasks(self) -> int:
        return self.items // self.items_per_task

    @property
    def items_per_task(self) -> int:
        """Items that add into the same elements belong to one task."""
        problem = self.problem
        if self.row_block % size_of(dim for dim in problem.rows if not dim.exclusive) != 0:
            return self.row_blocks * self.shared_batches * self.column_blocks
        if problem.columns.exclusive and self.shared_batches == 1:
            return 1
        return self.shared_batches * self.column_blocks


def choose(kernel: Kernel, target: Target, packed_ahead: set[Access]) -> tuple[Blocking, float]:
    """The fastest blocking, and its cycles on one thread. `packed_ahead` cost nothing to pack."""
    machine, threads, dtype = target.machine, target.threads, kernel.matmul_dtype
    if typical(kernel.flops) / (4 * machine.lanes(dtype)) < target.worth_sharing:
        threads = 1
    assert kernel.matmul is not None
    unit = None if kernel.matmul.factors is None else unit_for(kernel.matmul.factors, machine)
    problems, chooser = (
        list(_problems(kernel, unit, packed_ahead)),
        _Chooser(machine, dtype, kernel.cost, unit),
    )
    folds = any(isinstance(output, Accumulation) for output in kernel.outputs)
    usual: Any = tuple(map(_typical, problems))
    position, microtile, split, cycles = _best(chooser, usual, threads, folds)
    return chooser.blocking(problems[position], microtile, split), cycles


@lru_cache(maxsize=1024)  # equal layers ask the same
def _best(
    chooser: _Chooser, problems: tuple[Problem, ...], threads: int, folds: bool
) -> tuple[int, tuple[int, int], tuple[int, int, int], float]:
    machine, unit = chooser.machine, chooser.unit
    options = (
        (chooser.blocking(problem, microtile, split), position, microtile, split)
        for position, problem in enumerate(problems)
        for microtile in (unit.shapes(machine) if unit else microtile_shapes(machine))
        for split in _splits(threads)
        if split[2] == 1 or not folds
    )
    best, position, microtile, split = min(options, key=lambda x: chooser.cycles(x[0], threads))
    cycles, (rows, columns, depth) = chooser.cycles(best, 1), split
    # Where it costs next to nothing, more tasks let a fast thread relieve a slow one.
    wanted = min(_TASKS_A_THREAD * threads, cycles / _SHORTEST_TASK) if threads > 1 else 0
    for across, down in _FINER if wanted >= 2 * best.tasks else ():
        finer = chooser.blocking(best.problem, microtile, (rows * down, columns * across, depth))
        is_cheap = chooser.cycles(finer, threads) < 1.02 * chooser.cycles(best, threads)
        if is_cheap and best.tasks < finer.tasks <= wanted:
            return position, microtile, (rows * down, columns * across, depth), cycles
    return position, microtile, split, cycles


def _typical(problem: Problem) -> Problem:
    """Without its buffers too."""

    def usual(*dims: Dim) -> Any:
        return tuple(Dim(typical(n), tuple(map(typical, strides)), own) for n, strides, own in dims)

    batch, rows, depth = usual(*problem.batch), usual(*problem.rows), usual(*problem.depth)
    (columns,) = usual(problem.columns)
    return Problem(_NOWHERE, _NOWHERE, batch, rows, columns, depth, *problem[6:])


def _problems(kernel: Kernel, unit: Unit | None, ahead: set[Access]) -> Iterator[Problem]:
    assert kernel.matmul is not None
    first, second, depth_shape, masked, *_ = kernel.matmul
    roles: list[tuple[Access, Access, Mask]] = [(first, second, "left"), (second, first, "right")]
    for left, right, side in roles:
        mask = side if masked else None
        dims = dims_of(kernel, (left, right, *kernel.operands))
        rank = len(dims)
        depth = [
            Dim(n, (left.strides[k], right.strides[k])) for k, n in enumerate(depth_shape, rank)
        ]
        depth = merged(sorted(depth, key=lambda dim: -abs(typical(dim.strides[LEFT]))))
        rows = [dim for dim in dims if not dim.strides[RIGHT]]
        across = merged(dim for dim in dims if dim.strides[RIGHT] and not dim.strides[LEFT])
        both = [dim for dim in dims if dim.strides[RIGHT] and dim.strides[LEFT]]
        for k, columns in enumerate(across):
            batch = _exclusive_first([*both, *across[:k], *across[k + 1 :]])
            yield Problem(
                left,
                right,
                batch,
                _exclusive_first(rows),
                columns,
                depth,
                kernel.matmul_dtype,
                mask,
                isinstance(columns.length, Symbolic),
                unit,
                right in ahead,
            )


def _exclusive_first(dims: list[Dim]) -> list[Dim]:
    return sorted(dims, key=lambda dim: not dim.exclusive)


def _splits(threads: int) -> Iterator[tuple[int, int, int]]:
    """Ways to deal rows, columns and depth among the threads; the first leaves it to the batch."""
    yield 1, 1, 1
    for rows in range(threads, 0, -1):
        for columns in range(threads // rows, 0, -1):
            if threads > 1 and threads % (rows * columns) == 0:
                yield rows, columns, threads // (rows * columns)


class _Chooser(NamedTuple):
    machine: Machine
    dtype: np.dtype
    epilogue_cost: int
    unit: Unit | None

    def blocking(
        self, problem: Problem, microtile: tuple[int, int], split: tuple[int, int, int]
    ) -> Blocking:
        """The right operand's block stays in the second-level cache while strips pass over it."""
        microtile_rows, panel = microtile[0], microtile[1] * self.machine.lanes(self.dtype)
        group = self.unit.group if self.unit else 1
        room = self.machine.cache_bytes // self.dtype.itemsize * 3 // 8 * group
        rows, columns, depth = size_of(problem.rows), problem.columns.length, size_of(problem.depth)
        width = round_up(ceil_div(columns, split[1]), panel)

        deepest = min(max(room // typical(width), _SHALLOWEST_BLOCK * group), _DEEPEST_BLOCK)
        # Rows that are fetched ahead, at a stride of a power of two, compete for few cache sets.
        streams = problem.columns.strides[RIGHT] == 1 and not problem.is_packed_ahead
        if streams and (fitting := self._rows_in_cache(problem.depth[-1].strides[RIGHT])) < deepest:
            deepest = max(fitting, _SHALLOWEST_BLOCK // 4 * (2 * group if self.unit else 1))
        if problem.depth[-1].strides[LEFT] != 1:  # every step then takes a cache line of its own
            deepest = min(deepest, _SHALLOWEST_BLOCK * group)
        cut = len(problem.depth) - 1
        deepest = smaller(deepest, ceil_div(depth, split[2]))
        while cut and typical(size_of(problem.depth[cut:])) <= typical(deepest):
            cut -= 1
        inner, length = size_of(problem.depth[cut + 1 :]), problem.depth[cut].length
        pieces = ceil_div(length, larger(deepest // inner, 1))
        depth_block = ceil_div(length, round_up(pieces, split[2]) if not cut else pieces)
        if self.unit and cut == len(problem.depth) - 1:
            depth_block = round_up(depth_block, TILE_SIDE * group)
        blocks = size_of(problem.depth[:cut]) * ceil_div(length, depth_block)
        splits = ceil_div(blocks, ceil_div(blocks, split[2]))

        widest = min(room // typical(depth_block * inner), _WIDEST_BLOCK) // panel * panel
        pieces = round_up(ceil_div(columns, max(widest, panel)), split[1])
        column_block = round_up(ceil_div(columns, pieces), panel)

        together = size_of(dim for dim in problem.rows if not dim.exclusive)
        tallest = rows
        if blocks != splits:
            tallest = _LARGEST_TOTALS // (typical(column_block) * self.dtype.itemsize)
        elif not all(dim.exclusive for dim in problem.batch):  # they take turns over one block
            tallest = max(room // typical(depth) // 2, 16 * microtile_rows)
        row_block = ceil_div(rows, round_up(ceil_div(rows, tallest), split[0]))
        if typical(together) <= 2 * typical(tallest):
            row_block = round_up(row_block, together)

        right_row = abs(typical(problem.depth[-1].strides[RIGHT])) * self.dtype.itemsize
        compact = right_row <= _COMPACT_ROW and right_row % self.machine.vector_bytes == 0
        small = typical(depth * columns) * self.dtype.itemsize <= 8192 or (
            typical(row_block) <= microtile_rows and right_row < 2048
        )
        packs = problem.columns.strides[RIGHT] != 1 or problem.is_ragged or not (compact or small)
        packs |= self.unit is not None or (problem.is_packed_ahead and not compact)
        return Blocking(
            problem, microtile_rows, panel, row_block, column_block, cut, depth_block, splits, packs
        )

    def _rows_in_cache(self, stride: int) -> int:
        """How many rows, so far apart, fill half of the cache sets that they fall in."""
        cache = self.machine.cache_bytes
        return cache // math.gcd(typical(stride) * self.dtype.itemsize, cache) // 2

    def cycles(self, blocking: Blocking, threads: int) -> float:
        problem, lanes = blocking.problem, self.machine.lanes(self.dtype)
        tasks = blocking.tasks
        rows, columns = blocking.row_block, min(blocking.column_block, problem.columns.length)
        depth = size_of(problem.depth) * blocking.blocks_per_split / blocking.blocks
        vectors = ceil_div(columns, lanes)

        item = 150.0 * blocking.blocks_per_split
        for strips, height in _pieces(rows, blocking.microtile_rows):
            item += strips * blocking.blocks_per_split * 20
            for panels, width in _pieces(vectors, blocking.panel // lanes):
                each = depth * (self.unit.step_cycles if self.unit else step_cycles)(height, width)
                item += strips * panels * (each + blocking.blocks_per_split * (height * width + 12))
        item += self._left_traffic(problem, rows, depth) + self._right_traffic(
            blocking, vectors, depth
        )

        scattered = sum(map(crosses, problem.columns.strides[EPILOGUE:]))
        finish = self.epilogue_cost / 2 + 1.5 * lanes * scattered
        total = ceil_div(tasks, threads) * blocking.items_per_task * item
        finished = (
            size_of(problem.batch) * size_of(problem.rows) * ceil_div(problem.columns.length, lanes)
        )
        total += finished * finish / min(threads, tasks)
        if blocking.splits > 1:
            total += 1000 + finished * blocking.splits * 5 / threads
        return total

    def _left_traffic(self, problem: Problem, rows: int, depth: float) -> float:
        lines = rows * depth * self.dtype.itemsize / 64
        if problem.depth[-1].strides[LEFT] == 1:
            return 2 * lines
        if self.unit:  # it is packed
            return lines * (4 if problem.rows[-1].strides[LEFT] == 1 else 24)
        beyond_cache = (
            size_of([*problem.rows, *problem.depth]) * self.dtype.itemsize
            > self.machine.cache_bytes
        )
        adjacent_rows = any(dim.strides[LEFT] == 1 for dim in problem.rows[-1:])
        if self._rows_in_cache(problem.depth[-1].strides[LEFT]) < _SHALLOWEST_BLOCK:
            lines *= 3  # each strip fetches them anew
        return lines * (3 if adjacent_rows else 16) * (4 if beyond_cache else 1)

    def _right_traffic(self, blocking: Blocking, vectors: int, depth: float) -> float:
        problem = blocking.problem
        each = 1.0
        if blocking.packs and not problem.is_packed_ahead:
            transposes = problem.depth[-1].strides[RIGHT] == 1
            each += (
                1.5
                if problem.columns.strides[RIGHT] == 1
                else 3
                if transposes
                else 2 * self.machine.lanes(self.dtype)
            )
        return vectors * depth * each


def _pieces(total: int, size: int) -> Iterator[tuple[int, int]]:
    """(how many, how large) for the whole pieces and for the rest."""
    yield total // size, size
    if total % size:
        yield 1, total % size
