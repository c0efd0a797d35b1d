"""Errors for attributes that users know from other libraries, which show our spelling."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from axgraph.errors import report

C = TypeVar("C", bound=type)


class _Missing:
    """It has no `__set__`, so a subclass or an instance may still have an attribute of its name."""

    def __init__(self, problem: str, remedy: str) -> None:
        self._problem, self._remedy = problem, remedy

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(report(self._problem, remedy=self._remedy))


def lacking(what: str, remedies: Mapping[str, str]) -> Callable[[C], C]:
    """Decorate the class of `what`. Each key of `remedies` lists some attributes, as words."""

    def decorated(kind: C) -> C:
        for names, remedy in remedies.items():
            for name in names.split():
                setattr(kind, name, _Missing(f"{what} has no {name}", remedy))
        return kind

    return decorated
