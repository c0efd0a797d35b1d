"""The state of a run's best evaluation, which `fit` keeps in memory and in its checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from axgraph.graph import Op
from axgraph.ir.nodes import Slot
from axgraph.training.checkpoint_file import Contents
from axgraph.training.checkpoints import keyed_state, write_all
from axgraph.transformers.computation import Computation


class BestState:
    """A copy of what the training `step` writes, and of the transformer's own state.

    It also has the `others` that something else may change, except those that are frozen.
    """

    def __init__(self, step: Computation, others: Iterable[Op] = ()) -> None:
        self._transformer = step.transformer
        self._written = {*step._source.ordering.final, *(x for x in others if not x.is_frozen)}
        self._values: dict[Slot, np.ndarray] = {}

    def take(self) -> None:
        transformer, self._values = self._transformer, {}
        with transformer._lock:
            slots = [slot for op, slot in transformer._state() if op is None or op in self._written]
            self._values = {slot: transformer._read(slot) for slot in slots}

    def put_back(self) -> None:
        write_all(self._transformer, self._values)

    def state_dict(self) -> dict[str, Any]:
        """The copy, under the keys that a checkpoint of this moment gives the present values."""
        values = self._values
        keyed = keyed_state(self._transformer).items()
        own = [slot for op, slot in self._transformer._state() if op is None and slot in values]
        return {
            "tensors": {key: values[slot] for key, (_, slot) in keyed if slot in values},
            "internal": {slot.name: values[slot] for slot in own},
        }


def at_its_best(saved: Contents, best: Mapping[str, Any]) -> Contents:
    """What a checkpoint would have held at the time of `best`, the `state_dict` in it."""
    arrays = best.get("tensors", {})
    tensors = {k: x._replace(array=arrays.get(k, x.array)) for k, x in saved.tensors.items()}
    return saved._replace(tensors=tensors, internal=saved.internal | best.get("internal", {}))
