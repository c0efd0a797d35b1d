"""Unique names, and the scopes that prefix them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from axgraph.graph.origins import Origin
from axgraph.support.locks import NAMES_LOCK, guard_forks

T = TypeVar("T")


class Registry(Generic[T]):
    """Hands out names that no living object has."""

    def __init__(self) -> None:
        self._owners: WeakValueDictionary[str, T] = WeakValueDictionary()
        self._last_suffix: Counter[object] = Counter()

    def claim(
        self, scope: NameScope | None, wanted: str, owner: T, instead_of: str | None = None
    ) -> str:
        """`wanted` within `scope`, with a numeric suffix if it is taken. Gives up `instead_of`."""
        last_suffix = self._last_suffix if scope is None else scope.last_suffix
        guard_forks()
        with NAMES_LOCK:
            if instead_of is not None:
                self._owners.pop(instead_of, None)
            name = within(scope, wanted)
            while name in self._owners:
                last_suffix[id(self), wanted] += 1
                name = within(scope, f"{wanted}_{last_suffix[id(self), wanted]}")
            self._owners[name] = owner
            return name

    def owner(self, name: str) -> T | None:
        return self._owners.get(name)


class NameScope:
    """A prefix for the names of ops.

    `name` is the whole path, made unique; `given_name` is the path as it was asked for. `origin`
    is where its layer was made, by default here.
    """

    def __init__(self, name: str, parent: NameScope | None, origin: Origin | None = None) -> None:
        self.parent = parent
        self.origin = origin or Origin.here()
        self.last_suffix: Counter[object] = Counter()  # here, so that each scope counts from 1
        self.given_name: str = name if parent is None else f"{parent.given_name}/{name}"
        self.name: str = SCOPES.claim(parent, name, self)

    def __repr__(self) -> str:
        return f"<NameScope {self.name!r}>"


def within(scope: NameScope | None, name: str) -> str:
    return name if scope is None else f"{scope.name}/{name}"


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"a name must be a non-empty string, not {name!r}")
    return name


def printable(text: str) -> str:
    """`text` for display, with Python's escapes for what has no glyph, such as a lone surrogate.

    A backslash that would read as the start of a numeric escape is escaped too.
    """
    text = re.sub(r"\\(?=[xuU][0-9a-f]{2})", r"\\x5c", text)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def encodable(text: str, encoding: str = "utf-8") -> str:
    """`text`, with escapes for what the encoding lacks. UTF-8 lacks only lone surrogates."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def storable(text: str) -> str:
    """`text` as zip and HDF5 files can hold it in a name, which a NUL would end."""
    return encodable(text).replace("\0", "\\x00")


def unused(name: str, taken: Container[str]) -> str:
    """The first of `name`, `name#2`, `name#3` … that is not taken."""
    found, count = name, 1
    while found in taken:
        count += 1
        found = f"{name}#{count}"
    return found


SCOPES: Registry[NameScope] = Registry()
