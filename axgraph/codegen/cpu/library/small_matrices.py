"""Small matrices, one in each lane of a vector, where calling LAPACK costs more than the work.

An element of the matrices is a whole vector in the thread's scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.library.positions import Positions, Task, cores_of
from axgraph.codegen.llvm import elementary
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.values import BOOL, INT32, Pointer, Value
from axgraph.ir.symbolic import surely, typical
from axgraph.plan.dims import Dim
from axgraph.plan.steps import CustomCall
from axgraph.target import Target

_MOST_ROWS = 16
_MOST_COLUMNS = 32  # of a right-hand side. Any more are each a system of their own


class _Matrices:
    """`rows` × `rows` matrices, each followed by the `columns` of its right-hand side."""

    def __init__(self, task: Task, rows: int, columns: int, lanes: int) -> None:
        self.f, self.rows, self.width, self.lanes = task.size.f, rows, rows + columns, lanes
        self._task, self._start = task, task.scratch.to(task.operands[0].dtype)
        self._is_bad = Variable(self.f.constant(0, BOOL, lanes))

    def _place(self, at: tuple[Index, Index]) -> Pointer:
        return self._start + (self.f.index(at[0]) * self.width + at[1]) * self.lanes

    def __getitem__(self, at: tuple[Index, Index]) -> Value:
        return self._place(at).load(self.lanes)

    def __setitem__(self, at: tuple[Index, Index], value: Value) -> None:
        self._place(at).store(value)

    def full(self, number: float) -> Value:
        return self.f.constant(number, self._start.dtype, self.lanes)

    def fail_where(self, condition: Value) -> None:
        self._is_bad.set(self._is_bad.get() | condition)

    def read(self, operand: int, offset: Value) -> Value:
        task = self._task
        with self.f.only_first(task.size, self.lanes):
            found = (task.operands[operand] + offset).load(self.lanes, task.strides[operand])
        return found.splat(self.lanes)

    def write(self, operand: int, offset: Index, value: Value) -> None:
        task = self._task
        if value.dtype != INT32:
            value = self._is_bad.get().select(math.nan, value)
        with self.f.only_first(task.size, self.lanes):
            (task.operands[operand] + offset).store(value, task.strides[operand])

    def write_status(self) -> None:
        self.write(-1, 0, self._is_bad.get().resized(INT32))

    def less_products(
        self,
        start: Value,
        first: Index,
        end: Index,
        factors: Callable[[Value], tuple[Value, Value]],
    ) -> Value:
        total = Variable(start)
        with self.f.loop_if_any(first, end) as k:
            x, y = factors(k)
            total.set((-x).fma(y, total.get()))
        return total.get()

    def eliminate(self) -> Value:
        """Leave an upper triangle, by partial pivoting. Returns the sign of the permutation."""
        f, sign = self.f, Variable(self.full(1))
        with f.loop_if_any(0, self.rows) as k:
            with f.loop_if_any(k + 1, self.rows) as i:
                swaps = abs(self[i, k]) > abs(self[k, k])
                sign.set(swaps.select(-sign.get(), sign.get()))
                with f.loop(k, self.width) as j:
                    upper, lower = self[k, j], self[i, j]
                    self[k, j], self[i, j] = swaps.select(lower, upper), swaps.select(upper, lower)
            pivot = self[k, k]
            with f.loop_if_any(k + 1, self.rows) as i:
                factor = -(self[i, k] / pivot.equals(0.0).select(1.0, pivot))
                with f.loop(k + 1, self.width) as j:
                    self[i, j] = factor.fma(self[k, j], self[i, j])
        return sign.get()

    def substitute(self, is_lower: bool) -> None:
        f = self.f
        with f.loop_if_any(0, self.rows) as step:
            i = step if is_lower else f.index(self.rows - 1) - step
            first, end = (0, i) if is_lower else (i + 1, self.rows)
            self.fail_where(self[i, i].equals(0.0))
            with f.loop_if_any(self.rows, self.width) as j:
                rest = self.less_products(
                    self[i, j], first, end, lambda k: (self[i, k], self[k, j])
                )
                self[i, j] = rest / self[i, i]


@dataclass(frozen=True)
class SmallMatrices(Routine):
    """A right-hand side's rows lie `apart` elements apart."""

    positions: Positions
    name: str
    flag: bool
    rows: int
    columns: int
    apart: int

    def emit(self, f: Function) -> None:
        with self.positions.each_task(f) as task:
            a = _Matrices(task, self.rows, self.columns, self.positions.width)
            {"cholesky": self._cholesky, "slogdet": self._slogdet}.get(self.name, self._solve)(a)

    def _read_square(self, a: _Matrices) -> None:
        with a.f.loop_if_any(0, self.rows) as i, a.f.loop(0, self.rows) as j:
            a[i, j] = a.read(0, i * self.rows + j)

    def _cholesky(self, a: _Matrices) -> None:
        f, n = a.f, self.rows
        with f.loop_if_any(0, n) as j:

            def reduced(i: Value) -> Value:
                return a.less_products(a.read(0, i * n + j), 0, j, lambda k: (a[i, k], a[j, k]))

            square = reduced(j)
            a.fail_where(~(square > 0.0))
            a[j, j] = root = square.intrinsic("sqrt")
            with f.loop_if_any(j + 1, n) as i:
                a[i, j], a[j, i] = reduced(i) / root, a.full(0)
        with f.loop_if_any(0, n) as i, f.loop(0, n) as j:
            a.write(1, i * n + j, a[i, j])
        a.write_status()

    def _slogdet(self, a: _Matrices) -> None:
        self._read_square(a)
        sign, size = Variable(a.eliminate()), Variable(a.full(0))
        with a.f.loop_if_any(0, self.rows) as k:
            pivot = a[k, k]
            sign.set((pivot < 0.0).select(-sign.get(), sign.get()))
            size.set(size.get() + elementary.log(abs(pivot)))
        a.fail_where(size.get().is_nan())
        a.write(1, 0, size.get().equals(-math.inf).select(0.0, sign.get()))
        a.write(2, 0, size.get())

    def _solve(self, a: _Matrices) -> None:
        f = a.f
        self._read_square(a)
        with f.loop_if_any(0, self.rows) as i, f.loop_if_any(0, self.columns) as j:
            a[i, j + self.rows] = a.read(1, i * self.apart + j)
        if self.name == "solve":
            a.eliminate()
        a.substitute(is_lower=self.flag)
        with f.loop_if_any(0, self.rows) as i, f.loop_if_any(0, self.columns) as j:
            a.write(2, i * self.apart + j, a[i, j + self.rows])
        a.write_status()


def fits(step: CustomCall) -> bool:
    is_offered = step.function.name in ("cholesky", "slogdet", "solve", "solve_triangular")
    return is_offered and bool(cores_of(step)[0][0] <= _MOST_ROWS)


def launch(step: CustomCall, target: Target) -> Launch:
    function, (square, right, *_) = step.function, cores_of(step)
    rows, apart = square[0], math.prod(right[1:]) if function.name.startswith("solve") else 0
    columns, more = apart, []
    if apart != 0 and not surely(apart <= _MOST_COLUMNS):
        columns, more = 1, [Dim(apart, (0, 1, 1, 0))]
    positions, dtype = Positions.of(step, more), function.input_dtypes[0]
    lanes = 1 if positions.dims[-1].length == 1 else target.machine.lanes(dtype)
    positions = positions._replace(width=lanes)
    routine = SmallMatrices(positions, function.name, function.flag, rows, columns, apart)
    elements = rows * (rows + columns)
    cycles = typical(positions.tasks) * (typical(elements) + 1) * (typical(rows) + 3 * lanes)
    scratch = elements * lanes * dtype.itemsize
    return Launch(routine, step.operands, positions.tasks, cycles, step, scratch_bytes=scratch)
