"""Find the scores that belong together, and the loops that can compute their reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import followed
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Node
from axgraph.ir.program import numbered_effects
from axgraph.ir.remarks import decline
from axgraph.ir.symbolic import are_numbers, highest_value, typical, typical_product
from axgraph.passes.matching import EXPANSION, is_expanding

_DEEPEST_CHEAP = 256  # terms of a product that is as quick to compute again as to store and load
_FEWEST_ROWS = 64  # in a block, to fill microkernels
_ROWS = 128  # to pay for reading the other factor, and for adding to the sums over rows
_DEEP_ROWS = 256  # the same, where those come from memory
_FEWEST_BLOCKS = 4  # with fewer, little memory is saved
_CACHES_IN_HUGE = 32  # a tensor so large is worth some time to be rid of
_LONG_ROWS = 16  # times the product's depth. Shorter rows grow only as a layer's width does


class Piece(NamedTuple):
    """A node, and the dimensions of what it walks that are the rows and the columns, if any."""

    node: Node
    row: int | None
    column: int | None


@dataclass(eq=False)
class Scores:
    """Nodes of one size, of which the first is a product and the others follow element by element.

    Attributes:
        members: For each of those nodes, its dimensions as the first one numbers them.
        reductions: The nodes that reduce members, with that numbering for what they walk.
        obstacle: If not empty, why the members must be stored whole.
        row: The dimension that is cut into blocks, each of `block_rows` positions.
        column: The dimension along which a mask may let work be skipped.
        most_loops: How many loops may compute the blocks before storing them is cheaper.
    """

    members: dict[Node, tuple[int, ...]]
    reductions: dict[Node, tuple[int | None, ...]] = field(default_factory=dict)
    obstacle: str = ""
    row: int = 0
    column: int = 0
    block_rows: int = 0
    most_loops: int = 0

    @property
    def matmul(self) -> Node:
        return next(iter(self.members))

    @property
    def shape(self) -> Shape:
        return self.matmul.shape

    def piece(self, node: Node) -> Piece:
        names = self.reductions[node] if node in self.reductions else self.members[node]
        column = names.index(self.column) if self.column in names else None
        return Piece(node, names.index(self.row), column)

    def decline(self, kind: str, reason: str) -> None:
        decline(kind, reason, [*self.members, *self.reductions])


def kept_dim(node: Node, walked: int | None) -> int | None:
    """The node's own dimension for one of those that it walks."""
    if walked is None or not isinstance(node, nodes.Reduce | nodes.Contract):
        return walked
    return None if walked in node.dims else walked - sum(dim < walked for dim in node.dims)


def operands(node: Node) -> list[Node]:
    """Each as a view of the shape that the node walks."""
    if isinstance(node, nodes.Gather):
        return [build.view(node.args[0], node.shape, node.index), node.args[1]]
    return list(node.args)


def find_scores(order: Sequence[Node], roots: Sequence[Node], cache_bytes: int) -> list[Scores]:
    """Those that are worth computing in blocks, and that can be.

    The largest go first, since a smaller product, such as a projection, is often a factor of them.
    """
    by_size: dict[int, set[Node]] = {}
    for node in order:
        if is_expanding(node) and typical(node.nbytes) >= cache_bytes:
            by_size.setdefault(node.size, set()).add(node)
        elif is_expanding(node) and highest_value(node.nbytes) >= _CACHES_IN_HUGE * cache_bytes:
            sides = [{x.shape[k] for k in build.varying_dims(x)} for x in node.args]
            if all(not are_numbers(lengths) for lengths in sides):
                reason = "with so many fed axes, one plan serves their short and their long lengths"
                decline("tiling", f"a large product's values are stored whole: {reason}", [node])
    found: list[Scores] = []
    taken: set[Node] = set()
    for size in sorted(by_size, key=typical, reverse=True):
        for scores in _grown(order, roots, by_size[size] - taken):
            if not taken.isdisjoint([*scores.members, *scores.reductions]):
                scores.obstacle = "other scores are computed from them"
            if _choose_blocks(scores, cache_bytes):
                found.append(scores)
                taken.update(scores.members, scores.reductions)
    return found


def _grown(order: Sequence[Node], roots: Sequence[Node], matmuls: set[Node]) -> list[Scores]:
    scores_of: dict[Node, Scores] = {}
    for node in order if matmuls else ():
        if isinstance(node, nodes.View):
            continue
        if any(build.unview(x)[0] in scores_of for x in node.args):
            _extend(node, scores_of)
        if node in matmuls:
            scores_of[node] = Scores({node: tuple(range(len(node.shape)))})
    for root in roots:
        if scores := scores_of.get(build.unview(root)[0]):
            scores.obstacle = "they are a result, or a loop keeps them"
    return list(dict.fromkeys(scores_of.values()))


def _extend(node: Node, scores_of: dict[Node, Scores]) -> None:
    """Enter a node that has members among its operands."""
    names: tuple[int | None, ...] = ()
    scores = None
    for x in operands(node):
        base, index = build.unview(x)
        if base not in scores_of:
            continue
        theirs = scores_of[base]
        dims = [followed(index, x.shape, base.shape, k) for k in range(len(x.shape))]
        own = tuple(None if dim is None else theirs.members[base][dim] for dim in dims)
        missing = len(base.shape) - len(dims) + dims.count(None)
        if isinstance(node, nodes.Map):
            fits = not missing and None not in dims
        elif isinstance(node, nodes.Gather):
            fits = missing == 1 and node.args[0] is base and x is not node.args[1]
        else:
            fits = not missing and isinstance(node, nodes.Reduce | nodes.Contract)
        if scores is None:
            scores, names = theirs, own
        elif fits and theirs is not scores and isinstance(node, nodes.Map) and None not in names:
            _absorb(scores, theirs, dict(zip(own, names, strict=True)), scores_of)
        elif theirs is not scores or own != names:
            fits = False
        if not fits:
            scores.obstacle = theirs.obstacle = (
                "they are sliced, joined, transposed against themselves, or handed to a loop"
            )
    if scores is None:
        return
    if not isinstance(node, nodes.Map):
        scores.reductions[node] = names
    elif None not in names and len(names) == len(scores.shape):
        scores.members[node], scores_of[node] = names, scores  # type: ignore[assignment]


def _absorb(scores: Scores, other: Scores, renamed: dict, scores_of: dict[Node, Scores]) -> None:
    for node, own in other.members.items():
        scores.members[node], scores_of[node] = tuple(map(renamed.__getitem__, own)), scores
    for node, walked in other.reductions.items():
        scores.reductions[node] = tuple(map(renamed.get, walked))
    scores.obstacle = scores.obstacle or other.obstacle


def _choose_blocks(scores: Scores, cache_bytes: int) -> bool:
    """Choose the rows, the columns and the size of a block, if any are worth having."""
    first, shape = scores.matmul, [typical(n) for n in scores.shape]
    matmuls = [x for x in scores.members if isinstance(x, nodes.Contract)]
    depth = max(typical_product(x.args[0].shape[len(shape) :]) for x in matmuls)
    is_huge = typical(first.nbytes) >= _CACHES_IN_HUGE * cache_bytes
    is_cheap = depth <= _DEEPEST_CHEAP
    # The tiles of a band serve as well where the matrices are small, or weights are a factor.
    is_batched = not any(isinstance(build.unview(x)[0], nodes.State) for x in first.args)
    if not (is_huge or (is_cheap and is_batched)):
        return False
    in_x, in_y = (set(build.varying_dims(x)) & set(range(len(shape))) for x in first.args)
    shorter_side = min(typical_product(shape[k] for k in x) for x in (in_x - in_y, in_y - in_x))
    if any(EXPANSION * typical(x.size) > typical(first.size) for x in scores.reductions):
        scores.obstacle = scores.obstacle or "what is computed from them is nearly as large"
    options = [
        (sum(_sums(scores, x, row) for x in scores.reductions), -shape[row], row, ours, theirs)
        for ours, theirs in ((in_x - in_y, in_y - in_x), (in_y - in_x, in_x - in_y))
        for row in ours
        if all(_allows(scores, x, row) for x in scores.reductions)
    ]
    if scores.obstacle or not options:
        reason = scores.obstacle or "maxima are taken along both their rows and their columns"
        if shorter_side >= EXPANSION * depth:  # otherwise they are no larger than a hidden layer
            scores.decline("tiling", f"a large product's values are stored whole: {reason}")
        return False
    *_, scores.row, ours, theirs = min(options, key=lambda option: option[:3])
    scores.column = max(sorted(theirs), key=shape.__getitem__)
    has_long_rows = typical_product(shape[k] for k in theirs) >= _LONG_ROWS * depth
    scores.most_loops = 1 + is_cheap + (is_huge and (is_cheap or has_long_rows)) * (1 + is_cheap)
    beside = typical_product(shape[k] for k in ours if k != scores.row)
    rows = min(shape[scores.row] * beside // _FEWEST_BLOCKS, _ROWS) if is_cheap else _DEEP_ROWS
    rows = max(1 << rows.bit_length() >> 1, _FEWEST_ROWS)
    scores.block_rows = max(1 << (-(-rows // beside) - 1).bit_length(), 2)
    return shape[scores.row] >= _FEWEST_BLOCKS * scores.block_rows


def _sums(scores: Scores, node: Node, row: int) -> bool:
    return kept_dim(node, scores.reductions[node].index(row)) is None


def _allows(scores: Scores, node: Node, row: int) -> bool:
    """Whether blocks along `row` can compute this reduction. A sum over rows adds up from them."""
    if row not in scores.reductions[node]:
        return False
    is_sum = not isinstance(node, nodes.Reduce) or node.function == "add"
    return is_sum or not _sums(scores, node, row)


class BlockLoop(NamedTuple):
    """The `reductions` that one loop computes, once `level` loops have run one after another."""

    scores: Scores
    level: int
    reductions: list[Node]


def find_loops(
    order: Sequence[Node], all_scores: Sequence[Scores]
) -> tuple[list[BlockLoop], dict[Node, int]]:
    """Also, for each node, how many loops must have run in a row before it is there whole."""
    scores_of = {x: each for each in all_scores for x in (*each.members, *each.reductions)}
    levels: dict[Node, int] = {}
    local: dict[Node, tuple[Scores, int, int]] = {}  # its rows, and the first loop to have them
    loops: dict[Scores, dict[int, list[Node]]] = {scores: {} for scores in all_scores}

    def first_loop(node: Node, scores: Scores, row: int | None) -> int:
        found = 0
        for x in operands(node):
            base, index = build.unview(x)
            own = local.get(base)
            is_local = own and own[:2] == (scores, followed(index, x.shape, base.shape, row))
            found = max(found, own[2] if own and is_local else levels[base])
        return found

    # A side effect waits for the one before it, as for an operand.
    earlier = {second: [first] for first, second in pairwise(numbered_effects(order))}
    for node in order:
        levels[node] = max((levels[x] for x in (*node.args, *earlier.get(node, ()))), default=0)
        if isinstance(node, nodes.Input) and node.is_late:
            levels[node] = len(order)  # no loop of the first entry may wait for it
        elif scores := scores_of.get(node):
            row = scores.piece(node).row
            level = first_loop(node, scores, row)
            if (own := kept_dim(node, row)) is not None:
                local[node] = scores, own, level
            if node in scores.reductions:
                levels[node] = level + 1
                loops[scores].setdefault(level, []).append(node)
        elif isinstance(node, nodes.Map):
            for x in node.args:
                if x in local:
                    scores, row, _ = local[x]
                    local[node] = scores, row, first_loop(node, scores, row)
    found: list[BlockLoop] = []
    for scores, by_level in loops.items():
        if len(by_level) <= scores.most_loops:
            found += (BlockLoop(scores, *pair) for pair in by_level.items())
        else:
            reason = f"they would have to be computed {len(by_level)} times"
            scores.decline("tiling", f"a large product's values are stored whole: {reason}")
    return found, levels
