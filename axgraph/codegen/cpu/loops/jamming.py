"""Unroll and jam a reduction whose terms share operands, as those of a depthwise filter do.

A few positions of some loops are written out side by side. Their totals stay in registers, and
what several of them read is loaded once. It is to a nest what a microtile is to a product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from axgraph.codegen.cpu.body import Body
from axgraph.ir.symbolic import Symbolic, typical
from axgraph.plan.dims import Dim
from axgraph.plan.steps import Load, Reduction

_HIGHEST_COST = 8  # of a body; in a longer one, loads hardly count
_LARGEST_FACTOR = 8
_UNEVEN_FACTORS = (4, 6)  # for one loop, which then has a second for its last positions
_TERMS_IN_REGISTERS = 16  # of each total, so that adding it to memory costs little
_LEAST_GAIN = 1.3


class Jam(NamedTuple):
    """Each loop's positions side by side, and the reduced loops that run within the vector loop."""

    factors: tuple[int, ...]
    inside: tuple[int, ...]


def jam_for(body: Body, dims: Sequence[Dim], vector: int, registers: int) -> Jam | None:
    (output, *others), strides = body.outputs, dims[vector].strides
    if others or not isinstance(output, Reduction) or body.indexed or body.cost > _HIGHEST_COST:
        return None
    if (
        None in body.operands
        or not strides[output.operand]
        or any(x != 0 and x != 1 for x in strides)
    ):
        return None
    loops = tuple(
        _Loop(typical(n), k != vector, isinstance(n, Symbolic), tuple(map(typical, steps)))
        for k, (n, steps, _) in enumerate(dims)
    )
    loaded = tuple(x.operand for x in body.code if isinstance(x, Load))
    return _best(loops, loaded, output.operand, registers)


class _Loop(NamedTuple):
    length: int
    may_unroll: bool
    is_fed: bool
    strides: tuple[int, ...]

    def left_over(self, factor: int) -> float:
        """The share of its positions that remain after whole passes."""
        return ((factor - 1) / 2 if self.is_fed else self.length % factor) / self.length


@lru_cache(maxsize=256)
def _best(
    loops: tuple[_Loop, ...], loaded: tuple[int, ...], target: int, registers: int
) -> Jam | None:
    kept = [k for k, loop in enumerate(loops) if loop.strides[target] and loop.may_unroll][-2:]
    inside: list[int] = []
    for k in reversed([k for k, loop in enumerate(loops) if not loop.strides[target]]):
        if math.prod(loops[j].length for j in inside) < _TERMS_IN_REGISTERS:
            inside.insert(0, k)
    depth = math.prod(loops[k].length for k in inside)

    def options() -> Iterator[tuple[int, ...]]:
        each = (_factors(x) if k in kept + inside[-2:] else [1] for k, x in enumerate(loops))
        for factors in itertools.product(*each):
            totals = math.prod(factors[k] for k in kept)
            fits = totals <= registers // 2 + 1 and math.prod(factors) <= registers * 5 // 2
            if fits and sum(map(bool, map(_Loop.left_over, loops, factors))) <= 1:
                yield factors

    @cache
    def instructions(factors: tuple[int, ...]) -> float:
        """For a term. Longer code must gain something, since it takes longer to compile."""
        terms = math.prod(factors)
        loads = sum(len(set(offsets(loops, factors, operand))) for operand in loaded)
        whole = 1 + (loads + 3) / terms + 2 / depth + terms / 1000
        for k, share in enumerate(map(_Loop.left_over, loops, factors)):
            if share:
                rest = instructions((*factors[:k], 1, *factors[k + 1 :]))
                return (1 - share) * whole + share * rest + 0.05
        return whole

    best = min(options(), key=instructions)
    gain = (1 + len(loaded) + 2 / depth) / instructions(best)
    return Jam(best, tuple(inside)) if gain >= _LEAST_GAIN else None


def _factors(loop: _Loop) -> list[int]:
    factors = range(1, min(loop.length, _LARGEST_FACTOR if loop.may_unroll else 1) + 1)
    return [n for n in factors if not loop.left_over(n) or n in _UNEVEN_FACTORS]


def offsets(loops: Sequence[_Loop | Dim], factors: Sequence[int], operand: int) -> list[int]:
    """Where each of the positions that are side by side lies, from the first."""
    found = [0]
    for loop, factor in zip(loops, factors, strict=True):
        found = [x + k * loop.strides[operand] for x in found for k in range(factor)]
    return found
