"""Results as `xarray.DataArray`s, with the coordinates that still describe their elements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from axgraph.arrays import dimension_names
from axgraph.axes import Axis
from axgraph.extras import require
from axgraph.graph import (
    Call,
    Cumsum,
    Gather,
    Op,
    Rename,
    Scan,
    Update,
    all_ops,
    ordered,
)
from axgraph.graph.loops import ScanResult
from axgraph.graph.mixing import moved
from axgraph.transformers.computation import Computation

Sources = frozenset[str] | None
"""The fed dimensions whose positions an axis has kept; None if its elements have moved."""

_FOURIER_AND_SORTING = ("argsort", "fft", "rfft", "irfft")


class LabelledComputation(Computation):
    """What `computation(..., labelled=True)` makes."""

    def __init__(self, *args: Any) -> None:
        self._xarray = require("xarray", "science", "labelled=True")
        super().__init__(*args)
        self._valued = [op for op in self._definition.args if op.has_value]
        self._sources = _sources(self._valued, self.parameters)
        self._arrange_labelled, self._arrange = self._arrange, list

    def __call__(self, *args: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        args = self._in_order(args, feed_dict)
        *values, nothing = super().__call__(*args)
        fed = [value for value in args if dimension_names(value)]
        arrays = [self._labelled(*pair, fed) for pair in zip(self._valued, values, strict=True)]
        return self._arrange_labelled([*arrays, nothing])

    def _labelled(self, op: Op, value: Any, fed: Sequence[Any]) -> Any:
        lengths = {axis.label: n for axis, n in zip(op.axes, value.shape, strict=True)}
        coordinates, own = {}, {}
        for axis in op.axes:
            names, length = self._sources[op][axis], lengths[axis.label]
            if names is not None and (not names or axis.label in names):
                own[axis.label] = length
            elif names is not None and len(names) == 1:
                (name,) = names
                for found in (x[name] for x in fed if name in x.coords and x[name].size == length):
                    coordinates[axis.label] = (axis.label, found.values, found.attrs)
        for array in reversed(fed):
            for name, found in array.coords.items():
                if found.dims and found.sizes.items() <= own.items():
                    coordinates[name] = found.variable
        return self._xarray.DataArray(value, coordinates, list(lengths), op.given_name)


def _sources(results: Sequence[Op], parameters: Sequence[Op]) -> dict[Op, dict[Axis, Sources]]:
    found: dict[Op, dict[Axis, Sources]] = {
        op: {axis: frozenset([axis.label]) for axis in op.axes} for op in parameters
    }
    for op in ordered(results, lambda op: () if op in found else op.args):
        if op in found:
            continue
        given = [found[x] for x in op.running_args]
        if isinstance(op, Rename):  # which moves nothing
            found[op] = {
                new: given[0][old] for old, new in zip(op.args[0].axes, op.axes, strict=True)
            }
            continue
        if op.kind == "sequential":
            given = given[-1:]
        axes = op.axes if op.has_value else [axis for entry in given for axis in entry]
        found[op] = {axis: _joined(x[axis] for x in given if axis in x) for axis in axes}
        found[op] |= dict.fromkeys(_shuffled(op))
        if isinstance(op, Gather):  # the indices say what its positions stand for
            along = op.args[0].axes[op.dim]
            found[op][along] = given[1].get(along) or None
        if op.has_value:
            found[op] = {axis: found[op][axis] for axis in op.axes}
    return found


def _shuffled(op: Op) -> list[Axis]:
    """The axes along which a position of `op` may stand for another than its operands' does."""
    if isinstance(op, ScanResult):
        inside = set(all_ops([op.scan, op])) - {op, op.scan}
        return [axis for x in inside if not isinstance(x, ScanResult) for axis in _shuffled(x)]
    if isinstance(op, Call):
        return moved(op) if op.function.is_pure and op.kind in _FOURIER_AND_SORTING else []
    return [] if isinstance(op, Cumsum | Scan | Update) else moved(op)


def _joined(sources: Iterable[Sources]) -> Sources:
    total: frozenset[str] = frozenset()
    for names in sources:
        if names is None:
            return None
        total |= names
    return total
