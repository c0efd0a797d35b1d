"""From a plan's steps to launches of compiled routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from axgraph.codegen.cpu.custom import launch_custom_call
from axgraph.codegen.cpu.exchange import launch_exchange
from axgraph.codegen.cpu.launch import Setting, Tiles, launches_in
from axgraph.codegen.cpu.loops.schedule import launch_loops
from axgraph.codegen.cpu.prefix import launch_prefix
from axgraph.codegen.cpu.products.schedule import launch_product
from axgraph.codegen.llvm.values import UINT8
from axgraph.ir.symbolic import typical
from axgraph.plan.arena import assign_offsets, highest
from axgraph.plan.steps import (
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
from axgraph.plan.target import Target
from axgraph.schedule.costs import Costs
from axgraph.schedule.footprint import invariance
from axgraph.schedule.machine import LINE_BYTES
from axgraph.schedule.tiling import tile
from axgraph.verify.schedules import verify_schedule

TARGET = Target(
    epilogues=True,
    folding_products=True,
    mixed_reductions=True,
    narrow_products=True,
    side_sums=True,
)

TRANSFORMATIONS: tuple[Callable[[Plan, Costs], Plan], ...] = (tile,)

OPAQUE_STEPS: dict[type, Callable[[Any, Setting], Sequence[Any]]] = {
    Halt: lambda step, setting: [step],  # the driver does these two itself
    While: lambda step, setting: [step],
    Fence: lambda step, setting: [],
    Exchange: launch_exchange,
    Prefix: launch_prefix,
    CustomCall: launch_custom_call,
}


def schedule(plan: Plan, setting: Setting) -> list[Any]:
    """Launches, loops of launches, tiles, and halts."""
    for transform in TRANSFORMATIONS:
        before, plan = plan, transform(plan, setting.costs)
        if setting.verify:
            verify_schedule(before, plan)
    return _schedule(plan.steps, setting, 0)[1]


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
    return {kernel: ", ".join(parts) for kernel, parts in notes.items()}


def _schedule(steps: Sequence[Step], setting: Setting, depth: int) -> tuple[list[Any], list[Any]]:
    """The launches to hoist out of the loop or the tiles whose body this is, and the body."""
    is_invariant = invariance(steps, depth)
    before: list[Any] = []
    body: list[Any] = []
    for step in steps:
        if isinstance(step, Loop):
            repeated = setting._replace(repeats=typical(step.count))
            hoisted, inside = _schedule(step.steps, repeated, depth + 1)
            if step.condition and step.count == 1:  # a branch that is not taken does nothing
                hoisted, inside = [], [inside[0], *hoisted, *inside[1:]]
            launches: Sequence[Any] = [replace(step, steps=tuple(inside))]
        elif isinstance(step, Tiled):
            hoisted, launches = _in_tiles(step, setting, depth)
        elif not isinstance(step, Kernel):
            hoisted, launches = [], OPAQUE_STEPS[type(step)](step, setting)
        elif step.product is None:
            hoisted, launches = [], list(launch_loops(step, step, setting.costs))
        else:
            invariant = {x for x in step.product[:2] if depth and is_invariant([x])}
            hoisted, launches = launch_product(step, setting, invariant)
        for launch in hoisted:  # out of as many loops as can be
            (before if depth and is_invariant(launch.accesses) else body).append(launch)
        body += launches
    return before, body


def _in_tiles(tiled: Tiled, setting: Setting, depth: int) -> tuple[list[Any], list[Any]]:
    alone = setting._replace(threads=1, repeats=typical(tiled.count))
    scheduled = [_schedule(steps, alone, depth + 1) for steps in tiled.versions]
    before = [launch for hoisted, _ in scheduled for launch in hoisted]
    versions = tuple(tuple(body) for _, body in scheduled)
    # Whatever the launches added for themselves is private too.
    shared = set(buffers_of([tiled, *before])) - tiled.private
    arenas = tuple(assign_offsets(body, (), LINE_BYTES, shared) for body in versions)
    memory = Buffer("scratch", (setting.threads, highest(arena.nbytes for arena in arenas)), UINT8)
    return before, [Tiles(tiled.count, versions, memory, tuple(x.offsets for x in arenas), depth)]
