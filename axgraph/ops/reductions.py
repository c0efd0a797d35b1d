"""Functions that combine the elements along some axes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from axgraph.axes import Axes, AxesLike, Axis, listed
from axgraph.errors import AxisError, called_from, report, user_location
from axgraph.graph import Arange, Op, Reduce, Size
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import (
    BOOL,
    INT32,
    as_dtype,
    default_float,
    floating,
    is_complex,
    is_float,
    is_inexact,
    promote,
    real_dtype,
    working,
)
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.op import operand
from axgraph.graph.operators import IMPLEMENTATIONS
from axgraph.graph.roles import apparent_role, check_features
from axgraph.ops.complex import squared_magnitude
from axgraph.ops.conversion import (
    Operand,
    as_op,
    constant_beside,
    converted,
    declared,
    filled,
    promoted,
    widened,
)
from axgraph.ops.elementwise import (
    OPERATORS,
    absolute,
    apply,
    is_true,
    masked_multiply,
    sqrt,
    where,
)
from axgraph.ops.shape import broadcast_for, permuted
from axgraph.ops.weighting import still_to_apply

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS_OF_THE_USER = ("axgraph.ops.", OPERATORS)


def either(what: str, over: AxesLike, *older: AxesLike, out_axis: AxesLike = None) -> AxesLike:
    """The axes that were given as `over`, or under one of that argument's longer names.

    `out_axis` is a misspelling that nGraph's programs have. It is ignored, with a warning.
    """
    if out_axis is not None:
        message = f"{what}: out_axis is ignored; did you mean out_axes?"
        warnings.warn_explicit(message, UserWarning, *user_location())
    given = [axes for axes in (over, *older) if axes is not None]
    if len(given) > 1:
        problem = f"{what}: the axes to reduce are given twice"
        raise ValueError(report(problem, remedy="Give over= alone."))
    return given[0] if given else None


def _keeping_by_position(reduction: F) -> F:
    """Refuse axes to keep that are given by position, which most reductions would reduce."""

    @functools.wraps(reduction)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and args[1] is not None and called_from(*_FUNCTIONS_OF_THE_USER):
            args = (args[0], listed(args[1]), *args[2:])
            if args[1] and kwargs.get("over") is None and kwargs.get("reduction_axes") is None:
                problem = f"{reduction.__name__}: axes given by position would be kept, not reduced"
                remedy = "Write over= for the axes to reduce, or out_axes= for those to keep."
                raise AxisError(report(problem, remedy=remedy))
        return reduction(*args, **kwargs)

    return cast(F, checked)


def split_axes(
    what: str,
    x: Op,
    reduction_axes: AxesLike,
    out_axes: AxesLike,
    default: Callable[[Axes], Axes] = Axes.feature_axes,
    alternative: str = "name the axes with over=",
) -> tuple[Axes, Axes]:
    """The axes of `x` to reduce, and those to keep. `alternative` is as in `check_features`."""
    if out_axes is None and reduction_axes is None:
        over = default(x.axes) - CONTEXT.get().members
        if any(map(apparent_role, over)) and called_from(*_FUNCTIONS_OF_THE_USER):
            flags = ("batch", "recurrent") if default is Axes.feature_axes else ("batch",)
            check_features(what, over, flags, alternative)
        return over, x.axes - over
    if out_axes is None:
        over = own_axes(what, x, reduction_axes)
        return over, x.axes - over
    kept = own_axes(what, x, out_axes)
    if reduction_axes is None:
        return x.axes - kept, kept
    over = own_axes(what, x, reduction_axes)
    if not over.is_equal_set(x.axes - kept):
        problem = f"the reduced {over} and the kept {kept} must divide the axes between them"
        raise axes_error(what, problem, [x], "Give only one of the two.")
    return over, kept


def reduced(function: str, x: Op, kept: Axes) -> Op:
    """`x` combined along all its axes but those `kept`, which give the result's order."""
    if len(kept) == len(x.axes):
        return permuted(x, kept)
    if function == "multiply" and is_complex(x.dtype):
        return IMPLEMENTATIONS["complex_prod"](x, kept)
    return Reduce(function, x, kept)


def accumulating(x: Op) -> Op:
    """`x` in a dtype that its sums are unlikely to overflow."""
    return x if is_float(x.dtype) or x.dtype.itemsize >= 4 else converted(x, INT32)


def _reduction(
    what: str,
    x: Operand,
    reduction_axes: AxesLike,
    out_axes: AxesLike,
    dtype: DTypeLike | None,
) -> Op:
    x = operand(as_op(x))
    _, kept = split_axes(what, x, reduction_axes, out_axes)
    x = accumulating(x) if what in ("sum", "prod") else x
    wanted = as_dtype(dtype, x.dtype)
    x = converted(x, promote(x.dtype, wanted))
    total = reduced(_FUNCTIONS[what], x, kept)
    return total if dtype is None else declared(total, wanted)


_FUNCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def sum(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    dtype: DTypeLike | None = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """Add up along the axes `over`, or along all but `out_axes`, which also order the result.

    With neither, the batch and recurrent axes are kept and the others reduced. `reduction_axes` is
    another name for `over`. Bools and integers narrower than 32 bits give int32.
    """
    over = either("sum", over, reduction_axes, out_axis=out_axis)
    return _reduction("sum", x, over, out_axes, dtype)


def prod(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    dtype: DTypeLike | None = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The product. Axes and dtype are as for `sum`."""
    over = either("prod", over, reduction_axes, out_axis=out_axis)
    return _reduction("prod", x, over, out_axes, dtype)


def max(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    dtype: DTypeLike | None = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The largest element, or NaN if there is one. Ties share the gradient. Axes as for `sum`."""
    over = either("max", over, reduction_axes, out_axis=out_axis)
    return _reduction("max", x, over, out_axes, dtype)


def min(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    dtype: DTypeLike | None = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The smallest element, or NaN if there is one. Ties share the gradient. Axes as for `sum`."""
    over = either("min", over, reduction_axes, out_axis=out_axis)
    return _reduction("min", x, over, out_axes, dtype)


def _size_dtype(x: Op) -> np.dtype:
    return real_dtype(floating(x.dtype))


def _mean(x: Op, over: Axes, kept: Axes) -> Op:
    total = reduced("add", x, kept)
    return total / Size(over, real_dtype(x.dtype)) if over else total


def mean(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    weights: Operand | None = None,
    out_axis: AxesLike = None,
) -> Op:
    """The average, as a float. Axes are as for `sum`.

    With `weights`, on some of the axes of `x`, it is Σ weights·x / Σ weights, and an element whose
    weight is 0 may hold anything. If `x` is a `cross_entropy` with class weights, and `weights` are
    made from those, they count once: that is PyTorch's mean.
    """
    x = operand(as_op(x))
    over = either("mean", over, reduction_axes, out_axis=out_axis)
    over, kept = split_axes("mean", x, over, out_axes)
    if weights is None:
        return converted(_mean(widened(x), over, kept), floating(x.dtype))
    if not isinstance(weights, Op):
        others = [x, filled(0, x.dtype, over)]
        weights = constant_beside("mean", weights, real_dtype(widened(x).dtype), others)
    if extra := weights.axes - x.axes:
        problem = f"the weights have axes {extra} that x lacks"
        raise axes_error("mean", problem, [x, weights], "Reduce or rename them.")
    dtype = floating(x.dtype)
    wide = operand(promoted(weights, real_dtype(working(dtype))))
    total = reduced("add", masked_multiply(still_to_apply(wide, x), widened(x)), kept)
    spread = broadcast_for("mean", wide, wide.axes | over)
    return converted(permuted(total / reduced("add", spread, wide.axes - over), kept), dtype)


@_keeping_by_position
def variance(
    x: Operand,
    out_axes: AxesLike = None,
    reduction_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The mean squared distance from the mean. Axes as for `sum`, but `out_axes` comes first."""
    x = operand(as_op(x))
    over = either("variance", over, reduction_axes, out_axis=out_axis)
    over, kept = split_axes("variance", x, over, out_axes)
    wide = widened(x)
    squares = squared_magnitude(wide - _mean(wide, over, kept))
    return converted(_mean(squares, over, kept), _size_dtype(x))


def std(
    x: Operand, *, over: AxesLike = None, out_axes: AxesLike = None, reduction_axes: AxesLike = None
) -> Op:
    """The square root of `variance`. Axes are as for `sum`."""
    x = as_op(x)
    _, kept = split_axes("std", x, either("std", over, reduction_axes), out_axes)
    return converted(sqrt(variance(widened(x), out_axes=kept)), _size_dtype(x))


def _truth(what: str, x: Operand, over: AxesLike, out_axes: AxesLike) -> Op:
    x = operand(as_op(x))
    _, kept = split_axes(what, x, over, out_axes)
    truth = reduced("maximum" if what == "any" else "minimum", is_true(x), kept)
    return truth if x.dtype == BOOL else converted(truth, default_float())


def any_of(x: Operand, over: AxesLike = None, out_axes: AxesLike = None) -> Op:
    """1 where some element is not 0, else 0: in float32, unless `x` is bool. Axes as for `sum`."""
    return _truth("any", x, over, out_axes)


def all_of(x: Operand, over: AxesLike = None, out_axes: AxesLike = None) -> Op:
    """1 where no element is 0, else 0. See `any`."""
    return _truth("all", x, over, out_axes)


def _norm(
    what: str, x: Operand, of: Callable[[Op], Op], reduction_axes: AxesLike, out_axes: AxesLike
) -> Op:
    x = as_op(x)
    _, kept = split_axes(what, x, reduction_axes, out_axes, Axes.sample_axes)
    if not is_inexact(x.dtype):
        return reduced("add", of(accumulating(x)), kept)
    return converted(reduced("add", of(widened(x)), kept), real_dtype(x.dtype))


@_keeping_by_position
def squared_L2(
    x: Operand,
    out_axes: AxesLike = None,
    reduction_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The sum of squares; by default along every axis but the batch axis."""
    over = either("squared_L2", over, reduction_axes, out_axis=out_axis)
    return _norm("squared_L2", x, squared_magnitude, over, out_axes)


@_keeping_by_position
def L1_norm(
    x: Operand,
    out_axes: AxesLike = None,
    reduction_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The sum of magnitudes; by default along every axis but the batch axis."""
    over = either("L1_norm", over, reduction_axes, out_axis=out_axis)
    return _norm("L1_norm", x, absolute, over, out_axes)


def L2_norm(
    x: Operand,
    eps: float = 1e-8,
    out_axes: AxesLike = None,
    reduction_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The square root of `eps` plus `squared_L2`."""
    x = as_op(x)
    over = either("L2_norm", over, reduction_axes, out_axis=out_axis)
    squares = _norm("L2_norm", widened(x), squared_magnitude, over, out_axes)
    return converted(sqrt(squares + eps), _size_dtype(x))


def tensor_size(
    x: Operand,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    *,
    over: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """A float32 scalar: the product of these axes' lengths; by default all but the batch axis's."""
    over = either("tensor_size", over, reduction_axes, out_axis=out_axis)
    over, _ = split_axes("tensor_size", as_op(x), over, out_axes, Axes.sample_axes)
    return Size(over, default_float())


def batch_size(x: Operand) -> Op:
    """A float32 scalar: the length of `x`'s batch axis, or 1 if it has none."""
    _, kept = split_axes("batch_size", as_op(x), None, None, Axes.sample_axes, alternative="")
    return Size(kept - CONTEXT.get().members, default_float())


def hits(x: Op, extreme: Op) -> Op:
    """Bool: where `x` attains its maximum or minimum `extreme`. A NaN always does."""
    same = apply("equal", extreme, x)
    return apply("or", same, apply("isnan", x)) if is_float(x.dtype) else same


def row_major_position(axes: Axes) -> Op:
    """The int32 number of each position of `axes`, counting with the last axis fastest."""
    position: Op = Arange(axes[0])
    for axis in axes[1:]:
        position = position * Size(Axes(axis), INT32) + Arange(axis)
    return position


def _first_extreme(
    what: str, x: Operand, dtype: Any, reduction_axes: AxesLike, out_axes: AxesLike
) -> Op:
    x = operand(as_op(x))
    if isinstance(dtype, Axis) or (isinstance(dtype, str) and dtype in x.axes):
        reduction_axes, dtype = either(what, reduction_axes, dtype), None
    dtype = as_dtype(dtype, INT32)
    over, kept = split_axes(what, x, reduction_axes, out_axes)
    if over.size == 0:
        raise axes_error(what, f"there are no elements along {over}", [x], "Reduce other axes.")
    extreme = reduced(_FUNCTIONS[what.removeprefix("arg")], x, kept)
    position = row_major_position(over) if over else 0
    first = reduced("minimum", where(hits(x, extreme), position, Size(over, INT32, dtype)), kept)
    return converted(first, dtype)


def argmax(
    x: Operand,
    dtype: DTypeLike | Axis | None = None,
    *,
    over: AxesLike = None,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The position, in int32, of the first largest element or NaN. Axes are as for `sum`.

    Several reduced axes are counted through in row-major order. In `argmax(x, "F")`, an axis of `x`
    or its name means `over`; anything else is the result's dtype. More positions than that dtype or
    int32 can number are refused.
    """
    over = either("argmax", over, reduction_axes, out_axis=out_axis)
    return _first_extreme("argmax", x, dtype, over, out_axes)


def argmin(
    x: Operand,
    dtype: DTypeLike | Axis | None = None,
    *,
    over: AxesLike = None,
    reduction_axes: AxesLike = None,
    out_axes: AxesLike = None,
    out_axis: AxesLike = None,
) -> Op:
    """The position, in int32, of the first smallest element or NaN. See `argmax`."""
    over = either("argmin", over, reduction_axes, out_axis=out_axis)
    return _first_extreme("argmin", x, dtype, over, out_axes)
