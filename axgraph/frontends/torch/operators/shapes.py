"""Operators that copy elements to fixed places, and the checks that a graph may hold."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import (
    axis_at,
    cut,
    expanded,
    joined,
    new_axes,
    new_axis,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.frontends.torch.operators.operands import Scalar, reduced_axes, tensor
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import INT64, is_float
from axgraph.ops.elementwise import apply, is_true


@translator("clone", "_to_copy", "lift_fresh", "lift_fresh_copy")
def clone(x: Op, *, call: Call) -> Op:
    """A float goes to a narrow integer by way of int64, and so wraps where ours would saturate."""
    is_narrowed = is_float(x.dtype) and call.dtype.kind in "iu" and call.dtype.itemsize < 4
    return ng.cast(x, INT64) if is_narrowed else x


@translator("copy", "copy_")
def copy(x: Op, source: Scalar, _non_blocking: bool, *, call: Call) -> Op:
    source = clone(source, call=call) if isinstance(source, Op) else tensor(source, call.dtype)
    spare = len(source.axes) - len(x.axes)
    return expanded(reshaped(source, shape_of(source)[max(spare, 0) :]), x.axes)


@translator("cat")
def concatenate(parts: list[Op], dim: int, *, call: Call) -> Op:
    return joined([ng.cast(x, call.dtype) for x in parts if x.axes.size != 0], dim)


@translator("flip")
def flip(x: Op, flipped: list[int]) -> Op:
    return ng.flip(x, reduced_axes(x, flipped)) if flipped and x.axes else x


@translator("repeat")
def repeat(x: Op, counts: list[Size], *, call: Call) -> Op:
    shape = [1] * (len(counts) - len(x.axes)) + shape_of(x)
    apart = reshaped(x, [n for size in shape for n in (1, size)])
    every = new_axes([n for pair in zip(counts, shape, strict=True) for n in pair])
    return reshaped(expanded(apart, every), call.shape)


@translator("constant_pad_nd")
def pad(x: Op, widths: list[Size], fill: Scalar, *, call: Call) -> Any:
    """`widths` has a pair for each dimension from the last one back. A negative one crops."""
    if x.axes.size == 0:
        return ng.broadcast(tensor(fill, call.dtype), new_axes(call.shape))
    starts: list[Size] = [0] * len(x.axes)
    for k, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        skipped, starts[-k] = dims.larger(-before, 0), dims.larger(before, 0)
        x = cut(x, -k, skipped, size_of(x.axes[-k]) - skipped - dims.larger(-after, 0))
    spans = [graph.Span(axis, dims.extent(n)) for axis, n in zip(x.axes, starts, strict=True)]
    if isinstance(fill, Op):
        return NotImplemented
    number = tensor(fill, x.dtype).value.item()  # type: ignore[attr-defined]
    return graph.Pad(x, spans, new_axes(call.shape), number)


def _padded_from_within(x: Op, widths: list[Size], reflects: bool) -> Op:
    for k, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        axis = x.axes[-k]
        if isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0:
            x = ng.pad(x, {axis: (before, after)}, mode="reflect" if reflects else "edge")
            continue
        at = positions(new_axis(before + size_of(axis) + after)) - scalar(before)
        last = scalar(size_of(axis) - 1)
        x = ng.take(x, last - abs(last - abs(at)) if reflects else ng.clip(at, 0, last), axis)
    return x


for _rank in (1, 2, 3):
    translator(f"reflection_pad{_rank}d")(lambda x, widths: _padded_from_within(x, widths, True))
    translator(f"replication_pad{_rank}d")(lambda x, widths: _padded_from_within(x, widths, False))


def _triangle(is_kept: str, x: Op, diagonal: Size) -> Op:
    rows, columns = ng.arange(axis_at(x, -2)), ng.arange(axis_at(x, -1))
    limit = rows if diagonal == 0 else rows + scalar(diagonal)
    return ng.axes_with_order(ng.where(apply(is_kept, columns, limit), x, False), x.axes)


translator("tril")(lambda x, diagonal: _triangle("less_equal", x, diagonal))
translator("triu")(lambda x, diagonal: _triangle("greater_equal", x, diagonal))


@translator("_assert_async")
def require(holds: Op, message: str = "an assertion failed", *, call: Call) -> None:
    call.checks.append(graph.Require(holds, is_true(holds), graph.Failure(RuntimeError, message)))


@translator("_assert_tensor_metadata")
def require_metadata(*_: object) -> None:
    """It has been checked on the fake tensor."""
