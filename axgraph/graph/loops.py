"""The one primitive behind `scan`, `while_loop` and `cond`, and the values taken from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from axgraph.axes import NO_AXES, Axes, Axis
from axgraph.graph.arithmetic import Map, Reduce
from axgraph.graph.broadcasting import Broadcast
from axgraph.graph.dtypes import BOOL, INT64
from axgraph.graph.op import Op, Tie
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import DeferredRegion, Parameter, Region, Result
from axgraph.graph.sources import Arange, Constant, Size
from axgraph.ir.ordering import ordered
from axgraph.lengths import Length

UNBOUNDED = 2**62
"""The length of the axis of a loop that may take any number of steps."""

_COPIED_AT_ONCE = 3
"""So many levels of loops are cheap to copy. The copy of a deeper nest is deferred."""


class Scan(Op):
    """Run the region `body` for each position of `over`, from the last if `reverse`.

    The args are `(*starts, *sequences, *captured)`. The body's parameters are the int64 `position`,
    then the `carries` and the `elements`, and its first results are the `updates`.

    - `carries[k]` is `starts[k]` at first, and later what `updates[k]` was in the step before.
      All three have the same dtype and axes, in order.
    - `elements[k]` is `sequences[k]` at the step's position along its dimension 0.

    A loop that `is_open` takes a step only while its first carry, an int64 scalar, is above 0. In
    reverse, that carry must count down, and the position is one below it. What is stacked at other
    positions is undefined, so such a *tape* is only for another loop of as many steps. If the loop
    `is_limited`, the call raises when `over` ends before the loop does.
    """

    has_value = False
    is_masked = False  # see `loop`
    stops_by_element = False  # if it is masked, or a copy of such a loop
    transposes: Any = None  # if it is the derivative of a `while_loop`: see `autodiff/tangents.py`

    def __init__(
        self,
        kind: str,
        over: Axis,
        body: Region,
        starts: Sequence[Op],
        sequences: Sequence[Op],
        captured: Sequence[Op],
        *,
        reverse: bool = False,
        is_open: bool = False,
        is_limited: bool = False,
        ties: Iterable[Tie] = (),
    ) -> None:
        super().__init__((*starts, *sequences, *captured), ties=ties)
        self.kind, self.over, self.body = kind, over, body
        self.reverse, self.is_open, self.is_limited = reverse, is_open, is_limited
        self.draws, self.has_users_rule = body.draws, body.has_users_rule
        self.nesting = body.nesting + 1
        count, first_captured = len(starts), len(starts) + len(sequences)
        self.starts, self.sequences = self.args[:count], self.args[count:first_captured]
        self.captured = self.args[first_captured:]
        self.position = body.parameters[0]
        self.carries, self.elements = body.parameters[1 : 1 + count], body.parameters[1 + count :]

    @cached_property
    def updates(self) -> tuple[Op, ...]:
        return self.body.results[: len(self.carries)]

    @property
    def handed(self) -> tuple[Op, ...]:
        """What stands for each of the args in the body."""
        return (*self.carries, *self.elements, *self.body.captures)

    def extents(self) -> Iterable[Length]:
        return [self.over.extent, *(e for op in self.carries for e in op.extents())]

    def follows_lengths(self, changes: Callable[[Length], bool]) -> bool:
        inside = ordered(self.body.results)
        return changes(self.over.extent) or any(op.follows_lengths(changes) for op in inside)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        count, first_captured = len(self.carries), len(self.carries) + len(self.elements)
        extras = self._extras_of_carries(args, r)
        starts = [r.spread(start, extra) for start, extra in zip(args, extras, strict=False)]
        sequences = [_walked_first(x, r.extra_of([x])) for x in args[count:first_captured]]
        parameters = [
            Parameter(NO_AXES, INT64),
            *(Parameter(x.axes, x.dtype, x) for x in starts),
            *(
                Parameter(x.axes[1:], x.dtype, old.source if old.is_copy else x, old.is_copy)  # type: ignore[attr-defined]
                for x, old in zip(sequences, self.elements, strict=True)
            ),
        ]
        captured = list(args[first_captured:])
        if self.is_open and (masked := extras[0]):  # see `loop`: each element needs its own
            captured = [r.spread(x, masked) if masked & x.axes else x for x in captured]
        defer = self.nesting > _COPIED_AT_ONCE and self.body.is_only_copied_by(r)
        body, captured = self.body.rebuilt(parameters, captured, r, defer)
        if any(extras):
            updates = [r.spread(x, extra) for x, extra in zip(body.results, extras, strict=False)]
            body = Region(parameters, body.captures, (*updates, *body.results[count:]))
        made = loop(
            self.kind,
            r.axis(self.over),
            body,
            starts,
            sequences,
            captured,
            reverse=self.reverse,
            is_open=self.is_open,
            is_limited=self.is_limited,
            ties=r.ties(self.ties),
        )
        made.stops_by_element |= self.stops_by_element
        return made

    def _extras_of_carries(self, args: Sequence[Op], r: Rebuilder) -> list[Axes]:
        """A carry has an extra axis if that reaches it in any number of steps."""
        if not (extra := r.extra & (r.extra_of(args) | r.extra_drawn(self))):
            return [NO_AXES] * len(self.carries)
        users: dict[Op, list[Op]] = defaultdict(list)
        inside = ordered(self.updates)
        for op in inside:
            for arg in op.args:
                users[arg].append(op)
        for update, carry in zip(self.updates, self.carries, strict=True):
            users[update].append(carry)
        if self.is_open:
            users[self.carries[0]] += self.carries
        reached = {}
        for axis in extra:
            sources = [own for own, x in zip(self.handed, args, strict=True) if axis in x.axes]
            sources += [op for op in inside if op.draws and axis in r.extra_drawn(op)]
            reached[axis] = set(ordered(sources, users.__getitem__))
        return [Axes([a for a in extra if carry in reached[a]]) for carry in self.carries]


def _walked_first(sequence: Op, extra: Axes) -> Op:
    own = sequence.axes - extra
    return Broadcast(sequence, own[:1] + extra + own[1:]) if extra else sequence


class ScanResult(Result):
    def __init__(self, scan: Scan, axes: Axes, dtype: np.dtype) -> None:
        super().__init__(scan, axes, dtype)
        self.scan = scan


class Final(ScanResult):
    """The carry at `position` after the last step, or its start if there are no steps."""

    def __init__(self, scan: Scan, position: int) -> None:
        carry = scan.carries[position]
        super().__init__(scan, carry.axes, carry.dtype)
        self.position = position

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return final(_as_scan(args[0]), self.position)


class Stacked(ScanResult):
    """The values that `inner` took: each at its step's own position.

    `inner` is any function of the body's parameters and captures, and may be newer than the scan.
    The axes are the scan's, under a made-up name if `inner` has that axis too, then `inner`'s.

    One that `is_deferred` is given the op of which `inner` is a copy, in the body's `original`.
    """

    def __init__(self, scan: Scan, inner: Op, is_deferred: bool = False) -> None:
        along = scan.over.alias() if scan.over in inner.axes else scan.over
        super().__init__(scan, Axes([along, *inner.axes]), inner.dtype)
        self._given, self._is_deferred = inner, is_deferred

    @property
    def inner(self) -> Op:
        if not self._is_deferred:
            return self._given
        assert isinstance(self.scan.body, DeferredRegion)
        return self.scan.body.counterpart(self._given)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        scan = _as_scan(args[0])
        if scan is self.scan:
            stack = Stacked(scan, self._given, self._is_deferred)
        elif not isinstance(scan.body, DeferredRegion):
            stack = Stacked(scan, r(self.inner))
        elif scan.body.original is self.scan.body:
            stack = Stacked(scan, self.inner, is_deferred=True)
        elif self._is_deferred:  # both bodies have one original
            stack = Stacked(scan, self._given, is_deferred=True)
        else:  # `scan` passed over a body that has been made since, so copy that one too
            r.bind(self.scan, self.scan.rebuilt(scan.args, r))
            return self.rebuilt([r(self.scan)], r)
        stack.axes = Axes([r.axis(self.axes[0]), *stack.axes[1:]])
        return stack


class Steps(ScanResult):
    """How many steps an open loop took, as an int64 scalar."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan, NO_AXES, INT64)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        scan = _as_scan(args[0])
        return Final(scan, len(scan.carries) - 1) if scan.is_masked else Steps(scan)


def _as_scan(op: Op) -> Scan:
    assert isinstance(op, Scan)
    return op


def final(scan: Scan, position: int) -> Op:
    """The last value of the carry that `loop` was given at `position`."""
    return Final(scan, position + scan.is_masked)


def loop(
    kind: str,
    over: Axis,
    body: Region,
    starts: Sequence[Op],
    sequences: Sequence[Op],
    captured: Sequence[Op],
    *,
    are_apart: bool = True,
    **options: Any,
) -> Scan:
    """A `Scan`, whose first carry may have axes if it is open. Each element then stops by itself.

    All carries have those axes. The loop is *masked*: a new first carry keeps it going while any
    element does, and a new last one counts each element's steps.

    A step is still computed for the elements that have stopped, and might find a bad index there or
    put NaN into a gradient. So if they `are_apart`, never meeting in a step, they repeat their last
    step instead; and those that have none repeat another element's.
    """
    if not options.get("is_open") or not starts[0].axes:
        return Scan(kind, over, body, starts, sequences, captured, **options)
    count, reverse = len(starts), options.get("reverse")
    position, *handed = body.parameters
    inputs, elements, updates = handed[:count], handed[count:], body.results[:count]
    going, taken = Parameter(NO_AXES, INT64), Parameter(starts[0].axes, INT64)
    repeats = are_apart and not reverse
    states = [Parameter(x.axes, x.dtype, x) for x in starts] if repeats else inputs

    is_active = _compare("greater_equal", states[0], going if reverse else _number(1))
    new_states = [_where(is_active, *pair) for pair in zip(updates, states, strict=True)]
    first = Reduce("maximum", starts[0], NO_AXES)
    goes_on = going - 1 if reverse else Reduce("maximum", new_states[0], NO_AXES)
    carries = [(going, first, goes_on), *zip(states, starts, new_states, strict=True)]
    if are_apart:
        borrowed = _borrower(_compare("greater", starts[0], _number(0)))
        captured = [borrowed(x) for x in captured]
    if repeats:
        stays_active = _compare("greater", new_states[0], _number(0))
        carries += [
            (own, borrowed(start), _where(stays_active, update, own))
            for own, start, update in zip(inputs, starts, updates, strict=True)
        ]
    more = _where(is_active, taken + 1, taken)
    carries.append((taken, Broadcast(_number(0), taken.axes), more))

    parameters, starts, updates = zip(*carries, strict=True)
    results = (*updates, *body.results[count:])
    masked = Region((position, *parameters, *elements), body.captures, results)
    scan = Scan(kind, over, masked, starts, sequences, captured, **options)
    scan.is_masked = scan.stops_by_element = True
    return scan


def _borrower(is_active: Op) -> Callable[[Op], Op]:
    """A function that gives a tensor's inactive elements the values of the first active one."""
    axes = is_active.axes
    lengths = [Size(Axes(axis), INT64) for axis in axes]
    number = reduce(lambda n, k: n * lengths[k] + Arange(axes[k]), range(len(axes)), _number(0))
    first = Reduce("minimum", _where(is_active, number, Size(axes, INT64)), NO_AXES)
    is_first = _compare("equal", number, first)

    def borrowed(x: Op) -> Op:
        if not (own := axes & x.axes):
            return x
        is_used = is_active if own == axes else Reduce("maximum", is_active, own)
        function = "maximum" if x.dtype == BOOL else "add"
        only = Map("where", (is_first, x, Constant(np.zeros((), x.dtype))), x.dtype)
        return _where(is_used, x, Reduce(function, only, x.axes - axes))

    return borrowed


def _number(value: int) -> Op:
    return Constant(np.array(value, INT64))


def _compare(function: str, x: Op, y: Op) -> Op:
    return Map(function, (x, y), BOOL)


def _where(condition: Op, x: Op, y: Op) -> Op:
    """On `x`'s axes in order, and then the condition's others."""
    chosen, axes = Map("where", (condition, x, y), x.dtype), x.axes | condition.axes
    return chosen if chosen.axes == axes else Broadcast(chosen, axes)


def all_ops(ops: Iterable[Op]) -> list[Op]:
    """`ops`, a whole graph as `ordered` gives it, followed by the ops in its loops' bodies."""
    found = list(ops)
    seen = set(found)

    def unseen(op: Op) -> Sequence[Op]:
        return () if op in seen else op.args

    for op in found:  # the list grows as bodies are met
        if isinstance(op, Scan | Stacked):
            roots = op.updates if isinstance(op, Scan) else [op.inner]
            inner = [
                x for x in ordered(roots, unseen) if not (x in seen or isinstance(x, Parameter))
            ]
            found += inner
            seen.update(inner)
    return found
