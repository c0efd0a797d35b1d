"""`independent`: a layer's call is built for one member, and rebuilt on the members' axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import axgraph as ng
from axgraph.axes import NO_AXES, SERIALS, AxesLike
from axgraph.errors import report
from axgraph.graph import Parameter, Random, Storage, all_ops, ordered
from axgraph.graph.context import CONTEXT, MEMBER_AXES, Ensembles, changed_context
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.nn.attributes import holders_in, parts_in, replace_ops, with_ops
from axgraph.ops.storage import require_single, start_of


@contextmanager
def independent(axis: AxesLike) -> Iterator[None]:
    """Make an ensemble of the layers that are first called inside, with a member at each position.

    Their weights and statistics get `axis` too, also those that an `__init__` made, and each member
    calls the initialisers for itself.
    Inputs may have the axis or not. Those layers keep it wherever they are called, and so do the
    default reductions, the losses and the optimizers' norm clips inside the block. A learning rate
    may have it. What the layers draw at random, such as dropout's masks, each member draws anew.
    """
    axes = ng.make_axes(axis)
    if not axes or not all(axes.lengths) or axes != axes.feature_axes():
        problem = f"independent: {axes} cannot number the members"
        remedy = "Give an axis with a length, which is neither the batch nor the recurrent axis."
        raise ng.AxisError(report(problem, remedy=remedy))
    MEMBER_AXES.update(axes.names)
    with changed_context(members=CONTEXT.get().members | axes):
        yield


def for_each_member(layer: Any, axes: ng.Axes, call: Callable[..., Any], arguments: Any) -> Any:
    """`call(*arguments)`, along `axes`. It may use the `layer` and all that its attributes hold."""
    ensembles = Ensembles(axes, {})
    stand_ins: dict[ng.Op, ng.Op] = {}

    def single(op: ng.Op) -> ng.Op:
        if (member := getattr(op, "member", None)) is None:
            return op
        for stored in [op] if isinstance(op, Storage) else ordered([op]):
            if isinstance(stored, Storage) and stored.member is not None:
                ensembles.storage[stored.member] = stored
        return member

    def argument(op: ng.Op) -> ng.Op:
        if (op := single(op)).axes & axes and op not in stand_ins:
            stand_ins[op] = Parameter(op.axes - axes, op.dtype, op)
        return stand_ins.get(op, op)

    holders = [layer, arguments]
    replace_ops(holders, single)
    known, since = len(ensembles.storage), next(SERIALS)
    try:
        with changed_context(members=NO_AXES, ensembles=ensembles):
            results = call(*with_ops(arguments, argument))
    finally:
        for member, whole in list(ensembles.storage.items())[known:]:
            whole.take_name_from(member)
            whole.is_frozen = member.is_frozen
        replace_ops(holders, lambda op: ensembles.storage.get(op, op))

    given = {stand_in: operand(op) for op, stand_in in stand_ins.items()} | ensembles.storage
    extra = axes
    for member, whole in ensembles.storage.items():
        extra |= whole.axes - member.axes
    rebuilder = _Members(given, extra, since)
    results = with_ops(results, lambda op: rebuilder(_without(op, extra)))
    formulas = _formulas_of(layer, ensembles, since)
    for op in formulas:
        vars(rebuilder(op))["member"] = op
    replace_ops(holders, lambda op: rebuilder(op) if op.serial > since or op in formulas else op)
    return results


def give_each_member(storage: Iterable[Storage], ensembles: Ensembles) -> None:
    """Let `storage`, which was made before the call, stand for one member from now on."""
    for op in storage:
        if op.is_placeholder or op.member is not None or op in ensembles.storage:
            continue
        if op.living_holders():
            problem = f"independent: {op!r} is in use, so it cannot get the members' axis"
            remedy = "Call its layer first. To share it, make it outside the layer's __init__."
            raise ValueError(report(problem, remedy=remedy))
        make = ng.variable if op.is_trainable else ng.persistent_tensor
        with changed_context(scope=op.scope, metadata=op.metadata, location=op.location):
            whole = ensembles.storage.pop(make(op.axes, op.dtype, start_of(op)))
        whole.member, whole.origin, ensembles.storage[op] = op, op.origin, whole
        whole.metadata["made_by_init"] = True


def _formulas_of(layer: Any, ensembles: Ensembles, since: int) -> set[ng.Op]:
    """The ops that an `__init__` computed from members' storage and kept, such as `exp(w)`."""
    held = [
        op
        for holder in holders_in(layer)
        for op in parts_in(holder._contents())
        if isinstance(op, ng.Op) and op.args and op.serial < since
    ]
    reached = set(ensembles.storage)
    for op in ordered(held):
        if not reached.isdisjoint(op.args):
            reached.add(op)
    return reached.intersection(held)


class _Members(Rebuilder):
    """Gives the `extra` axes to the draws that were made `since` a serial number too."""

    def __init__(self, replacements: Mapping[ng.Op, ng.Op], extra: ng.Axes, since: int) -> None:
        super().__init__(replacements, extra)
        self._draws_since = since

    def extra_drawn(self, op: ng.Op) -> ng.Axes:
        return self.extra if any(draw.serial > self._draws_since for draw in op.draws) else NO_AXES

    def _is_affected(self, op: ng.Op) -> bool:
        return bool(self.extra_drawn(op)) or super()._is_affected(op)

    def _counterpart(self, op: ng.Op, args: list[ng.Op]) -> ng.Op:
        new = super()._counterpart(op, args)
        if isinstance(new, Random):
            new.axes = self.extra_drawn(op) | new.axes
        return new


def _without(result: ng.Op, axes: ng.Axes) -> ng.Op:
    for op in all_ops(ordered([result])):
        require_single(op, axes)
    return result
