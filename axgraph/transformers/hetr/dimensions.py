"""Which dimensions of a program's tensors are the same, position for position."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import Classes, carried, links
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.program import Program, all_nodes

Dim = tuple[Node | Slot | int, int]
"""A dimension of a node, of a slot, or of the input at a position. Views have none of their own."""


def dims_of(x: Node | Slot) -> list[Dim | None]:
    """None stands for a dimension that a view has made, sliced or reversed."""
    if isinstance(x, nodes.View):
        return _through(x.args[0], x.index, x.shape)
    holder: Node | Slot | int = x
    if isinstance(x, nodes.Input):
        holder = x.position
    elif isinstance(x, nodes.State):
        holder = x.slot
    return [(holder, k) for k in range(len(x.shape))]


def _through(base: Node, index: IndexMap, shape: Shape) -> list[Dim | None]:
    own, found = dims_of(base), carried(index, shape, base.shape)
    return [own[found[k]] if k in found else None for k in range(len(shape))]


class Dimensions:
    """The classes of dimensions that meet in an operation.

    Finer classes hold those whose tensors meet element for element, as a weight, its gradient and
    its momentum do. Such dimensions should be split alike.
    """

    def __init__(self, program: Program) -> None:
        self._numbers: dict[Dim, int] = {}
        self._linked, self._elementwise = Classes(), Classes()
        for node in all_nodes(program.roots):
            for domain, base, index, is_fine in () if isinstance(node, nodes.View) else links(node):
                is_whole = all(x.size <= build.unview(x)[0].size for x in (domain, base))
                is_fine = is_whole and (is_fine or isinstance(node, nodes.Assemble))
                self._link(dims_of(domain), _through(base, index, domain.shape), is_fine)
        for slot, value in program.writes.items():
            self._link(dims_of(slot), dims_of(value), value.size <= build.unview(value)[0].size)

    def linked_to(self, seeds: Iterable[Dim]) -> set[Dim]:
        return self._with_their_classes(seeds, self._linked)

    def elementwise_with(self, seeds: Iterable[Dim]) -> set[Dim]:
        return self._with_their_classes(seeds, self._elementwise)

    def _link(
        self, ours: Sequence[Dim | None], theirs: Sequence[Dim | None], is_fine: bool
    ) -> None:
        for first, second in zip(ours, theirs, strict=True):
            if first is not None and second is not None:
                for classes in (self._linked, self._elementwise)[: 1 + is_fine]:
                    classes.unite(self._number(first), self._number(second))

    def _number(self, dim: Dim) -> int:
        if dim not in self._numbers:
            (self._numbers[dim],), _ = self._linked.added(1), self._elementwise.added(1)
        return self._numbers[dim]

    def _with_their_classes(self, seeds: Iterable[Dim], classes: Classes) -> set[Dim]:
        leaders = {classes.find(self._number(seed)) for seed in seeds}
        return {dim for dim, number in self._numbers.items() if classes.find(number) in leaders}
