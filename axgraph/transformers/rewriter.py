"""`Rewriter`: what stands between a transformer and its back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from axgraph.graph import Binding, Op, Storage
from axgraph.graph.dtypes import is_complex
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Program
from axgraph.lowering import Lowered, Slots, Source, lower
from axgraph.lowering.parts import split
from axgraph.target import Target
from axgraph.transformers.backend import Backend, Executable


class Rewriter:
    """Sees every program, feed and stored value on its way to any back end.

    This one changes nothing. Flex and hetr are subclasses, each with a little state of its own.
    The transformer holds its lock around each call, and a rewriter must not refer to it.

    Attributes:
        backend: The back end that it stands in front of.
        slots: The transformer's state, whose `stored` grows as computations are added.
        is_silent: Whether this process leaves the printing to another.
    """

    is_silent = False

    def __init__(self, backend: Backend, slots: Slots) -> None:
        self.backend, self.slots = backend, slots

    # Programs

    @property
    def takes_symbols(self) -> bool:
        """Whether it is given programs with symbolic sizes. A subclass that can be must say so."""
        return type(self) is Rewriter and self.backend.layouts is not None

    def adding(self, source: Source) -> AbstractContextManager[None]:
        """Surrounds the adding of a computation, which may fail."""
        return nullcontext()

    def lower(self, source: Source, lengths: Binding, target: Target) -> Lowered:
        return lower(source, lengths, self.slots, target.check_nans, factors=target.factors)

    def compile(self, program: Program, target: Target) -> Executable:
        """Turn a program from `lower` into something to run."""
        return self.backend.compile(program, target)

    def plain(self, program: Program) -> Program:
        """A program from `lower` without any nodes of the rewriter's own."""
        return program

    # What the user gives

    def checking(self) -> AbstractContextManager[None]:
        """Surrounds each piece of work that may refuse a graph, a feed or a value."""
        return nullcontext()

    def feeds(self, source: Source, values: Sequence[Any]) -> Sequence[Any]:
        """What a call takes in place of the `values` that it was given for the parameters."""
        return values

    def device_array(self, value: Any, op: Op) -> Any:
        """As `Backend.device_array`, for the executables that `compile` makes."""
        return None if is_complex(op.dtype) else self.backend.device_array(value, op)

    def set_value(self, op: Storage, value: np.ndarray) -> None:
        """Store the user's data, which has the slot's shape and dtype."""
        for part, half in zip(self.slots.stored[op].parts, split(value), strict=True):
            self.write(part, half)

    # State

    def note_stored(self, new: Sequence[Slot]) -> None:
        """These slots have been made. Nothing has read their initial values yet."""

    def renamed(self, saved: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Saved values of the transformer's own slots, by the names that those have now."""
        return saved

    def own_slots(self) -> list[Slot]:
        """Its own state, which checkpoints save by the slots' names."""
        return []

    def read(self, slot: Slot) -> np.ndarray:
        return self.backend.read(slot)

    def write(self, slot: Slot, value: np.ndarray) -> None:
        """Put back what `read` gave, here or on another transformer."""
        self.backend.write(slot, value)
