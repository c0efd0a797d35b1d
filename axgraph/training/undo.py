"""Changing a transformer's state wholly or not at all, without a second copy of it in memory."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection
from functools import partial
from typing import IO

import numpy as np

from axgraph.ir.nodes import Slot
from axgraph.transformers import Transformer

MOST_BYTES_IN_MEMORY = 64 << 20


def all_or_nothing(
    transformer: Transformer, slots: Collection[Slot], write: Callable[[], None]
) -> None:
    """Call `write`, which changes only `slots`, and undo that after an error or an interrupt."""
    with transformer._lock, contextlib.closing(_OldValues()) as old:
        # The transformer's own state may follow from the user's, as flex's scales do.
        before = [
            (slot, old.keep(slot, transformer._read(slot)))
            for op, slot in transformer._state()
            if op is None or slot in slots
        ]
        try:
            write()
        except BaseException:
            while before:
                with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C must wait
                    while before:
                        slot, value = before[-1]
                        transformer._write(slot, value())
                        before.pop()
            raise


class _OldValues:
    """An initial value is there anyway. Of the others, the first stay in memory; the rest spill."""

    def __init__(self) -> None:
        self._room = MOST_BYTES_IN_MEMORY
        self._file: IO[bytes] | None = None

    def keep(self, slot: Slot, value: np.ndarray) -> Callable[[], np.ndarray]:
        """A function that gives `value` back."""
        initial = np.broadcast_to(slot.initial, slot.shape)
        bits = f"u{value.itemsize}" if value.itemsize <= 8 else "V16"
        if initial.dtype == value.dtype and np.array_equal(initial.view(bits), value.view(bits)):
            return initial.copy
        if value.nbytes > self._room:
            with contextlib.suppress(OSError):  # without room on disk, memory has to do
                return self._spilled(value)
        self._room -= value.nbytes
        return lambda: value

    def _spilled(self, value: np.ndarray) -> Callable[[], np.ndarray]:
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        start = file.tell()
        rest = value.reshape(-1).view(np.uint8).data
        while rest:  # a write may take only a part
            rest = rest[file.write(rest) :]
        return partial(_read_back, file, start, value.shape, value.dtype, value.size)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _read_back(
    file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype, size: int
) -> np.ndarray:
    file.seek(start)
    return np.fromfile(file, dtype, size).reshape(shape)
