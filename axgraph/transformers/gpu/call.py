"""A schedule at one set of lengths: its places in memory, and its recording."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.gpu.commands import Job, Launch
from axgraph.codegen.gpu.kernels.launches import launch_alone
from axgraph.codegen.gpu.schedule import schedule
from axgraph.ir.program import Fault
from axgraph.ir.symbolic import typical
from axgraph.plan.arena import assign_offsets
from axgraph.plan.dims import round_up
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Access, Buffer, Kernel, Plan, Scalar, Store, buffers_of
from axgraph.runtime.gpu import transfers
from axgraph.runtime.gpu.device import ALIGNMENT
from axgraph.runtime.gpu.recording import Recording
from axgraph.runtime.gpu.storage import Workspace
from axgraph.runtime.gpu.transfers import Uploader, copy_kernel
from axgraph.schedule.costs import DeviceCosts

LARGEST_UNSHARED = 128 << 20
"""The scratch bytes up to which no memory is used twice in a call, so that work can overlap."""

Residence = tuple[bool, ...]
"""For each feed, whether it is on the device already."""


class Schedule(NamedTuple):
    """A plan's commands, with the copies of the `direct` feeds and results, which are small.

    Each feed from the host and each result has a twin in pinned memory. The `prologue` fills the
    padded buffers.
    """

    plan: Plan
    feeds: list[Buffer]
    twins: dict[Buffer, Buffer]
    direct: set[Buffer]
    prologue: list[Launch]
    commands: list[Any]

    @staticmethod
    def of(plan: Plan, residence: Residence, costs: DeviceCosts) -> Schedule:
        used = buffers_of(plan.steps)
        feeds = [buffer for buffer in plan.inputs if buffer in used and buffer.nbytes]
        sent = [buffer for buffer in feeds if not residence[buffer.source]]
        twins = {b: Buffer("input", b.shape, b.dtype) for b in (*sent, *plan.kept)}
        direct = {b for b in twins if typical(b.nbytes) <= transfers.LARGEST_DIRECT}
        before = [copy_kernel(twins[b], b) for b in sent if b in direct]
        after = [copy_kernel(b, twins[b]) for b in plan.kept if b in direct and b.nbytes]
        fills = [_fill(buffer) for buffer in used if buffer.kind == "padded"]
        prologue = [launch_alone(Job(kernel, kernel), costs.width) for kernel in fills]
        commands = schedule([*before, *plan.steps, *after], costs)
        return Schedule(plan, feeds, twins, direct, prologue, commands)


def _fill(buffer: Buffer) -> Kernel:
    value: Any = np.array(buffer.source.fill).astype(buffer.dtype)[()]
    shape, whole = (math.prod(buffer.shape),), Access(buffer, 0, (1,))
    return Kernel(shape, (whole,), (Scalar(buffer.dtype, 0),), (Store(0, 0),), (value,))


class Layout:
    """Where the buffers of a schedule without symbolic sizes lie."""

    def __init__(self, scheduled: Schedule) -> None:
        self.schedule, kept = scheduled, scheduled.plan.kept
        self.buffers = buffers_of(scheduled.commands)
        offsets, nbytes = packed(
            dict.fromkeys(b for b in (*self.buffers, *kept) if b.kind == "scratch")
        )
        self.may_branch = nbytes <= LARGEST_UNSHARED
        if not self.may_branch:
            offsets, nbytes = assign_offsets(scheduled.commands, kept, ALIGNMENT)
        tapes = [buffer for buffer in self.buffers if buffer.kind == "tape"]
        fed, self.scratch_bytes = packed([*scheduled.feeds, *tapes], nbytes)
        padded = (buffer for buffer in self.buffers if buffer.kind == "padded")
        lasting, self.arena_bytes = packed(padded, self.scratch_bytes)
        self.in_arena = {**offsets, **fed, **lasting}
        self.in_pinned, self.pinned_bytes = packed(scheduled.twins.values())


class BoundCall:
    """A layout with addresses, and its recording. `given` are those of constants and state."""

    def __init__(
        self,
        layout: Layout,
        given: dict[Buffer, int],
        workspace: Workspace,
        uploader: Uploader,
        ranks: Ranks | None,
        timed: bool,
    ) -> None:
        plan, feeds, twins, direct, prologue, commands = layout.schedule
        self._device = device = workspace.device
        self._uploader, self._workspace = uploader, workspace
        self._memory, self._token = (workspace.arena, workspace.pinned), object()
        addresses = given | {
            buffer: memory.address + offset
            for memory, offsets in zip(
                self._memory, (layout.in_arena, layout.in_pinned), strict=True
            )
            for buffer, offset in offsets.items()
        }
        self._prologue = Recording(prologue, addresses, device, None, False, True)
        self.recording = Recording(commands, addresses, device, ranks, timed, layout.may_branch)

        def typed(buffer: Buffer) -> np.ndarray:
            start = layout.in_pinned[twins[buffer]]
            raw = workspace.pinned.host[start : start + buffer.nbytes]
            return raw.view(buffer.dtype).reshape(buffer.shape)

        def twin(buffer: Buffer) -> int:
            return addresses[twins[buffer]]

        sent = [buffer for buffer in feeds if buffer in twins]
        plain = {b for b in direct if b.nbytes <= transfers.LARGEST_PLAIN}
        self._small_feeds = [(b.source, typed(b)) for b in sent if b in plain]
        self._large_feeds = [
            (b.source, twin(b), None if b in direct else addresses[b])
            for b in sent
            if b not in plain
        ]
        self._resident = [(b, addresses[b]) for b in feeds if b not in twins]
        self._downloads = [(twin(b), addresses[b], b.nbytes) for b in plan.kept if b not in direct]
        self._results = [typed(buffer) for buffer in plan.results]
        self._fault = None if plan.fault is None else typed(plan.fault)

    def run(self, feeds: Sequence[Any]) -> list[np.ndarray]:
        device = self._device
        results = [np.empty_like(result) for result in self._results]  # before any state is written
        for position, pinned in self._small_feeds:
            pinned[...] = feeds[position]
        with device:
            try:
                self._workspace.is_busy = True
                for position, address, target in self._large_feeds:
                    self._uploader.send(feeds[position], address, target)
                for buffer, target in self._resident:
                    feeds[buffer.source].copy_to(buffer, target, device)
                if self._workspace.user is not self._token:
                    self._workspace.user = None
                    self._prologue.replay()
                    self._workspace.user = self._token
                self.recording.replay()
                for download in self._downloads:
                    device.copy(*download)
            finally:
                self._workspace.is_busy = False
                device.synchronize()
        if self._fault is not None and self._fault[0]:
            raise Fault(int(self._fault[0]), int(self._fault[1]))
        for result, pinned in zip(results, self._results, strict=True):
            result[...] = pinned
        return results


def packed(buffers: Iterable[Buffer], start: int = 0) -> tuple[dict[Buffer, int], int]:
    """Offsets for buffers laid end to end, and where the last one ends."""
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += round_up(buffer.nbytes, ALIGNMENT)
    return offsets, start
