"""Find a long sum in a product that the program has made already.

Attention's gradient has Σₛ p·(Σₖ g·v), which is Σₖ g·(Σₛ p·v), and the inner sum is its own result.
The short sum is known before the long tensors are, which can then be walked once.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical_product
from axgraph.passes.matching import operands_of, under_permutation


def reassociate(program: Program) -> Program:
    return program.per_scope(_reassociated)


def _is_plain(x: Node | None) -> bool:
    return (
        isinstance(x, nodes.Contract) and not x.masked and x.factors is None and x.dtype.kind == "f"
    )


def _reassociated(roots: Sequence[Node]) -> Sequence[Node]:
    order, made = ordered(roots), dict[Hashable, list[nodes.Contract]]()
    for node in order:
        if isinstance(node, nodes.Contract) and _is_plain(node):
            made.setdefault(frozenset(build.unview(x)[0] for x in node.args), []).append(node)
    replacements: dict[Node, Node] = {}
    for node in order:
        if made and isinstance(node, nodes.Reduce) and node.function == "add":
            factors = operands_of(node.args[0], "multiply") or []
            for pair in (factors, factors[::-1]) if factors else ():
                if short := _short_sum(node, pair[0], pair[1], made):
                    replacements[node] = short
    return substituted(roots, replacements)


def _short_sum(
    node: nodes.Reduce, inner: Node, weights: Node, made: dict[Hashable, list[nodes.Contract]]
) -> Node | None:
    product, dims = under_permutation(inner) or (None, [])
    if not isinstance(product, nodes.Contract) or not _is_plain(product):
        return None
    # One space for all: the dimensions that `node` walks, and then the product's depth.
    own = product.args[0].shape
    kept, rank = [k for k in range(len(own)) if k not in product.dims], len(dims)
    order = [None if dim is None else kept[dim] for dim in dims] + list(product.dims)
    space = [1 if dim is None else own[dim] for dim in order]
    if typical_product(space[rank:]) >= typical_product(space[k] for k in node.dims):
        return None
    weights = build.broadcast(weights, space, [*range(rank), *[None] * len(product.dims)])
    operands = [build.broadcast(x, space, order) for x in product.args]
    rest = [k for k in range(len(space)) if k not in node.dims]
    for outer, values in (operands, operands[::-1]):
        if not set(node.dims).isdisjoint(build.varying_dims(outer)):
            continue
        for known in made.get(frozenset(build.unview(x)[0] for x in (weights, values)), ()):
            if result := _as_known(known, (weights, values), node.dims):
                terms = build.apply(
                    "multiply", build.transpose(outer, rest), result, origin=node.origin
                )
                return build.reduce("add", terms, range(len(node.shape), len(rest)), node.origin)
    return None


def _as_known(known: nodes.Contract, operands: Sequence[Node], dims: Sequence[int]) -> Node | None:
    """The product of `operands` over `dims` as a view of `known`, if they are the same."""
    wanted = _roles(operands, dims)
    for args in (known.args, known.args[::-1]):
        own = _roles(args, known.dims)
        starts = [(x, index.offsets) for x, index in map(build.unview, (*operands, *args))]
        roles = [[role for role in each if role] for each in (wanted, own)]
        if starts[:2] == starts[2:] and len(set(roles[0])) == len(roles[0]) == len(roles[1]):
            kept = [role for k, role in enumerate(own) if k not in known.dims]
            if set(roles[0]) == set(roles[1]):
                places = [
                    kept.index(x) if x else None for k, x in enumerate(wanted) if k not in dims
                ]
                shape = [n for k, n in enumerate(operands[0].shape) if k not in dims]
                return build.broadcast(known, shape, places)
    return None


def _roles(operands: Sequence[Node], dims: Sequence[int]) -> list[Hashable]:
    """For each dimension that is longer than 1: all that it does in the product."""
    maps = [build.unview(x)[1] for x in operands]
    return [
        None if n == 1 else (n, k in dims, *((index.dims[k], index.steps[k]) for index in maps))
        for k, n in enumerate(operands[0].shape)
    ]
