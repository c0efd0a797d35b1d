"""`root`: Newton's method with a line search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike
from axgraph.errors import AxisError, report
from axgraph.graph.floats import unchecked
from axgraph.ops.windows import whole
from axgraph.solvers.implicit import Closure, solution
from axgraph.solvers.states import Packing, as_ops, batch_and_dtype, tolerance

_LEAST_GAIN = 1e-4  # of what the slope promises
_MOST_HALVINGS = 100


@unchecked
def root(
    f: Callable[[Any], Any],
    x0: Any,
    *,
    tol: float | None = None,
    max_steps: int = 100,
    batch: AxesLike = (),
    check: bool = True,
) -> Any:
    """An x at which `f(x)` is 0, by Newton's method from `x0`, with a line search.

    `f` gives as many numbers as it takes, on any axes. The last step is one that moves no element
    by more than `tol · (1 + |x|)`. By default `tol` is the square root of the dtype's precision, so
    that a simple root is then exact. Derivatives are implicit, and right at every order.
    """
    x0 = as_ops("root", x0)
    first = as_ops("root", f(x0))
    shared = batch_and_dtype("root", batch, x0, first)
    state, equations = Packing("root", x0, *shared), Packing("root", first, *shared)
    tol = tolerance("root", "tol", tol, float(np.finfo(state.dtype).eps) ** 0.5)
    start = state.packed(x0)
    counts = [(x.axes - state.batch).size for x in (start, equations.packed(first))]
    if None not in counts and counts[0] != counts[1]:
        problem = f"root: f gives {counts[1]} numbers for {counts[0]} unknowns"
        remedy = "Name the axes of separate problems in batch=; least_squares takes any number."
        raise AxisError(report(problem, remedy=remedy))
    newton = _Newton(
        Closure(lambda x: equations.packed(f(state.unpacked(x))), start), state, equations, tol
    )
    found, is_solved = newton.iterated(start, whole("root", "max_steps", max_steps, 0))
    failure = "root: Newton's method did not converge", "Start nearer, or raise max_steps or tol."
    return state.unpacked(
        solution(found, is_solved, newton.f, newton.multiplier, failure if check else None)
    )


class _Newton:
    def __init__(self, f: Closure, state: Packing, equations: Packing, tol: float) -> None:
        self.f, self._state, self._equations, self._tol = f, state, equations, tol

    def _linearized(self, x: ng.Op) -> tuple[ng.Op, ng.Op]:
        value = self.f(copy := 1 * x)
        return value, ng.jacobian(value, copy, self._state.batch)

    def multiplier(self, x: ng.Op, error: ng.Op) -> ng.Op:
        axes = self._state.line, self._equations.line
        return ng.linalg.solve(self._linearized(x)[1], error, axes, check=False)

    def iterated(self, start: ng.Op, limit: int) -> tuple[ng.Op, ng.Op]:
        state = self._state

        def goes_on(now: Sequence[ng.Op]) -> ng.Op:
            _, is_solved, is_stuck, steps = now
            return ~is_solved & ~is_stuck & (steps < limit)

        def step(now: Sequence[ng.Op]) -> tuple[ng.Op, ...]:
            return *self._step(now[0]), now[-1] + 1

        no = state.each(0, bool)
        x, is_solved, _, _ = ng.while_loop(goes_on, step, (start, no, no, state.each(0, np.int32)))
        return x, is_solved

    def _step(self, x: ng.Op) -> tuple[ng.Op, ng.Op, ng.Op]:
        """The next point; whether it is a root; and whether no step lowers the residual."""
        state, equations = self._state, self._equations
        value, slopes = self._linearized(x)
        size = equations.norm(value)
        newton = -ng.linalg.solve(slopes, value, (equations.line, state.line), check=False)
        is_regular = ng.isfinite(state.total(abs(newton)))
        # At a singular matrix it goes downhill, as far as is best for the linear model.
        downhill = -equations.total(slopes * value)
        length = ng.square(state.norm(downhill) / equations.norm(state.total(slopes * downhill)))
        direction = ng.where(size == 0, 0, ng.where(is_regular, newton, length * downhill))
        is_small = state.largest(direction / (1 + abs(x))) <= self._tol
        is_solved = (size == 0) | (
            is_regular & is_small & ng.isfinite(state.total(equations.total(abs(slopes))))
        )

        def is_too_long(share: ng.Op) -> ng.Op:
            gains = equations.norm(self.f(x + share * direction)) < size * (1 - _LEAST_GAIN * share)
            return ~gains & ~is_solved & (share > 2.0**-_MOST_HALVINGS)

        share = ng.while_loop(is_too_long, lambda share: share / 2, state.each(1))
        is_stuck = share <= 2.0**-_MOST_HALVINGS
        new = ng.where(is_stuck, x, x + share * direction)
        return new, ng.cast(is_solved, bool), ng.cast(is_stuck, bool)
