"""An op with its dimensions by position, which broadcast as NumPy's do.

Inside an imported graph the names of axes mean nothing. Whatever combines two tensors first gives
them common axes, with the functions here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Dim, Size
from axgraph.frontends.positional.formulas import checked_start, expression
from axgraph.graph.dtypes import INT64
from axgraph.lengths import Length


def size_of(axis: Axis) -> Size:
    return expression(axis.extent)


def shape_of(x: Op) -> list[Size]:
    return [size_of(axis) for axis in x.axes]


def new_axis(size: Size) -> Axis:
    return Axis().with_extent(size.extent) if isinstance(size, Dim) else Axis(size)


def new_axes(shape: Iterable[Size]) -> Axes:
    return Axes([new_axis(size) for size in shape])


def scalar(size: Size, dtype: np.dtype = INT64) -> Op:
    if isinstance(size, Dim):
        return graph.Size(Axes(new_axis(size)), dtype)
    return ng.constant(size, dtype=dtype)


def positions(axis: Axis) -> Op:
    """0, 1, … in int64."""
    return ng.cast(ng.arange(axis), INT64)


def place(dim: int, rank: int) -> int:
    """A dimension's position, counted from the front."""
    if not -rank <= dim < rank:
        raise ValueError(f"there is no dimension {dim} among {rank}")
    return dim % rank


def axis_at(x: Op, dim: int) -> Axis:
    return x.axes[place(dim, len(x.axes))]


def on(x: Op, axes: Iterable[Axis]) -> Op:
    """`x` under `axes`, position by position."""
    axes = Axes(axes)
    if len(axes) != len(x.axes):
        raise ValueError(f"a tensor has {len(x.axes)} dimensions where {len(axes)} are needed")
    return x if axes == x.axes else graph.Rename(x, axes)


def apart(x: Op) -> Op:
    """`x` under axes that no other tensor has."""
    return on(x, [axis.alias() for axis in x.axes])


def reshaped(x: Op, shape: Sequence[Size]) -> Op:
    while isinstance(x, graph.Reshape):
        x = x.args[0]
    before = shape_of(x)
    if before == list(shape):
        return x
    total, wanted = dims.product(before), dims.product(tuple(shape))
    if isinstance(total, int) and isinstance(wanted, int) and total != wanted:
        raise ValueError(f"a tensor of shape {before} cannot be reshaped to {list(shape)}")
    return graph.Reshape(x, new_axes(shape))


def transposed(x: Op, order: Iterable[int]) -> Op:
    return ng.axes_with_order(x, [axis_at(x, dim) for dim in order])


def moved(x: Op, source: int, target: int) -> Op:
    """`x` with one dimension moved to another position."""
    order = list(range(len(x.axes)))
    order.insert(place(target, len(order)), order.pop(place(source, len(order))))
    return transposed(x, order)


def cut(x: Op, dim: int, start: Size, count: Size, step: int = 1) -> Op:
    """`count` positions of a dimension. They must lie within it."""
    axis = axis_at(x, dim)
    if (start, count, step) == (0, size_of(axis), 1):
        return x
    first = start_within(axis, start, start + (count - 1) * max(step, 0), count)
    span = graph.Span(new_axis(count), first, step)
    return graph.Slice(x, [span if own == axis else graph.Span(own) for own in x.axes])


def start_within(axis: Axis, start: Size, last: Size, count: Size = 1) -> Length:
    """`start` as a length. If the feed decides whether `last` is within, each call checks."""
    if dims.less(last, size_of(axis)) == 1 or count == 0:
        return dims.extent(start)
    sizes = start, last + 1, count, size_of(axis)
    return Length.derive(checked_start, *map(dims.extent, sizes))


def joined(parts: Sequence[Op], dim: int) -> Op:
    first = parts[0]
    along = axis_at(first, dim)
    alike = [
        on(
            part,
            [a.with_extent(axis_at(part, dim).extent) if a == along else a for a in first.axes],
        )
        for part in parts
    ]
    return ng.concat_along_axis(alike, along) if len(parts) > 1 else first


def with_ones(y: Op, axes: Axes) -> Op:
    """`y`, with a dimension of length 1 for each of `axes` that it has lost."""
    return ng.broadcast(y, [axis if axis in y.axes else Axis(1) for axis in axes])


def standardised(x: Op, over: Axes, epsilon: float | Op) -> tuple[Op, Op, Op]:
    """`x` with mean 0 and variance 1 along `over`, the mean, and the factor that was applied."""
    mean = ng.mean(x, over)
    centred = x - mean
    factor = ng.reciprocal(ng.sqrt(ng.mean(ng.square(centred), over) + epsilon))
    return centred * factor, mean, factor


def common_shape(*shapes: Sequence[Size]) -> list[Size]:
    """What the shapes broadcast to. An open length is taken to be no 1 that has to stretch."""
    shape = []
    for k in range(-max(map(len, shapes)), 0):
        sizes = [own[k] for own in shapes if len(own) >= -k and own[k] != 1]
        if len({size for size in sizes if isinstance(size, int)}) > 1:
            raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
        shape.append(min(sizes, key=_intricacy, default=1))
    return shape


def _intricacy(size: Size) -> int:
    if not isinstance(size, Dim):
        return 0
    return sum(1 if isinstance(x.atom, Length) else 9 for term in size.terms for x in set(term))


def fitted(x: Op, axes: Sequence[Axis]) -> Op:
    """`x` on the last of `axes`, less those along which it has to stretch."""
    if len(x.axes) > len(axes):
        raise ValueError(f"a tensor of shape {shape_of(x)} has more than {len(axes)} dimensions")
    pairs = list(zip(x.axes, axes[len(axes) - len(x.axes) :], strict=True))
    stretched = {own: 0 for own, new in pairs if own.length == 1 and new.length != 1}
    return on(x[stretched] if stretched else x, [n for own, n in pairs if own not in stretched])


def expanded(x: Op, axes: Axes) -> Op:
    return ng.broadcast(fitted(x, axes), axes)


def elementwise(function: Callable[..., Op], *operands: Op) -> Op:
    """`function` of the operands, once they are broadcast by position."""
    shapes = [shape_of(x) for x in operands]
    shape = common_shape(*shapes)
    axes = operands[shapes.index(shape)].axes if shape in shapes else new_axes(shape)
    return ng.broadcast(function(*(fitted(x, axes) for x in operands)), axes)
