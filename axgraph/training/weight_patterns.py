"""How a stored tensor's dimensions are made of variables' axes, as in "(head k) d"."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import axgraph as ng
from axgraph.graph import Slice, Storage
from axgraph.graph.roles import SHADOW, is_shadow_axis

_PATTERN = re.compile(r"(\s*(\([^()]*\)|[^\s()]+(?![^\s()])))*\s*")


class Misfit(Exception):
    """One entry of a mapping is wrong."""


class Part(NamedTuple):
    """A variable, or the `place` in it. `order` has its dimensions as the pattern lists them."""

    variable: Storage | None
    place: tuple[Any, ...]
    lengths: tuple[int, ...]
    order: list[int]
    groups: list[list[int]]  # the lengths in each stored dimension; −1 stands for the "*"


class Arrangement:
    """One entry of a mapping. Its `parts` lie side by side at the "*", or else are all alike."""

    def __init__(self, entry: Any) -> None:
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], str)):
            raise Misfit(f'expected (variable, "its axes as stored"), not {entry!r}')
        targets, pattern = entry
        if not _PATTERN.fullmatch(pattern) or pattern.count("*") > 1:
            raise Misfit(f"cannot read the axes {pattern!r}")
        groups = [
            (inner or word).split()
            for inner, word in re.findall(r"\(([^()]*)\)|([^\s()]+)", pattern)
        ]
        targets = list(targets) if isinstance(targets, tuple | list) else [targets]
        model = next((x for x in targets if x is not None), None)
        self.parts = [_part(model if x is None else x, groups) for x in targets or [None]]
        self.parts = [
            p._replace(variable=None) if x is None else p
            for p, x in zip(self.parts, targets, strict=True)
        ]
        self._dim = next((k for k, names in enumerate(groups) if "*" in names), None)
        self._spread = [self._spread_shape(part) for part in self.parts]
        if len({self._without_own(shape) for shape in self._spread}) > 1:
            raise Misfit(f"its variables do not agree in the axes {pattern!r}")

    def _spread_shape(self, part: Part) -> tuple[int, ...]:
        """The part's stored shape, with the dimension that has the "*" cut in two there."""
        shape: list[int] = []
        for lengths in part.groups:
            cut = (
                [lengths[: lengths.index(-1)], lengths[lengths.index(-1) + 1 :]]
                if -1 in lengths
                else [lengths]
            )
            shape += map(math.prod, cut)
        return tuple(shape)

    def _without_own(self, shape: tuple[int, ...], length: int = 0) -> tuple[int, ...]:
        k = self._dim
        return shape if k is None else (*shape[: k + 1], length, *shape[k + 2 :])

    def _widths(self) -> list[int]:
        return [0 if self._dim is None else shape[self._dim + 1] for shape in self._spread]

    @property
    def shape(self) -> tuple[int, ...]:
        whole, k = self._without_own(self._spread[0], sum(self._widths())), self._dim
        return whole if k is None else (*whole[:k], whole[k] * whole[k + 1], *whole[k + 2 :])

    def check(self, shape: tuple[int, ...]) -> None:
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise Misfit(f"it is stored with the shape {shape}, but its axes give {self.shape}")

    def split(self, stored: np.ndarray) -> list[np.ndarray]:
        """Each part's value, in its own order."""
        pieces = [stored] * len(self.parts)
        if self._dim is not None:
            whole = stored.reshape(self._without_own(self._spread[0], sum(self._widths())))
            pieces = np.split(whole, np.cumsum(self._widths())[:-1], self._dim + 1)
        return [
            piece.reshape([part.lengths[k] for k in part.order]).transpose(np.argsort(part.order))
            for piece, part in zip(pieces, self.parts, strict=True)
        ]

    def joined(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The reverse of `split`."""
        triples = zip(values, self.parts, self._spread, strict=True)
        pieces = [value.transpose(part.order).reshape(shape) for value, part, shape in triples]
        if self._dim is None:
            pieces = [
                x for x, part in zip(pieces, self.parts, strict=True) if part.variable is not None
            ]
            if not all(are_equal(pieces[0], other) for other in pieces[1:]):
                raise Misfit("its variables share one tensor, but their values differ")
        whole = pieces[0] if self._dim is None else np.concatenate(pieces, self._dim + 1)
        return np.asarray(whole.reshape(self.shape), order="C")


def are_equal(x: np.ndarray, y: np.ndarray) -> bool:
    """A NaN equals a NaN."""
    return bool(((x == y) | ((x != x) & (y != y))).all())


def _part(target: Any, groups: Sequence[Sequence[str]]) -> Part:
    variable, place = _located(target)
    axes = target.axes
    if None in (*axes.lengths, *variable.axes.lengths):
        raise Misfit(f"{target!r} has an axis without a length")
    names = [name for group in groups for name in group if name not in ("*", "1")]
    found = _axes_named(names, axes)
    if missing := [axis for axis in axes - found if axis.length != 1]:
        raise Misfit(f"the axes {' '.join(map(_spelled, missing))} of {target!r} are not listed")
    lengths = iter(ng.Axes(found).lengths)
    sizes = [[{"*": -1, "1": 1}.get(name) or next(lengths) for name in group] for group in groups]
    order = [axes.index(axis) for axis in (*found, *(axes - found))]
    return Part(variable, place, axes.lengths, order, sizes)


def _located(target: Any) -> tuple[Storage, tuple[Any, ...]]:
    inner = target.args[0] if isinstance(target, Slice) else target
    variable = getattr(inner, "tensor", None)
    if not isinstance(variable, Storage) or not variable.is_persistent:
        raise Misfit(f"{target!r} is no variable or persistent tensor, nor a slice of one")
    place: list[Any] = []
    for axis, start, step in target.spans if isinstance(target, Slice) else ():
        first = start.value or 0
        end = None if axis is None else first + step * (axis.length or 0)
        place.append(first if end is None else slice(first, end if end >= 0 else None, step))
    return variable, tuple(place)


def _spelled(axis: ng.Axis) -> str:
    return axis.label if axis.is_named else "_"


def _in_full(axis: ng.Axis) -> str | None:
    return axis.label if axis.is_named else "_" + SHADOW if is_shadow_axis(axis) else None


def _axes_named(names: Sequence[str], axes: ng.Axes) -> list[ng.Axis]:
    """Exact names go first. Then one may leave out its "~", and each "_" takes the next unnamed."""
    found: dict[int, ng.Axis] = {}
    for spelling in (_in_full, _spelled, lambda axis: _spelled(axis).removesuffix(SHADOW)):
        for k, name in enumerate(names):
            for axis in axes - found.values():
                if k not in found and spelling(axis) == name:
                    found[k] = axis
    if unknown := [name for k, name in enumerate(names) if k not in found]:
        raise Misfit(f"{unknown[0]!r} is not among its axes, {' '.join(map(_spelled, axes))!r}")
    return [found[k] for k in range(len(names))]
