"""How the positions of a dimension are dealt out to the ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from axgraph.ir.indexing import Shape


class Shards(NamedTuple):
    """As `rank`, of `ranks`, sees it. Shards are runs, in order; the first may be one longer.

    A `dim` of None stands for the whole tensor.
    """

    rank: int
    ranks: int

    def can_split(self, length: int) -> bool:
        """No shard is ever empty: a rank without work would drop its part in the collectives."""
        return length >= self.ranks

    def counts(self, length: int) -> tuple[int, ...]:
        each, extra = divmod(length, self.ranks)
        return (each + 1,) * extra + (each,) * (self.ranks - extra)

    def span(self, length: int) -> slice:
        each, extra = divmod(length, self.ranks)
        start = self.rank * each + min(self.rank, extra)
        return slice(start, start + each + (self.rank < extra))

    def shape(self, whole: Shape, dim: int | None) -> Shape:
        if dim is None:
            return whole
        span = self.span(whole[dim])
        return (*whole[:dim], span.stop - span.start, *whole[dim + 1 :])

    def of(self, whole: np.ndarray, dim: int | None) -> np.ndarray:
        """This rank's shard of an array, as a view."""
        return whole if dim is None else whole[(*(slice(None),) * dim, self.span(whole.shape[dim]))]
