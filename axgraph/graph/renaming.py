"""Refuse a graph whose axes were given other names, so that they no longer pair as they did."""

from __future__ import annotations

from collections.abc import Iterable

from axgraph.axes import Axis
from axgraph.errors import AxisError, report
from axgraph.graph.arithmetic import Contract, Cumsum, Map, Reduce
from axgraph.graph.broadcasting import Broadcast
from axgraph.graph.calls import Call
from axgraph.graph.indexing import Gather, Scatter, Update
from axgraph.graph.op import Op

_MATCHING_BY_NAME = (Map, Reduce, Contract, Cumsum, Broadcast, Gather, Scatter, Update, Call)


def check_names(ops: Iterable[Op]) -> None:
    """Raise unless the axes of each op are equal, and different, as they were when it was made."""
    latest = Axis._latest_renaming
    for op in ops:
        if op.serial > latest:
            continue
        operands = op.args if isinstance(op, _MATCHING_BY_NAME) else ()
        axes = [axis for tensor in (op, *operands) for axis in tensor.axes]
        if any(axis._earlier_names or not isinstance(axis._identity, str) for axis in axes):
            _check_op(op, axes)


def _check_op(op: Op, axes: list[Axis]) -> None:
    before: dict[object, Axis] = {}
    now: dict[Axis, object] = {}
    for axis in axes:
        then = axis._identity_at(op.serial)
        if (twin := before.setdefault(then, axis)) != axis:
            problem = f"axes {twin.label!r} and {axis.label!r} were one when this op was made"
        elif now.setdefault(axis, then) != then:
            problem = f"two axes that were different when this op was made are now {axis.label!r}"
        else:
            continue
        remedy = "Name an axis before ops use it; ng.rename renames the axes of one tensor."
        raise AxisError(report(f"{op.kind}: {problem}", remedy=remedy, at=op.location))
