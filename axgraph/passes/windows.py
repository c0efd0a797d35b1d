"""Write out reductions over small windows, so that whatever uses them fuses into the same kernel.

Max pooling then finds each window's maximum and the place of it in one pass over the input.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted, use_counts
from axgraph.ir.symbolic import are_numbers
from axgraph.passes.matching import under_permutation
from axgraph.passes.simplify import simplified

_LARGEST_WINDOW = 9
_MOST_MAPS = 6


def unroll_windows(program: Program) -> Program:
    return program.per_scope(_unrolled)


def _unrolled(roots: Sequence[Node]) -> Sequence[Node]:
    uses = use_counts(roots)
    replacements: dict[Node, Node] = {}
    for node in ordered(roots):
        if not isinstance(node, nodes.Reduce) or not node.args[0].size:
            continue
        (x,) = node.args
        window = [x.shape[dim] for dim in node.dims]
        is_small = are_numbers(window) and math.prod(window) <= _LARGEST_WINDOW
        if is_small and _reads_a_window(x, node.dims, uses):
            terms = (
                _at(x, _fixing(node, at), node, uses)
                for at in itertools.product(*map(range, window))
            )
            combine = partial(build.apply, node.function, origin=node.origin)
            replacements[node] = reduce(combine, terms)
    return substituted(roots, replacements)


def _private_map(x: Node, uses: Counter[Node]) -> nodes.Map | None:
    base, _ = under_permutation(x) or (None, None)
    return base if isinstance(base, nodes.Map) and uses[base] == 1 else None


def _reads_a_window(x: Node, dims: Sequence[int], uses: Counter[Node]) -> bool:
    """Whether `x` is a few maps of operands, one of which shares a base dimension with `dims`."""
    pending, maps, found = [x], 0, False
    while pending and maps <= _MOST_MAPS:
        _, index = build.unview(term := pending.pop())
        if inner := _private_map(term, uses):
            maps += 1
            pending += [build.view(arg, x.shape, index) for arg in inner.args]
        else:
            moved = {index.dims[k] for k, n in enumerate(x.shape) if k not in dims and n > 1}
            found |= any(index.dims[k] is not None and index.dims[k] in moved for k in dims)
    return found and maps <= _MOST_MAPS


def _fixing(node: nodes.Reduce, position: Sequence[int]) -> IndexMap:
    """From the reduction's result to its operand, at one position of the window."""
    rank, fixed = len(node.args[0].shape), dict(zip(node.dims, position, strict=True))
    kept = IndexMap.of([k for k in range(rank) if k not in fixed], rank)
    return kept._replace(offsets=tuple(fixed.get(k, 0) for k in range(rank)))


def _at(x: Node, index: IndexMap, result: Node, uses: Counter[Node]) -> Node:
    if inner := _private_map(x, uses):
        index = index.then(build.unview(x)[1])
        args = tuple(_at(arg, index, result, uses) for arg in inner.args)
        return simplified(replace(inner, args=args, shape=result.shape))
    return build.view(x, result.shape, index)
