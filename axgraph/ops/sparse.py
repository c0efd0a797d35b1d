"""`sparse`: a SciPy sparse matrix as a factor of `dot`.

Rows of about equal length are padded to one length. Each such group is then a gather and a sum,
which fuse into a kernel that threads share and that writes each result once. The gradient is the
same for the transposed matrix.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from axgraph.axes import Axes, AxesLike, Axis, listed
from axgraph.errors import IncompatibleAxesError, report
from axgraph.graph import Concatenate, CustomGradient, Gather, Op, Rename
from axgraph.graph.dtypes import (
    INT32,
    INT64,
    complex_dtype,
    floating,
    is_complex,
    promote,
    working,
)
from axgraph.graph.matching import axes_error, own_axes, own_axis, tied
from axgraph.graph.op import operand
from axgraph.ops.complex import bilinear, parts
from axgraph.ops.conversion import (
    Operand,
    as_op,
    constant,
    converted,
    filled,
    numeric_array,
    promoted,
)
from axgraph.ops.elementwise import masked_multiply, where
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted, relabelled, renamed
from axgraph.support.pickling import Portable

_MOST_PADDING = 0.03  # of a group's entries
_SMALL_GROUP = 0.002  # of all entries; a group may have so much more padding


class _Pattern:
    """Entry `k` lies in row `rows[k]` and column `columns[k]` of a matrix of `shape`."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape

    @cached_property
    def transposed(self) -> _Pattern:
        other = _Pattern(self.columns, self.rows, self.shape[::-1])
        other.transposed = self
        return other

    @cached_property
    def groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Some rows, and a table of the entries of each, which −1 pads."""
        lengths = np.bincount(self.rows, minlength=self.shape[0])
        by_row, starts = np.argsort(self.rows, kind="stable"), np.cumsum(lengths) - lengths
        found = []
        for rows in _similar(lengths):
            places = np.arange(max(lengths[rows].max(), 1))
            table = by_row[np.minimum(starts[rows, None] + places, len(by_row) - 1)]
            found.append((rows, np.where(places < lengths[rows, None], table, -1)))
        return found


def _similar(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The rows in groups, the longest first. Those of one length stay together."""
    rows, spare = np.argsort(-lengths, kind="stable"), _SMALL_GROUP * lengths.sum()
    while len(rows):
        entries = np.cumsum(lengths[rows])
        padding = lengths[rows[0]] * np.arange(1, len(rows) + 1) - entries
        is_last = np.diff(lengths[rows], append=-1) != 0
        count = np.flatnonzero(is_last & (padding <= _MOST_PADDING * entries + spare))[-1] + 1
        yield np.sort(rows[:count])
        rows = rows[count:]


def _indices(array: np.ndarray, axes: AxesLike) -> Op:
    return constant(array, axes, INT32 if array.max(initial=0) < 2**31 else INT64)


class Sparse:
    """What `ng.sparse` gives: a matrix on two `axes`, which only `ng.dot` takes."""

    def __init__(self, pattern: _Pattern, axes: Axes, values: Op | np.ndarray) -> None:
        self._pattern, self.axes, self._values = pattern, axes, values

    def __repr__(self) -> str:
        return f"<sparse {self.axes} with {len(self._pattern.rows)} entries, for ng.dot>"

    def _times(self, x: Operand, over: AxesLike, comes_first: bool) -> Op:
        if isinstance(x, Sparse):
            raise ValueError(report("dot: only one factor may be sparse", remedy="Use SciPy's @."))
        x, shape = operand(as_op(x)), filled(0, INT32, self.axes)
        summed = self.axes & x.axes if over is None else own_axes("dot", shape, over)
        if len(summed) != 1 or len(self.axes & x.axes) != 1:
            problem = f"the other factor must have just one of the sparse matrix's axes {self.axes}"
            raise axes_error("dot", problem, [x], "Rename or reduce its axes.")
        own, (new,) = own_axis("dot", x, summed[0]), self.axes - summed
        x = relabelled("dot", x, [summed[0] if axis == own else axis for axis in x.axes])
        values, dtype = self._values, floating(x.dtype)
        entries: list[Any]
        if isinstance(values, Op):
            dtype = floating(promote(values.dtype, x.dtype))
            entries = parts(promoted(values, working(dtype)))
        elif is_complex(values.dtype):
            dtype, entries = complex_dtype(dtype), [values.real, values.imag]
        else:
            entries = [values]
        pattern = self._pattern if summed[0] == self.axes[1] else self._pattern.transposed
        product = partial(_product, pattern, along=summed[0], new=new)
        y = bilinear(product, entries, parts(promoted(x, working(dtype))))
        rest = x.axes - summed
        return converted(permuted(y, (new + rest if comes_first else rest + new) | y.axes), dtype)


def _product(pattern: _Pattern, values: Op | np.ndarray, x: Op, along: Axis, new: Axis) -> Op:
    """`values`, if they are an op, have the entries along their last axis."""
    others = (x.axes - along) | (values.axes[:-1] if isinstance(values, Op) else Axes())
    if not len(pattern.rows):
        return filled(0, x.dtype, new + others)
    sums, line = [], Axis()
    for rows, table in pattern.groups:
        own = Axes([Axis(len(rows)), Axis(table.shape[1])])
        # Padding repeats a row's first column, which is in cache, and which its zero hides.
        columns = pattern.columns[np.where(table < 0, table[:, :1], table)]
        if isinstance(values, Op):
            factors: Op = Gather(values, _indices(table.clip(0), own), len(values.axes) - 1)
            factors = where(constant(table >= 0, own, bool), factors, 0)
        else:
            factors = constant(np.where(table < 0, 0, values[table]), own, x.dtype)
        taken = Gather(x, _indices(columns, own), x.axes.index(along))
        terms = masked_multiply(factors, taken) if table.min() < 0 else factors * taken
        part = reduced("add", terms, own[:1] + others)
        sums.append(renamed(part, {own[0]: line.with_extent(own[0].extent)}))
    y = sums[0]
    if sums[1:]:
        places = np.argsort(np.concatenate([rows for rows, _ in pattern.groups]))
        y = Gather(Concatenate(sums, 0), _indices(places, [Axis(len(places))]), 0)
    inputs = [x, values] if isinstance(values, Op) else [x]
    rule = _Gradients(pattern, None if isinstance(values, Op) else values, along, new)
    return CustomGradient(Rename(y, new + others), inputs, rule, "sparse_dot")


class _Gradients(Portable):
    def __init__(self, pattern: _Pattern, fixed: np.ndarray | None, along: Axis, new: Axis) -> None:
        self.pattern, self.fixed, self.along, self.new = pattern, fixed, along, new

    def __call__(self, op: Any, cotangent: Op) -> list[Op]:
        x, pattern = op.inputs[0], self.pattern
        values = op.inputs[1] if self.fixed is None else self.fixed
        found = [_product(pattern.transposed, values, cotangent, self.new, self.along)]
        if isinstance(values, Op):
            ends = (cotangent, pattern.rows, self.new), (x, pattern.columns, self.along)
            taken = (Gather(z, _indices(k, values.axes[-1:]), z.axes.index(a)) for z, k, a in ends)
            found.append(masked_multiply(*taken))
        return found


def sparse(matrix: Any, axes: AxesLike, values: Op | None = None) -> Sparse:
    """A SciPy sparse matrix on the axes `(i, j)`, as a factor of `dot`.

    Its entries are copied, and take the other factor's dtype. `values` replaces them by an op,
    whose last axis has them in the order of `matrix.tocsr().data`, and which gets a gradient.
    """
    if not hasattr(matrix, "tocsr") or len(matrix.shape) != 2:
        remedy = "Make one with scipy.sparse.csr_array; a dense one needs only ng.constant."
        raise ValueError(report(f"sparse: {type(matrix)} is no sparse matrix", remedy=remedy))
    csr = matrix.tocsr()
    axes = Axes([Axis(name=x) if isinstance(x, str) else x for x in listed(axes)])
    fits = (axis.length in (None, n) for axis, n in zip(axes, csr.shape, strict=False))
    if len(axes) != 2 or not all(fits):
        problem = f"sparse: a matrix of shape {csr.shape} does not fit the axes {axes}"
        raise IncompatibleAxesError(report(problem))
    axes = Axes([a.with_extent(Axis(n).extent) for a, n in zip(axes, csr.shape, strict=True)])
    rows = np.repeat(np.arange(csr.shape[0]), np.diff(csr.indptr))
    pattern = _Pattern(rows, np.array(csr.indices[: len(rows)]), csr.shape)
    if values is None:
        return Sparse(pattern, axes, numeric_array(csr.data[: len(rows)]).copy())
    values = operand(as_op(values))
    if not values.axes or values.axes[:-1] & axes:
        problem = "values needs a last axis for the entries, and no other of the matrix's axes"
        raise axes_error("sparse", problem, [values], "")
    entries = Axis(len(rows))
    tied("sparse", [(values.axes[-1], entries)], [values])
    return Sparse(pattern, axes, relabelled("sparse", values, values.axes[:-1] + entries))
