"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.onnx.reading.files import dtype_of
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional.tensors import elementwise
from axgraph.graph.dtypes import BOOL, is_float
from axgraph.ops.elementwise import apply


def _unary(function: Callable[[Op], Op]) -> Callable[[Op], Op]:
    return lambda x: ng.cast(function(x), x.dtype)


def _variadic(function: Callable[[Op, Op], Op]) -> Callable[..., Op]:
    return lambda *operands: reduce(partial(elementwise, function), operands)


def truncated_remainder(a: Op, b: Op) -> Op:
    """The remainder that has the sign of `a`."""
    if is_float(a.dtype):
        size = ng.mod(abs(a), abs(b))
        return ng.where(a < 0, -size, size)
    remainder = ng.mod(a, b)
    return ng.where(
        ng.not_equal(a < 0, b < 0) * ng.not_equal(remainder, 0), remainder - b, remainder
    )


def _divide(a: Op, b: Op) -> Op:
    return a / b if is_float(a.dtype) else (a - truncated_remainder(a, b)) // b


_UNARY: dict[str, Callable[[Op], Op]] = {
    "Abs": ng.absolute,
    "Ceil": ng.ceil,
    "Erf": ng.erf,
    "Exp": ng.exp,
    "Expm1": ng.expm1,
    "Floor": ng.floor,
    "Log1p": ng.log1p,
    "Neg": ng.negative,
    "Reciprocal": ng.reciprocal,
    "Round": partial(apply, "rint"),
    "Sign": ng.sign,
    "Sqrt": ng.sqrt,
}
_BINARY: dict[str, Callable[[Op, Op], Op]] = {
    "Add": ng.add,
    "Div": _divide,
    "Max": ng.maximum,
    "Min": ng.minimum,
    "Mul": ng.multiply,
    "Sub": ng.subtract,
    "Sum": ng.add,
    "Equal": partial(ng.equal, dtype=BOOL),
    "Greater": partial(ng.greater, dtype=BOOL),
    "GreaterOrEqual": partial(ng.greater_equal, dtype=BOOL),
    "Less": partial(ng.less, dtype=BOOL),
    "LessOrEqual": partial(ng.less_equal, dtype=BOOL),
    **dict.fromkeys(["And", "BitwiseAnd"], partial(apply, "and")),
    **dict.fromkeys(["Or", "BitwiseOr"], partial(apply, "or")),
    **dict.fromkeys(["Xor", "BitwiseXor"], partial(apply, "xor")),
}

for _name, _of_one in _UNARY.items():
    importer(_name)(_unary(_of_one))
for _name, _of_two in _BINARY.items():
    importer(_name)(_variadic(_of_two))


@importer("Mean", wide=True)
def mean(*operands: Op) -> Op:
    return _variadic(ng.add)(*operands) / len(operands)


@importer("Mod")
def mod(a: Op, b: Op, *, fmod: int = 0) -> Op:
    return elementwise(truncated_remainder if fmod else ng.mod, a, b)


@importer("Pow", wide=True)
def power(x: Op, y: Op) -> Op:
    if isinstance(y, graph.Constant) and not y.axes and y.value in (2, 3):
        return ng.square(x) if y.value == 2 else ng.square(x) * x
    if is_float(y.dtype) and not is_float(x.dtype):
        return ng.cast(elementwise(ng.power, ng.cast(x, "float64"), y), x.dtype)
    return ng.cast(elementwise(ng.power, x, y), x.dtype)


@importer("Not")
def logical_not(x: Op) -> Op:
    return ng.equal(x, False, dtype=BOOL)


@importer("BitwiseNot")
def bitwise_not(x: Op) -> Op:
    return -x - 1


@importer("BitShift")
def bit_shift(x: Op, y: Op, *, direction: str) -> Op:
    function = chosen("direction", direction, {"LEFT": "shift_left", "RIGHT": "shift_right"})
    bits, keeps_sign = 8 * x.dtype.itemsize, direction == "RIGHT" and x.dtype.kind == "i"

    def shift(x: Op, y: Op) -> Op:
        beyond = apply(function, x, bits - 1) if keeps_sign else 0
        return ng.where((y >= 0) * (y < bits), apply(function, x, y), beyond)

    return elementwise(shift, x, y)


@importer("IsNaN")
def is_nan(x: Op) -> Op:
    return apply("isnan", x)


@importer("IsInf")
def is_inf(x: Op, *, detect_negative: int = 1, detect_positive: int = 1) -> Op:
    below, above = ng.equal(x, -math.inf), ng.equal(x, math.inf)
    return ng.greater(below * detect_negative + above * detect_positive, 0, dtype=BOOL)


@importer("Where")
def where(condition: Op, a: Op, b: Op) -> Op:
    return elementwise(ng.where, condition, a, b)


@importer("Clip", since=11)
def clip(x: Op, low: Op | None = None, high: Op | None = None) -> Op:
    x = x if low is None else elementwise(ng.maximum, x, low)
    return x if high is None else elementwise(ng.minimum, x, high)


@importer("Clip")
def clip_by_attributes(x: Op, *, min: float | None = None, max: float | None = None) -> Op:
    return ng.clip(x, min, max)


@importer("Cast")
def cast(x: Op, *, to: int, saturate: int = 1, round_mode: str = "up") -> Op:
    """`saturate` and `round_mode` concern only the 8-bit floats."""
    return ng.cast(x, dtype_of(to))


@importer("CastLike")
def cast_like(x: Op, like: Op, *, saturate: int = 1, round_mode: str = "up") -> Op:
    return ng.cast(x, like.dtype)
