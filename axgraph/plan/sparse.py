"""Add a scatter to a tensor without first making it of zeros.

It lands in state, or in a carry, so that an update of a few rows costs a few rows. One that has a
single value for each row, as a loss's gradient does, becomes a comparison of positions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, ordered, substituted, use_counts
from axgraph.ir.symbolic import surely, typical
from axgraph.passes.matching import operands_of
from axgraph.target import Target


def update_sparsely(program: Program, target: Target) -> Program:
    writes = {slot: _one_position(x, slot) or x for slot, x in program.writes.items()}
    return replace(program, writes=writes).per_scope(_updated)


def _one_position(x: Node, slot: nodes.Slot) -> Node | None:
    """State that a `where` changes at one position, as a cache's is, is written just there."""
    condition, new, old = operands_of(x, "where") or (x, x, x)
    sides = operands_of(condition, "equal")
    if not sides or not isinstance(old, nodes.State) or old.slot is not slot or len(x.shape) < 2:
        return None
    position, places = sorted(sides, key=lambda side: len(build.varying_dims(side)))
    (line, index), dims = build.unview(places), build.varying_dims(places)
    if not isinstance(line, nodes.Iota) or line.dtype.itemsize < 4 or len(dims) != 1:
        return None
    (dim,), others = dims, [k for k in range(len(x.shape)) if k not in dims]
    is_plain = index.offsets == (0,) and index.steps[dim] == 1
    if not is_plain or build.varying_dims(position) or dim in build.varying_dims(new):
        return None
    position, place = build.transpose(position, others), IndexMap.of(others, len(x.shape))
    is_inside = build.apply(
        "and",
        build.apply("greater_equal", position, 0),
        build.apply("less", position, x.shape[dim]),
    )
    kept = build.gather(old, position, place, dim, x.origin)
    row = build.apply("where", is_inside, build.transpose(new, others), kept, origin=x.origin)
    return nodes.Update((row, position, old), x.shape, x.dtype, x.origin, place, dim, "replace")


def _updated(roots: Sequence[Node]) -> list[Node]:
    order = ordered(roots)
    if not any(isinstance(node, nodes.Scatter) for node in order):
        return list(roots)
    uses, replacements = use_counts(roots), dict[Node, Node]()
    for node in order:
        if not isinstance(node, nodes.Map) or node.function not in ("add", "subtract"):
            continue
        for old, change in (node.args, node.args[::-1])[: 1 + (node.function == "add")]:
            is_held = isinstance(old, nodes.State | nodes.Parameter)
            if is_held and (scatter := _as_scatter(change, uses)) is not None:
                values, indices = scatter.args
                if node.function == "subtract":
                    values = build.apply("negative", values, origin=node.origin)
                replacements[node] = replace(scatter, args=(values, indices, old))
            elif not is_held and uses[change] == 1 and (dense := _one_hot(change)):
                replacements[change] = dense
    return substituted(roots, replacements)


def _one_hot(x: Node) -> Node | None:
    if not isinstance(x, nodes.Scatter) or len(x.args[0].shape) != len(x.shape) - 1:
        return None
    others = [k for k in range(len(x.shape)) if k != x.dim]
    if not x.index.is_permutation(x.args[0].shape, (*x.shape[: x.dim], 1, *x.shape[x.dim + 1 :])):
        return None
    dims = [x.index.dims.index(k) if k in others else None for k in range(len(x.shape))]
    values, indices = (build.broadcast(arg, x.shape, dims) for arg in x.args)
    if indices.dtype.itemsize < 4 or not surely(x.shape[x.dim] < 2**31):
        return None
    is_hit = build.apply(
        "equal", build.iota(x.shape, x.dim, indices.dtype), indices, origin=x.origin
    )
    return build.apply("where", is_hit, values, 0, origin=x.origin)


def _as_scatter(x: Node, uses: Counter[Node]) -> nodes.Scatter | None:
    """`x`, if it is a multiple of a scatter of few values that nothing else needs."""
    scalings = []
    while uses[x] == 1 and isinstance(x, nodes.Map) and x.function in ("multiply", "divide"):
        operands = x.args if x.function == "divide" else sorted(x.args, key=_is_a_number)
        if not _is_a_number(operands[1]):
            return None
        scalings.append((x, operands[1]))
        x = operands[0]
    if uses[x] != 1 or not isinstance(x, nodes.Scatter) or typical(2 * x.args[0].size - x.size) > 0:
        return None
    values, indices = x.args
    for scaling, number in reversed(scalings):
        factor = build.broadcast(number, values.shape, [None] * len(values.shape))
        values = build.apply(scaling.function, values, factor, origin=scaling.origin)
    return replace(x, args=(values, indices))


def _is_a_number(x: Node) -> bool:
    return not build.varying_dims(x)
