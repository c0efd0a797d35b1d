"""Normalising operators. Statistics of 16-bit inputs are taken in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import on, reshaped, shape_of, standardised
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.ops.conversion import widened


def _affine(y: Op, axes: Axes, weight: Op | None, bias: Op | None = None) -> Op:
    y = y if weight is None else y * on(widened(weight), axes)
    return y if bias is None else y + on(widened(bias), axes)


@translator("native_layer_norm", gives_statistics=True)
def native_layer_norm(
    x: Op, shape: list[Size], weight: Op | None, bias: Op | None, epsilon: float
) -> tuple[Op, ...]:
    over = x.axes[len(x.axes) - len(shape) :]
    y, *statistics = standardised(widened(x), over, epsilon)
    return _affine(y, over, weight, bias), *statistics


@translator("layer_norm")
def layer_norm(*args: Any) -> Op:
    return native_layer_norm(*args[:5])[0]


@translator("rms_norm")
def rms_norm(x: Op, shape: list[Size], weight: Op | None, epsilon: float | None) -> Op:
    x, over = widened(x), x.axes[len(x.axes) - len(shape) :]
    epsilon = float(np.finfo(x.dtype).eps) if epsilon is None else epsilon
    return _affine(x * ng.rsqrt(ng.mean(ng.square(x), over) + epsilon), over, weight)


@translator("native_group_norm")
def native_group_norm(x: Op, weight: Op | None, bias: Op | None, *rest: Any) -> tuple[Op, ...]:
    (samples, channels, *space), (groups, epsilon) = shape_of(x), rest[-2:]
    grouped = reshaped(widened(x), [samples, groups, channels // groups, *space])
    y, *statistics = standardised(grouped, grouped.axes[2:], epsilon)
    y = reshaped(y, shape_of(x))
    return _affine(y, y.axes[1:2], weight, bias), *statistics


@translator("group_norm")
def group_norm(
    x: Op, groups: int, weight: Op | None, bias: Op | None, epsilon: float, _: bool
) -> Op:
    return native_group_norm(x, weight, bias, groups, epsilon)[0]


@translator("native_batch_norm", "_native_batch_norm_legit.default", gives_statistics=True)
def native_batch_norm(
    x: Op,
    weight: Op | None,
    bias: Op | None,
    stored_mean: Op | None,
    stored_variance: Op | None,
    training: bool,
    momentum: float,
    epsilon: float,
    *,
    call: Call,
) -> tuple[Op, ...]:
    """Training moves the stored statistics, of which the variance is the unbiased one."""
    x, channel = widened(x), x.axes[1:2]
    over = x.axes - channel
    if training:
        mean = ng.mean(x, over)
        centred = x - mean
        variance, count = ng.mean(ng.square(centred), over), graph.Size(over, x.dtype)
        moves = {3: (stored_mean, mean), 4: (stored_variance, variance * (count / (count - 1)))}
        for position, (stored, batch) in moves.items():
            if stored is not None:
                old = on(stored, channel)
                moved = old * (1 - momentum) + batch * momentum
                call.writes[position] = ng.where(count, moved, old)  # a batch may be empty
    else:
        assert stored_mean is not None and stored_variance is not None
        mean, variance = (on(widened(each), channel) for each in (stored_mean, stored_variance))
        centred = x - mean
    factor = ng.rsqrt(variance + epsilon)
    return _affine(centred * _affine(factor, channel, weight), channel, None, bias), mean, factor


@translator("batch_norm")
def batch_norm(*args: Any, call: Call) -> Op:
    return native_batch_norm(*args[:8], call=call)[0]


def _inserted(args: tuple[Any, ...], position: int, *missing: Any) -> tuple[Any, ...]:
    return *args[:position], *missing, *args[position:]


@translator("_native_batch_norm_legit.no_stats", gives_statistics=True)
def batch_norm_without_statistics(*args: Any, call: Call) -> tuple[Op, ...]:
    return native_batch_norm(*_inserted(args, 3, None, None), call=call)


@translator("_batch_norm_with_update", gives_statistics=True)
def batch_norm_in_training(*args: Any, call: Call) -> tuple[Op, ...]:
    """The last result is an empty workspace."""
    results = native_batch_norm(*_inserted(args, 5, True), call=call)
    return *results, ng.constant(0)


@translator("_native_batch_norm_legit_no_training", gives_statistics=True)
def batch_norm_in_inference(*args: Any, call: Call) -> tuple[Op, ...]:
    return native_batch_norm(*_inserted(args, 5, False), call=call)
