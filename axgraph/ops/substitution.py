"""`substitute`: a graph as a function of any of its ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from axgraph.axes import Axes, Axis
from axgraph.errors import AxisError, report
from axgraph.graph import Broadcast, CustomGradient, Op, Storage, all_ops, ordered
from axgraph.graph.matching import shared, tied
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.recomputing import bypass, inside_if_shared
from axgraph.graph.regions import refuse_enclosed
from axgraph.lengths import Length
from axgraph.ops.conversion import Operand, constant_beside, promoted
from axgraph.support import trees


def substitute(results: Any, replacements: Mapping[Op, Operand]) -> Any:
    """`results`, an op or nested tuples, lists and dicts, rebuilt on `{op: replacement}`.

    Replacements are simultaneous, and are not themselves rewritten. Each is cast to its op's dtype
    and broadcast to its axes, along which it may have other lengths. It may also have extra axes,
    which no op of `results` uses. Those come first in what they reach, and nothing sums them:
    along them `cond` chooses and `while_loop` stops by element, and random draws are shared.
    """
    roots = trees.leaves(results)
    if not isinstance(replacements, Mapping):
        raise ValueError(report(f"substitute: expected {{op: replacement}}, not {replacements!r}"))
    for op in (*roots, *replacements):
        if not isinstance(op, Op):
            raise ValueError(report(f"substitute: {op!r} is not an op"))
    new = {old: _replacement(old, value) for old, value in replacements.items()}
    new |= {inside_if_shared(old): value for old, value in new.items()}
    plain = bypass(new)
    used = all_ops(ordered(roots, lambda op: () if op in new else op.args))

    def stand_in(op: Op) -> Op | None:
        return op.long_way if isinstance(op, CustomGradient) and op.skips(new) else plain(op)

    rebuilder = Rebuilder(new, _extra_axes(new, used), _lengths(new), stand_in=stand_in)
    return trees.rebuilt(results, rebuilder.each(roots))


def _replacement(old: Op, value: Operand) -> Op:
    refuse_enclosed("substitute", old, unless="recompute")
    if not old.has_value:
        raise ValueError(report(f"substitute: {old!r} has no value to replace"))
    new = value if isinstance(value, Op) else constant_beside("substitute", value, old.dtype, [old])
    if not (isinstance(old, Storage) and isinstance(new, Storage)):
        new = operand(new)
    new = promoted(new, old.dtype)
    axes = (new.axes - old.axes) + [
        new.axes[new.axes.index(a)] if a in new.axes else a for a in old.axes
    ]
    return new if axes == new.axes else Broadcast(new, axes)


def _extra_axes(replacements: Mapping[Op, Op], used: Sequence[Op]) -> Axes:
    extra: dict[Axis, Op] = {}
    for old, new in replacements.items():
        for axis in new.axes - old.axes:
            first = extra.setdefault(axis, new)
            tied("substitute", shared(Axes(axis), first.axes), [first, new])
    for op in used if extra else ():
        for axis in (*op.axes, *getattr(op, "counted", ())):
            if axis in extra:
                problem = f"substitute: the results already use the extra axis {axis.label!r}"
                details = f"in {op!r}", f"replacement: {extra[axis].describe()}"
                raise AxisError(report(problem, *details, remedy="Give the extra axis a new name."))
    return Axes(extra.keys())


def _lengths(replacements: Mapping[Op, Op]) -> dict[Length, Length]:
    """The old lengths that are not the new ones, or may turn out not to be."""
    changed: dict[Length, Length] = {}
    for old, new in replacements.items():
        for ours, theirs in shared(old.axes, new.axes):
            if ours.extent is not theirs.extent and (
                ours.length is None or ours.length != theirs.length
            ):
                changed.setdefault(ours.extent, theirs.extent)
    return changed
