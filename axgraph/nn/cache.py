"""The keys and values that attention keeps from call to call while a model generates."""

from __future__ import annotations

from typing import Any, NamedTuple

import axgraph as ng
from axgraph.nn.attributes import Holder
from axgraph.nn.layer import count


class Entries(NamedTuple):
    """One layer's storage. `is_real` is 0 where a mask hid a position."""

    keys: ng.Op
    values: ng.Op
    is_real: ng.Op


class KVCache(Holder):
    """Room for `length` positions in each attention layer that is called with it.

    The entries are persistent tensors, made on first use for each batch size, which must be set.
    To begin another sequence, just write at position 0 again.

    Attributes:
        axis: The axis of its positions.
    """

    def __init__(self, length: int) -> None:
        self.length = count("length", length)
        self.axis = ng.make_axis(self.length, "cached")
        self._entries: list[tuple[Any, Entries]] = []

    def _entries_of(self, scope: Any, batch: ng.Axes, heads: ng.Axes, like: ng.Op) -> Entries:
        key = scope, batch, batch.lengths, like.dtype
        for known, entries in self._entries:
            if known == key:
                return entries
        axes = batch + heads[:1] + self.axis + heads[1:]
        entries = Entries(
            ng.persistent_tensor(axes, like.dtype, 0, name="cached_keys"),
            ng.persistent_tensor(axes, like.dtype, 0, name="cached_values"),
            ng.persistent_tensor(batch + self.axis, bool, True, name="cached_mask"),
        )
        self._entries.append((key, entries))
        return entries
