"""From numbers and arrays to ops, and from one dtype to another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from axgraph.axes import NO_AXES, Axes, AxesLike, Axis
from axgraph.errors import IncompatibleAxesError, report
from axgraph.graph import Broadcast, Constant, Map, Op, Random
from axgraph.graph.dtypes import (
    BOOL,
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    as_dtype,
    complex_dtype,
    default_float,
    is_complex,
    is_float,
    is_inexact,
    is_single,
    promote,
    real_dtype,
    working,
)
from axgraph.graph.floats import NEEDS_FLOATS
from axgraph.graph.matching import axes_error
from axgraph.ir import functions
from axgraph.ops.precision import in_float64
from axgraph.support.arrays import by_name, coordinates_of, dimension_names, to_numpy

Operand: TypeAlias = Op | ArrayLike
"""An op, or a number or array that becomes a constant."""


def numeric_array(data: Any) -> np.ndarray:
    """`data` as an array of numbers, in the dtype that NumPy finds for it."""
    if isinstance(data, int) and abs(data) >= 2**64:  # NumPy would keep it as an object
        data = float(data)
    reasons = []
    try:
        array = None if isinstance(data, Op) else to_numpy(data)
    except (TypeError, ValueError) as error:
        array, reasons = None, [str(error)]
    if array is None or (array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16"):
        problem = f"expected numbers or an array of them, not {repr(data)[:200]}"
        raise ValueError(report(problem, *reasons))
    return array


def arranged_for(what: str, data: Any, axes: Axes) -> Any:
    """`data`, with a `DataArray`'s dimensions in the order of `axes`, and 1 for those it lacks."""
    return by_name(what, data, _labels(axes)) if _goes_by_name(what, data, axes) else data


def _goes_by_name(what: str, data: Any, axes: Iterable[Axis]) -> bool:
    """Whether `data` has names for its dimensions. If `axes` has none of them, it is refused."""
    names, labels = dimension_names(data), _labels(axes)
    if names and labels and set(names).isdisjoint(labels):
        problem = f"{what}: a DataArray on {names} has none of the axes {labels}"
        remedy = "Rename its dimensions, or pass its .values if they are to go by position."
        raise IncompatibleAxesError(report(problem, remedy=remedy))
    return bool(names)


def _labels(axes: Iterable[Axis]) -> tuple[str, ...]:
    return tuple(axis.label for axis in axes)


def _own_axes(data: Any, known: Iterable[Axis] = ()) -> Axes:
    """A `DataArray`'s dimensions as axes, which are those among the `known` that have the names."""
    by_label = {axis.label: axis for axis in known}
    pairs = zip(dimension_names(data), data.shape, strict=True)
    return Axes([by_label.get(name) or Axis(n, name) for name, n in pairs])


def frozen_copy(data: Any, dtype: np.dtype) -> np.ndarray:
    """A read-only copy of `data` in `dtype`. An integer that does not fit is refused.

    So is a finite number that overflows a 16-bit float.
    """
    array = numeric_array(data)
    if is_complex(array.dtype) and not is_complex(dtype):
        remedy = "Give dtype=np.complex64 or np.complex128, or take the real part."
        raise ValueError(report(f"{dtype} holds only real numbers", remedy=remedy))
    if array.dtype.kind in "iu" and dtype.kind in "iu" and not _fits(array, dtype):
        problem = f"{dtype} cannot hold {data if array.ndim == 0 else 'these integers'}"
        raise ValueError(report(problem, remedy="Use a wider dtype."))
    with np.errstate(all="ignore"):
        copy = np.asarray(functions.cast(array, dtype), order="C")
    if dtype.itemsize == 2 and is_float(dtype):
        _check_range(array, copy)
    copy.flags.writeable = False
    return copy


def _check_range(given: np.ndarray, rounded: np.ndarray) -> None:
    lost = given[np.isinf(rounded) & np.isfinite(given)]
    if lost.size:
        problem = f"{float(lost[0]):g} overflows {rounded.dtype}, and would become an infinity"
        remedy = "Use a smaller number, or cast to float32; mask with ng.where(mask, x, -np.inf)."
        raise ValueError(report(problem, remedy=remedy))


def _known(data: Any, axes: Axes, dtype: np.dtype | None) -> Constant:
    """A constant of `data`, which is weak if there is no `dtype`."""
    if dtype is not None:
        return Constant(frozen_copy(data, dtype), axes)
    array = numeric_array(data)
    value = frozen_copy(array, COMPLEX64 if is_complex(array.dtype) else FLOAT32)
    is_exact = array.ndim and (np.can_cast(array.dtype, value.dtype) or (value == array).all())
    return Constant(value, axes, value if is_exact else array.copy())


def with_coordinates(made: Constant, data: Any) -> Constant:
    """`made`, which was just made of `data`, with the coordinates of that."""
    made.coordinates = coordinates_of(data)
    return made


def _fits(integers: np.ndarray, dtype: np.dtype) -> bool:
    limits = np.iinfo(dtype)
    return not integers.size or limits.min <= int(integers.min()) <= integers.max() <= limits.max


def fits_axes(shape: Sequence[int], axes: Axes) -> bool:
    """Whether an array of `shape` could be a tensor on `axes`, whose lengths may be unset."""
    lengths = axes.lengths
    return len(shape) == len(axes) and all(
        n in (None, m) for m, n in zip(shape, lengths, strict=True)
    )


def constant(
    const: ArrayLike,
    axes: AxesLike = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Op:
    """A tensor of fixed data, which is copied. By default it is float32, or complex64.

    A scalar fills `axes`, an array must have their shape, and a `DataArray` is matched by name.
    Without `axes`, an array gets new, unnamed ones. Without `dtype`, the data keeps all its digits
    for any float64 tensor that it meets.
    """
    declared_dtype = None if dtype is None and default_float() == FLOAT32 else as_dtype(dtype)
    if dtype is None and declared_dtype is not None and _is_complex_data(const):
        declared_dtype = complex_dtype(declared_dtype)
    axes = None if axes is None else Axes(axes)
    if axes is not None and _goes_by_name("constant", const, axes):
        data, own = by_name("constant", const, _labels(axes)), axes & dimension_names(const)
        data = data.reshape([n for n, axis in zip(data.shape, axes, strict=True) if axis in own])
        partial = with_coordinates(_fitted(data, own, declared_dtype), const)
        return (partial if own == axes else Broadcast(partial, axes)).labelled(name, metadata)
    data = numeric_array(const)
    if axes is None:
        axes = _own_axes(const) if dimension_names(const) else Axes(map(Axis, data.shape))
    return with_coordinates(_fitted(data, axes, declared_dtype), const).labelled(name, metadata)


def _is_complex_data(data: Any) -> bool:
    return not isinstance(data, float | int) and is_complex(numeric_array(data).dtype)


def _fitted(data: np.ndarray, axes: Axes, dtype: np.dtype | None) -> Constant:
    if data.ndim and not fits_axes(data.shape, axes):
        problem = f"constant: an array of shape {data.shape} does not fit the axes {axes}"
        raise IncompatibleAxesError(report(problem, remedy="Give one axis for each dimension."))
    return _known(data, axes, dtype)


def filled(value: float, dtype: np.dtype, axes: Axes = NO_AXES) -> Op:
    """`constant` for a number that is known to suit `dtype`."""
    return Constant(np.array(value, dtype), axes)


def as_op(x: Operand) -> Op:
    """`x` if it is an op, and otherwise a float32 constant of it."""
    return x if isinstance(x, Op) else constant(x)


def as_argument(x: Operand) -> Op:
    """`as_op` for what a function is traced on. It takes `np.float64(0)` at its word."""
    return constant(x, dtype=x.dtype) if isinstance(x, np.float64 | np.complex128) else as_op(x)


def as_ops(xs: Iterable[Operand]) -> tuple[Op, ...]:
    """`as_op` for each of `xs`."""
    if not isinstance(xs, Iterable):
        raise ValueError(report(f"expected a list of tensors, not {xs!r}"))
    return tuple(as_op(x) for x in xs)


def cast(x: Operand, dtype: DTypeLike, *, stochastic: bool = False) -> Op:
    """`x` as `dtype`. Into an integer, a float truncates and saturates, and NaN gives 0.

    With `stochastic`, a value that `dtype` lacks goes to one of its two neighbours there, with
    chances that make the result right on average. The transformer's generator draws at each call.
    """
    target = as_dtype(dtype)
    if not stochastic:
        return declared(x, target) if isinstance(x, Op) else constant(x, dtype=target)
    x = x if isinstance(x, Op) else constant(x, dtype=np.float64)
    if not _has_to_round(x.dtype, target):
        return converted(x, target)
    wide = working(x.dtype) if is_float(x.dtype) else np.dtype(np.float64)
    draws = Random("uniform", x.axes, wide).labelled(None, {NEEDS_FLOATS: True})
    return Map("stochastic_cast", (converted(x, wide), draws), target)


def _has_to_round(source: np.dtype, target: np.dtype) -> bool:
    if BOOL in (source, target) or source == target or is_complex(promote(source, target)):
        return False
    if not is_float(target):
        return is_float(source)
    return target.itemsize <= min(source.itemsize, 4)


def converted(x: Op, dtype: np.dtype) -> Op:
    """`cast` for an op and a dtype that need no checking."""
    if x.dtype == dtype:
        return x
    if is_complex(x.dtype) == is_complex(dtype):
        return Map("cast", (x,), dtype)
    if is_complex(dtype):
        part = real_dtype(dtype)
        zero = _known(0, NO_AXES, None if part == FLOAT32 else part)
        made = Map("complex", (converted(x, part), zero), dtype)
        made.kind = "to_complex"  # a product need not multiply by its zeros
        return made
    if dtype == BOOL:
        parts = (Map(name, (x,), real_dtype(x.dtype)) for name in ("real", "imag"))
        return Map("or", [converted(part, BOOL) for part in parts], BOOL)
    problem = f"a {x.dtype} tensor would lose its imaginary part as {dtype}"
    raise TypeError(report(problem, x.describe(), remedy="Take ng.real or ng.abs of it."))


def declared(x: Op, dtype: np.dtype) -> Op:
    """`x` in a dtype that the user named, to which it is then rounded for good."""
    # A product ignores the imaginary part of `to_complex`, so the user must not get hold of one.
    if x.dtype == dtype and not x.is_weak and x.kind != "to_complex":
        return x
    if is_complex(x.dtype) != is_complex(dtype):
        return declared(converted(x, dtype), dtype)
    result = Map("cast", (x,), dtype)
    result.is_weak = False
    return result


def promoted(x: Op, dtype: np.dtype) -> Op:
    """`x` in the dtype of a tensor that it meets."""
    if x.dtype == dtype:
        return x
    return converted(in_float64(x) if x.is_weak and real_dtype(dtype) == FLOAT64 else x, dtype)


def widened(x: Operand) -> Op:
    """`x` in the float dtype in which composed ops compute."""
    x = as_op(x)
    return converted(x, working(x.dtype))


def common_dtype(operands: Sequence[Operand], widen: bool = False) -> np.dtype:
    """The dtype in which `operands` are combined. Numbers and arrays follow the ops among them.

    With `widen`, an integer too large for those ops' dtype makes it int64.
    """
    dtypes = [x.dtype for x in operands if isinstance(x, Op)]
    dtype = reduce(promote, dtypes) if dtypes else default_float()
    if len(dtypes) < len(operands) and any(
        _is_complex_data(x) for x in operands if not isinstance(x, Op)
    ):
        return complex_dtype(dtype)
    if is_inexact(dtype):
        return dtype
    for array in (numeric_array(x) for x in operands if not isinstance(x, Op)):
        if is_float(array.dtype):
            return default_float()
        if array.dtype != BOOL:
            dtype = INT32 if dtype == BOOL else dtype
            dtype = INT64 if widen and not _fits(array, dtype) else dtype
    return dtype


def operands_in(what: str, dtype: np.dtype, operands: Sequence[Operand]) -> list[Op]:
    """Each operand as an op of `dtype`."""
    ops = [x for x in operands if isinstance(x, Op)]
    meets_float64 = not is_single(dtype) and any(real_dtype(x.dtype) == FLOAT64 for x in ops)
    convert = promoted if meets_float64 else converted
    return [
        convert(x, dtype) if isinstance(x, Op) else constant_beside(what, x, dtype, ops)
        for x in operands
    ]


def constant_beside(what: str, data: Any, dtype: np.dtype, others: Sequence[Op]) -> Op:
    """A constant for a raw operand. An array takes the axes of an op that has its shape."""
    if is_complex(dtype) and not _is_complex_data(data):
        return converted(constant_beside(what, data, real_dtype(dtype), others), dtype)
    is_weak = dtype == COMPLEX64 or (dtype == FLOAT32 and not _is_complex_data(data))
    declared_dtype = None if is_weak else dtype
    if isinstance(data, float | int) or not (array := numeric_array(data)).ndim:
        number = _known(data, NO_AXES, declared_dtype)
        number.is_literal = True
        return number
    theirs = [axis for other in others for axis in other.axes]
    if _goes_by_name(what, data, theirs):
        return with_coordinates(_known(array, _own_axes(data, theirs), declared_dtype), data)
    for other in others:
        if fits_axes(array.shape, other.axes):
            return _known(array, other.axes, declared_dtype)
    problem = f"an array of shape {array.shape} has no axes, and no operand has that shape"
    raise axes_error(what, problem, others, "Give it axes with ng.constant(array, axes).")
