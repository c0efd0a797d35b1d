"""How far rounding can move a result, found by running a program again with wobbled roundings.

A fixed tolerance would be too loose for most elements, and too tight for the few that lie near a
tie or a pole. Here each element gets its own.
"""

from unittest import mock

import numpy as np

from axgraph.ir import interpreter, nodes

_ROUNDS_ONCE = {"add", "subtract", "multiply", "masked_multiply"}
_EXACT = {"maximum", "minimum", "where", "negative", "absolute", "sign", "floor", "ceil", "rint"}
_EXACT |= {"cast", "bitcast", "replace"}
_SUMS = (nodes.Reduce, nodes.Prefix, nodes.Contract, nodes.Scatter, nodes.Fold)


def bounds(runs, eps):
    """The first of `runs`, and the slack of each element that the others, all wobbled, justify."""
    if runs[0] is None:
        return None, None
    exact = runs[0]
    if exact.dtype.kind not in "biu":
        exact = exact.astype(np.float64)
    moved = np.zeros(exact.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        for run in runs[1:]:
            same = (run == exact) | (np.isnan(run) & np.isnan(exact))
            distance = np.where(same, 0, np.abs(run.astype(np.float64) - exact))
            moved = np.maximum(moved, np.nan_to_num(distance, nan=np.inf, posinf=np.inf))
        scale = np.abs(exact.astype(np.float64)).max(initial=1, where=np.isfinite(exact))
        return exact, 10 * moved + 100 * eps * scale


def wrong_elements(actual, value, slack):
    with np.errstate(invalid="ignore", over="ignore"):
        near = (np.abs(actual.astype(np.float64) - value) <= slack) & (slack > 0)
    return ~(near | (actual == value) | np.isinf(slack) | (np.isnan(actual) & np.isnan(value)))


def wobbled_interpreter(places, seed):
    """Inside, the `numpy` transformer is off by up to `places` last places wherever it rounds.

    The opposite `places`, with the same seed, errs the other way each time. Subnormal results are
    flushed to zero, as on `cpu`.
    """
    rng, evaluate = np.random.default_rng(seed), interpreter.evaluate

    def wobbled(x):
        if x.dtype.kind != "f" or x.dtype.itemsize < 4:
            return x
        stored, limits = _without_repeats(x), np.finfo(x.dtype)
        factor = 1 + places * float(limits.eps) * rng.uniform(-1, 1, stored.shape)
        moved = np.where(np.abs(stored) < limits.smallest_normal, 0, stored * factor)
        return np.broadcast_to(moved.astype(x.dtype), x.shape)

    def wobbly(node, operands):
        if isinstance(node, nodes.Call):
            results = evaluate(node, [wobbled(x) for x in operands])
            return [wobbled(x) for x in results]
        function = getattr(node, "function", "add")
        if not isinstance(node, (nodes.Map, *_SUMS)) or function in _EXACT:
            return evaluate(node, operands)
        if function in _ROUNDS_ONCE and all(map(_is_whole, operands)):  # counts and positions
            return evaluate(node, operands)
        if isinstance(node, _SUMS):  # their error follows the terms, however those cancel
            operands = [wobbled(x) for x in operands]
        return np.array(wobbled(evaluate(node, operands)))

    return mock.patch.object(interpreter, "evaluate", wobbly)


def _without_repeats(x):
    """`x` as it was before it was broadcast."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]


def _is_whole(x):
    stored = _without_repeats(x)
    return x.dtype.kind != "f" or bool(((stored % 1 == 0) & (np.abs(stored) < 2**12)).all())
