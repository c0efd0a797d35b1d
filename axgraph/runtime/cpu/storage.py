"""The memory and the threads that a transformer's computations share."""

from __future__ import annotations

import numpy as np

from axgraph.ir.nodes import Slot
from axgraph.ir.program import Layouts
from axgraph.plan.dims import round_up
from axgraph.runtime.cpu import pool
from axgraph.runtime.cpu.entry import runtime_for
from axgraph.runtime.cpu.memory import BYTE, address_of, aligned_zeros
from axgraph.target.machine import Machine

_PAGE_BYTES = 4096
_LINES_AT_ONCE = 128


class StateMemory:
    """Each slot's value, in the layout that the first plan to use it chose."""

    def __init__(self) -> None:
        self.layouts: Layouts = {}
        self._placed: dict[Slot, np.ndarray] = {}  # views with the slots' own shapes
        self._waiting: dict[Slot, np.ndarray] = {}  # written before any plan placed them

    def read(self, slot: Slot) -> np.ndarray:
        value = self._placed.get(slot, self._waiting.get(slot, slot.initial))
        return np.array(np.broadcast_to(value, slot.shape), slot.dtype, order="C")

    def write(self, slot: Slot, value: np.ndarray) -> None:
        if slot in self._placed:
            _copy(value, self._placed[slot])
        else:
            self._waiting[slot] = _copy(value, aligned_zeros(slot.shape, slot.dtype))

    def address(self, slot: Slot) -> int:
        if slot not in self._placed:
            layout = self.layouts[slot]
            order = [*layout, *(dim for dim in range(len(slot.shape)) if dim not in layout)]
            view = self._waiting.get(slot)
            if view is None or list(layout) != sorted(layout):
                memory = aligned_zeros(tuple(slot.shape[dim] for dim in order), slot.dtype)
                view = memory.transpose(np.argsort(order).tolist())
                _copy(self._waiting.get(slot, slot.initial), view)
            self._placed[slot] = view  # only now, so that an interrupt cannot leave it empty
        self._waiting.pop(slot, None)
        return address_of(self._placed[slot])


def _copy(value: np.ndarray, target: np.ndarray) -> np.ndarray:
    """NumPy walks in the target's order. A few of the source's lines at a time stay in cache."""
    source = np.broadcast_to(value, target.shape)
    if target.size < _LINES_AT_ONCE**2 * 16 or source.strides == target.strides:
        target[...] = source
        return target
    inner = min((k for k, n in enumerate(target.shape) if n > 1), key=target.strides.__getitem__)
    step = _LINES_AT_ONCE if abs(source.strides[inner]) > source.itemsize else target.shape[inner]
    for start in range(0, target.shape[inner], step):
        part = (*[slice(None)] * inner, slice(start, start + step))
        target[part] = source[part]
    return target


class Workspace:
    """One arena and one set of threads serve all computations, since they take turns."""

    def __init__(self, machine: Machine, threads: int, openmp: pool.OpenMP | None = None) -> None:
        self.machine, self.threads, self._openmp = machine, threads, openmp
        self._pool: pool.Pool | None = None

    @property
    def pool(self) -> pool.Pool:
        if self._pool is None:
            self._pool = pool.Pool(self.threads, runtime_for(self.machine).serve, self._openmp)
        return self._pool

    @property
    def is_busy(self) -> bool:
        """Whether a call is under way, which a signal handler or a custom op may find."""
        return self._pool is not None and bool(self._pool.words[pool.IS_BUSY])

    def reserve(self, arena_bytes: int, scratch_bytes: int, headroom: float) -> None:
        """Each thread gets that much scratch. What has to grow, grows `headroom` times as large."""
        words = self.pool.words
        if arena_bytes > words[pool.ARENA_BYTES]:
            arena = aligned_zeros(int(arena_bytes * headroom), BYTE)
            words[pool.ARENA_USER] = 0
            self.pool.use(pool.ARENA, arena, arena.size)
        if scratch_bytes > words[pool.SCRATCH_STRIDE]:
            stride = round_up(int(scratch_bytes * headroom), _PAGE_BYTES)
            self.pool.use(pool.SCRATCH, aligned_zeros(stride * self.threads, BYTE), stride)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
