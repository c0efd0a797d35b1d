"""Convolution and its transpose."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import IncompatibleAxesError, called_from, report
from axgraph.graph import Op
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import BOOL, INT32
from axgraph.graph.matching import axes_error, own_axes, own_axis, shared, tied
from axgraph.graph.roles import check_flags
from axgraph.graph.views import window_axes
from axgraph.ir.symbolic import larger
from axgraph.lengths import Length
from axgraph.ops.complex import contracted
from axgraph.ops.conversion import Operand, as_ops, common_dtype, converted, promoted, widened
from axgraph.ops.shape import renamed
from axgraph.ops.slicing import continued
from axgraph.ops.windows import (
    Sliding,
    Windows,
    as_padding,
    folded,
    per_axis,
    slides,
    sliding_axes,
    whole,
)


class _Product(NamedTuple):
    """The checked operands, and the result's axes before the sliding ones change length."""

    x: Op
    filters: Op
    slidings: list[Sliding]
    axes: Axes


def _product(
    what: str,
    operands: tuple[Operand, Operand],
    window: Mapping[Any, AxisLike],
    stride: Any,
    padding: Any,
    dilation: Any,
    keep: AxesLike,
) -> _Product:
    x, filters = as_ops(operands)
    moving = sliding_axes(what, x, window)
    taps = own_axes(what, filters, list(window.values()))
    others = filters.axes - taps
    kept = own_axes(what, x, keep) | (x.axes & others & CONTEXT.get().members)
    if misplaced := (others | kept) & moving:
        problem = f"the window slides along {misplaced}, which cannot also be summed or kept"
        raise axes_error(what, problem, [x, filters], "Rename that axis of the filters.")
    own_axes(what, filters, kept)
    tied(what, shared(x.axes, others), [x, filters])
    if at := called_from(__name__):
        check_flags(what, [x, filters], at, consumed=filters.axes - kept)

    ones = [1] * len(moving)
    options = zip(
        moving,
        taps,
        per_axis(what, x, moving, stride, ones),
        per_axis(what, x, moving, padding, [0] * len(moving)),
        per_axis(what, x, moving, dilation, ones),
        strict=True,
    )
    slidings = [
        Sliding(
            what,
            axis,
            tap.alias() if tap in x.axes else tap,
            whole(what, "stride", step),
            as_padding(what, widths),
            whole(what, "dilation", gap),
        )
        for axis, tap, step, widths, gap in options
    ]
    clashing = {tap: s.offsets for tap, s in zip(taps, slidings, strict=True) if tap in x.axes}

    summed = (x.axes & others) - kept
    first = x.axes.index(summed[0]) if summed else len(x.axes)
    axes = x.axes[:first] + (others - x.axes) + (x.axes[first:] - summed)
    dtype = common_dtype((x, filters))
    dtype = INT32 if dtype == BOOL else dtype
    return _Product(promoted(x, dtype), renamed(promoted(filters, dtype), clashing), slidings, axes)


def conv(
    x: Operand,
    filters: Operand,
    window: Mapping[Any, AxisLike],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    keep: AxesLike = (),
    *,
    padding_mode: str = "zeros",
) -> Op:
    """Slide `filters` over `x` without flipping them, and sum the products.

    `window` maps each axis of `x` to slide along to the axis of `filters` that runs along it, as in
    `{H: R, W: S}`. Other axes that both have are summed, unless they are in `keep`, which gives
    grouped and depthwise convolutions. The result has `x`'s axes in order: the sliding ones have
    new lengths, and the filters' own axes stand where the first summed axis was, or else last.

    `stride`, `padding` and `dilation` are each one value, or a dict by sliding axis. A padding is a
    count, a pair `(before, after)`, or "valid", "same", "full" or "causal". `padding_mode` is as
    `pad`'s `mode`.
    """
    x, filters, slidings, axes = _product(
        "conv", (x, filters), window, stride, padding, dilation, keep
    )
    if padding_mode != "zeros":
        widths = {
            s.axis: (s.derive(s.width_before), s.derive(s.width_after)) for s in slidings if s.pads
        }
        x = continued("conv", x, widths, padding_mode)
        slidings = [s._replace(axis=own_axis("conv", x, s.axis), padding=(0, 0)) for s in slidings]
    return contracted(Windows(slidings).view(x), filters, axes, "conv")


def conv_transpose(
    x: Operand,
    filters: Operand,
    window: Mapping[Any, AxisLike],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    keep: AxesLike = (),
    *,
    output_padding: Any = 0,
) -> Op:
    """The transpose of `conv` with the same arguments: `x` has the axes of that one's result.

    A sliding axis gets the shortest length that `conv` would take to `x`'s, plus `output_padding`.
    With padding "same" it is instead `stride` times as long as in `x`.
    """
    what = "conv_transpose"
    x, filters, slidings, axes = _product(
        what, (x, filters), window, stride, padding, dilation, keep
    )
    moving = Axes([s.axis for s in slidings])
    extras = per_axis(what, x, moving, output_padding, [0] * len(moving))
    full: dict[Axis, Axis] = {}
    cut: dict[Axis, Axis] = {}
    starts: dict[Axis, Length] = {}
    for sliding, extra in zip(slidings, extras, strict=True):
        spread, axis = Spread(sliding, whole(what, "output_padding", extra, 0)), sliding.axis
        full[axis] = cut[axis] = axis.with_extent(sliding.derive(spread.full))
        if sliding.pads:
            cut[axis] = axis.with_extent(sliding.derive(spread.length))
            starts[axis] = sliding.derive(spread.start)
    dtype = x.dtype
    if dtype.itemsize == 2 and dtype.kind not in "iu":  # round once, after the windows are added
        x, filters = widened(x), widened(filters)
    moves = slides(axes, slidings, moving)
    products = contracted(x, filters, window_axes(axes, moves), what)
    onto, result = (
        Axes([new.get(axis, products.axes[k]) for k, axis in enumerate(axes)])
        for new in (full, cut)
    )
    return converted(folded(products, moves, onto, result, starts), dtype)


class Spread(NamedTuple):
    """The lengths along one axis of a transposed convolution, from its input's and the window's."""

    sliding: Sliding
    extra: int

    def start(self, places: int, size: int) -> int:
        return self.sliding.widths(places * self.sliding.stride, size)[0]

    def length(self, places: int, size: int) -> int:
        sliding = self.sliding
        if sliding.padding == "same":
            return places * sliding.stride + self.extra
        length = sliding.covered(places, size) - sum(sliding.widths(0, size)) + self.extra
        if length < 1 or places < 1:
            problem = f"{sliding.what}: nothing is left of axis {sliding.axis.label!r}"
            raise IncompatibleAxesError(report(problem, remedy="Pad less, or give a longer input."))
        return length

    def full(self, places: int, size: int) -> int:
        end = self.start(places, size) + self.length(places, size)
        return larger(end, self.sliding.covered(places, size))
