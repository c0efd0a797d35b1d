"""Undo the reshaping of a large product's values, so that later steps see one chain of work.

    s = contract(q, k)        [B, H, T, S]            s = contract(q, k)     [B, H, T, S]
    r = merge(s)              [B·H, T, S]       →     p = softmax(s)         [B, H, T, S]
    p = softmax(r)            [B·H, T, S]             o = contract(p, v)     [B, H, T, D]
    o = contract(split(p), v) [B, H, T, D]

All such work is done in the finest shape that any of it has. Splitting a dimension is only a view,
so the other operands can always follow, and what leaves the chain is merged again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import is_expanding

_DEEPEST_MASK = 3  # ops

Splits = dict[int, Shape]
"""For some dimensions, the lengths of the items that each is split into, outermost first."""


def unmerge_scores(program: Program) -> Program:
    return program.per_scope(_unmerged)


def _unmerged(roots: Sequence[Node]) -> Sequence[Node]:
    order, chain = ordered(roots), set[Node]()
    for node in order:
        is_link = isinstance(node, nodes.Map | nodes.View) or _is_merge(node)
        if _is_scores(node) or (
            is_link and any(x in chain and x.size == node.size for x in node.args)
        ):
            chain.add(node)
    wanted: dict[Node, Splits] = {}  # by a user that splits it
    for node in reversed(order) if chain else ():
        users = [node] if node in chain or not chain.isdisjoint(node.args) else []
        if node in wanted and isinstance(node, nodes.Map):
            users += [_split(x, wanted[node]) for x in node.args]
        for view in users:
            base, index = build.unview(view)
            if base in chain and (splits := _splits_of(index, view.shape, base.shape)):
                wanted.setdefault(base, splits)
    sizes = {node.size for node in chain}
    views = (node for node in order if isinstance(node, nodes.View) and node.size in sizes)
    if not (wanted or any(map(_is_merge, chain)) or any(_made_again(x) is not x for x in views)):
        return roots
    new: dict[Node, Node] = {}
    for old in order:
        node = rebuilt(old, [new[x] for x in old.args])
        if isinstance(node, nodes.View):
            node = _through_merge(node)
            node = _made_again(node) if node.size in sizes else node
        elif isinstance(node, nodes.Gather) and build.unview(old.args[0])[0] in chain:
            node = _finer_gather(node)
        elif isinstance(node, nodes.Map | nodes.Reduce | nodes.Contract):
            kept = [k for k in range(len(node.args[0].shape)) if k not in getattr(node, "dims", ())]
            splits = {kept[dim]: items for dim, items in wanted.get(old, {}).items()}
            for x, was in zip(node.args, old.args, strict=True):
                splits |= _merged_dims(x) if build.unview(was)[0] in chain else {}
            node = _in_finer_shape(node, splits) if splits else node
            if splits and not isinstance(old, nodes.Contract):
                chain.add(old)  # a row's maximum, for one, and what is computed from that
        new[old] = node
    return [new[root] for root in roots]


def _is_scores(node: Node) -> bool:
    """A convolution, or a layer's product with its weights, is often reshaped, and is no such."""
    if not is_expanding(node) or any(map(build.slides, node.args)):
        return False
    return typical(node.size) >= 2 * max(typical(build.unview(x)[0].size) for x in node.args)


def _is_merge(node: Node) -> bool:
    return isinstance(node, nodes.Assemble) and [x.size for x in node.args] == [node.size]


def _splits_of(index: IndexMap, shape: Shape, base_shape: Shape) -> Splits:
    """The dimensions of the base that the domain has as several, which fill it row-major."""
    splits = {}
    for dim, n in enumerate(base_shape):
        movers = index.movers(dim, shape)[::-1]
        items = tuple(shape[k] for k in movers)
        is_dense = tuple(index.steps[k] for k in movers) == row_major(items)
        if len(items) > 1 and is_dense and math.prod(items) == n:
            splits[dim] = items
    return splits


def _merged_dims(x: Node) -> Splits:
    """The dimensions of `x` that run along all of a dimension which a merge has made."""
    base, index = build.unview(x)
    if not isinstance(base, nodes.Assemble) or not _is_merge(base):
        return {}
    merged = _splits_of(base.places[0], base.args[0].shape, base.shape)
    return {
        k: merged[dim]
        for k, dim in enumerate(index.dims)
        if dim in merged and index.steps[k] == 1 and x.shape[k] == base.shape[dim]
    }


def _splitting(shape: Shape, splits: Splits) -> tuple[Shape, IndexMap]:
    """The finer shape, and the map from it to `shape`."""
    items = [splits.get(k, (n,)) for k, n in enumerate(shape)]
    dims = tuple(k for k, lengths in enumerate(items) for _ in lengths)
    steps = tuple(step for lengths in items for step in row_major(lengths))
    return tuple(n for lengths in items for n in lengths), IndexMap(dims, steps, (0,) * len(shape))


def _split(x: Node, splits: Splits) -> Node:
    return build.view(x, *_splitting(x.shape, splits))


def _through_merge(view: Node) -> Node:
    """A view that splits all that was merged, and in the same way, is one of what was merged."""
    while isinstance(whole := build.unview(view)[0], nodes.Assemble) and _is_merge(whole):
        (part,), (place,), index = whole.args, whole.places, build.unview(view)[1]
        dims, steps = [None] * len(view.shape), [0] * len(view.shape)
        offsets = [0] * len(part.shape)
        merged = _splits_of(place, part.shape, whole.shape)
        if (
            not view.size
            or not merged.items() <= _splits_of(index, view.shape, whole.shape).items()
        ):
            break
        for dim in range(len(whole.shape)):
            ours, theirs = index.movers(dim, view.shape), place.movers(dim, part.shape)
            if dim in merged:
                for k, own in zip(ours, theirs, strict=True):
                    dims[k], steps[k] = own, 1  # type: ignore[call-overload]
            elif [place.steps[own] for own in theirs] not in ([], [1]):
                return view
            elif theirs:
                offsets[theirs[0]] = index.offsets[dim]
                for k in ours:
                    dims[k], steps[k] = theirs[0], index.steps[k]  # type: ignore[call-overload]
        inner = IndexMap(tuple(dims), tuple(steps), tuple(offsets))
        view = build.view(part, view.shape, inner, view.origin)
    return view


def _as_operand(x: Node, splits: Splits) -> Node:
    """What is made of small tensors alone, as a mask is, is made again in the finer shape."""
    if not _is_spread_out(x):
        return _through_merge(_split(x, splits))
    args = tuple(_as_operand(arg, splits) for arg in x.args)
    return replace(x, args=args, shape=args[0].shape)


def _made_again(x: Node) -> Node:
    """Likewise for a view that only splits such a tensor, as a gradient's may do."""
    base, index = build.unview(x)
    if base.size != x.size or not _is_spread_out(base):
        return x
    splits = _splits_of(index, x.shape, base.shape)
    if not splits or _splitting(base.shape, splits) != (x.shape, index):
        return x
    return _as_operand(base, splits)


def _is_spread_out(x: Node, depth: int = _DEEPEST_MASK) -> bool:
    def is_small(arg: Node) -> bool:
        return 2 * typical(build.unview(arg)[0].size) <= typical(x.size)

    is_map = isinstance(x, nodes.Map) and depth > 0
    return is_map and all(is_small(arg) or _is_spread_out(arg, depth - 1) for arg in x.args)


def _in_finer_shape(node: nodes.Map | nodes.Reduce | nodes.Contract, splits: Splits) -> Node:
    args = tuple(_as_operand(x, splits) for x in node.args)
    _, space = _splitting(node.args[0].shape, splits)
    if isinstance(node, nodes.Map):
        inner: Node = replace(node, args=args, shape=args[0].shape)
    else:
        kept = [k for k in range(len(node.args[0].shape)) if k not in node.dims]
        splits = {own: splits[k] for own, k in enumerate(kept) if k in splits}
        dims = tuple(k for k, dim in enumerate(space.dims) if dim in node.dims)
        inner = replace(node, args=args, shape=_splitting(node.shape, splits)[0], dims=dims)
    if not splits:
        return inner
    return build.assemble([inner], [_splitting(node.shape, splits)[1]], node.shape, 0, node.origin)


def _finer_gather(node: nodes.Gather) -> Node:
    """The same lookup, such as that of each label's logit, in what its table was merged from."""
    (table, indices), (dims, steps, offsets) = node.args, node.index
    choices = IndexMap((*dims, node.dim), (*steps, 1), offsets)  # with one more dimension for them
    rows = build.view(table, (*node.shape, table.shape[node.dim]), choices)
    splits = _merged_dims(rows)
    if not splits or len(node.shape) in splits or node.dim in dims:
        return node
    base, (dims, steps, offsets) = build.unview(finer := _through_merge(_split(rows, splits)))
    if (dim := dims[-1]) is None or steps[-1] != 1 or base.shape[dim] != finer.shape[-1]:
        return node
    index, indices = IndexMap(dims[:-1], steps[:-1], offsets), _as_operand(indices, splits)
    inner = build.gather(base, indices, index, dim, node.origin)
    return build.assemble([inner], [_splitting(node.shape, splits)[1]], node.shape, 0, node.origin)
