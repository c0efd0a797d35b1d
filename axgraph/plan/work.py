"""Break one scope of a program into work items, and find the values that have a fixed home.

Views cost nothing: they only change how a kernel addresses memory. Neither does joining tensors,
since each part is written straight to its place in the whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.program import ordered, use_counts
from axgraph.plan.steps import Access, Border, Buffer, Padding


@dataclass(eq=False)
class Work:
    """Computing `node`, or copying its value to `target`, or a step that is not a kernel.

    A "join" does nothing but wait for the parts of an assembled tensor, or at a barrier.
    """

    kind: Literal["compute", "copy", "join", "step", "halt"]
    node: Node
    space: Shape = ()
    target: Access | None = None
    fusable: list[Work] = field(default_factory=list)  # whose values it takes element for element
    finished: list[Work] = field(default_factory=list)  # what must be complete, in memory
    reads: list[Node] = field(default_factory=list)
    is_alone: bool = False  # in its kernel


class Destination(NamedTuple):
    """Where a scope must leave `value`. `replaces` is the node whose value lies there till then."""

    value: Node
    target: Access
    replaces: Node | None = None


def scratch_for(node: Node) -> Access:
    return Access.whole(Buffer("scratch", node.shape, node.dtype, origin=node.origin))


def is_padded(node: Node) -> bool:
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


def _is_row_major(strides: Sequence[int], shape: Shape) -> bool:
    return all(a == b or n == 1 for a, b, n in zip(strides, row_major(shape), shape, strict=True))


_FREELY_PLACED = (
    nodes.Map,
    nodes.Gather,
    nodes.Reduce,
    nodes.Contract,
    nodes.Fold,
    nodes.Scatter,
    nodes.Update,
    nodes.Assemble,
)
# These are stored only if fusion leaves a user outside their kernel, or lie where an operand does.
_HOMELESS = (nodes.Map, nodes.Gather, nodes.Contract, nodes.View, nodes.Barrier, nodes.Call)


class Breakdown:
    """`work` lists the items, each after those that it needs.

    `homes` says where values lie. It starts with the scope's inputs and gains every value that
    must be in memory however the work is fused. `overwrites` pairs each copy onto an old value
    with that value's node.
    """

    def __init__(
        self, destinations: Sequence[Destination], given: dict[Node, Access], halt: Node | None
    ) -> None:
        self.homes = dict(given)
        self.work: list[Work] = []
        self.overwrites: list[tuple[Work, Node]] = []
        self.results_of: dict[Node, list[Any]] = {}
        self.handed: dict[Node, list[Access]] = {}  # a scan's carries; another step's operands
        self.halt: Work | None = None
        self._makers: dict[Node, Work] = {}

        destinations = [d for d in destinations if d.value.size and d.value is not d.replaces]
        self._uses = use_counts([d.value for d in destinations])
        self._replaced = {d.replaces for d in destinations}
        self._in_place = {d.value: d for d in destinations if self._adds_in_place(d)}
        self.homes.update((value, d.target) for value, d in self._in_place.items())
        others = (d for d in destinations if d.value not in self._in_place)
        copies = [d for d in others if d.replaces or not self._place(d.value, d.target)]
        order = ordered(d.value for d in destinations)
        for node in reversed(order):
            self._find_homes(node)
        for node in order:
            self._add_work(node)
        for value, target, replaces in copies:
            copy = self._copy(value, target)
            if replaces is not None:
                self.overwrites.append((copy, replaces))
        if halt is not None:
            self.halt = self._add(Work("halt", halt), in_memory=[halt])

    def _adds_in_place(self, destination: Destination) -> bool:
        """Nothing may have to wait for such a scatter, since it cannot be put aside if need be."""
        value, _, old = destination
        return (
            isinstance(value, nodes.Scatter | nodes.Update)
            and value.args[2:] == (old,)
            and self._uses[value] == 1
            and self._replaced.isdisjoint(build.unview(x)[0] for x in value.args[:2])
        )

    def _place(self, node: Node, target: Access) -> bool:
        """Have `node` computed straight into `target`, if it can be."""
        if isinstance(node, nodes.Prefix | nodes.CallResult):
            fits = _is_row_major(target.strides, node.shape)
        elif isinstance(node, nodes.ScanResult):
            fits = not (node.scan.is_open and node.position == 0)  # see `While`
        else:
            fits = isinstance(node, _FREELY_PLACED) and not is_padded(node)
        if not fits or node in self.homes:
            return False
        self.homes[node] = target
        return True

    def _find_homes(self, node: Node) -> None:
        """Called on users before their operands, so that a part can move into its whole."""
        if isinstance(node, _HOMELESS):
            return
        if isinstance(node, nodes.Scan):
            carries = self.handed[node] = list(map(scratch_for, node.args[: node.carries]))
            for result in self.results_of[node]:
                if result.position < node.carries:
                    carries[result.position] = self.homes[result]
            for start, carry in zip(node.args, carries, strict=False):
                self._overwrite(start, carry)
        elif isinstance(node, nodes.Constant):
            buffer = Buffer("constant", node.shape, node.dtype, node.value, node.origin)
            self.homes[node] = Access.whole(buffer)
        elif isinstance(node, nodes.Iota):
            self.homes[node] = Access(None, 0, (1,))
        elif isinstance(node, nodes.Assemble) and is_padded(node):
            buffer = Buffer("padded", node.shape, node.dtype, _padding_of(node), node.origin)
            self.homes[node] = Access.whole(buffer)
        elif isinstance(node, nodes.ScanResult) and node.is_tape and node.scan.length > 1:
            buffer = Buffer("tape", node.shape, node.dtype, origin=node.origin)
            self.homes.setdefault(node, Access.whole(buffer))
        elif node not in self.homes:
            self.homes[node] = scratch_for(node)

        if isinstance(node, nodes.ScanResult | nodes.CallResult):
            self.results_of.setdefault(node.args[0], []).append(node)
        elif isinstance(node, nodes.Assemble):
            for part, place in zip(node.args, node.places, strict=True):
                self._place(part, self.homes[node].through(place))
        elif isinstance(node, nodes.Fold) and len(node.args) > 1:
            self._place(node.args[1], self.homes[node])
        elif isinstance(node, nodes.Update):
            self._overwrite(node.args[2], self.homes[node])
        elif isinstance(node, nodes.Prefix):
            self._overwrite(node.args[0], self.homes[node])
        elif isinstance(node, nodes.Collective):
            self.handed[node] = [scratch_for(node.args[0])]
            self._place(node.args[0], self.handed[node][0])

    def _overwrite(self, node: Node, target: Access) -> None:
        """Have `node` computed where its user will overwrite it, if it has no other."""
        if self._uses[node] == 1:
            self._place(node, target)

    def _add_work(self, node: Node) -> None:
        args = node.args
        match node:
            case nodes.Map():
                work = self._add(Work("compute", node, node.shape), elementwise=args)
            case nodes.Gather():
                work = self._add(Work("compute", node, node.shape), args[1:], args[:1])
            case nodes.Contract():
                work = self._add(Work("compute", node, node.shape), in_memory=args)
            case nodes.Reduce():
                work = self._add(Work("compute", node, args[0].shape), elementwise=args)
            case nodes.Scatter() | nodes.Update() if node in self._in_place:
                work = self._add(Work("compute", node, args[0].shape, is_alone=True), (), args[:2])
                self.overwrites.append((work, args[2]))
            case (
                nodes.Fold(args=(_, start))
                | nodes.Scatter(args=(_, _, start))
                | nodes.Update(args=(_, _, start))
            ):
                started = self._deliver([start], [self.homes[node]])
                work = self._add(Work("compute", node, args[0].shape, finished=started), args[:-1])
            case nodes.Fold() | nodes.Scatter():
                zeros = build.full(0, node.shape, node.dtype, node.origin)
                zeroing = self._copy(zeros, self.homes[node])
                work = self._add(Work("compute", node, args[0].shape, finished=[zeroing]), args)
            case nodes.Assemble(places=places):
                targets = [self.homes[node].through(place) for place in places]
                work = self._add(Work("join", node, finished=self._deliver(args, targets)))
            case nodes.Collective():
                work = self._add(
                    Work("step", node, finished=self._deliver(args, self.handed[node]))
                )
            case nodes.Prefix():
                work = self._add(
                    Work("step", node, finished=self._deliver(args, [self.homes[node]]))
                )
            case nodes.Scan(carries=carries):
                started = self._deliver(args[:carries], self.handed[node])
                work = self._add(Work("step", node, finished=started), in_memory=args[carries:])
            case nodes.Call():
                work = self._call(node)
            case nodes.Barrier() if args[0] in self._replaced:  # which may be gone by then
                self.homes[node] = scratch_for(node)
                copies = self._deliver(args[:1], [self.homes[node]])
                work = self._add(Work("join", node, finished=copies), in_memory=args[1:])
            case nodes.Barrier():
                self.homes[node] = self._in_memory(args[0])
                work = self._add(Work("join", node), in_memory=args)
            case nodes.ScanResult() | nodes.CallResult():
                work = self._makers[args[0]]
            case nodes.View() | nodes.Input() | nodes.State() | nodes.Parameter():
                return
            case nodes.Constant() | nodes.Iota():
                return
            case _:
                raise NotImplementedError(f"no work computes {node}")
        self._makers[node] = work

    def _in_memory(self, node: Node) -> Access:
        base, index = build.unview(node)
        if base not in self.homes:
            self.homes[base] = scratch_for(base)
        return self.homes[base].through(index)

    def _call(self, call: nodes.Call) -> Work:
        """An input is read where it lies if its cores are row-major there."""
        rank, copies, lying = len(call.looped), [], []
        self.handed[call] = []
        for x in call.args:
            access = self._in_memory(x)
            if access.buffer and (
                not x.size or _is_row_major(access.strides[rank:], x.shape[rank:])
            ):
                lying.append(x)
            else:
                dims = [
                    k for k, n in enumerate(x.shape) if n != 1 and (k >= rank or access.strides[k])
                ]
                value = build.transpose(x, dims)
                copies.append(self._copy(value, home := scratch_for(value)))
                along = dict(zip(dims, home.strides, strict=True))
                access = Access(home.buffer, 0, tuple(along.get(k, 0) for k in range(len(x.shape))))
            self.handed[call].append(access)
        wanted = {result.position: self.homes[result] for result in self.results_of[call]}
        for k, (core, dtype) in enumerate(
            zip(call.cores, call.function.output_dtypes, strict=True)
        ):
            unused = Access.whole(Buffer("scratch", call.looped + core, dtype, origin=call.origin))
            self.handed[call].append(wanted.get(k, unused))
        return self._add(Work("step", call, finished=copies), in_memory=lying)

    def _deliver(self, values: Sequence[Node], targets: Sequence[Access]) -> list[Work]:
        """The work that leaves each value at its target."""
        return [
            self._makers[value] if self.homes.get(value) == target else self._copy(value, target)
            for value, target in zip(values, targets, strict=True)
            if value.size
        ]

    def _copy(self, value: Node, target: Access) -> Work:
        return self._add(Work("copy", value, value.shape, target), elementwise=[value])

    def _add(
        self, work: Work, elementwise: Sequence[Node] = (), in_memory: Sequence[Node] = ()
    ) -> Work:
        for k, arg in enumerate((*elementwise, *in_memory)):
            base, _ = build.unview(arg)
            work.reads.append(base)
            if base in self._makers:
                direct = isinstance(arg, nodes.Map | nodes.Gather | nodes.Contract)
                edges = work.fusable if direct and k < len(elementwise) else work.finished
                edges.append(self._makers[base])
        self.work.append(work)
        return work
