"""Decide, for every tensor, the order of its dimensions in memory.

The user's order of axes means nothing, so the order comes from how dimensions are used. Those
that flow into one another form a *class*, and classes are ranked once for the whole program, so
that tensors which meet in a kernel agree. From the outside in: what a scan walks, what batches a
product, plain data, what a window slides over, and the features that weights mix. Within a tier
the feeds' own order holds, and then the order in which classes arise.

    x = feed       [N, C, H, W]                    x [N, H, W, C]    N is data, H and W slide,
    y = conv(x, w) [N, K, H, W]    →               y [N, H, W, K]    and w mixes C and K
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import Classes, Link, alike, links
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Layouts, Program
from axgraph.ir.symbolic import typical


class _Tier(IntEnum):
    SCANNED = 0
    BATCH = 1
    DATA = 2
    SLIDING = 3
    FEATURE = 4


_MANY_CHANNELS = 16  # enough to fill a vector

# Within a tier, classes are ordered by a tie-breaking key: a feed's dimension has (0, feed, dim),
# a computed tensor's (1, node, length), and a class takes the least of its dimensions'.
_FIRST_KEY, _LAST_KEY = (0, -1, 0), (2, 0, 0)


class Ranking:
    """`order(node)` lists a node's dimensions, except those of length 1, from the outside in."""

    def __init__(self, program: Program, layouts: Layouts) -> None:
        self._dims: dict[Node, list[int]] = {}
        self._classes = Classes()
        self._elementwise = Classes()  # finer classes, among tensors of one size
        self._uses: list[tuple[int, _Tier]] = []
        self._keys: list[tuple[int, tuple[int, ...]]] = []
        self._splits: list[tuple[int, int, tuple[int, int]]] = []  # child, parent, place in it
        self._beside: list[tuple[list[int], int, list[int]]] = []  # children, parent, longer dims
        self._spread: list[Link] = []  # from what a map broadcasts, to its base
        self._weights: set[Node] = set()  # what no feed affects
        self._pins: list[tuple[int, int]] = []
        self._looked_up: list[int] = []
        self._gathered: list[int] = []  # the same in other tensors, and in the rows taken
        self._channels: list[int] = []  # of depthwise filters
        self._short_sums: list[tuple[int, int]] = []  # a summed dimension, and a long kept one
        self._layouts = layouts

        order = ordered(program.roots)
        self._visit(order)
        for node in order:
            if isinstance(node, nodes.State) and node.slot in program.writes:
                self._follow(alike(node, program.writes[node.slot]))
        self._ranks = self._rank_classes()
        self._ties = self._break_ties()
        self._pinned = {self._elementwise.find(dim): place for dim, place in self._pins}

    def order(self, node: Node) -> tuple[int, ...]:
        ids = self._dims[node]
        dims = [k for k, n in enumerate(node.shape) if n != 1]
        if len(dims) < 2:
            return tuple(dims)
        fine = {k: self._elementwise.find(ids[k]) for k in dims}
        if all(own in self._pinned for own in fine.values()):
            return tuple(sorted(dims, key=lambda k: self._pinned[fine[k]]))
        return self._free_order(node)

    def _free_order(self, node: Node) -> tuple[int, ...]:
        """The order that it would have if no state's were settled."""
        ids = self._dims[node]
        fine = {k: self._elementwise.find(ids[k]) for k, n in enumerate(node.shape) if n != 1}
        ties = {k: self._ties.get(own, own) for k, own in fine.items()}
        return tuple(sorted(fine, key=lambda k: (self._ranks[self._classes.find(ids[k])], ties[k])))

    def working_order(self, node: Node) -> tuple[int, ...] | None:
        """A better order for heavy work, if a settled one ends in too short a dimension.

        PyTorch's filters, for one, have their taps innermost, where vectors run along channels.
        """
        order = self.order(node)
        if len(order) < 2 or typical(node.shape[order[-1]]) >= _MANY_CHANNELS:
            return None
        free = self._free_order(node)
        return free if typical(node.shape[free[-1]]) > typical(node.shape[order[-1]]) else None

    def _break_ties(self) -> dict[int, int]:
        """Two dimensions of one class, as a mask has, lie as in what they are broadcast to."""
        ties: dict[int, int] = {}
        for domain, base, index, _ in reversed(self._spread):
            for k, dim in enumerate(index.dims):
                if dim is not None:
                    own = self._elementwise.find(self._dims[domain][k])
                    ties.setdefault(
                        self._elementwise.find(self._dims[base][dim]), ties.get(own, own)
                    )
        return ties

    def _visit(self, order: Iterable[Node]) -> None:
        for node in order:
            if node in self._dims:
                continue
            ids = self._add(node)
            if not isinstance(node, nodes.Input) and self._weights.issuperset(node.args):
                self._weights.add(node)
            self._connect(node, ids)
            if isinstance(node, nodes.Input):
                self._keys += [(dim, (0, node.position, k)) for k, dim in enumerate(ids)]
            elif node not in self._weights and not isinstance(node, nodes.View):
                age = len(self._dims)
                lengths = zip(ids, map(typical, node.shape), strict=True)
                self._keys += [(dim, (1, age, n)) for dim, n in lengths]

    def _add(self, node: Node) -> list[int]:
        ids = self._dims[node] = self._classes.added(len(node.shape))
        self._elementwise.added(len(node.shape))
        return ids

    def _connect(self, node: Node, ids: list[int]) -> None:
        match node:
            case nodes.State(slot=slot) if slot in self._layouts:
                self._pins += [(ids[dim], k) for k, dim in enumerate(self._layouts[slot])]
            case nodes.Map():
                views = (x for x in node.args if isinstance(x, nodes.View))
                self._spread += [y for x in views for y in links(x) if _spreads_a_matrix(y)]
            case nodes.Contract():
                self._note_matmul(node)
            case nodes.Reduce():
                self._note_filter(node)
                self._note_short_sum(node)
            case nodes.CallResult(call=call) if call.is_strided:
                for x in call.args:  # a spectrum's axis lies where the signal's did
                    self._classes.unite(ids[-1], self._dims[x][-1])
            case nodes.Call(looped=looped, is_strided=False):
                cores = (dim for arg in node.args for dim in self._dims[arg][len(looped) :])
                self._uses += [(dim, _Tier.FEATURE) for dim in cores]
            case nodes.Gather():
                self._note_lookup(node)
            case nodes.Scan():
                self._enter(node)
            case nodes.ScanResult(position=position, scan=scan) if position >= scan.carries:
                self._uses.append((ids[0], _Tier.SCANNED))
        for link in links(node):
            # One number, spread over a shape, serves all tensors that happen to have that shape.
            if not isinstance(node, nodes.Map) or build.unview(link.base)[0].shape:
                self._follow(link)

    def _follow(self, link: Link) -> None:
        ids, shape, index = self._dims[link.domain], link.domain.shape, link.mapping
        for dim, parent in enumerate(self._dims[link.base]):
            movers = index.movers(dim, shape)
            if len(movers) == 1:
                self._classes.unite(ids[movers[0]], parent)
                if link.elementwise:
                    self._elementwise.unite(ids[movers[0]], parent)
                continue
            self._splits += [
                (ids[k], parent, (-abs(typical(index.steps[k])), -typical(shape[k])))
                for k in movers
            ]
            if index.overlaps(dim, shape):
                self._uses.append((parent, _Tier.SLIDING))
            elif movers:
                whole = typical(link.base.shape[dim])
                longer = [ids[k] for k, n in enumerate(shape) if typical(n) > whole]
                self._beside.append(([ids[k] for k in movers], parent, longer))

    def _note_lookup(self, node: nodes.Gather) -> None:
        """Rows lie together, in the table and in what is taken from it."""
        (table, indices), dim = node.args, node.dim
        row = typical(node.size) // max(typical(build.unview(indices)[0].size), 1)
        if table in self._weights:
            has_rows = any(n != 1 for k, n in enumerate(table.shape) if k != dim)
            self._looked_up += [self._dims[table][dim]] * has_rows
        elif row >= _MANY_CHANNELS:
            self._gathered.append(self._dims[table][dim])
        if row >= _MANY_CHANNELS // 2:
            self._gathered += [self._dims[node][k] for k in build.varying_dims(indices)]

    def _note_matmul(self, node: nodes.Contract) -> None:
        space = self._dims[node.args[0]]
        in_x, in_y = (build.varying_dims(arg) for arg in node.args)
        self._uses += [(space[k], _Tier.BATCH) for k in in_x if k in in_y and k not in node.dims]
        for arg, varying in zip(node.args, (in_x, in_y), strict=True):
            if arg in self._weights:
                self._uses += [(space[k], _Tier.FEATURE) for k in varying]

    def _note_filter(self, node: nodes.Reduce) -> None:
        terms = node.args[0]
        if isinstance(terms, nodes.Map) and any(map(build.slides, terms.args)):
            shared = set.intersection(*(set(build.varying_dims(x)) for x in terms.args))
            wide = (k for k in shared - set(node.dims) if typical(terms.shape[k]) >= _MANY_CHANNELS)
            self._channels += [self._dims[terms][k] for k in wide if len(terms.args) > 1]

    def _note_short_sum(self, node: nodes.Reduce) -> None:
        """Across a vector's lanes, a short sum costs more than making its terms does."""
        lengths, ids = list(map(typical, node.args[0].shape)), self._dims[node.args[0]]
        for short in (k for k in node.dims if 1 < lengths[k] <= 2 * _MANY_CHANNELS):
            self._short_sums += [
                (ids[short], ids[k])
                for k, n in enumerate(lengths)
                if k not in node.dims and n >= max(4 * lengths[short], 4 * _MANY_CHANNELS)
            ]

    def _enter(self, scan: nodes.Scan) -> None:
        for k, (parameter, arg) in enumerate(zip(scan.body.parameters, scan.args, strict=True)):
            if parameter not in self._dims:
                self._add(parameter)
            if scan.carries <= k < scan.carries + scan.sequences:
                self._uses.append((self._dims[arg][0], _Tier.SCANNED))
            if k >= scan.carries and arg in self._weights:
                self._weights.add(parameter)
        self._visit(ordered(scan.body.outputs))

    def _rank_classes(self) -> dict[int, tuple[int, tuple[int, ...]]]:
        find = self._classes.find
        roots = {find(dim) for dim in range(len(self._classes))}
        uses: dict[int, set[_Tier]] = {root: set() for root in roots}
        keys: dict[int, tuple[int, ...]] = dict.fromkeys(roots, _LAST_KEY)
        for dim, tier in self._uses:
            uses[find(dim)].add(tier)
        for dim in self._looked_up:  # a table's rows lie together
            uses[find(dim)] = uses[find(dim)] or {_Tier.BATCH}
        for dim in self._channels:  # they fill a vector as well as the windows' rows do
            uses[find(dim)] = uses[find(dim)] or {_Tier.SLIDING}
        for dim, key in self._keys:
            keys[find(dim)] = min(keys[find(dim)], key)
        # With grouped-query attention the axis of heads is split in two, of which one batches a
        # product. The unsplit axis must rank as a batch too, or the projection that makes it would
        # store heads innermost, where the product needs each head's features to be contiguous.
        for children, parent, longer in self._beside:
            if any(_Tier.SCANNED in uses[find(child)] for child in children):  # a loop's blocks
                uses[find(parent)].add(_Tier.BATCH)
            is_batch = any(_Tier.BATCH in uses[find(child)] for child in children)
            is_data = any(keys[find(child)][0] == 0 for child in children)  # as merged tokens are
            has_weights = any(uses[find(dim)] == {_Tier.FEATURE} for dim in longer)
            if is_batch and has_weights and not is_data:
                is_mixed = any(uses[find(child)] == {_Tier.FEATURE} for child in children)
                uses[find(parent)].update([_Tier.BATCH] * (not is_mixed))
        # The items of a dimension stay where it was, the one with the largest step outermost.
        for child, parent, place in self._splits:
            child, parent = find(child), find(parent)
            uses[child] |= uses[parent]
            keys[child] = min(keys[child], (*keys[parent][:3], *place))
        for dim in (*self._looked_up, *self._gathered):
            if uses[find(dim)] == {_Tier.FEATURE}:
                keys[find(dim)] = _FIRST_KEY
        for short, long in (map(find, pair) for pair in self._short_sums):
            if uses[short] == uses[long] == {_Tier.FEATURE} and keys[long] != _FIRST_KEY:
                keys[short] = min(keys[short], (*keys[long][:2], -1))
        return {root: (min(uses[root], default=_Tier.DATA), keys[root]) for root in roots}


def _spreads_a_matrix(link: Link) -> bool:
    is_matrix = sum(n != 1 for n in link.base.shape) > 1
    return is_matrix and not link.elementwise and isinstance(link.base, nodes.Map | nodes.Constant)
