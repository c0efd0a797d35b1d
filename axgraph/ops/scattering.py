"""Functions that send elements to positions which a tensor gives."""

from __future__ import annotations

from axgraph.axes import AxesLike, Axis, AxisLike
from axgraph.errors import called_from, report
from axgraph.graph import Gather, Op, Reshape, Scatter, StopGradient, Update
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import INT32, floating
from axgraph.graph.matching import axes_error, own_axes, own_axis
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.ir.functions import identity_of
from axgraph.ops.conversion import (
    Operand,
    as_op,
    constant_beside,
    converted,
    filled,
    numeric_array,
    promoted,
    widened,
)
from axgraph.ops.elementwise import exp, lowest, maximum, where
from axgraph.ops.indexing import checked_indices, one_axis
from axgraph.ops.reductions import accumulating
from axgraph.ops.shape import broadcast_for, permuted


class _Segments:
    """Values, and the position along `into` that each is sent to."""

    def __init__(
        self, what: str, values: Operand, indices: Operand, into: Axis, over: AxesLike
    ) -> None:
        values, self.into = operand(as_op(values)), one_axis(what, into)
        if not isinstance(indices, Op) and numeric_array(indices).ndim:
            leading = filled(0, INT32, values.axes[: numeric_array(indices).ndim])
            indices = constant_beside(what, indices, numeric_array(indices).dtype, [leading])
        indices = checked_indices(what, indices, self.into)
        if at := called_from(__name__):
            check_flags(what, [values, indices], at)
        over = (
            indices.axes - CONTEXT.get().members if over is None else own_axes(what, indices, over)
        )
        self.joint = values.axes | indices.axes
        if self.into in self.joint - over:
            problem = f"the axis {self.into.label!r} is there already"
            raise axes_error(what, problem, [values, indices], "Give a new axis to scatter into.")
        self.dim = min((self.joint.index(axis) for axis in over), default=0)
        rest = self.joint - over
        self.axes = rest[: self.dim] + self.into + rest[self.dim :]
        self.indices = indices
        self.gathered = Gather(filled(0, INT32, self.axes), indices, self.dim).axes
        self.values = broadcast_for(what, values, self.gathered)

    def total(self, values: Op) -> Op:
        return Scatter(permuted(values, self.gathered), self.indices, self.dim, self.axes)

    def counts(self) -> Op:
        axes = (self.axes & self.indices.axes) | self.into
        ones = filled(
            1, INT32, Gather(filled(0, INT32, axes), self.indices, axes.index(self.into)).axes
        )
        return Scatter(ones, self.indices, axes.index(self.into), axes)

    def extreme(self, function: str, values: Op, start: float) -> Op:
        start_op = filled(start, values.dtype, self.axes)
        return Update(function, start_op, values, self.indices, self.dim)

    def back(self, x: Op) -> Op:
        """For each value, the element of `x` at its position."""
        return Gather(x, self.indices, self.dim)


def scatter(
    values: Operand, indices: Operand, into: Axis, combine: str = "add", *, over: AxesLike = None
) -> Op:
    """`values` sent to the positions `indices` of the new axis `into`: the reverse of `take`.

    `into` takes the place of the indices' axes, or of those in `over`. Values that meet are
    combined by "add", "mean", "max" or "min", and a position that gets none holds 0. Tied extremes
    share the gradient. An index outside the axis raises `IndexError`.
    """
    if combine not in ("add", "mean", "max", "min"):
        remedy = 'Give "add", "mean", "max" or "min".'
        raise ValueError(report(f"scatter: cannot combine by {combine!r}", remedy=remedy))
    segments = _Segments("scatter", values, indices, into, over)
    values = segments.values
    if combine == "add":
        return segments.total(accumulating(values))
    if combine == "mean":
        means = segments.total(widened(values)) / maximum(segments.counts(), 1)
        return converted(permuted(means, segments.axes), floating(values.dtype))
    function = f"{combine}imum"
    extremes = segments.extreme(function, values, identity_of(function, values.dtype))
    return permuted(where(segments.counts(), extremes, False), segments.axes)


def segment_softmax(values: Operand, indices: Operand, into: Axis, *, over: AxesLike = None) -> Op:
    """The `softmax` within each group of values that `scatter` would send to one position."""
    segments = _Segments("segment_softmax", values, indices, into, over)
    wide = widened(segments.values)
    peaks = segments.extreme("maximum", StopGradient(wide), lowest(wide.dtype))
    exponentials = exp(wide - segments.back(peaks))
    totals = segments.total(exponentials)
    shares = exponentials / segments.back(where(totals, totals, 1))
    return converted(permuted(shares, segments.joint), floating(segments.values.dtype))


def put(x: Operand, indices: Operand, axis: AxisLike, values: Operand) -> Op:
    """`x`, with `values` in place of the elements that `take(x, indices, axis)` gives.

    Of repeated indices, the last wins. If the result is only assigned back to `x`, or is a loop's
    next state, just those elements are written. An index outside the axis raises `IndexError`.
    """
    x = operand(as_op(x))
    axis = own_axis("put", x, axis)
    if not isinstance(values, Op):
        indices = checked_indices("put", indices, axis)
        values = constant_beside(
            "put", values, x.dtype, [Gather(x, indices, x.axes.index(axis)), indices]
        )
    else:
        if not isinstance(indices, Op) and numeric_array(indices).ndim:
            own = filled(0, INT32, values.axes - (x.axes - axis))
            dtype = numeric_array(indices).dtype
            indices = constant_beside("put", indices, dtype, [own]) if own.axes else indices
        indices = checked_indices("put", indices, axis)
    if at := called_from(__name__):
        check_flags("put", [x, indices, values], at)
    return updated("replace", x, indices, axis, promoted(values, x.dtype))


def updated(function: str, x: Op, indices: Op, axis: Axis, values: Op) -> Op:
    """`graph.Update`, for checked indices on any number of axes of their own."""
    dim, rest = x.axes.index(axis), x.axes - axis
    own = indices.axes - rest
    values = broadcast_for("put", values, Gather(x, indices, dim).axes)
    if len(own) > 1:
        flat, shared = own.flatten(), indices.axes - own
        indices = Reshape(permuted(indices, shared + own), shared + flat)
        values = Reshape(values, rest[:dim] + flat + rest[dim:])
    return Update(function, x, values, indices, dim)
