"""Have a loop compute again what an earlier one stacked for it, as a backward loop does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import rebuilt, substituted, use_counts
from axgraph.passes.scans.draft import Draft, Finished, results_of


class Recipe:
    """How a value is made of `leaves`, by the `inner` nodes."""

    def __init__(self, value: Node, is_inner: Callable[[Node], bool]) -> None:
        self._order = ordered([value], lambda x: x.args if is_inner(x) else ())
        computed = [x for x in self._order if not isinstance(x, nodes.Constant | nodes.Iota)]
        self.inner = [x for x in computed if is_inner(x)]
        self.leaves = [x for x in computed if not is_inner(x)]

    def copied(self, stand_in: Callable[[Node], Node], made: dict[Node, Node]) -> Node:
        """The value in another scope, where `made` has the counterparts of nodes so far."""
        for x in self._order:
            if x in made:
                continue
            if x in self.leaves:
                made[x] = stand_in(x)
            else:
                made[x] = rebuilt(x, [made[arg] for arg in x.args]) if x.args else replace(x)
        return made[self._order[-1]]


class Pair(NamedTuple):
    """`walked` gives, for some sequences of `backward`, the value that `forward` stacks there.

    Some of those stacks are `needed_elsewhere` too.
    """

    forward: Draft
    backward: Draft
    walked: dict[Node, Node]
    needed_elsewhere: set[Node]

    def to_stack(self, recipe: Recipe) -> list[Node]:
        """The leaves that are not outside the loops already."""
        forward = self.forward
        return [x for x in recipe.leaves if x not in forward.shared and x not in forward.sequences]


def with_recipes(
    roots: Sequence[Node], choose: Callable[[Pair], dict[Node, Recipe]]
) -> Sequence[Node]:
    """`choose` gives recipes for some of a pair's sequences, each after those that it uses."""
    while True:  # a rewritten scan is another node, so the pairs are found again after each change
        chosen = ((pair, recipes) for pair in _pairs(roots) if (recipes := choose(pair)))
        if (found := next(chosen, None)) is None:
            return roots
        roots = substituted(roots, results_of(ordered(roots), _rewired(*found)))


def _pairs(roots: Sequence[Node]) -> Iterator[Pair]:
    uses = use_counts(roots)
    for scan in (x for x in ordered(roots) if isinstance(x, nodes.Scan)):
        backward, pairs = Draft(scan), dict[nodes.Scan, Pair]()
        for parameter, stack in backward.sequences.items():
            if isinstance(stack, nodes.ScanResult) and stack.position >= stack.scan.carries:
                if stack.scan not in pairs:
                    pairs[stack.scan] = Pair(Draft(stack.scan), backward, {}, set())
                pairs[stack.scan].walked[parameter] = stack.scan.body.outputs[stack.position]
                pairs[stack.scan].needed_elsewhere.update([parameter] * (uses[stack] > 1))
        yield from pairs.values()


def _rewired(pair: Pair, recipes: dict[Node, Recipe]) -> Finished:
    forward, backward = pair[:2]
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

    made = {value: x for x, value in pair.walked.items() if x not in recipes}
    backward.substitute({x: recipe.copied(stand_in, made) for x, recipe in recipes.items()})
    forward.stacked += to_stack.values()
    last, stacks = forward.finish()
    backward.sequences.update((parameter, stacks[x]) for parameter, x in to_stack.items())
    return {forward.scan: (forward, last, stacks), backward.scan: (backward, *backward.finish())}
