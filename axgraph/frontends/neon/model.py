"""nGraph's path to the layers that hold others, and so to all layers."""

from axgraph import nn
from axgraph.frontends.neon.layer import *  # noqa: F403

__all__ = list(nn.__all__)
