"""Complex numbers in registers, and in memory as a plane of real and one of imaginary parts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from axgraph.codegen.llvm.function import Index
from axgraph.codegen.llvm.values import Pointer, Value

MARGIN = 32
"""The elements on either side of a plane. A last vector may read or write so far beyond it."""


class Complex(NamedTuple):
    re: Value
    im: Value

    def plus(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def times(self, other: Complex) -> Complex:
        return Complex(
            (-self.im).fma(other.im, self.re * other.re), self.im.fma(other.re, self.re * other.im)
        )

    def scaled(self, factor: Value | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def turned(self) -> Complex:
        """Times −i."""
        return Complex(self.im, -self.re)


class Planes(NamedTuple):
    """The imaginary parts lie `apart` elements after the real ones."""

    re: Pointer
    apart: Value

    @property
    def im(self) -> Pointer:
        return self.re + self.apart

    def swapped(self) -> Planes:
        """With its parts swapped, a signal is transformed by the conjugate matrix."""
        return Planes(self.im, -self.apart)

    def following(self, count: int = 1) -> Planes:
        """Another pair, so many pairs further."""
        return Planes(self.re + self.apart * (2 * count), self.apart)

    def load(self, at: Index, lanes: int = 1, stride: int = 1) -> Complex:
        return Complex((self.re + at).load(lanes, stride), (self.im + at).load(lanes, stride))

    def store(self, at: Index, z: Complex) -> None:
        (self.re + at).store(z.re)
        (self.im + at).store(z.im)


class Signals(NamedTuple):
    """How planes hold `width` signals: point `k` of each lies at `k · width`, side by side.

    A vector of `lanes` holds one point of all the signals or, of a lone signal, several points.
    """

    width: int
    lanes: int

    @staticmethod
    def of(width: int, plane: Pointer) -> Signals:
        return Signals(width, max(width, plane.f.machine.lanes(plane.dtype)))

    @contextmanager
    def each(self, like: Planes, first: Index, end: Index) -> Iterator[Value]:
        with like.re.f.loop_if_any(first, end, self.lanes // self.width) as k:
            yield k

    def at(self, x: Planes, k: Value, step: int = 1) -> Complex:
        """The points from `k` on, in the direction of `step`."""
        return x.load(k * self.width, self.lanes, step if self.width == 1 else 1)

    def put(self, x: Planes, k: Value, z: Complex) -> None:
        x.store(k * self.width, z)

    def factors(self, table: Planes, k: Value) -> Complex:
        """The entries that go with those points."""
        return table.load(k, self.lanes // self.width)

    def multiply(self, x: Planes, table: Planes, count: Index) -> None:
        with self.each(x, 0, count) as k:
            self.put(x, k, self.at(x, k).times(self.factors(table, k)))

    def clear(self, plane: Pointer, first: Index, end: Index) -> None:
        with plane.f.loop_if_any(first * self.width, end * self.width, self.lanes) as at:
            (plane + at).store(plane.f.constant(0, plane.dtype, self.lanes))

    def scale(self, plane: Pointer, count: Index, factor: Value) -> None:
        with plane.f.loop_if_any(0, count * self.width, self.lanes) as at:
            (plane + at).store((plane + at).load(self.lanes) * factor)
