"""One program, planned and compiled for a device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from axgraph.codegen.gpu.commands import Gemm, Launch
from axgraph.codegen.gpu.loops import DeviceLoop
from axgraph.compiler import Artifact
from axgraph.ir.indexing import Shape
from axgraph.ir.instances import at_values
from axgraph.ir.remarks import Missed
from axgraph.plan import explain
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Buffer, Kernel, Loop, Opaque, buffers_of
from axgraph.plan.text import plan_text
from axgraph.runtime.gpu.device import Memory
from axgraph.runtime.gpu.storage import DeviceState, Workspace
from axgraph.runtime.gpu.transfers import DeviceArray, Uploader
from axgraph.schedule.costs import DeviceCosts
from axgraph.target import Target
from axgraph.transformers import summary
from axgraph.transformers.backend import Executable, Timing
from axgraph.transformers.gpu.call import BoundCall, Layout, Residence, Schedule, packed
from axgraph.verify.schedules import verify_arena

MOST_RECORDINGS = 256
"""For how many sets of lengths a plan keeps its graph. The least recently used goes."""

_HEADROOM = 1.25  # for fed lengths, since all graphs are captured again when the arena moves
_LAUNCHES_A_ROUND_TRIP = 10


@dataclass
class Resources:
    """What a back end's executables share."""

    state: DeviceState
    workspace: Workspace
    uploader: Uploader
    executables: Iterable[GPUExecutable]


class GPUExecutable(Executable):
    """Planned when made, compiled when first run, and captured for each new set of lengths."""

    def __init__(
        self, artifact: Artifact, target: Target, resources: Resources, ranks: Ranks | None
    ) -> None:
        assert target.device is not None
        self._resources, self._ranks, self._device = resources, ranks, resources.workspace.device
        self._plan, self._verify = artifact.plan, target.verify
        self.declined, self.is_guarded = artifact.declined, artifact.is_guarded
        self._costs = DeviceCosts(target.device)
        self._from_host = (False,) * len(self._plan.inputs)
        self._dtypes = [buffer.dtype for buffer in self._plan.inputs]
        self._schedules: dict[Residence, Schedule] = {}
        self._calls: dict[
            tuple[Residence, Sequence[Shape]], BoundCall
        ] = {}  # the latest comes last
        self._constants: tuple[Memory, dict[Buffer, int]] | None = None
        self._schedule(self._from_host)  # now, while it may still add guards

    def run(self, feeds: Sequence[Any]) -> list[np.ndarray]:
        if self._resources.workspace.is_busy:
            return self._load(feeds, timed=False).run(feeds)
        key = _residence(feeds), tuple([feed.shape for feed in feeds])
        self._calls[key] = call = self._calls.pop(key, None) or self._load(feeds, timed=False)
        if len(self._calls) > MOST_RECORDINGS:
            del self._calls[next(iter(self._calls))]
        return call.run(feeds)

    def try_run(self, feeds: tuple[Any, ...]) -> list[np.ndarray] | None:
        if self._resources.workspace.is_busy or len(feeds) != len(self._dtypes):
            return None
        for feed, dtype in zip(feeds, self._dtypes, strict=True):
            if type(feed) is not np.ndarray or feed.dtype != dtype or not feed.flags.c_contiguous:
                return None
        key = self._from_host, tuple([feed.shape for feed in feeds])
        if (call := self._calls.pop(key, None)) is None:
            return None
        self._calls[key], self.shapes = call, key[1]
        return call.run(feeds)

    def unload(self) -> None:
        """Let go of all memory but the code's."""
        self._calls.clear()
        self._constants = None

    def exchanges(self) -> list[Any]:
        return self._plan.exchanges

    def explain(self) -> tuple[str, str]:
        layout = self._usual_layout()
        steps = explain.explain(layout.schedule.plan, layout.scratch_bytes)
        launches = _described(layout.schedule.commands, "    ")
        return f"gpu: {self._device.name}", "\n".join([steps, "launches:", *launches])

    def text(self) -> str:
        return plan_text(self._plan)

    def estimates(self) -> Iterator[summary.Estimate]:
        on_host = set(_steered_by_the_host(self._schedule(self._from_host).commands))
        steps = at_values(self._plan.steps, self._values(self.shapes))
        return _estimates(steps, self._costs, on_host)

    def scratch_bytes(self) -> int:
        layout = self._usual_layout()
        given = (*layout.schedule.feeds, *layout.schedule.plan.results)
        return max(layout.arena_bytes - sum(buffer.nbytes for buffer in given), 0)

    def _usual_layout(self) -> Layout:
        return self._layout(self._schedule(self._from_host), self._values(self.shapes))

    def profile(self, feeds: Sequence[Any]) -> list[Timing]:
        call = self._load(feeds, timed=True)
        call.run(feeds)
        counts, seconds = Counter[Any](), dict[Any, float]()
        with self._device:
            for command, before, after in call.recording.marks:
                counts[command] += 1
                taken = self._device.seconds_between(before, after)
                seconds[command] = seconds.get(command, 0.0) + taken
        counted: set[Any] = set()  # a kernel in several launches has its flops in the first
        timings = []
        for command, count in counts.items():
            origins = tuple(dict.fromkeys(op for k in command.sources for op in k.origins))
            flops = sum(kernel.flops for kernel in command.sources if kernel not in counted)
            counted.update(command.sources)
            flops *= count * getattr(command, "passes", 1)
            timings.append(Timing(_title(command), origins, count, seconds[command], flops))
        return timings

    def _values(self, shapes: Sequence[Shape]) -> list[int]:
        return self._plan.symbols.values(shapes) if self._plan.symbols else []

    def _schedule(self, residence: Residence) -> Schedule:
        if residence not in self._schedules:
            self._schedules[residence] = Schedule.of(self._plan, residence, self._costs)
        return self._schedules[residence]

    def _layout(self, scheduled: Schedule, values: Sequence[int]) -> Layout:
        layout = Layout(at_values(scheduled, values))
        if self._verify:
            commands, kept = layout.schedule.commands, layout.schedule.plan.kept
            verify_arena(commands, kept, layout.in_arena, layout.arena_bytes, ())
        return layout

    def _load(self, feeds: Sequence[Any], timed: bool) -> BoundCall:
        scheduled, resources = self._schedule(_residence(feeds)), self._resources
        values = self._values([feed.shape for feed in feeds])
        layout = self._layout(scheduled, values)
        explain.require_memory(layout.buffers, layout.scratch_bytes, self._device.memory_bytes)
        if resources.workspace.is_busy:
            resources = replace(resources, workspace=Workspace(self._device), executables=())
        workspace = resources.workspace
        with self._device:
            if not workspace.holds(layout.arena_bytes, layout.pinned_bytes):
                for executable in resources.executables:
                    executable.unload()
                workspace.reserve(
                    layout.arena_bytes, layout.pinned_bytes, _HEADROOM if values else 1
                )
            stored = (buffer for buffer in layout.buffers if buffer.kind == "state")
            given = {buffer: resources.state.address(buffer.source) for buffer in stored}
            given |= self._placed_constants()
            return BoundCall(layout, given, workspace, resources.uploader, self._ranks, timed)

    def _placed_constants(self) -> dict[Buffer, int]:
        if self._constants is None:
            offsets, nbytes = packed(
                b for b in buffers_of(self._plan.steps) if b.kind == "constant"
            )
            memory = self._device.allocate(nbytes)
            for buffer, offset in offsets.items():
                self._device.upload(memory.address + offset, buffer.source)
            self._constants = memory, {b: memory.address + offset for b, offset in offsets.items()}
        return self._constants[1]


def _residence(feeds: Sequence[Any]) -> Residence:
    return tuple([isinstance(feed, DeviceArray) for feed in feeds])


def _steered_by_the_host(commands: Sequence[Any]) -> Iterator[Any]:
    """The origins of those loops."""
    for loop in (command for command in commands if isinstance(command, Loop)):
        if loop.condition and not isinstance(loop, DeviceLoop):
            yield loop.origins
        yield from _steered_by_the_host(loop.steps)


def _estimates(
    steps: Sequence[Any],
    costs: DeviceCosts,
    on_host: set[Any],
    times: int = 1,
    why: Missed | None = None,
) -> Iterator[summary.Estimate]:
    for step in steps:
        if isinstance(step, Loop) and step.condition:
            steered = Missed("host", "the host steers its loop or branch")
            reason = steered if step.origins in on_host else why
            yield from _estimates(step.steps, costs, on_host, times, reason)
        elif isinstance(step, Loop):
            yield from _estimates(step.steps, costs, on_host, times * step.count, why)
        elif isinstance(step, Kernel):
            yield summary.of_step(step, times * costs.launches(step), why)
        elif step.written:
            yield summary.of_step(
                step, times * _LAUNCHES_A_ROUND_TRIP, Missed("host", "it goes through the host")
            )


def _title(command: Launch | Gemm) -> str:
    method = "cuBLAS" if isinstance(command, Gemm) else command.method.format(command.passes)
    first, others = explain.title(command.sources[0]), len(command.sources) - 1
    return f"{method}: {first}" + (f" and {others} more" if others else "")


def _described(commands: Sequence[Any], indent: str) -> Iterator[str]:
    for command in commands:
        if isinstance(command, Loop):
            is_own = isinstance(command, DeviceLoop)
            yield indent + explain.loop_title(command) + ", steered by the device" * is_own
            yield from _described(command.steps[is_own:], indent + "    ")
        elif isinstance(command, Opaque):
            yield f"{indent}{command.title}, through the host"
        elif isinstance(command, Gemm):
            yield indent + _title(command)
        else:
            yield f"{indent}{_title(command)}, {command.blocks} × {command.code.threads} threads"
