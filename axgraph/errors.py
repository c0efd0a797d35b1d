"""Exceptions and warnings, and the user's source lines that their messages point at."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from typing import NamedTuple

__all__ = ["AxisError", "AxisWarning", "IncompatibleAxesError", "UnmatchedAxesError"]


class AxisError(ValueError):
    """An axis is missing, repeated or of the wrong length."""


class IncompatibleAxesError(AxisError):
    """A tensor's axes do not suit the operation, or the other operand."""


class UnmatchedAxesError(IncompatibleAxesError):
    """One tensor's axes had to contain the other's, and neither's do."""


class AxisIndexError(AxisError, IndexError):
    """A position written in the program lies outside its axis."""


class AxisWarning(UserWarning):
    """Two axes look alike, so one may be a misspelling of the other. The message ends in a fix."""


class Location(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_NOT_THE_USER = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def user_location() -> Location:
    """The innermost running line that lies outside this package."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USER):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def called_from(*modules: str) -> Location | None:
    """The user's line, if it called one of these modules itself and they did the rest.

    Checks for likely mistakes are for such calls alone: the library means the ops that it makes.
    """
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(modules):
        frame = frame.f_back
    is_the_users = not frame.f_code.co_filename.startswith(_NOT_THE_USER)
    return Location(frame.f_code.co_filename, frame.f_lineno) if is_the_users else None


def report(problem: str, *details: str, remedy: str = "", at: Location | None = None) -> str:
    """Lay out a message: the problem, the line, one row for each detail, and last the remedy."""
    rows = [problem, f"  at {at or user_location()}", *(f"  {detail}" for detail in details)]
    return "\n".join([*rows, remedy] if remedy else rows)


def warn(
    category: type[Warning], problem: str, *details: str, remedy: str, at: Location | None = None
) -> None:
    """Issue a warning that `report` lays out, from the user's running line or else from `at`."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USER):
        frame, level = frame.f_back, level + 1
    message = report(problem, *details, remedy=remedy, at=at)
    if at is None:
        warnings.warn(message, category, stacklevel=level)
    else:
        shown = frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, category, *at, frame.f_globals.get("__name__"), shown)
