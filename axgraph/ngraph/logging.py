"""The older progress bar, and the logging handler that goes with it."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Sized
from typing import Any, Self, TextIO

from tqdm import tqdm


class ProgressBar(tqdm):
    """A tqdm that is made first, and then called with what it is to count."""

    def __call__(self, iterable: Iterable[Any]) -> Self:
        self.iterable = iterable
        if getattr(self, "total", None) is None and isinstance(iterable, Sized):
            self.total: int | None = len(iterable)
        return self


class PBStreamHandler(logging.StreamHandler):
    """Prints records above any progress bar; by default on standard output."""

    def __init__(self, stream: TextIO | None = None, level: int | str = logging.NOTSET) -> None:
        super().__init__(sys.stdout if stream is None else stream)
        self.setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)
