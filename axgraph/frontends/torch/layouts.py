"""The order in which a tensor's dimensions lie in memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence, Set
from itertools import pairwise
from typing import Any, TypeAlias

import torch

Order: TypeAlias = tuple[int, ...]
"""A tensor's dimensions, from the outermost in memory to the innermost."""


def typical(size: Any) -> int:
    """A symbolic size as it is in the call being compiled. Nothing comes to depend on that."""
    if isinstance(size, int):
        return size
    return size.node.hint if size.node.hint is not None else 1 << 20


def order_of(x: torch.Tensor) -> Order:
    """Dimensions of length 1, and those that only repeat, keep their places."""
    strides = [typical(n) for n in x.stride()]
    moving = [k for k, n in enumerate(x.shape) if typical(n) != 1 and strides[k]]
    ranked = iter(sorted(moving, key=lambda k: -strides[k]))
    return tuple(next(ranked) if k in moving else k for k in range(x.ndim))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def dense_strides(shape: Sequence[int], order: Order) -> tuple[int, ...]:
    strides, stride = [0] * len(order), 1
    for dim in reversed(order):
        strides[dim], stride = stride, stride * max(shape[dim], 1)
    return tuple(strides)


def is_dense(x: torch.Tensor) -> bool:
    """Whether its elements lie side by side, in some order."""
    shape = [typical(n) for n in x.shape]
    pairs = zip(shape, x.stride(), dense_strides(shape, order_of(x)), strict=True)
    return all(n <= 1 or typical(own) == dense for n, own, dense in pairs)


def span(x: torch.Tensor) -> tuple[int, int]:
    """The address of a real tensor's first byte, and that behind its last."""
    if x.is_contiguous():
        return x.data_ptr(), x.data_ptr() + x.nbytes
    last = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0)


class Overlaps:
    """Tells whether tensors that are to be written share memory with any others in a list.

    The `settled` ones have fixed shapes and seldom move. They are only looked at when one has.
    """

    def __init__(self, count: int, written: Set[int], settled: Set[int]) -> None:
        self._written, self._settled = sorted(written), sorted(settled)
        self._unwritten = sorted(set(range(count)) - written)
        self._unsettled = sorted(set(range(count)) - settled)
        self._writes_stay = written <= settled
        # Where they lay when they were last found apart, and the sorted spans of the written ones.
        self._cleared: tuple[list[int], list[tuple[int, int]]] = [], []

    def __call__(self, tensors: Sequence[torch.Tensor]) -> bool:
        places = [tensors[k].data_ptr() for k in self._settled]
        (before, spans), suspects = self._cleared, self._unsettled
        if places != before or not self._writes_stay:
            spans = sorted(span(tensors[k]) for k in self._written if tensors[k].numel())
            suspects = self._unwritten
            if any(a[1] > b[0] for a, b in pairwise(spans)):
                return True
        for start, end in (span(tensors[k]) for k in suspects):
            nearest = bisect_left(spans, (end, 0)) - 1
            if start < end and nearest >= 0 and spans[nearest][1] > start:
                return True
        self._cleared = places, spans
        return False
