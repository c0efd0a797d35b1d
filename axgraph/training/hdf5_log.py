"""nGraph's kind of log: an HDF5 file with a dataset for each array."""

from __future__ import annotations

import contextlib
import io
import json
import time
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from axgraph.extras import require
from axgraph.graph.names import storable, unused
from axgraph.support.files import PathLike, write_whole


class HDF5Log:
    """Replaces the whole file about once a second, and less often when that takes long.

    HDF5 locks a file that is open, and its SWMR mode neither admits plain readers nor new
    datasets. So the library only ever writes to memory, and each reader has a finished file.
    """

    def __init__(self, path: PathLike, arrays: Mapping[str, np.ndarray]) -> None:
        self._h5py = require("h5py", "hdf5", "a log in HDF5")
        self._path, self._arrays = path, arrays
        self._due = 0.0
        self._replace()

    def write(self, record: Mapping[str, Any]) -> None:
        if (start := time.monotonic()) >= self._due:
            with contextlib.suppress(PermissionError):  # on Windows, while a reader has it open
                self._replace()
            end = time.monotonic()
            self._due = end + max(1, 20 * (end - start))

    def close(self) -> None:
        self._replace()

    def _replace(self) -> None:
        image = io.BytesIO()
        with self._h5py.File(image, "w") as file:
            for key, name in _dataset_names(self._arrays).items():
                array = _in_hdf5_type(np.atleast_1d(self._arrays[key]))
                dataset = file.create_dataset(name, data=array, maxshape=(None,) * array.ndim)
                if name != key:
                    dataset.attrs["key"] = json.dumps(key)
        write_whole(self._path, image.getvalue())


def _dataset_names(keys: Collection[str]) -> dict[str, str]:
    """A different name for each key. A "/" leads into a group, whose name no dataset can have."""
    wanted = {key: str(PurePosixPath(storable(str(key)).lstrip("/"))) for key in keys}
    taken = {".", *(str(up) for name in wanted.values() for up in PurePosixPath(name).parents)}
    names = {}
    for key in sorted(keys, key=lambda key: wanted[key] != key):  # those that need no change first
        names[key] = unused(wanted[key], taken)
        taken.add(names[key])
    return names


def _in_hdf5_type(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "U":
        return np.char.encode(array, "utf-8", "backslashreplace")
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
