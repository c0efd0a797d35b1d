"""The microkernel for narrow factors. It packs its own rows of the left operand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from axgraph.codegen.cpu.matmul.lookahead import Fetcher
from axgraph.codegen.cpu.matmul.microkernel import Settings, over_depth
from axgraph.codegen.cpu.matmul.units import TILE_SIDE, Unit, tile_instruction
from axgraph.codegen.cpu.matmul.words import Packer, room_for
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.transposing import LINES, transpose
from axgraph.codegen.llvm.values import INT32, Pointer, Value, from_lanes
from axgraph.plan.dims import Dim, round_up

_OFFSET = -0x7F7F7F80  # 128 in each byte, which makes signed ones unsigned


@dataclass(frozen=True)
class NarrowMicrokernel(Routine):
    """As `Microkernel`, for a right operand that `PackWords` has packed.

    `depth` has the left operand's strides. `rows_touch` if its rows may be neighbours in memory.
    """

    unit: Unit
    dtype: np.dtype
    left: np.dtype
    rows: int
    columns: int
    panel: int
    depth: tuple[Dim, ...]
    rows_touch: bool

    def emit(self, f: Function) -> None:
        _, table = f.pointer_parameter(), f.pointer_parameter()
        right_start, totals_start = f.pointer_parameter(INT32), f.pointer_parameter(self.dtype)
        panels, count = f.integer_parameter(), f.integer_parameter()
        words = f.pointer_parameter()
        settings = Settings(*((words + k).load() for k in range(len(Settings._fields))))
        packer, stage = Packer(f, self.unit, self.depth, count), settings.stage.as_pointer(INT32)
        room = room_for(packer.words)
        with f.when(settings.is_staged.equals(0)):
            (words + Settings._fields.index("is_staged")).store(1)
            self._stage(packer, table, stage, room)
        by_row = packer.is_along or self.unit.has_tiles
        apart = (room, 1) if by_row else (1, round_up(self.rows, packer.lanes))
        fetcher = Fetcher(f, words)
        with f.loop(0, panels) as panel:
            fetcher.fetch_share(panels - panel)
            right, totals = (
                right_start + panel * settings.panel_stride,
                totals_start + panel * self.columns,
            )
            if self.unit.has_tiles:
                self._in_tiles(stage, room, right, totals, packer.words, settings)
            else:
                self._in_vectors(stage, apart, right, totals, packer.words, settings)
        fetcher.close()

    def _stage(self, packer: Packer, table: Pointer, stage: Pointer, room: Value) -> None:
        f, lanes = stage.f, packer.lanes
        if packer.is_along:
            with f.loop(0, self.rows) as i:
                line, place = (table + i).load().as_pointer(self.left), stage + i * room
                packer.along(lambda word, read: (place + word).store(self._offset(read(line))))
                (place + packer.words).store(f.constant(0, INT32, lanes))
            return
        width = round_up(self.rows, lanes)
        across = stage + room * width if self.unit.has_tiles else stage
        for first in range(0, self.rows, lanes):
            self._across(
                packer, table + first, min(lanes, self.rows - first), across + first, width
            )
        if self.unit.has_tiles:
            with f.loop(packer.words, room) as word:
                (across + word * width).store(f.constant(0, INT32, width))
            with f.loop(0, self.rows, LINES) as i, f.loop(0, packer.words, lanes) as word:
                transpose(across + word * width + i, lanes, width, stage + i * room + word, room)

    def _offset(self, words: Value) -> Value:
        return words ^ _OFFSET if self.unit.instruction == "dpbusd" else words

    def _across(
        self, packer: Packer, table: Pointer, rows: int, target: Pointer, width: int
    ) -> None:
        """A short strip repeats its last row."""
        f, lanes, size = table.f, packer.lanes, self.left.itemsize
        starts = [(table + i).load() for i in range(rows)]

        def pack(read: Callable[[Value], Value]) -> None:
            packer.across(
                lambda word, make: (target + word * width).store(self._offset(make(read)))
            )

        def gathered(offset: Value) -> Value:
            each = [(start.as_pointer(self.left) + offset).load() for start in starts]
            return from_lanes(each).padded(lanes, 0)

        def together(offset: Value) -> Value:
            with f.only_first(count, lanes):
                return (starts[0].as_pointer(self.left) + offset).load(lanes)

        if not self.rows_touch:
            return pack(gathered)
        count, touch = (starts[-1] - starts[0]) / size + 1, starts[-1] - starts[0] < rows * size
        for i, start in enumerate(starts):
            touch = touch & start.equals((starts[0] + i * size).at_most(starts[-1]))
        with f.when(touch):
            pack(together)
        with f.when(~touch):
            pack(gathered)

    def _in_tiles(
        self,
        left: Pointer,
        room: Value,
        right: Pointer,
        totals: Pointer,
        words: Value,
        settings: Settings,
    ) -> None:
        """Registers 0 to 3 hold sums, 4 and 5 the left factors, and 6 and 7 the right ones."""
        f, stride = left.f, settings.totals_stride
        rows, columns = (range(n // TILE_SIDE) for n in (self.rows, self.columns))
        sums = {2 * i + j: totals + (stride * i + j) * TILE_SIDE for i in rows for j in columns}
        with f.when(settings.resumed.equals(0)):
            for tile in sums:
                tile_instruction(f, "tilezero", tile)
        with f.when(settings.resumed.differs(0)):
            for tile, place in sums.items():
                tile_instruction(f, "tileloadd64", tile, place, stride * 4)
        multiply = "tdpbssd" if self.dtype == INT32 else "tdpbf16ps"
        with f.loop(0, words, TILE_SIDE) as word:
            for i in rows:
                tile_instruction(
                    f, "tileloadd64", 4 + i, left + room * (i * TILE_SIDE) + word, room * 4
                )
                for j in columns:
                    if not i:
                        place = right + word * self.panel + j * TILE_SIDE
                        tile_instruction(f, "tileloaddt164", 6 + j, place, f.index(4 * self.panel))
                    tile_instruction(f, multiply, 2 * i + j, 4 + i, 6 + j)
        for tile, place in sums.items():
            tile_instruction(f, "tilestored64", tile, place, stride * 4)

    def _in_vectors(
        self,
        left: Pointer,
        apart: tuple[Index, Index],
        right: Pointer,
        totals: Pointer,
        words: Value,
        settings: Settings,
    ) -> None:
        f, unit = left.f, self.unit
        lanes, is_offset = f.machine.lanes(INT32), unit.instruction == "dpbusd"
        starts, zero = range(0, self.columns, lanes), f.constant(0, self.dtype, lanes)
        sums = [[Variable(zero) for _ in starts] for _ in range(self.rows + is_offset)]
        lines = [left + apart[0] * i for i in range(self.rows)]

        def step(word: Index) -> None:
            vectors = [(right + word * self.panel + j).load(lanes) for j in starts]
            for i, row in enumerate(sums):
                factor = f.constant(_OFFSET, INT32, lanes)
                if i < self.rows:
                    factor = (lines[i] + word * apart[1]).load().splat(lanes)
                for vector, total in zip(vectors, row, strict=True):
                    total.set(unit.multiply_add(total.get(), factor, vector))

        over_depth(f, [Dim(0, (1,))], words, step, unrolled=2)
        for i, row in enumerate(sums[: self.rows]):
            for j, total, excess in zip(starts, row, sums[-1], strict=True):
                place = totals + settings.totals_stride * i + j
                value = total.get() - excess.get() if is_offset else total.get()
                place.store(settings.resumed.differs(0).select(value + place.load(lanes), value))
