"""The stage for reductions, and for products too small to gain from tiles.

A result has several threads. Each combines its own terms; then they combine their totals, within a
warp by shuffles and across warps through shared memory. The order depends on shapes alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from axgraph.codegen.gpu.code import MOST_THREADS, WARP
from axgraph.codegen.gpu.commands import (
    Job,
    depth_of,
    power_above,
    power_below,
)
from axgraph.codegen.gpu.kernels.body import Body, fetch, scattering
from axgraph.codegen.gpu.kernels.functions import expression
from axgraph.codegen.gpu.kernels.maps import USUAL_THREADS, most_lanes
from axgraph.codegen.gpu.kernels.source import Index, Mask, Place, Source, constant
from axgraph.ir.functions import identity_of
from axgraph.ir.symbolic import (
    typical,
)
from axgraph.plan.dims import Dim, ceil_div, size_of
from axgraph.plan.steps import Kernel

FEWEST_TERMS = 4  # for a thread; fewer are not worth the combining
MATMUL_LANES = 8
_BYTES_OF_TOTALS = 64  # a quarter of the registers that a thread has in the largest block
_WORTH_SPLITTING = 32  # terms for a thread, beyond which idle processors are worth a second launch
_LONGEST_SUM = 4096  # terms for a thread; it bounds the rounding error


class ReductionStage:
    """The arguments are as for `MapStage`."""

    def __init__(self, job: Job, dims: Sequence[Dim], width: int, threads: int = 0) -> None:
        self._job, self._width, self._is_alone = job, width, not threads
        self._kept, self._reduced, self._is_along = _arranged(job.kernel, dims)
        results, terms = typical(size_of(self._kept)), typical(size_of(self._reduced))
        most = min(power_above(ceil_div(terms, FEWEST_TERMS)), threads or MOST_THREADS)
        wanted = power_below(width // results)
        if self._is_along:
            self._sharers = min(max(wanted, WARP // 2), most)
            self.threads = threads or max(self._sharers, USUAL_THREADS)
        else:
            abreast = min(power_above(results), WARP // 2)
            self._sharers = min(wanted, most, (threads or MOST_THREADS) // abreast)
            self.threads = threads or max(self._sharers * abreast, USUAL_THREADS)
        self._abreast = self.threads // self._sharers  # results in a block
        each = ceil_div(size_of(self._reduced), self._sharers * job.splits)
        lanes = _lanes_of_totals(job.kernel) if job.kernel.matmul is None else MATMUL_LANES
        self._lanes = min(power_above(typical(each)), lanes)
        self._rounds = ceil_div(each, self._lanes)
        self._tiles = ceil_div(size_of(self._kept), self._abreast)
        self.blocks = self._tiles * job.splits

    def best_splits(self) -> int:
        each = typical(self._rounds) * self._lanes
        spare = self._width // (typical(self._tiles) * self.threads)
        filling = (
            min(2 * spare, each // self._lanes) if each > _WORTH_SPLITTING and spare > 1 else 1
        )
        return max(filling, ceil_div(each, _LONGEST_SUM))

    def emit(self, s: Source, place: Place, block: Index) -> None:
        job, results = self._job, size_of(self._kept)
        inner = self._sharers if self._is_along else self._abreast
        fast, slow = s.remainder(s.thread, inner), s.quotient(s.thread, inner)
        slow = None if inner == self.threads else slow
        sharer, seat = (fast, slow) if self._is_along else (slow, fast)
        split, tile = s.remainder(block, job.splits), s.quotient(block, job.splits)
        result = s.total((tile, self._abreast), (seat, 1))
        end = s.count(results) if self._is_alone else results
        exists = s.below(result, end, self._tiles * self._abreast)
        place = place.at(result, self._kept)

        totals = self._own_totals(s, place, exists, s.total((sharer, 1), (split, self._span)))
        leads = s.both(exists, s.below(sharer, 1))
        totals = [(f, t, _across_lanes(s, f, t, pack, self._lanes)) for f, t, pack in totals]
        totals = [(f, t, self._combined(s, f, t, total, sharer, seat)) for f, t, total in totals]
        shift = s.total((split, results))
        if job.kernel.matmul is not None:
            Body(s, job, place, leads, totals[0][2]).write(shift)
            return
        for output, (_, dtype, total) in zip(job.kernel.reductions, totals, strict=True):
            pointer = s.pointer(job.kernel.operands[output.operand], written=True)
            at = s.total((place.offset(s, output.operand), 1), (shift, 1))
            s.store(pointer, dtype, at, total, leads)

    @property
    def _span(self) -> int:
        """The terms of one split."""
        return self._rounds * self._lanes * self._sharers

    def _own_totals(
        self, s: Source, place: Place, exists: Mask, first: Index
    ) -> list[tuple[str, np.dtype, str]]:
        """For each reduction: its function, its dtype and this thread's pack of totals."""
        job, kernel, outputs = self._job, self._job.kernel, self._job.kernel.reductions
        kinds = [(output.function, kernel.code[output.value].dtype) for output in outputs]
        totals = []
        for function, dtype in kinds or [("add", kernel.matmul_dtype)]:
            start = constant(identity_of(function, dtype), dtype)
            pack = start if self._lanes == 1 else f"spread({start}, {self._lanes})"
            totals.append((function, dtype, s.variable(pack)))
        with s.loop(self._rounds) as round_:
            lanes = s.lanes(self._lanes)
            term = s.total(
                (first, 1), (round_, self._lanes * self._sharers), (lanes, self._sharers)
            )
            live = s.both(exists, s.below(term, size_of(self._reduced), self._span * job.splits))
            here = place.at(term, self._reduced)
            if kernel.matmul is not None:
                _, dtype, total = totals[0]
                operands = (len(kernel.operands), len(kernel.operands) + 1)
                x, y = (fetch(s, job, k, dtype, here.offset(s, k), live) for k in operands)
                if kernel.matmul.masked:
                    y = f"where(equal({x}, 0), {x}, {y})"
                s.line(f"{total} = multiply_add({x}, {y}, {total})")
            else:
                body = Body(s, job, here, live)
                body.write()
                for output, (function, dtype, total) in zip(outputs, totals, strict=True):
                    new = expression(s, function, dtype, total, body.values[output.value])
                    s.line(f"{total} = {f'where({live}, {new}, {total})' if live else new}")
        return totals

    def _combined(
        self, s: Source, function: str, dtype: np.dtype, total: str, sharer: Index, seat: Index
    ) -> str:
        """The total over all sharers, which the first of them holds."""
        distance = 1 if self._is_along else self._abreast
        in_warp = min(self._sharers, max(WARP // distance, 1))
        for step in range(in_warp.bit_length() - 1):
            other = s.variable(f"shuffle_xor({total}, {distance << step})")
            total = s.variable(expression(s, function, dtype, total, other))
        parts = self._sharers // in_warp
        if parts == 1:
            return total
        board = s.shared(dtype, self.threads)
        at = s.total((seat, 1), (s.quotient(sharer, in_warp), self._abreast))
        s.store(board, dtype, at, total, s.below(s.remainder(sharer, in_warp), 1))
        s.barrier()
        at = s.total((seat, 1), (s.lanes(parts), self._abreast))
        pack = s.load(board, dtype, at, s.below(sharer, 1))
        s.barrier()
        return _across_lanes(s, function, dtype, pack, parts)


def _lanes_of_totals(kernel: Kernel) -> int:
    """Each lane has a total of its own for each of the reductions."""
    each = sum(max(kernel.code[output.value].dtype.itemsize, 4) for output in kernel.reductions)
    return min(most_lanes(kernel), power_below(_BYTES_OF_TOTALS // each))


def _across_lanes(s: Source, function: str, dtype: np.dtype, pack: str, lanes: int) -> str:
    for _ in range(lanes.bit_length() - 1):
        low, high = s.variable(f"lower_half({pack})"), s.variable(f"upper_half({pack})")
        pack = s.variable(expression(s, function, dtype, low, high))
    return pack


def _arranged(kernel: Kernel, dims: Sequence[Dim]) -> tuple[list[Dim], list[Dim], bool]:
    """The kept and the reduced dimensions, and whether a warp should lie along the reduced."""
    if kernel.matmul is None:
        targets = [output.operand for output in kernel.reductions]
        walked = [k for k in range(len(kernel.operands)) if k not in targets]
        kept = [dim for dim in dims if dim.strides[targets[0]]]
        reduced = [dim for dim in dims if not dim.strides[targets[0]]]
    else:
        walked = [len(kernel.operands), len(kernel.operands) + 1]
        kept, reduced = list(dims), depth_of(kernel)

    def cost(dim: Dim) -> float:
        return scattering(dim, walked)

    if kept:
        kept.append(kept.pop(min(reversed(range(len(kept))), key=lambda k: cost(kept[k]))))
    return kept, reduced, not kept or (bool(reduced) and cost(reduced[-1]) < cost(kept[-1]))
