"""`Optimizer`: the base for an update rule of the user's."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph.errors import report
from axgraph.ops.conversion import as_op, promoted
from axgraph.ops.shape import broadcast_for
from axgraph.optimizers.base import LearningRateOptimizer
from axgraph.optimizers.scalars import setting
from axgraph.optimizers.state import Step


class UpdateStep:
    """One variable's update, as `Optimizer.update` sees it. All ops have one dtype.

    Attributes:
        weight: The variable before the update.
        gradient: Its gradient, after all clips.
        rate: The learning rate.
    """

    def __init__(self, step: Step) -> None:
        self._step, self.weight = step, step.weight
        self.gradient = step.shrunk(step.gradient).times()
        self.rate = promoted(as_op(step.rate), step.weight.dtype)
        self._starts: dict[str, float] = {}

    @property
    def count(self) -> ng.Op:
        """How many updates there have been, this one included."""
        return self._step.count()

    def state(self, name: str, initial: Any = 0) -> ng.Op:
        """What `set_state` stored at the last update. At the first, it is `initial`.

        That is a number, or an op such as `step.weight`.
        """
        if isinstance(initial, ng.Op):
            return ng.where(self.count > 1, self.state(name), self._like_weight("state", initial))
        return self._step.previous(
            _checked(name), self._starts.setdefault(name, setting("initial", initial))
        )

    def set_state(self, name: str, value: Any) -> None:
        """Keep `value`, on the weight's axes, for the next update. Checkpoints include it."""
        self._step.advance(
            _checked(name),
            lambda _: self._like_weight("set_state", value),
            self._starts.get(name, 0),
        )

    def _like_weight(self, what: str, value: Any) -> ng.Op:
        return broadcast_for(what, promoted(as_op(value), self.weight.dtype), self.weight.axes)


def _checked(name: str) -> str:
    if (
        not isinstance(name, str)
        or not name
        or name in ("updates", "calls", "gradient_sum", "uses")
    ):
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
        given = UpdateStep(step)
        weight = self.update(given)
        if not isinstance(weight, ng.Op):
            problem = f"{type(self).__name__}.update must return the new weight, not {weight!r}"
            raise ValueError(report(problem))
        return given._like_weight("update", weight)
