"""Stable sorting, the first few of a sort, and binary search, all on unsigned keys."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.library.positions import Positions, cores_of
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Stepping, Variable
from axgraph.codegen.llvm.scalar_functions import across_lanes
from axgraph.codegen.llvm.values import INT32, Pointer, Value, from_lanes
from axgraph.ir.symbolic import smaller, typical
from axgraph.plan.dims import Dim
from axgraph.plan.steps import CustomCall
from axgraph.target import Target

_MOST_COUNTED = 8  # vectors of keys, up to which comparing all pairs is quicker than digits
_SPARE_CANDIDATES = 48
_SEARCHES = 8  # side by side, so that their cache misses overlap


def _keys(x: Value, descending: bool = False) -> Value:
    """In the order of `x`, where NaN is the largest and −0 is 0."""
    size = x.dtype.itemsize
    signed, largest = x.bitcast(np.dtype(f"i{size}")), 2 ** (8 * size - 1) - 1
    if x.dtype.kind == "f":
        magnitude = signed & largest
        signed = x.is_nan().select(largest, (signed < 0).select(-magnitude, magnitude))
    return (signed ^ (largest if descending else ~largest)).bitcast(np.dtype(f"u{size}"))


class _Entries(NamedTuple):
    keys: Pointer
    positions: Pointer

    def put(self, place: Value, key: Value, position: Value) -> None:
        (self.keys + place).store(key)
        (self.positions + place).store(position)


@dataclass(frozen=True)
class Ranking(Routine):
    """Sorts `capacity` candidates and keeps the `wanted` first, until no element is left.

    After the first round, an element is a candidate only if it beats the last that was kept.
    """

    positions: Positions
    length: int
    wanted: int
    capacity: int
    digit_bits: int
    descending: bool

    def room(self, lanes: int) -> int:
        """For the entries of one array. A vector may reach past the capacity."""
        return self.capacity + 2 * lanes

    def emit(self, f: Function) -> None:
        with self.positions.each_task(f) as task:
            x, out = task.operands
            lanes, unsigned = f.machine.lanes(x.dtype), np.dtype(f"u{x.dtype.itemsize}")
            room, keys = self.room(lanes), task.scratch.to(unsigned)
            positions = (keys + 2 * room).to(INT32)
            entries, spare = _Entries(keys, positions), _Entries(keys + room, positions + room)

            def fill(k: Value, lanes: int) -> None:
                found = _keys((x + k).load(lanes), self.descending)
                entries.put(k, found, k.resized(INT32) + f.ramp(1, INT32, lanes))

            f.over_vectors(0, self.capacity, Stepping(lanes, lanes), fill)
            count, seen = Variable(f.index(self.capacity)), Variable(f.index(self.capacity))
            with f.forever() as done:
                self._sort(entries, spare, count.get(), positions + 2 * room, lanes)
                with f.when(seen.get() >= self.length):
                    f.jump(done)
                count.set(self.wanted)
                self._collect(x, entries, count, seen, lanes)
            _copy(positions, out, f.index(self.wanted))

    def _collect(
        self, x: Pointer, entries: _Entries, count: Variable, seen: Variable, lanes: int
    ) -> None:
        f, bar = x.f, (entries.keys + (self.wanted - 1)).load()
        with f.forever() as full:
            first = seen.get()
            with f.when((first >= self.length) | (count.get() >= self.capacity)):
                f.jump(full)
            seen.set((first + lanes).at_most(self.length))
            whole = (x + first.at_most(self.length - lanes)).load(lanes)
            may_enter = (_keys(whole, self.descending) < bar).any()
            with f.when(may_enter), f.loop(first, seen.get()) as k:
                key = _keys((x + k).load(), self.descending)
                entries.put(count.get(), key, k.resized(INT32))
                count.set((key < bar).select(count.get() + 1, count.get()))

    def _sort(
        self, entries: _Entries, spare: _Entries, count: Value, tally: Pointer, lanes: int
    ) -> None:
        f = count.f
        with f.when(count <= _MOST_COUNTED * lanes):
            _sort_by_counting(entries, spare, count, lanes)
        with f.when(count > _MOST_COUNTED * lanes):
            _sort_by_digits(entries, spare, count, tally, self.digit_bits)


def _copy(source: Pointer, target: Pointer, count: Value) -> None:
    lanes = count.f.machine.lanes(source.dtype)

    def move(k: Value, lanes: int) -> None:
        (target + k).store((source + k).load(lanes))

    count.f.over_vectors(0, count, Stepping(lanes, lanes), move)


def _sort_by_counting(entries: _Entries, spare: _Entries, count: Value, lanes: int) -> None:
    """An entry's place is the number of those that come before it."""
    f, dtype = count.f, entries.keys.dtype
    (entries.keys + count).store(f.constant(np.iinfo(dtype).max, dtype, lanes))
    with f.loop(0, count) as k:
        key, place = (entries.keys + k).load(), Variable(f.constant(0, dtype, lanes))
        with f.loop(0, count, lanes) as first:
            others = (entries.keys + first).load(lanes)
            is_earlier = first.resized(dtype) + f.ramp(1, dtype, lanes) < k.resized(dtype)
            is_before = (others < key) | (others.equals(key) & is_earlier)
            place.set(is_before.select(place.get() + 1, place.get()))
        total = across_lanes("add", place.get()).resized(k.dtype)
        spare.put(total, key, (entries.positions + k).load())
    for source, target in zip(spare, entries, strict=True):
        _copy(source, target, count)


def _sort_by_digits(
    entries: _Entries, spare: _Entries, count: Value, tally: Pointer, bits: int
) -> None:
    """From the lowest digit up, passing over those that all keys share."""
    f, dtype, apart = count.f, entries.keys.dtype, _apart(entries, spare)
    here = Variable(f.index(0))  # how far from `entries` they now lie
    with f.loop(0, 8 * dtype.itemsize, bits) as shift:
        source, target = (
            _Entries(*(x + n for x in entries)) for n in (here.get(), apart - here.get())
        )

        def counter(key: Value) -> Pointer:
            return tally + ((key >> shift.resized(dtype)) & (2**bits - 1)).resized(count.dtype)

        lanes = f.machine.lanes(INT32)
        with f.loop(0, 2**bits, lanes) as k:
            (tally + k).store(f.constant(0, INT32, lanes))
        with f.loop(0, count) as k:
            own = counter((source.keys + k).load())
            own.store(own.load() + 1)
        with f.when(counter(source.keys.load()).load().differs(count.resized(INT32))):
            total = Variable(f.constant(0, INT32))
            with f.loop(0, 2**bits) as k:
                size = (tally + k).load()
                (tally + k).store(total.get())
                total.set(total.get() + size)
            with f.loop(0, count) as k:
                key = (source.keys + k).load()
                own = counter(key)
                place = own.load()
                own.store(place + 1)
                target.put(place.resized(count.dtype), key, (source.positions + k).load())
            here.set(apart - here.get())
    with f.when(here.get().differs(0)):
        for ours, theirs in zip(spare, entries, strict=True):
            _copy(ours, theirs, count)


def _apart(entries: _Entries, spare: _Entries) -> Value:
    return (spare.positions.address() - entries.positions.address()) / INT32.itemsize


def launch_ranking(step: CustomCall, target: Target) -> Launch:
    (length,), (wanted,) = cores_of(step)
    positions, dtype = Positions.of(step), step.function.input_dtypes[0]
    capacity = length if wanted == length else smaller(length, 2 * wanted + _SPARE_CANDIDATES)
    bits = 8 if typical(capacity) < 2**13 else 11
    routine = Ranking(positions, length, wanted, capacity, bits, step.function.flag)
    room = routine.room(target.machine.lanes(dtype))
    scratch = 2 * room * (dtype.itemsize + INT32.itemsize) + INT32.itemsize * 2**bits
    cycles = positions.typical_count * (10 * dtype.itemsize * typical(capacity) + typical(length))
    return Launch(routine, step.operands, positions.tasks, cycles, step, scratch_bytes=scratch)


@dataclass(frozen=True)
class Search(Routine):
    """Each position is one value to look for among `length` elements."""

    positions: Positions
    length: int

    def emit(self, f: Function) -> None:
        with self.positions.each_task(f) as task:
            (ordered, values, out), strides = task.operands, task.strides
            lanes = [(task.size - 1).at_most(k) for k in range(_SEARCHES)]
            keys = [_keys((values + k * strides[1]).load()) for k in lanes]
            rows = [ordered + k * strides[0] for k in lanes]
            below, left = [Variable(f.index(0)) for _ in lanes], Variable(f.index(self.length))
            with f.forever() as done:
                with f.when(left.get().equals(0)):
                    f.jump(done)
                half = left.get() >> 1
                for key, row, known in zip(keys, rows, below, strict=True):
                    is_below = _keys((row + known.get() + half).load()) < key
                    known.set(known.get() + (left.get() - half) * is_below.resized(half.dtype))
                left.set(half)
            with f.only_first(task.size, _SEARCHES):
                out.store(from_lanes([x.get().resized(INT32) for x in below]), strides[2])


def launch_search(step: CustomCall) -> Launch:
    (length,), values, _ = cores_of(step)
    positions = Positions.of(step, [Dim(math.prod(values), (0, 1, 1))])._replace(width=_SEARCHES)
    cycles = 8 * positions.typical_count * (typical(length).bit_length() + 1)
    return Launch(Search(positions, length), step.operands, positions.tasks, cycles, step)
