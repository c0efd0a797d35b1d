"""Holds a transformer to the `numpy` transformer without passes, over several calls."""

import contextlib
import itertools
import math

import numpy as np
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


def compare(computations, given, calls, transformer):
    """Assert that a new `transformer`, with `rng_seed=0`, gives the reference's results and state.

    Args:
        computations: Lists of results, which take turns.
        given: The `Inputs` that made the placeholders.
        calls: For each call, a dict of the lengths of the fed axes.

    Returns:
        How many calls gave values. The others, at lengths that do not suit, must raise alike.
    """
    feeds = [_feeds(computations, given, k, lengths) for k, lengths in enumerate(calls)]
    with at(dict.fromkeys(calls[0])):
        expected = _outcomes(computations, given, feeds, _reference())
        found = _outcomes(computations, given, feeds, transformer)
        for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            if isinstance(ours, Exception) and not _same_refusal(ours, theirs):
                raise ours
            assert isinstance(ours, Exception) or isinstance(theirs, dict), (
                f"call {k} should raise {theirs!r}"
            )
        # Wobbling is slow, and most results are near enough without it.
        runs, wobbles = [expected], iter(_WOBBLES)
        while difference := _difference(found, runs):
            wobble = next(wobbles, None)
            assert wobble, difference
            with wobbled_interpreter(*wobble):
                runs.append(_outcomes(computations, given, feeds, _reference()))
    return sum(bool(outcome) and isinstance(outcome, dict) for outcome in expected)


def _reference():
    return allocate_transformer("numpy", passes=(), rng_seed=0)


def _feeds(computations, given, call, lengths):
    """None if these lengths are too large, or so small that some axis has no length."""
    ops = ng.Op.ordered_ops([*itertools.chain(*computations), *given.recipes])
    with at(lengths):
        try:
            largest = max(math.prod(op.axes.lengths) for op in ops)
        except (ValueError, IndexError):
            return None
        return given.feeds(call) if largest <= _MOST_ELEMENTS or not lengths else None


def _outcomes(computations, given, feeds, transformer):
    """For each call, its error, or a dict of its results and of the state that it leaves."""
    functions = [transformer.computation(results, *given.recipes) for results in computations]
    outcomes = []
    for k, values in enumerate(feeds):
        results, function = (x[k % len(x)] for x in (computations, functions))
        if values is None:
            outcomes.append({})
            continue
        try:
            found = function(*(guarded(x, at_end=k % 3 < 2) for x in values.values()))
        except (ValueError, IndexError) as error:
            outcomes.append(error)
            continue
        outcome = {
            f"result {n}, {op!r}": x for n, (op, x) in enumerate(zip(results, found, strict=True))
        }
        for op in ng.Op.ordered_ops(results):
            if isinstance(op, Storage) and op.is_persistent and op not in given.recipes:
                outcome[f"the stored {op!r}"] = transformer.get_value(op)
        outcomes.append({key: np.asarray(x) for key, x in outcome.items() if x is not None})
    return outcomes


def _same_refusal(ours, theirs):
    return type(ours) is type(theirs)


def _difference(found, runs):
    """Describes the first value that rounding does not explain, if there is one."""
    for k, outcome in enumerate(found):
        for key, actual in outcome.items() if isinstance(outcome, dict) else ():
            values = [run[k][key] for run in runs if isinstance(run[k], dict)]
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
