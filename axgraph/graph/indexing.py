"""Primitives that take positions from a tensor of integers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from axgraph.axes import Axes, Axis
from axgraph.graph.dtypes import is_complex
from axgraph.graph.matching import shared, tied
from axgraph.graph.op import Op
from axgraph.graph.real_only import refusal
from axgraph.graph.rebuilding import Rebuilder
from axgraph.lengths import Length


class CheckIndex(Op):
    """The integer operand, unchanged. The call raises `IndexError` unless all lie within `axis`.

    `kind` names the user's function, for the message.
    """

    def __init__(self, indices: Op, axis: Axis, kind: str) -> None:
        super().__init__((indices,), indices.axes, indices.dtype)
        self.axis = axis
        self.kind = kind

    def extents(self) -> Iterable[Length]:
        return [*super().extents(), self.axis.extent]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return CheckIndex(args[0], r.axis(self.axis), self.kind)


class Gather(Op):
    """`x` at the positions `indices` along its dimension `dim`. The args are `(x, indices)`.

    The op's axes are `x`'s, with `dim` replaced by those of `indices` that are not among the rest;
    those that are among them are matched. `indices` may itself have an axis named like `dim`,
    which is then a new axis. Nothing is checked here: see `CheckIndex`. `dim` may be empty.
    """

    kind = "take"

    def __init__(self, x: Op, indices: Op, dim: int) -> None:
        before, after = x.axes[:dim], x.axes[dim + 1 :]
        rest = before + after
        ties = tied(self.kind, shared(rest, indices.axes), [x, indices])
        super().__init__((x, indices), before + (indices.axes - rest) + after, x.dtype, ties)
        self.dim = dim

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Gather(args[0], args[1], len(r.extra_of(args[:1])) + self.dim)


class Scatter(Op):
    """The transpose of `Gather`: adds `values` into zeros on `axes`, at `indices` along `dim`.

    The args are `(values, indices)`; `values` has the axes of that gather, in order.
    """

    kind = "scatter"

    def __init__(self, values: Op, indices: Op, dim: int, axes: Axes) -> None:
        super().__init__((values, indices), axes, values.dtype)
        self.dim = dim

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        extra = r.extra_of(args)
        axes = r.axes(self.axes, args)
        return Scatter(r.spread(args[0], extra), args[1], len(extra) + self.dim, axes)


class Update(Op):
    """`x`, with `values` combined into it at `indices` along `dim`. The args are in that order.

    `values` has the axes of that gather, in order. `function` is one of `Reduce`'s, or "replace",
    for which the indices may repeat along one axis only; the last then wins.
    """

    def __init__(self, function: str, x: Op, values: Op, indices: Op, dim: int) -> None:
        if is_complex(x.dtype) and function != "replace":
            raise refusal(function)
        others = x.axes[:dim] + x.axes[dim + 1 :]
        self.kind = "put" if function == "replace" else "scatter"
        ties = tied(self.kind, shared(others, values.axes), [x, values])
        super().__init__((x, values, indices), x.axes, x.dtype, ties)
        self.function, self.dim = function, dim

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        extra = r.extra_of(args)
        x, values = (r.spread(arg, extra) for arg in args[:2])
        return Update(self.function, x, values, args[2], len(extra) + self.dim)
