"""The work of a step that is the same for all steps, and so is done before the loop.

It must not fail, print or run for ever if the loop takes no step. So whatever may do one of those
goes into a loop of at most one step, which is taken if the real loop's first step is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from axgraph import graph
from axgraph.axes import NO_AXES, Axes, Axis
from axgraph.graph import Assign, DoAll, Op, Parameter, Reduce, Sequential, all_ops, ordered
from axgraph.graph.context import Trace
from axgraph.graph.dtypes import INT64
from axgraph.graph.loops import final, loop
from axgraph.graph.mixing import mixed
from axgraph.graph.regions import Region, close
from axgraph.ops.conversion import filled
from axgraph.ops.shape import permuted

IF_STARTED = "if_started"
"""Metadata of such a loop. It changes no result, so an exporter may do its work in any case."""


def are_apart(body: Region, axes: Axes) -> bool:
    """Whether every op of `body`, and of its loops, leaves the positions along `axes` in place."""
    return not (axes and any(axes & mixed(op) for op in all_ops(ordered(body.results))))


def only_if_started(trace: Trace, captured: Sequence[Op], starts: Op) -> list[Op]:
    """What a loop has `captured`, with zeros for the part that may fail unless it `starts`.

    `starts` is int64, and above 0 if there is a first step. If it has axes, it says so for each
    element, and the elements never meet in a step.
    """

    def operands(op: Op) -> Sequence[Op]:
        return op.args if trace in op.traces or _wraps_effect(op) else ()

    unsafe: set[Op] = set()
    for op in ordered(captured, operands):
        if not unsafe.isdisjoint(operands(op)) or (trace in op.traces and _may_fail(op)):
            unsafe.add(op)
    groups: dict[Axes, list[Op]] = defaultdict(list)
    for op in filter(unsafe.__contains__, captured):
        groups[starts.axes & op.axes].append(op)
    guarded: dict[Op, Op] = {}
    for axes, ops in groups.items():
        guarded.update(zip(ops, _once(trace, ops, starts, axes), strict=True))
    return [guarded.get(op, op) for op in captured]


def with_order_kept(trace: Trace, results: Sequence[Op], captured: Sequence[Op]) -> list[Op]:
    """`captured`, with the order that the step's `sequential`s give to outside writes and reads.

    The step only gets their values, so that order has to be said again outside of it.
    """

    def is_outside(op: Op) -> bool:
        return trace not in op.traces or isinstance(op, graph.Read)

    def reached(roots: Sequence[Op]) -> list[Op]:
        return ordered(roots, lambda op: () if is_outside(op) else op.running_args)

    def handed(entry: Op) -> Op:
        return DoAll([x for x in reached([entry]) if is_outside(x) and x not in parameters])

    ops = reached(results)
    if not any(is_outside(op) and isinstance(op, Assign | DoAll | Sequential) for op in ops):
        return list(captured)
    parameters = {op for op in ops if isinstance(op, Parameter)}.difference(captured)
    orders = [
        Sequential([*map(handed, op.args), filled(0, INT64)])
        for op in ops
        if isinstance(op, Sequential) and not is_outside(op)
    ]
    first, *rest = captured
    return [Sequential([DoAll([*orders, first]), first]) if orders else first, *rest]


def _wraps_effect(op: Op) -> bool:
    """As `close` does, after the trace has ended, to capture an op that has no value."""
    return isinstance(op, Sequential) and not op.args[0].has_value


def _may_fail(op: Op) -> bool:
    for x in all_ops([op]):
        if isinstance(x, graph.CheckIndex | graph.Require | graph.Print):
            return True
        if isinstance(x, graph.Call) and (x.function.failure or not x.function.is_pure):
            return True
        if isinstance(x, graph.Scan) and x.is_limited:
            return True
    return False


def _once(trace: Trace, ops: Sequence[Op], starts: Op, axes: Axes) -> list[Op]:
    """Copies of `ops`, which are computed for the positions along `axes` at which any starts."""
    with trace.entered():
        values = [Sequential(op.args) if trace not in op.traces else op for op in ops]
    work, captured = close(trace, [], values)
    axes = axes if are_apart(work, axes) else NO_AXES
    is_taken = permuted(Reduce("maximum", starts, axes), axes) if starts.axes else starts
    firsts = [is_taken, *(filled(0, op.dtype, op.axes) for op in ops)]
    parameters = [Parameter(NO_AXES, INT64), *(Parameter(x.axes, x.dtype, x) for x in firsts)]
    body = Region(parameters, work.captures, [filled(0, INT64, axes), *work.results])
    once = loop("cond", Axis(1), body, firsts, (), captured, is_open=True)
    once.metadata[IF_STARTED] = True
    return [final(once, k + 1) for k in range(len(ops))]
