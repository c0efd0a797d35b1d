"""Write just one row of state, or of a loop's carry, where a `where` changes only that.

    cache = where(i == p, row, cache)      →      cache = put(cache, p, row)
    cache = where(i != p, cache, row)

A position outside the tensor changes nothing, as before.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, substituted, with_outputs
from axgraph.passes.matching import operands_of
from axgraph.target import Target


def write_rows(program: Program, target: Target) -> Program:
    def in_loop(scan: Node) -> Node | None:
        if not isinstance(scan, nodes.Scan):
            return None
        carries = zip(scan.body.parameters[: scan.carries], scan.body.outputs, strict=False)
        puts = {new: put for old, new in carries if (put := _as_put(new, old))}
        return with_outputs(scan, substituted(scan.body.outputs, puts))

    if any(isinstance(node, nodes.Scan) for node in program.order):
        program = program.rewritten(in_loop)
    states = {node.slot: node for node in program.order if isinstance(node, nodes.State)}
    writes = {slot: _as_put(x, states.get(slot)) or x for slot, x in program.writes.items()}
    return program if writes == program.writes else replace(program, writes=writes)


def _comparison(condition: Node) -> tuple[list[Node] | None, bool]:
    """Its two sides, if it tests their equality; and whether it holds where they are equal."""
    holds = True
    while (sides := operands_of(condition, "xor", "equal", "not_equal")) and sides[0].dtype == bool:
        if (other := build.uniform_value(sides[1])) is None:
            break
        holds ^= bool(other) != bool(operands_of(condition, "equal"))  # it may be a negation
        condition = sides[0]
    if sides := operands_of(condition, "equal"):
        return sides, holds
    return operands_of(condition, "not_equal"), not holds


def _as_put(x: Node, held: Node | None) -> Node | None:
    condition, new, old = operands_of(x, "where") or (x, x, x)
    sides, holds = _comparison(condition)
    new, old = (new, old) if holds else (old, new)
    if not sides or old is not held or len(x.shape) < 2:
        return None
    position, places = sorted(sides, key=lambda side: _numbered_dim(side) is not None)
    dim = _numbered_dim(places)
    if dim is None or dim in build.varying_dims(position) or dim in build.varying_dims(new):
        return None
    others = [k for k in range(len(x.shape)) if k != dim]
    position, place = build.transpose(position, others), IndexMap.of(others, len(x.shape))
    is_inside = build.apply(
        "and",
        build.apply("greater_equal", position, 0),
        build.apply("less", position, x.shape[dim]),
    )
    kept = build.gather(old, position, place, dim, x.origin)
    row = build.apply("where", is_inside, build.transpose(new, others), kept, origin=x.origin)
    return nodes.Scatter((row, position, old), x.shape, x.dtype, x.origin, place, dim, "replace")


def _numbered_dim(x: Node) -> int | None:
    """The dimension along which `x` counts from 0, if that is all that it does."""
    if x.dtype == np.int64 and (source := operands_of(x, "cast")):
        x = source[0]
    (line, index), dims = build.unview(x), build.varying_dims(x)
    if len(dims) != 1 or x.dtype.kind != "i" or x.dtype.itemsize < 4 or index.offsets != (0,):
        return None
    is_folded = isinstance(line, nodes.Constant) and np.array_equal(line.value, range(line.size))
    return (
        dims[0]
        if index.steps[dims[0]] == 1 and (is_folded or isinstance(line, nodes.Iota))
        else None
    )
