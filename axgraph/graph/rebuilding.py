"""Rebuild a graph on other ops.

Since axes have names, rebuilding on operands that have one more axis maps the graph along it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from axgraph.axes import NO_AXES, Axes, Axis
from axgraph.graph.broadcasting import Broadcast
from axgraph.graph.context import CONTEXT, Trace
from axgraph.graph.op import Op, Tie
from axgraph.ir.ordering import ordered
from axgraph.lengths import Length, operands_first
from axgraph.support.pickling import Portable

Step = tuple[Trace, Op]
"""A loop's trace, and its position."""


def possible_args(op: Op) -> Sequence[Op]:
    """The args, and a `CustomGradient`'s long way, which may come to run in their place."""
    long_way = getattr(op, "long_way", None)
    return op.args if long_way is None else (*op.args, long_way)


class Rebuilder(Portable):
    """Gives each op's counterpart, which is the op itself where nothing has changed.

    It remembers them all, so that a gradient's rule can be carried over whenever it is needed.

    Args:
        replacements: The ops whose counterparts are given. They have the old ops' dtypes.
        extra: The axes that replacements may have beyond the old ops'. A counterpart has those that
            reach it first, in this order, and then the old op's own.
        lengths: Those that the replacements change.
        stand_in: For an old op that is to be left out, the old op that takes its place.
        step: The draws that were made in its trace come to depend on its position.
        after: What the draws are to wait for, so that they are made again.
        copies_draws: Whether random ops get counterparts in any case, which draw the same numbers.
        is_for_gradient: Whether only `deriv` uses the counterparts, which then need no `long_way`.
        is_shallow: Whether regions are merely copied: there are no `extra` axes or new `lengths`,
            and `stand_in` concerns no op within a region.
        since: Ops whose serial number is below this stay, since nothing of theirs is replaced.
    """

    def __init__(
        self,
        replacements: Mapping[Op, Op],
        extra: Axes = NO_AXES,
        lengths: Mapping[Length, Length] = {},
        stand_in: Callable[[Op], Op | None] = lambda op: None,
        step: Step | None = None,
        after: Sequence[Op] = (),
        copies_draws: bool = False,
        is_for_gradient: bool = False,
        is_shallow: bool = False,
        since: int = 0,
    ) -> None:
        self.is_shallow, self._since = is_shallow, since
        self._copies_draws, self._is_for_gradient = copies_draws, is_for_gradient
        self.extra, self.step, self.after = extra, step, tuple(after)
        self._lengths, self._stand_in = dict(lengths), stand_in
        self.depth = 0  # how many regions it is in
        self._new: dict[Op, Op] = {}
        for old, new in replacements.items():
            self.bind(old, new)

    def __call__(self, op: Op) -> Op:
        return self._new[op] if op in self._new else self.each([op])[0]

    def each(self, roots: Iterable[Op]) -> list[Op]:
        roots, new = list(roots), self._new
        for op in ordered(roots, self._needs):
            if op in new:
                continue
            if self._stays(op):
                new[op] = op
            elif (other := self._stand_in(op)) is not None:
                new[op] = new[other]
            else:
                new[op] = self._on(op, [new[arg] for arg in op.args])
        return [new[op] for op in roots]

    def each_inside(self, roots: Iterable[Op], step: Step | None) -> list[Op]:
        """As `each`, for the results of a region, in which a loop's position is `step`'s."""
        outside = self.depth, self.step, self.after
        self.depth, self.step, self.after = self.depth + 1, step, ()
        try:
            return self.each(roots)
        finally:
            self.depth, self.step, self.after = outside

    def bind(self, old: Op, new: Op) -> None:
        self._new[old] = self._in_order(old, new)

    def has_met(self, op: Op) -> bool:
        return op in self._new

    def _stays(self, op: Op) -> bool:
        return op.serial < self._since and not self.depth

    def _needs(self, op: Op) -> Sequence[Op]:
        if op in self._new or self._stays(op):
            return ()
        if (other := self._stand_in(op)) is not None:
            return (other,)
        return op.args if self._is_for_gradient else possible_args(op)

    def _on(self, op: Op, args: list[Op]) -> Op:
        """The counterpart of `op`, given those of its args."""
        is_same = all(ours is theirs for ours, theirs in zip(args, op.args, strict=True))
        return op if is_same and not self._is_affected(op) else self._rebuilt(op, args)

    def _is_affected(self, op: Op) -> bool:
        """Whether `op` must be rebuilt though its operands stay."""
        if op.has_users_rule:  # which may use anything
            return True
        if op.draws and (self.depth or self._copies_draws):  # no two regions may share one
            return True
        return bool(self._lengths) and op.follows_lengths(self.changes)

    def _rebuilt(self, op: Op, args: list[Op]) -> Op:
        outside = CONTEXT.get()
        CONTEXT.set(
            outside._replace(
                scope=op.scope,
                metadata=op.metadata,
                location=op.location,
                gradient_of=op.gradient_of,
            )
        )
        try:
            new = self._counterpart(op, args)
            if all(new is not arg for arg in args):  # flex orders the scales of old files by it
                vars(new)["first_serial"] = getattr(op, "first_serial", op.serial)
            if new.serial > op.serial and new.given_name is None and op.given_name is not None:
                new.given_name = op.given_name
            new = self._in_order(op, new)
            recall = getattr(op, "recall", None)  # see `axgraph.nn.inference`
            if recall is not None and all(new is not arg for arg in args):
                vars(new)["recall"] = recall.rebuilt(self)
            return new
        finally:
            CONTEXT.set(outside)

    def _counterpart(self, op: Op, args: list[Op]) -> Op:
        return op.rebuilt(args, self)

    def _in_order(self, old: Op, new: Op) -> Op:
        if not self.extra or not new.has_value:
            return new
        order = (self.extra_of([new]) - old.axes) + [new.axes[new.axes.index(a)] for a in old.axes]
        return new if order == new.axes else Broadcast(new, order)

    # What the ops' own `rebuilt` methods work with

    def extra_of(self, ops: Iterable[Op]) -> Axes:
        """The extra axes that any of these counterparts has."""
        if not self.extra:
            return NO_AXES
        return self.extra & [axis for op in ops for axis in op.axes]

    def extra_drawn(self, op: Op) -> Axes:
        """The extra axes along which the draws of this old op come to differ."""
        return NO_AXES

    def extra_reaching(self, roots: Iterable[Op]) -> Axes:
        """The extra axes that the counterparts of these old ops would have."""
        return self.extra_of(self._new[op] for op in ordered(roots, self._needs) if op in self._new)

    def spread(self, op: Op, extra: Axes) -> Op:
        """A counterpart, repeated along those of `extra` that it lacks."""
        return op if extra.is_sub_set(op.axes) else Broadcast(op, extra | op.axes)

    def length(self, length: Length) -> Length:
        known = self._lengths
        if not known:
            return length
        for old in operands_first([length], skip=known.__contains__):
            operands = tuple(known[operand] for operand in old.operands)
            is_same = old.formula is None or operands == old.operands
            known[old] = (
                old if is_same or not old.formula else Length.derive(old.formula, *operands)
            )
        return known[length]

    def changes(self, length: Length) -> bool:
        return self.length(length) is not length

    def axis(self, axis: Axis) -> Axis:
        if axis.is_flattened and self.changes(axis.extent):
            return self.axes(axis.axes).flatten(force=True)
        return axis.with_extent(self.length(axis.extent))

    def axes(self, axes: Axes, args: Iterable[Op] = ()) -> Axes:
        """An old op's `axes`, behind the extra ones of its new `args`."""
        own = Axes(map(self.axis, axes)) if self._lengths else axes
        return self.extra_of(args) + own if self.extra else own

    def ties(self, ties: Iterable[Tie]) -> list[Tie]:
        return [Tie(self.axis(left), self.axis(right)) for left, right in ties]


class Shortcut(Rebuilder):
    """Copies a region once, where each of the shallow `stages` would have copied it in turn.

    A gradient's rule in the region may use ops from outside it. Those do go through all stages.
    """

    def __init__(self, stages: Sequence[Rebuilder]) -> None:
        is_for_gradient = any(stage._is_for_gradient for stage in stages)
        super().__init__({}, is_for_gradient=is_for_gradient, is_shallow=True)
        self.stages = tuple(stages)
        self._inside: set[Op] = set()

    def bind(self, old: Op, new: Op) -> None:
        super().bind(old, new)
        self._inside.add(old)

    def _on(self, op: Op, args: list[Op]) -> Op:
        if not self._inside.isdisjoint(op.args) or (self.depth and self._is_affected(op)):
            self._inside.add(op)
            return self._rebuilt(op, args)
        for stage in self.stages:
            op = stage(op)
        return op
