"""Affine maps from the positions of one tensor to positions of another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from axgraph.ir.symbolic import Symbolic, surely, typical

Shape = tuple[int, ...]
"""Any length may be `Symbolic`, and is then at least 2. So may any stride, step or offset."""


class Dimension(int):
    """A length that knows the user's `axis`. Shapes hand it on; arithmetic gives plain numbers."""

    axis: Any

    @staticmethod
    def of(axis: Any, length: int) -> int:
        if isinstance(length, Symbolic):
            return Symbolic(length.symbols, length.terms, length.key, axis)
        dimension = Dimension(length)
        dimension.axis = axis
        return dimension


class IndexMap(NamedTuple):
    """Sends each position of a *domain* to a position of a *base* tensor.

    Domain dimension `k` moves base dimension `dims[k]` by `steps[k]` a position, or moves
    nothing if `dims[k]` is None (then its step is 0). The walk starts at `offsets`, which has one
    entry per base dimension. Permuting, broadcasting, slicing, reversing, splitting a dimension
    and sliding a window are all such maps, and so is any chain of them.
    """

    dims: tuple[int | None, ...]
    steps: tuple[int, ...]
    offsets: tuple[int, ...]

    @staticmethod
    def of(dims: Iterable[int | None], base_rank: int) -> IndexMap:
        """The map that only permutes and broadcasts."""
        return _reordering(tuple(dims), base_rank)

    @staticmethod
    @cache
    def identity(rank: int) -> IndexMap:
        return IndexMap.of(range(rank), rank)

    def then(self, inner: IndexMap) -> IndexMap:
        """This map followed by `inner`, whose domain is this map's base."""
        offsets = list(inner.offsets)
        for start, dim, step in zip(self.offsets, inner.dims, inner.steps, strict=True):
            if dim is not None:
                offsets[dim] += start * step
        dims = tuple(None if dim is None else inner.dims[dim] for dim in self.dims)
        steps = tuple(
            0 if dim is None else step * inner.steps[dim]
            for dim, step in zip(self.dims, self.steps, strict=True)
        )
        return IndexMap(dims, steps, tuple(offsets))

    def strides(self, base_strides: Sequence[int]) -> tuple[int, ...]:
        """The domain's strides in memory, given the base's."""
        return tuple(
            0 if dim is None else step * base_strides[dim]
            for dim, step in zip(self.dims, self.steps, strict=True)
        )

    def start(self, base_strides: Sequence[int]) -> int:
        """Where in memory the domain's first element lies."""
        return sum(o * stride for o, stride in zip(self.offsets, base_strides, strict=True))

    def movers(self, base_dim: int, shape: Shape) -> list[int]:
        """The dimensions of a domain of `shape` that move `base_dim`, smallest step first."""
        found = [k for k, dim in enumerate(self.dims) if dim == base_dim and shape[k] != 1]
        return found if len(found) < 2 else sorted(found, key=lambda k: abs(typical(self.steps[k])))

    def bounds(self, base_dim: int, shape: Shape) -> tuple[int, int]:
        """The lowest and highest position along `base_dim` that a non-empty domain reaches."""
        walks = [(self.steps[k], shape[k] - 1) for k in self.movers(base_dim, shape)]
        low = high = self.offsets[base_dim]
        for step, count in walks:
            low, high = (low + step * count, high) if step < 0 else (low, high + step * count)
        return low, high

    def overlaps(self, base_dim: int, shape: Shape) -> bool:
        """Whether two positions of the domain may meet along `base_dim`, as windows do."""
        span = 1
        for k in self.movers(base_dim, shape):
            if not surely(abs(self.steps[k]) >= span):
                return True
            span += abs(self.steps[k]) * (shape[k] - 1)
        return False

    def is_injective(self, shape: Shape) -> bool:
        """Whether every position of a domain of `shape` surely has a base position to itself."""
        if any(dim is None and n not in (0, 1) for dim, n in zip(self.dims, shape, strict=True)):
            return False
        return not any(self.overlaps(dim, shape) for dim in range(len(self.offsets)))

    def is_permutation(self, shape: Shape, base_shape: Shape) -> bool:
        """Whether the map only reorders dimensions, and adds or drops those of length 1."""
        return math.prod(shape) == math.prod(base_shape) and all(
            n == 1 or (dim is not None and step == 1 and base_shape[dim] == n)
            for dim, step, n in zip(self.dims, self.steps, shape, strict=True)
        )


@lru_cache(maxsize=4096)
def _reordering(dims: tuple[int | None, ...], base_rank: int) -> IndexMap:
    return IndexMap(dims, tuple(0 if dim is None else 1 for dim in dims), (0,) * base_rank)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides, in elements, of a dense tensor whose last dimension is innermost."""
    strides = [1] * len(shape)
    for dim in range(len(shape) - 2, -1, -1):
        strides[dim] = strides[dim + 1] * shape[dim + 1]
    return tuple(strides)
