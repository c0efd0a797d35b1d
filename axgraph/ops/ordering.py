"""Sorting, and what follows from it. NaN counts as the largest number, and −0 as 0."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import AxisError, called_from, report
from axgraph.graph import Gather, Op, Rename, Reshape, Size
from axgraph.graph.dtypes import FLOAT64, INT32, INT64, floating, is_float, promote
from axgraph.graph.matching import axes_error, own_axis
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.lengths import Length
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant,
    converted,
    numeric_array,
    promoted,
    widened,
)
from axgraph.ops.elementwise import apply, floor, isnan, masked_multiply, minimum, where
from axgraph.ops.library import Library
from axgraph.ops.reductions import split_axes
from axgraph.ops.shape import permuted, renamed
from axgraph.ops.special import isfinite
from axgraph.ops.windows import whole

_MOST_POSITIONS = 2**31 - 1


class _Ranking(Library):
    """The first positions of a stable sort, as many as the output has. `flag` is "descending"."""

    name = "argsort"

    def evaluate(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        (x,), (out,) = inputs, outputs
        order = np.argsort(x[..., ::-1] if self.flag else x, kind="stable")
        out[...] = (x.shape[-1] - 1 - order[..., ::-1] if self.flag else order)[
            ..., : out.shape[-1]
        ]


class _Search(Library):
    name = "searchsorted"

    def evaluate(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        (ordered, values), (out,) = inputs, outputs
        for at in np.ndindex(ordered.shape[:-1]):
            out[at] = np.searchsorted(ordered[at], values[at])


def _keys(x: Op) -> Op:
    """In the same order as `x`, but of 32 or 64 bits, and signed."""
    if x.dtype == np.uint64:
        return converted(apply("xor", x, 2**63), INT64)
    return widened(x) if is_float(x.dtype) else converted(x, promote(x.dtype, INT32))


def counted(what: str, axis: Axis, length: int, wanted: int) -> int:
    if length > _MOST_POSITIONS or wanted > length:
        limit = f"fewer than k={wanted}" if length <= _MOST_POSITIONS else "more than int32 counts"
        raise AxisError(report(f"{what}: axis {axis.label!r} has {length} positions, {limit}"))
    return wanted


def _first(what: str, axis: Axis, k: Length | None = None) -> Axis:
    return axis.with_extent(
        Length.derive(partial(counted, what, axis), axis.extent, k or axis.extent)
    )


def ranking(what: str, x: Op, axis: Axis, descending: bool, k: Length | None = None) -> Op:
    """The positions of the first `k` in order; by default of all."""
    first = _first(what, axis, k)
    (indices,) = _Ranking.applied([(_keys(x), [axis])], [[first]], INT32, bool(descending))
    kept = axis if k is None else axis.with_extent(k)
    return Rename(indices, Axes([kept if each == axis else each for each in x.axes]), what)


def argsort(x: Operand, axis: AxisLike, descending: bool = False) -> Op:
    """The int32 positions that sort `x` along `axis`. Equal elements keep their order."""
    x = as_op(x)
    return ranking("argsort", x, own_axis("argsort", x, axis), descending)


def sort(x: Operand, axis: AxisLike, descending: bool = False) -> Op:
    """`x` in order along `axis`. NaN is the largest."""
    x = operand(as_op(x))
    axis = own_axis("sort", x, axis)
    return Gather(x, ranking("sort", x, axis, descending), x.axes.index(axis))


def top_k(x: Operand, axis: AxisLike, k: int) -> tuple[Op, Op]:
    """The `k` largest elements along `axis`, largest first, and their positions. See `argsort`."""
    x = operand(as_op(x))
    axis = own_axis("top_k", x, axis)
    indices = ranking("top_k", x, axis, True, Length(whole("top_k", "k", k, 0)))
    return Gather(x, indices, x.axes.index(axis)), indices


def searchsorted(ordered: Operand, values: Operand, axis: AxisLike) -> Op:
    """For each of `values`, how many elements of `ordered` along `axis` lie below it, in int32.

    `ordered` must ascend. The result has the axes of `values`, then the others of `ordered`.
    """
    what, ordered = "searchsorted", as_op(ordered)
    axis, dtype = own_axis(what, ordered, axis), common_dtype((ordered, values), widen=True)
    values = promoted(values, dtype) if isinstance(values, Op) else constant(values, dtype=dtype)
    if at := called_from(__name__):
        check_flags(what, [ordered, values], at)
    along = _first(what, axis).alias()
    ordered = renamed(_keys(promoted(ordered, dtype)), {axis: along})
    own = values.axes - ordered.axes
    (found,) = _Search.applied([(ordered, [along]), (_keys(values), own)], [own], INT32)
    return permuted(found, values.axes | found.axes)


def quantile(x: Operand, q: Operand, over: AxesLike = None) -> Op:
    """The quantiles `q`, from 0 to 1, along the axes `over`, interpolated linearly.

    The axes of `q` come first. A NaN among the elements gives NaN. `over` is as for `sum`.
    """
    x = operand(as_op(x))
    over, kept = split_axes("quantile", x, over, None)
    if not isinstance(q, Op) and not ((numeric_array(q) >= 0) & (numeric_array(q) <= 1)).all():
        raise ValueError(report(f"quantile: q must be from 0 to 1, not {q!r}"))
    q = promoted(as_op(q), FLOAT64)
    if clash := q.axes & over:
        raise axes_error("quantile", f"q has the reduced axes {clash}", [x, q], "Rename them.")
    line = over.flatten(force=True).alias()
    ordered = sort(Reshape(permuted(widened(x), kept + over), kept + line), line)
    last = Size(Axes(line), INT32) - 1
    place = q * last
    before, share = converted(place, INT32), converted(place - floor(place), ordered.dtype)
    low, high, top = (
        Gather(ordered, k, len(kept)) for k in (before, minimum(before + 1, last), last)
    )
    between = masked_multiply(1 - share, low) + masked_multiply(share, high)  # infinities may be
    value = where(isfinite(high - low), low + share * (high - low), between)
    is_known = (last >= 0) & (q >= 0) & (q <= 1) & ~isnan(top)
    value = where(is_known, value, np.nan)
    return converted(permuted(value, q.axes | kept), floating(x.dtype))


def median(x: Operand, over: AxesLike = None) -> Op:
    """The `quantile` 0.5: of an even number of elements, the mean of the middle two."""
    return quantile(x, 0.5, over)
