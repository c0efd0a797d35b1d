"""Results as `xarray.DataArray`s, with the coordinates that still describe their elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from axgraph.extras import require
from axgraph.graph import Op
from axgraph.support.arrays import dimension_names
from axgraph.transformers.coordinates import CheckedComputation, Dimension


class LabelledComputation(CheckedComputation):
    """What `computation(..., labelled=True)` makes."""

    def __init__(self, *args: Any) -> None:
        self._xarray = require("xarray", "science", "labelled=True")
        super().__init__(*args)
        self._valued = [op for op in self._definition.args if op.has_value]
        self._arrange_labelled, self._arrange = self._arrange, list

    def __call__(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        args = self._in_order(args, feed_dict)
        *values, nothing = super().__call__(*args)
        arrays = [self._labelled(*pair, args) for pair in zip(self._valued, values, strict=True)]
        return self._arrange_labelled([*arrays, nothing])

    def _labelled(self, op: Op, value: Any, args: Sequence[Any]) -> Any:
        lengths = {axis.label: n for axis, n in zip(op.axes, value.shape, strict=True)}
        fed = [x for x in args if dimension_names(x)]
        coordinates, own, kept = {}, {}, set()
        for axis, sources in self._sources[op].items():
            if sources is None:
                continue
            names, length = {x.name for x in sources}, lengths[axis.label]
            if not names or axis.label in names:
                own[axis.label] = length
                kept |= {x for x in sources if x.name == axis.label}
            elif len(names) == 1:  # a renamed axis takes the coordinates that it had
                (name,) = names
                for data in (*fed, *self._holders({x.op for x in sources}, args).values()):
                    if name in data.coords and data[name].size == length:
                        coordinates[axis.label] = (axis.label, data[name].values, data[name].attrs)
        for data in reversed(fed):  # these also label an axis that comes from no labelled data
            for name, found in data.coords.items():
                if found.dims and found.sizes.items() <= own.items():
                    coordinates[name] = found.variable
        for holder, data in self._holders({x.op for x in kept}, args).items():
            for name, found in data.coords.items():
                is_kept = kept.issuperset(Dimension(holder, dim) for dim in found.dims)
                if is_kept and found.dims and found.sizes.items() <= own.items():
                    coordinates[name] = found.variable
        return self._xarray.DataArray(value, coordinates, list(lengths), op.given_name)

    def _holders(self, ops: set[Op], args: Sequence[Any]) -> dict[Op, Any]:
        """Those of `ops` that have coordinates, with what has them. The first to count is last."""
        order = sorted(ops, key=lambda op: (op not in self._fed_positions, op.serial), reverse=True)
        return {op: data for op in order if (data := self._coordinates(op, args)) is not None}
