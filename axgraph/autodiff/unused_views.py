"""The error for `deriv(y, x[:1])`, which is 0 if `y` uses `x` itself and not that view of it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from weakref import WeakSet

from axgraph.errors import AxisError, report
from axgraph.graph import Broadcast, Op, Read, Rename, Reshape, Slice
from axgraph.graph.views import Span
from axgraph.lengths import Length, operands_first

_VIEWS = (Slice, Broadcast, Rename, Reshape)
_TRIAL_LENGTH = 5040  # most numbers that an axis is split by divide it

_USED: WeakSet[Op] = WeakSet()
"""The views that some derivative has reached. A derivative of that one may rightly miss them."""


def note_used_views(reached: Iterable[Op]) -> None:
    _USED.update(op for op in reached if isinstance(op, _VIEWS))


def refuse_unused_views(
    graph: Sequence[Op], unreached: Iterable[Op], differentiable: Container[Op]
) -> None:
    """Raise for a view that gets zeros, though the elements that it shows get a gradient."""
    used = set(graph)
    for view in unreached:
        if not isinstance(view, _VIEWS) or view in used or view in _USED:
            continue
        first, source = view, view.args[0]
        while source not in used and isinstance(source, (*_VIEWS, Read)):
            first, source = first if isinstance(source, Read) else source, source.args[0]
        users = (op for op in graph if op in differentiable and _uses(op, source))
        if source in differentiable and not _is_apart(first, users):
            problem = f"deriv: the dependent does not use this {view.kind}, so it would get zeros"
            details = f"view:   {view.describe()}", f"source: {source.describe()}"
            remedy = "Differentiate with respect to its source, and take the view of that."
            raise AxisError(report(problem, *details, remedy=remedy))


def _uses(op: Op, source: Op) -> bool:
    """Storage is used by what takes a read of it."""
    operands = (x.storage if isinstance(x, Read) and x is not source else x for x in op.args)
    return not isinstance(op, Read) and any(x is source for x in operands)


def _is_apart(view: Op, users: Iterable[Op]) -> bool:
    """Whether the users are all slices that share no element with the slice `view`."""
    verdicts = [
        isinstance(view, Slice)
        and isinstance(user, Slice)
        and any(map(_are_disjoint, view.spans, user.spans))
        for user in users
    ]
    return bool(verdicts) and all(verdicts)


def _are_disjoint(first: Span, second: Span) -> bool:
    try:
        few, many = sorted(map(_positions, (first, second)), key=len)
    except (ValueError, IndexError):  # the slices make no sense at the trial length
        return False
    return not any(position in many for position in few)


def _positions(span: Span) -> range:
    start = _on_trial(span.start)
    count = 1 if span.axis is None else _on_trial(span.axis.extent)
    return range(start, start + count * span.step, span.step)


def _on_trial(length: Length) -> int:
    """Its value if each length that is left to the feed were `_TRIAL_LENGTH`."""
    values: dict[Length, int] = {}
    for each in operands_first([length], skip=lambda _: False):
        value = each.apply([values[x] for x in each.operands]) if each.formula else each.value
        values[each] = _TRIAL_LENGTH if value is None else value
    return values[length]
