"""Exporting sliding windows: as convolutions and pools where they are such, and else by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.onnx.writing.builder import Value, held, integers, number
from axgraph.frontends.onnx.writing.structure import nan_marks, nan_where_marked, scattered
from axgraph.frontends.onnx.writing.writer import Groups, Tensor, Writer, each, rule
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Dim
from axgraph.graph import Slide
from axgraph.graph.dtypes import is_float


def _positions(w: Writer, slide: Slide) -> Tensor:
    """The position that each offset of each place reads."""
    starts = w.emit("Unsqueeze", w.counting(slide.places, step=slide.stride), integers([1]))
    within = w.counting(slide.offsets, step=slide.dilation)
    return Tensor(w.emit("Add", starts, within), Axes([slide.places, slide.offsets]))


@rule(graph.Window)
def _window(w: Writer, op: graph.Window) -> Tensor:
    value, axes = w.whole(op.args[0])
    for slide in op.slides:
        dim, positions = axes.index(op.args[0].axes[slide.dim]), _positions(w, slide)
        value = w.emit("Gather", value, positions.value, axis=dim)
        axes = axes[:dim] + positions.axes + axes[dim + 1 :]
    return Tensor(value, axes)


@rule(graph.Fold)
def _fold(w: Writer, op: graph.Fold) -> Tensor:
    tensor = w.whole(op.args[0])
    for slide in op.slides:
        positions = _positions(w, slide)
        rest = tensor.axes - positions.axes
        tensor = scattered(w, tensor, positions, rest, op.axes[slide.dim], op.dtype)
    return tensor


class _Input(NamedTuple):
    """What windows slide over, with the padding that the node itself is to add."""

    tensor: Tensor
    moving: Axes
    pads: list[int]

    @property
    def others(self) -> Axes:
        return self.tensor.axes - self.moving


def _input(w: Writer, window: graph.Window, slides: Sequence[Slide], fill: float) -> _Input:
    """The window's operand, or what lies under it if that is plain padding with `fill`."""
    (x,) = window.args
    moving = Axes([x.axes[slide.dim] for slide in slides])
    padded = _Input(w.whole(x), moving, [0] * (2 * len(slides)))
    if not (isinstance(x, graph.Pad) and w.can_see_into(x) and x.fill == fill):
        return padded
    if x.args[0].axes != x.axes or any(span.step != 1 for span in x.spans):
        return padded
    before = [w.size(span.start) for span in x.spans]
    pairs = zip(x.axes, x.args[0].axes, before, strict=True)
    after = [w.size(outer) - w.size(inner) - start for outer, inner, start in pairs]
    pads: list[Any] = [side[slide.dim] for side in (before, after) for slide in slides]
    if any(isinstance(width, Dim) for width in before + after) or sum(pads) != sum(before + after):
        return padded
    return _Input(w.whole(x.args[0]), moving, pads)


def _geometry(w: Writer, slides: Sequence[Slide]) -> dict[str, Any] | None:
    sizes = [w.size(slide.offsets) for slide in slides]
    if not slides or any(isinstance(size, Dim) for size in sizes):
        return None
    strides, gaps = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    return {"kernel_shape": sizes, "strides": strides} | (
        {"dilations": gaps} if max(gaps) > 1 else {}
    )


class _Roles(NamedTuple):
    """The part that each axis plays in a convolution, apart from the places and the offsets."""

    samples: Axes
    groups: Axes
    summed: Axes
    made: Axes
    group_count: int


def _roles(
    w: Writer, others: Axes, filters: Axes, slides: Sequence[Slide], over: Axes
) -> _Roles | None:
    offsets = Axes([slide.offsets for slide in slides])
    if not filters.is_super_set(offsets) or filters & [slide.places for slide in slides]:
        return None
    groups = others & filters - over
    count = dims.product([w.size(axis) for axis in groups])
    if isinstance(count, Dim):
        return None
    return _Roles(others - filters, groups, others & over, filters - others - offsets, count)


def _is_window(w: Writer, op: Op) -> bool:
    return isinstance(op, graph.Window) and w.can_see_into(op) and is_float(op.dtype)


@rule(graph.Contract, special=True)
def _convolution(w: Writer, op: graph.Contract) -> Tensor | None:
    window, filters = op.args
    if not _is_window(w, window):
        return None
    assert isinstance(window, graph.Window)
    slides = window.slides
    offsets, places = [s.offsets for s in slides], [s.places for s in slides]
    x, geometry = _input(w, window, slides, 0), _geometry(w, slides)
    roles = _roles(w, x.others, filters.axes, slides, op.over)
    if roles is None or geometry is None or not op.over.is_super_set(offsets):
        return None
    samples, groups, summed, made, count = roles
    image = w.arranged(x.tensor, [samples, groups + summed, *each(x.moving)])
    kernel = w.arranged(w.whole(filters), [groups + made, summed, *each(offsets)])
    value = w.emit("Conv", image, kernel, group=count, pads=x.pads, **geometry)
    return w.parted(value, [samples, groups + made, *each(places)])


@rule(graph.Fold, special=True)
def _transposed_convolution(w: Writer, op: graph.Fold) -> Tensor | None:
    product = op.args[0]
    if not (isinstance(product, graph.Contract) and w.can_see_into(product) and is_float(op.dtype)):
        return None
    (x, filters), slides = product.args, op.slides
    offsets, places = [s.offsets for s in slides], [s.places for s in slides]
    if not x.axes.is_super_set(places) or x.axes & offsets:
        return None
    tensor, geometry = w.whole(x), _geometry(w, slides)
    roles = _roles(w, tensor.axes - places, filters.axes, slides, product.over)
    if roles is None or geometry is None:
        return None
    samples, groups, summed, made, count = roles
    image = w.arranged(tensor, [samples, groups + summed, *each(places)])
    kernel = w.arranged(w.whole(filters), [groups + summed, made, *each(offsets)])
    value = w.emit("ConvTranspose", image, kernel, group=count, **geometry)
    onto = [op.axes[slide.dim] for slide in slides]
    spare = [
        w.size(axis) - (w.size(s.places) - 1) * s.stride - (w.size(s.offsets) - 1) * s.dilation - 1
        for axis, s in zip(onto, slides, strict=True)
    ]
    if any(width != 0 for width in spare):
        value = w.emit("Pad", value, w.lengths.vector([*[0] * (len(slides) + 4), *spare]))
    return w.parted(value, [samples, groups + made, *each(onto)])


def _pooled(w: Writer, op: Op, kind: str, skips_padding: bool = False) -> Tensor | None:
    """The reduction `op` as a pool, if it reduces just the offsets of a window."""
    window = op.args[0]
    if not (isinstance(op, graph.Reduce) and _is_window(w, window)):
        return None
    assert isinstance(window, graph.Window)
    slides = [s for s in window.slides if (w.size(s.offsets), s.stride) != (1, 1)]
    geometry = _geometry(w, slides)
    if geometry is None or op.over.is_not_equal_set([slide.offsets for slide in window.slides]):
        return None
    if len(slides) > 3 or (kind == "AveragePool" and "dilations" in geometry):
        return None
    x = _input(w, window, slides, -math.inf if kind == "MaxPool" else 0)
    if any(width >= size for width, size in zip(x.pads, geometry["kernel_shape"] * 2, strict=True)):
        x = _input(w, window, slides, math.nan)  # runtimes refuse so much padding
    if skips_padding and not any(x.pads):
        return None
    options = {"count_include_pad": int(not skips_padding)} if kind == "AveragePool" else {}
    leading = _samples_and_channels(x.others)
    image = w.arranged(x.tensor, [*leading, *each(x.moving)])
    value: Value = w.emit(kind, image, pads=x.pads, **geometry, **options)
    if kind == "MaxPool":
        value = _mended_maxima(w, value, image, op.dtype, pads=x.pads, **geometry)
    return w.parted(value, [*leading, *each(slide.places for slide in slides)])


def _mended_maxima(w: Writer, maxima: Value, image: Value, dtype: np.dtype, **pool: Any) -> Value:
    """Runtimes' pools pass over a NaN, and may turn −inf into the lowest finite number.

    A second pool finds those windows, from marks: 1 for a NaN, −1 for −inf, and otherwise 0.
    """
    lowest = number(-math.inf, dtype)
    is_lowest = w.builder.cast(w.emit("Equal", image, lowest), held(dtype))
    marks = w.emit("MaxPool", w.emit("Sub", nan_marks(w, image, dtype), is_lowest), **pool)
    maxima = w.emit("Where", w.emit("Less", marks, number(0, dtype)), lowest, maxima)
    return nan_where_marked(w, marks, maxima, dtype)


def _samples_and_channels(axes: Sequence[Axis]) -> Groups:
    ordered = sorted(axes, key=lambda axis: not axis.is_batch)
    return [ordered[:1], ordered[1:]]


@rule(graph.Reduce, special=True)
def _pool(w: Writer, op: graph.Reduce) -> Tensor | None:
    if op.function == "maximum":
        return _pooled(w, op, "MaxPool")
    mean = _pooled(w, op, "AveragePool") if op.function == "add" else None
    if mean is None:
        return None
    return Tensor(w.emit("Mul", mean.value, number(op.over.size or 0, op.dtype)), mean.axes)


@rule(graph.CustomGradient, special=True)
def _average_pool(w: Writer, op: graph.CustomGradient) -> Tensor | None:
    """`ng.pool`'s mean, whose divisor leaves out the pool's own padding."""
    if op.kind != "pool":
        return None
    total = op.args[0]
    while not isinstance(total, graph.Reduce):
        total = total.args[0]
    if total.function != "add" or not w.can_see_into(total):
        return None
    under = total.args[0].args[0]
    is_padded = isinstance(under, graph.Pad) and under is not op.inputs[0]
    return _pooled(w, total, "AveragePool", skips_padding=is_padded)
