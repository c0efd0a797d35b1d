"""The elementwise code of a kernel, emitted for one vector of positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from axgraph.codegen.cpu.launch import Arguments
from axgraph.codegen.llvm import scalar_functions
from axgraph.codegen.llvm.function import Function, Index, Variable
from axgraph.codegen.llvm.values import INT64, Pointer, Value, from_lanes
from axgraph.ir import functions
from axgraph.ir.symbolic import Symbolic
from axgraph.plan import steps

Address = Pointer | Value
"""Where an operand is; for one without a buffer, the number that is its value."""


@dataclass(frozen=True)
class SumOfSplits:
    """An instruction for a product that was made in `count` splits, which lie `stride` apart."""

    dtype: np.dtype
    operand: int
    count: int
    stride: int


@dataclass(frozen=True)
class Body:
    """A kernel's code without its buffers. An operand that has none has no dtype here."""

    operands: tuple[np.dtype | None, ...]
    code: tuple[steps.Instruction | SumOfSplits, ...]
    outputs: tuple[steps.Output, ...]

    @staticmethod
    def of(kernel: steps.Kernel) -> Body:
        dtypes = (None if a.buffer is None else a.buffer.dtype for a in kernel.operands)
        return Body(tuple(dtypes), kernel.code, kernel.outputs)

    @property
    def cost(self) -> int:
        return steps.cost_of(self.operands, self.code, self.outputs)

    @property
    def registers_a_step(self) -> int:
        """Several vectors side by side hide the latency of a polynomial, but multiply the code."""
        if self.cost > 200 or len(self.operands) > 16:
            return 1
        applied = (i.function for i in self.code if isinstance(i, steps.Apply))
        return 4 if self.cost <= 100 and max(map(functions.cost, applied), default=0) > 10 else 2

    @property
    def widest(self) -> np.dtype:
        """The dtype that decides how many lanes fit a register."""
        floats = [i.dtype for i in self.code if i.dtype.kind == "f"]
        dtypes = [np.dtype(np.float32), *(floats or (i.dtype for i in self.code))]
        return max(dtypes, key=lambda dtype: dtype.itemsize)

    @property
    def indexed(self) -> list[Any]:
        """The gathers from memory, and the scatter."""
        found: list[Any] = [*self.code, *self.outputs]
        return [
            x
            for x in found
            if getattr(x, "index", None) is not None and self.operands[x.operand] is not None
        ]

    def positions(
        self, f: Function, addresses: Sequence[Any], scalars: Sequence[Value]
    ) -> list[Value]:
        """For each of those, its index at one element."""
        values = replace(self, outputs=()).emit(f, addresses, [0] * len(addresses), 1, scalars)
        return [_clamped(values[x.index], x.limit) for x in self.indexed]

    def read_addresses(self, arguments: Arguments) -> list[Address]:
        return [arguments.integer() if d is None else arguments.pointer(d) for d in self.operands]

    def read_scalars(self, arguments: Arguments) -> list[Value]:
        return [arguments.number(i.dtype) for i in self.code if isinstance(i, steps.Scalar)]

    def emit(
        self,
        f: Function,
        addresses: Sequence[Any],
        strides: Sequence[int],
        lanes: int,
        scalars: Sequence[Value],
        matmul: Value | None = None,
    ) -> list[Value]:
        """Compute, store and accumulate, and return every value; reductions are the caller's.

        `strides` are the operands' steps from lane to lane. What no lane differs in stays scalar.
        """
        values: list[Value] = []
        for instruction in self.code:
            match instruction:
                case steps.Load(operand=k, index=None):
                    value = addresses[k].load(lanes, strides[k])
                case steps.Load(operand=k, index=int(index)):
                    moved = _clamped(values[index], instruction.limit) * instruction.stride
                    if self.operands[k] is None:  # the table is a range, which is not stored
                        start = addresses[k] + moved
                        value = _positions(start, strides[k], lanes, instruction.dtype)
                    else:
                        value = _gather(addresses[k], strides[k], lanes, moved)
                case steps.Position(dtype=dtype, operand=k):
                    value = _positions(addresses[k], strides[k], lanes, dtype)
                case steps.Immediate(dtype=dtype, value=number):
                    value = f.constant(number, dtype)
                case steps.Scalar(position=position):
                    value = scalars[position]
                case steps.Apply(dtype=dtype, function=function, args=args):
                    value = scalar_functions.apply(function, dtype, *(values[k] for k in args))
                case SumOfSplits(operand=k, count=count, stride=stride):
                    value = sum_of(addresses[k], count, stride, lanes, strides[k])
                case _:
                    assert matmul is not None
                    value = matmul
            values.append(value)
        for output in self.outputs:
            address, stride = addresses[output.operand], strides[output.operand]
            if isinstance(output, steps.Store):
                address.store(values[output.value].splat(lanes), stride)
            elif isinstance(output, steps.Accumulation):
                moved = f.index(0)
                if output.index is not None:
                    moved = _clamped(values[output.index], output.limit) * output.stride
                _accumulate(
                    output.function, address, stride, values[output.value].splat(lanes), moved
                )
        return values


def sum_of(first: Pointer, count: int, apart: Index, lanes: int, stride: int = 1) -> Value:
    """That of `count` vectors, in order."""
    if not isinstance(count, Symbolic):
        return reduce(add, ((first + apart * k).load(lanes, stride) for k in range(count)))
    total = Variable(first.load(lanes, stride))
    with first.f.loop_if_any(1, count) as k:
        total.set(total.get() + (first + k * apart).load(lanes, stride))
    return total.get()


def _clamped(index: Value, limit: int) -> Value:
    return index.resized(INT64).at_least(0).at_most(limit - 1)


def _positions(start: Value, stride: int, lanes: int, dtype: np.dtype) -> Value:
    start = start.resized(dtype)
    return start + start.f.ramp(stride, dtype, lanes) if stride != 0 and lanes > 1 else start


def _gather(address: Pointer, stride: int, lanes: int, moved: Value) -> Value:
    if moved.lanes == 1:
        return (address + moved).load(lanes, stride)
    return from_lanes(
        [(address.at_lane(k, lanes, stride) + moved.lane(k)).load() for k in range(lanes)]
    )


def _accumulate(function: str, address: Pointer, stride: int, value: Value, moved: Value) -> None:
    def combined(target: Pointer, new: Value) -> Value:
        if function == "replace":
            return new
        return scalar_functions.FUNCTIONS[function](target.load(new.lanes, stride), new)

    if moved.lanes == 1 and stride != 0:
        return (address + moved).store(combined(address + moved, value), stride)
    live = address.f.live
    for k in range(value.lanes):  # lanes may land on one another
        with address.f.when(live.last >= k if live and k else True):
            target = address + k * stride + moved.lane(k)
            target.store(combined(target, value.lane(k)))
