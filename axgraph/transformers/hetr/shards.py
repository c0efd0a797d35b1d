"""How the positions of a dimension are dealt out to the ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from axgraph.ir.indexing import Shape
from axgraph.ir.symbolic import smaller


class Shards(NamedTuple):
    """As `rank`, of `ranks`, sees it. Shards are runs, in order; the first may be one longer.

    A `dim` of None stands for the whole tensor.
    """

    rank: int
    ranks: int

    def can_split(self, length: int) -> bool:
        """No shard is ever empty: a rank without work would drop its part in the collectives."""
        return bool(length >= self.ranks)

    def counts(self, length: int) -> tuple[int, ...]:
        return tuple((length + later) // self.ranks for later in reversed(range(self.ranks)))

    def span(self, length: int) -> slice:
        start = self.rank * (length // self.ranks) + smaller(self.rank, length % self.ranks)
        return slice(start, start + self.counts(length)[self.rank])

    def shape(self, whole: Shape, dim: int | None) -> Shape:
        if dim is None:
            return whole
        span = self.span(whole[dim])
        return (*whole[:dim], span.stop - span.start, *whole[dim + 1 :])

    def of(self, whole: np.ndarray, dim: int | None) -> np.ndarray:
        """This rank's shard of an array, as a view."""
        return whole if dim is None else whole[(*(slice(None),) * dim, self.span(whole.shape[dim]))]
