"""Identities that make the graph smaller or cheaper. None of them hides a NaN or an infinity."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import uniform_value
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program
from axgraph.ir.symbolic import typical
from axgraph.passes.fold import folded
from axgraph.passes.matching import joint_dims, operands_of, spread
from axgraph.passes.ranges import range_of

_FEW_ROWS = 4  # times fewer elements than a table has, to be worth computing again

_MapRule = Callable[..., Node | None]
_MAP_RULES: dict[str, _MapRule] = {}


def simplify(program: Program) -> Program:
    return program.rewritten(simplified)


def simplified(node: Node) -> Node:
    """`node`, or something simpler, given that its operands are simple already."""
    replacement = None
    if isinstance(node, nodes.Map) and node.size:
        rule = _MAP_RULES.get(node.function)
        replacement = (rule and rule(node, *node.args)) or _before_broadcast(node)
    elif isinstance(node, nodes.Reduce):
        replacement = _without_repeats(node)
    elif isinstance(node, nodes.Contract) and node.args[0].size:
        replacement = _contracted_before_broadcast(node)
    elif isinstance(node, nodes.Gather) and node.size:
        replacement = _looked_up_first(node)
    elif nodes.is_scatter_add(node) and node.size:
        replacement = _one_in_each_row(node)
    return replacement or node


def _apply(like: Node, function: str, *operands: Any) -> Node:
    return simplified(build.apply(function, *operands, origin=like.origin))


def _before_broadcast(node: nodes.Map) -> Node | None:
    """Compute along the dimensions that vary, and broadcast afterwards."""
    dims = joint_dims(node.args)
    if len(dims) == len(node.shape) - node.shape.count(1) and dims:
        return None
    args = tuple(build.transpose(arg, dims) for arg in node.args)
    small = replace(node, args=args, shape=args[0].shape)
    return spread((not dims and folded(small)) or small, dims, node.shape)


def _contracted_before_broadcast(node: nodes.Contract) -> Node | None:
    """The same for a matmul. The cotangent of a plain sum, for one, is alike in every row."""
    shape = node.args[0].shape
    dims = sorted({*joint_dims(node.args), *node.dims})
    if all(n == 1 for k, n in enumerate(shape) if k not in dims):
        return None
    x, y = (build.transpose(arg, dims) for arg in node.args)
    small = build.contract_like(node, x, y, map(dims.index, node.dims))
    kept = [k for k in range(len(shape)) if k not in node.dims]
    return spread(small, [k for k, dim in enumerate(kept) if dim in dims], node.shape)


def _one_in_each_row(node: nodes.Scatter) -> Node | None:
    """Where each row gets one value, as in the gradient of a label's score, compare positions.

    That fuses with the work around it, and so the rows need not be stored.
    """
    (values, indices), shape, dim = node.args[:2], node.shape, node.dim
    row_starts = (*shape[:dim], 1, *shape[dim + 1 :])
    is_each_its_own = len(build.varying_dims(indices)) == sum(n != 1 for n in indices.shape) > 0
    if node.args[2:] or not (
        is_each_its_own and node.index.is_permutation(values.shape, row_starts)
    ):
        return None
    own = [k if n != 1 else None for k, n in zip(node.index.dims, values.shape, strict=True)]
    dims = [own.index(k) if k in own else None for k in range(len(shape))]
    indices = build.cast(indices, np.int32) if indices.dtype.itemsize < 4 else indices
    values, indices = (build.broadcast(x, shape, dims) for x in (values, indices))
    is_here = _apply(node, "equal", build.iota(shape, dim, indices.dtype), indices)
    return _apply(node, "where", is_here, values, 0)


def _looked_up_first(node: nodes.Gather) -> Node | None:
    """Scale or cast the rows that are taken from a stored table, and not the whole of it."""
    (table, indices), maps = node.args, []
    while isinstance(table, nodes.Map):
        varying = {x for x in table.args if build.varying_dims(x)}
        if len(varying) != 1:
            return None
        maps.append(table)
        (table,) = varying
    is_stored = isinstance(build.unview(table)[0], nodes.State)
    if not (maps and is_stored) or _FEW_ROWS * typical(node.size) > typical(table.size):
        return None
    rows: Node = replace(node, args=(table, indices), dtype=table.dtype)
    for each in reversed(maps):
        args = (
            rows if x is table else spread(build.transpose(x, ()), (), node.shape)
            for x in each.args
        )
        rows, table = replace(each, args=tuple(args), shape=node.shape), each
    return rows


def _without_repeats(node: nodes.Reduce) -> Node | None:
    """Reduce only what varies. A sum of n copies is n times one of them."""
    (x,) = node.args
    varying = build.varying_dims(x)
    repeats = math.prod(x.shape[k] for k in node.dims if k not in varying)
    if not x.size or len(varying) == len(x.shape) or (node.function == "multiply" and repeats > 1):
        return None
    dims = [k for k, dim in enumerate(varying) if dim in node.dims]
    result = build.reduce(node.function, build.transpose(x, varying), dims, node.origin)
    if node.function == "add":
        count = spread(build.count(repeats, node.dtype), (), result.shape)
        result = _apply(node, "multiply", result, count)
    kept = [k for k in range(len(x.shape)) if k not in node.dims]
    return spread(result, [kept.index(dim) for dim in varying if dim in kept], node.shape)


def _rule(function: str) -> Callable[[_MapRule], _MapRule]:
    def register(rule: _MapRule) -> _MapRule:
        _MAP_RULES[function] = rule
        return rule

    return register


@_rule("add")
def _add(node: Node, x: Node, y: Node) -> Node | None:
    for first, second in ((x, y), (y, x)):
        if uniform_value(second) == 0:
            return first
        if negated := operands_of(second, "negative"):
            return _apply(node, "subtract", first, negated[0])
    return None


@_rule("subtract")
def _subtract(node: Node, x: Node, y: Node) -> Node | None:
    if uniform_value(y) == 0:
        return x
    if negated := operands_of(y, "negative"):
        return _apply(node, "add", x, negated[0])
    return None


@_rule("negative")
def _negative(node: Node, x: Node) -> Node | None:
    if negated := operands_of(x, "negative"):
        return negated[0]
    return None


@_rule("multiply")
def _multiply(node: Node, x: Node, y: Node) -> Node | None:
    if uniform_value(x) == 1:
        return y
    return x if uniform_value(y) == 1 else None


@_rule("divide")
def _divide(node: Node, x: Node, y: Node) -> Node | None:
    """The reciprocal of a power of two is exact, and a product is several times quicker."""
    divisor = uniform_value(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return _apply(node, "multiply", x, 1 / float(divisor))


@_rule("masked_multiply")
def _masked_multiply(node: Node, mask: Node, x: Node) -> Node | None:
    """The mask matters only where it may be 0 while the other factor is not finite."""
    known = uniform_value(mask)
    if known == 0:
        return mask
    low, high = range_of(mask)
    if known is not None or low > 0 or high < 0 or is_finite(x):
        return _apply(node, "multiply", mask, x)
    return None


def is_finite(x: Node) -> bool:
    source = operands_of(x, "cast")
    is_whole = source is not None and source[0].dtype.kind in "biu"
    return is_whole or all(map(math.isfinite, range_of(x)))


@_rule("power")
def _power(node: Node, x: Node, y: Node) -> Node | None:
    exponent = uniform_value(y)
    if exponent == 1:
        return x
    if exponent in (2, 3, 4):
        square = _apply(node, "multiply", x, x)
        return (
            square
            if exponent == 2
            else _apply(node, "multiply", square, x if exponent == 3 else square)
        )
    if exponent == -1 and node.dtype.kind == "f":
        return _apply(node, "divide", 1, x)
    return None


@_rule("where")
def _where(node: Node, condition: Node, x: Node, y: Node) -> Node | None:
    known = uniform_value(condition)
    if known is None:
        return x if x is y else None
    return x if known else y


@_rule("not_equal")
def _not_equal(node: Node, x: Node, y: Node) -> Node | None:
    return _bool_behind(x) if uniform_value(y) == 0 else None


@_rule("cast")
def _cast(node: Node, x: Node) -> Node | None:
    """A comparison is a float to the user, and often becomes a condition again."""
    truth = _bool_behind(x)
    return truth and simplified(build.cast(truth, node.dtype, node.origin))


def _bool_behind(x: Node) -> Node | None:
    source = operands_of(x, "cast")
    return source[0] if source is not None and source[0].dtype.kind == "b" else None


@_rule("bitcast")
def _bitcast(node: Node, x: Node) -> Node | None:
    if source := operands_of(x, "bitcast"):
        return build.bitcast(source[0], node.dtype, node.origin)
    return None
