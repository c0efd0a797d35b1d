"""Matrices by position, for the formulas of linear algebra, in which axes keep changing roles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from axgraph.axes import Axis
from axgraph.graph import Arange, Contract, Op
from axgraph.ops.complex import conj, contracted
from axgraph.ops.elementwise import apply, where
from axgraph.ops.shape import renamed


@dataclass(frozen=True, eq=False)
class Matrix:
    """`*` goes element by element. A plain op as its operand is matched by name."""

    op: Op
    rows: Axis
    columns: Axis

    def like(self, op: Op) -> Matrix:
        return Matrix(op, self.rows, self.columns)

    def on(self, rows: Axis, columns: Axis) -> Matrix:
        pairs = zip((self.rows, self.columns), (rows, columns), strict=True)
        return Matrix(
            renamed(self.op, {old: new for old, new in pairs if old != new}), rows, columns
        )

    def _alike(self, other: Any) -> Any:
        return other.on(self.rows, self.columns).op if isinstance(other, Matrix) else other

    @property
    def T(self) -> Matrix:
        return Matrix(self.op, self.columns, self.rows)

    @property
    def H(self) -> Matrix:
        """The conjugate transpose."""
        return Matrix(conj(self.op), self.columns, self.rows)

    def __add__(self, other: Matrix) -> Matrix:
        return self.like(self.op + self._alike(other))

    def __sub__(self, other: Matrix) -> Matrix:
        return self.like(self.op - self._alike(other))

    def __mul__(self, other: Any) -> Matrix:
        return self.like(self.op * self._alike(other))

    def __matmul__(self, other: Matrix) -> Matrix:
        inner = self.columns.alias()
        columns = other.columns.alias() if other.columns == self.rows else other.columns
        x, y = self.on(self.rows, inner).op, other.on(inner, columns).op
        return Matrix(
            contracted(x, y, (x.axes | y.axes) - inner, Contract.OF_MATRICES), self.rows, columns
        )

    def where(self, comparison: str) -> Matrix:
        """Zeros, except where a row's number compares so with a column's."""
        is_kept = apply(comparison, Arange(self.rows), Arange(self.columns))
        return self.like(where(is_kept, self.op, 0))

    def symmetric(self) -> Matrix:
        """The symmetric part, or of a complex matrix the Hermitian one."""
        return (self + self.H) * 0.5
