"""Adding an adapter's product to a weight, and the checks that this changes no result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import Failure, Read, Require, ordered
from axgraph.graph.dtypes import FLOAT64, working
from axgraph.graph.effects import viewed
from axgraph.nn.states import scratch_tensor

MOST_LOST = 0.25
"""The share of a product's norm that rounding it into its weight may lose."""


def remainder_for(weight: ng.Op) -> ng.Op | None:
    """For a 16-bit weight, storage for what rounding has left over from the merges so far."""
    if weight.dtype == working(weight.dtype):
        return None
    return scratch_tensor(
        weight.axes, weight.dtype, 0, f"{weight.given_name or 'W'}/lora_remainder"
    )


def added(weight: ng.Op, change: ng.Op, remainder: ng.Op | None) -> list[ng.Op]:
    """The writes that add `change`, which is float32 or wider, to `weight`."""
    if remainder is None:
        return [ng.assign(weight, weight + change)]
    before = ng.cast(weight, change.dtype)

    def rounded(x: ng.Op) -> ng.Op:
        return ng.cast(ng.cast(x, weight.dtype), change.dtype)

    def norm(x: ng.Op) -> ng.Op:  # the squares of small changes would be 0 in float32
        return ng.sqrt(ng.sum(ng.square(ng.cast(x, FLOAT64)), out_axes=()))

    lost = change - (rounded(before + change) - before)
    failure = Failure(
        ValueError,
        f"merge: {weight.name} is {weight.dtype}, and rounding to that would lose the adapter",
        "Keep calling the adapted layer, or merge into a model with dtype=np.float32.",
    )
    is_kept = ng.cast(norm(lost) <= MOST_LOST * norm(change), bool)
    owed = Require(change, is_kept, failure) + remainder
    after = rounded(before + owed)
    return [ng.assign(weight, after), ng.assign(remainder, owed - (after - before))]


def refuse_other_uses(
    results: Iterable[ng.Op], weights: Collection[ng.Op], is_adapted: Callable[[ng.Op], bool]
) -> None:
    """Raise if `results` depend on a read of one of `weights` that is not adapted."""
    stored = {viewed(weight)[0] for weight in weights}  # a tied weight may be a view
    for op in behind(results):
        if isinstance(op, Read) and op.storage in stored and not is_adapted(op):
            problem = f"merge: {op.storage.name} is also used without the adapter, at {op.location}"
            remedy = "Keep calling the adapted layer, or give that use a copy of the weight."
            raise ValueError(report(problem, "so merging would change the model", remedy=remedy))


def behind(results: Iterable[ng.Op]) -> list[ng.Op]:
    """What the values of `results` are computed from. An optimizer's update has no part in them."""

    def operands(op: ng.Op) -> Sequence[ng.Op]:
        return op.args[-1:] if op.kind == "sequential" else op.running_args

    return ordered([op for op in results if op.has_value], operands)
