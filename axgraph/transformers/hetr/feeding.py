"""Feeding each rank only its shard of an array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from axgraph.errors import IncompatibleAxesError, report
from axgraph.graph import Op
from axgraph.lowering import Source
from axgraph.transformers import feeds
from axgraph.transformers.hetr.backend import FedShard
from axgraph.transformers.hetr.job import Job, Purpose

_MEASURING = Purpose.of("adds up the lengths of the shards that were fed")


def with_shards(
    job: Job, source: Source, args: Sequence[Any], dims: Mapping[int, int]
) -> list[Any]:
    """`args`, with a `FedShard` for each array at a position in `dims`.

    A length that the graph leaves open is the sum of the ranks' lengths.
    """
    parameters, declared = source.parameters, source.feed_shapes
    arrays = {}
    for k, dim in dims.items():
        shape = (*declared[k][:dim], None, *declared[k][dim + 1 :])
        if (array := feeds.as_array(args[k], parameters[k], shape)).ndim:
            arrays[k] = feeds.conformed(array, parameters[k], array.shape)
    lengths = {k: array.shape[dims[k]] for k, array in arrays.items()}
    is_open = any(declared[k][dims[k]] is None for k in arrays)
    everyones = job.from_all(_MEASURING, lengths) if is_open else []
    values = list(args)
    for k, array in arrays.items():
        dim = dims[k]
        length = declared[k][dim]
        if length is None:
            length = sum(theirs.get(k, 0) for theirs in everyones)
        whole = (*array.shape[:dim], length, *array.shape[dim + 1 :])
        if job.shards.shape(whole, dim) != array.shape:
            raise _wrong_shard(parameters[k], dim, lengths[k], job.shards.counts(length))
        values[k] = FedShard(array, whole)
    return values


def _wrong_shard(op: Op, dim: int, fed: int, counts: tuple[int, ...]) -> IncompatibleAxesError:
    problem = (
        f"a rank was fed {fed} positions of axis {op.axes[dim].label!r}, "
        f"but the ranks' shards of {sum(counts)} are {list(counts)}"
    )
    remedy = "With feed_shares, feed each rank the positions that transformer.share(length) gives."
    return IncompatibleAxesError(report(problem, f"given for {op.describe()}", remedy=remedy))
