"""The operators of object detectors: choosing among boxes, and sampling within them."""

from __future__ import annotations

import itertools
import math
from functools import reduce
from typing import Any

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.onnx.importers.selection import coordinates, places_of
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional.tensors import (
    apart,
    new_axis,
    on,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.graph.dtypes import INT64


@importer("NonMaxSuppression")
def non_max_suppression(
    boxes: Op,
    scores: Op,
    most: Op | None = None,
    overlap: Op | None = None,
    least: Op | None = None,
    *,
    center_point_box: int = 0,
) -> Op:
    """All images and classes take their next box together, until none has any left."""
    scores = apart(scores)
    images, _, axis = scores.axes
    boxes, count = on(boxes, [images, axis, Axis(4)]), scalar(size_of(axis))
    pairs = [(boxes[..., k], boxes[..., k + 2]) for k in range(2)]
    if center_point_box:
        pairs = [(middle - size / 2, middle + size / 2) for middle, size in pairs]
    sides = [(ng.minimum(*pair), ng.maximum(*pair)) for pair in pairs]
    areas = ng.multiply(*(high - low for low, high in sides))
    most, overlap = (scalar(0) if x is None else reshaped(x, []) for x in (most, overlap))

    def goes_on(state: Any) -> Op:
        return (state[0] < most) & ng.any(state[1], out_axes=())

    def step(state: Any) -> Any:
        taken, is_left, ranks = state
        best = ng.argmax(ng.where(is_left, ng.maximum(scores, -3.4e38), -math.inf), over=axis)

        def its(x: Op) -> Op:
            return ng.take(x, best, axis)

        common = math.prod(
            ng.relu(ng.minimum(high, its(high)) - ng.maximum(low, its(low))) for low, high in sides
        )
        is_best = ng.equal(positions(axis), best) & is_left
        is_covered = common / (areas + its(areas) - common) > overlap
        return taken + 1, is_left & ~is_best & ~is_covered, ng.where(is_best, taken, ranks)

    is_left = scores > (-math.inf if least is None else reshaped(least, []))
    ranks = ng.while_loop(goes_on, step, (scalar(0), is_left, ng.broadcast(count, scores.axes)))[2]
    order = ng.cast(ng.axes_with_order(ng.argsort(ranks, axis), scores.axes), INT64)
    places = places_of(ng.axes_with_order(ng.sort(ranks, axis) < count, scores.axes))
    flat = reshaped(order, [math.prod(shape_of(order))])
    columns = [*coordinates(places, shape_of(scores))[:2], ng.take(flat, places, flat.axes[0])]
    return ng.stack(columns, Axis(3), 1)


@importer(
    "RoiAlign",
    wide=True,
    attributes=("mode", "output_height", "output_width", "sampling_ratio", "spatial_scale"),
)
def roi_align_without_shift(x: Op, boxes: Op, images: Op, **options: Any) -> Op:
    return roi_align(
        x, boxes, images, coordinate_transformation_mode="output_half_pixel", **options
    )


@importer("RoiAlign", since=16, wide=True)
def roi_align(
    x: Op,
    boxes: Op,
    images: Op,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Op:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    n, c, height, width = shape_of(x)
    pixels = apart(
        reshaped(ng.axes_with_order(x, [x.axes[k] for k in (0, 2, 3, 1)]), [n * height * width, c])
    )
    boxes = apart(boxes) * spatial_scale - shift
    regions, bins = boxes.axes[0], [Axis(output_height), Axis(output_width)]

    samples, grids, is_sampled, corners = [], [], [], []
    for k, along, size in zip((1, 0), bins, (height, width), strict=True):
        start, extent = boxes[:, k], boxes[:, k + 2] - boxes[:, k]
        each = (extent if shift else ng.maximum(extent, 1)) / along.length
        grid = ng.constant(sampling_ratio, dtype=x.dtype) if sampling_ratio else ng.ceil(each)
        most = sampling_ratio or known.measure(ng.maximum(ng.max(grid, regions), 1))
        samples.append(sample := new_axis(most))
        grids.append(grid := ng.maximum(grid, 0))
        is_sampled.append(positions(sample) < grid)
        at = start + each * (ng.arange(along) + (ng.arange(sample) + 0.5) / ng.maximum(grid, 1))
        last = scalar(size, x.dtype) - 1
        is_inside, at = (at >= -1) & (at <= last + 1), ng.clip(at, 0, last)
        low = ng.floor(at)
        ends = (low, 1 - (at - low)), (ng.minimum(low + 1, last), at - low)
        corners.append([(ng.cast(end, INT64), weight * is_inside) for end, weight in ends])

    first_row = ng.cast(on(images, [regions]), INT64) * scalar(height)
    terms = [
        ng.take(pixels, (first_row + row) * scalar(width) + column, pixels.axes[0]) * (u * v)
        for (row, u), (column, v) in itertools.product(*corners)
    ]
    is_real = is_sampled[0] & is_sampled[1]
    if chosen("mode", mode, {"avg": True, "max": False}):
        y = ng.sum(ng.where(is_real, sum(terms), 0), samples) / ng.maximum(grids[0] * grids[1], 1)
    else:
        y = ng.max(ng.where(is_real, reduce(ng.maximum, terms), -math.inf), samples)
        y = ng.where(grids[0] * grids[1], y, 0)
    return ng.axes_with_order(y, [regions, pixels.axes[1], *bins])
