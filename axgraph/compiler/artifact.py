"""A compiled program, whether this process is to run it or another. It holds no address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from axgraph.codegen.closures import closed
from axgraph.codegen.cpu.launch import Launch, Tiles, launches_in
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.program import Layouts
from axgraph.ir.remarks import Declined
from axgraph.plan.steps import Buffer, Plan, leaves

Closures = dict[Routine, tuple[Routine, list[int]]]


@dataclass(eq=False, repr=False)
class Schedule:
    """A plan as launches for a processor, and places in memory.

    Attributes:
        steps: Launches, loops of them, tiles and halts.
        prologue: The launches that fill the borders of padded buffers.
        offsets: Where the scratch and the padded buffers lie in an arena of `arena_bytes`.
        scratch_bytes: What the scratch buffers and the results take, which lie elsewhere.
        bytes_a_thread: The memory that each thread needs for itself.
        cycles: Estimated, for one thread.
    """

    steps: list[Any]
    prologue: list[Launch]
    buffers: list[Buffer]
    offsets: dict[Buffer, int]
    arena_bytes: int
    scratch_bytes: int
    bytes_a_thread: int
    cycles: float

    @cached_property
    def launches(self) -> dict[Launch, int]:
        """Each with how often the loops around it run it."""
        return dict(launches_in(self.steps))

    @property
    def has_tiles(self) -> bool:
        return any(isinstance(step, Tiles) for step in leaves(self.steps))

    def routines(self, has_symbols: bool) -> tuple[Sequence[Routine], Closures]:
        """What must be compiled; and, if lengths are fed, what stands for each routine there."""
        launches = *self.launches, *self.prologue
        used = {id(x): x for each in launches for x in (each.routine, *each.arguments)}
        routines = list(dict.fromkeys(x for x in used.values() if isinstance(x, Routine)))
        if not has_symbols:
            return routines, {}
        closures = {routine: closed(routine) for routine in routines}
        return [routine for routine, _ in closures.values()], closures


@dataclass(eq=False, repr=False)
class Artifact:
    """What `compile` gives.

    Attributes:
        schedule: None for a GPU, whose launches depend on where each call's feeds lie.
        layouts: How the plan takes its slots to lie in memory.
        declined: The optimisations that were looked at, and not made.
        is_guarded: Whether a call may fail with `FAILED_GUARD`.
    """

    plan: Plan
    schedule: Schedule | None
    layouts: Layouts
    declined: tuple[Declined, ...]
    is_guarded: bool
