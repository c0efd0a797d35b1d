"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.indexing import gather_elements
from axgraph.frontends.positional.tensors import cut, reshaped, shape_of
from axgraph.frontends.torch.operators.operands import Scalar, along, tensor
from axgraph.frontends.torch.operators.registry import translator
from axgraph.graph.dtypes import INT32, INT64
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


@translator("sort.default")
def sort(x: Op, dim: int, descending: bool) -> tuple[Op, Op]:
    x, axis = along(x, dim)
    positions = ng.axes_with_order(ng.argsort(x, axis, descending), x.axes)
    return gather_elements(x, positions, dim), positions


@translator("sort.stable")
def stable_sort(x: Op, *, stable: bool | None, dim: int, descending: bool) -> tuple[Op, Op]:
    return sort(x, dim, descending)


@translator("topk")
def top_k(x: Op, k: Size, dim: int, largest: bool, _sorted: bool) -> tuple[Op, Op]:
    x, axis = along(x, dim)
    if largest and isinstance(k, int):
        positions = ng.top_k(x, axis, k)[1]
    else:
        positions = cut(sort(x, dim, largest)[1], dim, 0, k)
    return gather_elements(x, positions, dim), positions


@translator("histc")
def histogram(x: Op, bins: int, low: Scalar, high: Scalar) -> Any:
    x = widened(reshaped(x, [dims.product(shape_of(x))]))
    if isinstance(low, Op) or isinstance(high, Op):
        return NotImplemented
    first, last = tensor(low, x.dtype), tensor(high, x.dtype)
    if low == high:  # the range is then that of the data
        first, last = ng.min(x, x.axes), ng.max(x, x.axes)
        margin = ng.equal(first, last, x.dtype)
        first, last = first - margin, last + margin
    place = ng.clip(ng.cast((x - first) * bins / (last - first), INT32), 0, bins - 1)
    is_within = apply("greater_equal", x, first) & apply("less_equal", x, last)
    return graph.Scatter(ng.cast(is_within, INT64), place, 0, ng.Axes(Axis(bins)))
