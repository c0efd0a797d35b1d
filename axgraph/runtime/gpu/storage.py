"""The device memory that a transformer's computations share."""

from __future__ import annotations

import math

import numpy as np

from axgraph.ir.nodes import Slot
from axgraph.ir.program import Layouts
from axgraph.runtime.gpu.device import Device, Memory


class DeviceState:
    """Each slot's value. It moves to the device, in a plan's layout, when a plan first needs it."""

    def __init__(self, device: Device) -> None:
        self.layouts: Layouts = {}
        self._device = device
        self._placed: dict[Slot, Memory] = {}
        self._on_host: dict[Slot, np.ndarray] = {}

    def read(self, slot: Slot) -> np.ndarray:
        if slot not in self._placed:
            value = np.broadcast_to(self._on_host.get(slot, slot.initial), slot.shape)
            return np.array(value, slot.dtype, order="C")
        order = self._order(slot)
        with self._device:
            shape = [slot.shape[dim] for dim in order]
            stored = self._device.download(self._placed[slot].address, shape, slot.dtype)
        return np.asarray(stored.transpose(np.argsort(order).tolist()), order="C")

    def write(self, slot: Slot, value: np.ndarray) -> None:
        if slot in self._placed:
            self._upload(slot, self._placed[slot], value)
        else:
            self._on_host[slot] = value.copy()

    def address(self, slot: Slot) -> int:
        if slot not in self._placed:
            memory = self._device.allocate(math.prod(slot.shape) * slot.dtype.itemsize)
            self._upload(slot, memory, self.read(slot))
            self._placed[slot] = memory
            self._on_host.pop(slot, None)
        return self._placed[slot].address

    def _upload(self, slot: Slot, memory: Memory, value: np.ndarray) -> None:
        with self._device:
            self._device.upload(memory.address, value.transpose(self._order(slot)))

    def _order(self, slot: Slot) -> list[int]:
        layout = self.layouts[slot]
        return [*layout, *(dim for dim in range(len(slot.shape)) if dim not in layout)]


class Workspace:
    """One arena and one block of pinned memory serve all computations, since they take turns."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.is_busy = False  # which a custom op may find
        self.arena = self.pinned = _nothing()
        self.user: object = None  # whose padding the arena holds

    def holds(self, arena_bytes: int, pinned_bytes: int) -> bool:
        return arena_bytes <= self.arena.nbytes and pinned_bytes <= self.pinned.nbytes

    def reserve(self, arena_bytes: int, pinned_bytes: int, headroom: float) -> None:
        """Whatever holds addresses in the workspace must let go of them before it can grow."""
        if arena_bytes > self.arena.nbytes:
            self.arena, most = _nothing(), max(arena_bytes, self.device.memory_bytes // 2)
            self.arena = self.device.allocate(min(int(arena_bytes * headroom), most))
        if pinned_bytes > self.pinned.nbytes:
            self.pinned = _nothing()
            self.pinned = self.device.allocate_pinned(int(pinned_bytes * headroom))

    def release(self) -> None:
        self.arena = self.pinned = _nothing()


def _nothing() -> Memory:
    return Memory(0, 0, np.empty(0, np.uint8))
