"""Convolutions and pooling."""

from __future__ import annotations

from typing import Any

import axgraph as ng
from axgraph import Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    new_axes,
    on,
    reshaped,
    shape_of,
    size_of,
    with_ones,
)
from axgraph.frontends.positional.windows import (
    Geometry,
    average_pool,
    conv,
    conv_transpose,
    max_pool,
    offsets_of,
)
from axgraph.ops.windows import Windows

GEOMETRY = Geometry._fields

importer("Conv", attributes=GEOMETRY)(conv)
importer("ConvTranspose", attributes=GEOMETRY)(conv_transpose)
importer("MaxPool", attributes=GEOMETRY)(max_pool)
importer("AveragePool", attributes=GEOMETRY, wide=True)(average_pool)


@importer("LpPool", since=2, attributes=GEOMETRY, wide=True)
def lp_pool(x: Op, *, p: int = 2, **geometry: Any) -> Op:
    slidings = Geometry(**geometry).slidings(x.axes[2:])
    return ng.sum(Windows(slidings).view(abs(x) ** p), offsets_of(slidings)) ** (1 / p)


@importer("GlobalAveragePool")
def global_average_pool(x: Op) -> Op:
    return with_ones(ng.mean(x, x.axes[2:]), x.axes)


@importer("GlobalMaxPool")
def global_max_pool(x: Op) -> Op:
    return with_ones(ng.max(x, x.axes[2:]), x.axes)


@importer("GlobalLpPool", since=2, wide=True)
def global_lp_pool(x: Op, *, p: int = 2) -> Op:
    return with_ones(ng.sum(abs(x) ** p, x.axes[2:]) ** (1 / p), x.axes)


@importer("Col2Im", attributes=GEOMETRY)
def columns_to_image(x: Op, image_shape: Op, block_shape: Op, **geometry: Any) -> Op:
    (n, rows, _), block = shape_of(x), known.integers(block_shape)
    image = new_axes([n, rows // dims.product(tuple(block)), *known.sizes(image_shape)])
    slidings = Geometry(block, **geometry).slidings(image[2:])
    windows = Windows(slidings)
    axes = image[:2] + offsets_of(slidings) + windows.places
    return windows.fold(on(reshaped(x, [*map(size_of, axes)]), axes), ng.constant(0, image))
