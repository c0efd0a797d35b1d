"""Rewrite a program so that each node is row-major in the order chosen for it.

Afterwards two nodes that the user merely transposed have equal shapes and no view between them,
which is what lets them fuse. Dimensions of length 1 are gone. Inputs and results keep their shapes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.program import Layouts, Program, in_effect_order
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import from_base
from axgraph.plan.ranking import Ranking
from axgraph.target import Target

Order = Sequence[int]

_WORTH_A_COPY = 16  # times that each element is read


def lay_out(program: Program, target: Target) -> Program:
    """The new program's `layouts` also have the slots that it is the first to use."""
    layouts = dict(program.layouts)
    ranking = Ranking(program, layouts)
    scope = _Scope(ranking, layouts, {})
    scope.convert(program.roots)
    writes = {}
    for slot, value in program.writes.items():
        order = layouts.setdefault(slot, ranking.order(value))
        writes[slot] = scope.arranged(value, order)
    results = tuple(scope.value(result) for result in program.results)
    return Program(program.inputs, results, writes, tuple(map(scope.value, program.fault)), layouts)


def _restoring(shape: Shape, order: Order) -> IndexMap:
    """The map from a tensor of `shape` to its copy whose dimensions are those in `order`."""
    places = {dim: k for k, dim in enumerate(order)}
    return IndexMap.of((places.get(dim) for dim in range(len(shape))), len(order))


def _reordered(index: IndexMap, domain: Order, base_shape: Shape, base: Order) -> IndexMap:
    """`index` between copies of its domain and its base that have these orders."""
    return IndexMap.of(domain, len(index.dims)).then(index).then(_restoring(base_shape, base))


def _copied(x: Node, order: Order) -> Node:
    """`x`, as a view of a copy that lies in `order`."""
    moved = build.transpose(x, order)
    copy = build.assemble([moved], [IndexMap.identity(len(order))], moved.shape)
    return build.view(copy, x.shape, _restoring(x.shape, order))


class _Scope:
    """Converts the nodes of the program, or of one scan's body."""

    def __init__(self, ranking: Ranking, layouts: Layouts, logical: dict[Node, Node]) -> None:
        self._ranking = ranking
        self._layouts = layouts
        self.logical = logical  # the value of each old node but a view, as a view of a new node
        self._new: dict[Node, tuple[Node, Order]] = {}  # and that new node, with its order
        self._copies: dict[Node, Node] = {}
        self._scans: dict[Node, list[tuple[Node, Order]]] = {}

    def value(self, node: Node) -> Node:
        base, index = build.unview(node)
        if base is node:
            return self.logical[node]
        is_reused = typical(node.size) >= _WORTH_A_COPY * typical(base.size)
        whole = self._for_heavy_work(base) if is_reused else self.logical[base]
        return build.view(whole, node.shape, index, node.origin)

    def _for_heavy_work(self, node: Node) -> Node:
        """Its value, from a copy if it lies awkwardly."""
        order = self._ranking.working_order(node) if node in self._new else None
        if order is None or order == self._new[node][1]:
            return self.logical[node]
        if node not in self._copies:
            self._copies[node] = _copied(self.logical[node], order)
        return self._copies[node]

    def arranged(self, node: Node, order: Order) -> Node:
        new, own = self._new.get(node, (node, None))
        return new if own == order else build.transpose(self.value(node), order)

    def convert(self, roots: Sequence[Node]) -> None:
        for node in in_effect_order(roots):
            if node in self.logical or isinstance(node, nodes.View):
                continue
            if isinstance(node, nodes.Scan):
                self._scans[node] = self._scan(node)
            elif isinstance(node, nodes.Input | nodes.Iota):
                self.logical[node] = node
            else:
                if isinstance(node, nodes.Contract):
                    self._copy_windowed_feeds(node)
                new, order = self._new[node] = self._stored(node)
                self.logical[node] = build.view(new, node.shape, _restoring(node.shape, order))
                if isinstance(node, nodes.Assemble):
                    self._read_feeds_from(node)

    def _is_misplaced_feed(self, node: Node) -> bool:
        """Whether `node` is a feed, not yet copied, whose order is not the one chosen for it."""
        if not isinstance(node, nodes.Input) or self.logical[node] is not node:
            return False
        order = self._ranking.order(node)
        return list(order) != sorted(order)

    def _copy_windowed_feeds(self, matmul: Node) -> None:
        """A convolution reads each element many times, so rearranging it first costs little."""
        for operand in matmul.args:
            feed = build.unview(operand)[0]
            if build.slides(operand) and self._is_misplaced_feed(feed):
                self.logical[feed] = _copied(feed, self._ranking.order(feed))

    def _read_feeds_from(self, whole: nodes.Assemble) -> None:
        """Once padding or joining has rearranged a feed, later uses read that copy."""
        for part, place in zip(whole.args, whole.places, strict=True):
            feed = build.unview(part)[0]
            if self._is_misplaced_feed(feed) and (back := from_base(part)):
                self.logical[feed] = build.view(self.logical[whole], feed.shape, back.then(place))

    def _stored(self, node: Node) -> tuple[Node, Order]:
        if isinstance(node, nodes.ScanResult):
            return self._scans[node.args[0]][node.position]
        if isinstance(node, nodes.CallResult) and node.call.is_strided:
            part, order = node.with_args([self.value(node.call)]), self._ranking.order(node)
            shape = [node.shape[k] for k in order]
            return build.assemble([part], [_restoring(node.shape, order)], shape), order
        if isinstance(node, nodes.Collective | nodes.Call | nodes.CallResult):  # others expect this
            return node.with_args(list(map(self.value, node.args))), range(len(node.shape))
        if isinstance(node, nodes.Barrier):
            x, *after = node.args
            space = self._space(x)
            return build.barrier(self.arranged(x, space), list(map(self.value, after))), space
        if isinstance(node, nodes.Reduce):
            return self._reduce(node)
        order = self._ranking.order(node)
        if isinstance(node, nodes.State):
            order = self._layouts.setdefault(node.slot, order)
        elif isinstance(node, nodes.Contract):
            order = self._ranking.working_order(node) or order
        return self._in_order(node, order), order

    def _in_order(self, node: Node, order: Order) -> Node:
        shape, args, origin = tuple(node.shape[k] for k in order), node.args, node.origin
        match node:
            case nodes.State():
                return replace(node, shape=shape)
            case nodes.Constant(value=value):
                ones = [k for k in range(value.ndim) if k not in order]
                value = np.array(value.transpose([*order, *ones]), order="C", copy=None)
                return build.constant(value.reshape(shape), origin=origin)
            case nodes.Map():
                args = tuple([self.arranged(x, order) for x in args])
                return nodes.Map(args, shape, node.dtype, origin, *node.attributes())
            case nodes.Prefix(dim=dim):
                x = self.arranged(args[0], order)
                return replace(node, shape=shape, args=(x,), dim=order.index(dim))
            case nodes.Contract(dims=dims):
                kept = [k for k in range(len(args[0].shape)) if k not in dims]
                space = [kept[k] for k in order] + [k for k in dims if args[0].shape[k] != 1]
                x, y = (self.arranged(arg, space) for arg in args)
                return build.contract_like(node, x, y, range(len(order), len(space)))
            case nodes.Assemble(places=places, fill=fill):
                spaces = [self._space(part) for part in args]
                parts = [self.arranged(x, space) for x, space in zip(args, spaces, strict=True)]
                moved = [
                    _reordered(place, space, node.shape, order)
                    for place, space in zip(places, spaces, strict=True)
                ]
                return build.assemble(parts, moved, shape, fill, origin)
            case nodes.Gather(index=index, dim=dim):
                index = IndexMap.of(order, len(node.shape)).then(index)
                table, indices = self.value(args[0]), self.arranged(args[1], order)
                base, within = build.unview(table)
                if table.shape[dim] != 1 and within.is_permutation(table.shape, base.shape):
                    # Later rewrites know a table as a node, and not behind a transposing view.
                    table, index, dim = base, index.then(within), cast(int, within.dims[dim])
                return build.gather(table, indices, index, dim, origin)
            case nodes.Fold(index=index) | nodes.Scatter(index=index, function="add"):
                walked = self._space(args[0])
                values = self.arranged(args[0], walked)
                index = _reordered(index, walked, node.shape, order)
                if isinstance(node, nodes.Fold) or node.dim not in order:
                    return nodes.Fold((values,), shape, node.dtype, origin, index)
                indices = self.arranged(args[1], walked)
                return build.scatter(values, indices, shape, index, order.index(node.dim), origin)
            case nodes.Scatter(index=index):
                walked = self._space(args[0])
                values, indices = (self.arranged(x, walked) for x in args[:2])
                args = values, indices, self.arranged(args[2], order)
                index = _reordered(index, walked, node.shape, order)
                return replace(node, shape=shape, args=args, index=index, dim=order.index(node.dim))
        raise NotImplementedError(f"no layout rule for {node}")

    def _space(self, node: Node) -> Order:
        """The order in which to walk `node`: that of its memory, if it broadcasts nothing."""
        base, index = build.unview(self.value(node))
        strides = index.strides(row_major(base.shape))
        order = self._ranking.order(node)
        if all(strides[k] for k in order):
            return sorted(order, key=lambda k: -abs(typical(strides[k])))
        return order

    def _reduce(self, node: nodes.Reduce) -> tuple[Node, Order]:
        """A reduction keeps its operand's order."""
        space = self._space(node.args[0])
        kept = [k for k in range(len(node.args[0].shape)) if k not in node.dims]
        dims = [k for k, dim in enumerate(space) if dim in node.dims]
        reduced = build.reduce(node.function, self.arranged(node.args[0], space), dims, node.origin)
        return reduced, [kept.index(dim) for dim in space if dim in kept]

    def _scan(self, scan: nodes.Scan) -> list[tuple[Node, Order]]:
        body, first_shared = scan.body, scan.carries + scan.sequences
        inner = _Scope(self._ranking, self._layouts, {})
        parameters, args, orders = [], [], []
        for k, (old, arg) in enumerate(zip(body.parameters, scan.args, strict=True)):
            order = self._ranking.order(old)
            new = build.parameter(tuple(old.shape[dim] for dim in order), old.dtype, old.origin)
            inner.logical[old] = build.view(new, old.shape, _restoring(old.shape, order))
            walked = scan.carries <= k < first_shared
            args.append(self.arranged(arg, _behind_time(order) if walked else order))
            parameters.append(new)
            orders.append(order)
        inner.convert(body.outputs)
        stacked = [tuple(inner._space(y)) for y in body.outputs[scan.carries :]]
        orders = orders[: scan.carries]
        outputs = map(inner.arranged, body.outputs, orders + stacked)
        results = build.scan_like(
            scan,
            nodes.Body(tuple(parameters), tuple(outputs)),
            args[: scan.carries],
            args[scan.carries : first_shared],
            args[first_shared:],
        )
        return list(zip(results, orders + list(map(_behind_time, stacked)), strict=True))


def _behind_time(order: Order) -> tuple[int, ...]:
    return (0, *(dim + 1 for dim in order))
