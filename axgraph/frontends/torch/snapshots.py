"""Call a user's module, and leave it as it was.

A copy would not do: hooks and closures would still lead to the original, and many modules hold
something that cannot be copied, such as a lock or the activations of their last call.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor


@contextmanager
def restoring(module: torch.nn.Module, stand_ins: Mapping[int, Tensor] = {}) -> Iterator[None]:
    """Afterwards its attributes, and those of its parts, are the objects that they were before.

    Meanwhile it holds the `stand_ins` in place of the tensors that have their keys as `id`.
    """
    saved = [(x, x.copy()) for x in _containers(module)]
    try:
        for container, _ in saved if stand_ins else ():
            if isinstance(container, dict | list):
                keys = list(container) if isinstance(container, dict) else range(len(container))
                for key in (k for k in keys if id(container[k]) in stand_ins):
                    container[key] = stand_ins[id(container[key])]
        yield
    finally:
        for container, before in saved:
            if _has_changed(container, before):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(before)


def _containers(module: torch.nn.Module) -> Iterator[Any]:
    """The dicts, lists and sets that hold its attributes, and those that the attributes are.

    An object that is no module counts with its own attributes, but the objects that it holds in
    turn do not: they may belong to the whole program, as a logger's manager does.
    """
    seen: set[int] = set()
    pending: list[tuple[Any, bool]] = [(module, True)]
    while pending:
        x, is_near = pending.pop()
        if id(x) in seen or isinstance(x, Tensor | type | ModuleType):
            continue
        is_module = isinstance(x, torch.nn.Module)
        if isinstance(x, dict | list | set | tuple):
            pending += [(each, is_near) for each in _entries(x)]
            if type(x).__module__ in ("builtins", "collections") and not isinstance(x, tuple):
                yield x
        elif (is_near or is_module) and hasattr(x, "__dict__"):
            pending.append((vars(x), is_module))
        else:
            continue
        seen.add(id(x))


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _has_changed(container: Any, before: Any) -> bool:
    """By identity, since `==` on tensors gives a tensor."""
    if isinstance(container, set):
        return container != before
    now, then = _entries(container), _entries(before)
    return len(now) != len(then) or any(map(operator.is_not, now, then))
