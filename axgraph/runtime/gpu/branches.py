"""Let commands that do not need each other run side by side, on branches of the graph."""

from __future__ import annotations

from typing import Any

from axgraph.codegen.gpu.commands import Gemm, Launch
from axgraph.codegen.gpu.loops import DeviceLoop
from axgraph.plan.steps import Buffer
from axgraph.runtime.gpu.device import BRANCHES, Device


class _Queued:
    """The `number`th command. `after[b]` is the latest on branch `b` that is over when it is."""

    def __init__(self, number: int, branch: int, after: list[int], signal: Any) -> None:
        self.number, self.branch, self.after, self.signal = number, branch, after, signal


class Branches:
    """Queue each command between `begin` and `end`. No two buffers may share memory."""

    def __init__(self, device: Device) -> None:
        self._device, self._count = device, 0
        self._tails = [_Queued(-1, branch, [-1] * BRANCHES, None) for branch in range(BRANCHES)]
        self._writer: dict[Buffer | None, _Queued] = {}
        self._readers: dict[Buffer | None, dict[int, _Queued]] = {}  # the latest on each branch

    def begin(self, command: Launch | Gemm | DeviceLoop) -> None:
        needs = [self._writer[a.buffer] for a in command.accesses if a.buffer in self._writer]
        for access in command.written:
            needs += self._readers.get(access.buffer, {}).values()
        needs.sort(key=lambda queued: -queued.number)
        known = [max((need.after[b] for need in needs), default=-1) for b in range(BRANCHES)]
        # Best is a branch whose last command it must wait for anyway; then the longest idle.
        free = [tail for tail in self._tails if tail.number <= known[tail.branch]]
        tail = max(free, key=_number) if free else min(self._tails, key=_number)
        self._branch, self._after, signals = tail.branch, tail.after, []
        for need in needs:
            if need.number > self._after[need.branch]:
                signals.append(need.signal)
                self._after = list(map(max, self._after, need.after))
        self._device.switch(self._branch, signals)

    def end(self, command: Launch | Gemm | DeviceLoop) -> None:
        after = list(self._after)
        after[self._branch] = self._count
        queued = _Queued(self._count, self._branch, after, self._device.signal())
        self._tails[self._branch] = queued
        self._count += 1
        for access in command.accesses:
            self._readers.setdefault(access.buffer, {})[self._branch] = queued
        for access in command.written:
            self._writer[access.buffer], self._readers[access.buffer] = queued, {}


def _number(queued: _Queued) -> int:
    return queued.number
