"""What a plan's kernels become on their way to the device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axgraph.codegen.gpu.blas import GemmShape
from axgraph.codegen.gpu.code import Code
from axgraph.ir.symbolic import (
    typical,
)
from axgraph.plan.dims import Dim
from axgraph.plan.steps import Access, Accumulation, Kernel


class Tiling(NamedTuple):
    """A block computes `rows` × `columns` of a product; a thread, `own_rows` × `own_columns`."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int

    @property
    def threads(self) -> int:
        return self.rows // self.own_rows * (self.columns // self.own_columns)


@dataclass(frozen=True, eq=False)
class Job:
    """A kernel that is yet to be emitted. `source` is the plan's, of which it does all or a part.

    It writes state only if the int64 at `guard` is 0. With `splits` above 1, so many blocks share
    each sum or other reduction, and write their results one whole tensor apart.
    """

    kernel: Kernel
    source: Kernel
    guard: Access | None = None
    splits: int = 1
    tiling: Tiling | None = None

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.kernel.accesses if self.guard is None else (*self.kernel.accesses, self.guard)

    @property
    def written(self) -> tuple[Access, ...]:
        return self.kernel.written


@dataclass(frozen=True, eq=False)
class Launch:
    """An `Access` without a buffer is passed as the integer that its offset works out to."""

    code: Code
    blocks: int
    arguments: tuple[Access | np.generic | int, ...]
    sources: tuple[Kernel, ...]
    method: str  # with a place for the passes
    passes: int = 1  # of a loop that runs inside the kernel

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Access))

    @property
    def written(self) -> tuple[Access, ...]:
        pairs = zip(self.arguments, self.code.parameters, strict=True)
        return tuple(x for x, parameter in pairs if parameter.is_written and isinstance(x, Access))


@dataclass(frozen=True, eq=False)
class Gemm:
    """A call of cuBLAS; `accesses` are its A, B and C."""

    shape: GemmShape
    dtype: np.dtype
    accesses: tuple[Access, Access, Access]
    sources: tuple[Kernel, ...]

    @property
    def written(self) -> tuple[Access, ...]:
        return self.accesses[2:]


def dims_of(kernel: Kernel) -> list[Dim]:
    """The kernel's dimensions, with a stride for each of its `accesses`."""
    scatters = [output for output in kernel.outputs if isinstance(output, Accumulation)]
    return [
        Dim(
            n,
            tuple(access.strides[k] for access in kernel.accesses),
            all(output.exclusive[k] for output in scatters),
        )
        for k, n in enumerate(kernel.shape)
    ]


def depth_of(kernel: Kernel) -> list[Dim]:
    """The dimensions that its product sums over, those with the longest strides first."""
    assert kernel.matmul is not None
    left, right, depth, _ = kernel.matmul[:4]
    unmoved = (0,) * len(kernel.operands)
    dims = [
        Dim(n, (*unmoved, left.strides[k], right.strides[k]))
        for k, n in enumerate(depth, len(kernel.shape))
    ]
    return widest_first(dims)


def widest_first(dims: Iterable[Dim]) -> list[Dim]:
    return sorted(dims, key=lambda dim: -sum(abs(typical(stride)) for stride in dim.strides))


def power_above(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def power_below(n: int) -> int:
    """The greatest power of two that is at most `n`, or 1."""
    return 1 << max(n, 1).bit_length() - 1
