"""Functions whose positions come from a tensor."""

from __future__ import annotations

import numpy as np

from axgraph.axes import Axes, Axis, AxisLike
from axgraph.errors import called_from
from axgraph.graph import Arange, CheckIndex, Gather, Op
from axgraph.graph.dtypes import FLOAT64, INT32, INT64, is_inexact, promote
from axgraph.graph.matching import axes_error, own_axis
from axgraph.graph.roles import check_flags
from axgraph.ops.conversion import Operand, as_op, constant, converted, numeric_array
from axgraph.ops.elementwise import apply, equal, floor, where
from axgraph.ops.shape import permuted


def as_integers(x: Operand) -> Op:
    """Indices or counts in int32 or int64. Floats are rounded down, and NaN becomes −1."""
    if not isinstance(x, Op):
        x = constant(x, dtype=numeric_array(x).dtype)
    if is_inexact(x.dtype):
        return converted(
            where(apply("isnan", x), -1, floor(x)), INT64 if x.dtype == FLOAT64 else INT32
        )
    return converted(x, promote(x.dtype, INT32))


def checked_indices(what: str, indices: Operand, axis: Axis) -> Op:
    if isinstance(indices, Op) and indices.dtype == np.uint64:  # check them before they can wrap
        return as_integers(CheckIndex(indices, axis, what))
    return CheckIndex(as_integers(indices), axis, what)


def one_axis(what: str, axis: Axis) -> Axis:
    axes = Axes(axis)
    if len(axes) != 1:
        raise axes_error(what, f"{axes} is not one axis", [], "Give exactly one.")
    return axes[0]


def arange(axis: Axis) -> Op:
    """0, 1, … along `axis`, in int32. An axis longer than 2³¹ is refused."""
    return Arange(one_axis("arange", axis), is_users=called_from(__name__) is not None)


def one_hot(x: Operand, axis: Axis) -> Op:
    """Float32 ones at position `x` of the new `axis`, which comes first, and zeros elsewhere.

    An index outside the axis raises `IndexError` when the computation is called.
    """
    axis = one_axis("one_hot", axis)
    indices = checked_indices("one_hot", x, axis)
    if axis in indices.axes:
        problem = f"the indices already have axis {axis.label!r}"
        raise axes_error("one_hot", problem, [as_op(x)], "Give a new axis for the classes.")
    return permuted(equal(Arange(axis), indices), axis + indices.axes)


def take(x: Operand, indices: Operand, axis: AxisLike) -> Op:
    """`x` at the positions `indices` along `axis`, which the indices' axes replace.

    Other axes that both have are matched. An index outside the axis, negative ones included,
    raises `IndexError` when the computation is called.
    """
    x = as_op(x)
    axis = own_axis("take", x, axis)
    indices = checked_indices("take", indices, axis)
    if at := called_from(__name__):
        check_flags("take", [x, indices], at, consumed=[axis])
    return Gather(x, indices, x.axes.index(axis))
