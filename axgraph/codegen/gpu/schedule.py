"""From a plan's steps to launches, calls of cuBLAS, exchanges, and loops of these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from axgraph.codegen.gpu import matmul
from axgraph.codegen.gpu.bands import RowBand, bands_from, loop_band
from axgraph.codegen.gpu.commands import Job, dims_of
from axgraph.codegen.gpu.kernels.launches import launch_alone, launch_band
from axgraph.codegen.gpu.kernels.reductions import ReductionStage
from axgraph.codegen.gpu.loops import Counter, DeviceLoop, can_run_alone
from axgraph.ir.symbolic import (
    typical_product,
)
from axgraph.plan.steps import (
    Access,
    Fence,
    Halt,
    Kernel,
    Loop,
    Step,
    While,
)
from axgraph.schedule.bands import banded
from axgraph.schedule.costs import DeviceCosts
from axgraph.schedule.splitting import split_reductions


def schedule(steps: Sequence[Step], costs: DeviceCosts) -> list[Any]:
    return _Scheduler(costs).launches(steps, 0)


class _Scheduler:
    def __init__(self, costs: DeviceCosts) -> None:
        self._costs, self._width = costs, costs.width
        self._fault: Access | None = None
        self._counters: dict[int, Access] = {}  # of the device's loops around it, by their levels
        self._is_on_host = False  # whether the host steers one of the loops around it

    def launches(self, steps: Sequence[Step], level: int) -> list[Any]:
        """`steps` are inside `level` loops."""
        commands = [command for step in steps for command in self._commands(step, level)]
        return [
            self._launch(command)
            for command in banded(commands, partial(bands_from, costs=self._costs))
        ]

    def _commands(self, step: Step, level: int) -> Sequence[Any]:
        """A graph cannot stop at a halt, so the writes to state that follow one get a guard."""
        if isinstance(step, Fence):
            return []
        if isinstance(step, Halt):
            self._fault = replace(step.fault, strides=())
            return []
        if isinstance(step, Kernel):
            writes_state = any(a.buffer and a.buffer.kind == "state" for a in step.written)
            return self._parts(Job(step, step, self._fault if writes_state else None))
        if not isinstance(step, Loop):
            return [step]
        if band := loop_band(step, level, self._costs):
            return [launch_band(band, self._counters)]
        if step.condition is None:
            return [replace(step, steps=tuple(self.launches(step.steps, level + 1)))]
        if not self._is_on_host and (commands := self._device_loop(step, step.condition, level)):
            return commands
        outside, self._is_on_host = self._is_on_host, True
        body = self.launches(step.steps, level + 1)
        self._is_on_host = outside
        return [replace(step, steps=tuple(body))]

    def _device_loop(self, loop: Loop, condition: While, level: int) -> list[Any]:
        """No commands, if it needs the host. A branch, which has one pass, needs no counter."""
        counter = None if loop.count == 1 else Counter(loop)
        if counter is not None:
            self._counters[level] = counter.passes
        body = self.launches(loop.steps[1:], level + 1)
        self._counters.pop(level, None)
        if not can_run_alone(body, level):
            return []
        if counter is None:
            return [DeviceLoop(1, (While(condition.remaining, False), *body), loop.origins)]
        steps = While(counter.goes_on, False), *body, self._launch(counter.advancing())
        return [counter.starting(), DeviceLoop(loop.count, steps, loop.origins)]

    def _launch(self, command: Any) -> Any:
        if isinstance(command, Job):
            return launch_alone(command, self._width, self._counters)
        return launch_band(command, self._counters) if isinstance(command, RowBand) else command

    def _parts(self, job: Job) -> Sequence[Any]:
        kernel = job.kernel
        if (
            kernel.matmul is not None
            and (size := typical_product(kernel.space)) > self._costs.largest_small
        ):
            calls = matmul.by_cublas(job) if size > self._costs.largest_tiled else None
            return calls or matmul.by_tiles(job, self._costs.device.processors)
        if kernel.matmul is None and not kernel.reductions:
            return [job]
        splits = ReductionStage(job, dims_of(kernel), self._width).best_splits()
        if kernel.matmul is not None:
            return matmul.split_matmul(job, splits)
        return [job] if splits == 1 else _split_reductions(job, splits)


def _split_reductions(job: Job, splits: int) -> list[Job]:
    part, _, rest = split_reductions(job.kernel, job.kernel.reductions, splits)
    return [replace(job, kernel=part, splits=splits), *(Job(x, job.source) for x in rest)]
