"""The one way in which users' files are written.

A file is written as a *draft* beside its place, synced, and renamed. So it is always whole, and a
link there is replaced while the file that it led to stays. Missing folders are made, "~" is the
home folder, and an `OSError` names the file.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from axgraph.support import host

PathLike: TypeAlias = "str | os.PathLike[str]"

_LONGEST_STEM = 50  # characters: a name has at most 255 bytes, and the target's may have them all
_LEFTOVER = re.compile(r"(?P<stem>.*)\.(?P<mark>axgraph-)?[0-9a-f]{8}\.(partial|older)", re.S)
_ABANDONED_AFTER = 3600  # seconds


def expanded(path: PathLike) -> Path:
    """`path` with the home folder for a leading "~", as every reader and writer takes it."""
    return Path(os.path.expanduser(path))


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put `path` into the block's `OSError`, which for a failed write names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def write_whole(path: PathLike, data: bytes) -> None:
    """Replace the file at `path`, or write to the device or pipe that is there."""
    target = expanded(path)
    with naming(path), open(target, "wb") if _is_special(target) else replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended and it is on disk."""
    with naming(path), replacing_together() as drafts:
        yield drafts.open(path)


@contextlib.contextmanager
def replacing_together() -> Iterator[Drafts]:
    """As `replacing`, for files that belong together: after an error, all are as they were."""
    with contextlib.ExitStack() as cleanup:
        yield (drafts := Drafts(cleanup))
        drafts.commit()


def growing(path: PathLike, append: bool) -> BinaryIO:
    """An unbuffered file that others read while it is written. It is empty, unless `append`."""
    target = expanded(path)
    with naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        is_link = target.is_symlink() or (target.exists() and target.stat().st_nlink > 1)
        if is_link and not append and not _is_special(target):
            write_whole(path, b"")
        return open(os.fspath(target), "ab" if append else "wb", buffering=0)


def check_writable(path: PathLike) -> None:
    """Raise now if `replacing(path)` could not begin."""
    with naming(path), contextlib.ExitStack() as cleanup:
        Drafts(cleanup).open(path)


class Drafts:
    """New files, and files to remove. Nothing changes before `commit`."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._drafts: dict[Path, tuple[Path, BinaryIO]] = {}  # by their targets
        self._unwanted: list[Path] = []

    def open(self, path: PathLike, like: PathLike | None = None) -> BinaryIO:
        """The draft for `path`, with the permissions of the file at `like`, by default that one."""
        target = expanded(path)
        if _is_special(target):
            raise ValueError(f"cannot write to {os.fspath(path)!r}: it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(target, "partial", host.remove_unless_held)  # first, as they take room
        while True:
            draft = _beside(target, "partial")
            self._cleanup.callback(draft.unlink, missing_ok=True)
            file = self._cleanup.enter_context(open(draft, "xb"))  # noqa: SIM115
            self._cleanup.enter_context(host.holding(file))
            if draft.exists():  # or another writer took it for a leftover, before it was held
                break
        model = target if like is None else expanded(like)
        if model.exists():
            draft.chmod(stat.S_IMODE(model.stat().st_mode) | stat.S_IWUSR)
        self._drafts[target] = draft, file
        return file

    def remove(self, path: PathLike) -> None:
        self._unwanted.append(expanded(path))

    def commit(self) -> None:
        for _, file in self._drafts.values():
            file.flush()
            os.fsync(file.fileno())
            file.close()
        self._move()
        for target in (*self._drafts, *self._unwanted):
            _remove_leftovers(target, "older", Path.unlink)
        for folder in {target.parent for target in self._drafts}:
            _sync(folder)

    def _move(self) -> None:
        """Put the older files aside and the drafts in place; or, on failure, undo that.

        The file that was opened last is the main one. It goes first and comes last, so that not
        even a killed process leaves it beside the wrong companions.
        """
        *companions, main = self._drafts
        older = [file for file in (*companions, *self._unwanted) if os.path.lexists(file)]
        if older and os.path.lexists(main):
            older.insert(0, main)
        moves = [(file, _beside(file, "older")) for file in older]
        moves += [(draft, target) for target, (draft, _) in self._drafts.items()]
        begun = []
        try:
            for source, target in moves:
                begun.append((source, target))
                host.replace_file(source, target)
        except BaseException:
            if self._drafts[main][0].exists():
                for source, target in reversed(begun):
                    if not os.path.lexists(source):
                        host.replace_file(target, source)
            raise


def _is_special(path: Path) -> bool:
    """Whether it is a folder, a device or a pipe; or "/dev/stdout", wherever that may lead."""
    is_a_descriptor = path.is_symlink() and path.parent in (Path("/dev"), Path("/dev/fd"))
    return is_a_descriptor or (path.exists() and not path.is_file())


def _beside(target: Path, kind: str) -> Path:
    return target.with_name(f"{target.name[:_LONGEST_STEM]}.axgraph-{os.urandom(4).hex()}.{kind}")


def _remove_leftovers(target: Path, kind: str, remove: Callable[[Path], None]) -> None:
    """Remove what killed processes left of `target`, and other files' long abandoned drafts.

    Those wait, since a writer on another host may have a lock that this one cannot see.
    """
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = [name for name in os.listdir(target.parent) if name.endswith(kind)]
    for found in filter(None, map(_LEFTOVER.fullmatch, names)):
        path = target.with_name(found.string)
        with contextlib.suppress(OSError):
            is_old = time.time() - path.lstat().st_mtime > _ABANDONED_AFTER
            is_abandoned = kind == "partial" and found["mark"] and is_old
            if found["stem"] == target.name[:_LONGEST_STEM] or is_abandoned:
                remove(path)


def _sync(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
