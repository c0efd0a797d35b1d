"""What a plan's steps are estimated to cost, in cycles, and the tiles that suit them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from axgraph.ir.build import slides
from axgraph.ir.nodes import Contract
from axgraph.ir.program import Program
from axgraph.ir.symbolic import Symbolic, typical, typical_product
from axgraph.plan.dims import ceil_div, round_up
from axgraph.plan.steps import Buffer, Kernel, Loop, Step
from axgraph.schedule.convolutions import convolutions
from axgraph.schedule.footprint import Touch, sums_depth, touches, unfinished
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES, Accelerator

_ROWS_A_FETCH = 96  # of a product, to pay for bringing its weights from beyond the first cache
_ROWS_A_FAR_FETCH = 1024  # from beyond the second, where they are also packed for all tiles
_TERMS_A_PARTIAL = 32  # so that combining partial results costs little beside making them
_ROWS_IN_A_LOOP = 16  # of a product, to fill a few microkernels
_TILES_A_THREAD = 8  # so that a thread which is slowed can leave some to the others
_MANY_TILES = 8  # for each thread. With fewer, their size is evened out for each fed length
_LEAST_BALANCE = 0.96  # below which a band must show that it gains
_MOST_OVERFLOW = 4  # times the positions that fit the cache


class Bounds(NamedTuple):
    """On the positions in a tile. `least` is kept to, and `most` is only aimed for."""

    least: int
    most: int

    def with_those(self, other: Bounds) -> Bounds:
        return Bounds(max(self.least, other.least), min(self.most, other.most))


def cycles(step: Step, target: Target) -> float:
    """For one thread whose data is in cache, before any emitter has been asked."""
    if isinstance(step, Loop):
        return typical(step.count) * sum(cycles(x, target) for x in step.steps)
    if not isinstance(step, Kernel):
        return 0
    work = step.cost + (typical_product(step.matmul.depth) if step.matmul else 0)
    return typical_product(step.shape) * work / target.rate


def with_traffic(arithmetic: float, kernel: Kernel, target: Target) -> float:
    """The cycles of a kernel that must also fetch its data. Much of the one hides the other."""
    machine, moved = target.machine, dict[Buffer, float]()
    for touch in touches(kernel):
        whole = typical(touch.buffer.nbytes)
        # State was last used a whole step ago.
        is_far = whole > machine.cache_bytes // (8 if touch.buffer.kind == "state" else 2)
        rate = machine.memory_bytes_a_cycle if is_far else machine.cache_bytes_a_cycle
        elements = typical_product(kernel.shape) if touch.is_indexed else touch.elements
        # A row at an index comes later than the processor asks for it.
        passes = (1 + touch.is_indexed * is_far) * (whole > machine.first_cache_bytes // 2)
        moved[touch.buffer] = max(
            moved.get(touch.buffer, 0), passes * elements * touch.itemsize / rate
        )
    return math.hypot(arithmetic, sum(moved.values()))


def least_cycles(program: Program, target: Target) -> float:
    """For one thread, before there is a plan: what its plain matrix products take."""
    matmuls = (x for x in program.order if isinstance(x, Contract) and x.factors is None)
    plain = (x for x in matmuls if not any(map(slides, x.args)))
    return sum(typical(x.args[0].size) for x in plain) / target.rate


def untiled(step: Step, target: Target) -> float:
    """The time of a step whose kernels the threads share one by one."""
    if isinstance(step, Loop):
        return typical(step.count) * sum(untiled(x, target) for x in step.steps)
    work = cycles(step, target)
    return target.elapsed(
        with_traffic(work, step, target) if isinstance(step, Kernel) else work, target.threads
    )


def can_hold(bounds: Bounds, length: int, target: Target) -> bool:
    length = typical(length)
    share = ceil_div(length, target.threads)
    return bounds.least <= min(share, length - 1, _MOST_OVERFLOW * bounds.most)


def in_a_tile(step: Step, share: float, dims: Mapping[Kernel, int], target: Target) -> float:
    """The time for this `share` of the positions of `dims`. A product still fetches all weights."""
    if isinstance(step, Loop):
        return typical(step.count) * sum(in_a_tile(x, share, dims, target) for x in step.steps)
    assert isinstance(step, Kernel)
    weights = _weights(step.typical, dims[step])
    nbytes = weights.elements * weights.itemsize if weights else 0
    fetching = (
        nbytes / target.machine.cache_bytes_a_cycle * (nbytes > target.machine.first_cache_bytes)
    )
    return max(share * cycles(step, target), fetching)


def _weights(kernel: Kernel, dim: int) -> Touch | None:
    """The factor of its product that is the same all along `dim`."""
    factors = touches(kernel, dim)[-2:] if kernel.matmul else ()
    return next((touch for touch in factors if not touch.walks[dim][1]), None)


def tile_size(
    length: int, bounds: Bounds, members: list[Step], dims: Mapping[Kernel, int], target: Target
) -> int | None:
    """One that gives each thread equally many tiles, and divides `length` if one near does.

    None if the steps are better left whole, for the threads to share one by one.
    """
    usual, threads = typical(length), target.threads
    work = sum(cycles(x, target) for x in members)
    aim = bounds.most if threads == 1 else min(bounds.most, usual / (_TILES_A_THREAD * threads))
    least = max(aim, 1, bounds.least, usual * target.smallest_launch * len(dims) / work)
    rounds = max(int(usual / least / threads), 1)
    counts = [k * threads for k in range(rounds, rounds // 2, -1)]
    size = ceil_div(usual, next((n for n in counts if usual % n == 0), counts[0]))

    turns: float = ceil_div(ceil_div(usual, size), threads)
    if isinstance(length, Symbolic) and size == 1:  # on average, the last turn is half empty
        turns = (usual + (threads - 1) / 2) / threads
    time = turns * sum(in_a_tile(x, size / usual, dims, target) for x in members)
    is_even = _LEAST_BALANCE * time <= work / threads
    if size >= usual or not (is_even or time < sum(untiled(x, target) for x in members)):
        return None
    if not isinstance(length, Symbolic) or size == 1 or usual >= _MANY_TILES * threads * size:
        return size
    return ceil_div(length, round_up(ceil_div(length, size), threads))


def bounds_for(kernel: Kernel, dim: int, in_loop: bool, target: Target) -> Bounds:
    """A tile should have enough positions to fill microkernels, and stay in cache."""
    kernel = kernel.typical
    found = touches(kernel, dim)
    length, cache = kernel.space[dim], target.machine.cache_bytes
    own = sum(touch.bytes_a_position(dim) for touch in found if touch.walks[dim][1])
    most = length if in_loop else max(cache // 2 // max(own, 1), 1)
    least = _least_for_work(kernel, dim, in_loop, target)
    for touch in found:  # tiles should not share the cache lines of a large tensor
        step = abs(touch.walks[dim][1]) * touch.itemsize
        if step and touch.bytes_a_position(dim) > LINE_BYTES * step:
            least = max(least, ceil_div(LINE_BYTES, step))
    return Bounds(least, most)


def _least_for_work(kernel: Kernel, dim: int, in_loop: bool, target: Target) -> int:
    machine, length = target.machine, kernel.space[dim]
    each = math.prod(kernel.space) // length
    results = [math.prod(kernel.shape)] * sums_depth(kernel, dim)
    results += [math.prod(kernel.kept_by(r).values()) for r in unfinished(kernel, dim)]
    if results:
        if in_loop or 8 * max(results) > machine.first_cache_bytes:
            return length
        terms = _TERMS_A_PARTIAL if sums_depth(kernel, dim) else 1
        return ceil_div(terms * max(results), each)

    if (weights := _weights(kernel, dim)) is None:
        return 1
    rows, nbytes = max(each // weights.elements, 1), weights.elements * weights.itemsize
    if in_loop:
        least = ceil_div(_ROWS_IN_A_LOOP, rows)
        return (
            min(least, ceil_div(length, target.threads)) if nbytes < machine.cache_bytes else least
        )
    if nbytes <= 2 * machine.first_cache_bytes:
        return 1
    if any(convolutions(kernel)):  # Winograd's filters are larger
        return ceil_div(4 * _ROWS_A_FETCH * (2 if nbytes > machine.cache_bytes else 1), rows)
    return ceil_div(_ROWS_A_FAR_FETCH if nbytes > machine.cache_bytes else _ROWS_A_FETCH, rows)


class DeviceCosts(NamedTuple):
    """Estimates for a GPU, where a launch costs more than a small kernel does."""

    device: Accelerator

    @property
    def width(self) -> int:
        """The threads that keep it busy."""
        return self.device.processors * self.device.threads

    @property
    def busy_rows(self) -> int:
        """The blocks that keep most processors busy."""
        return 1 << self.device.processors.bit_length() - 1

    @property
    def _elements_a_launch(self) -> int:
        return self.busy_rows * self.device.elements_a_launch

    @property
    def largest_small(self) -> int:
        """The multiplications up to which a product gains nothing from tiles."""
        return 2 * self._elements_a_launch * self.device.terms_an_element

    @property
    def largest_tiled(self) -> int:
        """Those up to which our tiles, with the epilogue fused, are as quick as cuBLAS."""
        return self._elements_a_launch * self.device.tiled_terms_an_element

    @property
    def resident_bytes(self) -> int:
        """Of a block's registers, for weights. Its addresses and other values need the rest."""
        return self.device.register_bytes // 2

    @property
    def recurrent_bytes(self) -> int:
        """The weights that a block can use in every pass without leaving its processor."""
        return self.resident_bytes + self.device.nearest_cache_bytes

    def elements(self, kernel: Kernel) -> int:
        """Its work, counted in elements that are stored."""
        depth = typical_product(kernel.space[len(kernel.shape) :])
        return typical_product(kernel.shape) * max(depth // self.device.terms_an_element, 1)

    def launches(self, kernel: Kernel) -> float:
        """Its time, counted in launches."""
        terms = typical_product(kernel.space)
        if kernel.matmul is not None and terms > self.largest_small:
            return 1 + terms / self.device.tiled_terms_an_element / self._elements_a_launch
        return 1 + self.elements(kernel) / self._elements_a_launch

    def largest_row(self, rows: int) -> int:
        """The elements that one block may take through a kernel, rather than launch it apart."""
        return self.device.elements_a_launch * (8 if rows >= self.busy_rows else 1)
