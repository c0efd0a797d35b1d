"""Arithmetic, comparisons and logic. At a kink, a gradient is the one that PyTorch chooses."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.positional import functions
from axgraph.frontends.positional.tensors import elementwise
from axgraph.frontends.torch.operators.operands import (
    Scalar,
    common_dtype,
    computing,
    in_dtype,
    is_nan,
    pointwise,
    tensor,
)
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import BOOL, is_float
from axgraph.ops.elementwise import apply, is_true

_AS_THEY_ARE: dict[str, Callable[..., Op]] = {
    "abs": ng.absolute,
    "acos": ng.arccos,
    "acosh": functions.arccosh,
    "asin": ng.arcsin,
    "asinh": functions.arcsinh,
    "atan": ng.arctan,
    "atan2": ng.arctan2,
    "atanh": ng.arctanh,
    "bitwise_and": partial(apply, "and"),
    "bitwise_or": partial(apply, "or"),
    "bitwise_xor": partial(apply, "xor"),
    "ceil": ng.ceil,
    "cos": ng.cos,
    "cosh": ng.cosh,
    "digamma": ng.digamma,
    "erf": ng.erf,
    "erfc": ng.erfc,
    "erfinv": ng.erfinv,
    "exp": ng.exp,
    "expm1": ng.expm1,
    "floor": ng.floor,
    "lgamma": ng.lgamma,
    "log": ng.log,
    "log1p": ng.log1p,
    "logaddexp": ng.logaddexp,
    "mul": ng.multiply,
    "neg": ng.negative,
    "reciprocal": ng.reciprocal,
    "round": ng.round,
    "rsqrt": ng.rsqrt,
    "sin": ng.sin,
    "sinh": ng.sinh,
    "special_log_ndtr": ng.log_ndtr,
    "sqrt": ng.sqrt,
    "tan": ng.tan,
    "tanh": ng.tanh,
}

for _name, _function in _AS_THEY_ARE.items():
    pointwise(_name)(_function)

pointwise("angle")(
    lambda x: ng.where(is_nan(x), ng.stop_gradient(x), ng.less(x, 0, x.dtype) * math.pi)
)
pointwise("exp2")(lambda x: ng.power(2, x))
pointwise("log2")(lambda x: ng.log(x) / math.log(2))
pointwise("log10")(lambda x: ng.log(x) / math.log(10))
pointwise("bitwise_not")(lambda x: apply("xor", x, tensor(-1, x.dtype)))
pointwise("sign", "sgn")(lambda x: ng.where(is_nan(x), 0, ng.sign(x)))


def _scaled_sum(function: Callable[[Op, Op], Op]) -> Callable[..., Op]:
    def translate(x: Scalar, y: Scalar, factor: Scalar = 1, *, alpha: Scalar = 1, call: Call) -> Op:
        factor = alpha if isinstance(alpha, Op) or alpha != 1 else factor  # by overload
        if not isinstance(factor, Op) and factor == 1:
            return in_dtype(function, call.dtype, x, y)
        return in_dtype(lambda a, b, c: function(a, b * c), call.dtype, x, y, factor)

    return translate


translator("add")(_scaled_sum(ng.add))
translator("sub")(_scaled_sum(ng.subtract))


@pointwise("hypot")
def hypot(x: Op, y: Op) -> Op:
    """It goes by the ratio of the two, so that no square overflows."""
    long, short = ng.maximum(abs(x), abs(y)), ng.minimum(abs(x), abs(y))
    value = ng.where(apply("equal", long, 0), 0, long * ng.sqrt(1 + ng.square(short / long)))
    value = ng.where(ng.isinf(x) | ng.isinf(y), math.inf, value)
    return ng.custom_gradient(value, [x, y], lambda g: [g * (x / value), g * (y / value)])


@pointwise("xlogy")
def xlogy(x: Op, y: Op) -> Op:
    def product(a: Op) -> Op:
        return ng.where(apply("equal", a, 0) & ~is_nan(y), 0, a * ng.log(y))

    is_flat = apply("equal", x, 0) & apply("less_equal", y, 0)
    return ng.custom_gradient(
        product(x), [x, y], lambda g: [ng.where(is_flat, 0, product(g)), g * x / y]
    )


@translator("logit")
def logit(x: Op, margin: float | None, *, call: Call) -> Op:
    x = tensor(x, computing(call.dtype))
    low, beyond = (0, math.nan) if margin is None else (margin, 0)
    y = x if margin is None else ng.where(apply("less", x, low), low, ng.minimum(x, 1 - low))
    is_within = apply("greater_equal", x, low) & apply("less_equal", x, 1 - low)
    return ng.custom_gradient(
        ng.log(y / (1 - y)), x, lambda g: ng.where(is_within, g / (x * (1 - x)), beyond)
    )


@pointwise("trunc")
def trunc(x: Op) -> Op:
    return ng.where(apply("less", x, 0), ng.ceil(x), ng.floor(x)) if is_float(x.dtype) else x


def _divisor(y: Op) -> Op:
    """An integer must not be 0."""
    if is_float(y.dtype) or (isinstance(y, graph.Constant) and y.value.all()):
        return y
    return graph.Require(y, is_true(y), graph.Failure(RuntimeError, "ZeroDivisionError"))


pointwise("remainder")(lambda x, y: x % _divisor(y))


@pointwise("floor_divide")
def _floored_quotient(x: Op, y: Op) -> Op:
    return x // _divisor(y)


@pointwise("fmod")
def fmod(x: Op, y: Op) -> Op:
    """The remainder that has the sign of `x`."""
    if not is_float(x.dtype):
        return x - _truncated_quotient(x, y) * y
    size = ng.mod(abs(x), abs(y))
    value = ng.broadcast(ng.where(apply("less", x, 0), -size, size), x.axes | y.axes)
    return ng.custom_gradient(value, [x, y], lambda g: [g, -g * trunc(x / y)])


def _truncated_quotient(x: Op, y: Op) -> Op:
    if is_float(x.dtype):
        return trunc(x / y)
    below = _floored_quotient(x, y)
    return below + ng.cast(apply("less", below, 0) & apply("not_equal", below * y, x), x.dtype)


@translator("div")
def divide(x: Scalar, y: Scalar, *, rounding_mode: str | None = None, call: Call) -> Op:
    modes: dict[str | None, Callable[..., Op]] = {
        None: ng.divide,
        "floor": _floored_quotient,
        "trunc": _truncated_quotient,
    }
    return in_dtype(modes[rounding_mode], call.dtype, x, y)


_POWERS: dict[float, Callable[[Op], Op]] = {
    -2: lambda x: 1 / ng.square(x),
    -1: ng.reciprocal,
    -0.5: ng.rsqrt,
    0.5: ng.sqrt,
    2: ng.square,
    3: lambda x: ng.square(x) * x,
}


@translator("pow")
def power(x: Scalar, y: Scalar, *, call: Call) -> Op:
    if not isinstance(y, Op) and y in _POWERS:
        return in_dtype(_POWERS[y], call.dtype, x)
    return in_dtype(ng.power, call.dtype, x, y)


def _extreme(function: str, loses: str, x: Op, y: Op) -> Op:
    """At a tie, each gets half of the gradient."""
    value = apply(function, x, y)
    if not is_float(x.dtype):
        return value

    def rule(g: Op) -> list[Op]:
        share = ng.where(apply("equal", x, y), g / 2, g)
        return [ng.where(apply(loses, a, b), 0, share) for a, b in ((x, y), (y, x))]

    return ng.custom_gradient(value, [x, y], rule)


pointwise("maximum")(partial(_extreme, "maximum", "less"))
pointwise("minimum")(partial(_extreme, "minimum", "greater"))


pointwise("fmax")(lambda x, y: ng.where(apply("greater_equal", x, y) | is_nan(y), x, y))
pointwise("fmin")(lambda x, y: ng.where(apply("less_equal", x, y) | is_nan(y), x, y))


@translator("signbit", "prims::signbit")
def has_sign(x: Op) -> Op:
    """The reciprocal tells −0 from 0. A NaN counts as having none."""
    x = tensor(x, computing(x.dtype))
    is_negative = apply("less", x, 0) if x.dtype != BOOL else ng.zeros_like(x)
    return is_negative | apply("less", 1 / x, 0) if is_float(x.dtype) else is_negative


@pointwise("copysign")
def copysign(x: Op, y: Op) -> Op:
    return ng.where(has_sign(y), -abs(x), abs(x))


@translator("clamp", "clamp_min")
def clamp(x: Op, low: Scalar | None, high: Scalar | None = None, *, call: Call) -> Op:
    """At a tie the gradient goes to `x`, as it does to the second operand of `ng.maximum`."""
    if isinstance(low, Op) and isinstance(high, Op):  # a `low` that equals `high` gets none
        low = in_dtype(
            lambda a, b: ng.where(apply("equal", a, b), ng.stop_gradient(a), a),
            call.dtype,
            low,
            high,
        )
    x = x if low is None else in_dtype(ng.maximum, call.dtype, low, x)
    return x if high is None else in_dtype(ng.minimum, call.dtype, high, x)


@translator("clamp_max")
def clamp_max(x: Op, high: Scalar, *, call: Call) -> Op:
    return clamp(x, None, high, call=call)


def _shift(function: str, x: Op, count: Op) -> Op:
    """A count that is negative, or too large, shifts everything out."""
    bits = 8 * x.dtype.itemsize
    is_within = apply("greater_equal", count, 0) & apply("less", count, bits)
    keeps_sign = function == "shift_right" and x.dtype.kind == "i"
    rest = apply(function, x, bits - 1) if keeps_sign else 0
    return ng.where(is_within, apply(function, x, count), rest)


pointwise("bitwise_left_shift", "__lshift__")(partial(_shift, "shift_left"))
pointwise("bitwise_right_shift", "__rshift__")(partial(_shift, "shift_right"))


def _compare(function: str, x: Op, y: Scalar, *, call: Call) -> Op:
    dtype = common_dtype(call)
    return in_dtype(partial(apply, function), dtype, tensor(x, dtype), tensor(y, dtype))


_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
for _name, _ours in _COMPARISONS.items():
    translator(_name)(partial(_compare, _ours))

for _name in ("and", "or", "xor"):
    pointwise(f"logical_{_name}")(partial(apply, _name))  # the result's dtype is bool

translator("logical_not")(lambda x: ~is_true(x))
translator("isnan")(lambda x: is_nan(tensor(x, computing(x.dtype))))
translator("isinf")(lambda x: ng.isinf(x) if is_float(x.dtype) else ng.zeros_like(x))


@translator("where.self")
def where(condition: Op, x: Scalar, y: Scalar, *, call: Call) -> Op:
    operands = tensor(condition, BOOL), tensor(x, call.dtype), tensor(y, call.dtype)
    return elementwise(ng.where, *operands)


@translator("masked_fill")
def masked_fill(x: Op, mask: Op, value: Scalar, *, call: Call) -> Op:
    return where(mask, value, x, call=call)
