"""A complex op is lowered to two real nodes, so nothing after the lowering knows such a dtype."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from axgraph.graph import Constant, Op, Pad
from axgraph.graph.dtypes import is_complex, real_dtype

T = TypeVar("T")


def halves(op: Op) -> list[Any]:
    """Real ops that do to each part what `op` does to both. A real `op` is its only part."""
    if not is_complex(op.dtype):
        return [op]
    real, imaginary = (op.on(op.args, real_dtype(op.dtype)) for _ in range(2))
    if isinstance(real, Pad) and isinstance(imaginary, Pad):
        real.fill, imaginary.fill = real.fill.real, real.fill.imag
    if isinstance(real, Constant) and isinstance(imaginary, Constant):
        real.value, imaginary.value = split(real.value)
    return [real, imaginary]


def split(array: np.ndarray) -> list[np.ndarray]:
    return [array.real.copy(), array.imag.copy()] if is_complex(array.dtype) else [array]


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The reverse of `split`."""
    if len(parts) == 1:
        return parts[0]
    whole = np.empty(parts[0].shape, f"c{2 * parts[0].itemsize}")
    whole.real, whole.imag = parts
    return whole


def grouped(parts: Iterable[T], ops: Iterable[Op]) -> list[list[T]]:
    """The first of `parts`, which stand in a row, for each of `ops`."""
    row = iter(parts)
    return [[next(row) for _ in range(1 + is_complex(op.dtype))] for op in ops]
