"""Operators that take positions from a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import axgraph as ng
from axgraph import Axes, Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.indexing import (
    flat_index,
    from_front,
    gather_elements,
    scatter_elements,
    scattered,
)
from axgraph.frontends.positional.tensors import (
    apart,
    axis_at,
    moved,
    new_axis,
    on,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.ops.indexing import checked_indices


@importer("Gather")
def gather(x: Op, indices: Op, *, axis: int = 0) -> Op:
    along = axis_at(x, axis)
    if known.is_constant(indices) and not indices.axes:
        return x[{along: known.integer(indices)}]
    return ng.take(x, apart(from_front(indices, along)), along)


@importer("GatherElements")
def gather_at(x: Op, indices: Op, *, axis: int = 0) -> Op:
    return gather_elements(x, from_front(indices, axis_at(x, axis)), axis)


def _tuples(what: str, x: Op, indices: Op, first: int) -> tuple[Op, Op]:
    """`x` with the dimensions that tuples index merged, from `first` on, and the flat indices."""
    sizes, last = shape_of(x), first + dims.fixed(size_of(axis_at(indices, -1)))
    parts = [indices[..., k] for k in range(last - first)]
    index = ng.broadcast(flat_index(what, parts, x.axes[first:last]), indices.axes[:-1])
    merged = [*sizes[:first], dims.product(sizes[first:last]), *sizes[last:]]
    return apart(reshaped(x, merged)), apart(index)


@importer("GatherND")
def gather_nd(x: Op, indices: Op, *, batch_dims: int = 0) -> Op:
    x, index = _tuples("GatherND", x, indices, batch_dims)
    return ng.take(x, on(index, x.axes[:batch_dims] + index.axes[batch_dims:]), x.axes[batch_dims])


_COMBINING = {"none": "replace", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _combining(reduction: str) -> str:
    return chosen("reduction", reduction, {"add": "add", "mean": "mean", **_COMBINING})


@importer("ScatterND")
def scatter_nd(x: Op, indices: Op, updates: Op, *, reduction: str = "none") -> Op:
    rows, index = _tuples("ScatterND", x, indices, 0)
    return reshaped(scattered(rows, index, updates, _combining(reduction)), shape_of(x))


@importer("ScatterElements", "Scatter")
def scatter_at(x: Op, indices: Op, updates: Op, *, axis: int = 0, reduction: str = "none") -> Op:
    return scatter_elements(x, indices, updates, axis, _combining(reduction))


@importer("MaxUnpool")
def max_unpool(
    x: Op,
    indices: Op,
    output_shape: Op | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Op:
    sizes, rank = shape_of(x), len(kernel_shape)
    for k, (taps, stride) in enumerate(zip(kernel_shape, strides or [1] * rank, strict=True)):
        sizes[2 + k] = (sizes[2 + k] - 1) * stride + taps - sum(pads[k::rank])
    sizes = sizes if output_shape is None else known.sizes(output_shape)
    zeros = ng.constant(0, Axes(new_axis(dims.product(sizes))), x.dtype)
    index = checked_indices("MaxUnpool", apart(indices), zeros.axes[0])
    return reshaped(scattered(zeros, index, x, "replace"), sizes)


@importer("OneHot")
def one_hot(indices: Op, depth: Op, values: Op, *, axis: int = -1) -> Op:
    classes = new_axis(*known.sizes(depth))
    is_on = ng.equal(positions(classes), from_front(indices, classes))
    return moved(
        ng.broadcast(ng.where(is_on, values[1], values[0]), classes + indices.axes), 0, axis
    )


@importer("ReverseSequence")
def reverse_sequence(x: Op, lengths: Op, *, batch_axis: int = 1, time_axis: int = 0) -> Op:
    time, counts = axis_at(x, time_axis), on(lengths, [axis_at(x, batch_axis)])
    step = positions(time)
    return ng.take(x, ng.where(step < counts, counts - 1 - step, step), time)


@importer("TensorScatter")
def tensor_scatter(
    cache: Op, update: Op, starts: Op | None = None, *, axis: int = -2, mode: str = "linear"
) -> Op:
    time, written = axis_at(cache, axis), axis_at(update, axis).alias()
    update = on(update, [written if own == time else own for own in cache.axes])
    places = positions(written) + (0 if starts is None else on(starts, cache.axes[:1]))
    if chosen("mode", mode, {"linear": False, "circular": True}):
        places = places % scalar(size_of(time))
    return ng.put(cache, places, time, update)
