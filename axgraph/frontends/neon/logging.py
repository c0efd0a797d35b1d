"""A progress bar, and a logging handler that prints above it."""

from axgraph.ngraph.logging import PBStreamHandler, ProgressBar

__all__ = ["PBStreamHandler", "ProgressBar"]
