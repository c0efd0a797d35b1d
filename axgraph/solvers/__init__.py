"""Differential equations, roots, fixed points and linear systems, solved within the graph.

A state is an op, or nested tuples, lists and dicts of them. The function may use any op from
outside, and derivatives reach those. Along the axes in `batch`, each problem takes its own steps.
One that fails makes the call raise `RuntimeError`, which names its position; with `check=False`,
it alone gives NaN.
"""

from axgraph.solvers.anderson import fixed_point
from axgraph.solvers.conjugate_gradients import cg
from axgraph.solvers.newton import root
from axgraph.solvers.ode import odeint

__all__ = ["cg", "fixed_point", "odeint", "root"]
