"""Have the backward loop compute attention's scores again, where the forward loop kept them.

    forward:   p = exp(contract(q, k) - m); stack p          forward:   stack q, k, m
    backward:  walk p; dv = contract(p, dy)             →    backward:  walk q, k, m
                                                                 p = exp(contract(q, k) - m)

Then each loop's step has all that makes and uses its scores, and can be tiled. For the same reason
a mask that was computed before the loops moves into them. A branch is a loop too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import EXPANSION, is_long_attention
from axgraph.passes.scans.draft import Draft, Finished, holds_attention, results_of
from axgraph.passes.scans.recipes import Pair, Recipe, with_recipes
from axgraph.target import Target


def rematerialize(program: Program, target: Target) -> Program:
    return program.per_scope(partial(_in_scope, target=target), nodes.Scan)


def _in_scope(roots: Sequence[Node], target: Target) -> Sequence[Node]:
    roots = with_recipes(roots, partial(_for_scores, target=target))
    scans = (x for x in ordered(roots) if isinstance(x, nodes.Scan))
    drafts = {x: _with_masks_inside(x) for x in scans if holds_attention(x, target)}
    finished: Finished = {scan: (draft, *draft.finish()) for scan, draft in drafts.items()}
    return substituted(roots, results_of(ordered(roots), finished))


def _recipe(value: Node, target: Target | None) -> Recipe:
    """`value` element by element, and through attention's matmuls if there is a `target`."""

    def is_inner(x: Node) -> bool:
        if isinstance(x, nodes.Map):
            return _is_matrix(x, value)
        return isinstance(x, nodes.View) or bool(target and is_long_attention(x, target))

    return Recipe(value, is_inner)


def _is_matrix(x: Node, scores: Node) -> bool:
    """Whether `x` is too large to be a factor of these scores, or has both their long axes."""
    longest = sorted(map(typical, scores.shape))[-2:]
    return (
        EXPANSION * typical(x.size) > typical(scores.size)
        or sorted(map(typical, x.shape))[-2:] == longest
    )


def _for_scores(pair: Pair, target: Target) -> dict[Node, Recipe]:
    recipes = {
        parameter: recipe
        for parameter, value in pair.walked.items()
        if value not in (recipe := _recipe(value, target)).leaves
        if 2 * sum(typical(x.size) for x in pair.to_stack(recipe)) <= typical(value.size)
    }
    inner = (x for recipe in recipes.values() for x in recipe.inner)
    return recipes if any(isinstance(x, nodes.Contract) for x in inner) else {}


def _with_masks_inside(scan: nodes.Scan) -> Draft:
    draft = Draft(scan)

    def stand_in(x: Node) -> Node:
        parameter = build.parameter(x.shape, x.dtype, x.origin)
        draft.shared[parameter] = x
        return parameter

    masks, made = {}, dict[Node, Node]()
    for parameter, value in list(draft.shared.items()):
        recipe = _recipe(value, None)
        if EXPANSION * sum(typical(x.size) for x in recipe.leaves) < typical(value.size):
            masks[parameter] = recipe.copied(stand_in, made)
    draft.substitute(masks)
    return draft
