"""Refuse a computation that cannot fit, before anything is allocated."""

from __future__ import annotations

import contextlib
import heapq
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from axgraph.ir.nodes import Node
from axgraph.support import host

_ALWAYS_FITS = 1 << 24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require(total: int, tensors: Iterable[tuple[str, int]], limit: float | None = None) -> None:
    """Raise `MemoryError` if `total` bytes exceed `limit`, by default the host's.

    `tensors` gives (description, bytes) pairs. It is read only for the message, so pass a
    generator.
    """
    if limit is None:
        limit = math.inf if total <= _ALWAYS_FITS else host_limit()
    if total <= limit:
        return
    largest = heapq.nlargest(5, tensors, key=lambda tensor: tensor[1])
    lines = [
        f"this needs {format_bytes(total)} of memory, and there is {format_bytes(limit)}. "
        "Its largest tensors:",
        *(f"  {format_bytes(size):>10}  {description}" for description, size in largest),
        "Shorten an axis, such as the batch, or look for a broadcast that you did not intend.",
    ]
    raise MemoryError("\n".join(lines))


def host_limit() -> float:
    """The least of the machine's memory, its container's and this process's address space."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def tape(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array whose pages take memory only once they are written."""
    return addresses_for(math.prod(shape) * dtype.itemsize, shape[0]).view(dtype).reshape(shape)


def addresses_for(nbytes: int, steps: int) -> np.ndarray:
    """The bytes of a tape of so many steps."""
    try:
        block = host.zeroed_pages(max(nbytes, 1), is_sparse=True)
    except (OSError, OverflowError):
        problem = f"a gradient needs addresses for {format_bytes(nbytes)}, for {steps} steps"
        raise MemoryError(f"{problem}. Give the while_loop a lower max_steps.") from None
    host.advise(block, "MADV_NOHUGEPAGE")  # a huge page would be filled at a touch
    return np.frombuffer(block, np.uint8)[:nbytes]


def describe(node: Node) -> str:
    """A node's dtype and shape, and the user's op and line that it serves."""
    text = f"{node.dtype}{list(node.shape)}"
    return text if node.origin is None else f"{text} for {node.origin!r}"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.3g} PiB"
