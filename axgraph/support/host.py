"""Where operating systems differ for Python. `codegen.llvm.system` is the same for emitted code."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it from Python 3.13 on
_PATIENCE = (0.01, 0.05, 0.2, 0.75) if sys.platform == "win32" else ()  # seconds


def zeroed_pages(nbytes: int, is_sparse: bool = False) -> mmap.mmap:
    """They take memory once they are touched. Windows still counts them against its page file."""
    if sys.platform == "win32":
        return mmap.mmap(-1, nbytes)
    return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | _NO_RESERVE * is_sparse)


def advise(block: mmap.mmap, advice: str, *span: int) -> None:
    """Pass on a hint such as "MADV_HUGEPAGE", if this system takes it."""
    with contextlib.suppress(AttributeError, OSError):
        block.madvise(getattr(mmap, advice), *span)


def at_fork(**hooks: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def replace_file(draft: Path, target: Path) -> None:
    """Windows replaces no file that is open, as one is while a scanner or a viewer reads it."""
    for pause in _PATIENCE:
        with contextlib.suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    os.replace(draft, target)


@contextlib.contextmanager
def holding(file: BinaryIO) -> Iterator[None]:
    """Keep `remove_unless_held` off a file, until the block or the process ends.

    Windows has no such lock, but removes no file while it is open.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            stack.callback(os.close, descriptor := os.dup(file.fileno()))
            with contextlib.suppress(OSError):  # where nothing can be locked, nothing is removed
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove_unless_held(path: Path) -> None:
    """Raises `OSError` if a living process holds the file."""
    if sys.platform == "win32":
        return path.unlink()
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()
