"""Dividing an optimizer's state among data-parallel ranks, which all hold the whole weights.

A gradient is then summed straight into shards (a reduce-scatter), each rank updates its shard, and
the new weights are gathered. That sends as much as an allreduce does.
"""

from __future__ import annotations

from collections.abc import Container

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, users
from axgraph.plan.ranking import Ranking
from axgraph.transformers.hetr.dimensions import Dim, dims_of
from axgraph.transformers.hetr.shards import Shards

LEAST_DIVIDED = 1 << 15  # elements. Less is not worth two messages of its own


def dims_to_divide(program: Program, state: Container[Slot], shards: Shards) -> dict[Slot, int]:
    """For the large slots of the optimizers' `state` that the program updates in all elements.

    It is the outermost dimension that divides about evenly, so that a shard is one run of memory.
    """
    found: dict[Slot, int] = {}
    ranking = Ranking(program, {})
    for node in ordered(program.roots):
        if not isinstance(node, nodes.State) or node.slot not in state or node.size < LEAST_DIVIDED:
            continue
        if isinstance(build.unview(program.writes.get(node.slot, node))[0], nodes.Map):
            lengths = {k: node.shape[k] for k in ranking.order(node)}
            even = [k for k, n in lengths.items() if n % shards.ranks == 0 or n > 8 * shards.ranks]
            found.update((node.slot, k) for k in even[:1])
    return found


def updates_of(program: Program, divided: set[Dim]) -> set[Node]:
    """The elementwise work on `divided` dimensions that leads to nothing but the new state."""
    order, results = ordered(program.roots), set(program.results)
    found: set[Node] = set()
    for node, its_users in reversed(users(order).items()):
        is_elementwise = isinstance(node, nodes.Map | nodes.View) and node not in results
        if is_elementwise and found.issuperset(its_users) and not divided.isdisjoint(dims_of(node)):
            found.add(node)
    return found
