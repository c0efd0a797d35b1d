"""Random draws from the transformer's generator, fresh at each call and at each step of a loop.

A draw has the `axes` that it is given, and then any others of its parameters. Floats take their
parameters' dtype.
"""

from axgraph.ops.distributions import (
    bernoulli,
    beta,
    categorical,
    gamma,
    normal,
    permutation,
    randint,
    uniform,
)

__all__ = [
    "bernoulli",
    "beta",
    "categorical",
    "gamma",
    "normal",
    "permutation",
    "randint",
    "uniform",
]
