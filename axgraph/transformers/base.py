"""`Transformer`: the owner of a model's state, and the maker of its computations."""

from __future__ import annotations

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self, TypeVar
from weakref import WeakSet

import numpy as np

from axgraph.axes import Axis
from axgraph.errors import AxisError, IncompatibleAxesError, report
from axgraph.graph import ComputationOp, Op, Storage
from axgraph.graph.dtypes import is_complex
from axgraph.ir import memory
from axgraph.ir.nodes import ComplexSlot, Slot
from axgraph.lowering import Slots, Source
from axgraph.lowering.lower import initial
from axgraph.lowering.parts import joined, split
from axgraph.ops.storage import CHANGED
from axgraph.passes import pipeline
from axgraph.support.locks import fork_safe_lock
from axgraph.support.pickling import Ahead, portable
from axgraph.target import Target
from axgraph.transformers import feeds
from axgraph.transformers.backend import Backend
from axgraph.transformers.computation import Computation
from axgraph.transformers.coordinates import CheckedComputation, has_coordinates
from axgraph.transformers.labelled import LabelledComputation
from axgraph.transformers.rewriter import Rewriter
from axgraph.transformers.staged import StagedComputation

R = TypeVar("R", bound=Rewriter)


class Transformer(ABC):
    """Runs computations, which share its one copy of every variable. It may be used from threads.

    Args:
        rng_seed: The seed of the random ops. By default NumPy's global generator supplies one.
        passes: The optional rewrites, as names or callables; `axgraph.passes.DEFAULT` if None.
        check_nans: Raise `FloatingPointError` at the first op that makes a NaN or an infinity, and
            if a NaN that was fed reaches a result or the state.
        verify: Check the compiler's work: the program after each pass, and each plan against its
            program. By default it does so if the variable AXGRAPH_VERIFY is 1.

    A subclass supplies `_make_backend`. One that rewrites programs puts a `Rewriter` in front.
    """

    transformer_name: str
    _computation_type: type[Computation] = Computation
    _is_holder = True  # whether it is among the `holders` of the storage that it keeps
    _starts: Callable[[Any], Mapping[Storage, np.ndarray]] | None = None
    """Given new tensors with their shapes, the values that a checkpoint left for some of them."""

    _arguments: tuple[Any, Any]

    def __new__(cls, *args: Any, **options: Any) -> Self:
        made = super().__new__(cls)
        made._arguments = args, options
        return made

    def __init__(
        self,
        *,
        rng_seed: int | None = None,
        passes: Iterable[str | pipeline.Pass] | None = None,
        check_nans: bool = False,
        verify: bool | None = None,
    ) -> None:
        if rng_seed is None:
            rng_seed = int(np.random.randint(2**63, dtype=np.int64))
        elif not isinstance(rng_seed, Integral):
            raise ValueError(f"rng_seed must be a whole number or None, not {rng_seed!r}")
        if not isinstance(passes, Iterable | None):
            raise ValueError(f"passes must be a list, or () for none, not {passes!r}")
        self.check_nans = bool(check_nans)
        passes = pipeline.checked(pipeline.DEFAULT if passes is None else passes)
        self._lock = fork_safe_lock()
        self._computations: WeakSet[Computation] = WeakSet()
        self._stored: dict[Storage, Slot] = {}
        self._storage_in: dict[Slot, Storage] = {}
        self._graphs: list[ComputationOp] = []  # the first that each stored tensor came in
        self._in_graphs: set[Storage] = set()
        self._slots = Slots(self._stored, _word("rng_seed", rng_seed), _word("rng_counter", 0))
        # State that belongs to no storage of the user's. Checkpoints save it by the slots' names.
        self._internal = [self._slots.seed, self._slots.counter]
        self._backend = self._make_backend()
        self.verify = Target().verify if verify is None else bool(verify)
        self._target = replace(
            self._backend.target,
            passes=passes,
            check_nans=self.check_nans,
            guards=True,
            verify=self.verify,
        )
        self._rewriter = Rewriter(self._backend, self._slots)

    def computation(
        self, results: Any, *parameters: Op | str, labelled: bool = False
    ) -> Computation:
        """A callable that takes a value for each of `parameters` and returns `results`.

        `results` is an op, a list, tuple, dict or set of ops, or None. `parameters` lists every
        placeholder that they use, or is the one word "all". A variable among them is overwritten
        by what is fed, and any other op is replaced by it.

        `labelled` results are `xarray.DataArray`s, with the coordinates of feeds, constants and
        initial values. An axis along which elements were moved or dropped has none.
        """
        definition = ComputationOp(results, *parameters)
        return self.add_computation(definition, **{"labelled": True} if labelled else {})

    def add_computation(self, computation: ComputationOp, *, labelled: bool = False) -> Computation:
        """As `computation`, from the result of `ng.computation`. Lengths are read now."""
        with self._lock, self._rewriter.checking():
            if not isinstance(computation, ComputationOp):
                raise ValueError(f"expected the result of ng.computation(...), not {computation!r}")
            source = Source(computation.args, computation.parameters)
            kind = LabelledComputation if labelled else None
            if not source.lengths.measured:
                return self._add(computation, source, kind)

            def add_stage(op: ComputationOp, is_last: bool) -> Computation:
                return self._add(op, Source(op.args, op.parameters), kind if is_last else None)

            return StagedComputation(self, computation, source, add_stage)

    def _add(
        self, computation: ComputationOp, source: Source, kind: type[Computation] | None = None
    ) -> Computation:
        with self._rewriter.adding(source):
            stored = [
                op
                for op in source.storage
                if op.kind != "temporary"
                and (op.is_persistent or op in source.ordering.final or op in self._stored)
            ]
            _check_listed(source, stored)
            self._store(stored, source.lengths.known)
            if kind is None and any(map(has_coordinates, source.ops)):
                kind = CheckedComputation
            made = (kind or self._computation_type)(self, computation, source)
            self._computations.add(made)
            if self._is_holder:
                CHANGED.update({*source.ordering.final, *source.parameters}.intersection(stored))
            if not self._in_graphs.issuperset(stored):
                self._graphs.append(computation)
                self._in_graphs.update(stored)
        return made

    def get_value(self, op: Op) -> np.ndarray:
        """A copy of what a variable, or other stored tensor, holds now."""
        with self._lock:
            return self._read(self._slot_of(op))

    def set_value(self, op: Op, value: Any) -> None:
        """Copy `value`, which may be anything that could be fed, into a stored tensor."""
        with self._lock, self._rewriter.checking():
            shape = self._slot_of(op).shape
            array = feeds.conformed(feeds.as_array(value, op, shape), op, shape)
            assert isinstance(op.tensor, Storage)
            self._rewriter.set_value(op.tensor, array)
            CHANGED.add(op.tensor)

    def get_tensor_view_value(self, op: Op) -> np.ndarray:
        """An older name for `get_value`."""
        return self.get_value(op)

    def rng_reset(self) -> None:
        """Rewind the random ops, so that their draws repeat from the first call's."""
        self._write(self._slots.counter, self._slots.counter.initial)

    def initialize(self) -> None:  # noqa: B027
        """Nothing: state is set up when it is first needed. Older programs call this."""

    def close(self) -> None:
        """Free threads and scratch memory. The state stays, and closing twice does no harm."""
        with self._lock:
            self._rewriter.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        """A copy has the same options and state, and compiles again."""
        with self._lock:
            stored = [
                (op, slot.shape, None if op.living_holders()[-1] is self else self._read(slot))
                for op, slot in self._stored.items()
            ]
            own = {slot.name: self._read(slot) for op, slot in self._state() if op is None}
            graphs = [(x._definition, x._source) for x in self._computations]
            graphs.sort(key=lambda pair: pair[0].serial)
            state = self._graphs, stored, own, graphs, self._starts, Ahead([self])
            return _made_again, (type(self), *portable(self._arguments, is_copied=False)), state

    def __setstate__(self, state: Any) -> None:
        self._graphs, stored, own, graphs, starts, _ = state
        for op, shape, _ in stored:
            self._store([op], dict(zip(op.axes, shape, strict=True)).get)
        self._in_graphs.update(self._stored)
        for definition, source in graphs:  # which may give the rewriter state of its own
            self._add(definition, source)
        own = self._rewriter.renamed(own)
        slots = [slot for op, slot in self._state() if op is None and slot.name in own]
        for op, _, value in stored:
            self._write(self._stored[op], op.initial_value if value is None else value)
        for slot in slots:
            self._write(slot, own[slot.name])
        self._starts = starts

    def __repr__(self) -> str:
        return f"<{self.transformer_name} transformer>"

    @classmethod
    def device_count(cls) -> int:
        """How many accelerators this kind of transformer can use here."""
        return 0

    @abstractmethod
    def _make_backend(self) -> Backend:
        """Called once, at the end of `__init__`. The back end must not refer to the transformer."""

    def _put_in_front(self, rewriter: Callable[..., R], *args: Any, **options: Any) -> R:
        """Make a rewriter for this back end and state, and use it. Do so before any computation."""
        self._rewriter = made = rewriter(self._backend, self._slots, *args, **options)
        self._target = replace(
            self._target, guards=False
        )  # it may not expect a call to be repeated
        return made

    def _state(self) -> list[tuple[Storage | None, Slot]]:
        """All stored state: the user's, in the order it was made, and then the internal slots.

        Hold `_lock` around several `_read`s or `_write`s that no call may come between.
        """
        with self._lock:
            stored = sorted(self._stored.items(), key=lambda entry: entry[0].serial)
            own = [*self._internal, *self._rewriter.own_slots()]
            return [*stored, *((None, slot) for slot in own)]

    @contextmanager
    def _state_kept(self, unless_it_ends_well: bool = False) -> Iterator[None]:
        """Undo whatever the block writes, and let no other thread's call see it."""
        with self._lock:
            saved = {slot: self._read(slot) for _, slot in self._state()}
            is_kept = True
            try:
                yield
                is_kept = not unless_it_ends_well
            finally:
                for _, slot in self._state() if is_kept else ():
                    first = np.broadcast_to(slot.initial, slot.shape)
                    self._write(slot, saved[slot] if slot in saved else first.copy())

    def _read(self, slot: Slot) -> np.ndarray:
        with self._lock:
            return joined(list(map(self._rewriter.read, slot.parts)))

    def _write(self, slot: Slot, value: np.ndarray) -> None:
        with self._lock:
            for part, half in zip(slot.parts, split(value), strict=True):
                self._rewriter.write(part, half)
            if self._is_holder and slot in self._storage_in:
                CHANGED.add(self._storage_in[slot])

    def _slot_of(self, op: Op) -> Slot:
        storage = getattr(op, "tensor", None)
        if not isinstance(storage, Storage) or not (
            storage in self._stored or (storage.is_persistent and storage.kind != "temporary")
        ):
            remedy = "Give a variable or a persistent tensor. A computation evaluates other ops."
            raise ValueError(report(f"{op!r} is not stored state", remedy=remedy))
        if storage not in self._stored:
            self._store([storage], lambda axis: axis.length)
        slot = self._stored[storage]
        size = math.prod(slot.shape) * slot.dtype.itemsize
        memory.require(size, [(repr(storage), size)])  # the caller is about to copy all of it
        return slot

    def _store(self, storage: Iterable[Storage], length: Callable[[Axis], int | None]) -> None:
        """Give each a slot: all of them or, on an error, none."""
        shapes = {op: _stored_shape(op, length, self._stored.get(op)) for op in storage}
        new = [op for op in shapes if op not in self._stored]
        starts = self._starts({op: shapes[op] for op in new}) if self._starts else {}
        for op in new:
            kind = ComplexSlot if is_complex(op.dtype) else Slot
            slot = kind(op.name, shapes[op], op.dtype, starts.get(op, initial(op)))
            self._stored[op], self._storage_in[slot] = slot, op
            if self._is_holder:
                op.holders = (*(x for x in op.holders if x() is not None), weakref.ref(self))
        if any(op.is_placeholder and not op.is_persistent for op in new):
            for earlier in self._computations:  # they must now keep what is fed for it
                earlier._forget_executables()
        self._rewriter.note_stored([part for op in new for part in self._stored[op].parts])


def _made_again(kind: type[Transformer], args: Any, options: Any) -> Transformer:
    """It leaves NumPy's global generator as it was, since the seed is about to be replaced."""
    generator = np.random.get_state()
    try:
        return kind(*args, **options)
    finally:
        np.random.set_state(generator)


def _word(name: str, value: int) -> Slot:
    return Slot(name, (), np.dtype(np.uint64), np.array(int(value) % 2**64, np.uint64))


def _check_listed(source: Source, stored: list[Storage]) -> None:
    available = {*source.parameters, *stored}
    missing = [op for op in source.storage if op.is_placeholder and op not in available]
    if missing:
        problem = "the results need placeholders that are not among the parameters"
        remedy = 'List them after the results, or pass "all".'
        raise ValueError(report(problem, *map(repr, missing), remedy=remedy))


def _stored_shape(
    op: Storage, length: Callable[[Axis], int | None], slot: Slot | None
) -> tuple[int, ...]:
    lengths = []
    for axis in op.axes:
        n = length(axis)
        if n is None:
            problem = f"axis {axis.label!r} has no length, but {op!r} is stored between calls"
            raise AxisError(report(problem, remedy="Set the length first."))
        lengths.append(n)
    shape, first = tuple(lengths), initial(op).shape
    if slot is not None and slot.shape != shape:
        problem = f"this transformer holds {op!r} with shape {slot.shape}, not {shape}"
        raise IncompatibleAxesError(
            report(problem, remedy="Use a new transformer for new lengths.")
        )
    if any(m not in (1, n) for m, n in zip(first[::-1], shape[::-1], strict=False)):
        problem = f"the initial value of {op!r} has shape {first}, which does not fit {shape}"
        raise IncompatibleAxesError(report(problem, remedy="Set lengths before making storage."))
    return shape
