"""Reductions, running totals, and finding the largest elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    axis_at,
    scalar,
    size_of,
    with_ones,
)
from axgraph.graph.dtypes import INT64, is_float
from axgraph.ops.ordering import ranking
from axgraph.ops.running import shifted

Reduction = Callable[[Op, Axes], Op]


def _in_float(function: Reduction) -> Reduction:
    return lambda x, over: function(x if is_float(x.dtype) else ng.cast(x, "float64"), over)


def _register(name: str, function: Reduction) -> None:
    @importer(name, wide=True)
    def reduce(
        x: Op,
        axes: Op | Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Op:
        listed = [] if axes is None else known.integers(axes)
        over = x.axes & [axis_at(x, dim) for dim in listed]
        y = ng.cast(function(x, over if listed or noop_with_empty_axes else x.axes), x.dtype)
        return with_ones(y, x.axes) if keepdims else y


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, over: ng.sum(abs(x), over),
    "ReduceL2": _in_float(lambda x, over: ng.sqrt(ng.sum(ng.square(x), over))),
    "ReduceLogSum": _in_float(lambda x, over: ng.log(ng.sum(x, over))),
    "ReduceLogSumExp": _in_float(ng.logsumexp),
    "ReduceMax": ng.max,
    "ReduceMean": _in_float(ng.mean),
    "ReduceMin": ng.min,
    "ReduceProd": ng.prod,
    "ReduceSum": ng.sum,
    "ReduceSumSquare": lambda x, over: ng.sum(ng.square(x), over),
}

for _name, _function in _REDUCTIONS.items():
    _register(_name, _function)


def _register_position(name: str, function: Callable[..., Op]) -> None:
    @importer(name)
    def position(x: Op, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Op:
        along = axis_at(x, axis)
        searched = x[{along: slice(None, None, -1)}] if select_last_index else x
        found = function(searched, INT64, reduction_axes=along)
        found = scalar(size_of(along) - 1) - found if select_last_index else found
        return with_ones(found, x.axes) if keepdims else found


_register_position("ArgMax", ng.argmax)
_register_position("ArgMin", ng.argmin)


def _register_running(name: str, function: str, start: int) -> None:
    @importer(name, wide=True)
    def running(x: Op, axis: Op, *, exclusive: int = 0, reverse: int = 0) -> Op:
        along = axis_at(x, known.integer(axis))
        x = shifted(x, along, start, bool(reverse)) if exclusive else x
        return graph.Cumsum(x, along, bool(reverse), function)


_register_running("CumSum", "add", 0)
_register_running("CumProd", "multiply", 1)


@importer("TopK")
def top_k(
    x: Op, k: Op | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Op, Op]:
    along = axis_at(x, axis)
    (count,) = known.counts(k if isinstance(k, Op) else [k])
    if isinstance(count, int) and along.length is not None and count > along.length:
        raise ValueError(f"{count} elements are asked for, out of {along.length}")
    indices = ranking("TopK", x, along, bool(largest), dims.extent(count))
    return ng.take(x, indices, along), ng.cast(indices, INT64)
