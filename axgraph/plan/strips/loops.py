"""Put loops over strips in place of the exits of each phase."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, in_effect_order, substituted
from axgraph.ir.symbolic import are_numbers, as_unknown, larger, smaller, surely, typical
from axgraph.plan.dims import round_up
from axgraph.plan.strips.blocks import Recipe, Span, fetch_at
from axgraph.plan.strips.masks import Masks, reach
from axgraph.plan.strips.regions import Piece, Region, find_phases, find_regions, kept_dim

_MOST_STAGES = 8
_STAGES_OF_FED_LENGTHS = 4
_STAGE_COST = 0.02  # each has kernels of its own to compile, and its own copies of the factors
_COLUMNS_APART = 16


class Stage(NamedTuple):
    """So many `strips` from `start` on, each of so many `rows`, which need the same `columns`."""

    start: int
    strips: int
    rows: int
    columns: Span | None


def strip_mine(program: Program, cache_bytes: int) -> Program:
    return program.per_scope(partial(_in_strips, cache_bytes=cache_bytes))


def _in_strips(roots: Sequence[Node], cache_bytes: int) -> Sequence[Node]:
    order = in_effect_order(roots)
    if not (regions := find_regions(order, roots, cache_bytes)):
        return roots
    (phases, levels), masks = find_phases(order, regions), Masks()
    replacements: dict[Node, Node] = {}
    for phase in phases:
        recipe = Recipe(phase, levels)
        stages = list(_stages(phase.region, recipe, masks))
        parts = zip(*(_run(recipe, stage) for stage in stages), strict=True)
        for piece, own in zip(recipe.exits, parts, strict=True):
            replacements[piece.node] = _joined(piece, own, stages)
    return substituted(roots, replacements)


def _stages(region: Region, recipe: Recipe, masks: Masks) -> Iterator[Stage]:
    """The last strip may be shorter, but no dimension of a plan has length 1."""
    length, width, rows = region.shape[region.row], region.shape[region.column], region.strip
    if not are_numbers((length, width)):
        yield from _stages_of_fed_lengths(region, recipe)
        return
    count = length // rows - (length % rows == 1)
    edges = sorted({count * k // _MOST_STAGES * rows for k in range(_MOST_STAGES + 1)} | {length})
    needed = [masks.needed(region, recipe, Span(a, b - a)) for a, b in pairwise(edges)]
    whole = edges.index(count * rows)

    def stage(first: int, end: int) -> Stage:
        start, total = edges[first], edges[end] - edges[first]
        steps = total // rows if first < whole else 1
        return Stage(start, steps, total // steps, _hull(np.any(needed[first:end], 0)))

    def cost(stages: list[Stage]) -> float:
        area = sum(x.strips * x.rows * (x.columns.length if x.columns else width) for x in stages)
        return area * (1 + _STAGE_COST * len(stages))

    cuts = (sorted({whole * k // n for k in range(n + 1)} | {len(needed)}) for n in (1, 2, 4, 8))
    yield from min(([stage(a, b) for a, b in pairwise(cut)] for cut in cuts), key=cost)


def _stages_of_fed_lengths(region: Region, recipe: Recipe) -> Iterator[Stage]:
    """To leave columns out, the stages have fixed numbers of strips, whose height varies."""
    length, width = region.shape[region.row], region.shape[region.column]
    left, right = (reach(region, recipe, side) for side in (-1, 1))
    stages = _STAGES_OF_FED_LENGTHS
    count = typical(length) // region.strip // stages
    rows = (length - 2) // max(stages * count, 1)
    if (left is None and right is None) or not count or not surely(rows >= 2):
        stages, count, rows, left, right = 1, (length - 2) // region.strip, region.strip, None, None
        if not surely(count >= 2):
            yield Stage(0, 1, length, None)
            return

    def stage(start: int, strips: int, rows: int) -> Stage:
        first = 0 if left is None else smaller(larger(start + left, 0), width - 2)
        end = width if right is None else smaller(start + strips * rows + right, width)
        if (first, end) == (0, width):
            return Stage(start, strips, rows, None)
        # With one unknown for its width, each stage has the code of the others.
        return Stage(start, strips, rows, Span(first, as_unknown(larger(end - first, 2))))

    yield from (stage(k * count * rows, count, rows) for k in range(stages))
    yield stage(stages * count * rows, 1, length - stages * count * rows)


def _hull(needed: np.ndarray) -> Span | None:
    found = np.flatnonzero(needed).tolist() or [0]
    start = max(min(found[0], len(needed) - 2), 0) // _COLUMNS_APART * _COLUMNS_APART
    end = min(round_up(found[-1] + 1, _COLUMNS_APART), len(needed))
    return None if end - start == len(needed) else Span(start, end - start)


def _run(recipe: Recipe, stage: Stage) -> list[Node]:
    """For each exit, its sum over the stage; or its strips, stacked if there are several."""
    start, count, rows, columns = stage
    if count == 1:
        return recipe.block(rows, columns, fetch_at(Span(start, rows)))
    walked: dict[Hashable, tuple[nodes.Parameter, Node]] = {}
    shared: dict[Hashable, tuple[nodes.Parameter, Node]] = {}

    def fetch(x: Node, row: int | None) -> Node:
        key, shape = (*build.unview(x), x.shape, row), x.shape
        if row is not None:
            shape = build.narrow(x, row, start, rows).shape
            x = build.view(x, (count, *shape), _place(len(shape), row, stage))
        parameter = build.parameter(shape, x.dtype, x.origin)
        return (shared if row is None else walked).setdefault(key, (parameter, x))[0]

    outputs = recipe.block(rows, columns, fetch)
    summed = [k for k, x in enumerate(recipe.exits) if kept_dim(x.node, x.row) is None]
    stacked = [k for k in range(len(outputs)) if k not in summed]
    totals = [build.parameter(x.shape, x.dtype, x.origin) for x in (outputs[k] for k in summed)]
    updates = [build.apply("add", outputs[k], x) for k, x in zip(summed, totals, strict=True)]
    body = nodes.Body(
        (*totals, *(x for x, _ in (*walked.values(), *shared.values()))),
        (*updates, *(outputs[k] for k in stacked)),
    )
    results = build.scan(
        body,
        [build.full(0, x.shape, x.dtype, x.origin) for x in totals],
        [x for _, x in walked.values()],
        [x for _, x in shared.values()],
        count,
        origin=outputs[0].origin,
    )
    return [x for _, x in sorted(zip(summed + stacked, results, strict=True))]


def _place(rank: int, row: int, stage: Stage) -> IndexMap:
    """From a stage's strips to the whole."""
    offsets = tuple(stage.start if k == row else 0 for k in range(rank))
    if stage.strips == 1:
        return IndexMap.identity(rank)._replace(offsets=offsets)
    return IndexMap((row, *range(rank)), (stage.rows, *[1] * rank), offsets)


def _joined(piece: Piece, parts: Sequence[Node], stages: Sequence[Stage]) -> Node:
    node, rank = piece.node, len(piece.node.shape)
    if (row := kept_dim(node, piece.row)) is not None:
        places = [_place(rank, row, stage) for stage in stages]
        return build.assemble(parts, places, node.shape, origin=node.origin)
    total: tuple[Node, ...] = ()
    column = kept_dim(node, piece.column)
    for part, stage in sorted(
        zip(parts, stages, strict=True), key=lambda x: x[0].shape != node.shape
    ):
        start = stage.columns.start if stage.columns else 0
        offsets = tuple(start if k == column else 0 for k in range(rank))
        place = IndexMap.identity(rank)._replace(offsets=offsets)
        is_all = not total and part.shape == node.shape
        total = (
            part
            if is_all
            else nodes.Fold((part, *total), node.shape, node.dtype, node.origin, place),
        )
    return total[0]
