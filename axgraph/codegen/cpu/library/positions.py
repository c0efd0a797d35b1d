"""The looped dimensions of a custom call, cut into tasks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from axgraph.codegen.cpu.launch import Arguments, Signature
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.indexing import Shape
from axgraph.ir.symbolic import typical, typical_product
from axgraph.plan.dims import Dim, ceil_div, merged, size_of
from axgraph.plan.steps import CustomCall


class Task(NamedTuple):
    """`size` positions. The first has its cores at `operands`, and the next `strides` further."""

    operands: list[Pointer]
    strides: tuple[int, ...]
    size: Value
    scratch: Pointer
    arguments: Arguments  # those after the operands


class Positions(NamedTuple):
    """A task takes up to `width` neighbours along the last of `dims`, which is the longest."""

    dtypes: tuple[np.dtype, ...]
    dims: tuple[Dim, ...]
    width: int = 1

    @staticmethod
    def of(step: CustomCall, more: Sequence[Dim] = ()) -> Positions:
        looped = enumerate(step.looped)
        dims = [Dim(n, tuple(x.strides[k] for x in step.operands)) for k, n in looped if n != 1]
        dims = sorted([*merged(dims), *more], key=lambda dim: typical(dim.length))
        dtypes = (*step.function.input_dtypes, *step.function.output_dtypes)
        return Positions(dtypes, tuple(dims or [Dim(1, (0,) * len(dtypes))]))

    @property
    def tasks(self) -> int:
        return size_of(self.dims[:-1]) * ceil_div(self.dims[-1].length, self.width)

    @property
    def typical_count(self) -> int:
        return typical_product(dim.length for dim in self.dims)

    @contextmanager
    def each_task(self, f: Function) -> Iterator[Task]:
        """Declare a kernel whose first arguments are the operands, and loop over its tasks."""
        arguments, first, end, scratch = Signature.declare(f)
        starts, (*outer, last) = list(map(arguments.pointer, self.dtypes)), self.dims
        with f.loop(first, end) as task:
            rest, position = divmod(task, ceil_div(last.length, self.width))
            position = position * self.width
            at = [x + position * step for x, step in zip(starts, last.strides, strict=True)]
            for dim in reversed(outer):
                rest, k = divmod(rest, dim.length)
                at = [x + k * step for x, step in zip(at, dim.strides, strict=True)]
            count = (f.index(last.length) - position).at_most(self.width)
            yield Task(at, last.strides, count, scratch, arguments)


def cores_of(step: CustomCall) -> list[Shape]:
    return [shape[len(step.looped) :] for shape in step.shapes]
