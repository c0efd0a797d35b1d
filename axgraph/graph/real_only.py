"""The primitives that take complex operands only move or add them. All others refuse them here."""

from __future__ import annotations

from axgraph.errors import report

_ORDERINGS = ("max", "min", "less", "greater", "sort", "cummax")


def refusal(what: str) -> TypeError:
    is_ordering = what.removeprefix("arg").removeprefix("search").startswith(_ORDERINGS)
    problem = "complex numbers have no order" if is_ordering else "the operands must be real"
    return TypeError(report(f"{what}: {problem}", remedy="Take ng.real, ng.imag or ng.abs first."))
