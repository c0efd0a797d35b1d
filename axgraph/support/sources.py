"""Which source this process runs, so that compiled code is kept under the source that made it.

The files are noted when this module is imported. If one changes later, the process may hold its old
text or its new one, and so has no version in common with any other.
"""

from __future__ import annotations

import hashlib
import os
from functools import cache

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def version() -> str:
    """A digest of all the package's files, or of how they have changed since the import."""
    digest, stamps = _digest(), _stamps()  # in this order, to catch an edit amid the reading
    return digest if stamps == _AT_IMPORT else hashlib.sha256(repr(stamps).encode()).hexdigest()


def are_as_imported() -> bool:
    """False too if there are no files to look at, as in a zip archive."""
    return bool(_FILES) and _stamps() == _AT_IMPORT


def _files() -> list[str]:
    found = []
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def _stamps() -> list[tuple[int, ...] | None]:
    return [_stamp(path) for path in _FILES]


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _digest() -> str:
    digest = hashlib.sha256()
    for path in _FILES:
        try:
            with open(path, "rb") as file:
                content = file.read()
        except OSError:
            content = b""
        digest.update(f"{path.removeprefix(_PACKAGE)!a} {len(content)} ".encode() + content)
    return digest.hexdigest()


_FILES = _files()
_AT_IMPORT = _stamps()
