"""`as_strided`, which sees the memory behind a tensor, and not the tensor."""

from __future__ import annotations

from collections.abc import Sequence

import torch

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    new_axes,
    positions,
    reshaped,
    scalar,
    shape_of,
    transposed,
)
from axgraph.frontends.torch.dtypes import Unsupported
from axgraph.frontends.torch.layouts import is_dense, order_of
from axgraph.frontends.torch.operators.registry import Lens
from axgraph.frontends.torch.symbols import Symbols


def gap(base: torch.Tensor, result: torch.Tensor) -> int:
    """How many elements behind the start of `base` the result begins."""
    return result.storage_offset() - base.storage_offset()  # type: ignore[return-value]


def view(
    base: torch.Tensor, shape: Sequence[int], strides: Sequence[int], gap: int
) -> torch.Tensor:
    return base.as_strided(shape, strides, base.storage_offset() + gap)


def lens(base: torch.Tensor, result: torch.Tensor, symbols: Symbols) -> Lens:
    first, order = gap(base, result), order_of(base)
    reach = sum((n - 1) * stride for n, stride in zip(result.shape, result.stride(), strict=True))
    if result.numel() != 0 and not (is_dense(base) and first >= 0 and first + reach < base.numel()):
        raise Unsupported("it reaches memory outside its argument")

    def read(x: Op) -> Op:
        flat = reshaped(transposed(x, order), [dims.product(shape_of(x))])
        axes, index = new_axes(symbols.shape(result)), scalar(symbols.size(first))
        for axis, stride in zip(axes, result.stride(), strict=True):
            index = index + positions(axis) * scalar(symbols.size(stride))
        return ng.broadcast(ng.take(flat, index, flat.axes[0]), axes)

    return Lens(read)
