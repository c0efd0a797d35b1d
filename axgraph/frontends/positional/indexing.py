"""Gathering and scattering at positions that a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence

import axgraph as ng
from axgraph import Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    apart,
    cut,
    on,
    place,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.graph.dtypes import INT64, is_float
from axgraph.ops.indexing import checked_indices
from axgraph.ops.scattering import updated


def from_front(indices: Op, axis: Axis) -> Op:
    """Indices along `axis`, of which the negative ones counted from its end."""
    indices = ng.cast(indices, INT64)
    return ng.where(indices < 0, indices + scalar(size_of(axis)), indices)


def gather_elements(x: Op, indices: Op, axis: int) -> Op:
    """`result[i, j] = x[i, indices[i, j]]`, for `axis` 1. No index may be negative."""
    dim, indices = place(axis, len(x.axes)), apart(indices)
    for k, size in enumerate(shape_of(indices)):
        if k != dim and dims.less(size, size_of(x.axes[k])) == 1:
            x = cut(x, k, 0, size)
    along = x.axes[dim].alias()
    x = on(x, [along if k == dim else own for k, own in enumerate(indices.axes)])
    return ng.take(x, indices, along)


def flat_index(what: str, parts: Sequence[Op], axes: Sequence[Axis]) -> Op:
    """The row-major position in `axes`, from one checked index along each, of either sign."""
    index = scalar(0)
    for part, axis in zip(parts, axes, strict=True):
        index = index * scalar(size_of(axis)) + checked_indices(what, from_front(part, axis), axis)
    return index


def scattered(x: Op, index: Op, updates: Op, reduction: str) -> Op:
    """`x` with `updates` combined into the rows `index`, by "add", "mean" or as `Update` does."""
    updates = on(updates, index.axes + x.axes[1:])
    if reduction not in ("add", "mean"):
        return updated(reduction, x, index, x.axes[0], updates)
    total = x + graph.Scatter(updates, index, 0, x.axes)
    if reduction == "add":
        return total
    count = graph.Scatter(ng.constant(1, index.axes, INT64), index, 0, x.axes[:1]) + 1
    return ng.cast(total / count if is_float(x.dtype) else total // count, x.dtype)


def flat_elements(x: Op, indices: Op, axis: int) -> tuple[Op, Op]:
    """`x` in one dimension, and the positions there of the elements that `indices` choose."""
    indices = apart(indices)
    parts = [positions(own) for own in indices.axes]
    parts[axis] = indices
    index = ng.broadcast(flat_index("scatter", parts, x.axes), indices.axes)
    return reshaped(x, [dims.product(shape_of(x))]), index


def scatter_elements(x: Op, indices: Op, updates: Op, axis: int, reduction: str) -> Op:
    """The reverse of `gather_elements`, into `x`. See `scattered`."""
    flat, index = flat_elements(x, indices, axis)
    return reshaped(scattered(flat, index, updates, reduction), shape_of(x))
