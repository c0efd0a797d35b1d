"""Holds a transformer to the `numpy` transformer without passes, over several calls."""

import contextlib
import math
from itertools import chain, cycle

import numpy as np
import thresholds
from guarded import guarded
from rounding_errors import bounds, wobbled_interpreter, wrong_elements

import axgraph as ng
from axgraph.graph import Storage
from axgraph.transformers import allocate_transformer

_MOST_ELEMENTS = 2_000_000
_WOBBLES = [
    (sign * places, seed) for seed, places in enumerate([4] * 4 + [8] * 8) for sign in (1, -1)
]


@contextlib.contextmanager
def at(lengths):
    """Inside, the axes in the dict `lengths` have those."""
    before = {axis: axis.length for axis in lengths}
    try:
        for axis, length in lengths.items():
            axis.length = length
        yield
    finally:
        for axis, length in before.items():
            axis.length = length


def compare(computations, given, calls, transformer, as_if_large=False):
    """Assert that a new `transformer`, with `rng_seed=0`, gives the reference's results and state.

    Args:
        computations: Lists of results, which take turns.
        given: The `Inputs` that made the placeholders.
        calls: For each call, a dict of the lengths of the fed axes.
        as_if_large: Whether to compile small tensors as large ones would be.

    Returns:
        How many calls gave values. The others, at lengths that do not suit, must raise in both.
    """
    feeds = [_feeds(computations, given, k, lengths) for k, lengths in enumerate(calls)]
    settings = thresholds.as_if_large() if as_if_large else contextlib.nullcontext()
    with at(dict.fromkeys(calls[0])), settings:
        functions = [transformer.computation(results, *given.recipes) for results in computations]
        found = [
            _outcome(transformer, function, results, values)
            for function, results, values in zip(cycle(functions), cycle(computations), feeds)
        ]
    expected = _expected(computations, calls, feeds)
    for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if isinstance(ours, Exception) and not isinstance(theirs, Exception):
            raise ours
        assert isinstance(ours, Exception) or isinstance(theirs, dict), f"call {k} hides {theirs!r}"

    # Wobbling is slow, and most results are near enough without it.
    runs, wobbles = [expected], iter(_WOBBLES)
    while difference := _difference(found, runs):
        wobble = next(wobbles, None)
        assert wobble, difference
        with wobbled_interpreter(*wobble):
            runs.append(_expected(computations, calls, feeds))
    return sum(isinstance(outcome, dict) and outcome != {} for outcome in expected)


def _feeds(computations, given, call, lengths):
    """None if these lengths are too large, or so small that some axis has no length."""
    ops = ng.Op.ordered_ops([*chain(*computations), *given.recipes])
    with at(lengths):
        try:
            largest = max(math.prod(op.axes.lengths) for op in ops)
        except (ValueError, IndexError):
            return None
        return given.feeds(call) if largest <= _MOST_ELEMENTS or not lengths else None


def _expected(computations, calls, feeds):
    """The reference is told each call's lengths beforehand."""
    reference, outcomes = allocate_transformer("numpy", passes=(), rng_seed=0), []
    for results, lengths, values in zip(cycle(computations), calls, feeds):

        def function(*arrays, results=results, parameters=values):
            return reference.computation(results, *parameters)(*arrays)

        with at(lengths):
            outcomes.append(_outcome(reference, function, results, values))
    return outcomes


def _outcome(transformer, function, results, feeds):
    """One call's error, or a dict of its results and of the state that it leaves."""
    if feeds is None:
        return {}
    try:
        found = function(*(guarded(x, at_end=k % 3 < 2) for k, x in enumerate(feeds.values())))
    except (ValueError, IndexError) as error:
        return error
    outcome = {
        f"result {k}, {op.kind} at {op.location}": x
        for k, (op, x) in enumerate(zip(results, found, strict=True))
    }
    for op in ng.Op.ordered_ops(results):
        if isinstance(op, Storage) and op.is_persistent and op not in feeds:
            outcome[f"the stored {op!r}"] = transformer.get_value(op)
    return {key: x if x is None else np.asarray(x) for key, x in outcome.items()}


def _difference(found, runs):
    """Describes the first value that rounding does not explain, if there is one."""
    for k, outcome in enumerate(found):
        for key, actual in outcome.items() if isinstance(outcome, dict) else ():
            values = [run[k][key] for run in runs if isinstance(run[k], dict)]
            if values[0] is None:
                assert actual is None, key
                continue
            assert (actual.shape, actual.dtype) == (values[0].shape, values[0].dtype), key
            value, slack = bounds(values, _eps(actual.dtype))
            bad = wrong_elements(actual, value, slack)
            if bad.any():
                where = f"call {k}, {key}, {bad.sum()} of {bad.size} elements"
                return f"{where}: {actual[bad][:6]} is not {value[bad][:6]}"
    return None


def _eps(dtype):
    """16-bit floats are computed in float32, so they too must mostly be equal to the last bit."""
    return 0 if dtype.kind in "biu" else float(np.finfo(f"f{max(dtype.itemsize, 4)}").eps)
