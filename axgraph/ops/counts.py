"""Draws of counts, in float64, from parameters that have been checked.

A small mean is drawn by adding chances up until they pass a uniform draw. A large one is drawn by
Hörmann's transformed rejection, which takes one or two attempts at any size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from axgraph.axes import Axes
from axgraph.graph import Op, Random
from axgraph.graph.dtypes import FLOAT64
from axgraph.graph.floats import unchecked
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import absolute, exp, floor, log, log1p, maximum, minimum, sqrt, where
from axgraph.ops.loops import while_loop
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted
from axgraph.ops.special import lgamma

_LARGE_MEAN = 10


@unchecked
def poisson(axes: Axes, rate: Op) -> Op:
    small, large = minimum(rate, _LARGE_MEAN), maximum(rate, _LARGE_MEAN)
    few = _by_inversion(axes, exp(-small), lambda k: small / (k + 1))
    b = 0.931 + 2.53 * sqrt(large)
    many = _by_rejection(
        axes,
        (0.02483 * b - 0.059, b, large + 0.43),
        1.1239 + 1.1328 / (b - 3.4),
        lambda k: k * log(large) - large - lgamma(k + 1),
    )
    return permuted(where(rate < _LARGE_MEAN, few, many), axes)


@unchecked
def binomial(axes: Axes, n: Op, chance: Op) -> Op:
    """It counts the rarer outcome."""
    p = minimum(chance, 1 - chance)
    is_small = n * p < _LARGE_MEAN
    rare = where(is_small, p, 0)
    few = _by_inversion(
        axes, exp(n * log1p(-rare)), lambda k: (n - k) / (k + 1) * rare / (1 - rare)
    )
    trials, p = where(is_small, 4 * _LARGE_MEAN, n), where(is_small, 0.5, p)
    spread, mode = sqrt(trials * p * (1 - p)), floor((trials + 1) * p)

    def log_chance(k: Op) -> Op:
        return k * log(p / (1 - p)) - lgamma(k + 1) - lgamma(maximum(trials - k + 1, 0))

    b = 1.15 + 2.53 * spread
    many = _by_rejection(
        axes,
        (0.0248 * b + 0.01 * p - 0.0873, b, trials * p + 0.5),
        (2.83 + 5.1 / b) * spread,
        lambda k: log_chance(k) - log_chance(mode),
    )
    draws = where(is_small, few, many)
    return permuted(where(chance > 0.5, n - draws, draws), axes)


def _any(truth: Op) -> Op:
    return reduced("maximum", truth, Axes())


def _by_inversion(axes: Axes, first: Op, ratio: Callable[[Op], Op]) -> Op:
    """`first` is the chance of 0, and `ratio(k)` that of k + 1 over that of k."""

    def goes_on(state: Sequence[Op]) -> Op:
        count, chance, left = state
        return (left >= chance) & (chance * ratio(count) > 1e-18 * first)  # rounding leaves a rest

    def step(state: Sequence[Op]) -> list[Op]:
        count, chance, left = state
        new = count + 1, chance * ratio(count), left - chance
        return [where(goes_on(state), *pair) for pair in zip(new, state, strict=True)]

    start = filled(0, FLOAT64, axes), permuted(first, axes), Random("uniform", axes, FLOAT64)
    return while_loop(lambda state: _any(goes_on(state)), step, start)[0]


def _by_rejection(axes: Axes, hat: Sequence[Op], height: Op, log_chance: Callable[[Op], Op]) -> Op:
    """The three numbers of the `hat` turn a uniform draw into a candidate."""
    a, b, centre = hat

    def attempt(found: Op) -> Op:
        u, v = Random("uniform", axes, FLOAT64) - 0.5, Random("uniform", axes, FLOAT64)
        edge = 0.5 - absolute(u)
        k = floor((2 * a / edge + b) * u + centre)
        is_accepted = (k >= 0) & (log(v * height / (a / (edge * edge) + b)) < log_chance(k))
        return where((found < 0) & is_accepted, k, found)

    return while_loop(lambda found: _any(found < 0), attempt, filled(-1, FLOAT64, axes))
