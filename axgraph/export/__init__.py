"""Computations as a library that needs no Python."""

from axgraph.export.library import to_c

__all__ = ["to_c"]
