"""Operators on runs of elements whose lengths are data, written in PyTorch's own operators."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from axgraph.frontends.torch.operators.registry import decomposition

_SUM, _MEAN, _MAX = range(3)  # PyTorch's numbers for an embedding bag's `mode`


def _passed(marks: Tensor, count: int) -> Tensor:
    """For each of `count` positions, how many of the `marks` lie at or before it."""
    marks = marks.long()
    return marks.new_zeros(count + 1).scatter_add(0, marks, torch.ones_like(marks)).cumsum(0)[:-1]


@decomposition("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Any:
    if output_size is None:
        return NotImplemented
    fits = (repeats.sum() == output_size) & (repeats >= 0).all()
    torch.ops.aten._assert_async(fits, "repeats must not be negative, and must sum to output_size")
    return _passed(repeats.cumsum(0).clamp(0, output_size), output_size)


@decomposition("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if x.ndim == 0 or x.numel() == 0:
        return torch.full((size, x.ndim), fill_value)
    flat = _passed((x != 0).flatten().cumsum(0).clamp(max=size), size)
    parts = [flat // math.prod(x.shape[k + 1 :]) % x.shape[k] for k in range(x.ndim)]
    return torch.where(flat[:, None] < x.numel(), torch.stack(parts, 1), fill_value)


@decomposition("_embedding_bag")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Gives the bags, and for the backward pass each index's bag, the sizes and the winners."""
    if sparse or by_frequency:
        return NotImplemented
    count, width = offsets.shape[0] - has_last_offset, table.shape[1]
    own = _passed(offsets[1:], indices.shape[0])
    bag = torch.where(indices == padding, count, own)  # one more bag takes what does not count
    sizes = bag.new_zeros(count + 1).scatter_add(0, bag, torch.ones_like(bag))[:-1]
    rows = table.index_select(0, indices).to(torch.promote_types(table.dtype, torch.float32))
    if mode == _MAX:
        winners = _first_largest(rows.detach(), bag, count + 1)[:-1]
        bags = torch.cat([rows, rows.new_zeros(1, width)]).gather(0, winners)
        return bags, own, sizes, torch.cat([indices, indices.new_zeros(1)])[winners]
    rows = rows if weights is None else rows * weights[:, None]
    bags = rows.new_zeros(count + 1, width).index_add(0, bag, rows)[:-1]
    return bags / sizes.clamp(min=1)[:, None] if mode == _MEAN else bags, own, sizes, sizes


@decomposition("_embedding_bag_forward_only")
def embedding_bag_without_gradient(
    table: Tensor, indices: Tensor, offsets: Tensor, *options: Any
) -> Any:
    """There is a size for each offset, even one that only ends the last bag."""
    bags, own, sizes, winners = torch.ops.aten._embedding_bag(table, indices, offsets, *options)
    return bags, own, torch.constant_pad_nd(sizes, [0, offsets.shape[0] - sizes.shape[0]]), winners


def _first_largest(rows: Tensor, bag: Tensor, count: int) -> Tensor:
    """The row that wins each column of each bag. For an empty bag it is one past the last."""
    end, at = rows.shape[0], torch.arange(rows.shape[0])[:, None]
    bag = bag[:, None].expand_as(rows)

    def first_of(places: Tensor) -> Tensor:
        start = bag.new_full((count, rows.shape[1]), end)
        return start.scatter_reduce(0, bag, places.expand_as(rows), "amin")

    is_first = first_of(at).gather(0, bag) == at  # only there does a NaN win
    keys = torch.where(rows.isnan(), torch.where(is_first, math.inf, -math.inf), rows)
    peaks = keys.new_full((count, rows.shape[1]), -math.inf).scatter_reduce(0, bag, keys, "amax")
    return first_of(torch.where(keys == peaks.gather(0, bag), at, end))
