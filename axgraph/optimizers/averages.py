"""Moving averages of weights."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import working
from axgraph.optimizers.groups import listed
from axgraph.optimizers.scalars import setting, unquantised
from axgraph.optimizers.state import stored_for


class EMA:
    """Exponential moving averages of `variables`: ops, layers that have been called, or lists.

    Attributes:
        averages: `{variable: its average}`, as `ng.substitute` takes. Each has at least 32 bits.
    """

    def __init__(self, variables: Any, decay: float = 0.999) -> None:
        self.decay, found = setting("decay", decay, least=0, most=1), listed(variables)
        if not found:
            remedy = "Call a layer before you average its weights."
            raise ValueError(report("EMA: there are no variables", remedy=remedy))
        self._has_begun = stored_for(found[0], "has_average", (), np.int64, 0)
        self.averages = {w: _average_of(w) for w in found}

    def update(self) -> ng.Op:
        """An op that moves the averages towards the variables. Its first run copies them.

        To follow an optimizer's step, write `ng.sequential([step, ema.update()])`.
        """
        writes = [ng.assign(self._has_begun, 1)]
        with unquantised():
            for variable, average in self.averages.items():
                weight = ng.cast(ng.value_of(variable), average.dtype)
                moved = average + (1 - self.decay) * (weight - average)
                writes.append(ng.assign(average, ng.where(self._has_begun, moved, weight)))
        return ng.doall(writes)


def _average_of(variable: Any) -> ng.Op:
    return stored_for(
        variable, "average", variable.axes, working(variable.dtype), variable.initial_value
    )
