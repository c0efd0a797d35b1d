"""Writing a file so that it is always whole, and so that a failure names it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from axgraph.host import replace_file

PathLike: TypeAlias = "str | os.PathLike[str]"


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put `path` into the block's `OSError`, which for a failed write names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def write_whole(path: PathLike, data: bytes) -> None:
    """Replace the file at `path`, or write to the device or pipe that is there."""
    with naming(path), open(path, "wb") if _is_special(path) else replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended and it is on disk."""
    with drafting(path) as draft, open(draft, "wb") as file:
        yield file


@contextlib.contextmanager
def drafting(path: PathLike) -> Iterator[Path]:
    """As `replacing`, for a library that opens the new file itself, or even replaces it."""
    target = Path(path).resolve()  # a link stays a link
    with _draft(path) as draft:
        mode = draft.stat().st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            mode = target.stat().st_mode
        draft.chmod(stat.S_IMODE(mode))
        replace_file(draft, target)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def check_writable(path: PathLike) -> None:
    """Raise now if `replacing(path)` could not begin."""
    with _draft(path):
        pass


def _is_special(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _draft(path: PathLike) -> Iterator[Path]:
    if _is_special(path):
        raise ValueError(f"cannot write to {os.fspath(path)!r}: it is a folder or a device")
    target = Path(path).resolve()
    # A name has at most 255 bytes, and the target's may have them all.
    draft = target.with_name(f"{target.name[:50]}.{os.urandom(4).hex()}.partial")
    with naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(exist_ok=False)
            yield draft
        finally:
            draft.unlink(missing_ok=True)
