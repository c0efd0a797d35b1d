"""Remove the cases that kernels do not handle: empty tensors, and products too thin for tiles."""

from __future__ import annotations

from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.functions import identity_of
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, all_nodes
from axgraph.ir.symbolic import Symbolic, larger, surely, typical_product
from axgraph.plan import half, narrow
from axgraph.plan.causality import marked_causal
from axgraph.plan.dims import ceil_div
from axgraph.target import Target

_SMALLEST_MATRIX = 16  # with fewer elements in each output matrix, a plain loop is faster
_PREFIX_BLOCK = 16


def legalize(program: Program, target: Target) -> Program:
    factors = narrow.with_narrow_operands if target.narrow_matmuls else narrow.with_rounded_operands
    rules = [without_empty_work, factors, _thin_matmul_as_sum, _lone_update, half.as_integer_work]
    if any(isinstance(x, nodes.Assemble | nodes.Fold) for x in all_nodes(program.roots)):
        rules.insert(1, marked_causal)
    if target.strided_calls:
        rules.append(_strided)
    for rule in rules if target.prefixes else (*rules, _prefix_as_reductions):
        program = program.rewritten(rule)
    return program


def without_empty_work(node: Node) -> Node | None:
    """Replace what has no elements, or is made from none, by a constant."""
    if isinstance(node, nodes.Scan | nodes.Call | nodes.Parameter | nodes.Collective):
        return None
    if node.size == 0:
        return build.full(0, node.shape, node.dtype, node.origin)
    if isinstance(node, nodes.ScanResult):
        return node.scan.args[node.position] if node.scan.length == 0 else None
    if isinstance(node, nodes.Barrier):
        return node.with_args([arg for arg in node.args if arg.size])
    if all(arg.size for arg in node.args):
        return None
    if isinstance(node, nodes.Scatter) and node.function != "add":
        return node.args[2]
    value: int | float = 0
    if isinstance(node, nodes.Reduce):
        value = identity_of(node.function, node.dtype)
    elif isinstance(node, nodes.Assemble):
        filled = [k for k, part in enumerate(node.args) if part.size]
        if filled:
            parts, places = [node.args[k] for k in filled], [node.places[k] for k in filled]
            return build.assemble(parts, places, node.shape, node.fill, node.origin)
        value = node.fill
    return build.full(value, node.shape, node.dtype, node.origin)


def _thin_matmul_as_sum(node: Node) -> Node | None:
    if not isinstance(node, nodes.Contract):
        return None
    x, y = node.args
    in_x, in_y = (set(build.varying_dims(arg)) - set(node.dims) for arg in node.args)
    rows, columns, depth = (
        typical_product(x.shape[k] for k in dims) for dims in (in_x - in_y, in_y - in_x, node.dims)
    )
    is_matrix = min(rows, columns, depth) > 1 and rows * columns >= _SMALLEST_MATRIX
    if is_matrix and (node.dtype.kind == "f" or node.factors is not None):
        return None
    return build.reduce("add", build.contract_like(node, x, y, ()), node.dims)


def _strided(node: Node) -> Node | None:
    if isinstance(node, nodes.Call) and node.function.takes_any_strides:
        return replace(node, is_strided=True)
    return None


def _lone_update(node: Node) -> Node | None:
    """Along a dimension of length 1, which plans drop, all values land on one position."""
    if not isinstance(node, nodes.Scatter) or node.function == "add" or node.shape[node.dim] != 1:
        return None
    values, _, old = node.args
    dims = [k for k, dim in enumerate(node.index.dims) if dim is None]
    kept = [dim for dim in node.index.dims if dim is not None]
    if node.function == "replace":
        for dim in dims:
            values = build.narrow(values, dim, values.shape[dim] - 1, 1)
        new = build.transpose(values, [k for k in range(len(values.shape)) if k not in dims])
    else:
        new = build.reduce(node.function, values, dims, node.origin)
    new = build.broadcast(
        new, node.shape, [kept.index(k) if k in kept else None for k in range(len(node.shape))]
    )
    return new if node.function == "replace" else build.apply(node.function, old, new)


def _prefix_as_reductions(node: Node) -> Node | None:
    """Each block of positions is reduced on its own, and joined with the prefix of the blocks."""
    if not isinstance(node, nodes.Prefix):
        return None
    function, dim, n = node.function, node.dim, node.shape[node.dim]
    nothing = identity_of(function, node.dtype)

    def flipped(x: Node) -> Node:
        return build.narrow(x, dim, n - 1, n, -1) if node.reverse else x

    def padded(x: Node, before: int, after: int) -> Node:
        widths = [(before, after) if k == dim else (0, 0) for k in range(len(x.shape))]
        return build.pad(x, widths, nothing)

    def scanned(x: Node) -> Node:
        length, rank = x.shape[dim], len(x.shape)
        size, count = length, 1
        if not surely(length <= _PREFIX_BLOCK):
            size, count = _PREFIX_BLOCK, ceil_div(length, _PREFIX_BLOCK)
            if isinstance(count, Symbolic):  # then `count - 1` is a length too, so at least 2
                count = larger(count, 3)
        whole = padded(x, 0, count * size - length)
        blocks = build.reshape(whole, (*x.shape[:dim], count, size, *x.shape[dim + 1 :]))
        space = (*blocks.shape, size)
        dims = [*range(dim + 1), None, *range(dim + 2, rank + 1), dim + 1]
        terms = build.view(blocks, space, IndexMap.of(dims, rank + 1))
        is_earlier = build.apply("less_equal", *(build.iota(space, k) for k in (rank + 1, dim + 1)))
        terms = build.apply("where", is_earlier, terms, nothing, origin=node.origin)
        within = build.reduce(function, terms, [rank + 1])
        if count > 1:
            totals = build.reduce(function, build.narrow(blocks, dim, 0, count - 1), [dim + 1])
            spread = [*range(dim + 1), None, *range(dim + 1, rank)]
            before = build.broadcast(padded(scanned(totals), 1, 0), blocks.shape, spread)
            within = build.apply(function, within, before)
        return build.narrow(build.reshape(within, whole.shape), dim, 0, length)

    return flipped(scanned(flipped(node.args[0])))
