"""Functions that pass through a NaN or an infinity on purpose do not trip `check_nans`."""

import numpy as np
import pytest

import axgraph as ng
from axgraph import solvers
from axgraph.transformers import allocate_transformer

TIMES, KNOTS = ng.constant([0, 1], {"T": 2}), ng.constant([0, 0, 1], {"k": 3})
FUNCTIONS = {
    "odeint": lambda x: solvers.odeint(lambda t, y: -y, x, TIMES, batch="N"),
    "root": lambda x: solvers.root(lambda z: z + z**3 - x, 0 * x, batch="N"),
    "fixed_point": lambda x: solvers.fixed_point(lambda z: z / 2 + x, 0 * x, batch="N"),
    "cg": lambda x: solvers.cg(lambda z: 2 * z, x, batch="N"),
    "interp": lambda x: ng.interp(x, KNOTS, KNOTS, "k"),
    "poisson": lambda x: x * ng.random.poisson(x.axes, 30 * x),
    "binomial": lambda x: x * ng.random.binomial(x.axes, 100, x),
    "xlogy": lambda x: ng.xlogy(x > 0, x),
    "complex": lambda x: abs(ng.sqrt(x + 1j) / (x + 1j) + ng.exp(1j * x)) + abs(1j * x),
    "angle": lambda x: ng.angle(1j * x),
    "complex power": lambda x: abs((x + 1j) ** (0.5 + x) + ng.sign(1j * x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_results_are_those_without_the_checks(name):
    x = ng.placeholder({"N": 3})
    y = FUNCTIONS[name](x)
    results = [y, ng.deriv(ng.sum(y, out_axes=()), x)]
    checked, plain = (
        allocate_transformer("numpy", check_nans=checks, rng_seed=0).computation(results, x)
        for checks in (True, False)
    )
    for ours, theirs in zip(checked([0, 0.5, 1]), plain([0, 0.5, 1]), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, equal_nan=False)
