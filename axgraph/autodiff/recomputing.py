"""The derivative of `recompute`: the region once more, as late as can be, and back again."""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.autodiff.backward import Gradients, backpropagate, derivative
from axgraph.graph import Barrier, Constant, Op, Recomputable, Recomputed
from axgraph.graph.regions import original


@derivative(Recomputable)
def recompute_derivative(
    op: Recomputable, cotangents: Sequence[tuple[Recomputed, Op]], wanted: Sequence[bool]
) -> Gradients:
    after = [cotangent for _, cotangent in cotangents]
    inputs = [x if _is_fixed(x) else Barrier(x, after) for x in op.args]
    results = op.body.applied(inputs, after=after, is_for_gradient=True)
    seeds = [(results[result.position], cotangent) for result, cotangent in cotangents]
    targets = {x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted}
    found = backpropagate(seeds, targets, boundary=set(inputs))
    return [found.pop(x, None) for x in inputs]


def _is_fixed(x: Op) -> bool:
    """What follows from weights and constants alone is small, and may be kept."""
    x = original(x)
    return isinstance(x, Constant) or x.tensor.is_trainable
