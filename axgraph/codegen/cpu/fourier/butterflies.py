"""One pass of Stockham's algorithm, which needs no reordering of its input or its output."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from axgraph.codegen.cpu.fourier.planes import Complex, Planes
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import Value

RADICES = 8, 4, 2, 3, 5, 7, 11, 13
"""In the order in which they are divided out of a length."""


@dataclass(frozen=True)
class Pass(Routine):
    """`y[p, k, q] = roots[p · k · step] · Σ x[j, p, q] · exp(−2πi · j · k / radix)`, summed over j.

    `p` counts the `groups`, and vectors run along `q`, which has `run` positions. If that is less
    than a vector, what a store writes beyond its run is overwritten by the next.
    """

    dtype: np.dtype
    radix: int

    def emit(self, f: Function) -> None:
        f.pointer_parameter()
        f.spills_vectors, lanes = True, f.machine.lanes(self.dtype)
        starts = [f.pointer_parameter(self.dtype) for _ in range(3)]
        apart, roots_apart, step, groups, run = (f.integer_parameter() for _ in range(5))
        x, y, roots = map(Planes, starts, (apart, apart, roots_apart))
        last = (run - lanes).at_least(0)

        def group(p: Value, twiddles: Sequence[Complex]) -> None:
            with f.loop(0, run, lanes) as position:
                q = position.at_most(last)
                source, target = p * run + q, p * self.radix * run + q
                points = [x.load(source + groups * run * j, lanes) for j in range(self.radix)]
                for k, z in enumerate(transformed(points)):
                    y.store(target + run * k, z.times(twiddles[k - 1]) if k and twiddles else z)

        group(f.index(0), ())
        with f.loop_if_any(1, groups) as p:
            group(p, [roots.load(p * step * k) for k in range(1, self.radix)])


def transformed(points: Sequence[Complex]) -> list[Complex]:
    """The discrete Fourier transform of a few points, written out."""
    n = len(points)
    if n % 2:
        return _of_odd_length(points)
    evens, odds = transformed(points[::2]), transformed(points[1::2])
    odds = [_rotated(z, k, n) for k, z in enumerate(odds)]
    return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]


def _rotated(z: Complex, k: int, n: int) -> Complex:
    if 4 * k % n == 0:
        return z.turned() if k else z
    root = cmath.exp(-2j * cmath.pi * k / n)
    return z.times(Complex(z.re.like(root.real), z.re.like(root.imag)))


def _of_odd_length(points: Sequence[Complex]) -> list[Complex]:
    """Points `j` and `n − j` meet the same cosines, and sines of opposite signs."""
    n, first = len(points), points[0]
    pairs = [(points[j], points[n - j]) for j in range(1, n // 2 + 1)]
    sums, gaps = [a.plus(b) for a, b in pairs], [a.minus(b) for a, b in pairs]
    found = [reduce(Complex.plus, sums, first)] * n
    for k in range(1, n // 2 + 1):
        roots = [cmath.exp(2j * cmath.pi * (j * k % n) / n) for j in range(1, n // 2 + 1)]
        even = _weighted(first, sums, [root.real for root in roots])
        odd = _weighted(gaps[0].scaled(roots[0].imag), gaps[1:], [root.imag for root in roots[1:]])
        found[k], found[n - k] = even.plus(odd.turned()), even.minus(odd.turned())
    return found


def _weighted(total: Complex, terms: Sequence[Complex], weights: Sequence[float]) -> Complex:
    for z, weight in zip(terms, weights, strict=True):
        total = Complex(z.re.fma(weight, total.re), z.im.fma(weight, total.im))
    return total
