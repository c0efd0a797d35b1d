"""Convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import axgraph as ng
from axgraph import Axes, Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.formulas import widths
from axgraph.frontends.positional.tensors import (
    new_axes,
    new_axis,
    on,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.graph.dtypes import INT64
from axgraph.ir.functions import identity_of
from axgraph.ops.reductions import hits, row_major_position
from axgraph.ops.windows import Sliding, Windows, as_padding, whole


class Geometry(NamedTuple):
    """Where windows go, in the words of ONNX. `pads` has the widths before, then those after."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    pads: Sequence[int] = ()
    dilations: Sequence[int] = ()
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    def slidings(self, moving: Axes, taps: Axes | None = None) -> list[Sliding]:
        ones, rank = [1] * len(moving), len(moving)
        pads = self.pads or [0] * (2 * rank)
        explicit = _is_explicit(self.auto_pad)
        options = zip(
            moving,
            new_axes(self.kernel_shape) if taps is None else taps,
            self.strides or ones,
            zip(pads[:rank], pads[rank:], strict=True),
            self.dilations or ones,
            strict=True,
        )
        slidings = [
            Sliding(
                "window",
                axis,
                offsets,
                whole("window", "a stride", stride),
                as_padding("window", sides if explicit else "same"),
                whole("window", "a dilation", gap),
                bool(self.ceil_mode) and explicit,
            )
            for axis, offsets, stride, sides, gap in options
        ]
        return [_odd_unit_first(s) for s in slidings] if self.auto_pad == "SAME_LOWER" else slidings


def _is_explicit(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad={auto_pad!r} is not supported")
    return not auto_pad.startswith("SAME")


def _widths(sliding: Sliding) -> tuple[Size, Size]:
    return widths(sliding, size_of(sliding.axis), size_of(sliding.offsets))


def _odd_unit_first(sliding: Sliding) -> Sliding:
    before, after = map(dims.fixed, _widths(sliding))
    return sliding._replace(padding=(after, before))


def _options(slidings: Sequence[Sliding]) -> dict[str, Any]:
    """The arguments of `ng.conv` that describe these windows."""
    fields = {"window": "offsets", "stride": "stride", "padding": "padding", "dilation": "dilation"}
    return {key: {s.axis: getattr(s, field) for s in slidings} for key, field in fields.items()}


def _grouped(x: Op, w: Op, group: int, transposes: bool) -> tuple[Op, Op, Axes, Axes]:
    """Operands whose channels are split by group and paired; their moving axes; the taps."""
    (n, c, *space), (first, second, *window) = shape_of(x), shape_of(w)
    moving, taps = new_axes(space), new_axes(window)
    groups = new_axes([group] if group > 1 else [])
    inner, outer = new_axes([c // group, second if transposes else first // group])
    x_axes = new_axis(n) + groups + inner + moving
    w_axes = groups + ((inner, outer) if transposes else (outer, inner)) + taps
    w_shape = [*groups.lengths, first // group, second, *window]
    return (
        on(reshaped(x, [*map(size_of, x_axes)]), x_axes),
        on(reshaped(w, w_shape), w_axes),
        moving,
        taps,
    )


def _finished(y: Op, rank: int, bias: Op | None) -> Op:
    """`y` with its groups merged, and the bias added."""
    sizes = shape_of(y)
    y = reshaped(y, [sizes[0], dims.product(sizes[1:-rank]), *sizes[-rank:]])
    return y if bias is None else y + on(bias, y.axes[1:2])


def conv(x: Op, w: Op, bias: Op | None = None, *, group: int = 1, **geometry: Any) -> Op:
    x, w, moving, taps = _grouped(x, w, group, transposes=False)
    slidings = Geometry(**geometry).slidings(moving, taps)
    y = ng.conv(x, w, **_options(slidings), keep=x.axes[1 : -len(moving) - 1])
    return _finished(y, len(moving), bias)


def conv_transpose(
    x: Op,
    w: Op,
    bias: Op | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Op:
    x, w, moving, taps = _grouped(x, w, group, transposes=True)
    slidings, rank = Geometry(**geometry).slidings(moving, taps), len(moving)
    extras = dict(zip(moving, output_padding or [0] * rank, strict=True))
    if output_shape or not _is_explicit(auto_pad):
        for k, s in enumerate(slidings):
            length = size_of(s.axis)
            wanted = output_shape[k - rank] if output_shape else length * s.stride
            covered = (length - 1) * s.stride + (size_of(s.offsets) - 1) * s.dilation + 1
            total = dims.fixed(covered + extras[s.axis] - wanted)
            extras[s.axis], total = extras[s.axis] + max(-total, 0), max(total, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            slidings[k] = s._replace(padding=(before, total - before))
    kept = x.axes[1 : -rank - 1]
    y = ng.conv_transpose(x, w, **_options(slidings), keep=kept, output_padding=extras)
    return _finished(y, rank, bias)


def offsets_of(slidings: Sequence[Sliding]) -> Axes:
    return Axes([s.offsets for s in slidings])


def _as_pool(x: Op, kind: str, slidings: Sequence[Sliding]) -> Op | None:
    """The result from `ng.pool`, if that can describe these windows."""
    if any(s.dilation > 1 for s in slidings):
        return None
    if any(s.padding != "same" and max(s.widths(0, 1)) >= size_of(s.offsets) for s in slidings):  # type: ignore[operator]
        return None
    options = _options(slidings)
    window = {s.axis: dims.fixed(size_of(s.offsets)) for s in slidings}
    return ng.pool(x, window, kind, options["stride"], options["padding"], slidings[0].ceil_mode)


def max_pool(x: Op, *, storage_order: int = 0, outputs: int, **geometry: Any) -> Op | tuple[Op, Op]:
    slidings = Geometry(**geometry).slidings(x.axes[2:])
    windows, offsets = Windows(slidings), offsets_of(slidings)
    view = windows.view(x, identity_of("maximum", x.dtype))
    y = _as_pool(x, "max", slidings)
    y = ng.max(view, offsets) if y is None else y
    if outputs == 1:
        return y
    order = x.axes[:2] + x.axes[:1:-1] if storage_order else x.axes
    index = windows.view(ng.broadcast(row_major_position(order), x.axes), -1)
    found = ng.where(index < 0, False, hits(view, y))
    first = ng.equal(ng.argmax(found, reduction_axes=offsets), row_major_position(offsets))
    return y, ng.cast(ng.sum(ng.where(first, index, 0), out_axes=y.axes), INT64)


def average_pool(x: Op, *, count_include_pad: int = 0, **geometry: Any) -> Op:
    slidings = Geometry(**geometry).slidings(x.axes[2:])
    if not count_include_pad or all(_widths(s) == (0, 0) for s in slidings):
        y = _as_pool(x, "avg", slidings)
        if y is not None:
            return y
    if count_include_pad and any(s.ceil_mode and s.dilation > 1 for s in slidings):
        raise ValueError(
            "count_include_pad with ceil_mode and dilations is not supported: "
            "the standard and the runtimes disagree on the divisor"
        )
    windows, count = Windows(slidings), ng.constant(1, dtype=x.dtype)
    for s, places in zip(slidings, windows.places, strict=True):
        (before, after), length = _widths(s), size_of(s.axis)
        low, high = (-before, length + after) if count_include_pad else (0, length)
        at = positions(places) * s.stride + positions(s.offsets) * s.dilation - scalar(before)
        count = count * ng.sum((at >= scalar(low)) * (at < scalar(high)), s.offsets)
    return ng.sum(windows.view(x), offsets_of(slidings)) / count
