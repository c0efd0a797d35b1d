"""Settings that are checked whenever they are given, and fixed once ops are built with them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from typing import Any, ClassVar, TypeAlias

import axgraph as ng
from axgraph.errors import report
from axgraph.support.pickling import Portable

Check: TypeAlias = Callable[[str, Any], Any]
"""From a setting's name and what was given for it to its value. It raises if there is none."""


class Settings(Portable):
    """Assigning to a setting takes effect, or raises.

    A graph is built from the values of the moment, so a later assignment could not reach it.
    """

    _checks: ClassVar[Mapping[str, Check]] = {}
    _copies_functions = False
    _remedy: ClassVar[str] = "Set it earlier, or make another one."
    _is_fixed = False

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            value = self._checked(name, value)
        super().__setattr__(name, value)

    def _checked(self, name: str, value: Any) -> Any:
        kind = type(self)
        is_builtin = kind.__module__.startswith("axgraph.")  # a subclass has attributes of its own
        if name in self._checks:
            value = self._checks[name](name, value)
        elif is_builtin or (name == "lr" and self._is_fixed):
            remedy = f"It has {', '.join(sorted(self._checks))}."
            raise AttributeError(report(f"{kind.__name__} has no setting {name!r}", remedy=remedy))
        if self._is_fixed:
            old = getattr(self, name, None)
            is_same = old is value or (_are_numbers(old, value) and old == value)
            if not is_same and (name in self._checks or isinstance(old, Number | ng.Op)):
                raise self._too_late(name)
        return value

    @contextmanager
    def _building(self) -> Iterator[None]:
        """The settings are fixed after this block. Within it, a subclass may keep notes."""
        was_fixed, self._is_fixed = self._is_fixed, False
        try:
            yield
            was_fixed = True
        finally:
            self._is_fixed = was_fixed

    def _too_late(self, name: str) -> AttributeError:
        problem = f"{type(self).__name__}: {name} cannot change, since ops have been built with it"
        return AttributeError(report(problem, remedy=self._remedy))


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, Number) for value in values)


def as_given(name: str, value: Any) -> Any:
    return value


def flag(name: str, value: Any) -> bool:
    return bool(value)
