"""Primitives that write to storage, order such writes, or gather a whole computation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from axgraph.errors import AxisError, report
from axgraph.graph.broadcasting import Broadcast
from axgraph.graph.op import Op, Read, Storage, ordered
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.views import Rename, Slice
from axgraph.lengths import Length
from axgraph.support import trees


class Assign(Op):
    """Write `value` into `storage`, or into the part of it that `views` select.

    The args are `(storage, value)`; this is no read of the storage. `views` is a chain, perhaps
    empty, of `Slice`, `Rename` and permuting `Broadcast` ops: the first applies to the storage, and
    each other to the one before. They only describe the place, and are not run. `value` has the
    storage's dtype, and the axes, in order, of the last view or else of the storage.

    Overlapping writes in no order are refused, unless each is an `AssignInTurn`.
    """

    kind = "assign"
    has_value = False

    def __init__(self, storage: Storage, value: Op, views: Sequence[Op] = ()) -> None:
        super().__init__((value,), ties=[tie for view in views for tie in view.ties])
        self.storage, self.value = storage, self.args[0]
        self.args = (storage, self.value)
        self.views = tuple(views)
        for trace in self.traces:
            if not trace.may_assign:
                problem = f"assign: a {trace.kind}'s step cannot write to storage"
                remedy = "Carry the value in the loop's state, and assign the last state."
                raise ValueError(report(problem, remedy=remedy))

    def extents(self) -> Iterable[Length]:
        return [extent for view in self.views for extent in view.extents()]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        place, value = r(self.views[-1]) if self.views else args[0], args[1]
        storage, views = viewed(place)
        if not (isinstance(storage, Storage) and storage is args[0]):
            problem = f"substitute: {self.storage!r} is assigned to, so only storage can replace it"
            remedy = "Give storage of the same dtype, with its axes in the same order."
            raise ValueError(
                report(problem, f"the assignment is at {self.location}", remedy=remedy)
            )
        extra = r.extra_of([place, value])
        if storage.member is self.storage and extra.is_sub_set(place.axes):
            value = r.spread(value, extra)
        elif extra:
            problem = f"substitute: the extra axes {extra} reach an assignment to {self.storage!r}"
            remedy = "Build the graph without assignments, as under Layer.inference_mode_on()."
            raise AxisError(report(problem, f"the assignment is at {self.location}", remedy=remedy))
        return Assign(storage, value, views)


def viewed(op: Op) -> tuple[Op, list[Op]]:
    """What lies under `op`, and the views that lead from there to `op` and can be written to."""
    views: list[Op] = []
    while isinstance(op, Slice | Rename) or (
        isinstance(op, Broadcast) and len(op.axes) == len(op.args[0].axes)
    ):
        views.append(op)
        op = op.args[0]
    return op.storage if isinstance(op, Read) else op, views[::-1]


class _Group(Op):
    """An op whose args need no value."""

    def _operands(self, args: Iterable[Op]) -> tuple[Op, ...]:
        return tuple(Read(arg) if isinstance(arg, Storage) else arg for arg in args)

    def _stays_weak(self) -> bool:
        return False


class Sequential(_Group):
    """Run the args, of which there is at least one, in order. The value, if any, is the last's."""

    kind = "sequential"

    def __init__(self, entries: Sequence[Op]) -> None:
        super().__init__(entries, entries[-1].axes, entries[-1].dtype)
        self.has_value = entries[-1].has_value
        self._tensor = self.args[-1].tensor

    @property
    def tensor(self) -> Op:
        return self._tensor

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Sequential(args)


class DoAll(_Group):
    """Run the args, in no order."""

    kind = "doall"
    has_value = False

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return DoAll(args)


class ComputationOp(Op):
    """What a transformer compiles: the `results` to compute, from values fed for `parameters`.

    `results` is an op, None, a set of ops, or nested tuples and dicts of ops and None. The args are
    its ops in order; storage among them is not wrapped in a read.
    """

    kind = "computation"
    has_value = False

    def __init__(self, results: Any, *parameters: Op | str) -> None:
        super().__init__()
        if isinstance(results, Set):
            results = set(results)
            entries = sorted(results, key=lambda op: getattr(op, "serial", -1))
        else:
            if isinstance(results, Iterable) and not isinstance(results, Mapping | tuple | str):
                results = tuple(results)
            entries = trees.leaves(results)
            results = trees.rebuilt(results, entries, lists=tuple)
        self.results = results
        self.args = _only_ops("result", [entry for entry in entries if entry is not None])
        if len(parameters) == 1 and isinstance(parameters[0], str) and parameters[0] == "all":
            parameters = tuple(op for op in ordered(self.args) if op.is_placeholder)
        self.parameters = _only_ops("parameter", parameters)


def _only_ops(role: str, entries: Sequence[Any]) -> tuple[Op, ...]:
    for entry in entries:
        if not isinstance(entry, Op):
            problem = f"each {role} of a computation must be an op, not {entry!r}"
            remedy = 'Write computation([result, ...], parameter, ...), or give the one word "all".'
            raise ValueError(report(problem, remedy=remedy))
    return tuple(entries)
