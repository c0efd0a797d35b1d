"""Named axes, and the ordered sets of them that give tensors their shapes."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

from axgraph.errors import AxisError, IncompatibleAxesError, report
from axgraph.lengths import Length

__all__ = ["Axes", "Axis", "make_axes", "make_axis"]

AxisLike: TypeAlias = "Axis | str"
"""An axis that a tensor already has, or its name."""

AxesLike: TypeAlias = "Axis | Iterable[Any] | None"
"""What `make_axes` takes; also names, where the axes are those of an existing tensor."""

_Flags: TypeAlias = "dict[str, bool | None]"
"""The arguments `batch` and `recurrent` that an axis was made with."""

_BATCH_NAMES = ("batch", "batch_size")  # in any case; `N` only as a capital

_unnamed = itertools.count()
_PROCESS = os.urandom(3).hex()

SERIALS = itertools.count()
"""Numbers ops as they are made, and the renamings of axes among them."""


class Axis:
    """A named dimension. Axes are equal when their names and dual levels are.

    `extent` is the length as an object, which duals and renamed copies share. `is_named` is false
    while the name is one that axgraph made up.
    """

    _latest_renaming: ClassVar[int] = -1
    _earlier_names: tuple[tuple[int, object], ...] = ()  # each with the serial at which it ended
    _made_with: frozenset[str] = frozenset()  # the names in the dict that `make_axes` made it from
    _stands_for: Mapping[str, _Flags] = {}  # by label, the axes that were renamed to this one

    def __init__(
        self,
        length: int | None = None,
        name: str | None = None,
        docstring: str | None = None,
        *,
        batch: bool | None = None,
        recurrent: bool | None = None,
    ) -> None:
        self.dual_level = 0
        self._name = f"%{next(_unnamed)}" if name is None else _checked_name(name)
        self._identity: object = self._name
        self.is_named = name is not None
        self.extent = Length(self._checked(length))
        self.docstring = docstring
        self._batch, self._recurrent = batch, recurrent
        self._has_flags = batch is not None or recurrent is not None
        self._parts: Axes | None = None

    def __getstate__(self) -> Any:
        """Another process makes up the same names for other axes."""
        return vars(self), _PROCESS

    def __setstate__(self, state: Any) -> None:
        attributes, process = state
        vars(self).update(attributes)
        if process != _PROCESS and not self.is_named and not self.is_flattened:
            self._name = self._identity = self._name.replace("%", f"%{process}.", 1)

    @property
    def name(self) -> str:
        """The name, which may be changed."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        name = _checked_name(name)
        Axis._latest_renaming = next(SERIALS)
        self._earlier_names += ((Axis._latest_renaming, self._identity),)
        self._name = self._identity = name
        self.is_named = True

    def _identity_at(self, serial: int) -> object:
        """What equality went by when the op with that serial was made."""
        then = next((name for end, name in self._earlier_names if end > serial), self._identity)
        if isinstance(then, Axes):
            then = tuple(part._identity_at(serial) for part in then)
        return then, self.dual_level

    def named(self, name: str) -> Self:
        """Change the name, and return this axis."""
        self.name = name
        return self

    @property
    def label(self) -> str:
        """The name, followed by the dual level if there is one, as in `H-1`."""
        return f"{self._name}{self.dual_level:+d}" if self.dual_level else self._name

    @property
    def length(self) -> int | None:
        """The number of positions, or None while it is left to the fed arrays."""
        return self.extent.value

    @length.setter
    def length(self, length: int | None) -> None:
        length = self._checked(length)
        if self.extent.formula is None:
            self.extent.set(length)
        elif length != self.length:
            problem = f"the length of axis {self.label!r} follows from other axes"
            raise AxisError(report(problem, remedy="Set the lengths of those instead."))

    def _checked(self, length: object) -> int | None:
        if length is None:
            return None
        if isinstance(length, Integral) and not isinstance(length, bool) and int(length) >= 0:
            return int(length)
        problem = f"axis {self.label!r} cannot have length {length!r}"
        raise AxisError(report(problem, remedy="Give a whole number from 0 up, or None."))

    @property
    def is_batch(self) -> bool:
        """Whether this axis counts samples, by its flag or else by its name. See `make_axis`."""
        if self._batch is not None:
            return bool(self._batch)
        return self._name == "N" or self._name.lower() in _BATCH_NAMES

    @property
    def is_recurrent(self) -> bool:
        """Whether this axis counts time steps: it is named `REC`, unless a flag said otherwise."""
        return self._name == "REC" if self._recurrent is None else bool(self._recurrent)

    @property
    def is_channel(self) -> bool:
        """Whether this axis is named `C`."""
        return self._name == "C"

    @property
    def is_flattened(self) -> bool:
        """Whether this axis runs through several others in row-major order."""
        return self._parts is not None

    @property
    def axes(self) -> Axes:
        """The components of a flattened axis; any other axis is its own only component."""
        return Axes(self) if self._parts is None else self._parts

    def with_extent(self, extent: Length) -> Axis:
        """An equal axis, with the same flags, whose length is `extent`."""
        if extent is self.extent:
            return self
        other = self._copy()
        other.extent, other._parts = extent, None
        return other

    def resized(self, formula: Callable[..., int], *others: Axis) -> Axis:
        """An equal axis whose length is always `formula` of this one's and the `others`'."""
        return self.with_extent(Length.derive(formula, *(a.extent for a in (self, *others))))

    def alias(self, name: str | None = None) -> Axis:
        """A different axis, without flags, that always has this one's length."""
        return Axis(name=name).with_extent(self.extent)

    def _lineage(self) -> Mapping[str, _Flags]:
        """The flags of this axis, and of those that were renamed to it, by their labels."""
        own = {"batch": self._batch, "recurrent": self._recurrent}
        return {**self._stands_for, self.label: own}

    def _copy(self) -> Axis:
        other = object.__new__(Axis)
        vars(other).update(vars(self))
        return other

    def _shifted(self, levels: int) -> Axis:
        other = self._copy()
        other.dual_level += levels
        return other

    def __add__(self, other: Any) -> Any:
        return self._shifted(int(other)) if isinstance(other, Integral) else Axes(self) + other

    def __radd__(self, other: Any) -> Any:
        return self + other if isinstance(other, Integral) else Axes(other) + self

    def __sub__(self, other: Any) -> Any:
        return self._shifted(-int(other)) if isinstance(other, Integral) else Axes(self) - other

    def __or__(self, other: AxesLike) -> Axes:
        return Axes(self) | other

    def __and__(self, other: AxesLike) -> Axes:
        return Axes(self) & other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Axis):
            return NotImplemented
        return self._identity == other._identity and self.dual_level == other.dual_level

    def __hash__(self) -> int:
        return hash((self._identity, self.dual_level))

    def __str__(self) -> str:
        return f"{self.label}={'?' if self.length is None else self.length}"

    def __repr__(self) -> str:
        return f"Axis({self})"


class Axes(tuple[Axis, ...]):
    """An immutable sequence of distinct axes. See `make_axes`."""

    __slots__ = ()

    def __new__(cls, axes: AxesLike = ()) -> Axes:
        if isinstance(axes, Axes):
            return axes
        if axes is None:
            axes = ()
        elif isinstance(axes, Mapping):
            axes = [Axis(length, name) for name, length in axes.items()]
        elif isinstance(axes, str) or not isinstance(axes, Iterable):
            axes = (axes,)
        self = tuple.__new__(cls, [_as_axis(entry) for entry in axes])
        if len(self) > 1 and len(set(self)) < len(self):
            twice = next(axis for k, axis in enumerate(self) if axis in tuple(self)[:k])
            problem = f"axis {twice.label!r} appears twice in {self}"
            raise AxisError(report(problem, remedy="Give one of them another name."))
        return self

    @staticmethod
    def _of(distinct: Iterable[Axis]) -> Axes:
        return tuple.__new__(Axes, distinct)

    @property
    def names(self) -> tuple[str, ...]:
        """Each axis's name."""
        return tuple(axis.name for axis in self)

    @property
    def lengths(self) -> tuple[Any, ...]:
        """Each axis's length, which is None where unset."""
        return tuple(axis.length for axis in self)

    @property
    def full_lengths(self) -> tuple[Any, ...]:
        """As `lengths`, with a nested tuple for each flattened axis."""
        return tuple(a.axes.full_lengths if a.is_flattened else a.length for a in self)

    @property
    def size(self) -> int | None:
        """The product of the lengths, or None if one is unset."""
        lengths = self.lengths
        return None if None in lengths else math.prod(lengths)

    def batch_axis(self) -> Axis | None:
        """The batch axis, if there is one."""
        return next((axis for axis in self if axis.is_batch), None)

    def recurrent_axis(self) -> Axis | None:
        """The recurrent axis, if there is one."""
        return next((axis for axis in self if axis.is_recurrent), None)

    def channel_axis(self) -> Axis | None:
        """The channel axis, if there is one."""
        return next((axis for axis in self if axis.is_channel), None)

    def batch_axes(self) -> Axes:
        """The batch axes."""
        return Axes._of(axis for axis in self if axis.is_batch)

    def sample_axes(self) -> Axes:
        """All but the batch axes."""
        return Axes._of(axis for axis in self if not axis.is_batch)

    def feature_axes(self) -> Axes:
        """All but the batch and recurrent axes."""
        return Axes._of(axis for axis in self.sample_axes() if not axis.is_recurrent)

    def spatial_axes(self) -> Axes:
        """All but the batch, recurrent and channel axes."""
        return Axes._of(axis for axis in self.feature_axes() if not axis.is_channel)

    def find_by_name(self, name: str) -> Axes:
        """The axes with this name: none, one, or several duals."""
        return Axes._of(axis for axis in self if axis.name == name)

    def get_by_names(self, *names: str) -> Any:
        """The axis for one name, or a tuple for several. A missing name raises `KeyError`."""
        for name in names:
            if name not in self:
                raise KeyError(f"no axis is named {name!r} in {self}")
        found = tuple(self[self.index(name)] for name in names)
        return found[0] if len(found) == 1 else found

    def _position(self, axis: object) -> int | None:
        if not isinstance(axis, str):
            return tuple.index(self, axis) if tuple.__contains__(self, axis) else None
        labels = [own.label for own in self]
        keys = labels if axis in labels else self.names
        return keys.index(axis) if axis in keys else None

    def index(self, axis: AxisLike) -> int:  # type: ignore[override]
        """The position of an axis, or of a name."""
        position = self._position(axis)
        if position is None:
            label = axis.label if isinstance(axis, Axis) else axis
            raise IncompatibleAxesError(report(f"there is no axis {label!r} in {self}"))
        return position

    def set_shape(self, shape: Sequence[int]) -> None:
        """Set each axis's length."""
        if len(shape) != len(self):
            raise AxisError(report(f"shape {tuple(shape)} does not fit the axes {self}"))
        lengths = [axis._checked(n) for axis, n in zip(self, shape, strict=True)]
        for axis, length in zip(self, lengths, strict=True):
            axis.length = length

    def flatten(self, force: bool = False) -> Axis:
        """One axis that runs through these. A lone axis is returned as it is, unless `force`."""
        if len(self) == 1 and not force:
            return self[0]
        flat = Axis(name=f"({'*'.join(axis.label for axis in self)})")
        flat.is_named = all(axis.is_named for axis in self)
        flat.extent = Length.derive(_product, *(axis.extent for axis in self))
        flat._identity = flat._parts = self
        return flat

    def is_sub_set(self, other: AxesLike) -> bool:
        """Whether `other` has all of these axes."""
        return not self - other

    def is_super_set(self, other: AxesLike) -> bool:
        """Whether all of `other` are among these axes."""
        return all(axis in self for axis in listed(other))

    def is_equal_set(self, other: AxesLike) -> bool:
        """Whether `other` has the same axes, in any order."""
        entries = listed(other)
        return self.is_sub_set(entries) and self.is_super_set(entries)

    def is_not_equal_set(self, other: AxesLike) -> bool:
        """Whether one has an axis that the other lacks."""
        return not self.is_equal_set(other)

    def __contains__(self, axis: object) -> bool:
        if isinstance(axis, str):
            return self._position(axis) is not None
        return tuple.__contains__(self, axis)

    def __getitem__(self, item: Any) -> Any:
        found = tuple.__getitem__(self, item)
        return Axes._of(found) if isinstance(item, slice) else found

    def __add__(self, other: AxesLike) -> Axes:
        return Axes((*self, *Axes(other)))

    def __radd__(self, other: AxesLike) -> Axes:
        return Axes(other) + self

    def __or__(self, other: AxesLike) -> Axes:
        return Axes._of((*self, *(axis for axis in Axes(other) if axis not in self)))

    def __and__(self, other: AxesLike) -> Axes:
        chosen = {self._position(axis) for axis in listed(other)}
        return Axes._of(axis for k, axis in enumerate(self) if k in chosen)

    def __sub__(self, other: AxesLike) -> Axes:
        dropped = {self._position(axis) for axis in listed(other)}
        return Axes._of(axis for k, axis in enumerate(self) if k not in dropped)

    def __ror__(self, other: AxesLike) -> Axes:
        return Axes(other) | self

    def __rand__(self, other: AxesLike) -> Axes:
        return Axes(other) & self

    def __rsub__(self, other: AxesLike) -> Axes:
        return Axes(other) - self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | list):
            return NotImplemented
        return tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __str__(self) -> str:
        return f"({', '.join(map(str, self))})"

    def __repr__(self) -> str:
        return f"Axes{self}"


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        problem = f"an axis name must be a non-empty string, not {name!r}"
        raise AxisError(report(problem, remedy="Write make_axis(length, name)."))
    return name


def _product(*lengths: int) -> int:
    return math.prod(lengths)


def _as_axis(entry: object) -> Axis:
    if isinstance(entry, Axis):
        return entry
    if isinstance(entry, list | tuple):
        return Axes(entry).flatten(force=True)
    remedy = "Make one with make_axis(length, name), or give a dict {name: length}."
    if isinstance(entry, Integral):
        remedy = f"An axis goes by its name, not its position or length. {remedy}"
    raise AxisError(report(f"{entry!r} is not an axis", remedy=remedy))


def listed(axes: AxesLike) -> Sequence[Any]:
    """As `make_axes`, but names stay names, for a tensor's axes to resolve."""
    if isinstance(axes, Axes):
        return axes
    if isinstance(axes, str):
        return [axes]
    if isinstance(axes, Mapping) or not isinstance(axes, Iterable):
        return Axes(axes)
    return [entry if isinstance(entry, str) else _as_axis(entry) for entry in axes]


def make_axis(
    length: int | None = None,
    name: str | None = None,
    docstring: str | None = None,
    *,
    batch: bool | None = None,
    recurrent: bool | None = None,
) -> Axis:
    """Make an axis. A length left as None is set later, or taken from the arrays that are fed.

    An axis named `N`, or `batch` or `batch_size` in any case, is the batch axis, and one named
    `REC` the recurrent axis. The flags `batch` and `recurrent` overrule the name.
    """
    return Axis(length, name, docstring, batch=batch, recurrent=recurrent)


def make_axes(axes: AxesLike = ()) -> Axes:
    """Make `Axes` from an axis, an iterable of axes, a dict `{name: length}` or None.

    A nested list or tuple becomes one flattened axis. The axes of one dict are known to differ,
    so they are never warned of for looking alike.
    """
    made = Axes(axes)
    if isinstance(axes, Mapping):
        names = frozenset(made.names)
        for axis in made:
            axis._made_with = names
    return made


NO_AXES = Axes()
