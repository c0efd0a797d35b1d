"""Pack a block of an operand into words, converting it on the way.

The depth is packed a *run* at a time, which is its innermost dimension. Zeros fill a run's last
word, and follow the last run up to a whole number of tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from axgraph.codegen.cpu.matmul.units import TILE_SIDE, Unit
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Stepping, Variable
from axgraph.codegen.llvm.transposing import LINES, joined, transpose
from axgraph.codegen.llvm.values import INT32, Pointer, Value
from axgraph.plan.dims import Dim, ceil_div, round_up, size_of


def words_in(unit: Unit, count: Any, inner: Sequence[Dim]) -> Any:
    """Those that `count` positions of the cut dimension take, with the `inner` ones."""
    if inner:
        return count * (size_of(inner[:-1]) * ceil_div(inner[-1].length, unit.group))
    if isinstance(count, Value):
        return (count + (unit.group - 1)) / unit.group
    return ceil_div(count, unit.group)


def room_for(words: Any) -> Any:
    """With the zeros, and with what a vector may write beyond them."""
    if isinstance(words, Value):
        return (words + (2 * TILE_SIDE - 1)) & -TILE_SIDE
    return round_up(words, TILE_SIDE) + TILE_SIDE


class Packer:
    """`depth` has the operand's strides, and its first length is `count`."""

    def __init__(self, f: Function, unit: Unit, depth: Sequence[Dim], count: Value) -> None:
        self._f, self._unit, self._depth = f, unit, depth
        self._lengths: list[Index] = [count, *(dim.length for dim in depth[1:])]
        self.words = words_in(unit, count, depth[1:])
        self.lanes = f.machine.lanes(INT32)
        self.is_along = depth[-1].strides[0] == 1

    def along(self, visit: Callable[[Value, Callable[[Pointer], Value]], None]) -> None:
        """For each vector of words of a line: its place, and what reads it from a line's start."""
        f, unit, width = self._f, self._unit, self.lanes * self._unit.group

        def run(offset: Value, word: Value) -> None:
            def vector(k: Value, lanes: int) -> None:
                live, f.live = f.live, None

                def read(line: Pointer) -> Value:
                    f.live = live
                    loaded, f.live = (line + offset + k).load(lanes), None
                    return unit.converted(loaded).regrouped(INT32)

                visit(word + k / unit.group, read)

            f.over_vectors(0, f.index(self._lengths[-1]), Stepping(width, width), vector)

        self._each_run(run)

    def across(
        self, visit: Callable[[Value, Callable[[Callable[[Value], Value]], Value]], None]
    ) -> None:
        """For each word: its place, and what makes it for many lines from a reader of offsets."""
        f, group, stride = self._f, self._unit.group, self._depth[-1].strides[0]
        length = f.index(self._lengths[-1])

        def run(offset: Value, word: Value) -> None:
            def one(first: Value, is_whole: bool) -> None:
                def make(read: Callable[[Value], Value]) -> Value:
                    parts = []
                    for k in range(group):
                        position = first + k if is_whole else (first + k).at_most(length - 1)
                        part = read(offset + position * stride)
                        parts.append(part if is_whole else (first + k < length).select(part, 0))
                    narrow, lanes = self._unit.converted(joined(parts)), parts[0].lanes
                    picks = [k * lanes + lane for lane in range(lanes) for k in range(group)]
                    return narrow.shuffle(picks).regrouped(INT32)

                visit(word + first / group, make)

            whole = length & -group
            with f.loop_if_any(0, whole, group) as first:
                one(first, True)
            if group > 1:
                with f.when(whole < length):
                    one(whole, False)

        self._each_run(run)

    def _each_run(self, visit: Callable[[Value, Value], None]) -> None:
        f, word = self._f, Variable(self._f.index(0))

        def walk(level: int, offset: Value) -> None:
            if level == len(self._depth) - 1:
                visit(offset, word.get())
                word.set(word.get() + words_in(self._unit, f.index(self._lengths[-1]), ()))
                return
            with f.loop(0, self._lengths[level]) as k:
                walk(level + 1, offset + k * self._depth[level].strides[0])

        walk(0, f.index(0))


@dataclass(frozen=True)
class PackWords(Routine):
    """As `Pack`, into `target[panel][word][column]`, whose rows hold `panel` words."""

    unit: Unit
    dtype: np.dtype
    columns: int
    column_stride: int
    depth: tuple[Dim, ...]
    panel: int

    def emit(self, f: Function) -> None:
        f.pointer_parameter()
        source, target = f.pointer_parameter(self.dtype), f.pointer_parameter(INT32)
        panels, count, panel_stride = (f.integer_parameter() for _ in range(3))
        packer, stride = Packer(f, self.unit, self.depth, count), self.column_stride
        lanes = packer.lanes

        def each_vector(visit: Callable[[Pointer, Pointer, Value], None]) -> None:
            with f.loop(0, panels) as p, f.loop(0, self.columns, lanes) as j:
                start = source + (p * self.columns + j) * stride
                visit(start, target + p * panel_stride + j, self.columns - j)

        def transposed(start: Pointer, place: Pointer, columns: Value) -> None:
            def vector(word: Value, read: Callable[[Pointer], Value]) -> None:
                for column in range(lanes):
                    line = (
                        start
                        + (column if self._is_whole else (columns - 1).at_most(column)) * stride
                    )
                    (stage + column * lanes).store(read(line))
                with f.loop(0, lanes, LINES) as k:
                    transpose(stage + k, lanes, lanes, place + (word + k) * self.panel, self.panel)

            packer.along(vector)

        def word_of_all(word: Value, make: Callable[[Callable[[Value], Value]], Value]) -> None:
            def vector(start: Pointer, place: Pointer, columns: Value) -> None:
                with nullcontext() if self._is_whole else f.only_first(columns, lanes):
                    words = make(lambda offset: (start + offset).load(lanes, stride).splat(lanes))
                (place + word * self.panel).store(words)

            each_vector(vector)

        def zeros(start: Pointer, place: Pointer, columns: Value) -> None:
            with f.loop_if_any(packer.words, room_for(packer.words) - TILE_SIDE) as word:
                (place + word * self.panel).store(f.constant(0, INT32, lanes))

        if packer.is_along and stride != 1:
            stage = f.stack_vectors(lanes, INT32)
            each_vector(transposed)
        else:
            packer.across(word_of_all)
        if self.unit.has_tiles:
            each_vector(zeros)

    @property
    def _is_whole(self) -> bool:
        return isinstance(self.columns, int) and self.columns == self.panel
