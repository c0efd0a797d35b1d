"""What the planner says each of its steps does, for the verifier to prove or refute."""

from __future__ import annotations

from typing import Any, NamedTuple

from axgraph.ir.nodes import Node, Scan
from axgraph.ir.program import Program
from axgraph.plan.steps import Access, Kernel, Loop, Opaque


class LoopClaim(NamedTuple):
    """Where the carries of `scan` lie, and its stacks, by their positions among its results."""

    scan: Scan
    carries: list[Access]
    stacks: dict[int, Access]


class Claims:
    """What ties a plan to the `program` that it was made from, after layout.

    Attributes:
        outputs: For each output of a kernel, the node that it makes, and where that lies.
        nodes: The node of each step that is no kernel and no loop.
        joins: Where each `Assemble` is built, which takes no step of its own.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.outputs: dict[Kernel, list[tuple[Node, Access]]] = {}
        self.nodes: dict[Opaque, Any] = {}
        self.loops: dict[Loop, LoopClaim] = {}
        self.joins: dict[Node, Access] = {}
