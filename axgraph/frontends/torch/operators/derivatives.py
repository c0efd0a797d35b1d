"""Operators that give another's gradient. We differentiate our translation of that other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.indexing import scatter_elements
from axgraph.frontends.positional.tensors import apart, on, reshaped, shape_of
from axgraph.frontends.torch.operators import windows
from axgraph.frontends.torch.operators.registry import translator
from axgraph.ops.conversion import widened


def _gradients(function: Callable[..., Op], cotangent: Op, *operands: Op) -> list[Op]:
    own = [apart(widened(x)) for x in operands]  # new ops, so that none depends on another
    y = function(*own)
    error = on(reshaped(ng.cast(cotangent, y.dtype), shape_of(y)), y.axes)
    return [ng.deriv(y, x, error) for x in own]


def _convolution_gradients(
    cotangent: Op, x: Op, filters: Op, _bias_shape: object, *options: Any
) -> list[Op]:
    """The last of the `options` says which of the three gradients are wanted."""
    *geometry, wanted = options
    found = _gradients(
        lambda a, b: windows.convolution(a, b, None, *geometry), cotangent, x, filters
    )
    found.append(ng.sum(widened(cotangent), out_axes=cotangent.axes[1:2]))
    return [gradient for gradient, is_wanted in zip(found, wanted, strict=True) if is_wanted]


def _convolution_shapes(cotangent: Any, x: Any, filters: Any, *options: Any) -> tuple[Any, ...]:
    made = x.new_empty(x.shape), x.new_empty(filters.shape), x.new_empty(cotangent.shape[1])
    return tuple(y if is_wanted else None for y, is_wanted in zip(made, options[-1], strict=True))


translator("convolution_backward", shape_rule=_convolution_shapes)(_convolution_gradients)


def _average_pool_gradient(rank: int, cotangent: Op, x: Op, *options: Any) -> Sequence[Op]:
    return _gradients(lambda a: windows.average_pool(rank, a, *options), cotangent, x)


def _adaptive_average_pool_gradient(rank: int, cotangent: Op, x: Op) -> Sequence[Op]:
    counts: list[Size] = shape_of(cotangent)[-rank:]
    return _gradients(lambda a: windows.adaptive_average_pool(a, counts), cotangent, x)


def _max_pool_gradient(rank: int, cotangent: Op, x: Op, *options: Any) -> Op:
    """The last of the `options` has the positions of the maxima."""
    planes = shape_of(x)[:-rank]
    cotangent, places, flat = (
        reshaped(each, [*planes, dims.product(shape_of(each)[-rank:])])
        for each in (widened(cotangent), options[-1], widened(x))
    )
    return reshaped(
        scatter_elements(ng.zeros_like(flat), places, cotangent, -1, "add"), shape_of(x)
    )


for _rank in (2, 3):
    translator(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_gradient, _rank))
    translator(f"avg_pool{_rank}d_backward")(partial(_average_pool_gradient, _rank))
    translator(f"_adaptive_avg_pool{_rank}d_backward")(
        partial(_adaptive_average_pool_gradient, _rank)
    )
