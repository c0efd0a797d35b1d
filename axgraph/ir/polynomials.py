"""Polynomials with whole coefficients, in numbered unknowns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Monomial = tuple[Any, ...]
"""The unknowns that are multiplied, the highest first: numbers, or anything that has an order."""

Terms = dict[Monomial, int]
"""No coefficient is 0."""

Range = tuple[int, int]


def total(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    result: Terms = {}
    for monomial, factor in terms:
        result[monomial] = result.get(monomial, 0) + factor
    return {monomial: factor for monomial, factor in result.items() if factor}


def added(a: Terms, b: Terms, sign: int = 1) -> Terms:
    return total([*a.items(), *((monomial, sign * factor) for monomial, factor in b.items())])


def multiplied(a: Terms, b: Terms) -> Terms:
    return total(
        (tuple(sorted(ours + theirs, reverse=True)), m * n)
        for ours, m in a.items()
        for theirs, n in b.items()
    )


def divided(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """`q` and `r` with `a = q b + r`. If `b` divides `a`, `r` is 0."""
    lead = max(b, key=_graded)
    quotient: Terms = {}
    remainder: Terms = {}
    while a:
        monomial = max(a, key=_graded)
        rest = _without(monomial, lead)
        if rest is None or a[monomial] % b[lead]:
            remainder[monomial] = a[monomial]
            a = added(a, {monomial: a[monomial]}, -1)
        else:
            quotient[rest] = a[monomial] // b[lead]
            a = added(a, multiplied({rest: quotient[rest]}, b), -1)
    return quotient, remainder


def _graded(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for unknown in factor:
        if unknown not in rest:
            return None
        rest.remove(unknown)
    return tuple(rest)


def substituted(terms: Terms, unknown: int, value: Terms, divisor: int = 1) -> tuple[Terms, int]:
    """With `value / divisor` for `unknown`: a numerator, and what it is to be divided by."""
    degree = max(monomial.count(unknown) for monomial in terms)
    parts: list[tuple[Monomial, int]] = []
    for monomial, factor in terms.items():
        power = monomial.count(unknown)
        part = {tuple(k for k in monomial if k != unknown): factor * divisor ** (degree - power)}
        for _ in range(power):
            part = multiplied(part, value)
        parts += part.items()
    return total(parts), divisor**degree


def unknowns(terms: Terms) -> set[int]:
    return {unknown for monomial in terms for unknown in monomial}


def evaluated(terms: Terms, values: Sequence[int] | Mapping[Any, Any]) -> int:
    result = 0
    for monomial, factor in terms.items():
        for unknown in monomial:
            factor *= values[unknown]
        result += factor
    return result


def interval(terms: Terms, range_of: Callable[[int], Range]) -> Range:
    """Bounds, which take each term by itself."""
    lowest = highest = 0
    for monomial, factor in terms.items():
        low = high = factor
        for unknown in monomial:
            least, most = range_of(unknown)
            corners = low * least, low * most, high * least, high * most
            low, high = min(corners), max(corners)
        lowest, highest = lowest + low, highest + high
    return lowest, highest


def lower_bound(terms: Terms, range_of: Callable[[int], Range]) -> int:
    """It counts each unknown from its least value, which shows, for one, that `x y − x ≥ 0`."""
    for unknown in unknowns(terms):
        if least := range_of(unknown)[0]:
            terms, _ = substituted(terms, unknown, {(unknown,): 1, (): least})
    return interval(terms, lambda k: (0, range_of(k)[1] - range_of(k)[0]))[0]
