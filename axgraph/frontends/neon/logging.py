"""A progress bar, and a logging handler that prints above it."""

from axgraph.legacy.logging import PBStreamHandler, ProgressBar

__all__ = ["PBStreamHandler", "ProgressBar"]
