"""A model of the cuBLAS functions that the back end calls, from their documentation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np

from axgraph.codegen.gpu.blas import COMPUTE_32F_FAST_16BF, OP_N, OP_T, R_32F
from axgraph.runtime.gpu.device import Address
from axgraph.runtime.gpu.simulation.memory import KernelError, elements

_SUCCESS, _INVALID_VALUE = 0, 7


class CublasModel:
    """`queue` takes the work, as a stream would. The arguments are checked at once."""

    def __init__(self, queue: Callable[[Callable[[], None]], None]) -> None:
        self._queue = queue

    def _strided_batched(self, dtype: type, handle: Any, *arguments: Any) -> int:
        transa, transb, m, n, k, alpha, a, lda, stride_a, *rest = arguments
        b, ldb, stride_b, beta, c, ldc, stride_c, batch = rest
        a_shape, b_shape = (
            (m, k) if transa == OP_N else (k, m),
            (k, n) if transb == OP_N else (n, k),
        )
        if not {transa, transb} <= {OP_N, OP_T} or min(m, n, k, batch) < 0:
            return _INVALID_VALUE
        if lda < max(1, a_shape[0]) or ldb < max(1, b_shape[0]) or ldc < max(1, m):
            return _INVALID_VALUE
        x = _matrices(a, dtype, batch, stride_a, a_shape, lda)
        y = _matrices(b, dtype, batch, stride_b, b_shape, ldb)
        out = _matrices(c, dtype, batch, stride_c, (m, n), ldc)
        x, y = x if transa == OP_N else x.mT, y if transb == OP_N else y.mT
        self._queue(partial(_multiply, alpha.contents.value, x, y, beta.contents.value, out))
        return _SUCCESS

    def _single(self, dtype: type, handle: Any, *arguments: Any) -> int:
        *head, a, lda, b, ldb, beta, c, ldc = arguments
        return self._strided_batched(dtype, handle, *head, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    def cublasGemmStridedBatchedEx(self, handle: Any, *arguments: Any) -> int:
        *plain, compute, _ = arguments
        types = [plain.pop(position) for position in (16, 11, 7)]
        if types != [R_32F] * 3 or compute != COMPUTE_32F_FAST_16BF:
            return _INVALID_VALUE
        return self._strided_batched(np.float32, handle, *plain)

    cublasSgemm_v2 = partialmethod(_single, np.float32)
    cublasDgemm_v2 = partialmethod(_single, np.float64)
    cublasSgemmStridedBatched = partialmethod(_strided_batched, np.float32)
    cublasDgemmStridedBatched = partialmethod(_strided_batched, np.float64)


def _matrices(
    address: Address, dtype: type, batch: int, stride: int, shape: tuple[int, int], leading: int
) -> np.ndarray:
    """Element (i, j) of a column-major matrix lies `i + j * leading` elements from its start."""
    array, first = elements(address, dtype)
    strides = [step * array.itemsize for step in (stride, 1, leading)]
    try:
        return np.ndarray((batch, *shape), dtype, array, first * array.itemsize, strides)
    except (TypeError, ValueError) as error:
        raise KernelError("a matrix for cuBLAS reaches outside its buffer") from error


def _multiply(alpha: float, x: np.ndarray, y: np.ndarray, beta: float, out: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        product = alpha * (np.ascontiguousarray(x) @ np.ascontiguousarray(y))
        out[...] = product + beta * out if beta else product  # if beta is 0, C is not read
