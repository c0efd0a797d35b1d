"""Move before the loop what does not depend on its state, such as an input's projection."""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, ordered, rebuilt
from axgraph.ir.symbolic import typical
from axgraph.passes.scans.batching import batched, can_batch, repeated
from axgraph.passes.scans.draft import Draft, rewrite_scans

LARGEST_STACK = 1 << 28
"""Bytes. A value that would take more for all steps together is computed step by step."""

_FREE = (nodes.View, nodes.Parameter, nodes.Constant, nodes.Iota, nodes.Scan)


def hoist(program: Program) -> Program:
    return rewrite_scans(program, _hoisted)


def _hoisted(draft: Draft) -> Sequence[Node]:
    order, steps = ordered(draft.outputs), draft.scan.length
    talking = [node for node in order if nodes.has_effects(node)]
    varying = draft.depending_on([*draft.starts, *draft.sequences, *talking])
    unfit = [x for x in order if x in varying and not _fits_a_stack(x, steps)]
    recurrent = draft.depending_on([*draft.starts, *unfit])

    # Elementwise work on the inputs is cheaper fused into the step than stored for every step.
    heavy = [x for x in order if not isinstance(x, (nodes.Map, nodes.Assemble, *_FREE))]
    moved = set(ordered(x for x in (*heavy, *draft.stacked) if x not in recurrent))
    outside: dict[Node, Node] = {**draft.shared, **draft.sequences}

    def for_all_steps(node: Node) -> Node:
        return outside[node] if node in varying else repeated(outside[node], steps)

    for node in order:
        if node not in varying and node not in outside:
            outside[node] = rebuilt(node, [outside[arg] for arg in node.args])
        elif node in moved and node not in outside:
            outside[node] = batched(node, list(map(for_all_steps, node.args)))

    parameters: dict[Node, Node] = {}
    for node, value in outside.items():
        if not isinstance(node, _FREE):
            parameters[node] = build.parameter(node.shape, node.dtype, node.origin)
            (draft.sequences if node in varying else draft.shared)[parameters[node]] = value
    wanted = draft.stacked
    draft.stacked = [output for output in wanted if output not in outside]
    draft.substitute(parameters)
    last, stacks = draft.finish()
    kept = iter(draft.stacked)
    return [
        *last.values(),
        *(for_all_steps(x) if x in outside else stacks[next(kept)] for x in wanted),
    ]


def _fits_a_stack(node: Node, steps: int) -> bool:
    is_free = isinstance(node, nodes.View | nodes.Parameter)
    return can_batch(node) and (is_free or typical(node.nbytes * steps) <= LARGEST_STACK)
