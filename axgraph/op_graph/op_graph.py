"""An older path to all that `axgraph` itself has."""

from axgraph import *  # noqa: F403
from axgraph import __all__, abs, all, any, round  # noqa: F401
