"""Following xarray's coordinates through a graph, and refusing those that meet and differ.

They enter with feeds, constants and initial values. An axis keeps them until an op moves elements
along it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from axgraph.axes import Axis
from axgraph.graph import (
    Assign,
    Call,
    Cumsum,
    Gather,
    Op,
    Rename,
    Scan,
    Sequential,
    Update,
    all_ops,
    ordered,
)
from axgraph.graph.loops import ScanResult
from axgraph.graph.mixing import moved
from axgraph.graph.op import Leaf
from axgraph.support.arrays import dimension_names
from axgraph.transformers.computation import Computation
from axgraph.transformers.feeds import coordinates_differ, coordinates_error

_FOURIER_AND_SORTING = ("argsort", "fft", "rfft", "irfft")


class Dimension(NamedTuple):
    """The dimension `name` of the data that is fed for `op`, or that `op` was made of.

    Renaming an axis pairs it by position, so its coordinates are not compared from then on.
    """

    op: Op
    name: str
    is_renamed: bool = False


Sources = frozenset[Dimension] | None
"""The dimensions whose positions an axis has kept; None if its elements have moved."""


def has_coordinates(op: Op) -> bool:
    return isinstance(op, Leaf) and op.coordinates is not None


class CheckedComputation(Computation):
    """A computation with constants or storage that have coordinates, which feeds must share."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._sources = _sources(self._definition.args, self.parameters)
        self._fed_positions = {op: k for k, op in enumerate(self.parameters)}
        self._meetings = []
        for (first, second), op in _meetings(self._sources, self._fed_positions).items():
            if second.op in self._fed_positions:
                self._meetings.append((first, second, op))
            else:
                _compare(first, second, self._coordinates(second.op, ()), op)

    def _coordinates(self, op: Op, args: Sequence[Any]) -> Any:
        """What has the coordinates of a `Dimension`'s op in a call with `args`, or None."""
        if op not in self._fed_positions:
            return getattr(op, "coordinates", None)
        value = args[self._fed_positions[op]]
        return value if dimension_names(value) else None

    def _as_arrays(self, args: Sequence[Any]) -> list[Any]:
        arrays = super()._as_arrays(args)
        for known, fed, op in self._meetings:
            _compare(known, fed, self._coordinates(fed.op, args), op)
        return arrays


def _compare(known: Dimension, other: Dimension, data: Any, meeting: Op) -> None:
    assert isinstance(known.op, Leaf)
    if data is not None and coordinates_differ(known.op.coordinates, data, known.name):
        between = f"the operands of {meeting.kind}"
        raise coordinates_error(known.name, between, [known.op, other.op], meeting.location)


def _sources(results: Sequence[Op], parameters: Sequence[Op]) -> dict[Op, dict[Axis, Sources]]:
    found: dict[Op, dict[Axis, Sources]] = {
        op: {axis: frozenset([Dimension(op, axis.label)]) for axis in op.axes} for op in parameters
    }
    for op in ordered(results, lambda op: () if op in found else op.args):
        if op not in found:
            found[op] = _sources_of(op, [found[x] for x in op.running_args])
    return found


def _sources_of(op: Op, given: Sequence[dict[Axis, Sources]]) -> dict[Axis, Sources]:
    """From those of its operands."""
    if isinstance(op, Leaf):
        names = () if op.coordinates is None else op.coordinates.dims
        return {a: frozenset([Dimension(op, a.label)] if a.label in names else ()) for a in op.axes}
    if isinstance(op, Rename):  # which moves nothing
        pairs = zip(op.args[0].axes, op.axes, strict=True)
        return {new: given[0][old] if new == old else _renamed(given[0][old]) for old, new in pairs}
    if isinstance(op, Sequential):
        given = given[-1:]
    axes = op.axes if op.has_value else [axis for entry in given for axis in entry]
    found = {axis: _joined(x[axis] for x in given if axis in x) for axis in axes}
    found |= dict.fromkeys(_shuffled(op))
    if isinstance(op, Gather):  # the indices say what its positions stand for
        along = op.args[0].axes[op.dim]
        found[along] = given[1].get(along) or None
    return {axis: found[axis] for axis in op.axes} if op.has_value else found


def _renamed(sources: Sources) -> Sources:
    return sources and frozenset(x._replace(is_renamed=True) for x in sources)


def _joined(sources: Iterable[Sources]) -> Sources:
    total: frozenset[Dimension] = frozenset()
    for dimensions in sources:
        if dimensions is None:
            return None
        total |= dimensions
    return total


def _shuffled(op: Op) -> list[Axis]:
    """The axes along which a position of `op` may stand for another than its operands' does."""
    if isinstance(op, ScanResult):
        inside = set(all_ops([op.scan, op])) - {op, op.scan}
        return [axis for x in inside if not isinstance(x, ScanResult) for axis in _shuffled(x)]
    if isinstance(op, Call):
        return moved(op) if op.function.is_pure and op.kind in _FOURIER_AND_SORTING else []
    return [] if isinstance(op, Cumsum | Scan | Update) else moved(op)


def _meetings(
    sources: dict[Op, dict[Axis, Sources]], fed: Container[Op]
) -> dict[tuple[Dimension, Dimension], Op]:
    """Pairs of dimensions that must agree, each with the first op that pairs them.

    The first of a pair is never fed. Those that are not fed are compared with only one of their
    kind, which stands for all.
    """
    found: dict[tuple[Dimension, Dimension], Op] = {}
    for op in sources:
        for paired in () if op in fed else _paired(op, sources):
            dimensions = sorted((x for x in paired if not x.is_renamed), key=lambda x: x.op.serial)
            known = next((x for x in dimensions if x.op not in fed and _is_indexed(x)), None)
            for other in dimensions:
                if known is not None and other is not known:
                    found.setdefault((known, other), op)
    return found


def _is_indexed(dimension: Dimension) -> bool:
    op = dimension.op
    return isinstance(op, Leaf) and dimension.name in op.coordinates.coords


def _paired(op: Op, sources: dict[Op, dict[Axis, Sources]]) -> Iterator[set[Dimension]]:
    """For each axis along which `op` matches its operands' positions, the dimensions that meet."""
    if isinstance(op, Sequential) or not (op.has_value or isinstance(op, Assign | Call | Scan)):
        return
    apart = [] if isinstance(op, Call | Scan) else moved(op)
    if isinstance(op, Assign):
        apart = [axis for view in op.views for axis in moved(view)]
    operands = [sources[x] for x in op.running_args]
    for axis in dict.fromkeys(axis for x in operands for axis in x if axis not in apart):
        given = [dimensions for x in operands if (dimensions := x.get(axis))]
        if len(given) > 1:
            yield set().union(*given)
