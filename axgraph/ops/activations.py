"""Nonlinearities that are composed from several primitives."""

from __future__ import annotations

import math
from collections.abc import Callable

from axgraph.axes import NO_AXES, Axes, AxesLike
from axgraph.errors import report
from axgraph.graph import CustomGradient, Op
from axgraph.graph.dtypes import floating
from axgraph.graph.op import operand
from axgraph.ops.conversion import Operand, as_op, converted, widened
from axgraph.ops.elementwise import (
    absolute,
    apply,
    clip,
    exp,
    log,
    log1p,
    lowest,
    masked_multiply,
    maximum,
    sigmoid,
    where,
)
from axgraph.ops.reductions import either, reduced, split_axes


def unit(
    kind: str, x: Op, value: Op, rule: Callable[[Op, Op], Op], over: Axes = NO_AXES
) -> CustomGradient:
    """`value`, computed from `x` alone, as one function whose gradient is `rule(result, error)`."""
    rounded = converted(value, floating(x.dtype))
    return CustomGradient(
        rounded, [x], lambda op, cotangent: [rule(widened(op), widened(cotangent))], kind, over
    )


def relu(x: Operand) -> Op:
    """max(x, 0)."""
    return maximum(x, 0)


def softplus(x: Operand) -> Op:
    """log(1 + exp(x)), without overflow."""
    x = operand(as_op(x))
    wide = widened(x)
    value = relu(wide) + log1p(exp(-absolute(wide)))
    return unit(
        "softplus", x, value, lambda _, cotangent: masked_multiply(cotangent, sigmoid(wide))
    )


def softsign(x: Operand) -> Op:
    """x / (1 + |x|)."""
    x = operand(as_op(x))
    wide = widened(x)
    return converted(wide / (1 + absolute(wide)), floating(x.dtype))


def gelu(x: Operand, approximate: bool = False) -> Op:
    """x times the standard normal distribution function of x.

    If it may be `approximate`, that function is (1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
    """
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(report(f"gelu: approximate must be True or False, not {approximate!r}"))
    x = operand(as_op(x))
    wide = widened(x)
    if approximate in (True, "tanh"):
        scale, squares = math.sqrt(8 / math.pi), wide * wide
        chance = sigmoid(wide * (scale + 0.044715 * scale * squares))
        inner = scale + 3 * 0.044715 * scale * squares
        return gated("gelu", x, wide, chance, lambda: chance * (1 - chance) * inner)
    return gated("gelu", x, wide, apply("ndtr", wide), lambda: normal_density(wide))


def normal_density(x: Op) -> Op:
    return exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def gated(kind: str, x: Op, wide: Op, gate: Op, gate_slope: Callable[[], Op]) -> Op:
    """`wide · gate`, where both are functions of `x`.

    Its derivative is one factor, which a training step can store in place of its parts.
    """
    return unit(kind, x, wide * gate, lambda _, g: masked_multiply(g, gate + wide * gate_slope()))


def safelog(x: Operand, limit: float = -50.0) -> Op:
    """max(log(x + exp(limit)), limit): a logarithm that stays finite at 0."""
    x = operand(as_op(x))
    shifted = widened(x) + math.exp(limit)

    def rule(y: Op, cotangent: Op) -> Op:
        return where(apply("greater", y, limit), masked_multiply(cotangent, 1 / shifted), 0)

    return unit("safelog", x, maximum(log(shifted), limit), rule)


def _exponentials(x: Op, kept: Axes, peak: Op) -> tuple[Op, Op, Op]:
    """`x` less a `peak` that is finite, its exponential, and the sum of that."""
    shifted = x - peak
    exponentials = exp(shifted)
    return shifted, exponentials, reduced("add", exponentials, kept)


def _peak(x: Op, kept: Axes) -> Op:
    return maximum(reduced("maximum", x, kept), lowest(x.dtype))


def softmax(x: Operand, normalization_axes: AxesLike = None, *, over: AxesLike = None) -> Op:
    """exp(x), scaled to add up to 1 along the axes `over`; by default the feature axes.

    It cannot overflow. A row that is all −inf gives zeros, and passes no gradient.
    `normalization_axes` is another name for `over`.
    """
    x = operand(as_op(x))
    over, kept = split_axes("softmax", x, either("softmax", over, normalization_axes), None)
    wide = widened(x)
    _, exponentials, total = _exponentials(wide, kept, _peak(wide, kept))
    value = exponentials * (1 / maximum(total, 1))  # the total is below 1 only if it is 0
    return unit("softmax", x, value, lambda y, g: y * (g - reduced("add", g * y, kept)), over)


def log_softmax(x: Operand, normalization_axes: AxesLike = None, *, over: AxesLike = None) -> Op:
    """The logarithm of `softmax`, accurate however small the probability."""
    x = operand(as_op(x))
    over, kept = split_axes("log_softmax", x, either("log_softmax", over, normalization_axes), None)
    wide = widened(x)
    shifted, _, total = _exponentials(wide, kept, _peak(wide, kept))
    value = shifted - log(maximum(total, 1))
    return unit("log_softmax", x, value, lambda y, g: g - exp(y) * reduced("add", g, kept), over)


def logsumexp(
    x: Operand,
    normalization_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
) -> Op:
    """log(sum(exp(x))) without overflow, along the axes `over`; by default the feature axes.

    The axes may instead be given as they are to `sum`.
    """
    x = operand(as_op(x))
    chosen = either("logsumexp", over, normalization_axes, reduction_axes)
    over, kept = split_axes("logsumexp", x, chosen, out_axes)
    wide = widened(x)
    peak = clip(reduced("maximum", wide, kept), lowest(wide.dtype), -lowest(wide.dtype))
    value = log(_exponentials(wide, kept, peak)[2]) + peak
    return unit("logsumexp", x, value, lambda _, g: masked_multiply(g, softmax(wide, over)), over)
