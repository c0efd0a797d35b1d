"""The error for `deriv(y, x[:1])`, which is 0 if `y` uses `x` itself and not that view of it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import takewhile
from weakref import WeakSet

from axgraph.errors import AxisError, report
from axgraph.graph import Broadcast, Op, Read, Rename, Reshape, Slice
from axgraph.graph.views import Span
from axgraph.lengths import Length, operands_first

Part = list[range | int]
"""For each axis of a tensor, the positions that a slice keeps, or the one where it drops it."""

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
        if view.kind == "argument":  # `grad` holds the source fixed on purpose
            continue
        chain: list[Op] = [view]
        while (source := chain[0].args[0]) not in used and isinstance(source, (*_VIEWS, Read)):
            chain.insert(0, source)
        if source in differentiable and _is_touched(source, chain, graph, differentiable):
            problem = f"deriv: the dependent does not use this {view.kind}, so it would get zeros"
            details = f"view:   {view.describe()}", f"source: {source.describe()}"
            remedy = "Differentiate with respect to its source, and take the view of that."
            raise AxisError(report(problem, *details, remedy=remedy))


def _is_touched(
    source: Op, chain: Sequence[Op], graph: Sequence[Op], differentiable: Container[Op]
) -> bool:
    """Whether `graph` may compute with an element of `source` that the views in `chain` select."""
    try:
        whole = [range(_on_trial(axis.extent)) for axis in source.axes]
        selected: Part = list(whole)
        for op in takewhile(lambda op: isinstance(op, Slice | Read), chain):
            selected = _narrowed(selected, op)
        parts: dict[Op, Part] = {source: list(whole)}
        computed_with = [graph[-1]]
        for op in (op for op in graph if op in differentiable):
            if isinstance(op, Slice | Read) and op.args[0] in parts:
                parts[op] = _narrowed(parts[op.args[0]], op)
            else:
                computed_with += op.args
    except (ValueError, IndexError):  # the slices make no sense at the trial length
        return True
    return any(all(map(_overlap, selected, parts[op])) for op in computed_with if op in parts)


def _narrowed(part: Part, view: Op) -> Part:
    if not isinstance(view, Slice):
        return part
    spans = iter(view.spans)
    return [_spanned(x, next(spans)) if isinstance(x, range) else x for x in part]


def _spanned(positions: range, span: Span) -> range | int:
    start = _on_trial(span.start)
    if span.axis is None:
        return positions[start]
    return positions[start :: span.step][: _on_trial(span.axis.extent)]


def _overlap(first: range | int, second: range | int) -> bool:
    few, many = sorted(([x] if isinstance(x, int) else x for x in (first, second)), key=len)
    return any(position in many for position in few)


def _on_trial(length: Length) -> int:
    """Its value if each length that is left to the feed were `_TRIAL_LENGTH`."""
    values: dict[Length, int] = {}
    for each in operands_first([length], skip=lambda _: False):
        value = each.apply([values[x] for x in each.operands]) if each.formula else each.value
        values[each] = _TRIAL_LENGTH if value is None else value
    return values[length]
