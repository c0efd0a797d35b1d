"""The stage for large products of any strides, which makes a convolution an implicit product.

A block keeps a slice of each factor in shared memory, and each thread a small tile of the result in
registers. The next slices are fetched from memory while the present ones are multiplied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from axgraph.codegen.gpu.code import WARP
from axgraph.codegen.gpu.commands import Job, Tiling, depth_of, dims_of
from axgraph.codegen.gpu.kernels.body import Body, fetch, scattering
from axgraph.codegen.gpu.kernels.source import Index, Mask, Place, Source, constant
from axgraph.plan.dims import Dim, ceil_div, size_of
from axgraph.plan.steps import Kernel

SLICE = 16  # terms of the sum in shared memory at a time
_PADDING = 4  # keeps a slice's rows aligned, but in different banks
_LONGEST_SUM = 8192  # terms for a thread; it bounds the rounding error
TILINGS = [
    Tiling(*sizes)
    for sizes in [
        *((128, 64, 8, 4), (64, 64, 4, 4), (128, 32, 4, 4), (64, 32, 4, 2), (32, 64, 4, 2)),
        *((32, 32, 2, 2), (128, 16, 4, 2), (64, 16, 2, 2), (32, 16, 2, 2), (16, 32, 2, 2)),
    ]
]
# Rough costs in a processor's cycles, for choosing among the tilings.
FETCH_CYCLES = 500
LAUNCH_CYCLES = 3500
_BYTES_A_CYCLE = 16


class Matrices(NamedTuple):
    """A product's dimensions by role. `left` and `right` are positions in `Kernel.accesses`.

    The factors are named so that the result's innermost dimension is a column, if it can be.
    """

    left: int
    right: int
    batch: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]

    @staticmethod
    def of(kernel: Kernel) -> Matrices:
        dims, left, right = dims_of(kernel), len(kernel.operands), len(kernel.operands) + 1
        if dims and dims[-1].strides[left]:
            left, right = right, left
        return Matrices(
            left,
            right,
            [dim for dim in dims if bool(dim.strides[left]) == bool(dim.strides[right])],
            [dim for dim in dims if dim.strides[left] and not dim.strides[right]],
            [dim for dim in dims if dim.strides[right] and not dim.strides[left]],
            depth_of(kernel),
        )

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        return (
            ceil_div(size_of(self.rows), tiling.rows),
            ceil_div(size_of(self.columns), tiling.columns),
        )


def choose_tiling(kernel: Kernel, processors: int) -> tuple[Tiling, int]:
    """The tiling, and the number of blocks to share each sum, that should take the least time."""
    matrices, size = Matrices.of(kernel.typical), kernel.matmul_dtype.itemsize
    slices = ceil_div(size_of(matrices.depth), SLICE)
    fewest = ceil_div(slices * SLICE, _LONGEST_SUM)
    options = []
    for tiling in TILINGS:
        if tiling.rows * size > 512:  # it would not fit in shared memory
            continue
        tiles = size_of(matrices.batch) * math.prod(matrices.tiles(tiling))
        for depth in range(5):
            each = ceil_div(slices, max(depth * processors // tiles, fewest))
            splits = ceil_div(slices, each)
            blocks = ceil_div(tiles * splits, processors)  # on the busiest processor
            busy = _slice_cycles(tiling)
            cycles = each * max(blocks * busy, FETCH_CYCLES + busy // 2)
            moving = blocks * tiling.rows * tiling.columns * size // _BYTES_A_CYCLE
            cycles += moving if splits == 1 else 2 * moving + LAUNCH_CYCLES
            options.append((cycles, splits, tiling))
    _, splits, tiling = min(options)
    return tiling, splits


def _slice_cycles(tiling: Tiling) -> int:
    """A warp's step takes as long as its multiplications or as its loads from shared memory."""
    own = (tiling.own_rows, tiling.own_columns)
    step = max(math.prod(own) / 4, sum(own) / 2)
    return int(SLICE * (tiling.threads / WARP * step + (tiling.rows + tiling.columns) / 5))


class TileStage:
    def __init__(self, job: Job) -> None:
        assert job.tiling is not None
        self._job, self._tiling, self._matrices = job, job.tiling, Matrices.of(job.kernel)
        self._down, self._across = self._matrices.tiles(job.tiling)
        self._slices = ceil_div(size_of(self._matrices.depth), SLICE * job.splits)
        self.threads = job.tiling.threads
        self.blocks = size_of(self._matrices.batch) * self._down * self._across * job.splits

    def emit(self, s: Source, place: Place, block: Index) -> None:
        job, tiling, matrices = self._job, self._tiling, self._matrices
        first_column = s.total((s.remainder(block, self._across), tiling.columns))
        block = s.quotient(block, self._across)
        first_row = s.total((s.remainder(block, self._down), tiling.rows))
        block = s.quotient(block, self._down)
        split = s.remainder(block, job.splits)
        place = place.at(s.quotient(block, job.splits), matrices.batch)

        # A thread's rows are adjacent. Its columns are spread out, so that stores coalesce.
        # Every four threads form a square, since shared memory serves such pairs together.
        abreast, square = tiling.columns // tiling.own_columns, s.quotient(s.thread, 4)
        own_row = s.total(
            (s.remainder(s.quotient(s.thread, 2), 2), tiling.own_rows),
            (s.quotient(square, abreast // 2), 2 * tiling.own_rows),
        )
        own_column = s.total((s.remainder(s.thread, 2), 1), (s.remainder(square, abreast // 2), 2))
        left = _Factor(s, job, matrices.left, place, first_row, matrices.rows, tiling.rows, 1)
        right = _Factor(
            s, job, matrices.right, place, first_column, matrices.columns, tiling.columns, abreast
        )
        tile = self._multiply(s, left, right, split, own_row, own_column)

        lanes = s.lanes(tiling.own_rows * tiling.own_columns)
        row = s.total((first_row, 1), (own_row, 1), (s.quotient(lanes, tiling.own_columns), 1))
        column = s.total(
            (first_column, 1), (own_column, 1), (s.remainder(lanes, tiling.own_columns), abreast)
        )
        live = s.both(left.exists(row), right.exists(column))
        place = place.at(row, matrices.rows).at(column, matrices.columns)
        Body(s, job, place, live, tile).write(s.total((split, size_of(dims_of(job.kernel)))))

    def _multiply(
        self, s: Source, left: _Factor, right: _Factor, split: Index, row: Index, column: Index
    ) -> str:
        height, width = self._tiling.own_rows, self._tiling.own_columns
        zero = constant(0, self._job.kernel.matmul_dtype)
        tile = s.variable(f"spread({zero}, {height * width})")
        first = s.total((split, self._slices * SLICE))
        x, y = s.variable(left.fetch(first)), s.variable(right.fetch(first))
        with s.loop(self._slices) as number:
            half = s.remainder(number, 2)
            left.keep(x, half)
            right.keep(y, half)
            s.barrier()
            if self._slices != 1:
                following = s.total((first, 1), (number, SLICE), (f"{s.index_type}(1)", SLICE))
                s.line(f"{x} = {left.fetch(following)}")
                s.line(f"{y} = {right.fetch(following)}")
            for k in range(SLICE):
                down = left.run(half, k, row, height)
                across = right.run(half, k, s.total((column, width)), width)
                s.line(f"{tile} = {self._adding()}({tile}, {down}, {across})")
        return tile

    def _adding(self) -> str:
        """The word that adds an outer product to a tile."""
        kernel = self._job.kernel
        if kernel.matmul is None or not kernel.matmul.masked:
            return "add_outer"
        masks_rows = self._matrices.left == len(kernel.operands)
        return "add_outer_by_rows" if masks_rows else "add_outer_by_columns"


class _Factor:
    """One factor's way from memory, through two halves of shared memory, to registers.

    `side` are its rows or columns, of which a block has `length` from `first` on. In shared
    memory, those that are `abreast` apart become neighbours.
    """

    def __init__(
        self,
        s: Source,
        job: Job,
        operand: int,
        place: Place,
        first: Index,
        side: Sequence[Dim],
        length: int,
        abreast: int,
    ) -> None:
        self._s, self._job, self._operand = s, job, operand
        self._dtype, self._depth = job.kernel.matmul_dtype, depth_of(job.kernel)
        self._size, self._length, self._pitch = size_of(side), length, length + _PADDING
        self._shared = s.shared(self._dtype, 2 * SLICE * self._pitch, f"factor {operand}")
        lanes = s.lanes(length * SLICE // s.threads)
        costs = [scattering(dims[-1], [operand]) if dims else 99 for dims in (self._depth, side)]
        inner = SLICE if costs[0] < costs[1] else length
        fast = s.remainder(s.thread, inner)
        slow = s.total((s.quotient(s.thread, inner), 1), (lanes, s.threads // inner))
        self._term, own = (fast, slow) if costs[0] < costs[1] else (slow, fast)
        position = s.total((first, 1), (own, 1))
        self._exists = self.exists(position)
        self._start = place.at(position, side).offset(s, operand)
        if abreast > 1:
            own = s.total(
                (s.remainder(own, abreast), length // abreast), (s.quotient(own, abreast), 1)
            )
        self._seat = s.total((self._term, self._pitch), (own, 1))

    def exists(self, position: Index) -> Mask:
        return self._s.below(
            position, self._size, ceil_div(self._size, self._length) * self._length
        )

    def fetch(self, first_term: Index) -> str:
        s = self._s
        term = s.total((first_term, 1), (self._term, 1))
        live = s.both(self._exists, s.below(term, size_of(self._depth)))
        along = Place().at(term, self._depth).offset(s, self._operand)
        at = s.total((self._start, 1), (along, 1))
        return fetch(s, self._job, self._operand, self._dtype, at, live)

    def keep(self, values: str, half: Index) -> None:
        at = self._s.total((half, SLICE * self._pitch), (self._seat, 1))
        self._s.store(self._shared, self._dtype, at, values, None)

    def run(self, half: Index, term: int, first: Index, count: int) -> str:
        at = self._s.named(self._s.total((half, SLICE * self._pitch), (first, 1)))
        return f"load_run({self._shared}, advance({at}, {term}, {self._pitch}), {count})"
