"""Tensors that are fed or stored, the ops that write to them, and the order of those writes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from axgraph.axes import Axes, AxesLike
from axgraph.errors import AxisError, IncompatibleAxesError, called_from, report
from axgraph.graph import (
    Assign,
    Broadcast,
    ComputationOp,
    Constant,
    DoAll,
    Op,
    Sequential,
    Storage,
)
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import FLOAT64, as_dtype
from axgraph.graph.effects import viewed
from axgraph.graph.matching import axes_error
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.lengths import Length
from axgraph.ops.conversion import (
    Operand,
    arranged_for,
    as_op,
    as_ops,
    fits_axes,
    frozen_copy,
    promoted,
    with_coordinates,
)
from axgraph.ops.shape import broadcast_for
from axgraph.ops.slicing import tensor_slice
from axgraph.support.arrays import coordinates_of

EXAMPLES: WeakValueDictionary[Length, Storage] = WeakValueDictionary()
"""For a length, the latest placeholder whose example gives it."""

CHANGED: WeakSet[Op] = WeakSet()
"""The storage to which some transformer may have given another value than its initial one."""


class _Start:
    """Keeps an initialiser with its storage. Not all can be pickled, so a copy goes without."""

    def __init__(self, initializer: Any = None) -> None:
        self.initializer = initializer

    def __reduce__(self) -> tuple[Any, ...]:
        return _Start, ()


def start_of(storage: Storage) -> Any:
    """The initialiser that `storage` was made with, or else its initial value."""
    initializer = vars(storage).get("start", _Start()).initializer
    return storage.initial_value if initializer is None else initializer


def _storage(kind: str, axes: AxesLike, dtype: DTypeLike | None, initial_value: Any) -> Storage:
    axes, dtype, ensembles = Axes(axes), as_dtype(dtype), CONTEXT.get().ensembles
    first = _initial_data(kind, axes, initial_value)
    storage = Storage(kind, axes, dtype, initial_array(kind, axes, dtype, first))
    storage.coordinates = _initial_coordinates(first)
    if callable(initial_value):
        vars(storage)["start"] = _Start(initial_value)
    if ensembles and ensembles.axes and kind != "placeholder":
        require_single(storage, ensembles.axes)
        value, lengths = storage.initial_value, ensembles.axes.lengths
        if callable(initial_value):
            others = [
                initial_array(kind, axes, dtype, initial_value)
                for _ in range(math.prod(lengths) - 1)
            ]
            draws = [np.broadcast_to(draw, axes.lengths) for draw in (value, *others)]  # type: ignore[arg-type]
            value = frozen_copy(np.reshape(draws, lengths + axes.lengths), dtype)
        whole = ensembles.storage[storage] = Storage(kind, ensembles.axes + axes, dtype, value)
        whole.member, whole.metadata = storage, storage.metadata
        whole.coordinates = storage.coordinates
    return storage


def require_single(op: Op, members: Axes) -> None:
    """A layer's call is built for one member of an ensemble."""
    if found := op.axes & members:
        problem = f"a layer meets the members' axis {found[0].label!r} in {op!r}"
        remedy = "Pass what has that axis as an argument, or apply it outside the layer."
        raise AxisError(report(problem, remedy=remedy))


def _initial_data(kind: str, axes: Axes, value: Any) -> Any:
    """`value`, or what it gives if it is an initialiser."""
    if not callable(value):
        return value
    if unset := [axis for axis in axes if axis.length is None]:
        problem = f"{kind}: axis {unset[0].label!r} has no length to give the initialiser"
        raise IncompatibleAxesError(report(problem, remedy="Set its length first."))
    return value(axes)


def _initial_coordinates(value: Any) -> Any:
    while isinstance(value, Broadcast):
        value = value.args[0]
    return value.coordinates if isinstance(value, Constant) else coordinates_of(value)


def initial_array(kind: str, axes: Axes, dtype: np.dtype, value: Any) -> np.ndarray | None:
    value = _initial_data(kind, axes, value)
    if isinstance(value, Op):
        value = _constant_data(kind, value, axes, dtype)
    if value is not None:
        value = frozen_copy(arranged_for(kind, value, axes), dtype)
        _varying_axes(kind, value.shape, axes)
    return value


def _constant_data(what: str, op: Op, axes: Axes, dtype: np.dtype) -> np.ndarray:
    """A constant's array, arranged for `axes` by name if they include its own."""
    while isinstance(op, Broadcast) and op.axes.is_sub_set(axes):
        op = op.args[0]
    if not isinstance(op, Constant):
        remedy = "Give data, a constant or a function of the axes; or ng.assign it later."
        raise ValueError(report(f"{what}: {op!r} cannot be an initial value", remedy=remedy))
    data = op.given if dtype == FLOAT64 else op.value
    if not data.ndim or not op.axes.is_sub_set(axes):
        return data
    moved = data.transpose([op.axes.index(axis) for axis in axes & op.axes])
    return moved[tuple(slice(None) if axis in op.axes else None for axis in axes)]


def _varying_axes(what: str, shape: tuple[int, ...], axes: Axes) -> Axes:
    """Those of `axes` that an array of `shape` runs along when NumPy broadcasts it to them."""
    pairs = [(n, axis) for n, axis in zip(shape[::-1], axes[::-1], strict=False) if n != 1][::-1]
    varying = Axes([axis for _, axis in pairs])
    if len(shape) > len(axes) or not fits_axes([n for n, _ in pairs], varying):
        problem = f"{what}: an array of shape {shape} does not fit the axes {axes}"
        remedy = "Give it their shape, in their order, or one that NumPy broadcasts to it."
        raise IncompatibleAxesError(report(problem, remedy=remedy))
    return varying


def placeholder(
    axes: AxesLike,
    dtype: DTypeLike | None = None,
    initial_value: Any = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    example: Any = None,
) -> Op:
    """A tensor that is fed at each call. Its axes may leave their lengths to the fed array.

    It is kept between calls only if it has an `initial_value`, or is assigned to. `evaluate` uses
    a copy of the `example` if it is given no value for the placeholder.
    """
    op = _storage("placeholder", axes, dtype, initial_value)
    if example is not None:
        op.example = frozen_copy(arranged_for("placeholder", example, op.axes), op.dtype)
        if op.example.ndim and not fits_axes(op.example.shape, op.axes):
            problem = f"placeholder: an example of shape {op.example.shape} does not fit {op.axes}"
            raise IncompatibleAxesError(report(problem))
        EXAMPLES.update((axis.extent, op) for axis in op.axes)
    return op.labelled(name, metadata)


def variable(
    axes: AxesLike,
    dtype: DTypeLike | None = None,
    initial_value: Any = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Op:
    """A stored tensor that optimizers train. It is float32 unless `dtype` is given.

    `initial_value` is data that NumPy can broadcast to the axes, a `DataArray` or a constant op,
    which go by name, or a function of the axes, which is called now. It is copied. The default is
    zeros.
    """
    return _storage("variable", axes, dtype, initial_value).labelled(name, metadata)


def persistent_tensor(
    axes: AxesLike,
    dtype: DTypeLike | None = None,
    initial_value: Any = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Op:
    """A stored tensor that optimizers leave alone. The arguments are as for `variable`."""
    return _storage("persistent_tensor", axes, dtype, initial_value).labelled(name, metadata)


def temporary(
    axes: AxesLike,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Op:
    """Scratch storage, to be assigned and read within one call. It cannot be fed."""
    return _storage("temporary", axes, dtype, None).labelled(name, metadata)


def value_of(x: Operand) -> Op:
    """One reading of storage, which keeps its value however often it is used."""
    return operand(as_op(x))


def assign(lvalue: Op, rvalue: Operand) -> Op:
    """An op that writes `rvalue` into storage, or a slice of it, when a computation reaches it.

    An op or a `DataArray` is broadcast by axis name, and an array as NumPy would. The value is
    cast to the storage's dtype.
    """
    storage, views = viewed(lvalue)
    if not isinstance(storage, Storage):
        remedy = "Assign to a variable, persistent tensor, placeholder or temporary, or to a slice."
        raise ValueError(report(f"assign: {lvalue!r} cannot be written to", remedy=remedy))
    if not isinstance(rvalue, Op):
        data = frozen_copy(arranged_for("assign", rvalue, lvalue.axes), storage.dtype)
        axes = _varying_axes("assign", data.shape, lvalue.axes)
        rvalue = with_coordinates(Constant(data.squeeze(), axes), rvalue)
    if at := called_from(__name__):
        check_flags("assign", [lvalue, rvalue], at)
    value = broadcast_for("assign", promoted(rvalue, storage.dtype), lvalue.axes)
    return Assign(storage, value, views)


def fill(x: Op, scalar: Operand) -> Op:
    """An op that sets every element of storage, or of a slice of it, to `scalar`."""
    if as_op(scalar).axes:
        raise axes_error("fill", "the value is no scalar", [as_op(scalar)], "Use ng.assign.")
    return assign(x, scalar)


def set_item(tensor: Op, item: Any, value: Operand) -> Op:
    """`assign(tensor[item], value)`."""
    return assign(tensor_slice(tensor, item), value)


def _entries(ops: Op | Iterable[Operand]) -> tuple[Op, ...]:
    return (ops,) if isinstance(ops, Op) else as_ops(ops)


def doall(ops: Iterable[Op]) -> Op:
    """An op without a value that runs all of `ops` in no order, so that reads precede writes."""
    return DoAll(_entries(ops))


def sequential(ops: Iterable[Operand]) -> Op:
    """Run `ops` in order, and take the last one's value.

    A read that is first reached in one entry sees the writes of the entries before it.
    """
    entries = _entries(ops)
    return Sequential(entries) if entries else DoAll(())


def computation(results: Any, *parameters: Op | str) -> ComputationOp:
    """Describe a function from `parameters` to `results`, for a transformer's `add_computation`.

    `results` is an op, None, or nested lists, tuples and dicts. The one parameter `"all"` stands
    for every placeholder that the results use.
    """
    return ComputationOp(results, *parameters)
