"""Reading `.npz` archives, so that no damage goes unnoticed. Nothing here unpickles."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from axgraph.support.files import PathLike, expanded

_ENTRY_MARK = b"PK\1\2"  # begins each entry in a ZIP file's directory
_DATA_MARK = b"PK\3\4"  # begins each entry's data


@contextmanager
def opened(path: PathLike, refuse: Callable[[str], Exception]) -> Iterator[zipfile.ZipFile]:
    """The archive. Whatever goes wrong in the block is raised as `refuse(cause)`."""
    with open(expanded(path), "rb") as file:
        try:
            has_entries = file.read(len(_DATA_MARK)) == _DATA_MARK
            with zipfile.ZipFile(file) as archive:
                if has_entries and not archive.infolist():
                    raise ValueError("its directory is lost")
                if any(_ENTRY_MARK in info.comment for info in archive.infolist()):
                    raise ValueError("one entry of its directory runs into the next")
                yield archive
        except MemoryError:
            raise
        except Exception as error:  # zipfile, each compression and NumPy have errors of their own
            raise refuse(str(error) or type(error).__name__) from None


def array_in(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(info) as entry:
        try:
            array = np.lib.format.read_array(entry, allow_pickle=False)
        except MemoryError as error:  # as when a damaged header claims terabytes
            raise ValueError(f"{info.filename}: {error}") from None
        if entry.read(1):  # the checksum is compared only at an entry's end
            raise ValueError(f"{info.filename} is longer than its header says")
    return array
