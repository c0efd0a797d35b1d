"""`odeint` against SciPy, and its derivatives against finite differences."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import axgraph as ng
from axgraph.solvers import odeint
from axgraph.transformers import allocate_transformer


def van_der_pol(t, y, mu):
    return y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]


def robertson(t, y, rate):
    a, b, c = rate * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
    return b - a, a - b - c, c


def forced(t, y, rate):
    return (rate * (t * t / (1 + t * t) - y[0]),)


PROBLEMS = {  # the method, the start, the parameters, and the times
    "van der Pol": (van_der_pol, "dopri5", (2.0, 0.0), [0.1, 1, 5], np.linspace(0, 12, 7)),
    "stiff van der Pol": (van_der_pol, "stiff", (2.0, 0.0), [3, 100, 1000], [0, 1, 70, 100]),
    "Robertson": (robertson, "stiff", (1.0, 0.0, 0.0), [0.04, 0.5], [0, 0.4, 40, 4e3, 4e5]),
    "forced": (forced, "stiff", (1.0,), [1, 1e4], [0, 0.01, 1, 3]),
    "backwards": (forced, "dopri5", (1.0,), [-1, 0.5], [3, 3, 2.5, 0]),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_against_scipy(name):
    f, method, start, parameters, moments = PROBLEMS[name]
    p, times = ng.placeholder({"B": None}, np.float64), ng.placeholder({"T": None}, np.float64)
    options = {"method": method, "rtol": 1e-8, "atol": 1e-12, "batch": "B", "max_steps": 50_000}
    ys = odeint(lambda t, y: f(t, y, p), start, times, **options)
    found = np.array(allocate_transformer("cpu").computation(ys, p, times)(parameters, moments))
    for k, value in enumerate(parameters):
        span, tight = (moments[0], moments[-1]), {"rtol": 1e-11, "atol": 1e-14}
        theirs = solve_ivp(f, span, start, "LSODA", dense_output=True, args=(value,), **tight)
        np.testing.assert_allclose(found[..., k], theirs.sol(moments), 2e-5, 1e-10)


@pytest.mark.parametrize("method", ["dopri5", "stiff"])
def test_first_and_second_derivatives_at_irregular_times(method):
    rng = np.random.default_rng(0)
    mu, start = ng.placeholder({"N": 3}, np.float64), ng.placeholder({"N": 3}, np.float64)
    times = ng.placeholder({"N": 3, "T": 4}, np.float64)

    def field(t, y):
        slopes = van_der_pol(t, (y["x"], y["v"]), mu)
        return {"v": slopes[1] + ng.sin(t), "x": slopes[0]}

    tight = {"rtol": 1e-10, "atol": 1e-12, "batch": "N"}
    y = odeint(field, {"x": start, "v": 0.5}, times, method=method, **tight)
    loss, ops = ng.sum(ng.sin(y["x"]) * y["v"], out_axes=()), [mu, start, times]
    slopes = ng.deriv(loss, ops)
    curvature = ng.deriv(ng.sum(slopes[0], "N"), mu)
    run = allocate_transformer("cpu").computation([loss, *slopes, curvature], *ops)
    values = [rng.uniform(0.5, 2, 3), rng.normal(size=3), rng.uniform(0.1, 1, (3, 4)).cumsum(1)]
    _, *found, second = run(*values)
    for k, slope in enumerate(found):
        direction = rng.normal(size=slope.shape) if k else np.ones(3)
        above, below = (
            run(*values[:k], values[k] + step * direction, *values[k + 1 :])
            for step in (1e-4, -1e-4)
        )
        assert (slope * direction).sum() == pytest.approx((above[0] - below[0]) / 2e-4, 1e-4)
        if not k:
            np.testing.assert_allclose(second, (above[1] - below[1]) / 2e-4, 1e-3, 1e-5)


def test_a_field_in_float32_on_every_transformer(exact_factory):
    rates = ng.placeholder({"H": 2, "W": 3})
    y = odeint(lambda t, y: -rates * y, 1, ng.linspace(ng.make_axis(5, "T"), 0, 2), rtol=1e-5)
    value = np.arange(6).reshape(2, 3) / 3
    expected = np.exp(-value * np.linspace(0, 2, 5)[:, None, None])
    assert y.dtype == np.float32 and y.axes.names == ("T", "H", "W")
    np.testing.assert_allclose(exact_factory().computation(y, rates)(value), expected, 1e-4)


def test_a_problem_that_blows_up():
    start, times = ng.placeholder({"N": 3}, np.float64), ng.constant([0, 0.5, 2], {"T": 3})
    transformer, values = allocate_transformer("cpu"), [0.1, 1, -1]

    def solved(**options):
        y = odeint(lambda t, y: y * y, start, times, batch="N", **options)
        return transformer.computation(y, start)(values)

    with pytest.raises(RuntimeError, match=r"(?s)test_odeint.*N=1"):
        solved()
    expected = [values, [0.1 / 0.95, 2, -1 / 1.5], [0.125, np.nan, -1 / 3]]
    np.testing.assert_allclose(solved(check=False), expected, 1e-4)


def test_bad_input():
    times = ng.placeholder({"T": 3})
    with pytest.raises(ValueError, match="rise or fall"):
        ng.evaluate(odeint(lambda t, y: -y, 1, times), {times: [0, 2, 1]})
    with pytest.raises(ValueError, match="not built like the state"):
        odeint(lambda t, y: y[0], (1, 2), times)
    with pytest.raises(ValueError, match="dopri5"):
        odeint(lambda t, y: y, 1, times, method="rk45")
    with pytest.raises(ng.AxisError, match="batch="):
        odeint(lambda t, y: y, 1, ng.placeholder({"N": 2, "T": 3}))


def test_axes_and_complex_numbers_spread_through_the_state():
    rates = np.array([1j, -2])
    rate, times = ng.constant(rates, {"p": 2}), ng.constant([0, 1], {"T": 2}, np.float64)
    *_, last = odeint(lambda t, y: (rate * y[0], y[0], y[1]), (1, 0, 0), times)
    np.testing.assert_allclose(ng.evaluate(last[-1]), (np.expm1(rates) - rates) / rates**2, 1e-5)


@pytest.mark.parametrize("method", ["dopri5", "stiff"])
def test_the_derivative_at_an_equilibrium(method):
    start = ng.constant(1, dtype=np.float64)
    y = odeint(lambda t, y: 3 * y * (1 - y), start, [0, 3], method=method)
    assert ng.evaluate(ng.deriv(y[-1], start)) == pytest.approx(np.exp(-9), 1e-4)
