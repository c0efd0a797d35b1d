"""Let a backward loop compute a value again, where that is quicker than fetching it from memory.

    forward:   a = exp(delta * decay); stack a        forward:   a = exp(delta * decay)
    backward:  walk a                            →    backward:  walk delta; a = exp(delta * decay)

A state-space model's step is of this kind: large tensors, each a few operations from small ones.
"""

from __future__ import annotations

from functools import partial

from axgraph.ir import build, functions, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program
from axgraph.ir.symbolic import typical
from axgraph.passes.dead import remove_dead
from axgraph.passes.scans.recipes import Pair, Recipe, with_recipes
from axgraph.target import Target


def drop_cheap_stacks(program: Program, target: Target) -> Program:
    choose = partial(_cheap, target=target)
    changed = program.per_scope(partial(with_recipes, choose=choose), nodes.Scan)
    return program if changed is program else remove_dead(changed)


def _cheap(pair: Pair, target: Target) -> dict[Node, Recipe]:
    steps = typical(pair.forward.scan.length)
    if pair.forward.scan.is_open:  # it may take a few of its steps, or none
        return {}
    if steps * sum(typical(x.nbytes) for x in pair.walked.values()) <= 2 * target.beyond_cache:
        return {}
    kept, at_hand = pair.needed_elsewhere | _factors(pair), set(pair.walked.values())
    place = {x: k for k, x in enumerate(ordered(pair.forward.outputs))}
    recipes = {}
    for parameter, value in sorted(pair.walked.items(), key=lambda item: place[item[1]]):
        if parameter in kept or not isinstance(value, nodes.Map):
            continue
        recipe = Recipe(value, partial(_is_inner, value=value, at_hand=at_hand))
        new = [x for x in pair.to_stack(recipe) if x not in at_hand]
        saved = typical(value.nbytes) - sum(typical(x.nbytes) for x in new)
        work = sum(_cycles(x, target) for x in recipe.inner if isinstance(x, nodes.Map))
        if work < 2 * saved / target.machine.memory_bytes_a_cycle:  # it is written, and then read
            recipes[parameter] = recipe
            at_hand.update(new)
    return recipes


def _is_inner(x: Node, value: Node, at_hand: set[Node]) -> bool:
    return x is value or (isinstance(x, nodes.Map | nodes.View) and x not in at_hand)


def _cycles(x: nodes.Map, target: Target) -> float:
    return functions.cost(x.function) * typical(x.size) * max(x.dtype.itemsize / 4, 1) / target.rate


def _factors(pair: Pair) -> set[Node]:
    """Those of the backward loop's larger products, which read them from memory in any case."""
    return {
        base
        for node in ordered(pair.backward.outputs)
        if isinstance(node, nodes.Contract)
        if all(typical(node.args[0].size) > typical(build.unview(x)[0].size) for x in node.args)
        for base in (build.unview(x)[0] for x in node.args)
    }
