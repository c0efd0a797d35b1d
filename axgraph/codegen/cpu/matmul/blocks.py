"""Emit the loops around the microtiles: blocks that fit the cache, packing, and the epilogue.

for each item: (split of the depth, batch position, block of rows, block of columns)
    for each block of the depth
        pack that block of the right operand, or leave that to the first strip
        for each strip of rows
            queue what to fetch ahead
            run microtiles across the columns, into a scratch block of totals
            after the last block of depth: run the epilogue on the strip
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from axgraph.codegen.cpu.body import Address, Body
from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.cpu.matmul.lookahead import Queue
from axgraph.codegen.cpu.matmul.microkernel import Settings
from axgraph.codegen.cpu.matmul.units import Unit, configure_tiles, tile_instruction
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Stepping
from axgraph.codegen.llvm.values import INT32, INT64, Pointer, Value
from axgraph.ir.symbolic import Symbolic
from axgraph.plan.dims import Dim, ceil_div, crosses, merged

LEFT, RIGHT, EPILOGUE = 0, 1, 2  # where each operand's strides are in a `Dim`

Packing = Literal["none", "here", "in passing", "ahead", "only"]
"""The right operand is read as it lies; is packed by each item, before or in its first strip; was
packed by an earlier launch; or is packed by this launch, which does nothing else."""


class Extents(NamedTuple):
    """The arguments that come first. They are all that a new batch size changes."""

    items_per_task: Any
    shared_batches: Any  # batch positions that add into the same elements, and so share a task
    row_blocks: Any
    batches: Any
    rows: Any
    row_block: Any
    depth: Any  # of the dimension that is cut into blocks
    depth_block: Any
    blocks_per_run: Any  # of that dimension
    blocks_per_split: Any
    blocks: Any
    panel_stride: Any
    packed_block: Any  # elements in one packed block
    totals_offset: Any  # in the scratch, where a packed block may come first
    totals_row_stride: Any  # 0 where each strip is finished before the next begins
    split_stride: Any  # between the partial results of the splits of the depth
    stage_offset: Any  # in the scratch
    queue_offset: Any
    lines: Any  # of a block of the right operand, to fetch ahead,
    lines_a_strip: Any  # and how many of them each strip queues


@dataclass(frozen=True)
class Blocks(Routine):
    """After `Extents` come the left, right and packed operands; the table of a block's lines; the
    two `Pack` routines (whole panels, last panel); the `Microkernel`s for each number of rows
    (whole panels, then a last one of each number of vectors); then the epilogue's operands and
    scalars. If it packs in passing, the first `Pack` is a microkernel. The outermost lengths of
    `batch`, `rows` and `outer_depth` are left open.
    """

    dtype: np.dtype
    epilogue: Body
    batch: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: Dim
    outer_depth: tuple[Dim, ...]  # walked a position at a time, outside the blocks
    depth_strides: tuple[int, int]  # left and right, along the dimension that is cut
    packed_step: int  # a panel's stride along that dimension
    microtile_rows: int
    panel: int
    column_block: int  # whole panels
    column_blocks: int
    packing: Packing
    streamed: tuple[int, ...]  # the epilogue's operands that are worth fetching ahead
    looks_ahead: bool  # to the next block of the right operand
    operands: tuple[np.dtype, np.dtype]
    unit: Unit | None  # for narrow factors

    def emit(self, f: Function) -> None:
        _Emitter(self, f).emit()


class _Columns(NamedTuple):
    first: Value
    panels: Value  # whole ones
    is_last: Value  # and followed by the tail, if there can be one


class _Item(NamedTuple):
    split: Value
    batch: Value
    first_row: Value
    column_block: Value


class _Emitter:
    def __init__(self, blocks: Blocks, f: Function) -> None:
        self.blocks, self.f = blocks, f
        arguments, self.first_task, self.end_task, scratch = Signature.declare(f)
        self.extents = Extents(*(arguments.integer() for _ in Extents._fields))
        self.left, self.right, self.packed = map(
            arguments.pointer, (*blocks.operands, blocks.dtype)
        )
        self.line_table = arguments.pointer(INT32)
        self.packs, self.lanes = arguments.words(2), f.machine.lanes(blocks.dtype)
        self.kinds = 1 + blocks.panel // self.lanes
        self.microtiles = arguments.words(self.kinds * blocks.microtile_rows)
        self.addresses = blocks.epilogue.read_addresses(arguments)
        self.scalars = blocks.epilogue.read_scalars(arguments)
        self.scratch = scratch.to(blocks.dtype)
        self.column_blocks, self.totals_width = blocks.column_blocks, blocks.column_block
        self.tail = blocks.columns.length % blocks.panel
        self.settings = f.stack_array(len(Settings._fields))
        self.row_table = f.stack_array(blocks.microtile_rows)

    def emit(self) -> None:
        items, unit = self.extents.items_per_task, self.blocks.unit
        self.set(stage=(self.scratch + self.extents.stage_offset).address())
        self.set(panel_stride=self.extents.panel_stride, totals_stride=self.totals_width)
        left_step, source_step = self.blocks.depth_strides
        right_step = source_step if self.blocks.packing == "none" else self.blocks.packed_step
        self.set(left_step=left_step, right_step=right_step, source_step=source_step)
        self.set(wanted=0, wanted_end=0)
        if unit and unit.has_tiles:
            configure_tiles(self.f)
        with self.f.loop(self.first_task * items, self.end_task * items) as number:
            self.item(number)
        if unit and unit.has_tiles:
            tile_instruction(self.f, "tilerelease")

    def set(self, **settings: Index) -> None:
        for name, value in settings.items():
            (self.settings + Settings._fields.index(name)).store(value)

    def locate(self, number: Value) -> _Item:
        extents = self.extents
        number, column_block = divmod(number, self.column_blocks)
        number, shared_batch = divmod(number, extents.shared_batches)
        number, row_block = divmod(number, extents.row_blocks)
        split, own_batch = divmod(number, extents.batches)
        batch = own_batch * extents.shared_batches + shared_batch
        return _Item(split, batch, row_block * extents.row_block, column_block)

    def operands(self, item: _Item, block: Value) -> tuple[Pointer, Pointer, Value]:
        """Where a block of the depth starts in the left and the right operand, and its length."""
        blocks, extents = self.blocks, self.extents
        run, within = divmod(block, extents.blocks_per_run)
        start = within * extents.depth_block
        left, right = (
            operand
            + offset_of(item.batch, blocks.batch, k)
            + offset_of(run, blocks.outer_depth, k)
            + start * blocks.depth_strides[k]
            for k, operand in ((LEFT, self.left), (RIGHT, self.right))
        )
        right += item.column_block * (blocks.column_block * blocks.columns.strides[RIGHT])
        return left, right, (extents.depth - start).at_most(extents.depth_block)

    def next_block(self, number: Value, block: Value, is_last: Value) -> Pointer:
        """Where the block after this one lies in the right operand."""
        item = self.locate(is_last.select(number + 1, number))
        block = is_last.select(item.split * self.extents.blocks_per_split, block + 1)
        return self.operands(item, block)[1]

    def item(self, number: Value) -> None:
        blocks, extents, f = self.blocks, self.extents, self.f
        split, batch, first_row, column_block = item = self.locate(number)
        first = column_block * blocks.column_block
        width = (blocks.columns.length - first).at_most(blocks.column_block)
        is_last = column_block.equals(self.column_blocks - 1)
        if isinstance(self.tail, Symbolic):
            is_last = is_last & f.index(self.tail).differs(0)
        columns = _Columns(first, width / blocks.panel, is_last)
        packed = (batch * self.column_blocks + column_block) * extents.blocks
        addresses = [
            address + offset_of(batch, blocks.batch, k)
            for k, address in enumerate(self.addresses, EPILOGUE)
        ]
        if addresses:
            addresses[0] += split * extents.split_stride
        end_row = (first_row + extents.row_block).at_most(extents.rows)
        first_block = split * extents.blocks_per_split
        end_block = (first_block + extents.blocks_per_split).at_most(extents.blocks)

        with f.loop(first_block, end_block) as block:
            left, right, count = self.operands(item, block)
            panels = self.panels(right, packed + block, columns, count)
            if blocks.packing == "only":
                return
            finishing = (block + 1).equals(end_block)
            self.set(resumed=block - first_block, source=right.address())
            following = self.next_block(number, block, finishing) if blocks.looks_ahead else None

            with f.loop(first_row, end_row, blocks.microtile_rows) as row:
                height = (end_row - row).at_most(blocks.microtile_rows)
                totals = self.scratch + extents.totals_offset
                totals += (row - first_row) * extents.totals_row_stride
                self.list_rows(left, row, height)
                if blocks.streamed or following:
                    queue = Queue(f, (self.scratch + extents.queue_offset).to(INT64))
                    if blocks.streamed:
                        with f.when(finishing), f.loop(row, row + height) as each:
                            self.queue_row(queue, addresses, each, first, width)
                    if following:
                        self.queue_share(queue, following, row - first_row)
                    self.set(wanted=queue.start.address(), wanted_end=queue.end.address())
                self.strip(height, panels, totals, columns, count, row.equals(first_row))
                with f.when(finishing), f.loop(0, height) as i:
                    self.finish_row(addresses, row + i, totals + i * self.totals_width, columns)

    def panels(self, right: Pointer, block: Value, columns: _Columns, count: Value) -> Pointer:
        """Where the microtiles find this block of the right operand, once it has been put there."""
        blocks, f, stride = self.blocks, self.f, self.extents.panel_stride
        if blocks.packing == "none":
            return right
        target = self.scratch
        if blocks.packing in ("ahead", "only"):
            target = self.packed + block * self.extents.packed_block
        if blocks.packing == "ahead":
            return target
        if blocks.packing != "in passing":
            with f.when(columns.panels > 0):
                f.call_closure(self.packs.load(), right, target, columns.panels, count, stride)
        if self.tail != 0:
            with f.when(columns.is_last):
                source = right + columns.panels * (blocks.panel * blocks.columns.strides[RIGHT])
                tail = target + columns.panels * stride
                f.call_closure((self.packs + 1).load(), source, tail, 1, count, stride)
        return target

    def list_rows(self, left: Pointer, row: Value, height: Value) -> None:
        """Fill in the table of rows. A short strip repeats its last, for a taller microkernel."""
        blocks = self.blocks

        def enter(i: Index) -> None:
            offset = offset_of(row + (height - 1).at_most(i), blocks.rows, LEFT)
            (self.row_table + i).store((left + offset).address())

        if blocks.unit:
            self.set(is_staged=0)
            with self.f.loop(0, blocks.microtile_rows) as each:
                enter(each)
        else:
            for i in range(blocks.microtile_rows):
                enter(i)

    def queue_row(
        self, queue: Queue, addresses: list[Any], row: Value, first: Value, width: Value
    ) -> None:
        for k in self.blocks.streamed:
            start = addresses[k] + offset_of(row, self.blocks.rows, EPILOGUE + k)
            queue.add_run(start + first, width)

    def queue_share(self, queue: Queue, block: Pointer, rows_done: Value) -> None:
        lines, share = self.extents.lines, self.extents.lines_a_strip
        done = (rows_done / self.blocks.microtile_rows * share).at_most(lines)
        queue.add_listed(block.address(), self.line_table + done, (lines - done).at_most(share))

    def strip(
        self,
        height: Value,
        right: Pointer,
        totals: Pointer,
        columns: _Columns,
        count: Value,
        is_first: Value,
    ) -> None:
        blocks, f = self.blocks, self.f
        microtiles = self.microtiles + (height - 1) * self.kinds

        def run(microtile: Value, right: Pointer, totals: Pointer, panels: Index) -> None:
            f.call_closure(microtile, self.row_table, right, totals, panels, count, self.settings)

        with f.when(columns.panels > 0):
            whole = microtiles.load()
            if blocks.packing == "in passing":
                whole = is_first.select(self.packs.load(), whole)
            run(whole, right, totals, columns.panels)
        if self.tail != 0:
            with f.when(columns.is_last):
                right += columns.panels * self.extents.panel_stride
                microtile = microtiles + ceil_div(self.tail, self.lanes)
                run(microtile.load(), right, totals + columns.panels * blocks.panel, 1)

    def finish_row(
        self, addresses: list[Address], row: Value, totals: Pointer, columns: _Columns
    ) -> None:
        blocks, f = self.blocks, self.f
        strides = blocks.columns.strides[EPILOGUE:]
        addresses = [
            address + offset_of(row, blocks.rows, k)
            for k, address in enumerate(addresses, EPILOGUE)
        ]

        def vector(column: Value, lanes: int) -> None:
            here = [a + column * stride for a, stride in zip(addresses, strides, strict=True)]
            matmul = (totals + (column - columns.first)).load(lanes)
            blocks.epilogue.emit(f, here, strides, lanes, self.scalars, matmul)

        single_block, width = blocks.column_blocks == 1, self.lanes
        if not any(map(crosses, strides)):
            width *= blocks.epilogue.registers_a_step
        if isinstance(blocks.columns.length, Symbolic):
            end = (columns.first + blocks.column_block).at_most(blocks.columns.length)
            stepping = Stepping(width, self.lanes, blocks.columns.length % self.lanes != 0)
            return f.over_vectors(columns.first, end, stepping, vector)
        if not single_block:
            width = math.gcd(width, blocks.column_block)
        whole, tail = blocks.columns.length // width * width, blocks.columns.length % width
        if whole:
            end = (columns.first + blocks.column_block).at_most(whole)
            loop = (
                f.loop(0, whole, width)
                if single_block
                else f.loop_if_any(columns.first, end, width)
            )
            with loop as column:
                vector(column, width)
        if tail:
            with f.when(columns.is_last):
                vector(f.index(whole), tail)


def offset_of(position: Value, dims: Sequence[Dim], operand: int) -> Value:
    """Where the operand's element lies for a `position` counted through all of `dims`."""
    own = merged(dim.of(operand) for dim in dims)
    offset = position.like(0)
    while len(own) > 1:
        dim = own.pop()
        position, within = divmod(position, dim.length)
        offset = offset + within * dim.strides[0]
    return offset + position * own[0].strides[0] if own else offset
