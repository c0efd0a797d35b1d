"""The functions of `ng.linalg`: their axes and dtypes, and the matrix exponential."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import called_from
from axgraph.graph import Contract, Op, Rename, StopGradient
from axgraph.graph.dtypes import (
    FLOAT64,
    INT32,
    floating,
    is_complex,
    real_dtype,
)
from axgraph.graph.matching import axes_error, own_axis
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.ops import complex_matrices, factorizations, matrix_functions, spectral
from axgraph.ops.arranging import diagonal, eye, matrix_axes, shorter
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant_beside,
    converted,
    filled,
    promoted,
    widened,
)
from axgraph.ops.elementwise import absolute, apply, ceil, log, maximum, where
from axgraph.ops.indexing import one_axis
from axgraph.ops.loops import while_loop
from axgraph.ops.matrices import Matrix
from axgraph.ops.reductions import accumulating, reduced
from axgraph.ops.shape import permuted, relabelled

_TAYLOR_BLOCK, _TAYLOR_TERMS = 4, 20  # exact in float64 for a norm up to 1
_MOST_SQUARINGS = 64


def _matrix(what: str, a: Operand, axes: AxesLike, is_square: bool = True) -> tuple[Op, Matrix]:
    """`a`, and its matrix in the dtype to compute in."""
    a = operand(as_op(a))
    i, j = matrix_axes(what, a, axes)
    wide = widened(a)
    if is_square and i.extent is not j.extent:
        if None not in (i.length, j.length) and i.length != j.length:
            raise axes_error(what, f"the matrix on ({i}, {j}) is not square", [a], "")
        j = j.with_extent(i.extent)
        wide = Rename(wide, Axes([j if axis == j else axis for axis in a.axes]), what)
    return a, Matrix(wide, i, j)


def _like(a: Op, x: Op, axes: Sequence[Axis]) -> Op:
    """`x` in the order of `axes`, and in `a`'s dtype."""
    dtype = floating(a.dtype) if is_complex(x.dtype) else real_dtype(floating(a.dtype))
    return converted(permuted(x, Axes([x.axes[x.axes.index(k)] for k in axes])), dtype)


def _replaced(axes: Axes, new: Mapping[Axis, Axis | None]) -> list[Axis]:
    return [axis for own in axes if (axis := new.get(own, own)) is not None]


def cholesky(a: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """The lower triangular L with L·Lᵀ = `a`, on `a`'s axes, where `axes` is `(i, j)`.

    Only the lower triangle is read, and the gradient is symmetric, as in PyTorch. A complex matrix
    is taken as Hermitian.
    """
    a, matrix = _matrix("cholesky", a, axes)
    return _like(a, complex_matrices.cholesky(matrix, check), a.axes)


def _solved(
    what: str,
    a: Operand,
    b: Operand,
    axes: AxesLike,
    solver: Callable[[Matrix, Op], Op],
    is_square: bool = True,
) -> Op:
    a = operand(as_op(a))
    i, j = matrix_axes(what, a, axes)
    if not isinstance(b, Op):
        b = constant_beside(
            what,
            b,
            floating(common_dtype((a, b))),
            [filled(0, INT32, own) for own in (Axes(i), a.axes - j)],
        )
    own_axis(what, b, i)
    if j in b.axes:
        problem = (
            f"b has the axis {j.label!r}, which the solution is to have in place of {i.label!r}"
        )
        raise axes_error(what, problem, [a, b], "Rename that axis of b.")
    if at := called_from(__name__):
        check_flags(what, [a, b], at)
    dtype = floating(common_dtype((a, b)))
    a, b = promoted(a, dtype), promoted(b, dtype)
    x = solver(_matrix(what, a, axes, is_square)[1], widened(b))
    return _like(a, x, (a.axes - b.axes - j) + _replaced(b.axes, {i: j}))


def solve(a: Operand, b: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """The x with Σⱼ a[i, j]·x[j] = b[i], where `axes` is `(i, j)`. It has `j` where `b` has `i`."""
    solver = partial(factorizations.solve, check=check)
    return _solved("solve", a, b, axes, partial(complex_matrices.solved, solver))


def solve_triangular(
    a: Operand, b: Operand, axes: AxesLike, lower: bool = True, *, check: bool = True
) -> Op:
    """As `solve`, for the `lower` or else the upper triangle of `a`. The other is ignored."""
    solver = partial(complex_matrices.solve_triangular, lower=bool(lower), check=check)
    return _solved("solve_triangular", a, b, axes, solver)


def lstsq(a: Operand, b: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """As `solve`, for any shape: the x of least squared error, and of those the shortest.

    Singular values that rounding could have made count as 0, as in NumPy.
    """

    def solver(matrix: Matrix, b: Op) -> Op:
        inverse = matrix_functions.pseudo_inverse(matrix, check).op
        return Contract(inverse, b, (inverse.axes | b.axes) - matrix.rows, Contract.OF_MATRICES)

    return _solved("lstsq", a, b, axes, partial(complex_matrices.solved, solver), is_square=False)


def trace(a: Operand, axes: AxesLike) -> Op:
    """The sum of the `diagonal`."""
    a = as_op(a)
    i, j = matrix_axes("trace", a, axes)
    return reduced("add", accumulating(diagonal(a, [i, j])), a.axes - [i, j])


def sqrtm(a: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """The square root of a symmetric matrix without negative eigenvalues, on `a`'s axes.

    Only the lower triangle is read. The gradient is symmetric, and right at equal eigenvalues.
    A complex matrix is taken as Hermitian.
    """
    a, matrix = _matrix("sqrtm", a, axes)
    return _like(a, matrix_functions.square_root(matrix, check).op, a.axes)


def inv(a: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """The inverse of the matrix on `(i, j)`, as a matrix on `(j, i)`."""
    a, matrix = _matrix("inv", a, axes)
    i, j = matrix.rows, matrix.columns
    return _like(a, complex_matrices.inverse(matrix, check), _replaced(a.axes, {i: j, j: i}))


def slogdet(a: Operand, axes: AxesLike, *, check: bool = True) -> tuple[Op, Op]:
    """The determinant's sign, and the logarithm of its size: 0 and −inf if `a` is singular."""
    a, matrix = _matrix("slogdet", a, axes)
    others = a.axes - [matrix.rows, matrix.columns]
    sign, size = (_like(a, x, others) for x in complex_matrices.slogdet(matrix))
    return sign, size


def _new_axis(what: str, a: Op, matrix: Matrix, new: Axis) -> Axis:
    new = one_axis(what, Axis(name=new) if isinstance(new, str) else new)
    if new in a.axes:
        raise axes_error(what, f"the axis {new.label!r} is not new", [a], "Give another name.")
    return new


def _factors(
    what: str, a: Op, matrix: Matrix, new: Axis, factor: Callable[..., Sequence[Op]]
) -> list[Op]:
    """They keep the order of `a`'s axes, with `new` in place of the one that each lacks."""
    new, (i, j) = _new_axis(what, a, matrix, new), (matrix.rows, matrix.columns)
    own, results = new.with_extent(shorter(i, j)), []
    for x in factor(matrix, own):
        lacking = (
            {i: None, j: own}
            if i not in x.axes and j not in x.axes
            else {j if i in x.axes else i: own}
        )
        x = _like(a, x, _replaced(a.axes, lacking))
        results.append(relabelled(what, x, _replaced(x.axes, {own: new})))
    return results


def eigh(a: Operand, axes: AxesLike, new: Axis, *, check: bool = True) -> tuple[Op, Op]:
    """A symmetric matrix's eigenvalues, ascending on `new`, and its eigenvectors on `(i, new)`.

    Only the lower triangle is read, and the gradient is symmetric. A vector's sign is arbitrary.
    A complex matrix is taken as Hermitian, and each vector's largest element is made positive.
    A gradient that turns on the vectors of equal eigenvalues fails, as a bad matrix does.
    """
    a, matrix = _matrix("eigh", a, axes)
    values, vectors = _factors("eigh", a, matrix, new, lambda m, k: spectral.eigh(m, k, check))
    return values, vectors


def qr(a: Operand, axes: AxesLike, new: Axis, *, check: bool = True) -> tuple[Op, Op]:
    """Q on `(i, new)`, with orthonormal columns, and the upper triangular R on `(new, j)`.

    `new` is as long as the shorter of `i` and `j`.
    """
    a, matrix = _matrix("qr", a, axes, is_square=False)
    q, r = _factors("qr", a, matrix, new, factorizations.qr)
    return q, r


def svd(a: Operand, axes: AxesLike, new: Axis, *, check: bool = True) -> tuple[Op, Op, Op]:
    """U on `(i, new)`, the singular values, descending on `new`, and Vᵀ on `(new, j)`.

    `new` is as long as the shorter of `i` and `j`. A pair of vectors' sign is arbitrary.
    A gradient that turns on the vectors of equal singular values fails, as a bad matrix does.
    """
    a, matrix = _matrix("svd", a, axes, is_square=False)
    u, s, v = _factors("svd", a, matrix, new, lambda m, k: spectral.svd(m, k, check))
    return u, s, v


def expm(a: Operand, axes: AxesLike, *, check: bool = True) -> Op:
    """The matrix exponential, by a Taylor series with scaling and squaring, in float64.

    A matrix whose norm is not below 2⁶⁴ gives NaN.
    """
    a, matrix = _matrix("expm", a, axes)
    return _like(a, complex_matrices.applied(_exponential, matrix), a.axes)


def _exponential(matrix: Matrix) -> Op:
    matrix = matrix.like(converted(matrix.op, FLOAT64))  # each squaring doubles the error
    x, i, j = matrix.op, matrix.rows, matrix.columns
    others = x.axes - [i, j]
    norm = reduced("maximum", reduced("add", absolute(StopGradient(x)), x.axes - i), others)
    is_bounded = apply("less", norm, 2.0**_MOST_SQUARINGS)
    squarings = where(is_bounded, ceil(log(maximum(norm, 1)) / math.log(2)), 0)
    small = matrix * where(is_bounded, 0.5**squarings, math.nan)
    identity = converted(eye(i, j), FLOAT64)

    # One large element scales all others down so far that 1 + x would lose them. So a power is
    # held as `rest` plus `ones` on the diagonal. Where that falls below ½, the 1 moves into `rest`.
    def square(state: Sequence[Op]) -> list[Op]:
        done, rest, ones = state
        diagonal = reduced("add", where(identity, rest, 0), ones.axes)
        moving = where(apply("less", diagonal, -0.5), ones, 0)
        power, kept = matrix.like(rest + identity * moving), ones - moving
        across = Rename(kept, Axes(_replaced(kept.axes, {i: j})))
        squared = power @ power + power * (kept + across)
        goes_on = apply("less", done, squarings)
        return [done + 1, where(goes_on, squared.op, rest), where(goes_on, kept, ones)]

    most = reduced("maximum", squarings, Axes())
    rest = permuted(_exponential_less_identity(small).op, x.axes)
    start = [filled(0, FLOAT64), rest, filled(1, FLOAT64, x.axes - j)]
    _, rest, ones = while_loop(lambda state: state[0] < most, square, start, _MOST_SQUARINGS)
    return rest + identity * ones


def _exponential_less_identity(small: Matrix) -> Matrix:
    """The series from its first power on, summed in blocks, as Paterson and Stockmeyer do."""
    powers = [small]
    while len(powers) < _TAYLOR_BLOCK:
        powers.append(powers[-1] @ small)
    total = None
    for before in reversed(range(0, _TAYLOR_TERMS, _TAYLOR_BLOCK)):
        terms = [x * (1 / math.factorial(before + k)) for k, x in enumerate(powers, 1)]
        total = sum(terms[1:], terms[0] if total is None else total @ powers[-1] + terms[0])
    assert total is not None
    return total
