"""Fill the borders of padded buffers, which kernels leave alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from axgraph.codegen.cpu.launch import Launch, Signature
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Stepping
from axgraph.codegen.llvm.values import Value
from axgraph.plan.steps import Access, Buffer, Opaque


@dataclass(frozen=True)
class Fill(Routine):
    """A task is a run. The arguments are the first run, its length, the stride and the value."""

    itemsize: int

    def emit(self, f: Function) -> None:
        arguments, first, end, _ = Signature.declare(f)
        dtype = np.dtype(f"u{self.itemsize}")
        start, length, stride = arguments.pointer(dtype), arguments.integer(), arguments.integer()
        value, width = arguments.number(dtype), f.machine.lanes(dtype)

        def store(position: Value, lanes: int) -> None:
            (start + run * stride + position).store(value.splat(lanes))

        with f.loop(first, end) as run:
            f.over_vectors(0, length, Stepping(width, 1, is_masked=False), store)


@dataclass(eq=False, repr=False)
class _Filling(Opaque):
    """Stands for the step of such a launch, which no plan has."""


def launch_fills(buffers: Iterable[Buffer]) -> Iterator[Launch]:
    for buffer in buffers:
        for start, length, runs, stride in buffer.source.borders if buffer.kind == "padded" else ():
            value: Any = np.array(buffer.source.fill).astype(buffer.dtype)[()]
            arguments = Access(buffer, start, ()), length, stride, value
            yield Launch(Fill(buffer.dtype.itemsize), arguments, runs, 0, _Filling())
