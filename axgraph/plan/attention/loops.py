"""Put loops over blocks of rows in place of the reductions of scores."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, all_nodes, in_effect_order, substituted, with_outputs
from axgraph.plan.attention.blocks import Recipe, Span, fetch_at
from axgraph.plan.attention.guards import Assumptions, guarded
from axgraph.plan.attention.masks import Masks, Tables
from axgraph.plan.attention.scores import Piece, find_loops, find_scores, kept_dim
from axgraph.plan.attention.stages import Stage, choose_stages
from axgraph.target import Target


def tile_attention(program: Program, target: Target) -> Program:
    def in_body(node: Node) -> Node | None:
        if not isinstance(node, nodes.Scan):
            return None
        outputs = node.body.outputs
        return with_outputs(node, substituted(outputs, _Tiling(outputs, target, False).loops))

    if any(isinstance(node, nodes.Scan) for node in program.order):
        program = program.rewritten(in_body)
    # A call whose guard fails is made again, which must not repeat anything that can be seen.
    may_guard = target.guards and not any(map(nodes.has_effects, all_nodes(program.roots)))
    tiling = _Tiling(program.roots, target, may_guard)
    if tiling.assumptions:
        fault = guarded(program.fault, tiling.assumptions, tiling.scores)
        program = replace(program, fault=fault, is_guarded=True)
    return program.with_roots(substituted(program.roots, tiling.loops))


class _Tiling:
    """`loops` has what replaces each reduction of one scope, and `scores` all that they spare."""

    def __init__(self, roots: Sequence[Node], target: Target, may_guard: bool) -> None:
        self.loops: dict[Node, Node] = {}
        self.scores: set[Node] = set()
        self.assumptions: Assumptions = {}
        order = in_effect_order(roots)
        if not (found := find_scores(order, roots, target.beyond_cache)):
            return
        (loops, levels), tables = find_loops(order, found), Tables()
        for loop in loops:
            recipe = Recipe(loop, levels)
            masks = Masks(recipe, {} if may_guard else None, tables)
            stages = choose_stages(recipe, masks)
            if any(stage.columns for stage in stages):
                for key, limit in (masks.assumptions or {}).items():
                    self.assumptions[key] = min(limit, self.assumptions.get(key, limit))
            elif masks.wanted_a_guard:
                reason = "what a finite mask hides is computed here; mask with -inf to skip it"
                loop.scores.decline("masking", reason)
            self.scores.update(loop.scores.members)
            parts = zip(*(_run(recipe, stage) for stage in stages), strict=True)
            for piece, own in zip(recipe.reductions, parts, strict=True):
                self.loops[piece.node] = _joined(piece, own, stages)


def _is_stacked(piece: Piece, stage: Stage) -> bool:
    """Whether each block of the stage leaves a result of its own, or all add to one."""
    moving = piece[1:] if stage.slides else [piece.row]
    return any(kept_dim(piece.node, dim) is not None for dim in moving)


def _run(recipe: Recipe, stage: Stage) -> list[Node]:
    """For each reduction, its sum over the stage; or its blocks, stacked if there are several."""
    start, count, rows, columns, slides = stage
    first_block = fetch_at(Span(start, rows), columns)
    width = None if columns is None else columns.length
    if count == 1:
        return recipe.block(rows, width, first_block)
    walked: dict[Hashable, tuple[nodes.Parameter, Node]] = {}
    shared: dict[Hashable, tuple[nodes.Parameter, Node]] = {}

    def fetch(x: Node, row: int | None, column: int | None) -> Node:
        x, moving = first_block(x, row, column), column if slides and row is None else row
        key, shape = (*build.unview(x), x.shape, moving), x.shape
        if moving is not None:
            base, index = build.unview(x)
            x = build.view(base, (count, *shape), _place(len(shape), moving, 0, stage).then(index))
        parameter = build.parameter(shape, x.dtype, x.origin)
        return (shared if moving is None else walked).setdefault(key, (parameter, x))[0]

    outputs = recipe.block(rows, width, fetch)
    stacked = [k for k, x in enumerate(recipe.reductions) if _is_stacked(x, stage)]
    summed = [k for k in range(len(outputs)) if k not in stacked]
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


def _place(rank: int, dim: int | None, start: int, stage: Stage | None) -> IndexMap:
    """To the whole, from a part that begins at `start` along `dim`; or from a stage's stack."""
    offsets = tuple(start if k == dim else 0 for k in range(rank))
    if stage is None or stage.blocks == 1:
        return IndexMap.identity(rank)._replace(offsets=offsets)
    return IndexMap((dim, *range(rank)), (stage.rows, *[1] * rank), offsets)


def _joined(piece: Piece, parts: Sequence[Node], stages: Sequence[Stage]) -> Node:
    node, rank = piece.node, len(piece.node.shape)
    if (row := kept_dim(node, piece.row)) is not None:
        places = [_place(rank, row, stage.start, stage) for stage in stages]
        return build.assemble(parts, places, node.shape, origin=node.origin)
    # A sum over the rows. A part that has all the columns goes first, and the others add to it.
    total: tuple[Node, ...] = ()
    column = kept_dim(node, piece.column)
    pairs = sorted(zip(parts, stages, strict=True), key=lambda pair: pair[0].shape != node.shape)
    for part, stage in pairs:
        if total or part.shape != node.shape:
            start = stage.columns.start if stage.columns else 0
            place = _place(rank, column, start, stage if _is_stacked(piece, stage) else None)
            part = nodes.Fold((part, *total), node.shape, node.dtype, node.origin, place)
        total = (part,)
    return total[0]
