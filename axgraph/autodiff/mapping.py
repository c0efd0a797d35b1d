"""Gradients for many cotangents at once: the backward pass, which is linear, on more axes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from axgraph.axes import NO_AXES, Axes, Axis
from axgraph.graph import (
    Arange,
    Constant,
    Contract,
    Final,
    Op,
    Random,
    Reshape,
    Scan,
    Scatter,
    Size,
    Stacked,
    all_ops,
    ordered,
)
from axgraph.graph.mixing import moved
from axgraph.graph.rebuilding import Rebuilder
from axgraph.lengths import Length
from axgraph.ops.elementwise import apply, where
from axgraph.ops.shape import permuted, renamed


def at_each_position(results: Sequence[Op], seed: Op, value: Op, keep: Axes) -> list[Op]:
    """`results` are linear in `seed`. Each becomes what every position of `keep` contributes to it,
    for the seed `value`. Those axes come first, and a result's own of that name get a prime.

    Where the positions never meet on the way, they share one pass. Otherwise each has its own.
    """
    flow = _Flow(results, seed)
    tangled = {axis: flow.tangled(axis) for axis in keep}
    groups: dict[Axes, list[Op]] = defaultdict(list)
    for x in dict.fromkeys(results):
        groups[Axes([a for a in keep if x not in tangled[a] and a not in x.axes])].append(x)
    new = {axis: axis.alias() for axis in keep}
    found: dict[Op, Op] = {}
    for apart, group in groups.items():
        found.update(zip(group, flow.mapped(group, value, new, apart), strict=True))
    extra = Axes(new.values())
    return [
        renamed(
            permuted(found[x], extra + x.axes),
            {**primes(x.axes, keep), **{alias: axis for axis, alias in new.items()}},
        )
        for x in results
    ]


def primes(axes: Axes, taken: Axes) -> dict[Axis, Axis]:
    """A new name for each of `axes` that is among `taken`."""
    labels, new = {axis.label for axis in (*axes, *taken)}, {}
    for axis in axes & taken:
        name = axis.label + "'"
        while name in labels:
            name += "'"
        labels.add(name)
        new[axis] = axis.alias(name)
    return new


class _Flow:
    """The ops that `seed` reaches on the way to `results`, those in loops included."""

    def __init__(self, results: Sequence[Op], seed: Op) -> None:
        self._seed, self._outermost = seed, ordered(results)
        self._ops = all_ops(self._outermost)
        self._users: dict[Op, list[Op]] = defaultdict(list)
        for op in self._ops:
            sources = list(op.args)
            if isinstance(op, Final | Stacked):
                sources = [op.inner if isinstance(op, Stacked) else op.scan.carries[op.position]]
            for x in sources:
                self._users[x].append(op)
            if isinstance(op, Scan):
                pairs = zip((*op.args, *op.updates), (*op.handed, *op.carries), strict=True)
                for x, inner in pairs:
                    self._users[x].append(inner)
        self._linear = self._reached([seed])
        self._rebuilt = {seed}  # also what a loop that the seed reaches does beside
        for op in self._outermost:
            if not self._rebuilt.isdisjoint(op.args):
                self._rebuilt.add(op)

    def _reached(self, sources: Sequence[Op]) -> set[Op]:
        return set(ordered(sources, self._users.__getitem__))

    def tangled(self, axis: Axis) -> set[Op]:
        """The ops for which a single position of `axis` cannot stand for all."""
        loops = {op for op in self._rebuilt if isinstance(op, Scan | Stacked)}
        inside = self._rebuilt | (set(all_ops(loops)) - set(self._outermost))
        lengths = self._lengths_of([axis])
        changes = Rebuilder({}, lengths=lengths).changes

        def tangles(op: Op) -> bool:
            others = (a for x in (op, *op.args) for a in x.axes if a != axis)
            if axis in moved(op) or any(changes(a.extent) for a in others):
                return True
            if isinstance(op, Size):
                return any(changes(a.extent) for a in op.counted)
            if isinstance(op, Scan):
                return changes(op.over.extent)
            if isinstance(op, Arange | Random) or (isinstance(op, Constant) and op.value.ndim):
                return axis in op.axes
            has_it = axis in (op.axes if op.has_value else getattr(op, "looped", NO_AXES))
            linear = [x for x in op.args if x in self._linear and x.has_value]
            if has_it:  # a sum over all positions must not come back to them
                return any(axis not in x.axes for x in linear)
            is_sum = isinstance(op, Contract | Scatter) or getattr(op, "function", "") == "add"
            return any(axis in x.axes for x in op.args) and not (is_sum and op in self._linear)

        found = list(filter(tangles, inside))
        in_loops = not set(self._outermost).issuperset(found) or any(x in loops for x in found)
        return self._reached([self._seed] if in_loops else found)

    def _lengths_of(self, axes: Sequence[Axis]) -> dict[Length, Length]:
        one, wanted = Length(1), set(axes)
        return {a.extent: one for op in self._ops for a in op.axes if a in wanted}

    def mapped(
        self, results: Sequence[Op], value: Op, new: Mapping[Axis, Axis], apart: Axes
    ) -> list[Op]:
        """Along the axes that are `apart`, each position is a tensor of length 1 on a new axis.

        What the seed does not reach is viewed so, and is not computed again.
        """
        lengths = self._lengths_of(apart)
        one = next(iter(lengths.values()), None)

        def single(x: Op) -> Op:
            if one is None or not (own := x.axes & apart):
                return x
            split = [b for a in x.axes for b in ((new[a], a.with_extent(one)) if a in own else [a])]
            return Reshape(x, Axes(split))

        for axis in Axes(list(new)) - apart:
            value = where(apply("equal", Arange(new[axis]), Arange(axis)), value, 0)
        known = {
            op: single(op) for op in self._outermost if op.has_value and op not in self._rebuilt
        }
        known[self._seed] = single(permuted(value, value.axes | self._seed.axes))
        return Rebuilder(known, Axes(list(new.values())), lengths).each(results)
