"""The checks of `check_nans`: where a NaN or an infinity is made, and where a NaN gets out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from axgraph import graph
from axgraph.errors import report
from axgraph.graph import Op
from axgraph.graph.dtypes import INT64, is_float, is_inexact
from axgraph.graph.floats import UNCHECKED
from axgraph.graph.loops import UNBOUNDED
from axgraph.graph.regions import Result
from axgraph.ir import build
from axgraph.ir.build import apply
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Node
from axgraph.lowering.checks import Checks, Verdict, position_lines
from axgraph.lowering.rules import widened

_ARITHMETIC = (*graph.ARITHMETIC, graph.CallResult)
_NOT_COMPOSED = ("custom_gradient", "promotion", "read")
_COUNTED_STEPS = 2**20  # of a loop without a bound that lies within another


class Step(NamedTuple):
    """The running step of a `loop`: its `position`, an int64 scalar below `limit`."""

    loop: graph.Scan
    position: Node
    limit: int

    @staticmethod
    def of(loop: graph.Scan, position: Node, length: int) -> Step:
        is_unbounded = loop.over.length == UNBOUNDED
        return Step(loop, position, _COUNTED_STEPS if is_unbounded else length)


def checked_ops(ops: Sequence[Op]) -> set[Op]:
    """Those to blame for what they make. A composed function, such as softmax, counts as one."""
    hidden = inner_workings(filter(_is_composed, ops))
    return {
        op
        for op in ops
        if (isinstance(op, _ARITHMETIC) or _is_composed(op))
        and op not in hidden
        and UNCHECKED not in op.metadata
    }


def _is_composed(op: Op) -> bool:
    return isinstance(op, graph.CustomGradient) and op.kind not in _NOT_COMPOSED


def inner_workings(functions: Iterable[Op]) -> set[Op]:
    """The ops inside composed functions, which may pass through an infinity on purpose."""

    def inside(function: Op) -> list[Op]:
        inputs = set(function.args[1:])
        newest = max((x.serial for x in inputs if not isinstance(x, graph.Parameter)), default=-1)

        def is_inside(op: Op) -> bool:
            return op not in inputs and op.serial > newest and not isinstance(op, graph.Parameter)

        reached = graph.ordered(function.args[:1], lambda op: op.args if is_inside(op) else ())
        return list(filter(is_inside, reached))

    return {op for function in functions for op in inside(function)}


def made(
    checks: Checks, op: Op, value: Node, operands: Sequence[Node], steps: Sequence[Step]
) -> Verdict:
    """Fails where `value` has a NaN, or an infinity, that it did not get from an operand.

    Unless the op is elementwise, one anywhere in an operand excuses all in the value. The detail
    counts the position, whether it is an infinity, and the `steps` from the innermost outwards.
    """
    value = widened(value, op)
    operands = [widened(x, op) for x in operands if is_float(x.dtype)]

    def new(test: Callable[[Node], Node]) -> Node:
        found = test(value)
        for excuse in map(test, operands):
            if not isinstance(op, graph.Map):
                excuse = build.broadcast(_anywhere(excuse), value.shape, [None] * len(value.shape))
            found = apply("greater", found, excuse)
        return found

    shape, size = value.shape, value.size
    position = build.reshape(build.iota((size,), 0, INT64, op), shape)
    rank = apply("where", new(_is_infinite), apply("add", position, size), 2 * size)
    first = _least(apply("where", new(partial(apply, "isnan")), position, rank))
    count = build.constant(0, INT64)
    for step in steps:
        count = apply("add", apply("multiply", count, step.limit), step.position)
    detail = apply("add", first, apply("multiply", count, 2 * size))
    loops = [(step.loop, step.limit) for step in steps]
    explanation = partial(_made_error, op, shape, loops)
    return checks.verdict(apply("less", first, 2 * size), detail, explanation)


def escapes(
    checks: Checks,
    ends: Sequence[Op],
    operands: Callable[[Op], Sequence[Op]],
    values: Mapping[Op, Sequence[Node]],
) -> list[Verdict]:
    """These fail if any of `ends`, the results and the new state, holds a NaN.

    They blame a feed or a stored tensor whose NaN nothing hid on the way, or else that end itself.
    """

    def nans(op: Op) -> list[Node]:
        parts = values.get(op, ()) if is_inexact(op.dtype) else ()
        return [apply("isnan", widened(x, op)) for x in parts if x.size]

    def has_nan(op: Op) -> Node:
        return _either(map(_anywhere, nans(op)))

    # For each op, whether a NaN in it would get out.
    ways_out = {op: [has_nan(op)] for op in ends if nans(op)}
    verdicts = []
    for op in reversed(graph.ordered(ends, operands)):
        if op not in ways_out or (op.has_value and not is_inexact(op.dtype)):
            continue
        gets_out = _either(ways_out[op])
        if _may_hide(op):
            gets_out = apply("minimum", gets_out, has_nan(op))
        for arg in operands(op):
            ways_out.setdefault(arg, []).append(gets_out)
        if not operands(op) and not isinstance(op, graph.Constant):
            problem = "holds a NaN, which reaches a result or the state"
            verdicts += [_held(checks, op, x, gets_out, problem) for x in nans(op)]
    always, problem = build.constant(True, bool), "holds a NaN, and is a result or the new state"
    return verdicts + [_held(checks, op, x, always, problem) for op in ends for x in nans(op)]


def _may_hide(op: Op) -> bool:
    if isinstance(op, graph.Map):
        return op.function in ("where", "masked_multiply")
    return isinstance(op, graph.Slice | graph.Gather | graph.Update | Result)


def _held(checks: Checks, op: Op, nan: Node, matters: Node, problem: str) -> Verdict:
    position = build.reshape(build.iota((nan.size,), 0, INT64, op), nan.shape)
    first = _least(apply("where", nan, position, nan.size))
    failed = apply("minimum", apply("less", first, nan.size), matters)
    return checks.verdict(failed, first, partial(_held_error, op, nan.shape, problem))


def _either(truths: Iterable[Node]) -> Node:
    return reduce(partial(apply, "maximum"), truths, build.constant(False, bool))


def _anywhere(truth: Node) -> Node:
    return build.reduce("maximum", truth, range(len(truth.shape)))


def _least(x: Node) -> Node:
    return build.reduce("minimum", x, range(len(x.shape)))


def _is_infinite(x: Node) -> Node:
    return apply("equal", apply("absolute", x), math.inf)


def _made_error(
    op: Op, shape: Shape, loops: Sequence[tuple[graph.Scan, int]], detail: int
) -> FloatingPointError:
    rest, flat = divmod(detail, math.prod(shape))
    count, infinite = divmod(rest, 2)
    details = position_lines(op.axes, shape, flat)
    for k, (loop, limit) in reversed(list(enumerate(loops))):
        count, step = divmod(count, limit) if k else (0, count)
        along = f"{loop.over.label}=" if loop.over.is_named else ""
        details.append(f"in step {along}{step} of the {loop.kind} at {loop.location}")
    details += [f"operand: {arg.describe()}" for arg in getattr(op, "inputs", op.args)]
    who = f"the gradient of {op.gradient_of}, in {op!r}," if op.gradient_of else repr(op)
    problem = f"{who} made {'an infinity' if infinite else 'a NaN'}"
    text = report(problem, *details, remedy="No state was changed.", at=op.location)
    return FloatingPointError(text)


def _held_error(op: Op, shape: Shape, problem: str, flat: int) -> FloatingPointError:
    remedy = "No state was changed. ng.where(ng.isnan(x), 0, x) hides missing values."
    details = position_lines(op.axes, shape, flat)
    return FloatingPointError(report(f"{op!r} {problem}", *details, remedy=remedy, at=op.location))
