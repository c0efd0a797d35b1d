"""Hetr in front of any back end: the ranks agree on graphs and state, and each runs its part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from axgraph import graph
from axgraph.axes import Axis
from axgraph.errors import report
from axgraph.graph import Binding, Op, Storage
from axgraph.ir import remarks
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.program import Program
from axgraph.lowering import Lowered, Slots, Source, lower
from axgraph.passes.pipeline import optimized
from axgraph.plan.legalize import without_empty_work
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable
from axgraph.transformers.hetr import digests
from axgraph.transformers.hetr.backend import FedShard, HetrBackend, HetrExecutable, Whole
from axgraph.transformers.hetr.dividing import dims_to_divide
from axgraph.transformers.hetr.feeding import with_shards
from axgraph.transformers.hetr.job import Job, Purpose, RankMismatchError
from axgraph.transformers.hetr.naming import Naming, name_of, positions
from axgraph.transformers.rewriter import Rewriter

_ADDING = Purpose.of("adds a computation")
_COMPARING = Purpose.of("compares graphs")


class _Listener(NamedTuple):
    """Follows the lowering of each op, to note its axes."""

    naming: Naming

    def operand(self, op: Op, node: Node) -> Node:
        return node

    def result(self, op: Op, node: Node) -> Node:
        self.naming.note(op, node)
        return node


class Hetr(Rewriter):
    """For a job of several ranks. `parallel` and `feed_shares` are `HetrTransformer`'s."""

    backend: HetrBackend

    def __init__(
        self,
        backend: Backend,
        slots: Slots,
        job: Job,
        parallel: Axis | str | None,
        feed_shares: bool,
    ) -> None:
        super().__init__(HetrBackend(job, backend), slots)
        self._job, self._parallel, self._feed_shares = job, parallel, feed_shares
        self.is_silent = job.shards.rank > 0
        self._constants: WeakKeyDictionary[Op, np.ndarray] = WeakKeyDictionary()  # rank 0's
        self._lowered: WeakKeyDictionary[Program, tuple[Naming, dict[int, int]]] = (
            WeakKeyDictionary()
        )
        self.note_stored([slots.seed])

    @property
    def takes_symbols(self) -> bool:
        return self.backend.layouts is not None and not self._feed_shares

    @contextmanager
    def adding(self, source: Source) -> Iterator[None]:
        self._compare_graphs(source)
        ops = graph.all_ops(source.ops)
        arrays = [op for op in ops if isinstance(op, graph.Constant) and op.value.size > 1]
        values = self._job.first_ranks_arrays([op.value for op in arrays])
        pairs = zip(arrays, values, strict=True)
        self._constants.update((op, value) for op, value in pairs if value is not op.value)
        yield

    def lower(self, source: Source, lengths: Binding, target: Target) -> Lowered:
        naming = Naming(name_of(self._parallel))
        options = target.check_nans, _Listener(naming), self.is_silent, target.factors
        lowered = lower(source, lengths, self.slots, *options, self._constants)
        fed = [x.origin for x in lowered.program.inputs]
        naming.settle(lowered.program)
        self._lowered[lowered.program] = naming, self._fed_in_shards(fed)
        return lowered

    def compile(self, program: Program, target: Target) -> Executable:
        """Passes see the whole program and rank 0's hardware, so they do the same on every rank."""
        naming, fed_in_shards = self._lowered.pop(program)
        tag = digests.of_program(program, with_data=True)
        split = naming.state_dims(self._job.shards)
        stored = self.slots.stored.items()
        splits_weights = any(op.is_trainable and x.parts[0] in split for op, x in stored)
        if splits_weights:
            # It lays weights end to end, along the very dimensions that are split.
            target = replace(target, passes=tuple(x for x in target.passes if x != "merge_gates"))
        with remarks.recording() as declined:
            first = self.backend.target
            common = replace(
                target, machine=first.machine, threads=first.threads, device=first.device
            )
            program = optimized(program, common).rewritten(without_empty_work)
        to_divide = {}
        if naming.splits_a_feed() and not splits_weights:
            state = {x for op, slot in stored if "state_of" in op.metadata for x in slot.parts}
            to_divide = dims_to_divide(program, state, self._job.shards)
        whole = Whole(program, naming, fed_in_shards, tag, tuple(declined), to_divide)
        return HetrExecutable(whole, self.backend, replace(target, passes=()))

    def checking(self) -> AbstractContextManager[None]:
        return self._job.sharing_errors()

    def feeds(self, source: Source, values: Sequence[Any]) -> Sequence[Any]:
        dims = self._fed_in_shards(source.parameters)
        return with_shards(self._job, source, values, dims) if dims else values

    def device_array(self, value: Any, op: Op) -> Any:
        return value if isinstance(value, FedShard) else None

    def set_value(self, op: Storage, value: np.ndarray) -> None:
        super().set_value(op, *self._job.first_ranks_arrays([value]))

    def note_stored(self, new: Sequence[Slot]) -> None:
        values = self._job.first_ranks_arrays([slot.initial for slot in new])
        for slot, value in zip(new, values, strict=True):
            slot.initial = value

    def _compare_graphs(self, source: Source) -> None:
        """Raise on every rank, with the first op that differs, unless all have this graph."""
        outline = digests.outline(source)
        if len(set(self._job.from_all(_ADDING, digests.digest(x for x, _ in outline)))) == 1:
            return
        own = [(line, f"{line.rpartition(' of ')[0]} at {op.location}") for line, op in outline]
        graphs = self._job.from_all(_COMPARING, [*own, ("", "no more ops")])
        rows = next(
            (f"rank 0 has {first[1]}", f"rank {rank} has {other[1]}")
            for rank, theirs in enumerate(graphs)
            for first, other in zip(graphs[0], theirs, strict=False)
            if first[0] != other[0]
        )
        remedy = "Build the same graph on every rank; only initial values and arrays may differ."
        raise RankMismatchError(report("the ranks built different graphs", *rows, remedy=remedy))

    def _fed_in_shards(self, parameters: Sequence[Op]) -> dict[int, int]:
        """For each position at which a shard is fed, the dimension that it is a shard of."""
        if not self._feed_shares:
            return {}
        found = (positions(op, name_of(self._parallel)) for op in parameters)
        return {k: dims[0] for k, dims in enumerate(found) if dims}
