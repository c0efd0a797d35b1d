"""Ways to see through views, which rewrite rules share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import typical, typical_product
from axgraph.target import Target

EXPANSION = 4
"""How many times larger than its factors, and than what it ends in, a product is to be tiled."""


def is_expanding(node: Node) -> bool:
    """Whether it is a product that is larger than both its factors, and much larger than one."""
    if not isinstance(node, nodes.Contract):
        return False
    sizes = [typical(build.unview(x)[0].size) for x in node.args]
    return EXPANSION * min(sizes) <= typical(node.size) >= max(sizes)


def is_long_attention(node: Node, target: Target) -> bool:
    """Whether it is a matmul beyond the cache, with many more rows and columns than terms."""
    if not isinstance(node, nodes.Contract) or typical(node.nbytes) < target.beyond_cache:
        return False
    in_x, in_y = (set(build.varying_dims(x)) - set(node.dims) for x in node.args)
    rows, columns, depth = (
        typical_product(node.args[0].shape[k] for k in dims)
        for dims in (in_x - in_y, in_y - in_x, node.dims)
    )
    return min(rows, columns) >= 2 * EXPANSION * depth and not any(map(build.slides, node.args))


def operands_of(x: Node, *functions: str) -> list[Node] | None:
    """If `x` is, under any view, a map of one of `functions`: its operands under that view."""
    base, index = build.unview(x)
    if isinstance(base, nodes.Map) and base.function in functions:
        return [build.view(arg, x.shape, index) for arg in base.args]
    return None


def under_permutation(x: Node) -> tuple[Node, list[int | None]] | None:
    """If `x` only reorders some node: that node, and its dimension for each of `x`'s."""
    base, index = build.unview(x)
    if not index.is_permutation(x.shape, base.shape):
        return None
    return base, [dim if n != 1 else None for dim, n in zip(index.dims, x.shape, strict=True)]


def from_base(x: Node) -> IndexMap | None:
    """If `x` only reorders some node: the map from that node's positions to `x`'s."""
    base, dims = under_permutation(x) or (None, [])
    if base is None:
        return None
    back = (dims.index(dim) if dim in dims else None for dim in range(len(base.shape)))
    return IndexMap.of(back, len(dims))


def as_assembled(x: Node) -> nodes.Assemble | None:
    """`x` as one assembled tensor, if it is one or a transpose of one."""
    base, back = build.unview(x)[0], from_base(x)
    if back is None or not isinstance(base, nodes.Assemble):
        return None
    places = tuple(place.then(back) for place in base.places)
    return replace(base, shape=x.shape, places=places)


def joint_dims(operands: Iterable[Node]) -> list[int]:
    """The dimensions along which any of the operands varies."""
    return sorted({dim for x in operands for dim in build.varying_dims(x)})


def spread(x: Node, dims: Sequence[int], shape: Sequence[int]) -> Node:
    """`x`, whose dimensions are `dims` of `shape`, broadcast along the others."""
    return build.broadcast(
        x, shape, [dims.index(k) if k in dims else None for k in range(len(shape))]
    )


def terms_of(x: Node, uses: Counter[Node]) -> list[Node]:
    """What `x` is the sum of, looking into the partial sums that nothing else uses."""
    return _terms(x, uses, set())


def sums_in(order: Sequence[Node], uses: Counter[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Each sum among the `ordered` nodes that is not just a part of another, with its terms."""
    opened: set[Node] = set()
    for node in reversed(order):
        if isinstance(node, nodes.Map) and node.function == "add" and node not in opened:
            yield node, _terms(node, uses, opened)


def _terms(x: Node, uses: Counter[Node], opened: set[Node]) -> list[Node]:
    terms, pending = [], [x]
    while pending:
        term = pending.pop()
        base, _ = under_permutation(term) or (None, None)
        if base and (term is x or uses[base] == 1) and (parts := operands_of(term, "add")):
            opened.add(base)
            pending += reversed(parts)
        else:
            terms.append(term)
    return terms


def total_of(terms: Sequence[Node]) -> Node:
    return reduce(partial(build.apply, "add"), terms)
