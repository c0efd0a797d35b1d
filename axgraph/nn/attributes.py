"""The ops and layers that a layer holds in its attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import axgraph as ng
from axgraph.support.pickling import Portable


class Holder(Portable):
    """An object whose attributes are searched for ops."""

    _copies_functions = False

    def _contents(self) -> Any:
        """What it holds now, as opposed to what it only remembers."""
        return vars(self)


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


def parts_in(value: Any) -> list[Any]:
    """The holders, functions and ops that `value` is, lists or wraps, in order."""
    found: dict[int, Any] = {}
    seen, pending = set(), [value]
    while pending:
        value = pending.pop()
        if isinstance(value, Holder | ng.Op):
            found[id(value)] = value
        elif isinstance(value, dict | list | tuple):
            if id(value) not in seen:
                seen.add(id(value))
                pending += reversed(value.values() if isinstance(value, dict) else value)
        elif hasattr(value, "__wrapped__"):  # as `recompute` makes
            pending.append(value.__wrapped__)
        elif isinstance(value, partial):
            pending.append(value.func)
        elif isinstance(value, MethodType):
            pending.append(value.__self__)
        elif isinstance(value, FunctionType):
            found[id(value)] = value
    return list(found.values())


def holders_in(value: Any, with_former: bool = False) -> list[Holder]:
    """Those that `value` is or holds, at any depth, each before those that it holds.

    The former ones are those that a layer called before it was changed.
    """
    found: dict[int, Holder] = {}
    pending = parts_in(value)[::-1]
    while pending:
        part = pending.pop()
        if isinstance(part, Holder) and id(part) not in found:
            found[id(part)] = part
            pending += parts_in(vars(part) if with_former else part._contents())[::-1]
    return list(found.values())


def replace_ops(holders: Any, replacement: Callable[[ng.Op], ng.Op]) -> None:
    for holder in holders_in(holders, with_former=True):
        vars(holder).update(with_ops(dict(vars(holder)), replacement))
