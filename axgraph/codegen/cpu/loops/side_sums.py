"""Sum apart, in blocks, the rows of a scatter that land on a busy position.

    for each row, with its index:
        if fewer than `direct` rows have landed there:  target[index] += row
        else:                                           side[index].block += row
                                                        after each full block, add it to .total
    for each side sum:                                  target[index] += total + block

So no float total takes a long run of small terms, and a scatter whose indices seldom repeat only
pays for counting them. The counts and the side sums lie in the thread's scratch memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.values import INT32, INT64, UINT8, Pointer, Value
from axgraph.ir.symbolic import typical
from axgraph.plan.dims import round_up
from axgraph.plan.duplicates import LONGEST_CHAIN
from axgraph.target.machine import LINE_BYTES

_CELLS_A_ROW = 4  # in the hash table, so that few lookups need a second try
_GOLDEN_RATIO = 0x9E3779B1  # of 2³², for multiplicative hashing


class SideSums(NamedTuple):
    """The loops from `first` up to `inner` walk rows that may meet; the others walk within a row.

    There are `cells` counts: one for each position of the target, unless that has too many and the
    table `is_hashed`. A side row has `row` elements, at `strides` along the inner loops.
    """

    first: int
    inner: int
    direct: int
    cells: int
    is_hashed: bool
    row: int
    strides: tuple[int, ...]

    @staticmethod
    def table_for(rows: int, positions: int) -> tuple[int, bool]:
        """`cells` and `is_hashed`. Clearing them must cost no more than the rows do."""
        is_hashed = typical(positions) > 2 * _CELLS_A_ROW * typical(rows)
        return round_up(_CELLS_A_ROW * rows if is_hashed else positions, LINE_BYTES), is_hashed

    @property
    def table_bytes(self) -> int:
        return self.cells * INT32.itemsize * (2 if self.is_hashed else 1)

    def record_bytes(self, dtype: np.dtype) -> int:
        """A side sum: a line for its index and its count, then the block and the total."""
        return LINE_BYTES + 2 * self.row * dtype.itemsize

    def scratch_bytes(self, rows: int, dtype: np.dtype) -> int:
        return self.table_bytes + (rows // (self.direct + 1) + 1) * self.record_bytes(dtype)


class Record(NamedTuple):
    """Where the parts of one side sum lie."""

    position: Pointer
    terms: Pointer
    block: Pointer
    total: Pointer


class Tally:
    """Emits the counting. A cell holds a count, or the complement of a side sum's number."""

    def __init__(self, f: Function, sums: SideSums, scratch: Pointer, dtype: np.dtype) -> None:
        self._f, self._sums, self._scratch, self._dtype = f, sums, scratch, dtype
        self._used = Variable(f.index(0))
        self._fill(scratch.to(INT32), sums.table_bytes // INT32.itemsize)

    def cell_of(self, index: Value) -> Pointer:
        f, cells, count = self._f, self._scratch.to(INT32), self._sums.cells
        if not self._sums.is_hashed:
            return cells + index
        key, place = index.resized(INT32) + 1, Variable(_hashed(index, count))
        with f.forever() as found:  # linear probing, in pairs of a key and a count
            held = (cells + place.get() * 2).load()
            with f.when(held.equals(0) | held.equals(key)):
                f.jump(found)
            place.set((place.get() + 1 < count).select(place.get() + 1, 0))
        (pair := cells + place.get() * 2).store(key)
        return pair + 1

    def is_direct(self, cell: Pointer) -> Value:
        """Whether the row is to be added straight to the target. If so, it is counted."""
        count = cell.load()
        is_direct = count.bitcast(np.dtype(np.uint32)) < self._sums.direct
        cell.store(count + is_direct.resized(INT32))
        return is_direct

    @contextmanager
    def side_row(self, cell: Pointer, index: Value) -> Iterator[Pointer]:
        """Where the row is to be added instead."""
        f, length = self._f, self._sums.row
        with f.when(cell.load() >= 0):
            new = self._record(self._used.get())
            new.position.store(index)
            new.terms.store(0)
            self._fill(new.block, 2 * length)
            cell.store(~self._used.get().resized(INT32))
            self._used.set(self._used.get() + 1)
        record = self._record((~cell.load()).resized(INT64))
        yield record.block
        record.terms.store(count := record.terms.load() + 1)
        lanes = f.machine.lanes(self._dtype)
        with f.when((count & (LONGEST_CHAIN - 1)).equals(0)), f.loop(0, length, lanes) as k:
            block, total = record.block + k, record.total + k
            total.store(total.load(lanes) + block.load(lanes))
            block.store(f.constant(0, self._dtype, lanes))

    @contextmanager
    def each_record(self) -> Iterator[Record]:
        with self._f.loop_if_any(0, self._used.get()) as number:
            yield self._record(number)

    def _record(self, number: Value) -> Record:
        sums = self._sums
        start = self._scratch.to(UINT8) + sums.table_bytes + number * sums.record_bytes(self._dtype)
        block = (start + LINE_BYTES).to(self._dtype)
        return Record(start.to(INT64), start.to(INT64) + 1, block, block + sums.row)

    def _fill(self, start: Pointer, length: int) -> None:
        """With zeros. `length` fills whole cache lines."""
        lanes = self._f.machine.lanes(start.dtype)
        with self._f.loop(0, length, lanes) as k:
            (start + k).store(self._f.constant(0, start.dtype, lanes))


def _hashed(index: Value, count: int) -> Value:
    """A fraction of 2³², scaled to a number below `count`."""
    return (((index * _GOLDEN_RATIO) & 0xFFFFFFFF) * count) >> 32
