"""What one rank holds of each tensor, and how it gets any other shard of one, or all of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import carried
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import are_numbers
from axgraph.transformers.hetr import collectives
from axgraph.transformers.hetr.dimensions import Dim, dims_of
from axgraph.transformers.hetr.shards import Shards


class Held(NamedTuple):
    """`node` is the rank's shard along `dim`, or the whole, or its term of a sum over ranks."""

    node: Node
    dim: int | None = None
    is_term: bool = False


class Given(NamedTuple):
    """A tensor from outside the scope: `fetch` gives any shard. It lies split along `dim`."""

    fetch: Callable[[int | None], Node]
    dim: int | None = None


class Holdings:
    """Keys are the nodes of the whole program, except views, which are made anew for each use.

    `order` gives the order in memory that suits a node. A sum that is taken along one of the
    `divided` dimensions is added up in shards.
    """

    def __init__(
        self, shards: Shards, order: Callable[[Node], tuple[int, ...]], divided: set[Dim]
    ) -> None:
        self.held: dict[Node, Held | Given] = {}
        self._shards, self._order, self._divided = shards, order, divided
        self._wholes: dict[Node, Node] = {}

    def take(self, x: Node, dim: int | None) -> Node:
        """This rank's shard of `x` along `dim`, or all of it."""
        shape = self._shards.shape(x.shape, dim)
        if isinstance(x, nodes.View):
            base, index = self.take_through(x.args[0], x.index, x.shape, dim)
            return build.view(base, shape, index, x.origin)
        held = self.held[x]
        if isinstance(held, Given):
            return held.fetch(dim)
        if dim is not None and self.can_be_scattered(x, dim):
            shard = collectives.reduce_scatter(held.node, dim, self._shards, self._order(x))
            held = self.held[x] = Held(shard, dim)
        if held.dim == dim and not held.is_term:
            return held.node
        index = self.shifted(IndexMap.identity(len(shape)), x.shape, dim)
        return build.view(self._whole(x, held), shape, index)

    def take_through(
        self, base: Node, index: IndexMap, shape: Shape, dim: int | None
    ) -> tuple[Node, IndexMap]:
        """What a shard of the domain of `index` reads of `base`, and the map into that."""
        along = None if dim is None else carried(index, shape, base.shape).get(dim)
        if along is None:
            index = self.shifted(index, shape, dim)
        return self.take(base, along), index

    def shifted(self, index: IndexMap, shape: Shape, dim: int | None) -> IndexMap:
        """`index` from this rank's shard of its domain."""
        starts = [self._shards.span(n).start if k == dim else 0 for k, n in enumerate(shape)]
        return IndexMap.identity(len(shape))._replace(offsets=tuple(starts)).then(index)

    def split_of(self, x: Node) -> int | None:
        """If `x` is split, the dimension along which a shard needs nothing from other ranks."""
        base, index = build.unview(x)
        found = carried(index, x.shape, base.shape)
        return next((k for k, dim in found.items() if dim == self.held[base].dim), None)

    def must_gather(self, x: Node, dim: int | None) -> bool:
        """Whether `take` would add an allgather."""
        base, _ = build.unview(x)
        is_split = self.held[base].dim is not None and base not in self._wholes
        return is_split and (dim is None or dim != self.split_of(x))

    def term_of(self, x: Node) -> Node | None:
        """This rank's term of `x`, if that is a sum which the ranks have yet to add up."""
        base, index = build.unview(x)
        held = self.held[base]
        if isinstance(held, Given) or not held.is_term or base in self._wholes:
            return None
        return build.view(held.node, x.shape, index) if x.size <= base.size else None

    def can_be_scattered(self, x: Node, dim: int) -> bool:
        is_summable = x.dtype.kind == "f" and x.dtype.itemsize >= 4 and are_numbers(x.shape)
        return is_summable and dims_of(x)[dim] in self._divided and self.term_of(x) is not None

    def as_it_lies(self, x: Node, may_be_term: bool = True) -> Held:
        if may_be_term and (term := self.term_of(x)) is not None:
            return Held(term, is_term=True)
        return Held(self.take(x, dim := self.split_of(x)), dim)

    def combined(self, function: str, x: Node, own: Node) -> Node:
        """`x`, from each rank's `own` part in the reduction that it is."""
        return collectives.allreduce(function, own, self._order(x))

    def _whole(self, x: Node, held: Held) -> Node:
        if x not in self._wholes:
            if held.is_term:
                self._wholes[x] = self.combined("add", x, held.node)
            elif held.dim is None:
                return held.node
            elif not are_numbers(x.shape):  # MPI wants the shards' sizes in an array
                place = self.shifted(IndexMap.identity(len(x.shape)), x.shape, held.dim)
                padded = build.assemble([held.node], [place], x.shape)
                self._wholes[x] = collectives.merged(padded, self._order(x))
            else:
                counts = self._shards.counts(x.shape[held.dim])
                self._wholes[x] = collectives.allgather(held.node, held.dim, counts, self._order(x))
        return self._wholes[x]
