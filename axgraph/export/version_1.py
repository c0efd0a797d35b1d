"""The graph as the release built it that wrote version 1 of the weights file.

That version's digest covers the kinds of all ops, in order. Some functions are composed of other
ops today, so their first formulas are built here once more. They are only listed, and never run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import axgraph as ng
from axgraph.graph import Broadcast, CustomGradient, Op, Read
from axgraph.ir.ordering import ordered
from axgraph.lowering import Source


def kinds_in_version_1(source: Source) -> list[str]:
    former = _activations(source)

    def as_it_was(op: Op) -> Op:
        """Attention had no quarantine for NaNs, so the walk steps over the ops of that."""
        while op.metadata.get("guard") == "quarantine" and (
            op.kind == "where" or isinstance(op, Broadcast)
        ):
            op = op.args[1 if op.kind == "where" else 0]
        return as_it_was(former[op]) if op in former else op

    def operands(vertex: tuple[Op, str]) -> Iterator[tuple[Op, str]]:
        """A guarded placeholder was read once for the queries' products, and once for the rest."""
        user = vertex[0]
        for x in source.operands(user):
            plain = as_it_was(x)
            yield plain, user.kind if plain is not x and isinstance(plain, Read) else ""

    roots = [(as_it_was(op), "") for op in source.results]
    return [op.kind for op, _ in ordered(roots, operands)]


def _activations(source: Source) -> dict[Op, Op]:
    """`gelu` and `silu` were plain products of `x` and a gate, with the gradients of those."""
    former: dict[Op, Op] = {}
    by_gate: dict[Op, tuple[Op, Op]] = {}
    for op in source.ops:
        if isinstance(op, CustomGradient) and op.kind in ("gelu", "silu"):
            (x,), gate = op.inputs, op.args[0].args[-1]
            if op.kind == "silu":
                y = x * ng.sigmoid(x)
            elif gate.kind == "ndtr":
                y = x * (0.5 + 0.5 * ng.erf(x * math.sqrt(0.5)))
            else:
                y = x * ng.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
            former[op], by_gate[gate] = y, (y, x)
        elif op.kind == "masked_multiply" and op.args[1].kind == "add":
            cotangent, slope = op.args
            if slope.args[0] in by_gate:
                y, x = by_gate[slope.args[0]]
                seed = ng.stop_gradient(y)  # which stands in for the cotangent
                former[op], former[seed] = ng.deriv(y, x, seed), cotangent
    return former
