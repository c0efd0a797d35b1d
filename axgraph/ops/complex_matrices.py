"""Complex linear algebra through real matrices of twice the size.

A + iB acts on x + iy as [[A, −B], [B, A]] does on x above y. Solutions, inverses and power series
of that real matrix are those of the complex one, and so are their derivatives.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from axgraph.axes import Axes, Axis
from axgraph.graph import Concatenate, Op, Rename
from axgraph.graph.dtypes import is_complex
from axgraph.lengths import Length
from axgraph.ops.arranging import part_of
from axgraph.ops.complex import complex, imag, real
from axgraph.ops.matrices import Matrix


def solved(solver: Callable[[Matrix, Op], Op], a: Matrix, b: Op) -> Op:
    """`solver(a, b)`, where the solver takes only reals."""
    if not is_complex(a.op.dtype):
        return solver(a, b)
    doubled = _doubled(a)
    return _from_halves(solver(doubled, _joined(real(b), imag(b), doubled.rows)), a.columns)


def applied(function: Callable[[Matrix], Op], a: Matrix, is_inverse: bool = False) -> Op:
    """`function(a)`, a square matrix on `a`'s axes. Those of an inverse have swapped roles."""
    if not is_complex(a.op.dtype):
        return function(a)
    rows, columns = (a.columns, a.rows) if is_inverse else (a.rows, a.columns)
    return _from_halves(part_of(function(_doubled(a)), columns), rows)


def _doubled(a: Matrix) -> Matrix:
    extents = {axis.extent for axis in (a.rows, a.columns)}  # a square matrix stays one
    twice = {extent: Length.derive(operator.add, extent, extent) for extent in extents}
    i, j = (axis.with_extent(twice[axis.extent]) for axis in (a.rows, a.columns))
    re, im = real(a.op), imag(a.op)
    return Matrix(_joined(_joined(re, -im, j), _joined(im, re, j), i), i, j)


def _joined(first: Op, second: Op, axis: Axis) -> Op:
    both = Concatenate([first, second], first.axes.index(axis))
    return Rename(both, Axes([axis if own == axis else own for own in both.axes]))


def _from_halves(x: Op, axis: Axis) -> Op:
    return complex(part_of(x, axis), part_of(x, axis, axis.extent))
