"""Make one product of a step's products with fixed weights, such as those of a cell's gates.

Products that share their input join their weights side by side; products that are added up join
them end to end. Hoisting then takes the joining out of the loop.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, use_counts
from axgraph.passes.matching import spread, sums_in, total_of, under_permutation
from axgraph.passes.scans.draft import Draft, rewrite_scans


def merge(program: Program) -> Program:
    return rewrite_scans(program, _merged)


def _merged(draft: Draft) -> Sequence[Node]:
    draft.substitute(_merged_sums(draft))
    draft.substitute(_merged_siblings(draft))
    last, stacks = draft.finish()
    return [*last.values(), *(stacks[x] for x in draft.stacked)]


class _Product(NamedTuple):
    """A contraction of data with weights, over the kept dimensions and then the summed ones."""

    data: Node
    weights: Node
    rank: int
    factors: np.dtype | None

    def contracted(self) -> Node:
        depth = range(self.rank, len(self.data.shape))
        return build.contract(self.data, self.weights, depth, factors=self.factors)


def _as_product(term: Node, varying: set[Node]) -> _Product | None:
    base, dims = under_permutation(term) or (None, [])
    if not isinstance(base, nodes.Contract) or base.masked or not base.args[0].size:
        return None
    weights, data = sorted(base.args, key=varying.__contains__)
    if weights in varying or data not in varying:
        return None
    kept = [k for k in range(len(data.shape)) if k not in base.dims]
    order = [None if dim is None else kept[dim] for dim in dims] + list(base.dims)
    shape = [1 if dim is None else data.shape[dim] for dim in order]
    data, weights = (build.broadcast(x, shape, order) for x in (data, weights))
    return _Product(data, weights, len(dims), base.factors)


def _joined(operands: Sequence[Node], dim: int) -> Node:
    """Operands that broadcast alike, joined along `dim` without storing what is broadcast."""
    dims = build.varying_dims(operands[0])
    whole = build.concatenate([build.transpose(x, dims) for x in operands], dims.index(dim))
    shape = list(operands[0].shape)
    shape[dim] = whole.shape[dims.index(dim)]
    return spread(whole, dims, shape)


def _pattern(product: _Product, dim: int) -> Hashable:
    """Equal for products that differ only along `dim`."""
    shape = product.data.shape
    varying = tuple(map(build.varying_dims, product[:2]))
    return varying, dim, shape[:dim], shape[dim + 1 :], product.data.dtype, product.factors


def _alike(keyed: Iterable[tuple[Hashable, Node, _Product]]) -> list[dict[Node, _Product]]:
    groups: dict[Hashable, dict[Node, _Product]] = {}
    for key, node, product in keyed:
        groups.setdefault(key, {})[node] = product
    return [group for group in groups.values() if len(group) > 1]


def _merged_sums(draft: Draft) -> dict[Node, Node]:
    varying = draft.depending_on([*draft.starts, *draft.sequences])
    recurrent = draft.depending_on([*draft.starts])  # a product without the state can be hoisted
    uses = use_counts(draft.outputs)
    replacements = {}
    for node, terms in sums_in(ordered(draft.outputs), uses):
        groups = _alike(
            ((_pattern(product, product.rank), term in recurrent), term, product)
            for term in terms
            if uses[build.unview(term)[0]] == 1 and (product := _as_product(term, varying))
            if all(product.rank in build.varying_dims(x) for x in product[:2])
        )
        for group in groups:
            data, weights, (rank, *_), (factors, *_) = zip(*group.values(), strict=True)
            joined = _Product(_joined(data, rank), _joined(weights, rank), rank, factors)
            terms = [joined.contracted(), *(term for term in terms if term not in group)]
            replacements[node] = total_of(terms)
    return replacements


def _merged_siblings(draft: Draft) -> dict[Node, Node]:
    varying = draft.depending_on([*draft.starts, *draft.sequences])
    keyed = []
    for node in ordered(draft.outputs):
        product = _as_product(node, varying) if isinstance(node, nodes.Contract) else None
        if product and (dim := _weights_own_dim(product)) is not None:
            keyed.append(((_pattern(product, dim), build.unview(product.data)), node, product))
    replacements = {}
    for group in _alike(keyed):
        first = next(iter(group.values()))
        dim = _weights_own_dim(first)
        assert dim is not None
        weights = _joined([product.weights for product in group.values()], dim)
        base, index = build.unview(first.data)
        joined = first._replace(
            data=build.view(base, weights.shape, index), weights=weights
        ).contracted()
        start = 0
        for node in group:
            replacements[node] = build.narrow(joined, dim, start, node.shape[dim])
            start += node.shape[dim]
    return replacements


def _weights_own_dim(product: _Product) -> int | None:
    in_data, in_weights = map(build.varying_dims, product[:2])
    return max((k for k in in_weights if k < product.rank and k not in in_data), default=None)
