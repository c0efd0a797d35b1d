"""Which of a program's values lie where, at one moment of a plan."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.symbolic import value_of
from axgraph.plan.steps import Access, Buffer
from axgraph.verify.footprints import Footprint


class Place(NamedTuple):
    """An `Access` and the shape that it is walked in, as numbers and in one spelling."""

    buffer: Buffer | None
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    loop_strides: tuple[int, ...]

    @staticmethod
    def of(access: Access, shape: Shape, values: Sequence[int]) -> Place:
        """`values` are those of the plan's symbols."""
        lengths, strides, loops = (
            [value_of(n, values) for n in sizes]
            for sizes in (shape, access.strides, access.loop_strides)
        )
        while loops and not loops[-1]:
            loops.pop()
        strides = [stride * (n != 1) for n, stride in zip(lengths, strides, strict=True)]
        offset = value_of(access.offset, values)
        return Place(access.buffer, offset, tuple(lengths), tuple(strides), tuple(loops))

    @property
    def access(self) -> Access:
        return Access(self.buffer, self.offset, self.strides, self.loop_strides)

    def with_dim(self, length: int, stride: int) -> Place:
        return self._replace(shape=(length, *self.shape), strides=(stride, *self.strides))

    def loop_stride(self, level: int) -> int:
        return sum(self.loop_strides[level : level + 1])

    def swept(self, counts: Sequence[int], level: int) -> Place:
        """All that it reaches in the loops from `level` inwards, given all loops' `counts`."""
        place = self._replace(loop_strides=self.loop_strides[:level])
        for count, stride in list(zip(counts, self.loop_strides, strict=False))[level:]:
            place = place.with_dim(count, stride)
        return place

    @property
    def footprint(self) -> Footprint:
        """In the first pass of each loop."""
        return Footprint.of(self.offset, zip(self.shape, self.strides, strict=True))

    def meets(self, other: Place, counts: Sequence[int]) -> bool:
        """Whether the two share an element in some pass of the loops around them."""
        if self.buffer is not other.buffer or self.buffer is None:
            return False
        apart = self
        moves = zip_longest(self.loop_strides, other.loop_strides, fillvalue=0)
        for count, (ours, theirs) in zip(counts, moves, strict=False):
            apart = apart.with_dim(count, ours - theirs)
        return apart.footprint.meets(other.footprint)


class Memory:
    """The values that are whole in memory, within one pass of loops that have these `counts`.

    `joins` says where the planner claims to build each `Assemble`. It counts as lying there once
    all of its parts do. `constants` has the plan's constant buffers, by the id of their data.
    """

    def __init__(
        self,
        values: Sequence[int],
        counts: tuple[int, ...],
        joins: Mapping[Node, Access],
        constants: Mapping[int, list[Buffer]],
    ) -> None:
        self.values, self.counts, self._joins, self._constants = values, counts, joins, constants
        self._places: dict[Hashable, dict[Place, None]] = defaultdict(dict)
        self._contents: dict[Buffer | None, dict[Place, list[Hashable]]] = defaultdict(dict)

    def inside(self, count: int) -> Memory:
        """An empty one, for the body of a loop."""
        return Memory(self.values, (*self.counts, count), self._joins, self._constants)

    def place(self, access: Access, shape: Shape) -> Place:
        if 1 in self.counts:  # a loop of one pass moves nothing
            moves = zip(access.loop_strides, self.counts, strict=False)
            access = replace(access, loop_strides=tuple(step * (n != 1) for step, n in moves))
        return Place.of(access, shape, self.values)

    def through(self, place: Place, index: IndexMap, shape: Shape) -> Place:
        return self.place(place.access.through(index), shape)

    def hold(self, node: Node, place: Place) -> None:
        if isinstance(node, nodes.View):
            node, place = _with_dims(node, place, [k for k, n in enumerate(place.shape) if n != 1])
        self.hold_as(self._name(node), place)

    def hold_as(self, name: Hashable, place: Place) -> None:
        """A result of a loop or a call goes by the name (that node, its position)."""
        if place not in self._places[name]:
            self._places[name][place] = None
            self._contents[place.buffer].setdefault(place, []).append(name)

    def overwrite(self, written: Place) -> None:
        contents = self._contents[written.buffer]
        for place in [place for place in contents if place.meets(written, self.counts)]:
            for name in contents.pop(place):
                del self._places[name][place]

    def holds(self, node: Node, place: Place) -> bool:
        self._settle(node)
        return self._holds(node, place)

    def places_of(self, node: Node) -> list[Place]:
        self._settle(node)
        return list(self._places_of(node))

    def _holds(self, node: Node, place: Place) -> bool:
        if 0 in place.shape or place in self._places_of(node):
            return True
        # A copy need not repeat what is broadcast, nor have the dimensions of length 1.
        varying = set(build.varying_dims(node))
        for known in self._places_of(node):  # a loop's parameter may be broadcast outside the loop
            varying &= {k for k, stride in enumerate(known.strides) if stride}
        long = [k for k, n in enumerate(place.shape) if n != 1]
        for dims in (long, [k for k in long if k in varying or place.strides[k]]):
            part, own = _with_dims(node, place, dims)
            if own in self._places_of(part):
                return True
        return False

    def _places_of(self, node: Node) -> Iterator[Place]:
        base, index = build.unview(node)
        yield from self._places.get(self._name(node), ())
        if base is not node:
            yield from (self.through(x, index, node.shape) for x in self._places_of(base))
        elif isinstance(node, nodes.Iota):
            yield self.place(Access(None, 0, (1,)), node.shape)
        elif isinstance(node, nodes.Constant):
            for buffer in self._constants.get(id(node.value), ()):
                yield self.place(Access(buffer, 0, row_major(node.shape)), node.shape)

    def _settle(self, node: Node) -> None:
        """Note where the joins and barriers lie that `node` is made of. No step computes those."""

        def pending(x: Node) -> Sequence[Node]:
            if isinstance(x, nodes.View | nodes.Barrier):
                return x.args[:1]
            if x not in self._joins or self.place(self._joins[x], x.shape) in self._places[x]:
                return ()
            return x.args

        for x in ordered([node], pending):
            if isinstance(x, nodes.Barrier):
                for place in list(self._places_of(x.args[0])):
                    self.hold(x, place)
            elif isinstance(x, nodes.Assemble) and pending(x):
                whole = self.place(self._joins[x], x.shape)
                if self._is_assembled(x, whole):
                    self.hold(x, whole)

    def _is_assembled(self, node: nodes.Assemble, whole: Place) -> bool:
        pairs = zip(node.args, node.places, strict=True)
        parts = [(x, self.through(whole, place, x.shape)) for x, place in pairs]
        if sum(math.prod(place.shape) for _, place in parts) < math.prod(whole.shape):
            buffer: Any = whole.buffer
            if buffer.kind != "padded" or repr(buffer.source.fill) != repr(node.fill):
                return False
        return all(self._holds(part, place) for part, place in parts)

    def _name(self, node: Node) -> Hashable:
        """Equal for the nodes that are plainly one value."""
        if isinstance(node, nodes.ScanResult | nodes.CallResult):
            return node.args[0], node.position
        if (number := build.uniform_value(node)) is not None:
            return number.dtype, number.tobytes(), node.shape
        if isinstance(node, nodes.View):
            return self._name(node.args[0]), node.shape, node.index
        return node


def _with_dims(node: Node, place: Place, dims: Sequence[int]) -> tuple[Node, Place]:
    shape, strides = (tuple(sizes[k] for k in dims) for sizes in (place.shape, place.strides))
    return build.transpose(node, dims), place._replace(shape=shape, strides=strides)
