"""Fetch what a product needs next while it multiplies, so that it seldom waits for memory.

Before each strip, the cache lines that are wanted are put in a queue: the rows of the epilogue's
operands, and a share of the next block of the right operand. The microkernel asks for a few of them
in each pass of its loop. All at once they would stall it.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.values import INT32, INT64, Pointer, Value
from axgraph.plan.steps import Buffer
from axgraph.target.machine import LINE_BYTES

AT_ONCE = 8
"""The addresses that are entered together. So a queue, and a table, need that much spare room."""


class Queue:
    """Writes addresses from `start` on."""

    def __init__(self, f: Function, start: Pointer) -> None:
        self._f, self.start, self._length = f, start, Variable(f.index(0))

    @property
    def end(self) -> Pointer:
        return self.start + self._length.get()

    def add_run(self, first: Pointer, elements: Index) -> None:
        lines = (self._f.index(elements) * first.dtype.itemsize + (LINE_BYTES - 1)) / LINE_BYTES
        ramp = self._f.ramp(LINE_BYTES, INT64, AT_ONCE)
        with self._f.loop(0, lines, AT_ONCE) as k:
            (self.end + k).store(ramp + (first.address() + k * LINE_BYTES))
        self._length.set(self._length.get() + lines)

    def add_listed(self, base: Value, offsets: Pointer, lines: Value) -> None:
        with self._f.loop_if_any(0, lines, AT_ONCE) as k:
            (self.end + k).store((offsets + k).load(AT_ONCE).resized(INT64) + base)
        self._length.set(self._length.get() + lines)


class Fetcher:
    """Works off the queue whose head and end are the two words at `place`."""

    def __init__(self, f: Function, place: Pointer) -> None:
        self._f, self._place = f, place
        self._head, self._end = Variable(place.load()), (place + 1).load()

    def fetch(self, lines: int) -> None:
        with self._f.when(self._head.get() < self._end):
            for k in range(lines):
                (self._head.get().as_pointer() + k).load().as_pointer().prefetch(near=False)
            self._head.set(self._head.get() + 8 * lines)

    def fetch_share(self, shares: Value) -> None:
        """One of so many equal parts of what is left."""
        lines = ((self._end - self._head.get()) / 8 + shares - 1) / shares
        with self._f.loop_if_any(0, lines) as k:
            (self._head.get().as_pointer() + k).load().as_pointer().prefetch()
        self._head.set(self._head.get() + 8 * lines)

    def close(self) -> None:
        self._place.store(self._head.get())


@lru_cache(maxsize=64)  # equal layers share one
def table_of_lines(walks: tuple[tuple[int, int], ...]) -> Buffer:
    """The offsets of the cache lines of a block that `walks` (length, bytes), and spare room."""
    offsets = np.zeros(1, np.int64)
    for length, stride in walks:
        positions = np.r_[0 : length : max(LINE_BYTES // max(abs(stride), 1), 1), length - 1]
        offsets = np.add.outer(offsets, positions * stride).ravel()
    lines = np.unique(offsets // LINE_BYTES) * LINE_BYTES
    lines = np.pad(lines, (0, AT_ONCE), "edge").astype(INT32)  # one that wraps is a useless hint
    return Buffer("constant", lines.shape, INT32, lines)
