"""A piece of graph as a function: the body of a loop, a branch, or work to be done again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np

from axgraph.axes import Axes
from axgraph.errors import report
from axgraph.graph.context import CONTEXT, Trace, changed_context
from axgraph.graph.dtypes import FLOAT32
from axgraph.graph.effects import Sequential
from axgraph.graph.op import Leaf, Op, Read
from axgraph.graph.rebuilding import Rebuilder, Shortcut, Step, possible_args
from axgraph.graph.sources import Constant
from axgraph.ir.ordering import ordered
from axgraph.support.locks import REGIONS_LOCK, guard_forks


class Parameter(Op):
    """A value that is handed to a region. It means nothing outside.

    It has its axes from `source`. If it `is_copy`, it also always has that op's value.
    """

    kind = "step_parameter"

    def __init__(
        self, axes: Axes, dtype: np.dtype, source: Op | None = None, is_copy: bool = False
    ) -> None:
        super().__init__((), axes, dtype)
        self.source, self.is_copy = source, is_copy

    @staticmethod
    def copy_of(op: Op) -> Parameter:
        return Parameter(op.axes, op.dtype, op, is_copy=True)

    def follows_lengths(self, changes: Callable[..., bool]) -> bool:
        return False  # whoever hands it over replaces it


def original(op: Op) -> Op:
    """The op that `op` is a copy of, through any number of regions; otherwise `op` itself."""
    while isinstance(op, Parameter) and op.is_copy and op.source is not None:
        op = op.source
    return op


class Result(Op):
    """One of the values of `producer`, its last arg, which has no value of its own."""

    def __init__(self, producer: Op, axes: Axes, dtype: np.dtype, *args: Op) -> None:
        super().__init__(args, axes, dtype)
        self.args += (producer,)
        self.kind, self.producer, self.is_weak = producer.kind, producer, False


class Region:
    """`results` as a function of `parameters` and `captures`, and of nothing else.

    The op that holds a region gives meaning to its parameters, and ends its args with a value for
    each capture. A region reads and writes no storage. `nesting` counts its levels of loops.
    """

    def __init__(
        self, parameters: Iterable[Op], captures: Iterable[Op], results: Iterable[Op]
    ) -> None:
        self.parameters, self._captures = tuple(parameters), tuple(captures)
        self._results = tuple(results)
        ops = ordered(self._results)
        self.draws = frozenset(draw for op in ops for draw in op.draws)
        self.has_users_rule = any(op.has_users_rule for op in ops)
        self.nesting = max((op.nesting for op in ops), default=0)

    @property
    def captures(self) -> tuple[Op, ...]:
        return self._captures

    @property
    def results(self) -> tuple[Op, ...]:
        return self._results

    def applied(self, values: Sequence[Op], **options: Any) -> list[Op]:
        """The results, on a value for each parameter and capture. `options` are `Rebuilder`'s."""
        given = dict(zip((*self.parameters, *self.captures), values, strict=True))
        return Rebuilder(given, copies_draws=True, is_shallow=True, **options).each(self.results)

    def rebuilt(
        self, parameters: Sequence[Op], captured: Sequence[Op], r: Rebuilder, defer: bool = False
    ) -> tuple[Region, list[Op]]:
        """Its counterpart on these `parameters`, and what it captures: perhaps more than before."""
        captured = list(captured)
        if r.step is not None and self._draws_in(r.step[0]):
            captured.append(r.step[1])
        if defer:
            return DeferredRegion(self, parameters, captured, r), captured
        return Region(parameters, *self._copied(parameters, captured, r, r.step)), captured

    def is_only_copied_by(self, r: Rebuilder) -> bool:
        """Whether its counterpart has the same ops. A user's rule may draw, which no op shows."""
        if r.step is not None and (self.has_users_rule or self._draws_in(r.step[0])):
            return False
        return r.is_shallow

    def _draws_in(self, trace: Trace) -> bool:
        return any(trace in draw.traces for draw in self.draws)

    def _copied(
        self, parameters: Sequence[Op], captured: Sequence[Op], r: Rebuilder, step: Step | None
    ) -> tuple[tuple[Op, ...], tuple[Op, ...]]:
        """The captures and the results of its counterpart."""
        captures = tuple(map(Parameter.copy_of, captured))
        for pair in zip((*self.parameters, *self.captures), (*parameters, *captures), strict=False):
            r.bind(*pair)
        if step is not None and self._draws_in(step[0]):
            step = step[0], captures[-1]
        return captures, tuple(r.each_inside(self.results, step))


class DeferredRegion(Region):
    """The counterpart of a region, whose ops are made when they are first needed.

    Closing a region copies all the regions within it, and so does differentiating it. Of the many
    copies that deep nesting leads to, few are ever looked at. So a mere copy of a mere copy that
    is still pending is taken straight from that one's `original`:

        A -r1-> (B) -r2-> (C) -r3-> D     becomes     A -Shortcut(r1, r2, r3)-> D
    """

    original: Region
    _copies: Rebuilder

    def __init__(
        self, original: Region, parameters: Sequence[Op], captured: Sequence[Op], r: Rebuilder
    ) -> None:
        self.parameters, self._captured = tuple(parameters), tuple(captured)
        self.draws, self.has_users_rule = original.draws, original.has_users_rule
        self.nesting, self.is_pending = original.nesting, True
        if original.is_only_copied_by(r):
            stages = [r]
            if _is_pending(original) and isinstance(original._copies, Shortcut):
                stages, original = [*original._copies.stages, r], original.original
            r = Shortcut(stages)
        self.original, self._copies, self._step = original, r, r.step
        self._context = CONTEXT.get()._replace(ensembles=None)

    @property
    def captures(self) -> tuple[Op, ...]:
        self._make()
        return self._captures

    @property
    def results(self) -> tuple[Op, ...]:
        self._make()
        return self._results

    def counterpart(self, op: Op) -> Op:
        """That of any function of the `original`'s parameters and captures."""
        self._make()
        if self._copies.has_met(op):
            return self._copies(op)
        with self._making():
            return self._copies(op)

    def _make(self) -> None:
        """Make its ops, after those of the pending regions that it comes from."""
        if not self.is_pending:
            return
        for region in ordered([self], lambda x: filter(_is_pending, [x.original])):
            with region._making():
                if region.is_pending:  # or another thread was first
                    region._captures, region._results = region.original._copied(
                        region.parameters, region._captured, region._copies, region._step
                    )
                    region.is_pending = False

    @contextmanager
    def _making(self) -> Iterator[None]:
        """New ops are made by one thread at a time, and as if they had not been deferred."""
        guard_forks()
        with REGIONS_LOCK, changed_context(**self._context._asdict()):
            yield


def _is_pending(region: Region) -> TypeGuard[DeferredRegion]:
    return isinstance(region, DeferredRegion) and region.is_pending


def close(
    trace: Trace,
    parameters: Sequence[Op],
    results: Sequence[Op],
    *,
    position: Op | None = None,
    stand_in: Callable[[Op], Op | None] = lambda op: None,
    is_shallow: bool = True,
) -> tuple[Region, list[Op]]:
    """The region of the ops that were made in `trace`, and the outer ops that it captures.

    A loop's step gives its `position`, one of the `parameters`. Its draws are then fresh for each,
    and what is the same for all stays outside. The other options are `Rebuilder`'s.
    """

    def operands(op: Op) -> Sequence[Op]:
        if (other := stand_in(op)) is not None:
            return (other,)
        if not _was_made_in(trace, op):
            return ()
        skipped = getattr(op, "skipped", None)  # only what lies outside can be fed or replaced
        is_final = skipped is not None and all(_was_made_in(trace, x) for x in skipped.ops)
        return op.args if is_final else possible_args(op)

    inside, needed = set(parameters), list(results)
    for op in ordered(results, operands):
        if stand_in(op) is None:
            if op in inside or not _was_made_in(trace, op):
                continue
            draws_here = any(trace in draw.traces for draw in op.draws)
            if position is not None and not draws_here and inside.isdisjoint(op.args):
                continue
        inside.add(op)
        needed += operands(op)
    for op in inside:
        op.enclosed_by = trace.kind

    outer = list(dict.fromkeys(op for op in needed if op not in inside))
    captured = [op if op.has_value else Sequential([op, _nothing()]) for op in outer]
    captures = [Parameter.copy_of(op) for op in captured]
    replacements = {op: op for op in parameters} | dict(zip(outer, captures, strict=True))
    step = None if position is None else (trace, position)
    copies = Rebuilder(
        replacements, stand_in=stand_in, step=step, copies_draws=True, is_shallow=is_shallow
    )
    new_results = copies.each(results)
    for op in inside:
        if op.given_name is not None and copies(op).given_name == op.given_name:
            copies(op)._name = op.name  # the user knows it by that name
    return Region(parameters, captures, new_results), captured


def refuse_enclosed(what: str, op: Op, unless: str | None = None) -> None:
    """The op that the user holds is not the one that runs, so nothing would come of using it."""
    if op.enclosed_by is not None and op.enclosed_by != unless:
        part = {"cond": "branch", "recompute": "function"}.get(op.enclosed_by, "step")
        problem = f"{what}: {op!r} lies inside a {op.enclosed_by}'s {part}"
        remedy = f"Use what the {op.enclosed_by} is given, or what it returns."
        raise ValueError(report(problem, remedy=remedy))


def _was_made_in(trace: Trace, op: Op) -> bool:
    """Data, and the reading of it, belongs to the whole graph."""
    maker = op.producer if isinstance(op, Result) else op
    return trace in maker.traces and not isinstance(op, Leaf | Read)


def _nothing() -> Op:
    return Constant(np.zeros((), FLOAT32))
