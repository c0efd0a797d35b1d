"""How layers and optimizers say that some of their ops do not suit a quantised number format.

The marks are metadata, so the ops' gradients have them too. Formats of floats ignore them.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from axgraph.graph.context import metadata

NEEDS_FLOATS, PREFERS_FLOATS = "needs_floats", "prefers_floats"


def needs_floats() -> AbstractContextManager[None]:
    """The ops made inside must not be quantised: they hold infinities or NaNs, or only pick."""
    return metadata(**{NEEDS_FLOATS: True})


def prefers_floats() -> AbstractContextManager[None]:
    """The ops made inside lose much if quantised, so they are not, unless the user asks for it."""
    return metadata(**{PREFERS_FLOATS: True})
