"""Have the backward loop compute attention's scores again, where the forward loop kept them.

    forward:   p = exp(contract(q, k) - m); stack p          forward:   stack q, k, m
    backward:  walk p; dv = contract(p, dy)             →    backward:  walk q, k, m
                                                                 p = exp(contract(q, k) - m)

Then each loop's step has all that makes and uses its scores, and can be tiled. For the same reason
a mask that was computed before the loops moves into them. A branch is a loop too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt, substituted
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import EXPANSION, is_long_attention
from axgraph.passes.scans.draft import Draft, Finished, holds_attention, results_of
from axgraph.target import Target


def rematerialize(program: Program, target: Target) -> Program:
    return program.per_scope(partial(_in_scope, target=target), nodes.Scan)


def _in_scope(roots: Sequence[Node], target: Target) -> Sequence[Node]:
    # A rewritten scan is another node, so each is found again after each change.
    while change := next(filter(None, (_walking_factors(x, target) for x in _scans(roots))), None):
        roots = substituted(roots, results_of(ordered(roots), change))
    drafts = {x: _with_masks_inside(x) for x in _scans(roots) if holds_attention(x, target)}
    finished: Finished = {scan: (draft, *draft.finish()) for scan, draft in drafts.items()}
    return substituted(roots, results_of(ordered(roots), finished))


def _scans(roots: Sequence[Node]) -> list[nodes.Scan]:
    return [node for node in ordered(roots) if isinstance(node, nodes.Scan)]


class _Recipe:
    """How `value` is made, element by element, of `leaves` and of attention's matmuls over them."""

    def __init__(self, value: Node, target: Target | None) -> None:
        def is_inner(x: Node) -> bool:
            if isinstance(x, nodes.Map):
                return _is_matrix(x, value)
            return isinstance(x, nodes.View) or bool(target and is_long_attention(x, target))

        self.order = ordered([value], lambda x: x.args if is_inner(x) else ())
        known = nodes.Constant, nodes.Iota
        self.leaves = [x for x in self.order if not (is_inner(x) or isinstance(x, known))]
        self.has_scores = any(isinstance(x, nodes.Contract) and is_inner(x) for x in self.order)

    def copied(self, stand_in: Callable[[Node], Node], made: dict[Node, Node]) -> Node:
        """The value in another scope, where `made` has the counterparts of nodes so far."""
        for x in self.order:
            if x in made:
                continue
            if x in self.leaves:
                made[x] = stand_in(x)
            else:
                made[x] = rebuilt(x, [made[arg] for arg in x.args]) if x.args else replace(x)
        return made[self.order[-1]]


def _is_matrix(x: Node, scores: Node) -> bool:
    """Whether `x` is too large to be a factor of these scores, or has both their long axes."""
    longest = sorted(map(typical, scores.shape))[-2:]
    return (
        EXPANSION * typical(x.size) > typical(scores.size)
        or sorted(map(typical, x.shape))[-2:] == longest
    )


def _walking_factors(backward: nodes.Scan, target: Target) -> Finished | None:
    """The changes to it, and to a loop whose stack of scores it walks; None if there is none."""
    draft, walked = Draft(backward), dict[nodes.Scan, dict[Node, Node]]()
    for parameter, stack in draft.sequences.items():
        if isinstance(stack, nodes.ScanResult) and stack.position >= stack.scan.carries:
            walked.setdefault(stack.scan, {})[parameter] = stack.scan.body.outputs[stack.position]
    for scan, values in walked.items():
        forward = Draft(scan)
        recipes = {
            parameter: recipe
            for parameter, value in values.items()
            if _is_worth_it(recipe := _Recipe(value, target), value, forward)
        }
        if any(recipe.has_scores for recipe in recipes.values()):
            made = {value: x for x, value in values.items() if x not in recipes}
            return _rewired(forward, draft, recipes, made)
    return None


def _is_worth_it(recipe: _Recipe, value: Node, forward: Draft) -> bool:
    to_stack = (x for x in recipe.leaves if x not in forward.shared and x not in forward.sequences)
    is_made = value not in recipe.leaves
    return is_made and sum(typical(x.size) for x in to_stack) * 2 <= typical(value.size)


def _rewired(
    forward: Draft, backward: Draft, recipes: dict[Node, _Recipe], made: dict[Node, Node]
) -> Finished:
    to_stack: dict[Node, Node] = {}

    def stand_in(x: Node) -> Node:
        parameter = build.parameter(x.shape, x.dtype, x.origin)
        if x in forward.shared:
            backward.shared[parameter] = forward.shared[x]
        elif x in forward.sequences:
            backward.sequences[parameter] = forward.sequences[x]
        else:
            to_stack[parameter] = x
        return parameter

    backward.substitute({x: recipe.copied(stand_in, made) for x, recipe in recipes.items()})
    forward.stacked += to_stack.values()
    last, stacks = forward.finish()
    backward.sequences.update((parameter, stacks[x]) for parameter, x in to_stack.items())
    return {forward.scan: (forward, last, stacks), backward.scan: (backward, *backward.finish())}


def _with_masks_inside(scan: nodes.Scan) -> Draft:
    draft = Draft(scan)

    def stand_in(x: Node) -> Node:
        parameter = build.parameter(x.shape, x.dtype, x.origin)
        draft.shared[parameter] = x
        return parameter

    masks, made = {}, dict[Node, Node]()
    for parameter, value in list(draft.shared.items()):
        recipe = _Recipe(value, None)
        if EXPANSION * sum(typical(x.size) for x in recipe.leaves) < typical(value.size):
            masks[parameter] = recipe.copied(stand_in, made)
    draft.substitute(masks)
    return draft
