"""Functions that cut tensors, pad them and join them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import AxisError, AxisIndexError, called_from, report
from axgraph.graph import Arange, Broadcast, Concatenate, Gather, Op, Pad, Size, Slice, Span
from axgraph.graph.dtypes import INT32
from axgraph.graph.matching import axes_error, own_axes, own_axis
from axgraph.graph.roles import check_flags
from axgraph.lengths import Length
from axgraph.ops.conversion import Operand, as_op, as_ops, common_dtype, promoted
from axgraph.ops.elementwise import clip
from axgraph.ops.shape import inserted, permuted, relabelled

_EVERYTHING = slice(None)


def tensor_slice(x: Operand, slices: Any, axes: AxesLike = None) -> Op:
    """`x[slices]`: integers, which drop their axis, and slices, in order or in a dict by axis.

    Entries left out, or covered by `...`, keep their whole axis. A sliced axis keeps its name.
    `axes` relabels the result.
    """
    x = as_op(x)
    entries = _entries(x, slices)
    result = Slice(x, [_span(axis, entry) for axis, entry in zip(x.axes, entries, strict=True)])
    return result if axes is None else relabelled("tensor_slice", result, axes)


def _entries(x: Op, slices: Any) -> list[Any]:
    """One entry for each of `x`'s axes."""
    if isinstance(slices, Mapping):
        return by_axis("slice", x, slices, _EVERYTHING)
    entries = list(slices) if isinstance(slices, list | tuple) else [slices]
    gap = next((k for k, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    spare = len(x.axes) - len(before) - len(after)
    if spare < 0:
        problem = f"{len(before) + len(after)} indices were given for {len(x.axes)} axes"
        raise axes_error("slice", problem, [x], "Give at most one for each axis.")
    return [*before, *[_EVERYTHING] * spare, *after]


def index(x: Op, item: Any) -> Op:
    """The `[]` operator. A list is refused, since NumPy would read it as positions to gather."""
    if isinstance(item, list):
        raise _not_an_index(item)
    return tensor_slice(x, item)


def by_axis(what: str, x: Op, entries: Mapping[Any, Any], default: Any) -> list[Any]:
    """For each of `x`'s axes, its entry in a dict keyed by axes or names."""
    chosen = dict(zip(own_axes(what, x, list(entries)), entries.values(), strict=True))
    return [chosen.get(axis, default) for axis in x.axes]


def _span(axis: Axis, entry: Any) -> Span:
    if isinstance(entry, Integral) and not isinstance(entry, bool):
        return Span(None, Length.derive(partial(position_within, axis, int(entry)), axis.extent))
    if not isinstance(entry, slice):
        raise _not_an_index(entry)
    try:
        step = range(0)[entry].step
    except (TypeError, ValueError):
        raise _not_an_index(entry) from None
    if entry == _EVERYTHING:
        return Span(axis)
    start = Length.derive(partial(slice_start, entry), axis.extent)
    return Span(axis.resized(partial(slice_length, entry)), start, step)


def slice_start(entry: slice, length: int) -> int:
    first, _ = _ends(entry, length)
    return first if slice_length(entry, length) else 0


def slice_length(entry: slice, length: int) -> int:
    first, end = _ends(entry, length)
    return max(-((first - end) // operator.index(entry.step or 1)), 0)


def _ends(entry: slice, length: int) -> tuple[int, int]:
    """As `entry.indices(length)` begins, for a length that may be symbolic."""
    low, high = (0, length) if (entry.step or 1) > 0 else (-1, length - 1)

    def clamped(index: Any, default: int) -> int:
        if index is None:
            return default
        index = operator.index(index)
        return max(index + length, low) if index < 0 else min(index, high)

    first, end = (low, high) if (entry.step or 1) > 0 else (high, low)
    return clamped(entry.start, first), clamped(entry.stop, end)


def position_within(axis: Axis, position: int, length: int) -> int:
    if not -length <= position < length:
        problem = f"slice: index {position} is outside axis {axis.label!r} of length {length}"
        raise AxisIndexError(report(problem))
    return position + length if position < 0 else position


def _not_an_index(entry: Any) -> ValueError:
    remedy = "Use integers, and slices of them with a step other than 0; ng.take looks up a tensor."
    return ValueError(report(f"slice: {entry!r} is not an index", remedy=remedy))


def slice_along_axis(x: Operand, axis: AxisLike, idx: int) -> Op:
    """`x` at position `idx` of `axis`, which is dropped."""
    x = as_op(x)
    return tensor_slice(x, {own_axis("slice_along_axis", x, axis): idx})


def pad(
    x: Operand,
    paddings: Sequence[Any] | Mapping[Any, Any],
    axes: AxesLike = None,
    *,
    mode: str = "zeros",
) -> Op:
    """`x` amid zeros. For each axis, in order or in a dict, give a count or `(before, after)`.

    In place of "zeros", `mode` may be "wrap", "reflect" or "edge", as for `np.pad`. A padded axis
    keeps its name. `axes` relabels the result.
    """
    x = as_op(x)
    if isinstance(paddings, Mapping):
        paddings = by_axis("pad", x, paddings, 0)
    if not isinstance(paddings, Iterable) or len(paddings) != len(x.axes):
        problem = f"{paddings!r} is not one padding for each of {len(x.axes)} axes"
        raise axes_error("pad", problem, [x], "Give 0 for an axis to leave as it is.")
    widths = {axis: width_pair("pad", p) for axis, p in zip(x.axes, paddings, strict=True)}
    result = padded(x, widths) if mode == "zeros" else continued("pad", x, _extents(widths), mode)
    return result if axes is None else relabelled("pad", result, axes)


def width_pair(what: str, padding: Any) -> tuple[int, int]:
    """`(before, after)` from such a pair, or from one count for both sides."""
    try:
        sides = padding if isinstance(padding, Iterable) else (padding, padding)
        before, after = map(operator.index, sides)
    except (TypeError, ValueError):
        before = after = -1
    if before < 0 or after < 0:
        remedy = "Give a whole number from 0 up, or a pair (before, after) of them."
        raise ValueError(report(f"{what}: {padding!r} is not a padding", remedy=remedy))
    return before, after


def padded(x: Op, widths: Mapping[Axis, tuple[int, int]], fill: float = 0) -> Op:
    """`x` with `(before, after)` positions of `fill` along some of its axes."""
    return padded_by(x, _extents(widths), fill)


def _extents(widths: Mapping[Axis, tuple[int, int]]) -> dict[Axis, tuple[Length, Length]]:
    return {axis: (Length(w[0]), Length(w[1])) for axis, w in widths.items() if any(w)}


def continued(what: str, x: Op, widths: Mapping[Axis, tuple[Length, Length]], mode: str) -> Op:
    """`padded_by`, with elements of `x` itself."""
    if mode not in ("wrap", "reflect", "edge"):
        remedy = 'Give "zeros", "wrap", "reflect" or "edge".'
        raise ValueError(report(f"{what}: there is no padding mode {mode!r}", remedy=remedy))
    for axis, (before, after) in widths.items():
        longer = Length.derive(partial(continued_length, what, axis), axis.extent, before, after)
        last = Size(Axes(axis), INT32) - 1
        source = Arange(axis.with_extent(longer)) - Size(Axes(axis.with_extent(before)), INT32)
        if mode == "reflect":
            source = last - abs(source % (2 * last) - last)
        else:
            source = source % (last + 1) if mode == "wrap" else clip(source, 0, last)
        x = Gather(x, source, x.axes.index(axis))
    return x


def continued_length(what: str, axis: Axis, length: int, before: int, after: int) -> int:
    if length == 0:
        raise AxisError(report(f"{what}: axis {axis.label!r} has no element to pad with"))
    return before + length + after


def padded_by(x: Op, widths: Mapping[Axis, tuple[Length, Length]], fill: float = 0) -> Op:
    """`padded`, for widths that may depend on unset lengths."""
    if not widths:
        return x
    spans = [Span(axis, widths[axis][0]) if axis in widths else Span(axis) for axis in x.axes]
    axes = [
        axis.with_extent(Length.derive(lambda *n: sum(n), axis.extent, *widths[axis]))
        if axis in widths
        else axis
        for axis in x.axes
    ]
    return Pad(x, spans, Axes(axes), fill)


def _alike(what: str, x_list: Iterable[Operand]) -> list[Op]:
    """The tensors in one dtype, each with its axes in the first one's order."""
    parts = as_ops(x_list)
    if not parts:
        raise ValueError(report(f"{what}: there are no tensors to join"))
    first, dtype = parts[0], common_dtype(parts)
    for part in parts:
        if part.axes != first.axes and not part.axes.is_equal_set(first.axes):
            remedy = "Give every tensor the same axes, with ng.broadcast or ng.rename."
            raise axes_error(what, "the tensors have different axes", [first, part], remedy)
        if part.axes is not first.axes and (at := called_from(__name__)):
            check_flags(what, [first, part], at)
    return [permuted(promoted(p, dtype), own_axes(what, p, first.axes)) for p in parts]


def concat_along_axis(x_list: Iterable[Operand], axis: AxisLike) -> Op:
    """The tensors end to end along `axis`, where their lengths may differ, in the first's order."""
    parts = _alike("concat_along_axis", x_list)
    dim = parts[0].axes.index(own_axis("concat_along_axis", parts[0], axis))
    return Concatenate(parts, dim)


def stack(x_list: Iterable[Operand], axis: Axis, pos: int = 0) -> Op:
    """The tensors side by side along a new `axis`, as long as the list, at position `pos`."""
    parts = _alike("stack", x_list)
    axes = inserted("stack", parts[0], axis, pos)
    if axis.length not in (None, len(parts)):
        problem = (
            f"axis {axis.label!r} has length {axis.length}, but there are {len(parts)} tensors"
        )
        raise axes_error("stack", problem, [], "Give an axis as long as the list.")
    single = axis.with_extent(Length(1))
    layers = [Broadcast(part, inserted("stack", part, single, pos)) for part in parts]
    return relabelled("stack", Concatenate(layers, axes.index(axis)), axes)
