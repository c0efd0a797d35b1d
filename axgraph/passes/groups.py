"""Make a grouped product of one whose factor is gathered from a stack of matrices.

    w = gather(stack, chosen)  [N, M, C]        for each matrix of the stack
    y = contract(x, w)         [N, M]      →        for each block of the rows that chose it
                                                        y[block] = contract(x[block], the matrix)

That is a mixture of experts, as it is plainly written, which would store a matrix for each row and
use it once. The stack's gradient, a scatter of outer products, is grouped in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import apply
from axgraph.ir.dimensions import followed
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.remarks import decline
from axgraph.ir.symbolic import typical, typical_product
from axgraph.passes.matching import joint_dims, operands_of, spread, under_permutation

_SMALLEST_MATRIX = 1024  # elements; a smaller one is gathered as quickly as rows are sorted
_MICROTILE_ROWS = 12  # a multiple of all their heights; a block has a whole number of these
_MOST_ROWS = 120  # in a block
_ROWS_A_BLOCK_COSTS = 10  # beside its own, to pass over its matrix
_SHARED_ENOUGH = 16  # rows that use one gathered matrix, so that it is a batched product already


def group_products(program: Program) -> Program:
    return program.per_scope(_grouped, (nodes.Gather, nodes.Scatter))


def _grouped(roots: Sequence[Node]) -> Sequence[Node]:
    replacements: dict[Node, Node] = {}
    routes: dict[Any, _Routes] = {}
    for node in ordered(roots):
        if isinstance(node, nodes.Contract) and node.args[0].size:
            new = _product(node, 0, routes) or _product(node, 1, routes)
        else:
            new = _gradient(node, routes) if nodes.is_scatter_add(node) else None
        if new is not None:
            replacements[node] = new
    return substituted(roots, replacements)


class _Routes:
    """Rows that are sorted by their matrix, and padded so that each block has just one.

    Attributes:
        rows: For each place, by block: its row, or the number of rows if it is padding.
        firsts, sizes: For each matrix, its first block, and how many it has.
    """

    def __init__(self, chosen: Node, count: int, height: int) -> None:
        (n,), origin = chosen.shape, chosen.origin
        self.n, self.height, self.blocks = n, height, n // height + count
        chosen = apply("minimum", apply("maximum", build.cast(chosen, np.int64), 0), count - 1)
        space = count, n
        is_own = apply("equal", build.iota(space, 0, np.int64), spread(chosen, [1], space))
        ranks = build.prefix("add", build.cast(is_own, np.int32), 1)
        totals = build.transpose(build.narrow(ranks, 1, n - 1, 1), [0])
        sizes = apply("floordivide", apply("add", totals, height - 1), height)
        ends = build.prefix("add", sizes, 0)
        self.firsts, self.sizes = apply("subtract", ends, sizes), build.cast(sizes, np.int64)
        starts = apply("multiply", self.firsts, height)
        places = apply("add", spread(starts, [0], space), apply("subtract", ranks, 1))
        places = build.reduce("add", apply("where", is_own, places, 0), [0])
        padding = build.full(n, (self.blocks * height,), np.int32, origin)
        args = build.iota((n,), 0), places, padding
        rows = nodes.Scatter(
            args, padding.shape, padding.dtype, origin, IndexMap.of([None], 1), 0, "replace"
        )
        self.rows = build.reshape(rows, (self.blocks, height))

    def over_blocks(
        self, step: Callable[..., Node], start: Node, first: Node, size: Node, *shared: Node
    ) -> Node:
        """The last `step(carry, a block's rows, *shared)`, over the blocks of one matrix.

        `shared` begins with the stand-in for `rows`, which the step is not given.
        """

        def body(remaining: Node, block: Node, carry: Node, table: Node, *rest: Node) -> list[Node]:
            rows = _rows_of(table, build.reshape(block, (1,)))
            new = step(carry, build.transpose(rows, [1]), *rest)
            return [apply("subtract", remaining, 1), apply("add", block, 1), new]

        return _loop(body, [size, first, start], [], shared, self.blocks)[2]


def _rows_of(x: Node, rows: Node) -> Node:
    """`x` at these positions of its dimension 0. Padding repeats the last."""
    shape = *rows.shape, *x.shape[1:]
    index = IndexMap.of([None, *range(1, len(x.shape))], len(x.shape))
    return build.gather(x, spread(rows, [0], shape), index, 0)


def _routes_for(
    user: Node, indices: Node, rows: Sequence[int], count: int, known: dict[Any, _Routes]
) -> _Routes | None:
    """`indices` has the shape that `user` walks, of which `rows` choose a matrix."""
    n, varying = math.prod(indices.shape[k] for k in rows), build.varying_dims(indices)
    matrix = typical(indices.size) // max(typical(n), 1)
    shared = typical_product(indices.shape[k] for k in rows if k not in varying)
    if matrix < _SMALLEST_MATRIX or shared >= _SHARED_ENOUGH or not varying:
        return None
    if not set(varying) <= set(rows) or typical(n) < 2 * typical(count) or typical(count) > matrix:
        if typical(n) >= _SHARED_ENOUGH:
            decline(
                "grouping", "a matrix is gathered for each row, since few rows share one", [user]
            )
        return None
    chosen = build.transpose(indices, rows)
    key = *build.unview(chosen), chosen.shape, count
    if key not in known:
        # Each matrix wastes half a block on padding, and each block has its own cost.
        best = math.sqrt(2 * _ROWS_A_BLOCK_COSTS * typical(n) / typical(count))
        height = min(max(round(best / _MICROTILE_ROWS), 1) * _MICROTILE_ROWS, _MOST_ROWS)
        known[key] = _Routes(build.reshape(chosen, (n,)), count, height)
    return known[key]


def _as_rows(x: Node, rows: Sequence[int], others: Sequence[int]) -> Node:
    """`x` with its dimensions `rows` made one, in front of the `others`."""
    shape = math.prod(x.shape[k] for k in rows), *(x.shape[k] for k in others)
    return build.reshape(build.transpose(x, [*rows, *others]), shape)


def _in_role_order(indices: Node, dims: Sequence[int]) -> list[int]:
    """The order in which the indices lie, so that a product and its gradients share routes."""
    moved = build.unview(indices)[1].dims
    return sorted(dims, key=lambda k: (moved[k] is None, moved[k] or 0))


def _loop(
    step: Callable[..., Sequence[Node]],
    starts: Sequence[Node],
    sequences: Sequence[Node],
    shared: Sequence[Node],
    most_steps: int = 0,
) -> list[Node]:
    """A scan's results. Without `sequences`, it is an open one."""
    shapes = [
        *(x.shape for x in starts),
        *(x.shape[1:] for x in sequences),
        *(x.shape for x in shared),
    ]
    given = zip(shapes, (*starts, *sequences, *shared), strict=True)
    parameters = tuple(build.parameter(shape, x.dtype, x.origin) for shape, x in given)
    body = nodes.Body(parameters, tuple(step(*parameters)))
    length, origin = sequences[0].shape[0] if sequences else most_steps, shared[-1].origin
    return build.scan(body, starts, sequences, shared, length, False, origin, not sequences)


def _product(node: nodes.Contract, side: int, known: dict[Any, _Routes]) -> Node | None:
    (lookup, view), x = build.unview(node.args[side]), node.args[1 - side]
    if not isinstance(lookup, nodes.Gather):
        return None
    space, stack = x.shape, lookup.args[0]
    index, indices = view.then(lookup.index), build.view(lookup.args[1], space, view)
    within = [k for k, n in enumerate(space) if index.dims[k] is not None and n != 1]
    rows = _in_role_order(indices, [k for k, n in enumerate(space) if k not in within and n != 1])
    depth, columns = ([k for k in within if (k in node.dims) == side] for side in (True, False))
    in_x = build.varying_dims(x)
    if not depth or not columns or any(k in in_x for k in columns):
        return None
    if not (routes := _routes_for(node, indices, rows, stack.shape[lookup.dim], known)):
        return None
    matrix_index = IndexMap.of([*columns, *depth], len(space)).then(index)
    shape = routes.height, *(space[k] for k in (*columns, *depth))
    summed = range(1 + len(columns), len(shape))

    def block(found: Node, own: Node, x: Node, matrix: Node) -> Node:
        factors = (
            spread(matrix, range(1, len(shape)), shape),
            spread(_rows_of(x, own), [0, *summed], shape),
        )
        y = build.contract_like(node, factors[side], factors[1 - side], summed)
        index = IndexMap.of([None, *range(1, len(y.shape))], len(y.shape))
        args = y, spread(own, [0], y.shape), found
        return nodes.Scatter(args, found.shape, found.dtype, node.origin, index, 0, "replace")

    def matrix(found: Node, own: Node, first: Node, size: Node, *shared: Node) -> list[Node]:
        return [routes.over_blocks(block, found, first, size, *shared, own)]

    by_matrix = IndexMap(
        (lookup.dim, *matrix_index.dims), (1, *matrix_index.steps), matrix_index.offsets
    )
    matrices = build.view(stack, (stack.shape[lookup.dim], *shape[1:]), by_matrix)
    # The padding's results go to one more row.
    start = build.full(0, (routes.n + 1, *(space[k] for k in columns)), node.dtype, node.origin)
    shared = [routes.rows, _as_rows(x, rows, depth)]
    (found,) = _loop(matrix, [start], [matrices, routes.firsts, routes.sizes], shared)
    found = build.narrow(found, 0, 0, routes.n)
    dims = [*rows, *columns]
    found = build.reshape(found, [space[k] for k in dims], node.origin)
    total = build.reduce(
        "add", found, [j for j, k in enumerate(dims) if k in node.dims], node.origin
    )
    kept = [k for k in range(len(space)) if k not in node.dims]
    return spread(total, [kept.index(k) for k in dims if k in kept], node.shape)


def _gradient(node: nodes.Scatter, known: dict[Any, _Routes]) -> Node | None:
    (values, indices), space = node.args, node.args[0].shape
    product, _ = under_permutation(values) or (None, None)
    if not values.size or not (factors := operands_of(values, "multiply", "masked_multiply")):
        return None
    within = [k for k, n in enumerate(space) if node.index.dims[k] is not None and n != 1]
    rows = _in_role_order(indices, [k for k, n in enumerate(space) if k not in within and n != 1])
    own = [[k for k in joint_dims([x]) if k in within] for x in factors]
    is_outer = all(own) and sorted(own[0] + own[1]) == within
    is_plain = all(followed(node.index, space, node.shape, k) is not None for k in within)
    is_plain &= len(within) == sum(n != 1 for k, n in enumerate(node.shape) if k != node.dim)
    if not isinstance(product, nodes.Map) or not is_outer or not is_plain or node.dtype.kind != "f":
        return None
    if not (routes := _routes_for(node, indices, rows, node.shape[node.dim], known)):
        return None
    shape, last = (*(space[k] for k in within), routes.height), len(within)
    index = IndexMap.of(within, len(space)).then(node.index)

    def block(total: Node, places: Node, *both: Node) -> Node:
        x, y = (
            spread(_real_rows_of(factor, places), [last, *map(within.index, dims)], shape)
            for factor, dims in zip(both, own, strict=True)
        )
        outer = build.contract(x, y, [last], product.origin, product.function != "multiply")
        return apply("add", total, outer)

    def matrix(first: Node, size: Node, *shared: Node) -> list[Node]:
        zeros = build.full(0, shape[:-1], node.dtype, node.origin)
        return [routes.over_blocks(block, zeros, first, size, *shared)]

    shared = [routes.rows, *map(_as_rows, factors, [rows] * 2, own)]
    (stack,) = _loop(matrix, [], [routes.firsts, routes.sizes], shared)
    return spread(stack, [node.dim, *(dim for dim in index.dims if dim is not None)], node.shape)


def _real_rows_of(x: Node, rows: Node) -> Node:
    """As `_rows_of`, with zeros for padding."""
    found = _rows_of(x, rows)
    return apply("where", spread(apply("less", rows, x.shape[0]), [0], found.shape), found, 0)
