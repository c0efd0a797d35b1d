"""The functions of `ir.functions`, on vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from axgraph.codegen.llvm import elementary
from axgraph.codegen.llvm.function import Variable
from axgraph.codegen.llvm.values import Value, is_float, stretched
from axgraph.ir.functions import identity_of


def apply(function: str, dtype: np.dtype, *args: Value) -> Value:
    if function == "cast":
        return cast(args[0], dtype)
    if function == "bitcast":
        return args[0].bitcast(dtype)
    return FUNCTIONS[function](*args)


def across_lanes(function: str, x: Value) -> Value:
    """Combine a vector's lanes into one scalar, half against half."""
    x = x.padded(1 << (x.lanes - 1).bit_length(), identity_of(function, x.dtype))
    while x.lanes > 1:
        half = x.lanes // 2
        x = FUNCTIONS[function](x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    return x


def cast(x: Value, dtype: np.dtype) -> Value:
    if dtype.kind == "b":
        return x.differs(0)
    if not is_float(x.dtype):
        if not is_float(dtype):
            return x.resized(dtype)
        if x.dtype.kind == "b":
            return x.select(x.f.constant(1, dtype), 0)
        return x.convert("sitofp" if x.dtype.kind == "i" else "uitofp", dtype)
    if is_float(dtype):
        return x.convert("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", dtype)
    limits = np.iinfo(dtype)
    whole = x.at_least(float(limits.min)).convert("fptosi" if limits.min else "fptoui", dtype)
    return x.is_nan().select(0, (x >= float(limits.max + 1)).select(int(limits.max), whole))


def _extreme(bound: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def extreme(x: Value, y: Value) -> Value:
        if x.known is not None:
            x, y = y, x
        if not is_float(x.dtype) or y.known is not None:
            return bound(x, y)
        return y.is_nan().select(y, bound(x, y))

    return extreme


def _sign(x: Value) -> Value:
    return (x > 0).select(1, x if x.dtype.kind == "u" else (x < 0).select(-1, x))


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Rounded down, as in Python. LLVM drops whichever half goes unused."""
    if is_float(x.dtype):
        return _float_divmod(x, y)
    if x.dtype.kind == "u":
        divisor = y.equals(0).select(1, y)
        return y.equals(0).select(0, x / divisor), x % divisor
    divisor = (y.equals(0) | y.equals(-1)).select(1, y)  # either may trap
    quotient, rest = x / divisor, x % divisor
    overshot = rest.differs(0) & ((rest ^ y) < 0)
    quotient = y.equals(-1).select(-x, overshot.select(quotient - 1, quotient))
    return y.equals(0).select(0, quotient), overshot.select(rest + y, rest)


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    rest = x % y
    overshot = rest.differs(0.0) & ((rest < 0.0) ^ (y < 0.0))
    quotient = (x - rest) / y
    quotient = overshot.select(quotient - 1.0, quotient).intrinsic("rint")
    rest = overshot.select(rest + y, rest).intrinsic("copysign", y)
    return y.equals(0.0).select(x / y, quotient), rest


def _power(x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return elementary.power(x, y)
    x, y = stretched(x, y)
    result, square, exponent = Variable(x.like(1).splat(x.lanes)), Variable(x), Variable(y)
    with x.f.loop(0, 8 * x.dtype.itemsize):
        odd = (exponent.get() & 1).differs(0)
        result.set(odd.select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        exponent.set(exponent.get() >> 1)
    return ((y < 0) & abs(x).differs(1)).select(0, result.get())


def _shift(direction: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, count: direction(x, count & (8 * x.dtype.itemsize - 1))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "negative": operator.neg,
    "absolute": abs,
    "sign": _sign,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "rint": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tanh": elementary.tanh,
    "sigmoid": elementary.sigmoid,
    "erf": elementary.erf,
    "isnan": Value.is_nan,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "masked_multiply": lambda mask, x: mask.differs(0.0).select(mask * x, 0.0),
    "multiply_add": Value.fma,
    "divide": operator.truediv,
    "floordivide": lambda x, y: _divmod(x, y)[0],
    "mod": lambda x, y: _divmod(x, y)[1],
    "power": _power,
    "maximum": _extreme(Value.at_least),
    "minimum": _extreme(Value.at_most),
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "where": Value.select,
}
