"""Find the wide nodes that belong together, and the loops that can compute what they end in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.program import numbered_effects
from axgraph.ir.symbolic import typical, typical_product

_EXPANSION = 4  # times the size of what a wide node is made from, and of what it ends in
_DEEPEST_CHEAP = 256  # terms of a product that is as quick to compute again as to store and load
_FEWEST_ROWS = 64  # in a strip, to fill microkernels
_ROWS = 128  # to pay for reading the other factor, and for adding to the sums over rows
_DEEP_ROWS = 256  # the same, where those come from memory
_FEWEST_STRIPS = 4
_CACHES_IN_HUGE = 32  # a tensor so large is worth some time to be rid of


class Piece(NamedTuple):
    """A node, and the dimensions of what it walks that are the rows and the columns, if any."""

    node: Node
    row: int | None
    column: int | None


@dataclass(eq=False)
class Region:
    """`wide` gives each node's dimensions as the first one numbers them.

    `exits` has the nodes that reduce wide ones, with that numbering for what they walk.
    """

    wide: dict[Node, tuple[int, ...]]
    exits: dict[Node, tuple[int | None, ...]] = field(default_factory=dict)
    is_stored: bool = False  # something needs a wide node whole
    row: int = 0
    column: int = 0
    strip: int = 0  # positions along `row`
    most_loops: int = 0

    @property
    def shape(self) -> Shape:
        return next(iter(self.wide)).shape

    def piece(self, node: Node) -> Piece:
        names = self.exits[node] if node in self.exits else self.wide[node]
        column = names.index(self.column) if self.column in names else None
        return Piece(node, names.index(self.row), column)


def kept_dim(node: Node, walked: int | None) -> int | None:
    """The node's own dimension for one of those that it walks."""
    if walked is None or not isinstance(node, nodes.Reduce | nodes.Contract):
        return walked
    return None if walked in node.dims else walked - sum(dim < walked for dim in node.dims)


def followed(index: IndexMap, shape: Shape, base: Node, dim: int | None) -> int | None:
    """The dimension of `base` that `dim` of the domain runs along, position for position."""
    if dim is None or (moved := index.dims[dim]) is None:
        return None
    is_plain = index.steps[dim] == 1 and index.offsets[moved] == 0 and index.dims.count(moved) == 1
    return moved if is_plain and shape[dim] == base.shape[moved] else None


def operands(node: Node) -> list[Node]:
    """Each as a view of the shape that the node walks."""
    if isinstance(node, nodes.Gather):
        return [build.view(node.args[0], node.shape, node.index), node.args[1]]
    return list(node.args)


def find_regions(order: Sequence[Node], roots: Sequence[Node], cache_bytes: int) -> list[Region]:
    region_of: dict[Node, Region] = {}
    for node in order:
        if isinstance(node, nodes.View):
            continue
        if any(build.unview(x)[0] in region_of for x in node.args):
            _extend(node, region_of)
        elif _expands(node, cache_bytes):
            region_of[node] = Region({node: tuple(range(len(node.shape)))})
    for root in roots:
        if region := region_of.get(build.unview(root)[0]):
            region.is_stored = True
    found = dict.fromkeys(region_of.values())
    return [region for region in found if not region.is_stored and _is_cut(region, cache_bytes)]


def _expands(node: Node, cache_bytes: int) -> bool:
    if not isinstance(node, nodes.Contract) or typical(node.nbytes) < cache_bytes:
        return False
    sizes = [typical(build.unview(x)[0].size) for x in node.args]
    return _EXPANSION * min(sizes) <= typical(node.size) >= max(sizes)


def _extend(node: Node, region_of: dict[Node, Region]) -> None:
    """Enter a node that has wide operands."""
    names: tuple[int | None, ...] = ()
    region = None
    for x in operands(node):
        base, index = build.unview(x)
        if base not in region_of:
            continue
        theirs = region_of[base]
        dims = [followed(index, x.shape, base, k) for k in range(len(x.shape))]
        own = tuple(None if dim is None else theirs.wide[base][dim] for dim in dims)
        missing = len(base.shape) - len(dims) + dims.count(None)
        if isinstance(node, nodes.Map):
            fits = not missing and None not in dims
        elif isinstance(node, nodes.Gather):
            fits = missing == 1 and node.args[0] is base and x is not node.args[1]
        else:
            fits = not missing and isinstance(node, nodes.Reduce | nodes.Contract)
        if region is None:
            region, names = theirs, own
        elif fits and theirs is not region and isinstance(node, nodes.Map) and None not in names:
            _absorb(region, theirs, dict(zip(own, names, strict=True)), region_of)
        elif theirs is not region or own != names:
            fits = False
        if not fits:
            region.is_stored = theirs.is_stored = True
    if region is None:
        return
    if not isinstance(node, nodes.Map):
        region.exits[node] = names
    elif None not in names and len(names) == len(region.shape):
        region.wide[node], region_of[node] = names, region  # type: ignore[assignment]


def _absorb(region: Region, other: Region, renamed: dict, region_of: dict[Node, Region]) -> None:
    region.wide.update((x, tuple(map(renamed.__getitem__, own))) for x, own in other.wide.items())
    region.exits.update((x, tuple(map(renamed.get, own))) for x, own in other.exits.items())
    region.is_stored |= other.is_stored
    region_of.update(dict.fromkeys(other.wide, region))


def _is_cut(region: Region, cache_bytes: int) -> bool:
    """Choose the rows, the columns and the size of a strip, if any are worth having."""
    first, shape = next(iter(region.wide)), [typical(n) for n in region.shape]
    if any(_EXPANSION * typical(x.size) > typical(first.size) for x in region.exits):
        return False
    in_x, in_y = (set(build.varying_dims(x)) & set(range(len(shape))) for x in first.args)
    options = [
        (sum(_sums(region, x, row) for x in region.exits), -shape[row], row, ours, theirs)
        for ours, theirs in ((in_x - in_y, in_y - in_x), (in_y - in_x, in_x - in_y))
        for row in ours
        if all(_allows(region, x, row) for x in region.exits)
    ]
    if not options:
        return False
    *_, region.row, ours, theirs = min(options, key=lambda option: option[:3])
    region.column = max(sorted(theirs), key=shape.__getitem__)
    products = [x for x in region.wide if isinstance(x, nodes.Contract)]
    depth = max(typical_product(x.args[0].shape[len(shape) :]) for x in products)
    is_huge = typical(first.nbytes) >= _CACHES_IN_HUGE * cache_bytes
    is_cheap = depth <= _DEEPEST_CHEAP
    region.most_loops = 1 + is_cheap + is_huge * (1 + is_cheap)

    beside = typical_product(shape[k] for k in ours if k != region.row)
    rows = min(shape[region.row] * beside // _FEWEST_STRIPS, _ROWS) if is_cheap else _DEEP_ROWS
    rows = max(1 << rows.bit_length() >> 1, _FEWEST_ROWS)
    region.strip = max(1 << (-(-rows // beside) - 1).bit_length(), 2)
    # The tiles of a band serve as well where the matrices are small, or weights are a factor.
    is_batched = not any(isinstance(build.unview(x)[0], nodes.State) for x in first.args)
    is_long = shape[region.row] >= _FEWEST_STRIPS * region.strip
    return is_long and (is_huge or (is_cheap and is_batched))


def _sums(region: Region, node: Node, row: int) -> bool:
    return kept_dim(node, region.exits[node].index(row)) is None


def _allows(region: Region, node: Node, row: int) -> bool:
    """Whether strips along `row` can compute this exit. A sum over rows adds up from strips."""
    if row not in region.exits[node]:
        return False
    is_sum = not isinstance(node, nodes.Reduce) or node.function == "add"
    return is_sum or not _sums(region, node, row)


class Phase(NamedTuple):
    """The exits of one region that one loop computes, once `level` loops have run in a row."""

    region: Region
    level: int
    exits: list[Node]


def find_phases(
    order: Sequence[Node], regions: Sequence[Region]
) -> tuple[list[Phase], dict[Node, int]]:
    """Also, for each node, how many loops must have run in a row before it is there whole."""
    region_of = {x: region for region in regions for x in (*region.wide, *region.exits)}
    levels: dict[Node, int] = {}
    local: dict[Node, tuple[Region, int, int]] = {}  # its rows, and the first loop to have them
    phases: dict[Region, dict[int, list[Node]]] = {region: {} for region in regions}

    def first_loop(node: Node, region: Region, row: int | None) -> int:
        found = 0
        for x in operands(node):
            base, index = build.unview(x)
            own = local.get(base)
            is_local = own and own[:2] == (region, followed(index, x.shape, base, row))
            found = max(found, own[2] if own and is_local else levels[base])
        return found

    # A side effect waits for the one before it, as for an operand.
    earlier = {second: [first] for first, second in pairwise(numbered_effects(order))}
    for node in order:
        levels[node] = max((levels[x] for x in (*node.args, *earlier.get(node, ()))), default=0)
        if region := region_of.get(node):
            row = region.piece(node).row
            level = first_loop(node, region, row)
            if (own := kept_dim(node, row)) is not None:
                local[node] = region, own, level
            if node in region.exits:
                levels[node] = level + 1
                phases[region].setdefault(level, []).append(node)
        elif isinstance(node, nodes.Map):
            for x in node.args:
                if x in local:
                    region, row, _ = local[x]
                    local[node] = region, row, first_loop(node, region, row)
    return [
        Phase(region, level, exits)
        for region, by_level in phases.items()
        if len(by_level) <= region.most_loops
        for level, exits in by_level.items()
    ], levels
