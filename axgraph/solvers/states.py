"""A nested state as one vector for each problem, and what all solvers do with such a vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike, listed
from axgraph.errors import AxisError, report
from axgraph.graph import Failure, Require
from axgraph.graph.dtypes import promote, real_dtype, working
from axgraph.graph.matching import axes_error
from axgraph.ops.complex import PARTS, as_real, from_real, real_axes
from axgraph.ops.conversion import as_argument
from axgraph.support import trees

_FED_BATCH = 32  # what a batch whose length is not yet known is taken to hold


def as_ops(what: str, tree: Any) -> Any:
    if not trees.leaves(tree):
        raise ValueError(report(f"{what}: the state is empty"))
    return trees.rebuilt(tree, map(as_argument, trees.leaves(tree)))


def _counterparts(what: str, state: Any, result: Any) -> list[ng.Op]:
    problem = f"{what}: the function's result is not built like the state"
    pairs = trees.paired(state, result, problem, ("state", "result"))
    return [ng.as_op(new) for old, new in pairs if old is not None]


def widest_result(what: str, f: Callable[[Any], Any], state: Any) -> Any:
    """`f(state)`, once each part has all the axes that `f` gives it, and is complex if `f` is.

    What one part gains may reach another only in the next round.
    """
    result = as_ops(what, f(state))
    for _ in trees.leaves(state)[1:]:
        pairs = list(zip(trees.leaves(state), _counterparts(what, state, result), strict=True))
        if not any(real_axes(new) - real_axes(old) for old, new in pairs):
            break
        state = trees.rebuilt(state, [old + new for old, new in pairs])
        result = as_ops(what, f(state))
    return result


def batch_and_dtype(what: str, batch: AxesLike, *nested: Any) -> tuple[ng.Axes, np.dtype]:
    """The batch's axes, which some of the ops must have; and the float to compute in."""
    ops = trees.leaves(nested)
    known = functools.reduce(ng.Axes.__or__, (x.axes for x in ops))
    for axis in listed(batch):
        if axis not in known:
            problem = f"the batch axis {axis!r} is neither the state's nor the function's result's"
            raise axes_error(what, problem, ops[:2], "")
    axes = ng.Axes([known[known.index(axis)] for axis in listed(batch)])
    return axes, real_dtype(working(functools.reduce(promote, (x.dtype for x in ops))))


def in_dtype(x: ng.Op, dtype: np.dtype) -> ng.Op:
    """Unlike a cast, this keeps all the digits of a number."""
    return ng.cast(x + ng.constant(0, dtype=dtype), dtype)


def tolerance(what: str, name: str, given: Any, default: float | None = None) -> float:
    if given is None and default is not None:
        return default
    if not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise ValueError(report(f"{what}: {name} must be a number from 0 up, not {given!r}"))
    return float(given)


class Packing:
    """Turns a state that is built `like` a given one into a vector along `line`, and back.

    Each leaf gains the `batch` axes, and any more of its counterpart in `wider`. A complex
    number is two elements of the vector.
    """

    def __init__(
        self, what: str, like: Any, batch: ng.Axes, dtype: np.dtype, wider: Any = None
    ) -> None:
        self._what, self._like, self.batch, self.dtype = what, like, batch, dtype
        self.line = ng.make_axis()
        results = _counterparts(what, like, like if wider is None else wider)
        pairs = list(zip(trees.leaves(like), results, strict=True))
        self._given = [x.axes | y.axes for x, y in pairs]
        self._axes = [(real_axes(x) | real_axes(y)) - batch for x, y in pairs]
        if self._axes[1:] and any(own.size is None for own in self._axes):
            problem = f"{what}: in a state of several parts, only the batch's lengths may be unset"
            raise AxisError(report(problem, remedy="Set them, or join the parts into one tensor."))
        numbers = sum(own.size or math.inf for own in self._axes)
        # Vector lanes run along the last axis, so that is the longer one.
        is_short = numbers < (batch.size or _FED_BATCH)
        self.order = [self.line, *batch] if is_short else [*batch, self.line]

    def packed(self, tree: Any) -> ng.Op:
        parts = []
        for x, own in zip(_counterparts(self._what, self._like, tree), self._axes, strict=True):
            x = as_real(x + 0j if PARTS in own else x)
            if extra := x.axes - own - self.batch:
                problem = f"the function adds the axes {extra} to the state"
                raise axes_error(self._what, problem, [x], "Rename them to the state's own.")
            whole = ng.broadcast(in_dtype(x, self.dtype), self.batch + own)
            parts.append(ng.axes_with_order(ng.merge_axes(whole, own, self.line), self.order))
        return ng.concat_along_axis(parts, self.line) if parts[1:] else parts[0]

    def unpacked(self, vector: ng.Op) -> Any:
        parts: Sequence[ng.Op] = [vector]
        if self._axes[1:]:
            parts = ng.split(vector, self.line, [own.size or 0 for own in self._axes])
        pairs = zip(parts, self._axes, strict=True)
        leaves = (
            ng.split_axis(x, self.line, own) if own else x[{self.line: 0}] for x, own in pairs
        )
        ordered = (
            ng.axes_with_order(x, (x.axes - given) + given)
            for x, given in zip(map(from_real, leaves), self._given, strict=True)
        )
        return trees.rebuilt(self._like, ordered)

    def each(self, value: float, dtype: Any = None) -> ng.Op:
        """That number for each problem."""
        return ng.constant(value, self.batch, self.dtype if dtype is None else dtype)

    def total(self, x: ng.Op) -> ng.Op:
        return ng.sum(x, over=self.line)

    def largest(self, x: ng.Op) -> ng.Op:
        return ng.maximum(ng.max(abs(x), over=self.line), 0)

    def norm(self, x: ng.Op) -> ng.Op:
        """The Euclidean one, which neither overflows nor underflows before `x` does."""
        scale = ng.maximum(self.largest(x), np.finfo(self.dtype).tiny)
        return scale * ng.sqrt(self.total(ng.square(x / scale)))


def required(
    value: ng.Op, holds: ng.Op, problem: str, remedy: str, error: type[Exception] = RuntimeError
) -> ng.Op:
    """`value`. The call raises unless `holds` is true at all its positions."""
    return Require(value, ng.cast(holds, bool), Failure(error, problem, remedy))
