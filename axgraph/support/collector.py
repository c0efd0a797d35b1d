"""Keep Python's cycle collector out of work that makes many objects and few cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Looking for cycles again and again would be a third of the time of compiling."""
    if not gc.isenabled():  # perhaps by another thread, which may enable it at any moment
        yield
        return
    try:
        gc.disable()
        yield
        gc.collect(1)  # one look at the new objects, where both young generations would take one
    finally:
        gc.enable()
