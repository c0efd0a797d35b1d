"""Find the convolutions that are padded on one side only, and their input gradients.

Such padding means that a result must not depend on later inputs at all. Winograd's method mixes
neighbours and cancels them again, which holds only within rounding, so these are summed directly.
"""

from __future__ import annotations

from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import surely


def marked_causal(node: Node) -> Node | None:
    """A rule for `Program.rewritten`."""
    if isinstance(node, nodes.Contract):
        return replace(node, is_causal=True) if any(map(_slides_off_one_end, node.args)) else None
    # The gradient of padding is a slice of the windows that were added back.
    if isinstance(node, nodes.View) and isinstance(fold := node.args[0], nodes.Fold):
        terms = fold.args[0]
        matmul, index = build.unview(terms)
        if not isinstance(matmul, nodes.Contract) or not terms.size:
            return None
        windows = _sliding_dims(fold.index, terms.shape)
        if any(_leaves_one_end(node.index, node.shape, fold, dim) for dim in windows):
            marked = build.view(replace(matmul, is_causal=True), terms.shape, index)
            return node.with_args([fold.with_args([marked])])
    return None


def _sliding_dims(index: IndexMap, shape: Shape) -> list[int]:
    return [dim for dim in range(len(index.offsets)) if index.overlaps(dim, shape)]


def _slides_off_one_end(x: Node) -> bool:
    base, index = build.unview(x)
    while isinstance(base, nodes.Map):  # such as a cast, after the padding
        inner = max(base.args, key=lambda arg: len(build.varying_dims(arg)))
        base, index = build.unview(build.view(inner, x.shape, index))
    if not isinstance(base, nodes.Assemble):
        return False
    parts = zip(base.args, base.places, strict=True)
    data = [(part, place) for part, place in parts if build.uniform_value(part) is None]
    return bool(data) and any(
        _leaves_one_end(data[-1][1], data[-1][0].shape, base, dim)
        for dim in _sliding_dims(index, x.shape)
    )


def _leaves_one_end(index: IndexMap, shape: Shape, base: Node, dim: int) -> bool:
    """Whether the domain reaches just one of the two ends of the base's `dim`."""
    low, high = index.bounds(dim, shape)
    return surely(low <= 0) != surely(high >= base.shape[dim] - 1)
