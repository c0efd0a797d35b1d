"""`odeint`: adaptive steps, and the states at given times between them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike
from axgraph.errors import report
from axgraph.graph.floats import unchecked
from axgraph.graph.matching import axes_error
from axgraph.ops.conversion import Operand
from axgraph.ops.windows import whole
from axgraph.solvers.states import (
    Packing,
    as_ops,
    batch_and_dtype,
    in_dtype,
    required,
    tolerance,
    widest_result,
)
from axgraph.solvers.steppers import METHODS, Field, Method
from axgraph.support import trees

_SAFETY, _MOST_SHRINKING = 0.9, 0.2
_STEPS_AT_REST = 64  # over the whole span, unless that is more than a quarter of `max_steps`


@unchecked
def odeint(
    f: Callable[[ng.Op, Any], Any],
    y0: Any,
    times: Operand,
    *,
    method: str = "dopri5",
    rtol: float = 1e-6,
    atol: float = 1e-8,
    max_steps: int = 4096,
    batch: AxesLike = (),
    check: bool = True,
) -> Any:
    """The states at `times`, if dy/dt is `f(t, y)` and the state is `y0` at the first of them.

    `times` has one axis beside the batch's, which each part of the result gains as its first. They
    may rise or fall. Steps are as long as keeps the error of each within `atol + rtol · |y|`, in
    the mean square, and the times between them are interpolated. `method` is "dopri5", or "stiff"
    for an L-stable method of order 4, which inverts the Jacobian in each step.

    Derivatives are those of the steps that were taken, and reach `y0` and `times` too.
    """
    what = "odeint"
    if method not in METHODS:
        raise ValueError(report(f"{what}: method must be one of {list(METHODS)}, not {method!r}"))
    y0, times = as_ops(what, y0), ng.as_op(times)
    own = times.axes - batch
    if len(own) != 1 or any(own[0] in x.axes for x in trees.leaves(y0)):
        problem = "times must have one axis beside the batch's, which the state does not have"
        raise axes_error(what, problem, [times], "Name the axes of separate problems in batch=.")
    along, start = own[0], times[{own[0]: 0}]
    first = widest_result(what, lambda y: f(start, y), y0)
    state = Packing(what, y0, *batch_and_dtype(what, batch, y0, first, times), wider=first)

    # Time is mirrored where it falls, so that all steps go forwards.
    times = ng.broadcast(in_dtype(times, state.dtype), along + state.batch)
    sign = ng.where(times[-1] < times[0], state.each(-1), 1)
    times = times * sign
    rises = ng.all(ng.diff(times, along) >= 0, over=along) & ng.all(ng.isfinite(times), over=along)
    problem = f"{what}: the times must be finite, and must rise or fall all along {along.label!r}"
    times = required(times, rises, problem, "Sort them.", ValueError)

    def field(t: ng.Op, y: ng.Op) -> ng.Op:
        return sign * state.packed(f(sign * t, state.unpacked(y)))

    limits = tolerance(what, "rtol", rtol), tolerance(what, "atol", atol)
    max_steps = whole(what, "max_steps", max_steps)
    at_rest = ng.stop_gradient(times[-1] - times[0]) / min(_STEPS_AT_REST, max_steps / 4)
    stepper = _Stepper(field, state, METHODS[method], *limits, max_steps, times[-1], at_rest)
    last, found = ng.scan(stepper.to_time, stepper.begun(times[0], state.packed(y0)), times, along)
    if check:
        problem = f"{what}: max_steps={max_steps} did not reach the end, or steps became too short"
        remedy = 'Raise max_steps, or try method="stiff". check=False gives NaN.'
        found = required(found, last.t >= times[-1], problem, remedy)
    return state.unpacked(ng.axes_with_order(found, [along, *state.batch, state.line]))


class _Progress(NamedTuple):
    """The solution has got to `t`, by a step of length `taken` from `before`. Next, try `h`."""

    t: ng.Op
    y: ng.Op
    slope: ng.Op
    taken: ng.Op
    before: ng.Op
    bends: tuple[ng.Op, ...]
    h: ng.Op
    steps: ng.Op


class _Stepper(NamedTuple):
    f: Field
    state: Packing
    method: Method
    rtol: float
    atol: float
    max_steps: int
    end: ng.Op
    longest_at_rest: ng.Op

    def _size(self, x: ng.Op, scale: ng.Op) -> ng.Op:
        """The root mean square of `x`, as a multiple of what is allowed."""
        allowed = ng.maximum(self.atol + self.rtol * scale, np.finfo(self.state.dtype).tiny)
        return ng.stop_gradient(ng.sqrt(ng.mean(ng.square(x / allowed), over=self.state.line)))

    def begun(self, t: ng.Op, y: ng.Op) -> _Progress:
        """The first step is guessed from the slope and from how that changes, as Hairer does."""
        slope, span = self.f(t, y), ng.stop_gradient(self.end - t)
        size, speed = self._size(y, abs(y)), self._size(slope, abs(y))
        trial = ng.where(ng.minimum(size, speed) > 1e-5, 0.01 * size / speed, 1e-6 * span)
        trial = ng.minimum(ng.where(trial > 0, trial, 1e-6 * span), span)
        turn = self._size(self.f(t + trial, y + trial * slope) - slope, abs(y)) / trial
        h = ng.minimum(
            100 * trial, (0.01 / ng.maximum(speed, turn)) ** (1 / self.method.error_order)
        )
        least = 100 * float(np.finfo(self.state.dtype).eps) * abs(t)
        h = ng.stop_gradient(ng.maximum(ng.where(h > 0, h, trial), least))
        # As if it had come along a straight line, which gives the first times their derivative.
        bends = (ng.zeros_like(y),) * 3
        return _Progress(
            t, y, slope, self.state.each(1), y - slope, bends, h, self.state.each(0, np.int32)
        )

    def to_time(self, now: _Progress, time: ng.Op) -> tuple[_Progress, ng.Op]:
        def is_active(now: _Progress) -> ng.Op:
            return (now.t < time) & (now.steps < self.max_steps) & (now.t + now.h > now.t)

        def goes_on(now: _Progress) -> ng.Op:
            return ng.any(is_active(now), over=self.state.batch)

        now = ng.while_loop(goes_on, lambda x: self._step(x, is_active(x)), now, self.max_steps)
        rest = (now.t - time) / now.taken
        a, b, c = now.bends
        y = now.y - rest * (now.y - now.before - (1 - rest) * (a + (1 - rest) * (b + rest * c)))
        return now, ng.where(now.t >= time, y, math.nan)

    def _step(self, now: _Progress, is_active: ng.Op) -> _Progress:
        """A problem that waits for the others takes a short step, which is dropped."""
        left = ng.stop_gradient(self.end - now.t)
        h = ng.where(is_active, ng.minimum(now.h, left), ng.where(now.h > 0, 1e-3 * now.h, 1))
        step = self.method.step(self.f, now.t, now.y, now.slope, h, self.state)
        scale = ng.maximum(abs(now.y), abs(step.y))
        error = self._size(step.error, scale)
        factor = ng.minimum(
            _SAFETY * ng.exp(-ng.log(error) / self.method.error_order), self.method.most_growth
        )
        factor = ng.where(factor > _MOST_SHRINKING, factor, _MOST_SHRINKING)  # also for a NaN
        # A state at rest has no error, but its derivatives follow the states near it, which move.
        is_resting = self._size(step.y - now.y, scale) <= 1
        next_h = ng.where(is_resting, ng.minimum(h * factor, self.longest_at_rest), h * factor)

        # The last step lands on the end exactly, and its time still moves with the start's.
        t = now.t + h
        t = ng.where(h >= left, ng.stop_gradient(self.end) + (t - ng.stop_gradient(t)), t)
        is_accepted = is_active & (error <= 1)
        new = t, step.y, step.slope, h, now.y, step.bends
        pairs = zip(trees.leaves(new), trees.leaves(now), strict=False)
        kept = trees.rebuilt(new, (ng.where(is_accepted, *pair) for pair in pairs))
        steps = now.steps + ng.cast(is_active, np.int32)
        return _Progress(*kept, ng.where(is_active, next_h, now.h), steps)  # type: ignore[call-arg]
