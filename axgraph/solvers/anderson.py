"""`fixed_point`: iteration with Anderson's acceleration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike
from axgraph.graph.floats import unchecked
from axgraph.ops.windows import whole
from axgraph.solvers.implicit import Closure, solution
from axgraph.solvers.states import Packing, as_ops, batch_and_dtype, tolerance, widest_result

_MEMORY = 5  # steps
_ROUNDING = 4  # units of the last place, by which a gap may be wrong


class _Iteration(NamedTuple):
    """`value` is the function's at the last point that was kept, and `gap` how far that moved it.

    Along one more axis, `value_changes` and `gap_changes` have what the last steps did to those.
    `widest` is the largest element of any gap so far.
    """

    candidate: ng.Op
    is_extrapolated: ng.Op
    value: ng.Op
    gap: ng.Op
    value_changes: ng.Op
    gap_changes: ng.Op
    widest: ng.Op
    steps: ng.Op


@unchecked
def fixed_point(
    f: Callable[[Any], Any],
    x0: Any,
    *,
    tol: float | None = None,
    max_steps: int = 1000,
    batch: AxesLike = (),
    check: bool = True,
) -> Any:
    """An x for which `f(x)` is x, by iteration from `x0` with Anderson's acceleration.

    The steps end when `f` moves no element by more than `tol` of the largest: by default 10⁻⁵ in
    float32, and 10⁻¹⁰ in float64. Derivatives are implicit, and right at every order.
    """
    what, x0 = "fixed_point", as_ops("fixed_point", x0)
    first = widest_result(what, f, x0)
    state = Packing(what, x0, *batch_and_dtype(what, batch, x0, first), wider=first)
    tol = tolerance(what, "tol", tol, 1e-10 if state.dtype == np.float64 else 1e-5)
    limit = whole(what, "max_steps", max_steps, 0)
    failure = f"{what}: the iteration did not settle", "Raise max_steps or tol, or use root."

    def solved(function: Callable[[ng.Op], ng.Op], start: ng.Op) -> ng.Op:
        update = Closure(function, start)

        def multiplier(z: ng.Op, error: ng.Op) -> ng.Op:
            """It is another fixed point: λ = error + λ · ∂update/∂z."""
            value = update(copy := 1 * z)
            return solved(lambda weights: error + ng.deriv(value, copy, weights), error)

        found, is_solved = _iterated(update, start, state, tol, limit)
        residual = Closure(lambda x: x - update(x), start)
        return solution(found, is_solved, residual, multiplier, failure if check else None)

    return state.unpacked(solved(lambda x: state.packed(f(state.unpacked(x))), state.packed(x0)))


def _iterated(
    f: Closure, start: ng.Op, state: Packing, tol: float, limit: int
) -> tuple[ng.Op, ng.Op]:
    past, first = ng.make_axis(_MEMORY), f(start)
    floor = tol * state.largest(first)  # for a solution of 0

    def is_solved(now: _Iteration) -> ng.Op:
        """Any gap is small beside an x that has run away. Far from the start, it must shrink."""
        size, gap = state.largest(now.value), state.largest(now.gap)
        has_shrunk = gap + _ROUNDING * float(np.finfo(state.dtype).eps) * size <= now.widest / 2
        is_near = state.largest(now.value - first) <= size / 2
        return (gap <= tol * (size + floor)) & (has_shrunk | is_near) & ng.isfinite(size)

    def goes_on(now: _Iteration) -> ng.Op:
        return ~is_solved(now) & (now.steps < limit) & ng.isfinite(state.largest(now.gap))

    def step(now: _Iteration) -> _Iteration:
        """An extrapolation that does not shrink the gap is dropped, with all that led to it."""
        value = f(now.candidate)
        gap = value - now.candidate
        is_kept = ~now.is_extrapolated | (state.norm(gap) < state.norm(now.gap))
        is_newest = ng.arange(past) == now.steps % _MEMORY
        value_changes, gap_changes = (
            ng.where(is_kept, ng.where(is_newest, new - old, changes), 0)
            for new, old, changes in (
                (value, now.value, now.value_changes),
                (gap, now.gap, now.gap_changes),
            )
        )
        value, gap = ng.where(is_kept, value, now.value), ng.where(is_kept, gap, now.gap)
        weights = _least_squares(gap_changes, gap, past, state)
        candidate = value - ng.sum(weights * value_changes, over=past)
        counts = ng.maximum(now.widest, state.largest(gap)), now.steps + 1
        return _Iteration(
            candidate, ng.cast(is_kept, bool), value, gap, value_changes, gap_changes, *counts
        )

    nothing = ng.constant(0, past + start.axes, state.dtype)
    counts = state.largest(first - start), state.each(1, np.int32)
    begun = _Iteration(first, state.each(0, bool), first, first - start, nothing, nothing, *counts)
    last = ng.while_loop(goes_on, step, begun)
    return last.value, is_solved(last)


def _least_squares(columns: ng.Op, target: ng.Op, past: ng.Axis, state: Packing) -> ng.Op:
    """The weights along `past` that bring the columns nearest to the target."""
    other, norms = ng.make_axis(_MEMORY), state.norm(columns)
    norms = ng.where(norms, norms, 1)
    units = columns / norms
    ridge = 100 * float(np.finfo(state.dtype).eps) * ng.eye(other, past)
    gram = state.total(ng.rename(units, {past: other}) * units) + ridge
    right = ng.rename(state.total(units * target), {past: other})
    weights = ng.linalg.solve(gram, right, (other, past), check=False) / norms
    return ng.where(ng.isfinite(weights), weights, 0)
