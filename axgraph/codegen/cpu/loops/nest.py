"""Emit a kernel as a nest of loops, one of which steps a vector at a time."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

from axgraph.codegen.cpu.body import Address, Body
from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.cpu.loops.jamming import offsets
from axgraph.codegen.cpu.loops.side_sums import SideSums, Tally
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Stepping, Variable
from axgraph.codegen.llvm.scalar_functions import FUNCTIONS, across_lanes
from axgraph.codegen.llvm.transposing import LINES, transpose
from axgraph.codegen.llvm.values import UINT8, Value
from axgraph.ir.functions import identity_of
from axgraph.ir.symbolic import surely
from axgraph.plan.dims import Dim, ceil_div, round_up
from axgraph.plan.steps import Accumulation, Apply, Load, Reduction
from axgraph.target.machine import LINE_BYTES

_BYTES_AHEAD = 4096  # the processor's own fetching stops at the end of each page
_ROWS_AHEAD = 8
_OWNED_BITS = 5  # owners take turns in runs of rows, which evens out indices that crowd together


@dataclass(frozen=True)
class Level:
    """One loop. A task takes `chunk` of its positions, and a pass takes `jam` of them.

    Each further chunk moves the operands by `chunk_strides`: that is how a reduction which is cut
    along this loop gets a separate partial result for each task.
    """

    dim: Dim
    chunk: int
    chunk_strides: tuple[int, ...]
    jam: int = 1
    has_rest: bool = False  # after those passes


class Rows(NamedTuple):
    """How a nest gathers or scatters whole rows, one for each position of loop `level`.

    So many `lines` of each row are fetched ahead. With several `owners`, each has its own tasks,
    and skips the rows that land on the others' places. Those then add up in the serial order.
    """

    level: int
    lines: int
    owners: int


@dataclass(frozen=True)
class Nest(Routine):
    """Loop `vector` runs over whole vectors of `width` lanes, and then once over `tail` lanes.

    Its length counts only the whole vectors' elements, unless the tail's is known only at run time
    and it goes by `stepping`. If the first loop's length is 0, its length and chunk are the first
    two arguments, so that one kernel serves every batch size. The operands and the scalars follow.

    The `transposed` operands lie along the last loop and across the vector. They are moved into
    the stack, a few positions of that loop at a time. The `streamed` ones are fetched ahead.
    A scatter of rows may keep `side_sums`.
    """

    body: Body
    levels: tuple[Level, ...]
    vector: int
    width: int
    tail: int
    transposed: tuple[int, ...]
    stepping: Stepping | None = None
    rows: Rows | None = None
    streamed: tuple[int, ...] = ()
    side_sums: SideSums | None = None

    def emit(self, f: Function) -> None:
        f.spills_vectors = True
        _Emitter(self, f).emit()


class _Emitter:
    def __init__(self, nest: Nest, f: Function) -> None:
        self.nest, self.f = nest, f
        self.lengths: list[Index] = [level.dim.length for level in nest.levels]
        self.ranges: list[tuple[Index, Index]] = []
        self.scalars: list[Value] = []
        self.totals: dict[Reduction, dict[int, Variable]] = {}  # by their offsets
        self.jams = [level.jam for level in nest.levels]  # of the loops being emitted
        # A reduction's total stays in a register through the innermost loops that it reduces.
        self.opening: dict[int, list[Reduction]] = {}
        for output in nest.body.outputs:
            if isinstance(output, Reduction):
                kept = [k for k in range(len(nest.levels)) if not self.reduces(output, k)]
                self.opening.setdefault(max(kept, default=-1) + 1, []).append(output)

    def jammed(self, operand: int) -> list[int]:
        return offsets([level.dim for level in self.nest.levels], self.jams, operand)

    def reduces(self, reduction: Reduction, level: int) -> bool:
        return self.nest.levels[level].dim.strides[reduction.operand] == 0

    def emit(self) -> None:
        nest, f = self.nest, self.f
        arguments, first_task, end_task, self.scratch = Signature.declare(f)
        chunks: list[Index] = [level.chunk for level in nest.levels]
        if self.lengths[0] == 0:
            self.lengths[0], chunks[0] = arguments.integer(), arguments.integer()
        addresses = nest.body.read_addresses(arguments)
        self.scalars = nest.body.read_scalars(arguments)

        with f.loop(first_task, end_task) as task:
            if nest.rows:
                task, self.owner = divmod(task, nest.rows.owners)
            for k, level in reversed(list(enumerate(nest.levels))):
                if level.dim.length != 0 and surely(level.chunk >= level.dim.length):
                    self.ranges.insert(0, (0, level.dim.length))
                    continue
                piece = task
                if k:
                    task, piece = divmod(task, ceil_div(level.dim.length, level.chunk))
                start = piece * chunks[k]
                self.ranges.insert(0, (start, (start + chunks[k]).at_most(self.lengths[k])))
                addresses = _moved(addresses, piece, level.chunk_strides)
            self.level(0, addresses, [], nest.width)

    def level(self, k: int, addresses: list[Address], positions: list[Value], lanes: int) -> None:
        """Everything from loop `k` inwards."""
        sums = self.nest.side_sums
        if sums and k == sums.first:
            self.rows_that_meet(sums, addresses, positions, lanes)
        elif sums and k == sums.inner:
            self.one_row(sums, addresses, lanes)
        else:
            self.plain_level(k, addresses, positions, lanes)

    def rows_that_meet(
        self, sums: SideSums, addresses: list[Any], positions: list[Value], lanes: int
    ) -> None:
        """The loops over all the rows, and then the adding of their side sums to the target."""
        scatter = self.nest.body.indexed[-1]
        target = addresses[scatter.operand]
        self.tally = Tally(self.f, sums, self.scratch, dtype := target.dtype)
        self.plain_level(sums.first, addresses, positions, lanes)
        code = Load(dtype, 0), Load(dtype, 1), Apply(dtype, "add", (0, 1))
        adding = Body((dtype,) * 3, code, (Accumulation(2, 2, ()),))
        with self.tally.each_record() as record:
            row = target + record.position.load() * scatter.stride
            self.within_row(
                adding, [None, None, scatter.operand], [record.total, record.block, row], lanes
            )

    def one_row(self, sums: SideSums, addresses: list[Any], lanes: int) -> None:
        body, scatter = self.nest.body, self.nest.body.indexed[-1]
        index = body.positions(self.f, addresses, self.scalars)[-1]
        is_direct = self.tally.is_direct(cell := self.tally.cell_of(index))
        with self.f.when(is_direct):
            self.plain_level(sums.inner, addresses, [], lanes)
        with self.f.when(~is_direct), self.tally.side_row(cell, index) as side:
            outputs = (replace(x, index=None) if x is scatter else x for x in body.outputs)
            like = [None if k == scatter.operand else k for k in range(len(addresses))]
            places = [side if k is None else addresses[k] for k in like]
            self.within_row(replace(body, outputs=tuple(outputs)), like, places, lanes)

    def within_row(
        self, body: Body, like: Sequence[int | None], addresses: list[Any], lanes: int
    ) -> None:
        """The inner loops around another body. Its operands move `like` ours, or as a side row."""
        sums, levels = self.nest.side_sums, list(self.nest.levels)
        assert sums is not None
        for k, side in enumerate(sums.strides, sums.inner):
            strides = tuple(side if j is None else levels[k].dim.strides[j] for j in like)
            levels[k] = replace(levels[k], dim=levels[k].dim._replace(strides=strides))
        other = copy(self)
        other.nest = replace(self.nest, body=body, levels=tuple(levels), rows=None, side_sums=None)
        other.plain_level(sums.inner, addresses, [], lanes)

    def plain_level(
        self, k: int, addresses: list[Address], positions: list[Value], lanes: int
    ) -> None:
        nest, f = self.nest, self.f
        reductions = self.opening.get(k, [])
        for reduction in reductions:
            dtype = nest.body.code[reduction.value].dtype
            start = f.constant(identity_of(reduction.function, dtype), dtype, lanes)
            places = dict.fromkeys(self.jammed(reduction.operand))
            self.totals[reduction] = {offset: Variable(start) for offset in places}

        if k == len(nest.levels) and any(level.jam > 1 for level in nest.levels):
            self.side_by_side(addresses, lanes)
        elif k == len(nest.levels):
            self.innermost(addresses, nest.levels[nest.vector].dim.strides, lanes)
        elif k == len(nest.levels) - 1 and nest.transposed:
            self.transposing(addresses, lanes)
        else:
            self.loop(k, addresses, positions, lanes)

        for reduction in reductions:
            for offset, total in self.totals[reduction].items():
                target = addresses[reduction.operand] + offset
                self.finish(reduction, total.get(), target, positions)

    def loop(self, k: int, addresses: list[Address], positions: list[Value], lanes: int) -> None:
        nest, f = self.nest, self.f
        strides, (first, end) = nest.levels[k].dim.strides, self.ranges[k]

        def inside(i: Value, lanes: int) -> None:
            here = _moved(addresses, i, strides)
            is_ours: Value | bool = True
            if nest.rows and nest.rows.level == k:
                ahead = (i + _ROWS_AHEAD * nest.rows.owners).at_most(f.index(end) - 1)
                self.fetch_rows(nest.rows, _moved(addresses, ahead, strides))
                is_ours = self.owns(nest.rows, nest.body.positions(f, here, self.scalars)[-1])
            with f.when(is_ours):
                self.level(k + 1, here, [*positions, i], lanes)

        if k == nest.vector and nest.stepping:
            return f.over_vectors(first, end, nest.stepping, inside)
        if nest.levels[k].has_rest:
            jam = nest.levels[k].jam
            rest = f.index(end) - divmod(f.index(end) - first, jam)[1]
            for start, stop, step in ((first, rest, jam), (rest, end, 1)):
                self.jams[k] = step
                with f.loop_if_any(start, stop, step) as i:
                    inside(i, lanes)
            self.jams[k] = jam
            return None
        with f.loop(first, end, nest.width if k == nest.vector else nest.levels[k].jam) as i:
            inside(i, lanes)
        if k == nest.vector and nest.tail:
            i = f.index(self.lengths[k])
            with f.when(not isinstance(end, Value) or end.equals(i)):
                inside(i, nest.tail)

    def owns(self, rows: Rows, position: Value) -> Value | bool:
        if rows.owners == 1:
            return True
        return divmod(position >> _OWNED_BITS, rows.owners)[1].equals(self.owner)

    def fetch_rows(self, rows: Rows, addresses: list[Any]) -> None:
        body, first = self.nest.body, self.ranges[self.nest.vector][0]
        positions = body.positions(self.f, addresses, self.scalars)
        is_ours = self.owns(rows, positions[-1])
        for x, position in zip(body.indexed, positions, strict=True):
            wanted = is_ours.select(position, 0) if isinstance(is_ours, Value) else position
            start = addresses[x.operand] + wanted * x.stride + first
            for line in range(rows.lines):
                (start.to(UINT8) + line * LINE_BYTES).prefetch()

    def transposing(self, addresses: list[Any], lanes: int) -> None:
        """The last loop, of a nest that has transposed operands and no reductions."""
        nest, f = self.nest, self.f
        along, across = nest.levels[-1].dim.strides, nest.levels[nest.vector].dim.strides
        row = round_up(lanes, f.machine.lanes(addresses[nest.transposed[0]].dtype))
        stages = {k: f.stack_array(LINES * row, addresses[k].dtype) for k in nest.transposed}
        first, end = self.ranges[-1]
        with f.loop(first, end, LINES) as start:
            here: list[Any] = _moved(addresses, start, along)
            count = (f.index(end) - start).at_most(LINES)
            live, f.live = f.live, None
            with f.when(count.equals(LINES)):
                for k, stage in stages.items():
                    transpose(here[k], lanes, across[k], stage, row, live and live.last)
            f.live, filled = live, live.last + 1 if live else lanes
            with f.when(count < LINES), f.loop(0, count) as i, f.loop(0, filled) as lane:
                for k, stage in stages.items():
                    (stage + i * row + lane).store((here[k] + i + lane * across[k]).load())
            with f.loop(0, count) as i:
                moved = _moved(here, i, along)
                staged = [stages[k] + i * row if k in stages else x for k, x in enumerate(moved)]
                strides = [1 if k in stages else stride for k, stride in enumerate(across)]
                self.innermost(staged, strides, lanes)

    def innermost(self, addresses: list[Address], strides: Sequence[int], lanes: int) -> None:
        nest = self.nest
        for k in nest.streamed:
            start: Any = addresses[k]
            for line in range(0, lanes * start.dtype.itemsize, LINE_BYTES):
                (start.to(UINT8) + (line + _BYTES_AHEAD)).prefetch()
        values = nest.body.emit(self.f, addresses, strides, lanes, self.scalars)
        for reduction, totals in self.totals.items():
            total = totals[0]
            value, so_far = values[reduction.value].splat(lanes), total.get()
            nothing = identity_of(reduction.function, value.dtype)
            if self.f.live:
                value = self.f.live.mask.select(value, nothing)
            if reduction not in self.opening.get(len(nest.levels), ()):
                value = FUNCTIONS[reduction.function](so_far, value.padded(so_far.lanes, nothing))
            total.set(value)

    def side_by_side(self, addresses: list[Any], lanes: int) -> None:
        """The body at each jammed position. The totals are kept along the vector."""
        nest, ((reduction, totals),) = self.nest, self.totals.items()
        strides, last = nest.levels[nest.vector].dim.strides, nest.body.code[reduction.value]
        is_matmul = isinstance(last, Apply) and last.function == "multiply"
        fuses = is_matmul and reduction.function == "add" and last.dtype.kind == "f"
        once = cache(lambda k, offset: SimpleNamespace(load=cache((addresses[k] + offset).load)))
        # In turns, so that one total's additions do not wait for each other.
        terms: dict[int, list[tuple[int, ...]]] = {offset: [] for offset in totals}
        for place in zip(*map(self.jammed, range(len(addresses))), strict=True):
            terms[place[reduction.operand]].append(place)
        for place in chain.from_iterable(zip(*terms.values(), strict=True)):
            here = [once(k, offset) for k, offset in enumerate(place)]
            values = replace(nest.body, outputs=()).emit(self.f, here, strides, lanes, self.scalars)
            total = totals[place[reduction.operand]]
            if fuses and isinstance(last, Apply):
                total.set(values[last.args[0]].fma(values[last.args[1]], total.get()))
            else:
                value = values[reduction.value].splat(lanes)
                total.set(FUNCTIONS[reduction.function](total.get(), value))
            self.f.keep_order()

    def finish(
        self, reduction: Reduction, total: Value, target: Any, positions: list[Value]
    ) -> None:
        """Put a total in memory, where the outer loops that it also reduces add to it."""
        stride = self.nest.levels[self.nest.vector].dim.strides[reduction.operand]
        if stride == 0:
            total = across_lanes(reduction.function, total)
        outer = [k for k in range(len(positions)) if self.reduces(reduction, k)]
        if outer:
            begun = positions[outer[0]].differs(self.ranges[outer[0]][0])
            for k in outer[1:]:
                begun = begun | positions[k].differs(self.ranges[k][0])
            so_far = target.load(total.lanes, stride)
            total = begun.select(FUNCTIONS[reduction.function](so_far, total), total)
        target.store(total, stride)


def _moved(addresses: list[Address], count: Value, strides: tuple[int, ...]) -> list[Address]:
    return [address + count * stride for address, stride in zip(addresses, strides, strict=True)]
