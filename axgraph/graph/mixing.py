"""Along which axes an op leaves each element at its position."""

from __future__ import annotations

from fractions import Fraction

from axgraph.axes import Axes, Axis
from axgraph.graph.arithmetic import Cumsum
from axgraph.graph.calls import Call
from axgraph.graph.indexing import Gather, Scatter, Update
from axgraph.graph.loops import Scan
from axgraph.graph.op import Op
from axgraph.graph.views import Concatenate, Rename, Reshape, Slice
from axgraph.lengths import ZERO


def mixed(op: Op) -> list[Axis]:
    """The axes of its operands along which `op` moves or combines elements."""
    return [*moved(op), *(axis for x in op.args for axis in x.axes - op.axes if op.has_value)]


def moved(op: Op) -> list[Axis]:
    """As `mixed`, without those that it only reduces."""
    if isinstance(op, Scan):
        return [x.axes[0] for x in op.sequences]
    if isinstance(op, Call):
        return [axis for core in op.cores for axis in core]
    if isinstance(op, Rename):
        return [old for old, new in zip(op.args[0].axes, op.axes, strict=True) if old != new]
    if isinstance(op, Reshape):  # what begins after as many elements as before keeps its place
        old = op.args[0].axes
        return [a for a in old if a not in op.axes or _place(a, old) != _place(a, op.axes)]
    found = [slide.places for slide in getattr(op, "slides", ())]
    if spans := getattr(op, "spans", ()):
        whole = op.args[0].axes if isinstance(op, Slice) else op.axes
        pairs = zip(whole, spans, strict=True)
        found += [
            a for a, s in pairs if s.axis is None or (s.axis.extent, *s[1:]) != (a.extent, ZERO, 1)
        ]
    if isinstance(op, Gather | Scatter | Update | Concatenate):
        found.append((op.args[0] if isinstance(op, Gather) else op).axes[op.dim])
    return [*found, op.axis] if isinstance(op, Cumsum) else found


def _place(axis: Axis, axes: Axes) -> object:
    before = axes[: axes.index(axis)]
    return before if before.size is None else before.size


def first_mixed(old: Axes, new: Axes) -> Axis | None:
    """An axis of both whose positions a reshape from `old` to `new` fills with other elements.

    One that only grows by taking in its neighbours, or shrinks by being split, mixes nothing.
    """
    if 0 in old.lengths:
        return None
    for axis in new & old:
        was, now = old.index(axis), new.index(axis)
        if 1 in (old[was].length, axis.length):
            continue
        sides = (old[:was], new[:now]), (old[was + 1 :], new[now + 1 :])
        ratios = [ratio for side in sides if (ratio := _ratio_of_sizes(*side)) is not None]
        if old[was].length == axis.length:
            if any(ratio != 1 for ratio in ratios) or _passes_a_fed_axis(axis, old, new):
                return axis
        elif len(ratios) == 2:
            is_merged = all(ratio.denominator == 1 for ratio in ratios)
            is_split = all(ratio.numerator == 1 for ratio in ratios)
            if not (is_merged or is_split):
                return axis
    return None


def _ratio_of_sizes(first: Axes, second: Axes) -> Fraction | None:
    """None unless the axes whose lengths are unset cancel."""
    unset = _unset(first)
    if unset != _unset(second):
        return None
    above, below = (first - unset).size, (second - unset).size
    return Fraction(above, below) if above and below else None


def _passes_a_fed_axis(axis: Axis, old: Axes, new: Axes) -> bool:
    """Whether an axis of unset length changes from one side of `axis` to the other."""
    changed_sides = _unset(old[: old.index(axis)]) ^ _unset(new[: new.index(axis)])
    return bool(changed_sides & _unset(old) & _unset(new))


def _unset(axes: Axes) -> set[Axis]:
    return {axis for axis in axes if axis.length is None}
