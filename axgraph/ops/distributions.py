"""The functions of `ng.random`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import called_from, report
from axgraph.graph import CustomGradient, Failure, Op, Random, Require, Size, StopGradient
from axgraph.graph.dtypes import (
    FLOAT64,
    INT32,
    INT64,
    as_dtype,
    floating,
    is_float,
    largest_whole,
    working,
)
from axgraph.graph.floats import needs_floats
from axgraph.graph.matching import joint_axes, own_axis
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.ops import counts
from axgraph.ops.conversion import (
    Operand,
    common_dtype,
    constant_beside,
    converted,
    declared,
    filled,
    numeric_array,
    promoted,
    widened,
)
from axgraph.ops.elementwise import (
    absolute,
    apply,
    clip,
    exp,
    floor,
    is_true,
    log,
    masked_multiply,
    maximum,
    minimum,
    sigmoid,
    sqrt,
    where,
)
from axgraph.ops.indexing import one_axis
from axgraph.ops.loops import while_loop
from axgraph.ops.ordering import argsort
from axgraph.ops.random import rounded_within
from axgraph.ops.reductions import argmax, reduced
from axgraph.ops.shape import permuted
from axgraph.ops.special import digamma

_NEARLY_NORMAL = 1000  # a concentration beyond which an expansion gives the derivative to 1e-7
_LARGEST_COUNT = 1e9  # beyond it, float64 is too coarse for the chances' logarithms
_MOST_TERMS = 700  # of the series, below that


def _float_dtype(what: str, dtype: DTypeLike | None) -> np.dtype | None:
    if dtype is not None and not is_float(as_dtype(dtype)):
        raise ValueError(report(f"{what}: draws are floats, not {as_dtype(dtype)}"))
    return None if dtype is None else as_dtype(dtype)


def _in_dtype(draws: Op, dtype: DTypeLike | None) -> Op:
    """Whole numbers in the dtype that the user asked for, if any."""
    return draws if dtype is None else declared(draws, as_dtype(dtype))


def _parameters(
    what: str, axes: AxesLike | Op, given: Sequence[Operand], dtype: np.dtype | None = None
) -> tuple[Axes, list[Op], np.dtype]:
    """The draw's axes, the parameters in the dtype to compute in, and the draw's dtype."""
    like = filled(0, INT32, axes.axes if isinstance(axes, Op) else Axes(axes))
    ops = [x for x in given if isinstance(x, Op)]
    result = floating(common_dtype(given)) if dtype is None else dtype
    wide = working(result) if is_float(result) else result
    parameters = [
        operand(promoted(x, wide))
        if isinstance(x, Op)
        else constant_beside(what, x, wide, [like, *ops])
        for x in given
    ]
    if at := called_from(__name__):
        check_flags(what, parameters, at, like.axes)
    joint = joint_axes(what, [like, *parameters])[0]
    order = like.axes | joint
    return Axes([joint[joint.index(axis)] for axis in order]), parameters, result


def _checked(
    what: str, draws: Op, rule: str, test: Callable[..., Any], *parameters: tuple[Operand, Op]
) -> Op:
    """`draws`, for parameters that pass `test`. Each comes as it was given, and as an op.

    Numbers and arrays are checked now. Each call checks ops, and arrays that lie on different axes.
    """
    given, ops = zip(*parameters, strict=True)
    arrays = [numeric_array(x) for x in given if not isinstance(x, Op)]
    if len(arrays) < len(given) or len({x.axes for x in ops if x.axes}) > 1:
        return Require(draws, is_true(test(*ops)), Failure(ValueError, f"{what}: {rule}"))
    if not np.all(test(*arrays)):
        raise ValueError(report(f"{what}: {rule}"))
    return draws


def _is_positive(x: Any) -> Any:
    return (x > 0) & (x < math.inf)


def normal(
    axes: AxesLike, loc: Operand = 0.0, scale: Operand = 1.0, *, dtype: DTypeLike | None = None
) -> Op:
    """Gaussian draws with mean `loc` and standard deviation `scale`."""
    axes, (mean, spread), dtype = _parameters(
        "normal", axes, (loc, scale), _float_dtype("normal", dtype)
    )
    draws = converted(permuted(Random("normal", axes, mean.dtype) * spread + mean, axes), dtype)
    rule = "scale must not be negative or NaN"
    return _checked("normal", draws, rule, lambda x: x >= 0, (scale, spread))


def uniform(
    axes: AxesLike, low: Operand = 0.0, high: Operand = 1.0, *, dtype: DTypeLike | None = None
) -> Op:
    """Draws spread evenly from `low` up to but without `high`. Equal ends give that number."""
    axes, (least, most), dtype = _parameters(
        "uniform", axes, (low, high), _float_dtype("uniform", dtype)
    )
    with needs_floats():  # or some draws would be rounded up to `high`
        draws = permuted(Random("uniform", axes, least.dtype) * (most - least) + least, axes)
        draws = rounded_within(draws, least, most, dtype)

    def is_range(low: Any, high: Any) -> Any:
        return (low <= high) & (low > -math.inf) & (high < math.inf)

    rule = "low and high must be finite, and low must not be above high"
    return _checked("uniform", draws, rule, is_range, (low, least), (high, most))


def bernoulli(axes: AxesLike, p: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """1 with the chance `p`, and otherwise 0; as floats, unless `dtype` says otherwise."""
    axes, (chance,), own = _parameters("bernoulli", axes, [p])
    draws = apply("less", Random("uniform", axes, chance.dtype), chance)
    draws, rule = _in_dtype(converted(permuted(draws, axes), own), dtype), "p must be from 0 to 1"
    return _checked("bernoulli", draws, rule, lambda p: (p >= 0) & (p <= 1), (p, chance))


def randint(
    axes: AxesLike, low: Operand, high: Operand | None = None, *, dtype: DTypeLike | None = None
) -> Op:
    """Whole numbers from `low` up to but without `high`: int32, unless the bounds need int64.

    Given one bound, it counts from 0 to that. Each has its chance to within 2⁻⁵³.
    """
    bounds = (0, low) if high is None else (low, high)
    kinds = [x.dtype if isinstance(x, Op) else numeric_array(x).dtype for x in bounds]
    if any(map(is_float, kinds)):
        raise ValueError(report("randint: the bounds must be whole numbers"))
    own = common_dtype([filled(0, INT32), *bounds], widen=True)
    axes, (low, high), _ = _parameters("randint", axes, bounds, INT64)
    count = converted(high, FLOAT64) - converted(low, FLOAT64)
    steps = converted(floor(Random("uniform", axes, FLOAT64) * count), INT64)
    draws = permuted(minimum(low + steps, high - 1), axes)
    if dtype is not None:
        own = as_dtype(dtype)
        least = int(np.iinfo(own).min) if own.kind in "iu" else -largest_whole(own) * is_float(own)

        def fits(low: Any, high: Any) -> Any:
            return (low >= least) & (high - 1 <= min(largest_whole(own), 2**63 - 1))

        rule = f"{own} must hold all numbers from low to high"
        draws = _checked("randint", draws, rule, fits, *zip(bounds, (low, high), strict=True))
    draws = declared(draws, own)
    ends = zip(bounds, (low, high), strict=True)
    return _checked("randint", draws, "low must be below high", operator.lt, *ends)


def _as_positions(what: str, draws: Op, axis: Axis, dtype: DTypeLike | None) -> Op:
    if dtype is None or largest_whole(as_dtype(dtype)) >= largest_whole(INT32):
        return _in_dtype(draws, dtype)
    fits = apply("less_equal", Size(Axes(axis), INT64) - 1, largest_whole(as_dtype(dtype)))
    problem = f"{what}: {as_dtype(dtype)} cannot hold the positions of axis {axis.label!r}"
    return Require(_in_dtype(draws, dtype), fits, Failure(ValueError, problem))


def categorical(logits: Operand, axis: AxisLike, *, dtype: DTypeLike | None = None) -> Op:
    """An int32 position along `axis`, drawn with the chances `softmax(logits, over=axis)`.

    The call raises `ValueError` if a logit is NaN, or all along `axis` are −inf.
    """
    logits = widened(logits)
    axis = own_axis("categorical", logits, axis)
    draws = maximum(Random("uniform", logits.axes, logits.dtype), np.finfo(logits.dtype).tiny)
    peak = reduced("maximum", logits, logits.axes - axis)  # or large logits would round the noise
    scores = where(apply("equal", logits, peak), 0, logits - peak) - log(-log(draws))
    problem = f"categorical: the logits along axis {axis.label!r} hold a NaN, or are all −inf"
    remedy = "Leave each draw a class that is not masked. check_nans=True finds where a NaN arose."
    chosen = argmax(permuted(scores, logits.axes), over=axis)
    chosen = _as_positions("categorical", chosen, axis, dtype)
    return Require(chosen, apply("greater", peak, -math.inf), Failure(ValueError, problem, remedy))


def permutation(axis: Axis, *, dtype: DTypeLike | None = None) -> Op:
    """The positions of `axis`, in int32, in a random order."""
    axis = one_axis("permutation", axis)
    order = argsort(Random("uniform", Axes(axis), FLOAT64), axis)
    return _as_positions("permutation", order, axis, dtype)


def gamma(axes: AxesLike, concentration: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """Draws from the gamma distribution of scale 1, with a pathwise derivative."""
    axes, (a,), dtype = _parameters("gamma", axes, [concentration], _float_dtype("gamma", dtype))
    draws = converted(maximum(exp(_log_gamma(axes, a)), _tiny(dtype)), dtype)
    rule = "concentration must be positive and finite"
    return _checked("gamma", draws, rule, _is_positive, (concentration, a))


def beta(axes: AxesLike, a: Operand, b: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """Draws from the beta distribution, with pathwise derivatives."""
    axes, (first, second), dtype = _parameters("beta", axes, (a, b), _float_dtype("beta", dtype))
    draws = sigmoid(_log_gamma(axes, first) - _log_gamma(axes, second))
    draws = converted(clip(draws, _tiny(dtype), 1 - 1 / largest_whole(dtype)), dtype)
    draws = _checked("beta", draws, "a must be positive and finite", _is_positive, (a, first))
    return _checked("beta", draws, "b must be positive and finite", _is_positive, (b, second))


def poisson(axes: AxesLike, rate: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """Counts of events that come at `rate`, which is at most 10⁹; by default in int32."""
    axes, (mean,), _ = _parameters("poisson", axes, [rate], FLOAT64)

    def is_rate(x: Any) -> Any:
        return (x >= 0) & (x <= _LARGEST_COUNT)

    draws = counts.poisson(axes, where(is_rate(mean), StopGradient(mean), 0))
    draws = _as_counts("poisson", draws, dtype)
    return _checked("poisson", draws, "rate must be from 0 to 1e9", is_rate, (rate, mean))


def binomial(axes: AxesLike, n: Operand, p: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """Successes in `n` trials, at most 10⁹, that each have the chance `p`; by default in int32."""
    axes, (trials, chance), _ = _parameters("binomial", axes, (n, p), FLOAT64)

    def is_count(x: Any) -> Any:
        return (x >= 0) & (x <= _LARGEST_COUNT) & (x % 1 == 0)

    def is_chance(x: Any) -> Any:
        return (x >= 0) & (x <= 1)

    safe = (where(ok(x), StopGradient(x), 0) for ok, x in ((is_count, trials), (is_chance, chance)))
    draws = _as_counts("binomial", counts.binomial(axes, *safe), dtype)
    draws = _checked("binomial", draws, "n must be whole, from 0 to 1e9", is_count, (n, trials))
    return _checked("binomial", draws, "p must be from 0 to 1", is_chance, (p, chance))


def _as_counts(what: str, draws: Op, dtype: DTypeLike | None) -> Op:
    own = as_dtype(dtype, INT32)
    if is_float(own) or largest_whole(own) >= largest_whole(INT32):
        return declared(draws, own)
    failure = Failure(ValueError, f"{what}: {own} cannot hold a draw", "Ask for a wider dtype.")
    return Require(declared(draws, own), apply("less_equal", draws, largest_whole(own)), failure)


def _tiny(dtype: np.dtype) -> float:
    return float(np.finfo(np.float32 if dtype.name == "bfloat16" else dtype).tiny)


def _any(truth: Op) -> Op:
    return reduced("maximum", truth, Axes())


def _log_gamma(axes: Axes, concentration: Op) -> Op:
    """In float64, by Marsaglia and Tsang's method for one more, which a uniform draw takes back."""
    a = promoted(concentration, FLOAT64)
    fixed = StopGradient(a)
    is_valid = apply("greater", fixed, 0) & apply("less", fixed, math.inf)
    d = where(is_valid, fixed, 1) + 2 / 3

    def attempt(cube: Op) -> Op:
        x, u = Random("normal", axes, FLOAT64), Random("uniform", axes, FLOAT64)
        root = 1 + x / sqrt(9 * d)
        new = root * root * root
        is_accepted = log(u) < 0.5 * x * x + d * (1 - new + log(new))
        return where(cube, cube, where(is_accepted, new, 0))

    cube = while_loop(lambda x: _any(apply("equal", x, 0)), attempt, filled(0, FLOAT64, axes))
    value = log(d * cube) + log(1 - Random("uniform", axes, FLOAT64)) / fixed
    value = permuted(where(is_valid, value, math.nan), axes)
    return CustomGradient(value, [a], lambda op, g: [masked_multiply(g, _slope(a, op))], "gamma")


def _slope(a: Op, log_z: Op) -> Op:
    """How log z moves with the concentration while its quantile stays."""
    is_large = apply("greater", a, _NEARLY_NORMAL)
    root = sqrt(a)
    w = 3 * root * (exp((log_z - log(a)) / 3) - 1) + 1 / (3 * root)  # as a normal draw
    far = (1 + w / (2 * root) - w * (w * w - 7) / (72 * a * root)) / exp(log_z)

    a, log_z = where(is_large, 1, a), permuted(where(is_large, 0, log_z), log_z.axes)

    def next_term(state: Sequence[Op]) -> list[Op]:
        shifted, term, gap, total = state
        total = total + term * gap
        return [shifted + 1, term * exp(log_z) / (shifted + 1), gap + 1 / (shifted + 1), total]

    def is_unfinished(state: Sequence[Op]) -> Op:
        _, term, _, total = state
        return _any(apply("greater", term, 1e-17 * absolute(total)))

    starts = a, 1 / a, digamma(a + 1) - log_z, filled(0, FLOAT64)
    state = [permuted(x, log_z.axes) for x in starts]
    return where(is_large, far, while_loop(is_unfinished, next_term, state, _MOST_TERMS)[-1])
