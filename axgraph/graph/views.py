"""Primitives that only move elements, and `Fold`, which adds up those that a window repeats."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from axgraph.axes import Axes, Axis
from axgraph.graph.matching import tied
from axgraph.graph.op import Op, Tie
from axgraph.graph.rebuilding import Rebuilder
from axgraph.lengths import ZERO, Length


class Rename(Op):
    """The same array under other `axes`, position by position."""

    def __init__(self, x: Op, axes: Axes, kind: str = "rename", ties: Iterable[Tie] = ()) -> None:
        ties = [*ties, *tied(kind, zip(x.axes, axes, strict=True), [x])]
        super().__init__((x,), axes, x.dtype, ties)
        self.kind = kind

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Rename(args[0], r.axes(self.axes, args), self.kind, r.ties(self.ties))


class Reshape(Op):
    """The operand's elements, in row-major order, on `axes` of the same total size."""

    kind = "reshape"

    def __init__(self, x: Op, axes: Axes, ties: Iterable[Tie] = ()) -> None:
        ties = [*ties, *tied(self.kind, [(x.axes.flatten(), axes.flatten())], [x])]
        super().__init__((x,), axes, x.dtype, ties)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Reshape(args[0], r.axes(self.axes, args), r.ties(self.ties))


class Span(NamedTuple):
    """Positions `start + i * step` of an axis of a large tensor, for each `i` along `axis`.

    With `axis` None it is the one position `start`, and the small tensor has no axis for it.
    `step` may be negative. The positions are always within bounds.
    """

    axis: Axis | None
    start: Length = ZERO
    step: int = 1


def _spans(spans: Sequence[Span], args: Sequence[Op], r: Rebuilder) -> list[Span]:
    own = [Span(axis and r.axis(axis), r.length(start), step) for axis, start, step in spans]
    return [*map(Span, r.extra_of(args)), *own]


class Slice(Op):
    """Part of the operand. `spans` has one entry for each of its axes, in order."""

    kind = "slice"

    def __init__(self, x: Op, spans: Sequence[Span]) -> None:
        super().__init__((x,), Axes([s.axis for s in spans if s.axis is not None]), x.dtype)
        self.spans = tuple(spans)

    def extents(self) -> Iterable[Length]:
        return [*super().extents(), *(span.start for span in self.spans)]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Slice(args[0], _spans(self.spans, args, r))


class Pad(Op):
    """The reverse of `Slice`: the operand placed at `spans`, one for each of `axes`, amid `fill`.

    The operand's axes are those of the spans, in order. If it `is_gradient`, its zeros stand for
    the positions that a slice left out.
    """

    kind = "pad"

    def __init__(
        self, x: Op, spans: Sequence[Span], axes: Axes, fill: float = 0, is_gradient: bool = False
    ) -> None:
        super().__init__((x,), axes, x.dtype)
        self.spans = tuple(spans)
        self.fill, self.is_gradient = fill, is_gradient

    def extents(self) -> Iterable[Length]:
        return [*super().extents(), *(span.start for span in self.spans)]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        spans, axes = _spans(self.spans, args, r), r.axes(self.axes, args)
        return Pad(args[0], spans, axes, self.fill, self.is_gradient)


class Concatenate(Op):
    """The operands, which share a dtype and their axes in order, joined along position `dim`."""

    kind = "concatenate"

    def __init__(self, parts: Sequence[Op], dim: int) -> None:
        first, ties = parts[0], []
        for part in parts[1:]:
            pairs = [p for k, p in enumerate(zip(first.axes, part.axes, strict=True)) if k != dim]
            ties += tied(self.kind, pairs, [first, part])
        joined = first.axes[dim].resized(lambda *n: sum(n), *(p.axes[dim] for p in parts[1:]))
        axes = Axes([*first.axes[:dim], joined, *first.axes[dim + 1 :]])
        super().__init__(parts, axes, first.dtype, ties)
        self.dim = dim

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        extra = r.extra_of(args)
        return Concatenate([r.spread(part, extra) for part in args], len(extra) + self.dim)


class Slide(NamedTuple):
    """A window that moves along dimension `dim` of a tensor.

    Place `p` along `places` and offset `r` along `offsets` mean the tensor's position
    `p * stride + r * dilation`, which is always within bounds.
    """

    dim: int
    places: Axis
    offsets: Axis
    stride: int
    dilation: int


def _slides(slides: Sequence[Slide], args: Sequence[Op], r: Rebuilder) -> list[Slide]:
    extra = len(r.extra_of(args))
    return [Slide(extra + k, r.axis(a), r.axis(b), *steps) for k, a, b, *steps in slides]


def window_axes(axes: Axes, slides: Sequence[Slide]) -> Axes:
    """`axes` with each slide's `places` at its `dim`, followed by each slide's `offsets`."""
    places = {slide.dim: slide.places for slide in slides}
    moved = [places.get(dim, axis) for dim, axis in enumerate(axes)]
    return Axes([*moved, *(slide.offsets for slide in slides)])


class Window(Op):
    """Every place of a sliding window, as a view of the operand. Its axes are `window_axes`."""

    kind = "window"

    def __init__(self, x: Op, slides: Sequence[Slide]) -> None:
        super().__init__((x,), window_axes(x.axes, slides), x.dtype)
        self.slides = tuple(slides)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Window(args[0], _slides(self.slides, args, r))


class Fold(Op):
    """The transpose of `Window`: adds each element, from zeros, to the position it would view.

    The operand's axes are `window_axes(axes, slides)`, in that order.
    """

    kind = "fold"

    def __init__(self, x: Op, slides: Sequence[Slide], axes: Axes) -> None:
        super().__init__((x,), axes, x.dtype)
        self.slides = tuple(slides)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Fold(args[0], _slides(self.slides, args, r), r.axes(self.axes, args))
