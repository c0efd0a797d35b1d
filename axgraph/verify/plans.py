"""Check that a plan computes its program, by running it on names in place of numbers.

The planner says which value each step is meant to make. Here that claim is proved: the step must
apply the node's own operation to operands that are whole, at that moment, where it reads them.

    y = x + 1       kernel: store y at b[0:4]     memory: y at b[0:4]
    z = cumsum(y)   prefix in place at b[0:4]     memory: z at b[0:4]
    r = z * y       kernel: load b[0:4] as y      rejected: y is no longer there
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, all_nodes
from axgraph.ir.symbolic import value_of
from axgraph.ir.verify import VerificationError
from axgraph.plan import steps
from axgraph.plan.claims import Claims
from axgraph.plan.steps import Access, Buffer, Kernel, Plan, buffers_of, leaves
from axgraph.verify.memory import Memory, Place


def verify_plan(plan: Plan) -> None:
    """`plan` is as the planner left it, with its claims."""
    claims, program = plan.claims, plan.claims.program
    _check_side_effects(plan, program, claims)
    constants = defaultdict(list)
    states: dict[Any, Buffer] = {}
    for buffer in buffers_of(plan.steps):
        if buffer.kind == "constant":
            constants[id(buffer.source)].append(buffer)
        elif buffer.kind == "state":
            _require(states.setdefault(buffer.source, buffer) is buffer, "a slot has two buffers")
    for values in plan.symbols.samples() if plan.symbols else [[]]:
        memory = Memory(values, (), claims.joins, constants)
        ends = list(zip(program.results, plan.results, strict=True))
        for node in program.order:
            if isinstance(node, nodes.Input):
                memory.hold(node, _dense(memory, plan.inputs[node.position], node))
            elif isinstance(node, nodes.State) and node.slot in states:
                memory.hold(node, _dense(memory, states[node.slot], node))
                ends += [(node, states[node.slot])] * (node.slot not in program.writes)
        _Run(program, claims, memory).run(plan.steps)
        for slot, value in program.writes.items():
            if slot in states:
                ends.append((value, states[slot]))
            else:
                is_idle = getattr(value, "slot", None) is slot or not value_of(value.size, values)
                _require(is_idle, f"nothing writes {slot.name!r}")
        for node, buffer in ends:
            is_there = memory.holds(node, _dense(memory, buffer, node))
            _require(is_there, f"at the end, {_described(node)} is not in its {buffer.kind} buffer")


def _check_side_effects(plan: Plan, program: Program, claims: Claims) -> None:
    made = [claims.nodes[x] for x in leaves(plan.steps) if x in claims.nodes]
    effects = list(filter(nodes.has_effects, made))
    wanted: set[Any] = set(filter(nodes.has_effects, all_nodes(program.roots)))
    _require(set(effects) <= wanted, "a side effect is not the program's")
    _require(wanted.issubset(effects) or not any(x.serial for x in wanted), "an exchange is lost")
    serials = [node.serial for node in effects if node.serial]
    _require(all(a < b for a, b in pairwise(serials)), f"side effects run in the order {serials}")
    has_halted = not program.fault
    for step in leaves(plan.steps):
        has_halted |= isinstance(step, steps.Halt)
        kinds = {access.buffer.kind for access in step.written}
        _require(kinds.isdisjoint(("input", "constant")), "a feed or a constant is written")
        _require(has_halted or "state" not in kinds, "state is written before the checks")
        is_late = has_halted and program.fault and claims.nodes.get(step) in wanted
        _require(not is_late, "a side effect follows the checks")
    _require(has_halted, "the checks are not looked at")


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise VerificationError(f"the plan is wrong: {problem}")


def _described(node: Node) -> str:
    return f"{node}" if node.origin is None else f"{node} of {node.origin!r}"


def _dense(memory: Memory, buffer: Buffer | None, node: Node) -> Place:
    return memory.place(Access(buffer, 0, row_major(node.shape)), node.shape)


class _Run:
    """Runs the steps of one scope. `written` gains all that they write, in any pass of a loop."""

    def __init__(self, program: Program, claims: Claims, memory: Memory) -> None:
        self._program, self._claims, self._memory = program, claims, memory
        self.written: list[Place] = []

    def run(self, plan_steps: Sequence[Any]) -> None:
        for step in plan_steps:
            match step:
                case Kernel():
                    self._kernel(step)
                case steps.Loop():
                    self._loop(step)
                case steps.Halt():
                    for k, word in enumerate(self._program.fault):
                        self._read(word, step.fault.through(IndexMap((), (), (k,))))
                case steps.Prefix():
                    self._prefix(step, self._claims.nodes[step])
                case steps.Exchange():
                    self._exchange(step, self._claims.nodes[step])
                case steps.CustomCall():
                    self._call(step, self._claims.nodes[step])
                case steps.While() | steps.Fence():
                    pass
                case _:
                    raise NotImplementedError(f"no rule verifies {step}")

    # Reading and writing

    def _place(self, access: Access, shape: Shape) -> Place:
        place = self._memory.place(access, shape)
        if place.buffer is not None:
            low, high, _ = place.swept(self._memory.counts, 0).footprint
            size = self._number(math.prod(place.buffer.shape))
            _require(high < low or (low >= 0 and high < size), "an access leaves its buffer")
        return place

    def _number(self, size: int) -> int:
        return value_of(size, self._memory.values)

    def _read(self, node: Node, access: Access) -> Place:
        place = self._place(access, node.shape)
        problem = "a step reads {} where it does not lie, or after it was overwritten"
        if not self._memory.holds(node, place):
            _require(False, problem.format(_described(node)))
        return place

    def _write(self, place: Place) -> Place:
        self._memory.overwrite(place)
        self.written.append(place)
        return place

    def _meet(self, first: Place, second: Place) -> bool:
        return first.meets(second, self._memory.counts)

    # Kernels

    def _kernel(self, kernel: Kernel) -> None:
        made = self._claims.outputs[kernel]
        targets = [self._place(access, node.shape) for node, access in made]
        pending: list[tuple[int, Node]] = []  # instructions, each with the node that it must give
        for output, (node, _), target in zip(kernel.outputs, made, targets, strict=True):
            pending += self._output(kernel, output, node, target)
        elementwise: list[Place] = []
        anywhere: list[Place] = []
        seen = set(pending)
        for position, node in pending:  # the list grows
            operands = self._instruction(kernel, kernel.code[position], node, elementwise, anywhere)
            new = [pair for pair in dict.fromkeys(operands) if pair not in seen]
            seen.update(new)
            pending += new
        for output, target in zip(kernel.outputs, targets, strict=True):
            is_store = isinstance(output, steps.Store)
            others = [*anywhere, *(x for x in elementwise if not (is_store and x == target))]
            is_apart = not any(self._meet(target, read) for read in others)
            _require(is_apart, "a kernel writes an element that it reads at another position")
            self._write(target)
        for pair in combinations(targets, 2):
            _require(not self._meet(*pair), "a kernel writes an element twice")
        for (node, _), target in zip(made, targets, strict=True):
            self._memory.hold(node, target)

    def _output(
        self, kernel: Kernel, output: steps.Output, node: Any, target: Place
    ) -> Iterator[tuple[int, Node]]:
        value, index = node, IndexMap.identity(len(node.shape))
        if isinstance(output, steps.Reduction):
            _require(isinstance(node, nodes.Reduce), f"{node} is no reduction")
            _require(output.function == node.function, f"{node} has another function")
            value, kept = node.args[0], iter(range(len(node.shape)))
            dims = [None if k in node.dims else next(kept) for k in range(len(value.shape))]
            index = IndexMap.of(dims, len(node.shape))
        elif isinstance(output, steps.Accumulation):
            is_fold, function = isinstance(node, nodes.Fold), getattr(node, "function", "add")
            _require(is_fold or isinstance(node, nodes.Scatter), f"{node} is no sum")
            _require(output.function == function, f"{node} has another function")
            _require((output.index is None) == is_fold, f"{node} has other indices")
            value, index, starts = node.args[0], node.index, node.args[1 if is_fold else 2 :]
            if starts or function == "add":
                self._read(
                    starts[0] if starts else build.full(0, node.shape, node.dtype), target.access
                )
            if output.index is not None:
                _require(self._moves_along(output, target, node.dim), f"{node} has other rows")
                yield output.index, node.args[1]
        walked = self._memory.place(kernel.operands[output.operand], kernel.shape)
        is_there = walked == self._memory.through(target, index, value.shape)
        _require(is_there, f"{_described(node)} is written somewhere else")
        yield output.value, value

    def _moves_along(self, lookup: steps.Load | steps.Accumulation, table: Place, dim: int) -> bool:
        limit, stride = self._number(lookup.limit), self._number(lookup.stride)
        return limit == table.shape[dim] and (limit == 1 or stride == table.strides[dim])

    def _instruction(
        self, kernel: Kernel, step: Any, node: Any, elementwise: list[Place], anywhere: list[Place]
    ) -> list[tuple[int, Node]]:
        """What its operands must give in turn. The two lists gain the places that it reads."""
        operands: list[tuple[int, Node]] = []
        number, is_right = build.uniform_value(node), True
        match step:
            case steps.Immediate():
                is_right = number is not None and np.array(step.value, step.dtype) == number
            case steps.Scalar():
                own = kernel.scalars[step.position]
                is_right = number is not None and own.tobytes() == number.tobytes()
            case steps.Position() | steps.Load(index=None):
                elementwise.append(self._read(node, kernel.operands[step.operand]))
            case steps.Apply() if isinstance(node, nodes.Map):
                is_right = (step.function, len(step.args)) == (node.function, len(node.args))
                operands += zip(step.args, node.args, strict=False)
            case steps.Load(index=int(index)) if isinstance(node, nodes.Gather):
                walked = self._memory.place(kernel.operands[step.operand], kernel.shape)
                tables = [
                    table
                    for table in self._memory.places_of(node.args[0])
                    if self._memory.through(table, node.index, node.shape) == walked
                    and self._moves_along(step, table, node.dim)
                ]
                is_right = bool(tables)
                anywhere += tables[:1]
                operands.append((index, node.args[1]))
            case steps.MatmulValue() if isinstance(node, nodes.Contract) and kernel.matmul:
                matmul, space = kernel.matmul, node.args[0].shape
                anywhere += map(self._read, node.args, matmul[:2])
                is_right = (matmul.masked, matmul.factors) == (node.masked, node.factors)
                is_right &= node.dims == tuple(range(len(kernel.shape), len(space)))
                is_right &= list(map(self._number, kernel.space)) == list(map(self._number, space))
            case _:
                is_right = False
        if not is_right or step.dtype != node.dtype:
            _require(False, f"{step} does not give {_described(node)}")
        return operands

    # Other steps

    def _is_dense(self, place: Place, rank: int | None = None) -> bool:
        """Whether its last `rank` dimensions, or all, are row-major."""
        walks = list(zip(place.shape, place.strides, row_major(place.shape), strict=True))
        last = walks if rank is None else walks[len(walks) - rank :]
        return 0 in place.shape or all(n == 1 or own == dense for n, own, dense in last)

    def _prefix(self, step: steps.Prefix, node: Any) -> None:
        place = self._read(node.args[0], step.target)
        shape, dim = place.shape, node.dim
        lines = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
        own = step.function, step.reverse, tuple(map(self._number, step.shape))
        is_right = own == (node.function, node.reverse, lines) and self._is_dense(place)
        _require(is_right, f"the associative scan does not give {_described(node)}")
        self._memory.hold(node, self._write(place))

    def _exchange(self, step: steps.Exchange, node: Any) -> None:
        source, target = self._read(node.args[0], step.source), self._place(step.target, node.shape)
        is_right = (step.function, step.counts) == (node.function, node.counts)
        is_right &= source.buffer is not target.buffer
        for place in (source, target):
            assert place.buffer is not None
            is_right &= self._is_dense(place) and not place.offset and not place.loop_strides
            is_right &= math.prod(place.shape) == self._number(math.prod(place.buffer.shape))
        _require(is_right, f"the exchange does not give {_described(node)}")
        self._memory.hold(node, self._write(target))

    def _call(self, step: steps.CustomCall, node: Any) -> None:
        inputs = list(map(self._read, node.args, step.read))
        shapes = (node.looped + core for core in node.cores)
        outputs = list(map(self._place, step.written, shapes))
        is_dense = all(map(self._is_dense, inputs, node.function.input_ranks))
        is_dense &= all(map(self._is_dense, outputs))
        is_right = step.function is node.function and (is_dense or node.is_strided)
        _require(is_right, f"the custom call does not give {_described(node)}")
        for k, output in enumerate(outputs):
            is_apart = not any(self._meet(output, x) for x in (*inputs, *outputs[:k]))
            _require(is_apart, f"the operands of {_described(node)} overlap")
            self._memory.hold_as((node, k), self._write(output))

    # Loops

    def _loop(self, loop: steps.Loop) -> None:
        """By induction: if a pass finds its carries and operands, it leaves them for the next."""
        scan, carry_accesses, stack_accesses = self._claims.loops[loop]
        outer, body, count = self._memory, scan.body, self._number(scan.length)
        level, inner = len(outer.counts), outer.inside(count)
        carries = list(map(self._read, scan.args, carry_accesses))
        steering = loop.condition and (outer.place(loop.condition.remaining, ()), scan.reverse)
        wanted = (
            (carries[0], loop.condition and loop.condition.counts_down) if scan.is_open else None
        )
        _require((self._number(loop.count), steering) == (count, wanted), "a loop has other steps")

        def slice_of(whole: Place) -> Place:
            stride = whole.strides[0]
            offset = whole.offset + stride * (count - 1) * scan.reverse
            moves = *map(whole.loop_stride, range(level)), -stride if scan.reverse else stride
            own = Access(whole.buffer, offset, whole.strides[1:], moves)
            return inner.place(own, whole.shape[1:])

        # Operands count only where no pass writes, which is known once the body has been run.
        given = [
            [
                place
                for place in outer.places_of(x)
                if not any(self._meet(place, y) for y in carries)
            ]
            for x in scan.args[scan.carries :]
        ]
        for k, places in enumerate([*([x] for x in carries), *given]):
            is_walked = scan.carries <= k < scan.carries + scan.sequences
            for place in places:
                inner.hold(body.parameters[k], slice_of(place) if is_walked else place)
        run = _Run(self._program, self._claims, inner)
        run.run(loop.steps)
        for output, carry in zip(body.outputs, carries, strict=False):
            run._read(output, carry.access)
        stacks = {}
        for k, access in stack_accesses.items():
            stacks[k] = self._place(access, (count, *body.outputs[k].shape))
            own = run._read(body.outputs[k], slice_of(stacks[k]).access)
            for written in run.written:
                is_lost = _meet_across_passes(own, written, inner.counts)
                _require(not is_lost, "a pass of a loop overwrites what another has collected")
        for place in dict.fromkeys(run.written):
            self._write(place.swept(inner.counts, level))
        touched = set(buffers_of(loop.steps))
        for x, places in zip(scan.args[scan.carries :], given, strict=True):
            is_kept = all(outer.holds(x, place) for place in places if place.buffer in touched)
            _require(is_kept, f"a loop overwrites its own operand {_described(x)}")
        for k, place in (*enumerate(carries), *stacks.items()):
            outer.hold_as((scan, k), place)


def _meet_across_passes(first: Place, second: Place, counts: Sequence[int]) -> bool:
    """Whether `first` in one pass of the innermost loop meets `second` in another."""
    if first.buffer is not second.buffer:
        return False
    level = len(counts) - 1
    stride = first.loop_stride(level)
    if stride != second.loop_stride(level):
        return first.swept(counts, level).meets(second.swept(counts, level), counts)
    return any(
        first._replace(offset=first.offset + step)
        .with_dim(counts[level] - 1, step)
        .meets(second, counts)
        for step in (stride, -stride)
    )
