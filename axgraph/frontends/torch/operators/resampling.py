"""Resizing, one dimension after another."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import axgraph as ng
from axgraph import Axis, Op, graph
from axgraph.frontends.positional import dims, sampling
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import (
    expanded,
    moved,
    new_axes,
    new_axis,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import FLOAT32, INT32, is_float
from axgraph.ops.conversion import widened


def _step(old: Axis, new: Axis, factor: float | None, dtype: np.dtype) -> Op:
    """How far apart the new positions lie among the old."""
    if factor:
        return ng.constant(1 / factor, dtype=dtype)
    return ng.cast(scalar(size_of(old)), dtype) / ng.cast(scalar(size_of(new)), dtype)


def _nearest(is_centred: bool, x: Op, dim: int, count: Size, factor: float | None) -> Op:
    old, new, shape = x.axes[dim], x.axes[dim].with_extent(dims.extent(count)), shape_of(x)
    for times in range(1, 9):
        if count == shape[dim] * times and factor in (None, times):  # a repetition
            before, after = shape[: dim + 1], shape[dim + 1 :]
            x = expanded(reshaped(x, [*before, 1, *after]), new_axes([*before, times, *after]))
            return reshaped(x, [*shape[:dim], count, *after])
    place = (ng.cast(ng.arange(new), FLOAT32) + 0.5 * is_centred) * _step(old, new, factor, FLOAT32)
    return graph.Gather(x, ng.minimum(ng.cast(place, INT32), scalar(shape[dim] - 1, INT32)), dim)


def _linear(aligns_corners: bool, x: Op, dim: int, count: Size, factor: float | None) -> Op:
    old, last = x.axes[dim], size_of(x.axes[dim]) - 1
    new = old.with_extent(dims.extent(count))
    if count == size_of(old):
        return x
    at = ng.cast(ng.arange(new), x.dtype)
    if aligns_corners:
        place = at * (scalar(last, x.dtype) / ng.maximum(scalar(count - 1, x.dtype), 1))
    else:
        place = ng.maximum((at + 0.5) * _step(old, new, factor, x.dtype) - 0.5, 0)
    before = ng.minimum(ng.cast(place, INT32), scalar(last, INT32))
    share = ng.minimum(place - ng.cast(before, x.dtype), 1)
    low = graph.Gather(x, before, dim)
    high = graph.Gather(x, ng.minimum(before + 1, scalar(last, INT32)), dim)
    return low * (1 - share) + high * share


def _triangle(distance: Op) -> Op:
    return ng.maximum(1 - distance, 0)


def _cubic(distance: Op) -> Op:
    """Keys' kernel, with the slope −1/2 at a distance of 1."""
    near = (1.5 * distance - 2.5) * ng.square(distance) + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return ng.where(distance < 1, near, ng.where(distance < 2, far, 0))


def _antialiased(
    kernel: Callable[[Op], Op], aligns: bool, x: Op, dim: int, count: Size, factor: float | None
) -> Op:
    """In shrinking, the kernel widens with the step."""
    old, new = x.axes[dim], new_axis(count)
    if count == size_of(old):
        return x
    step = _step(old, new, factor, x.dtype)
    if aligns:
        gaps = scalar(count - 1, x.dtype)
        step = ng.where(gaps > 0, scalar(size_of(old) - 1, x.dtype) / gaps, 0)
    centre, at = ((ng.cast(ng.arange(axis), x.dtype) + 0.5) for axis in (new, old))
    weights = kernel(abs(at - centre * step) / ng.maximum(step, 1))
    return moved(ng.dot(x, weights / ng.sum(weights, old), old), -1, dim)


@translator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Op, grid: Op, interpolation: int, padding: int, aligns: bool) -> Op:
    """PyTorch numbers the modes: linear, nearest and cubic."""
    paddings = "zeros", "border", "reflection"
    return sampling.grid_sample(x, grid, (1, 0, 2)[interpolation], paddings[padding], aligns)


def _resized(resize: partial[Op], x: Op, factors: tuple[object, ...], call: Call) -> Op:
    """The overload `vec` has the factors in a list, or None; the others have one each."""
    rank = len(x.axes) - 2
    listed = factors[0] if isinstance(factors[0], list | tuple) else (*factors, None, None)[:rank]
    for dim in reversed(range(rank)):
        x = resize(x, dim + 2, call.shape[dim + 2], listed[dim])
    return x


def _upsample_nearest(is_centred: bool, x: Op, _size: object, *factors: object, call: Call) -> Op:
    return _resized(partial(_nearest, is_centred), x, factors, call)


def _upsample_linear(x: Op, _size: object, aligns: bool, *factors: object, call: Call) -> Op:
    y = _resized(partial(_linear, aligns), widened(x), factors, call)
    return y if is_float(x.dtype) else ng.floor(y + 0.5)


def _upsample_antialiased(
    kernel: Callable[[Op], Op], x: Op, _size: object, aligns: bool, *factors: object, call: Call
) -> Any:
    if not is_float(x.dtype):  # PyTorch computes bytes in fixed point
        return NotImplemented
    return _resized(partial(_antialiased, kernel, aligns), widened(x), factors, call)


translator("_upsample_bilinear2d_aa")(partial(_upsample_antialiased, _triangle))
translator("_upsample_bicubic2d_aa")(partial(_upsample_antialiased, _cubic))
for _rank in (1, 2, 3):
    translator(f"upsample_nearest{_rank}d")(partial(_upsample_nearest, False))
    translator(f"_upsample_nearest_exact{_rank}d")(partial(_upsample_nearest, True))
translator("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(_upsample_linear)
