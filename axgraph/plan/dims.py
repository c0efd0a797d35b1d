"""Dimensions as the emitters see them: a length, and each operand's stride along it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Dim(NamedTuple):
    """`exclusive`: positions that differ here never add into the same element."""

    length: int
    strides: tuple[int, ...]
    exclusive: bool = True

    def of(self, *operands: int) -> Dim:
        return Dim(self.length, tuple(self.strides[k] for k in operands))

    def continues(self, inner: Dim) -> bool:
        """Whether a step here is, for every operand, a whole run of `inner`."""
        return all(a == b * inner.length for a, b in zip(self.strides, inner.strides, strict=True))


def crosses(stride: int) -> bool:
    """Whether neighbours along it are neither one element nor adjacent."""
    return stride not in (0, 1, -1)


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.length for dim in dims)


def merged(dims: Iterable[Dim]) -> list[Dim]:
    """Neighbours that every operand walks as one dimension, made one."""
    result: list[Dim] = []
    for dim in dims:
        if result and result[-1].continues(dim):
            outer = result.pop()
            dim = Dim(outer.length * dim.length, dim.strides, outer.exclusive and dim.exclusive)
        result.append(dim)
    return result


def open_ended(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Without the outermost length, which no offset depends on, so that code is shared."""
    return (dims[0]._replace(length=0), *dims[1:]) if dims else ()


def ceil_div(total: int, size: int) -> int:
    return (total + size - 1) // size


def round_up(total: int, size: int) -> int:
    return ceil_div(total, size) * size
