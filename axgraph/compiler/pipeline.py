"""Every step from a program to an artifact, in order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from axgraph.codegen.cpu.launch import POLL_INTERVAL, Tiles, cycles_of, launches_in
from axgraph.codegen.cpu.padding import launch_fills
from axgraph.codegen.cpu.schedule import choose_launches
from axgraph.compiler.artifact import Artifact, Schedule
from axgraph.compiler.entries import cut
from axgraph.ir import remarks
from axgraph.ir.nodes import Collective
from axgraph.ir.program import Layouts, Program, all_nodes
from axgraph.passes.pipeline import Rewrite, optional, run
from axgraph.plan.arena import assign_offsets, highest
from axgraph.plan.attention.loops import tile_attention
from axgraph.plan.dims import round_up
from axgraph.plan.duplicates import sum_duplicates_first
from axgraph.plan.layout import lay_out
from axgraph.plan.legalize import legalize
from axgraph.plan.overlaps import accumulate_overlaps
from axgraph.plan.planner import make_plan
from axgraph.plan.row_writes import write_rows
from axgraph.plan.sparse import update_sparsely
from axgraph.plan.steps import Plan, buffers_of, leaves
from axgraph.plan.unordered import scatter_in_any_order
from axgraph.schedule.costs import least_cycles
from axgraph.schedule.overlap import overlap_exchanges
from axgraph.schedule.tiling import tile
from axgraph.target import Target
from axgraph.target.machine import LINE_BYTES
from axgraph.verify.plans import verify_plan
from axgraph.verify.schedules import verify_arena, verify_schedule

LAYOUT: tuple[Rewrite, ...] = (legalize, lay_out)
"""After the target's optional passes: what leaves a program with only the nodes that kernels can
compute, each row-major in its own order of dimensions."""

AFTER_LAYOUT: tuple[Rewrite, ...] = (
    accumulate_overlaps,
    write_rows,
    update_sparsely,
    sum_duplicates_first,
    scatter_in_any_order,
    tile_attention,
)
"""The rewrites that use what only the planner understands, such as updates in place."""

TRANSFORMATIONS = (tile, overlap_exchanges)
"""From a plan to an equivalent one, for a processor. Then its launches and its arena are chosen."""


def layouts_of(program: Program, target: Target) -> Layouts:
    """Just the steps that decide how the program's slots lie in memory."""
    return dict(run(program, [*optional(target), *LAYOUT], target).layouts)


def build(program: Program, target: Target, early_results: int | None = None) -> list[Artifact]:
    """Compile afresh: one artifact or, given `early_results`, one for each of two entries."""
    with remarks.recording() as declined:
        program = run(program, optional(target), target)
        is_long = not target.device and least_cycles(program, target) >= POLL_INTERVAL
        program = run(program, [*LAYOUT, *AFTER_LAYOUT], target)
    entries = [program] if early_results is None else cut(program, early_results)
    return [
        Artifact(
            *_plan_and_schedule(x, target, is_long), dict(x.layouts), tuple(declined), x.is_guarded
        )
        for x in entries
    ]


def _plan_and_schedule(
    program: Program, target: Target, is_long: bool
) -> tuple[Plan, Schedule | None]:
    # A rank that gave a call up would leave the others waiting, so it need not be able to.
    is_alone = not any(isinstance(node, Collective) for node in all_nodes(program.roots))
    plan = _planned(program, target, is_long and is_alone)
    if target.device:
        return plan, None
    schedule = _scheduled(plan, target)
    if is_alone and schedule.cycles >= POLL_INTERVAL and not plan.is_stoppable:  # now it shows
        return _plan_and_schedule(program, target, is_long=True)
    return plan, schedule


def _planned(program: Program, target: Target, is_long: bool) -> Plan:
    plan = make_plan(program, target, is_long)
    if target.verify:
        verify_plan(plan)
    return replace(plan, claims=None)


def _scheduled(plan: Plan, target: Target) -> Schedule:
    for transform in TRANSFORMATIONS:
        before, plan = plan, transform(plan, target)
        if target.verify:
            verify_schedule(before, plan)
    steps = choose_launches(plan, target)
    buffers, fault = buffers_of(steps), plan.kept[len(plan.results) :]
    offsets, arena_bytes = assign_offsets(steps, fault, LINE_BYTES, set(plan.results))
    scratch_bytes = arena_bytes + sum(buffer.nbytes for buffer in plan.results)
    for buffer in buffers:
        if buffer.kind == "padded":
            offsets[buffer] = arena_bytes
            arena_bytes += round_up(buffer.nbytes, LINE_BYTES)
    for values in _samples(plan) if target.verify else ():
        verify_arena(steps, plan.kept, offsets, arena_bytes, values)
        for tiles in (x for x in leaves(steps) if isinstance(x, Tiles)):
            for version, private in zip(tiles.versions, tiles.offsets, strict=True):
                verify_arena(version, (), private, tiles.memory.shape[1], values, tiles.depth + 1)
    own = highest(launch.scratch_bytes for launch, _ in launches_in(steps))
    prologue, cycles = list(launch_fills(buffers)), cycles_of(steps, target)
    return Schedule(steps, prologue, buffers, offsets, arena_bytes, scratch_bytes, own, cycles)


def _samples(plan: Plan) -> Iterable[Any]:
    return plan.symbols.samples() if plan.symbols else [[]]
