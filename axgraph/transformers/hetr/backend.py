"""The state and the executables of a job, in front of one rank's own back end."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from axgraph.ir import nodes
from axgraph.ir.calls import raised_in_a_call
from axgraph.ir.indexing import Shape
from axgraph.ir.instances import at_values
from axgraph.ir.nodes import Slot
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Fault, Program
from axgraph.ir.remarks import Declined
from axgraph.ir.symbolic import symbols_of
from axgraph.lowering import parts
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable, Timing
from axgraph.transformers.hetr import digests
from axgraph.transformers.hetr.job import Job, Purpose
from axgraph.transformers.hetr.naming import Naming
from axgraph.transformers.hetr.split import Placed, split
from axgraph.transformers.summary import Estimate

T = TypeVar("T")

_DESCRIBING = Purpose.of("describes its hardware")


class FedShard(NamedTuple):
    """What this rank was fed of an array of `shape`."""

    array: np.ndarray
    shape: Shape

    def split(self) -> list[FedShard]:
        """The parts of a complex one."""
        return [FedShard(half, self.shape) for half in parts.split(self.array)]


class Whole(NamedTuple):
    """A program that is ready to be split. `tag` sums up what it was before the passes."""

    program: Program
    naming: Naming
    fed_in_shards: Mapping[int, int]
    tag: int
    declined: tuple[Declined, ...]
    to_divide: Mapping[Slot, int]


class HetrBackend(Backend):
    """Reads and writes whole tensors. The first program to run on a slot places it.

    A later program may still split a slot that was whole; a split slot stays as it is.

    Attributes:
        target: The hardware of rank 0.
        are_alike: Whether all ranks have the same hardware and threads, and so round alike.
    """

    def __init__(self, job: Job, inner: Backend) -> None:
        self.job, self.inner = job, inner
        inner.ranks, self.layouts = job.world, inner.layouts
        kinds = job.from_all(_DESCRIBING, (inner.target, platform.machine(), np.__version__))
        self.target, self.are_alike = kinds[0][0], all(kind == kinds[0] for kind in kinds)
        self.placed: dict[Slot, Placed] = {}
        self.divided: set[Slot] = set()  # optimizer state that is split, though its weight is not
        self.moves = 0  # how often `placed` has changed
        self._shards: dict[tuple[Slot, int], Placed] = {}
        self._waiting: dict[Slot, np.ndarray] = {}  # written before any program placed them

    def compile(self, program: Program, target: Target) -> Executable:
        """Prepare a program that is this rank's own part already."""
        return self.inner.compile(program, target)

    def read(self, slot: Slot) -> np.ndarray:
        if slot not in self.placed:
            value = np.broadcast_to(self._waiting.get(slot, slot.initial), slot.shape)
            return np.array(value, slot.dtype, order="C")
        own, dim = self.placed[slot]
        if dim is None:
            return self.inner.read(own)
        purpose = Purpose.of(f"reads {slot.name!r}, which is split", slot.shape, slot.dtype, dim)
        return self.job.joined(purpose, self.inner.read(own), dim, slot.shape[dim])

    def write(self, slot: Slot, value: np.ndarray) -> None:
        if slot in self.placed:
            own, dim = self.placed[slot]
            self.inner.write(own, np.asarray(self.job.shards.of(value, dim), order="C"))
        else:
            self._waiting[slot] = value.copy()

    def close(self) -> None:
        self.inner.close()

    def placement(self, slot: Slot, wish: int | None) -> Placed:
        """Where `slot` would lie for a program that wishes to split it along this dimension."""
        now = self.placed.get(slot, Placed(slot, None))
        if wish is None or now.dim is not None:
            return now
        if (slot, wish) not in self._shards:
            initial = self.job.shards.of(np.broadcast_to(slot.initial, slot.shape), wish)
            own = Slot(slot.name, initial.shape, slot.dtype, initial)
            self._shards[slot, wish] = Placed(own, wish)
        return self._shards[slot, wish]

    def place(self, state: Mapping[Slot, Placed]) -> None:
        """Carry out results of `placement`. Only whole slots move, so nothing travels."""
        for slot, placed in state.items():
            if self.placed.get(slot) != placed:
                value = self.read(slot) if slot in self.placed else self._waiting.pop(slot, None)
                self.placed[slot] = placed
                self.moves += 1
                if value is not None:
                    self.write(slot, value)


class HetrExecutable(Executable):
    """Making and explaining one involves no other rank. Running it involves them all."""

    def __init__(self, whole: Whole, backend: HetrBackend, target: Target) -> None:
        self._target = target
        self._whole, self._backend, self._job = whole, backend, backend.job
        program = whole.program
        read = [node.slot for node in ordered(program.roots) if isinstance(node, nodes.State)]
        wishes = whole.naming.state_dims(self._job.shards)
        for slot, dim in whole.to_divide.items():
            if slot not in wishes and backend.placement(slot, None).dim is None:
                wishes[slot] = dim
                backend.divided.add(slot)
        self._wishes = {slot: wishes.get(slot) for slot in (*read, *program.writes)}
        self._moves_seen = -1
        self._symbols = symbols_of(x.shape for x in program.inputs)
        self._purposes: dict[tuple[Shape, ...], Purpose] = {}  # the latest
        self._split(self._placements())

    @property
    def is_outdated(self) -> bool:
        """Another program may have split a slot that this one took to be whole."""
        return self._moves_seen != self._backend.moves and self._placements() != self._state

    def run(self, feeds: Sequence[Any]) -> list[np.ndarray]:
        own = self._begin(feeds)
        return self._together(self._current().run, own)

    def profile(self, feeds: Sequence[Any]) -> list[Timing]:
        own = self._begin(feeds)
        return self._together(self._current().profile, own)

    def explain(self) -> tuple[str, str]:
        (heading, steps), (rank, ranks) = self._current().explain(), self._job.shards
        held = [
            f"holds {list(own.shape)} of state {slot.name!r} {slot.dtype}{list(slot.shape)}"
            for slot, (own, dim) in self._state.items()
            if dim is not None
        ]
        return "\n".join([f"hetr: rank {rank} of {ranks}", *held, heading]), steps

    def text(self) -> str:
        return self._current().text()

    def estimates(self) -> Iterable[Estimate]:
        return self._current().estimates()

    def scratch_bytes(self) -> int:
        return self._current().scratch_bytes()

    def _current(self) -> Executable:
        if self._symbols is not None:
            self._inner.shapes = self.shapes
        return self._inner

    def _placements(self) -> dict[Slot, Placed]:
        return {slot: self._backend.placement(slot, wish) for slot, wish in self._wishes.items()}

    def _split(self, state: dict[Slot, Placed]) -> None:
        program, naming, fed_in_shards, tag, declined, _ = self._whole
        dims = {slot: placed.dim for slot, placed in state.items() if placed.dim is not None}
        preferences = naming.preferences(program, dims, self._backend.divided)
        part = split(
            program, self._job.shards, preferences, state, fed_in_shards, self._backend.are_alike
        )
        self._inner = self._backend.compile(part.program, self._target)
        self.declined = (*declined, *self._inner.declined)
        self._state, self._feeds = state, part.feeds
        dims_of_state = [placed.dim for placed in state.values()]
        own = digests.of_program(program, with_data=False)
        self._tag = digests.digest([tag, own, part.feeds, dims_of_state])

    def _purpose(self) -> Purpose:
        """Symbols are numbered differently on each rank, so the exchanges count by their bytes."""
        shapes = tuple(self.shapes)
        if shapes not in self._purposes:
            values = self._symbols.values(shapes) if self._symbols else []
            program = f"{self._whole.tag % 16**6:06x}"
            text = f"runs the program {program} on arrays of the shapes {list(shapes)}"
            exchanges = at_values(self._inner.exchanges(), values)
            self._purposes = {shapes: Purpose.of(text, self._tag, shapes, exchanges)}
        return self._purposes[shapes]

    def _begin(self, feeds: Sequence[Any]) -> list[np.ndarray]:
        """Meet the other ranks, and return this one's feeds."""
        if self._moves_seen != self._backend.moves:
            with self._job.sharing_errors():
                self._backend.place(self._state)
            self._moves_seen = self._backend.moves
        sums = [digests.checksum(feed) for feed in feeds if not isinstance(feed, FedShard)]
        self._job.meet(self._purpose()._replace(feeds=digests.digest(sums)))
        return [self._own(feeds[position], position, dim) for position, dim in self._feeds]

    def _together(self, call: Callable[[list[np.ndarray]], T], feeds: list[np.ndarray]) -> T:
        """All ranks meet a fault, or a custom op's error. After others, the rest wait in MPI."""
        try:
            return call(feeds)
        except Exception as error:
            if not (isinstance(error, Fault) or raised_in_a_call(error)):
                self._job.end(error)
            raise

    def _own(self, feed: np.ndarray | FedShard, position: int, dim: int | None) -> np.ndarray:
        if not isinstance(feed, FedShard):
            return np.asarray(self._job.shards.of(feed, dim), order="C")
        along = self._whole.fed_in_shards[position]
        if dim == along:
            return feed.array
        purpose = Purpose.of("joins the shards of a feed that is too short to split")
        whole = self._job.joined(purpose, feed.array, along, feed.shape[along])
        return self._own(whole, position, dim)
