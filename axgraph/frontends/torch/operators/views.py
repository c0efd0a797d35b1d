"""Operators whose result shares its argument's memory, so that a write to one shows in both."""

from __future__ import annotations

import numpy as np

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import ENDLESS, Size
from axgraph.frontends.positional.tensors import (
    apart,
    axis_at,
    cut,
    expanded,
    joined,
    new_axes,
    new_axis,
    on,
    place,
    reshaped,
    shape_of,
    size_of,
    start_within,
    transposed,
)
from axgraph.frontends.torch.operators.registry import Call, Lens, view
from axgraph.graph.dtypes import BOOL
from axgraph.ops.conversion import filled


@view("view.default", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias")
def reshape(*_: object, call: Call) -> Lens:
    return Lens(
        lambda x: reshaped(x, call.shape), lambda whole, part: reshaped(part, shape_of(whole))
    )


@view("permute")
def permute(order: list[int]) -> Lens:
    back = np.argsort([place(dim, len(order)) for dim in order]).tolist()
    return Lens(lambda x: transposed(x, order), lambda _, part: transposed(part, back))


@view("transpose.int", "t")
def transpose(first: int = 0, second: int = -1, *, call: Call) -> Lens:
    order = list(range(len(call.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(order)


@view("expand")
def expand(_shape: object, *, implicit: bool, call: Call) -> Lens:
    return Lens(lambda x: expanded(x, new_axes(call.shape)))


def _replaced(whole: Op, part: Op, dim: int, start: Size, step: int) -> Op:
    """`whole`, with `part` in place of the positions from `start` on."""
    axis, count = axis_at(whole, dim), size_of(axis_at(part, dim))
    if step == 1:
        end = start + count
        parts = cut(whole, dim, 0, start), part, cut(whole, dim, end, size_of(axis) - end)
        return joined([x for x in parts if axis_at(x, dim).length != 0] or [whole], dim)
    span = graph.Span(new_axis(count), dims.extent(start), step)
    spans = [span if own == axis else graph.Span(own) for own in whole.axes]
    spread = graph.Pad(on(part, [s.axis for s in spans if s.axis]), spans, whole.axes)
    is_new = graph.Pad(filled(True, BOOL, ng.Axes(span.axis)), [span], ng.Axes(axis))
    return ng.axes_with_order(ng.where(is_new, spread, whole), whole.axes)


@view("slice.Tensor")
def slice_of(dim: int, start: Size | None, stop: Size | None, step: Size, *, call: Call) -> Lens:
    stride, begin = dims.fixed(step), 0 if start is None else start

    def first(x: Op) -> Size:
        return dims.sliced(size_of(axis_at(x, dim)), begin, ENDLESS, stride)[0]

    return Lens(
        lambda x: cut(x, dim, first(x), call.shape[dim], stride),
        lambda whole, part: _replaced(whole, part, dim, first(whole), stride),
    )


@view("select.int")
def select(dim: int, index: Size) -> Lens:
    def position(x: Op) -> Size:
        return index + dims.less(index, 0) * size_of(axis_at(x, dim))

    def read(x: Op) -> Op:
        axis = axis_at(x, dim)
        span = graph.Span(None, start_within(axis, position(x), position(x)))
        return graph.Slice(x, [span if own == axis else graph.Span(own) for own in x.axes])

    def write(whole: Op, part: Op) -> Op:
        shape = shape_of(whole)
        shape[dim] = 1
        return _replaced(whole, reshaped(part, shape), dim, position(whole), 1)

    return Lens(read, write)


@view("diagonal.default")
def diagonal(offset: int, first: int, second: int, *, call: Call) -> Lens:
    def read(x: Op) -> Op:
        x = cut(x, first, max(-offset, 0), call.shape[-1])
        x = apart(cut(x, second, max(offset, 0), call.shape[-1]))
        rows, columns = axis_at(x, first), axis_at(x, second)
        return ng.axes_with_order(
            ng.take(x, ng.arange(rows), columns), x.axes - rows - columns + rows
        )

    return Lens(read)


@view("unfold")
def unfold(dim: int, size: int, step: int, *, call: Call) -> Lens:
    def read(x: Op) -> Op:
        if not x.axes:
            return reshaped(x, call.shape)
        at = place(dim, len(x.axes))
        return graph.Window(x, [graph.Slide(at, new_axis(call.shape[at]), new_axis(size), step, 1)])

    return Lens(read)
