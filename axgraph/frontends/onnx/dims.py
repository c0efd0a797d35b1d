"""Arithmetic on lengths that are left to the feed.

A *size* is an `int` or a `Dim`. Every function here takes both, and gives an `int` wherever the
result does not depend on an open length.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from axgraph.ir import symbolic
from axgraph.lengths import Length

Size: TypeAlias = "int | Dim"

ENDLESS = 2**31 - 1
"""Models write this, or more, for "up to the end"; no open length is taken to exceed it."""


class Call(NamedTuple):
    """One of this module's functions, of sizes for which it cannot be simplified."""

    function: Callable[[Size, Size], Size]
    left: Size
    right: Size


Atom: TypeAlias = Length | Call
Product: TypeAlias = frozenset[tuple[Atom, int]]  # atoms with their powers

_ONE: Product = frozenset()
_MADE: WeakValueDictionary[frozenset[tuple[Product, int]], Dim] = WeakValueDictionary()


class Dim:
    """A polynomial in open lengths and calls. Equal polynomials are one object."""

    def __init__(self, terms: Mapping[Product, int]) -> None:
        self.terms = terms
        atoms = [atom for product in terms for atom, _ in product]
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
                assert isinstance(atom, Call)
                left, right = (
                    x._substituted(values) if isinstance(x, Dim) else x
                    for x in (atom.left, atom.right)
                )
                values[atom] = atom.function(left, right)
            return values[atom]

        return sum(
            factor * product([value(atom) for atom, power in atoms for _ in range(power)])
            for atoms, factor in self.terms.items()
        )

    def __add__(self, other: Size) -> Size:
        terms = Counter(self.terms)
        terms.update(_terms(other))
        return _polynomial(terms)

    def __mul__(self, other: Size) -> Size:
        terms: Counter[Product] = Counter()
        for ours, m in self.terms.items():
            for theirs, n in _terms(other).items():
                terms[frozenset((Counter(dict(ours)) + Counter(dict(theirs))).items())] += m * n
        return _polynomial(terms)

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


def of(atom: Atom) -> Size:
    return _polynomial({frozenset([(atom, 1)]): 1})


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
        ((atoms, divisor),) = _terms(b).items()
        below = Counter(dict(atoms))
        above = [(Counter(dict(own)), n) for own, n in _terms(a).items()]
        if all(n % divisor == 0 and below <= own for own, n in above):
            return _polynomial({frozenset((own - below).items()): n // divisor for own, n in above})
    return of(Call(quotient, a, b))


def smaller(a: Size, b: Size) -> Size:
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return min(a, b)
    return a if _at_most(a, b) else b if _at_most(b, a) else of(Call(smaller, a, b))


def larger(a: Size, b: Size) -> Size:
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return symbolic.larger(a, b)
    return b if _at_most(a, b) else a if _at_most(b, a) else of(Call(larger, a, b))


def less(a: Size, b: Size) -> Size:
    """1 if `a < b`, and otherwise 0."""
    return 1 if _at_most(a + 1, b) else 0 if _at_most(b, a) else of(Call(less, a, b))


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


def _terms(size: Size) -> Mapping[Product, int]:
    return size.terms if isinstance(size, Dim) else {_ONE: size} if size else {}


def _polynomial(terms: Mapping[Product, int]) -> Size:
    terms = {atoms: int(n) for atoms, n in terms.items() if n}
    if terms.keys() <= {_ONE}:
        return terms.get(_ONE, 0)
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
