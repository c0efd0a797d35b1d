"""Exporting the scalar functions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.onnx.writing.builder import Data, Value, held, number
from axgraph.frontends.onnx.writing.writer import Tensor, Writer, refusal, rule
from axgraph.graph.dtypes import BOOL, INT32, INT64, is_float
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply

_NODES = {
    **{
        name: name.title() for name in ("sign", "floor", "ceil", "sqrt", "exp", "log", "sin", "cos")
    },
    **{
        name: name.title() for name in ("tanh", "sigmoid", "erf", "add", "equal", "less", "greater")
    },
    "negative": "Neg",
    "absolute": "Abs",
    "rint": "Round",
    **{name: name.title() for name in ("tan", "sinh", "cosh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "tanh")},
    "isnan": "IsNaN",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
}
_LOGIC = {"and": "And", "minimum": "And", "or": "Or", "maximum": "Or", "xor": "Xor"}
_LOGIC |= {"not_equal": "Xor", "equal": "Equal"}


def _log1p(x: Op) -> Op:
    u = 1 + x
    corrected = ng.where(u < math.inf, ng.log(u) * (x / (u - 1)), u)
    return ng.where(ng.equal(u, 1, dtype=BOOL), x, corrected)


def _floordivide(x: Op, y: Op) -> Op:
    rest = x % y  # infinite if y is, and x has the other sign
    whole = ng.where(ng.equal(abs(rest), math.inf), -1, apply("rint", (x - rest) / y))
    return ng.where(y, whole, x / y)


_OF_FLOATS: dict[str, Callable[..., Op]] = {
    "expm1": lambda x: ng.tanh(x / 2) * (ng.exp(x) + 1),
    "log1p": _log1p,
    "ndtr": lambda x: 0.5 + 0.5 * ng.erf(x * math.sqrt(0.5)),
    "masked_multiply": lambda mask, x: ng.where(ng.equal(mask, 0, dtype=BOOL), 0, mask * x),
    "floordivide": _floordivide,
}


@rule(graph.Map)
def _map(w: Writer, op: graph.Map) -> Tensor:
    function, dtype = op.function, op.args[-1].dtype
    if function in _OF_FLOATS and is_float(dtype):
        return w.instead(_OF_FLOATS[function](*map(widened, op.args)))
    tensors = [w.tensors[arg] for arg in op.args]
    axes = Axes()
    for tensor in sorted(tensors, key=lambda t: (isinstance(t.value, Data), -len(t.axes))):
        axes = (tensor.axes - axes) + axes
    values = [_aligned(w, tensor, axes) for tensor in tensors]
    if function == "cast":
        return Tensor(_cast(w, values[0], dtype, op.dtype), axes)
    if dtype == BOOL:
        return Tensor(_logical(w, function, values), axes)
    value = _arithmetic(w, function, values, dtype)
    if value is None:
        raise refusal(op, "ONNX has no such function")
    return Tensor(value, axes)


def _aligned(w: Writer, tensor: Tensor, axes: Axes) -> Value:
    """`tensor` in a shape that broadcasts to `axes`."""
    first = min((axes.index(axis) for axis in tensor.axes), default=len(axes))
    return w.arranged(tensor, [[axis] if axis in tensor.axes else [] for axis in axes[first:]])


def _logical(w: Writer, function: str, values: list[Value]) -> Value:
    emit = w.emit
    if function == "where":
        condition, a, b = values
        return emit("Or", emit("And", condition, a), emit("And", emit("Not", condition), b))
    if function in _LOGIC:
        return emit(_LOGIC[function], *values)
    return emit(_NODES[function], *(w.builder.cast(value, INT32) for value in values))


def _arithmetic(w: Writer, function: str, values: list[Value], dtype: np.dtype) -> Value | None:
    emit, last = w.emit, values[-1]
    if isinstance(last, Data) and last.name is None and is_float(dtype):
        if function == "maximum" and not last.array.ndim and last.array == 0:
            return emit("Relu", values[0])
        if function == "subtract":  # runtimes fold a sum, but no difference, into a convolution
            return emit("Add", values[0], Data(np.asarray(-last.array)))
    if function == "where":
        return _where(w, values[0], *values[1:], dtype=dtype)
    if function == "not_equal":
        return emit("Not", emit("Equal", *values))
    if function == "negative" and dtype.kind == "u":
        return emit("Sub", number(0, dtype), last)
    if function in ("mod", "floordivide"):
        return _division(w, function, values[0], last, dtype)
    return emit(_NODES[function], *values) if function in _NODES else None


def _where(w: Writer, condition: Value, *branches: Value, dtype: np.dtype) -> Value:
    """ONNX Runtime cannot select among uint64s."""
    if dtype != np.uint64:
        return w.emit("Where", condition, *branches)
    signed = (w.builder.cast(branch, INT64) for branch in branches)
    return w.builder.cast(w.emit("Where", condition, *signed), dtype)


def _division(w: Writer, function: str, x: Value, y: Value, dtype: np.dtype) -> Value:
    emit, zero = w.emit, number(0, dtype)
    if is_float(dtype):
        rest = emit("Mod", x, y, fmod=1)
        is_opposite = emit("Less", emit("Mul", emit("Sign", rest), y), zero)
        return emit("Where", is_opposite, emit("Add", rest, y), rest)
    is_zero = emit("Equal", y, zero)
    divisor = _where(w, is_zero, number(1, dtype), y, dtype=dtype)
    rest = emit("Mod", x, divisor)
    if function == "mod":
        return rest
    return _where(w, is_zero, zero, emit("Div", emit("Sub", x, rest), divisor), dtype=dtype)


def _cast(w: Writer, x: Value, source: np.dtype, target: np.dtype) -> Value:
    if not (is_float(source) and target.kind in "iu"):
        return (
            x
            if held(source) == held(target) and isinstance(x, str)
            else w.builder.cast(x, held(target))
        )
    emit, limits = w.emit, np.iinfo(target)
    is_high = emit("GreaterOrEqual", x, number(limits.max, source))
    raised = emit("Max", x, number(limits.min, source))
    inside = emit("Where", emit("Or", is_high, emit("IsNaN", x)), number(0, source), raised)
    return _where(
        w, is_high, number(limits.max, target), w.builder.cast(inside, held(target)), dtype=target
    )
