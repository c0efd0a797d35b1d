"""The rows of a table that lookups have used, as its gradient tells them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import axgraph as ng
from axgraph import graph
from axgraph.graph import Gather, Map, Parameter, Rename, Reshape, Scan, Scatter, Update, ordered
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import Region
from axgraph.ops.conversion import filled
from axgraph.ops.shape import permuted

_INT32 = np.dtype(np.int32)

# The functions whose result is 0 wherever these of their operands are.
_KEEPING_ZEROS = {
    "add": slice(2),
    "cast": slice(1),
    "negative": slice(1),
    "multiply": slice(1),
    "masked_multiply": slice(1),
    "divide": slice(1),
    "where": slice(1, 3),
}


class Rows(NamedTuple):
    """`indices` along a table's dimension `dim`, on one axis. Some may be equal.

    `totals` holds each row's whole gradient once, at the position `first`, and zeros elsewhere.
    """

    dim: int
    indices: ng.Op
    first: ng.Op
    totals: ng.Op

    def of(self, table: ng.Op) -> ng.Op:
        return Gather(table, self.indices, self.dim)

    def into(self, table: ng.Op, rows: ng.Op) -> ng.Op:
        return Update("replace", table, permuted(rows, self.totals.axes), self.indices, self.dim)

    def repeated(self, totals: ng.Op) -> ng.Op:
        """What `totals` holds for each of the indices."""
        return Gather(totals, self.first, self.dim)

    def are_combined_in(self, values: Sequence[ng.Op]) -> bool:
        """Whether `values` are computed with something that joins several of these rows."""
        line = self.indices.axes[0]

        def operands(op: ng.Op) -> Sequence[ng.Op]:
            # What comes before the rows of the weight, its state and its gradient is no concern.
            is_rows = isinstance(op, Gather) and op.args[1] in (self.indices, self.first)
            return op.args if line in op.axes and not is_rows else ()

        def joins(op: ng.Op) -> bool:
            behind = ordered([op], lambda x: x.args if x.serial > self.totals.serial else ())
            return any(isinstance(x, Gather) and line in x.axes for x in behind)

        return any(joins(op) for op in ordered(values, operands) if line not in op.axes)


class Lookup(NamedTuple):
    """A scatter, its own `names` for the table's axes, and its `loops`, the outermost first."""

    scatter: Scatter
    names: ng.Axes
    loops: tuple[Scan, ...]


class Lookups(NamedTuple):
    """The lookups that a gradient on `axes` comes from. It is 0 in all other rows.

    If it `is_their_sum`, it is no more than that, once `effects` have run.
    """

    axes: ng.Axes
    dim: int
    lookups: list[Lookup]
    is_their_sum: bool
    effects: list[ng.Op]

    @staticmethod
    def behind(gradient: ng.Op) -> Lookups | None:
        """None if the table is also used in another way."""
        found, effects, is_sum = [], list[ng.Op](), True
        followed: set[tuple[Scan, int]] = set()
        pending: list[tuple[ng.Op, ng.Axes, tuple[Scan, ...]]] = [(gradient, gradient.axes, ())]

        def follow(scan: Scan, k: int, names: ng.Axes, outer: tuple[Scan, ...]) -> None:
            """The loop's operand `k`. A carry holds its start, or what a step has made."""
            if (scan, k) not in followed:
                followed.add((scan, k))
                pending.append((scan.args[k], names, outer))
                pending.extend((x, names, (*outer, scan)) for x in scan.updates[k : k + 1])

        while pending:
            op, names, loops = pending.pop()
            if isinstance(op, graph.Constant) and not op.value.any():
                continue
            if not op.axes.is_equal_set(names):
                return None
            if isinstance(op, Scatter):
                found.append(Lookup(op, names, loops))
            elif isinstance(op, Rename):
                old = op.args[0].axes
                pending.append((op.args[0], ng.Axes([old[op.axes.index(a)] for a in names]), loops))
            elif isinstance(op, graph.Broadcast | graph.Barrier):
                pending.append((op.args[0], names, loops))
            elif isinstance(op, graph.Sequential):
                effects += op.args[:-1]
                pending.append((op.args[-1], names, loops))
            elif isinstance(op, Map) and op.function in _KEEPING_ZEROS:
                is_sum &= op.function in ("add", "cast")
                pending += [(x, names, loops) for x in op.args[_KEEPING_ZEROS[op.function]]]
            elif isinstance(op, graph.Final):
                is_sum = False
                follow(op.scan, op.position, names, loops)
            elif loops and op in (*loops[-1].carries, *loops[-1].body.captures):
                follow(loops[-1], loops[-1].handed.index(op), names, loops[:-1])
            else:
                return None
        dims = {names.index(op.axes[op.dim]) for op, names, _ in found}
        if len(dims) != 1:
            return None
        return Lookups(gradient.axes, dims.pop(), found, is_sum, effects)

    def used(self) -> ng.Op:
        """For each row, how often. A branch that is not taken uses none."""
        counts = []
        for op, names, loops in self.lookups:
            indices, along = op.args[1], op.axes[op.dim]
            axes = op.axes & (indices.axes | along)
            ones = filled(
                1, _INT32, Gather(filled(0, _INT32, axes), indices, axes.index(along)).axes
            )
            count: ng.Op = Scatter(ones, indices, axes.index(along), axes)
            for loop in reversed(loops):
                count = _over_all_steps(loop, count)
            counts.append(Rename(count, ng.Axes([self.axes[names.index(axis)] for axis in axes])))
        return functools.reduce(operator.add, counts)

    def rows(self, dtype: np.dtype) -> Rows | None:
        """None if there is no list of them, as when they differ along another of the axes."""
        if not self.is_their_sum:
            return None
        line, indices, values = ng.make_axis(), [], []
        for op, names, _ in self.lookups:
            (given, positions), rest = op.args, names[: self.dim] + names[self.dim + 1 :]
            if positions.axes & rest:
                return None
            flat = line.with_extent(positions.axes.flatten(force=True).extent)
            order = rest[: self.dim] + positions.axes + rest[self.dim :]
            axes = self.axes[: self.dim] + flat + self.axes[self.dim + 1 :]
            values.append(Reshape(permuted(ng.cast(given, dtype), order), axes))
            indices.append(Reshape(ng.cast(positions, np.int64), ng.Axes(flat)))
        all_indices, all_values = (
            ng.concat_along_axis(parts, line) if len(parts) > 1 else parts[0]
            for parts in (indices, values)
        )
        if self.effects:
            all_indices = ng.sequential([*dict.fromkeys(self.effects), all_indices])
        first = ng.searchsorted(ng.sort(all_indices, line), all_indices, line)
        return Rows(
            self.dim, all_indices, first, Scatter(all_values, first, self.dim, all_values.axes)
        )


def _over_all_steps(loop: Scan, count: ng.Op) -> ng.Op:
    """The sum of `count`, an op of the loop's step, by a loop with only what that needs."""
    updates = dict(zip(loop.carries, loop.updates, strict=True))
    roots = [count, *loop.carries[: loop.is_open]]  # an open loop's first carry ends it
    needed = set(ordered(roots, lambda op: [updates[op]] if op in updates else op.args))
    outer = dict(zip(loop.handed, loop.args, strict=True))
    carries, elements, captures = (
        [op for op in group if op in needed]
        for group in (loop.carries, loop.elements, loop.body.captures)
    )
    own: dict[ng.Op, ng.Op] = {
        op: Parameter(op.axes, op.dtype, op.source, op.is_copy)  # type: ignore[attr-defined]
        for op in (loop.position, *carries, *elements, *captures)
    }
    *results, more = Rebuilder(own).each([*(updates[op] for op in carries), count])
    total = Parameter(count.axes, count.dtype)
    parameters = [own[loop.position], *(own[op] for op in carries), total]
    body = Region(
        [*parameters, *(own[op] for op in elements)],
        [own[op] for op in captures],
        [*results, total + more],
    )
    starts = [*(outer[op] for op in carries), filled(0, count.dtype, count.axes)]
    sequences, captured = ([outer[op] for op in group] for group in (elements, captures))
    counting = Scan(
        loop.kind, loop.over, body, starts, sequences, captured,
        reverse=loop.reverse, is_open=loop.is_open,
    )  # fmt: skip
    return graph.Final(counting, len(carries))
