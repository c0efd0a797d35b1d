"""How feeds reach the device and results leave it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from axgraph.codegen.gpu.code import MOST_THREADS
from axgraph.codegen.gpu.commands import Job
from axgraph.codegen.gpu.kernels.launches import launch_alone
from axgraph.ir.indexing import Shape, row_major
from axgraph.plan.steps import Access, Apply, Buffer, Instruction, Kernel, Load, Store
from axgraph.runtime.gpu.device import Address, Device

if TYPE_CHECKING:
    from axgraph.runtime.cpu.copying import Copier

LARGEST_DIRECT = 1 << 19
"""The bytes up to which a kernel copies to or from pinned memory sooner than a copy engine."""

LARGEST_PLAIN = 1 << 16
"""The bytes up to which one thread fills pinned memory as quickly as several."""

PIECE_BYTES = 1 << 20
MOST_THREADS_COPYING = 8


def copy_kernel(source: Buffer, target: Buffer, strides: Shape = (), offset: int = 0) -> Kernel:
    """Fills `target` from `source`, which is row-major unless there are `strides`."""
    dims = [k for k, n in enumerate(target.shape) if n != 1]
    reading, writing = strides or row_major(target.shape), row_major(target.shape)
    code: list[Instruction] = [Load(source.dtype, 0)]
    if source.dtype != target.dtype:
        code.append(Apply(target.dtype, "cast", (0,)))
    return Kernel(
        tuple(target.shape[k] for k in dims),
        (
            Access(source, offset, tuple(reading[k] for k in dims)),
            Access(target, 0, tuple(writing[k] for k in dims)),
        ),
        tuple(code),
        (Store(1, len(code) - 1),),
    )


class Uploader:
    """Moves large feeds. One core copies several times more slowly than the bus to a GPU."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copier: Copier | None = None

    def send(self, array: np.ndarray, pinned: int, target: int | None) -> None:
        """Copy to `pinned`, and from there to a `target`: each piece while the next is copied."""
        copier, source, nbytes = self._copier or self._start(), array.ctypes.data, array.nbytes
        if target is None:
            copier.copy(pinned, source, nbytes)
            return
        piece = PIECE_BYTES if nbytes >= 4 * PIECE_BYTES else PIECE_BYTES // 2
        for start in range(0, nbytes, piece):
            size = min(piece, nbytes - start)
            copier.copy(pinned + start, source + start, size)
            self._device.copy(target + start, pinned + start, size)

    def close(self) -> None:
        if self._copier is not None:
            self._copier.close()
        self._copier = None

    def _start(self) -> Copier:
        from axgraph.runtime.cpu.copying import Copier
        from axgraph.runtime.cpu.cores import usable_cores

        self._copier = Copier(min(usable_cores(), MOST_THREADS_COPYING))
        return self._copier


class DeviceArray(NamedTuple):
    """Someone else's array on the device. `strides` count elements; `owner` keeps it alive."""

    address: int
    shape: Shape
    dtype: np.dtype
    strides: Shape
    owner: Any

    @staticmethod
    def of(value: Any, device: Device) -> DeviceArray | None:
        """The array that `value` describes by `__cuda_array_interface__`, if it has that."""
        interface = getattr(value, "__cuda_array_interface__", None)
        if interface is None:
            return None
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        if dtype.kind == "V" and str(getattr(value, "dtype", "")).endswith("bfloat16"):
            import ml_dtypes

            dtype = np.dtype(ml_dtypes.bfloat16)
        elif dtype.kind not in "biuf" or not dtype.isnative or dtype.itemsize > 8:
            raise ValueError(f"its dtype is {dtype}")
        address, steps = interface["data"][0], interface.get("strides") or ()
        if interface.get("mask") is not None:
            raise ValueError("it has a mask")
        if any(n % dtype.itemsize for n in (address, *steps)):
            raise ValueError("its elements are not aligned")
        if math.prod(shape):
            with device:
                device.accept(address, interface.get("stream"))
        strides = tuple(step // dtype.itemsize for step in steps) or row_major(shape)
        return DeviceArray(address, shape, dtype, strides, value)

    def converts_on_device(self, dtype: np.dtype) -> bool:
        """Whether a kernel can cast it: the host checks integers and rounds to 16 bits."""
        if self.dtype == dtype or 0 in self.shape:
            return 0 not in self.shape
        if any(t.itemsize == 2 and t.kind not in "iu" for t in (self.dtype, dtype)):
            return False
        return dtype.kind in "bf" or bool(np.can_cast(self.dtype, dtype))

    def on_host(self, device: Device) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        access = Access(None, 0, self.strides)
        low, count = access.span(self.shape)
        with device:
            span = device.download(self.address + low * self.dtype.itemsize, (count,), self.dtype)
        return access.view(span, self.shape)

    def copy_to(self, buffer: Buffer, target: int, device: Device) -> None:
        if self.dtype == buffer.dtype and self.strides == row_major(self.shape):
            device.copy(target, self.address, buffer.nbytes)
            return
        size, (low, count) = self.dtype.itemsize, Access(None, 0, self.strides).span(self.shape)
        source = Buffer("input", (count,), self.dtype)
        kernel = copy_kernel(source, buffer, self.strides, -low)
        launch = launch_alone(Job(kernel, kernel), device.description.processors * MOST_THREADS)
        addresses = {
            source: Address(self.address + low * size, count * size, -low * size),
            buffer: Address(target, buffer.nbytes),
        }
        arguments = [
            addresses[x.buffer] if isinstance(x, Access) and x.buffer else x
            for x in launch.arguments
        ]
        device.launch(launch.code, launch.blocks, arguments)  # type: ignore[arg-type]
