"""Tell a gradient's structural zeros from those that its values happen to make.

A formula that divides 0 by 0 has to know: the gradient of a column that was sliced away is 0 for
all inputs, while that of one which was multiplied by log 1 is 0 for this input alone.
"""

from __future__ import annotations

from collections.abc import Container
from functools import reduce
from operator import and_

from axgraph import graph
from axgraph.axes import Axes
from axgraph.graph import Op
from axgraph.graph.dtypes import is_inexact
from axgraph.ops.conversion import as_op, converted
from axgraph.ops.elementwise import is_true, where
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted

_DEPTH = 40  # ops to look back through. Beyond them, anything counts as possible

_PRODUCTS = ("multiply", "masked_multiply", "negative", "cast", "real", "imag")
_MOVES = (graph.Rename, graph.Reshape, graph.Slice, graph.Pad, graph.Scatter)


def support(x: Op, varying: Container[Op]) -> Op | None:
    """Bool, on some of `x`'s axes: false only where `x` stays 0 as the `varying` ops move.

    `varying` holds what they are computed from, too. None stands for true everywhere.
    """
    found: dict[Op, Op | None] = {}

    def of(op: Op, depth: int) -> Op | None:
        if op not in found:
            found[op] = worked_out(op, depth + 1) if depth < _DEPTH else None
        return found[op]

    def worked_out(op: Op, depth: int) -> Op | None:
        source = op.storage if isinstance(op, graph.Read) else op
        is_given = isinstance(source, graph.Constant | graph.Storage) and source not in varying
        if is_given or not is_inexact(op.dtype):
            return is_true(op)
        function = op.function if isinstance(op, graph.Map | graph.Reduce) else None
        if isinstance(op, graph.Contract) or (isinstance(op, graph.Reduce) and function == "add"):
            return _all([_anywhere(of(arg, depth), op.axes) for arg in op.args])
        if isinstance(op, graph.Broadcast) or (isinstance(op, graph.Map) and function in _PRODUCTS):
            return _all([of(arg, depth) for arg in op.args])
        if isinstance(op, graph.Map) and function == "divide":
            return of(op.args[0], depth)
        if isinstance(op, graph.Map) and function in ("add", "subtract", "complex"):
            first, second = (of(arg, depth) for arg in op.args)
            return None if first is None or second is None else first | second
        if isinstance(op, graph.Map) and function == "where":
            sides = (of(arg, depth) for arg in op.args[1:])
            return is_true(where(op.args[0], *(True if side is None else side for side in sides)))
        if isinstance(op, _MOVES) and not getattr(op, "fill", 0):
            return _moved(op, of(op.args[0], depth))
        return None

    return of(x, 0)


def _all(masks: list[Op | None]) -> Op | None:
    known = [mask for mask in masks if mask is not None]
    return reduce(and_, known) if known else None


def _anywhere(mask: Op | None, kept: Axes) -> Op | None:
    return None if mask is None else reduced("maximum", mask, mask.axes & kept)


def _moved(op: Op, mask: Op | None) -> Op | None:
    """`op`, applied to the mask of its first operand."""
    if mask is None and not isinstance(op, graph.Pad | graph.Scatter):
        return None
    ones = as_op(1.0) if mask is None else mask
    ones = permuted(converted(ones, op.dtype), op.args[0].axes)
    return is_true(op.on([ones, *op.args[1:]], op.dtype))
