"""The `cpu` transformer and its back end."""

from __future__ import annotations

import contextlib
import operator
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from axgraph import compiler
from axgraph.codegen.llvm import machine
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Layouts, Program
from axgraph.runtime.cpu.cores import MOST_THREADS, default_threads
from axgraph.runtime.cpu.storage import StateMemory, Workspace
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable, factors_for
from axgraph.transformers.base import Transformer
from axgraph.transformers.cpu.computation import CPUComputation
from axgraph.transformers.cpu.executable import CPUExecutable


class CPUTransformer(Transformer):
    """Compiles each computation to fused vector kernels, and runs a call as one native function.

    `threads` is the number of threads that share a kernel, the caller's included. By default it is
    the number of cores that the process may use, up to 16 and to OMP_NUM_THREADS.

    `winograd` lets large convolutions use Winograd's method, which takes a fraction of the
    multiplications. Its rounding errors are a few times larger. Patches where it would lose more,
    or spread a NaN or an infinity, are summed directly.

    With `precision="bfloat16"`, every float32 `dot` and `conv`, and their derivatives, round their
    factors to bfloat16 and add in float32. That is faster on processors with instructions for it.
    """

    transformer_name = "cpu"
    _computation_type = CPUComputation

    def __init__(
        self,
        *,
        threads: int | None = None,
        winograd: bool = True,
        precision: str = "float32",
        **options: Any,
    ) -> None:
        self.precision, self._factors = precision, factors_for(precision)
        self.winograd = bool(winograd)
        self.threads = default_threads() if threads is None else _checked(threads)
        super().__init__(**options)

    def _make_backend(self) -> Backend:
        return CPUBackend(
            Target(machine.current(), self.threads, factors=self._factors, winograd=self.winograd)
        )


class CPUBackend(Backend):
    layouts: Layouts

    def __init__(self, target: Target) -> None:
        self.target, self._state = target, StateMemory()
        self.layouts = self._state.layouts
        self._workspace = Workspace(target.machine, target.threads)
        self._executables: weakref.WeakSet[CPUExecutable] = weakref.WeakSet()

    def compile(self, program: Program, target: Target) -> Executable:
        artifact = compiler.compile(replace(program, layouts=self.layouts), target)
        self.layouts.update(artifact.layouts)
        executable = CPUExecutable(artifact, target, self._state, self._workspace, self.ranks)
        self._executables.add(executable)
        return executable

    def read(self, slot: Slot) -> np.ndarray:
        return self._state.read(slot)

    def write(self, slot: Slot, value: np.ndarray) -> None:
        self._state.write(slot, value)

    def close(self) -> None:
        if self._workspace.is_busy:
            return
        for executable in self._executables:
            executable.unload()
        self._workspace.close()


def _checked(threads: Any) -> int:
    with contextlib.suppress(TypeError):
        if 1 <= operator.index(threads) <= MOST_THREADS:
            return operator.index(threads)
    raise ValueError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
