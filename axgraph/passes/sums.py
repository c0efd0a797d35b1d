"""Move factors out of a sum where the sum would otherwise have to wait for them.

The gradient of a normalisation adds up terms that are scaled by the results of other sums over the
same axes. With those factors outside, all the sums are made in one pass over the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical, typical_product
from axgraph.passes.matching import operands_of
from axgraph.passes.simplify import simplified
from axgraph.target import Target

_MOST_STEPS = 12
_FEWEST_TERMS = 1024  # in a sum. Shorter ones are still in cache for a second pass


def factor_sums(program: Program, target: Target) -> Program:
    return program.per_scope(partial(_factored, target=target))


def _factored(roots: Sequence[Node], target: Target) -> Sequence[Node]:
    stage: dict[Node, int] = {}  # how many long sums lie before a node, one after another
    replacements: dict[Node, Node] = {}
    for node in ordered(roots):
        stage[node] = max((stage[x] for x in node.args), default=0)
        if not isinstance(node, nodes.Reduce) or node.function != "add" or node.dtype.kind != "f":
            continue
        (x,) = node.args
        if typical_product(x.shape[k] for k in node.dims) >= _FEWEST_TERMS:
            is_large = typical(x.nbytes) >= target.within_cache
            if is_large and (total := _Factoring(node, stage).total(x)):
                replacements[node] = total
            stage[node] += 1
    return substituted(roots, replacements)


class _Factoring:
    def __init__(self, node: nodes.Reduce, stage: dict[Node, int]) -> None:
        self._node, self._stage, self._steps = node, stage, 0
        self._kept = [k for k in range(len(node.args[0].shape)) if k not in node.dims]

    def total(self, x: Node) -> Node | None:
        """The sum of `x`, made of sums that can begin at an earlier stage."""
        node, self._steps = self._node, self._steps + 1
        if self._stage[build.unview(x)[0]] < self._stage[node]:
            return simplified(build.reduce("add", x, node.dims, node.origin))
        base = build.unview(x)[0]
        if self._steps > _MOST_STEPS or not isinstance(base, nodes.Map):
            return None
        function, args = base.function, operands_of(x, base.function) or []
        summed = {"add": [0, 1], "subtract": [0, 1], "negative": [0]}.get(function)
        if function == "masked_multiply" and self._is_uniform(args[0]):  # as derivatives make
            summed = [1]
        if not summed:
            return None
        parts = [
            self.total(y) if k in summed else build.transpose(y, self._kept)
            for k, y in enumerate(args)
        ]
        found = [part for part in parts if part is not None]
        return build.apply(function, *found, origin=node.origin) if found == parts else None

    def _is_uniform(self, x: Node) -> bool:
        return set(build.varying_dims(x)).isdisjoint(self._node.dims)
