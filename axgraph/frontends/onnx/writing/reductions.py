"""Exporting reductions, softmax and matrix products."""

from __future__ import annotations

import math

import numpy as np

from axgraph import Axes, Op, graph
from axgraph.frontends.onnx.writing.builder import Data, Value, integers, number
from axgraph.frontends.onnx.writing.writer import Groups, Tensor, Writer, each, refusal, rule
from axgraph.graph.dtypes import BOOL, INT32, is_float

_REDUCTIONS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}


@rule(graph.Reduce)
def _reduce(w: Writer, op: graph.Reduce) -> Tensor:
    value, axes = w.whole(op.args[0])
    value = w.builder.cast(value, INT32) if op.dtype == BOOL else value
    over = integers(sorted(axes.index(axis) for axis in op.over))
    total: Value = w.emit(f"Reduce{_REDUCTIONS[op.function]}", value, over, keepdims=0)
    if op.function in ("maximum", "minimum") and is_float(op.dtype):
        total = _or_nan(w, total, value, over, keepdims=0)
    if op.dtype == BOOL:
        total = w.emit("Greater", total, number(0, INT32))
    return Tensor(total, axes - op.over)


def _or_nan(w: Writer, result: Value, x: Value, over: Data, keepdims: int) -> Value:
    """`result`, but NaN where `x` has one along `over`, which runtimes' maxima pass over.

    A sum of magnitudes is NaN just then, whatever infinities there are.
    """
    total = w.emit("ReduceL1", x, over, keepdims=keepdims)
    return w.emit("Where", w.emit("IsNaN", total), total, result)


@rule(graph.Cumsum)
def _cumsum(w: Writer, op: graph.Cumsum) -> Tensor:
    if op.function != "add":
        raise refusal(op, "ONNX has no such function")
    value, axes = w.whole(op.args[0])
    dim = number(axes.index(op.axis), INT32)
    return Tensor(w.emit("CumSum", value, dim, reverse=int(op.reverse)), axes)


@rule(graph.CustomGradient, special=True)
def _softmax(w: Writer, op: graph.CustomGradient) -> Tensor | None:
    if op.kind not in ("softmax", "log_softmax") or not op.over:
        return None
    (x,) = op.inputs
    if not is_float(x.dtype) or x not in w.tensors:
        return None
    if op.kind == "log_softmax" and x.dtype == np.float64:  # ONNX Runtime's passes over a NaN
        return None
    tensor = w.whole(x)
    groups = [*each(tensor.axes - op.over), tensor.axes & op.over]
    logits = w.arranged(tensor, groups)
    value = w.emit("Softmax" if op.kind == "softmax" else "LogSoftmax", logits, axis=-1)
    if _may_be_masked(w, x):  # for a row that is all −inf, ONNX gives NaN
        lowest, last = number(-math.inf, x.dtype), integers([-1])
        peak = _or_nan(w, w.emit("ReduceMax", logits, last), logits, last, keepdims=1)
        is_empty = w.emit("Equal", peak, lowest)
        value = w.emit(
            "Where", is_empty, number(0, x.dtype) if op.kind == "softmax" else lowest, value
        )
    return w.parted(value, groups)


def _may_be_masked(w: Writer, logits: Op) -> bool:
    """False if the logits are plainly no more than products, weights and finite constants."""

    def is_plain(op: Op) -> bool:
        moves = isinstance(op, graph.Read | graph.Rename | graph.Broadcast | graph.Reshape)
        return w.can_see_into(op) and (moves or op.kind in ("add", "multiply", "cast"))

    def is_finite(op: Op) -> bool:
        if isinstance(op, graph.Constant):
            return bool(np.isfinite(op.value).all())
        return op.is_trainable or isinstance(op, graph.Contract)

    reached = graph.ordered([logits], lambda op: op.args if is_plain(op) else ())
    return not all(is_plain(op) or is_finite(op) for op in reached)


@rule(graph.Contract)
def _product(w: Writer, op: graph.Contract) -> Tensor:
    if not op.over:
        return w.instead(graph.Map("multiply", op.args, op.dtype))
    left, right = map(w.whole, op.args)
    if _suits_the_right(left, op.over) > _suits_the_right(right, op.over):
        left, right = right, left
    summed, batch = left.axes & op.over, left.axes & right.axes - op.over
    rows, columns = left.axes - right.axes, right.axes - left.axes
    leading: Groups = [*each(batch), rows] if batch or not rows else each(rows)
    a = w.arranged(left, [*leading, summed])
    b = w.arranged(right, [*each(batch), summed, columns])
    return w.parted(w.emit("MatMul", a, b), [*leading, columns])


def _suits_the_right(tensor: Tensor, over: Axes) -> tuple[bool, bool]:
    """Runtimes prepare a right operand that is stored; and the left one is best summed last."""
    return isinstance(tensor.value, Data), tensor.axes[-1] not in over
