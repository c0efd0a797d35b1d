"""Turn a program into a plan: assign buffers, fuse, order, and write the steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, all_nodes
from axgraph.ir.symbolic import typical
from axgraph.plan.assignment import Destination, scratch_for
from axgraph.plan.claims import Claims, LoopClaim
from axgraph.plan.fusion import fuse
from axgraph.plan.groups import Group, Groups
from axgraph.plan.in_place import fuse_into_scatters, order_overwrites
from axgraph.plan.kernels import access_to, write_kernel
from axgraph.plan.recompute import recompute_cheap_values
from axgraph.plan.steps import (
    Access,
    Buffer,
    CustomCall,
    Exchange,
    Fence,
    Halt,
    Loop,
    Opaque,
    Plan,
    Prefix,
    Step,
    While,
)
from axgraph.plan.work import Breakdown, Work
from axgraph.target import Target

_REQUEST_WORDS = 16  # a handle, a flag, and the status of any MPI library


def make_plan(program: Program, target: Target, is_long: bool = False) -> Plan:
    """`program` has been laid out.

    A plan that `is_long`, or may be, writes state only at its end, so that it can be stopped.
    """
    is_long = is_long or any(_may_take_long(node, target) for node in all_nodes(program.roots))
    if is_long and not program.fault:
        program = replace(program, fault=(build.constant(0, np.int64),) * 2)
    inputs = tuple(Buffer("input", x.shape, x.dtype, x.position, x.origin) for x in program.inputs)
    by_position = {buffer.source: buffer for buffer in inputs}
    given: dict[Node, Access] = {}
    states: dict[nodes.Slot, Node] = {}
    for node in ordered(program.roots):
        if isinstance(node, nodes.Input):
            given[node] = Access.whole(by_position[node.position])
        elif isinstance(node, nodes.State):
            states[node.slot] = node
    for slot, value in program.writes.items():
        states.setdefault(slot, nodes.State((), value.shape, value.dtype, value.origin, slot))
    for slot, node in states.items():
        given[node] = Access.whole(Buffer("state", node.shape, node.dtype, slot, node.origin))

    destinations, fault, fault_buffer = [], None, None
    if program.fault:
        places = [build.IndexMap((), (), (k,)) for k in range(2)]
        fault = build.assemble(program.fault, places, (2,))
        fault_buffer = Buffer("scratch", fault.shape, fault.dtype)
        destinations.append(Destination(fault, Access.whole(fault_buffer)))
    results = tuple(Buffer("scratch", x.shape, x.dtype, origin=x.origin) for x in program.results)
    for value, buffer in zip(program.results, results, strict=True):
        destinations.append(_in_its_own_order(value, Access.whole(buffer)))
    for slot, value in program.writes.items():
        destinations.append(Destination(value, given[states[slot]], states[slot]))
    claims = Claims(program)
    steps = _Scope(target, claims, 0, destinations, given, fault).steps(is_long)
    return Plan(steps, inputs, results, fault_buffer, claims)


def _may_take_long(node: Node, target: Target) -> bool:
    """Or may raise, as any call can that a device leaves to Python on the host."""
    if isinstance(node, nodes.Call):
        return not node.function.is_pure or target.device is not None
    return isinstance(node, nodes.Scan) and node.is_open and node.length > 1


def _in_its_own_order(value: Node, target: Access) -> Destination:
    """A transposed value is written through a transposed target, which needs no copy."""
    base, index = build.unview(value)
    if not index.is_permutation(value.shape, base.shape) or 1 in base.shape:
        order = [k for k, n in enumerate(value.shape) if n != 1]
        base = build.transpose(value, order)
    else:
        moving = {dim: k for k, dim in enumerate(index.dims) if value.shape[k] != 1}
        order = [moving[dim] for dim in range(len(base.shape))]
    return Destination(base, replace(target, strides=tuple(target.strides[k] for k in order)))


class _Scope:
    """Plans the program itself, or the body of a loop that is `depth` levels deep."""

    def __init__(
        self,
        target: Target,
        claims: Claims,
        depth: int,
        destinations: Sequence[Destination],
        given: dict[Node, Access],
        fault: Node | None = None,
    ) -> None:
        self._target = target
        self._claims = claims
        self._depth = depth
        self._breakdown = Breakdown(destinations, given, fault)
        self._accesses = self._breakdown.accesses

    def steps(self, halts_last: bool = False) -> tuple[Step, ...]:
        work = self._breakdown.work
        # Ranks may fuse and schedule differently, but must meet their exchanges in one order.
        # The halt comes last, or a rank that stopped at it would leave the others waiting.
        halts = [item for item in work if item.kind == "halt"]
        for earlier, later in pairwise([*filter(_keeps_its_order, work), *halts]):
            later.finished.append(earlier)
        late = {copy for copy, _ in self._breakdown.overwrites if halts_last}
        groups = fuse(work, self._target, self._depth > 0, late)
        originals = recompute_cheap_values(self._breakdown, groups, self._target)
        self._store_what_crosses(groups, {item.node for item in originals})
        for group in dict.fromkeys(groups.of.values()) if halts_last else ():
            if late.isdisjoint(group.members) and group is not groups.of[halts[0]]:
                groups.require(group, groups.of[halts[0]])
        order_overwrites(self._breakdown, groups)
        fuse_into_scatters(self._breakdown, groups)
        position = {item: k for k, item in enumerate(groups.of)}
        steps: list[Step] = []
        for group in groups.scheduled(self._grows_memory):
            group.members.sort(key=lambda item: position[originals.get(item, item)])
            steps += self._steps_of(group, halts_last) if group.members else ()
        joins = (item.node for item in work if isinstance(item.node, nodes.Assemble))
        self._claims.joins.update((node, self._accesses[node]) for node in joins)
        return tuple(steps)

    def _store_what_crosses(self, groups: Groups, recomputed: set[Node]) -> None:
        for item in self._breakdown.work:
            for maker in (*item.fusable, *item.finished):
                crosses = maker.kind == "compute" and groups.of[maker] is not groups.of[item]
                if crosses and maker.node not in self._accesses and maker.node not in recomputed:
                    self._accesses[maker.node] = scratch_for(maker.node)

    def _grows_memory(self, group: Group) -> bool:
        """Steps that shrink their data run as soon as they can, while it is still in cache."""
        made = [item.node for item in group.members if item.kind == "compute"]
        written = sum(typical(node.nbytes) for node in made if node in self._accesses)
        if not made and all(build.uniform_value(x.node) is not None for x in group.members):
            return True  # a fill
        read = {node for item in group.members for node in item.reads} - set(made)
        scratch = (node for node in read if not isinstance(node, nodes.Input | nodes.State))
        return 2 * written > sum(typical(node.nbytes) for node in scratch)

    def _steps_of(self, group: Group, halts_last: bool) -> Iterator[Step]:
        first = group.members[0]
        node = first.node
        if first.kind in ("compute", "copy"):
            assert math.prod(first.space)
            kernel, made = write_kernel(group.members, self._accesses)
            self._claims.outputs[kernel] = made
            yield kernel
        elif first.kind == "halt":
            yield Halt(self._accesses[node], halts_last)
        elif isinstance(node, nodes.Barrier) and node.args[1:] and not self._depth:
            yield Fence()
        elif isinstance(node, nodes.Scan):
            yield self._loop(node)
        elif isinstance(node, nodes.Collective | nodes.Prefix | nodes.Call):
            self._claims.nodes[step := self._opaque(node)] = node
            yield step

    def _opaque(self, node: nodes.Collective | nodes.Prefix | nodes.Call) -> Opaque:
        origins, handed = (node.origin,), self._breakdown.handed.get(node, [])
        if isinstance(node, nodes.Call):
            shapes = (*(x.shape for x in node.args), *(node.looped + core for core in node.cores))
            return CustomCall(node.function, tuple(handed), shapes, origins)
        target = self._accesses[node]
        if isinstance(node, nodes.Collective):
            request = Access.whole(Buffer("scratch", (_REQUEST_WORDS,), np.dtype(np.int64)))
            buffers = handed[0], target, request
            return Exchange(node.function, node.counts, *buffers, node.serial, origins)
        outer, inner = math.prod(node.shape[: node.dim]), math.prod(node.shape[node.dim + 1 :])
        shape = outer, node.shape[node.dim], inner
        return Prefix(node.function, target, shape, node.reverse, origins)

    def _loop(self, scan: nodes.Scan) -> Loop:
        body, carries = scan.body, self._breakdown.handed[scan]
        given: dict[Node, Access] = dict(zip(body.parameters, carries, strict=False))
        for k in range(scan.carries, len(scan.args)):
            access = access_to(scan.args[k], self._accesses)
            walked = k < scan.carries + scan.sequences
            given[body.parameters[k]] = self._slice_of(access, scan) if walked else access
        stacks = {
            result.position: self._accesses[result]
            for result in reversed(self._breakdown.results_of[scan])
            if result.position >= scan.carries
        }
        destinations = [
            Destination(body.outputs[k], self._slice_of(stack, scan)) for k, stack in stacks.items()
        ]
        destinations += map(Destination, body.outputs, carries, body.parameters)
        steps = _Scope(self._target, self._claims, self._depth + 1, destinations, given).steps()
        condition = [While(carries[0], scan.reverse)] if scan.is_open else []
        loop = Loop(scan.length, (*condition, *steps), (scan.origin,))
        self._claims.loops[loop] = LoopClaim(scan, carries, stacks)
        return loop

    def _slice_of(self, sequence: Access, scan: nodes.Scan) -> Access:
        """The part of `sequence` that belongs to the scan's current step."""
        stride, *strides = sequence.strides
        offset = sequence.offset + (stride * (scan.length - 1) if scan.reverse else 0)
        outer = sequence.loop_strides + (0,) * (self._depth - len(sequence.loop_strides))
        loop_strides = (*outer, -stride if scan.reverse else stride)
        return Access(sequence.buffer, offset, tuple(strides), loop_strides)


def _keeps_its_order(item: Work) -> bool:
    """Whether it meets other ranks, or may raise."""
    return item.kind == "step" and any(
        nodes.has_effects(node) for node in (item.node, *all_nodes(_outputs_of(item.node)))
    )


def _outputs_of(node: Node) -> Sequence[Node]:
    return node.body.outputs if isinstance(node, nodes.Scan) else ()
