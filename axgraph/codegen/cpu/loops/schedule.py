"""Choose a nest's vector loop, its width and its tasks.

The choice depends on shapes and the processor alone, so results repeat bit for bit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from axgraph.codegen.cpu.body import Body
from axgraph.codegen.cpu.launch import (
    POLL_INTERVAL,
    Argument,
    Launch,
    even_share,
)
from axgraph.codegen.cpu.loops.jamming import jam_for
from axgraph.codegen.cpu.loops.nest import Level, Nest, Rows
from axgraph.codegen.cpu.loops.side_sums import SideSums
from axgraph.codegen.llvm.function import Stepping
from axgraph.codegen.llvm.transposing import LINES
from axgraph.ir.indexing import row_major
from axgraph.ir.remarks import Missed
from axgraph.ir.symbolic import Symbolic, surely, typical, typical_product
from axgraph.plan import steps
from axgraph.plan.dims import Dim, ceil_div, crosses, merged, round_up, size_of
from axgraph.plan.duplicates import LONGEST_CHAIN
from axgraph.plan.steps import Access, Kernel, Reduction
from axgraph.schedule.costs import with_traffic
from axgraph.schedule.splitting import split_reductions
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES

_SHORTEST_PARTIAL = (
    32  # values behind a partial result, below which cutting costs more than it gains
)
_INSTRUCTIONS_A_CYCLE = 2.3
_SMALL_WINDOW = 64
_WORTH_JAMMING = 10_000  # vectors of terms, in all tiles
_MOST_LINES_AHEAD = 6  # of a row; the processor goes on from there by itself


def dims_of(kernel: Kernel, accesses: tuple[Access, ...]) -> list[Dim]:
    exclusive = [True] * len(kernel.shape)
    for output in kernel.outputs:
        if isinstance(output, steps.Accumulation):
            exclusive = list(output.exclusive)
    return [
        Dim(n, tuple(access.strides[k] for access in accesses), exclusive[k])
        for k, n in enumerate(kernel.shape)
    ]


def launch_loops(kernel: Kernel, source: Kernel, target: Target) -> Iterator[Launch]:
    """The kernel's launch, then those that combine its partial results."""
    shape = _Shape(kernel, target)
    chunks = shape.chunks(max(16, 2 * target.threads, int(4 * shape.cycles / POLL_INTERVAL)))
    counts = [ceil_div(dim.length, n) for dim, n in zip(shape.dims, chunks, strict=True)]

    walked, combiners = along(kernel, shape.whole_dims) if kernel.reductions else kernel, []
    chunk_strides = [[0] * len(chunks) for _ in kernel.operands]
    for reduction in kernel.reductions:
        parts = [1 if k in walked.kept_by(reduction) else n for k, n in enumerate(counts)]
        if math.prod(parts) != 1:
            walked, moves, rest = split_reductions(
                walked, [reduction], math.prod(parts), LINE_BYTES
            )
            move = moves[reduction.operand]
            across = zip(row_major(parts), parts, strict=True)
            chunk_strides[reduction.operand] = [move * step * (n != 1) for step, n in across]
            combiners += rest
    dims = dims_of(walked, walked.operands) if combiners else shape.whole_dims

    levels = [
        Level(Dim(dim.length, whole.strides), chunk, across, jam, dim.length % jam != 0)
        for dim, whole, chunk, across, jam in zip(
            shape.dims, dims, chunks, zip(*chunk_strides, strict=True), shape.jams, strict=True
        )
    ]
    arguments: list[Argument] = [*walked.operands, *kernel.scalars]
    first = levels[0]
    if shape.vector or not surely(first.dim.length <= shape.width):
        arguments = [first.dim.length, first.chunk, *arguments]
        levels[0] = replace(first, dim=first.dim._replace(length=0), chunk=0)
    vectors = shape.vector, shape.width, shape.tail, shape.transposed, shape.stepping
    nest = Nest(
        shape.body,
        tuple(levels),
        *vectors,
        rows := shape.rows(math.prod(counts)),
        shape.streamed(kernel),
        shape.side_sums,
    )
    pairs = zip(kernel.operands, walked.operands, strict=True)
    operands = (old if old.buffer is new.buffer else new for old, new in pairs)
    done, tasks = (
        replace(kernel, operands=tuple(operands)) if combiners else kernel,
        math.prod(counts) * (rows.owners if rows else 1),
    )
    yield Launch(
        nest,
        tuple(arguments),
        tasks,
        shape.cycles,
        source,
        done,
        shape.scratch_bytes,
        missed=shape.hindrance,
    )
    for combiner in combiners:
        yield from launch_loops(combiner, source, target)


def along(kernel: Kernel, dims: list[Dim]) -> Kernel:
    """The kernel, walking these dimensions in place of its own."""
    strides = zip(*(dim.strides for dim in dims), strict=True)
    operands = (replace(x, strides=s) for x, s in zip(kernel.operands, strides, strict=True))
    return replace(kernel, shape=tuple(dim.length for dim in dims), operands=tuple(operands))


def _sources_of_indices(kernel: Kernel) -> list[set[int]]:
    """For each gather and scatter, the operands that its index is computed from."""
    sources: list[set[int]] = []
    for x in kernel.code:
        args = x.args if isinstance(x, steps.Apply) else [getattr(x, "index", None)]
        own = {x.operand} if isinstance(x, steps.Load | steps.Position) else set()
        sources.append(own.union(*(sources[k] for k in args if k is not None)))
    indices = (getattr(x, "index", None) for x in (*kernel.code, *kernel.outputs))
    return [sources[k] for k in indices if k is not None]


class _Shape:
    """A kernel's loops in their final order. `dims` leaves out the vector loop's tail."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.body, self.reductions, self._target = Body.of(kernel), kernel.reductions, target
        self._lanes = target.machine.lanes(self.body.widest)
        plain = {i.operand for i in kernel.code if isinstance(i, steps.Load) and i.index is None}
        self._transposable = [
            k
            for k in sorted(plain - {output.operand for output in kernel.outputs})
            if self.body.operands[k] == self.body.widest and self._lanes >= LINES
            if not self.reductions
            and sum(getattr(i, "operand", None) == k for i in kernel.code) == 1
        ]
        self._indices = _sources_of_indices(kernel)
        # A kernel with no dimensions has no reductions either.
        dims = merged(dims_of(kernel, kernel.operands)) or [Dim(1, (0,) * len(kernel.operands))]
        dims, first, inner = self._rows_outermost(dims)
        vector = min(reversed(range(inner, len(dims))), key=lambda k: self._cost_of(dims[k]))
        arithmetic = typical(size_of(dims)) * self._cost_of(dims[vector]) / _INSTRUCTIONS_A_CYCLE
        self.cycles = with_traffic(arithmetic, kernel, target)
        jam = None
        if typical_product(kernel.whole.shape) >= _WORTH_JAMMING * self._lanes:
            jam = jam_for(self.body, dims, vector, target.machine.registers)
        inside = list(jam.inside) if jam else [] if inner else self._inside_vector(dims, vector)
        outside = [k for k in range(len(dims)) if k != vector and k not in inside]
        self.whole_dims = [dims[k] for k in (*outside, vector, *inside)]
        self.jams = [jam.factors[k] if jam else 1 for k in (*outside, vector, *inside)]
        self.vector = len(outside)
        last = self.whole_dims[-1]
        self.transposed = tuple(
            k
            for k in self._transposable
            if crosses(dims[vector].strides[k]) and last.strides[k] == 1
            if typical(last.length) >= LINES and not inner
        )
        length, self.width = dims[vector].length, self._width_for(dims[vector])
        if jam:
            self.width = min(self.width, self._lanes)
        self.tail, self.stepping = length % self.width, None
        if isinstance(self.tail, Symbolic) or not surely(length >= self.width):
            whole = 0 if surely(length <= self._lanes) else self.width
            self.tail, self.stepping = 0, Stepping(whole, self._lanes, length % self._lanes != 0)
        self.dims = list(self.whole_dims)
        self.dims[self.vector] = dims[vector]._replace(length=dims[vector].length - self.tail)
        self.side_sums: SideSums | None = None
        self.scratch_bytes = 0
        if inner:
            self.side_sums, self.scratch_bytes = self._side_sums(first, inner)

    def _rows_outermost(self, dims: list[Dim]) -> tuple[list[Dim], int, int]:
        """For a scatter that keeps side sums: the loops in three groups, and where two begin.

        Those along which the index changes, but rows cannot meet, come first; then those along
        which they can; then those within a row. Other kernels keep their order, in the last group.
        """
        if not any(getattr(output, "direct", 0) for output in self.body.outputs):
            return dims, 0, 0

        def group(dim: Dim) -> int:
            moves_index = any(dim.strides[k] for k in self._indices[-1])
            return 1 if not dim.exclusive else 0 if moves_index else 2

        groups = sorted(map(group, dims))
        if not {1, 2} <= set(groups):  # a tile can be too small for either
            return dims, 0, 0
        return sorted(dims, key=group), groups.index(1), groups.index(2)

    def _side_sums(self, first: int, inner: int) -> tuple[SideSums, int]:
        """And the scratch memory that they take."""
        scatter, rows = self.body.indexed[-1], size_of(self.whole_dims[first:inner])
        dtype, lengths = (
            self.body.code[scatter.value].dtype,
            [x.length for x in self.whole_dims[inner:]],
        )
        row = round_up(math.prod(lengths), LINE_BYTES // dtype.itemsize)
        table = SideSums.table_for(rows, scatter.limit)
        sums = SideSums(first, inner, scatter.direct, *table, row, row_major(lengths))
        return sums, sums.scratch_bytes(rows, dtype)

    @property
    def hindrance(self) -> Missed | None:
        vector = self.whole_dims[self.vector]
        if 4 * typical(vector.length) <= self._lanes:
            return Missed("vectors", "its innermost axis is too short to fill a vector")
        if any(crosses(s) and k not in self.transposed for k, s in enumerate(vector.strides)):
            return Missed(
                "layout", "its tensors lie in different orders, or are sliced with a step"
            )
        return None

    def streamed(self, kernel: Kernel) -> tuple[int, ...]:
        """The operands that come from beyond the caches, in the order in which they lie there."""
        if self.transposed or self.body.indexed or max(self.jams) > 1:
            return ()
        large = self._target.machine.cache_bytes // 4
        return tuple(
            k
            for k, x in enumerate(kernel.operands)
            if x.buffer and self.dims[self.vector].strides[k] == 1
            if typical(x.buffer.nbytes) >= (large if x.buffer.kind == "state" else 8 * large)
        )

    def rows(self, tasks: int) -> Rows | None:
        indexed, vector, threads = (
            self.body.indexed,
            self.whole_dims[self.vector],
            self._target.threads,
        )
        moving = [
            k
            for k, dim in enumerate(self.dims)
            if any(dim.strides[j] for own in self._indices for j in own)
        ]
        within_row = self.side_sums.inner if self.side_sums else self.vector
        if not indexed or not moving or moving[-1] >= within_row:
            return None
        row = typical(vector.length) * self.body.widest.itemsize
        is_far = any(
            typical(x.limit) * row > self._target.machine.cache_bytes // 2 for x in indexed
        )
        lines = min(ceil_div(row, LINE_BYTES), _MOST_LINES_AHEAD) * is_far
        is_alone = self.body.outputs == (indexed[-1],) and typical(tasks) < threads
        is_long = self.cycles > 4 * self._target.worth_sharing
        owners = threads if is_alone and is_long and row >= LINE_BYTES else 1
        return Rows(moving[-1], lines, owners) if lines or owners > 1 else None

    def _cost_of(self, vector: Dim) -> float:
        """Instructions for each element, if this were the vector loop."""
        crossed = [k for k, stride in enumerate(vector.strides) if crosses(stride)]
        scattered = sum(0.4 if k in self._transposable else 1 for k in crossed)
        scattered += 2 * sum(any(vector.strides[k] for k in own) for own in self._indices)
        length = typical(vector.length)
        vectors = ceil_div(length, self._lanes)
        across = 6 * sum(not vector.strides[out.operand] for out in self.reductions)
        return (vectors * self.body.cost + across + 2) / length + 2 * scattered

    def _inside_vector(self, dims: list[Dim], vector: int) -> list[int]:
        """The loops that should run within the vector loop."""
        reduced = {tuple(not dim.strides[out.operand] for dim in dims) for out in self.reductions}
        if len(reduced) == 1:  # short sums, or sums of narrow rows, can then stay in registers
            inside = [k for k, is_reduced in enumerate(reduced.pop()) if is_reduced]
            narrow = typical(dims[vector].length) <= 4 * self._lanes
            is_small = typical(size_of(dims[k] for k in inside)) <= _SMALL_WINDOW
            # Stores would each become many streams, more than the cache has ways for.
            only_reduces = len(self.reductions) == len(self.body.outputs)
            if vector not in inside and (narrow or (is_small and only_reduces)):
                return inside
        if self.reductions:
            return []
        # An operand that the vector crosses is followed along its own lines while they are cached.
        crossed = [k for k, stride in enumerate(dims[vector].strides) if crosses(stride)]
        return [k for k, dim in enumerate(dims) if any(dim.strides[j] == 1 for j in crossed)][-1:]

    def _width_for(self, vector: Dim) -> int:
        cost, crossed = self.body.cost, any(map(crosses, vector.strides))
        registers = 1 if crossed else self.body.registers_a_step
        if self.reductions and cost <= 10 and not crossed:
            registers = 4
        if isinstance(vector.length, Symbolic):
            while registers > 1 and typical(vector.length) < 2 * registers * self._lanes:
                registers //= 2
        elif vector.length <= (registers + (cost <= 24)) * self._lanes:
            return vector.length
        return registers * self._lanes

    def chunks(self, most_tasks: int) -> list[int]:
        steps_of = [self.width if k == self.vector else n for k, n in enumerate(self.jams)]
        lengths = [dim.length for dim in self.dims]
        trips = list(map(ceil_div, map(typical, lengths), steps_of))
        chunks = list(trips)
        for reduction in self.reductions:
            if reduction.function == "add" and self.body.code[reduction.value].dtype.kind == "f":
                self._shorten_chain(reduction, chunks)
        wanted = min(
            most_tasks, 1 << int(2 * self.cycles / self._target.worth_sharing).bit_length() >> 1
        )
        for k, dim in enumerate(self.dims):
            made = math.prod(map(ceil_div, trips, chunks))
            if made < wanted and dim.exclusive:
                share = ceil_div(trips[k], ceil_div(trips[k], chunks[k]) * ceil_div(wanted, made))
                chunks[k] = min(chunks[k], max(share, self._shortest_chunk(k, chunks)))
            tasks = math.prod(map(ceil_div, trips, chunks))
            if made < wanted <= 4 * tasks and tasks >= max(4, 2 * self._target.threads):
                break  # near enough: cutting inner loops as well would only shorten their runs
        if self.transposed and chunks[-1] < trips[-1]:
            steps_of[-1] = LINES
            trips[-1], chunks[-1] = ceil_div(trips[-1], LINES), ceil_div(chunks[-1], LINES)
        return list(map(_chunk, lengths, steps_of, trips, chunks))

    def _shorten_chain(self, reduction: Reduction, chunks: list[int]) -> None:
        budget = LONGEST_CHAIN
        for k, dim in reversed(list(enumerate(self.dims))):
            if not dim.strides[reduction.operand]:
                chunks[k] = min(chunks[k], max(budget // self.jams[k], 1))
                budget //= chunks[k] * self.jams[k]

    def _shortest_chunk(self, k: int, chunks: list[int]) -> int:
        shortest = 4 if k == self.vector else 1
        if self.transposed and k == len(chunks) - 1:
            return 4 * LINES
        for reduction in self.reductions:
            reduced = [j for j, dim in enumerate(self.dims) if not dim.strides[reduction.operand]]
            if k in reduced:
                others = math.prod(self.jams[j] * (1 if j == k else chunks[j]) for j in reduced)
                shortest = max(shortest, ceil_div(_SHORTEST_PARTIAL, others))
        return shortest


def _chunk(length: int, step: int, trips: int, chunk: int) -> int:
    """The positions in a task, for a loop whose typical `trips` of `step` are cut into `chunk`s."""
    if not isinstance(length, Symbolic):
        return even_share(trips, chunk) * step
    if chunk >= trips:
        return length
    return ceil_div(ceil_div(length, step), ceil_div(trips, chunk)) * step
