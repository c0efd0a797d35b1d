"""The ops and layers that a layer holds in its attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import axgraph as ng
from axgraph.pickling import Portable


class Holder(Portable):
    """An object whose attributes are searched for ops."""

    _copies_functions = False


def with_ops(value: Any, replacement: Callable[[ng.Op], ng.Op]) -> Any:
    """`value`, with each op in its lists, tuples and dicts replaced. What has none stays itself."""
    if isinstance(value, ng.Op):
        return replacement(value)
    if not isinstance(value, dict | list | tuple):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [with_ops(entry, replacement) for entry in old]
    if all(ours is theirs for ours, theirs in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    return getattr(type(value), "_make", type(value))(new)


def holders_in(value: Any) -> list[Holder]:
    """Those that `value` is or holds, at any depth, each before those that it holds."""
    found: dict[int, Holder] = {}
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, Holder):
            if id(value) not in found:
                found[id(value)] = value
                pending.append(vars(value))
        elif isinstance(value, dict | list | tuple):
            pending += reversed(value.values() if isinstance(value, dict) else value)
        elif hasattr(value, "__wrapped__"):  # as `recompute` makes
            pending.append(value.__wrapped__)
    return list(found.values())


def replace_ops(holders: Any, replacement: Callable[[ng.Op], ng.Op]) -> None:
    for holder in holders_in(holders):
        vars(holder).update(with_ops(dict(vars(holder)), replacement))
