"""Stages in which every element has a thread: elementwise work, gathers, folds and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.codegen.gpu.code import MOST_THREADS, WARP
from axgraph.codegen.gpu.commands import Job, power_above, power_below
from axgraph.codegen.gpu.kernels.body import SECTOR, Body, is_atomic
from axgraph.codegen.gpu.kernels.source import Index, Place, Source
from axgraph.ir.symbolic import (
    surely,
    typical,
)
from axgraph.plan.dims import Dim, ceil_div, size_of
from axgraph.plan.steps import Accumulation, Kernel

USUAL_THREADS = 256
MOST_TURNS = 2048
"""Additions that may collide take turns, so that sums repeat, unless there would be more turns."""


def most_lanes(kernel: Kernel) -> int:
    """How many elements a thread may hold at once without running out of registers."""
    return 8 if len(kernel.code) <= 12 else 4 if len(kernel.code) <= 48 else 2


class MapStage:
    """Neighbouring threads take neighbouring elements. `width` threads can run at once.

    If `threads` is given, the stage is part of a larger kernel.
    """

    def __init__(self, job: Job, dims: Sequence[Dim], width: int, threads: int = 0) -> None:
        self._job, self._dims, self._size = job, dims, size_of(dims)
        self._is_alone = not threads
        self.threads = threads or USUAL_THREADS
        each = ceil_div(typical(self._size), width)
        self._lanes = min(power_above(each), most_lanes(job.kernel), 4)
        self.blocks = ceil_div(self._size, self.threads * self._lanes)

    def emit(self, s: Source, place: Place, block: Index) -> None:
        span = self.threads * self._lanes
        element = s.total((s.thread, 1), (block, span), (s.lanes(self._lanes), self.threads))
        end = s.count(self._size) if self._is_alone else self._size
        live = s.below(element, end, self.blocks * span)
        Body(s, self._job, place.at(element, self._dims), live).write()


class AccumulationStage:
    """Adds up a fold or a scatter in a fixed order.

    Blocks share out the `exclusive` dimensions. Of the others, those that cannot collide among
    themselves are spread over a block's threads, and the rest are turns with barriers between.
    """

    def __init__(self, job: Job, dims: Sequence[Dim], output: Accumulation) -> None:
        self._job = job
        self._exclusive = [dim for dim in dims if dim.exclusive]
        colliding = [dim for dim in dims if not dim.exclusive]
        spread = [] if output.index is not None else _apart(colliding, output.operand)
        self._spread = [colliding[k] for k in sorted(spread)]
        self._turns = [dim for k, dim in enumerate(colliding) if k not in spread]
        exclusive, each = typical(size_of(self._exclusive)), typical(size_of(self._spread))
        self._share = min(power_above(exclusive), max(SECTOR, power_below(4 * WARP // each)))
        self.threads = min(max(power_above(self._share * each), WARP), MOST_THREADS)
        self.blocks = ceil_div(size_of(self._exclusive), self._share)
        self._rounds = ceil_div(self._share * size_of(self._spread), self.threads)
        may_meet = is_atomic(output, job.kernel.code[output.value].dtype)
        # A thread's own additions keep their order, so alone it can take several turns at once.
        turns = typical(size_of(self._turns))
        self._lanes = min(power_below(turns), most_lanes(job.kernel)) if may_meet else 1
        self._lanes = 1 if self._spread else self._lanes
        self.is_needed = not may_meet or 1 < turns <= MOST_TURNS // typical(self._rounds)

    def emit(self, s: Source, place: Place, block: Index) -> None:
        turns, items = size_of(self._turns), self._share * size_of(self._spread)
        passes = ceil_div(turns, self._lanes)
        with s.loop(passes) as first:
            turn = s.total((first, self._lanes), (s.lanes(self._lanes), 1))
            with s.loop(self._rounds) as round_:
                item = s.total((s.thread, 1), (round_, self.threads))
                own = s.total((block, self._share), (s.remainder(item, self._share), 1))
                live = s.below(own, size_of(self._exclusive), self.blocks * self._share)
                live = s.both(live, s.below(item, items, self._rounds * self.threads))
                live = s.both(live, s.below(turn, turns, passes * self._lanes))
                here = place.at(own, self._exclusive).at(turn, self._turns)
                here = here.at(s.quotient(item, self._share), self._spread)
                Body(s, self._job, here, live).write()
            if self._spread:
                s.barrier()


def _apart(dims: Sequence[Dim], operand: int) -> list[int]:
    """Many of `dims`, along which no two positions meet in the operand."""
    chosen: list[int] = []
    for k in sorted(range(len(dims)), key=lambda k: -typical(dims[k].length)):
        span = 0
        walks = [(abs(dims[j].strides[operand]), dims[j].length) for j in (*chosen, k)]
        for step, length in sorted(walks, key=lambda walk: tuple(map(typical, walk))):
            if not surely(step > span):
                break
            span += step * (length - 1)
        else:
            chosen.append(k)
    return chosen
