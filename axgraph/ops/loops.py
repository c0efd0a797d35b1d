"""`scan` and `while_loop`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from axgraph.axes import NO_AXES, Axes, Axis, AxisLike
from axgraph.errors import called_from, report
from axgraph.graph import (
    Arange,
    Barrier,
    Concatenate,
    Final,
    Op,
    Parameter,
    Reduce,
    Rename,
    Reshape,
    Scan,
    Size,
    Slice,
    Span,
    Stacked,
)
from axgraph.graph.context import Trace
from axgraph.graph.dtypes import FLOAT64, INT64, promote
from axgraph.graph.loops import UNBOUNDED, final, loop
from axgraph.graph.matching import axes_error, own_axis, tied
from axgraph.graph.op import operand
from axgraph.graph.regions import close
from axgraph.graph.roles import check_flags
from axgraph.ir.symbolic import Symbolic, typical
from axgraph.lengths import ZERO, Length
from axgraph.ops import recomputing
from axgraph.ops.conversion import as_argument, as_op, constant, converted, promoted
from axgraph.ops.elementwise import is_true, minimum, where
from axgraph.ops.invariants import are_apart, only_if_started, with_order_kept
from axgraph.ops.markers import stop_gradient
from axgraph.ops.shape import broadcast_for, permuted
from axgraph.ops.windows import whole
from axgraph.support import trees


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    over: AxisLike,
    reverse: bool = False,
    *,
    recompute: bool = False,
) -> tuple[Any, Any]:
    """Run `step(state, x) -> (state, y)` along the axis `over`; return the last state and all `y`.

    The state begins as `init` and keeps its axes and dtype. `x` is `xs` at one position, from the
    last to the first if `reverse`. Each `y` gains `over` as its first axis, and stays at the
    position of its `x`. Each of these may be an op, None, or nested tuples, lists and dicts.

    `step` is called once, to build the loop's graph. It may use any op from outside, and its random
    ops draw afresh at each position. It may not assign.

    With `recompute`, a gradient keeps about √T of the T states, and runs the steps a second time.
    """
    if not callable(step):
        raise ValueError(report(f"scan: step must be a function of (state, x), not {step!r}"))
    inputs = [as_op(x) for x in trees.leaves(xs)]
    along = [own_axis("scan", x, over) for x in inputs] or list(Axes(over))
    axis = next((candidate for candidate in along if candidate.length is not None), along[0])
    ties = tied("scan", [(axis, other) for other in along], inputs)
    if at := called_from(__name__):
        check_flags("scan", inputs, at)
    starts = list(map(as_argument, trees.leaves(init)))
    if any(x.dtype == FLOAT64 for x in starts):  # a step cannot widen what it is handed
        inputs = [promoted(x, FLOAT64) if x.is_weak else x for x in inputs]
    sequences = [permuted(x, own + (x.axes - own)) for x, own in zip(inputs, along, strict=False)]
    position, carries = Parameter(NO_AXES, INT64), [Parameter(x.axes, x.dtype, x) for x in starts]
    elements = [Parameter(x.axes[1:], x.dtype, x) for x in sequences]

    trace = Trace("scan", may_assign=False)
    with trace.entered():
        returned = step(trees.rebuilt(init, carries, tuple), trees.rebuilt(xs, elements, tuple))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            remedy = "Return None for y if there is nothing to collect."
            raise ValueError(report("scan: step must return a pair (state, y)", remedy=remedy))
        state, y = returned
        results = _updates("scan", carries, init, state)
        results += [_output(leaf, axis) for leaf in trees.leaves(y)]

    body, captured = close(trace, [position, *carries, *elements], results, position=position)
    if not axis.length:
        captured = only_if_started(trace, captured, Size(Axes(axis), INT64))
    captured = with_order_kept(trace, results, captured)
    plain = Scan("scan", axis, body, starts, sequences, captured, reverse=bool(reverse), ties=ties)
    last, stacks = _in_chunks(plain) if recompute else _results(plain)
    return trees.rebuilt(init, last, tuple), trees.rebuilt(y, stacks, tuple)


def first_steps(
    step: Callable[[Sequence[Op], Sequence[Op]], Sequence[Op]],
    starts: Sequence[Op],
    xs: Sequence[Op],
    over: Axis,
    count: Op,
) -> list[Op]:
    """The state of a `scan` after `count` steps, at the cost of those. `xs` get no gradient."""
    starts = [minimum(converted(count, INT64), Size(Axes(over), INT64)), *starts]
    sequences = [permuted(stop_gradient(x), over + (x.axes - over)) for x in xs]
    position, carries = Parameter(NO_AXES, INT64), [Parameter(x.axes, x.dtype, x) for x in starts]
    elements = [Parameter(x.axes[1:], x.dtype, x) for x in sequences]
    trace = Trace("scan", may_assign=False)
    with trace.entered():
        results = [
            carries[0] - 1,
            *map(partial(_update, "scan"), carries[1:], step(carries[1:], elements)),
        ]
    body, captured = close(trace, [position, *carries, *elements], results, position=position)
    made = loop("scan", over, body, starts, sequences, captured, is_open=True)
    return [final(made, k) for k in range(1, len(starts))]


def while_loop(
    condition: Callable[[Any], Any],
    step: Callable[[Any], Any],
    init: Any,
    max_steps: int | None = None,
) -> Any:
    """Replace the state by `step(state)` while `condition(state)` is not 0, and return the last.

    The state and `step` are as in `scan`. If the condition has axes, all of the state must have
    them, and each element stops by itself. The loop costs only the steps that it takes.

    A derivative needs `max_steps`. A call that would take more steps raises `RuntimeError`.
    """
    what = "while_loop"
    if not (callable(condition) and callable(step)):
        raise ValueError(report(f"{what}: condition and step must be functions of the state"))
    limit = (
        UNBOUNDED if max_steps is None else min(whole(what, "max_steps", max_steps, 0), UNBOUNDED)
    )

    def goes_on(leaves: Sequence[Op]) -> Op:
        truth = condition(trees.rebuilt(init, leaves, tuple))
        truth = is_true(operand(as_op(truth)))
        for x in leaves:
            if missing := truth.axes - x.axes:
                problem = f"the condition has axes {missing} that some of the state lacks"
                remedy = "Reduce the condition with ng.max, or broadcast all of init to its axes."
                raise axes_error(what, problem, [truth, x], remedy)
        return converted(truth, INT64)

    starts = [operand(as_argument(x)) for x in trees.leaves(init)]
    starts.insert(0, goes_on(starts))
    position, carries = Parameter(NO_AXES, INT64), [Parameter(x.axes, x.dtype, x) for x in starts]
    going, *state = carries
    trace = Trace(what, may_assign=False)
    with trace.entered():
        new = _updates(what, state, init, step(trees.rebuilt(init, state, tuple)))
        if going.axes:  # the condition is to see the stopped elements as they are
            new = [
                permuted(where(going, x, old), x.axes) for x, old in zip(new, state, strict=True)
            ]
        results = [permuted(goes_on(new), going.axes), *new]

    body, captured = close(trace, [position, *carries], results, position=position)
    apart = are_apart(body, going.axes)
    first = starts[0] if apart else Reduce("maximum", starts[0], NO_AXES)
    captured = with_order_kept(trace, results, only_if_started(trace, captured, first))
    options = {"is_open": True, "is_limited": True, "are_apart": apart}
    made = loop(what, Axis(limit), body, starts, (), captured, **options)
    return trees.rebuilt(init, (final(made, k) for k in range(1, len(starts))), tuple)


def _results(scan: Scan) -> tuple[list[Op], list[Op]]:
    last: list[Op] = [Final(scan, position) for position in range(len(scan.carries))]
    return last, [Stacked(scan, output) for output in scan.body.results[len(last) :]]


def _in_chunks(plain: Scan) -> tuple[list[Op], list[Op]]:
    """The same results, from a loop over √T chunks that are recomputed, and one over the rest."""
    over, count = plain.over, len(plain.carries)
    size = Length.derive(lambda n: max(math.isqrt(typical(n)), 1), over.extent)
    done = Length.derive(_in_whole_chunks, over.extent, size)
    chunks, within, body_part, rest = (
        Axis().with_extent(extent)
        for extent in (
            Length.derive(operator.floordiv, done, size),
            size,
            done,
            Length.derive(operator.sub, over.extent, done),
        )
    )
    sequences = [converted(Arange(over), INT64), *plain.sequences]

    def step(state: Sequence[Op], x: Sequence[Op]) -> tuple[list[Op], list[Op]]:
        results = plain.body.applied([x[0], *state, *x[1:], *plain.captured])
        return results[:count], results[count:]

    def part(axis: Axis, start: Length) -> list[Op]:
        return [Slice(x, [Span(axis, start), *map(Span, x.axes[1:])]) for x in sequences]

    def through_rest(state: Sequence[Op]) -> tuple[Any, Any]:
        return scan(step, state, part(rest, body_part.extent), rest, plain.reverse)

    def through_chunk(state: Sequence[Op], chunk: Sequence[Op]) -> tuple[Any, Any]:
        chunk = [Barrier(x) for x in chunk]  # or work on them would be done for all chunks at once
        return recomputing.recompute(scan)(step, state, chunk, within, plain.reverse)

    state, ends = through_rest(plain.starts) if plain.reverse else (plain.starts, ())
    split = [Reshape(x, chunks + within + x.axes[1:]) for x in part(body_part, ZERO)]
    state, stacks = scan(through_chunk, state, split, chunks, plain.reverse)
    if not plain.reverse:
        state, ends = through_rest(state)

    def joined(stack: Op, end: Op) -> Op:
        own = end.axes[1:]
        parts = [
            Reshape(stack, body_part + own),
            Rename(end, body_part.with_extent(rest.extent) + own),
        ]
        return Rename(Concatenate(parts, 0), over + own, "scan", plain.ties)

    return list(state), list(map(joined, stacks, ends))


def _in_whole_chunks(length: int, size: int) -> int:
    """A fed length leaves at least two steps over, since 0 and 1 would need plans of their own."""
    return (length - 2 * isinstance(length, Symbolic)) // size * size


def _updates(what: str, carries: Sequence[Op], init: Any, state: Any) -> list[Op]:
    problem = f"{what}: the state that step returns is not built like init"
    pairs = trees.paired(init, state, problem, ("init", "state"))
    if any((old is None) != (new is None) for old, new in pairs):
        raise ValueError(report(problem, f"init: {init!r}", f"state: {state!r}"))
    leaves = [new for _, new in pairs if new is not None]
    return [_update(what, *pair) for pair in zip(carries, leaves, strict=True)]


def _update(what: str, carry: Op, new: Any) -> Op:
    """The next value of `carry`, with its dtype and axes."""
    new = operand(new) if isinstance(new, Op) else constant(new, dtype=carry.dtype)
    if promote(carry.dtype, new.dtype) != carry.dtype:
        problem = f"{what}: the step turns a state of {carry.dtype} into {new.dtype}"
        raise ValueError(report(problem, remedy="Cast init, or the new state."))
    if gained := new.axes - carry.axes:
        remedy = "Give init those axes too, with ng.broadcast."
        raise axes_error(what, f"the step adds axes {gained} to the state", [carry, new], remedy)
    return broadcast_for(what, promoted(new, carry.dtype), carry.axes)


def _output(y: Any, over: Axis) -> Op:
    y = operand(as_op(y))
    if over in y.axes:
        problem = f"the step's y already has axis {over.label!r}, along which it is to be stacked"
        raise axes_error("scan", problem, [y], "Rename that axis, or reduce it.")
    return y
