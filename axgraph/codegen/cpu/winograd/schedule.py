"""Choose the points and the blocks of a convolution, and estimate its cycles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axgraph.codegen.cpu.body import Body
from axgraph.codegen.cpu.launch import Argument, Launch, even_share
from axgraph.codegen.cpu.matmul.microkernel import microtile_shapes, step_cycles
from axgraph.codegen.cpu.winograd.direct import Direct, factors
from axgraph.codegen.cpu.winograd.matrices import choices, matrices
from axgraph.codegen.cpu.winograd.patches import Collect, Cut, Patches, Spread
from axgraph.codegen.cpu.winograd.phases import (
    EachFilterRow,
    Extents,
    OntoFilters,
    ThroughFilters,
)
from axgraph.codegen.cpu.winograd.planes import Multiply
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.instances import as_typical
from axgraph.ir.symbolic import smaller, typical
from axgraph.plan.dims import Dim, ceil_div, crosses, open_ended, round_up, size_of
from axgraph.plan.steps import Access, Buffer, Kernel
from axgraph.schedule.convolutions import RESULT, Convolution, Role, convolutions
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES

_LEAST_SAVING = 50_000  # cycles; for less, the direct sum's smaller rounding error is worth more
_MOST_CHANNELS = 1024  # it bounds the threads' stacks, and the additions into one register
_SMALLEST_BLOCK, _LARGEST_BLOCK = 24, 128  # patches
_MOST_ERROR = 32  # times the rounding error that evenly sized data gives, at any position


def launch_winograd(
    kernel: Kernel, target: Target, unchanging: set[Access], direct_cycles: float, repeats: int
) -> tuple[list[Launch], list[Launch]] | None:
    """As `launch_matmul`, if the kernel is a convolution that this way is clearly faster for."""
    least_saving = _LEAST_SAVING / repeats
    if direct_cycles < least_saving:
        return None
    options = (
        (_Scheme(kernel, usual, points, target, stay, repeats), found, points)
        for found in convolutions(kernel)
        if max(found.inputs.length, found.outputs.length) <= _MOST_CHANNELS
        for usual, stay in [(as_typical(found), _filters_stay(kernel, found, unchanging))]
        for points in itertools.product(*(choices(slide.taps.length) for slide in found.slides))
    )
    option = min(options, key=lambda option: option[0].elapsed, default=None)
    if option is None or option[0].elapsed * target.threads > 0.85 * direct_cycles - least_saving:
        return None
    best = _Scheme(kernel, *option[1:], target, option[0].spreads_ahead, repeats)
    launches = [replace(launch, method="by Winograd's method") for launch in best.launches()]
    return (launches[:1], launches[1:]) if best.spreads_ahead else ([], launches)


def _filters_stay(kernel: Kernel, convolution: Convolution, unchanging: set[Access]) -> bool:
    assert kernel.matmul is not None
    place = convolution.places[Role.FILTERS]
    return place != RESULT and kernel.matmul[place] in unchanging


class _Scheme:
    """In the filters' planes, `_rows` and `_columns` are the two kinds of channel."""

    def __init__(
        self,
        kernel: Kernel,
        convolution: Convolution,
        points: Sequence[int],
        target: Target,
        spreads_ahead: bool,
        repeats: int,
    ) -> None:
        machine, threads, self.spreads_ahead = target.machine, target.threads, spreads_ahead
        self._kernel, self._convolution, self._points = kernel, convolution, points
        self._machine, self._threads, self._unknown = machine, threads, convolution.unknown
        source = convolution.accesses[0].buffer
        assert source is not None
        self._dtype, self._lanes = source.dtype, machine.lanes(source.dtype)
        self._rows, self._columns = convolution.inputs, convolution.outputs
        if self._unknown is Role.IMAGE:
            self._rows, self._columns = self._columns, self._rows
        self._patches = [self._patches_of(role) for role in Role]
        output = self._patches[Role.OUTPUT]
        self._per_image = output.down.count * output.across.count
        self._count = size_of(convolution.batch) * self._per_image
        self._multiply = self._best_multiply()
        self._extents = self._choose_extents()
        self._tasks = ceil_div(self._count, self._extents.patches_per_task)
        self._filter_cycles, self._main_cycles = self._estimate()
        tasks = typical(self._tasks)
        rounds = ceil_div(tasks, threads)
        sharing = repeats if spreads_ahead else 1
        self.elapsed = self._filter_cycles / threads / sharing + self._main_cycles * rounds / tasks

    def _row_of(self, channels: Dim) -> int:
        return round_up(channels.length, self._lanes)

    def _patches_of(self, role: Role) -> Patches:
        convolution = self._convolution
        place = convolution.places[role]
        own = range(RESULT, len(convolution.accesses)) if place == RESULT else [place]
        cuts = []
        for (positions, taps), points in zip(convolution.slides, self._points, strict=True):
            step = points - taps.length + 1
            dim, count = positions, ceil_div(positions.length, step)
            if role is Role.IMAGE:
                dim = Dim(positions.length + taps.length - 1, positions.strides)
            elif role is Role.FILTERS:
                dim, count = taps, 1
            cuts.append(Cut(dim.of(*own), count, step, matrices(points, taps.length)[role]))
        outer = [self._rows] if role is Role.FILTERS else convolution.batch
        channels = (convolution.inputs, self._columns, convolution.outputs)[role]
        outer_dims = open_ended([dim.of(*own) for dim in outer])
        return Patches(self._dtype, outer_dims, cuts[0], cuts[1], channels.of(*own))

    def _best_multiply(self) -> Multiply:
        row, columns = self._row_of(self._rows), self._row_of(self._columns)
        strides = (1, row) if self._unknown is Role.FILTERS else (row, 1)
        options = (
            Multiply(self._dtype, math.prod(self._points), strides, columns, height, panel)
            for height, vectors in microtile_shapes(self._machine)
            if (panel := vectors * self._lanes) <= columns
        )
        rows = self._rows.length if self._unknown is Role.FILTERS else typical(self._count)
        return min(options, key=lambda multiply: self._step_cycles(multiply, rows))

    def _step_cycles(self, multiply: Multiply, rows: int) -> float:
        """For one plane and one step of the depth."""
        vectors = multiply.panel // self._lanes
        panels, rest = divmod(multiply.columns // self._lanes, vectors)
        strip = panels * step_cycles(multiply.microtile_rows, vectors)
        strip += step_cycles(multiply.microtile_rows, rest) if rest else 0
        return ceil_div(rows, multiply.microtile_rows) * strip

    def _choose_extents(self) -> Extents:
        points, itemsize = math.prod(self._points), self._dtype.itemsize
        microtile_rows, columns = self._multiply.microtile_rows, self._multiply.columns
        row, line = max(self._row_of(self._rows), columns), LINE_BYTES // itemsize
        filter_rows = self._rows.length
        if self._unknown is Role.FILTERS:
            filter_rows = round_up(filter_rows, microtile_rows)
        filter_plane = filter_rows * columns + line

        # The block has the cache that the filters leave. If they do not fit, it is made large.
        cached = self._machine.cache_bytes * 3 // 4 // itemsize
        patch = points * row * (2 if self._unknown is Role.FILTERS else 1)
        block = min((cached - points * filter_plane) // patch, _LARGEST_BLOCK)
        if block < _SMALLEST_BLOCK:
            block = min(max(cached // patch, 2 * _SMALLEST_BLOCK), _LARGEST_BLOCK)
        share = ceil_div(self._count, self._threads)
        if self._unknown is Role.FILTERS:
            per_task, block = share, even_share(share, block)
        elif self._unknown is Role.IMAGE:  # an image's patches overlap, so one task takes them all
            per_task = round_up(smaller(block, share), self._per_image)
            block = even_share(per_task, block + self._per_image, microtile_rows)
        else:
            per_task = block = even_share(share, block, microtile_rows)
        plane = round_up(block * row, 2 * line) + line  # an odd number of lines spreads the sets
        return Extents(
            self._count, per_task, block, plane, points, self._rows.length, columns, filter_plane
        )

    def _estimate(self) -> tuple[float, float]:
        """The cycles for the filters and for the blocks, on one thread."""
        extents, lanes, tasks = as_typical(self._extents), self._lanes, typical(self._tasks)
        blocks = tasks * ceil_div(extents.patches_per_task, extents.block)
        filter_bytes = extents.points * extents.filter_plane * self._dtype.itemsize
        streaming = filter_bytes / 10 if filter_bytes > self._machine.cache_bytes else 0
        rows, depth, copies = extents.block, extents.filter_rows, 1
        if self._unknown is Role.FILTERS:
            rows, depth, copies = depth, rows, tasks
        products = extents.points * self._step_cycles(self._multiply, rows) * (depth + 3)

        def transform(role: Role) -> float:
            patches = self._patches[role]
            size, channels = patches.down.size * patches.across.size, patches.channels
            scattered = sum(map(crosses, channels.strides))
            each = 2.5 * extents.points + size * (1 + 1.5 * lanes * scattered)
            return ceil_div(channels.length, lanes) * each

        return (
            copies * (extents.filter_rows * transform(Role.FILTERS) + 2 * streaming),
            blocks * (products + streaming)
            + extents.patches * (transform(Role.IMAGE) + transform(Role.OUTPUT)),
        )

    def _gain(self) -> float:
        """For noise, the squares at a patch's points over those at its position of fewest terms."""
        gain = 1.0
        for axis in ("down", "across"):
            left, right = (getattr(self._patches[role], axis) for role in factors(self._unknown))
            squares = (np.square(cut.matrix).sum(axis=1) for cut in (left, right))
            gain *= float(np.dot(*squares)) / (1 if self._unknown is Role.IMAGE else right.size)
        return gain

    def launches(self) -> list[Launch]:
        kernel, convolution, extents = self._kernel, self._convolution, self._extents
        dtype, unknown, body = self._dtype, self._unknown, Body.of(kernel)
        image, filters, output = (convolution.accesses[place] for place in convolution.places)
        spreads = [Spread(patches) for patches in self._patches]
        epilogue: tuple[Argument, ...] = (
            Direct(tuple(self._patches), unknown),
            *(convolution.accesses[convolution.places[role]] for role in factors(unknown)),
            size_of(convolution.batch) if unknown is Role.FILTERS else extents.filter_rows,
            *convolution.accesses[RESULT:],
            *kernel.scalars,
        )
        sets = self._tasks if unknown is Role.FILTERS else 1
        shape = (sets, extents.points, extents.filter_plane)
        planes = Access(Buffer("scratch", shape, dtype), 0, ())
        collect = Collect(self._patches[unknown], body, sets, self._gain() * _MOST_ERROR**2)

        def over_filters(collects: bool, *arguments: Argument) -> Launch:
            routine, rows = EachFilterRow(dtype, collects), extents.filter_rows
            return Launch(routine, (*extents, *arguments), rows, self._filter_cycles, kernel)

        def over_blocks(routine: Routine, scratch_planes: int, *arguments: Argument) -> Launch:
            scratch = (scratch_planes + 1) * extents.block_plane * dtype.itemsize
            cycles, tasks = self._main_cycles, self._tasks
            return Launch(routine, (*extents, *arguments), tasks, cycles, kernel, None, scratch)

        routines: tuple[Routine, ...]
        if unknown is Role.FILTERS:
            routines = (spreads[Role.IMAGE], spreads[Role.OUTPUT], self._multiply)
            return [
                over_blocks(
                    OntoFilters(dtype), 2 * extents.points, *routines, image, output, planes
                ),
                over_filters(True, collect, planes, *epilogue),
            ]
        known, source = (Role.IMAGE, image) if unknown is Role.OUTPUT else (Role.OUTPUT, output)
        routines = (spreads[known], self._multiply, collect)
        return [
            over_filters(False, spreads[Role.FILTERS], planes, filters),
            over_blocks(
                ThroughFilters(dtype), extents.points, *routines, source, planes, *epilogue
            ),
        ]
