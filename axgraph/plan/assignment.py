"""Buffer assignment: decide where the values of one scope lie, and which of them share memory.

Three things let values share memory, and so save a copy:

    j = concatenate(a, b)    a and b are computed straight into their parts of j
    s = cumsum(j)            j is built in the buffer of s, which then overwrites it
    result = s               s is computed in the result's buffer

Sharing is transitive: here `cumsum` overwrites `a` as well. So a value may lie in memory that a
later step overwrites only if it is dead by then, which it is if its one use leads to that step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.program import use_counts
from axgraph.plan.steps import Access, Border, Buffer, Padding


class Destination(NamedTuple):
    """Where a scope must leave `value`. `replaces` is the node whose value lies there till then."""

    value: Node
    target: Access
    replaces: Node | None = None


def scratch_for(node: Node) -> Access:
    return Access.whole(Buffer("scratch", node.shape, node.dtype, origin=node.origin))


def is_row_major(strides: Sequence[int], shape: Shape) -> bool:
    return all(a == b or n == 1 for a, b, n in zip(strides, row_major(shape), shape, strict=True))


_AT_ANY_STRIDES = (
    nodes.Map,
    nodes.Gather,
    nodes.Reduce,
    nodes.Contract,
    nodes.Fold,
    nodes.Scatter,
    nodes.Assemble,
)
# These are stored only if fusion leaves a user outside their kernel, or lie where an operand does.
_WITHOUT_BUFFER = (nodes.Map, nodes.Gather, nodes.Contract, nodes.View, nodes.Barrier, nodes.Call)


class Assignment:
    """The buffers of the values that must be in memory, however the work is fused.

    Attributes:
        accesses: Where each value lies. It starts with what the scope is given.
        in_place: The scatters that update state, or a carry, where it lies; and the results of
            inner loops that alone take a carry over, and hand it back.
        copies: The destinations that no value is computed straight into.
        replaced: The given values that a destination overwrites.
        results_of: The results that are used, of each loop and each call.
        handed: A loop's carries; an exchange's operand.
    """

    def __init__(
        self, destinations: Sequence[Destination], given: dict[Node, Access], order: Sequence[Node]
    ) -> None:
        """`order` has all the nodes that the destinations need, operands first."""
        self.accesses = dict(given)
        self.results_of: dict[Node, list[Any]] = {}
        self.handed: dict[Node, list[Access]] = {}
        self.replaced = {d.replaces for d in destinations}
        self._uses = use_counts([d.value for d in destinations])
        self._overwritten: set[Node] = set()  # the values whose memory a later step writes again
        self.in_place = {d.value for d in destinations if self._updates_in_place(d)}
        self.accesses.update((d.value, d.target) for d in destinations if d.value in self.in_place)
        self.copies = [
            d
            for d in destinations
            if d.value not in self.in_place and (d.replaces or not self._place(d.value, d.target))
        ]
        for node in reversed(order):  # users first, so that an operand can move into its user
            if not isinstance(node, _WITHOUT_BUFFER):
                self._assign(node)
                self._place_operands(node)

    def _updates_in_place(self, destination: Destination) -> bool:
        """Nothing may have to wait for such a scatter, since it cannot be put aside if need be."""
        value, _, old = destination
        if isinstance(value, nodes.ScanResult) and isinstance(old, nodes.Parameter):
            scan, k = value.scan, value.position
            is_carried_on = scan.is_open <= k < scan.carries and scan.args[k] is old
            return is_carried_on and self._uses[old] == self._uses[value] == 1
        return (
            isinstance(value, nodes.Scatter)
            and value.args[2:] == (old,)
            and self._uses[value] == 1
            and self.replaced.isdisjoint(build.unview(x)[0] for x in value.args[:2])
        )

    def is_live_after_its_user(self, node: Node) -> bool:
        return self._uses[node] > 1

    def _place(self, node: Node, target: Access, is_overwritten: bool = False) -> bool:
        """Have `node` computed straight into `target`, if it can be."""
        if isinstance(node, nodes.CallResult) and node.call.is_strided:
            fits = True
        elif isinstance(node, nodes.Prefix | nodes.CallResult):
            fits = is_row_major(target.strides, node.shape)
        elif isinstance(node, nodes.ScanResult):
            fits = not (node.scan.is_open and node.position == 0)  # see `While`
        else:
            fits = isinstance(node, _AT_ANY_STRIDES) and not _is_padded(node)
        if not fits or node in self.accesses:
            return False
        if is_overwritten:
            if self.is_live_after_its_user(node):
                return False
            self._overwritten.add(node)
        self.accesses[node] = target
        return True

    def _assign(self, node: Node) -> None:
        if isinstance(node, nodes.Scan):
            carries = self.handed[node] = list(map(scratch_for, node.args[: node.carries]))
            for result in self.results_of[node]:
                if result.position < node.carries:
                    carries[result.position] = self.accesses[result]
        elif isinstance(node, nodes.Constant):
            buffer = Buffer("constant", node.shape, node.dtype, node.value, node.origin)
            self.accesses[node] = Access.whole(buffer)
        elif isinstance(node, nodes.Iota):
            self.accesses[node] = Access(None, 0, (1,))
        elif isinstance(node, nodes.Assemble) and _is_padded(node):
            buffer = Buffer("padded", node.shape, node.dtype, _padding_of(node), node.origin)
            self.accesses[node] = Access.whole(buffer)
        elif isinstance(node, nodes.ScanResult) and node.is_tape and node.scan.length > 1:
            buffer = Buffer("tape", node.shape, node.dtype, origin=node.origin)
            self.accesses.setdefault(node, Access.whole(buffer))
        elif node not in self.accesses:
            self.accesses[node] = scratch_for(node)

    def _place_operands(self, node: Node) -> None:
        match node:
            case nodes.ScanResult() | nodes.CallResult():
                self.results_of.setdefault(node.args[0], []).append(node)
            case nodes.Assemble(places=places):
                whole = self.accesses[node]
                for part, place in zip(node.args, places, strict=True):
                    self._place(part, whole.through(place), node in self._overwritten)
            case nodes.Scan():
                for start, carry in zip(node.args, self.handed[node], strict=False):
                    self._place(start, carry, is_overwritten=True)
            case (
                nodes.Prefix(args=(start,))
                | nodes.Fold(args=(_, start))
                | nodes.Scatter(args=(_, _, start))
            ):
                self._place(start, self.accesses[node], is_overwritten=True)
            case nodes.Collective(args=(sent,)):
                self.handed[node] = [scratch_for(sent)]
                self._place(sent, self.handed[node][0])


def _is_padded(node: Node) -> bool:
    return isinstance(node, nodes.Assemble) and sum(part.size for part in node.args) != node.size


def _padding_of(node: nodes.Assemble) -> Padding:
    """If one part fills a box, what lies around it; otherwise everything."""
    part, place = node.args[0], node.places[0]
    borders, reached = [], 1
    for dim, (n, stride) in enumerate(zip(node.shape, row_major(node.shape), strict=True)):
        low, high = place.bounds(dim, part.shape)
        reached *= high + 1 - low
        borders += [
            Border(first * stride, count * stride, math.prod(node.shape[:dim]), n * stride)
            for first, count in ((0, low), (high + 1, n - high - 1))
            if count != 0
        ]
    everything = Border(0, node.size, 1, 0)
    return Padding(node.fill, tuple(borders) if reached == part.size else (everything,))
