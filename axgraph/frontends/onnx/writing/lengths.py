"""An exported graph's lengths: numbers, or nodes that work them out from the inputs' shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

from axgraph import Axis, Op
from axgraph.frontends.onnx.writing.builder import Builder, Value, integers
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Atom, Dim, Size
from axgraph.frontends.positional.formulas import expression
from axgraph.graph.dtypes import INT64
from axgraph.graph.op import Tie
from axgraph.lengths import Length


class UnknownLength(Exception):
    """A length is neither set nor worked out from what is fed."""


class Lengths:
    """The lengths of a graph whose `inputs` are fed, and whose ops pair axes as `ties` say."""

    def __init__(self, builder: Builder, inputs: Mapping[str, Op], ties: Sequence[Tie]) -> None:
        self._builder = builder
        self._given: dict[Length, Size] = {}
        self._sources: dict[Length, tuple[str, int]] = {}
        self._names: dict[Size, str] = {}
        self._values: dict[Size, Value] = {}
        self._found: dict[Length, Size] = {}
        fed = [(axis, name, k) for name, op in inputs.items() for k, axis in enumerate(op.axes)]
        pairs = [(tie.left.extent, tie.right.extent) for tie in ties]
        pairs = [pair for pair in pairs if None in (pair[0].value, pair[1].value)]
        self._spread(pairs)
        for axis, name, position in fed:
            if not self._is_settled(axis.extent):
                self._given[axis.extent] = dims.of(axis.extent)
                self._sources[axis.extent] = name, position
                self._spread(pairs)
            self.symbol(axis)

    def _is_settled(self, length: Length) -> bool:
        size = expression(length, self._given)
        return not isinstance(size, Dim) or all(leaf in self._sources for leaf in size.leaves)

    def _spread(self, pairs: Sequence[tuple[Length, Length]]) -> None:
        """Give each free length that is paired with a settled one that one's value."""
        both = [*pairs, *(pair[::-1] for pair in pairs)]
        free = [(a, b) for a, b in both if a.formula is None and a.value is None]
        while found := {
            a: expression(b, self._given)
            for a, b in free
            if a not in self._given and self._is_settled(b)
        }:
            self._given.update(found)

    def size(self, length: Axis | Length) -> Size:
        extent = length.extent if isinstance(length, Axis) else length
        if extent not in self._found:
            if not self._is_settled(extent):
                raise UnknownLength(
                    f"axis {length.label!r}" if isinstance(length, Axis) else "an axis"
                )
            self._found[extent] = expression(extent, self._given)
        return self._found[extent]

    def symbol(self, axis: Axis) -> int | str:
        """The length, or a name for it: the axis's, with a suffix if that means another length."""
        size = self.size(axis)
        if not isinstance(size, Dim):
            return size
        if size not in self._names:
            wanted = axis.label if axis.is_named else "length"
            names = itertools.chain([wanted], (f"{wanted}_{k}" for k in itertools.count(1)))
            self._names[size] = next(name for name in names if name not in self._names.values())
        return self._names[size]

    def vector(self, sizes: Iterable[Size]) -> Value:
        """An int64 tensor of these sizes."""
        listed = list(sizes)
        if not any(isinstance(size, Dim) for size in listed):
            return integers(listed)  # type: ignore[arg-type]
        parts = [self._value(size) for size in listed]
        return parts[0] if len(parts) == 1 else self._builder.emit("Concat", *parts, axis=0)

    def scalar(self, size: Size) -> Value:
        return self._builder.emit("Squeeze", self._value(size))

    def _value(self, size: Size) -> Value:
        if not isinstance(size, Dim):
            return integers([size])
        if size not in self._values:
            emit = self._builder.emit
            terms: list[Value] = []
            for monomial, factor in size.terms.items():
                factors: list[Value] = []
                factors += sorted(self._atom(unknown.atom) for unknown in monomial)
                if factor != 1 or not factors:
                    factors.append(integers([factor]))
                terms.append(reduce(partial(emit, "Mul"), factors))
            self._values[size] = reduce(partial(emit, "Add"), terms)
        return self._values[size]

    def _atom(self, atom: Atom) -> str:
        emit = self._builder.emit
        if isinstance(atom, Length):
            name, position = self._sources[atom]
            return emit("Shape", name, start=position, end=position + 1)
        a, b = self._value(atom.left), self._value(atom.right)
        if atom.function is dims.quotient:
            return emit("Div", emit("Sub", a, emit("Mod", a, b)), b)
        if atom.function is dims.less:
            return self._builder.cast(emit("Less", a, b), INT64)
        return emit("Min" if atom.function is dims.smaller else "Max", a, b)
