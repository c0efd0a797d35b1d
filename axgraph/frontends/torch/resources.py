"""What all compiled pieces of a process share: PyTorch's threads, an arena, and spare memory."""

from __future__ import annotations

import ctypes
import os
import weakref
from functools import cache
from typing import Any

import numpy as np
import torch

from axgraph.codegen.llvm import machine
from axgraph.passes import pipeline
from axgraph.runtime.cpu.cores import MOST_THREADS
from axgraph.runtime.cpu.memory import aligned_zeros
from axgraph.runtime.cpu.pool import OpenMP
from axgraph.runtime.cpu.storage import Workspace
from axgraph.support.locks import fork_safe_lock
from axgraph.target import Target

_WORTH_KEEPING = 1 << 20  # bytes; the allocator hands out smaller blocks without fresh pages


@cache
def lock() -> Any:
    """Held during each call, since the calls share their arena."""
    return fork_safe_lock()


def target_for(threads: int) -> Target:
    passes = pipeline.checked(pipeline.DEFAULT)
    return Target(machine.current(), min(threads, MOST_THREADS), passes=passes)


@cache
def workspace_for(target: Target) -> Workspace:
    return Workspace(target.machine, target.threads, _openmp())


def _openmp() -> OpenMP | None:
    """The runtime whose threads PyTorch uses, if it can start a region as GCC's does.

    A symbol that is looked up in one of PyTorch's libraries is also sought in those that it needs.
    """
    path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
    if not torch.backends.openmp.is_available() or not os.path.exists(path):
        return None
    library = ctypes.CDLL(path)
    if not hasattr(library, "GOMP_parallel"):
        return None
    entries = library.GOMP_parallel, library.omp_get_thread_num
    return OpenMP(*(ctypes.cast(x, ctypes.c_void_p).value or 0 for x in entries))


_spare: list[np.ndarray] = []


def block(size: int) -> torch.Tensor:
    """So many bytes, for what a backward pass will need. Once they are dropped they are used again.

    Fresh memory would cost a fault for each page, at each step. There are never more blocks than
    have been in use at once.
    """
    if size < _WORTH_KEEPING:
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    with lock():
        spare = sorted((_spare.pop() for _ in range(len(_spare))), key=len)
        k = next((k for k, x in enumerate(spare) if len(x) >= size), len(spare) - 1)
        memory = spare.pop(k) if spare else None
        _spare.extend(spare)
    if memory is None or len(memory) < size:
        room = size if memory is None else 2 * size  # pages take no memory until they are used
        memory = aligned_zeros(room, np.dtype(np.uint8))
    lent = memory[:size]
    weakref.finalize(lent, _spare.append, memory)
    return torch.from_numpy(lent)


_zeros = np.zeros(0, np.uint8)


def zeros(size: int) -> np.ndarray:
    """At least so many zero bytes, only to be read. Pages that are never written take no memory."""
    global _zeros
    if len(_zeros) < size:
        _zeros = aligned_zeros(size, np.dtype(np.uint8))
    return _zeros
