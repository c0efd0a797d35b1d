"""The derivatives of the scalar functions.

Each is written in terms of the function's result where it can be, so that a training step keeps
one tensor and not two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from axgraph.autodiff.backward import Gradients, derivative, summed_to
from axgraph.graph import Constant, Map, Op, Size
from axgraph.graph.dtypes import BOOL, is_float
from axgraph.graph.regions import original
from axgraph.ops.complex import complex, imag, real
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import (
    apply,
    cos,
    exp,
    log,
    masked_multiply,
    sign,
    sin,
    square,
    where,
)

Partial = Callable[..., Op | None]
"""From the cotangent, the result and the operands, to one operand's gradient."""


def _number(x: Op) -> float | None:
    """The one value of a uniform constant."""
    x = original(x)
    return float(x.value) if isinstance(x, Constant) and not x.value.ndim else None


def scaled(cotangent: Op, factor: Op) -> Op:
    """`cotangent * factor`, which is 0 wherever `cotangent` is, whatever the factor."""
    known = original(factor)
    is_finite = isinstance(known, Size) or (
        isinstance(known, Constant) and bool(np.isfinite(known.value).all())
    )
    return cotangent * factor if is_finite else masked_multiply(cotangent, factor)


def _over(cotangent: Op, divisor: Op) -> Op:
    """`cotangent / divisor`, which is 0 wherever `cotangent` is."""
    number = _number(divisor)
    if isinstance(original(divisor), Size) or (number is not None and abs(number) > 0):
        return cotangent / divisor
    return masked_multiply(cotangent, 1 / divisor)


def _power_base(g: Op, out: Op, x: Op, y: Op) -> Op | None:
    exponent = _number(y)
    if exponent is None or not getattr(original(y), "is_literal", False):
        return scaled(g, masked_multiply(y, x ** (y - filled(1, g.dtype))))
    if exponent == 0:
        return None
    return scaled(g, y * (x if exponent == 2 else x ** (float(exponent) - 1)))


def _power_exponent(g: Op, out: Op, x: Op, y: Op) -> Op:
    return scaled(g, out * log(where(apply("equal", x, 0), 1, x)))


def _choice(beats: str) -> tuple[Partial, Partial]:
    def x_wins(out: Op, x: Op, y: Op) -> Op:
        # Flex may round a result that is y to beyond y, unless that is 0.
        return apply(beats, out if _number(y) == 0 else x, y)

    return (
        lambda g, *ops: where(x_wins(*ops), g, 0),
        lambda g, *ops: where(x_wins(*ops), 0, g),
    )


PARTIALS: dict[str, Sequence[Partial]] = {
    "cast": [lambda g, out, x: g],
    "stochastic_cast": [lambda g, out, x, draws: g, lambda g, out, x, draws: None],
    "real": [lambda g, out, z: g],
    "imag": [lambda g, out, z: complex(0, g)],
    "complex": [lambda g, out, re, im: real(g), lambda g, out, re, im: imag(g)],
    "negative": [lambda g, out, x: -g],
    "absolute": [lambda g, out, x: scaled(g, sign(x))],
    "sqrt": [lambda g, out, x: scaled(g, 0.5 / out)],
    "exp": [lambda g, out, x: scaled(g, out)],
    "expm1": [lambda g, out, x: scaled(g, out + 1)],
    "log": [lambda g, out, x: _over(g, x)],
    "log1p": [lambda g, out, x: _over(g, x + 1)],
    "sin": [lambda g, out, x: scaled(g, cos(x))],
    "cos": [lambda g, out, x: scaled(g, -sin(x))],
    "tanh": [lambda g, out, x: scaled(g, 1 - square(out))],
    "sigmoid": [lambda g, out, x: scaled(g, out * (1 - out))],
    "erf": [lambda g, out, x: scaled(g, exp(-square(x)) * (2 / math.sqrt(math.pi)))],
    "add": [lambda g, out, x, y: g, lambda g, out, x, y: g],
    "subtract": [lambda g, out, x, y: g, lambda g, out, x, y: -summed_to(g, y)],
    "multiply": [
        lambda g, out, x, y: scaled(g * 2 if x is y else g, y),
        lambda g, out, x, y: None if x is y else scaled(g, x),
    ],
    "masked_multiply": [
        lambda g, out, mask, x: scaled(g, x),
        lambda g, out, mask, x: masked_multiply(mask, g),
    ],
    "divide": [
        lambda g, out, x, y: _over(g, y),
        lambda g, out, x, y: -_over(summed_to(scaled(g, out), y), y),
    ],
    "mod": [lambda g, out, x, y: g, lambda g, out, x, y: -summed_to(scaled(g, x // y), y)],
    "power": [_power_base, _power_exponent],
    "maximum": _choice("greater"),
    "minimum": _choice("less"),
    "where": [
        lambda g, out, condition, a, b: where(condition, g, 0),
        lambda g, out, condition, a, b: where(condition, 0, g),
    ],
}
"""For each function, the rules of its last operands: all but the condition of "where"."""

STEPWISE = frozenset(["sign", "floor", "ceil", "rint", "floordivide", "and", "or", "xor"])
"""The functions, besides those that give bool, whose derivative is 0 wherever there is one."""


def _inputs(op: Map) -> Sequence[Op]:
    truncates = (
        op.function.endswith("cast") and is_float(op.args[0].dtype) and not is_float(op.dtype)
    )
    if op.dtype == BOOL or truncates or op.function in STEPWISE:
        return ()
    return op.args[-len(PARTIALS[op.function]) :]


@derivative(Map, inputs=_inputs)
def map_derivative(op: Map, cotangent: Op, wanted: Sequence[bool]) -> Gradients:
    return [
        partial(cotangent, op, *op.args) if is_wanted else None
        for partial, is_wanted in zip(PARTIALS[op.function], wanted, strict=True)
    ]
