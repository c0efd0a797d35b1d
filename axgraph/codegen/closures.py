"""Code that depends on fed lengths takes them as arguments, and so serves any plan that fits it."""

from __future__ import annotations

from typing import TypeVar

from axgraph.ir import polynomials
from axgraph.ir.instances import with_sizes
from axgraph.ir.symbolic import Symbolic, Symbols

T = TypeVar("T")

_MOST_CAPTURED = 1024

CAPTURED = Symbols.of_unknowns(_MOST_CAPTURED)
"""Its atom `k` stands for the `k`-th number that any routine captures. Emitters add more."""


def closed(routine: T) -> tuple[T, list[int]]:
    """The routine in terms of `CAPTURED`, and the plan's atoms that it captures."""
    numbers: dict[int, int] = {}
    captured: list[int] = []

    def renamed(size: Symbolic) -> int:
        for unknown in sorted(polynomials.unknowns(size.terms) - numbers.keys()):
            numbers[unknown] = len(captured)
            captured.append(size.symbols.numbered(unknown))
        assert len(captured) <= _MOST_CAPTURED
        return CAPTURED.of(
            {
                tuple(sorted((numbers[k] for k in monomial), reverse=True)): factor
                for monomial, factor in size.terms.items()
            }
        )

    return with_sizes(routine, renamed), captured
