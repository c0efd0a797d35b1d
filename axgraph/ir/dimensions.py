"""How the dimensions of each node relate to its operands'.

Layout, tiled attention, sparse updates and sharding all read this.
Every relation is an affine map, which tells whether a dimension is kept, reduced or broadcast,
sliced, split or merged, or slid over by a window.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from axgraph.ir import nodes
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node


class Link(NamedTuple):
    """Position `i` of `domain` meets position `mapping(i)` of `base`.

    The link is `elementwise` if each element of one meets just its counterpart in the other, or
    does so at each step of a loop.
    """

    domain: Node
    base: Node
    mapping: IndexMap
    elementwise: bool = False


def links(node: Node) -> Iterator[Link]:
    """Those that `node` makes. A scan's include those between its operands and its body."""
    args = node.args
    match node:
        case nodes.Map() | nodes.Collective():
            yield from (alike(node, arg) for arg in args)
        case nodes.Prefix() | nodes.Barrier():
            yield alike(node, args[0])
        case nodes.View(index=index):
            yield Link(node, args[0], index, index.is_permutation(node.shape, args[0].shape))
        case nodes.Gather(index=index):
            yield from (Link(node, args[0], index), alike(node, args[1]))
        case nodes.Assemble(places=places):
            yield from (Link(x, node, place) for x, place in zip(args, places, strict=True))
        case nodes.Fold(index=index):
            yield Link(args[0], node, index)
        case nodes.Scatter(index=index):
            yield from (Link(args[0], node, index), alike(*args[:2]))
            yield from (alike(node, start) for start in args[2:])
        case nodes.Reduce(dims=dims) | nodes.Contract(dims=dims):
            kept = iter(range(len(node.shape)))
            own = [None if k in dims else next(kept) for k in range(len(args[0].shape))]
            yield Link(args[0], node, IndexMap.of(own, len(node.shape)))
            yield from (alike(args[0], other)._replace(elementwise=False) for other in args[1:])
        case nodes.Scan(body=body, carries=carries):
            yield from map(alike, args, body.parameters)
            yield from map(alike, body.parameters[:carries], body.outputs)
        case nodes.ScanResult(scan=scan, position=position):
            yield alike(node, scan.body.outputs[position])
        case nodes.CallResult(call=call):
            for x in call.args:
                looped = [k if k < len(call.looped) else None for k in range(len(x.shape))]
                yield Link(x, node, IndexMap.of(looped, len(node.shape)))
        case nodes.Input() | nodes.State() | nodes.Parameter() | nodes.Constant() | nodes.Iota():
            pass
        case nodes.Call():
            pass
        case _:
            raise NotImplementedError(f"nothing says how the dimensions of {node} relate")


def followed(index: IndexMap, shape: Shape, base_shape: Shape, dim: int | None) -> int | None:
    """The dimension of the base that `dim` of a domain of `shape` is, position for position."""
    if dim is None or (moved := index.dims[dim]) is None:
        return None
    is_whole = (index.steps[dim], index.offsets[moved], shape[dim]) == (1, 0, base_shape[moved])
    return moved if is_whole and index.movers(moved, shape) == [dim] else None


def carried(index: IndexMap, shape: Shape, base_shape: Shape) -> dict[int, int]:
    """`followed`, for each dimension of the domain that has an answer."""
    found = ((k, followed(index, shape, base_shape, k)) for k in range(len(shape)))
    return {k: dim for k, dim in found if dim is not None}


class Classes:
    """Sets of equivalent dimensions: union-find, in which the first added is the leader."""

    def __init__(self) -> None:
        self._leaders: list[int] = []

    def __len__(self) -> int:
        return len(self._leaders)

    def added(self, count: int) -> list[int]:
        """The numbers of so many new dimensions, each in a class of its own."""
        new = list(range(len(self._leaders), len(self._leaders) + count))
        self._leaders += new
        return new

    def find(self, dim: int) -> int:
        leaders = self._leaders
        while leaders[dim] != dim:
            leaders[dim] = leaders[leaders[dim]]
            dim = leaders[dim]
        return dim

    def unite(self, first: int, second: int) -> None:
        first, second = self.find(first), self.find(second)
        self._leaders[max(first, second)] = min(first, second)


def alike(domain: Node, base: Node) -> Link:
    """`domain` may have one more dimension, in front, which a loop walks."""
    walked, rank = len(domain.shape) - len(base.shape), len(base.shape)
    return Link(domain, base, IndexMap.of([*[None] * walked, *range(rank)], rank), elementwise=True)
