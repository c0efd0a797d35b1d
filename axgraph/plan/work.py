"""Break one scope of a program into work items.

Views cost nothing: they only change how a kernel addresses memory. Neither does joining tensors,
since each part is written straight to its place in the whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from axgraph.ir import build, nodes
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Node
from axgraph.ir.program import in_effect_order
from axgraph.plan.assignment import Assignment, Destination, is_row_major, scratch_for
from axgraph.plan.steps import Access, Buffer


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
    value: Node | None = None  # what `node` stands for, if it is only a name for a buffer


class Breakdown:
    """`work` lists the items, each after those that it needs.

    `accesses` says where values lie. `overwrites` pairs each copy onto an old value with that
    value's node. `handed` has a loop's carries, and the operands of an exchange or a call.
    """

    def __init__(
        self, destinations: Sequence[Destination], given: dict[Node, Access], halt: Node | None
    ) -> None:
        destinations = [d for d in destinations if d.value.size and d.value is not d.replaces]
        order = in_effect_order([d.value for d in destinations])
        self._assignment = assigned = Assignment(destinations, given, order)
        self.accesses, self.handed = assigned.accesses, assigned.handed
        self.results_of = assigned.results_of
        self.work: list[Work] = []
        self.overwrites: list[tuple[Work, Node]] = []
        self.halt: Work | None = None
        self._makers: dict[Node, Work] = {}
        for node in order:
            self._add_work(node)
        for value, target, replaces in assigned.copies:
            copy = self._copy(value, target)
            if replaces is not None:
                self.overwrites.append((copy, replaces))
        if halt is not None:
            self.halt = self._add(Work("halt", halt), in_memory=[halt])

    def is_used_once(self, node: Node) -> bool:
        return not self._assignment.is_live_after_its_user(node)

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
            case nodes.Scatter() if node in self._assignment.in_place:
                work = self._add(Work("compute", node, args[0].shape, is_alone=True), (), args[:2])
                self.overwrites.append((work, args[2]))
            case nodes.Fold(args=(_, start)) | nodes.Scatter(args=(_, _, start)):
                started = self._deliver([start], [self.accesses[node]])
                work = self._add(Work("compute", node, args[0].shape, finished=started), args[:-1])
            case nodes.Fold() | nodes.Scatter(function="add"):
                zeros = build.full(0, node.shape, node.dtype, node.origin)
                zeroing = self._copy(zeros, self.accesses[node])
                work = self._add(Work("compute", node, args[0].shape, finished=[zeroing]), args)
            case nodes.Scatter():
                work = self._add(Work("compute", node, args[0].shape), args)
            case nodes.Assemble(places=places):
                targets = [self.accesses[node].through(place) for place in places]
                work = self._add(Work("join", node, finished=self._deliver(args, targets)))
            case nodes.Collective():
                work = self._add(
                    Work("step", node, finished=self._deliver(args, self.handed[node]))
                )
            case nodes.Prefix():
                work = self._add(
                    Work("step", node, finished=self._deliver(args, [self.accesses[node]]))
                )
            case nodes.Scan(carries=carries):
                started = self._deliver(args[:carries], self.handed[node])
                work = self._add(Work("step", node, finished=started), in_memory=args[carries:])
            case nodes.Call():
                work = self._call(node)
            case nodes.Barrier() if build.unview(args[0])[0] in self._assignment.replaced:
                # The old value may be gone by the time that the barrier is passed.
                self.accesses[node] = scratch_for(node)
                copies = self._deliver(args[:1], [self.accesses[node]])
                work = self._add(Work("join", node, finished=copies), in_memory=args[1:])
            case nodes.Barrier():
                self.accesses[node] = self._in_memory(args[0])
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
        if base not in self.accesses:
            self.accesses[base] = scratch_for(base)
        return self.accesses[base].through(index)

    def _call(self, call: nodes.Call) -> Work:
        """An input is read where it lies if its cores are row-major there, or need not be."""
        rank, copies, lying = len(call.looped), [], []
        self.handed[call] = []
        for x in call.args:
            access = self._in_memory(x)
            is_usable = call.is_strided or is_row_major(access.strides[rank:], x.shape[rank:])
            if access.buffer and (is_usable or not x.size):
                lying.append(x)
            else:
                dims = [
                    k for k, n in enumerate(x.shape) if n != 1 and (k >= rank or access.strides[k])
                ]
                value = build.transpose(x, dims)
                copies.append(self._copy(value, stored := scratch_for(value)))
                along = dict(zip(dims, stored.strides, strict=True))
                access = Access(
                    stored.buffer, 0, tuple(along.get(k, 0) for k in range(len(x.shape)))
                )
            self.handed[call].append(access)
        wanted = {result.position: self.accesses[result] for result in self.results_of[call]}
        for k, (core, dtype) in enumerate(
            zip(call.cores, call.function.output_dtypes, strict=True)
        ):
            unused = Access.whole(Buffer("scratch", call.looped + core, dtype, origin=call.origin))
            self.handed[call].append(wanted.get(k, unused))
        return self._add(Work("step", call, finished=copies), in_memory=lying)

    def _deliver(self, values: Sequence[Node], targets: Sequence[Access]) -> list[Work]:
        """The work that leaves each value at its target."""
        found = []
        for value, target in zip(values, targets, strict=True):
            if value.size and self.accesses.get(value) != target:
                found.append(self._copy(value, target))
            elif value.size and value in self._makers:  # a carry may lie there from the start
                found.append(self._makers[value])
        return found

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
