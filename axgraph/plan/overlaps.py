"""Add many padded tensors up in one buffer, as the gradients of overlapping slices ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted, use_counts
from axgraph.passes.matching import as_assembled, sums_in, total_of
from axgraph.target import Target

_MOST_COPIES = 4  # a few padded copies are added in one pass, which is quicker


def accumulate_overlaps(program: Program, target: Target) -> Program:
    return program.per_scope(_accumulated, nodes.Assemble)


def _accumulated(roots: Sequence[Node]) -> Sequence[Node]:
    uses, replacements = use_counts(roots), {}
    for node, terms in sums_in(ordered(roots), uses):
        here = Counter(build.unview(term)[0] for term in terms)
        padded = {
            term: whole
            for term in terms
            if (whole := as_assembled(term)) and whole.fill == 0
            if uses[base := build.unview(term)[0]] == here[base]
        }
        if len(padded) <= _MOST_COPIES:
            continue
        total: tuple[Node, ...] = ()
        for whole in (padded[term] for term in terms if term in padded):
            for part, place in zip(whole.args, whole.places, strict=True):
                total = (nodes.Fold((part, *total), node.shape, node.dtype, whole.origin, place),)
        replacements[node] = total_of([*total, *(term for term in terms if term not in padded)])
    return substituted(roots, replacements)
