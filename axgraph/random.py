"""Random draws from the transformer's generator, fresh at each call and at each step of a loop.

A draw has the `axes` that it is given, and then any others of its parameters. Floats take their
parameters' dtype, unless `dtype` gives another.
"""

from axgraph.ops.distributions import (
    bernoulli,
    beta,
    binomial,
    categorical,
    gamma,
    normal,
    permutation,
    poisson,
    randint,
    uniform,
)

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "gamma",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "uniform",
]
