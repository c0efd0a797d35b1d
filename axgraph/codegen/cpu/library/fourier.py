"""Fourier transforms by pocketfft, through the inner loops of NumPy's own ufuncs.

NumPy keeps those in a private module. Without it, a transform goes through `np.fft`, in Python.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

from axgraph.codegen.cpu.launch import Argument, Launch, Linked, even_share
from axgraph.codegen.cpu.library.positions import Positions, Task, cores_of
from axgraph.codegen.llvm import python as cpython
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Stepping, Variable
from axgraph.codegen.llvm.scalar_functions import cast
from axgraph.codegen.llvm.values import INT32, Pointer, Value, from_lanes
from axgraph.ir.calls import CustomFunction
from axgraph.ir.symbolic import typical
from axgraph.plan.dims import ceil_div
from axgraph.plan.steps import CustomCall
from axgraph.target import Target

_ROWS_A_VECTOR = 4  # that pocketfft transforms together


class _UFunc(ctypes.Structure):
    """The start of `PyUFuncObject`, from NumPy's C API."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


@cache
def _loop(name: str, dtype: np.dtype) -> tuple[int, int] | None:
    """A ufunc's loop for this precision, and the data that goes with it; if NumPy has that."""
    try:
        ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
        position = [types[1] for types in ufunc.types].index(dtype.char)
    except (ImportError, AttributeError, ValueError):
        return None
    if not isinstance(ufunc, np.ufunc) or (ufunc.nin, ufunc.nout) != (2, 1):
        return None
    fields = _UFunc.from_address(id(ufunc))
    return fields.functions[position], fields.data[position] if fields.data else 0


@cache
def _errno_function() -> int:
    """The address of C's function that gives the address of this thread's `errno`."""
    name = {"win32": "_errno", "darwin": "__error"}.get(sys.platform, "__errno_location")
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


@contextmanager
def _watching_for_failure(errno: Pointer, failed: Variable) -> Iterator[None]:
    """A loop that gets no memory returns as usual, and leaves a `MemoryError` with its thread.

    Asking for that takes the interpreter lock, so `errno` first tells whether `malloc` may have
    failed.
    """
    f, python = errno.f, cpython.Python(errno.f)
    errno.store(0)
    yield
    with f.when(errno.load().differs(0)), python.holding_the_lock():
        failed.set(python("PyErr_Occurred").differs(0).resized(INT32))
        python.do("PyErr_Clear")


@dataclass(frozen=True)
class Transform(Routine):
    """A task's rows pass through scratch memory, where their parts are interleaved.

    The input and the output have so many `parts` and `lengths`. After the operands come the loops
    for an even and for an odd number of points, and then `_errno_function()`.
    """

    positions: Positions
    parts: tuple[int, int]
    lengths: tuple[int, int]
    points: int
    is_inverse: bool

    def emit(self, f: Function) -> None:
        with self.positions.each_task(f) as task:
            dtype, (given, _) = task.operands[0].dtype, self.parts
            sizes = [parts * n for parts, n in zip(self.parts, self.lengths, strict=True)]
            source = task.scratch.to(dtype)
            target = source + self.positions.width * sizes[0]
            self._move(task, range(given), source, self.lengths[0], inwards=True)

            scale = f.stack_array(1, dtype)
            scale.store(1.0 / cast(f.index(self.points if self.is_inverse else 1), dtype))
            steps = [n * dtype.itemsize for n in (sizes[0], 0, sizes[1], *self.parts)]
            words = [x.address() for x in (source, scale, target)] + [task.size]
            words += map(f.index, (*self.lengths, *steps))
            table = f.stack_array(len(words))
            for k, word in enumerate(words):
                (table + k).store(word)
            loop = task.arguments.words(4) + (f.index(self.points) & 1) * 2
            errno, failed = f.call(task.arguments.integer()), Variable(f.constant(0, INT32))
            with _watching_for_failure(errno.as_pointer(INT32), failed):
                f.call(loop.load(), table, table + 3, table + 6, (loop + 1).load())
            with f.loop(0, task.size) as row:
                (task.operands[-1] + row * task.strides[-1]).store(failed.get())
            self._move(task, range(given, sum(self.parts)), target, self.lengths[1], inwards=False)

    def _move(
        self, task: Task, operands: Sequence[int], rows: Pointer, length: int, inwards: bool
    ) -> None:
        f, count = rows.f, len(operands)
        with f.loop(0, task.size) as row:
            parts = [task.operands[k] + row * task.strides[k] for k in operands]

            def visit(k: Value, lanes: int) -> None:
                joined = rows + (row * length + k) * count
                if inwards:
                    joined.store(_interleaved([(part + k).load(lanes) for part in parts]))
                    return
                both = joined.load(count * lanes)
                for first, part in enumerate(parts):
                    (part + k).store(both.shuffle(range(first, both.lanes, count)))

            f.over_vectors(0, length, Stepping(f.machine.lanes(rows.dtype), 1, False), visit)


def _interleaved(parts: Sequence[Value]) -> Value:
    lanes = parts[0].lanes
    if lanes == 1:
        return from_lanes(parts)
    picks = [k + part * lanes for k in range(lanes) for part in range(len(parts))]
    return parts[0].shuffle(picks, parts[-1])


_LINKED = "even", "even's data", "odd", "odd's data", "errno"


def addresses(function: CustomFunction) -> dict[str, int]:
    """Empty if NumPy does not offer the loops."""
    name = "ifft" if function.flag else function.name
    names = ("rfft_n_even", "rfft_n_odd") if name == "rfft" else (name, name)
    even, odd = (_loop(name, function.input_dtypes[0]) for name in names)
    if even is None or odd is None:
        return {}
    return dict(zip(_LINKED, (*even, *odd, _errno_function()), strict=True))


def launch(step: CustomCall, target: Target) -> Launch:
    function, ((before,), *_, (after,), _) = step.function, cores_of(step)
    name = "ifft" if function.flag else function.name
    positions, dtype = Positions.of(step), function.input_dtypes[0]
    parts = len(function.input_dtypes), len(function.output_dtypes) - 1
    points, row_bytes = after if name == "irfft" else before, 2 * (before + after) * dtype.itemsize

    rows = typical(positions.dims[-1].length)
    fitting = target.machine.cache_bytes // 4 // typical(row_bytes)
    width = min(
        even_share(rows, min(fitting, ceil_div(rows, target.threads)), _ROWS_A_VECTOR), rows
    )
    positions = positions._replace(width=width)
    routine = Transform(positions, parts, (before, after), points, name.startswith("i"))
    arguments: tuple[Argument, ...] = (*step.operands, *map(Linked, _LINKED))
    cycles = 2 * positions.typical_count * typical(points) * typical(points).bit_length() + 2000
    scratch = width * row_bytes
    return Launch(
        routine, arguments, positions.tasks, cycles, step, None, scratch, method="pocketfft"
    )
