"""How our own functions say that some of their ops need all that floats can hold.

The marks are metadata, so the ops' gradients have them too. They concern quantised number formats
and `check_nans`.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import cast

from axgraph.graph.context import F, metadata

NEEDS_FLOATS, PREFERS_FLOATS, UNCHECKED = "needs_floats", "prefers_floats", "unchecked"


def needs_floats() -> AbstractContextManager[None]:
    """The ops made inside must not be quantised: they hold infinities or NaNs, or only pick."""
    return metadata(**{NEEDS_FLOATS: True})


def prefers_floats() -> AbstractContextManager[None]:
    """The ops made inside lose much if quantised, so they are not, unless the user asks for it."""
    return metadata(**{PREFERS_FLOATS: True})


def unchecked(function: F) -> F:
    """Decorate a function whose ops make NaNs or infinities on purpose, and then drop them."""
    return cast(F, metadata(**{UNCHECKED: True})(function))
