"""Dead code elimination: drop what no result needs.

Elsewhere that happens by itself, since a program is whatever its roots reach. What is left for
this pass are writes that change nothing, and the unused outputs and carries of scans.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir import nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, holds, substituted
from axgraph.passes.scans.draft import Draft


def remove_dead(program: Program) -> Program:
    writes = {
        slot: value
        for slot, value in program.writes.items()
        if not (isinstance(value, nodes.State) and value.slot is slot)
    }
    if len(writes) < len(program.writes):
        program = replace(program, writes=writes)
    return (
        program.with_roots(_pruned(program.roots)) if holds(program.roots, nodes.Scan) else program
    )


def _pruned(roots: Sequence[Node]) -> Sequence[Node]:
    """Later scans go first, because pruning one may leave an earlier one's stack unused."""
    replacements: dict[Node, Node] = {}
    wanted: dict[Node, list[nodes.ScanResult]] = {}
    needed = set(roots)
    for node in reversed(ordered(roots)):
        if node not in needed:
            continue
        if isinstance(node, nodes.ScanResult):
            wanted.setdefault(node.args[0], []).append(node)
        elif isinstance(node, nodes.Scan):
            replacements.update(_pruned_scan(node, wanted[node]))
            node = replacements[wanted[node][0]].args[0]
        needed.update(node.args)
    return substituted(roots, replacements)


def _pruned_scan(scan: nodes.Scan, results: list[nodes.ScanResult]) -> dict[Node, Node]:
    draft = Draft(scan)
    carries, updates = list(draft.updates), draft.updates
    stacked = [result for result in results if result.position >= scan.carries]
    finals = {result: carries[result.position] for result in results if result not in stacked}
    draft.stacked = [scan.body.outputs[result.position] for result in stacked]
    roots = [*draft.stacked, *finals.values(), *carries[: scan.is_open]]
    live = set(ordered(roots, lambda node: (updates[node],) if node in updates else node.args))
    draft.updates = {carry: update for carry, update in updates.items() if carry in live}
    draft.outputs = list(_pruned(draft.outputs))
    last, stacks = draft.finish()
    kept = {result: last[carry] for result, carry in finals.items()}
    kept.update((result, stacks[x]) for result, x in zip(stacked, draft.stacked, strict=True))
    return {old: replace(new, origin=old.origin) for old, new in kept.items()}
