"""The keys and values that attention keeps from call to call while a model generates."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import axgraph as ng
from axgraph.axes import SERIALS
from axgraph.errors import report
from axgraph.graph import Constant, Map, Parameter, all_ops, ordered
from axgraph.graph.rivals import Rivals
from axgraph.nn.attributes import Holder
from axgraph.nn.layer import count
from axgraph.nn.states import scratch_tensor
from axgraph.nn.subgraph import outermost_call
from axgraph.ops.conversion import Operand, numeric_array

USE = "cache_use"
"""The metadata key under which what an attention computes has the `serial` of its `Use`."""

_SIDE_BY_SIDE = "one computation has two calls of an attention layer that share a cache's entries"
_REMEDY = "Give each sequence a KVCache of its own, or make both calls inside one layer."


class Entries(NamedTuple):
    """The storage for one application of a layer. `is_real` is 0 where a mask hid a position."""

    keys: ng.Op
    values: ng.Op
    is_real: ng.Op


class Use(NamedTuple):
    """One call of an attention layer, within the `outermost` call of a layer."""

    entries: Entries
    position: ng.Op
    outermost: int | None
    serial: int
    rivals: Rivals


class KVCache(Holder):
    """Room for `length` positions in each attention layer that is called with it.

    A layer that is applied several times at one position, as where blocks share their weights, has
    room for each. The entries are persistent tensors, made on first use for each batch size, which
    must be set. To begin another sequence, just write at position 0 again.

    Attributes:
        axis: The axis of its positions.
    """

    def __init__(self, length: int) -> None:
        self.length = count("length", length)
        self.axis = ng.make_axis(self.length, "cached")
        self._uses: list[tuple[Any, Use]] = []
        self._reordered: set[int | None] = set()  # the numbers of rows that `reorder` has met

    def reorder(self, indices: Operand) -> ng.Op:
        """An op after which row k of all entries holds what row `indices[k]` did, as beams need.

        `indices` has one axis, as long as the batch's, and may repeat a row. Call the model with
        this cache first, so that the entries exist.
        """
        if not isinstance(indices, ng.Op):
            array = numeric_array(indices)
            indices = ng.constant(array, list(map(ng.make_axis, array.shape)), array.dtype)
        if len(indices.axes) != 1:
            raise ValueError(report(f"reorder: the indices need one axis, not {indices.axes}"))
        (own,), writes = indices.axes, []
        for entries in dict.fromkeys(use.entries for _, use in self._uses):
            if (rows := _rows(entries)) is not None and own.length in (None, rows.length):
                self._reordered.add(rows.length)
                chosen = ng.cast_axes(indices, [rows])
                writes += [ng.assign(x, ng.take(x, chosen, rows)) for x in entries]
        if not writes:
            problem = f"reorder: the cache has no entries for {own.length or 'any'} rows"
            raise ValueError(report(problem, remedy="Call the model with the cache first."))
        return ng.doall(writes)

    def _use(self, scope: Any, batch: ng.Axes, heads: ng.Axes, keys: ng.Op, position: ng.Op) -> Use:
        """The layer's first entries that no earlier application in this pass has taken.

        Other passes, such as the one for the prompt, find the same entries in the same order.
        """
        key = scope, batch, batch.lengths, keys.dtype
        uses = [use for known, use in self._uses if known == key]
        formulas = _Formulas()
        here = [use for use in uses if formulas.number(use.position) == formulas.number(position)]
        taken = {use.entries for use in _in_this_pass(here, keys)}
        entries = next((use.entries for use in uses if use.entries not in taken), None)
        if entries is None:
            axes = batch + heads[:1] + self.axis + heads[1:]
            entries = Entries(
                scratch_tensor(axes, keys.dtype, 0, "cached_keys"),
                scratch_tensor(axes, keys.dtype, 0, "cached_values"),
                scratch_tensor(batch + self.axis, bool, True, "cached_mask"),
            )
            if (rows := _rows(entries)) is not None and rows.length in self._reordered:
                problem = "the cache's reorder was made before this call, so it lacks its entries"
                raise ValueError(report(problem, remedy="Call reorder after all of the model."))
        serial = next(SERIALS)
        rivals = Rivals(serial, frozenset(use.serial for use in here), _SIDE_BY_SIDE, _REMEDY)
        use = Use(entries, position, outermost_call(), serial, rivals)
        self._uses.append((key, use))
        return use


def _rows(entries: Entries) -> ng.Axis | None:
    return entries.is_real.axes.batch_axis()


def _in_this_pass(uses: list[Use], keys: ng.Op) -> list[Use]:
    """Those that the `keys` depend on, or that the same model call made."""
    if not uses:
        return []

    def operands(op: ng.Op) -> tuple[ng.Op, ...]:
        if isinstance(op, Parameter) and op.source is not None:  # as in an ensemble's call
            return (op.source,)
        return op.args if op.serial > uses[0].serial else ()

    behind = {op.metadata.get(USE) for op in all_ops(ordered([keys], operands))}
    return [use for use in uses if use.serial in behind or use.outermost == outermost_call()]


class _Formulas:
    """Numbers ops so that those agree which were built in the same way, such as two `start + 1`."""

    def __init__(self) -> None:
        self._of_op: dict[ng.Op, int] = {}
        self._of_formula: dict[Hashable, int] = {}

    def number(self, root: ng.Op) -> int:
        def operands(op: ng.Op) -> tuple[ng.Op, ...]:
            return op.args if isinstance(op, Map) and op not in self._of_op else ()

        for op in ordered([root], operands):
            if op not in self._of_op:
                formula: Hashable = op.tensor
                if isinstance(op, Constant):
                    formula = op.axes, tuple(op.value.flat)
                elif isinstance(op, Map):
                    formula = op.kind, op.dtype, *(self._of_op[arg] for arg in op.args)
                self._of_op[op] = self._of_formula.setdefault(formula, len(self._of_formula))
        return self._of_op[root]
