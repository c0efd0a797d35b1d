"""The rows of a table that lookups have used, as its gradient tells them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import axgraph as ng
from axgraph.graph import Broadcast, Gather, Map, Rename, Reshape, Scatter, Update
from axgraph.ops.conversion import filled
from axgraph.ops.shape import permuted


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


class Lookups(NamedTuple):
    """Scatters that add up to a gradient on `axes`, each with its own names for those."""

    axes: ng.Axes
    dim: int
    scatters: list[tuple[Scatter, ng.Axes]]

    @staticmethod
    def behind(gradient: ng.Op) -> Lookups | None:
        """None if the table is also used in another way."""
        scatters, pending = [], [(gradient, gradient.axes)]
        while pending:
            op, axes = pending.pop()
            if isinstance(op, Scatter):
                scatters.append((op, axes))
            elif isinstance(op, Rename):
                old = op.args[0].axes
                pending.append((op.args[0], ng.Axes([old[op.axes.index(axis)] for axis in axes])))
            elif _only_passes_on(op):
                pending += [(x, axes) for x in op.args]
            else:
                return None
        dims = {axes.index(op.axes[op.dim]) for op, axes in scatters}
        return Lookups(gradient.axes, dims.pop(), scatters) if len(dims) == 1 else None

    def used(self) -> ng.Op:
        """For each row, how often."""
        counts = []
        for op, names in self.scatters:
            indices, along = op.args[1], op.axes[op.dim]
            axes = op.axes & (indices.axes | along)
            ones = filled(
                1,
                np.dtype(np.int32),
                Gather(filled(0, op.dtype, axes), indices, axes.index(along)).axes,
            )
            count = Scatter(ones, indices, axes.index(along), axes)
            counts.append(Rename(count, ng.Axes([self.axes[names.index(axis)] for axis in axes])))
        return sum(counts[1:], counts[0])

    def rows(self, dtype: np.dtype) -> Rows | None:
        """None if the indices differ along another of the table's axes."""
        line, indices, values = ng.make_axis(), [], []
        for op, names in self.scatters:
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
        first = ng.searchsorted(ng.sort(all_indices, line), all_indices, line)
        return Rows(
            self.dim, all_indices, first, Scatter(all_values, first, self.dim, all_values.axes)
        )


def _only_passes_on(op: ng.Op) -> bool:
    is_linear = isinstance(op, Broadcast) or (
        isinstance(op, Map) and op.function in ("add", "cast")
    )
    return is_linear and all(x.axes.is_equal_set(op.axes) for x in op.args)
