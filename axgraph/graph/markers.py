"""Primitives whose value is their first operand's."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from axgraph.axes import NO_AXES, Axes
from axgraph.errors import AxisError, report
from axgraph.graph.op import Op, operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import Parameter, original
from axgraph.ir.ordering import ordered
from axgraph.support.pickling import Portable

Rule = Callable[[Any, Op], Sequence[Op | None]]
"""From a `CustomGradient` and its cotangent to gradients."""


class StopGradient(Op):
    """The operand, through which no gradient flows."""

    kind = "stop_gradient"

    def __init__(self, x: Op) -> None:
        super().__init__((x,), x.axes, x.dtype)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return StopGradient(args[0])


class Print(Op):
    """The operand, which each call also prints, after `prefix` if that is not None."""

    kind = "print"

    def __init__(self, x: Op, prefix: str | None) -> None:
        super().__init__((x,), x.axes, x.dtype)
        self.prefix = prefix

    def _stays_weak(self) -> bool:
        return False

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Print(args[0], self.prefix)


class Skipped(NamedTuple):
    """The `ops` that a loss is computed without: probabilities, and the views of them.

    They lead from `sources` to `last`, which would have received the one gradient of `rule`.
    """

    ops: frozenset[Op]
    sources: frozenset[Op]
    last: Op
    rule: Rule


class CustomGradient(Op):
    """`value`, with a derivative of its own. The args are `(value, *inputs)`; only `value` runs.

    `rule(op, cotangent)` gives a gradient, or None, for each input. Compositions that must stay
    recognisable use this too, under their own `kind`: "softmax", "log_softmax" and "logsumexp"
    (along the axes `over`), "safelog", "sigmoidAtomic" and others. The ops between their inputs and
    `value` are that function's inner workings.

    For accuracy, `value` may skip some of the ops that the user made it from. `long_way` then gives
    the same value through them, and runs in its place if one of them is fed.
    """

    long_way: Op | None = None
    skipped: Skipped | None = None

    def __init__(
        self,
        value: Op,
        inputs: Sequence[Op],
        rule: Rule,
        kind: str = "custom_gradient",
        over: Axes = NO_AXES,
    ) -> None:
        super().__init__((value, *inputs), value.axes, value.dtype)
        self.rule = rule
        self.kind = kind
        self.over = over
        self.has_users_rule = kind == "custom_gradient"

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.args[1:]

    @property
    def running_args(self) -> Sequence[Op]:
        return self.args[:1]

    def skips(self, ops: Container[Op]) -> bool:
        """Whether one of `ops` lies on the `long_way` alone."""
        if self.long_way is None:
            return False
        if self.skipped is not None:
            return any(original(op) in ops for op in self.skipped.ops)
        numbers = ordered(
            [self.long_way], lambda op: [x for x in map(original, op.args) if x.is_weak]
        )
        return any(op in ops for op in numbers)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        extra = r.extra_of(args)
        if self.has_users_rule and extra != r.extra and not r.depth:  # the rule may reach more
            gradients = self.rule(self, Parameter(self.axes, self.dtype))
            extra = r.extra & (extra | r.extra_reaching([x for x in gradients if x is not None]))
        value = r.spread(args[0], extra)
        rule = _CarriedOver(self.rule, self, r)
        new = CustomGradient(value, args[1:], rule, self.kind, r.axes(self.over))
        if self.long_way is not None and r.has_met(self.long_way):
            new.long_way = r(self.long_way)
        if self.skipped is not None and r.has_met(self.skipped.last):
            ops, sources = (frozenset(r.each(group)) for group in self.skipped[:2])
            ops |= self.skipped.ops  # a region's copy must still know those outside
            last = _CarriedOver(self.skipped.rule, self, r)
            new.skipped = Skipped(ops, sources, r(self.skipped.last), last)
        return new


class _CarriedOver(Portable):
    """The user's `rule` for `op` knows only the old ops. So what it builds is rebuilt."""

    def __init__(self, rule: Rule, op: Op, r: Rebuilder) -> None:
        self.rule, self.op, self.r = rule, op, r

    def __call__(self, _: Op, cotangent: Op) -> Sequence[Op | None]:
        stages: list[tuple[_CarriedOver, Op]] = []  # a graph may be rebuilt thousands of times
        rule: Rule = self
        while isinstance(rule, _CarriedOver):
            stages.append((rule, cotangent))
            stand_in = Parameter(rule.op.axes, cotangent.dtype)
            rule.r.bind(stand_in, cotangent)
            rule, cotangent = rule.rule, stand_in
        gradients = rule(stages[-1][0].op, cotangent)
        for stage, cotangent in reversed(stages):
            op, r = stage.op, stage.r
            gradients = [None if x is None else r(operand(x)) for x in gradients]
            if lost := r.extra_of(x for x in gradients if x is not None) - cotangent.axes:
                problem = f"the extra axes {lost} reach a gradient's rule, but not its value"
                remedy = "List what the rule uses among the inputs of custom_gradient."
                raise AxisError(report(f"substitute: {problem}", remedy=remedy, at=op.location))
        return gradients
