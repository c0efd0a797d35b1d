"""Tensors that are made from nothing but a shape."""

from __future__ import annotations

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional.tensors import new_axes, new_axis, scalar
from axgraph.frontends.torch.operators.operands import Scalar, tensor
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import FLOAT64, INT64, is_float
from axgraph.ops.elementwise import apply


def _full(value: Scalar, call: Call) -> Op:
    return ng.broadcast(tensor(value, call.dtype), new_axes(call.shape))


@translator("empty", "empty_like", "new_empty", "empty_permuted", reads_operands=False)
@translator("empty_strided", "new_empty_strided", reads_operands=False)
@translator("zeros", "zeros_like", "new_zeros", reads_operands=False)
@translator("zero")
def zeros(*_: object, call: Call) -> Op:
    return _full(0, call)


@translator("ones", "ones_like", "new_ones", reads_operands=False)
def ones(*_: object, call: Call) -> Op:
    return _full(1, call)


@translator("full", "full_like", "new_full", "scalar_tensor", reads_operands=False)
@translator("fill")
def full(*args: Scalar, call: Call) -> Op:
    return _full(args[-1], call)


@translator("linspace", reads_operands=False)
def linspace(start: Scalar, end: Scalar, _count: object, *, call: Call) -> Op:
    """The bounds are converted first. The second half counts back from the end."""
    first, last = (tensor(tensor(x, call.dtype), FLOAT64) for x in (start, end))
    at = ng.cast(ng.arange(new_axis(call.shape[0])), FLOAT64)
    steps = scalar(call.shape[0] - 1, FLOAT64)
    step = (last - first) / ng.maximum(steps, 1)
    is_early = apply("less", at, ng.maximum((steps + 1) // 2, 1))
    return ng.where(is_early, first + step * at, last - step * (steps - at))


@translator("arange")
def arange(*bounds: Scalar, call: Call) -> Op:
    """`bounds` are the end; or the start, the end and perhaps the step."""
    start, _, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = FLOAT64 if is_float(call.dtype) else INT64
    values = ng.cast(ng.arange(new_axis(call.shape[0])), dtype)
    return values * tensor(step, dtype) + tensor(start, dtype)
