"""A complex transform of any length, in scratch memory.

A length that the radices divide takes a pass for each factor. Any other is Bluestein's: a
convolution with a chirp, by two transforms of a longer length that they do divide.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axgraph.codegen.cpu.fourier.butterflies import RADICES
from axgraph.codegen.cpu.fourier.planes import Planes, Signals
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.symbolic import Symbolic

LONGEST_CONVOLUTION = 3
"""Times the length. It is the first 4, 5 or 6 times a power of two from twice the length on."""


class Method(NamedTuple):
    """The passes that a length may need, and whether it may need a chirp."""

    radices: tuple[int, ...]
    may_chirp: bool

    @staticmethod
    def for_length(n: int) -> Method:
        if isinstance(n, Symbolic):
            return Method(RADICES, True)
        used = []
        for radix in RADICES:
            while n % radix == 0:
                used.append(radix)
                n //= radix
        return Method(tuple(dict.fromkeys(used)), False) if n == 1 else Method(RADICES[:5], True)


class Tables(NamedTuple):
    """`roots` are the powers of exp(−2πi / points). The others are made only for a chirp."""

    roots: Planes

    @property
    def convolved(self) -> Pointer:
        """The word that holds the convolution's length, or 0."""
        return self.roots.re.to(np.dtype(np.int64)) + -1

    @property
    def longer_roots(self) -> Planes:
        return self.roots.following(1)

    @property
    def chirp(self) -> Planes:
        return self.roots.following(2)

    @property
    def filter(self) -> Planes:
        """The transform of the chirp's conjugate, over the convolution's length."""
        return self.roots.following(3)


class Passes(NamedTuple):
    """`closures` has a `Pass` for each of the `radices`."""

    radices: tuple[int, ...]
    closures: Pointer

    def run(
        self, x: Planes, spare: Planes, length: Value, width: int, roots: Planes, step: Index
    ) -> tuple[Planes, Planes]:
        """The planes with the result, and the others. `roots[step]` is the length's first root."""
        f = length.f
        source, target = Variable(x.re.address()), Variable(spare.re.address())
        left, done = Variable(length), Variable(f.index(1))
        for k, radix in enumerate(self.radices):
            with f.forever() as divided_out:
                groups, rest = divmod(left.get(), radix)
                with f.when(rest.differs(0)):
                    f.jump(divided_out)
                here, there = source.get(), target.get()
                places = here.as_pointer(), there.as_pointer(), roots.re, x.apart, roots.apart
                counts = done.get() * step, groups, done.get() * width
                f.call_closure((self.closures + k).load(), *places, *counts)
                source.set(there)
                target.set(here)
                left.set(groups)
                done.set(done.get() * radix)
        found, other = (Planes(p.get().as_pointer(x.re.dtype), x.apart) for p in (source, target))
        return found, other


@dataclass(frozen=True)
class AnyLength(Routine):
    """Transforms `x`, with the help of `spare`. It gives the address of the one with the result."""

    dtype: np.dtype
    width: int
    method: Method

    def emit(self, f: Function) -> None:
        f.pointer_parameter()
        passes = Passes(self.method.radices, f.pointer_parameter())
        starts = [f.pointer_parameter(self.dtype) for _ in range(3)]
        apart, tables_apart, length, step = (f.integer_parameter() for _ in range(4))
        x, spare, roots = map(Planes, starts, (apart, apart, tables_apart))
        if self.method.may_chirp:
            with f.when(Tables(roots).convolved.load() > 0):
                f.give(self._by_chirp(passes, x, spare, length, Tables(roots)).re.address())
        f.give(passes.run(x, spare, length, self.width, roots, step)[0].re.address())

    def _by_chirp(
        self, passes: Passes, x: Planes, spare: Planes, length: Value, tables: Tables
    ) -> Planes:
        signals = Signals.of(self.width, x.re)
        longer = tables.convolved.load()
        signals.multiply(x, tables.chirp, length)
        for plane in x.re, x.im:
            signals.clear(plane, length, longer)
        x, spare = passes.run(x, spare, longer, self.width, tables.longer_roots, 1)
        signals.multiply(x, tables.filter, longer)
        x, _ = passes.run(x.swapped(), spare.swapped(), longer, self.width, tables.longer_roots, 1)
        signals.multiply(x.swapped(), tables.chirp, length)
        return x.swapped()
