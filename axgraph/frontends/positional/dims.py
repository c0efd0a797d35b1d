"""Arithmetic on lengths that are left to the feed.

A *size* is an `int` or a `Dim`. Every function here takes both, and gives an `int` wherever the
result does not depend on an open length.

A `Dim` holds for whatever is fed, 0 and 1 included, as a model's file must. A `Symbolic` is the
same kind of polynomial, but belongs to one plan, and is simplified for that plan's lengths.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from axgraph.ir import polynomials, symbolic
from axgraph.ir.polynomials import Terms
from axgraph.lengths import Length

Size: TypeAlias = "int | Dim"

ENDLESS = 2**31 - 1
"""Models write this, or more, for "up to the end"; no open length is taken to exceed it."""


class Unsimplified(NamedTuple):
    """One of this module's functions, of sizes for which it cannot be simplified."""

    function: Callable[[Size, Size], Size]
    left: Size
    right: Size


Atom: TypeAlias = Length | Unsimplified


class Unknown:
    """An atom as a factor in `Terms`, where factors are kept in order."""

    def __init__(self, atom: Atom) -> None:
        self.atom, self._number = atom, next(_NUMBERS)

    def __lt__(self, other: Unknown) -> bool:
        return self._number < other._number


_NUMBERS = itertools.count()
_UNKNOWNS: WeakValueDictionary[Atom, Unknown] = WeakValueDictionary()
_MADE: WeakValueDictionary[frozenset[object], Dim] = WeakValueDictionary()


class Dim:
    """A polynomial in open lengths and calls. Equal polynomials are one object."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        atoms = [unknown.atom for monomial in terms for unknown in monomial]
        self.leaves: tuple[Length, ...] = tuple(
            dict.fromkeys(leaf for atom in atoms for leaf in _leaves(atom))
        )
        self.is_natural: bool = min(terms.values()) > 0 and all(map(_is_natural, atoms))

    @cached_property
    def extent(self) -> Length:
        """This size as the length of an axis."""
        if self is of(self.leaves[0]):
            return self.leaves[0]
        return Length.derive(self._at, *self.leaves)  # type: ignore[arg-type]

    def _at(self, *values: Size) -> Size:
        return self._substituted(dict(zip(self.leaves, values, strict=True)))

    def _substituted(self, values: dict[Atom, Size]) -> Size:
        def value(atom: Atom) -> Size:
            if atom not in values:
                assert isinstance(atom, Unsimplified)
                left, right = (
                    x._substituted(values) if isinstance(x, Dim) else x
                    for x in (atom.left, atom.right)
                )
                values[atom] = atom.function(left, right)
            return values[atom]

        found = {unknown: value(unknown.atom) for monomial in self.terms for unknown in monomial}
        return polynomials.evaluated(self.terms, found)

    def __add__(self, other: Size) -> Size:
        return _polynomial(polynomials.added(self.terms, _terms(other)))

    def __mul__(self, other: Size) -> Size:
        return _polynomial(polynomials.multiplied(self.terms, _terms(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return quotient(other, self)

    def __bool__(self) -> bool:
        raise TypeError("an open length has no truth value")

    def __repr__(self) -> str:
        return "?"


class OpenLength(ValueError):
    """A size had to be a number, and is not."""

    def __init__(self, size: Dim) -> None:
        super().__init__("it needs a length that is left to the feed")
        self.size = size


def fixed(size: Size) -> int:
    if isinstance(size, Dim):
        raise OpenLength(size)
    return size


def of(atom: Atom) -> Size:
    return _polynomial({(_UNKNOWNS.setdefault(atom, Unknown(atom)),): 1})


def extent(size: Size) -> Length:
    return size.extent if isinstance(size, Dim) else Length(int(size))


def product(sizes: list[Size] | tuple[Size, ...]) -> Size:
    return math.prod(sizes)


def quotient(a: Size, b: Size) -> Size:
    """`a / b`, rounded down."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        if b == 0:
            raise ValueError("a length is divided by zero")
        return a // b
    if len(_terms(b)) == 1:
        whole, rest = polynomials.divided(_terms(a), _terms(b))
        if not rest:
            return _polynomial(whole)
    return of(Unsimplified(quotient, a, b))


def smaller(a: Size, b: Size) -> Size:
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return min(a, b)
    return a if _at_most(a, b) else b if _at_most(b, a) else of(Unsimplified(smaller, a, b))


def larger(a: Size, b: Size) -> Size:
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return symbolic.larger(a, b)
    return b if _at_most(a, b) else a if _at_most(b, a) else of(Unsimplified(larger, a, b))


def less(a: Size, b: Size) -> Size:
    """1 if `a < b`, and otherwise 0."""
    return 1 if _at_most(a + 1, b) else 0 if _at_most(b, a) else of(Unsimplified(less, a, b))


def equal(a: Size, b: Size) -> Size:
    return 1 - less(a, b) - less(b, a)


def either(condition: Size, a: Size, b: Size) -> Size:
    """`a` if the condition is 1, and `b` if it is 0."""
    return b + condition * (a - b)


def sliced(length: Size, start: Size, stop: Size, step: int) -> tuple[Size, Size]:
    """The first position and the count of `range(length)[start:stop:step]`."""
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(index: Size) -> Size:
        if not isinstance(index, Dim) and isinstance(length, Dim) and abs(index) >= ENDLESS:
            return high if index > 0 else low
        return either(less(index, 0), larger(index + length, low), smaller(index, high))

    first, end = clamped(start), clamped(stop)
    distance = larger(end - first if step > 0 else first - end, 0)
    return larger(first, 0), quotient(distance + abs(step) - 1, abs(step))


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): int(size)} if size else {}


def _polynomial(terms: Terms) -> Size:
    if terms.keys() <= {()}:
        return terms.get((), 0)
    key = frozenset(terms.items())
    made = _MADE.get(key)
    return _MADE.setdefault(key, Dim(terms)) if made is None else made


def _leaves(atom: Atom) -> list[Length]:
    if isinstance(atom, Length):
        return [atom]
    return [leaf for x in (atom.left, atom.right) if isinstance(x, Dim) for leaf in x.leaves]


def _is_natural(atom: Atom) -> bool:
    """Whether it is surely not negative."""
    if isinstance(atom, Length) or atom.function is less:
        return True
    sides = [_at_most(0, atom.left), _at_most(0, atom.right)]
    return any(sides) if atom.function is larger else all(sides)


def _at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` whatever is fed."""
    gap = b - a
    return gap.is_natural if isinstance(gap, Dim) else gap >= 0
