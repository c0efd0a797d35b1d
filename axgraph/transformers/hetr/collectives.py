"""Build collectives from what every MPI library does alike, and pack them into buckets."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import apply
from axgraph.ir.indexing import IndexMap, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical
from axgraph.transformers.hetr.shards import Shards

BUCKET_BYTES = 1 << 20  # on Ethernet this takes some thirty times as long as an empty message
MOST_ELEMENTS = 2**31 - 1  # MPI counts in a C int
_ALIGNED_ELEMENTS = 16
_PRODUCTS_A_COLLECTIVE = 4  # how many are taken to run while one travels


def allreduce(function: str, x: Node, order: Sequence[int]) -> Node:
    """Combine all ranks' `x`. It travels with its dimensions in `order`, less those of length 1."""
    sent = build.transpose(x, order)
    if x.dtype.kind == "f" and function in ("maximum", "minimum"):
        total = _extreme(function, sent)
    else:  # MPI has no arithmetic on bools, and some libraries saturate short integers
        wide = build.cast(sent, np.int32) if x.dtype.itemsize < 4 else sent
        total = build.cast(_collective(function, wide), x.dtype)
    place = {dim: k for k, dim in enumerate(order)}
    return build.broadcast(total, x.shape, map(place.get, range(len(x.shape))))


def _extreme(function: str, x: Node) -> Node:
    """MPI's maximum may lose a NaN, so floats travel as integers that sort the same way."""
    word = np.iinfo(f"i{x.dtype.itemsize}")

    def flipped(bits: Node) -> Node:
        return apply("where", apply("less", bits, 0), apply("xor", bits, word.max), bits)

    winner = word.max if function == "maximum" else word.min  # either is a NaN once flipped back
    keys = apply("where", apply("isnan", x), winner, flipped(build.bitcast(x, word.dtype)))
    return build.bitcast(flipped(_collective(function, keys)), x.dtype)


def allgather(x: Node, dim: int, counts: tuple[int, ...], order: Sequence[int]) -> Node:
    """Join all ranks' `x` along `dim`."""
    return _along("gather", x, dim, counts, sum(counts), order)


def reduce_scatter(x: Node, dim: int, shards: Shards, order: Sequence[int]) -> Node:
    """This rank's shard along `dim` of the sum of all ranks' `x`."""
    counts = shards.counts(x.shape[dim])
    return _along("scatter", x, dim, counts, counts[shards.rank], order)


def _along(
    function: str, x: Node, dim: int, counts: tuple[int, ...], length: int, order: Sequence[int]
) -> Node:
    """`x` travels with `dim` outermost, and comes back with that `length` there."""
    order = [dim, *(k for k in order if k != dim)]
    received = _collective(function, build.transpose(x, order), counts, length)
    shape, place = (
        (*x.shape[:dim], length, *x.shape[dim + 1 :]),
        {d: k for k, d in enumerate(order)},
    )
    return build.broadcast(received, shape, map(place.get, range(len(shape))))


def _collective(function: str, x: Node, counts: tuple[int, ...] = (), length: int = 0) -> Node:
    shape = (length, *x.shape[1:]) if counts else x.shape
    node = nodes.Collective((x,), shape, x.dtype, x.origin, function, counts)
    if (size := max(node.size, x.size) if counts else x.size) > MOST_ELEMENTS:
        raise ValueError(
            f"ranks would exchange {size} elements at once for {x.origin!r}, but MPI takes "
            f"at most {MOST_ELEMENTS}. Split another axis, or shorten one."
        )
    return node


def first_rank_only(x: Node, shards: Shards) -> Node:
    """`x`, which all ranks have, as terms that add up to it. Every rank's term depends on `x`."""
    return apply("where", build.full(shards.rank == 0, x.shape, bool), x, 0)


def merged(x: Node, order: Sequence[int]) -> Node:
    """For each element, the bits of the one rank that has any there."""
    bits = x if x.dtype.kind in "biu" else build.bitcast(x, f"i{x.dtype.itemsize}")
    total = allreduce("add", bits, order)
    return total if bits is x else build.bitcast(total, x.dtype)


def agreed(fault: Sequence[Node], shards: Shards) -> tuple[Node, ...]:
    """The fault of the first rank that has one. Ranks that were fed differently can differ."""
    shape = (shards.ranks,)
    rank = build.iota(shape, 0, np.int64)
    own = apply("equal", rank, shards.rank)
    codes, details = (
        allreduce("add", apply("where", own, build.broadcast(x, shape, [None]), 0), [0])
        for x in fault
    )
    first = build.reduce("minimum", apply("where", apply("equal", codes, 0), shape[0], rank), [0])
    chosen = apply("equal", rank, build.broadcast(first, shape, [None]))
    return tuple(build.reduce("add", apply("where", chosen, x, 0), [0]) for x in (codes, details))


def _times(order: Sequence[Node]) -> dict[Node, int]:
    """How soon each node can be known, counted in products. No length decides, so ranks agree."""
    times: dict[Node, int] = {}
    for node in order:
        own = isinstance(node, nodes.Contract | nodes.Scan)
        waits = (
            times[x] + _PRODUCTS_A_COLLECTIVE * isinstance(x, nodes.Collective) for x in node.args
        )
        times[node] = max(waits, default=0) + own
    return times


def numbered(program: Program) -> Program:
    """Give the side effects serial numbers, which fix their order before any rank plans its own.

    If all are collectives outside loops, each comes as soon as it can, so that it travels early.
    """
    serials = itertools.count(1)

    def number(node: Any) -> Node | None:
        return replace(node, serial=next(serials)) if nodes.has_effects(node) else None

    program = program.rewritten(number)
    times = _times(ordered(program.roots))
    outer = [node for node in times if isinstance(node, nodes.Collective)]
    if len(outer) != next(serials) - 1:
        return program
    new = {node.serial: k for k, node in enumerate(sorted(outer, key=times.__getitem__), 1)}
    return program.rewritten(
        lambda x: replace(x, serial=new[x.serial]) if isinstance(x, nodes.Collective) else None
    )


def in_buckets(roots: Sequence[Node]) -> Sequence[Node]:
    """Allreduces that can wait for one another travel together, those that are ready first."""
    order = ordered(roots)
    later: dict[Node, int] = defaultdict(int)  # the longest chain of collectives that needs a node
    for node in reversed(order):
        for arg in node.args:
            later[arg] = max(later[arg], later[node] + isinstance(node, nodes.Collective))
    meeting = defaultdict(list)
    for node in sorted(order, key=_times(order).__getitem__):
        if isinstance(node, nodes.Collective) and not node.counts:
            meeting[later[node], node.function, node.dtype].append(node)
    replacements: dict[Node, Node] = {}
    for group in meeting.values():
        for bucket in _buckets(group):
            if len(bucket) > 1:
                replacements.update(_packed(bucket))
    return substituted(roots, replacements)


def _buckets(group: Sequence[nodes.Collective]) -> Iterator[list[nodes.Collective]]:
    bucket: list[nodes.Collective] = []
    filled = 0
    for node in group:
        if filled + typical(node.nbytes) > BUCKET_BYTES:
            yield bucket
            bucket, filled = [], 0
        bucket.append(node)
        filled += typical(node.nbytes)
    yield bucket


def _packed(bucket: list[nodes.Collective]) -> dict[Node, Node]:
    """Kernels write each part straight to its place, so odd sizes go last, to keep alignment."""
    bucket = sorted(bucket, key=lambda node: typical(node.size) % _ALIGNED_ELEMENTS != 0)
    *starts, size = itertools.accumulate((node.size for node in bucket), initial=0)
    places = [
        IndexMap((0,) * len(node.shape), row_major(node.shape), (start,))
        for node, start in zip(bucket, starts, strict=True)
    ]
    parts = build.assemble([node.args[0] for node in bucket], places, (size,))
    total = _collective(bucket[0].function, parts)
    return {
        node: build.view(total, node.shape, place, node.origin)
        for node, place in zip(bucket, places, strict=True)
    }
