"""Find the values that are best computed early, since they stand for several others.

    y = x · s(x)            forwards, which would have to store x and s(x), and perhaps more,
    slope = f(x, s(x))      so that this can be computed backwards

Such a slope is a function of one tensor. Computed beside `y`, it alone has to be stored.
"""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import users


def condensed_values(order: Sequence[Node]) -> list[list[Node]]:
    """For each such value, the nodes that lead to it from its one tensor. It comes last itself.

    `order` lists a scope that has been laid out.
    """
    sources: dict[Node, Node] = {}
    for node in order:
        if isinstance(node, nodes.Map):
            own = {sources.get(x, x) for x in node.args if build.uniform_value(x) is None}
            if len(own) == 1:
                sources[node] = own.pop()
    if not sources:
        return []
    users_of, found = users(order), []

    def stays_within(node: Node, source: Node) -> bool:
        return all(sources.get(user) is source for user in users_of[node])

    for value, source in sources.items():
        if len(users_of[value]) != 1 or stays_within(value, source):
            continue

        def operands(node: Node, source: Node = source) -> list[Node]:
            return [] if node is source else [x for x in node.args if sources.get(x, x) is source]

        way = ordered([value], operands)
        inside = set(way)
        shared = (x for x in way[:-1] if not inside.issuperset(users_of[x]))
        if (
            isinstance(source, nodes.Map | nodes.Contract)
            and sum(stays_within(x, source) for x in shared) > 1
        ):
            found.append(way)
    return found
