"""The elementwise functions of complex numbers, composed of real ones.

Branch cuts and signed zeros are NumPy's. No formula overflows much before its result does.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from axgraph.axes import Axes
from axgraph.graph import Constant, CustomGradient, Op, Reshape, StopGradient
from axgraph.graph.floats import needs_floats
from axgraph.graph.op import operand
from axgraph.graph.real_only import refusal
from axgraph.ops.complex import angle, bilinear, complex, conj, imag, parts, real
from axgraph.ops.conversion import converted
from axgraph.ops.elementwise import (
    apply,
    cos,
    exp,
    log,
    log1p,
    masked_multiply,
    maximum,
    minimum,
    sin,
    sqrt,
    square,
    tanh,
    where,
)
from axgraph.ops.running import products
from axgraph.ops.shape import permuted

_MOST_MULTIPLIED = 100  # a whole exponent up to this is done by squaring, as in NumPy


def apply_complex(function: str, *operands: Op) -> Op:
    """What `apply` does for operands of one complex dtype."""
    if function not in _FUNCTIONS:
        raise refusal(function)
    with needs_floats():
        result = _FUNCTIONS[function](*map(operand, operands))
    # That of two converted reals is worked out as a real.
    is_product = function in ("multiply", "masked_multiply", "divide")
    return converted(result, operands[0].dtype) if is_product else result


def complex_prod(z: Op, kept: Axes) -> Op:
    over = z.axes - kept
    line = over.flatten(force=True)
    return permuted(products(Reshape(permuted(z, over + kept), line + kept), line)[0], kept)


def _holomorphic(name: str, value: Op, inputs: list[Op], *slopes: Callable[..., Op]) -> Op:
    """`value`, whose derivative by each input is `slope(value, *inputs)`."""

    def rule(op: Any, cotangent: Op) -> list[Op]:
        return [masked_multiply(cotangent, conj(slope(op, *op.inputs))) for slope in slopes]

    return CustomGradient(value, inputs, rule, f"complex_{name}")


def _equal(x: Op, y: Any) -> Op:
    return apply("equal", x, y)


def _with_sign_of(size: Op, x: Op) -> Op:
    return where(apply("less", where(x, x, 1 / x), 0), -size, size)


def _proportions(z: Op) -> tuple[Op, Op]:
    """The larger of the parts' magnitudes, and the smaller one's share of it."""
    a, b = abs(real(z)), abs(imag(z))
    larger = where(_equal(a, math.inf) | _equal(b, math.inf), math.inf, maximum(a, b))
    return larger, where(_equal(a, b) | _equal(larger, math.inf), 1, minimum(a, b) / larger)


def _multiply(x: Op, y: Op) -> Op:
    first, second = parts(x), parts(y)
    product = bilinear(operator.mul, first, second)
    if len(first) == len(second):
        return product
    # NumPy multiplies by the real factor's imaginary 0 too, which decides the side of a cut.
    zero = StopGradient(max(first, second, key=len)[0] * 0)
    return complex(real(product), imag(product) + zero)


def _divide(x: Op, y: Op) -> Op:
    """Smith's method, which scales by the divisor's larger part."""
    if len(divisor := parts(y)) == 1:
        return bilinear(operator.truediv, parts(x), divisor)
    (a, b), (c, d) = (real(x), imag(x)), divisor
    is_flat = apply("greater_equal", abs(c), abs(d))
    larger, smaller = where(is_flat, c, d), where(is_flat, d, c)
    ratio = where(larger, smaller / larger, 0)
    scale = where(larger, larger + smaller * ratio, 0)  # whose reciprocal may be subnormal
    p, q = where(is_flat, 1, ratio), where(is_flat, ratio, 1)
    value = complex((a * p + b * q) / scale, (b * p - a * q) / scale)
    return _holomorphic("divide", value, [x, y], lambda _, x, y: 1 / y, lambda z, x, y: -z / y)


def _absolute(z: Op) -> Op:
    def rule(op: Any, cotangent: Op) -> list[Op]:
        return [masked_multiply(cotangent, _direction(op.inputs[0], op))]

    larger, ratio = _proportions(z)
    return CustomGradient(larger * sqrt(1 + square(ratio)), [z], rule, "complex_absolute")


def _direction(z: Op, size: Op) -> Op:
    return where(size, z / where(size, size, 1), 0)


def _exp(z: Op) -> Op:
    size, turn = exp(real(z)), imag(z)
    value = complex(size * cos(turn), where(turn, size * sin(turn), turn))
    return _holomorphic("exp", value, [z], lambda value, z: value)


def _log(z: Op) -> Op:
    larger, ratio = _proportions(z)
    value = complex(log(larger) + log1p(square(ratio)) / 2, angle(z))
    return _holomorphic("log", value, [z], lambda value, z: 1 / z)


def _sqrt(z: Op) -> Op:
    """The larger part of the root is √((|real z| + |z|) / 2), which has no cancellation."""
    a, b, (larger, ratio) = real(z), imag(z), _proportions(z)
    share = where(apply("greater_equal", abs(a), abs(b)), 1, ratio)
    major = sqrt(larger) * sqrt((share + sqrt(1 + square(ratio))) / 2)
    minor = where(_equal(abs(b), math.inf), math.inf, masked_multiply(abs(b), 0.5 / major))
    is_left = apply("less", a, 0)
    value = complex(where(is_left, minor, major), _with_sign_of(where(is_left, major, minor), b))
    return _holomorphic("sqrt", value, [z], lambda value, z: 0.5 / value)


def _power(x: Op, y: Op) -> Op:
    given = y.args[0] if y.kind == "to_complex" else y
    if isinstance(given, Constant) and given.is_literal:
        exponent = given.given.item()
        if exponent in range(-_MOST_MULTIPLIED, _MOST_MULTIPLIED + 1) and exponent:
            whole = int(exponent.real)
            return _multiplied(x, whole) if whole > 0 else 1 / _multiplied(x, -whole)
    at_zero = where(y, where(apply("greater", real(y), 0), 0, math.nan), 1)
    return _holomorphic(
        "power",
        where(x, exp(y * log(x)), converted(at_zero, x.dtype)),
        [x, y],
        lambda z, x, y: masked_multiply(y, x ** (y - 1)),
        lambda z, x, y: z * log(where(x, x, 1)),
    )


def _multiplied(z: Op, times: int) -> Op:
    if times == 1:
        return z
    half = square(_multiplied(z, times // 2))
    return half * z if times % 2 else half


def _turned(z: Op, way: int = 1) -> Op:
    """`z` times i, or with a `way` of −1 over i."""
    return complex(-imag(z), real(z)) if way > 0 else complex(imag(z), -real(z))


def _sinh(z: Op) -> Op:
    a, b = real(z), imag(z)
    return complex(apply("sinh", a) * cos(b), apply("cosh", a) * sin(b))


def _cosh(z: Op) -> Op:
    a, b = real(z), imag(z)
    return complex(apply("cosh", a) * cos(b), apply("sinh", a) * sin(b))


def _tanh(z: Op) -> Op:
    t, u = tanh(real(z)), apply("tan", imag(z))
    return complex(t, u) / complex(1, t * u)


_FUNCTIONS: dict[str, Callable[..., Op]] = {
    "multiply": _multiply,
    "masked_multiply": lambda mask, z: bilinear(masked_multiply, parts(mask), parts(z)),
    "divide": _divide,
    "power": _power,
    "absolute": _absolute,
    "sign": lambda z: _direction(z, abs(z)),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _turned(_sinh(_turned(z)), -1),
    "cos": lambda z: _cosh(_turned(z)),
    "tan": lambda z: _turned(_tanh(_turned(z)), -1),
    "isnan": lambda z: apply("isnan", real(z)) | apply("isnan", imag(z)),
    "equal": lambda x, y: _equal(real(x), real(y)) & _equal(imag(x), imag(y)),
    "not_equal": lambda x, y: ~_equal(x, y),
}
