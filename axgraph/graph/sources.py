"""Primitives that make a tensor from no operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from axgraph.axes import NO_AXES, Axes, Axis
from axgraph.graph.context import Trace
from axgraph.graph.dtypes import FLOAT32, INT32, is_complex
from axgraph.graph.matching import tied
from axgraph.graph.op import Leaf, Op
from axgraph.graph.real_only import refusal
from axgraph.graph.rebuilding import Rebuilder
from axgraph.lengths import Length


class Constant(Leaf):
    """Known data. `value` is read-only, and either has the axes' shape or is 0-d and fills them.

    A constant without a declared dtype is weak, and keeps in `given` what was rounded to `value`.
    """

    kind = "constant"
    is_constant = True
    is_literal = False  # a number given as an operand, which no one can differentiate by or replace

    def __init__(
        self, value: np.ndarray, axes: Axes = NO_AXES, given: np.ndarray | None = None
    ) -> None:
        lengths = zip(axes, value.shape, strict=False)
        pairs = [(axis, axis.with_extent(Length(n))) for axis, n in lengths]
        super().__init__((), axes, value.dtype, tied(self.kind, pairs, ()))
        self.value, self.given = value, value if given is None else given
        self.is_weak = given is not None

    def follows_lengths(self, changes: Callable[[Length], bool]) -> bool:
        return not self.value.ndim and any(map(changes, self.extents()))

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Constant(self.value, r.axes(self.axes), self.given if self.is_weak else None)


class Arange(Op):
    """0, 1, … along its one axis, in int32. `is_users` if the user asked for it."""

    kind = "arange"

    def __init__(self, axis: Axis, is_users: bool = False) -> None:
        super().__init__((), Axes(axis), INT32)
        self.is_users = is_users

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Arange(r.axis(self.axes[0]), self.is_users)


class Size(Op):
    """A scalar: the product of the lengths of the `counted` axes.

    If their positions are to be numbered in some dtype, `numbered_in`, it must hold them all.
    """

    kind = "size"

    def __init__(self, counted: Axes, dtype: np.dtype, numbered_in: np.dtype | None = None) -> None:
        super().__init__((), NO_AXES, dtype)
        self.counted, self.numbered_in = counted, numbered_in
        self.is_weak = dtype == FLOAT32

    def extents(self) -> Iterable[Length]:
        return [axis.extent for axis in self.counted]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Size(r.axes(self.counted), self.dtype, self.numbered_in)


class Draw(NamedTuple):
    """What a random op's copies share: when the first was made, and within which traces."""

    serial: int
    traces: tuple[Trace, ...]


class Random(Op):
    """Fresh float32 or float64 draws for each call, and for each value of the int64 `steps`.

    `kind` is "uniform", on [0, 1), or "normal", with mean 0 and variance 1. The `steps` are the
    positions of the loops that it was made in. Any further args only have to be computed first.
    """

    def __init__(
        self,
        kind: str,
        axes: Axes,
        dtype: np.dtype,
        draw: Draw | None = None,
        steps: Sequence[Op] = (),
        after: Sequence[Op] = (),
    ) -> None:
        if is_complex(dtype):
            raise refusal(kind)
        super().__init__((*steps, *after), axes, dtype)
        self.kind, self.steps, self.is_weak = kind, tuple(steps), False
        self.draw = draw or Draw(self.serial, self.traces)
        self.draws = frozenset([self.draw])

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        steps, after = args[: len(self.steps)], args[len(self.steps) :]
        if r.step is not None and r.step[0] in self.draw.traces:
            steps = [r.step[1], *steps]
        after = r.after if r.after and not steps else after
        return Random(self.kind, r.axes(self.axes), self.dtype, self.draw, steps, after)
