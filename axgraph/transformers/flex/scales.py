"""The scales of a transformer's tensors between calls, and the data that the host writes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from axgraph.graph import Storage
from axgraph.graph.dtypes import working
from axgraph.ir import build
from axgraph.ir.interpreter import Evaluator
from axgraph.ir.nodes import Slot
from axgraph.transformers.backend import Backend
from axgraph.transformers.flex import autoflex
from axgraph.transformers.flex.autoflex import UNWRITTEN, row, stacked
from axgraph.transformers.flex.records import Recorder
from axgraph.transformers.flex.tensors import Tensor, Tensors


class Scales:
    """Keeps every stored tensor on the grid of its scale.

    Initial values and restored ones arrive as floats. They are quantised by `settle`, just before
    anything can see them: by then a checkpoint has had the chance to bring their scales too.

    Attributes:
        is_settled: Whether `settle` has nothing to do.
        epoch: Changes whenever a tensor that had been written may no longer have been.
    """

    def __init__(
        self,
        backend: Backend,
        stored: Mapping[Storage, Slot],
        tensors: Tensors,
        recorder: Recorder,
        fixed_point: bool,
    ) -> None:
        self._backend, self._stored, self._tensors = backend, stored, tensors
        self.recorder, self.fixed_point = recorder, fixed_point
        self.is_settled, self.epoch = False, 0
        self._on_grid: set[Storage] = set()
        self._restored: set[Slot] = set()

    def is_written(self, tensor: Tensor) -> bool:
        return bool(self._backend.read(tensor.slot)[-1])

    def restore(self, slot: Slot, value: np.ndarray) -> None:
        """Put back saved state. Weights that come without scales make all scales start afresh."""
        self._backend.write(slot, value)
        self._restored.add(slot)
        self.is_settled = False

    def hand_out_spares(self) -> None:
        """Give new tensors the histories that a checkpoint had for them."""
        for tensor, spare in self._tensors.claim_spares().items():
            if not self.is_written(tensor):
                self.restore(tensor.slot, self._backend.read(spare))

    def settle(self) -> None:
        if self.is_settled:
            return
        if not self._restored.isdisjoint(self._stored.values()):
            self._on_grid.clear()
            for slot in self._tensors.slots():
                if slot not in self._restored:
                    self._backend.write(slot, UNWRITTEN)
        self.epoch += bool(self._restored)
        self._restored.clear()
        new = [op for op in self._stored if op not in self._on_grid]
        self._tensors.admit(new)
        for op in new:
            for tensor in self._tensors.of(op):
                # Zeros suit every scale, and say nothing of what is to come.
                if not self.is_written(tensor) and (value := self._held(op)).any():
                    self.write(op, value)
        self._on_grid.update(new)
        self.is_settled = True

    def write(self, op: Storage, value: np.ndarray) -> None:
        """One write of host data to a stored tensor."""
        for tensor in self._tensors.of(op) if value.size else ():
            value, after, *outcome = self._truncated(value, self._backend.read(tensor.slot))
            self._backend.write(tensor.slot, after)
            self.recorder.note([tensor], *outcome)
        self._backend.write(self._stored[op], value)

    def constant(self, value: np.ndarray) -> np.ndarray:
        """Host data that is written once and for all."""
        return self._truncated(value, UNWRITTEN)[0]

    def _held(self, op: Storage) -> np.ndarray:
        return self._backend.read(self._stored[op])

    def _truncated(self, value: np.ndarray, before: np.ndarray) -> list[np.ndarray]:
        """What is stored, the new row, and the scale and the peak as vectors of one."""
        x = build.cast(build.constant(value), working(value.dtype))
        table = stacked([build.constant(before)])
        scale = autoflex.first_or_predicted(row(autoflex.predicted(table), 0), autoflex.largest(x))
        if self.fixed_point:
            scale = build.constant(autoflex.FIXED_SCALE, np.float32)
        held, peak = autoflex.quantise(x, scale, truncate=True)
        outcome = stacked([scale]), stacked([peak])
        after = row(autoflex.recorded(table, *outcome), 0)
        return Evaluator([build.cast(held, value.dtype), after, *outcome])({})
