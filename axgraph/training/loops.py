"""Computations that take a dict of arrays, and the loops that feed them batches."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.support.arrays import dimension_names, to_numpy
from axgraph.training.ranks import require_whole_feeds
from axgraph.transformers import Transformer, feeds


class BoundComputation:
    """A computation from a dict of arrays to a dict of arrays; see `make_bound_computation`.

    Attributes:
        input_keys: The sorted keys that it reads from a batch. It ignores any others.
        output_keys: The sorted keys of its results.
        computation: The underlying computation, whose parameters follow `input_keys`.
    """

    def __init__(
        self,
        transformer: Transformer,
        named_outputs: Mapping[Any, ng.Op],
        named_inputs: Mapping[Any, ng.Op],
    ) -> None:
        self.input_keys, self.output_keys = _sorted(named_inputs), _sorted(named_outputs)
        self._order = list(named_inputs)
        inputs = [named_inputs[key] for key in self.input_keys]
        self.computation = transformer.computation(dict(named_outputs), *inputs)

        # Samples lie along the batch axis or, if there is none, along the first axis of all.
        axes = [axis for op in named_inputs.values() for axis in op.axes]
        samples = next((axis for axis in axes if axis.is_batch), axes[0] if axes else None)
        self._batch_size = None if samples is None else samples.length
        self._input_dims = _dims(named_inputs, samples)
        self._output_dims = _dims(named_outputs, samples)

    def __call__(self, batch: Any) -> dict[Any, Any]:
        return self.computation(*self._values(batch))

    def _keyed(self, batch: Any) -> Any:
        """A tuple or a list goes in the order of the inputs, unless their keys are integers."""
        keys = [key for key in self._order if key != "iteration"]
        if not isinstance(batch, tuple | list):
            return batch
        if all(isinstance(key, Integral) for key in keys):
            return {key: batch[key] for key in keys if -len(batch) <= key < len(batch)}
        if len(batch) != len(keys):
            raise ValueError(report(f"a batch has {len(batch)} entries, for the inputs {keys}"))
        return dict(zip(keys, batch, strict=True))

    def _values(self, batch: Any) -> list[Any]:
        batch = self._keyed(batch)
        try:
            return [batch[key] for key in self.input_keys]
        except (LookupError, TypeError):
            found = (
                f"the keys {list(batch)}" if isinstance(batch, Mapping) else type(batch).__name__
            )
            problem = f"a batch must be a dict with the keys {list(self.input_keys)}, not {found}"
            raise ValueError(report(problem)) from None

    def _run_first(self, batch: Any, most: float) -> tuple[dict[Any, Any], int]:
        """The results for at most `most` samples, and how many those are.

        A short batch is filled with repeats if the batch size is fixed. They count towards no
        result that lacks the samples' axis.
        """
        require_whole_feeds(self.computation.transformer)
        given, inputs = self._values(batch), self.computation.parameters
        values = {
            key: _in_order_of(op, x) if dimension_names(x) else x
            for key, x, op in zip(self.input_keys, given, inputs, strict=True)
        }
        dims = {key: dim for key, dim in self._input_dims.items() if np.ndim(values[key]) > dim}
        sizes = {key: np.shape(values[key])[dim] for key, dim in dims.items()}
        if len(set(sizes.values())) > 1:
            raise ValueError(report(f"a batch has different numbers of samples: {sizes}"))
        size = max(sizes.values(), default=1)
        count = int(min(size, most))
        if not count:
            return {}, 0
        fed = count if self._batch_size is None else max(size, self._batch_size)

        def run(samples: np.ndarray) -> dict[Any, Any]:
            return self(values | {key: _taken(values[key], samples, dims[key]) for key in dims})

        means = self._means_without_filling(run, count, fed) if count < fed else {}
        results = self(values) if fed == size else run(np.arange(fed) % size)
        return results | means, count

    def _means_without_filling(
        self, run: Callable[[np.ndarray], dict[Any, Any]], count: int, fed: int
    ) -> dict[Any, Any]:
        """The results that lack the samples' axis, for `count` samples in batches of `fed`.

        The samples are repeated over as many batches as it takes for each to come equally often.
        """
        keys = [
            key
            for key, op in self.computation.results.items()
            if op is not None and op.has_value and key not in self._output_dims
        ]
        if not keys:
            return {}
        totals: Counter[Any] = Counter()
        batches = (np.arange(math.lcm(count, fed)) % count).reshape(-1, fed)
        with self.computation.transformer._state_kept():
            for results in map(run, batches):
                for key in keys:
                    totals[key] += np.asarray(results[key], np.float64).mean()
        return {key: total / len(batches) for key, total in totals.items()}


def _in_order_of(op: ng.Op, labelled: Any) -> Any:
    """A `DataArray` with its dimensions in the order of `op`'s axes, which they must match."""
    feeds.as_array(labelled, op, [None] * len(op.axes))
    return labelled.transpose(*(axis.label for axis in op.axes))


def _taken(value: Any, samples: np.ndarray, dim: int) -> Any:
    """A `DataArray` keeps its coordinates, for the computation to check."""
    if dimension_names(value):
        return value.isel({value.dims[dim]: samples})
    return np.take(to_numpy(value), samples, axis=dim)


def _sorted(keys: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(keys, key=lambda key: (isinstance(key, str), key)))


def _dims(ops: Mapping[Any, ng.Op], axis: ng.Axis | None) -> dict[Any, int]:
    if axis is None:
        return {}
    return {
        key: op.axes.index(axis) for key, op in ops.items() if op is not None and axis in op.axes
    }


def make_bound_computation(
    transformer: Transformer, named_outputs: Mapping[Any, ng.Op], named_inputs: Mapping[Any, ng.Op]
) -> BoundComputation:
    """A callable from a batch, with the keys of `named_inputs`, to a dict like `named_outputs`."""
    return BoundComputation(transformer, named_outputs, named_inputs)


def rewind(dataset: Any) -> None:
    if hasattr(dataset, "reset"):
        dataset.reset()


def loop_eval(dataset: Iterable[Any], computation: Callable[[Any], Any]) -> dict[Any, float]:
    """Reset `dataset`, and return the mean of each of the computation's outputs over its samples.

    Only the first `dataset.ndata` samples count, so a last batch that wraps around, or is short,
    gives each sample the same weight. `computation` may be any function from a batch to a dict of
    arrays with the samples first; a bound computation's may lie along any dimension.
    """
    rewind(dataset)
    ndata = getattr(dataset, "ndata", math.inf)
    totals: Counter[Any] = Counter()
    weights: Counter[Any] = Counter()
    seen = 0
    for batch in dataset:
        if isinstance(computation, BoundComputation):
            results, count = computation._run_first(batch, ndata - seen)
            dims, fed = computation._output_dims, count
        else:
            results = computation(batch)
            dims = {key: 0 for key, value in results.items() if np.ndim(value)}
            fed = next((len(results[key]) for key in dims), getattr(dataset, "batch_size", 1))
            count = int(min(fed, ndata - seen))
        for key, value in results.items():
            if value is None:
                continue
            value = np.asarray(value, np.float64)
            if key in dims:
                value = value.take(range(count), axis=dims[key])
            elif count < fed:
                problem = (
                    f"the samples that fill up the last batch count towards the output {key!r}"
                )
                remedy = "Return one value for each sample, or use make_bound_computation."
                raise ValueError(report(problem, remedy=remedy))
            weight = value.size if key in dims else count
            totals[key] += value.mean() * weight if weight else 0
            weights[key] += weight
        seen += count
        if seen >= ndata:
            break
    if not seen:
        remedy = "Give something that can be iterated again and again, not a generator."
        raise ValueError(report("the data to evaluate on yields no samples", remedy=remedy))
    return {key: float(totals[key] / n) if n else math.nan for key, n in weights.items()}
