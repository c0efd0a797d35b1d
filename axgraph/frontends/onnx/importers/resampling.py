"""Reading a tensor between its elements: resizing, and sampling at a grid of points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional import dims, sampling
from axgraph.frontends.positional.dims import Dim, Size
from axgraph.frontends.positional.tensors import (
    axis_at,
    new_axis,
    positions,
    scalar,
    size_of,
)
from axgraph.graph.dtypes import FLOAT32, FLOAT64, INT64, is_float
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply

_FLOAT32_BITS = 24
_TIE = 1e-6  # a position so near the middle of two elements was only rounded away from it

_ROUNDINGS = {
    "round_prefer_floor": lambda at: ng.floor(at) + (at - ng.floor(at) > 0.5 + _TIE),
    "round_prefer_ceil": lambda at: ng.floor(at) + (at - ng.floor(at) >= 0.5 - _TIE),
    "floor": ng.floor,
    "ceil": ng.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


class _Resizing(NamedTuple):
    """The attributes of `Resize` that apply to each dimension alike."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0

    def sources(self, new: Axis, length: Size, scale: Op, crop: Sequence[float]) -> Op:
        """For each position of `new`, where it lies among the `length` old ones.

        Which element is nearest can turn on rounding: scales are float32, in which 1/3 is a little
        too large. So that mode computes in float32, and in the order in which runtimes do.
        """
        dtype = FLOAT32 if self.mode == "nearest" else FLOAT64
        at, scale = ng.cast(positions(new), dtype), ng.cast(scale, dtype)
        n, count = scalar(length, dtype), scalar(size_of(new), dtype)
        centred, offset = (at + 0.5) / scale - 0.5, n / 2 * (1 - count / (scale * n))
        symmetric = offset + (ng.cast(at, FLOAT64) + 0.5) / scale - 0.5
        start, end = (ng.constant(edge, dtype=dtype) for edge in crop)
        across = start * (n - 1) + at * (end - start) * (n - 1) / (count - 1)
        ways = {
            "half_pixel": centred,
            "half_pixel_symmetric": ng.cast(symmetric, dtype),
            "pytorch_half_pixel": ng.where(count > 1, centred, 0),
            "tf_half_pixel_for_nn": (at + 0.5) / scale,
            "align_corners": ng.where(count > 1, at * (n - 1) / (count - 1), 0),
            "asymmetric": at / scale,
            "tf_crop_and_resize": ng.where(count > 1, across, 0.5 * (start + end) * (n - 1)),
        }
        return chosen("coordinate_transformation_mode", self.coordinate_transformation_mode, ways)

    def sampled(self, x: Op, old: Axis, at: Op, scale: Op) -> Op:
        radius, last = chosen("mode", self.mode, _RADII), scalar(size_of(old) - 1)
        if not radius:
            index = ng.cast(chosen("nearest_mode", self.nearest_mode, _ROUNDINGS)(at), INT64)
            return ng.take(x, ng.clip(index, 0, last), old)
        squeeze = min(float(known.array(scale)), 1.0) if self.antialias else 1.0
        reach = math.ceil(radius / squeeze)
        taps = Axis(2 * reach)
        index = ng.cast(ng.floor(at), INT64) + (positions(taps) + (1 - reach))
        weights = sampling.kernel((index - at) * squeeze, radius, self.cubic_coeff_a)
        inside = ng.clip(index, 0, last)
        weights = weights * ng.equal(inside, index) if self.exclude_outside else weights
        weights = ng.cast(weights / ng.sum(weights, taps), x.dtype)
        return ng.sum(ng.take(x, inside, old) * weights, taps)


def _scaled(length: Size, scale: float) -> Size:
    """The product, rounded to float32 as runtimes do, and then down. So 10 · 0.7 is 7."""
    if not isinstance(length, Dim):
        return math.floor(np.float32(length * scale))
    above, below = scale.as_integer_ratio()
    if above < 2**8:  # such as 2 or 1.5, whose products float32 holds
        return length * above // below
    # Rounding reaches a whole number from half a step below it. In units of 1 / `below`, half a
    # step is 1 from where `length * above` needs 25 bits, and doubles with each further bit.
    half_step: Size = 0
    for bit in range(_FLOAT32_BITS):
        shortest = -(-(2 ** (_FLOAT32_BITS + bit)) // above)
        half_step += dims.less(shortest - 1, length) * max(2**bit // 2, 1)
    return (length * above + half_step) // below


def _given(x: Op | None) -> bool:
    return x is not None and x.axes.size != 0


def _targets(
    lengths: list[Size], scales: Op | None, sizes: Op | None, policy: str
) -> list[tuple[Size, Op]]:
    """The new length and the scale for each resized dimension."""
    if scales is not None and _given(scales):
        factors = known.array(scales).tolist()
        counts = [_scaled(*pair) for pair in zip(lengths, factors, strict=True)]
    elif sizes is None:
        raise ValueError("it has neither scales nor sizes")
    elif policy == "stretch":
        pairs = zip(known.counts(sizes), lengths, strict=True)
        return [
            (m, ng.constant(1, dtype=FLOAT64) if m == n else scalar(m, FLOAT64) / scalar(n))
            for m, n in pairs
        ]
    else:
        pick = chosen("keep_aspect_ratio_policy", policy, {"not_larger": min, "not_smaller": max})
        old = [dims.fixed(n) for n in lengths]
        factors = [pick(m / n for m, n in zip(known.integers(sizes), old, strict=True))] * len(old)
        counts = [int(factors[0] * n + 0.5) for n in old]
    return [(m, ng.constant(f, dtype=FLOAT64)) for m, f in zip(counts, factors, strict=True)]


@importer("Resize", since=11, attributes=_Resizing._fields)
def resize(
    x: Op,
    roi: Op | None = None,
    scales: Op | None = None,
    sizes: Op | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
    **options: Any,
) -> Op:
    how, dtype = _Resizing(**options), x.dtype
    old_axes = [axis_at(x, dim) for dim in axes] or list(x.axes)
    lengths, rank = [size_of(axis) for axis in old_axes], len(old_axes)
    crops = how.coordinate_transformation_mode == "tf_crop_and_resize"
    box = known.array(roi).tolist() if crops and roi is not None else [0.0] * rank + [1.0] * rank
    x, outside = x if how.mode == "nearest" else widened(x), []
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    for k, (old, (count, scale)) in enumerate(zip(old_axes, targets, strict=True)):
        if scale.is_constant and known.array(scale) == 1 and box[k::rank] == [0, 1]:
            continue
        at = how.sources(new_axis(count), lengths[k], scale, box[k::rank])
        x = how.sampled(x, old, at, scale)
        outside.append(ng.maximum(at < 0, at > scalar(lengths[k] - 1)))
    for beyond in outside if crops else ():
        x = ng.where(beyond, extrapolation_value, x)
    return ng.cast(apply("rint", x) if is_float(x.dtype) and not is_float(dtype) else x, dtype)


@importer("Upsample", since=7)
@importer("Resize", since=10)
def upsample(x: Op, scales: Op | Sequence[float], *, mode: str = "nearest") -> Op:
    factors = ng.as_op(scales)
    if mode == "nearest" and known.array(factors).min() < 1:
        raise ValueError("shrinking to the nearest element is not defined before operator set 11")
    options: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    return resize(x, None, factors, mode=mode, **options)


@importer("GridSample")
def grid_sample(
    x: Op, grid: Op, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Op:
    radius = chosen("mode", mode, _RADII)
    chosen("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    return sampling.grid_sample(x, grid, radius, padding_mode, bool(align_corners))
