"""Check what is done to a plan afterwards: moving and tiling its steps, and sharing memory."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import product
from operator import itemgetter
from typing import Any

from axgraph.ir.symbolic import value_of
from axgraph.ir.verify import VerificationError
from axgraph.plan import steps
from axgraph.plan.steps import Buffer, Kernel, Loop, Opaque, Plan, Tiled, buffers_of, leaves
from axgraph.verify.memory import Place

_SIDE_EFFECTS = "side effects"  # stands for a buffer that they all write, and writes to state read
_EXCHANGES = "exchanges"  # and one that each writes as it begins


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise VerificationError(f"the schedule is wrong: {problem}")


def verify_schedule(before: Plan, after: Plan) -> None:
    """`after` is what a transformation made of `before`."""
    _check_dependences(before, after)
    for values in after.symbols.samples() if after.symbols else [[]]:
        _check_tiles(after.steps, (), values)
    _check_private_buffers(after)


def _earlier(step: Any, known: Container[Any]) -> Any:
    """The one of the `known` steps that it is, or is a part of."""
    if isinstance(step, steps.Await):
        return step.exchange
    return step.whole if isinstance(step, Kernel) and step not in known else step


def _check_dependences(before: Plan, after: Plan) -> None:
    """Two steps that touch one buffer, unless both only read it, must keep their order."""
    position = {step: k for k, step in enumerate(_first_versions(before.steps))}
    own: set[Any] = {_SIDE_EFFECTS, _EXCHANGES, *buffers_of(before.steps)}
    last_write: dict[Any, int] = defaultdict(int)
    last_touch: dict[Any, int] = defaultdict(int)
    done = set()
    for step in _first_versions(after.steps):
        earlier = _earlier(step, position)
        _require(earlier in position, "a step comes from none of the plan's")
        done.add(earlier)
        k, written = position[earlier], {access.buffer for access in step.written}
        touched = {access.buffer for access in step.accesses}
        if isinstance(step, steps.Exchange | steps.Await):  # which cannot fail
            touched.add(_SIDE_EFFECTS)
            written.update([_EXCHANGES] * step.keeps_order)
        elif isinstance(step, Opaque) and step.keeps_order:
            written.add(_SIDE_EFFECTS)
        elif any(buffer.kind == "state" for buffer in written):
            touched.add(_SIDE_EFFECTS)
        for buffer in (touched | written) & own:
            latest = (last_touch if buffer in written else last_write)[buffer]
            _require(latest <= k, f"step {latest} has passed step {k}, which it depends on")
            last_touch[buffer] = max(last_touch[buffer], k)
            if buffer in written:
                last_write[buffer] = k
    _require(len(done) == len(position), "a step is lost")


def _first_versions(plan_steps: Iterable[Any]) -> Iterator[Any]:
    for step in plan_steps:
        if isinstance(step, Loop | Tiled):
            yield from _first_versions(step.steps if isinstance(step, Loop) else step.versions[0])
        else:
            yield step


def _check_private_buffers(plan: Plan) -> None:
    def visit(plan_steps: Iterable[Any]) -> None:
        for step in plan_steps:
            if isinstance(step, Loop):
                visit(step.steps)
            elif isinstance(step, Tiled):
                shared.update(set(buffers_of([step])) - step.private)
                private.update(step.private)
            else:
                shared.update(buffers_of([step]))

    shared, private = set(plan.kept), set[Buffer]()
    visit(plan.steps)
    _require(shared.isdisjoint(private), "a tile's private buffer is used outside it")


def _touches(
    plan_steps: Iterable[Any], counts: tuple[int, ...], level: int, values: Sequence[int]
) -> Iterator[tuple[Place, bool]]:
    """Each place that is reached in the loops from `level` inwards, and whether it is written."""
    for step in plan_steps:
        if isinstance(step, Loop):
            yield from _touches(step.steps, (*counts, value_of(step.count, values)), level, values)
            continue
        lookups = (x for x in (*step.code, *step.outputs) if getattr(x, "index", None) is not None)
        rows = {x.operand: (x.limit, x.stride) for x in lookups}
        written = {output.operand for output in step.outputs}
        for k, access in enumerate(step.accesses):
            place = Place.of(access, step.shape if k < len(step.operands) else step.space, values)
            if k in rows:
                place = place.with_dim(*(value_of(n, values) for n in rows[k]))
            if place.buffer is not None:
                yield place.swept(counts, level), k in written


def _check_tiles(plan_steps: Iterable[Any], counts: tuple[int, ...], values: Sequence[int]) -> None:
    """No tile may write what another touches, since they run at once."""
    level = len(counts)
    for step in plan_steps:
        if isinstance(step, Loop):
            _check_tiles(step.steps, (*counts, value_of(step.count, values)), values)
        if not isinstance(step, Tiled):
            continue
        last = value_of(step.count, values) - 1
        whole, short = (
            dict.fromkeys(_touches(version, (*counts, last + 1), level + 1, values))
            for version in (step.versions[0], step.versions[-1])
        )

        def in_tiles(place: Place, first: int, end: int) -> Place:
            stride = place.loop_stride(level)
            moved = place._replace(offset=place.offset + first * stride)
            return moved._replace(loop_strides=place.loop_strides[:level]).with_dim(
                end - first, stride
            )

        # Tiles differ by a constant stride, so the first and the last are compared with the rest.
        cases = [(whole, 0, whole, 1, last), (short, last, whole, 0, last)]
        for ours, tile, theirs, first, end in cases[not last :]:
            by_buffer = defaultdict(list)
            for place, writes in theirs:
                if place.buffer not in step.private:
                    by_buffer[place.buffer].append((in_tiles(place, first, end), writes))
            for place, writes in ours:
                own = in_tiles(place, tile, tile + 1)
                low, high, _ = own.swept(counts, 0).footprint
                assert own.buffer is not None
                size = value_of(math.prod(own.buffer.shape), values)
                _require(high < low or (low >= 0 and high < size), "a tile leaves its buffer")
                for other, other_writes in by_buffer[place.buffer]:
                    clashes = (writes or other_writes) and own.meets(other, counts)
                    _require(not clashes, "two tiles meet in a buffer")


def verify_arena(
    plan_steps: Sequence[Any],
    kept: Iterable[Buffer],
    offsets: Mapping[Buffer, int],
    nbytes: int,
    values: Sequence[int],
    level: int = 0,
) -> None:
    """No buffer may be touched again after another has taken some of its memory.

    The steps are loops, or have `accesses`. They lie within `level` loops, and `kept` are read
    after them all.
    """
    arena = _Arena(offsets, value_of(nbytes, values), values)
    arena.run(plan_steps, level)
    for buffer in kept:
        arena.touch(buffer)


class _Arena:
    """Runs each loop twice, which shows what one pass does to the buffers that the next needs."""

    def __init__(self, offsets: Mapping[Buffer, int], nbytes: int, values: Sequence[int]) -> None:
        self._ranges: dict[Buffer, tuple[int, int]] = {}
        for buffer, offset in offsets.items():
            start, size = value_of(offset, values), value_of(buffer.nbytes, values)
            _require(not size or 0 <= start <= nbytes - size, "a buffer lies outside the arena")
            if size:
                self._ranges[buffer] = start, start + size
        self._present: list[tuple[int, int, Buffer]] = []  # disjoint, and sorted
        self._is_intact: dict[Buffer, bool] = {}  # for each one that has been touched

    def run(self, plan_steps: Sequence[Any], level: int) -> None:
        for step in plan_steps:
            if not isinstance(step, Loop):
                self._step(step)
                continue
            # What a pass begins for itself, and always in one place, it leaves to no later pass.
            accesses = [access for leaf in leaves(step.steps) for access in leaf.accesses]
            moving = {
                x.buffer for x in accesses if x.loop_strides[level : level + 1] not in ((), (0,))
            }
            own = {x.buffer for x in accesses if x.buffer not in self._is_intact} - moving
            self.run(step.steps, level + 1)
            if step.count != 1:
                self._present = [entry for entry in self._present if entry[2] not in own]
                for buffer in own:
                    self._is_intact.pop(buffer, None)
                self.run(step.steps, level + 1)

    def _step(self, step: Any) -> None:
        buffers = [x for x in buffers_of([step]) if x in self._ranges]
        buffers.sort(key=lambda buffer: buffer not in self._is_intact)
        for buffer in buffers:
            for evicted in self.touch(buffer):
                if evicted in buffers:
                    is_safe = self._ranges[evicted] == self._ranges[buffer]
                    is_safe &= _replaces(getattr(step, "kernel", step), evicted, buffer)
                    _require(is_safe, f"a step's buffers overlap, for {buffer.origin!r}")

    def touch(self, buffer: Buffer) -> list[Buffer]:
        """Returns those that it takes memory from."""
        if buffer not in self._ranges:
            return []
        if buffer in self._is_intact:
            problem = f"the arena reuses a buffer that is still needed, for {buffer.origin!r}"
            _require(self._is_intact[buffer], problem)
            return []
        start, end = self._ranges[buffer]
        first = bisect.bisect_right(self._present, start, key=itemgetter(1))
        last = bisect.bisect_left(self._present, end, key=itemgetter(0))
        evicted = [entry[2] for entry in self._present[first:last]]
        self._present[first:last] = [(start, end, buffer)]
        self._is_intact.update(dict.fromkeys(evicted, False) | {buffer: True})
        return evicted


def _replaces(kernel: Any, old: Buffer, new: Buffer) -> bool:
    """Whether the kernel stores each element of `new` just where it has loaded one of `old`."""
    if not isinstance(kernel, Kernel) or old.dtype.itemsize != new.dtype.itemsize:
        return False
    loads = {x.operand for x in kernel.code if isinstance(x, steps.Load) and x.index is None}
    gathers = {x.operand for x in kernel.code if isinstance(x, steps.Load) and x.index is not None}
    stores = {x.operand for x in kernel.outputs if isinstance(x, steps.Store)}
    read, written = (
        [(k, x) for k, x in enumerate(kernel.accesses) if x.buffer is buffer]
        for buffer in (old, new)
    )
    return all(
        j in loads - gathers
        and k in stores
        and (x.offset, x.strides, x.loop_strides) == (y.offset, y.strides, y.loop_strides)
        for (j, x), (k, y) in product(read, written)
    )
