"""`Optimizer`: the base for an update rule of the user's."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.floats import prefers_floats
from axgraph.ops.conversion import as_op, filled, promoted
from axgraph.ops.shape import broadcast_for
from axgraph.optimizers.base import LearningRateOptimizer
from axgraph.optimizers.scalars import setting
from axgraph.optimizers.state import Step

_MARK = "has_had_update"
_RESERVED = ("updates", "calls", "gradient_sum", "uses", "master_weight", _MARK)


class UpdateStep:
    """One variable's update, as `Optimizer.update` sees it. All ops have one dtype.

    Attributes:
        weight: The variable before the update.
        gradient: Its gradient, after all clips.
        rate: The learning rate.
    """

    def __init__(self, step: Step, is_by_row: bool) -> None:
        self._step, self._is_by_row, self.weight = step, is_by_row, step.weight
        self.gradient = step.gradient.times()
        self.rate = promoted(as_op(step.rate), step.weight.dtype)
        self._starts: dict[str, float] = {}
        self._new: dict[str, ng.Op] = {}

    @property
    def count(self) -> ng.Op:
        """How many updates there have been, this one included."""
        return self._step.count()

    def state(self, name: str, initial: Any = 0) -> ng.Op:
        """What `set_state` last stored, or else what `initial` was at the first update.

        That is a number, or an op such as `step.weight`.
        """
        if not isinstance(initial, ng.Op):
            start = self._starts.setdefault(_checked(name), setting("initial", initial))
            return self._step.previous(name, start)
        value = ng.where(self._has_begun, self.state(name), self._like_weight("state", initial))
        self._new.setdefault(name, value)
        return value

    def set_state(self, name: str, value: Any) -> None:
        """Keep `value`, on the weight's axes, for the next update. Checkpoints include it."""
        self._new[_checked(name)] = self._like_weight("set_state", value)

    @cached_property
    def _has_begun(self) -> ng.Op:
        """Whether it has had an update. `count` cannot say so of an idle variable, or of a row."""
        step, axes = self._step, None if self._is_by_row else ng.Axes()
        is_later = self.count > 1
        with prefers_floats():
            # An older checkpoint lacks the mark, and then the count alone decides.
            mark = step.state.of_variable(step.variable, _MARK, 0, axes, if_missing=1)
            has_begun = step.read(mark) * is_later
            step.write(mark, filled(1, mark.dtype, has_begun.axes))
        return has_begun

    def _write_state(self) -> None:
        for name, value in self._new.items():
            start = self._starts.get(name, 0)
            self._step.write(self._step.state.of_variable(self._step.variable, name, start), value)

    def _like_weight(self, what: str, value: Any) -> ng.Op:
        return broadcast_for(what, promoted(as_op(value), self.weight.dtype), self.weight.axes)


def _checked(name: str) -> str:
    if not isinstance(name, str) or not name or name in _RESERVED:
        raise ValueError(report(f"an optimizer's state cannot be named {name!r}"))
    return name


class Optimizer(LearningRateOptimizer):
    """The base for a rule of your own, which overrides `update`.

    It takes `LearningRateOptimizer`'s arguments. A group's `wdecay` becomes `self.wdecay`.
    """

    _decays = True
    wdecay = 0.0

    def update(self, step: UpdateStep) -> ng.Op:
        """The variable's new value."""
        raise NotImplementedError(f"{type(self).__name__} does not define update")

    def _descend(self, step: Step) -> ng.Op:
        given = UpdateStep(step, self.sparse)
        weight = self.update(given)
        if not isinstance(weight, ng.Op):
            problem = f"{type(self).__name__}.update must return the new weight, not {weight!r}"
            raise ValueError(report(problem))
        given._write_state()
        return given._like_weight("update", weight)
