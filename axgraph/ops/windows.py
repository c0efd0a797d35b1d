"""Where a sliding window goes: the options and lengths that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from axgraph.axes import Axes, Axis
from axgraph.errors import IncompatibleAxesError, report
from axgraph.graph import Fold, Op, Slice, Slide, Span, Window
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.views import window_axes
from axgraph.ir.symbolic import larger
from axgraph.lengths import Length
from axgraph.ops.shape import permuted
from axgraph.ops.slicing import padded_by, width_pair

_NAMED_PADDINGS: dict[str, Callable[[int], tuple[int, int]]] = {
    "valid": lambda extra: (0, 0),
    "full": lambda extra: (extra, extra),
    "causal": lambda extra: (extra, 0),
}


class Sliding(NamedTuple):
    """A window with one position for each of `offsets`, moving along `axis` for the op `what`."""

    what: str
    axis: Axis
    offsets: Axis
    stride: int
    padding: str | tuple[int, int]
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def pads(self) -> bool:
        return self.padding not in ("valid", (0, 0)) or self.ceil_mode

    def reach(self, size: int) -> int:
        """How many positions lie between the window's ends, both included."""
        if size == 0:
            raise IncompatibleAxesError(report(f"{self._about()} is empty"))
        return self.dilation * (size - 1) + 1

    def widths(self, length: int, size: int) -> tuple[int, int]:
        """The padding that was asked for, before and after an axis of `length`."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding != "same":
            return _NAMED_PADDINGS[self.padding](self.reach(size) - 1)
        total = larger(self.covered(-(-length // self.stride), size) - length, 0)
        return total // 2, total - total // 2

    def covered(self, places: int, size: int) -> int:
        """How many positions lie between the ends of the first and last of `places` windows."""
        return (places - 1) * self.stride + self.reach(size)

    def places(self, length: int, size: int) -> int:
        """How many places the window takes along an axis of `length`."""
        before, after = self.widths(length, size)
        spare = before + length + after - self.reach(size)
        count = (-(-spare // self.stride) if self.ceil_mode else spare // self.stride) + 1
        if self.ceil_mode and (count - 1) * self.stride >= before + length:
            count -= 1  # the last window would hold nothing but padding
        if count < 1:
            problem = (
                f"{self._about()} spans {self.reach(size)} positions, "
                f"but the axis has only {before + length + after} with its padding"
            )
            raise IncompatibleAxesError(report(problem, remedy="Pad more, or shrink the window."))
        return count

    def width_before(self, length: int, size: int) -> int:
        return self.widths(length, size)[0]

    def width_after(self, length: int, size: int) -> int:
        """The padding after the axis, with any more that a partial last window needs."""
        before, after = self.widths(length, size)
        return larger(after, self.covered(self.places(length, size), size) - before - length)

    def derive(self, formula: Callable[[int, int], int]) -> Length:
        """`formula` of the axis's length and the window's size."""
        return Length.derive(formula, self.axis.extent, self.offsets.extent)

    def _about(self) -> str:
        return f"{self.what}: the window along axis {self.axis.label!r}"


def sliding_axes(what: str, x: Op, window: Any) -> Axes:
    if not isinstance(window, Mapping):
        raise ValueError(report(f"{what}: window must be a dict by axis, not {window!r}"))
    return own_axes(what, x, list(window))


def per_axis(what: str, x: Op, axes: Axes, option: Any, defaults: Sequence[Any]) -> list[Any]:
    """An option's value for each of the sliding `axes`, from one value or a dict by axis."""
    if option is None:
        return list(defaults)
    if not isinstance(option, Mapping):
        return [option] * len(axes)
    keys = own_axes(what, x, list(option))
    if stray := keys - axes:
        problem = f"an option is given for {stray}, along which no window slides"
        raise axes_error(what, problem, [x], "Add the axis to window, or drop the option.")
    chosen = dict(zip(keys, option.values(), strict=True))
    return [chosen.get(axis, default) for axis, default in zip(axes, defaults, strict=True)]


def whole(what: str, name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        problem = f"{what}: {name} must be a whole number from {least} up, not {value!r}"
        raise ValueError(report(problem, remedy="Give one number, or a dict by axis."))
    return int(value)


def as_padding(what: str, padding: Any) -> str | tuple[int, int]:
    if not isinstance(padding, str):
        return width_pair(what, padding)
    if padding != "same" and padding not in _NAMED_PADDINGS:
        remedy = "The named paddings are 'valid', 'same', 'full' and 'causal'."
        raise ValueError(report(f"{what}: {padding!r} is not a padding", remedy=remedy))
    return padding


class Windows:
    """The windows that `slidings` describe, over any tensor that has their axes."""

    def __init__(self, slidings: Sequence[Sliding]) -> None:
        self.slidings = slidings
        self.places = [s.axis.with_extent(s.derive(s.places)) for s in slidings]
        self.widths = {s.axis: self._widths(s) for s in slidings if s.pads}

    @staticmethod
    def _widths(sliding: Sliding) -> tuple[Length, Length]:
        return sliding.derive(sliding.width_before), sliding.derive(sliding.width_after)

    def view(self, x: Op, fill: float = 0) -> Op:
        """Each window of `x`, which is first padded with `fill`."""
        return Window(padded_by(x, self.widths, fill), slides(x.axes, self.slidings, self.places))

    def fold(self, values: Op, like: Op) -> Op:
        """The transpose of `view(like)`. `values` is broadcast to that view's axes."""
        starts = {axis: before for axis, (before, _) in self.widths.items()}
        whole_axes = padded_by(like, self.widths).axes
        moves = slides(like.axes, self.slidings, self.places)
        return folded(values, moves, whole_axes, like.axes, starts)


def slides(axes: Axes, slidings: Sequence[Sliding], places: Sequence[Axis]) -> list[Slide]:
    return [
        Slide(axes.index(s.axis), along, s.offsets, s.stride, s.dilation)
        for s, along in zip(slidings, places, strict=True)
    ]


def folded(
    values: Op, moves: Sequence[Slide], onto: Axes, axes: Axes, starts: Mapping[Axis, Length]
) -> Op:
    """Add windows up on the axes `onto`, then cut out `axes`, beginning at `starts`."""
    total = Fold(permuted(values, window_axes(onto, moves)), moves, onto)
    spans = [Span(axis, starts[axis]) if axis in starts else Span(axis) for axis in axes]
    return Slice(total, spans) if starts else total
