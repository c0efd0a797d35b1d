"""Complex linear algebra through real matrices of twice the size.

a + ib acts on x + iy as the block [[a, −b], [b, a]] does on x above y. Solutions, inverses and
power series of the real matrix of such blocks are those of the complex one, and so are their
derivatives. It is symmetric if that is Hermitian, and triangular if that is, with a real diagonal.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from axgraph.axes import Axes, Axis
from axgraph.graph import Arange, CustomGradient, Op, Reshape, StopGradient
from axgraph.graph.dtypes import is_complex
from axgraph.graph.floats import unchecked
from axgraph.lengths import Length
from axgraph.ops import factorizations
from axgraph.ops.arranging import diagonal, eye, part_of
from axgraph.ops.complex import complex, conj, imag, real, squared_magnitude
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import absolute, apply, masked_multiply, sign, sqrt, where
from axgraph.ops.indexing import take
from axgraph.ops.loops import scan
from axgraph.ops.matrices import Matrix
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted


def solved(solver: Callable[[Matrix, Op], Op], a: Matrix, b: Op) -> Op:
    """`solver(a, b)`, where the solver takes only reals."""
    if not is_complex(a.op.dtype):
        return solver(a, b)
    doubled = _doubled(a)
    return _from_pairs(solver(doubled, _paired(real(b), imag(b), doubled.rows)), a.columns)


def applied(function: Callable[[Matrix], Op], a: Matrix, is_inverse: bool = False) -> Op:
    """`function(a)`, a square matrix on `a`'s axes. Those of an inverse have swapped roles."""
    if not is_complex(a.op.dtype):
        return function(a)
    rows, columns = (a.columns, a.rows) if is_inverse else (a.rows, a.columns)
    return _from_pairs(part_of(function(_doubled(a)), columns, step=2), rows)


def inverse(a: Matrix, check: bool) -> Op:
    return applied(lambda m: factorizations.inverse(m, check).op, a, is_inverse=True)


def cholesky(a: Matrix, check: bool) -> Op:
    if is_complex(a.op.dtype):
        a = a.like(where(eye(a.rows, a.columns), real(a.op), a.op))
    return applied(lambda m: factorizations.cholesky(m, check).op, a)


def solve_triangular(a: Matrix, b: Op, lower: bool, check: bool) -> Op:
    if is_complex(a.op.dtype):  # each equation is turned so that the diagonal is real
        a = a.where("greater_equal" if lower else "less_equal")
        turn = conj(sign(diagonal(a.op, [a.rows, a.columns])))
        a, b = a * turn, b * turn
    return solved(lambda m, y: factorizations.solve_triangular(m, y, lower, check), a, b)


def slogdet(a: Matrix) -> list[Op]:
    """The blocks' determinant is the squared size of the complex one."""
    if not is_complex(a.op.dtype):
        direction, size = factorizations.slogdet(a)
        return [StopGradient(direction), size]

    def rule(op: Op, cotangent: Op) -> list[Op]:
        turning = 1j * imag(cotangent * conj(op))
        return [masked_multiply(turning, conj(inverse(a.like(op.args[1]), False)))]

    is_regular, size = factorizations.slogdet(_doubled(a))
    direction = masked_multiply(absolute(is_regular), _direction(a))
    return [CustomGradient(direction, [a.op], rule, "slogdet"), size / 2]


@unchecked
def _direction(a: Matrix) -> Op:
    """The determinant's sign: the product of the pivots' signs, as reflections make a triangle."""
    i, j, others = a.rows, a.columns, a.op.axes - [a.rows, a.columns]

    def reflected(state: Sequence[Op], k: Op) -> tuple[list[Op], None]:
        rest, direction = state
        column = where(Arange(i) >= k, take(rest, k, j), 0)
        column = column / reduced("maximum", absolute(column), others)
        pivot = take(column, k, i)
        turn = where(pivot, sign(pivot), 1)
        length = sqrt(reduced("add", squared_magnitude(column), others))
        normal = column + where(apply("equal", Arange(i), k), turn * length, 0)
        shares = reduced("add", conj(normal) * rest, rest.axes - i)
        return [
            rest - normal * shares / (length * (length + absolute(pivot))),
            direction * turn,
        ], None

    steps = j.alias()
    return scan(reflected, [a.op, filled(1, a.op.dtype, others)], Arange(steps), steps)[0][1]


def _doubled(a: Matrix) -> Matrix:
    extents = {axis.extent for axis in (a.rows, a.columns)}  # a square matrix stays one
    twice = {extent: Length.derive(operator.add, extent, extent) for extent in extents}
    i, j = (axis.with_extent(twice[axis.extent]) for axis in (a.rows, a.columns))
    re, im = real(a.op), imag(a.op)
    return Matrix(_paired(_paired(re, -im, j), _paired(im, re, j), i), i, j)


def _paired(first: Op, second: Op, axis: Axis) -> Op:
    """Their elements in turn along `axis`, which is twice as long as theirs."""
    pair, axes = Axis(2), first.axes
    after = axes.index(axis) + 1
    both = permuted(where(Arange(pair), second, first), axes[:after] + pair + axes[after:])
    return Reshape(both, Axes([axis if own == axis else own for own in axes]))


def _from_pairs(x: Op, axis: Axis) -> Op:
    return complex(part_of(x, axis, step=2), part_of(x, axis, Length(1), 2))
