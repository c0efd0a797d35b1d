"""Distances between the rows of matrices."""

from __future__ import annotations

import math

import numpy as np

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import fitted, new_axes, shape_of, size_of
from axgraph.frontends.torch.operators.reductions import norm
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


def _length(gap: Op, order: float, axis: Axis) -> Op:
    """Unlike in a norm, each of several largest elements gets the whole gradient."""
    value = norm(gap, order, Axes(axis))
    if not math.isinf(order):
        return value
    is_largest = apply("equal", abs(gap), value)
    return ng.custom_gradient(value, gap, lambda g: ng.where(is_largest, g * ng.sign(gap), 0))


@translator("_cdist_forward")
def between_matrices(a: Op, b: Op, order: float, _mode: int | None, *, call: Call) -> Op:
    axes = new_axes([*call.shape, shape_of(a)[-1]])
    gap = fitted(widened(a), axes - axes[-2]) - fitted(widened(b), axes - axes[-3])
    return _length(ng.broadcast(gap, axes), order, axes[-1])


@translator("_pdist_forward")
def within_matrix(x: Op, order: float) -> Op:
    rows, columns = x.axes
    first, second = np.triu_indices(dims.fixed(size_of(rows)), 1)
    pairs = new_axes(first.shape)
    a, b = (ng.take(widened(x), graph.Constant(at, pairs), rows) for at in (first, second))
    return _length(a - b, order, columns)
