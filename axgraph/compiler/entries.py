"""Cut a program into a forward call and a later backward call, which share a record of residuals.

    forward(x)      → y, residuals
    backward(x, dy, residuals) → dx

The two are rewritten as one program, and cut only once layouts are chosen and attention is tiled.
So the residuals lie in the compiler's own order, and scores are not among them: the backward call
makes those again, from their factors and each row's maximum and sum.
"""

from __future__ import annotations

from dataclasses import replace

from axgraph.ir import nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt
from axgraph.plan.slopes import condensed_values

_MADE_AGAIN = (nodes.Input, nodes.State, nodes.Constant, nodes.Iota, nodes.View)


def cut(program: Program, early_results: int) -> tuple[Program, Program]:
    """The first entry gives so many of the results, and then the residuals.

    It takes the inputs that are not `is_late`, which come first. The second takes all the inputs,
    and then the residuals; it gives the other results, and writes what depends on a late input.
    State must not be written between the two.
    """
    late: set[Node] = set()
    for node in program.order:
        if getattr(node, "is_late", False) or not late.isdisjoint(node.args):
            late.add(node)
    results = program.results[:early_results]
    if not late.isdisjoint(results):
        raise ValueError("a result of the first entry needs an input of the second")
    writes = {slot: x for slot, x in program.writes.items() if x not in late}
    checks_early = late.isdisjoint(program.fault)
    first = replace(
        program,
        inputs=tuple(x for x in program.inputs if not x.is_late),
        results=results,
        writes=writes,
        fault=program.fault * checks_early,
    )
    second = replace(
        program,
        results=program.results[early_results:],
        writes={slot: x for slot, x in program.writes.items() if slot not in writes},
        fault=program.fault * (not checks_early),
    )
    known = set(first.order)
    known.update(way[-1] for way in condensed_values(program.order) if way[0] in known)

    def is_residual(node: Node) -> bool:
        if isinstance(node, nodes.State):
            return node.slot in writes  # the first entry overwrites it
        if isinstance(node, nodes.ScanResult | nodes.CallResult):
            return node.args[0] in known and not getattr(node, "is_tape", False)
        return node in known and not isinstance(node, (*_MADE_AGAIN, nodes.Scan, nodes.Call))

    residuals: list[Node] = []
    new: dict[Node, Node] = {}
    for node in ordered(second.roots, lambda x: () if is_residual(x) else x.args):
        if is_residual(node):
            position = len(program.inputs) + len(residuals)
            new[node] = nodes.Input((), node.shape, node.dtype, node.origin, position)
            residuals.append(node)
        else:
            new[node] = rebuilt(node, [new[x] for x in node.args])
    inputs = (*program.inputs, *(new[x] for x in residuals))
    second = replace(second.with_roots([new[x] for x in second.roots]), inputs=inputs)  # type: ignore[arg-type]
    return replace(first, results=(*results, *residuals)), second
