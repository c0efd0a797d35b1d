"""An optimizer's stored state, and the view of it that an update rule gets.

Each state tensor carries the metadata `state_of`, its variable, and `role`, a word such as
"velocity". Checkpoints derive its key from those. A count for several variables lists them as
`shared_by`. State that the files of an earlier release may lack has `if_missing` or `formerly` too.
`axgraph.training.upgrades` reads these three.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.graph.context import changed_context
from axgraph.graph.dtypes import real_dtype, working
from axgraph.graph.floats import prefers_floats
from axgraph.ops.complex import as_real, from_real, real_axes
from axgraph.optimizers.lookups import Rows
from axgraph.optimizers.scalars import Gradient, Scalar


class State:
    """What an optimizer keeps for one set of variables."""

    def __init__(self, variables: Iterable[ng.Op]) -> None:
        self._variables = tuple(variables)
        self._tensors: dict[tuple[ng.Op | None, str], ng.Op] = {}

    def of_variable(
        self,
        variable: ng.Op,
        role: str,
        start: float,
        axes: ng.Axes | None = None,
        if_missing: float | None = None,
    ) -> ng.Op:
        """A tensor like `variable`, of at least 32 bits, made on first use."""
        if (variable, role) not in self._tensors:
            axes = real_axes(variable) if axes is None else axes
            dtype = real_dtype(working(variable.dtype))
            stored = stored_for(variable, role, axes, dtype, start, if_missing)
            self._tensors[variable, role] = stored
        return self._tensors[variable, role]

    def shared(
        self, variable: ng.Op, role: str, dtype: Any, start: float, if_missing: float | None = None
    ) -> ng.Op:
        """A scalar for the whole set, which belongs to the first variable that asks."""
        if (None, role) not in self._tensors:
            self._tensors[None, role] = stored_for(variable, role, (), dtype, start, if_missing)
            self._tensors[None, role].metadata["shared_by"] = self._variables
        return self._tensors[None, role]

    def counter(self, variable: ng.Op, role: str = "updates") -> ng.Op:
        return self.shared(variable, role, np.int64, 0)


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


def stored_for(
    variable: ng.Op, role: str, axes: Any, dtype: Any, start: Any, if_missing: float | None = None
) -> ng.Op:
    name = f"{variable.given_name or variable.kind}/{role}"
    metadata: dict[str, Any] = {"state_of": variable, "role": role}
    if if_missing is not None:
        metadata["if_missing"] = if_missing
    with changed_context(scope=None):  # the variable's name has its scopes already
        return ng.persistent_tensor(axes, dtype, start, name=name, metadata=metadata)


def _companion(variable: ng.Op, role: str, make: Callable[[], ng.Op]) -> ng.Op:
    """Storage that all optimizers and averages of `variable` share. The variable holds it."""
    companions = vars(variable).setdefault("companions", {})
    if role not in companions:
        with prefers_floats():
            companions[role] = make()
    return companions[role]


def outcome_of(variable: ng.Op) -> ng.Op:
    """Within one call: 0 until an optimizer that accumulates has updated (1) or waited (−1)."""
    return _companion(variable, "outcome", lambda: ng.temporary((), np.int32))


def _master_of(variable: ng.Op) -> ng.Op:
    """A 16-bit variable's value in float32, as the last update computed it."""
    dtype, role = working(variable.dtype), "master_weight"
    return _companion(
        variable, role, lambda: stored_for(variable, role, variable.axes, dtype, 0, if_missing=0)
    )


class Step:
    """One variable's update, as a rule sees it. Everything has one dtype, of at least 32 bits.

    Attributes:
        weight: The variable before the update.
        gradient: Its gradient for each sample, after the clips.
        rate: The learning rate.
        is_sparse: Whether only the rows that were used change. The tensors may hold just those.
    """

    def __init__(
        self,
        variable: ng.Op,
        gradient: Gradient,
        rate: Scalar,
        state: State,
        writes: Writes,
        used: Rows | ng.Op | None = None,
        is_stochastic: bool = False,
    ) -> None:
        self.variable, self.state, self._writes, self._used = variable, state, writes, used
        self.gradient, self.rate, self.is_sparse = gradient, rate, used is not None
        self._is_stochastic = is_stochastic
        self._written: list[ng.Op] = []
        self.weight = ng.cast(as_real(self.read(variable)), gradient.tensor.dtype)
        self._master = None
        if self.weight.dtype != real_dtype(variable.dtype) and not is_stochastic:
            # The copy counts only where it still rounds to the variable. Elsewhere it has not
            # begun, or something else has written the variable since, as `set_value` does.
            self._master = _master_of(variable)
            with prefers_floats():
                master = self.read(self._master)
                rounded = ng.cast(ng.cast(master, variable.dtype), master.dtype)
                self.weight = ng.where(ng.equal(rounded, self.weight), master, self.weight)

    def read(self, stored: ng.Op) -> ng.Op:
        return self._used.of(stored) if isinstance(self._used, Rows) else ng.value_of(stored)

    def write(self, stored: ng.Op, value: ng.Op) -> None:
        """Give the variable's state a new value in the rows that were used."""
        self._written.append(value)
        if isinstance(self._used, Rows):
            self._writes.add(stored, self._used.into(stored, ng.cast(value, stored.dtype)))
        else:
            self._writes.add(stored, value, self._used)

    def finish(self, weight: ng.Op) -> None:
        """Round the new `weight` into the variable."""
        if self._master is not None:
            with prefers_floats():
                self.write(self._master, weight)
        rounded = ng.cast(from_real(weight), self.variable.dtype, stochastic=self._is_stochastic)
        self.write(self.variable, rounded)

    def needs_whole_table(self) -> bool:
        """Whether the rule was given some rows and combined them, as a norm does."""
        return isinstance(self._used, Rows) and self._used.are_combined_in(self._written)

    def along(self, direction: Gradient | ng.Op, *factors: Scalar) -> ng.Op:
        """`direction` times the rate and `factors`."""
        if isinstance(direction, ng.Op):
            direction = Gradient(direction, 1.0)
        return direction.times(self.rate, *factors)

    def previous(self, role: str, start: float = 0.0) -> ng.Op:
        """The variable's state `role` before this update; `start` before the first."""
        return self.read(self.state.of_variable(self.variable, role, start))

    def advance(self, role: str, rule: Callable[[ng.Op], ng.Op], start: float = 0.0) -> ng.Op:
        """Replace the state `role` by `rule` of it, and return the new value."""
        stored = self.state.of_variable(self.variable, role, start)
        value = rule(self.read(stored))
        self.write(stored, value)
        return value

    def count(self) -> ng.Op:
        """How many updates there have been, this one included, as a float."""
        counter = self.state.counter(self.variable)
        count = counter + 1
        if counter not in self._writes.ops:
            self._writes.add(counter, count)
        return ng.cast(count, self.weight.dtype)
