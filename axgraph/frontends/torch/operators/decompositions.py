"""Operators in terms of others, where PyTorch has no such form, or one that goes by strides."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from axgraph.frontends.torch.operators.registry import decomposition

aten = torch.ops.aten


@decomposition("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    ends = list(accumulate(sizes))
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@decomposition("dropout")
def dropout(x: Tensor, rate: float, train: bool) -> Any:
    return NotImplemented if train and rate else x


@decomposition("resize")
def resize(x: Tensor, shape: list[int], memory_format: Any = None) -> Any:
    if memory_format not in (None, torch.contiguous_format) or not x.is_contiguous():
        return NotImplemented
    missing = math.prod(shape) - x.numel()
    return (torch.constant_pad_nd(x.view(-1), [0, missing]) if missing else x).view(shape)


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
