"""The stage for a recurrent product, whose matrix stays in registers while its loop runs.

A block multiplies one row's vector by the same matrix on every pass. Fetching that matrix would
take most of the time, so each thread keeps a part: some terms of some results. The terms for which
there is no room are fetched again in each pass, and are few enough to come from the nearest cache.
"""

from __future__ import annotations

from collections.abc import Collection

from axgraph.codegen.gpu.code import WARP
from axgraph.codegen.gpu.commands import Job, depth_of, dims_of, power_above
from axgraph.codegen.gpu.kernels.body import Body, fetch
from axgraph.codegen.gpu.kernels.source import Index, Mask, Place, Source
from axgraph.ir.symbolic import (
    are_numbers,
)
from axgraph.plan.dims import ceil_div, size_of
from axgraph.plan.steps import Buffer

THREADS = 256  # the most that may have 255 registers each
MOST_LANES = 8
_MOST_TERMS = 64  # for a thread; they are written out one by one


class ResidentStage:
    """`matrix` is that factor's position in `Kernel.accesses`; `rank` dimensions make the rows."""

    threads, blocks = THREADS, 1

    def __init__(self, job: Job, rank: int, matrix: int, vector: int) -> None:
        self._job, self._matrix, self._vector = job, matrix, vector
        self._kept, self._depth = dims_of(job.kernel)[rank:], depth_of(job.kernel)
        self._dtype = job.kernel.matmul_dtype
        results, terms = size_of(self._kept), size_of(self._depth)
        self._sharers = min(WARP, power_above(terms), THREADS * MOST_LANES // power_above(results))
        self._lanes = power_above(ceil_div(results * self._sharers, THREADS))
        self._terms = ceil_div(terms, max(self._sharers, 1))
        self._term_bytes = THREADS * self._lanes * self._dtype.itemsize
        self.nbytes = self._term_bytes * self._terms

    @staticmethod
    def of(
        job: Job, rank: int, level: int, written: Collection[Buffer | None]
    ) -> ResidentStage | None:
        """The stage, if the job suits it, in a loop that is `level` deep and changes `written`."""
        kernel = job.kernel
        if kernel.matmul is None or kernel.matmul.masked or not are_numbers(kernel.space[rank:]):
            return None
        first = len(kernel.operands)
        for matrix, vector in ((first, first + 1), (first + 1, first)):
            kept, other = kernel.accesses[matrix], kernel.accesses[vector]
            changes = kept.buffer in written or any(kept.loop_strides[level:])
            results = slice(rank, len(kernel.shape))
            if not changes and all(kept.strides[results]) and not any(other.strides[results]):
                stage = ResidentStage(job, rank, matrix, vector)
                if stage._sharers and stage._terms <= _MOST_TERMS:
                    return stage
        return None

    def load_matrix(self, s: Source, place: Place, room: int) -> int:
        """Before the loop. Takes at most `room` bytes of registers, and returns how many."""
        self._start = place
        self._parts = [self._part(s, k) for k in range(min(self._terms, room // self._term_bytes))]
        return len(self._parts) * self._term_bytes

    def _part(self, s: Source, k: int) -> str:
        """This thread's term `k` of each of its results."""
        result = s.total(
            (s.quotient(s.thread, self._sharers), self._lanes), (s.lanes(self._lanes), 1)
        )
        term, live = self._term(s, k)
        at = self._start.at(result, self._kept).at(term, self._depth).offset(s, self._matrix)
        live = s.both(live, self._exists(s, result))
        return fetch(s, self._job, self._matrix, self._dtype, at, live)

    def emit(self, s: Source, place: Place, block: Index) -> None:
        total = ""
        for k in range(self._terms):
            part = self._parts[k] if k < len(self._parts) else self._part(s, k)
            term, live = self._term(s, k)
            at = place.at(term, self._depth).offset(s, self._vector)
            factors = f"{part}, {fetch(s, self._job, self._vector, self._dtype, at, live)}"
            total = s.variable(
                f"multiply_add({factors}, {total})" if total else f"multiply({factors})"
            )
        # While they have several results, two threads swap halves, and each adds up one half.
        lanes, leads = self._lanes, None
        result = s.total((s.quotient(s.thread, self._sharers), lanes))
        for step in range(self._sharers.bit_length() - 1):
            bit, sent = s.remainder(s.quotient(s.thread, 1 << step), 2), total
            is_first = s.below(bit, 1)
            if lanes > 1:
                lanes //= 2
                low, high = s.variable(f"lower_half({total})"), s.variable(f"upper_half({total})")
                total, sent = (
                    f"where({is_first}, {x}, {y})" for x, y in ((low, high), (high, low))
                )
                result = s.total((result, 1), (bit, lanes))
            else:
                leads = s.both(leads, is_first)
            total = s.variable(f"add({total}, shuffle_xor({sent}, {1 << step}))")
        result = s.total((result, 1), (s.lanes(lanes), 1))
        live = s.both(leads, self._exists(s, result))
        Body(s, self._job, place.at(result, self._kept), live, total).write()

    def _term(self, s: Source, k: int) -> tuple[Index, Mask]:
        first = f"{s.index_type}({k * self._sharers})" if k else None
        term = s.total((s.remainder(s.thread, self._sharers), 1), (first, 1))
        return term, s.below(term, size_of(self._depth), (k + 1) * self._sharers)

    def _exists(self, s: Source, result: Index) -> Mask:
        return s.below(result, size_of(self._kept), THREADS // self._sharers * self._lanes)
