"""`accumulate=k`: gathering the gradients of several calls, as if they were one large batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import axgraph as ng
from axgraph.graph import Map, Scan, Sequential, Size, ordered
from axgraph.graph.floats import prefers_floats
from axgraph.ops.complex import real_axes
from axgraph.optimizers.scalars import Gradient, Scalar, in_dtype
from axgraph.optimizers.state import State, Writes, outcome_of

_UNKNOWN = -1


class Accumulation:
    """One call's part in an update that is made at every `period`-th call.

    What is stored for a variable is the mean gradient of the samples so far, times the number of
    calls so far. With batches of one size, that is just the sum of their mean gradients.

    Attributes:
        is_due: Whether this call is the one that updates.
    """

    def __init__(
        self, period: int, variables: Sequence[ng.Op], samples: Scalar, state: State, writes: Writes
    ) -> None:
        self._state, self._writes = state, writes
        counter = state.counter(variables[0], "calls")
        with prefers_floats():
            seen = state.shared(variables[0], "samples_so_far", np.float64, _UNKNOWN, _UNKNOWN)
            self.is_due = ng.greater_equal(counter + 1, period, dtype=bool)
            calls, fresh = ng.cast(counter, np.float64), ng.cast(samples, np.float64)
            # An older checkpoint has no count of samples. Its batches all weighed the same.
            before = ng.where(seen < 0, calls * fresh, seen)
            total = before + fresh
            self._on_old = _ratio((calls + 1) * before, calls * total)
            self._on_new = _ratio((calls + 1) * fresh, total)
            writes.add(counter, ng.where(self.is_due, 0, counter + 1))
            writes.add(seen, ng.where(self.is_due, 0, total))
            outcome = ng.where(self.is_due, 1, -1)
            for variable in variables:
                writes.add(outcome_of(variable), outcome)

    def gradient_sum(self, variable: ng.Op, total: ng.Op, per_sample: Scalar) -> ng.Op:
        """The mean gradient of all samples since the last update, times the number of calls."""
        with prefers_floats():
            factor = in_dtype(self._on_new * per_sample, total.dtype)
        more = Gradient(total, factor).times()
        stored = self._state.of_variable(
            variable, "gradient_sum", 0.0, real_axes(variable) & more.axes
        )
        return self._gathered(stored, more)

    def uses(self, variable: ng.Op, more: ng.Op) -> ng.Op:
        """Not 0 for the rows that were used since the last update."""
        axes = variable.axes & more.axes
        # A checkpoint without this comes from a run that updated all rows.
        return self._gathered(self._state.of_variable(variable, "uses", 0.0, axes, 1.0), more)

    def _gathered(self, stored: ng.Op, more: ng.Op) -> ng.Op:
        with prefers_floats():
            old = stored * ng.cast(self._on_old, stored.dtype)
            total = ng.axes_with_order(old + more, stored.axes)
            self._writes.add(stored, ng.where(self.is_due, 0, total))
        return total


def _ratio(part: ng.Op, whole: ng.Op) -> ng.Op:
    """0 if `whole` is, as it is before the first sample."""
    return part / ng.where(whole > 0, whole, 1)


def samples_in(cost: ng.Op) -> Scalar:
    """What `cost`'s gradient is a mean over: how much its call weighs beside the others.

    That is the length of the batch axis. A cost that is a mean over the batch already weighs what
    it was divided by, such as a count of tokens. Any other weighs 1.
    """
    if cost.axes.batch_axes():
        return ng.cast(ng.batch_size(cost), np.float64)

    def operands(op: ng.Op) -> Sequence[ng.Op]:
        if op.axes.batch_axes() or isinstance(op, Scan):
            return ()
        return op.args[-1:] if isinstance(op, Sequential) else op.running_args

    for op in ordered([cost], operands):
        is_quotient = isinstance(op, Map) and op.function == "divide" and not op.axes.batch_axes()
        if is_quotient and _counts_samples(op.args[1]):
            return op.args[1]
    return 1.0


def _counts_samples(divisor: ng.Op) -> bool:
    """Whether it is a scalar that comes from the batch, and from no weight."""
    if divisor.axes:
        return False
    ops = ordered([divisor])
    has_batch = any((op.counted if isinstance(op, Size) else op.axes).batch_axes() for op in ops)
    return has_batch and not any(op.is_trainable for op in ops)
