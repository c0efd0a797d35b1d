"""Pooling, and spreading values back over the pooled windows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from axgraph.axes import Axes, Axis
from axgraph.errors import report
from axgraph.graph import CustomGradient, Op, Rename, Size
from axgraph.graph.dtypes import BOOL, INT32, floating
from axgraph.graph.op import operand
from axgraph.ir.functions import identity_of
from axgraph.ops.conversion import (
    Operand,
    as_op,
    constant_beside,
    converted,
    filled,
    operands_in,
    widened,
)
from axgraph.ops.elementwise import apply, where
from axgraph.ops.reductions import hits, reduced, row_major_position
from axgraph.ops.shape import broadcast_for
from axgraph.ops.windows import Sliding, Windows, as_padding, per_axis, sliding_axes, whole


def pool(
    x: Operand,
    window: Mapping[Any, int],
    op: str = "max",
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
) -> Op:
    """The maximum ("max") or mean ("avg") of each window, whose sizes are `{axis: size}`.

    `stride`, by default the window's size, and `padding` are given as for `conv`. Padding never
    counts as an element. `ceil_mode` keeps a last window that runs past the end. A window's
    gradient goes to its first maximum, in row-major order over the axes as `window` lists them.
    """
    if op not in ("max", "avg"):
        raise ValueError(report(f"pool: op must be 'max' or 'avg', not {op!r}"))
    x = operand(as_op(x))
    axes = sliding_axes("pool", x, window)
    if not axes:
        raise ValueError(report("pool: the window has no axes", remedy="Give {axis: size}."))
    sizes = [whole("pool", "a window's size", size) for size in window.values()]
    strides = per_axis("pool", x, axes, stride, sizes)
    paddings = per_axis("pool", x, axes, padding, [0] * len(axes))
    slidings = [
        _sliding(*options, ceil_mode)
        for options in zip(axes, sizes, strides, paddings, strict=True)
    ]
    return (_max_pool if op == "max" else _average_pool)(x, Windows(slidings))


def _sliding(axis: Axis, size: int, stride: Any, padding: Any, ceil_mode: bool) -> Sliding:
    padding = as_padding("pool", padding)
    if not isinstance(padding, str) and max(padding) >= size:
        problem = f"pool: a window of {size} along {axis.label!r} fits inside the padding {padding}"
        raise ValueError(report(problem, remedy="Pad by less than the window's size."))
    return Sliding("pool", axis, Axis(size), whole("pool", "stride", stride), padding, 1, ceil_mode)


def _offsets(windows: Windows) -> Axes:
    return Axes([sliding.offsets for sliding in windows.slidings])


def _inside(windows: Windows) -> Op:
    """Bool: whether each position of each window is an element, and not padding."""
    return windows.view(filled(True, BOOL, Axes([sliding.axis for sliding in windows.slidings])))


def _max_pool(x: Op, windows: Windows) -> Op:
    offsets = _offsets(windows)
    view = windows.view(x, identity_of("maximum", x.dtype))
    largest = reduced("maximum", view, view.axes - offsets)

    def spread(pooled: Op, values: Op) -> list[Op]:
        position, nowhere = row_major_position(offsets), Size(offsets, INT32)
        candidate = where(_inside(windows), position, nowhere) if windows.widths else position
        first = reduced("minimum", where(hits(view, pooled), candidate, nowhere), pooled.axes)
        return [windows.fold(where(apply("equal", first, position), values, 0), x)]

    return CustomGradient(largest, [x], spread, "pool")


def _average_pool(x: Op, windows: Windows) -> Op:
    offsets, wide = _offsets(windows), widened(x)
    count = constant_beside("pool", math.prod(offsets.lengths), wide.dtype, ())
    if windows.widths:
        inside = converted(_inside(windows), wide.dtype)
        count = reduced("add", inside, inside.axes - offsets)
    view = windows.view(wide)
    total = reduced("add", view, view.axes - offsets)
    average = broadcast_for("pool", total / count, total.axes)
    rounded = converted(average, floating(x.dtype))
    return CustomGradient(rounded, [x], lambda _, g: [windows.fold(g / count, x)], "pool")


def unpool(values: Operand, pooled: Op) -> Op:
    """`values` spread over the input of the `pool` result `pooled`, as its gradient would be.

    After max pooling each value goes to where its window's maximum was; after average pooling it
    is shared out over the window.
    """
    source = pooled
    while isinstance(source, Rename):
        source = source.args[0]
    if not isinstance(source, CustomGradient) or source.kind != "pool":
        remedy = "Pass the op that ng.pool returned."
        raise ValueError(report(f"unpool: {pooled!r} is not a result of pooling", remedy=remedy))
    if not isinstance(values, Op):
        values, _ = operands_in("unpool", floating(pooled.dtype), (values, pooled))
    values = converted(values, INT32) if values.dtype == BOOL else values
    values = broadcast_for("unpool", values, pooled.axes)
    (spread,) = source.rule(source, values if source is pooled else Rename(values, source.axes))
    assert spread is not None
    return spread
