"""Avoid building a joined or padded tensor only to take it apart, add it or map over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt, substituted, use_counts
from axgraph.ir.symbolic import surely, typical
from axgraph.passes.matching import as_assembled, sums_in, total_of


def simplify_joins(program: Program) -> Program:
    program = program.rewritten(without_detour).per_scope(_merged_pads, nodes.Assemble)
    return program.per_scope(_maps_moved_in, nodes.Assemble)


def without_detour(node: Node) -> Node | None:
    """A view of a part, in place of a view of the whole that stays within that part."""
    if isinstance(node, nodes.Assemble) and len(node.args) == 1:
        part, place = node.args[0], node.places[0]
        if part.size and place.is_permutation(part.shape, node.shape):
            movers = [place.movers(dim, part.shape) for dim in range(len(node.shape))]
            return build.broadcast(part, node.shape, [ks[0] if ks else None for ks in movers])
    if isinstance(node, nodes.View) and isinstance(whole := node.args[0], nodes.Assemble):
        for part, place in zip(whole.args, whole.places, strict=True):
            if node.size and part.size and (index := _within(node, part.shape, place)):
                return build.view(part, node.shape, index, node.origin)
    return None


def _within(view: nodes.View, shape: Shape, place: IndexMap) -> IndexMap | None:
    """The view's map into a part of `shape` at `place`, if it stays inside that part."""
    if (view.shape, view.index) == (shape, place):
        return IndexMap.identity(len(shape))
    dims: list[int | None] = []
    offsets = [0] * len(shape)
    for dim, start in enumerate(place.offsets):
        movers = place.movers(dim, shape)
        low, high = view.index.bounds(dim, view.shape)
        if len(movers) > 1 or (movers and place.steps[movers[0]] != 1):
            return None
        if not (surely(low >= start) and surely(high <= place.bounds(dim, shape)[1])):
            return None
        dims.append(movers[0] if movers else None)
        if movers:
            offsets[movers[0]] = -start
    steps = tuple(int(dim is not None) for dim in dims)
    return view.index.then(IndexMap(tuple(dims), steps, tuple(offsets)))


def _merged_pads(roots: Sequence[Node]) -> Sequence[Node]:
    """The gradients of separate slices, each padded with zeros and added up, are one join."""
    uses, replacements = use_counts(roots), {}
    for node, terms in sums_in(ordered(roots), uses):
        padded = {
            term: whole
            for term in terms
            if uses[build.unview(term)[0]] == 1 and (whole := as_assembled(term))
            if whole.fill == 0 and all(part.size for part in whole.args)
        }
        pieces = [pair for x in padded.values() for pair in zip(x.args, x.places, strict=True)]
        if len(padded) > 1 and any(_apart(pieces, dim) for dim in range(len(node.shape))):
            parts, places = zip(*pieces, strict=True)
            joined = build.assemble(parts, places, node.shape, origin=node.origin)
            replacements[node] = total_of([joined, *(x for x in terms if x not in padded)])
    return substituted(roots, replacements)


def _apart(pieces: Sequence[tuple[Node, IndexMap]], dim: int) -> bool:
    ranges = [place.bounds(dim, part.shape) for part, place in pieces]
    ranges.sort(key=lambda ends: typical(ends[0]))
    return all(surely(high < low) for (_, high), (low, _) in pairwise(ranges))


def _maps_moved_in(roots: Sequence[Node]) -> list[Node]:
    """Map before merging dimensions, not after, so that the map fuses with the part's maker.

    This is what joins an activation's gradient to that of the pooling behind it.
    """
    uses = use_counts(roots)
    new: dict[Node, Node] = {}
    for old in ordered(roots):
        node = new[old] = rebuilt(old, [new[arg] for arg in old.args])
        if not isinstance(old, nodes.Map):
            continue
        for k, arg in enumerate(node.args):
            whole = as_assembled(arg) if uses[build.unview(old.args[k])[0]] == 1 else None
            if whole and len(whole.args) == 1 and whole.args[0].size == whole.size:
                part, place = whole.args[0], whole.places[0]
                args = [part if x is arg else build.view(x, part.shape, place) for x in node.args]
                inner = replace(node, args=tuple(args), shape=part.shape)
                new[old] = build.assemble([inner], [place], node.shape, origin=node.origin)
                break
    return [new[root] for root in roots]
