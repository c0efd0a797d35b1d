"""Split a reduction, or a product's sum (split-K), into parts that leave partial results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from axgraph.ir.indexing import row_major
from axgraph.plan.dims import round_up
from axgraph.plan.steps import Access, Buffer, Kernel, Load, MatmulValue, Reduction, Store


class Split(NamedTuple):
    """Each part runs `partial` on its own range of the summed dimensions. Then `rest` runs.

    Part `p` moves operand `k` of `partial` by `p * moves[k]`.
    """

    partial: Kernel
    moves: dict[int, int]
    rest: list[Kernel]


def split_reductions(
    kernel: Kernel, reductions: Sequence[Reduction], parts: int, apart: int = 1
) -> Split:
    """The parts' results begin on multiples of `apart` bytes, if each is more than a number.

    Reductions that keep the same dimensions are combined in one kernel.
    """
    operands, moves = list(kernel.operands), {}
    alike: dict[tuple[int, ...], list[tuple[Access, Access, str]]] = {}
    for reduction in reductions:
        k, kept = reduction.operand, kernel.kept_by(reduction)
        partials = _partials(parts, list(kept.values()), kernel.code[reduction.value].dtype, apart)
        moves[k], *strides = partials.strides
        along, target = dict(zip(kept, strides, strict=True)), operands[k]
        operands[k] = replace(
            partials, strides=tuple(along.get(j, 0) for j in range(len(kernel.shape)))
        )
        target = replace(target, strides=(0, *(target.strides[j] for j in kept)))
        alike.setdefault(tuple(kept), []).append((partials, target, reduction.function))
    rest = [
        _combining(kernel, (parts, *(kernel.shape[j] for j in kept)), totals)
        for kept, totals in alike.items()
    ]
    return Split(replace(kernel, operands=tuple(operands)), moves, rest)


def split_matmul(kernel: Kernel, parts: int, apart: int = 1) -> Split:
    """The rest is a kernel that adds the parts up, and the epilogue."""
    partials = _partials(parts, kernel.shape, kernel.matmul_dtype, apart)
    total = Access.whole(Buffer("scratch", kernel.shape, kernel.matmul_dtype))
    summed = replace(total, strides=(0, *total.strides))
    adding = _combining(kernel, (parts, *kernel.shape), [(partials, summed, "add")])
    storing = matmul_alone(kernel, replace(partials, strides=total.strides))
    return Split(storing, {0: partials.strides[0]}, [adding, epilogue_alone(kernel, total)])


def matmul_alone(kernel: Kernel, target: Access) -> Kernel:
    code, outputs = (MatmulValue(kernel.matmul_dtype),), (Store(0, 0),)
    return replace(kernel, operands=(target,), code=code, outputs=outputs, scalars=())


def epilogue_alone(kernel: Kernel, source: Access, fetch: Any = Load) -> Kernel:
    """`fetch(dtype, operand)` is the instruction that gets the product from `source`."""
    load = fetch(kernel.matmul_dtype, len(kernel.operands))
    code = tuple(load if isinstance(i, MatmulValue) else i for i in kernel.code)
    operands = (*kernel.operands, source)
    return replace(kernel, operands=operands, code=code, matmul=None, part_of=kernel.whole)


def _partials(parts: int, shape: Sequence[int], dtype: np.dtype, apart: int) -> Access:
    """Its first stride goes from part to part."""
    row = round_up(math.prod(shape), max(apart // dtype.itemsize, 1)) if shape else 1
    return Access(Buffer("scratch", (parts, row), dtype), 0, (row, *row_major(shape)))


def _combining(
    kernel: Kernel, shape: tuple[int, ...], totals: Sequence[tuple[Access, Access, str]]
) -> Kernel:
    partials, targets, functions = zip(*totals, strict=True)
    code = tuple(Load(access.buffer.dtype, k) for k, access in enumerate(partials))
    outputs = tuple(Reduction(len(totals) + k, k, name) for k, name in enumerate(functions))
    return Kernel(shape, (*partials, *targets), code, outputs, part_of=kernel.whole)
