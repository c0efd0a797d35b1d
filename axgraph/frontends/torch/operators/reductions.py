"""Reductions, and running sums and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.torch.operators.operands import (
    Scalar,
    along,
    computing,
    is_nan,
    reduced_axes,
    root,
    tensor,
)
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import BOOL, FLOAT64, INT32
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply, is_true
from axgraph.ops.reductions import reduced

Dims: TypeAlias = int | Sequence[int] | None


def _in_result_dtype(x: Op, call: Call) -> Op:
    x = ng.cast(x, call.dtype)
    return ng.cast(x, INT32 if call.dtype == BOOL else computing(call.dtype))


def _reduce(function: str, x: Op, dims: Dims = None, _keepdim: bool = False, *, call: Call) -> Op:
    return reduced(function, _in_result_dtype(x, call), x.axes - reduced_axes(x, dims))


translator("sum")(partial(_reduce, "add"))
translator("prod")(partial(_reduce, "multiply"))
translator("amax", "max.default")(partial(_reduce, "maximum"))
translator("amin", "min.default")(partial(_reduce, "minimum"))


@translator("mean")
def mean(x: Op, dims: Dims = None, _keepdim: bool = False, *, call: Call) -> Op:
    return ng.mean(_in_result_dtype(x, call), reduced_axes(x, dims))


def _truth(function: str, x: Op, dims: Dims = None, _keepdim: bool = False) -> Op:
    """Here an empty list of dimensions means none."""
    over = Axes() if dims in ([], ()) else reduced_axes(x, dims)
    return reduced(function, is_true(x), x.axes - over)


translator("any")(partial(_truth, "maximum"))
translator("all")(partial(_truth, "minimum"))


@translator("var.correction")
def variance(x: Op, dims: Dims, *, correction: Scalar | None) -> Op:
    x, over = widened(x), reduced_axes(x, dims)
    freedom = graph.Size(over, x.dtype) - tensor(1 if correction is None else correction, x.dtype)
    return ng.sum(ng.square(x - ng.mean(x, over)), over) / ng.maximum(freedom, 0)


@translator("std.correction")
def deviation(x: Op, dims: Dims, *, correction: Scalar | None) -> Op:
    return root(variance(x, dims, correction=correction))


@translator("var_mean.correction")
def variance_and_mean(x: Op, dims: Dims, *, correction: Scalar | None) -> tuple[Op, Op]:
    return variance(x, dims, correction=correction), ng.mean(x, reduced_axes(x, dims))


@translator("std_mean.correction")
def deviation_and_mean(x: Op, dims: Dims, *, correction: Scalar | None) -> tuple[Op, Op]:
    return deviation(x, dims, correction=correction), ng.mean(x, reduced_axes(x, dims))


def norm(x: Op, order: float, over: Axes) -> Op:
    if order == 0:
        return ng.sum(ng.not_equal(x, 0, x.dtype), over)
    if math.isinf(order):
        return (ng.max if order > 0 else ng.min)(abs(x), over)
    if order == 1:
        return ng.sum(abs(x), over)
    if order == 2:
        return root(ng.sum(ng.square(x), over))
    is_zero = apply("equal", x, 0)
    total = ng.sum(ng.where(is_zero, 0 if order > 0 else math.inf, abs(x) ** order), over)
    return ng.where(apply("equal", total, 0), 0 if order > 0 else math.inf, total ** (1 / order))


@translator("linalg_vector_norm")
def vector_norm(x: Op, order: float, dims: Dims, _keepdim: bool, *, call: Call) -> Op:
    if order == 0 and torch.is_grad_enabled():
        raise ValueError("of order 0 it has a history, and yet gives no gradient")
    return norm(_in_result_dtype(x, call), float(order), reduced_axes(x, dims))


def _position(function: str, x: Op, dim: int | None, _keepdim: bool) -> Op:
    find = ng.argmax if function == "maximum" else ng.argmin
    return find(x, over=reduced_axes(x, dim))


translator("argmax")(partial(_position, "maximum"))
translator("argmin")(partial(_position, "minimum"))


def _extreme_and_position(function: str, x: Op, dim: int, keepdim: bool) -> tuple[Op, Op]:
    """The gradient goes to that position alone."""
    x, axis = along(x, dim)
    position = _position(function, x, dim, keepdim)
    value = reduced(function, tensor(x, computing(x.dtype)), x.axes - axis)
    is_there = apply("equal", ng.arange(axis), position)
    return ng.custom_gradient(value, x, lambda g: ng.where(is_there, g, 0)), position


translator("max.dim")(partial(_extreme_and_position, "maximum"))
translator("min.dim")(partial(_extreme_and_position, "minimum"))


@translator("cumsum")
def cumsum(x: Op, dim: int, *, call: Call) -> Op:
    return ng.cumsum(*along(_in_result_dtype(x, call), dim))


@translator("cumprod")
def cumprod(x: Op, dim: int, *, call: Call) -> Op:
    return ng.cumprod(*along(_in_result_dtype(x, call), dim))


@translator("logcumsumexp")
def logcumsumexp(x: Op, dim: int) -> Op:
    """As in PyTorch, in float64: the gradient takes differences of large results."""
    return ng.logcumsumexp(*along(ng.cast(x, FLOAT64), dim))


def _running_extreme(function: str, x: Op, dim: int) -> tuple[Op, Op]:
    """Of equal ones, the last counts."""
    x, axis = along(tensor(x, computing(x.dtype)), dim)
    so_far = graph.Cumsum(ng.stop_gradient(x), axis, function=function)
    is_record = apply("equal", x, so_far) | is_nan(x)
    position = ng.cummax(ng.where(is_record, ng.arange(axis), 0), axis)
    position = ng.rename(ng.axes_with_order(position, x.axes), {axis: axis.alias()})
    return ng.axes_with_order(ng.take(x, position, axis), position.axes), position


translator("cummax")(partial(_running_extreme, "maximum"))
translator("cummin")(partial(_running_extreme, "minimum"))
