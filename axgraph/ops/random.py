"""Random tensors, drawn from the transformer's generator."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axgraph.axes import Axes, AxesLike
from axgraph.errors import AxisError, called_from, report
from axgraph.graph import Op, Random
from axgraph.graph.dtypes import FLOAT64, as_dtype, is_float, largest_whole, working
from axgraph.graph.roles import check_flags
from axgraph.ops.conversion import (
    Operand,
    as_op,
    constant_beside,
    converted,
    filled,
    numeric_array,
    promoted,
)
from axgraph.ops.elementwise import absolute, apply, maximum, minimum, subtract, where
from axgraph.ops.shape import permuted
from axgraph.support.arrays import dimension_names


def _draw(kind: str, axes: Axes, shift: Operand, scale: Operand, dtype: np.dtype) -> Op:
    """The draws before they are rounded to `dtype`."""
    if not is_float(dtype):
        raise ValueError(report(f"{kind}: draws are floats, not {dtype}", remedy="Cast them."))
    if at := called_from(__name__):
        check_flags(kind, [x for x in (shift, scale) if isinstance(x, Op)], at, axes)
    draws: Op = Random(kind, axes, working(dtype))
    if isinstance(scale, Op) or np.any(numeric_array(scale) != 1):
        draws = draws * scale
    if isinstance(shift, Op) or np.any(numeric_array(shift)):
        draws = draws + shift
    if (shared := draws.axes - axes) and at:
        problem = f"{kind}: a parameter has the axes {shared}, but the draw is on {axes}"
        remedy = "List those axes among the draw's. To share noise, scale a standard draw."
        detail = "so all their positions would get the same noise"
        raise AxisError(report(problem, detail, remedy=remedy))
    return permuted(draws, axes | draws.axes)


def rounded_within(draws: Op, low: Op, high: Op, dtype: np.dtype) -> Op:
    """`draws` in `dtype`, at least `low` and below `high`, where rounding might take them outside.

    The ends have the draws' dtype. Nothing is clipped unless they span a finite, positive width.
    """
    least, most = (converted(converted(end, dtype), draws.dtype) for end in (low, high))
    is_range = apply("less", low, high) & apply("less", most - least, math.inf)
    least = where(apply("less", least, low), -_next_below(-least, dtype), least)
    below = _next_below(most, dtype)
    is_the_only_one = apply("less", below, low) & apply("less", most, high)
    clipped = minimum(maximum(draws, least), where(is_the_only_one, most, below))
    return converted(permuted(where(is_range, clipped, draws), draws.axes), dtype)


def _next_below(x: Op, dtype: np.dtype) -> Op:
    """The next number of `dtype` below `x`, which is one: a little over half a step, rounded."""
    epsilon = 2 / largest_whole(dtype)
    # Kernels flush subnormal numbers to zero, but float16's are normal ones in float32.
    smallest = 2.0**-24 if dtype == np.float16 else float(np.finfo(working(dtype)).tiny)
    step = maximum(absolute(x) * (epsilon / 2 * (1 + epsilon)), smallest)
    return converted(converted(x - step, dtype), x.dtype)


def _axes_of(x: Any) -> Axes:
    return as_op(x).axes if isinstance(x, Op) or dimension_names(x) else Axes(x)


def uniform(
    x: Op | AxesLike, low: Operand = 0.0, high: Operand = 1.0, *, dtype: DTypeLike | None = None
) -> Op:
    """Draws spread evenly from `low` to below `high`, on the axes `x`, or on those of the op `x`.

    Each call draws afresh, and everything that uses the op in that call sees the same draws.
    """
    axes, dtype = _axes_of(x), as_dtype(dtype)
    like = [filled(0, FLOAT64, axes)]
    low, high = (
        constant_beside("uniform", end, working(dtype), like) if dimension_names(end) else end
        for end in (low, high)
    )
    symbolic = isinstance(low, Op) or isinstance(high, Op)
    width = subtract(high, low) if symbolic else numeric_array(high) - numeric_array(low)
    draws = _draw("uniform", axes, low, width, dtype)
    if isinstance(draws, Random) and draws.dtype == dtype:  # from 0 to 1, with nothing rounded
        return draws
    low, high = (
        promoted(end, draws.dtype)
        if isinstance(end, Op)
        else constant_beside("uniform", end, draws.dtype, [draws])
        for end in (low, high)
    )
    return rounded_within(draws, low, high, dtype)


def normal(
    x: Op | AxesLike, loc: Operand = 0.0, scale: Operand = 1.0, *, dtype: DTypeLike | None = None
) -> Op:
    """Gaussian draws with mean `loc` and standard deviation `scale`. See `uniform`."""
    dtype = as_dtype(dtype)
    return converted(_draw("normal", _axes_of(x), loc, scale, dtype), dtype)
