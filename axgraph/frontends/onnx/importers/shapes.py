"""Operators that only move elements about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import (
    axis_at,
    common_shape,
    cut,
    expanded,
    joined,
    new_axes,
    new_axis,
    on,
    place,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
    transposed,
)
from axgraph.ops.slicing import padded_by

Integers = Op | Sequence[int]
"""An input, or the attribute that it replaced."""


@importer("Identity")
def identity(x: Any) -> Any:
    return x


@importer("Shape")
def shape(x: Op, *, start: int = 0, end: int | None = None) -> Op:
    return known.from_sizes(shape_of(x)[start:end])


@importer("Size")
def size(x: Op) -> Op:
    return known.from_sizes(dims.product(shape_of(x)))


@importer("Reshape")
def reshape(x: Op, shape: Integers, *, allowzero: int = 0) -> Op:
    before = shape_of(x)

    def resolved(given: Op) -> Op:
        """The same rules, for a call to follow."""
        (place,) = given.axes
        if not allowzero:
            old = [*before, *[0] * (place.length or 0)][: place.length]
            given = ng.where(given, given, on(known.from_sizes(old), [place]))
        others = ng.prod(ng.where(given < 0, 1, given), place)
        return ng.where(
            ng.equal(given, -1), scalar(dims.product(before)) // ng.maximum(others, 1), given
        )

    after = known.sizes(known.measured(shape, resolved) if isinstance(shape, Op) else shape)
    if not allowzero:
        after = [before[k] if n == 0 else n for k, n in enumerate(after)]
    if -1 in after:
        k = after.index(-1)
        after[k] = dims.quotient(dims.product(before), dims.product(after[:k] + after[k + 1 :]))
    return reshaped(x, after)


@importer("Flatten")
def flatten(x: Op, *, axis: int = 1) -> Op:
    sizes = shape_of(x)
    return reshaped(x, [dims.product(sizes[:axis]), dims.product(sizes[axis:])])


@importer("Squeeze")
def squeeze(x: Op, axes: Integers | None = None) -> Op:
    if axes is None:
        dropped = [axis for axis in x.axes if dims.fixed(size_of(axis)) == 1]
    else:
        dropped = [axis_at(x, dim) for dim in known.integers(axes)]
    return reshaped(x, [size_of(axis) for axis in x.axes - dropped])


@importer("Unsqueeze")
def unsqueeze(x: Op, axes: Integers) -> Op:
    new, result = known.integers(axes), list(x.axes)
    for dim in sorted(place(dim, len(x.axes) + len(new)) for dim in new):
        result.insert(dim, Axis(1))
    return ng.broadcast(x, result)


@importer("Transpose")
def transpose(x: Op, *, perm: Sequence[int] | None = None) -> Op:
    return transposed(x, range(len(x.axes))[::-1] if perm is None else perm)


@importer("Expand")
def expand(x: Op, shape: Op) -> Op:
    own, count = shape_of(x), shape.axes.size or 0
    beside = [*[1] * count, *own][len(own) :]

    def stretched(given: Op) -> Op:
        """A measured length never stretches, so a 1 must give way before that."""
        return ng.where(ng.equal(given, 1), on(known.from_sizes(beside), given.axes), given)

    return expanded(x, new_axes(common_shape(own, known.sizes(known.measured(shape, stretched)))))


@importer("Tile", since=6)
def tile(x: Op, repeats: Op) -> Op:
    counts = known.counts(repeats)
    if len(counts) != len(x.axes):
        raise ValueError(f"it has {len(counts)} repeats for {len(x.axes)} dimensions")
    pairs = list(zip(new_axes(counts), x.axes, strict=True))
    copies = ng.broadcast(x, [axis for pair in pairs for axis in pair])
    return reshaped(copies, [size_of(count) * size_of(axis) for count, axis in pairs])


@importer("Concat")
def concat(*parts: Op, axis: int) -> Op:
    return joined(parts, axis)


def pieces(x: Op, axis: int, counts: Sequence[Size]) -> tuple[Op, ...]:
    """`x` cut into consecutive parts of these lengths."""
    total, length = sum(counts), size_of(axis_at(x, axis))
    if total != length and dims.fixed(total) != dims.fixed(length):
        raise ValueError(f"parts of lengths {list(counts)} do not make up {length}")
    return tuple(cut(x, axis, sum(counts[:k]), count) for k, count in enumerate(counts))


@importer("Split")
def split(
    x: Op, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Op, ...]:
    if split is not None:
        return pieces(x, axis, known.sizes(split))
    length, parts = size_of(axis_at(x, axis)), num_outputs or outputs
    each = dims.quotient(length + parts - 1, parts)
    return pieces(x, axis, [*[each] * (parts - 1), length - each * (parts - 1)])


@importer("Slice")
def slice_(
    x: Op, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Op | None = None
) -> Op:
    first, last = known.offsets(starts), known.offsets(ends)
    listed = range(len(first)) if axes is None else known.integers(axes)
    strides = [1] * len(first) if steps is None else known.integers(steps)
    for dim, start, end, step in zip(listed, first, last, strides, strict=True):
        length = size_of(axis_at(x, dim))
        if step < 0:  # unlike Python, ONNX moves a start that lies before the front to 0
            start = dims.either(dims.less(start + length, 0), 0, start)
        x = cut(x, dim, *dims.sliced(length, start, end, step), step)
    return x


def _reflected(position: Op, length: Size) -> Op:
    period = scalar(dims.larger(2 * (length - 1), 1))
    turned = position % period
    return ng.minimum(turned, period - turned)


_SOURCES = {
    "constant": None,
    "edge": lambda position, length: ng.clip(position, 0, scalar(length - 1)),
    "reflect": _reflected,
    "wrap": lambda position, length: position % scalar(length),
}


@importer("Pad", since=2)
def pad(
    x: Op,
    pads: Integers,
    value: Op | float | None = None,
    axes: Op | None = None,
    *,
    mode: str = "constant",
) -> Op:
    source, widths = chosen("mode", mode, _SOURCES), known.offsets(pads)
    listed = range(len(x.axes)) if axes is None else known.integers(axes)
    half = len(widths) // 2
    for dim, *sides in zip(listed, widths[:half], widths[half:], strict=True):
        front, back = (dims.larger(-side, 0) for side in sides)
        before, after = (dims.larger(side, 0) for side in sides)
        if source is None:
            x = _amid(x, axis_at(x, dim), before, after, value)
        length = size_of(axis_at(x, dim)) - front - back
        x = cut(x, dim, front, length)
        if source is not None and (before, after) != (0, 0):
            position = positions(new_axis(before + length + after)) - scalar(before)
            x = ng.take(x, source(position, length), axis_at(x, dim))
    return x


def _amid(x: Op, axis: Axis, before: Size, after: Size, value: Op | float | None) -> Op:
    if (before, after) == (0, 0):
        return x
    widths = {axis: (dims.extent(before), dims.extent(after))}
    if isinstance(value, graph.Constant):
        value = known.array(value).item()
    if not isinstance(value, Op):
        return padded_by(x, widths, value or 0)
    inside = padded_by(ng.constant(1, Axes(axis)), widths)
    return ng.where(inside, padded_by(x, widths), reshaped(value, []))


@importer("DepthToSpace")
def depth_to_space(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    (n, c, h, w), b = shape_of(x), blocksize
    depth = c // (b * b)
    ways = {"DCR": ([b, b, depth], [0, 3, 4, 1, 5, 2]), "CRD": ([depth, b, b], [0, 1, 4, 2, 5, 3])}
    channels, order = chosen("mode", mode, ways)
    return reshaped(transposed(reshaped(x, [n, *channels, h, w]), order), [n, depth, h * b, w * b])


@importer("SpaceToDepth")
def space_to_depth(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    (n, c, h, w), b = shape_of(x), blocksize
    order = chosen("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    blocks = transposed(reshaped(x, [n, c, h // b, b, w // b, b]), order)
    return reshaped(blocks, [n, c * b * b, h // b, w // b])


@importer("Trilu")
def triangle(x: Op, k: Op | None = None, *, upper: int = 1) -> Op:
    above = positions(axis_at(x, -1)) - positions(axis_at(x, -2))
    offset = 0 if k is None else reshaped(k, [])
    return ng.where(above >= offset if upper else above <= offset, x, ng.constant(0, dtype=x.dtype))
