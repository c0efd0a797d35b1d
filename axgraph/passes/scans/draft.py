"""A scan taken apart, so that a pass can change it and put it together again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, holds, substituted
from axgraph.passes.matching import is_long_attention
from axgraph.target import Target


class Draft:
    """`starts`, `sequences` and `shared` give each of the step's parameters its outer value."""

    def __init__(self, scan: nodes.Scan) -> None:
        self.scan = scan
        pairs = list(zip(scan.body.parameters, scan.args, strict=True))
        first_shared = scan.carries + scan.sequences
        self.starts: dict[Node, Node] = dict(pairs[: scan.carries])
        self.sequences: dict[Node, Node] = dict(pairs[scan.carries : first_shared])
        self.shared: dict[Node, Node] = dict(pairs[first_shared:])
        self.updates: dict[Node, Node] = dict(zip(self.starts, scan.body.outputs, strict=False))
        self.stacked: list[Node] = list(scan.body.outputs[scan.carries :])

    @property
    def outputs(self) -> list[Node]:
        return [*self.updates.values(), *self.stacked]

    @outputs.setter
    def outputs(self, outputs: list[Node]) -> None:
        self.updates = dict(zip(self.updates, outputs, strict=False))
        self.stacked = outputs[len(self.updates) :]

    def substitute(self, replacements: Mapping[Node, Node]) -> None:
        self.outputs = list(substituted(self.outputs, replacements))

    def depending_on(self, parameters: Sequence[Node]) -> set[Node]:
        """The step's nodes that any of `parameters` affects, and those parameters."""
        affected = set(parameters)
        for node in ordered(self.outputs):
            if not affected.isdisjoint(node.args):
                affected.add(node)
        return affected

    def finish(self) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """Each carry's last value and each stacked node's stack. Unused operands are dropped."""
        stacked = list(dict.fromkeys(self.stacked))
        outputs = (*self.updates.values(), *stacked)
        used = set(ordered(outputs))
        sequences, shared = (
            {parameter: value for parameter, value in group.items() if parameter in used}
            for group in (self.sequences, self.shared)
        )
        parameters: Any = (*self.updates, *sequences, *shared)
        results = build.scan_like(
            self.scan,
            nodes.Body(parameters, outputs),
            [self.starts[carry] for carry in self.updates],
            list(sequences.values()),
            list(shared.values()),
        )
        last = dict(zip(self.updates, results, strict=False))
        return last, dict(zip(stacked, results[len(last) :], strict=True))


Finished = dict[Node, tuple[Draft, dict[Node, Node], dict[Node, Node]]]
"""For each of some scans: its draft, and what `finish` gave."""


def results_of(order: Sequence[Node], finished: Finished) -> dict[Node, Node]:
    """What replaces those scans' results among the `ordered` nodes."""
    results: dict[Node, Node] = {}
    for node in order:
        if isinstance(node, nodes.ScanResult) and node.scan in finished:
            (draft, last, stacks), k = finished[node.scan], node.position - node.scan.carries
            new = [*last.values()][node.position] if k < 0 else stacks[draft.stacked[k]]
            results[node] = replace(new, origin=node.origin)
    return results


def holds_attention(scan: nodes.Scan, target: Target) -> bool:
    return any(is_long_attention(x, target) for x in ordered(scan.body.outputs))


def rewrite_scans(
    program: Program, transform: Callable[[Draft], Sequence[Node]], target: Target | None = None
) -> Program:
    """`transform` gives the values that replace a scan's results. Inner scans go first.

    It sees no loop that is open, or that recomputes: work for all their steps would defeat them.
    Given a `target`, the same goes for those with long attention, which is to be tiled.
    """
    replacements: dict[Node, Sequence[Node]] = {}

    def rule(node: Node) -> Node | None:
        if isinstance(node, nodes.Scan):
            recomputes = any(isinstance(x, nodes.Barrier) for x in ordered(node.body.outputs))
            if not (node.is_open or recomputes or (target and holds_attention(node, target))):
                replacements[node] = transform(Draft(node))
        elif isinstance(node, nodes.ScanResult) and node.args[0] in replacements:
            return replacements[node.args[0]][node.position]
        return None

    return program.rewritten(rule) if holds(program.roots, nodes.Scan) else program
