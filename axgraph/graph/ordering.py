"""Which writes each read of storage sees.

The *events* of a computation are its assignments, and its reads of storage that it assigns to. One
event precedes another if the other needs it as an operand, however indirectly; if a `sequential`
first reaches it in an earlier entry than the other; or through a chain of such steps. A read sees
exactly the writes that precede it. An `AssignInTurn` also precedes the reads of the next one to the
same storage.

Sets of events are integers with one bit for each event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from axgraph.errors import report
from axgraph.graph import places
from axgraph.graph.binding import Binding
from axgraph.graph.effects import Assign, Sequential
from axgraph.graph.op import Op, Read, Storage
from axgraph.graph.turns import AssignInTurn
from axgraph.ir.ordering import ordered

Operands = Callable[[Op], Sequence[Op]]


class Version(Op):
    """What storage holds once `write` is done.

    The args are the written value and, unless all of it is overwritten, the storage before.
    """

    def __init__(self, write: Assign, before: Op) -> None:
        super().__init__((), write.storage.axes, write.storage.dtype)
        self.args = (write.value, before) if write.views else (write.value,)
        self.write, self.location, self.kind = write, write.location, write.kind
        self.before = before


class Ordering:
    """The order of the events among `ops`, a whole graph with operands first.

    Attributes:
        seen: For each read of assigned storage, the `Version` that it sees, or the storage itself
            if it sees no write.
        final: For each assigned storage, its `Version` at the end of the call.
    """

    def __init__(self, ops: Sequence[Op], operands: Operands, fed: set[Op]) -> None:
        assigned = {op.storage for op in ops if isinstance(op, Assign)}
        events = [
            op
            for op in ops
            if isinstance(op, Assign | Read) and op.storage in assigned and op not in fed
        ]
        before = _precedence(ops, operands, events)
        self._writes, self._past = _pasts(events, before)
        if turns := list(_turns(self._writes, self._past)):
            for earlier, later in turns:
                for event in (later, *later.reads):
                    before[event].append(earlier)
            self._writes, self._past = _pasts(events, before)
        self._bit = {write: bit for bit, write in enumerate(self._writes)}
        self._all_writes: dict[Storage, int] = defaultdict(int)
        for bit, write in enumerate(self._writes):
            if self._past[write] >> bit & 1:
                raise _contradiction(write)
            self._all_writes[write.storage] |= 1 << bit
        self._versions: dict[int, Op] = {}
        self.seen: dict[Op, Op] = {
            op: self._version(op.storage, self._past[op]) for op in events if isinstance(op, Read)
        }
        self.final = {s: self._version(s, writes) for s, writes in self._all_writes.items()}

    def check_writes(self, lengths: Binding) -> None:
        """Refuse two writes to the same elements that have no order."""
        for writes in self._racing_writes():
            for first, second in places.overlapping(writes, lengths):
                if not self._are_ordered(first, second):
                    raise _conflict(first, second)

    def _racing_writes(self) -> Iterator[list[Assign]]:
        """For each storage, those of its writes that have no order with another of them."""
        racing: dict[Storage, int] = defaultdict(int)
        for bit, write in enumerate(self._writes):
            if others := self._all_writes[write.storage] & ((1 << bit) - 1) & ~self._past[write]:
                racing[write.storage] |= others | 1 << bit
        for writes in racing.values():
            digits = reversed(f"{writes:b}")
            yield [
                write for write, digit in zip(self._writes, digits, strict=False) if digit == "1"
            ]

    def _are_ordered(self, a: Assign, b: Assign) -> bool:
        return bool((self._past[a] >> self._bit[b] | self._past[b] >> self._bit[a]) & 1)

    def _version(self, storage: Storage, writes: int) -> Op:
        writes &= self._all_writes[storage]
        missing = []
        while writes and writes not in self._versions:
            missing.append(writes)
            writes ^= 1 << writes.bit_length() - 1
        version = self._versions[writes] if writes else storage
        for writes in reversed(missing):
            last = self._writes[writes.bit_length() - 1]
            version = self._versions[writes] = Version(last, version)
        return version


def _precedence(
    ops: Sequence[Op], operands: Operands, events: Sequence[Op]
) -> dict[Any, list[Any]]:
    """For each moment, those directly before it.

    An op stands for the moment when all the events that it reaches are over, `(op,)` for the one
    before any of them begins, and `(sequential, k)` for the one before entry `k`.
    """
    reach = {event: 1 << bit for bit, event in enumerate(events)}
    before: dict[Any, list[Any]] = defaultdict(list)
    for event in events:
        before[event].append((event,))
    for op in ops if events else ():
        for arg in operands(op):
            if arg in reach:
                reach[op] = reach[op] | reach[arg] if op in reach else reach[arg]
                before[op].append(arg)
                before[arg,].append((op,))
        if isinstance(op, Sequential):
            earlier = 0
            for k, entry in enumerate(entry for entry in operands(op) if entry in reach):
                before[op, k + 1] += [(op, k), entry]
                for moment in _first_reached(entry, earlier, reach, operands) if earlier else ():
                    before[moment].append((op, k))
                earlier |= reach[entry]
    return before


def _turns(writes: Sequence[Assign], past: dict[Any, int]) -> Iterator[tuple[Assign, AssignInTurn]]:
    """Each write that takes turns, behind the one to the same storage that it must wait for."""
    bits = {write: bit for bit, write in enumerate(writes) if isinstance(write, AssignInTurn)}
    by_turn = sorted(bits, key=lambda write: (write.turn, write.serial))
    overtaking, later = {}, 0  # for each, those of a later turn that precede it all the same
    for write in reversed(by_turn):
        ahead = past[write] & later
        overtaking[write] = [x for x in by_turn if ahead >> bits[x] & 1] if ahead else []
        later |= 1 << bits[write]
    last: dict[Storage, Assign] = {}
    for write in ordered(by_turn, overtaking.__getitem__):
        if write.storage in last:
            yield last[write.storage], write
        last[write.storage] = write


def _first_reached(
    entry: Op, earlier: int, reach: dict[Op, int], operands: Operands
) -> Iterator[Any]:
    """A few moments that begin just those events of `entry` which are not among `earlier`."""
    stack, visited = [entry], {entry}
    while stack:
        op = stack.pop()
        old = reach[op] & earlier
        if not old:
            yield (op,)
        elif old != reach[op]:
            if isinstance(op, Assign):
                yield op
            fresh = [arg for arg in operands(op) if arg in reach and arg not in visited]
            visited.update(fresh)
            stack += fresh


def _pasts(
    events: Sequence[Op], before: dict[Any, list[Any]]
) -> tuple[list[Assign], dict[Any, int]]:
    """The writes, earlier ones first, and for each moment the set of those that precede it."""
    moments = ordered(events, before.__getitem__)
    writes = [moment for moment in moments if isinstance(moment, Assign)]
    own: dict[Any, int] = {write: 1 << bit for bit, write in enumerate(writes)}
    past = dict.fromkeys(moments, 0)
    settled = False
    while not settled:  # one round is enough, unless two sequentials disagree
        settled = True
        for moment in moments:
            found = past[moment]
            for other in before[moment]:
                theirs = past[other] | own[other] if other in own else past[other]
                found = found | theirs if found else theirs
            if found != past[moment]:
                past[moment], settled = found, False
    return writes, past


def _contradiction(write: Assign) -> ValueError:
    problem = "the sequentials of this computation contradict each other"
    detail = f"this assignment to {write.storage.describe()}, would have to precede itself"
    remedy = "An op runs once in a call. Build it twice if it belongs at two points of the order."
    return ValueError(report(problem, detail, remedy=remedy, at=write.location))


def _conflict(first: Assign, second: Assign) -> ValueError:
    problem = f"two assignments write the same elements of {first.storage!r}, in no order"
    details = f"one is at {first.location}", f"the other is at {second.location}"
    return ValueError(report(problem, *details, remedy="Order them with ng.sequential."))
