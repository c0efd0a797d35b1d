"""The custom calls behind `ng.linalg`, each with its form in NumPy and its derivative.

The last output of one that can fail is a status, and where that is not 0 the others are NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from axgraph.axes import Axes, Axis
from axgraph.graph import Arange, Call, CallResult, Contract, Op, Pad, Size, Span
from axgraph.graph.dtypes import INT32
from axgraph.ops.arranging import eye, part_of
from axgraph.ops.conversion import converted, filled
from axgraph.ops.elementwise import apply, masked_multiply, where
from axgraph.ops.library import Library
from axgraph.ops.matrices import Matrix

Arrays = Sequence[np.ndarray]
Cotangents = Mapping[int, Op]

_LARGEST_COMPOSED = 64  # rows, up to which LAPACK keeps to one thread


def each_matrix(
    function: Callable[..., Sequence[np.ndarray]],
    inputs: Arrays,
    outputs: Arrays,
    is_bad: Any,
) -> None:
    """NumPy refuses all matrices for one, so if it does they are tried one at a time."""
    *results, status = outputs

    def attempt(at: tuple[int, ...]) -> bool:
        try:
            for result, value in zip(results, function(*(x[at] for x in inputs)), strict=True):
                result[at] = value
        except np.linalg.LinAlgError:
            return False
        return True

    status[...] = is_bad
    if is_bad.any() or not attempt(()):
        for at in np.ndindex(status.shape):
            status[at] = status[at] or not attempt(at)
    for result in results:
        result[status != 0] = np.nan


def matrix_of(call: Call) -> Matrix:
    return Matrix(call.args[0], *call.cores[0])


def factor_of(call: Call, position: int, op: Op | None = None) -> Matrix:
    """An output of the call, or `op`, which is its cotangent."""
    return Matrix(CallResult(call, position) if op is None else op, *call.output_cores[position])


def total_of(terms: Sequence[Matrix], like: Matrix) -> Op:
    return reduce(add, (term.on(like.rows, like.columns).op for term in terms))


class _Cholesky(Library):
    name = "cholesky"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        is_bad = np.isnan(np.tril(inputs[0])).any((-2, -1))
        each_matrix(lambda a: [np.linalg.cholesky(a)], inputs, outputs, is_bad)

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        lower, cotangent = factor_of(call, 0), factor_of(call, 0, cotangents[0])
        if (lower.rows.length or 0) > _LARGEST_COMPOSED:
            core = lower.rows, lower.columns
            return _CholeskyGradient.applied([(lower.op, core), (cotangent.op, core)], [core])
        inner = (lower.T @ cotangent.where("greater_equal")).where("greater_equal")
        inner = (inner + inner.where("greater").T) * 0.5
        once = _divided(lower.T, inner, lower=False)
        return [total_of([_divided(lower.T, once.T, lower=False)], lower)]


class _CholeskyGradient(Library):
    """The same formula in one call, so that LAPACK's threads and ours do not take turns."""

    name = "cholesky_gradient"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        upper, cotangent = inputs[0].mT, np.tril(inputs[1])
        inner = np.tril(upper @ cotangent)
        inner = (inner + np.tril(inner, -1).mT) / 2
        outputs[0][...] = np.linalg.solve(upper, np.linalg.solve(upper, inner).mT)

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        lower = matrix_of(call)
        cotangent, result = Matrix(call.args[1], *call.cores[1]), factor_of(call, 0)
        once = _divided(lower, factor_of(call, 0, cotangents[0]).symmetric(), lower=True)
        twice = _divided(lower, once.T, lower=True)
        inner = (twice.where("greater_equal") + twice.where("greater")) * 0.5
        of_lower = cotangent.where("greater_equal") @ inner.T - (result @ once.T) * 2
        return [total_of([x.where("greater_equal")], lower) for x in (of_lower, lower @ inner)]


def cholesky(a: Matrix, check: bool) -> Matrix:
    core, failure = (a.rows, a.columns), "the matrix is not positive definite" * check
    return a.like(*_Cholesky.applied([(a.op, core)], [core], failure=failure))


class _Solve(Library):
    """The right-hand side's core is the equations, and then all the axes that the matrix lacks."""

    name = "solve"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        (a, b), (x, status) = inputs, outputs
        shape = (*a.shape[:-1], x.size // max(a[..., 0].size, 1) if a.size else 0)
        flat = [self._read(a), b.reshape(shape)]
        is_bad = (np.diagonal(a, 0, -2, -1) == 0).any(-1) & (self.name != "solve")
        each_matrix(lambda a, b: [self._solved(a, b)], flat, [x.reshape(shape), status], is_bad)

    def _read(self, a: np.ndarray) -> np.ndarray:
        return a

    def _solved(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.linalg.solve(a, b)

    def _transposed(self, a: Matrix, cotangent: Op) -> Op:
        return solve(a.T, cotangent, False)

    def _reached(self, gradient: Matrix) -> Matrix:
        return gradient

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        a, x = matrix_of(call), CallResult(call, 0)
        back = self._transposed(a, cotangents[0])
        outer = Contract(-back, x, a.op.axes, Contract.OF_MATRICES)
        return [self._reached(a.like(outer)).op, back]


class _SolveTriangular(_Solve):
    """`flag` is "lower"."""

    name = "solve_triangular"

    def _read(self, a: np.ndarray) -> np.ndarray:
        return np.tril(a) if self.flag else np.triu(a)

    def _solved(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """An upper triangle needs no pivoting, so NumPy just substitutes."""
        order = slice(None, None, -1 if self.flag else 1)
        return np.linalg.solve(a[..., order, order], b[..., order, :])[..., order, :]

    def _transposed(self, a: Matrix, cotangent: Op) -> Op:
        return solve_triangular(a.T, cotangent, not self.flag, False)

    def _reached(self, gradient: Matrix) -> Matrix:
        return gradient.where("greater_equal" if self.flag else "less_equal")


def _solution(kind: type[Library], a: Matrix, b: Op, check: bool, flag: bool = False) -> Op:
    own = b.axes - a.op.axes
    operands = [(a.op, (a.rows, a.columns)), (b, (a.rows, *own))]
    failure = "the matrix is singular" * check
    return kind.applied(operands, [(a.columns, *own)], flag=flag, failure=failure)[0]


def solve(a: Matrix, b: Op, check: bool) -> Op:
    return _solution(_Solve, a, b, check)


def solve_triangular(a: Matrix, b: Op, lower: bool, check: bool) -> Op:
    return _solution(_SolveTriangular, a, b, check, lower)


def _divided(a: Matrix, b: Matrix, lower: bool) -> Matrix:
    """a⁻¹ b, for a triangular `a`."""
    columns = b.columns.alias()
    return Matrix(solve_triangular(a, b.on(a.rows, columns).op, lower, False), a.columns, columns)


def inverse(a: Matrix, check: bool) -> Matrix:
    other = a.rows.alias()
    x = solve(a, converted(eye(a.rows, other), a.op.dtype), check)
    return Matrix(x, a.columns, other).on(a.columns, a.rows)


class _Determinant(Library):
    name = "slogdet"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        sign, size = np.linalg.slogdet(inputs[0])
        outputs[0][...], outputs[1][...] = np.where(np.isnan(size), np.nan, sign), size

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op | None]:
        return [
            masked_multiply(cotangents[1], inverse(matrix_of(call), False).op)
            if 1 in cotangents
            else None
        ]


def slogdet(a: Matrix) -> list[Op]:
    return _Determinant.applied([(a.op, (a.rows, a.columns))], [(), ()])


class _QR(Library):
    name = "qr"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...], outputs[1][...] = np.linalg.qr(inputs[0])

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        """The first columns, as many as `q` has, make `q`. Any others only make more of `r`."""
        a, q, r = matrix_of(call), factor_of(call, 0), factor_of(call, 1)
        q_cotangent, r_cotangent = (
            x.like(cotangents[k] if k in cotangents else filled(0, x.op.dtype, x.op.axes))
            for k, x in enumerate((q, r))
        )
        first = a.columns.with_extent(q.columns.extent)
        is_later = apply("greater_equal", Arange(a.columns), Size(Axes(first), INT32))
        later = r.like(where(is_later, r_cotangent.op, 0))
        q_cotangent += a @ later.T
        square, square_cotangent = (
            Matrix(part_of(x.op, first), r.rows, first) for x in (r, r_cotangent)
        )
        inner = (square @ square_cotangent.where("less_equal").T - q_cotangent.T @ q).where(
            "greater_equal"
        )
        found = _divided(
            square, (q_cotangent + q @ (inner + inner.where("greater").T)).T, lower=False
        )
        found = found.T.on(a.rows, first)
        spans = [Span(axis) for axis in found.op.axes]
        whole = Pad(found.op, spans, Axes([a.columns if x == first else x for x in found.op.axes]))
        return [whole + total_of([q @ later], a)]


def qr(a: Matrix, new: Axis) -> list[Op]:
    return _QR.applied([(a.op, (a.rows, a.columns))], [(a.rows, new), (new, a.columns)])
