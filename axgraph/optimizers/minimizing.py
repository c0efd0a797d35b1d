"""`minimize` and `least_squares`: SciPy's minimisers on a graph's variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.extras import require
from axgraph.graph.dtypes import is_complex, real_dtype
from axgraph.ops.complex import as_real
from axgraph.optimizers.groups import chosen
from axgraph.support import trees

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_HESSIAN = ("dogleg", "trust-exact")


def minimize(
    transformer: Any,
    loss: ng.Op,
    feeds: Mapping[ng.Op, Any] | None = None,
    variables: Any = None,
    method: str = "L-BFGS-B",
    **options: Any,
) -> Any:
    """Minimise `loss` with `scipy.optimize.minimize`, and return its result. Needs SciPy.

    It starts from the variables' values in `transformer`, and leaves the optimum there; after an
    error they are as before. As for an optimizer, a loss with axes is summed and divided by the
    batch size. Methods that want second derivatives get exact ones.

    Args:
        feeds: `{placeholder: value}`.
        variables: Ops or layers; by default all that `loss` depends on and that are not frozen.
            SciPy's vector holds them in the order in which they were made, each row-major,
            with a complex number as two.
        options: The method's, such as `maxiter`; and `bounds`, `constraints`, `callback` and `tol`.
    """
    optimize = require("scipy.optimize", "science", "minimize")
    problem = _Problem("minimize", transformer, loss, feeds, variables)
    weights, function_of = problem.weights, problem.function_of
    total = ng.sum(loss, out_axes=())
    total = total / ng.batch_size(loss) if loss.axes.batch_axes() else total
    kind = str(method).lower()
    gradients = [] if kind in _WITHOUT_GRADIENT else ng.deriv(total, weights)
    evaluate = function_of([total, *gradients])

    def objective(vector: np.ndarray) -> Any:
        found = evaluate(vector)
        return (found[0], found[1:]) if gradients else found[0]

    given: dict[str, Any] = {
        key: options.pop(key)
        for key in ("bounds", "constraints", "callback", "tol")
        if key in options
    }
    if kind in _WITH_PRODUCTS + _WITH_HESSIAN:
        directions = [ng.placeholder(w.axes, w.dtype) for w in weights]
        pairs = zip(gradients, directions, strict=True)
        slope = sum(ng.sum(as_real(g) * as_real(v), out_axes=()) for g, v in pairs)
        times = function_of(ng.deriv(slope, weights), *directions)
        if kind in _WITH_PRODUCTS:
            given["hessp"] = times
        else:
            given["hess"] = lambda x: np.array([times(x, unit) for unit in np.eye(x.size)])

    jac = bool(gradients) or None
    return problem.solved(
        partial(optimize.minimize, objective, method=method, jac=jac, options=options, **given)
    )


def least_squares(
    transformer: Any,
    residuals: Any,
    feeds: Mapping[ng.Op, Any] | None = None,
    variables: Any = None,
    **options: Any,
) -> Any:
    """Minimise the sum of the squared `residuals` with `scipy.optimize.least_squares`.

    It is as `minimize`, and gives SciPy the exact Jacobian. `residuals` is an op, or nested tuples,
    lists and dicts of them. `options` are SciPy's, such as `bounds`, `loss` and `x_scale`.
    """
    optimize = require("scipy.optimize", "science", "least_squares")
    parts = [as_real(ng.as_op(x)) for x in trees.leaves(residuals)]
    everything = ng.as_op(sum(ng.sum(x, over=x.axes) for x in parts))
    problem = _Problem("least_squares", transformer, everything, feeds, variables)
    blocks = problem.arrays_of([ng.jacobian(x, w) for x in parts for w in problem.weights])

    def jacobian(vector: np.ndarray) -> np.ndarray:
        found = iter(blocks(vector))
        rows = [
            [_in_reals(next(found)).reshape(-1, _in_reals(start).size) for start in problem.starts]
            for _ in parts
        ]
        return np.block(rows).astype(np.float64)

    options = {"jac": jacobian, **options}
    return problem.solved(partial(optimize.least_squares, problem.function_of(parts), **options))


class _Problem:
    """The variables that `result` depends on, as SciPy's one vector."""

    def __init__(
        self, what: str, transformer: Any, result: ng.Op, feeds: Any, variables: Any
    ) -> None:
        self.weights = sorted(chosen(result, variables), key=lambda op: op.serial)
        if not self.weights:
            raise ValueError(report(f"{what}: the loss depends on no variable to update"))
        if not isinstance(feeds, Mapping | None):
            raise ValueError(report(f"{what}: feeds must be a dict by op, not {type(feeds)}"))
        self._transformer, self._feeds = transformer, feeds or {}
        self.starts = [transformer.get_value(w) for w in self.weights]

    def _parts(self, vector: np.ndarray) -> list[np.ndarray]:
        cuts = np.cumsum([_in_reals(start).size for start in self.starts])[:-1]
        return [
            (x.copy().view(np.complex128) if is_complex(start.dtype) else x).reshape(start.shape)
            for x, start in zip(np.split(np.asarray(vector, float), cuts), self.starts, strict=True)
        ]

    def arrays_of(self, results: list[ng.Op], *more: ng.Op) -> Callable[..., Any]:
        """A function of the vector, and of one more for each further set of placeholders."""
        run = self._transformer.computation(results, *self._feeds, *self.weights, *more)
        fed = self._feeds.values()
        return lambda *vectors: run(*fed, *(x for v in vectors for x in self._parts(v)))

    def function_of(self, results: list[ng.Op], *more: ng.Op) -> Callable[..., np.ndarray]:
        arrays = self.arrays_of(results, *more)
        return lambda *vectors: _joined(arrays(*vectors))

    def solved(self, solve: Callable[[np.ndarray], Any]) -> Any:
        """SciPy's result. The variables are left at its optimum, or after an error as they were."""
        final = self.starts
        try:
            result = solve(_joined(self.starts))
            final = self._parts(result.x)
        finally:
            for weight, value in zip(self.weights, final, strict=True):
                self._transformer.set_value(weight, value)
        return result


def _in_reals(array: np.ndarray) -> np.ndarray:
    """Flat, with the two parts of each complex number side by side."""
    return np.ravel(array).view(real_dtype(array.dtype))


def _joined(arrays: Any) -> np.ndarray:
    return np.concatenate([_in_reals(x).astype(np.float64) for x in arrays])
