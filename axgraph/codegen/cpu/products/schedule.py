"""Turn a product's blocking into launches."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from axgraph.codegen.cpu.body import Body, SumOfSplits
from axgraph.codegen.cpu.launch import Argument, Launch, Setting
from axgraph.codegen.cpu.loops.schedule import along, launch_loops
from axgraph.codegen.cpu.products.blocking import Blocking, Problem, choose
from axgraph.codegen.cpu.products.blocks import (
    EPILOGUE,
    LEFT,
    RIGHT,
    Blocks,
    Extents,
    Packing,
)
from axgraph.codegen.cpu.products.microkernel import AHEAD_FRACTION, Microkernel
from axgraph.codegen.cpu.products.narrow import NarrowMicrokernel
from axgraph.codegen.cpu.products.pack import Pack
from axgraph.codegen.cpu.products.units import TILE_SIDE
from axgraph.codegen.cpu.products.words import PackWords, room_for, words_in
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.indexing import row_major
from axgraph.ir.instances import as_typical
from axgraph.ir.symbolic import Symbolic, are_numbers, smaller, surely, typical
from axgraph.plan.dims import Dim, ceil_div, merged, open_ended, round_up, size_of
from axgraph.plan.steps import Access, Buffer, Kernel
from axgraph.schedule.convolutions import convolutions
from axgraph.schedule.footprint import touches
from axgraph.schedule.machine import LINE_BYTES, Machine
from axgraph.schedule.splitting import epilogue_alone, split_product

_NARROWEST_STREAMED = 64
_MOST_STREAMED = 3
_MANY_STRIPS = 16
_METHODS = {
    "tiles": "AMX tiles",
    "dpbf16ps": "AVX-512 BF16",
    "dpbusd": "AVX-512 VNNI",
    "pmaddwd": "pairs of int16",
    "plain": "32-bit arithmetic",
}


def launch_product(
    kernel: Kernel, setting: Setting, unchanging: set[Access]
) -> tuple[list[Launch], list[Launch]]:
    """The launches that may run once before the enclosing loop, and those that run in its place.

    `unchanging` are the product's operands that stay the same throughout that loop.
    """
    blocking, cycles = choose(kernel, setting.costs, unchanging)
    why_direct = ""
    if any(touch.slides for touch in touches(kernel)):
        why_direct = "Winograd's method takes no stride, dilation or groups, nor windows above 7"
    if blocking.problem.unit:
        why_direct = ""
    elif any(convolutions(kernel)):
        from axgraph.codegen.cpu.winograd.schedule import launch_winograd  # few models need it

        if setting.winograd and (faster := launch_winograd(kernel, setting, unchanging, cycles)):
            return faster
        verdict = "would save little here" if setting.winograd else "is switched off"
        why_direct = f"Winograd's method {verdict}"
    done, after = kernel, []
    if blocking.splits != 1:
        problem, done, combiner = _split_k(kernel, blocking.problem, blocking.splits)
        blocking = replace(blocking, problem=problem)
        after = list(launch_loops(combiner, kernel, setting.costs))
    packing: Packing = "none"
    if blocking.packs:
        packing = "ahead" if blocking.problem.right in unchanging else "here"
    launcher = _Launcher(done, kernel, blocking, setting.machine, packing)
    method = f"by {_METHODS[unit.instruction]}" if (unit := blocking.problem.unit) else ""
    launch = replace(launcher.launch(cycles), slowed_by=why_direct, method=method)
    return [launcher.packing_alone()] if packing == "ahead" else [], [launch, *after]


def _split_k(kernel: Kernel, problem: Problem, splits: int) -> tuple[Problem, Kernel, Kernel]:
    """A product that only stores partial results, and the kernel that adds and finishes them."""
    dims = [*problem.batch, *problem.rows, problem.columns]
    walked = along(kernel, [dim.of(*range(EPILOGUE, len(dim.strides))) for dim in dims])
    split = split_product(walked, splits)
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
        self, done: Kernel, source: Kernel, blocking: Blocking, machine: Machine, packing: Packing
    ) -> None:
        self._packing = packing
        self._done, self._source, self._blocking = done, source, blocking
        problem = self._problem = blocking.problem
        self._lanes, self._cache_bytes = machine.lanes(problem.dtype), machine.cache_bytes
        self._cut = problem.depth[blocking.cut]
        self._packed_step = size_of(blocking.inner_depth) * blocking.panel
        self._width = blocking.column_block
        # One spare line between panels keeps them out of each other's cache sets.
        self._panel_stride = blocking.depth_block * self._packed_step + 64 // problem.dtype.itemsize
        self._stage = blocking.depth_block * blocking.microtile_rows if blocking.stages else 0
        if problem.unit:
            room = room_for(words_in(problem.unit, blocking.depth_block, blocking.inner_depth))
            self._panel_stride = room * blocking.panel + TILE_SIDE
            self._stage = 2 * room * round_up(blocking.microtile_rows, self._lanes)
        self._packed_block = self._width // blocking.panel * self._panel_stride
        blocks = size_of(problem.batch) * blocking.column_blocks * blocking.blocks
        self._packed = Access(Buffer("scratch", (blocks, self._packed_block), problem.dtype), 0, ())
        right_size = size_of(problem.batch) * size_of(problem.depth) * problem.columns.length
        is_large = typical(right_size) * problem.dtype.itemsize > machine.cache_bytes // 4
        is_known = are_numbers(dim.strides[RIGHT] for dim in (*problem.depth, problem.columns))
        self._looks_ahead = packing == "here" and is_large and is_known and typical(blocks) > 1
        self._looks_ahead &= not problem.unit

    @cached_property
    def _lines(self) -> Access:
        """The offsets, in bytes, of the cache lines of one block of the right operand."""
        blocking, problem = self._blocking, self._problem
        offsets = np.zeros(1, np.int64)
        dims = [self._cut._replace(length=blocking.depth_block), *blocking.inner_depth]
        width = smaller(blocking.column_block, problem.columns.length)
        for dim in as_typical((*dims, problem.columns._replace(length=width))):
            stride = dim.strides[RIGHT] * problem.dtype.itemsize
            positions = np.r_[
                0 : dim.length : max(LINE_BYTES // max(abs(stride), 1), 1), dim.length - 1
            ]
            offsets = np.add.outer(offsets, positions * stride).ravel()
        offsets.sort()
        lines = offsets[np.diff(offsets, prepend=offsets[0] - LINE_BYTES) >= LINE_BYTES // 2]
        lines = lines.astype(np.int32)  # one that wraps only makes a useless hint
        return Access.whole(Buffer("constant", lines.shape, lines.dtype, lines))

    def _pace(self) -> tuple[int, int]:
        """Through those lines, so that they last for a block's busy panels; and how many those are.

        It is at most one a step, and half of that if there are panels enough.
        """
        if not self._looks_ahead:
            return 0, 1
        blocking, panels = self._blocking, self._width // self._blocking.panel
        assert self._lines.buffer is not None
        lines = self._lines.buffer.shape[0]
        steps = ceil_div(blocking.row_block, blocking.microtile_rows) * blocking.depth_block
        steps *= size_of(blocking.inner_depth)
        busy = ceil_div(2 * lines, typical(steps))
        has_tail = not surely(self._panel_widths()[1] <= 0)  # which has a call of its own
        steps *= smaller(busy + has_tail, panels)
        return smaller(lines, steps) * (1 << AHEAD_FRACTION) // steps, busy

    def launch(self, cycles: float) -> Launch:
        blocking, problem, done, packing = self._blocking, self._problem, self._done, self._packing
        extents = self._extents(packing)
        arguments = (
            *extents,
            problem.left,
            0 if packing == "ahead" else problem.right,
            self._packed if packing == "ahead" else 0,
            self._lines if self._looks_ahead else 0,
            *(self._packs() if packing == "here" else (0, 0)),
            *self._microtiles(),
            *done.operands,
            *done.scalars,
        )
        return Launch(
            self._routine(Body.of(done), packing),
            arguments,
            blocking.tasks,
            cycles,
            self._source,
            done if done is self._source else None,
            (extents.stage_offset + self._stage) * problem.dtype.itemsize,
        )

    def packing_alone(self) -> Launch:
        blocking = self._blocking
        extents = self._extents("only")._replace(items_per_task=1, row_blocks=1)
        no_microtiles = [0] * (blocking.microtile_rows * (1 + blocking.panel // self._lanes))
        arguments = (
            *extents,
            0,
            self._problem.right,
            self._packed,
            0,
            *self._packs(),
            *no_microtiles,
        )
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
            self._streamed() if epilogue.operands else (),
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
        totals_offset = self._packed_block if packing == "here" else 0
        row_stride = self._width * smaller(blocking.blocks_per_split - 1, 1)
        totals = blocking.row_block * row_stride + blocking.microtile_rows * self._width
        pace, busy_panels = self._pace()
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
            ahead_pace=pace,
            busy_panels=busy_panels,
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
        blocking, problem, lanes = self._blocking, self._problem, self._lanes
        (whole, tail), inner = self._panel_widths(), blocking.inner_depth
        if blocking.packs:
            tail, inner = round_up(tail, lanes), merged(self._packed_depth(LEFT)[1:])
        widths = [whole]
        for width in range(lanes, blocking.panel + 1, lanes):
            if isinstance(tail, Symbolic):
                widths.append(0 if surely(tail < width) or surely(tail > width) else width)
            else:
                widths.append(tail * (round_up(tail, lanes) == width))

        def microkernel(rows: int, columns: int) -> Routine:
            dtype, unit = problem.dtype, problem.unit
            if unit is None:
                return Microkernel(
                    dtype,
                    rows,
                    columns,
                    tuple(inner),
                    self._looks_ahead,
                    problem.mask,
                    self._left_ahead(),
                    blocking.stages and columns == blocking.panel,
                )
            rows = round_up(rows, TILE_SIDE) if unit.has_tiles else rows
            depth = tuple(dim.of(0) for dim in self._packed_depth(LEFT))
            touch = problem.rows[-1].strides[LEFT] == 1
            left = self._dtypes[LEFT]
            return NarrowMicrokernel(unit, dtype, left, rows, columns, blocking.panel, depth, touch)

        return [rows and n and microkernel(rows, n) for rows in self._heights() for n in widths]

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
