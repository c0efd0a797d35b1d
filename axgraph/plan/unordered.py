"""Let a GPU's threads do a large scatter in any order, and still give the same bits each time.

| Scatter          | Why the order does not matter                                               |
|------------------|-----------------------------------------------------------------------------|
| maximum, minimum | it never does                                                               |
| sum of integers  | nor here                                                                    |
| replace          | each value is first exchanged for the last one that lands where it does     |
| sum of floats    | the terms are first rounded to a grid on which all their sums are exact     |
| sum onto weights | `duplicates` has left one term for each position, and made the others zeros |

The grid is that of Demmel and Nguyen's reproducible summation. For each position it is as fine as
the largest term there allows, so 2²⁰ terms still keep 30 bits of that one.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import apply
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program
from axgraph.ir.symbolic import highest_value
from axgraph.plan.duplicates import meeting_dims, merging
from axgraph.target import Target

MOST_IN_ORDER = 256
"""So many values that may meet can take turns, which is about as quick as two more launches."""


def scatter_in_any_order(program: Program, target: Target) -> Program:
    return program if target.device is None else program.rewritten(_unordered)


def _unordered(node: Node) -> Node | None:
    if not isinstance(node, nodes.Scatter) or node.is_unordered or _terms(node) <= MOST_IN_ORDER:
        return None
    if node.function == "replace":
        return _with_the_last_values(node)
    if node.function == "multiply":
        return None
    if node.dtype.itemsize < 4:  # which atomic instructions do not take
        values, indices, *old = node.args
        wide = [build.cast(x, np.int32, node.origin) for x in (values, *old)]
        args, dtype = (wide[0], indices, *wide[1:]), wide[0].dtype
        return build.cast(replace(node, args=args, dtype=dtype, is_unordered=True), node.dtype)
    if node.function == "add" and node.dtype.kind == "f" and len(node.args) == 2:
        return _exact_sums(node)
    return replace(node, is_unordered=True)


def _terms(scatter: nodes.Scatter) -> int:
    return highest_value(math.prod(scatter.args[0].shape[k] for k in meeting_dims(scatter)))


def _largest(values: Node, indices: Node, shape: Any, index: IndexMap, dim: int) -> Node:
    """Of `values`, which are not negative, at each position; 0 where there is none."""
    args = values, indices, build.full(0, shape, values.dtype, values.origin)
    scatter = nodes.Scatter(args, shape, values.dtype, values.origin, index, dim, "maximum")
    return replace(scatter, is_unordered=True)


def _with_the_last_values(scatter: nodes.Scatter) -> Node:
    (values, indices, *old), meeting = scatter.args, meeting_dims(scatter)
    space, batch = values.shape, [k for k in build.varying_dims(indices) if k not in meeting]
    flat, last = build.transpose(indices, batch + meeting), len(batch)
    by_index = IndexMap.of([*range(last), None], last + 1)
    shape = (*flat.shape[:last], scatter.shape[scatter.dim])
    positions = build.iota(flat.shape, last, np.int64, scatter.origin)
    winners = build.gather(_largest(positions, flat, shape, by_index, last), flat, by_index, last)
    rows = build.view(winners, space, merging(space, batch, meeting, last))
    others = IndexMap.of([None if k in meeting else k for k in range(len(space))], len(space))
    chosen = build.gather(values, rows, others, meeting[0], scatter.origin)
    return replace(scatter, args=(chosen, indices, *old), is_unordered=True)


def _exact_sums(scatter: nodes.Scatter) -> Node:
    """Terms that were float32 need one grid. What it leaves of a float64 goes on a second."""
    values, indices = scatter.args
    given = (
        values.args[0] if isinstance(values, nodes.Map) and values.function == "cast" else values
    )
    given = given if given.dtype == np.float32 else values
    place = scatter.index, scatter.dim
    bounds = _largest(
        apply("absolute", given, origin=scatter.origin), indices, scatter.shape, *place
    )
    bound = build.cast(build.gather(bounds, indices, *place), np.float64)
    rest, room, sums = build.cast(values, np.float64), 4.0 * _terms(scatter), []
    for level in range(1 if given.dtype == np.float32 else 2):
        # Adding so large a number drops the bits that a sum of all the terms could not hold.
        large = apply("multiply", bound, room * (room * 2.0**-52) ** level)
        is_finite = apply("less", large, math.inf)
        rounded = apply(
            "where", is_finite, apply("subtract", apply("add", rest, large), large), rest
        )
        sums.append(
            replace(scatter, args=(rounded, indices), dtype=rounded.dtype, is_unordered=True)
        )
        rest = apply("where", is_finite, apply("subtract", rest, rounded), 0)
    return build.cast(apply("add", *sums) if sums[1:] else sums[0], scatter.dtype)
