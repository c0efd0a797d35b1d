"""Let a kernel overwrite state, or a loop's carry, once nothing else needs the old value."""

from __future__ import annotations

from math import inf

from axgraph.ir import build, nodes
from axgraph.ir.functions import cost
from axgraph.ir.nodes import Node
from axgraph.plan.assignment import scratch_for
from axgraph.plan.groups import Group, Groups
from axgraph.plan.work import Breakdown, Work

_CHEAP = 4  # operations. More are worth sharing among threads, which a scatter often is not


def order_overwrites(breakdown: Breakdown, groups: Groups) -> None:
    """Put each overwrite after the old value's readers and the halt.

    Where that cannot be, the new value waits in scratch and is copied at the end.
    """
    readers: dict[Node, list[Work]] = {old: [] for _, old in breakdown.overwrites}
    for item in breakdown.work:
        for node in item.reads:
            if node in readers:
                readers[node].append(item)
    for copy, old in breakdown.overwrites:
        earlier = readers[old] if breakdown.halt is None else [*readers[old], breakdown.halt]
        group = groups.of[copy]
        if all(_runs_first(item, old, group, groups) for item in earlier):
            continue
        waiting = build.parameter(old.shape, old.dtype, copy.node.origin)
        breakdown.accesses[waiting] = scratch_for(waiting)
        waits = [copy, *earlier]
        groups.add(Work("copy", waiting, old.shape, copy.target, finished=waits, value=copy.node))
        copy.target = breakdown.accesses[waiting]


def fuse_into_scatters(breakdown: Breakdown, groups: Groups) -> None:
    """Have each scatter in place compute its own values, if they are cheap and it alone needs them.

    Such a scatter stays out of fusion, since it could not be put aside. That no longer matters once
    the overwrites are in order.
    """
    makers = {item.node: item for item in breakdown.work if item.kind == "compute"}
    for scatter, old in breakdown.overwrites:
        values = scatter.node.args[0] if scatter.is_alone else None
        if values not in makers or not breakdown.is_used_once(values):
            continue
        group, target = groups.of[makers[values]], groups.of[scatter]
        work = [item.node for item in group.members]
        if list(group.after) != [target] or any(old in item.reads for item in group.members):
            continue
        if [x for x in work if x in breakdown.accesses] != [values]:
            continue
        if sum(cost(x.function) if isinstance(x, nodes.Map) else inf for x in work) <= _CHEAP:
            del breakdown.accesses[values]
            group.after[target] = False
            groups.merge(group, target)


def _runs_first(reader: Work, old: Node, writer: Group, groups: Groups) -> bool:
    if groups.of[reader] is not writer:
        return groups.require(groups.of[reader], writer)
    # Within one kernel, an element may be read only by the pass that overwrites it.
    node = reader.node
    if reader.kind == "copy":
        return node is old
    if isinstance(node, nodes.Contract) or (
        isinstance(node, nodes.Gather) and _views(node.args[0], old)
    ):
        return False
    return all(arg is old or not _views(arg, old) for arg in node.args)


def _views(node: Node, base: Node) -> bool:
    return build.unview(node)[0] is base
