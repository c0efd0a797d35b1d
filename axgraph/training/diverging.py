"""Why a loss has become NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.training.loops import BoundComputation
from axgraph.transformers import feeds


def nan_loss(step: int, train: BoundComputation, batch: Any) -> FloatingPointError:
    """The error for a step on this batch, which names each feed that is not finite."""
    fed = zip(train.input_keys, train.computation.parameters, train._values(batch), strict=True)
    found = [f"the feed {key!r} {flaw}" for key, op, value in fed if (flaw := _flaw(op, value))]
    remedy = "Try a lower learning rate, or make the transformer with check_nans=True."
    if found:
        remedy = (
            "Fill the missing values, or hide them first with ng.where(ng.isfinite(x), x, 0). "
            "If the model does so already, check_nans=True finds where the NaN arose."
        )
    return FloatingPointError(report(f"the loss is NaN at step {step}", *found, remedy=remedy))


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
