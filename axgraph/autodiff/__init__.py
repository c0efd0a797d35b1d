"""Derivatives, built as ordinary ops so that they can be differentiated again."""

from axgraph.autodiff import elementwise, loops, recomputing, special, structural  # noqa: F401 (they hold the rules)
from axgraph.autodiff.deriv import deriv, grad
from axgraph.autodiff.jacobians import hessian, jacobian, jvp

__all__ = ["deriv", "grad", "hessian", "jacobian", "jvp"]
