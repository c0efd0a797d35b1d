"""The cuBLAS library, with the prototypes that cublas_api.h gives its functions."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

from axgraph import extras
from axgraph.codegen.gpu.blas import Blas

_HOPPER = (9, 0)
_DEFAULT_MATH, _TF32_TENSOR_OP_MATH = 0, 3  # cublasMath_t


def workspace_bytes(capability: tuple[int, int]) -> int:
    """What the manual of `cublasSetWorkspace` recommends, for each stream."""
    return (32 if capability >= _HOPPER else 4) << 20


def open_cublas(tf32: bool) -> Blas:
    blas = Blas(_library(), c_void_p())
    blas.call("cublasCreate_v2", ctypes.byref(blas.handle))
    blas.call("cublasSetMathMode", blas.handle, _TF32_TENSOR_OP_MATH if tf32 else _DEFAULT_MATH)
    return blas


def direct(blas: Blas, stream: int, workspace: int, nbytes: int) -> None:
    """Send later calls to `stream`. Given a workspace, they allocate nothing in a graph."""
    blas.call("cublasSetStream_v2", blas.handle, stream)  # first, since it resets the workspace
    blas.call("cublasSetWorkspace_v2", blas.handle, workspace, nbytes)


@cache
def _library() -> ctypes.CDLL:
    pathfinder = extras.require("cuda.pathfinder", "gpu", "cuBLAS")
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        message = 'large products need cuBLAS. In a clone of axgraph, run: pip install ".[gpu]"'
        raise ModuleNotFoundError(message, name="nvidia-cublas") from error
    library.cublasCreate_v2.argtypes = [POINTER(c_void_p)]
    library.cublasDestroy_v2.argtypes = [c_void_p]
    library.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
    library.cublasSetWorkspace_v2.argtypes = [c_void_p, c_void_p, c_size_t]
    library.cublasSetMathMode.argtypes = [c_void_p, c_int]
    head: list[Any] = [c_void_p, *[c_int] * 5]
    for letter, real in (("S", c_float), ("D", c_double)):
        factor = [POINTER(real)]
        one, many = [c_void_p, c_int], [c_void_p, c_int, c_longlong]
        single, batched = f"cublas{letter}gemm_v2", f"cublas{letter}gemmStridedBatched"
        getattr(library, single).argtypes = [*head, *factor, *one, *one, *factor, *one]
        getattr(library, batched).argtypes = [*head, *factor, *many, *many, *factor, *many, c_int]
    typed: list[Any] = [c_void_p, c_int, c_int, c_longlong]
    typed_factors = [c_void_p, *typed, *typed, c_void_p, *typed]
    library.cublasGemmStridedBatchedEx.argtypes = [*head, *typed_factors, c_int, c_int, c_int]
    return library
