"""Layers whose graphs a front end makes, and how an adapter gets into such a graph.

They hold no dense layers. So their products with weight matrices are found in the graph, and an
adapter's term is added to each by rebuilding it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import axgraph as ng
from axgraph.graph import Broadcast, Contract, Map, Read, Rename, Slice, Span, ordered
from axgraph.graph.dtypes import is_float
from axgraph.graph.rebuilding import Rebuilder
from axgraph.nn.layer import Layer
from axgraph.nn.projection import ADAPTERS, LowRank


class Imported(Layer):
    """Its weights exist from the start, and `variables` has them by their names at the source.

    A subclass passes all the ops that a call has made through `with_adapters`.
    """

    _has_own_inputs = False  # whether it comes with placeholders, and has been called on them

    def _matrices(self) -> dict[ng.Op, ng.Axis]:
        """The weights that its calls use in products alone, each with its axis for the inputs.

        That leaves out one which is also an embedding's table, where a merge would change both.
        """
        found: dict[ng.Op, ng.Axis] = {}
        used_otherwise: set[ng.Op] = set()
        for call in self._calls_in_force():
            used = list(call.results)
            for op in call.reached():
                if call.is_input(op) or _is_view(op) or isinstance(op, Read):
                    continue
                if product := _product(op):
                    found.setdefault(product.matrix.weight, product.inputs)
                else:
                    used += op.args
            used_otherwise.update(matrix.weight for matrix in map(_matrix, used) if matrix)
        own = self.variables.values()
        return {w: found[w] for w in own if w in found and w not in used_otherwise}


class _Matrix(NamedTuple):
    """A 2-D variable, seen through `views`. Its axes have become `axes`, in its own order."""

    weight: ng.Op
    views: list[ng.Op]
    axes: list[ng.Axis]


class _Product(NamedTuple):
    """The operand at `side` is `matrix`, and the sum is along its weight's axis `inputs`."""

    matrix: _Matrix
    side: int
    inputs: ng.Axis


def _is_view(op: ng.Op) -> bool:
    """Whether `op` renames, transposes, slices or casts a matrix of floats, and gives one."""
    is_cast = isinstance(op, Map) and op.function == "cast"
    return (is_cast or isinstance(op, Rename | Broadcast | Slice)) and all(
        len(x.axes) == 2 and is_float(x.dtype) for x in (op, *op.args)
    )


def _axis_after(view: ng.Op, axis: ng.Axis) -> ng.Axis:
    is_by_position = isinstance(view, Rename | Slice)
    return view.axes[(view.args[0] if is_by_position else view).axes.index(axis)]


def _matrix(op: ng.Op) -> _Matrix | None:
    views: list[ng.Op] = []
    while _is_view(op):
        views, op = [op, *views], op.args[0]
    weight = op.storage if isinstance(op, Read) else op
    if not weight.is_trainable or len(weight.axes) != 2:
        return None
    axes = list(weight.axes)
    for view in views:
        axes = [_axis_after(view, axis) for axis in axes]
    return _Matrix(weight, views, axes)


def _product(op: ng.Op) -> _Product | None:
    """`op` as the product of one matrix with something else, which has one of its axes."""
    if not isinstance(op, Contract) or len(op.over) != 1:
        return None
    matrices = [(side, found) for side, x in enumerate(op.args) if (found := _matrix(x))]
    if len(matrices) != 1:
        return None
    ((side, matrix),) = matrices
    if len(op.args[1 - side].axes & matrix.axes) != 1:
        return None
    return _Product(matrix, side, matrix.weight.axes[matrix.axes.index(op.over[0])])


def _viewed(factor: ng.Op, axis: ng.Axis, views: Iterable[ng.Op]) -> ng.Op:
    """A factor, with what `views` do to the weight's `axis` done to its own."""
    for view in views:
        new = _axis_after(view, axis)
        if isinstance(view, Slice):
            span = view.spans[view.axes.index(new)]
            factor = Slice(factor, [span if own == axis else Span(own) for own in factor.axes])
        elif new != axis:
            factor = Rename(factor, ng.Axes([new if own == axis else own for own in factor.axes]))
        factor, axis = ng.cast(factor, view.dtype), new
    return factor


def _term(x: ng.Op, product: _Product, adapter: LowRank) -> ng.Op:
    """`(x·A)·B`, or `(x·B)·A` where the weight is used the other way round."""
    rank, (weight, views, _) = adapter.A.axes[0], product.matrix
    factors = (adapter.A, adapter.B) if product.inputs in adapter.A.axes else (adapter.B, adapter.A)
    first, second = (_viewed(f, (f.axes & weight.axes)[0], views) for f in factors)
    return ng.dot(ng.dot(x, first, over=first.axes - rank) * adapter.scale, second, over=rank)


class _Adapting(Rebuilder):
    def _on(self, op: ng.Op, args: list[ng.Op]) -> ng.Op:
        product = _product(op)
        weight = product.matrix.weight if product else None
        adapters = [each[weight] for each in ADAPTERS.get() if weight in each]
        if product is None or not adapters:
            return super()._on(op, args)
        # The product gets a read of its own, so that `merge` can tell it from any other use.
        args[product.side] = read = ng.value_of(product.matrix.weight)
        for view in product.matrix.views:
            args[product.side] = view.rebuilt([args[product.side]], self)
        y = self._rebuilt(op, args)
        for adapter in adapters:
            adapter.reads.append(read)
            y = y + _term(args[1 - product.side], product, adapter)
        return ng.axes_with_order(y, op.axes)


def with_adapters(ops: Sequence[ng.Op], since: int) -> list[ng.Op]:
    """`ops`, as the adapters whose calls are under way change them.

    Only ops with serial numbers from `since` on are rebuilt.
    """
    if not ADAPTERS.get():
        return list(ops)
    reached = ordered(ops, lambda op: op.args if op.serial >= since else ())
    return _Adapting({op: op for op in reached if op.serial < since}).each(ops)
