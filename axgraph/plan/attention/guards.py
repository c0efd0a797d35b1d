"""Check, as the program runs, what was assumed in skipping the columns behind a finite mask.

`exp(score - 10⁹ - peak)` is exactly 0 only if the score is not huge, and the row's peak is not
hugely negative, as it is where a whole row is hidden. The hidden scores are never computed, so they
are bounded instead, from the largest elements of the product's factors. If a guard fails, the call
stops before it has changed anything, and is made again with a plan that skips no such columns.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import reduce

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import apply
from axgraph.ir.nodes import Node
from axgraph.ir.program import FAILED_GUARD

Assumptions = dict[tuple[Node, int], float]
"""Each `(x, sign): limit` says that no element of `sign · x` exceeds the limit, or is NaN."""

_DEEPEST = 12  # functions between a product and its mask


def upper_bound(x: Node, sign: int, unstored: Container[Node], depth: int = 0) -> Node | None:
    """A float64 scalar that `sign · x` does not exceed, found without the `unstored` nodes.

    A sign of 0 asks for a bound on the absolute value.
    """
    base = build.unview(x)[0]
    if (number := build.uniform_value(x)) is not None:
        return build.constant(sign * float(number) if sign else abs(float(number)), np.float64)
    if base not in unstored:
        own = build.cast(base, np.float32) if base.dtype.itemsize < 4 else base
        own = own if sign > 0 else apply("negative" if sign else "absolute", own)
        return build.cast(build.reduce("maximum", own, range(len(own.shape))), np.float64)
    if depth > _DEEPEST:
        return None

    def combined(function: str, args: Sequence[Node], signs: Sequence[int]) -> Node | None:
        bounds = [upper_bound(*pair, unstored, depth + 1) for pair in zip(args, signs, strict=True)]
        known = [bound for bound in bounds if bound is not None]
        return reduce(lambda a, b: apply(function, a, b), known) if known == bounds else None

    args = base.args
    if isinstance(base, nodes.Contract):
        terms = build.count(args[0].size // base.size, np.float64)
        return (term := combined("multiply", args, [0, 0])) and apply("multiply", term, terms)
    match getattr(base, "function", None):
        case "add":
            return combined("add", args, [sign, sign])
        case "subtract":
            return combined("add", args, [sign, -sign])
        case "multiply":
            return combined("multiply", args, [0, 0])
        case "divide" if divisor := build.uniform_value(args[1]):
            return combined("multiply", [args[0], build.constant(1 / float(divisor))], [0, 0])
        case "where":
            return combined("maximum", args[1:], [sign, sign])
        case "negative":
            return combined("add", args, [-sign])
        case "cast" | "tanh" | "absolute":
            return combined("add", args, [0])
    return None


def guarded(
    fault: Sequence[Node], assumptions: Mapping[tuple[Node, int], float], unstored: Container[Node]
) -> tuple[Node, ...]:
    """A program's `fault`, which now begins by checking the assumptions."""
    code, detail = fault or (build.constant(0, np.int64),) * 2
    for (x, sign), limit in assumptions.items():
        bound = upper_bound(x, sign, unstored)
        assert bound is not None
        code = apply("where", apply("less_equal", bound, limit), code, FAILED_GUARD)
    return code, detail
