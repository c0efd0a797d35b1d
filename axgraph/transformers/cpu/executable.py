"""One artifact, loaded to run on the CPU."""

from __future__ import annotations

import ctypes
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NoReturn

import numpy as np

from axgraph.codegen.cpu.launch import (
    Launch,
    elapsed,
    launches_in,
)
from axgraph.codegen.cpu.schedule import notes_on
from axgraph.codegen.llvm.compiler import Library
from axgraph.compiler.artifact import Artifact, Closures
from axgraph.errors import report
from axgraph.ir import memory
from axgraph.ir.indexing import Shape
from axgraph.ir.instances import at_values
from axgraph.ir.program import Fault
from axgraph.ir.remarks import Missed
from axgraph.ir.symbolic import Symbolic, typical, value_of
from axgraph.plan import explain
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Buffer, Kernel
from axgraph.plan.text import plan_text
from axgraph.runtime.cpu import blas_threads
from axgraph.runtime.cpu.driver import EachTile, Polling
from axgraph.runtime.cpu.entry import CheckSignals, retire, runtime_for
from axgraph.runtime.cpu.formulas import Formulas, InArena
from axgraph.runtime.cpu.memory import address_of
from axgraph.runtime.cpu.storage import StateMemory, Workspace
from axgraph.runtime.cpu.tables import Tables
from axgraph.support.collector import collector_paused
from axgraph.target import Target
from axgraph.target.machine import Machine
from axgraph.transformers import summary
from axgraph.transformers.backend import Executable, Timing

_LONG_CALL = 50_000  # cycles; a shorter call is not worth giving up the interpreter lock for
_HEADROOM = 3  # for fed lengths, so that the arena seldom moves. Pages take no memory until used

TryRun = Callable[[tuple[Any, ...]], list[np.ndarray] | None]


class CPUExecutable(Executable):
    """Its routines are compiled, and it is given memory, when it is first run.

    From then until `unload`, a native function stands in the instance for the method `try_run`.
    """

    _takes_addresses = False

    def __init__(
        self,
        artifact: Artifact,
        target: Target,
        state: StateMemory,
        workspace: Workspace,
        ranks: Ranks | None,
    ) -> None:
        assert artifact.schedule is not None
        self._plan, self._scheduled = artifact.plan, artifact.schedule
        self.declined, self.is_guarded = artifact.declined, artifact.is_guarded
        self._target, self._state, self._workspace, self._ranks = target, state, workspace, ranks
        self._symbols = self._plan.symbols
        self._shapes = [buffer.shape for buffer in self._plan.inputs]
        self._is_fed = [isinstance(n, Symbolic) for shape in self._shapes for n in shape]
        self._latest = np.zeros(sum(self._is_fed), np.int64)
        self._tape_bytes = {
            buffer: 0 for buffer in self._scheduled.buffers if buffer.kind == "tape"
        }
        self._closures: Closures = {}
        self._library: Library | None = None

    @property
    def _borrowed(self) -> Sequence[Buffer]:
        """The state whose addresses each call is given."""
        return ()

    @property
    def shapes(self) -> Sequence[Shape]:
        lengths = iter(self._latest.tolist())
        return [
            tuple(next(lengths) if isinstance(n, Symbolic) else n for n in shape)
            for shape in self._shapes
        ]

    @shapes.setter
    def shapes(self, shapes: Sequence[Shape]) -> None:
        self._latest[:] = list(compress(chain(*shapes), self._is_fed))

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._workspace.is_busy:
            return self._run_apart(feeds, timed=False)[0]
        feeds = self._as_entry_takes(feeds)
        if (results := self.try_run(feeds)) is not None:
            return results
        self._prepare([x.shape for x in feeds])
        return accepted(self.try_run(feeds))

    def _prepare(self, shapes: Sequence[Shape]) -> None:
        self._make_room(self._workspace, shapes)
        if "try_run" not in vars(self):
            vars(self)["try_run"], _ = self._load(self._workspace, timed=False)

    def unload(self) -> None:
        """Let go of all memory but the code's."""
        if "try_run" in vars(self):
            retire(inspect.unwrap(vars(self).pop("try_run")))

    def exchanges(self) -> list[Any]:
        return self._plan.exchanges

    def explain(self) -> tuple[str, str]:
        machine, threads = self._target.machine, self._target.threads
        whole = self._plan, self._scheduled.steps, self._scheduled.scratch_bytes
        plan, scheduled, scratch_bytes = at_values(whole, self._values(self.shapes))
        heading = f"cpu: {machine.name}, {threads} thread{'s' * (threads > 1)}"
        return heading, explain.explain(plan, scratch_bytes, notes_on(scheduled))

    def text(self) -> str:
        return plan_text(self._plan)

    def estimates(self) -> Iterator[summary.Estimate]:
        scheduled = at_values(self._scheduled.steps, self._values(self.shapes))
        usual = elapsed(self._scheduled.steps, self._target)
        for (launch, cycles), (general, _) in zip(
            elapsed(scheduled, self._target), usual, strict=True
        ):
            if isinstance(launch.source, Kernel) and isinstance(general.source, Kernel):
                # A launch's cycles are those of typical lengths.
                cycles *= math.prod(launch.source.space) / math.prod(general.source.typical.space)
            yield summary.of_step(launch.planned, cycles, launch.missed or self._alone(launch))

    def scratch_bytes(self) -> int:
        own = self._scheduled.bytes_a_thread * self._target.threads
        return value_of(self._scheduled.arena_bytes + own, self._values(self.shapes))

    def _alone(self, launch: Launch) -> Missed | None:
        is_large = launch.cycles > 100 * self._target.worth_sharing and self._target.threads > 1
        is_tile = getattr(launch.source, "part_of", None) is not None
        if is_large and launch.tasks == 1 and not is_tile:
            return Missed("threads", "its work cannot be divided among threads")
        return None

    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        _, tables = self._run_apart(feeds, timed=True)
        clocks = [np.mean(tables.clocks[launch]) * 1e-9 for launch in self._scheduled.launches]
        scheduled = at_values(self._scheduled.steps, self._values([x.shape for x in feeds]))
        seconds, runs = Counter[Any](), Counter[Any]()
        for (launch, count), clock in zip(
            dict(launches_in(scheduled)).items(), clocks, strict=True
        ):
            seconds[launch.planned] += clock
            runs[launch.planned] = max(runs[launch.planned], count)
        return [
            Timing(
                explain.title(kernel), kernel.origins, count, seconds[kernel], kernel.flops * count
            )
            for kernel, count in runs.items()
        ]

    def _values(self, shapes: Sequence[Shape]) -> list[int]:
        return self._symbols.values(shapes) if self._symbols else []

    def _as_entry_takes(self, feeds: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """It knows a dtype by its identity, and equal dtypes need not be one object."""
        pairs = zip(feeds, self._plan.inputs, strict=True)
        return tuple([np.asarray(x).view(buffer.dtype.type) for x, buffer in pairs])

    def _run_apart(self, feeds: Sequence[np.ndarray], timed: bool) -> tuple[list[Any], Tables]:
        """With tables of its own; and amid another call, with memory and threads of its own."""
        workspace = self._workspace
        if workspace.is_busy:
            workspace = Workspace(workspace.machine, workspace.threads)
        self._make_room(workspace, [x.shape for x in feeds])
        function, tables = self._load(workspace, timed)
        return accepted(function(self._as_entry_takes(feeds))), tables

    def _require_memory(self, values: Sequence[int]) -> None:
        explain.require_memory(
            *at_values((self._scheduled.buffers, self._scheduled.scratch_bytes), values)
        )

    def _make_room(self, workspace: Workspace, shapes: Sequence[Shape]) -> None:
        values = self._values(shapes)
        self._require_memory(values)
        arena, scratch = at_values(
            (self._scheduled.arena_bytes, self._scheduled.bytes_a_thread), values
        )
        headroom = _HEADROOM if values and 2 * _HEADROOM * arena < memory.host_limit() else 1
        workspace.reserve(arena, scratch, headroom)
        for tape, room in self._tape_bytes.items():
            if (needed := value_of(tape.nbytes, values)) > room:
                self._tape_bytes[tape] = int(needed * headroom)
                if not self._workspace.is_busy:
                    self.unload()

    def _compiled(self, machine: Machine) -> Library:
        if self._library is None:
            routines, self._closures = self._scheduled.routines(self._symbols is not None)
            routines = [*routines, *[EachTile()] * self._scheduled.has_tiles]
            polling = [Polling(), CheckSignals()] * self._plan.is_stoppable
            self._library = Library([*routines, *polling], machine)
        return self._library

    @collector_paused()
    def _load(self, workspace: Workspace, timed: bool) -> tuple[TryRun, Tables]:
        plan, pool, runtime = self._plan, workspace.pool, runtime_for(workspace.machine)
        library, formulas = self._compiled(workspace.machine), Formulas(self._shapes, self._latest)
        formulas.require_room(self._scheduled.arena_bytes, self._scheduled.bytes_a_thread)
        if self._symbols:  # the results count too
            formulas.require(int(min(memory.host_limit(), 2**62)), self._scheduled.scratch_bytes)
        constants = (buffer for buffer in self._scheduled.buffers if buffer.kind == "constant")
        owned = {x: np.require(x.source, requirements=["C", "A"]) for x in constants}
        for tape, room in self._tape_bytes.items():
            owned[tape] = memory.addresses_for(room, typical(tape.shape[0]))
            formulas.require(room, tape.nbytes)
        addresses: dict[Any, Any] = {
            **runtime.addresses,
            **library.addresses,
            **{buffer: address_of(array) for buffer, array in owned.items()},
            **{buffer: InArena(offset) for buffer, offset in self._scheduled.offsets.items()},
            **{
                b: self._state.address(b.source)
                for b in self._scheduled.buffers
                if b.kind == "state" and not self._takes_addresses
            },
        }
        tables = Tables(
            self._scheduled.steps,
            self._scheduled.prologue,
            (*plan.inputs, *self._borrowed, *plan.results),
            addresses,
            self._closures,
            formulas,
            self._target,
            address_of(pool.words),
            plan.is_stoppable,
            timed,
            self._ranks,
        )
        _, fault = formulas.place([addresses.get(plan.fault, 0)])
        function = runtime.function(
            tables,
            pool,
            (*plan.inputs, *self._borrowed),
            plan.results,
            takes_addresses=self._takes_addresses,
            is_long=plan.is_stoppable or self._scheduled.cycles > _LONG_CALL,
            poll=addresses.get(CheckSignals(), 0),
            on_halt=partial(_raise_fault, fault),
            keeps=(owned, tables.linker, library, self._state, workspace),
        )
        return blas_threads.limited(function, self._scheduled.launches, workspace.threads), tables


def accepted(results: list[np.ndarray] | None) -> list[np.ndarray]:
    if results is None:
        raise MemoryError(report("at these lengths, a size of this computation exceeds 2⁶²"))
    return results


def _raise_fault(address: np.ndarray) -> NoReturn:
    raise Fault(*(ctypes.c_int64 * 2).from_address(int(address[0])))
