"""An older path to the layers that hold others, and so to all of `axgraph.nn`."""

from axgraph import nn
from axgraph.nn import *  # noqa: F403

__all__ = list(nn.__all__)
