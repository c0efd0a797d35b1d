"""Turn the gradient of a stencil into a stencil.

    g = (pad(d, (0, 2)) + pad(2 * d, (2, 0)))[1:-1]      →      p = pad(d, (2, 2))
                                                                g = p[3:-1] + 2 * p[1:-3]

The left side stores a padded copy for each term, and then their sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted, use_counts, users
from axgraph.ir.symbolic import are_numbers, typical
from axgraph.passes.matching import as_assembled, sums_in, total_of

_MOST_GROWTH = 2  # of the shared padded tensor over each that it replaces


class _Shifted(NamedTuple):
    """A term that is `scale(source)`, placed at `offsets` among zeros."""

    source: Node
    offsets: tuple[int, ...]
    scale: Callable[[Node], Node]


def share_pads(program: Program) -> Program:
    return program.per_scope(_shared, nodes.Assemble)


def _shared(roots: Sequence[Node]) -> Sequence[Node]:
    order, uses = ordered(roots), use_counts(roots)
    users_of, replacements = users(order), {}
    for node, terms in sums_in(order, uses):
        groups: dict[object, dict[int, _Shifted]] = {}
        for k, term in enumerate(terms):
            if shifted := _as_shifted(term):
                key = *build.unview(shifted.source), shifted.source.shape
                groups.setdefault(key, {})[k] = shifted
        shared = {}
        for group in (group for group in groups.values() if len(group) > 1):
            shared.update(_windows(group, node))
        if not shared:
            continue
        # A slice is taken of each term, so that the sum fuses with what uses the slice.
        (user, *others) = users_of[node] or [node]
        is_sliced = isinstance(user, nodes.View) and not others and node not in roots
        result = user if is_sliced and typical(user.size) <= typical(node.size) else node
        index = build.unview(result)[1]
        replacements[result] = total_of(
            [
                scale(build.view(window, result.shape, index))
                for window, scale in (shared.get(k, (x, _same)) for k, x in enumerate(terms))
            ]
        )
    return substituted(roots, replacements)


def _same(x: Node) -> Node:
    return x


def _as_shifted(term: Node) -> _Shifted | None:
    whole, rank = as_assembled(term), len(term.shape)
    if whole is None or whole.fill != 0 or len(whole.args) != 1:
        return None
    (part,), (place,) = whole.args, whole.places
    dims = [dim for dim in place.dims if dim is not None]
    is_shift = sorted(dims) == list(range(rank)) and set(place.steps) == {1}
    if not (is_shift and part.size and are_numbers(place.offsets)):
        return None
    part = build.transpose(part, [dims.index(dim) for dim in range(rank)])
    base, index = build.unview(part)
    if isinstance(base, nodes.Map) and base.function in ("multiply", "negative"):
        numbers = [build.uniform_value(x) for x in base.args]
        if numbers.count(None) == 1 and all(x is None or math.isfinite(x) for x in numbers):

            def scale(x: Node) -> Node:
                args = (x if n is None else build.full(n, x.shape, x.dtype) for n in numbers)
                return replace(base, args=tuple(args), shape=x.shape)

            source = base.args[numbers.index(None)]
            return _Shifted(build.view(source, part.shape, index), place.offsets, scale)
    return _Shifted(part, place.offsets, _same)


def _windows(
    group: dict[int, _Shifted], total: Node
) -> dict[int, tuple[Node, Callable[[Node], Node]]]:
    """For each term, a view of one padded tensor, and what is then to be done with it."""
    source, shape = next(iter(group.values())).source, total.shape
    starts = list(zip(*(x.offsets for x in group.values()), strict=True))
    widths = [
        (max(own), n - length - min(own))
        for own, n, length in zip(starts, shape, source.shape, strict=True)
    ]
    padded = build.pad(source, widths)
    if typical(padded.size) > _MOST_GROWTH * typical(total.size):
        return {}

    def window(offsets: Sequence[int]) -> Node:
        moved = tuple(max(own) - start for own, start in zip(starts, offsets, strict=True))
        return build.view(padded, shape, IndexMap.identity(len(shape))._replace(offsets=moved))

    return {k: (window(x.offsets), x.scale) for k, x in group.items()}
