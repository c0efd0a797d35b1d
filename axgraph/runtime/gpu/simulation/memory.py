"""Memory as simulated kernels see it: with bounds, and with a record of who touched what."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from axgraph.runtime.gpu.device import Address


class KernelError(RuntimeError):
    """A kernel did what a device would not report, but would get wrong."""


def elements(address: Address, dtype: Any) -> tuple[np.ndarray, int]:
    """The whole buffer that `address` points into, and the element at which it points."""
    size = np.dtype(dtype).itemsize
    if address % size:
        raise KernelError("misaligned pointer")
    raw: Any = (ctypes.c_char * (address.end - address.start)).from_address(address.start)
    return np.frombuffer(raw, dtype), (address - address.start) // size


class Ledger:
    """The accesses to one buffer, as (elements, threads). It finds those that are not ordered.

    Threads of a block are ordered by its barriers, and blocks not at all.
    """

    def __init__(self, size: int, threads: int, is_shared: bool = False) -> None:
        self._size, self._threads, self._is_shared = size, threads, is_shared
        self.reads: list[tuple[np.ndarray, np.ndarray]] = []
        self.writes: list[tuple[np.ndarray, np.ndarray]] = []
        self._checked = (0, 0)

    def at_barrier(self) -> None:
        reads, writes = self._checked
        self._require_one_owner(self.reads[reads:], self.writes[writes:], 1, "threads")
        if self._is_shared:
            self.reads, self.writes = [], []
        self._checked = (len(self.reads), len(self.writes))

    def at_end(self) -> None:
        self._require_one_owner(self.reads, self.writes, self._threads, "blocks")

    def _require_one_owner(self, reads: list, writes: list, group: int, who: str) -> None:
        if not writes:
            return
        owners = np.full(self._size, -1, np.int32)
        for at, threads in writes:
            owners[at] = threads // group
        for at, threads in (*writes, *reads):
            found = owners[at]
            if ((found != threads // group) & (found >= 0)).any():
                raise KernelError(f"a race between {who}: one writes what another uses")


class Pointer:
    """`origin` is where it points in `array`. In shared memory, each block has its own."""

    def __init__(
        self, array: np.ndarray, origin: Any, size: int, ledger: Ledger | None, is_written: bool
    ) -> None:
        self.array, self.ledger, self.is_written = array, ledger, is_written
        self._origin, self._size = origin, size

    def moved(self, by: np.ndarray) -> Pointer:
        return Pointer(
            self.array, self._origin + by.item(), self._size, self.ledger, self.is_written
        )

    def locate(self, at: np.ndarray, live: Any) -> np.ndarray:
        """Positions in `array`; those that are not live are 0."""
        is_shared = isinstance(self._origin, np.ndarray)
        at = at.astype(np.int64) + (0 if is_shared else self._origin)
        if live is not True:
            at = np.where(live, at, 0)
        if at.view(np.uint64).max() >= self._size:
            worst = at.min() if at.min() < 0 else at.max()
            raise KernelError(f"element {worst} is outside a buffer of {self._size}")
        return at + self._origin if is_shared else at
