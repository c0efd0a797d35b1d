"""The arrays that callbacks share, and their way into a file."""

from __future__ import annotations

from collections import UserDict
from pathlib import Path

import numpy as np

from axgraph.support.files import PathLike
from axgraph.training.hdf5_log import HDF5Log
from axgraph.training.logs import LogWriter


class CallbackData(UserDict[str, np.ndarray]):
    """A dict of arrays. What `record` appends goes to the log at once, and the rest at the end.

    Attributes:
        total_iterations: How many steps the training is to take.
    """

    def __init__(self, output_file: PathLike | None, total_iterations: int | None) -> None:
        super().__init__()
        self.total_iterations = total_iterations
        self._room: dict[str, np.ndarray] = {}  # a recorded array is the start of one of these
        self._path = output_file
        self._log: LogWriter | HDF5Log | None = None

    def record(self, key: str, value: float, step: int) -> None:
        """Append `value`, as it was after `step` steps, to the array called `key`."""
        before = self.get(key, np.empty(0))
        room, length = self._room.get(key), len(before)
        if room is None or before.base is not room or length == len(room):
            room = self._room[key] = np.concatenate([before, np.empty(length + 1)])
        room[length] = value
        self[key] = room[: length + 1]
        self.open().write({"step": step, key: room[length]})

    def open(self) -> LogWriter | HDF5Log:
        """Begin the log, unless it has begun."""
        if self._log is None:
            if self._path is not None and Path(self._path).suffix.lower() in (".h5", ".hdf5"):
                self._log = HDF5Log(self._path, self)
            else:
                self._log = LogWriter(self._path)
        return self._log

    def close(self) -> None:
        """Write the arrays that were set rather than recorded, and end the log."""
        log, self._log = self._log, None
        if log is not None:
            try:
                for key in self.keys() - self._room.keys():
                    log.write({key: np.asarray(self[key])})
            finally:
                log.close()
