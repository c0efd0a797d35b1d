"""The bands whose kernels share one launch, since a launch costs more than a small kernel does.

Their shapes begin with the same lengths, the *rows*. One block takes a row through all of them,
with only its own barriers between. A softmax and its gradient make such a band; so does any run of
tiny kernels, as one row; and so may a scan's whole body, which then loops inside the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from axgraph.codegen.gpu.code import WARP
from axgraph.codegen.gpu.commands import Job
from axgraph.codegen.gpu.kernels.resident import ResidentStage
from axgraph.ir.indexing import Shape
from axgraph.ir.symbolic import (
    typical_product,
)
from axgraph.plan.steps import Accumulation, Kernel, Loop
from axgraph.schedule.bands import Band, Owners
from axgraph.schedule.costs import DeviceCosts
from axgraph.schedule.footprint import Touch, touches

_MOST_RESIDENT_WAVES = 8  # a processor has room for one such row at a time
_MOST_SHORT_WAVES = 16  # of rows that do not fill a warp
_LARGEST_CODE = 320  # instructions and operands; it bounds compile time and parameters


class RowBand(Band[Any]):
    """With a `loop`, which is `level` loops deep, the members are its body."""

    def __init__(
        self, rows: Shape, costs: DeviceCosts, loop: Loop | None = None, level: int = 0
    ) -> None:
        super().__init__()
        self.rows, self.costs, self.loop, self.level = rows, costs, loop, level
        self.resident: dict[Job, ResidentStage] = {}
        self._code = 0

    def admits(self, job: Any) -> bool:
        if not isinstance(job, Job):
            return False
        code, rank = self._code + len(job.kernel.code) + len(job.kernel.accesses), len(self.rows)
        if code > _LARGEST_CODE or not self._suits(job):
            return False
        owners = Owners(self.owners)
        guards = [Touch(job.guard, [(1, 0)] * rank, False)] if job.guard else []
        for touch in (*touches(job.kernel), *guards):
            owners.note(touch, range(rank))
        if owners.clashes(is_lone=self.loop is None):
            return False
        owners.settle()
        self._code = code
        return True

    def worth(self) -> float:
        """The launches that it saves."""
        return max(len(self.members) - 1, 0)

    def finished(self) -> tuple[RowBand, Callable[[Any], Sequence[Any]]]:
        return self, lambda job: ()

    def _suits(self, job: Job) -> bool:
        kernel, rank, rows = job.kernel, len(self.rows), typical_product(self.rows)
        if job.tiling is not None or job.splits > 1 or kernel.shape[:rank] != self.rows:
            return False
        if any(isinstance(output, Accumulation) for output in kernel.outputs):
            return False
        if any(0 in kernel.operands[r.operand].strides[:rank] for r in kernel.reductions):
            return False
        costs = self.costs
        each, waves = costs.elements(kernel) // rows, rows / costs.busy_rows
        if not self.members and each < WARP and waves > _MOST_SHORT_WAVES:
            return False
        if self.loop is not None and waves <= _MOST_RESIDENT_WAVES:
            written = {access.buffer for step in self.loop.steps for access in step.written}
            stage = ResidentStage.of(job, rank, self.level, written)
            taken = sum(other.nbytes for other in self.resident.values())
            if stage is not None and taken + stage.nbytes <= costs.recurrent_bytes:
                self.resident[job] = stage
                return True
        if kernel.matmul is not None and typical_product(kernel.space) > costs.largest_small:
            return False
        return each <= costs.largest_row(rows)


def loop_band(loop: Loop, level: int, costs: DeviceCosts) -> RowBand | None:
    """A band of the whole body, whose rows do not meet from one pass to the next either."""
    if not loop.steps or not all(isinstance(step, Kernel) for step in loop.steps):
        return None
    body = [Job(kernel, kernel) for kernel in loop.steps]
    for rows in _possible_rows(body[0]):
        band = RowBand(rows, costs, loop, level)
        band.members += takewhile(band.admits, body)
        if len(band.members) == len(body):
            return band
    return None


def bands_from(command: Any, costs: DeviceCosts) -> list[RowBand]:
    return (
        [RowBand(rows, costs) for rows in _possible_rows(command)]
        if isinstance(command, Job)
        else []
    )


def _possible_rows(job: Job) -> list[Shape]:
    """Those that give the most blocks first, though a row of one element comes last."""
    shape = job.kernel.shape
    return [*(shape[:rank] for rank in reversed(range(len(shape)))), shape]
