"""Make one product of those that take adjacent slices of a tensor, as a cell's gradients do."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical


def merge_slices(program: Program) -> Program:
    return program.per_scope(_merged)


def _merged(roots: Sequence[Node]) -> Sequence[Node]:
    alike: dict[tuple[int, int, Hashable], dict[int, nodes.Contract]] = {}
    for node in ordered(roots):
        if isinstance(node, nodes.Contract) and node.args[0].size:
            for key, start in _as_slices(node):
                alike.setdefault(key, {})[start] = node
    replacements: dict[Node, Node] = {}
    for (side, dim, _), by_start in alike.items():
        starts = sorted(by_start, key=typical)
        first = by_start[starts[0]]
        shape = list(first.args[side].shape)
        length, shape[dim] = shape[dim], shape[dim] * len(starts)
        adjacent = {later - earlier for earlier, later in pairwise(starts)} == {length}
        if adjacent and replacements.keys().isdisjoint(by_start.values()):
            x, y = (build.view(base, shape, index) for base, index in map(build.unview, first.args))
            whole = build.contract_like(first, x, y, first.dims)
            kept = dim - sum(summed < dim for summed in first.dims)
            for k, start in enumerate(starts):
                replacements[by_start[start]] = build.narrow(whole, kept, k * length, length)
    return substituted(roots, replacements)


def _as_slices(product: nodes.Contract) -> Iterator[tuple[tuple[int, int, Hashable], int]]:
    """For each kept dimension that one operand alone has: all but its start, and its start."""
    for side, (ours, theirs) in enumerate((product.args, product.args[::-1])):
        base, index = build.unview(ours)
        for dim in set(build.varying_dims(ours)) - {*product.dims, *build.varying_dims(theirs)}:
            moved = index.dims[dim]
            if moved is not None and index.steps[dim] == 1 and ours.shape[dim] != base.shape[moved]:
                offsets = tuple(0 if k == moved else start for k, start in enumerate(index.offsets))
                rest = (base, index._replace(offsets=offsets), ours.shape, product.dims)
                yield (
                    (side, dim, (*rest, product.masked, product.factors, build.unview(theirs))),
                    index.offsets[moved],
                )
