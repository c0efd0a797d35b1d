"""Which axes of a wrapped module's results are those of its inputs, come through.

Inside a translated graph the names of axes mean nothing, so the user's are followed through its
ops. A dimension may be merged with others on the way, or split, and later be whole again. So each
axis has a list of *factors*, outermost first.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from axgraph import Axis, Op, graph
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import shape_of, size_of


class _Factor(NamedTuple):
    """`size` positions of the user's `axis`, if of any, `stride` apart among its `total`."""

    axis: Axis | None
    size: Size
    stride: Size = 1
    total: Size = 1


_Labels = dict[Axis, list[_Factor]]


def _whole(axis: Axis | None, size: Size) -> list[_Factor]:
    return [_Factor(axis, size, 1, size)]


def origins(results: Sequence[Op], inputs: Mapping[Op, Sequence[Axis]]) -> list[list[Axis | None]]:
    """For each axis of each result, the user's axis that it continues, if there is one."""
    labels: dict[Op, _Labels] = {}
    for op in graph.ordered(results, lambda x: () if x in inputs else x.args):
        if op in inputs:
            pairs = zip(op.axes, inputs[op], strict=True)
            labels[op] = {own: _whole(axis, size_of(own)) for own, axis in pairs}
        else:
            labels[op] = _labels_of(op, [labels[x] for x in op.args])
    return [[_origin(labels[x].get(axis, [])) for axis in x.axes] for x in results]


def _origin(factors: list[_Factor]) -> Axis | None:
    return factors[0].axis if len(factors) == 1 and factors[0].size == factors[0].total else None


def _labels_of(op: Op, given: list[_Labels]) -> _Labels:
    """A loop, which has no axes, hands on those of all its operands."""
    if not any(given):
        return {}
    x, found = op.args[0], {}
    if isinstance(op, graph.Reshape):
        factors = [f for axis in x.axes for f in given[0].get(axis) or _whole(None, size_of(axis))]
        found = dict(zip(op.axes, _regrouped(factors, shape_of(op)), strict=False))
    elif isinstance(op, graph.Rename):
        found = {new: given[0].get(old, []) for old, new in zip(x.axes, op.axes, strict=True)}
    elif isinstance(op, graph.Slice):
        pairs = zip(x.axes, op.spans, strict=True)
        found = {span.axis: given[0].get(old, []) for old, span in pairs if span.axis is not None}
    elif isinstance(op, graph.Pad):
        pairs = zip(op.axes, op.spans, strict=True)
        found = {new: given[0].get(span.axis, []) for new, span in pairs if span.axis is not None}
    else:
        for labels in reversed(given):
            found |= {
                a: f for a, f in labels.items() if _origin(f) or not _origin(found.get(a, []))
            }
    if not op.has_value:
        return found
    resized = {axis: _resized(found.get(axis, []), size_of(axis)) for axis in op.axes}
    return {axis: factors for axis, factors in resized.items() if any(f.axis for f in factors)}


def _resized(factors: list[_Factor], size: Size) -> list[_Factor]:
    """As in our own ops, an axis keeps its name where it is sliced, padded or slid along."""
    if dims.product([f.size for f in factors]) == size:
        return factors
    return _whole(_origin(factors), size)


def _regrouped(factors: list[_Factor], shape: list[Size]) -> list[list[_Factor]]:
    """The factors of each dimension of `shape`, for as many as can be told."""
    groups: list[list[_Factor]] = []
    for size in shape:
        while factors and factors[0].size == 1 and (size != 1 or factors[0].axis is None):
            factors = factors[1:]
        group: list[_Factor] = []
        if size == 1 and factors and factors[0].size == 1:
            group, factors = factors[:1], factors[1:]
        while size != 1:
            if not factors:
                return groups
            first, *factors = factors
            if size // first.size * first.size != size:
                inner = first.size // size
                if inner * size != first.size:
                    return groups
                factors = [first._replace(size=inner), *factors]
                first = first._replace(size=size, stride=first.stride * inner)
            group, size = _merged(group, first), size // first.size
        groups.append(group)
    return groups


def _merged(group: list[_Factor], new: _Factor) -> list[_Factor]:
    if new.size == 1:
        return group
    if group and group[-1].axis == new.axis and group[-1].stride == new.stride * new.size:
        return [*group[:-1], new._replace(size=group[-1].size * new.size)]
    return [*group, new]
