"""Special functions against mpmath, in units of the last place, over their whole ranges."""

import mpmath
import numpy as np
import pytest
import scipy.special

import axgraph as ng
from axgraph.transformers import allocate_transformer


def both_signs(x):
    return np.concatenate([x, -x])


def spread(low, high, dtype):
    """Evenly in the logarithm and evenly in the value."""
    rng = np.random.default_rng(0)
    low, high = max(low, np.finfo(dtype).tiny * 1e3), min(high, float(np.finfo(dtype).max) / 1e3)
    return np.concatenate(
        [np.exp(rng.uniform(np.log(low), np.log(high), 150)), rng.uniform(low, min(high, 12), 150)]
    )


def toward_one(dtype):
    return both_signs(
        np.concatenate([spread(1e-30, 1, dtype), 1 - spread(np.finfo(dtype).eps, 0.5, dtype)])
    )


def log_ndtr(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


def largest(dtype, single, double):
    return single if dtype == np.float32 else double


# The function, its arguments, and the error that docs/science.md states.
FUNCTIONS = {
    "tan": (mpmath.tan, lambda t: both_signs(spread(1e-30, 1e9, t)), 4),
    "arctan": (mpmath.atan, lambda t: both_signs(spread(0, np.inf, t)), 3),
    "arcsin": (mpmath.asin, toward_one, 4),
    "arccos": (mpmath.acos, toward_one, 4),
    "sinh": (mpmath.sinh, lambda t: both_signs(spread(1e-30, largest(t, 89.4, 710.4), t)), 4),
    "cosh": (mpmath.cosh, lambda t: both_signs(spread(1e-30, largest(t, 89.4, 710.4), t)), 4),
    "arctanh": (mpmath.atanh, toward_one, 4),
    "erfc": (mpmath.erfc, lambda t: both_signs(spread(1e-9, largest(t, 9, 26), t)), 6),
    "erfinv": (mpmath.erfinv, toward_one, 4),
    "log_ndtr": (
        log_ndtr,
        lambda t: np.r_[spread(1e-9, largest(t, 12, 37), t), -spread(1e-9, 1e15, t)],
        8,
    ),
    "lgamma": (mpmath.loggamma, lambda t: spread(0, 1e30, t), 6),
    "digamma": (mpmath.digamma, lambda t: spread(1e-30, 1e30, t), 6),
    "log_sigmoid": (
        lambda x: -mpmath.log1p(mpmath.exp(-x)),
        lambda t: both_signs(spread(1e-9, 80, t)),
        4,
    ),
    "rsqrt": (lambda x: 1 / mpmath.sqrt(x), lambda t: spread(0, np.inf, t), 2),
}


def computed(name, *values):
    inputs = [ng.placeholder({"F": None}, x.dtype) for x in values]
    return allocate_transformer("cpu").computation(getattr(ng, name)(*inputs), *inputs)(*values)


def ulps(actual, x, function, least=0):
    with mpmath.workdps(40):
        exact = [mpmath.re(function(mpmath.mpf(float(v)))) for v in x]
        units = np.spacing(np.maximum(np.abs(np.array(exact, float)), least).astype(x.dtype))
        return np.array(
            [abs(float(a) - e) / float(u) for a, e, u in zip(actual, exact, units, strict=True)],
            float,
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype):
    function, arguments, bound = FUNCTIONS[name]
    x = arguments(dtype).astype(dtype)
    errors = ulps(computed(name, x), x, function)
    assert errors.max() <= bound, f"{errors.max():.1f} ulps at {x[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_below_zero_the_error_is_absolute_near_the_roots(name, dtype):
    x = -spread(1e-20, 1e4, dtype).astype(dtype)
    x = x[x % 1 != 0]
    assert ulps(computed(name, x), x, FUNCTIONS[name][0], least=4).max() <= 6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*sorted(FUNCTIONS.keys() - {"log_sigmoid", "rsqrt"}), "arctan2"])
def test_ends_poles_and_nan(name, dtype):
    x = np.array([0, -0.0, 1, -1, 2, -2, np.inf, -np.inf, np.nan], dtype)
    values = [grid.ravel() for grid in np.meshgrid(x, x)] if name == "arctan2" else [x]
    reference = getattr(np, name, None) or getattr(scipy.special, name.replace("lgamma", "gammaln"))
    with np.errstate(all="ignore"):
        expected = reference(*values)
    if name == "lgamma":
        expected[x == -np.inf] = np.inf  # as in C and PyTorch
    np.testing.assert_allclose(computed(name, *values), expected, 1e-6)


def test_derivatives_of_the_gamma_functions_near_and_below_zero():
    x = ng.placeholder({"F": None}, np.float64)
    slopes = [ng.lgamma(x)]
    for _ in range(3):
        slopes.append(ng.deriv(slopes[-1], x, ng.ones_like(x)))
    values = np.array([1e-3, 0.3, 1.5, 40, -0.25, -7.6])
    found = allocate_transformer("cpu").computation(slopes[1:], x)(values)
    for order, ours in enumerate(found):
        np.testing.assert_allclose(ours, [float(mpmath.psi(order, v)) for v in values], 1e-12)


def test_masks_and_infinite_sums(exact_factory):
    x = ng.placeholder({"F": 4})
    results = [ng.isfinite(x), ng.isinf(x), ng.logaddexp(x, x), ng.logcumsumexp(x, "F")]
    found = exact_factory().computation(results, x)([-np.inf, 1000, np.inf, np.nan])
    expected = [
        [0, 1, 0, 0],
        [1, 0, 1, 0],
        [-np.inf, 1000 + np.log(2), np.inf, np.nan],
        [-np.inf, 1000, np.inf, np.nan],
    ]
    np.testing.assert_allclose(found, expected, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gelu_is_right_to_a_rounding_of_its_argument(dtype):
    x = both_signs(spread(1e-9, 40, dtype)).astype(dtype)
    with mpmath.workdps(40):
        exact = np.array([float(v) * mpmath.ncdf(float(v)) for v in x], float)
    assert np.all(abs(computed("gelu", x) - exact) <= 4 * np.spacing(abs(x)))
