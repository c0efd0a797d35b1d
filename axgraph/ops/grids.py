"""Points along an axis: spacing them, their differences, and the values between them."""

from __future__ import annotations

from numpy.typing import DTypeLike

from axgraph.axes import Axes, Axis, AxisLike
from axgraph.errors import report
from axgraph.graph import Arange, Failure, Op, Require, Size, StopGradient
from axgraph.graph.dtypes import FLOAT64, INT32, as_dtype, floating, promote, real_dtype, working
from axgraph.graph.floats import unchecked
from axgraph.graph.matching import own_axis
from axgraph.graph.op import operand
from axgraph.ops.arranging import flip
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant_beside,
    converted,
    declared,
    filled,
    promoted,
)
from axgraph.ops.elementwise import apply, floor, masked_multiply, maximum, minimum, where
from axgraph.ops.indexing import one_axis, take
from axgraph.ops.ordering import searchsorted
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted, renamed


def linspace(axis: Axis, start: Operand, stop: Operand, *, dtype: DTypeLike | None = None) -> Op:
    """Evenly spaced numbers along `axis`, of which the first is `start` and the last `stop`.

    Into an integer `dtype` they are rounded down, as in NumPy.
    """
    axis, target = one_axis("linspace", axis), None if dtype is None else as_dtype(dtype)
    given = floating(common_dtype((start, stop)))
    wide = working(given) if target is None else promote(given, FLOAT64)
    if target is not None:
        start, stop = (promoted(as_op(x), wide) for x in (start, stop))
    real, position = real_dtype(wide), Arange(axis)
    last = maximum(Size(Axes(axis), INT32) - 1, 1)
    done, left, steps = (converted(k, real) for k in (position, last - position, last))
    width = apply("subtract", stop, start, dtype=wide) if real == FLOAT64 else as_op(stop) - start
    if target is not None and target.kind in "iu":  # dividing last keeps whole numbers whole
        points = floor(start + width * done / steps)
    else:  # each half counts from its own end, which is then exact
        step = width / steps
        points = where(done < left, start + done * step, stop - left * step)
    points = permuted(points, axis + (points.axes - axis))
    return converted(points, given) if target is None else declared(points, target)


def diff(x: Operand, axis: AxisLike) -> Op:
    """Each element along `axis` less the one before it. The axis is one shorter."""
    x = operand(as_op(x))
    axis = own_axis("diff", x, axis)
    return apply("subtract", x[{axis: slice(1, None)}], x[{axis: slice(None, -1)}])


@unchecked
def interp(x: Operand, xp: Operand, fp: Operand, axis: AxisLike) -> Op:
    """At `x`, the broken line through the points `(xp, fp)` along `axis`; level beyond its ends.

    The call raises `ValueError` unless `xp` ascends. The result has the axes of `x` first. At one
    of the points, the slope is that of the next piece, or of the last.
    """
    ops = [z for z in (xp, fp) if isinstance(z, Op)]
    if not ops and isinstance(axis, str):
        raise ValueError(report("interp: xp and fp are arrays, so axis must be an Axis"))
    axis = own_axis("interp", ops[0], axis) if ops else one_axis("interp", axis)  # type: ignore[arg-type]
    dtype = floating(common_dtype((x, xp, fp)))
    real, like = real_dtype(working(dtype)), [filled(0, INT32, Axes(axis)), *ops]
    x, xp, fp = (
        operand(promoted(z, wide))
        if isinstance(z, Op)
        else constant_beside("interp", z, wide, like)
        for z, wide in ((as_op(x), real), (xp, real), (fp, working(dtype)))
    )
    knots = axis.alias()  # `x` may have the axis too
    xp, fp = (renamed(z, {own_axis("interp", z, axis): knots}) for z in (xp, fp))
    ascends = reduced("minimum", apply("greater_equal", diff(xp, knots), 0), xp.axes - knots)
    xp = Require(xp, ascends, Failure(ValueError, "interp: xp must ascend", "Sort the points."))

    count = Size(Axes(knots), INT32)
    above = searchsorted(StopGradient(-flip(xp, knots)), StopGradient(-x), knots)
    after = minimum(maximum(count - above, 1), count - 1)
    before = maximum(after - 1, 0)
    (x0, x1), (f0, f1) = ([take(z, k, knots) for k in (before, after)] for z in (xp, fp))
    is_past = where(x1 > x0, x > x1, x >= x1)
    share = where(x < x0, 0, where(is_past, 1, (x - x0) / (x1 - x0)))
    # At a point it is that point's value, whatever the neighbour's.
    value = where(share < 1, f0, f1) + masked_multiply(where(share < 1, share, share - 1), f1 - f0)
    return converted(permuted(value, x.axes | value.axes), dtype)
