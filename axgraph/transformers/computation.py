"""`Computation`: the calling convention."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any
from weakref import ref

import numpy as np

from axgraph.errors import report
from axgraph.graph import ComputationOp, Op, Print
from axgraph.ir.indexing import Shape
from axgraph.ir.program import FAILED_GUARD, Fault
from axgraph.ir.text import Listing
from axgraph.lowering import Source
from axgraph.lowering.printing import show
from axgraph.passes.pipeline import optimized
from axgraph.support import trees
from axgraph.transformers import feeds, summary
from axgraph.transformers.backend import Timing
from axgraph.transformers.plans import Compiled, Plans, lower_for
from axgraph.transformers.profile import Profile
from axgraph.transformers.summary import Remark


class Computation:
    """A graph as a function. `Transformer.computation` makes one.

    Attributes:
        transformer: The transformer whose state it reads and writes.
        results: What it computes, in the structure that a call returns.
        parameters: The ops that a call takes values for, in order.
    """

    def __init__(self, transformer: Any, op: ComputationOp, source: Source) -> None:
        self.transformer = transformer
        self.results = op.results
        self.parameters = op.parameters
        self._definition, self._source = op, source
        self._lock = transformer._lock
        self._arrange = _arranger(op)
        self._plans = Plans(source)
        self._forget_executables()

    def __reduce__(self) -> Any:
        """A copy belongs to a copy of the transformer."""
        return _added_again, (self._definition, self._source, self.transformer, type(self))

    def __copy__(self) -> Computation:
        return _added_again(*self.__reduce__()[1])

    @property
    def plan_count(self) -> int:
        """How many plans its calls have needed so far. One serves a range of fed lengths."""
        return self._plans.made

    def __call__(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        """Run, with the parameters' values in order or in `feed_dict`, and return fresh arrays.

        A value is an array of its parameter's shape, a single number, or an `xarray.DataArray`
        whose dimensions are named like the axes. If the call raises, no state has changed.
        """
        if feed_dict is not None:
            args = self._in_order(args, feed_dict)
        with self._lock:
            try:
                values = self._try_run(args)
                if values is None:
                    values = self._run(args)
            except Fault as fault:
                raise self._explained(fault) from None
        values.append(None)
        return self._arrange(values)

    def explain(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> str:
        """What a call does, as text: the costliest `remarks`, and then each step. Nothing runs.

        Where lengths come from the feed, it describes the latest call, or one with these values.
        """
        with self._inspected(args, feed_dict) as compiled:
            executable = compiled.executable
            (heading, steps), shares = (
                executable.explain(),
                summary.shares_of(executable.estimates()),
            )
            found = summary.remarks(shares, executable.declined)
            return "\n".join(
                [heading, *self._plans.describe(compiled), *summary.lines(shares, found), steps]
            )

    def remarks(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> list[Remark]:
        """What the compiler wanted to do for speed or memory and could not, the costliest first.

        Each has a `kind`, the user's line as its `location`, a `reason`, and a `cost`: the
        estimated share of the call, from 0 to 1. The values are as for `explain`. Nothing runs.
        """
        with self._inspected(args, feed_dict) as compiled:
            shares = summary.shares_of(compiled.executable.estimates())
            return summary.remarks(shares, compiled.executable.declined)

    def scratch_bytes(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> int:
        """The memory that a call needs beyond state, feeds and results, even if there is less.

        The values are as for `explain`. Nothing runs, and nothing is allocated.
        """
        with self._inspected(args, feed_dict) as compiled:
            return compiled.executable.scratch_bytes()

    def text(self, stage: str, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> str:
        """The compiler's IR at a `stage`: "program", "optimized" or "plan".

        Equal graphs give equal text, in any process. The values are as for `explain`.
        """
        if not isinstance(stage, str) or stage not in ("program", "optimized", "plan"):
            remedy = 'Give "program", "optimized" or "plan".'
            raise ValueError(report(f"text: there is no stage {stage!r}", remedy=remedy))
        rewriter, target = self.transformer._rewriter, self.transformer._target
        with self._inspected(args, feed_dict) as compiled:
            if stage == "plan":
                return compiled.executable.text()
            layouts = rewriter.backend.layouts if compiled.symbols else None
            lowered, _ = lower_for(
                self._source, compiled.executable.shapes, rewriter, target, layouts
            )
        program = rewriter.plain(lowered.program)
        return str(Listing(program if stage == "program" else optimized(program, target)))

    @contextmanager
    def _inspected(
        self, args: tuple[Any, ...], feed_dict: Mapping[Op, Any] | None
    ) -> Iterator[Compiled]:
        """The executable for these values, of which only the shapes are used; or the latest."""
        with self._lock:
            if args or feed_dict is not None:
                with self.transformer._rewriter.checking():
                    compiled = self._select(self._measured(self._in_order(args, feed_dict))[1])
            elif self._plans.kept:
                compiled = self._latest()
            else:
                compiled = self._select(self._shapes([None] * len(self.parameters)))
            yield compiled

    def profile(
        self, *args: Any, feed_dict: Mapping[Op, Any] | None = None, repeats: int = 5
    ) -> Profile:
        """Time each kernel over `repeats` calls with these values. The state stays as it was."""
        return Profile(self._timed(self._in_order(args, feed_dict), repeats))

    def _timed(self, args: Sequence[Any], repeats: int) -> list[list[Timing]]:
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        runs = []
        with self._lock:
            compiled, arrays = self._prepare(args)
            try:
                for _ in range(repeats):
                    with self.transformer._state_kept():
                        runs.append(self._falling_back(compiled, "profile", arrays))
            except Fault as fault:
                raise self._explained(fault) from None
        return runs

    def __repr__(self) -> str:
        parameters = ", ".join(f"{op.name}{op.axes}" for op in self.parameters)
        return f"<{self.transformer.transformer_name} computation of ({parameters})>"

    def _forget_executables(self) -> None:
        self._plans.kept = []
        self._try_run: Callable[[tuple[Any, ...]], list[Any] | None] = _decline

    def _latest(self) -> Compiled:
        return self._plans.kept[-1]

    def _explained(self, fault: Fault) -> Exception:
        return self._latest().explained(fault)

    def _raise_explained(self, error: object) -> None:
        if isinstance(error, Fault):
            raise self._explained(error) from None

    def _run(self, args: tuple[Any, ...]) -> list[Any]:
        compiled, arrays = self._prepare(args)
        if not compiled.prints:
            return self._falling_back(compiled, "run", arrays)
        with self.transformer._state_kept(unless_it_ends_well=True):  # printing can fail
            values = self._falling_back(compiled, "run", arrays)
            for op, value in zip(compiled.prints, values[-len(compiled.prints) :], strict=True):
                self._show(op, value)
        return values[: -len(compiled.prints)]

    def _falling_back(self, compiled: Compiled, method: str, feeds: Any) -> Any:
        """Call a method of the executable; if a guard fails, `run` or `profile` one without any.

        The next call tries the first again, so that results never depend on earlier calls.
        """
        try:
            return getattr(compiled.executable, method)(feeds)
        except Fault as fault:
            if fault.code != FAILED_GUARD:
                raise
        general = self._select(tuple(compiled.executable.shapes), guards=False)
        return getattr(general.executable, method.removeprefix("try_"))(feeds)

    def _show(self, op: Print, value: np.ndarray) -> None:
        """Print a value, or one for each step of the scans that hold `op`."""
        if not self.transformer._rewriter.is_silent:
            for step in np.ndindex(value.shape[: value.ndim - len(op.axes)]):
                show(op, value[step])

    def _in_order(
        self, args: tuple[Any, ...], feed_dict: Mapping[Op, Any] | None
    ) -> tuple[Any, ...]:
        if feed_dict is None:
            return args
        if args:
            raise ValueError(report("give values in order or in feed_dict, but not both"))
        if not isinstance(feed_dict, (dict, Mapping)):  # dict is the quicker test
            raise ValueError(report(f"feed_dict must be a dict by op, not {type(feed_dict)}"))
        if len(feed_dict) == len(self.parameters):
            try:
                return tuple([feed_dict[op] for op in self.parameters])
            except KeyError:
                pass
        details = [f"missing: {op!r}" for op in self.parameters if op not in feed_dict]
        details += [f"not a parameter: {key!r}" for key in feed_dict if key not in self.parameters]
        raise ValueError(report("feed_dict must have one entry for each parameter", *details))

    def _prepare(self, args: Sequence[Any]) -> tuple[Compiled, list[Any]]:
        """Check and convert the values, and find the executable for their shapes."""
        with self.transformer._rewriter.checking():
            arrays, shapes = self._measured(args)
            return self._select(shapes), [
                feeds.conformed(array, op, shape) if isinstance(array, np.ndarray) else array
                for array, op, shape in zip(arrays, self.parameters, shapes, strict=True)
            ]

    def _measured(self, args: Sequence[Any]) -> tuple[list[Any], tuple[Shape, ...]]:
        """The values as arrays of any dtype and layout, and the parameters' shapes."""
        self._check_count(args)
        arrays = self._as_arrays(self.transformer._rewriter.feeds(self._source, args))
        return arrays, self._shapes([array.shape or None for array in arrays])

    def _check_count(self, args: Sequence[Any]) -> None:
        if len(args) != len(parameters := self.parameters):
            problem = f"this computation takes {len(parameters)} values, but got {len(args)}"
            raise ValueError(report(problem, *(f"parameter: {op!r}" for op in parameters)))

    def _as_arrays(self, args: Sequence[Any]) -> list[Any]:
        arrays = []
        for value, op, shape in zip(args, self.parameters, self._source.feed_shapes, strict=True):
            array = self.transformer._rewriter.device_array(value, op)
            if array is None:
                array = feeds.as_array(value, op, shape)
            elif array.shape:
                feeds.check_shape(array.shape, op, shape)
            arrays.append(array)
        feeds.check_coordinates(args, self.parameters)
        return arrays

    def _shapes(self, fed: Sequence[Shape | None]) -> tuple[Shape, ...]:
        """The parameters' shapes, from those that are fed. A single number says nothing."""
        pairs = zip(fed, self._source.feed_shapes, strict=True)
        shapes: tuple[Any, ...] = tuple([shape or declared for shape, declared in pairs])
        if not any(None in shape for shape in shapes):
            return shapes
        given = [(op, s) for op, s in zip(self.parameters, fed, strict=True) if s is not None]
        lengths = self._source.bind(given)
        return tuple(lengths.shape(op.axes) for op in self.parameters)

    def _select(self, shapes: tuple[Shape, ...], guards: bool = True) -> Compiled:
        """Make the executable for `shapes` the latest, which the next call tries first."""
        self._try_run = _decline  # whatever interrupts this, it is never another's than the latest
        target = self.transformer._target
        target = target if guards else replace(target, guards=False)
        compiled = self._plans.select(shapes, self.transformer._rewriter, target)
        if guards and not compiled.prints:
            executable, checked = compiled.executable, partial(_try_guarded, ref(self), compiled)
            self._try_run = checked if executable.is_guarded else executable.try_run
        return compiled


def _try_guarded(computation: Any, compiled: Compiled, args: tuple[Any, ...]) -> Any:
    return computation()._falling_back(compiled, "try_run", args)


def _added_again(op: ComputationOp, source: Source, transformer: Any, kind: type) -> Computation:
    with transformer._lock:
        return transformer._add(op, source, kind)


def _decline(args: tuple[Any, ...]) -> None:
    return None


def _arranger(op: ComputationOp) -> Callable[[list[Any]], Any]:
    """A function from the computed arrays, followed by None, to what the caller asked for."""
    results = op.results
    if results is None or isinstance(results, Op):
        return itemgetter(0)
    if isinstance(results, set):
        results = {entry: entry for entry in op.args}
    entries = results.values() if isinstance(results, dict) else results
    counter = itertools.count()
    if any(map(trees.is_branch, entries)):
        taken = [next(counter) if leaf.has_value else -1 for leaf in op.args]
        return lambda values: trees.rebuilt(results, (values[k] for k in taken))
    positions = [
        next(counter) if entry is not None and entry.has_value else -1 for entry in entries
    ]
    if isinstance(results, dict):
        keyed = dict(zip(results, positions, strict=True))
        return lambda values: {key: values[k] for key, k in keyed.items()}
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda values: tuple([values[k] for k in positions])
