"""Trigonometric, hyperbolic and special functions. docs/science.md gives their accuracy."""

from __future__ import annotations

import math

from axgraph.graph import CustomGradient, Op
from axgraph.graph.dtypes import floating, is_complex, is_inexact
from axgraph.graph.op import operand
from axgraph.ops.activations import gated, softplus
from axgraph.ops.conversion import Operand, as_op, common_dtype, converted, operands_in, widened
from axgraph.ops.elementwise import (
    absolute,
    apply,
    equal,
    exp,
    less,
    log,
    log1p,
    masked_multiply,
    maximum,
    sigmoid,
    sqrt,
    where,
)


def rsqrt(x: Operand) -> Op:
    """1 / √x."""
    return converted(1 / sqrt(widened(x)), floating(as_op(x).dtype))


def round(x: Operand) -> Op:
    """The nearest whole number, or of two the even one, in the same dtype."""
    x = as_op(x)
    return apply("rint", x) if is_inexact(x.dtype) else operand(x)


def isfinite(x: Operand) -> Op:
    """1 where `x` is neither NaN nor infinite and 0 elsewhere, in float32."""
    return less(absolute(widened(x)), math.inf)


def isinf(x: Operand) -> Op:
    """1 where `x` is infinite and 0 elsewhere, in float32."""
    return equal(absolute(widened(x)), math.inf)


def tan(x: Operand) -> Op:
    """The tangent of `x`, in radians."""
    return apply("tan", x)


def arctan(x: Operand) -> Op:
    """The angle from −π/2 to π/2 whose tangent is `x`."""
    return apply("arctan", x)


def arctan2(y: Operand, x: Operand) -> Op:
    """The angle from −π to π of the point (x, y)."""
    return apply("arctan2", y, x)


def arcsin(x: Operand) -> Op:
    """The angle from −π/2 to π/2 whose sine is `x`."""
    return apply("arcsin", x)


def arccos(x: Operand) -> Op:
    """The angle from 0 to π whose cosine is `x`."""
    return apply("arccos", x)


def sinh(x: Operand) -> Op:
    """The hyperbolic sine."""
    return apply("sinh", x)


def cosh(x: Operand) -> Op:
    """The hyperbolic cosine."""
    return apply("cosh", x)


def arctanh(x: Operand) -> Op:
    """The inverse of `tanh`."""
    return apply("arctanh", x)


def lgamma(x: Operand) -> Op:
    """log |Γ(x)|."""
    return apply("lgamma", x)


def digamma(x: Operand) -> Op:
    """The derivative of `lgamma`."""
    return apply("digamma", x)


def erfc(x: Operand) -> Op:
    """1 − erf(x), accurate however small that is."""
    return apply("erfc", x)


def erfinv(x: Operand) -> Op:
    """The inverse of `erf`."""
    return apply("erfinv", x)


def log_ndtr(x: Operand) -> Op:
    """The logarithm of the standard normal distribution function, accurate in both tails."""
    return apply("log_ndtr", x)


def logaddexp(x: Operand, y: Operand) -> Op:
    """log(exp(x) + exp(y)), without overflow."""
    dtype = floating(common_dtype((x, y)))
    x, y = (operand(widened(z)) for z in operands_in("logaddexp", dtype, (x, y)))
    larger = maximum(x, y)
    gap = where(apply("equal", x, y) & apply("equal", absolute(x), math.inf), 0, x - y)

    def rule(_: Op, cotangent: Op) -> list[Op]:
        return [masked_multiply(cotangent, sigmoid(gap)), masked_multiply(cotangent, sigmoid(-gap))]

    value = larger + log1p(exp(-absolute(gap)))
    return converted(CustomGradient(value, [x, y], rule, "logaddexp"), dtype)


def log_sigmoid(x: Operand) -> Op:
    """The logarithm of `sigmoid`, accurate in both tails."""
    return converted(-softplus(-widened(x)), floating(as_op(x).dtype))


def silu(x: Operand) -> Op:
    """x · sigmoid(x)."""
    x = operand(as_op(x))
    gate = sigmoid(wide := widened(x))
    return gated("silu", x, wide, gate, lambda: gate * (1 - gate))


def log2(x: Operand) -> Op:
    """The logarithm to base 2, exact at powers of 2."""
    return _logarithm(x, 2)


def log10(x: Operand) -> Op:
    """The logarithm to base 10, exact at powers of 10 from 1 to 10¹⁰."""
    return _logarithm(x, 10)


def _logarithm(x: Operand, base: int) -> Op:
    wide = operand(widened(x))
    rounded = log(wide) / math.log(base)
    if is_complex(wide.dtype):
        return rounded
    whole = apply("rint", rounded)
    value = where(apply("equal", apply("power", base, whole), wide), whole, rounded)

    def rule(_: Op, cotangent: Op) -> list[Op]:
        return [masked_multiply(cotangent, 1 / (wide * math.log(base)))]

    return converted(CustomGradient(value, [wide], rule, f"log{base}"), floating(as_op(x).dtype))


def xlogy(x: Operand, y: Operand) -> Op:
    """x · log(y), but 0 where `x` is 0, unless `y` is NaN."""
    dtype = floating(common_dtype((x, y)))
    x, y = (operand(widened(z)) for z in operands_in("xlogy", dtype, (x, y)))
    is_left_out = apply("equal", x, 0) & apply("less_equal", y, 0)  # the gradient is then 0 too
    product = masked_multiply(x, log(where(is_left_out, 1, y)))
    return converted(where(apply("isnan", y), y, product), dtype)
