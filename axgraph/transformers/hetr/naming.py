"""From the names of the axes to split, to the dimensions of a program that carry them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from axgraph.axes import Axis
from axgraph.errors import Location, report
from axgraph.graph import Op
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.program import Program, all_nodes
from axgraph.transformers.hetr.dimensions import Dim, Dimensions, dims_of
from axgraph.transformers.hetr.shards import Shards

Name = str | None
"""The name of an axis to split. None stands for whichever is the batch axis."""


def name_of(parallel: Any, at: Location | None = None) -> Name:
    if isinstance(parallel, Axis):
        return parallel.name
    if parallel is None or isinstance(parallel, str):
        return parallel
    raise ValueError(report(f"parallel must be one axis or its name, not {parallel!r}", at=at))


def positions(op: Op, name: Name) -> list[int]:
    """Where `op` has that axis, or one of its duals."""
    return [k for k, axis in enumerate(op.axes) if _is_named(axis, name)]


def _is_named(axis: Axis, name: Name) -> bool:
    return axis.is_batch if name is None else axis.name == name


class Preferences(NamedTuple):
    """What the split pass goes by. `pinned` must be split as the state's dimensions are.

    `divided` are those of the optimizers' divided state, which only an update is split along.
    """

    naming: Naming
    named: Mapping[Name, set[Dim]]
    pinned: set[Dim]
    divided: set[Dim]

    def wanted(self, node: Node) -> set[Dim]:
        """The dimensions that carry the axis which `node`'s op is to be split by."""
        return self.named.get(self.naming.name_for(node.origin), set())


class Naming:
    """Hears of every op as it is lowered, and remembers what must outlast the passes.

    Passes replace nodes but keep inputs and slots, so names are first carried to those, through
    any renaming on the way.
    """

    def __init__(self, default: Name) -> None:
        self._default = default
        self._seeds: dict[Name, list[Dim]] = defaultdict(list)

    def name_for(self, op: Op | None) -> Name:
        if op is None or op.metadata.get("parallel") is None:
            return self._default
        return name_of(op.metadata["parallel"], op.location)

    def note(self, op: Op, node: Node) -> None:
        name = self.name_for(op)
        if found := positions(op, name):
            dims = dims_of(node)
            self._seeds[name] += filter(None, (dims[k] for k in found))

    def settle(self, lowered: Program) -> None:
        """Called once, with the program whose ops were noted."""
        dimensions = Dimensions(lowered)
        for name, seeds in self._seeds.items():
            self._seeds[name] = [
                d for d in dimensions.linked_to(seeds) if not isinstance(d[0], Node)
            ]

    def splits_a_feed(self) -> bool:
        return any(isinstance(x, int) for seeds in self._seeds.values() for x, _ in seeds)

    def state_dims(self, shards: Shards) -> dict[Slot, int]:
        """The dimension to split of each slot that has one: the longest, and then the first."""
        found: dict[Slot, list[tuple[int, int]]] = defaultdict(list)
        for seeds in self._seeds.values():
            for slot, k in seeds:
                if isinstance(slot, Slot) and shards.can_split(slot.shape[k]):
                    found[slot].append((-slot.shape[k], k))
        return {slot: min(options)[1] for slot, options in found.items()}

    def preferences(
        self, program: Program, state_dims: Mapping[Slot, int], divided: Container[Slot]
    ) -> Preferences:
        """For `program`, which is what the passes made of the lowered one."""
        seeds = defaultdict(list, {name: list(dims) for name, dims in self._seeds.items()})
        for node in all_nodes(program.roots):
            name = self.name_for(node.origin)
            seeds[name] += [  # for what no input is linked to, such as random draws
                dim
                for n, dim in zip(node.shape, dims_of(node), strict=True)
                if dim is not None
                and (axis := getattr(n, "axis", None)) is not None
                and _is_named(axis, name)
            ]
        dimensions = Dimensions(program)
        named = {name: dimensions.linked_to(dims) for name, dims in seeds.items()}
        pinned, shared_out = (
            dimensions.elementwise_with(x for x in state_dims.items() if (x[0] in divided) == kind)
            for kind in (False, True)
        )
        return Preferences(self, named, pinned, shared_out)
