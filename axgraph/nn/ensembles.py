"""`independent`: a layer's call is built for one member, and rebuilt on the members' axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import axgraph as ng
from axgraph.axes import NO_AXES, SERIALS, AxesLike
from axgraph.errors import report
from axgraph.graph import Parameter, Storage, all_ops, ordered
from axgraph.graph.context import CONTEXT, MEMBER_AXES, Ensembles, changed_context
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.nn.attributes import replace_ops, with_ops
from axgraph.ops.storage import require_single


@contextmanager
def independent(axis: AxesLike) -> Iterator[None]:
    """Make an ensemble of the layers that are first called inside, with a member at each position.

    Their weights and statistics get `axis` too, and each member calls the initialisers for itself.
    Inputs may have the axis or not. Those layers keep it wherever they are called, and so do the
    default reductions, the losses and the optimizers' norm clips inside the block. A learning rate
    may have it. Members share random draws, such as dropout's.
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
        if isinstance(op, Storage) and op.member is not None:
            ensembles.storage[op.member] = op
            return op.member
        return op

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
    rebuilder = Rebuilder(given, extra)
    results = with_ops(results, lambda op: rebuilder(_without(op, extra)))
    replace_ops(holders, lambda op: rebuilder(op) if op.serial > since else op)
    return results


def _without(result: ng.Op, axes: ng.Axes) -> ng.Op:
    for op in all_ops(ordered([result])):
        require_single(op, axes)
    return result
