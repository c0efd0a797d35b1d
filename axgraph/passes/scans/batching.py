"""Compute a step's node for all steps at once, along a new first dimension."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node

_UNBATCHED = (
    nodes.Scan,
    nodes.ScanResult,
    nodes.Call,
    nodes.CallResult,
    nodes.Barrier,
    nodes.Collective,
)


def repeated(x: Node, steps: int) -> Node:
    return build.broadcast(x, (steps, *x.shape), [None, *range(len(x.shape))])


def batched(node: Node, args: Sequence[Node]) -> Node:
    """`args` are the node's operands, each with the new dimension."""
    shape = (args[0].shape[0], *node.shape)
    changed = replace(node, args=tuple(args), shape=shape)
    match changed:
        case nodes.Map():
            return changed
        case nodes.View(index=index):
            return build.view(args[0], shape, _with_time(index), node.origin)
        case nodes.Reduce(dims=dims) | nodes.Contract(dims=dims):
            return replace(changed, dims=tuple(dim + 1 for dim in dims))
        case nodes.Prefix(dim=dim):
            return replace(changed, dim=dim + 1)
        case nodes.Assemble(places=places):
            return replace(changed, places=tuple(map(_with_time, places)))
        case nodes.Fold(index=index):
            return replace(changed, index=_with_time(index))
        case nodes.Gather() | nodes.Scatter():
            return replace(changed, index=_with_time(changed.index), dim=changed.dim + 1)
    raise NotImplementedError(f"{node} cannot be computed for all steps at once")


def can_batch(node: Node) -> bool:
    return not isinstance(node, _UNBATCHED)


def _with_time(index: IndexMap) -> IndexMap:
    dims = (None if dim is None else dim + 1 for dim in index.dims)
    return IndexMap((0, *dims), (1, *index.steps), (0, *index.offsets))
