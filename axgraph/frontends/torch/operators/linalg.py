"""Linear algebra, on the matrices in the last two dimensions.

Eigenvectors and singular vectors are left out: their signs are arbitrary, and not PyTorch's.
"""

from __future__ import annotations

from typing import Any

import torch

import axgraph as ng
from axgraph import Axis, Op, graph, linalg
from axgraph.frontends.positional.products import matmul
from axgraph.frontends.positional.tensors import (
    apart,
    common_shape,
    expanded,
    moved,
    new_axes,
    on,
    reshaped,
    shape_of,
)
from axgraph.frontends.torch.operators.operands import is_nan
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.ops.elementwise import apply


def _transposed(a: Op, is_wanted: bool = True) -> Op:
    return moved(a, -1, -2) if is_wanted else a


def _required(x: Op, holds: Op, problem: str) -> Op:
    return graph.Require(x, holds, graph.Failure(torch.linalg.LinAlgError, problem))


def _unless_singular(x: Op, *operands: Op) -> Op:
    """A singular matrix has given NaN. So may operands that are not finite, which is no error."""
    holds = ~is_nan(x)
    for each in operands:
        holds = holds | ~ng.min(apply("less", abs(each), float("inf")), each.axes)
    return _required(x, holds, "the matrix is singular")


@translator("linalg_cholesky")
def cholesky(a: Op, *, upper: bool) -> Op:
    a = _transposed(a, upper)
    lower = linalg.cholesky(a, a.axes[-2:], check=False)
    lower = _required(lower, ~is_nan(lower), "the matrix is not positive-definite")
    return _transposed(lower, upper)


translator("cholesky")(lambda a, upper: cholesky(a, upper=upper))


def _solved(solve: Any, a: Op, b: Op, **options: bool) -> Op:
    """The matrix x for which a·x = b. Where `a` is only broadcast, it is factored once."""
    (*own, count, _), (*others, _, width) = shape_of(a), shape_of(b)
    batch, (rows, columns, sides) = (
        new_axes(common_shape(own, others)),
        new_axes([count] * 2 + [width]),
    )
    matrix = on(a, [rows, columns]) if not own else expanded(a, batch + rows + columns)
    x = solve(matrix, expanded(b, batch + rows + sides), (rows, columns), check=False, **options)
    return ng.axes_with_order(x, batch + columns + sides)


@translator("linalg_solve")
def solve(a: Op, b: Op, *, left: bool) -> Op:
    if len(b.axes) == 1 or shape_of(b) == shape_of(a)[:-1]:  # it holds vectors
        b = reshaped(b, [*shape_of(b), 1])
    x = _solved(linalg.solve, _transposed(a, not left), _transposed(b, not left))
    return _transposed(_unless_singular(x, a, b), not left)


@translator("linalg_solve_triangular")
def solve_triangular(
    a: Op, b: Op, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Op:
    if unitriangular:
        is_diagonal = apply("equal", ng.arange(a.axes[-2]), ng.arange(a.axes[-1]))
        a = ng.axes_with_order(ng.where(is_diagonal, 1, a), a.axes)
    a, b = _transposed(a, not left), _transposed(b, not left)
    return _transposed(_solved(linalg.solve_triangular, a, b, lower=upper != left), not left)


@translator("cholesky_solve")
def cholesky_solve(b: Op, factor: Op, upper: bool) -> Op:
    """PyTorch's gradient goes to the whole of the factor, though one triangle is read."""
    lower = _transposed(factor, upper)

    def solved(b: Op) -> Op:
        return solve_triangular(
            _transposed(lower), solve_triangular(lower, b, upper=False), upper=True
        )

    x = solved(b)
    whole, sides = expanded(lower, x.axes[:-2] + apart(lower).axes[-2:]), expanded(b, x.axes)

    def rule(g: Op) -> list[Op]:
        of_sides = solved(ng.axes_with_order(g, x.axes))
        half = matmul(of_sides, _transposed(x))
        of_matrix = half + on(_transposed(half), half.axes)
        return [on(-matmul(of_matrix, lower), whole.axes), on(of_sides, sides.axes)]

    return ng.custom_gradient(x, [whole, sides], rule)


@translator("linalg_inv")
def inverse(a: Op) -> Op:
    return _unless_singular(linalg.inv(a, a.axes[-2:], check=False), a)


@translator("linalg_slogdet")
def signed_log_determinant(a: Op) -> tuple[Op, Op]:
    return linalg.slogdet(a, a.axes[-2:])


@translator("logdet")
def log_determinant(a: Op) -> Op:
    sign, size = signed_log_determinant(a)
    return ng.where(apply("less", sign, 0), float("nan"), size)


@translator("linalg_det")
def determinant(a: Op) -> Op:
    """As in PyTorch, a singular matrix gets a gradient of 0, unless it is a single number."""
    if shape_of(a)[-1] == 1:
        return a
    sign, size = signed_log_determinant(ng.cast(a, "float64"))
    value = ng.cast(sign * ng.exp(size), a.dtype)

    def rule(g: Op) -> Op:
        slope = on(_transposed(linalg.inv(a, a.axes[-2:], check=False)), a.axes)
        return ng.where(apply("equal", value, 0), 0, g * value * slope)

    return ng.custom_gradient(value, a, rule)


@translator("linalg_matrix_exp")
def exponential(a: Op) -> Op:
    return linalg.expm(a, a.axes[-2:])


@translator("linalg_eigvalsh")
def eigenvalues(a: Op, triangle: str) -> Op:
    a = _transposed(a, triangle.upper() == "U")
    return linalg.eigh(a, a.axes[-2:], Axis())[0]


@translator("linalg_svdvals")
def singular_values(a: Op) -> Op:
    return linalg.svd(a, a.axes[-2:], Axis())[1]


@translator("linalg_qr")
def qr(a: Op, mode: str, *, call: Call) -> Any:
    if mode == "complete" and call.shapes[1][-2] != call.shapes[1][-1]:
        return NotImplemented
    return linalg.qr(a, a.axes[-2:], Axis())
