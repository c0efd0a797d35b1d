"""exp, log and their kin as polynomials on whole vectors, within a few units in the last place.

Subnormal numbers count as zero, as they do everywhere in a kernel. The float32 coefficients are
minimax fits over the ranges named beside them; the float64 ones are Taylor series.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axgraph.codegen.llvm.function import Variable
from axgraph.codegen.llvm.values import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Value,
    from_lanes,
    stretched,
)


class _Format(NamedTuple):
    bits: np.dtype
    fraction: int  # bits after the point
    bias: int
    ln2_high: float  # ln 2 cut short, so that its product with any exponent is exact
    ln2_low: float
    exp_tail: Sequence[float]  # (e^r − 1 − r) / r² for |r| ≤ ln 2 / 2
    log_tail: Sequence[float]  # (2 atanh(s) − 2s) / s³ in s², for |s| ≤ 0.172


_FORMATS = {
    FLOAT32: _Format(
        INT32,
        23,
        127,
        355 / 512,
        math.log(2) - 355 / 512,
        (0.499999981, 0.166665432, 0.0416672018, 0.00836658034, 0.00138825101),
        [2 / k for k in range(3, 11, 2)],
    ),
    FLOAT64: _Format(
        INT64,
        52,
        1023,
        2977044471 / 2**32,
        1.9082149292705877e-10,
        [1 / math.factorial(k) for k in range(2, 14)],
        [2 / k for k in range(3, 23, 2)],
    ),
}
# erf(x) / x in x², for |x| ≤ 1; and log erfc(x), for 1 ≤ x ≤ 4
_ERF_NEAR = (
    1.12837917, -0.376126258, 0.112835851, -0.0268538119, 0.00518832768, -0.000801019357,
    7.85386117e-05,
)  # fmt: skip
_ERF_FAR = (
    -0.000353719309, -1.12704004, -0.638225676, -0.10303737, 0.0218053189, -0.00293960745,
    0.000185574025,
)  # fmt: skip
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]  # sin(r) / r in r², |r| ≤ π/2
_PI_HIGH, _PI_LOW = 3.1415926814079285, -2.7818135228334232e-08  # the first has 25 bits
_LARGEST_ANGLE = 2.0**24
_WIDE_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_WIDE_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
_LARGEST_WIDE_ANGLE = 2.0**20
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_HALF_PI_CUTS = [
    Fraction(0),
    *(Fraction(round(_HALF_PI * 2**k), 2**k) for k in (32, 64, 96)),
    _HALF_PI,
]
_HALF_PI_PARTS = [float(b - a) for a, b in pairwise(_HALF_PI_CUTS)]  # their multiples are exact


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _nearest_power(x: Value, factor: float, shift: int = 0) -> tuple[Value, Value]:
    """n, the integer nearest to `factor` x / ln 2, and 2^(n + `shift`)."""
    form = _FORMATS[x.dtype]
    # Adding 1.5 · 2^fraction leaves an integer in the lowest bits, here with its exponent bias.
    rounder = 1.5 * 2**form.fraction + form.bias + shift
    rounded = x.fma(factor / math.log(2), rounder)
    return rounded - rounder, (rounded.bitcast(form.bits) << form.fraction).bitcast(x.dtype)


def _reduced(x: Value, sign: int = 1) -> tuple[Value, Value]:
    """r and h with e^(sign x) = 2h · e^(sign r). The half keeps h finite up to the overflow."""
    form = _FORMATS[x.dtype]
    low, high = sorted(sign * math.log(2) * n for n in (1 - form.bias, form.bias + 1.4))
    x = x.at_least(low).at_most(high)
    n, half = _nearest_power(x, sign, -1)
    return n.fma(-sign * form.ln2_low, n.fma(-sign * form.ln2_high, x)), half


def _exp_factors(x: Value, sign: int) -> tuple[Value, Value]:
    """Two factors of e^(sign x)."""
    r, half = _reduced(x, sign)
    series = [1, 1, *_FORMATS[x.dtype].exp_tail]
    return _polynomial(r, [2.0 * c * sign**k for k, c in enumerate(series)]), half


def exp(x: Value) -> Value:
    series, half = _exp_factors(x, 1)
    return series * half


def expm1(x: Value) -> Value:
    r, half = _reduced(x)
    small = (r * r).fma(_polynomial(r, _FORMATS[x.dtype].exp_tail), r)
    return half.fma(small, half - 0.5) * 2.0


def sigmoid(x: Value) -> Value:
    return 1.0 / Value.fma(*_exp_factors(x, -1), 1.0)


def tanh(x: Value) -> Value:
    """g / (g + 1), where g = (e^2x − 1) / 2."""
    form = _FORMATS[x.dtype]
    x = x.at_least(-20.0).at_most(20.0)
    n, power = _nearest_power(x, 2)
    # One term of ln 2 serves: its error grows with n, but the slope of tanh falls faster.
    r = n.fma(-math.log(2) / 2, x)
    tail = _polynomial(r, [c * 2 ** (k + 1) for k, c in enumerate(form.exp_tail)])
    grown = power.fma((r * r).fma(tail, r), power.fma(0.5, -0.5))
    return grown / (grown + 1.0)


def log(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    # x = 2^n (1 + f), with 1 + f between √½ and √2
    root_half = int(np.array(math.sqrt(0.5), x.dtype).view(form.bits))
    bits = x.bitcast(form.bits)
    exponent = (bits - root_half) >> form.fraction
    f = (bits - (exponent << form.fraction)).bitcast(x.dtype) - 1.0
    n = exponent.resized(INT32).convert("sitofp", x.dtype)
    s = f / (f + 2.0)
    z = s * s
    small = s.fma(z.fma(_polynomial(z, form.log_tail), -f), f)
    finite = n.fma(form.ln2_high, n.fma(form.ln2_low, small))
    not_positive = x.equals(0.0).select(x.like(-math.inf), math.nan)
    return (x > 0.0).select((x < math.inf).select(finite, x), not_positive)


def log1p(x: Value) -> Value:
    """log(1 + x), with a first-order correction for what the sum rounded away."""
    total = x + 1.0
    correction = (x - (total - 1.0)) / total
    return log(total) + correction.is_nan().select(0.0, correction)


def erf(x: Value) -> Value:
    if x.dtype == FLOAT64:
        return from_library("erf", x)
    size = abs(x)
    far = 1.0 - exp(_polynomial(size.at_most(4.0), _ERF_FAR))
    return (size < 1.0).select(x * _polynomial(x * x, _ERF_NEAR), far.intrinsic("copysign", x))


def sin(x: Value) -> Value:
    return _wave("sin", x, 0.0)


def cos(x: Value) -> Value:
    return _wave("cos", x, 0.5)


def _wave(name: str, x: Value, phase: float) -> Value:
    """sin(x + `phase` π). A float32 angle is reduced in float64, unless it is huge."""
    if x.dtype == FLOAT64:
        is_huge = abs(x) > _LARGEST_WIDE_ANGLE
        return _unless_any(is_huge, lambda: from_library(name, x), _wide_wave(x, int(2 * phase)))
    wide, rounder = x.convert("fpext", FLOAT64), 1.5 * 2**52
    rounded = wide.fma(1 / math.pi, phase) + rounder
    turns = (rounded - rounder) - phase
    r = turns.fma(-_PI_LOW, turns.fma(-_PI_HIGH, wide))
    sign = rounded.bitcast(INT64) << 63
    wave = ((r * _polynomial(r * r, _SINE)).bitcast(INT64) ^ sign).bitcast(FLOAT64)
    return _unless_any(
        abs(x) > _LARGEST_ANGLE, lambda: from_library(name, x), wave.convert("fptrunc", FLOAT32)
    )


def _wide_wave(x: Value, quarters: int) -> Value:
    """sin(x + `quarters` π/2), from the sine and the cosine of an angle within ±π/4."""
    rounder = 1.5 * 2**52
    rounded = x.fma(2 / math.pi, rounder)
    turns, r = rounded - rounder, x
    for part in _HALF_PI_PARTS:
        r = turns.fma(-part, r)
    quadrant, square = rounded.bitcast(INT64) + quarters, r * r
    sine = r.equals(0.0).select(r, (r * square).fma(_polynomial(square, _WIDE_SINE), r))
    wave = (quadrant & 1).equals(0).select(sine, _polynomial(square, _WIDE_COSINE))
    return (wave.bitcast(INT64) ^ (quadrant >> 1 << 63)).bitcast(FLOAT64)


def power(x: Value, y: Value) -> Value:
    """As C's pow. float32 goes through float64, whose spare digits absorb the logarithm's error."""
    if x.dtype == FLOAT64:
        return from_library("pow", x, y)
    size = abs(x)
    scaled = y.convert("fpext", FLOAT64) * log(size.convert("fpext", FLOAT64))
    result = (size.equals(1.0) | y.equals(0.0)).select(1.0, exp(scaled).convert("fptrunc", FLOAT32))
    whole = y.intrinsic("floor").equals(y)
    odd = whole & (y * 0.5).intrinsic("floor").differs(y * 0.5)
    result = odd.select(result.intrinsic("copysign", x), result)
    return (~whole & (x < 0.0) & (size < math.inf)).select(math.nan, result)


def from_library(name: str, *args: Value) -> Value:
    """A function of the C library, lane by lane."""
    args = tuple(stretched(*args))
    first = args[0]
    name += "f" if first.dtype == FLOAT32 else ""
    lanes = [[arg.lane(k) for arg in args] for k in range(first.lanes)]
    return from_lanes([lane[0].made(first.f.external(name, lane[0].type, lane)) for lane in lanes])


def _unless_any(condition: Value, rare: Callable[[], Value], usual: Value) -> Value:
    f, result = usual.f, Variable(usual)
    with f.when(condition.any()):
        result.set(condition.select(rare(), usual))
    return result.get()
