"""An older path to all that `axgraph` itself has."""

import axgraph
from axgraph import *  # noqa: F403

__all__ = list(axgraph.__all__)


def __getattr__(name: str) -> object:
    if name not in axgraph._UNSTARRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(axgraph, name)
