"""Move before the loop what does not depend on its state, such as an input's projection."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt
from axgraph.ir.remarks import decline
from axgraph.ir.symbolic import typical
from axgraph.passes.scans.batching import batched, can_batch, repeated
from axgraph.passes.scans.budget import Budget, ShortSums
from axgraph.passes.scans.draft import Draft, rewrite_scans
from axgraph.target import Target

_FREE = (nodes.View, nodes.Parameter, nodes.Constant, nodes.Iota, nodes.Scan)


def hoist(program: Program, target: Target) -> Program:
    return rewrite_scans(program, partial(_hoisted, target=target), target)


def _hoisted(draft: Draft, target: Target) -> Sequence[Node]:
    order, steps = ordered(draft.outputs), draft.scan.length
    effects = [node for node in order if nodes.has_effects(node)]
    varying = draft.depending_on([*draft.starts, *draft.sequences, *effects])
    recurrent = draft.depending_on([*draft.starts, *(x for x in varying if not can_batch(x))])
    # Elementwise work on the inputs is cheaper fused into the step than stored for every step.
    heavy = [x for x in order if not isinstance(x, (nodes.Map, nodes.Assemble, *_FREE))]
    moved, budget = set[Node](), Budget(draft, target)
    short = ShortSums(draft.starts, typical(steps))
    for root in (x for x in (*heavy, *draft.stacked) if x not in recurrent):
        new = [x for x in ordered([root], lambda x: () if x in moved else x.args) if x not in moved]
        if any(x in varying and short.is_better_in_loop(x, target) for x in new):
            continue
        if budget.affords(*(x for x in new if x in varying and not isinstance(x, _FREE))):
            moved.update(new)
        elif isinstance(root, nodes.Contract):
            reason = "a product stays in its loop, since its values for all steps are too large"
            decline("hoisting", reason, [root])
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
