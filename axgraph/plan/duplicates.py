"""Keep a scatter accurate where many of its values land on one position.

Added one by one, terms that are small beside the total so far are rounded away. That total may be
a weight, to which a batch adds thousands of small steps. So the values that meet are summed first,
in a table with a row for each index:

    w = scatter(values, indices, onto=w)

    rows = gather(put(positions, indices), indices)    one position for all equal indices
    sums = scatter(values, rows)                       0 in the other positions' rows
    w = scatter(sums, indices, onto=w)

That costs as much as the values do, however large `w` is. A float32 scatter into zeros that may add
up a long run of terms does so in float64. Where whole rows are scattered, a kernel with `side_sums`
does both jobs by itself, and sooner.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program
from axgraph.ir.symbolic import surely, typical_product
from axgraph.target import Target

LONGEST_CHAIN = 256
"""Additions into one float total, which at worst lose the last 7 of its bits. A power of two."""

_SHORTEST_ROW = 8  # elements, to pay for counting the rows that land on each position
_MOST_ROWS = 1 << 28  # so that those counts, and their hash table, need only 32 bits


def sum_duplicates_first(program: Program, target: Target) -> Program:
    return program.rewritten(partial(_accurate, target=target))


def _accurate(node: Node, target: Target) -> Node | None:
    if not nodes.is_scatter_add(node) or node.dtype.kind != "f" or not meeting_dims(node):
        return None
    is_update = len(node.args) > 2
    if not is_update and not _has_long_sums(node):
        return None
    if target.side_sums and _scatters_rows(node):
        return replace(node, direct=1 if is_update else LONGEST_CHAIN)
    return _through_a_small_table(node) if is_update else _in_a_wide_sum(node)


def _most_terms(scatter: nodes.Scatter) -> int:
    return math.prod(scatter.args[0].shape[k] for k in meeting_dims(scatter))


def _has_long_sums(scatter: nodes.Scatter) -> bool:
    return scatter.dtype == np.float32 and not surely(_most_terms(scatter) <= LONGEST_CHAIN)


def _scatters_rows(scatter: nodes.Scatter) -> bool:
    space, outer = (
        scatter.args[0].shape,
        {*meeting_dims(scatter), *build.varying_dims(scatter.args[1])},
    )
    row = typical_product(n for k, n in enumerate(space) if k not in outer)
    fits = surely(_most_terms(scatter) < _MOST_ROWS) and surely(scatter.shape[scatter.dim] < 2**31)
    return fits and row >= _SHORTEST_ROW


def meeting_dims(scatter: nodes.Scatter) -> list[int]:
    """The dimensions of the values along which two of them may land on one position."""
    return [k for k, dim in enumerate(scatter.index.dims) if dim is None]


def _in_a_wide_sum(scatter: nodes.Scatter) -> Node:
    values, indices = scatter.args
    wide = build.cast(values, np.float64, scatter.origin)
    return build.cast(replace(scatter, args=(wide, indices), dtype=wide.dtype), scatter.dtype)


def _through_a_small_table(scatter: nodes.Scatter) -> Node:
    (values, indices, old), (sums, place) = scatter.args, summed_rows(scatter)
    table = _in_a_wide_sum(sums) if _has_long_sums(sums) else sums
    return replace(scatter, args=(build.view(table, values.shape, place), indices, old))


def summed_rows(scatter: nodes.Scatter) -> tuple[nodes.Scatter, IndexMap]:
    """The small table, and the map to it from the values. Of equal indices, one has their sum."""
    (values, indices, *_), origin = scatter.args, scatter.origin
    space, meeting = values.shape, meeting_dims(scatter)
    count = _most_terms(scatter)

    # Along the `batch` dimensions each position has indices of its own.
    batch = [k for k in build.varying_dims(indices) if k not in meeting]
    outer, last = tuple(space[k] for k in batch), len(batch)
    flat = build.reshape(build.transpose(indices, batch + meeting), (*outer, count), origin)
    positions = build.iota(flat.shape, last, np.int32 if surely(count < 2**31) else np.int64)
    by_index = IndexMap.of([*range(last), None], last + 1)
    chosen = nodes.Scatter(
        (positions, flat),
        (*outer, scatter.shape[scatter.dim]),
        positions.dtype,
        origin,
        by_index,
        last,
        "replace",
    )
    rows = build.view(
        build.gather(chosen, flat, by_index, last), space, merging(space, batch, meeting, last)
    )

    # The small table is laid out as the values are, with their meeting dimensions made one.
    others = [k for k in range(len(space)) if k not in meeting]
    dim = meeting[0]
    shape = tuple(space[k] for k in others)
    shape, whole = (*shape[:dim], count, *shape[dim:]), merging(space, others, meeting, dim)
    carried = IndexMap.of(
        [None if k in meeting else x for k, x in enumerate(whole.dims)], len(shape)
    )
    return nodes.Scatter((values, rows), shape, values.dtype, origin, carried, dim), whole


def merging(space: tuple[int, ...], kept: list[int], merged: list[int], dim: int) -> IndexMap:
    """From `space` to a tensor with the `kept` dimensions and, at `dim`, the `merged` as one."""
    dims: list[int | None] = [None] * len(space)
    steps = [0] * len(space)
    for place, k in enumerate(kept):
        dims[k], steps[k] = place + (place >= dim), 1
    for place, k in enumerate(merged):
        dims[k], steps[k] = dim, math.prod(space[j] for j in merged[place + 1 :])
    return IndexMap(tuple(dims), tuple(steps), (0,) * (len(kept) + 1))
