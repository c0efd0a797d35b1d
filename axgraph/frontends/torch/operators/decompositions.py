"""Operators in terms of others, where PyTorch has no such form, or one that goes by strides."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from axgraph.frontends.torch import internals
from axgraph.frontends.torch.operators.registry import decomposition

aten = torch.ops.aten


@decomposition("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    ends = list(accumulate(sizes))
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@decomposition("dropout")
def dropout(x: Tensor, rate: float, train: bool) -> Any:
    return NotImplemented if train and rate else x


@decomposition("resize", "resize_")
def resize(x: Tensor, shape: list[int], memory_format: Any = None) -> Any:
    if memory_format not in (None, torch.contiguous_format) or not x.is_contiguous():
        return NotImplemented
    missing = math.prod(shape) - x.numel()
    if missing > 0:
        return torch.constant_pad_nd(x.view(-1), [0, missing]).view(shape)
    return x.view(-1)[: math.prod(shape)].view(shape)


@decomposition("unbind.int")
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, k) for k in range(x.shape[dim])]


def _scattering(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        y = x.clone()
        view(y, *args, **kwargs).copy_(source)
        return y

    return scatter


for _view in ("slice", "select", "diagonal"):
    decomposition(f"{_view}_scatter")(_scattering(getattr(aten, _view)))


@decomposition("addbmm")
def addbmm(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    rows, columns = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    return aten.addmm(start, rows, columns, beta=beta, alpha=alpha)


@decomposition("bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = torch.einsum("...oj,...j->...o", torch.einsum("...i,oij->...oj", a, weight), b)
    return y if bias is None else y + bias


@decomposition("rrelu")
def rrelu(
    x: Tensor, low: float = 1 / 8, high: float = 1 / 3, train: bool = False, generator: Any = None
) -> Any:
    if not train:
        return aten.leaky_relu(x, (low + high) / 2)
    if generator is not None:
        return NotImplemented
    return torch.where(x > 0, x, x * torch.empty_like(x).uniform_(low, high))


@decomposition("index_fill")
def index_fill(x: Tensor, dim: int, indices: Tensor, value: Any) -> Tensor:
    """A place that is named twice counts once in the gradient of `value`."""
    shape = [n if k == dim % x.ndim else 1 for k, n in enumerate(x.shape)]
    chosen = x.new_zeros(math.prod(shape), dtype=torch.bool)
    chosen = chosen.index_put([indices.flatten()], chosen.new_ones(()))
    return x.masked_fill(chosen.view(shape), value)


@decomposition("index_reduce")
def index_reduce(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    shape = [indices.numel() if k == dim % source.ndim else 1 for k in range(source.ndim)]
    indices = indices.long().view(shape).expand_as(source)
    return x.scatter_reduce(dim, indices, source, how, include_self=include_self)


@decomposition("take")
def take(x: Tensor, indices: Tensor) -> Tensor:
    return aten.index(x.flatten(), [indices])


@decomposition("put")
def put(x: Tensor, indices: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([indices.flatten()], source.flatten(), accumulate).view(x.shape)


@decomposition("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Any:
    if generator is not None:
        return NotImplemented
    weights = weights.detach().double()
    is_valid = (weights.isfinite() & (weights >= 0)).all() & (weights.sum(-1) > 0).all()
    aten._assert_async(is_valid, "multinomial needs finite weights, none negative and not all 0")
    if not replacement or count == 1:  # a race, in which each has its weight for a rate
        return (weights / torch.empty_like(weights).exponential_()).topk(count).indices
    ends = weights.cumsum(-1)
    draws = torch.rand(*weights.shape[:-1], count, dtype=ends.dtype) * ends[..., -1:]
    return torch.searchsorted(ends, draws, right=True).clamp(max=weights.shape[-1] - 1)


def _max_pool1d(
    x: Tensor,
    window: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    geometry = (
        [1, *window],
        [1, *(stride or window)],
        [0, *(padding or [0])],
        [1, *(dilation or [1])],
    )
    return aten.max_pool2d(x.unsqueeze(-2), *geometry, ceil_mode).squeeze(-2)


internals.trace_as(aten.max_pool1d.default, _max_pool1d)
