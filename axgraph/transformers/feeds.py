"""From what a user passes for an op to an array of that op's shape and dtype."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from axgraph.errors import IncompatibleAxesError, Location, report
from axgraph.graph import Op, Storage
from axgraph.graph.dtypes import is_complex
from axgraph.support.arrays import by_name, dimension_names, to_numpy


def as_array(value: Any, op: Op, shape: Sequence[int | None]) -> np.ndarray:
    """`value` as numbers, either 0-d or of `shape`, in which None allows any length."""
    if dimension_names(value):
        value = _by_dimension_names(value, op)
    try:
        array = to_numpy(value)
    except (ValueError, TypeError) as error:
        raise ValueError(report(f"the value for {op!r} is not an array", str(error))) from error
    kinds = "biufc" if is_complex(op.dtype) else "biuf"
    if array.dtype.kind not in kinds and array.dtype.name != "bfloat16":
        if array.dtype != object or not all(isinstance(x, Real) for x in array.flat):
            found = repr(value) if array.ndim == 0 else f"an array of {array.dtype}"
            remedy = "Pass a dict as feed_dict=..." if isinstance(value, Mapping) else ""
            problem = f"the value for {op!r} must be real numbers, not {found[:200]}"
            raise ValueError(report(problem, remedy=remedy))
        array = np.array(array.tolist(), np.float64 if op.dtype.kind not in "iu" else None)
    if array.ndim:
        check_shape(array.shape, op, shape)
    return array


def check_shape(found: tuple[int, ...], op: Op, shape: Sequence[int | None]) -> None:
    if len(found) == len(shape) and all(n in (None, m) for m, n in zip(found, shape, strict=True)):
        return
    pairs = zip(op.axes, shape, strict=True)
    axes = ", ".join(f"{axis.label}={'?' if n is None else n}" for axis, n in pairs)
    problem = f"a value of shape {found} does not fit the axes ({axes})"
    fixed = [n for n in shape if n is not None]
    if len(found) == len(shape) and all(fixed.count(n) <= found.count(n) for n in fixed):
        remedy = "It looks transposed: put its dimensions in the order of the axes."
    else:
        remedy = "Give an array with one dimension for each axis, in order, or a single number."
    raise IncompatibleAxesError(report(problem, f"given for {op.describe()}", remedy=remedy))


def conformed(array: np.ndarray, op: Op, shape: tuple[int, ...]) -> np.ndarray:
    """A result of `as_array` as a back end takes it. It is copied only if it must be."""
    if array.dtype != op.dtype:
        if op.dtype.kind in "iu" and array.size:
            _check_whole(array, op)
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(op.dtype, order="C")
    if array.shape != shape:
        return np.full(shape, array, op.dtype)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _by_dimension_names(value: Any, op: Op) -> Any:
    labels = [axis.label for axis in op.axes]
    if set(dimension_names(value)) != set(labels):
        problem = f"the dimensions {value.dims} of a DataArray are not the axes {tuple(labels)}"
        remedy = "Rename its dimensions, or pass its .values to match them by position."
        raise IncompatibleAxesError(report(problem, f"given for {op.describe()}", remedy=remedy))
    stored = op.tensor
    if isinstance(stored, Storage) and not stored.is_placeholder and stored.coordinates is not None:
        for name in labels:
            if coordinates_differ(value, stored.coordinates, name):
                raise coordinates_error(name, "a new value and the initial one", [stored])
    return by_name("feed", value, labels)


def coordinates_differ(first: Any, second: Any, name: str) -> bool:
    """Whether two of xarray's objects number the same positions along `name`, but not alike."""
    if name not in first.coords or name not in second.coords:
        return False
    ours, theirs = first[name].variable, second[name].variable
    return ours.shape == theirs.shape and not ours.equals(theirs)


def coordinates_error(
    name: str, between: str, ops: Sequence[Op], at: Location | None = None
) -> IncompatibleAxesError:
    problem = f"the coordinates of axis {name!r} differ between {between}"
    details = (f"given for {x.describe()}" for x in ops)
    remedy = "Put them in one order with xarray.align, or drop the coordinates."
    return IncompatibleAxesError(report(problem, *details, remedy=remedy, at=at))


def check_coordinates(values: Sequence[Any], ops: Sequence[Op]) -> None:
    """Refuse feeds whose positions along an axis stand for different things."""
    first: dict[tuple[str, int], tuple[Any, Op]] = {}
    for value, op in zip(values, ops, strict=True):
        for name in value.dims if dimension_names(value) else ():
            if name not in value.coords:
                continue
            theirs, other = first.setdefault((str(name), value.sizes[name]), (value, op))
            if theirs is not value and coordinates_differ(value, theirs, name):
                raise coordinates_error(str(name), "two feeds", [other, op])


def _check_whole(array: np.ndarray, op: Op) -> None:
    if np.can_cast(array.dtype, op.dtype):
        return
    with np.errstate(invalid="ignore"):
        misfits = [] if array.dtype.kind in "iu" else list(array[array % 1 != 0][:1])
    limits = np.iinfo(op.dtype)
    if not misfits:
        misfits = [x for x in (array.min(), array.max()) if not limits.min <= int(x) <= limits.max]
    if misfits:
        problem = f"{op.dtype} cannot hold {misfits[0]}"
        remedy = f"Give whole numbers from {limits.min} to {limits.max}, or declare another dtype."
        raise ValueError(report(problem, f"given for {op.describe()}", remedy=remedy))
