"""The primitives of `recompute`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from axgraph.graph.op import Op
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import Region, Result
from axgraph.ir.ordering import ordered


class Recomputable(Op):
    """A region with no parameters, on its args. It never runs, but its derivative copies it.

    A function's ops exist twice, as they run and in this region. If each copy of both were made at
    once, their number would double with each level of nesting. So this one's copies are deferred.
    """

    kind = "recompute"
    has_value = False

    def __init__(self, body: Region, captured: Sequence[Op]) -> None:
        super().__init__(captured)
        self.body, self.draws, self.has_users_rule = body, body.draws, body.has_users_rule

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Recomputable(*self.body.rebuilt((), args, r, defer=True))


class Recomputed(Result):
    """`value`, which is what the region of `producer` gives at `position`."""

    def __init__(self, value: Op, producer: Op, position: int) -> None:
        super().__init__(producer, value.axes, value.dtype, value)
        self.position = position

    @property
    def running_args(self) -> Sequence[Op]:
        return self.args[:1]

    @property
    def feeds_sibling(self) -> bool:
        """Whether another result of the function is computed from this one's `value`."""
        results = list(self.producer.body.results)  # type: ignore[attr-defined]
        return results.pop(self.position) in set(ordered(results))

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Recomputed(args[0], args[1], self.position)


def inside_if_shared(op: Op) -> Op:
    """The op that all users of `op` use, those within a recomputed function too."""
    shared = op
    while isinstance(op, Recomputed):
        shared = op.args[0] if op.feeds_sibling else shared
        op = op.args[0]
    return shared


def bypass(ops: Iterable[Op]) -> Callable[[Op], Op | None]:
    """For each result of a recomputed function that made one of `ops`, its plain value."""
    opened = {trace for op in ops if op.enclosed_by == "recompute" for trace in op.traces}

    def plain(op: Op) -> Op | None:
        if opened and isinstance(op, Recomputed):
            return op.args[0] if opened & {*op.args[0].traces} - {*op.traces} else None
        return None

    return plain


class Barrier(Op):
    """The first operand, once the others are known. No pass looks, or moves work, through it."""

    kind = "barrier"

    def __init__(self, x: Op, after: Sequence[Op] = ()) -> None:
        super().__init__((x, *after), x.axes, x.dtype)
        self.is_weak = False

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Barrier(args[0], args[1:])
