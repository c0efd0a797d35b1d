"""Functions of all the elements up to each position along an axis."""

from __future__ import annotations

import math

from axgraph.axes import Axis, AxisLike
from axgraph.graph import Cumsum, CustomGradient, Op, Slice, Span, StopGradient
from axgraph.graph.dtypes import floating, is_complex
from axgraph.graph.matching import own_axis
from axgraph.graph.op import operand
from axgraph.lengths import Length
from axgraph.ops.conversion import Operand, as_op, converted, filled, widened
from axgraph.ops.elementwise import clip, exp, log, lowest, masked_multiply
from axgraph.ops.loops import scan
from axgraph.ops.reductions import accumulating
from axgraph.ops.shape import permuted
from axgraph.ops.slicing import padded


def cumsum(x: Operand, axis: AxisLike) -> Op:
    """The sum along `axis` up to and including each position."""
    x = as_op(x)
    return Cumsum(accumulating(x), own_axis("cumsum", x, axis))


def cumprod(x: Operand, axis: AxisLike) -> Op:
    """The product along `axis` up to and including each position."""
    x = as_op(x)
    axis = own_axis("cumprod", x, axis)
    if is_complex(x.dtype):
        return permuted(products(x, axis)[1], x.axes)
    return Cumsum(accumulating(x), axis, function="multiply")


def products(x: Op, axis: Axis) -> tuple[Op, Op]:
    """The product of all elements along `axis`, and those up to each position."""
    return scan(lambda before, z: (before * z,) * 2, filled(1, x.dtype, x.axes - axis), x, axis)


def cummax(x: Operand, axis: AxisLike) -> Op:
    """The largest element along `axis` so far. Of tied ones, the last gets the gradient."""
    x = as_op(x)
    return Cumsum(x, own_axis("cummax", x, axis), function="maximum")


def logcumsumexp(x: Operand, axis: AxisLike) -> Op:
    """log(cumsum(exp(x))), without overflow or underflow."""
    x = operand(as_op(x))
    axis, wide = own_axis("logcumsumexp", x, axis), widened(x)
    least = lowest(wide.dtype)
    peaks = clip(cummax(StopGradient(wide), axis), least, -least)
    decays = exp(shifted(peaks, axis, -math.inf) - peaks)
    value = log(recurrence(decays, exp(wide - peaks), axis)) + peaks

    def rule(op: Op, cotangent: Op) -> list[Op]:
        totals = clip(op, least, -least)
        decays = exp(totals - shifted(totals, axis, math.inf, reverse=True))
        return [masked_multiply(recurrence(decays, cotangent, axis, True), exp(wide - totals))]

    return converted(CustomGradient(value, [wide], rule, "logcumsumexp"), floating(x.dtype))


def shifted(x: Op, axis: Axis, fill: float, reverse: bool = False) -> Op:
    """Each position's predecessor, or if `reverse` its successor. One end gets `fill`."""
    longer = padded(x, {axis: (0, 1) if reverse else (1, 0)}, fill)
    return Slice(longer, [Span(own, Length(int(reverse and own == axis))) for own in x.axes])


def recurrence(factors: Op, terms: Op, axis: Axis, reverse: bool = False) -> Op:
    """`y[t] = factors[t] · y[t − 1] + terms[t]`, from 0; or with `t + 1`, if `reverse`."""

    def step(before: Op, pair: tuple[Op, Op]) -> tuple[Op, Op]:
        after = masked_multiply(before, pair[0]) + pair[1]
        return after, after

    axes = factors.axes | terms.axes
    start = filled(0, terms.dtype, axes - axis)
    return permuted(scan(step, start, (factors, terms), axis, reverse)[1], axes)
