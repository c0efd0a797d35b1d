"""The scalar functions of `Map`, each defined by its NumPy form.

Operands share one dtype, except for the condition of "where", which is bool. Nothing raises:
integers wrap, and an integer divided by zero is 0. The 16-bit floats are only moved, selected and
cast; arithmetic on them is a cast to float32, the function, and a cast back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Function(NamedTuple):
    """`kinds` lists the NumPy dtype kinds that it takes; `cost` is in vector instructions."""

    evaluate: Callable[..., Any]
    arity: int
    kinds: str
    cost: int = 1
    gives_bool: bool = False


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), x.dtype, x.size).reshape(x.shape)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "i":
        return np.power(x, y)
    truncated = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, truncated, np.power(x, np.maximum(y, 0)))


def _masked_multiply(mask: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(mask == 0, 0, mask * x)


def _shift(direction: np.ufunc) -> Callable[..., Any]:
    return lambda x, count: direction(x, count & (8 * x.dtype.itemsize - 1))


FUNCTIONS: dict[str, Function] = {
    "negative": Function(np.negative, 1, "iuf"),
    "absolute": Function(np.absolute, 1, "iuf"),
    "sign": Function(np.sign, 1, "iuf", 4),
    "floor": Function(np.floor, 1, "f"),
    "ceil": Function(np.ceil, 1, "f"),
    "rint": Function(np.rint, 1, "f"),
    "sqrt": Function(np.sqrt, 1, "f", 10),
    "exp": Function(np.exp, 1, "f", 16),
    "expm1": Function(np.expm1, 1, "f", 20),
    "log": Function(np.log, 1, "f", 24),
    "log1p": Function(np.log1p, 1, "f", 32),
    "sin": Function(np.sin, 1, "f", 40),
    "cos": Function(np.cos, 1, "f", 40),
    "tanh": Function(np.tanh, 1, "f", 22),
    "sigmoid": Function(_sigmoid, 1, "f", 24),
    "erf": Function(_erf, 1, "f", 26),
    "isnan": Function(np.isnan, 1, "f", gives_bool=True),
    "add": Function(np.add, 2, "iuf"),
    "subtract": Function(np.subtract, 2, "iuf"),
    "multiply": Function(np.multiply, 2, "iuf"),
    # A product that is 0 wherever its first operand is, even if the second is NaN or infinite.
    "masked_multiply": Function(_masked_multiply, 2, "f", 3),
    # x · y + z. Whether the product is rounded depends on the processor.
    "multiply_add": Function(lambda x, y, z: x * y + z, 3, "f"),
    "divide": Function(np.divide, 2, "f", 8),
    "floordivide": Function(np.floor_divide, 2, "iuf", 80),
    "mod": Function(np.mod, 2, "iuf", 80),
    "power": Function(_power, 2, "iuf", 80),
    "maximum": Function(np.maximum, 2, "biuf", 2),
    "minimum": Function(np.minimum, 2, "biuf", 2),
    "equal": Function(np.equal, 2, "biuf", gives_bool=True),
    "not_equal": Function(np.not_equal, 2, "biuf", gives_bool=True),
    "less": Function(np.less, 2, "biuf", gives_bool=True),
    "less_equal": Function(np.less_equal, 2, "biuf", gives_bool=True),
    "greater": Function(np.greater, 2, "biuf", gives_bool=True),
    "greater_equal": Function(np.greater_equal, 2, "biuf", gives_bool=True),
    "and": Function(np.bitwise_and, 2, "biu"),
    "or": Function(np.bitwise_or, 2, "biu"),
    "xor": Function(np.bitwise_xor, 2, "biu"),
    # Counts are taken modulo the width; a signed value shifts right arithmetically.
    "shift_left": Function(_shift(np.left_shift), 2, "iu"),
    "shift_right": Function(_shift(np.right_shift), 2, "iu"),
    "where": Function(np.where, 3, "biufV"),
}

CONVERSIONS = ("cast", "bitcast")
"""The two further functions, of one operand, whose result dtype is the node's own."""


def cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert. A float truncates and saturates into an integer, and NaN gives 0."""
    if dtype.kind not in "iu" or x.dtype.kind in "biu":
        return x.astype(dtype)
    wide, limits = x.astype(np.float64), np.iinfo(dtype)
    too_high = wide >= float(limits.max)
    inside = np.where(np.isnan(wide) | too_high, 0, np.maximum(wide, limits.min)).astype(dtype)
    return np.where(too_high, dtype.type(limits.max), inside)


def cost(function: str) -> int:
    return 1 if function in CONVERSIONS else FUNCTIONS[function].cost


def identity_of(function: str, dtype: np.dtype) -> int | float:
    """What a reduction with `function` gives for no elements."""
    if function in ("add", "multiply"):
        return int(function == "multiply")
    if dtype.kind == "b":
        return int(function == "minimum")
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min if function == "maximum" else np.iinfo(dtype).max)
    return -math.inf if function == "maximum" else math.inf


def evaluate(function: str, dtype: np.dtype, *operands: np.ndarray) -> np.ndarray:
    """A function, or one of the conversions, whose result has `dtype`."""
    if function == "cast":
        return cast(operands[0], dtype)
    if function == "bitcast":
        return operands[0].view(dtype)
    return np.asarray(FUNCTIONS[function].evaluate(*operands), dtype)


def reduce(function: str, x: np.ndarray, dims: tuple[int, ...]) -> np.ndarray:
    # NumPy sums pairwise only along the innermost dimension, so float32 sums go through float64.
    wide = np.float64 if function == "add" and x.dtype.kind == "f" else x.dtype
    combine: Any = FUNCTIONS[function].evaluate
    total = combine.reduce(x, dims, wide, initial=identity_of(function, x.dtype))
    return np.asarray(total).astype(x.dtype)


def combine_at(
    function: str, target: np.ndarray, positions: np.ndarray, values: np.ndarray
) -> None:
    """Combine, or "replace", one after another."""
    if function == "replace":
        target[positions.ravel()] = values.ravel()
    else:
        FUNCTIONS[function].evaluate.at(target, positions.ravel(), values.ravel())  # type: ignore[attr-defined]


def prefix(function: str, x: np.ndarray, dim: int, reverse: bool) -> np.ndarray:
    combine: Any = FUNCTIONS[function].evaluate
    flipped, wide = (dim,) * reverse, np.float64 if x.dtype.kind == "f" else x.dtype
    return np.flip(combine.accumulate(np.flip(x, flipped), dim, wide), flipped).astype(x.dtype)
