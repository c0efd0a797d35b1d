"""SciPy's minimisers on a graph."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import minimize
from axgraph.transformers import allocate_transformer


def rosenbrock():
    x, y = (ng.variable((), np.float64, start) for start in (-1.2, 1))
    a = ng.placeholder((), np.float64)
    return x, y, a, (a - x) ** 2 + 100 * (y - x**2) ** 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead", "Newton-CG", "trust-exact"])
def test_the_optimum_stays_in_the_variables(method):
    (x, y, a, loss), transformer = rosenbrock(), allocate_transformer("numpy")
    # At its default tolerance, Newton-CG stops wherever rounding gives it one short step.
    result = minimize(transformer, loss, {a: 2}, method=method, maxiter=2000, tol=1e-10)
    np.testing.assert_allclose(result.x, [2, 4], 1e-6)
    assert [transformer.get_value(x), transformer.get_value(y)] == result.x.tolist()


def test_some_variables_bounds_and_options():
    (x, y, a, loss), transformer = rosenbrock(), allocate_transformer("cpu")
    assert minimize(transformer, loss, {a: 2}, [y], bounds=[(0, 1.25)]).x == 1.25
    assert transformer.get_value(x) == -1.2
    assert minimize(transformer, loss, {a: 2}, maxiter=2).nit == 2


def test_an_error_leaves_the_variables_as_they_were():
    (x, _, a, loss), transformer = rosenbrock(), allocate_transformer("cpu")
    with pytest.raises(ZeroDivisionError):
        minimize(transformer, loss, {a: 2}, callback=lambda _: 1 / 0)
    assert transformer.get_value(x) == -1.2
