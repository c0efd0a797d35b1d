"""A computation with lengths that depend on values. It runs in stages, cut at those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from axgraph import graph
from axgraph.axes import Axes, Axis
from axgraph.errors import report
from axgraph.graph import ComputationOp, Op, Storage
from axgraph.graph.dtypes import BOOL
from axgraph.lengths import Measured
from axgraph.lowering import Source
from axgraph.transformers.computation import Computation
from axgraph.transformers.profile import Profile
from axgraph.transformers.summary import Remark

T = TypeVar("T")

Add = Callable[[ComputationOp, bool], Computation]
"""Makes a plain computation, given whether it is the last stage."""


class StagedComputation(Computation):
    """Each stage gives some lengths, and the values that later stages share with it.

    Those stages are fed the values, and for each length an empty array that has it.
    """

    def __init__(self, transformer: Any, op: ComputationOp, source: Source, add: Add) -> None:
        super().__init__(transformer, op, source)
        parameters, self._counts = list(op.parameters), list[list[Measured]]()
        self._stages: list[Computation] = []
        pending = _all_measured(source, parameters)
        while pending:
            ready = [x for x, needs in pending.items() if pending.keys().isdisjoint(needs)]
            pending = {x: needs for x, needs in pending.items() if x not in ready}
            counts = [x.count for x in ready]
            shared = _shared(counts, [*op.args, *(x.count for x in pending)], parameters)
            self._stages.append(add(ComputationOp([*counts, *shared], *parameters), False))
            self._counts.append(ready)
            empty = (Axes([Axis().with_extent(x), Axis(0)]) for x in ready)
            parameters += [*(Storage("placeholder", axes, BOOL) for axes in empty), *shared]
        self._stages.append(add(ComputationOp(op.results, *parameters), True))
        self._feeds_state = any(isinstance(x, Storage) and x.is_persistent for x in op.parameters)

    def __reduce__(self) -> Any:
        return _added_again, (self._definition, self.transformer)

    def __copy__(self) -> Computation:
        return _added_again(self._definition, self.transformer)

    @property
    def plan_count(self) -> int:
        return sum(stage.plan_count for stage in self._stages)

    def __call__(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        owner, values = self.transformer, self._all_given(args, feed_dict)
        with self._lock, owner._state_kept(True) if self._feeds_state else nullcontext():
            draws = owner._read(owner._slots.counter)
            try:
                return self._stages[-1](*self._last_feeds(values))
            except BaseException:
                owner._write(owner._slots.counter, draws)
                raise

    def explain(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> str:
        """Each stage's text. Given values, all stages but the last run, and the state is kept."""
        return self._joined(Computation.explain, args, feed_dict)

    def text(self, stage: str, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> str:
        return self._joined(lambda each: each.text(stage), args, feed_dict)

    def remarks(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> list[Remark]:
        """Each one's cost is its share of its own stage."""
        found = chain(*self._of_each(Computation.remarks, args, feed_dict))
        return sorted(found, key=lambda remark: -remark.cost)

    def scratch_bytes(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> int:
        return max(self._of_each(Computation.scratch_bytes, args, feed_dict))

    def _joined(self, text: Callable[[Computation], str], args: Any, feed_dict: Any) -> str:
        texts = enumerate(self._of_each(text, args, feed_dict), 1)
        return "\n\n".join(f"stage {k}\n{each}" for k, each in texts)

    def _of_each(self, look: Callable[[Computation], T], args: Any, feed_dict: Any) -> list[T]:
        with self._lock:
            if args or feed_dict is not None:
                with self.transformer._state_kept():
                    self._stages[-1].scratch_bytes(
                        *self._last_feeds(self._all_given(args, feed_dict))
                    )
            return list(map(look, self._stages))

    def profile(
        self, *args: Any, feed_dict: Mapping[Op, Any] | None = None, repeats: int = 5
    ) -> Profile:
        with self._lock, self.transformer._state_kept():
            feeds = self._last_feeds(self._all_given(args, feed_dict))
            runs = [x._timed(feeds[: len(x.parameters)], repeats) for x in self._stages]
        return Profile([[x for part in run for x in part] for run in zip(*runs, strict=True)])

    def _all_given(self, args: tuple[Any, ...], feed_dict: Mapping[Op, Any] | None) -> list[Any]:
        self._check_count(args := self._in_order(args, feed_dict))
        return list(args)

    def _last_feeds(self, feeds: list[Any]) -> list[Any]:
        for stage, lengths in zip(self._stages, self._counts, strict=False):
            values = stage(*feeds)
            for length, value in zip(lengths, values, strict=False):
                if value < 0:
                    problem = f"a length that depends on the data is {value}, which is negative"
                    raise ValueError(report(problem, at=length.count.location))
                feeds.append(np.empty((int(value), 0), bool))
            feeds += values[len(lengths) :]
        return feeds


def _added_again(op: ComputationOp, transformer: Any) -> Computation:
    return transformer.add_computation(op)


def _all_measured(source: Source, parameters: Sequence[Op]) -> dict[Measured, list[Measured]]:
    """Each with those that finding it needs."""
    found, pending = {}, list(source.lengths.measured)
    fed = set(parameters)
    for length in pending:  # the list grows
        if length not in found:
            ops = [x for x in _reached([length.count], fed) if x not in fed]
            found[length] = graph.LengthSnapshot(ops).measured
            pending += found[length]
    return found


def _reached(roots: Iterable[Op], cuts: set[Op]) -> list[Op]:
    return graph.ordered(roots, lambda op: () if op in cuts else op.running_args)


def _shared(roots: Sequence[Op], later: Sequence[Op], parameters: Sequence[Op]) -> list[Op]:
    """What `roots` compute from feeds or draws, and `later` needs too."""
    fed, varying = set(parameters), set(parameters)
    for op in _reached(roots, fed):
        if isinstance(op, graph.Assign):
            raise ValueError(report("a length cannot depend on an assignment", at=op.location))
        if op.is_random or not varying.isdisjoint(op.running_args):
            varying.add(op)
    kept = {op for op in varying - fed if op.has_value and not isinstance(op, graph.Read)}
    return [op for op in _reached(later, fed | kept) if op in kept]
