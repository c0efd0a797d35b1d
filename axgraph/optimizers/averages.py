"""Moving averages of weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import working
from axgraph.graph.floats import prefers_floats
from axgraph.optimizers.groups import listed
from axgraph.optimizers.scalars import fraction
from axgraph.optimizers.settings import Check, Settings
from axgraph.optimizers.state import outcome_of, stored_for


class EMA(Settings):
    """Exponential moving averages of `variables`: ops, layers that have been called, or lists."""

    _checks: ClassVar[Mapping[str, Check]] = {"decay": fraction}

    def __init__(self, variables: Any, decay: float = 0.999) -> None:
        self.decay, found = decay, listed(variables)
        if not found:
            remedy = "Call a layer before you average its weights."
            raise ValueError(report("EMA: there are no variables", remedy=remedy))
        self._has_begun = stored_for(found[0], "has_average", (), np.int64, 0)
        self._has_begun.metadata["shared_by"] = tuple(found)
        with prefers_floats():
            self._averages = {w: _average_of(w) for w in found}
            self._remainders = {
                w: stored_for(w, "average_remainder", w.axes, working(w.dtype), 0, if_missing=0)
                for w in found
            }

    @property
    def averages(self) -> dict[ng.Op, ng.Op]:
        """`{variable: its average}`, as `ng.substitute` takes. Each has at least 32 bits."""
        return self._averages

    def update(self) -> ng.Op:
        """An op that moves the averages towards the variables. Its first run copies them.

        To follow an optimizer's step, write `ng.sequential([step, ema.update()])`. A variable's
        average then stays as it is in the calls in which the optimizer only accumulates.
        """
        with self._building(), prefers_floats():
            outcomes = [ng.value_of(outcome_of(variable)) for variable in self._averages]
            some_moved = functools.reduce(ng.maximum, outcomes) > 0
            none_waited = functools.reduce(ng.minimum, outcomes) >= 0
            begins = ng.where(some_moved + none_waited, 1, self._has_begun)
            writes = [ng.assign(self._has_begun, begins)]
            for variable, outcome in zip(self._averages, outcomes, strict=True):
                writes += self._moved(variable, outcome < 0)
        return ng.doall(writes)

    def _moved(self, variable: ng.Op, waits: ng.Op) -> list[ng.Op]:
        """Compensated summation: what rounding takes from a step is added to the next."""
        stored = self._averages[variable], self._remainders[variable]
        average, remainder = map(ng.value_of, stored)
        weight = ng.cast(ng.value_of(variable), average.dtype)
        # One that rounding cannot have left belongs to an average that has since been replaced.
        remainder = ng.where(ng.equal(average + 0.5 * remainder, average), remainder, 0)
        change = (1 - self.decay) * (weight - average) + self.decay * remainder
        moved = average + change
        remainder = ng.where(waits, remainder, change - (moved - average))
        return [
            ng.assign(
                stored[0], ng.where(self._has_begun, ng.where(waits, average, moved), weight)
            ),
            ng.assign(stored[1], ng.where(self._has_begun, remainder, 0)),
        ]


def _average_of(variable: Any) -> ng.Op:
    dtype = working(variable.dtype)
    return stored_for(variable, "average", variable.axes, dtype, variable.initial_value)
