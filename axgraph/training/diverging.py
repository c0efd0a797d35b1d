"""Stopping a run that has diverged before it spoils the weights or a file, and saying why."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import CheckIndex
from axgraph.training.loops import BoundComputation
from axgraph.transformers import feeds

_NAN_CHECK = "fit's check for a NaN loss"
_REMEDY = "Try a lower learning rate, or make the transformer with check_nans=True."


def nan_check(loss: ng.Op) -> ng.Op:
    """An op that fails the call if the mean `loss` is NaN. A call that fails changes no state."""
    with ng.metadata(flex=False):
        is_nan = ng.cast(ng.isnan(ng.mean(loss, out_axes=())), np.int32)
    return CheckIndex(is_nan, ng.make_axis(1), _NAN_CHECK)  # only 0 lies within that axis


def checked_step(step: int, train: BoundComputation, batch: Any) -> float:
    """The "loss" of a call of `train`, which has a `nan_check` among its results."""
    try:
        return float(train(batch)["loss"])
    except IndexError as error:
        if _NAN_CHECK not in str(error):
            raise
    raise _nan_loss(step, train, batch)


def require_no_nan_weights(step: int, train: BoundComputation) -> None:
    """A gradient may be NaN while its loss is not, and then only the next step's loss shows it."""
    transformer, written = train.computation.transformer, train.computation._source.ordering.final
    for op, slot in transformer._state():
        is_trained = op is not None and op.is_trainable and op in written
        if is_trained and np.isnan(transformer._read(slot)).any():
            problem = f"the weights hold a NaN after step {step}, so they are not saved"
            raise FloatingPointError(report(problem, f"first in {op!r}", remedy=_REMEDY))


def _nan_loss(step: int, train: BoundComputation, batch: Any) -> FloatingPointError:
    """The error for a step on this batch, which names each feed that is not finite."""
    fed = zip(train.input_keys, train.computation.parameters, train._values(batch), strict=True)
    found = [f"the feed {key!r} {flaw}" for key, op, value in fed if (flaw := _flaw(op, value))]
    remedy = _REMEDY
    if found:
        remedy = (
            "Fill the missing values, or hide them first with ng.where(ng.isfinite(x), x, 0). "
            "If the model does so already, check_nans=True finds where the NaN arose."
        )
    problem = f"the loss is NaN at step {step}, which has changed no state"
    return FloatingPointError(report(problem, *found, remedy=remedy))


def _flaw(op: ng.Op, value: Any) -> str | None:
    try:
        array = feeds.as_array(value, op, [None] * len(op.axes))
    except ValueError:  # as for an array on a GPU
        return None
    for test, what in (np.isnan, "a NaN"), (np.isinf, "an infinity"):
        if len(places := np.argwhere(test(array))):
            place = ", ".join(f"{a.label}={k}" for a, k in zip(op.axes, places[0], strict=False))
            return f"holds {what}" + (f", first at {place}" if place else "")
    return None
