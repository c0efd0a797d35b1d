"""Metrics that divide by a sum over the batch, as a mean with weights does.

The mean of such a metric over the batches depends on how the samples fall into them, and is NaN if
one batch has no weight. So its sums are taken over all the samples first.
"""

from __future__ import annotations

import numpy as np

import axgraph as ng
from axgraph.graph import Map, Reduce, Size, ordered
from axgraph.transformers import Transformer


class Ratio:
    """Gives the value of `op` for all samples as one batch, from the values of its `terms`.

    Attributes:
        terms: For each of the `sums` over the batch that `op` is made of, what a sample adds to it.
    """

    def __init__(self, transformer: Transformer, op: ng.Op, sums: list[ng.Op]) -> None:
        self._transformer, self._op, self._sums = transformer, op, sums
        with ng.metadata(flex=False):
            self.terms = [
                ng.sum(x.args[0], out_axes=x.args[0].axes.batch_axes() + x.axes) for x in sums
            ]

    def __call__(self, *terms: np.ndarray) -> float:
        totals = {x: each.sum(0, np.float64) for x, each in zip(self._sums, terms, strict=True)}
        return float(np.mean(ng.evaluate(self._op, totals, self._transformer), dtype=np.float64))


def as_ratio(transformer: Transformer, op: ng.Op) -> Ratio | None:
    """None unless `op` divides by a sum over the batch, and knows the batch only through sums."""
    ops = _down_to_sums(op)
    divisors = [x.args[1] for x in ops if isinstance(x, Map) and x.function == "divide"]
    if any(map(_varies_by_batch, ops)) or not any(map(_is_sum, _down_to_sums(*divisors))):
        return None
    return Ratio(transformer, op, list(filter(_is_sum, ops)))


def _down_to_sums(*roots: ng.Op) -> list[ng.Op]:
    return ordered(roots, lambda op: () if _is_sum(op) else op.args)


def _is_sum(op: ng.Op) -> bool:
    """One over the batch, in a dtype that is wide enough for the sum of all samples."""
    is_sum = isinstance(op, Reduce) and op.function == "add" and len(op.over.batch_axes()) == 1
    return is_sum and op.dtype.itemsize >= 4 and op.dtype.kind != "c"


def _varies_by_batch(op: ng.Op) -> bool:
    axes = op.counted if isinstance(op, Size) else op.axes
    return op.is_placeholder or bool(axes.batch_axes()) or None in axes.lengths
