"""Launch a Fourier transform: choose what the vectors run along, and lay out its memory."""

from __future__ import annotations

import math

from axgraph.codegen.cpu.fourier.butterflies import Pass
from axgraph.codegen.cpu.fourier.lengths import LONGEST_CONVOLUTION, AnyLength, Method
from axgraph.codegen.cpu.fourier.planes import MARGIN
from axgraph.codegen.cpu.fourier.rows import Transform
from axgraph.codegen.cpu.fourier.tables import MakeTables
from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.library.positions import Positions, cores_of
from axgraph.ir.symbolic import Symbolic, typical
from axgraph.plan.dims import Dim, ceil_div, merged, round_up
from axgraph.plan.steps import Access, Buffer, CustomCall
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES

_MOST_SCRATCH = 16 << 20  # bytes for each thread, unless a single row needs more
_CYCLES_A_PASS = 5  # for a vector of points
_CYCLES_A_MOVE = 6  # of such a vector, to or from an operand; transposing takes as long again


def launch_transform(step: CustomCall, target: Target) -> tuple[list[Launch], list[Launch]]:
    """The launch that makes the tables, which a loop need not repeat, and the transform's."""
    function, ((given,), *_, (wanted,)) = step.function, cores_of(step)
    dtype, points = function.input_dtypes[0], wanted if function.name == "irfft" else given
    # A real signal of an even length makes a complex one of half that.
    length = points if function.name == "fft" else points // (2 - points % 2)
    method = Method.for_length(points if isinstance(points, Symbolic) else length)
    room = (LONGEST_CONVOLUTION * points if method.may_chirp else points) + 1
    passes = [Pass(dtype, radix) for radix in method.radices]
    positions, cycles = min(
        (_by(step, dims, width, length, target) for dims, width in _options(step, room, target)),
        key=lambda option: option[1],
    )

    apart, planes_apart = _plane(room), _plane(room * positions.width)
    tables = Access.whole(Buffer("scratch", (8 if method.may_chirp else 2, apart), dtype))
    making = Launch(
        MakeTables(dtype, method),
        (tables, apart, points, length, *passes * method.may_chirp),
        1,
        400 + 2 * typical(points),
        step,
        scratch_bytes=4 * apart * dtype.itemsize * method.may_chirp,
    )
    strides = tuple(x.strides[-1] for x in step.operands)
    routine = Transform(positions, function.name, function.flag, points, (given, wanted), strides)
    any_length = AnyLength(dtype, positions.width, method)
    transforming = Launch(
        routine,
        (*step.operands, tables, apart, planes_apart, any_length, *passes),
        positions.tasks,
        cycles,
        step,
        scratch_bytes=4 * planes_apart * dtype.itemsize,
        method="a row at a time" if positions.width == 1 else "a row in each lane",
    )
    return [making], [transforming]


def _plane(elements: int) -> int:
    """With its margins, and an odd number of half margins: planes then fall in other cache sets."""
    return round_up(elements, MARGIN) + 5 * MARGIN // 2


def _options(step: CustomCall, room: int, target: Target) -> list[tuple[list[Dim], int]]:
    """The looped dimensions, with any of them last; and how many of its rows go together."""
    looped = enumerate(step.looped)
    dims = [Dim(n, tuple(x.strides[k] for x in step.operands)) for k, n in looped if n != 1]
    dims = merged(sorted(dims, key=lambda dim: -typical(dim.strides[-1])))
    options = [(dims or [Dim(1, (0,) * len(step.operands))], 1)]
    dtype = step.function.input_dtypes[0]
    for width in dict.fromkeys((target.machine.lanes(dtype), LINE_BYTES // dtype.itemsize)):
        if 4 * typical(room) * width * dtype.itemsize <= _MOST_SCRATCH:
            options += [([*dims[:k], *dims[k + 1 :], dim], width) for k, dim in enumerate(dims)]
    return options


def _by(
    step: CustomCall, dims: list[Dim], width: int, length: int, target: Target
) -> tuple[Positions, float]:
    """Those positions, and their estimated cycles."""
    function, length = step.function, typical(length)
    positions = Positions((*function.input_dtypes, *function.output_dtypes), tuple(dims), width)
    lanes, transforms = target.machine.lanes(positions.dtypes[0]), 1
    if Method.for_length(length).may_chirp:
        length, transforms = 5 * length // 2, 2
    # A lone signal's first pass uses one lane.
    passes = transforms * (math.log2(length) / 3 + 1 + (lanes - 1) * (width == 1))
    vectors = ceil_div(length * width, lanes)
    is_cached = 4 * vectors * target.machine.vector_bytes <= target.machine.cache_bytes
    cycles = 100 + vectors * passes * _CYCLES_A_PASS * (1 if is_cached else 2)
    for x, (points,), across in zip(step.operands, cores_of(step), dims[-1].strides, strict=True):
        along = x.strides[-1]
        moves = 1 if (along if width == 1 else across) == 1 else 2 if along == 1 else lanes
        if across == 1 and 1 < width < LINE_BYTES // positions.dtypes[0].itemsize:
            moves = 2  # a cache line is fetched for a part of it
        cycles += ceil_div(typical(points) * width, lanes) * moves * _CYCLES_A_MOVE
    return positions, typical(positions.tasks) * cycles
