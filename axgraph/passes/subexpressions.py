"""Common subexpression elimination: one node for all that compute the same thing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from axgraph.ir import nodes
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, rewrite

_COMMUTATIVE = frozenset({"add", "multiply", "equal", "not_equal", "and", "or", "xor"})
_LARGEST_COMPARED = 1 << 16  # bytes; larger constants are the same only if they are one array


def eliminate_common(program: Program) -> Program:
    return program.per_scope(_merged)


def _merged(roots: Sequence[Node]) -> Sequence[Node]:
    first: dict[Hashable, Node] = {}
    return rewrite(roots, lambda node: first.setdefault(_identity(node), node), bodies=False)


def _identity(node: Node) -> Hashable:
    if isinstance(node, nodes.Parameter):
        return node
    if isinstance(node, nodes.Constant):
        data = node.value.tobytes() if node.nbytes <= _LARGEST_COMPARED else id(node.value)
        return node.shape, node.dtype, data
    if isinstance(node, nodes.Map) and node.function in _COMMUTATIVE:
        return node.function, frozenset(node.args)
    kind: type = type(node)
    return kind, node.args, node.shape, node.dtype, node.attributes()
