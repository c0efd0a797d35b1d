"""The derivatives of the special functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from axgraph.autodiff.elementwise import PARTIALS, scaled
from axgraph.graph import Op
from axgraph.ops.activations import normal_density
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import absolute, apply, exp, maximum, sin, sqrt, square, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STEPS = 10  # after which the asymptotic series is exact in float64
_ROOT_OF_PI = math.sqrt(math.pi)


def _trigamma(x: Op) -> Op:
    is_mirrored = apply("less", x, 0)
    a = where(is_mirrored, 1 - x, x)
    inverse, series = 1 / (a + _STEPS), 0.0
    for term in reversed(_BERNOULLI):
        series = (series + term) * square(inverse)  # type: ignore[assignment]
    total = sum(
        (square(1 / (a + k)) for k in reversed(range(_STEPS))), inverse * (1 + inverse / 2 + series)
    )
    return where(
        is_mirrored, square(math.pi / sin(math.pi * (x - apply("rint", x)))) - total, total
    )


def _hazard(out: Op, x: Op) -> Op:
    """The normal density over the distribution function."""
    below = math.sqrt(2 / math.pi) / apply("erfcx", where(x < 0, x, 0) * -math.sqrt(0.5))
    return where(x < 0, below, exp(-0.5 * square(x) - out) / math.sqrt(2 * math.pi))


def _over_radius_squared(top: Op, y: Op, x: Op) -> Op:
    unit = maximum(absolute(x), absolute(y))  # or the squares might overflow
    return top / unit / (square(x / unit) + square(y / unit)) / unit


_SLOPES: dict[str, list[Callable[..., Op]]] = {
    "tan": [lambda out, x: 1 + square(out)],
    "arctan": [lambda out, x: 1 / (1 + square(x))],
    "arctan2": [
        lambda out, y, x: _over_radius_squared(x, y, x),
        lambda out, y, x: _over_radius_squared(-y, y, x),
    ],
    "arcsin": [lambda out, x: 1 / sqrt((1 - x) * (1 + x))],
    "arccos": [lambda out, x: -1 / sqrt((1 - x) * (1 + x))],
    "sinh": [lambda out, x: apply("cosh", x)],
    "cosh": [lambda out, x: apply("sinh", x)],
    "arctanh": [lambda out, x: 1 / ((1 - x) * (1 + x))],
    "erfc": [lambda out, x: exp(-square(x)) * (-2 / _ROOT_OF_PI)],
    "erfcx": [lambda out, x: 2 * x * out - 2 / _ROOT_OF_PI],
    "erfinv": [lambda out, x: exp(square(out)) * (_ROOT_OF_PI / 2)],
    "ndtr": [lambda out, x: normal_density(x)],
    "log_ndtr": [_hazard],
    "lgamma": [lambda out, x: apply("digamma", x)],
    "digamma": [lambda out, x: _trigamma(x)],
}


def _gradient(slope: Callable[..., Op], cotangent: Op, *ops: Op) -> Op:
    return scaled(widened(cotangent), slope(*map(widened, ops)))


PARTIALS.update({name: [partial(_gradient, x) for x in slopes] for name, slopes in _SLOPES.items()})
