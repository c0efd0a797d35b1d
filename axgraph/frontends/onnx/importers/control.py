"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.onnx.marks import BOTH_BRANCHES
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    apart,
    cut,
    moved,
    new_axes,
    new_axis,
    on,
    positions,
    reshaped,
    scalar,
    shape_of,
    size_of,
)
from axgraph.graph.dtypes import BOOL
from axgraph.ops.slicing import padded_by

Graph = Callable[..., list[Any]]


@importer("If")
def if_(condition: Op, *, then_branch: Graph, else_branch: Graph) -> tuple[Any, ...]:
    """Where the branches' shapes differ, each is padded to the larger, and cut again afterwards."""
    is_fixed = known.is_symbolic(condition) and isinstance(known.sizes(condition)[0], int)
    if is_fixed or not known.obstacle(condition):
        return tuple((then_branch if known.integer(condition) else else_branch)())
    pairs, truth = list(zip(then_branch(), else_branch(), strict=True)), reshaped(condition, [])
    if not all(
        isinstance(x, Op) and len(x.axes) == len(pair[0].axes) for pair in pairs for x in pair
    ):
        raise ValueError(
            f"both branches must give tensors of one rank, or else {known.obstacle(condition)}"
        )
    shapes = [list(zip(*map(shape_of, pair), strict=True)) for pair in pairs]
    rooms = [new_axes(dims.larger(*sizes) for sizes in shape) for shape in shapes]

    def padded(branch: Graph) -> list[Op]:
        return [_filling(x, axes) for x, axes in zip(branch(), rooms, strict=True)]

    with ng.metadata(**{BOTH_BRANCHES: True}):
        results = ng.cond(truth, partial(padded, then_branch), partial(padded, else_branch))
    for k, shape in enumerate(shapes):
        for dim, (m, n) in enumerate(shape):
            if m != n:
                length = known.measure(ng.where(truth, scalar(m), scalar(n)))
                # A plan serves a whole class of measured lengths, and all must lie within the room.
                results[k] = cut(results[k], dim, 0, dims.smaller(length, dims.larger(m, n)))
    return tuple(results)


def _filling(x: Op, axes: Axes) -> Op:
    gaps = {own: size_of(new) - size_of(own) for own, new in zip(x.axes, axes, strict=True)}
    widths = {own: (dims.extent(0), dims.extent(gap)) for own, gap in gaps.items() if gap != 0}
    return on(padded_by(x, widths) if widths else x, axes)


def _next_state(state: Sequence[Op], made: Sequence[Any]) -> tuple[Op, ...]:
    pairs = list(zip(state, made, strict=True))
    for old, new in pairs:
        sizes = zip(old.axes.lengths, new.axes.lengths, strict=False)
        if len(old.axes) != len(new.axes) or any(None not in (m, n) and m != n for m, n in sizes):
            raise ValueError("a value that changes its shape from step to step is not supported")
    return tuple(on(new, old.axes) for old, new in pairs)


def _turned(x: Op, backwards: int) -> Op:
    return x[::-1] if backwards else x


@importer("Scan", since=9)
def scan(
    *inputs: Op,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Op, ...]:
    carried = len(inputs) - num_scan_inputs
    zeros = [0] * num_scan_inputs
    ways = zip(
        inputs[carried:], scan_input_axes or zeros, scan_input_directions or zeros, strict=True
    )
    xs = [_turned(moved(x, dim, 0), backwards) for x, dim, backwards in ways]
    time = xs[0].axes[0].alias()

    def step(state: Sequence[Op], elements: Sequence[Op]) -> tuple[Any, Any]:
        made = body(*state, *elements)
        return _next_state(state, made[:carried]), made[carried:]

    last, ys = ng.scan(step, inputs[:carried], [on(x, time + x.axes[1:]) for x in xs], time)
    zeros = [0] * len(ys)
    ways = zip(ys, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    return *last, *(moved(_turned(y, backwards), 0, dim) for y, dim, backwards in ways)


@importer("Loop")
def loop(
    trips: Op | None, condition: Op | None = None, *starts: Any, body: Graph
) -> tuple[Op, ...]:
    """One that may stop early and collects outputs first runs without them, to count its trips."""
    if not all(isinstance(start, Op) for start in starts):
        raise ValueError("a loop that carries a sequence or an optional value is not supported")
    if trips is None and condition is None:
        raise ValueError("a loop with neither a trip count nor a condition is not supported")
    true, carried = ng.constant(True, dtype=BOOL), len(starts)
    first = (true if condition is None else reshaped(condition, []), *map(apart, starts))
    seen = {"collects": False, "may_stop": False, "draws": False}

    def advanced(state: Sequence[Op], trip: Op) -> tuple[tuple[Op, ...], list[Op]]:
        goes_on, *made = body(trip, true, *state[1:])
        seen["collects"] = len(made) > carried
        seen["may_stop"] = condition is not None and not (_is_true(first[0]) and _is_true(goes_on))
        seen["draws"] = any(
            op.is_random and op.serial > trip.serial for op in graph.ordered([goes_on, *made])
        )
        running = reshaped(goes_on, []) if seen["may_stop"] else true
        return (running, *_next_state(state[1:], made[:carried])), made[carried:]

    def for_each(count: dims.Size, is_exact: bool) -> tuple[Op, ...]:
        def step(state: Sequence[Op], trip: Op) -> tuple[Any, Any]:
            new, ys = advanced(state, trip)
            if seen["may_stop"] and not is_exact:  # it takes all its trips, to no effect
                new = tuple(ng.where(state[0], *pair) for pair in zip(new, state, strict=True))
            return new, ys

        time = new_axis(dims.larger(count, 0))
        (_, *last), ys = ng.scan(step, first, positions(time), time)
        return *last, *ys

    count = None if trips is None or known.needs_measuring(trips) else known.sizes(trips)[0]
    if count is not None and not (isinstance(count, int) and count >= dims.ENDLESS):
        results = for_each(count, is_exact=False)
        if not (seen["collects"] and seen["may_stop"]):
            return results
    taken, (_, *last) = ng.while_loop(
        lambda state: state[1][0] & (true if trips is None else state[0] < reshaped(trips, [])),
        lambda state: (state[0] + 1, advanced(state[1], state[0])[0]),
        (scalar(0), first),
    )
    if not seen["collects"]:
        return tuple(last)
    if seen["draws"] and seen["may_stop"]:
        raise ValueError("a loop that draws, may stop early and collects outputs is not supported")
    return for_each(
        known.measure(taken if seen["may_stop"] or trips is None else ng.maximum(trips, 0)), True
    )


def _is_true(condition: Op) -> bool:
    return not known.obstacle(condition) and bool(known.integer(condition))
