"""`cond`: each branch is a loop of at most one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from axgraph import graph
from axgraph.axes import NO_AXES, SERIALS, Axis
from axgraph.errors import report
from axgraph.graph import Assign, Binding, DoAll, Op, Parameter, Read, Sequential, Storage, ordered
from axgraph.graph.context import Trace
from axgraph.graph.dtypes import BOOL, INT64
from axgraph.graph.loops import final, loop
from axgraph.graph.matching import axes_error
from axgraph.graph.op import operand
from axgraph.graph.ordering import Ordering, Version
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import close
from axgraph.graph.turns import AssignInTurn, in_turn
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant_beside,
    converted,
    filled,
    promoted,
)
from axgraph.ops.elementwise import is_true, where
from axgraph.ops.shape import broadcast_for, permuted
from axgraph.ops.storage import assign
from axgraph.support import trees


def cond(predicate: Operand, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """What `if_true()` gives if the scalar `predicate` is not 0, and otherwise `if_false()`.

    Both are called once, to build their graphs, but only the chosen graph runs. They give the same
    structure of tensors, on the same axes in any order. Where one gives an assignment, an update
    or None, the other may give any of those, and the result is an op that runs the chosen one.
    """
    if not (callable(if_true) and callable(if_false)):
        remedy = "Write cond(p, lambda: a, lambda: b); ng.where chooses between tensors."
        raise ValueError(report("cond: both branches must be functions", remedy=remedy))
    truth = is_true(operand(as_op(predicate)))
    if truth.axes:
        remedy = "Reduce it, or choose element by element with ng.where."
        raise axes_error("cond", "the predicate is no scalar", [truth], remedy)
    since = next(SERIALS)
    branches = _Branch(if_true), _Branch(if_false)
    problem = "cond: the branches' results are built differently"
    pairs = trees.paired(branches[0].returned, branches[1].returned, problem, ("true", "false"))
    values = [pair for pair in pairs if all(map(_has_value, pair))]
    for pair in pairs:
        if not all(map(_has_value, pair)) and not all(x is None or _is_effect(x) for x in pair):
            raise ValueError(report(problem, f"true: {pair[0]!r}", f"false: {pair[1]!r}"))

    results = [_zeros_for(*pair) for pair in values]
    stored: dict[Storage, Op] = {}
    for side, (branch, is_chosen) in enumerate(zip(branches, (truth, ~truth), strict=True)):
        results = branch.run_if(is_chosen, [pair[side] for pair in values], results, stored)

    writes = [assign(storage, value) for storage, value in stored.items()]
    for k, storage in enumerate(stored):
        if all(branch.takes_turns(storage) for branch in branches):
            writes[k] = in_turn(writes[k], since)
    effects = DoAll([*writes, *(branch.ran for branch in branches)])
    chosen = iter(Sequential([effects, x]) if writes else x for x in results)
    leaves = [next(chosen) if all(map(_has_value, pair)) else effects for pair in pairs]
    return _built_like(branches[0].returned, iter(zip(pairs, leaves, strict=True)))


def _built_like(tree: Any, leaves: Any) -> Any:
    """As `trees.rebuilt`, but a None stays only where the other branch has one too."""
    if trees.is_branch(tree):
        branches = [
            _built_like(x, leaves) for x in (tree.values() if hasattr(tree, "keys") else tree)
        ]
        if hasattr(tree, "keys"):
            return dict(zip(tree, branches, strict=True))
        return getattr(type(tree), "_make", type(tree))(branches)
    pair, leaf = next(leaves)
    return None if pair[0] is None and pair[1] is None else leaf


def _has_value(leaf: Any) -> bool:
    return leaf is not None and (not isinstance(leaf, Op) or leaf.has_value)


def _is_effect(leaf: Any) -> bool:
    """Whether it is there only to be run. An optimizer's update has a constant for its value."""
    if not isinstance(leaf, Assign | DoAll | Sequential):
        return False
    return not leaf.has_value or leaf.tensor.is_constant


def _zeros_for(first: Operand, second: Operand) -> Op:
    """Zeros of the dtype and axes that the two branches' values share. A number fits any."""
    given, dtype = [x for x in (first, second) if isinstance(x, Op)], common_dtype((first, second))
    ops = [
        x if isinstance(x, Op) else constant_beside("cond", x, dtype, given) if given else as_op(x)
        for x in (first, second)
    ]
    with_axes = [op for op in ops if op.axes or (op in given and not op.is_weak)] or ops
    if with_axes[0].axes.is_not_equal_set(with_axes[-1].axes):
        remedy = "Give both the same axes, with ng.broadcast or ng.rename."
        raise axes_error("cond", "the branches give different axes", ops, remedy)
    return filled(0, dtype, with_axes[0].axes)


class _Branch:
    """One of the user's functions, traced. Its assignments become values that the loop carries."""

    ran: Op
    """Something that is computed only by running the branch, if it is chosen."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._trace = trace = Trace("cond")
        with trace.entered():
            returned = function()
            leaves = [operand(x) if isinstance(x, Storage) else x for x in trees.leaves(returned)]
            self.returned = trees.rebuilt(returned, self._with_own_effects(leaves))
        self._roots = [x for x in trees.leaves(self.returned) if isinstance(x, Op)]
        ops = ordered(self._roots, self._operands)
        self._ordering = Ordering(ops, self._operands, {op for op in ops if trace not in op.traces})
        self._ordering.check_writes(Binding({}))
        self._writes = [op for op in ops if isinstance(op, Assign) and trace in op.traces]

    def _operands(self, op: Op) -> Sequence[Op]:
        return op.running_args if self._trace in op.traces else ()

    def _with_own_effects(self, leaves: list[Any]) -> list[Any]:
        """An update that was built outside is built again inside, so that it runs only there."""
        roots = [x for x in leaves if isinstance(x, Op)]
        outside = [op for op in ordered(roots, self._operands) if self._trace not in op.traces]
        behind = ordered(filter(_is_effect, outside))
        writes = [op for op in behind if isinstance(op, Assign)]
        if not writes:
            return leaves
        written = {write.storage for write in writes}
        reads: dict[Op, Op] = {
            op: Read(op.storage) for op in behind if isinstance(op, Read) and op.storage in written
        }
        copies = Rebuilder(reads)
        for write in writes:  # each comes after those that it needs
            copies.bind(write, write.rebuilt(copies.each(write.args), copies))
        kept = {op: copies(op) if _is_effect(op) else op for op in outside}
        copies = Rebuilder(kept)
        return [copies(x) if isinstance(x, Op) else x for x in leaves]

    def takes_turns(self, storage: Storage) -> bool:
        return all(isinstance(x, AssignInTurn) for x in self._writes if x.storage is storage)

    def run_if(
        self, is_chosen: Op, values: Sequence[Any], others: Sequence[Op], stored: dict[Storage, Op]
    ) -> list[Op]:
        """`values` if the branch is chosen, otherwise `others`. `stored` is updated likewise."""
        trace, ends = self._trace, self._ordering.final
        starts = [converted(is_chosen, INT64), *others, *(stored.get(x, x) for x in ends)]
        carries = [Parameter(x.axes, x.dtype, x) for x in starts]
        before: dict[Op, Op] = dict(zip(ends, carries[1 + len(others) :], strict=True))
        with trace.entered():
            contents: dict[Op, Op] = dict(before)
            versions = [*self._ordering.seen.values(), *ends.values()]
            for version in ordered(
                versions, lambda x: [x.before] if isinstance(x, Version) else []
            ):
                if isinstance(version, Version):
                    contents[version] = _overwritten(contents[version.before], version.write)
            stand_ins: dict[Op, Op] = {write: write.value for write in self._writes}
            for read, version in self._ordering.seen.items():
                stand_ins[read] = _reading(contents[version], before[read.tensor])
            results = [
                Sequential([DoAll(self._roots), filled(0, INT64)]),
                *(_like(other, value) for other, value in zip(others, values, strict=True)),
                *(contents[version] for version in ends.values()),
            ]
        parameters = [Parameter(NO_AXES, INT64), *carries]
        body, captured = close(trace, parameters, results, stand_in=stand_ins.get)
        once = loop("cond", Axis(1), body, starts, (), captured, is_open=True)
        self.ran, *last = (final(once, k) for k in range(len(starts)))
        stored.update(zip(ends, last[len(others) :], strict=True))
        return last[: len(others)]


def _like(other: Op, value: Any) -> Op:
    value = value if isinstance(value, Op) else constant_beside("cond", value, other.dtype, [other])
    return broadcast_for("cond", promoted(value, other.dtype), other.axes)


def _reading(contents: Op, before: Op) -> Op:
    """As outside a branch, a read's gradient goes to the storage, not to what was assigned."""
    if contents is before:
        return before
    return graph.CustomGradient(contents, [before], lambda _, cotangent: [cotangent], "read")


def _overwritten(before: Op, write: Assign) -> Op:
    """What storage holds after `write`."""

    def placed(part: Op) -> Op:
        for view in reversed(write.views):
            axes = view.args[0].axes
            if isinstance(view, graph.Slice):
                part = graph.Pad(part, view.spans, axes)
            else:
                part = (
                    graph.Rename(part, axes)
                    if isinstance(view, graph.Rename)
                    else permuted(part, axes)
                )
        return part

    if not write.views:
        return write.value
    inside = placed(filled(True, BOOL, write.value.axes))
    return permuted(where(inside, placed(write.value), before), before.axes)
