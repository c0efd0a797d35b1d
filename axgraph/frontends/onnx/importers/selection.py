"""Operators that keep some elements, so that the length of their result depends on values."""

from __future__ import annotations

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    apart,
    axis_at,
    moved,
    new_axis,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.graph.dtypes import INT64


def _flat(x: Op) -> Op:
    return reshaped(x, [dims.product(shape_of(x))])


def places_of(x: Op) -> Op:
    """Where the elements that are not 0 lie, counted row by row."""
    is_kept = ng.not_equal(_flat(x), 0, dtype=INT64)
    (axis,) = is_kept.axes
    kept = new_axis(known.measure(ng.sum(is_kept, axis)))
    ranks = (ng.cumsum(is_kept, axis) - 1) * is_kept
    return graph.Scatter(positions(axis) * is_kept, ranks, 0, Axes(kept))


def coordinates(places: Op, shape: list[dims.Size]) -> list[Op]:
    strides = (dims.product(shape[k + 1 :]) for k in range(len(shape)))
    return [places // scalar(step) % scalar(n) for step, n in zip(strides, shape, strict=True)]


@importer("NonZero")
def non_zero(x: Op) -> Op:
    places = places_of(x)
    if not x.axes:
        return ng.broadcast(places, Axis(0) + places.axes)
    return ng.stack(coordinates(places, shape_of(x)), Axis(len(x.axes)))


@importer("Compress")
def compress(x: Op, condition: Op, *, axis: int | None = None) -> Op:
    x = _flat(x) if axis is None else x
    return ng.take(x, places_of(condition), axis_at(x, axis or 0))


@importer("Unique")
def unique(x: Op, *, axis: int | None = None, sorted: int = 1) -> tuple[Op, Op, Op, Op]:
    x, dim = (_flat(x), 0) if axis is None else (x, axis)
    sizes = shape_of(moved(x, dim, 0))
    table = apart(reshaped(moved(x, dim, 0), [sizes[0], dims.product(sizes[1:])]))
    rows, columns = table.axes
    lookup = rows.alias()

    def at(values: Op, places: Op) -> Op:
        return ng.take(ng.rename(values, {rows: lookup}), places, lookup)

    def by_column(order: Op, column: Op) -> tuple[Op, None]:
        return at(order, ng.argsort(at(column, order), rows)), None

    # Sorting is stable, so the first column has the last word, and equal rows keep their order.
    order, _ = ng.scan(by_column, positions(rows), ng.flip(table, columns), columns)
    in_order = at(table, order)
    differences = ng.not_equal(
        in_order, at(in_order, ng.maximum(positions(rows) - 1, 0)), dtype=INT64
    )
    is_first = ng.minimum(
        ng.sum(differences, columns) + ng.equal(positions(rows), 0, dtype=INT64), 1
    )
    firsts, groups = at(order, places_of(is_first)), ng.cumsum(is_first, rows) - 1
    (distinct,) = firsts.axes
    if not sorted:
        by_arrival = ng.argsort(firsts, distinct)
        groups = ng.cast(ng.take(ng.argsort(by_arrival, distinct), groups, distinct), INT64)
        firsts = ng.sort(firsts, distinct)
    counts = graph.Scatter(ng.constant(1, Axes(rows), INT64), groups, 0, Axes(distinct))
    inverse = graph.Scatter(groups, order, 0, Axes(new_axis(size_of(rows))))
    return ng.take(x, firsts, axis_at(x, dim)), firsts, inverse, counts
