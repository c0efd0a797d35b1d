"""A program as launches and places in memory, whether this process is to run it or another."""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.codegen.closures import closed
from axgraph.codegen.cpu.launch import LONGEST_UNHEARD, Setting, Tiles, cycles_of, launches_in
from axgraph.codegen.cpu.padding import launch_fills
from axgraph.codegen.cpu.schedule import schedule
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.program import Program
from axgraph.plan.arena import assign_offsets, highest
from axgraph.plan.dims import round_up
from axgraph.plan.planner import make_plan
from axgraph.plan.steps import Layouts, buffers_of, leaves
from axgraph.plan.target import Target
from axgraph.runtime.cpu.driver import EachTile
from axgraph.runtime.cpu.memory import ALIGNMENT
from axgraph.verify.plans import verify_plan
from axgraph.verify.schedules import verify_arena

Closures = dict[Routine, tuple[Routine, list[int]]]


class Scheduled:
    """`offsets` places the scratch and the padded buffers in an arena. Results lie elsewhere."""

    def __init__(
        self, program: Program, target: Target, layouts: Layouts, setting: Setting
    ) -> None:
        self.costs = setting.costs
        is_surely_long = setting.costs.least_cycles(program) >= LONGEST_UNHEARD
        for is_long in (is_surely_long, True):  # otherwise only a schedule tells
            self.plan = make_plan(program, target, layouts, is_long)
            if setting.verify:
                verify_plan(self.plan)
            self.plan.claims = None
            self.steps = schedule(self.plan, setting)
            self.cycles = cycles_of(self.steps, setting.costs)
            if self.plan.is_stoppable or self.cycles < LONGEST_UNHEARD:
                break
        self.buffers = buffers_of(self.steps)
        results, fault = self.plan.results, self.plan.kept[len(self.plan.results) :]
        self.offsets, self.arena_bytes = assign_offsets(self.steps, fault, ALIGNMENT, set(results))
        self.scratch_bytes = self.arena_bytes + sum(buffer.nbytes for buffer in results)
        for buffer in self.buffers:
            if buffer.kind == "padded":
                self.offsets[buffer] = self.arena_bytes
                self.arena_bytes += round_up(buffer.nbytes, ALIGNMENT)
        if setting.verify:
            self._verify_memory()
        self.launches = dict(launches_in(self.steps))
        self.prologue = list(launch_fills(self.buffers))
        self.bytes_a_thread = highest(launch.scratch_bytes for launch in self.launches)

    def _verify_memory(self) -> None:
        for values in self.plan.symbols.samples() if self.plan.symbols else [[]]:
            verify_arena(self.steps, self.plan.kept, self.offsets, self.arena_bytes, values)
            for tiles in (x for x in leaves(self.steps) if isinstance(x, Tiles)):
                for steps, offsets in zip(tiles.versions, tiles.offsets, strict=True):
                    verify_arena(steps, (), offsets, tiles.memory.shape[1], values, tiles.depth + 1)

    def routines(self) -> tuple[Sequence[Routine], Closures]:
        """What must be compiled; and, if lengths are fed, what stands for each routine there."""
        used = (
            x for each in (*self.launches, *self.prologue) for x in (each.routine, *each.arguments)
        )
        routines = list(dict.fromkeys(x for x in used if isinstance(x, Routine)))
        closures = {routine: closed(routine) for routine in routines if self.plan.symbols}
        if closures:
            routines = [routine for routine, _ in closures.values()]
        has_tiles = any(isinstance(step, Tiles) for step in leaves(self.steps))
        return routines + [EachTile()] * has_tiles, closures
