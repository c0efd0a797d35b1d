"""`eigh` and `svd`, whose vectors turn at a rate of one over the gap between two values.

Where two values meet, a loss such as one of √A is still smooth, but its gradient is a quotient of
two zeros, and the cotangents that arrive here do not hold it. Near there it is a quotient of
rounding errors. Such a gradient is refused. Losses that do not need the quotient are told apart:
those of the values alone, of other vectors than the two, and of the space that the two span.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from operator import add, or_
from typing import Any

import numpy as np

from axgraph.axes import Axes, Axis
from axgraph.graph import (
    Broadcast,
    Call,
    CallResult,
    Constant,
    Failure,
    Gather,
    Op,
    Parameter,
    Rename,
    Require,
    Size,
    StopGradient,
    ordered,
)
from axgraph.graph.dtypes import BOOL, INT32, is_complex, is_inexact, largest_whole
from axgraph.ops.complex import complex, conj, imag, real, squared_magnitude
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import absolute, apply, masked_multiply, maximum, sqrt, where
from axgraph.ops.factorizations import (
    Arrays,
    Cotangents,
    each_matrix,
    factor_of,
    matrix_of,
    total_of,
)
from axgraph.ops.library import Library
from axgraph.ops.matrices import Matrix
from axgraph.ops.reductions import argmax, reduced
from axgraph.ops.shape import permuted, renamed
from axgraph.ops.zeros import support

_ROUNDING = 16  # so many times its estimated error, a number may be nothing but that


def _is_not_finite(a: np.ndarray) -> Any:
    return ~np.isfinite(a).all((-2, -1))


def _largest(x: Op, over: Iterable[Axis]) -> Op:
    return reduced("maximum", x, x.axes - list(over))


def _norm(x: Matrix) -> Op:
    """Frobenius's, without overflow."""
    core = [x.rows, x.columns]
    peak = maximum(_largest(absolute(x.op), core), np.finfo(x.op.dtype).tiny)
    return peak * sqrt(reduced("add", squared_magnitude(x.op / peak), peak.axes))


def _epsilon_of(cotangent: Op) -> float:
    """That of its dtype, or of a narrower one that it was just cast from."""
    digits = largest_whole(cotangent.dtype)
    while isinstance(cotangent, Broadcast | Rename) or cotangent.kind == "cast":
        cotangent = cotangent.args[0]
        digits = (
            min(digits, largest_whole(cotangent.dtype)) if is_inexact(cotangent.dtype) else digits
        )
    return 2 / digits


class _Turning:
    """The part of a gradient that turns pairs of vectors into each other, in the vectors' basis.

    `sides` has each matrix of vectors that received a cotangent, with that cotangent.
    """

    def __init__(self, call: Call, values: Op, sides: list[tuple[Matrix, Matrix]]) -> None:
        self._call, self._values, self._sides = call, values, sides
        self._epsilon = float(np.finfo(values.dtype).eps)
        self._cotangent_epsilon = max(_epsilon_of(cotangent.op) for _, cotangent in sides)
        self._tolerance = self._cotangent_epsilon ** (1 / 3)  # of a gradient, that may be noise
        self.axis = sides[0][0].columns
        self._rows = self.axis.alias()
        self._down = renamed(values, {self.axis: self._rows})
        self._sources = {x for x in ordered(call.args) if is_inexact(x.dtype)}
        self._sources -= {x for x in self._sources if isinstance(x, Constant) and not x.value.ndim}
        self.sees_values = self._sees_values()

    def _sees_values(self) -> bool:
        """Whether the cotangents may depend on the matrix other than through its vectors."""

        def is_vectors(op: Op) -> bool:
            is_own = isinstance(op, CallResult) and op.call is self._call
            return is_own and len(self._call.output_cores[op.position]) == 2  # type: ignore[attr-defined]

        cotangents = [cotangent.op for _, cotangent in self._sides]
        reached = ordered(cotangents, lambda op: () if is_vectors(op) else op.args)
        return any(op in self._sources or isinstance(op, Parameter) for op in reached)

    def _square(self, x: Matrix) -> Matrix:
        return x.on(self._rows, self.axis)

    def _pairs(self, x: Op) -> Matrix:
        return Matrix(permuted(x, x.axes | [self._rows, self.axis]), self._rows, self.axis)

    def is_used(self, cotangent: Matrix) -> Op:
        """Bool: the vectors whose cotangent is not 0 by construction."""
        mask = support(cotangent.op, self._sources)
        return filled(1, BOOL) if mask is None else _largest(mask, [cotangent.rows])

    def _noise(self) -> Matrix:
        """The rounding error of each pair's numerator: that of a sum of products, at random."""
        terms = []
        for vectors, cotangent in self._sides:
            peak = _largest(absolute(cotangent.op), [cotangent.rows])
            shares = cotangent.like(masked_multiply(cotangent.op, 1 / peak))
            first, second = (x.like(squared_magnitude(x.op)) for x in (vectors, shares))
            squares = self._square(first.T @ second)
            terms.append(squares.like(sqrt(squares.op) * peak))
        total = reduce(add, terms)
        return ((total + total.T) * self._cotangent_epsilon).where("not_equal")

    def over_gaps(self, numerator: Matrix, rest: Op | None) -> Matrix:
        """`numerator[i, j] / (values[j] − values[i])` off the diagonal, and 0 on it.

        `rest` is the cotangents of the values. With the result, they make the gradient's size.
        """
        x, noise = self._square(numerator).where("not_equal"), self._noise()
        gap = self._values - self._down
        size = maximum(absolute(self._values), absolute(self._down))
        if self.sees_values:
            used = reduce(or_, (self.is_used(cotangent) for _, cotangent in self._sides))
            used = permuted(used, used.axes | self.axis)
            matters = used | renamed(used, {self.axis: self._rows})
        else:  # then a numerator of 0 says that the loss does not change as the pair turns
            matters = ~apply("less_equal", absolute(x.op), _ROUNDING * noise.op)
            x = x.like(x.op - StopGradient(where(matters, 0, x.op)))
            noise = noise.like(where(matters, noise.op, 0))
        quotient = x.like(masked_multiply(x.op, 1 / gap))

        is_tied = apply("less_equal", absolute(gap), _ROUNDING * self._epsilon * size)
        tied = self._pairs(where(matters & is_tied, 1.0, 0.0)).where("not_equal")
        spread = noise.op + masked_multiply(absolute(quotient.op), self._epsilon * size)
        doubt = _norm(x.like(masked_multiply(spread, 1 / absolute(gap))))
        is_lost = apply("greater", _largest(tied.op, [x.rows, x.columns]), 0)
        is_lost |= apply("greater", doubt, self._tolerance * self._scale(quotient, rest))

        # Derivatives of this gradient, which forward mode is too, bring cotangents that are new.
        # They go through this term, which is 0, and are NaN if they turn a close pair.
        is_close = apply(
            "less_equal", absolute(gap), self._cotangent_epsilon / self._tolerance * size
        )
        guard = masked_multiply(x.op - StopGradient(x.op), where(is_close, math.nan, 0.0))
        return x.like(
            self.refused(quotient.op + guard, is_lost, "two of them are equal, or nearly")
        )

    def _scale(self, quotient: Matrix, rest: Op | None) -> Op:
        """What counts as a large gradient. Near an optimum, more than the gradient itself."""
        extent = _largest(absolute(self._values), [self.axis])
        if self.sees_values:  # a function such as exp does not grow steeper as they shrink
            extent = maximum(extent, 1)
        scale = reduce(add, (_norm(cotangent) for _, cotangent in self._sides)) / extent + _norm(
            quotient
        )
        return scale if rest is None else scale + _largest(absolute(rest), [self.axis])

    def refused(self, x: Op, is_lost: Op, reason: str) -> Op:
        """`x`, unless the gradient `is_lost`: then the call fails, or without checks `x` is NaN."""
        if not self._call.function.failure:
            return x + where(is_lost, math.nan, 0.0)
        kind = self._call.kind
        values = "eigenvalues" if kind == "eigh" else "singular values"
        problem = f"{kind}: the vectors' gradient cannot be found from these {values}: {reason}"
        remedy = "Use float64, move the values apart, or do without the vectors: expm, cholesky"
        remedy += " and solve are smooth there. With check=False, such a matrix alone gives NaN."
        failure = Failure(np.linalg.LinAlgError, problem, remedy)
        return Require(permuted(x, x.axes | is_lost.axes), ~is_lost, failure)


class _Eigh(Library):
    name = "eigh"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        each_matrix(np.linalg.eigh, inputs, outputs, _is_not_finite(np.tril(inputs[0])))

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        return [_through_eigh(call, factor_of(call, 1), cotangents.get(0), cotangents.get(1))]


class _Hermitian(Library):
    """The matrix and the vectors are each a real part and an imaginary one."""

    name = "hermitian_eigh"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        def factored(re: np.ndarray, im: np.ndarray) -> list[np.ndarray]:
            values, vectors = np.linalg.eigh(re + 1j * im)
            return [values, vectors.real, vectors.imag]

        is_bad = _is_not_finite(np.tril(inputs[0])) | _is_not_finite(np.tril(inputs[1]))
        each_matrix(factored, inputs, outputs, is_bad)

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        vectors = factor_of(call, 1, complex(CallResult(call, 1), CallResult(call, 2)))
        given = None
        if 1 in cotangents or 2 in cotangents:
            given = complex(cotangents.get(1, 0), cotangents.get(2, 0))
        total = _through_eigh(call, vectors, cotangents.get(0), given)
        return [real(total), imag(total)]


def _through_eigh(call: Call, vectors: Matrix, of_values: Op | None, of_vectors: Op | None) -> Op:
    terms = [] if of_values is None else [vectors * of_values]
    if of_vectors is not None:
        cotangent = vectors.like(of_vectors)
        inner = vectors.H @ cotangent
        turning = _Turning(call, CallResult(call, 0), [(vectors, cotangent)])
        terms.append(vectors @ turning.over_gaps(inner - inner.H, of_values) * 0.5)
    return total_of([vectors.like(total_of(terms, vectors)) @ vectors.H], matrix_of(call))


def eigh(a: Matrix, new: Axis, check: bool) -> list[Op]:
    failure = "the matrix is not finite, or its eigenvalues were not found" * check
    core, own = (a.rows, a.columns), (a.rows, new)
    if not is_complex(a.op.dtype):
        return _Eigh.applied([(a.op, core)], [[new], own], failure=failure)
    halves = [(real(a.op), core), (imag(a.op), core)]
    values, *both = _Hermitian.applied(halves, [[new], own, own], failure=failure)
    # With their phases fixed, the vectors are a function of the matrix, which has a derivative.
    vectors = complex(*both)
    place = argmax(squared_magnitude(vectors), over=a.rows)
    largest = Gather(vectors, place, vectors.axes.index(a.rows))
    return [values, vectors * (conj(largest) / absolute(largest))]


class _SVD(Library):
    name = "svd"

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        each_matrix(lambda a: np.linalg.svd(a, False), inputs, outputs, _is_not_finite(inputs[0]))

    def gradients(self, call: Call, cotangents: Cotangents) -> list[Op]:
        """Turning both vectors of a pair alike goes by the gap; turning them apart, by the sum."""
        u, values, v = factor_of(call, 0), CallResult(call, 1), factor_of(call, 2).T
        terms = [(u * cotangents[1]) @ v.T] if 1 in cotangents else []
        sides = {k: (x, x.like(cotangents[k])) for k, x in ((0, u), (2, v)) if k in cotangents}
        if not sides:
            return [total_of(terms, matrix_of(call))]
        turning, axis = _Turning(call, values, list(sides.values())), u.columns
        rows, alike, apart = axis.alias(), [], []
        for position, (own, cotangent) in sides.items():
            inner = (own.T @ cotangent).on(rows, axis)
            alike.append(inner - inner.T)
            apart.append(alike[-1] * (-1 if position else 1))
            is_tall = apply("greater", *(Size(Axes(x), INT32) for x in (own.rows, axis)))
            beyond = masked_multiply(where(is_tall, (cotangent - own @ inner).op, 0), 1 / values)
            is_lost = is_tall & apply("equal", values, 0)
            is_lost &= (
                turning.is_used(cotangent) if turning.sees_values else _is_not_zero(cotangent)
            )
            beyond = turning.refused(beyond, _largest(is_lost, [axis]), "one of them is 0")
            term = own.like(beyond) @ (u if position else v).T
            terms.append(term.T if position else term)
        sums = values + renamed(values, {axis: rows})
        within = Matrix(
            masked_multiply(reduce(add, apart).where("not_equal").op, 1 / sums), rows, axis
        )
        within += turning.over_gaps(reduce(add, alike), cotangents.get(1))
        terms.append((u @ within * 0.5).on(u.rows, axis) @ v.T)
        return [total_of(terms, matrix_of(call))]


def _is_not_zero(cotangent: Matrix) -> Op:
    return _largest(apply("not_equal", cotangent.op, 0), [cotangent.rows])


def svd(a: Matrix, new: Axis, check: bool) -> list[Op]:
    outputs = [(a.rows, new), [new], (new, a.columns)]
    failure = "the matrix is not finite, or its singular values were not found" * check
    return _SVD.applied([(a.op, (a.rows, a.columns))], outputs, failure=failure)
