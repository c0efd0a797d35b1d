"""Measuring a model on held-out data: means of ops, and functions of all the samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.nn.inference import for_inference
from axgraph.training.iterators import BatchIterator
from axgraph.training.loops import BoundComputation, loop_eval
from axgraph.training.ratios import as_ratio
from axgraph.transformers import Transformer


class Metric:
    """An entry of `fit`'s `metrics` that is no mean, as in `Metric(roc_auc_score, label, score)`.

    `function` gets each op's values over all held-out samples, as an array with the samples first,
    and returns a number.
    """

    def __init__(self, function: Callable[..., Any], *ops: ng.Op) -> None:
        if not callable(function) or not ops or not all(isinstance(x, ng.Op) for x in ops):
            problem = "Metric takes a function, and then the ops whose values it gets"
            raise ValueError(report(problem, remedy="Write Metric(roc_auc_score, label, score)."))
        self.function, self.ops = function, ops


class Evaluation:
    """Each call gives the `metrics` over `data`, and leaves the state as it found it."""

    def __init__(
        self,
        transformer: Transformer,
        metrics: Mapping[str, ng.Op | Metric],
        inputs: Mapping[Any, ng.Op],
        data: Iterable[Any],
    ) -> None:
        metrics = _for_inference(metrics, inputs.values())
        metrics = {name: _over_all_samples(transformer, x) for name, x in metrics.items()}
        self._transformer, self._metrics, self._data = transformer, metrics, data
        given = {
            (name, k): op for name, x in metrics.items() for k, op in enumerate(_ops_of(name, x))
        }
        reached = set(ng.Op.ordered_ops(list(given.values())))
        used = {key: op for key, op in inputs.items() if op in reached}
        self._measure = _Collecting(transformer, given, used)
        self._measure._order = list(inputs)
        self._collected = [key for key in given if isinstance(metrics[key[0]], Metric)]
        for key in self._collected:
            if key not in self._measure._output_dims:
                problem = f"the metric {key[0]!r} needs a value for each sample"
                remedy = "Give Metric ops that have the batch axis."
                raise ValueError(report(problem, f"given {given[key].describe()}", remedy=remedy))

    def state_dict(self) -> dict[str, Any] | None:
        """The data's position, on which the order of a shuffling iterator depends."""
        return self._data.state_dict() if isinstance(self._data, BatchIterator) else None

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """A resumed run may have other held-out data, which then keeps its own position."""
        if state is not None and isinstance(self._data, BatchIterator):
            with suppress(ValueError):
                self._data.load_state_dict(state)

    def stored(self) -> list[ng.Op]:
        """The stored tensors that the metrics depend on."""
        source = self._measure.computation._source
        return [op for op in source.storage if op not in source.parameters]

    def __call__(self) -> dict[str, float]:
        transformer, measure = self._transformer, self._measure
        source = measure.computation._source
        written = {*source.ordering.final, *source.parameters}
        # The transformer's own state is small. No lock is held, as a loader's threads may need it.
        slots = [slot for op, slot in transformer._state() if op is None or op in written]
        before = {slot: transformer._read(slot) for slot in slots}
        batches: dict[Any, list[np.ndarray]] = {key: [] for key in self._collected}
        measure.batches = batches
        try:
            means = loop_eval(self._data, measure)
        finally:
            measure.batches = {}
            for slot, value in before.items():
                transformer._write(slot, value)
        return {
            name: _applied(name, x, batches) if isinstance(x, Metric) else means[name, 0]
            for name, x in self._metrics.items()
        }


class _Collecting(BoundComputation):
    """Adds some results to the lists in `batches`, samples first. The rest are averaged."""

    batches: dict[Any, list[np.ndarray]]

    def _run_first(self, batch: Any, most: float) -> tuple[dict[Any, Any], int]:
        results, count = super()._run_first(batch, most)
        for key in self.batches.keys() & results.keys():
            values = np.moveaxis(results.pop(key), self._output_dims[key], 0)
            self.batches[key].append(values[:count])
        return results, count


def _for_inference(
    metrics: Mapping[str, ng.Op | Metric], fed: Iterable[ng.Op]
) -> dict[str, ng.Op | Metric]:
    given = [op for name, x in metrics.items() for op in _ops_of(name, x)]
    ops = iter(for_inference("fit: the metrics", given, fed))
    return {
        name: Metric(x.function, *islice(ops, len(x.ops))) if isinstance(x, Metric) else next(ops)
        for name, x in metrics.items()
    }


def _over_all_samples(transformer: Transformer, metric: ng.Op | Metric) -> ng.Op | Metric:
    """`metric`, as a `Metric` if its mean over the batches would be another number."""
    ratio = as_ratio(transformer, metric) if isinstance(metric, ng.Op) else None
    return metric if ratio is None else Metric(ratio, *ratio.terms)


def _ops_of(name: str, metric: Any) -> tuple[ng.Op, ...]:
    if isinstance(metric, Metric):
        return metric.ops
    if not isinstance(metric, ng.Op):
        problem = f"fit: the metric {name!r} is {metric!r}, which is no op and no Metric"
        remedy = "Give a function the ops that it needs: training.Metric(function, label, score)."
        raise ValueError(report(problem, remedy=remedy))
    return (metric,)


def _applied(name: str, metric: Metric, batches: Mapping[Any, list[np.ndarray]]) -> float:
    arrays = []
    for k, op in enumerate(metric.ops):
        if len(shapes := sorted({x.shape[1:] for x in batches[name, k]})) > 1:
            problem = f"the metric {name!r} has samples of the shapes {shapes[0]} and {shapes[1]}"
            remedy = "Pad the held-out batches to one length, or reduce that axis."
            raise ValueError(report(problem, f"given {op.describe()}", remedy=remedy))
        arrays.append(np.concatenate(batches[name, k]))
    value = metric.function(*arrays)
    try:
        return float(value)
    except (TypeError, ValueError):
        problem = f"the function of the metric {name!r} gave {repr(value)[:200]}, not one number"
        raise ValueError(report(problem, remedy="Make a Metric for each number.")) from None
