"""Roots, fixed points, linear systems and least squares, against SciPy and finite differences."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import axgraph as ng
from axgraph import solvers
from axgraph.optimizers import least_squares
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)
MIXING = rng.normal(size=(3, 3)) / 4


def mixed(z, scale):
    matrix = ng.constant(MIXING, {"j": 3, "i": 3}, np.float64)
    return ng.rename(ng.dot(matrix, z, over="i"), {"j": "i"}) * scale


def by_root(x, scale):
    return solvers.root(lambda z: z - ng.tanh(mixed(z, scale) + x), ng.zeros_like(x), batch="N")


def by_iteration(x, scale):
    return solvers.fixed_point(
        lambda z: ng.tanh(mixed(z, scale) + x), ng.zeros_like(x), tol=1e-13, batch="N"
    )


def by_cg(x, scale):
    def operator(z):
        return z * (1 + x * x) + ng.sum(z, "i") * scale * scale

    return solvers.cg(operator, ng.sin(x), tol=1e-14, batch="N")


def in_scipy(solve, x, scale):
    if solve is by_cg:
        return np.linalg.solve(np.diag(1 + x * x) + scale**2, np.sin(x))
    return scipy.optimize.fsolve(lambda z: z - np.tanh(MIXING @ z * scale + x), 0 * x, xtol=1e-12)


@pytest.mark.parametrize("solve", [by_root, by_iteration, by_cg])
def test_values_and_derivatives_of_every_order(solve):
    x, scale = ng.placeholder({"N": None, "i": 3}, np.float64), ng.placeholder((), np.float64)
    z = solve(x, scale * x[0, 0])  # one of the function's inputs is computed from another
    results = [ng.sum(ng.sin(z), out_axes=())]
    for _ in range(2):
        by_x, by_scale = ng.deriv(results[-1], [x, scale])
        results.append(ng.sum(by_x, out_axes=()) + by_scale)
    moving = ng.jvp(results[0], {x: 1, scale: 1})
    run = allocate_transformer("cpu").computation([z, moving, *results], x, scale)
    value = rng.uniform(-1, 1, (4, 3))
    found, forward, *derivatives = run(value, 0.9)
    np.testing.assert_allclose(found, [in_scipy(solve, row, 0.9 * value[0, 0]) for row in value])
    above, below = (np.array(run(value + step, 0.9 + step)[2:]) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(derivatives[1:], (above - below)[:-1] / 2e-5, 1e-6)
    assert forward == pytest.approx(derivatives[1], 1e-9)


@pytest.mark.parametrize("solve", [by_root, by_iteration, by_cg])
def test_within_a_loop(solve):
    xs, scale = ng.placeholder({"T": 2, "N": 1, "i": 3}, np.float64), ng.placeholder((), np.float64)
    last, _ = ng.scan(lambda z, x: (solve(x + z, scale), None), ng.zeros_like(xs[0]), xs, "T")
    total = ng.sum(last, out_axes=())
    run = allocate_transformer("numpy").computation([total, ng.deriv(total, scale)], xs, scale)
    value = rng.normal(size=(2, 1, 3))
    slope = (run(value, 0.8 + 1e-5)[0] - run(value, 0.8 - 1e-5)[0]) / 2e-5
    assert run(value, 0.8)[1] == pytest.approx(slope, 1e-5)


HARD = {  # the function, a start, and the root
    "overshooting": (lambda x: ng.arctan(x - 1), 30.0, 1),
    "nearly singular": (lambda x: x**3 - 8, 1e-7, 2),
    "leaving the domain": (lambda x: ng.log(x) + 5, 10.0, np.exp(-5)),
    "singular": (lambda x: (x[0] + x[1] - 3, x[0] * x[1] + x[0] ** 2 - 3), (0, 0), (1, 2)),
    "Rosenbrock": (lambda x: (10 * (x[1] - x[0] ** 2), 1 - x[0]), (-1.2, 1), (1, 1)),
    "badly scaled": (
        lambda x: (1e4 * x[0] * x[1] - 1, ng.exp(-x[0]) + ng.exp(-x[1]) - 1.0001),
        (0, 1),
        (1.098159e-5, 9.106146),
    ),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_roots(name):
    f, start, expected = HARD[name]
    with ng.default_dtype(np.float64):
        found = solvers.root(f, start)
    np.testing.assert_allclose(ng.evaluate(found), expected, 1e-6)


@pytest.mark.parametrize(
    "solve",
    [
        lambda c, **options: solvers.root(lambda x: x * x - c, 1, **options),
        lambda c, **options: solvers.fixed_point(lambda x: (x + c / x) / 2, 1.5, **options),
        lambda c, **options: solvers.cg(lambda x: ng.sqrt(c) * x, c, **options),
    ],
    ids=["root", "fixed_point", "cg"],
)
def test_a_problem_without_a_solution(exact_factory, solve):
    c, shared = ng.placeholder({"N": 3}), ng.variable((), initial_value=1)
    transformer = exact_factory()
    with pytest.raises(RuntimeError, match=r"(?s)test_implicit_solvers.*N=2"):
        transformer.computation(solve(c * shared, batch="N"), c)([4, 9, -1])
    x = solve(c * shared, batch="N", check=False)
    found, slope = transformer.computation([x, ng.deriv(ng.sum(x[:2], "N"), shared)], c)([4, 9, -1])
    np.testing.assert_allclose([*found, slope], [2, 3, np.nan, 2.5], 1e-4)


def test_acceleration_settles_what_plain_iteration_barely_does():
    rates = ng.constant([0.999, 0.9, -0.99], {"i": 3}, np.float64)
    found = solvers.fixed_point(lambda x: rates * x + 1, 0, max_steps=30)
    np.testing.assert_allclose(ng.evaluate(found), 1 / (1 - np.array([0.999, 0.9, -0.99])), 1e-6)


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_a_sparse_system_at_any_scale(size):
    line = scipy.sparse.diags_array([-1.0, 2.2, -1.0], offsets=[-1, 0, 1], shape=(20, 20))
    matrix, value = scipy.sparse.kronsum(line, line).tocsr(), rng.normal(size=400) * size
    a, b = ng.sparse(matrix, ("j", "i")), ng.placeholder({"i": 400})
    x = solvers.cg(lambda x: ng.rename(ng.dot(a, x), {"j": "i"}), b)
    expected = scipy.sparse.linalg.spsolve(matrix, value)
    np.testing.assert_allclose(ng.evaluate(x, {b: value}), expected, atol=1e-3 * size)


def test_least_squares():
    t, seen = (ng.placeholder({"t": None}, np.float64) for _ in range(2))
    rate, heights = ng.variable((), np.float64, 1), ng.variable({"k": 2}, np.float64, 1)
    residuals = [heights[0] * ng.exp(-rate * t) + heights[1] - seen, 0.1 * heights]
    times = np.linspace(0, 3, 30)
    readings = 2 * np.exp(-1.5 * times) + rng.normal(size=30) / 20
    transformer = allocate_transformer("cpu")
    ours = least_squares(transformer, residuals, {t: times, seen: readings}, bounds=(0, 9))
    theirs = scipy.optimize.least_squares(
        lambda p: np.r_[p[1] * np.exp(-p[0] * times) + p[2] - readings, 0.1 * p[1:]],
        np.ones(3),
        bounds=(0, 9),
    )
    np.testing.assert_allclose(ours.x, theirs.x, 1e-4, 1e-6)
    np.testing.assert_allclose(ours.jac, theirs.jac, 1e-4, 1e-6)
    assert transformer.get_value(rate) == ours.x[0]


@pytest.mark.parametrize("dtype", [None, np.float64])
def test_derivatives_reach_a_constant(dtype):
    c = ng.constant(4, dtype=dtype)
    for reciprocal in (
        solvers.root(lambda x: c * x - 1, 1),
        solvers.fixed_point(lambda x: x - (c * x - 1) / 8, 1),
        solvers.cg(lambda x: c * x, 1),
    ):
        slope = ng.deriv(reciprocal, c)
        assert ng.evaluate([slope, ng.deriv(slope, c)]) == pytest.approx([-1 / 16, 1 / 32], 1e-4)


def test_a_hermitian_operator_with_a_real_right_side():
    h, b = np.array([[2, 1j], [-1j, 3]]), ng.constant([1, 2], {"i": 2}, np.float64)
    matrix = ng.constant(h, {"j": 2, "i": 2})
    x = solvers.cg(lambda x: ng.rename(ng.dot(matrix, x), {"j": "i"}), b)
    np.testing.assert_allclose(ng.evaluate(x), np.linalg.solve(h, [1, 2]), 1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("f", [lambda x: x + 0.7, lambda x: x + 1 + 0.1 * ng.sin(x)])
def test_an_iteration_that_runs_away_has_not_settled(f, dtype):
    x = solvers.fixed_point(f, ng.constant(0, dtype=dtype), max_steps=200)
    with pytest.raises(RuntimeError, match="did not settle"):
        ng.evaluate(x)
