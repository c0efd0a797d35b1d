"""Decide which work items share a kernel.

A kernel walks one shape. It may begin with a product, holds any elementwise work, and ends in
stores, reductions or one accumulation. Nothing is computed twice: a value that another kernel
needs is stored.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import pairwise

from axgraph.ir import nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.symbolic import typical
from axgraph.plan.groups import Group, Groups
from axgraph.plan.slopes import condensed_values
from axgraph.plan.work import Work
from axgraph.target import Target


def fuse(
    work: Sequence[Work], target: Target, in_loop: bool, late: Set[Work] = frozenset()
) -> Groups:
    """The `late` items share their kernels with elementwise work alone."""
    groups = Groups(work)
    for first, second in _candidates(work, groups, in_loop):
        ours, theirs = groups.of[first], groups.of[second]
        if ours is not theirs and _fit_one_kernel(ours, theirs, target):
            members = _members(ours, theirs) if late else ()
            if late.isdisjoint(members) or all(map(_is_elementwise, members)):
                groups.merge(ours, theirs)
    return groups


def _candidates(work: Sequence[Work], groups: Groups, in_loop: bool) -> Iterator[tuple[Work, Work]]:
    """The pairs worth merging, the surest gains first."""
    computing = {item.node: item for item in work if item.kind == "compute"}
    for way in condensed_values(ordered(item.node for item in work)):
        items = [computing[node] for node in way if node in computing]
        yield from ((maker, user) for user in items for maker in user.fusable if maker in items)
    # A value that one kernel alone uses is never stored if it is computed there.
    uses = Counter(maker for item in work for maker in (*item.fusable, *item.finished))
    edges = [(maker, item) for item in reversed(work) for maker in item.fusable]
    yield from (
        (maker, user) for maker, user in edges if uses[maker] == 1 and not _is_matmul(maker)
    )
    yield from ((maker, user) for maker, user in edges if uses[maker] == 1 and _is_matmul(maker))
    edges.reverse()
    for maker, user in edges:
        if len(groups.of[maker].after) == 1:
            yield maker, user
    yield from edges

    # Kernels that walk the same tensor read it once if they run together.
    kernels = [item for item in work if item.kind in ("compute", "copy") and not item.is_alone]
    siblings: dict[tuple[Node | None, tuple[int, ...]], list[Work]] = {}
    for item in kernels:
        size = typical(math.prod(item.space))
        walked: list[Node | None] = [x for x in item.reads if 4 * typical(x.size) >= size > 1]
        if size == 1 or in_loop:  # here the cost of a launch counts for most
            walked.append(None)
        for node in walked:
            siblings.setdefault((node, item.space), []).append(item)
    for items in siblings.values():
        plain = [item for item in items if not _is_matmul(item)]
        for first, second in pairwise(plain):
            if in_loop or not any(map(_is_matmul, _members(groups.of[first], groups.of[second]))):
                yield first, second


def _is_elementwise(item: Work) -> bool:
    return item.kind == "copy" or isinstance(item.node, nodes.Map)


def _is_matmul(item: Work) -> bool:
    return item.kind == "compute" and isinstance(item.node, nodes.Contract)


def _members(first: Group, second: Group) -> list[Work]:
    return first.members + second.members


def _fit_one_kernel(first: Group, second: Group, target: Target) -> bool:
    if len(first.members) + len(second.members) > target.largest_kernel:
        return False
    members = _members(first, second)
    computed = [item.node for item in members if item.kind == "compute"]
    matmuls = sum(isinstance(node, nodes.Contract) for node in computed)
    reduced = {node.dims for node in computed if isinstance(node, nodes.Reduce)}
    scatters = [node for node in computed if isinstance(node, nodes.Fold | nodes.Scatter)]
    if matmuls > 1 or len(scatters) > 1 or (reduced and (matmuls or scatters)):
        return False
    if matmuls and scatters:
        return target.folding_matmuls and isinstance(scatters[0], nodes.Fold)
    if matmuls:
        return target.epilogues
    return len(reduced) <= 1 or target.mixed_reductions
