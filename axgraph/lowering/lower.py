"""The walk that lowers a computation: its state, its scans, and what it checks and prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from axgraph import graph
from axgraph.graph import Binding, Op, Storage
from axgraph.graph.dtypes import INT64, is_complex, is_inexact, real_dtype
from axgraph.graph.loops import UNBOUNDED
from axgraph.graph.ordering import Version
from axgraph.graph.regions import Result
from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.program import Program
from axgraph.lowering import nans, random
from axgraph.lowering.checks import Checks, Explanation, Verdict, first_failure
from axgraph.lowering.parts import grouped, halves, split
from axgraph.lowering.printing import printed_at_once
from axgraph.lowering.rules import RULES, aligned, contract, known
from axgraph.lowering.source import Source

Parts = list[Node]
"""What stands for an op: one node, or the real and the imaginary part of a complex one."""


class NumberFormat(Protocol):
    """Changes how each op computes, and what becomes of its result."""

    def operand(self, op: Op, node: Node) -> Node:
        """What `op` is to take in place of the operand `node`."""

    def result(self, op: Op, node: Node) -> Node:
        """What stands for `op` from now on, in place of the `node` just lowered for it."""


class Slots(NamedTuple):
    """A transformer's state: the user's stored tensors, and the generator's two uint64 scalars."""

    stored: Mapping[Storage, Slot]
    seed: Slot
    counter: Slot


class Lowered(NamedTuple):
    """A program, and what its caller needs to make sense of the outcome.

    The program has one input for each parameter. Its results are those of the source's results
    that have a value, then one for each of `prints`, with a leading dimension for each scan that
    holds it. A complex value is two results in a row. The imaginary parts of complex parameters
    are further inputs, after all the others.

    A `Fault` means `explanations[code - 1](detail)`.
    """

    program: Program
    prints: list[graph.Print]
    explanations: list[Explanation]


def lower(
    source: Source,
    lengths: Binding,
    slots: Slots,
    check_nans: bool = False,
    number_format: NumberFormat | None = None,
    is_silent: bool = False,
    factors: np.dtype | None = None,
    constants: Mapping[Op, np.ndarray] = {},
) -> Lowered:
    """The pure program for `source` at `lengths`.

    `number_format` sees each op, and every `Version` of storage, earlier writes first. A program
    that `is_silent` prints nothing by itself. Float32 products round their operands to `factors`.
    `constants` has data to take the place of some constants' own.
    """
    writes: dict[Slot, Node] = {}
    key = None
    if source.streams:
        counter = _state(slots.counter)
        key = random.derive(random.derive(_state(slots.seed), 0), counter)
        writes[slots.counter] = build.apply("add", counter, 1)
    options = check_nans, number_format, is_silent, factors, constants
    scope = _Scope(_Call(source, lengths, Checks(), *options), key)
    parameters = [*source.parameters, *(op for op in source.parameters if is_complex(op.dtype))]
    inputs = tuple(
        nodes.Input((), lengths.shape(op.axes), real_dtype(op.dtype), op, position)
        for position, op in enumerate(parameters)
    )
    for x in inputs:
        scope.values.setdefault(x.origin, []).append(x)
    fed = set(source.parameters)
    for op in source.storage:
        if op in fed:
            continue
        if stored := slots.stored.get(op):
            shape = lengths.shape(op.axes)
            scope.values[op] = [replace(_state(slot, op), shape=shape) for slot in stored.parts]
        else:
            scope.values[op] = [known(x, op, lengths) for x in split(initial(op))]

    seen, final = source.ordering.seen, source.ordering.final

    def operands(op: Op) -> Sequence[Op]:
        if op in seen:
            return [seen[op]]
        return [op.value] if isinstance(op, graph.Assign) else source.operands(op)

    def last(op: Op) -> Op:
        return final.get(op, op) if isinstance(op, Storage) else op

    def at_end(op: Op) -> Parts:
        return scope.values[last(op)]

    running = [op for op in source.results if op not in final]
    kept_feeds = [op for op in source.parameters if op in slots.stored]
    scope.run([*running, *final.values(), *kept_feeds], operands)
    for op in source.storage:
        if op in slots.stored and (op in final or op in fed):
            writes.update(zip(slots.stored[op].parts, at_end(op), strict=True))
    results = [x for op in source.results if op.has_value for x in at_end(op)]
    results += [x for _, value in scope.prints for x in value]
    if check_nans:
        ends = [last(op) for op in source.results if op.has_value]
        ends += [version for op, version in final.items() if op in slots.stored]
        scope.verdicts += nans.escapes(scope.call.checks, ends, operands, scope.values)
    fault = first_failure(scope.verdicts) if scope.verdicts else ()
    program = Program(inputs, tuple(results), writes, fault)
    return Lowered(program, [op for op, _ in scope.prints], scope.call.checks.explanations)


def initial(op: Storage) -> np.ndarray:
    """What storage holds at first, broadcastable to its shape."""
    return np.zeros((), op.dtype) if op.initial_value is None else op.initial_value


def _state(slot: Slot, origin: Op | None = None) -> Node:
    return nodes.State((), slot.shape, slot.dtype, origin, slot)


class _Call(NamedTuple):
    """What all the scopes of one program share."""

    source: Source
    lengths: Binding
    checks: Checks
    check_nans: bool
    number_format: NumberFormat | None
    is_silent: bool
    factors: np.dtype | None
    constants: Mapping[Op, np.ndarray]


class _Scope:
    """Lowers the ops of the whole call, or those of one scan's step.

    `key` is the call's random key, if this scope draws. It `is_open` within any open loop.
    Under `check_nans`, `steps` has those of the loops around it, the outermost first.
    """

    def __init__(self, call: _Call, key: Node | None, is_open: bool = False) -> None:
        self.call, self.key, self.is_open = call, key, is_open
        self.values: dict[Op, Parts] = {}
        self.verdicts: list[Verdict] = []
        self.steps: list[nans.Step] = []
        self.prints: list[tuple[graph.Print, Parts]] = []
        self._checked: set[tuple[Node, int]] = set()

    def run(
        self,
        roots: Iterable[Op],
        operands: Callable[[Op], Sequence[Op]],
        finished: Container[Op] = (),
    ) -> None:
        """Lower all that `roots` need, beyond the ops that already have values."""
        numbers = self.call.number_format

        def with_overwritten(op: Op) -> Sequence[Op]:
            return (op.before, *op.args) if isinstance(op, Version) else operands(op)

        order = graph.ordered(roots, operands if numbers is None else with_overwritten)
        wanted: dict[Op, list[Result]] = defaultdict(list)
        for op in order:
            if isinstance(op, Result) and op not in self.values:
                wanted[op.producer].append(op)
        checked = nans.checked_ops(order) if self.call.check_nans else set()
        for op in order:
            if isinstance(op, graph.Scan):
                self._scan(op, wanted[op])
            elif isinstance(op, graph.Call):
                self._custom_call(op, wanted[op])
            elif op.has_value and op not in self.values:
                args = [self.values[arg] for arg in operands(op) if arg.has_value]
                if numbers is not None:
                    args = [[numbers.operand(op, x) for x in arg] for arg in args]
                self.values[op] = self._parts(op, args)
            if op in checked and is_inexact(op.dtype) and operands(op):
                self.verdicts += [self._finite(op, x) for x in self.values.get(op, ()) if x.size]
            if numbers is not None and op.has_value and op not in finished:
                self.values[op] = [numbers.result(op, x) for x in self.values[op]]

    def _parts(self, op: Op, args: list[Parts]) -> Parts:
        lengths = self.call.lengths
        if isinstance(op, graph.Print):
            if self.is_open:  # how many values there will be is not known
                zero = printed_at_once(op, args[0], self.call.is_silent)
                self.verdicts.append((zero, zero))
            else:
                self.prints.append((op, args[0]))
            return args[0]
        if isinstance(op, graph.Constant) and op in self.call.constants:
            return [known(x, op, lengths) for x in split(self.call.constants[op])]
        if isinstance(op, graph.Map) and op.function in ("real", "imag"):
            return [args[0][op.function == "imag"]]
        if isinstance(op, graph.Map) and op.function == "complex":
            pairs = zip(args, op.args, strict=True)
            return [aligned(x, arg.axes, op.axes, lengths) for (x,), arg in pairs]
        if not is_complex(op.dtype):  # a complex operand can only be one that it waits for
            return [self._value(op, list(chain(*args)))]
        real, imaginary = halves(op)
        return [
            self._value(real, [x[0] for x in args]),
            self._value(imaginary, [x[-1] for x in args]),
        ]

    def _value(self, op: Op, args: list[Node]) -> Node:
        lengths = self.call.lengths
        shape = lengths.shape(op.axes)
        if 0 in shape:
            return build.full(0, shape, op.dtype, op)
        if isinstance(op, graph.CheckIndex):
            check = (args[0], lengths[op.axis])
            if check not in self._checked:
                self._checked.add(check)
                self.verdicts.append(self.call.checks.index(op, *check))
            return args[0]
        if isinstance(op, graph.Require):
            self.verdicts.append(self.call.checks.required(op, args[1]))
            return args[0]
        if isinstance(op, graph.Random):
            assert self.key is not None
            key = random.derive(self.key, self.call.source.streams[op.draw], op)
            for step in args[: len(op.steps)]:
                key = random.derive(key, step)
            if after := args[len(op.steps) :]:
                key = build.barrier(key, after)
            return random.DISTRIBUTIONS[op.kind](key, shape, op.dtype)
        if isinstance(op, graph.Contract):
            return contract(op, lengths, *args, factors=self.call.factors)
        return RULES[type(op)](op, lengths, *args)

    def _finite(self, op: Op, value: Node) -> Verdict:
        maker, is_map = op.producer if isinstance(op, Result) else op, isinstance(op, graph.Map)
        operands = [
            aligned(x, arg.axes, op.axes, self.call.lengths) if is_map else x
            for arg in getattr(op, "inputs", maker.args)
            for x in self.values.get(arg, ())
        ]
        return nans.made(self.call.checks, op, value, operands, self.steps)

    def _custom_call(self, op: graph.Call, wanted: Sequence[Any]) -> None:
        lengths = self.call.lengths
        pairs = zip(op.args, op.cores, strict=True)
        operands = [
            aligned(self.values[x][0], x.axes, op.looped + core, lengths) for x, core in pairs
        ]
        outputs = build.call(op.function, operands, list(map(lengths.shape, op.output_cores)), op)
        if op.function.failure and outputs[-1].size:
            self.verdicts.append(self.call.checks.factored(op, outputs[-1]))
        for result in wanted:
            own = op.looped + op.output_cores[result.position]
            self.values[result] = [aligned(outputs[result.position], own, result.axes, lengths)]

    def _scan(self, op: graph.Scan, wanted: Sequence[Result]) -> None:
        """One loop gives all of `wanted`, the step's prints, and its first failed check."""
        length = self.call.lengths[op.over]
        stacked = [result for result in wanted if isinstance(result, graph.Stacked)]
        roots = [*op.updates, *(result.inner for result in stacked)]
        inside = graph.ordered(roots, self.call.source.operands)
        used, loop = set(inside), _Loop()
        draws = self.key is not None and any(inner.draws for inner in inside)
        key = loop.share(self.key) if self.key is not None and draws else None
        step = _Scope(self.call, key, self.is_open or op.is_open)
        for carry, start in zip(op.carries, op.starts, strict=True):
            step.values[carry] = [loop.carry(x, carry) for x in self.values[start]]
        for element, sequence in zip(op.elements, op.sequences, strict=True):
            if element in used:
                step.values[element] = [loop.walk(x, element) for x in self.values[sequence]]
        for capture, outer in zip(op.body.captures, op.captured, strict=True):
            if capture in used:
                step.values[capture] = list(map(loop.share, self.values[outer]))
        counts = []
        if op.is_open:
            taken = loop.carry(build.constant(0, INT64), op)
            counts.append(build.apply("add", taken, 1))
            last = build.apply("subtract", step.values[op.carries[0]][0], 1)
            step.values[op.position] = [last if op.reverse else taken]
        elif op.position in used or self.call.check_nans:
            step.values[op.position] = [loop.walk(build.iota((length,), 0, INT64, op), op)]
        if self.call.check_nans:
            step.steps = [x._replace(position=loop.share(x.position)) for x in self.steps]
            if op.kind not in ("cond", "recompute"):
                step.steps.append(nans.Step.of(op, step.values[op.position][0], length))
        step.run(roots, self.call.source.operands, set(step.values))

        carried = [x for update in op.updates for x in step.values[update]]
        updates = [*carried, *counts]
        if step.verdicts:
            code, detail = (loop.carry(build.constant(0, INT64), op) for _ in range(2))
            updates += first_failure([(code, detail), *step.verdicts])
        if step.verdicts and op.is_limited:  # after a fault it might never end
            updates[0] = build.apply("where", build.apply("equal", updates[-2], 0), updates[0], 0)
        outputs = [x for result in stacked for x in step.values[result.inner]]
        outputs += [x for _, value in step.prints for x in value]

        results = loop.finish([*updates, *outputs], length, op)
        printed = [p for p, _ in step.prints]
        lasts, stacks = (
            grouped(results, op.carries),
            grouped(results[len(updates) :], [*stacked, *printed]),
        )
        values: dict[Op, Parts] = dict(zip(stacked, stacks, strict=False))
        values.update((r, lasts[r.position]) for r in wanted if isinstance(r, graph.Final))
        values.update((r, [results[len(carried)]]) for r in wanted if isinstance(r, graph.Steps))
        self.values.update(
            (r, [replace(x, origin=r) for x in parts]) for r, parts in values.items()
        )
        if step.verdicts:
            self.verdicts.append((results[len(updates) - 2], results[len(updates) - 1]))
        if op.is_limited and length < UNBOUNDED:
            self.verdicts.append(self.call.checks.ended(op, results, length))
        self.prints += zip(printed, stacks[len(stacked) :], strict=True)


class _Loop:
    """Collects a scan's operands, giving for each the node that stands for it in the step."""

    def __init__(self) -> None:
        self._starts: dict[nodes.Parameter, Node] = {}
        self._sequences: dict[nodes.Parameter, Node] = {}
        self._shared: dict[Node, nodes.Parameter] = {}

    def carry(self, start: Node, origin: Op) -> Node:
        parameter = build.parameter(start.shape, start.dtype, origin)
        self._starts[parameter] = start
        return parameter

    def walk(self, sequence: Node, origin: Op) -> Node:
        parameter = build.parameter(sequence.shape[1:], sequence.dtype, origin)
        self._sequences[parameter] = sequence
        return parameter

    def share(self, outer: Node) -> Node:
        """Views, ranges and known scalars are made anew, so that passes over the step see them."""
        if isinstance(outer, nodes.Iota):
            return replace(outer)
        if isinstance(outer, nodes.View):
            return outer.with_args([self.share(outer.args[0])])
        if isinstance(outer, nodes.Constant) and not outer.shape:
            return build.constant(outer.value, None, outer.origin)
        if outer not in self._shared:
            self._shared[outer] = build.parameter(outer.shape, outer.dtype, outer.origin)
        return self._shared[outer]

    def finish(self, outputs: Sequence[Node], length: int, op: graph.Scan) -> list[Node]:
        body = nodes.Body((*self._starts, *self._sequences, *self._shared.values()), tuple(outputs))
        starts, sequences = list(self._starts.values()), list(self._sequences.values())
        shared = list(self._shared)
        return build.scan(body, starts, sequences, shared, length, op.reverse, op, op.is_open)
