"""Following the operators that compute shapes, while some of the lengths in them are open."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

import axgraph as ng
from axgraph import Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.graph.dtypes import BOOL, INT32, INT64


def _sign(a: Size) -> Size:
    return 1 - 2 * dims.less(a, 0)


def _truncated(a: Size, b: Size) -> Size:
    return _sign(a) * _sign(b) * dims.quotient(a * _sign(a), b * _sign(b))


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Abs": lambda a: a * _sign(a),
    "Add": operator.add,
    "And": operator.mul,
    "Div": _truncated,
    "Equal": dims.equal,
    "Greater": lambda a, b: dims.less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - dims.less(a, b),
    "Less": dims.less,
    "LessOrEqual": lambda a, b: 1 - dims.less(b, a),
    "Max": lambda *sizes: reduce(dims.larger, sizes),
    "Min": lambda *sizes: reduce(dims.smaller, sizes),
    "Mod": lambda a, b: a - dims.quotient(a, b) * b,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": dims.larger,
    "Sub": operator.sub,
    "Where": dims.either,
}

_MOVES = {"Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}  # these only move the entries of their first input
_APART = {"Cast", "Concat", "Equal", "Where"}


def may_be_followed(name: str, inputs: Sequence[Any], results: Sequence[Any]) -> bool:
    """Whether it only arranges small tensors of integers, whose entries are worth keeping apart."""
    tensors = [x for x in (*inputs, *results) if x is not None]
    return (name in _MOVES or name in _APART) and all(
        isinstance(x, Op) and x.dtype in (BOOL, INT32, INT64) and known.is_small(x) for x in tensors
    )


def followed(
    name: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    results: Sequence[Op],
    rerun: Callable[[Sequence[Any]], Sequence[Op]],
) -> Sequence[Op]:
    """An operator's `results`, with their entries as expressions if those can be had.

    `rerun` imports the same node for other inputs.
    """
    given = [x for x in inputs if x is not None]
    if not all(known.is_symbolic(x) or known.is_constant(x) for x in given):
        return results
    if not all(isinstance(x, Op) and known.is_small(x) for x in results):
        return results
    if any(x.dtype not in (BOOL, INT32, INT64) for x in (*given, *results)):
        return results
    first, dtype = known.entries(given[0]), results[0].dtype
    if name in _ELEMENTWISE and not attributes.get("fmod"):
        function = np.frompyfunc(_ELEMENTWISE[name], len(given), 1)
        return [known.from_sizes(function(*map(known.entries, given)), dtype)]
    if name in ("Cast", "CastLike") and dtype != BOOL:
        return [known.from_sizes(first, dtype)]
    if name == "Concat":
        parts = [known.entries(x) for x in given]
        return [known.from_sizes(np.concatenate(parts, attributes["axis"]), dtype)]
    if name == "ReduceProd" and results[0].axes.size == 1:
        total = np.full(results[0].axes.lengths, dims.product(list(first.flat)), object)
        return [known.from_sizes(total, dtype)]
    if name in _MOVES and not any(map(known.is_symbolic, given[1:])):
        numbered = ng.constant(np.arange(first.size).reshape(first.shape), dtype=INT64)
        places = [known.array(x) for x in rerun([numbered, *inputs[1:]])]
        return [known.from_sizes(first.ravel()[taken], dtype) for taken in places]
    return results
