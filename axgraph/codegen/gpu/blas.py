"""The calls to cuBLAS, which go to the library or, in a simulation, to a model of it."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

OP_N, OP_T = 0, 1  # cublasOperation_t
R_32F, COMPUTE_32F_FAST_16BF, ANY_ALGORITHM = 0, 75, -1  # of cublasGemmStridedBatchedEx
_ALLOC_FAILED = 3  # cublasStatus_t


class GemmShape(NamedTuple):
    """`C = op(A) op(B)` for `batch` column-major matrices; the names are those of cuBLAS."""

    transa: int
    transb: int
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    batch: int
    stride_a: int
    stride_b: int
    stride_c: int
    holds_bfloat16: bool = False  # then tensor cores lose nothing


class Blas:
    """`library` has the C functions as attributes."""

    def __init__(self, library: Any, handle: Any) -> None:
        self.library, self.handle = library, handle

    def gemm(self, shape: GemmShape, dtype: np.dtype, a: int, b: int, c: int) -> None:
        letter, real = ("S", ctypes.c_float) if dtype == np.float32 else ("D", ctypes.c_double)
        alpha, beta = ctypes.pointer(real(1)), ctypes.pointer(real(0))
        s = shape
        head = (self.handle, s.transa, s.transb, s.m, s.n, s.k, alpha)
        if s.holds_bfloat16:
            given = (a, R_32F, s.lda, s.stride_a, b, R_32F, s.ldb, s.stride_b, beta)
            rest = (c, R_32F, s.ldc, s.stride_c, s.batch, COMPUTE_32F_FAST_16BF, ANY_ALGORITHM)
            self.call("cublasGemmStridedBatchedEx", *head, *given, *rest)
        elif s.batch == 1:
            self.call(f"cublas{letter}gemm_v2", *head, a, s.lda, b, s.ldb, beta, c, s.ldc)
        else:
            factors = (a, s.lda, s.stride_a, b, s.ldb, s.stride_b)
            result = (beta, c, s.ldc, s.stride_c)
            self.call(f"cublas{letter}gemmStridedBatched", *head, *factors, *result, s.batch)

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status == _ALLOC_FAILED:
            raise MemoryError(f"the GPU has too little free memory for cuBLAS ({name})")
        if status:
            raise RuntimeError(f"{name} failed with cuBLAS status {status}")
