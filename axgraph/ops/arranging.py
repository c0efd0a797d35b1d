"""Functions that mirror, rotate, divide and resample an axis, and tensors of a simple pattern."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import AxisError, report
from axgraph.graph import Arange, Concatenate, Gather, Op, Rename, Size, Slice, Span
from axgraph.graph.dtypes import FLOAT32, INT32, floating
from axgraph.graph.matching import axes_error, own_axes, own_axis
from axgraph.ir.symbolic import smaller
from axgraph.lengths import ZERO, Length
from axgraph.ops.conversion import Operand, as_op, constant, converted, widened
from axgraph.ops.elementwise import equal, floor, maximum, minimum, where
from axgraph.ops.indexing import as_integers, one_axis
from axgraph.ops.shape import permuted
from axgraph.ops.slicing import slice_start
from axgraph.ops.windows import whole


def part_of(x: Op, axis: Axis, start: Length = ZERO, step: int = 1) -> Op:
    """As many positions as `axis` has, along `x`'s axis of that name."""
    return Slice(x, [Span(axis, start, step) if own == axis else Span(own) for own in x.axes])


def flip(x: Operand, axis: AxesLike) -> Op:
    """`x` in reverse order along `axis`, which may be several."""
    x = as_op(x)
    for own in own_axes("flip", x, axis):
        x = part_of(
            x, own, Length.derive(partial(slice_start, slice(None, None, -1)), own.extent), -1
        )
    return x


def roll(x: Operand, axis: AxisLike, shift: int | Op) -> Op:
    """`x` moved `shift` positions along `axis`. What leaves at one end enters at the other."""
    x = as_op(x)
    axis = own_axis("roll", x, axis)
    if isinstance(shift, Op):
        sources = (Arange(axis) - as_integers(shift)) % Size(Axes(axis), INT32)
        rolled = Gather(x, sources, x.axes.index(axis))
        return permuted(rolled, x.axes | rolled.axes)
    if not isinstance(shift, Integral):
        raise ValueError(report(f"roll: shift must be a whole number or an op, not {shift!r}"))
    cut = Length.derive(partial(roll_start, int(shift)), axis.extent)
    rest = Length.derive(operator.sub, axis.extent, cut)
    parts = part_of(x, axis.with_extent(rest), cut), part_of(x, axis.with_extent(cut))
    return Rename(Concatenate(parts, x.axes.index(axis)), x.axes, "roll")


def roll_start(shift: int, length: int) -> int:
    return length and -shift % length


def split(x: Operand, axis: AxisLike, lengths: Sequence[int]) -> tuple[Op, ...]:
    """Consecutive parts of `x` along `axis`, whose `lengths` must add up to its own."""
    x = as_op(x)
    axis = own_axis("split", x, axis)
    if not isinstance(lengths, Iterable):
        raise ValueError(report(f"split: lengths must be a list of the parts', not {lengths!r}"))
    lengths = [whole("split", "length", n, 0) for n in lengths]

    starts = (
        Length.derive(partial(split_start, axis, lengths, k), axis.extent)
        for k in itertools.accumulate([0, *lengths])
    )
    return tuple(
        part_of(x, axis.with_extent(Length(n)), k) for n, k in zip(lengths, starts, strict=False)
    )


def split_start(axis: Axis, lengths: Sequence[int], position: int, length: int) -> int:
    if length != sum(lengths):
        problem = f"split: the parts {lengths} do not fill axis {axis.label!r}, of {length}"
        raise AxisError(report(problem))
    return position


def resize(x: Operand, lengths: Mapping[Any, int | Axis], method: str = "nearest") -> Op:
    """`x` resampled to `{axis: length}`, by "nearest" or "linear", as PyTorch's `interpolate` does.

    In place of a length, an axis gives its own, which may be fed.
    """
    x = as_op(x)
    if method not in ("nearest", "linear") or not isinstance(lengths, Mapping):
        remedy = 'Write resize(x, {axis: length}, method="nearest") or method="linear".'
        raise ValueError(
            report(f"resize: cannot resize to {lengths!r} by {method!r}", remedy=remedy)
        )
    dtype, x = (x.dtype, x) if method == "nearest" else (floating(x.dtype), widened(x))
    for old, length in zip(own_axes("resize", x, list(lengths)), lengths.values(), strict=True):
        extent = (
            length.extent
            if isinstance(length, Axis)
            else Length(whole("resize", "length", length, 0))
        )
        new, dim = old.with_extent(extent), x.axes.index(old)
        last = Size(Axes(old.resized(partial(resized_length, old), new)), INT32) - 1
        real = FLOAT32 if method == "nearest" else x.dtype
        scale = converted(last + 1, real) / converted(Size(Axes(new), INT32), real)
        if method == "nearest":
            x = Gather(x, minimum(converted(Arange(new) * scale, INT32), last), dim)
            continue
        place = maximum((converted(Arange(new), real) + 0.5) * scale - 0.5, 0)
        before, share = converted(place, INT32), place - floor(place)
        low, high = (Gather(x, minimum(before + k, last), dim) for k in (0, 1))
        x = permuted(where(share, (1 - share) * low + share * high, low), low.axes)
    return converted(x, dtype)


def resized_length(axis: Axis, length: int, wanted: int) -> int:
    if length == 0 and wanted != 0:
        raise AxisError(report(f"resize: axis {axis.label!r} has no element to resample"))
    return length


def eye(i: Axis, j: Axis) -> Op:
    """Float32 ones where the positions along the two axes are equal, and zeros elsewhere."""
    axes = Axes([one_axis("eye", i), one_axis("eye", j)])
    return permuted(equal(Arange(axes[0]), Arange(axes[1])), axes)


def matrix_axes(what: str, x: Op, axes: AxesLike) -> tuple[Axis, Axis]:
    found = own_axes(what, x, axes)
    if len(found) != 2:
        raise axes_error(what, f"{found} is not a pair of axes", [x], "Give (rows, columns).")
    return found[0], found[1]


def shorter(i: Axis, j: Axis) -> Length:
    return i.extent if i.extent is j.extent else Length.derive(smaller, i.extent, j.extent)


def diagonal(x: Operand, axes: AxesLike) -> Op:
    """The elements at equal positions of the axes `(i, j)`. The result keeps `i` and drops `j`."""
    x = as_op(x)
    i, j = matrix_axes("diagonal", x, axes)
    i = i.with_extent(shorter(i, j))
    return Gather(part_of(x, i), Arange(i), x.axes.index(j))


def zeros_like(x: Operand) -> Op:
    """Zeros with the axes and the dtype of `x`."""
    x = as_op(x)
    return constant(0, x.axes, None if x.is_weak else x.dtype)


def ones_like(x: Operand) -> Op:
    """Ones with the axes and the dtype of `x`."""
    x = as_op(x)
    return constant(1, x.axes, None if x.is_weak else x.dtype)
