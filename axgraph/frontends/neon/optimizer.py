"""An older path to `axgraph.optimizers`."""

from axgraph import optimizers
from axgraph.optimizers import *  # noqa: F403

__all__ = list(optimizers.__all__)
