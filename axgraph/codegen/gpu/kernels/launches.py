"""Put jobs into kernels: one job alone, or a band's jobs one after another."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from axgraph.codegen.gpu.bands import RowBand
from axgraph.codegen.gpu.code import MOST_THREADS, WARP
from axgraph.codegen.gpu.commands import Job, Launch, dims_of, power_above
from axgraph.codegen.gpu.kernels.body import Stage
from axgraph.codegen.gpu.kernels.maps import AccumulationStage, MapStage
from axgraph.codegen.gpu.kernels.reductions import ReductionStage
from axgraph.codegen.gpu.kernels.resident import ResidentStage
from axgraph.codegen.gpu.kernels.source import Place, Source
from axgraph.codegen.gpu.kernels.tiles import TileStage
from axgraph.ir.symbolic import (
    highest_value,
    typical,
)
from axgraph.plan.dims import Dim
from axgraph.plan.steps import Access, Accumulation, Buffer

LARGEST_SHORT_INDEX = 1 << 30  # with room for the positions beyond the end that masks leave out
_METHODS = {
    MapStage: "elementwise",
    AccumulationStage: "ordered additions",
    ReductionStage: "reduction",
    TileStage: "tiled product",
}


def launch_alone(job: Job, width: int, counters: Mapping[int, Access] = {}) -> Launch:
    """`width` is the number of threads that keep the device busy. `counters` are `Source`'s."""
    stage = _stage(job, dims_of(job.kernel), width)
    s = Source(stage.threads, _index_type([job]), counters)
    stage.emit(s, Place(), s.block)
    return Launch(s.code(), stage.blocks, tuple(s.arguments), (job.source,), _METHODS[type(stage)])


def launch_band(band: RowBand, counters: Mapping[int, Access]) -> Launch:
    """A block for each row. If the band has a loop, the block makes all of its passes."""
    rows, rank, loop, level = math.prod(band.rows), len(band.rows), band.loop, band.level
    width = band.costs.width
    most = max(band.costs.elements(job.kernel) for job in band.members) // typical(rows)
    wanted = power_above(most if most * typical(rows) <= width else most // 4)
    threads = min(max(wanted, WARP), MOST_THREADS)
    threads = ResidentStage.threads if band.resident else threads
    s = Source(threads, _index_type(band.members), counters)
    room = band.costs.resident_bytes
    for job, resident in band.resident.items():
        room -= resident.load_matrix(s, Place().at(s.block, dims_of(job.kernel)[:rank]), room)
    read: set[Buffer | None] = set()
    written: set[Buffer | None] = set()
    with s.loop(1 if loop is None else s.count(loop.count)) as number:
        for job in band.members:
            touches = {access.buffer for access in job.accesses}
            changes = {access.buffer for access in job.written}
            if touches & written or changes & read:
                s.barrier()
                read, written = set(), set()
            read, written = read | touches, written | changes
            dims = dims_of(job.kernel)
            place = Place().at(s.block, dims[:rank])
            if loop is not None:
                strides = (sum(a.loop_strides[level : level + 1]) for a in job.kernel.accesses)
                place = place.at(number, [Dim(loop.count, tuple(strides))])
            stage = band.resident.get(job) or _stage(job, dims[rank:], threads, threads)
            with s.loop(stage.blocks) as block:
                stage.emit(s, place, block)
        if loop is not None:
            s.barrier()
    sources = tuple(dict.fromkeys(job.source for job in band.members))
    method = "row by row" if loop is None else "loop of {}, row by row"
    passes = 1 if loop is None else loop.count
    return Launch(s.code(), rows, tuple(s.arguments), sources, method, passes)


def _stage(job: Job, dims: Sequence[Dim], width: int, threads: int = 0) -> Stage:
    if job.tiling is not None:
        return TileStage(job)
    if job.kernel.matmul is not None or job.kernel.reductions:
        return ReductionStage(job, dims, width, threads)
    for output in job.kernel.outputs:
        if isinstance(output, Accumulation) and not output.is_unordered:
            ordered = AccumulationStage(job, dims, output)
            if ordered.is_needed:
                return ordered
    return MapStage(job, dims, width, threads)


def _index_type(jobs: Sequence[Job]) -> str:
    extents = []
    for job in jobs:
        kernel = job.kernel
        extents += [
            math.prod(kernel.shape),
            math.prod(kernel.matmul.depth if kernel.matmul else ()),
        ]
        for access in kernel.accesses:
            if access.buffer is not None:
                extents.append(math.prod(access.buffer.shape))
            else:
                steps = zip(access.strides, kernel.shape, strict=False)
                reach = sum(highest_value(abs(step) * n) for step, n in steps)
                extents.append(max(map(highest_value, (access.offset, -access.offset))) + reach)
    return "int32" if max(map(highest_value, extents)) <= LARGEST_SHORT_INDEX else "int64"
