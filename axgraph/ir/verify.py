"""Check that a program is well formed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from axgraph.ir import nodes
from axgraph.ir.functions import CONVERSIONS, FUNCTIONS
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program
from axgraph.ir.symbolic import Symbolic, value_of

_REDUCTIONS = ("add", "multiply", "maximum", "minimum")

Rules = Iterator[tuple[Any, str]]
"""Things that must be true, each with what is wrong otherwise."""


class VerificationError(RuntimeError):
    """The compiler, or a pass of the user's, made something that breaks the rules of its IR."""


class ProgramVerifier:
    """Checks a program after each of its rewrites. It looks at each node only once."""

    def __init__(self) -> None:
        self._checked: set[Node] = set()
        self._latest: Program | None = None

    def __call__(self, program: Program, stage: str) -> None:
        if program is self._latest:
            return
        self._latest, self._stage = program, stage
        for holds, problem in _rules_of_program(program):
            self._require(holds, problem, "the program")
        scopes: list[tuple[Sequence[Node], nodes.Body | None]] = [(program.order, None)]
        for order, body in scopes:  # the list grows as loops are met
            self._check_scope(order, program, body)
            new = [node for node in order if node not in self._checked]
            for node in new:
                for holds, problem in _rules_of_node(node):
                    self._require(holds, problem, node)
            self._checked.update(new)
            scopes += [(ordered(x.body.outputs), x.body) for x in new if isinstance(x, nodes.Scan)]

    def _check_scope(self, order: Sequence[Node], program: Program, body: Any) -> None:
        parameters = set(body.parameters if body else ())
        states: dict[nodes.Slot, Node] = {}
        latest_effect: dict[Node, int] = {}  # the highest serial number among all that a node needs
        for node in order:
            if isinstance(node, nodes.Parameter):
                self._require(node in parameters, "belongs to another loop", node)
            elif isinstance(node, nodes.Input | nodes.State):
                self._require(body is None, "is read in a loop, not through a parameter", node)
                if isinstance(node, nodes.State):
                    is_only = states.setdefault(node.slot, node) is node
                    self._require(is_only, "is a second node for its slot", node)
                else:
                    declared = program.inputs[node.position : node.position + 1]
                    is_declared = any(_type(x) == _type(node) for x in declared)
                    self._require(is_declared, "is not one of the program's inputs", node)
            needed = max([latest_effect[x] for x in node.args], default=0)
            serial = getattr(node, "serial", 0)
            self._require(not 0 < serial <= needed, "needs a side effect that comes later", node)
            latest_effect[node] = max(needed, serial)

    def _require(self, holds: Any, problem: str, subject: Any) -> None:
        if not holds:
            origin = getattr(subject, "origin", None)
            made_for = "" if origin is None else f", made for {origin!r},"
            raise VerificationError(f"after {self._stage}: {subject}{made_for} {problem}")


def _number(size: int) -> int:
    return value_of(size, size.symbols.actual) if isinstance(size, Symbolic) else size


def _numbers(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(_number, sizes))


def _type(x: Node) -> tuple[tuple[int, ...], np.dtype]:
    return _numbers(x.shape), x.dtype


def _rules_of_program(program: Program) -> Rules:
    int64 = (), np.dtype(np.int64)
    yield list(map(_type, program.fault)) in ([], [int64] * 2), "has a fault that is not two int64"
    for slot, value in program.writes.items():
        # The planner drops a slot's dimensions of length 1, and reorders the others.
        own, theirs = (sorted(n for n in _numbers(x.shape) if n != 1) for x in (slot, value))
        yield (own, slot.dtype) == (theirs, value.dtype), f"writes {value} to {slot.name!r}"


def _rules_of_node(node: Node) -> Rules:
    args, shape = node.args, _numbers(node.shape)
    yield all(n >= 0 for n in shape), "has a negative length"
    if not isinstance(node, nodes.ScanResult | nodes.CallResult):
        has_values = not any(isinstance(x, nodes.Scan | nodes.Call) for x in args)
        yield has_values, "takes a loop or a call in place of one of its results"
    match node:
        case nodes.Constant(value=value):
            yield (value.shape, value.dtype) == _type(node), "has data of another type"
        case nodes.Iota():
            yield len(shape) == 1 and node.dtype.kind in "iu", "is no line of integers"
        case nodes.Map():
            yield from _rules_of_map(node)
        case nodes.View(index=index):
            yield args[0].dtype == node.dtype, "changes the dtype"
            yield from _rules_of_index(index, node.shape, args[0].shape)
        case nodes.Assemble(places=places):
            yield len(places) == len(args), "has not one place for each part"
            yield all(x.dtype == node.dtype for x in args), "has a part of another dtype"
            yield sum(_number(x.size) for x in args) <= _number(node.size), "is overfilled"
            for part, place in zip(args, places, strict=True):
                yield from _rules_of_index(place, part.shape, node.shape)
        case nodes.Fold(index=index):
            yield args[0].dtype == node.dtype, "changes the dtype"
            yield all(_type(x) == _type(node) for x in args[1:]), "adds to another type"
            yield from _rules_of_index(index, args[0].shape, node.shape)
        case nodes.Gather(index=index):
            yield args[0].dtype == node.dtype, "changes the dtype"
            yield from _rules_of_lookup(node, node.shape, args[0].shape)
        case nodes.Scatter():
            yield args[0].dtype == node.dtype, "changes the dtype"
            yield all(_type(x) == _type(node) for x in args[2:]), "updates another type"
            yield from _rules_of_lookup(node, args[0].shape, node.shape)
        case nodes.Reduce(dims=dims) | nodes.Contract(dims=dims):
            space = _numbers(args[0].shape)
            yield list(dims) == sorted(set(dims) & set(range(len(space)))), "has bad dimensions"
            yield all(_numbers(x.shape) == space for x in args), "has operands of two shapes"
            yield tuple(n for k, n in enumerate(space) if k not in dims) == shape, "has a bad shape"
            converts = getattr(node, "factors", None) is not None
            yield converts or all(x.dtype == node.dtype for x in args), "changes the dtype"
            yield getattr(node, "function", "add") in _REDUCTIONS, "has an unknown function"
        case nodes.Prefix() | nodes.Barrier():
            yield _type(args[0]) == _type(node), "changes the type"
        case nodes.Collective(function=function, counts=counts):
            own, dtype = _type(args[0])
            whole = (sum(counts), *own[1:]) if function == "gather" else own
            if function == "scatter" and own[0] == sum(counts) and node.shape[0] in counts:
                whole = (node.shape[0], *own[1:])
            yield (whole, dtype) == _type(node), "has a bad type"
        case nodes.Scan():
            yield from _rules_of_scan(node)
        case nodes.ScanResult(scan=scan, position=position):
            own, dtype = _type(scan.body.outputs[position])
            steps = (_number(scan.length),) * (position >= scan.carries)
            yield ((*steps, *own), dtype) == _type(node), "differs from the step's output"
        case nodes.Call(function=function, looped=looped):
            yield tuple(x.dtype for x in args) == tuple(function.input_dtypes), "has bad dtypes"
            for x, rank in zip(args, function.input_ranks, strict=True):
                outer = _numbers(x.shape[: len(x.shape) - rank])
                yield outer == _numbers(looped), "has an operand that it cannot loop over"
        case nodes.CallResult(call=call, position=position):
            own = _numbers(call.looped + call.cores[position])
            yield (own, call.function.output_dtypes[position]) == _type(node), "has a bad type"
        case nodes.Input() | nodes.State() | nodes.Parameter():
            yield not args, "has operands"
        case _:
            raise NotImplementedError(f"no rule verifies {node}")


def _rules_of_map(node: nodes.Map) -> Rules:
    args, shape = node.args, _numbers(node.shape)
    yield all(_numbers(x.shape) == shape for x in args), "has an operand of another shape"
    if node.function in CONVERSIONS:
        yield len(args) == 1, "has not one operand"
        keeps_width = args[0].dtype.itemsize == node.dtype.itemsize
        yield node.function == "cast" or keeps_width, "changes the width"
        return
    yield node.function in FUNCTIONS, "has an unknown function"
    function, dtype = FUNCTIONS[node.function], args[-1].dtype
    yield len(args) == function.arity, f"gives {node.function} {len(args)} operands"
    if node.function == "where":
        yield args[0].dtype == bool, "has a condition that is no bool"
        args = args[1:]
    yield all(x.dtype == dtype for x in args), "has operands of two dtypes"
    yield dtype.kind in function.kinds, f"applies {node.function} to {dtype}"
    yield node.dtype == (bool if function.gives_bool else dtype), "has a bad dtype"


def _rules_of_index(index: IndexMap, domain: Shape, base: Shape) -> Rules:
    fits = len(index.dims) == len(index.steps) == len(domain) and len(index.offsets) == len(base)
    yield fits, "has an index map of another rank"
    lengths, low = _numbers(domain), list(_numbers(index.offsets))
    high = list(low)
    for dim, step, n in zip(index.dims, _numbers(index.steps), lengths, strict=True):
        if dim is not None:
            (high if step > 0 else low)[dim] += step * (n - 1)
    ranges = zip(low, high, _numbers(base), strict=True)
    yield 0 in lengths or all(a >= 0 and b < n for a, b, n in ranges), "reaches out of bounds"


def _rules_of_lookup(node: nodes.Gather | nodes.Scatter, domain: Shape, table: Shape) -> Rules:
    indices = node.args[1]
    yield indices.dtype.kind in "iu", "has indices that are no integers"
    yield _numbers(indices.shape) == _numbers(domain), "has indices of another shape"
    yield 0 <= node.dim < len(table), "looks up a dimension that is not there"
    yield from _rules_of_index(node.index, domain, table)


def _rules_of_scan(scan: nodes.Scan) -> Rules:
    parameters, outputs = scan.body.parameters, scan.body.outputs
    yield len(parameters) == len(scan.args), "has not one operand for each parameter"
    yield len(outputs) >= scan.carries, "lacks the next value of a carry"
    for k, (parameter, arg) in enumerate(zip(parameters, scan.args, strict=True)):
        own, dtype = _type(parameter)
        steps = (_number(scan.length),) * (scan.carries <= k < scan.carries + scan.sequences)
        yield ((*steps, *own), dtype) == _type(arg), f"hands {arg} to {parameter}"
    for parameter, output in zip(parameters[: scan.carries], outputs, strict=False):
        yield _type(parameter) == _type(output), f"turns the carry {parameter} into {output}"
    if scan.is_open:
        counter = _type(parameters[0]) if scan.carries else None
        yield counter == ((), np.dtype(np.int64)), "is open, but begins with no int64"
