"""Loops and branches that the device steers by itself, as conditional nodes of its graph.

Such a node runs the same launches in every pass. So the loop counts its passes in memory, and a
kernel that walks a sequence reads that count to find its place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from axgraph.codegen.gpu.commands import Gemm, Job
from axgraph.plan import steps
from axgraph.plan.steps import Access, Apply, Buffer, Kernel, Loop, Opaque, While, leaves

_WORD, _BOOL = np.dtype(np.int64), np.dtype(bool)


@dataclass(eq=False, repr=False)
class DeviceLoop(Loop):
    """It runs for as long as its `condition` is above 0, or just once if its `count` is 1.

    Its launches are given the addresses of the first pass.
    """

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(x for step in leaves(self.steps) for x in step.accesses)

    @property
    def written(self) -> tuple[Access, ...]:
        return tuple(x for step in leaves(self.steps) for x in step.written)


def can_run_alone(body: list[Any], level: int) -> bool:
    """Whether these commands need no host, in a loop within `level` others. cuBLAS cannot walk."""
    return not any(
        (isinstance(x, Opaque) and not isinstance(x, While))
        or (
            isinstance(x, Gemm)
            and any(sum(a.loop_strides[level : level + 1]) != 0 for a in x.accesses)
        )
        for x in leaves(body)
    ) and all(_has_no_host_loop(x) for x in body)


def _has_no_host_loop(command: Any) -> bool:
    if not isinstance(command, Loop):
        return True
    is_own = command.condition is None or isinstance(command, DeviceLoop)
    return is_own and all(map(_has_no_host_loop, command.steps))


class Counter:
    """The `passes` of an open `loop`, and whether it `goes_on`, with the jobs that keep them."""

    def __init__(self, loop: Loop) -> None:
        assert loop.condition is not None
        self._loop, self._condition = loop, loop.condition
        self.passes, self.goes_on = (Access.whole(Buffer("scratch", (), _WORD)) for _ in range(2))

    def starting(self) -> Job:
        if self._condition.counts_down:
            return self._job(Apply(_WORD, "subtract", (1, 0)))
        return self._job(steps.Immediate(_WORD, 0))

    def advancing(self) -> Job:
        return self._job(
            steps.Load(_WORD, 2), steps.Immediate(_WORD, 1), Apply(_WORD, "add", (3, 4))
        )

    def _job(self, *passes: steps.Instruction) -> Job:
        """The last of these instructions gives the passes. They follow three others."""
        operands = (
            self._condition.remaining,
            Access(None, self._loop.count, ()),
            self.passes,
            self.goes_on,
        )
        code: list[steps.Instruction] = [
            steps.Load(_WORD, 0),  # the passes that remain
            steps.Position(_WORD, 1),  # the most that there may be
            steps.Immediate(_WORD, 0),
            *passes,
        ]
        k = len(code) - 1
        code += [Apply(_BOOL, "greater", (0, 2)), Apply(_BOOL, "less", (k, 1))]
        code += [Apply(_BOOL, "and", (k + 1, k + 2)), Apply(_WORD, "cast", (k + 3,))]
        stores = steps.Store(2, k), steps.Store(3, k + 4)
        kernel = Kernel((), operands, tuple(code), stores, origins=self._loop.origins)
        return Job(kernel, kernel)
