"""Choose who computes a product: cuBLAS, a tiled kernel or, for a small one, a reduction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from axgraph.codegen.gpu.blas import OP_N, OP_T, GemmShape
from axgraph.codegen.gpu.commands import Gemm, Job, widest_first
from axgraph.codegen.gpu.kernels.tiles import Matrices, choose_tiling
from axgraph.ir.indexing import row_major
from axgraph.ir.symbolic import (
    highest_value,
    surely,
    typical,
)
from axgraph.plan.dims import Dim, merged
from axgraph.plan.steps import Access, Buffer, Kernel, Matmul
from axgraph.schedule import splitting

_LARGEST_INT = 2**31 - 1


def by_cublas(job: Job) -> list[Gemm | Job] | None:
    """A call of cuBLAS, then the kernel's own code if any; None if it cannot do this product."""
    kernel, dtype = job.kernel, job.kernel.matmul_dtype
    if kernel.matmul is None or kernel.matmul.masked:
        return None
    only_stores = len(kernel.code) == len(kernel.outputs) == 1 and job.guard is None
    if only_stores and (gemm := _gemm(job, kernel.written[0])):
        return [gemm]
    scratch = Buffer("scratch", kernel.shape, dtype, origin=next(iter(kernel.origins), None))
    for strides in _result_strides(kernel):
        result = Access(scratch, 0, strides)
        if gemm := _gemm(job, result):
            return [gemm, replace(job, kernel=splitting.epilogue_alone(kernel, result))]
    return None


def by_tiles(job: Job, processors: int) -> list[Job]:
    tiling, splits = choose_tiling(job.kernel, processors)
    first, *rest = split_matmul(job, splits)
    return [replace(first, tiling=tiling), *rest]


def split_matmul(job: Job, splits: int) -> list[Job]:
    """A job that leaves `splits` partial sums, and one that adds them and runs the epilogue."""
    if splits == 1:
        return [job]
    partial, moves, _ = splitting.split_matmul(job.kernel, splits)
    (parts,) = partial.operands
    parts = replace(parts, strides=(*parts.strides, moves[0]))
    total = Matmul(parts, Access(None, 1, (0,) * len(parts.strides)), (splits,))  # times ones
    return [
        Job(partial, job.source, splits=splits),
        replace(job, kernel=replace(job.kernel, matmul=total)),
    ]


def _result_strides(kernel: Kernel) -> Iterator[tuple[int, ...]]:
    """Row-major first; then as a batch of matrices."""
    assert kernel.matmul is not None
    yield row_major(kernel.shape)
    left, right = kernel.matmul[:2]
    roles = [
        (
            bool(x) != bool(y),
            bool(x) == bool(left.strides[len(kernel.shape) - 1]),
            -abs(typical(x + y)),
        )
        for x, y in zip(left.strides[: len(kernel.shape)], right.strides, strict=False)
    ]
    order = sorted(range(len(roles)), key=roles.__getitem__)
    strides = dict(zip(order, row_major([kernel.shape[k] for k in order]), strict=True))
    yield tuple(strides[k] for k in range(len(order)))


def _gemm(job: Job, result: Access) -> Gemm | None:
    kernel = replace(job.kernel, operands=(result,), outputs=())
    found = Matrices.of(kernel)
    batch, rows, columns, depth = (merged(widest_first(dims)) for dims in found[2:])
    if not (rows and columns and len(depth) == 1):
        return None
    batch = merged([*batch, *rows[:-1], *columns[:-1]])
    if len(batch) > 1 or any(stride < 0 for dim in batch for stride in dim.strides):
        return None
    count, apart, _ = batch[0] if batch else Dim(1, (0, 0, 0))
    # cuBLAS counts its matrices column by column, so its `m` runs along the contiguous dimension.
    for a, b, m, n in (
        (found.right, found.left, columns[-1], rows[-1]),
        (found.left, found.right, rows[-1], columns[-1]),
    ):
        k = depth[0]
        forms = _form(m, k, a), _form(k, n, b), _form(m, n, 0)
        if None in forms or forms[2][0] != OP_N:  # type: ignore[index]
            continue
        (transa, lda), (transb, ldb), (_, ldc) = forms  # type: ignore[misc]
        sizes = (m.length, n.length, k.length, lda, ldb, ldc, count)
        if max(map(highest_value, sizes)) <= _LARGEST_INT:
            is_narrow = kernel.matmul is not None and kernel.matmul.factors is not None
            shape = GemmShape(transa, transb, *sizes, apart[a], apart[b], apart[0], is_narrow)
            matrices = (kernel.accesses[a], kernel.accesses[b], result)
            return Gemm(shape, kernel.matmul_dtype, matrices, (job.source,))
    return None


def _form(down: Dim, across: Dim, operand: int) -> tuple[int, int] | None:
    """The operation and leading dimension that describe a matrix, if there are any."""
    for operation, inner, outer in ((OP_N, down, across), (OP_T, across, down)):
        if inner.strides[operand] == 1 and surely(outer.strides[operand] >= inner.length):
            return operation, outer.strides[operand]
    return None
