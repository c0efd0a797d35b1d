"""Reading a tensor between its elements."""

from __future__ import annotations

import itertools
from typing import Any

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.positional.tensors import apart, on, scalar, size_of
from axgraph.graph.dtypes import INT64
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


def kernel(distance: Op, radius: int, a: float = -0.75) -> Op:
    """The linear kernel, of radius 1, or the cubic one."""
    d = abs(distance)
    if radius == 1:
        return ng.relu(1 - d)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return ng.where(d <= 1, near, ng.where(d < 2, far, 0))


def _mirrored(at: Op, low: Op | float, high: Op) -> Op:
    period = 2 * (high - low)
    turned = ng.where(period, abs(at - low) % period, 0)
    return low + ng.minimum(turned, period - turned)


def _neighbours(at: Op, radius: int) -> list[tuple[Op, Op]]:
    """The positions that `at` reads, and their weights. A kink has the slope of its right side."""
    below = ng.floor(at)
    if radius == 0:
        return [(apply("rint", at), ng.constant(1))]
    if radius == 1:
        return [(below, 1 - (at - below)), (below + 1, at - below)]
    return [(below + k, kernel(below + k - at, radius)) for k in range(1 - radius, radius + 1)]


def grid_sample(x: Op, grid: Op, radius: int, padding_mode: str, align_corners: bool) -> Op:
    """A `radius` of 0 takes the nearest element. Padding is "zeros", "border" or "reflection"."""
    x = apart(x)
    grid = on(widened(grid), x.axes[:1] + apart(grid).axes[1:])
    space, margin = x.axes[2:], 0.0 if align_corners else 0.5

    def taps(axis: Axis, coordinate: Op) -> list[tuple[Op, Op]]:
        """The indices along `axis` that a point reads, each with its weight."""
        last = scalar(size_of(axis) - 1, grid.dtype)

        def within(at: Op) -> Op:
            return _mirrored(at, -margin, last + margin) if padding_mode == "reflection" else at

        at = (coordinate + 1) / 2 * (last + 2 * margin) - margin
        if radius < 2 and padding_mode != "zeros":
            at = ng.clip(within(at), 0, last)
        found = []
        for position, weight in _neighbours(at, radius):
            inside = ng.clip(within(position), 0, last)
            weight = weight * ng.equal(inside, position) if padding_mode == "zeros" else weight
            found.append((ng.cast(inside, INT64), weight))
        return found

    flat = ng.flatten(x, space) if len(space) > 1 else x
    total: Any = 0
    for corner in itertools.product(*(taps(a, grid[..., -1 - k]) for k, a in enumerate(space))):
        index, weight = scalar(0), ng.constant(1)
        for axis, (position, share) in zip(space, corner, strict=True):
            index, weight = index * scalar(size_of(axis)) + position, weight * share
        total = total + ng.take(flat, index, flat.axes[2]) * weight
    return ng.cast(ng.axes_with_order(total, x.axes[:2] + grid.axes[1:-1]), x.dtype)
