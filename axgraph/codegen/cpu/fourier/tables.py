"""Make the roots of unity, and any chirp. That is done in each call, since a length may be fed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from axgraph.codegen.cpu.fourier.lengths import Method, Passes, Tables
from axgraph.codegen.cpu.fourier.planes import MARGIN, Complex, Planes, Signals
from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.llvm import elementary
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.scalar_functions import cast
from axgraph.codegen.llvm.values import FLOAT64, INT64, Value

_RUN = 128  # of roots, each the product of the run's first and one from the very first run


@dataclass(frozen=True)
class MakeTables(Routine):
    """The arguments are the tables, the elements in each of their planes, the points, the length of
    the complex transform, and the passes.
    """

    dtype: np.dtype
    method: Method

    def emit(self, f: Function) -> None:
        arguments, _, _, scratch = Signature.declare(f)
        start = arguments.pointer(self.dtype) + MARGIN
        apart, points, length = (arguments.integer() for _ in range(3))
        tables = Tables(Planes(start, apart))
        _write_roots(tables.roots, points)
        if self.method.may_chirp:
            tables.convolved.store(0)
            with f.when(self._has_other_factors(length)):
                passes = Passes(self.method.radices, arguments.words(len(self.method.radices)))
                _write_chirp(tables, length, passes, Planes(scratch.to(self.dtype) + MARGIN, apart))

    def _has_other_factors(self, length: Value) -> Value:
        f, left = length.f, Variable(length)
        for radix in self.method.radices:
            with f.forever() as divided_out:
                quotient, rest = divmod(left.get(), radix)
                with f.when(rest.differs(0)):
                    f.jump(divided_out)
                left.set(quotient)
        return left.get() > 1


def _root(power: Value, order: Value) -> Complex:
    """exp(−2πi · power / order), in float64."""
    angle = cast(power, FLOAT64) / cast(order, FLOAT64) * (-2 * math.pi)
    return Complex(elementary.cos(angle), elementary.sin(angle))


def _rounded(z: Complex, like: Planes) -> Complex:
    return Complex(cast(z.re, like.re.dtype), cast(z.im, like.re.dtype))


def _write_roots(table: Planes, order: Value) -> None:
    f = order.f
    lanes, first_run = (
        f.machine.lanes(FLOAT64),
        Planes(f.stack_array(2 * _RUN, FLOAT64), f.index(_RUN)),
    )
    with f.loop(0, order.at_most(_RUN), lanes) as k:
        first_run.store(k, _root(f.ramp(1, INT64, lanes) + k, order))
    with f.loop(0, order, _RUN) as start:
        first = _root(start, order)
        with f.loop(0, (order - start).at_most(_RUN), lanes) as k:
            table.store(start + k, _rounded(first_run.load(k, lanes).times(first), table))


def _write_chirp(tables: Tables, length: Value, passes: Passes, scratch: Planes) -> None:
    f, dtype = length.f, scratch.re.dtype
    power = Variable(f.index(1))
    with f.forever() as found:
        with f.when(power.get() * 4 >= length):
            f.jump(found)
        power.set(power.get() * 2)
    longer = power.get() * 8
    for shorter in power.get() * 6, power.get() * 5:
        longer = (shorter >= length * 2).select(shorter, longer)
    tables.convolved.store(longer)
    _write_roots(tables.longer_roots, longer)

    lanes, signals = f.machine.lanes(FLOAT64), Signals.of(1, scratch.re)
    with f.loop(0, length, lanes) as k:
        positions = f.ramp(1, INT64, lanes) + k
        chirp = _root(positions * positions % (length * 2), length * 2)
        tables.chirp.store(k, _rounded(chirp, scratch))
    for plane in scratch.re, scratch.im:
        signals.clear(plane, 0, longer)
    with f.loop(0, length) as k:
        tap = tables.chirp.load(k).conjugate()
        scratch.store(k, tap)
        scratch.store(longer - k, tap)  # the first lands in the margin
    spectrum, _ = passes.run(scratch, scratch.following(), longer, 1, tables.longer_roots, 1)
    with signals.each(spectrum, 0, longer) as k:
        signals.put(tables.filter, k, signals.at(spectrum, k).scaled(1.0 / cast(longer, dtype)))
