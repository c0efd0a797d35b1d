"""Factorizations by LAPACK, through the function pointers that SciPy offers to compiled code.

A build's integers have 32 or 64 bits. Both are served alike: each number is passed in a 64-bit
word, whose first half holds the same number, since the processors are little-endian.
"""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from axgraph.codegen.cpu.launch import Argument, Launch, Linked
from axgraph.codegen.cpu.library.positions import Positions, Task, cores_of
from axgraph.codegen.llvm import elementary, system
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.values import BOOL, INT32, INT64, UINT8, Pointer, Value
from axgraph.errors import report
from axgraph.extras import require
from axgraph.ir.calls import CustomFunction
from axgraph.ir.symbolic import larger, smaller, surely, typical
from axgraph.plan.steps import CustomCall

_ROUTINES = {
    "cholesky": ("potrf",),
    "cholesky_gradient": ("trmm", "trsm"),
    "solve": ("gesv",),
    "solve_triangular": ("trsm",),
    "slogdet": ("getrf",),
    "eigh": ("syevd",),
    "hermitian_eigh": ("heevd",),
    "qr": ("geqrf", "orgqr"),
    "svd": ("gesdd",),
}
_BLOCK = 64  # the columns that LAPACK's blocked methods may want room for
_TILE = 16  # rows, which a transposing copy takes together
_MOST_ELEMENTS = 2**31 - 1  # of a workspace


@cache
def _address(name: str) -> int:
    library = "blas" if name.endswith(("trsm", "trmm")) else "lapack"
    module = require(f"scipy.linalg.cython_{library}", "science", "This function of ng.linalg")
    capsule, api = module.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", api))(capsule, label(capsule))


class _Problem:
    """One position's operands, and the means to hand them to Fortran."""

    def __init__(self, task: Task, routine: Factorization) -> None:
        self.f, self.operands = task.size.f, task.operands
        self._addresses = {name: task.arguments.integer() for name in _ROUTINES[routine.name]}
        self.integers = task.scratch.to(INT64)
        self.copy = (self.integers + routine.integers).to(task.operands[0].dtype)
        self.work = self.copy + routine.copied
        self.info, self.is_bad = self.f.stack_array(1), Variable(self.f.constant(0, BOOL))
        self.info.store(0)

    def call(self, name: str, *args: str | Index | Pointer) -> None:
        """Fortran takes letters and numbers by reference."""
        self.f.call(self._addresses[name], *map(self._reference, args))

    def _reference(self, x: str | Index | Pointer) -> Pointer:
        if isinstance(x, Pointer):
            return x
        value = self.f.constant(ord(x), UINT8) if isinstance(x, str) else self.f.index(x)
        (slot := self.f.stack_array(1, value.dtype)).store(value)
        return slot

    def attempt(self, name: str, *args: str | Index | Pointer) -> None:
        with self.f.when(~self.is_bad.get()):
            self.call(name, *args, self.info)
            self.is_bad.set(self.info.load().differs(0))

    def fail_if(self, condition: Value) -> None:
        self.is_bad.set(self.is_bad.get() | condition)

    def transpose(self, source: Pointer, target: Pointer, rows: int, columns: int) -> None:
        f = self.f
        with (
            f.loop_if_any(0, rows, _TILE) as first,
            f.loop_if_any(0, columns) as j,
            f.loop(first, (first + _TILE).at_most(rows)) as i,
        ):
            (target + (j * rows + i)).store((source + (i * columns + j)).load())

    def require_finite(self, rows: int, columns: int, only_lower: bool = False) -> None:
        with self.f.loop(0, rows) as i, self.f.loop(0, i + 1 if only_lower else columns) as j:
            self.fail_if(~(abs((self.operands[0] + (i * columns + j)).load()) < math.inf))

    def finish(self, *sizes: int) -> None:
        """Set the status. The outputs before it have these sizes."""
        *outputs, status = self.operands[-len(sizes) - 1 :]
        status.store(self.is_bad.get().resized(INT32))
        for output, size in zip(outputs, sizes, strict=True):
            with self.f.when(self.is_bad.get()), self.f.loop_if_any(0, size) as k:
                (output + k).store(self.f.constant(math.nan, output.dtype))


@dataclass(frozen=True)
class Factorization(Routine):
    """Of `rows` × `columns` matrices, with so many `right` sides. LAPACK's are column-major.

    Scratch memory holds `integers` words, then `copied` elements, and then `work` more.
    """

    positions: Positions
    name: str
    flag: bool
    rows: int
    columns: int
    right: int

    @property
    def rank(self) -> int:
        return self.rows if self.rows == self.columns else smaller(self.rows, self.columns)

    @property
    def copied(self) -> int:
        square = self.rows * self.columns
        sizes = {
            "solve": square + self.rows * self.right,
            "hermitian_eigh": 2 * square,
            "svd": 3 * square,
            "qr": square + self.rank,
        }
        return 0 if self.name.startswith(("cholesky", "solve_")) else sizes.get(self.name, square)

    @property
    def work(self) -> int:
        blocks, square = _BLOCK * (self.rows + self.columns + _BLOCK), self.rank * self.rank
        sizes = {
            "eigh": 2 * square + blocks,
            "hermitian_eigh": 2 * (2 * square + blocks),
            "svd": 4 * square + blocks,
            "qr": blocks,
        }
        return sizes.get(self.name, 0)

    @property
    def integers(self) -> int:
        return 8 * self.rank + 8  # whole cache lines, so that the elements begin on one

    @property
    def may_start_threads(self) -> bool:
        """Whether it may be beyond the sizes up to which OpenBLAS keeps to one thread."""
        if self.name in ("cholesky", "slogdet") or self.right == 1:
            return not surely(self.rows < 64)
        return not (
            surely(self.rows * self.columns < 1024) and surely(self.rows * self.right < 1024)
        )

    def emit(self, f: Function) -> None:
        with self.positions.each_task(f) as task, system.flushing_subnormals(f, False):
            if 0 not in (self.rows, self.columns):
                getattr(self, f"_{self.name}")(_Problem(task, self))
            elif self.name != "qr":
                task.operands[-1].store(0)

    def _cholesky(self, p: _Problem) -> None:
        """A row-major lower triangle is a column-major upper one."""
        f, n, (a, lower, _) = p.f, self.rows, p.operands
        with f.loop(0, n) as i:
            with f.loop(i * n, i * n + i + 1) as k:
                (lower + k).store((a + k).load())
            with f.loop_if_any(i * n + i + 1, i * n + n) as k:
                (lower + k).store(0)
        p.attempt("potrf", "U", n, lower, n)
        with f.loop(0, n) as i:
            p.fail_if((lower + i * (n + 1)).load().is_nan())
        p.finish(n * n)

    def _cholesky_gradient(self, p: _Problem) -> None:
        f, n, (lower, error, x) = p.f, self.rows, p.operands
        one, half = f.constant(1, x.dtype), f.constant(0.5, x.dtype)
        with f.loop(0, n) as i, f.loop(0, n) as j:
            (x + (i * n + j)).store((j <= i).select((error + (i * n + j)).load(), 0.0))
        p.call("trmm", "R", "U", "T", "N", n, n, half, lower, n, x, n)
        with (
            f.loop(0, n, _TILE) as first,
            f.loop(0, (first + _TILE).at_most(n)) as j,
            f.loop(first.at_least(j), (first + _TILE).at_most(n)) as i,
        ):
            (x + (j * n + i)).store((x + (i * n + j)).load())
        p.call("trsm", "L", "U", "N", "N", n, n, one, lower, n, x, n)
        p.call("trsm", "R", "U", "T", "N", n, n, one, lower, n, x, n)

    def _solve(self, p: _Problem) -> None:
        n, k, (a, b, x, _) = self.rows, self.right, p.operands
        sides = p.copy + n * n
        p.transpose(a, p.copy, n, n)
        p.transpose(b, sides, n, k)
        p.attempt("gesv", n, k, p.copy, n, p.integers, sides, n)
        p.transpose(sides, x, k, n)
        p.finish(n * k)

    def _solve_triangular(self, p: _Problem) -> None:
        """As Fortran sees them, xᵀ aᵀ = bᵀ."""
        f, n, k, (a, b, x, _) = p.f, self.rows, self.right, p.operands
        with f.loop(0, n) as i:
            p.fail_if((a + i * (n + 1)).load().equals(0.0))
        with f.loop_if_any(0, n * k) as i:
            (x + i).store((b + i).load())
        triangle, one = "U" if self.flag else "L", f.constant(1, a.dtype)
        if k == 1:
            p.call("trsm", "L", triangle, "T", "N", n, 1, one, a, n, x, n)
        else:
            p.call("trsm", "R", triangle, "N", "N", k, n, one, a, n, x, larger(k, 1))
        p.finish(n * k)

    def _slogdet(self, p: _Problem) -> None:
        f, n, (a, signs, sizes) = p.f, self.rows, p.operands
        p.transpose(a, p.copy, n, n)
        p.call("getrf", n, n, p.copy, n, p.integers, p.info)
        sign, size = Variable(f.constant(1, a.dtype)), Variable(f.constant(0, a.dtype))
        swaps = p.integers.to(INT32)  # they count from 1, so a 0 is the upper half of a wide one
        apart = (swaps + 1).load().equals(0).select(f.index(2), 1)
        with f.loop(0, n) as i:
            pivot = (p.copy + i * (n + 1)).load()
            is_swapped = (swaps + i * apart).load().differs((i + 1).resized(INT32))
            sign.set(((pivot < 0.0) ^ is_swapped).select(-sign.get(), sign.get()))
            size.set(size.get() + elementary.log(abs(pivot)))
        total = size.get()
        signs.store(total.is_nan().select(total, total.equals(-math.inf).select(0.0, sign.get())))
        sizes.store(total)

    def _eigh(self, p: _Problem) -> None:
        n, (a, values, vectors, _) = self.rows, p.operands
        p.require_finite(n, n, only_lower=True)
        p.transpose(a, p.copy, n, n)
        room = p.work, self.work, p.integers, self.integers
        p.attempt("syevd", "V", "L", n, p.copy, n, values, *room)
        p.transpose(p.copy, vectors, n, n)
        p.finish(n, n * n)

    def _hermitian_eigh(self, p: _Problem) -> None:
        """LAPACK's complex numbers are pairs of elements. Half of the workspace holds such."""
        f, n, (*halves, values, re, im, _) = p.f, self.rows, p.operands
        with f.loop(0, n) as i, f.loop(0, i + 1) as j:
            for k, half in enumerate(halves):
                element = (half + (i * n + j)).load()
                p.fail_if(~(abs(element) < math.inf))
                (p.copy + ((j * n + i) * 2 + k)).store(element)
        size = self.work // 2
        room = p.work, size // 2, p.work + size, size, p.integers, self.integers
        p.attempt("heevd", "V", "L", n, p.copy, n, values, *room)
        with f.loop(0, n) as i, f.loop(0, n) as j:
            for k, half in enumerate((re, im)):
                (half + (i * n + j)).store((p.copy + ((j * n + i) * 2 + k)).load())
        p.finish(n, n * n, n * n)

    def _qr(self, p: _Problem) -> None:
        f, m, n, k, (a, q, r) = p.f, self.rows, self.columns, self.rank, p.operands
        factors = p.copy + m * n
        p.transpose(a, p.copy, m, n)
        p.call("geqrf", m, n, p.copy, m, factors, p.work, self.work, p.info)
        with f.loop(0, k) as i, f.loop(0, n) as j:
            (r + (i * n + j)).store((j < i).select(0.0, (p.copy + (j * m + i)).load()))
        p.call("orgqr", m, k, k, p.copy, m, factors, p.work, self.work, p.info)
        p.transpose(p.copy, q, k, m)

    def _svd(self, p: _Problem) -> None:
        m, n, k, (a, u, values, v, _) = self.rows, self.columns, self.rank, p.operands
        left, right = p.copy + m * n, p.copy + 2 * m * n
        p.require_finite(m, n)
        p.transpose(a, p.copy, m, n)
        room = p.work, self.work, p.integers
        p.attempt("gesdd", "S", m, n, p.copy, m, values, left, m, right, k, *room)
        p.transpose(left, u, k, m)
        p.transpose(right, v, n, k)
        p.finish(m * k, k, k * n)


def addresses(function: CustomFunction) -> dict[str, int]:
    single, double = "cz" if function.name.startswith("hermitian") else "sd"
    letter = single if function.input_dtypes[0] == np.float32 else double
    return {name: _address(letter + name) for name in _ROUTINES[function.name]}


def launch(step: CustomCall) -> Launch:
    function, ((rows, columns), second, *_) = step.function, cores_of(step)
    right = math.prod(second[1:]) if function.name.startswith("solve") else 0
    positions, dtype = Positions.of(step), function.input_dtypes[0]
    routine = Factorization(positions, function.name, function.flag, rows, columns, right)
    if max(map(typical, (routine.work, rows, columns, right))) > _MOST_ELEMENTS:
        problem = f"{function.name}: a matrix of {rows} × {columns} is beyond LAPACK's 32-bit sizes"
        raise ValueError(report(problem, at=step.origins[0].location))
    scratch = (routine.copied + routine.work) * dtype.itemsize + routine.integers * INT64.itemsize
    area, rank = typical(rows) * typical(columns + right), typical(routine.rank)
    cycles = positions.typical_count * (
        2000 + 20 * area + area * rank * (2 if routine.work else 0.05)
    )
    arguments: tuple[Argument, ...] = (*step.operands, *map(Linked, _ROUTINES[function.name]))
    return Launch(routine, arguments, positions.tasks, cycles, step, None, scratch, method="LAPACK")
