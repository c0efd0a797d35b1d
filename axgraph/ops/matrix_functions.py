"""The pseudo-inverse and the square root.

Their values come from a factorization, whose own derivative fails at equal values. Theirs does not,
so each has a rule in terms of its result, which then holds at every order.
"""

from __future__ import annotations

import numpy as np

from axgraph.axes import Axes
from axgraph.graph import CustomGradient, Failure, Op, Require, Size, StopGradient
from axgraph.ops import spectral
from axgraph.ops.arranging import shorter
from axgraph.ops.elementwise import absolute, apply, maximum, sqrt, where
from axgraph.ops.matrices import Matrix
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted, renamed


def _noise(values: Op, along: Axes, a: Matrix) -> Op:
    """How far rounding may have moved an eigenvalue or a singular value of `a`."""
    size = maximum(*(Size(Axes(axis), values.dtype) for axis in (a.rows, a.columns)))
    largest = reduced("maximum", absolute(values), values.axes - along)
    return largest * size * float(np.finfo(values.dtype).eps)


def pseudo_inverse(a: Matrix, check: bool) -> Matrix:
    """On `a`'s columns and rows. Singular values that rounding could have made count as 0."""
    i, j = a.rows, a.columns
    k = i.alias().with_extent(shorter(i, j))
    u, values, v = spectral.svd(a.like(StopGradient(a.op)), k, check)
    inverted = where(values <= _noise(values, Axes(k), a), 0, 1 / values)
    found = (Matrix(v, j, k) * inverted) @ Matrix(u, k, i)

    def rule(op: Op, cotangent: Op) -> list[Op]:
        p, g, own = Matrix(op, j, i), Matrix(cotangent, j, i), a.like(op.args[1])
        beside_columns = g.T - own @ (p @ g.T)
        beside_rows = g.T - (g.T @ own.T) @ p.T
        total = (beside_columns @ p @ p.T).on(i, j) + p.T @ (p @ beside_rows) - p.T @ g @ p.T
        return [total.op]

    return Matrix(CustomGradient(found.on(j, i).op, [a.op], rule, "pinv"), j, i)


def square_root(a: Matrix, check: bool) -> Matrix:
    i, j, k = a.rows, a.columns, a.rows.alias()
    values, vectors = spectral.eigh(a.like(StopGradient(a.op)), k, check)
    is_valid = apply("greater_equal", values, -_noise(values, Axes(k), a))
    roots, basis = sqrt(where(is_valid, maximum(values, 0), values)), Matrix(vectors, i, k)
    found = permuted(((basis * roots) @ basis.on(j, k).H).on(i, j).op, a.op.axes)
    if check:
        remedy = "With check=False, such a matrix alone gives NaN."
        failure = Failure(np.linalg.LinAlgError, "sqrtm: an eigenvalue is negative", remedy)
        found = Require(found, reduced("minimum", is_valid, values.axes - k), failure)

    def solved(root: Op, right: Op) -> Op:
        """The X with root · X + X · root = right."""
        other = k.alias()
        turned = (basis.H @ a.like(right) @ basis.on(j, other)).on(k, other)
        turned = turned * (1 / (roots + renamed(roots, {k: other})))

        def rule(op: Op, cotangent: Op) -> list[Op]:
            x, y = a.like(op), a.like(solved(root, cotangent))
            return [-((y @ x.H).on(i, j) + x.H @ y).op, y.op]

        value = (basis @ turned @ basis.on(j, other).H).on(i, j).op
        return CustomGradient(value, [root, right], rule, "sylvester")

    def rule(op: Op, cotangent: Op) -> list[Op]:
        return [solved(op, a.like(cotangent).symmetric().op)]

    return a.like(CustomGradient(found, [a.op], rule, "sqrtm"))
