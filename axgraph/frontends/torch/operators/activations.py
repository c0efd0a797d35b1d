"""Nonlinearities, where a decomposition would be slower, less exact, or have another gradient."""

from __future__ import annotations

import axgraph as ng
from axgraph import Op
from axgraph.frontends.torch.operators.operands import along, pointwise, reduced_axes
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.ops.activations import unit
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply, lowest

pointwise("relu")(ng.relu)
pointwise("sigmoid")(ng.sigmoid)
pointwise("silu")(ng.silu)
pointwise("log_sigmoid")(ng.log_sigmoid)
pointwise("hardtanh")(ng.clip)
pointwise("mish")(lambda x: x * ng.tanh(ng.softplus(x)))
pointwise("hardsigmoid")(lambda x: ng.clip(x + 3, 0, 6) / 6)
pointwise("hardswish")(lambda x: x * ng.clip(x + 3, 0, 6) / 6)


@translator("gelu")
def gelu(x: Op, *, approximate: str) -> Op:
    return ng.gelu(x, approximate == "tanh")


@pointwise("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Op, slope: Op) -> Op:
    return ng.where(apply("greater", x, 0), x, x * slope)


@pointwise("elu")
def elu(x: Op, alpha: Op, scale: Op, input_scale: Op) -> Op:
    return ng.where(apply("greater", x, 0), x * scale, ng.expm1(x * input_scale) * (alpha * scale))


@pointwise("softplus")
def softplus(x: Op, beta: Op, threshold: Op) -> Op:
    return ng.where(apply("greater", x * beta, threshold), x, ng.softplus(x * beta) / beta)


def _shifted(x: Op, axis: ng.Axis) -> Op:
    return x - ng.maximum(ng.max(x, axis), lowest(x.dtype))


@translator("softmax", "_softmax")
def softmax(x: Op, dim: int, _dtype: object, *, call: Call) -> Op:
    """Unlike `ng.softmax`, it gives NaN for a row that is all −inf."""
    x, axis = along(widened(ng.cast(x, call.dtype)), dim)
    terms = ng.exp(_shifted(x, axis))
    value = terms * (1 / ng.sum(terms, axis))
    return unit("softmax", x, value, lambda y, g: y * (g - ng.sum(g * y, axis)), ng.Axes(axis))


@translator("log_softmax", "_log_softmax")
def log_softmax(x: Op, dim: int, _dtype: object, *, call: Call) -> Op:
    x, axis = along(widened(ng.cast(x, call.dtype)), dim)
    shifted = _shifted(x, axis)
    value = shifted - ng.log(ng.sum(ng.exp(shifted), axis))
    over = ng.Axes(axis)
    return unit("log_softmax", x, value, lambda y, g: g - ng.exp(y) * ng.sum(g, axis), over)


@translator("_safe_softmax")
def safe_softmax(x: Op, dim: int, _dtype: object, *, call: Call) -> Op:
    return ng.softmax(*along(ng.cast(x, call.dtype), dim))


@translator("logsumexp")
def logsumexp(x: Op, dims: list[int], _keepdim: bool) -> Op:
    return ng.logsumexp(widened(x), reduced_axes(x, dims))
