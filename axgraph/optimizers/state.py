"""An optimizer's stored state, and the view of it that an update rule gets.

Each state tensor carries the metadata `state_of`, its variable, and `role`, a word such as
"velocity". Checkpoints derive its key from those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.graph.context import changed_context
from axgraph.graph.dtypes import working
from axgraph.optimizers.lookups import Rows
from axgraph.optimizers.scalars import Gradient, Scalar


class State:
    """What an optimizer keeps for one set of variables."""

    def __init__(self) -> None:
        self._tensors: dict[tuple[ng.Op | None, str], ng.Op] = {}

    def of_variable(
        self, variable: ng.Op, role: str, start: float, axes: ng.Axes | None = None
    ) -> ng.Op:
        """A tensor like `variable`, of at least 32 bits, made on first use."""
        if (variable, role) not in self._tensors:
            axes, dtype = variable.axes if axes is None else axes, working(variable.dtype)
            self._tensors[variable, role] = stored_for(variable, role, axes, dtype, start)
        return self._tensors[variable, role]

    def counter(self, variable: ng.Op, role: str = "updates") -> ng.Op:
        """A count for the whole set, which belongs to the first variable that asks."""
        if (None, role) not in self._tensors:
            self._tensors[None, role] = stored_for(variable, role, (), np.int64, 0)
        return self._tensors[None, role]


class Writes:
    """The assignments of one update. They change nothing unless it `is_due`, if that is given."""

    def __init__(self, is_due: ng.Op | None = None) -> None:
        self.is_due = is_due
        self.ops: dict[ng.Op, ng.Op] = {}

    def add(self, stored: ng.Op, value: ng.Op, only: ng.Op | None = None) -> None:
        """`only` is 0 where the old value is to stay."""
        for condition in (only, self.is_due):
            value = value if condition is None else ng.where(condition, value, stored)
        self.ops[stored] = ng.assign(stored, value)


def stored_for(variable: ng.Op, role: str, axes: Any, dtype: Any, start: Any) -> ng.Op:
    name = f"{variable.given_name or variable.kind}/{role}"
    metadata = {"state_of": variable, "role": role}
    with changed_context(scope=None):  # the variable's name has its scopes already
        return ng.persistent_tensor(axes, dtype, start, name=name, metadata=metadata)


class Step:
    """One variable's update, as a rule sees it. Everything has one dtype, of at least 32 bits.

    Attributes:
        weight: The variable before the update.
        gradient: Its gradient for each sample, after `clip_norm` and `gradient_clip_value`.
        rate: The learning rate.

    In a sparse update, the tensors may hold just the rows that were used.
    """

    def __init__(
        self,
        variable: ng.Op,
        gradient: Gradient,
        rate: Scalar,
        half_shrink: Scalar,
        state: State,
        writes: Writes,
        used: Rows | ng.Op | None = None,
    ) -> None:
        self.variable, self._state, self._writes, self._used = variable, state, writes, used
        self.weight = ng.cast(self._read(variable), gradient.tensor.dtype)
        self.gradient, self.rate, self._half_shrink = gradient, rate, half_shrink

    def _read(self, stored: ng.Op) -> ng.Op:
        return self._used.of(stored) if isinstance(self._used, Rows) else ng.value_of(stored)

    def write(self, stored: ng.Op, value: ng.Op) -> None:
        """Give the variable, or its state, a new value in the rows that were used."""
        if isinstance(self._used, Rows):
            self._writes.add(stored, self._used.into(stored, ng.cast(value, stored.dtype)))
        else:
            self._writes.add(stored, value, self._used)

    @property
    def shrink(self) -> Scalar:
        """The factor from `gradient_clip_norm`, which `along` applies without its underflowing."""
        return self._half_shrink * self._half_shrink

    def along(self, direction: Gradient | ng.Op, *factors: Scalar) -> ng.Op:
        """`direction` times the rate, `factors` and the factor from `gradient_clip_norm`."""
        if isinstance(direction, ng.Op):
            direction = Gradient(direction, 1.0)
        return self.shrunk(direction).times(self.rate, *factors)

    def shrunk(self, direction: Gradient) -> Gradient:
        return direction.times_twice(self._half_shrink)

    def previous(self, role: str, start: float = 0.0) -> ng.Op:
        """The variable's state `role` before this update; `start` before the first."""
        return self._read(self._state.of_variable(self.variable, role, start))

    def advance(self, role: str, rule: Callable[[ng.Op], ng.Op], start: float = 0.0) -> ng.Op:
        """Replace the state `role` by `rule` of it, and return the new value."""
        stored = self._state.of_variable(self.variable, role, start)
        value = rule(self._read(stored))
        self.write(stored, value)
        return value

    def count(self) -> ng.Op:
        """How many updates there have been, this one included, as a float."""
        counter = self._state.counter(self.variable)
        count = counter + 1
        if counter not in self._writes.ops:
            self._writes.add(counter, count)
        return ng.cast(count, self.weight.dtype)
