"""Sorting, searching and counting."""

from __future__ import annotations

from functools import partial

import axgraph as ng
from axgraph import Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.indexing import gather_elements
from axgraph.frontends.positional.tensors import apart, cut, on, reshaped, scalar, shape_of, size_of
from axgraph.frontends.torch.operators.operands import (
    Scalar,
    along,
    common_dtype,
    computing,
    is_nan,
    tensor,
)
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import INT32, INT64, is_float
from axgraph.ops.conversion import filled, widened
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
def histogram(x: Op, bins: int, low: Scalar, high: Scalar) -> Op:
    x = widened(reshaped(x, [dims.product(shape_of(x))]))
    if isinstance(low, Op) or isinstance(high, Op):
        raise TypeError("the bounds must be numbers")
    first, last = tensor(low, x.dtype), tensor(high, x.dtype)
    if low == high:  # the range is then that of the data
        first, last = ng.min(x, x.axes), ng.max(x, x.axes)
        margin = ng.equal(first, last, x.dtype)
        first, last = first - margin, last + margin
    place = ng.clip(ng.cast((x - first) * bins / (last - first), INT32), 0, bins - 1)
    is_within = apply("greater_equal", x, first) & apply("less_equal", x, last)
    return graph.Scatter(ng.cast(is_within, INT64), place, 0, ng.Axes(Axis(bins)))


def _ranked(x: Op, dim: int, rank: Op) -> tuple[Op, Op]:
    """The element that has `rank` before it in order, and its position."""
    x, axis = along(x, dim)
    position = ng.take(ng.argsort(x, axis), rank, axis)
    position = ng.broadcast(position, x.axes - axis)
    return ng.axes_with_order(ng.take(x, position, axis), position.axes), position


@translator("kthvalue")
def kth_smallest(x: Op, k: Size, dim: int, _keepdim: bool) -> tuple[Op, Op]:
    return _ranked(x, dim, scalar(k - 1))


def _median_along(skips_nan: bool, x: Op, dim: int, _keepdim: bool = False) -> tuple[Op, Op]:
    """Of two middle elements, the lower. NaN comes last in order."""
    x, axis = along(tensor(x, computing(x.dtype)), dim)
    count = scalar(size_of(axis))
    numbers = ng.sum(ng.cast(~is_nan(x), INT64), axis)
    if skips_nan:
        return _ranked(x, dim, (ng.where(apply("equal", numbers, 0), count, numbers) - 1) // 2)
    return _ranked(x, dim, ng.where(apply("less", numbers, count), numbers, (count - 1) // 2))


def _median(skips_nan: bool, x: Op) -> Op:
    """All the elements that equal it share the gradient."""
    x = reshaped(tensor(x, computing(x.dtype)), [dims.product(shape_of(x))])
    if x.axes.size == 0:
        raise ValueError("there are no elements")
    value = _median_along(skips_nan, x, 0)[0]
    if not is_float(x.dtype):
        return value
    shares = ng.cast(apply("equal", x, value) | (is_nan(x) & is_nan(value)), x.dtype)
    return ng.custom_gradient(value, x, lambda g: shares * (g / ng.sum(shares, x.axes)))


for _name, _skips_nan in (("median", False), ("nanmedian", True)):
    translator(f"{_name}.default")(partial(_median, _skips_nan))
    translator(f"{_name}.dim")(partial(_median_along, _skips_nan))


@translator("searchsorted")
def search(
    ordered: Op,
    values: Scalar,
    *,
    right: bool,
    side: str | None = None,
    sorter: Op | None = None,
    call: Call,
) -> Op:
    """PyTorch's own bisection, which decides where a NaN goes."""
    dtype = computing(common_dtype(call))
    ordered, values = tensor(ordered, dtype), apart(tensor(values, dtype))
    ordered = ordered if sorter is None else gather_elements(ordered, sorter, -1)
    axis, count = ordered.axes[-1], dims.fixed(size_of(ordered.axes[-1]))
    ordered = on(ordered, values.axes[: len(ordered.axes) - 1] + axis)
    is_before = "greater" if right or side == "right" else "greater_equal"
    low, high = filled(0, INT64, values.axes), filled(count, INT64, values.axes)
    for _ in range(count.bit_length()):
        middle = apply("shift_right", low + high, 1)
        there = ng.take(ordered, ng.minimum(middle, count - 1), axis)
        goes_down = apply(is_before, there, values) | apply("equal", low, high)
        low, high = ng.where(goes_down, low, middle + 1), ng.where(goes_down, middle, high)
    return ng.axes_with_order(low, values.axes)


@translator("bucketize")
def bucketize(values: Scalar, bounds: Op, *, right: bool, call: Call) -> Op:
    return search(bounds, values, right=right, call=call)
