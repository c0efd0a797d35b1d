"""Find the sums of products that are matrix products, however the user spelled them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import joint_dims, operands_of, spread
from axgraph.passes.simplify import simplified

_MOST_FACTORS = 8


def find_contractions(program: Program) -> Program:
    return program.rewritten(_as_contraction)


def _as_contraction(node: Node) -> Node | None:
    if not isinstance(node, nodes.Reduce) or node.function != "add" or not node.args[0].size:
        return None
    (terms,) = node.args
    summed = set(node.dims)
    factors, divisors = _factors(terms, summed)
    outside = [x for x in factors if summed.isdisjoint(build.varying_dims(x))]
    inside = sorted((x for x in factors if x not in outside), key=lambda x: -_true_size(x))
    # A masked product is never regrouped: which zeros hide a NaN depends on its grouping.
    masked = operands_of(inside[0], "masked_multiply") if len(inside) == 1 else None
    if masked:
        left, right = masked[:1], masked[1:]
    else:
        largest = set(joint_dims(inside[:1]))
        left = [x for x in inside if largest.issuperset(build.varying_dims(x))]
        right = [x for x in inside if x not in left]
    in_left, in_right = set(joint_dims(left)), set(joint_dims(right))
    if not (in_left - in_right - summed and in_right - in_left - summed):
        return None  # nothing is reused, so a fused multiply and sum is as good

    def combined(function: str, operands: Sequence[Node]) -> Node:
        return reduce(
            lambda x, y: simplified(build.apply(function, x, y, origin=node.origin)), operands
        )

    kept = [k for k in range(len(terms.shape)) if k not in summed]
    varying = sorted(in_left | in_right | summed)
    x, y = (build.transpose(combined("multiply", side), varying) for side in (left, right))
    depth = [k for k, dim in enumerate(varying) if dim in summed]
    result = build.contract(x, y, depth, node.origin, bool(masked))
    result = spread(result, [k for k, dim in enumerate(kept) if dim in varying], node.shape)
    result = combined("multiply", [result, *(build.transpose(x, kept) for x in outside)])
    return combined("divide", [result, *(build.transpose(x, kept) for x in divisors)])


def _factors(terms: Node, summed: set[int]) -> tuple[list[Node], list[Node]]:
    """What `terms` is the product of, and what it is divided by that is the same for every term.

    Only products of the full size are taken apart: a smaller one is cheap to compute first.
    """
    whole = build.varying_dims(terms)
    pending, divisors = [terms], []
    factors: list[Node] = []
    while pending:
        x = pending.pop()
        if build.varying_dims(x) != whole or len(factors) + len(pending) > _MOST_FACTORS:
            factors.append(x)
        elif parts := operands_of(x, "multiply"):
            pending += parts
        elif x.dtype.kind != "u" and (parts := operands_of(x, "negative")):
            pending += [parts[0], build.full(-1, x.shape, x.dtype)]
        elif (parts := operands_of(x, "divide")) and summed.isdisjoint(
            build.varying_dims(parts[1])
        ):
            pending.append(parts[0])
            divisors.append(parts[1])
        else:
            factors.append(x)
    return factors, divisors


def _true_size(x: Node) -> int:
    return typical(build.transpose(x, build.varying_dims(x)).size)
