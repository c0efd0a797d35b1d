"""The dtypes that tensors may have, and what mixing two of them gives."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX64 = np.dtype(np.complex64)
COMPLEX128 = np.dtype(np.complex128)


_DEFAULT_FLOAT: ContextVar[np.dtype] = ContextVar("axgraph_default_float", default=FLOAT32)


def default_float() -> np.dtype:
    return _DEFAULT_FLOAT.get()


@contextmanager
def default_dtype(dtype: Any) -> Iterator[None]:
    """What is float32 by default is `dtype` instead, for the ops that this thread makes inside.

    It is float32 or float64.
    """
    if dtype is None or as_dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"default_dtype: expected float32 or float64, not {dtype!r}")
    token = _DEFAULT_FLOAT.set(as_dtype(dtype))
    try:
        yield
    finally:
        _DEFAULT_FLOAT.reset(token)


def as_dtype(dtype: Any, default: np.dtype | None = None) -> np.dtype:
    """A supported dtype in native byte order, from anything that names one; a default for None."""
    if dtype is None:
        return default_float() if default is None else default
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ValueError(f"{dtype!r} is not a dtype") from None
    if found.name == "bfloat16":
        return found
    if (found.kind in "biuf" and found.itemsize <= 8) or found.name in ("complex64", "complex128"):
        return np.dtype(found.name)
    raise ValueError(
        f"dtype {found} is not supported: use bool, an integer type, "
        "float16, bfloat16, float32, float64, complex64 or complex128"
    )


def is_float(dtype: np.dtype) -> bool:
    """Whether it is a real float."""
    return dtype.kind not in "biuc"  # bfloat16 has a kind of its own


def is_complex(dtype: np.dtype) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it is a float or complex, as all that has a gradient is."""
    return dtype.kind not in "biu"


def is_single(dtype: np.dtype) -> bool:
    """Whether it is float32, or a pair of those."""
    return dtype.char in "fF"


def real_dtype(dtype: np.dtype) -> np.dtype:
    """That of a complex dtype's parts. Any other stays."""
    return np.dtype(dtype.char.lower()) if is_complex(dtype) else dtype


def complex_dtype(dtype: np.dtype) -> np.dtype:
    """The complex dtype that holds `dtype`."""
    return COMPLEX128 if real_dtype(floating(dtype)) == FLOAT64 else COMPLEX64


def floating(dtype: np.dtype) -> np.dtype:
    """`dtype` if it is inexact, and otherwise the default float."""
    return dtype if is_inexact(dtype) else default_float()


def working(dtype: np.dtype) -> np.dtype:
    """The float in which a composed op computes before it rounds to its result."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else floating(dtype)


def largest_whole(dtype: np.dtype) -> int:
    """The number up to which `dtype` holds every whole number."""
    if is_inexact(dtype):
        return 2 ** (8 if dtype.name == "bfloat16" else np.finfo(dtype).nmant + 1)
    return 1 if dtype == BOOL else int(np.iinfo(dtype).max)


def promote(a: np.dtype, b: np.dtype) -> np.dtype:
    """The dtype in which tensors of `a` and `b` are combined."""
    if a == b:
        return a
    if is_inexact(a) != is_inexact(b):
        return a if is_inexact(a) else b
    if is_complex(a) or is_complex(b):
        return complex_dtype(promote(real_dtype(a), real_dtype(b)))
    if is_float(a):
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda d: d.itemsize)
    common = np.promote_types(a, b)
    return INT64 if is_float(common) else common  # NumPy takes uint64 with int64 to float64
