"""An older path to `name_scope`."""

from axgraph.graph.context import name_scope

__all__ = ["name_scope"]
