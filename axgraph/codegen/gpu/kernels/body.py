"""A kernel's own code and outputs at one place, whichever way threads are sent over its space."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from axgraph.codegen.gpu.commands import Job
from axgraph.codegen.gpu.kernels import functions
from axgraph.codegen.gpu.kernels.source import Index, Mask, Place, Source, constant
from axgraph.ir.functions import CONVERSIONS
from axgraph.ir.symbolic import (
    typical,
)
from axgraph.plan import steps
from axgraph.plan.dims import Dim

SECTOR = 8  # how many four-byte elements memory hands over at once


class Stage(Protocol):
    """A way to do a job with `blocks` blocks of `threads` threads."""

    blocks: int
    threads: int

    def emit(self, s: Source, place: Place, block: Index) -> None:
        """Write what one block does. `place` fixes the dimensions that the stage was not given."""


def scattering(dim: Dim, operands: list[int]) -> float:
    """How much memory traffic it takes if a warp's threads are neighbours along `dim`."""
    return sum(min(abs(typical(dim.strides[k])), SECTOR) or 0.25 for k in operands)


def is_atomic(output: steps.Accumulation, dtype: np.dtype) -> bool:
    return output.function == "add" and dtype.itemsize >= 4


def fetch(s: Source, job: Job, operand: int, dtype: np.dtype, at: Index, live: Mask) -> str:
    access = job.kernel.accesses[operand]
    start = s.pointer(access)
    if access.buffer is not None:
        return s.load(start, dtype, at, live)
    position = s.named(s.total((start, 1), (at, 1)))
    return s.let(functions.conversion("cast", position, np.dtype(s.index_type), dtype))


def _keep_extreme(
    s: Source, function: str, pointer: str, dtype: np.dtype, at: Index, value: str, live: Mask
) -> None:
    """Only integers have an atomic maximum and minimum.

    The bits of positive floats order as signed integers do, and those of negative ones in reverse
    as unsigned ones do. A NaN is written as the bits that win, and one that is there is left alone.
    """
    if dtype.kind != "f":
        return s.line(f"atomic_{function}({pointer}, {s.named(at)}, {value}, {live or True})")
    signed, old = np.dtype(f"i{dtype.itemsize}"), s.load(pointer, dtype, at, live)
    live = s.both(live, s.let(f"equal({old}, {old})"))
    nan, opposite = (np.iinfo(signed).max, "minimum") if function == "maximum" else (-1, "maximum")
    own = f"reinterpret({value}, {signed}(0))"
    bits = s.let(f"where(equal({value}, {value}), {own}, {signed}({nan}))")
    for name, word, test in (
        (function, bits, "greater_equal"),
        (opposite, f"u{signed}({bits})", "less"),
    ):
        is_taken = s.both(live, s.let(f"{test}({bits}, 0)"))
        s.line(f"atomic_{name}({pointer}, {s.named(at)}, {word}, {is_taken})")


class Body:
    """Evaluates the job's code when made. `matmul` names the value of its product."""

    def __init__(self, s: Source, job: Job, place: Place, live: Mask, matmul: str = "") -> None:
        self._s, self._job, self._place, self._live = s, job, place, live
        code = job.kernel.code
        # Loads come first, so that a thread waits for all of them at once.
        self.values = {
            k: self._fetch(instruction, None)
            for k, instruction in enumerate(code)
            if isinstance(instruction, steps.Load) and instruction.index is None
        }
        self._unharmed: Mask = None
        if job.guard is not None:
            fault = s.load(s.pointer(job.guard), np.dtype(np.int64), None, None)
            self._unharmed = s.let(f"equal({fault}, 0)")
        for k, instruction in enumerate(code):
            if k not in self.values:
                self.values[k] = self._evaluate(instruction, matmul)

    def write(self, shift: Index = None) -> None:
        """Do the stores and accumulations, `shift` elements further on."""
        s, kernel = self._s, self._job.kernel
        for output in kernel.outputs:
            if isinstance(output, steps.Reduction):
                continue
            access, dtype = kernel.operands[output.operand], kernel.code[output.value].dtype
            assert access.buffer is not None
            pointer, value = s.pointer(access, written=True), self.values[output.value]
            live = s.both(self._live, self._unharmed if access.buffer.kind == "state" else None)
            at = s.total((self._place.offset(s, output.operand), 1), (shift, 1))
            if isinstance(output, steps.Store):
                s.store(pointer, dtype, at, value, live)
                continue
            at = s.total((at, 1), (self._clamped(output), output.stride))
            if output.is_unordered and output.function == "replace":
                s.store(pointer, dtype, at, value, live, "store_alike")
                continue
            if output.is_unordered and output.function != "add":
                _keep_extreme(s, output.function, pointer, dtype, at, value, live)
                continue
            if is_atomic(output, dtype):
                # Each lane must add, even if they all have one value and one address.
                for index in filter(None, (index for index, _ in self._place.groups)):
                    live = s.both(live, s.let(f"greater_equal({index}, 0)"))
                s.line(f"atomic_add({pointer}, {s.named(at)}, {value}, {live or True})")
                continue
            if output.function != "replace":
                old = s.load(pointer, dtype, at, live)
                value = functions.expression(s, output.function, dtype, old, value)
            s.store(pointer, dtype, at, value, live)

    def _evaluate(self, instruction: steps.Instruction, matmul: str) -> str:
        s, kernel = self._s, self._job.kernel
        match instruction:
            case steps.Load():
                return self._fetch(instruction, self._clamped(instruction))
            case steps.Position():
                return self._fetch(instruction, None)
            case steps.Immediate(dtype, value):
                return s.let(constant(value, dtype))
            case steps.Scalar(_, position):
                return s.number(kernel.scalars[position])
            case steps.Apply(dtype, function, args):
                names, source = [self.values[k] for k in args], kernel.code[args[-1]].dtype
                if function in CONVERSIONS:
                    return s.let(functions.conversion(function, names[0], source, dtype))
                return s.let(functions.expression(s, function, source, *names))
        return matmul

    def _fetch(self, instruction: steps.Load | steps.Position, index: Index) -> str:
        s, operand = self._s, instruction.operand
        stride = instruction.stride if isinstance(instruction, steps.Load) else 0
        at = s.total((self._place.offset(s, operand), 1), (index, stride))
        return fetch(s, self._job, operand, instruction.dtype, at, self._live)

    def _clamped(self, moved: steps.Load | steps.Accumulation) -> Index:
        if moved.index is None:
            return None
        s, last = self._s, self._s.size(moved.limit - 1)
        wide = self._job.kernel.code[moved.index].dtype.itemsize == 8 or s.index_type == "int64"
        name = "int64" if wide or self._job.kernel.code[moved.index].dtype == "u4" else "int32"
        index = s.let(f"{name}({self.values[moved.index]})")
        inside = f"where(greater({index}, {last}), {name}({last}), {index})"
        return s.let(f"{s.index_type}(where(less({index}, 0), {name}(0), {inside}))")
