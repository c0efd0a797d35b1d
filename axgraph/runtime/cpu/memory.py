"""Arrays that kernels may address directly."""

from __future__ import annotations

import math

import numpy as np

from axgraph.support import host

BYTE = np.dtype(np.uint8)
ALIGNMENT = 64
_APART = 128  # processors fetch cache lines in pairs
_HUGE_PAGE = 2 << 20


def aligned_zeros(shape: int | tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, and share none with other data."""
    nbytes = (shape if isinstance(shape, int) else math.prod(shape)) * dtype.itemsize
    if nbytes >= _HUGE_PAGE:
        raw = _in_huge_pages(nbytes)
    else:
        raw = np.zeros(nbytes + 2 * _APART, np.uint8)
        raw = raw[-address_of(raw) % _APART :]
    return raw[:nbytes].view(dtype).reshape(shape)


def _in_huge_pages(nbytes: int) -> np.ndarray:
    """Walking across the rows of a large matrix would otherwise miss the TLB at every row."""
    try:
        block = host.zeroed_pages(nbytes + _HUGE_PAGE)
    except OSError as error:
        raise MemoryError(f"could not allocate {nbytes} bytes: {error}") from None
    raw = np.frombuffer(block, np.uint8)
    start = -address_of(raw) % _HUGE_PAGE
    host.advise(block, "MADV_HUGEPAGE", start, nbytes)
    return raw[start:]


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
