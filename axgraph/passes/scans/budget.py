"""How much memory a pass may spend on keeping a value for every step of a loop."""

from __future__ import annotations

from collections.abc import Iterable

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import typical
from axgraph.passes.scans.draft import Draft
from axgraph.target import Target

_TIMES_WHAT_IT_HAS = 4  # a cell's gates are so many times its state
_CACHES_FOR_FREE = 8  # so little matters to no one's memory


class Budget:
    """In proportion to what the loop walks and collects anyway, so that no pass multiplies that."""

    def __init__(self, draft: Draft, target: Target) -> None:
        self._steps = typical(draft.scan.length)
        walked = sum(typical(build.unview(x)[0].nbytes) for x in draft.sequences.values())
        has = walked + self._steps * sum(typical(x.nbytes) for x in draft.stacked)
        self._left = max(_TIMES_WHAT_IT_HAS * has, _CACHES_FOR_FREE * target.beyond_cache)

    def affords(self, *values: Node) -> bool:
        """Whether stacks of these fit. If so, they are paid for."""
        nbytes = self._steps * sum(typical(x.nbytes) for x in values)
        self._left -= nbytes if (fits := nbytes <= self._left) else 0
        return fits


class ShortSums:
    """The sums in a step that have no more terms than the largest of the loop's `states` has.

    Such a sum is no matrix product. It takes as long as its terms take to fetch.
    """

    def __init__(self, states: Iterable[Node], steps: int) -> None:
        self._room, self._steps = max((typical(x.size) for x in states), default=0), steps

    def __contains__(self, x: Node) -> bool:
        is_sum = isinstance(x, nodes.Reduce) and x.function == "add"
        is_product = isinstance(x, nodes.Contract) and x.factors is None
        return (is_sum or is_product) and 0 < typical(x.args[0].size) <= self._room

    def is_better_in_loop(self, x: Node, target: Target) -> bool:
        """There its terms are in cache, and those of all steps would not be."""
        return x in self and self._steps * typical(x.args[0].nbytes) > target.beyond_cache
