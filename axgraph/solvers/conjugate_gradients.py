"""`cg`: a symmetric positive definite system, given as a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike
from axgraph.graph.floats import unchecked
from axgraph.ops.windows import whole
from axgraph.solvers.implicit import Closure, solution
from axgraph.solvers.states import Packing, as_ops, batch_and_dtype, tolerance, widest_result

_STEPS_AN_UNKNOWN = 10


@unchecked
def cg(
    operator: Callable[[Any], Any],
    b: Any,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    batch: AxesLike = (),
    check: bool = True,
) -> Any:
    """The x for which `operator(x)` is `b`, by conjugate gradients.

    `operator` is linear, symmetric and positive definite, and its result has the axes of `b`.
    The steps end when the residual's norm is `tol` of that of `b`: by default 10⁻⁵ in float32, and
    10⁻¹⁰ in float64. `max_steps` is by default ten for each unknown. Derivatives are implicit.
    """
    b = as_ops("cg", b)
    first = widest_result("cg", operator, b)
    state = Packing("cg", b, *batch_and_dtype("cg", batch, b, first), wider=first)
    tol = tolerance("cg", "tol", tol, 1e-10 if state.dtype == np.float64 else 1e-5)
    right = state.packed(b)
    times = Closure(lambda x: state.packed(operator(state.unpacked(x))), right)
    limit: Any = _STEPS_AN_UNKNOWN * ng.tensor_size(right, state.line)
    limit = limit if max_steps is None else whole("cg", "max_steps", max_steps, 0)
    failure = (
        "cg: the residual is not small enough",
        "Raise max_steps, or check that the operator is symmetric and positive.",
    )

    def solved(right: ng.Op) -> ng.Op:
        found, is_solved = _iterated(times, right, state, tol, limit)
        residual = Closure(lambda x: times(x) - right, right)
        return solution(
            found, is_solved, residual, lambda _, g: solved(g), failure if check else None
        )

    return state.unpacked(solved(right))


def _iterated(
    times: Closure, right: ng.Op, state: Packing, tol: float, limit: Any
) -> tuple[ng.Op, ng.Op]:
    """It works on a right side of norm 1, so that no square overflows or underflows."""
    scale = state.norm(right)
    first = right / ng.where(scale, scale, 1)

    def goes_on(now: Sequence[ng.Op]) -> ng.Op:
        *_, square, steps = now
        return (square > tol**2) & (steps < limit)

    def step(now: Sequence[ng.Op]) -> tuple[ng.Op, ...]:
        x, residual, direction, square, steps = now
        image = times(direction)
        length = square / state.total(direction * image)
        residual = residual - length * image
        new = state.total(ng.square(residual))
        return x + length * direction, residual, residual + new / square * direction, new, steps + 1

    start = (
        ng.zeros_like(first),
        first,
        first,
        state.total(ng.square(first)),
        state.each(0, np.int32),
    )
    x, _, _, square, _ = ng.while_loop(goes_on, step, start)
    return x * scale, square <= tol**2
