"""`minimize`: SciPy's minimisers on a graph's variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.extras import require
from axgraph.optimizers.groups import chosen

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
            SciPy's vector holds them in the order in which they were made, each row-major.
        options: The method's, such as `maxiter`; and `bounds`, `constraints`, `callback` and `tol`.
    """
    optimize = require("scipy.optimize", "science", "minimize")
    weights = sorted(chosen(loss, variables), key=lambda op: op.serial)
    if not weights:
        raise ValueError(report("minimize: the loss depends on no variable to update"))
    if not isinstance(feeds, Mapping | None):
        raise ValueError(report(f"minimize: feeds must be a dict by op, not {type(feeds)}"))
    feeds, starts = feeds or {}, [transformer.get_value(w) for w in weights]
    cuts = np.cumsum([start.size for start in starts])[:-1]

    def parts(vector: np.ndarray) -> list[np.ndarray]:
        return [
            x.reshape(start.shape) for x, start in zip(np.split(vector, cuts), starts, strict=True)
        ]

    def function_of(results: list[ng.Op], *more: ng.Op) -> Callable[..., np.ndarray]:
        run = transformer.computation(results, *feeds, *weights, *more)
        return lambda *vectors: _joined(
            run(*feeds.values(), *(x for v in vectors for x in parts(v)))
        )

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
        slope = sum(ng.sum(g * v, out_axes=()) for g, v in zip(gradients, directions, strict=True))
        times = function_of(ng.deriv(slope, weights), *directions)
        if kind in _WITH_PRODUCTS:
            given["hessp"] = times
        else:
            given["hess"] = lambda x: np.array([times(x, unit) for unit in np.eye(x.size)])

    final = starts
    try:
        result = optimize.minimize(
            objective,
            _joined(starts),
            method=method,
            jac=bool(gradients) or None,
            options=options,
            **given,
        )
        final = parts(result.x)
    finally:
        for weight, value in zip(weights, final, strict=True):
            transformer.set_value(weight, value)
    return result


def _joined(arrays: Any) -> np.ndarray:
    return np.concatenate([np.asarray(x, np.float64).ravel() for x in arrays])
