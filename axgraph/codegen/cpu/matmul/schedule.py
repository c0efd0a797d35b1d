"""Turn a product's blocking into launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from axgraph.codegen.cpu.body import Body, SumOfSplits
from axgraph.codegen.cpu.launch import Argument, Launch
from axgraph.codegen.cpu.loops.schedule import along, launch_loops
from axgraph.codegen.cpu.matmul.blocking import Blocking, Problem, choose
from axgraph.codegen.cpu.matmul.blocks import (
    EPILOGUE,
    LEFT,
    RIGHT,
    Blocks,
    Extents,
    Packing,
)
from axgraph.codegen.cpu.matmul.lookahead import AT_ONCE, table_of_lines
from axgraph.codegen.cpu.matmul.microkernel import Microkernel, steps_in_a_pass, unrolling_for
from axgraph.codegen.cpu.matmul.narrow import NarrowMicrokernel
from axgraph.codegen.cpu.matmul.pack import Pack
from axgraph.codegen.cpu.matmul.units import TILE_SIDE
from axgraph.codegen.cpu.matmul.words import PackWords, room_for, words_in
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.indexing import row_major
from axgraph.ir.remarks import Missed
from axgraph.ir.symbolic import Symbolic, are_numbers, smaller, surely, typical
from axgraph.plan.dims import Dim, ceil_div, merged, open_ended, round_up, size_of
from axgraph.plan.steps import Access, Buffer, Kernel
from axgraph.schedule.convolutions import convolutions
from axgraph.schedule.footprint import touches
from axgraph.schedule.splitting import epilogue_alone, split_matmul
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES

_NARROWEST_STREAMED = 64
_NARROWEST_PACKED_IN_PASSING = 2 * LINE_BYTES  # a narrower panel would wait for each row's line
_MOST_STREAMED = 6
_MANY_STRIPS = 16
_FASTEST_PACE = 8
_LONG_MATMUL = 50_000  # cycles in a call; a shorter one gets the code that is quickest to compile
_METHODS = {
    "tiles": "AMX tiles",
    "dpbf16ps": "AVX-512 BF16",
    "dpbusd": "AVX-512 VNNI",
    "pmaddwd": "pairs of int16",
    "plain": "32-bit arithmetic",
}


def launch_matmul(
    kernel: Kernel, target: Target, unchanging: set[Access], repeats: int
) -> tuple[list[Launch], list[Launch]]:
    """The launches that may run once before the enclosing loop, and those that run in its place.

    `unchanging` are the product's operands that stay the same throughout that loop,
    which has so many `repeats`.
    """
    blocking, cycles = choose(kernel, target, unchanging)
    why_direct = ""
    if any(touch.slides for touch in touches(kernel)):
        why_direct = "Winograd's method takes no stride, dilation or groups, nor windows above 7"
    if kernel.matmul is not None and kernel.matmul.is_causal:
        why_direct = "with Winograd's method, a causal convolution would see later inputs"
    if blocking.problem.unit:
        why_direct = ""
    elif any(convolutions(kernel)):
        from axgraph.codegen.cpu.winograd.schedule import launch_winograd  # few models need it

        if target.winograd and (
            faster := launch_winograd(kernel, target, unchanging, cycles, repeats)
        ):
            return faster
        verdict = "would save little here" if target.winograd else "is switched off"
        why_direct = f"Winograd's method {verdict}"
    done, after = kernel, []
    if blocking.splits != 1:
        problem, done, combiner = _split_k(kernel, blocking.problem, blocking.splits)
        blocking = replace(blocking, problem=problem)
        after = list(launch_loops(combiner, kernel, target))
    launcher = _Launcher(done, kernel, blocking, target, cycles, unchanging, repeats)
    method = f"by {_METHODS[unit.instruction]}" if (unit := blocking.problem.unit) else ""
    missed = Missed("winograd", why_direct) if why_direct else None
    launch = replace(launcher.launch(), missed=missed, method=method)
    return [launcher.packing_alone()] if launcher.packing == "ahead" else [], [launch, *after]


def _split_k(kernel: Kernel, problem: Problem, splits: int) -> tuple[Problem, Kernel, Kernel]:
    """A product that only stores partial results, and the kernel that adds and finishes them."""
    dims = [*problem.batch, *problem.rows, problem.columns]
    walked = along(kernel, [dim.of(*range(EPILOGUE, len(dim.strides))) for dim in dims])
    split = split_matmul(walked, splits)
    storing, (partials,) = split.partial, split.partial.operands
    stored = [
        Dim(dim.length, (*dim.strides[:EPILOGUE], stride))
        for dim, stride in zip(dims, partials.strides, strict=True)
    ]
    batch, rows = stored[: len(problem.batch)], stored[len(problem.batch) : -1]
    total = partial(SumOfSplits, count=splits, stride=split.moves[0])
    combiner = epilogue_alone(walked, partials, total)
    return problem._replace(batch=batch, rows=rows, columns=stored[-1]), storing, combiner


class _Launcher:
    def __init__(
        self,
        done: Kernel,
        source: Kernel,
        blocking: Blocking,
        target: Target,
        cycles: float,
        unchanging: set[Access],
        repeats: int,
    ) -> None:
        machine, self._cycles = target.machine, cycles
        self._done, self._source, self._blocking = done, source, blocking
        problem = self._problem = blocking.problem
        self._lanes, self._cache_bytes = machine.lanes(problem.dtype), machine.cache_bytes
        self._cut = problem.depth[blocking.cut]
        self._packed_step = size_of(blocking.inner_depth) * blocking.panel
        self._width = blocking.column_block
        # One spare line between panels keeps them out of each other's cache sets.
        self._panel_stride = blocking.depth_block * self._packed_step + 64 // problem.dtype.itemsize
        self._steps = blocking.depth_block * size_of(blocking.inner_depth)
        self._stage = self._steps * blocking.microtile_rows if blocking.stages else 0
        if problem.unit:
            room = room_for(words_in(problem.unit, blocking.depth_block, blocking.inner_depth))
            self._panel_stride = room * blocking.panel + TILE_SIDE
            self._stage = 2 * room * round_up(blocking.microtile_rows, self._lanes)
        self._packed_block = self._width // blocking.panel * self._panel_stride
        blocks = size_of(problem.batch) * blocking.column_blocks * blocking.blocks
        self._packed = Access(Buffer("scratch", (blocks, self._packed_block), problem.dtype), 0, ())
        self._is_long = cycles * repeats >= _LONG_MATMUL and not problem.unit
        self.packing: Packing = "here" if blocking.packs else "none"
        if blocking.packs and problem.right in unchanging:
            self.packing = "ahead"
        elif blocking.packs and self._is_long and problem.columns.strides[RIGHT] == 1:
            is_tall = typical(blocking.row_block) >= blocking.microtile_rows
            is_wide = blocking.panel * problem.dtype.itemsize >= _NARROWEST_PACKED_IN_PASSING
            if is_tall and is_wide and self._panel_widths()[0]:
                self.packing = "in passing"
        right_size = size_of(problem.batch) * size_of(problem.depth) * problem.columns.length
        is_large = typical(right_size) * problem.dtype.itemsize > machine.cache_bytes // 4
        is_known = are_numbers(dim.strides[RIGHT] for dim in (*problem.depth, problem.columns))
        self._looks_ahead = is_large and is_known and typical(blocks) > 1 and not problem.unit
        self._looks_ahead &= self.packing in ("here", "in passing")

    @cached_property
    def _line_table(self) -> Buffer:
        blocking, problem = self._blocking, self._problem
        columns = problem.columns._replace(length=smaller(self._width, problem.columns.length))
        dims = self._cut._replace(length=blocking.depth_block), *blocking.inner_depth, columns
        size = problem.dtype.itemsize
        return table_of_lines(tuple((typical(x.length), x.strides[RIGHT] * size) for x in dims))

    @cached_property
    def _queued(self) -> tuple[int, int, int]:
        """The lines of a strip's epilogue, of a block, and of a strip's share of that."""
        blocking, size = self._blocking, self._problem.dtype.itemsize
        row = len(self._streamed) * ceil_div(self._width * size, LINE_BYTES)
        block = self._line_table.shape[0] - AT_ONCE if self._looks_ahead else 0
        strips = ceil_div(typical(blocking.row_block), blocking.microtile_rows)
        return row * blocking.microtile_rows, block, ceil_div(block, strips)

    def _pace(self, steps_a_pass: int) -> int:
        """Enough for a strip to work off its queue, in a power of two so that code is shared."""
        own, _, share = map(typical, self._queued)
        panels = typical(self._width) // self._blocking.panel
        passes = ceil_div(typical(self._steps) * panels, steps_a_pass)
        needed = ceil_div(own + share, passes)
        return needed and min(1 << (needed - 1).bit_length(), _FASTEST_PACE)

    def launch(self) -> Launch:
        blocking, problem, done, packing = self._blocking, self._problem, self._done, self.packing
        extents, (own, _, share) = self._extents(packing), self._queued
        packs: Sequence[Argument] = (0, 0) if packing in ("none", "ahead") else self._packs()
        if packing == "in passing":
            packs = self._microkernel(blocking.microtile_rows, blocking.panel, packs=True), packs[1]
        arguments = (
            *extents,
            problem.left,
            0 if packing == "ahead" else problem.right,
            self._packed if packing == "ahead" else 0,
            Access.whole(self._line_table) if self._looks_ahead else 0,
            *packs,
            *self._microtiles(),
            *done.operands,
            *done.scalars,
        )
        return Launch(
            self._routine(Body.of(done), packing),
            arguments,
            blocking.tasks,
            self._cycles,
            self._source,
            done if done is self._source else None,
            extents.queue_offset * problem.dtype.itemsize + 8 * (own + share + AT_ONCE),
        )

    def packing_alone(self) -> Launch:
        blocking = self._blocking
        extents = self._extents("only")._replace(items_per_task=1, row_blocks=1)
        no_microtiles = [0] * (blocking.microtile_rows * (1 + blocking.panel // self._lanes))
        factors = 0, self._problem.right, self._packed, 0
        arguments = (*extents, *factors, *self._packs(), *no_microtiles)
        tasks = blocking.splits * size_of(self._problem.batch) * blocking.column_blocks
        cycles = 2 * typical(self._packed_block * blocking.blocks * tasks) / self._lanes
        return Launch(
            self._routine(Body((), (), ()), "only"), arguments, tasks, cycles, self._source
        )

    def _routine(self, epilogue: Body, packing: Packing) -> Blocks:
        blocking, problem = self._blocking, self._problem
        return Blocks(
            problem.dtype,
            epilogue,
            open_ended(problem.batch),
            open_ended(merged(problem.rows)),
            problem.columns,
            open_ended(problem.depth[: blocking.cut]),
            (self._cut.strides[LEFT], self._cut.strides[RIGHT]),
            self._packed_step,
            blocking.microtile_rows,
            blocking.panel,
            blocking.column_block,
            blocking.column_blocks,
            packing,
            self._streamed if epilogue.operands else (),
            self._looks_ahead,
            self._dtypes,
            problem.unit,
        )

    @property
    def _dtypes(self) -> tuple[np.dtype, np.dtype]:
        left, right = (
            x.buffer.dtype if x.buffer else self._problem.dtype for x in self._problem[:2]
        )
        return left, right

    @cached_property
    def _streamed(self) -> tuple[int, ...]:
        """The epilogue's operands that come from beyond the core's own cache, row by row.

        State was last used a whole step ago.
        """
        problem = self._problem
        if typical(problem.columns.length) < _NARROWEST_STREAMED:
            return ()  # narrow rows follow one another, and the processor fetches ahead by itself
        return tuple(
            k
            for k, access in enumerate(self._done.operands)
            if access.buffer is not None
            and access.buffer.dtype == problem.dtype
            and typical(access.buffer.nbytes)
            > self._cache_bytes // (16 if access.buffer.kind == "state" else 2)
            and problem.columns.strides[EPILOGUE + k] == 1
        )[:_MOST_STREAMED]

    def _extents(self, packing: Packing) -> Extents:
        blocking, problem = self._blocking, self._problem
        batches, rows = size_of(problem.batch), size_of(problem.rows)
        totals_offset = self._packed_block if packing in ("here", "in passing") else 0
        row_stride = self._width * smaller(blocking.blocks_per_split - 1, 1)
        totals = blocking.row_block * row_stride + blocking.microtile_rows * self._width
        return Extents(
            items_per_task=blocking.items_per_task,
            shared_batches=blocking.shared_batches,
            row_blocks=blocking.row_blocks,
            batches=batches // blocking.shared_batches,
            rows=rows,
            row_block=blocking.row_block,
            depth=self._cut.length,
            depth_block=blocking.depth_block,
            blocks_per_run=blocking.blocks_per_run,
            blocks_per_split=blocking.blocks_per_split,
            blocks=blocking.blocks,
            panel_stride=blocking.panel if packing == "none" else self._panel_stride,
            packed_block=self._packed_block,
            totals_offset=totals_offset,
            totals_row_stride=row_stride,
            stage_offset=totals_offset + totals,
            split_stride=batches * rows * problem.columns.length,
            queue_offset=round_up(totals_offset + totals + self._stage, TILE_SIDE),
            lines=self._queued[1],
            lines_a_strip=self._queued[2],
        )

    def _panel_widths(self) -> tuple[int, int]:
        """The columns of a whole panel and of the last one; 0 for what does not occur."""
        columns, panel = self._problem.columns.length, self._blocking.panel
        return 0 if surely(columns < panel) else panel, columns % panel

    def _packed_depth(self, operand: int) -> list[Dim]:
        """The depth of one block, with an operand's strides and those in a panel."""
        dims = [self._cut._replace(length=0), *self._blocking.inner_depth]
        in_panel = row_major([*(dim.length for dim in dims), self._blocking.panel])
        return [Dim(dim.length, (dim.strides[operand], in_panel[k])) for k, dim in enumerate(dims)]

    def _packs(self) -> list[Argument]:
        problem, depth = self._problem, tuple(self._packed_depth(RIGHT))
        stride = problem.columns.strides[RIGHT]
        widths = self._panel_widths()
        if unit := problem.unit:
            dtype, panel = self._dtypes[RIGHT], self._blocking.panel
            return [
                0 if n == 0 else PackWords(unit, dtype, n, stride, depth, panel) for n in widths
            ]
        return [0 if width == 0 else Pack(problem.dtype, width, stride, depth) for width in widths]

    def _microtiles(self) -> list[Argument]:
        blocking, lanes = self._blocking, self._lanes
        whole, tail = self._panel_widths()
        if blocking.packs:
            tail = round_up(tail, lanes)
        widths = [whole]
        for width in range(lanes, blocking.panel + 1, lanes):
            if isinstance(tail, Symbolic):
                widths.append(0 if surely(tail < width) or surely(tail > width) else width)
            else:
                widths.append(tail * (round_up(tail, lanes) == width))
        return [
            rows and n and self._microkernel(rows, n) for rows in self._heights() for n in widths
        ]

    def _microkernel(self, rows: int, columns: int, packs: bool = False) -> Routine:
        blocking, problem, packed = self._blocking, self._problem, self._packed_depth(LEFT)
        if unit := problem.unit:
            rows = round_up(rows, TILE_SIDE) if unit.has_tiles else rows
            return NarrowMicrokernel(
                unit,
                problem.dtype,
                self._dtypes[LEFT],
                rows,
                columns,
                blocking.panel,
                tuple(dim.of(0) for dim in packed),
                problem.rows[-1].strides[LEFT] == 1,
            )
        dims = [self._cut._replace(length=0), *blocking.inner_depth]
        if blocking.packs:
            dims = [
                Dim(x.length, x.strides + lying.strides[RIGHT:] * packs)
                for x, lying in zip(packed, dims, strict=True)
            ]
        depth, unrolled, pace = [dims[0], *merged(dims[1:])], 1, 0
        # Only those that do most of the work are made to measure. The others are shared widely.
        is_wide = columns == blocking.panel or 4 * columns > typical(problem.columns.length)
        if is_wide and rows >= min(blocking.microtile_rows, typical(blocking.row_block)):
            if self._is_long and not packs and are_numbers(depth[0].strides):
                unrolled = unrolling_for(rows, ceil_div(columns, self._lanes))
            pace = self._pace(steps_in_a_pass(depth, unrolled))
        if unrolled == 1:
            depth[0] = Dim(0, (0,) * len(depth[0].strides))
        stages = blocking.stages and columns == blocking.panel and not packs
        return Microkernel(
            problem.dtype,
            rows,
            columns,
            tuple(depth),
            problem.mask,
            unrolled,
            pace,
            self._left_ahead(),
            stages,
        )

    def _left_ahead(self) -> int:
        """A transposed left operand is read a line for each step, which later strips use too."""
        problem, buffer = self._problem, self._problem.left.buffer
        is_large = buffer is not None and typical(buffer.nbytes) >= self._cache_bytes // 4
        is_transposed = problem.rows[-1].strides[LEFT] == 1
        return 2 * LINE_BYTES // problem.dtype.itemsize if is_large and is_transposed else 0

    def _heights(self) -> list[int]:
        """The microkernel's rows for a strip of 1, 2, … rows; 0 if there is no such strip."""
        blocking, rows, tallest = (
            self._blocking,
            size_of(self._problem.rows),
            self._blocking.microtile_rows,
        )
        blocks = (
            smaller(blocking.row_block, rows),
            rows - (blocking.row_blocks - 1) * blocking.row_block,
        )
        strips = [*(n % tallest for n in blocks), smaller(blocks[0], tallest)]
        if are_numbers(strips):
            return [height * (height in strips) for height in range(1, tallest + 1)]
        # Each height is more to compile, which pays only where a few rows too many would be felt.
        if typical(blocks[0]) >= _MANY_STRIPS * tallest:
            step = tallest
        else:
            step = ceil_div(tallest, 2) if blocking.inner_depth else 1
        return [min(round_up(height, step), tallest) for height in range(1, tallest + 1)]
