"""Users' data as plain arrays, without losing what a mask or the names of dimensions say."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations, zip_longest
from typing import Any

import numpy as np

from axgraph.errors import IncompatibleAxesError, report
from axgraph.support.arrays import dimension_names, is_from_pandas, to_numpy


def plain_array(what: str, value: Any, names: Sequence[str | None] = ()) -> np.ndarray:
    """`value`, with a `DataArray`'s dimensions in the order of `names`, where None is any."""
    if len(dimension_names(value)) == len(names) > 1 and any(names):
        value = value.transpose(*_dimension_order(what, value.dims, names))
    try:
        return to_numpy(value)
    except ValueError as error:
        raise ValueError(report(f"{what} is not an array", str(error))) from None


def check_same_samples(values: Mapping[Hashable, tuple[Any, Sequence[str | None]]]) -> None:
    """Refuse data, each given with its `names`, whose labels say that the samples do not pair."""
    _check_indexes({key: x.index for key, (x, _) in values.items() if is_from_pandas(x)})
    seen: dict[Hashable, tuple[Hashable, Any]] = {}
    for key, (value, names) in values.items():
        if not dimension_names(value):
            continue
        dims = value.dims
        if set(dims) & set(names):
            dims = _dimension_order(f"the data for {key!r}", dims, names)
        if (index := value.indexes.get(dims[0])) is not None:
            first, expected = seen.setdefault(dims[0], (key, index))
            if not index.equals(expected):
                problem = f"the data for {first!r} and {key!r} differ in the coordinate {dims[0]!r}"
                remedy = "Use xarray.align, or pass their .values to pair the samples by position."
                raise IncompatibleAxesError(report(problem, remedy=remedy))


def column_names(value: Any) -> list[str] | None:
    """Those of a pandas frame. Numbers are no names, since a frame has them by default."""
    columns = list(value.columns) if is_from_pandas(value) and value.ndim == 2 else []
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def check_same_columns(
    training: Mapping[Hashable, list[str] | None], held_out: Mapping[Hashable, list[str] | None]
) -> None:
    """Refuse frames, given by their `column_names`, that would feed one input different things."""
    for key, ours in training.items():
        theirs = held_out.get(key)
        if ours and theirs and ours != theirs:
            one, other = next(pair for pair in zip_longest(ours, theirs) if pair[0] != pair[1])
            problem = f"for {key!r}, data has the column {one!r} where eval_data has {other!r}"
            remedy = "Select them alike, as in test[train.columns], or pass their .values."
            raise IncompatibleAxesError(report(problem, remedy=remedy))


def _check_indexes(indexes: Mapping[Hashable, Any]) -> None:
    """Those of pandas. Unrelated labels say nothing, as after a `reset_index` of just one."""
    for (first, ours), (second, theirs) in combinations(indexes.items(), 2):
        if not ours.equals(theirs) and ours.isin(theirs).all():
            problem = f"the data for {first!r} and {second!r} have one index in different orders"
            remedy = "Align them with .loc[index], or pass their .values to pair them by position."
            raise IncompatibleAxesError(report(problem, remedy=remedy))


def _dimension_order(
    what: str, dims: tuple[Hashable, ...], names: Sequence[str | None]
) -> tuple[Hashable, ...]:
    """`dims`, with each that `names` has in its place. The others fill the gaps in order."""
    problem = f"{what} has the dimensions {dims}, but the axes {tuple(names)}"
    remedy = "Rename its dimensions, or pass its .values to match them by position."
    others = [dim for dim in dims if dim not in names]
    gaps = [name for name in names if name not in dims]
    if len(gaps) == len(others) < len(dims):
        rest = iter(others)
        order = tuple(name if name in dims else next(rest) for name in names)
        if order == dims or len(gaps) == 1 or not any(gaps):
            return order
    raise IncompatibleAxesError(report(problem, remedy=remedy))
