"""Give every scratch buffer a place in one block of memory, reused as buffers fall out of use."""

from __future__ import annotations

import bisect
from collections.abc import Container, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from axgraph.ir.indexing import row_major
from axgraph.ir.symbolic import Symbolic, are_numbers, typical
from axgraph.plan.dims import round_up
from axgraph.plan.steps import Access, Buffer, Kernel, Load, Loop, Store, buffers_of, leaves


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int


def overwritable(kernel: Kernel) -> list[tuple[Buffer, Buffer]]:
    """The pairs (read, written) that may share memory if the kernel is the last to read."""
    dense = row_major(kernel.shape)

    def whole(operands: Iterable[int]) -> list[Buffer]:
        found = [kernel.operands[k] for k in operands]
        return [
            access.buffer
            for access in found
            if access.buffer is not None
            and access.buffer.shape == kernel.shape
            and access == Access(access.buffer, 0, dense)
            and sum(other.buffer is access.buffer for other in kernel.accesses) == 1
        ]

    loads = [i for i in kernel.code if isinstance(i, Load)]
    gathered = {load.operand for load in loads if load.index is not None}
    read = whole(load.operand for load in loads if load.operand not in gathered)
    written = whole(out.operand for out in kernel.outputs if isinstance(out, Store))
    return [(old, new) for new in written for old in read if old.nbytes == new.nbytes]


def assign_offsets(
    steps: Sequence[Any], kept: Iterable[Buffer], alignment: int, elsewhere: Container[Buffer] = ()
) -> Arena:
    """`steps` are loops, or have `accesses`. `kept` must outlast them. `elsewhere` get no place.

    A kernel, or a step that names one as its `kernel`, may write over an input that it uses last.
    """
    timeline = _Timeline(steps, elsewhere)
    for buffer in kept:
        timeline.last.pop(buffer, None)
        if buffer not in timeline.first:
            timeline.starting[0].append(buffer)
    space = _FreeList()
    offsets: dict[Buffer, int] = {}
    ending: dict[int, dict[Buffer, None]] = {}
    for buffer, time in timeline.last.items():
        ending.setdefault(time, {})[buffer] = None

    sizes = {
        buffer: round_up(buffer.nbytes, alignment) for new in timeline.starting for buffer in new
    }
    stacking = None if are_numbers(sizes.values()) else _Stacking(sizes)
    for time, (step, starting) in enumerate(zip(timeline.steps, timeline.starting, strict=True)):
        dying = ending.get(time, {})
        kernel = getattr(step, "kernel", step)
        for old, new in overwritable(kernel) if isinstance(kernel, Kernel) else ():
            if old in dying and old in offsets and new in starting and new not in offsets:
                offsets[new] = offsets[old]
                del dying[old]
                if stacking:
                    stacking.inherit(old, new)
        for buffer in starting:
            if buffer not in offsets:
                offsets[buffer] = space.take(typical(sizes[buffer]))
                if stacking:
                    stacking.place(buffer, offsets[buffer])
        for buffer in dying:
            space.give(offsets[buffer], typical(sizes[buffer]))
            if stacking:
                stacking.remove(buffer, offsets[buffer])
    return stacking.arena(offsets) if stacking else Arena(offsets, space.peak)


class _Stacking:
    """Offsets for any lengths: a buffer begins where those end that typically lie below it.

    It is enough to know its two neighbours when it is placed, since the others follow from them.
    """

    def __init__(self, sizes: dict[Buffer, int]) -> None:
        self._sizes = sizes
        self._live: list[tuple[int, Buffer]] = []
        self._below: dict[Buffer, list[Buffer]] = {}
        self._heirs: dict[Buffer, Buffer] = {}  # with the first buffer that had the place

    def place(self, buffer: Buffer, offset: int) -> None:
        self._below[buffer] = []
        if self._sizes[buffer] != 0:
            k = bisect.bisect(self._live, offset, key=itemgetter(0))
            self._below[buffer] += [lower for _, lower in self._live[max(k - 1, 0) : k]]
            for _, upper in self._live[k : k + 1]:
                self._below[upper].append(buffer)
            self._live.insert(k, (offset, buffer))

    def inherit(self, old: Buffer, new: Buffer) -> None:
        self._heirs[new] = self._heirs.get(old, old)

    def remove(self, buffer: Buffer, offset: int) -> None:
        if self._sizes[buffer] != 0:
            del self._live[bisect.bisect_left(self._live, offset, key=itemgetter(0))]

    def arena(self, usual: dict[Buffer, int]) -> Arena:
        offsets: dict[Buffer, int] = {}
        ends: dict[Buffer, int] = {}
        for buffer in sorted(self._below, key=usual.__getitem__):
            offsets[buffer] = highest(ends[lower] for lower in self._below[buffer])
            ends[buffer] = offsets[buffer] + self._sizes[buffer]
        offsets.update((heir, offsets[first]) for heir, first in self._heirs.items())
        covered = {lower for below in self._below.values() for lower in below}
        return Arena(offsets, highest(end for x, end in ends.items() if x not in covered))


def highest(sizes: Iterable[int]) -> int:
    """Their maximum, or 0, as one atom. Nothing is proved, which would take long for many."""
    distinct = dict.fromkeys(sizes)
    top = max((size for size in distinct if not isinstance(size, Symbolic)), default=0)
    for size in distinct:
        if isinstance(size, Symbolic):
            top = size.symbols.atom("maximum", size, top)
    return top


class _Timeline:
    """When each scratch buffer is first and last needed. A loop's two ends are moments too."""

    def __init__(self, steps: Sequence[Any], elsewhere: Container[Buffer]) -> None:
        self._elsewhere = elsewhere
        self.steps: list[Any] = [None]
        self.starting: list[list[Buffer]] = [[]]
        self.first: set[Buffer] = set()
        self.last: dict[Buffer, int] = {}
        self._walk(steps)

    def _walk(self, steps: Sequence[Any]) -> None:
        for step in steps:
            if not isinstance(step, Loop):
                self._moment(step, buffers_of([step]))
                continue
            # What was made before a loop, or is filled pass by pass, must last through it.
            inside = buffers_of(step.steps)
            stacks = {a.buffer for s in leaves(step.steps) for a in s.accesses if a.loop_strides}
            lasting = [buffer for buffer in inside if buffer in self.first or buffer in stacks]
            self._moment(None, lasting)
            self._walk(step.steps)
            self._moment(None, lasting)

    def _moment(self, step: Any, used: list[Buffer]) -> None:
        used = [x for x in used if x.kind == "scratch" and x not in self._elsewhere]
        self.last.update(dict.fromkeys(used, len(self.steps)))
        self.starting.append([buffer for buffer in used if buffer not in self.first])
        self.first.update(used)
        self.steps.append(step)


class _FreeList:
    """Best fit among the holes; failing that, the end of the block, which grows."""

    def __init__(self) -> None:
        self._holes: list[tuple[int, int]] = []  # (offset, size), sorted
        self._end = 0
        self.peak = 0

    def take(self, size: int) -> int:
        fitting = [(room, k) for k, (_, room) in enumerate(self._holes) if room >= size]
        if not fitting:
            self._end += size
            self.peak = max(self.peak, self._end)
            return self._end - size
        offset, room = self._holes.pop(k := min(fitting)[1])
        if room > size:
            self._holes.insert(k, (offset + size, room - size))
        return offset

    def give(self, offset: int, size: int) -> None:
        if not size:
            return
        holes = self._holes
        k = bisect.bisect(holes, (offset, size))
        if k < len(holes) and holes[k][0] == offset + size:
            size += holes.pop(k)[1]
        if k and sum(holes[k - 1]) == offset:
            k -= 1
            offset, size = holes[k][0], holes.pop(k)[1] + size
        if offset + size == self._end:
            self._end = offset
        else:
            holes.insert(k, (offset, size))
