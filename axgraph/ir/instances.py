"""Put other values in place of the symbolic sizes of a plan, a routine or any part of one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from axgraph.ir.indexing import Dimension
from axgraph.ir.symbolic import Symbolic, typical, value_of

T = TypeVar("T")

_PLAIN = frozenset({int, bool, str, float, type(None), Dimension})


def with_sizes(whole: T, replacement: Callable[[Symbolic], Any]) -> T:
    """A copy of tuples, lists, sets, dicts, dataclasses and partials, as far as they hold sizes.

    What was one object stays one.
    """
    copies: dict[int, Any] = {}

    def copied(x: Any) -> Any:
        if type(x) in _PLAIN:
            return x
        if isinstance(x, Symbolic):
            return replacement(x)
        if id(x) not in copies:
            parts, rebuilt = _taken_apart(x)
            new = [copied(part) for part in parts]
            is_same = all(ours is theirs for ours, theirs in zip(parts, new, strict=True))
            copies[id(x)] = x, x if is_same else rebuilt(new)  # `x` is kept, and so is its id
        return copies[id(x)][1]

    return copied(whole)


def _taken_apart(x: Any) -> tuple[Sequence[Any], Callable[[list[Any]], Any]]:
    if isinstance(x, tuple | list | frozenset | set):
        return list(x), getattr(type(x), "_make", type(x))
    if isinstance(x, dict):
        return list(x.items()), dict
    if isinstance(x, partial):
        return x.args, lambda args: partial(x.func, *args, **x.keywords)
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return [getattr(x, field.name) for field in dataclasses.fields(x)], lambda new: type(x)(
            *new
        )
    return (), list


def holds_symbols(whole: Any) -> bool:
    return with_sizes(whole, lambda size: None) is not whole


def as_typical(whole: T) -> T:
    return with_sizes(whole, typical)


def at_values(whole: T, values: Sequence[int]) -> T:
    """`whole` as it is when the atoms have these values."""

    def number(size: Symbolic) -> int:
        value = value_of(size, values)
        return value if size.axis is None else Dimension.of(size.axis, value)

    return with_sizes(whole, number) if values else whole
