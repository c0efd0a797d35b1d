"""An associative scan, in place. Floats are combined in float64, so errors do not pile up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from axgraph.codegen.cpu.launch import Launch, Signature
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.scalar_functions import FUNCTIONS, cast
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.functions import identity_of
from axgraph.ir.symbolic import Symbolic, typical, typical_product
from axgraph.plan.dims import ceil_div, round_up
from axgraph.plan.steps import Prefix
from axgraph.target import Target

_REGISTERS = 8  # of totals, when the lanes run across the scanned dimension


@dataclass(frozen=True)
class PrefixRows(Routine):
    """Its arguments are the tensor and the length. A task takes `width` of the `inner` columns."""

    function: str
    dtype: np.dtype
    inner: int
    width: int
    reverse: bool

    def emit(self, f: Function) -> None:
        arguments, first, end, _ = Signature.declare(f)
        start, length = arguments.pointer(self.dtype), arguments.integer()
        whole, rest = divmod(self.inner, self.width)
        with f.loop(first, end) as task:
            outer, column = divmod(task, ceil_div(self.inner, self.width))
            at = start + outer * length * self.inner + column * self.width
            with f.when(column < whole):
                if self.inner == 1:
                    self._along_lanes(f, at, length)
                else:
                    self._step_by_step(at, f.index(0), length, self._nothing(f, self.width))
            if isinstance(rest, Symbolic):
                with f.when(column.equals(whole)), f.only_first(rest, self.width):
                    self._step_by_step(at, f.index(0), length, self._nothing(f, self.width))
            elif rest:
                with f.when(column.equals(whole)):
                    self._step_by_step(at, f.index(0), length, self._nothing(f, rest))

    def _nothing(self, f: Function, lanes: int) -> Value:
        return f.constant(identity_of(self.function, _wide(self.dtype)), _wide(self.dtype), lanes)

    def _step_by_step(self, at: Pointer, first: Value, length: Value, so_far: Value) -> None:
        total = Variable(so_far)
        with at.f.loop_if_any(first, length) as k:
            place = at + (length - 1 - k if self.reverse else k) * self.inner
            value = _as(place.load(so_far.lanes), so_far.dtype)
            total.set(FUNCTIONS[self.function](total.get(), value))
            place.store(_as(total.get(), self.dtype))

    def _along_lanes(self, f: Function, at: Pointer, length: Value) -> None:
        """Within a vector, combine each lane with the one 1, 2, 4, … lanes before it."""
        lanes, combine = f.machine.lanes(_wide(self.dtype)), FUNCTIONS[self.function]
        nothing, direction = self._nothing(f, lanes), -1 if self.reverse else 1
        total, done = Variable(nothing), length - length % lanes
        with f.loop_if_any(0, done, lanes) as k:
            place = at + (length - lanes - k if self.reverse else k)
            x = _as(place.load(lanes), nothing.dtype)
            for shift in (direction << power for power in range(lanes.bit_length() - 1)):
                picks = [j - shift if 0 <= j - shift < lanes else lanes for j in range(lanes)]
                x = combine(x, x.shuffle(picks, nothing))
            place.store(_as(combine(total.get(), x), self.dtype))
            total.set(combine(total.get(), x.lane(0 if self.reverse else lanes - 1).splat(lanes)))
        self._step_by_step(at, done, length, total.get().lane(0))


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64) if dtype.kind == "f" else dtype


def _as(x: Value, dtype: np.dtype) -> Value:
    return x if x.dtype == dtype else cast(x, dtype)


def launch_prefix(step: Prefix, target: Target) -> list[Launch]:
    assert step.target.buffer is not None
    dtype, (outer, length, inner) = step.target.buffer.dtype, step.shape
    lanes = target.machine.lanes(_wide(dtype))
    usual = round_up(typical(inner), lanes) if isinstance(inner, Symbolic) else inner
    width = min(usual, _REGISTERS * lanes)
    routine = PrefixRows(step.function, dtype, inner, width, step.reverse)
    tasks = outer * ceil_div(inner, width)
    return [Launch(routine, (step.target, length), tasks, typical_product(step.shape) / 2, step)]
