"""The pure form of each primitive that has no effect: one rule a primitive.

A rule takes the op, the lengths and its operands' nodes. Every node that stands for an op has the
op's axes as its dimensions, in order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from axgraph import graph
from axgraph.axes import Axes
from axgraph.errors import AxisError, report
from axgraph.graph import Binding, Op, places
from axgraph.graph.dtypes import FLOAT32, INT64, is_float, largest_whole, real_dtype
from axgraph.graph.ordering import Version
from axgraph.ir import build, nodes
from axgraph.ir.functions import FUNCTIONS
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import Symbolic, are_numbers
from axgraph.lowering.integers import comes_from_integers
from axgraph.lowering.rounding import stochastically_cast

Rule = Callable[..., Node]

RULES: dict[type[Op], Rule] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def aligned(x: Node, own: Axes, axes: Axes, lengths: Binding, origin: Any = None) -> Node:
    """`x`, whose dimensions are the axes `own`, permuted and broadcast to `axes`."""
    if own is axes:
        return x
    return build.view(x, lengths.shape(axes), places.by_name(axes, own), origin)


def widened(x: Node, origin: Op) -> Node:
    """`x` in a dtype that has arithmetic."""
    return build.cast(x, FLOAT32, origin) if x.dtype.itemsize == 2 and is_float(x.dtype) else x


def known(value: np.ndarray, op: Op, lengths: Binding) -> Node:
    """`value`, which is real, broadcast to `op`'s shape as NumPy would."""
    shape, dtype = lengths.shape(op.axes), real_dtype(op.dtype)
    if value.size == 1:
        return build.full(value.reshape(()), shape, dtype, op)
    if are_numbers(shape):
        return build.constant(np.broadcast_to(value, shape), dtype, op)
    own = zip(shape, (1,) * (len(shape) - value.ndim) + value.shape, strict=True)
    stored = [1 if isinstance(n, Symbolic) and m == 1 else int(n) for n, m in own]
    whole = build.constant(np.broadcast_to(value, stored), dtype, op)
    return build.broadcast(whole, shape, [None if n == 1 else k for k, n in enumerate(stored)])


@rule(graph.Constant)
def _constant(op: graph.Constant, lengths: Binding) -> Node:
    return known(op.value, op, lengths)


@rule(graph.Arange)
def _arange(op: graph.Arange, lengths: Binding) -> Node:
    _check_numbering(op, op.axes, op.dtype, lengths)
    return build.iota(lengths.shape(op.axes), 0, op.dtype, op)


@rule(graph.Size)
def _size(op: graph.Size, lengths: Binding) -> Node:
    if op.numbered_in is not None:
        _check_numbering(op, op.counted, op.numbered_in, lengths)
    _check_numbering(op, op.counted, op.dtype if op.dtype.kind == "i" else INT64, lengths, beyond=1)
    return build.count(math.prod(lengths.shape(op.counted)), op.dtype, op)


def _check_numbering(
    op: Op, axes: Axes, dtype: np.dtype, lengths: Binding, beyond: int = 0
) -> None:
    """Refuse axes with more positions than `dtype` has whole numbers for."""
    count, largest = math.prod(lengths.shape(axes)), largest_whole(dtype)
    if count + beyond - 1 > largest:
        problem = f"{dtype} counts to {largest}, but the axes {axes.names} have {count} positions"
        remedy = "Work on parts of the axis, or ask for a wider dtype if there is one."
        raise AxisError(report(problem, remedy=remedy, at=op.location))


@rule(graph.Read, graph.Rename, graph.Sequential, graph.StopGradient, graph.CustomGradient)
@rule(graph.Recomputed)
def _same(op: Op, lengths: Binding, *operands: Node) -> Node:
    return operands[-1]


@rule(graph.Barrier)
def _barrier(op: Op, lengths: Binding, x: Node, *after: Node) -> Node:
    return build.barrier(x, after, op)


@rule(Version)
def _version(op: Version, lengths: Binding, value: Node, before: Node | None = None) -> Node:
    if before is None:
        return value
    if not value.size:
        return before
    place = [places.of_write(op.write, lengths)]
    inside = build.assemble([build.full(True, value.shape, bool)], place, before.shape, origin=op)
    placed = build.assemble([value], place, before.shape, origin=op)
    return build.apply("where", inside, placed, before, origin=op)


@rule(graph.Map)
def _map(op: graph.Map, lengths: Binding, *operands: Node) -> Node:
    if op.function == "cast":
        return build.cast(operands[0], op.dtype, op)
    if op.function == "stochastic_cast":
        x, draws = operands
        return stochastically_cast(x, draws, op.dtype, op)
    if op.function != "where":
        operands = tuple(widened(x, op) for x in operands)
    pairs = zip(operands, op.args, strict=True)
    spread = [aligned(x, arg.axes, op.axes, lengths) for x, arg in pairs]
    if op.function not in FUNCTIONS:
        from axgraph.lowering.special import expanded  # few models need it

        return build.cast(expanded(op.function, spread, op), op.dtype)
    return build.cast(build.apply(op.function, *spread, origin=op), op.dtype)


@rule(graph.Reduce)
def _reduce(op: graph.Reduce, lengths: Binding, x: Node) -> Node:
    own = op.args[0].axes
    dims = [k for k, axis in enumerate(own) if axis in op.over]
    total = build.cast(build.reduce(op.function, widened(x, op), dims, op), op.dtype)
    return aligned(total, own - op.over, op.axes, lengths, op)


@rule(graph.Contract)
def contract(
    op: graph.Contract, lengths: Binding, *operands: Node, factors: np.dtype | None = None
) -> Node:
    joint, pairs = op.axes + op.over, zip(operands, op.args, strict=True)
    x, y = (aligned(widened(x, op), arg.axes, joint, lengths) for x, arg in pairs)
    factors = factors if op.dtype == FLOAT32 and op.kind != graph.Contract.OF_MATRICES else None
    if factors is not None and any(map(comes_from_integers, op.args)):
        factors = None
    total = build.contract(x, y, range(len(op.axes), len(joint)), op, factors=factors)
    return build.cast(total, op.dtype)


@rule(graph.Cumsum)
def _cumsum(op: graph.Cumsum, lengths: Binding, x: Node) -> Node:
    total = build.prefix(op.function, widened(x, op), op.axes.index(op.axis), op.reverse, op)
    return build.cast(total, op.dtype)


@rule(graph.Broadcast, graph.Slice)
def _view(op: Op, lengths: Binding, x: Node) -> Node:
    return build.view(x, lengths.shape(op.axes), places.of_view(op, lengths), op)


@rule(graph.Reshape)
def _reshape(op: graph.Reshape, lengths: Binding, x: Node) -> Node:
    return build.reshape(x, lengths.shape(op.axes), op)


@rule(graph.Pad)
def _pad(op: graph.Pad, lengths: Binding, x: Node) -> Node:
    shape = lengths.shape(op.axes)
    if not x.size:
        return build.full(op.fill, shape, op.dtype, op)
    place = places.of_spans(op.spans, lengths)
    if x.shape == shape and place == place.identity(len(shape)):
        return x
    return nodes.Assemble((x,), shape, x.dtype, op, (place,), op.fill, op.is_gradient)


@rule(graph.Concatenate)
def _concatenate(op: graph.Concatenate, lengths: Binding, *parts: Node) -> Node:
    return build.concatenate([part for part in parts if part.size], op.dim, op)


@rule(graph.Window)
def _window(op: graph.Window, lengths: Binding, x: Node) -> Node:
    return build.view(x, lengths.shape(op.axes), places.of_slides(op.slides, len(x.shape)), op)


@rule(graph.Fold)
def _fold(op: graph.Fold, lengths: Binding, x: Node) -> Node:
    shape = lengths.shape(op.axes)
    if not x.size:
        return build.full(0, shape, op.dtype, op)
    index = places.of_slides(op.slides, len(shape))
    return build.cast(build.fold(widened(x, op), shape, index, op), op.dtype)


@rule(graph.Gather)
def _gather(op: graph.Gather, lengths: Binding, x: Node, indices: Node) -> Node:
    if not x.size:
        return build.full(0, lengths.shape(op.axes), op.dtype, op)
    indices = aligned(indices, op.args[1].axes, op.axes, lengths)
    index = places.of_gather(len(op.axes), len(x.shape), op.dim)
    return build.gather(x, indices, index, op.dim, op)


@rule(graph.Scatter)
def _scatter(op: graph.Scatter, lengths: Binding, values: Node, indices: Node) -> Node:
    shape = lengths.shape(op.axes)
    if not values.size:
        return build.full(0, shape, op.dtype, op)
    indices = aligned(indices, op.args[1].axes, op.args[0].axes, lengths)
    index = places.of_gather(len(values.shape), len(shape), op.dim)
    total = build.scatter(widened(values, op), indices, shape, index, op.dim, op)
    return build.cast(total, op.dtype)


@rule(graph.Update)
def _update(op: graph.Update, lengths: Binding, x: Node, values: Node, indices: Node) -> Node:
    if not values.size:
        return x
    indices = aligned(indices, op.args[2].axes, op.args[1].axes, lengths)
    index = places.of_gather(len(values.shape), len(x.shape), op.dim)
    if op.function != "replace":
        x, values = widened(x, op), widened(values, op)
    updated = nodes.Scatter((values, indices, x), x.shape, x.dtype, op, index, op.dim, op.function)
    return build.cast(updated, op.dtype)
