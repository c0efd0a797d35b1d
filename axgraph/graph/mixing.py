"""Along which axes an op leaves each element at its position."""

from __future__ import annotations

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
