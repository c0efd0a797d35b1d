"""From a plan's steps to launches of compiled routines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from axgraph.codegen.cpu.custom import launch_custom_call
from axgraph.codegen.cpu.exchange import launch_await, launch_exchange, launch_progress
from axgraph.codegen.cpu.launch import Tiles, launches_in
from axgraph.codegen.cpu.loops.schedule import launch_loops
from axgraph.codegen.cpu.matmul.schedule import launch_matmul
from axgraph.codegen.cpu.prefix import launch_prefix
from axgraph.codegen.llvm.values import UINT8
from axgraph.ir.symbolic import typical
from axgraph.plan.arena import assign_offsets, highest
from axgraph.plan.steps import (
    Await,
    Buffer,
    CustomCall,
    Exchange,
    Fence,
    Halt,
    Kernel,
    Loop,
    Plan,
    Prefix,
    Step,
    Tiled,
    While,
    buffers_of,
    leaves,
)
from axgraph.schedule.footprint import invariance
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES

OPAQUE_STEPS: dict[type, Callable[[Any, Target], Sequence[Any]]] = {
    Halt: lambda step, target: [step],  # the driver does these two itself
    While: lambda step, target: [step],
    Fence: lambda step, target: [],
    Exchange: launch_exchange,
    Await: launch_await,
    Prefix: launch_prefix,
}


def choose_launches(plan: Plan, target: Target) -> list[Any]:
    """Launches, loops of launches, tiles, and halts."""
    return _schedule(plan.steps, target, 0, 1)[1]


def notes_on(steps: Sequence[Any]) -> dict[Any, str]:
    """For people: what the schedule does with a plan's kernels that the plan does not show."""
    notes: dict[Any, list[str]] = {}
    for launch, _ in launches_in(steps):
        if launch.method:
            notes[launch.planned] = [launch.method]
    for number, tiles in enumerate((x for x in leaves(steps) if isinstance(x, Tiles)), 1):
        for kernel in dict.fromkeys(launch.planned for launch, _ in launches_in([tiles])):
            note = f"in band {number}, a tile at a time ({tiles.count} tiles)"
            notes.setdefault(kernel, []).append(note)
    calls = Counter(x.source for x, _ in launches_in(steps) if isinstance(x.source, Exchange))
    for exchange, count in calls.items():  # two begin and end it, and one follows each other step
        if count > 2:
            notes[exchange] = [f"travels while {count - 2} or more steps run"]
    return {kernel: ", ".join(parts) for kernel, parts in notes.items()}


def _schedule(
    steps: Sequence[Step], target: Target, depth: int, repeats: int
) -> tuple[list[Any], list[Any]]:
    """The launches to hoist out of the loop or the tiles whose body this is, and the body.

    `repeats` counts their passes.
    """
    is_invariant = invariance(steps, depth)
    before: list[Any] = []
    body: list[Any] = []
    newest: Exchange | None = None  # if any is under way
    for step in steps:
        if isinstance(step, Loop):
            hoisted, inside = _schedule(step.steps, target, depth + 1, typical(step.count))
            if step.condition and step.count == 1:  # a branch that is not taken does nothing
                hoisted, inside = [], [inside[0], *hoisted, *inside[1:]]
            launches: Sequence[Any] = [replace(step, steps=tuple(inside))]
        elif isinstance(step, Tiled):
            hoisted, launches = _in_tiles(step, target, depth)
        elif isinstance(step, CustomCall):
            hoisted, launches = launch_custom_call(step, target)
        elif not isinstance(step, Kernel):
            hoisted, launches = [], OPAQUE_STEPS[type(step)](step, target)
        elif step.matmul is None:
            hoisted, launches = [], list(launch_loops(step, step, target))
        else:
            invariant = {x for x in step.matmul[:2] if depth and is_invariant([x])}
            hoisted, launches = launch_matmul(step, target, invariant, repeats)
        for launch in hoisted:  # out of as many loops as can be
            (before if depth and is_invariant(launch.accesses) else body).append(launch)
        body += launches
        if isinstance(step, Exchange):
            newest = step
        elif isinstance(step, Await):
            newest = None if step.exchange is newest else newest
        elif newest is not None:
            body.append(launch_progress(newest))
    return before, body


def _in_tiles(tiled: Tiled, target: Target, depth: int) -> tuple[list[Any], list[Any]]:
    alone = replace(target, threads=1)
    scheduled = [
        _schedule(steps, alone, depth + 1, typical(tiled.count)) for steps in tiled.versions
    ]
    before = [launch for hoisted, _ in scheduled for launch in hoisted]
    versions = tuple(tuple(body) for _, body in scheduled)
    # Whatever the launches added for themselves is private too.
    shared = set(buffers_of([tiled, *before])) - tiled.private
    arenas = tuple(assign_offsets(body, (), LINE_BYTES, shared) for body in versions)
    memory = Buffer("scratch", (target.threads, highest(arena.nbytes for arena in arenas)), UINT8)
    return before, [Tiles(tiled.count, versions, memory, tuple(x.offsets for x in arenas), depth)]
