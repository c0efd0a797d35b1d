"""Users' data as NumPy arrays, with nothing of its meaning dropped on the way."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from axgraph.errors import IncompatibleAxesError, report


def to_numpy(data: Any) -> np.ndarray:
    """As `np.asarray`, for PyTorch, pandas and DLPack too. Masked elements are refused."""
    if type(data) is np.ndarray or isinstance(data, float | int):
        return np.asarray(data)
    if _is_instance(data, "torch", "Tensor"):
        is_narrow = data.is_floating_point() and data.element_size() < 4  # NumPy may lack it
        return (data.float() if is_narrow else data).numpy(force=True)
    if is_from_pandas(data):
        return _from_pandas(data)
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        try:
            return np.from_dlpack(data)
        except (BufferError, RuntimeError) as error:
            raise ValueError(f"NumPy cannot read it through DLPack: {error}") from error
    if "numpy.ma" in sys.modules and _has_masked_elements(data):
        raise ValueError(
            "a mask hides some of its elements, and a tensor has no mask: "
            "replace them with .filled(value), and pass the mask as a tensor of its own"
        )
    return np.asarray(data)


def is_from_pandas(data: Any) -> bool:
    return _is_instance(data, "pandas", "DataFrame") or _is_instance(data, "pandas", "Series")


def _from_pandas(data: Any) -> np.ndarray:
    """NumPy makes objects of a frame whose columns differ, even if all hold numbers."""
    array = np.asarray(data)
    if array.dtype.kind in "biufc":
        return array
    if data.ndim == 1:
        return _column(data.name, data)
    return np.stack([_column(name, column) for name, column in data.items()], axis=1)


def _column(name: Any, column: Any) -> np.ndarray:
    what = "the series" if name is None else f"the column {name!r}"
    if column.dtype.name == "category":
        raise ValueError(f"{what} is categorical: take its .cat.codes, or use pandas.get_dummies")
    array = np.asarray(column.infer_objects())
    if array.dtype.kind in "biufc":  # in which a missing number is NaN
        return array
    if column.dtype.kind in "biuf":
        problem = f"{what} of {column.dtype} has missing values"
        raise ValueError(f"{problem}: use .fillna(value), or .astype(float) to make them NaN")
    raise ValueError(f"{what} holds {column.dtype}, not numbers: convert it, or drop it")


def dimension_names(data: Any) -> tuple[str, ...]:
    """Those of an `xarray.DataArray`. Other data has none."""
    return tuple(map(str, data.dims)) if _is_instance(data, "xarray", "DataArray") else ()


def coordinates_of(data: Any) -> Any:
    """A copy of a `DataArray`'s coordinates, as a `Dataset`; None for data that has none."""
    has_some = dimension_names(data) and any(x.dims for x in data.coords.values())
    return data.coords.to_dataset().copy(deep=True) if has_some else None


def by_name(what: str, data: Any, labels: Sequence[str]) -> np.ndarray:
    """A `DataArray`'s values with a dimension for each of `labels`: of length 1 if it has none."""
    names = dimension_names(data)
    if foreign := [name for name in names if name not in labels]:
        problem = f"{what}: a DataArray's dimension {foreign[0]!r} is not among {tuple(labels)}"
        remedy = "Rename its dimensions, or pass its .values to match them by position."
        raise IncompatibleAxesError(report(problem, remedy=remedy))
    moved = to_numpy(data).transpose([names.index(label) for label in labels if label in names])
    return moved[tuple(slice(None) if label in names else None for label in labels)]


def _is_instance(data: Any, package: str, name: str) -> bool:
    """Whoever has such an object has imported its package."""
    return isinstance(data, getattr(sys.modules.get(package), name, ()))


def _has_masked_elements(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(_has_masked_elements(x) for x in data if not isinstance(x, float | int))
    return isinstance(data, np.ma.MaskedArray) and bool(np.any(data.recordmask))
