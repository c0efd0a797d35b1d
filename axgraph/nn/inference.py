"""Turning a graph that was built for training into the one that `training=False` would give.

Each result of a layer's call that depended on the mode gets a `recall`, which can make the call
again for inference. `for_inference` puts what those give in the results' places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import axgraph as ng
from axgraph.axes import SERIALS
from axgraph.errors import report
from axgraph.graph import (
    CustomGradient,
    Random,
    Recomputed,
    Reduce,
    Scan,
    Storage,
    all_ops,
    ordered,
)
from axgraph.graph.context import CONTEXT, MEMBER_AXES, Context, changed_context
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.nn.attributes import holders_in
from axgraph.nn.projection import ADAPTERS

_FOR_TRAINING = "for_training"


@dataclass
class Frame:
    """A layer's call that is under way.

    Attributes:
        layer: The layer.
        depends: Whether its own code has looked at the mode, or is handed `training`.
        is_pinned: Whether it stays as it is when the model is called with `training=False`.
        passes_on: Whether a `training=True` that it gives to a layer may be the one that it got.
    """

    layer: Any
    depends: bool = False
    is_pinned: bool = False
    passes_on: bool = False
    context: Context = field(default_factory=CONTEXT.get)


_FRAME: ContextVar[Frame | None] = ContextVar("axgraph_frame", default=None)


def note_dependence() -> None:
    """The layer that is being called has looked at the mode."""
    if (frame := _FRAME.get()) is not None:
        frame.depends = True


def only_for_training() -> AbstractContextManager[Any]:
    """Mark the draws and statistics that are made inside as ones that inference must not use."""
    frame = _FRAME.get()
    return ng.metadata(**{} if frame is None or frame.is_pinned else {_FOR_TRAINING: True})


def recalling(
    frame: Frame, is_told: bool, call: Callable[[], Any], again: Callable[[], Any]
) -> Any:
    """`call()`, whose results remember that `again()` gives theirs for inference.

    It `is_told` to train if it was given `training=True`.
    """
    outer, since = _FRAME.get(), next(SERIALS)
    if outer is not None:
        frame.is_pinned |= outer.is_pinned or (is_told and not outer.passes_on)
    with _entered(frame):
        results = call()
    if frame.depends and not frame.is_pinned:
        if outer is not None and not _stands_alone(frame, outer):
            outer.depends = True
        else:
            ops = _ops_in(results)
            repetition = _Repetition(frame, again, len(ops))
            for position, op in enumerate(ops):
                if op.serial > since and not isinstance(op, Storage):
                    vars(op)["recall"] = Recall(repetition, position)
    return results


@contextmanager
def _entered(frame: Frame) -> Iterator[None]:
    token = _FRAME.set(frame)
    try:
        yield
    finally:
        _FRAME.reset(token)


def _stands_alone(frame: Frame, outer: Frame) -> bool:
    """Whether the call can be made again without the outer one: not so in its loop or ensemble."""
    traces = frame.context.traces[len(outer.context.traces) :]
    return frame.context.ensembles is None and all(x.kind == "recompute" for x in traces)


def _ops_in(results: Any) -> list[ng.Op]:
    if isinstance(results, Mapping | list | tuple):
        entries = results.values() if isinstance(results, Mapping) else results
        return [op for entry in entries for op in _ops_in(entry)]
    return [results] if isinstance(results, ng.Op) else []


class _Repetition:
    """A layer's call, to be made again for inference when that is first needed."""

    def __init__(self, frame: Frame, again: Callable[[], Any], count: int) -> None:
        self._frame, self._again, self._count = frame, again, count
        self._adapters = ADAPTERS.get()

    @cached_property
    def results(self) -> list[ng.Op] | None:
        """None if they do not match the first call's. The layers are left as they were."""
        layer, since = self._frame.layer, next(SERIALS)
        before = [(x, dict(vars(x))) for x in holders_in(layer, with_former=True)]
        token = ADAPTERS.set(self._adapters)
        context = self._frame.context._replace(traces=(), ensembles=None)
        try:
            with changed_context(**context._asdict()), _entered(Frame(None, is_pinned=True)):
                ops = _ops_in(self._again())
        finally:
            ADAPTERS.reset(token)
            for holder, attributes in before:
                vars(holder).clear()
                vars(holder).update(attributes)
        made = ordered(ops, lambda op: op.args if op.serial > since else ())
        has_new_weights = any(op.is_trainable and op.serial > since for op in made)
        return None if has_new_weights or len(ops) != self._count else ops


@dataclass(frozen=True)
class Recall:
    """How to get an op's counterpart for inference, after these `rebuilders` have copied the op."""

    repetition: _Repetition | None = None
    position: int = 0
    rebuilders: tuple[Rebuilder, ...] = ()

    def rebuilt(self, r: Rebuilder) -> Recall:
        return replace(self, rebuilders=(*self.rebuilders, r))

    def counterpart(self) -> ng.Op | None:
        if self.repetition is None or self.repetition.results is None:
            return None
        op = operand(self.repetition.results[self.position])
        for r in self.rebuilders:
            op = r(op)
        return op

    def __reduce__(self) -> Any:
        return Recall, ()  # a pickled graph does not take the user's layers along


def for_inference(what: str, results: Sequence[ng.Op], fed: Iterable[ng.Op]) -> list[ng.Op]:
    """`results`, as if the layers that made them had been called with `training=False`."""
    given = {op: op for op in fed}

    def all_running(roots: Sequence[ng.Op]) -> list[ng.Op]:
        return all_ops(ordered(roots, lambda op: () if op in given else op.running_args))

    if any(
        hasattr(op, "recall") or _FOR_TRAINING in op.metadata for op in all_ops(ordered(results))
    ):
        results = _Inference(what, given).each(results)
        for op in all_running(results):
            if _FOR_TRAINING in op.metadata and isinstance(op, Random | Reduce):
                raise _refusal(what, op)
    return list(results)


class _Inference(Rebuilder):
    def __init__(self, what: str, given: Mapping[ng.Op, ng.Op]) -> None:
        super().__init__(given, stand_in=self._replacement)
        self._what = what
        self._counterparts: dict[ng.Op, ng.Op | None] = {}

    def _replacement(self, op: ng.Op) -> ng.Op | None:
        if hasattr(op, "recall"):
            if op not in self._counterparts:
                self._counterparts[op] = self._recalled(op, op.recall)
            return self._counterparts[op]
        return op.args[0] if isinstance(op, Recomputed) else None

    def _recalled(self, op: ng.Op, recall: Recall) -> ng.Op | None:
        new = recall.counterpart()
        # Without their draws, members that have no weights of their own do not differ.
        if new is None or new.axes - op.axes or set((op.axes - new.axes).names) - MEMBER_AXES:
            raise _refusal(self._what, op)
        if self.depth and any(isinstance(x, Storage) for x in ordered([new])):
            raise _refusal(self._what, op)  # a loop's step has only the weights that it captured
        if new is op:
            return None
        return ng.broadcast(ng.cast(new, op.dtype), op.axes) if op.has_value else new

    def _counterpart(self, op: ng.Op, args: list[ng.Op]) -> ng.Op:
        if not (isinstance(op, CustomGradient) and op.skipped and _skips_a_recall(op)):
            return super()._counterpart(op, args)
        y = self(op.skipped.last)  # the loss must find the logits of these probabilities anew
        if op.kind == "log_of_softmax":
            new = -ng.cross_entropy_multi(ng.cast(y, op.dtype), 1.0, out_axes=y.axes)
        else:
            new = ng.cross_entropy_binary_inner(ng.cast(y, op.dtype), args[-1])
        return ng.axes_with_order(ng.cast(new, op.dtype), op.axes)

    def _is_affected(self, op: ng.Op) -> bool:
        if isinstance(op, Scan) and any(
            hasattr(x, "recall") for x in all_ops(ordered(op.body.results))
        ):
            return True
        return _skips_a_recall(op) or super()._is_affected(op)


def _skips_a_recall(op: ng.Op) -> bool:
    """Whether `op` is a loss that goes straight to the logits, past a layer's result."""
    skipped = op.skipped if isinstance(op, CustomGradient) else None
    return skipped is not None and any(hasattr(x, "recall") for x in skipped.ops)


def _refusal(what: str, op: ng.Op) -> ValueError:
    problem = f"{what} depend on a layer's call for training, and cannot be turned to inference"
    remedy = "Build them on a call of the model with training=False."
    return ValueError(report(problem, f"the call is at {op.location}", remedy=remedy))
