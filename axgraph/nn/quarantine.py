"""Keep a NaN or an infinity from the positions that attention hides it from.

A hidden position's value is multiplied by a weight of 0, and 0 · NaN is NaN; so it is, too, in each
product of the backward pass. Attention therefore works on inputs whose bad positions hold zeros,
and afterwards puts NaN in the results of just the positions that could see one.
"""

from __future__ import annotations

import numpy as np

import axgraph as ng
from axgraph import graph
from axgraph.graph.dtypes import INT32, is_float


def cleaned(x: ng.Op, features: ng.Axes) -> tuple[ng.Op, ng.Op]:
    """`x` with 0 for what is not finite; and, without the `features`, 1 where that was any."""
    if not is_float(x.dtype):
        return x, ng.constant(0, x.axes - features, np.int32)
    is_finite = ng.isfinite(x)
    is_bad = ng.cast(ng.less(ng.min(is_finite, over=features), 1), np.int32)
    return _guarded(is_finite, x, 0), is_bad


def spoiled(y: ng.Op, count: ng.Op) -> ng.Op:
    """`y` with NaN where the `count` of bad positions is not 0.

    `y` comes first in the graph, so that the order of `variables()` is as it would be without this.
    """
    return _guarded(ng.sequential([y, ng.equal(count, 0)]), y, np.nan)


def _guarded(is_kept: ng.Op, x: ng.Op, otherwise: float) -> ng.Op:
    with ng.metadata(guard="quarantine"):  # stored files know the graph as it is without these
        chosen = ng.where(is_kept, x, otherwise)
        return ng.axes_with_order(chosen, x.axes | chosen.axes)


def count_between(marks: ng.Op, axis: ng.Axis, after: ng.Op | None, last: ng.Op | None) -> ng.Op:
    """The sum of the `marks` that lie `after` one position along `axis`, and up to the `last`.

    None leaves that side open. It costs as much as the marks do, however many ranges there are.
    """
    if after is None and last is None:
        return ng.sum(marks, over=axis)
    running, end = ng.cumsum(marks, axis), graph.Size(ng.Axes(axis), INT32) - 1

    def up_to(position: ng.Op) -> ng.Op:
        inside = ng.clip(ng.cast(position, np.int32), 0, end)
        found = graph.Gather(running, inside, running.axes.index(axis))
        return ng.where(position >= 0, found, 0)

    return (ng.sum(marks, over=axis) if last is None else up_to(last)) - (
        0 if after is None else up_to(after)
    )
