"""The `gpu` transformer and its back end."""

from __future__ import annotations

import weakref
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from axgraph import compiler
from axgraph.errors import report
from axgraph.graph import Op
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Layouts, Program
from axgraph.runtime.gpu.device import Device
from axgraph.runtime.gpu.storage import DeviceState, Workspace
from axgraph.runtime.gpu.transfers import DeviceArray, Uploader
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable, factors_for
from axgraph.transformers.base import Transformer
from axgraph.transformers.gpu.executable import GPUExecutable, Resources


class GPUTransformer(Transformer):
    """Runs on an NVIDIA GPU, where the state stays and a call is one replay of a CUDA graph.

    Args:
        device_id: Which GPU to use, counted from 0.
        simulate: Run the same kernels on the CPU instead, slowly, checking every memory access.
        tf32: Let cuBLAS round the factors of float32 products to 10 bits of fraction, for speed.
        precision: With "bfloat16", every float32 `dot` and `conv`, and their derivatives, round
            their factors to that and add in float32. Large ones then run on tensor cores.
    """

    transformer_name = "gpu"

    def __init__(
        self,
        *,
        device_id: int | None = None,
        simulate: bool = False,
        tf32: bool = False,
        precision: str = "float32",
        **options: Any,
    ) -> None:
        if device_id is not None and (not isinstance(device_id, Integral) or device_id < 0):
            raise ValueError(f"device_id must be a whole number from 0 up, not {device_id!r}")
        self.device_id, self.simulate, self.tf32 = int(device_id or 0), bool(simulate), bool(tf32)
        self.precision, self._factors = precision, factors_for(precision)
        super().__init__(**options)

    @classmethod
    def device_count(cls) -> int:
        from axgraph.runtime.gpu.cuda.driver import device_count

        return device_count()

    def _make_backend(self) -> Backend:
        self._device: Device
        if self.simulate:
            from axgraph.runtime.gpu.simulation.device import SimulatedDevice

            self._device = SimulatedDevice()
        else:
            from axgraph.runtime.gpu.cuda.device import CudaDevice

            self._device = CudaDevice(self.device_id, self.tf32)
        return GPUBackend(self._device, self._factors)


class GPUBackend(Backend):
    layouts: Layouts

    def __init__(self, device: Device, factors: np.dtype | None = None) -> None:
        self._device = device
        self.target = Target(device=device.description, factors=factors)
        self._executables: weakref.WeakSet[GPUExecutable] = weakref.WeakSet()
        self._resources = Resources(
            DeviceState(device), Workspace(device), Uploader(device), self._executables
        )
        self.layouts = self._resources.state.layouts

    def compile(self, program: Program, target: Target) -> Executable:
        artifact = compiler.compile(replace(program, layouts=self.layouts), target)
        self.layouts.update(artifact.layouts)
        executable = GPUExecutable(artifact, target, self._resources, self.ranks)
        self._executables.add(executable)
        return executable

    def read(self, slot: Slot) -> np.ndarray:
        return self._resources.state.read(slot)

    def write(self, slot: Slot, value: np.ndarray) -> None:
        self._resources.state.write(slot, value)

    def device_array(self, value: Any, op: Op) -> Any:
        try:
            array = DeviceArray.of(value, self._device)
        except ValueError as error:
            problem = f"the device array for {op!r} cannot be read: {error}"
            raise ValueError(report(problem, remedy="Copy it to a NumPy array.")) from None
        if array is None:
            return None
        fills_axes = not array.shape and len(op.axes) > 0
        stays = array.converts_on_device(op.dtype) and not fills_axes
        return array if stays else array.on_host(self._device)

    def close(self) -> None:
        for executable in self._executables:
            executable.unload()
        self._resources.workspace.release()
        self._resources.uploader.close()
