"""Convolutions and pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.positional import dims, windows
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.indexing import gather_elements
from axgraph.frontends.positional.tensors import (
    moved,
    new_axes,
    new_axis,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.frontends.torch.operators.operands import computing, each, tensor
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply
from axgraph.ops.windows import Windows


def _numbers(sizes: list[Size], rank: int) -> list[int]:
    return [dims.fixed(size) for size in each(sizes, rank)]


def _batched(x: Op, rank: int) -> Op:
    """PyTorch also takes a single sample."""
    return reshaped(x, [1] * (rank + 2 - len(x.axes)) + shape_of(x))


@translator("convolution")
def convolution(
    x: Op,
    filters: Op,
    bias: Op | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    output_padding: list[Size],
    groups: Size,
) -> Op:
    rank = len(filters.axes) - 2
    options: dict[str, Any] = {
        "strides": _numbers(stride, rank),
        "pads": _numbers(padding, rank) * 2,
        "dilations": _numbers(dilation, rank),
        "group": dims.fixed(groups),
    }
    if transposed:
        extra = _numbers(output_padding, rank)
        return windows.conv_transpose(x, filters, bias, output_padding=extra, **options)
    return windows.conv(x, filters, bias, **options)


def _geometry(
    rank: int, window: list[Size], stride: list[Size], padding: list[Size], ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel_shape": _numbers(window, rank),
        "strides": _numbers(stride or window, rank),
        "pads": _numbers(padding, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _max_pool(rank: int, x: Op, *options: Any, call: Call) -> Op | tuple[Op, Op]:
    window, stride, padding, dilation, ceil_mode = options
    x, geometry = _batched(x, rank), _geometry(rank, window, stride, padding, ceil_mode)
    geometry["dilations"] = _numbers(dilation, rank)
    found = windows.max_pool(tensor(x, computing(x.dtype)), outputs=2, **geometry)
    assert isinstance(found, tuple)
    y, within_sample = found[0], found[1] % scalar(dims.product(shape_of(x)[2:]))
    if max(geometry["dilations"]) > 1:  # of tied maxima, the first gets the whole gradient
        planes, places = shape_of(x)[:2], dims.product(shape_of(y)[2:])
        flat = reshaped(x, [*planes, dims.product(shape_of(x)[2:])])
        y = reshaped(
            gather_elements(flat, reshaped(within_sample, [*planes, places]), 2), shape_of(y)
        )
    return y if len(call.shapes) == 1 else (y, within_sample)


def average_pool(rank: int, x: Op, *options: Any) -> Op:
    window, stride, padding, ceil_mode, counts_padding = options[:5]
    divisor = options[5] if rank > 1 else None
    x, geometry = _batched(widened(x), rank), _geometry(rank, window, stride, padding, ceil_mode)
    if divisor is None:
        return windows.average_pool(x, count_include_pad=counts_padding, **geometry)
    slidings = windows.Geometry(**geometry).slidings(x.axes[2:])
    return ng.sum(Windows(slidings).view(x), windows.offsets_of(slidings)) / divisor


def adaptive_average_pool(x: Op, counts: list[Size]) -> Op:
    x = widened(x)
    for dim, count in enumerate(counts, len(x.axes) - len(counts)):
        axis, shape = x.axes[dim], shape_of(x)
        length = size_of(axis)
        if count == 1 or (
            isinstance(length, int) and isinstance(count, int) and length % count == 0
        ):
            x = reshaped(x, [*shape[:dim], count, length // count, *shape[dim + 1 :]])
            x = ng.mean(x, x.axes[dim + 1])
            continue
        cell, at = positions(new_axis(count)), positions(axis)
        first = cell * scalar(length) // scalar(count)
        end = ((cell + 1) * scalar(length) + scalar(count - 1)) // scalar(count)
        is_within = apply("less_equal", first, at) & apply("less", at, end)
        shares = ng.cast(is_within, x.dtype) / ng.cast(end - first, x.dtype)
        x = moved(ng.dot(x, shares, axis), -1, dim)
    return x


@translator("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Op, counts: list[Size]) -> tuple[Op, Op]:
    rank = len(counts)
    planes, space = shape_of(x)[:-rank], shape_of(x)[-rank:]
    flat = reshaped(tensor(x, computing(x.dtype)), [*planes, dims.product(space)])
    if all(count == 1 for count in counts):  # this needs no table, so the lengths may be open
        found = reshaped(ng.argmax(flat, over=flat.axes[-1]), [*planes, 1])
    else:
        places = _cells(_numbers(space, rank), _numbers(counts, rank))
        winner = ng.argmax(ng.take(flat, places, flat.axes[-1]), over=places.axes[1])
        found = ng.axes_with_order(ng.take(places, winner, places.axes[1]), winner.axes)
    shape = [*planes, *counts]
    return reshaped(gather_elements(flat, found, -1), shape), reshaped(found, shape)


def _cells(space: list[int], counts: list[int]) -> Op:
    """A table of the positions in each cell. A cell that is smaller than others repeats some."""
    table = np.zeros((1, 1), np.int64)
    for length, count in zip(space, counts, strict=True):
        cell = np.arange(count)[:, None]
        first, end = cell * length // count, -(-(cell + 1) * length // count)
        at = np.minimum(first + np.arange((end - first).max()), end - 1)
        table = (table[:, None, :, None] * length + at[:, None]).reshape(len(table) * count, -1)
    return graph.Constant(table, new_axes(table.shape))


for _rank in (1, 2, 3):
    translator(f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    translator(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    translator(f"_adaptive_avg_pool{_rank}d")(adaptive_average_pool)
