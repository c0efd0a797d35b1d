"""Operators whose positions come from a tensor. An index outside its dimension fails the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.positional import dims, indexing
from axgraph.frontends.positional.indexing import flat_index, from_front
from axgraph.frontends.positional.tensors import (
    apart,
    common_shape,
    elementwise,
    expanded,
    fitted,
    moved,
    new_axes,
    on,
    place,
    reshaped,
    shape_of,
    size_of,
)
from axgraph.frontends.torch.operators.operands import Scalar, along, computing, tensor
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.frontends.torch.operators.scattering import combined
from axgraph.graph.dtypes import BOOL, INT64
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import apply
from axgraph.ops.indexing import checked_indices


@translator("embedding")
def embedding(table: Op, indices: Op, padding: int, by_frequency: bool, sparse: bool) -> Op:
    if sparse:
        raise ValueError("its gradient is to be sparse")
    table, indices = apart(table), apart(indices)
    rows = ng.take(table, indices, table.axes[0])
    if padding < 0 and not by_frequency:
        return rows

    def rule(g: Op) -> Op:
        g = ng.where(apply("equal", indices, padding), 0, g)
        if not by_frequency:
            return g
        counts = graph.Scatter(filled(1, INT64, indices.axes), indices, 0, table.axes[:1])
        return g / ng.take(counts, indices, table.axes[0])

    return ng.custom_gradient(rows, rows, rule)


@translator("index_select")
def index_select(x: Op, dim: int, indices: Op) -> Op:
    x, axis = along(x, dim)
    return ng.take(x, apart(indices), axis)


@translator("gather")
def gather(x: Op, dim: int, indices: Op, *, sparse_grad: bool) -> Any:
    if sparse_grad:
        return NotImplemented
    return indexing.gather_elements(along(x, dim)[0], along(indices, dim)[0], dim)


@translator("one_hot")
def one_hot(indices: Op, classes: int) -> Op:
    return moved(ng.one_hot(indices, Axis(dims.fixed(classes))), 0, -1)


class _Subscript:
    """`x[indices]`, where None stands for a whole dimension.

    Attributes:
        indexed: The axes of `x` that have an index.
        parts: Those indices, on some of the `shared` axes.
        axes: The result's, in PyTorch's order.
    """

    def __init__(self, x: Op, indices: Sequence[Op | None]) -> None:
        given = {k: index for k, index in enumerate(indices) if index is not None}
        if any(index.dtype.kind != "i" for index in given.values()):
            raise ValueError("a mask makes the shape depend on the data")
        self.indexed = Axes([x.axes[k] for k in given])
        self.shared = new_axes(common_shape(*map(shape_of, given.values())))
        self.parts = [fitted(index, self.shared) for index in given.values()]
        self.rest = x.axes - self.indexed
        at = min(given) if max(given) - min(given) < len(given) else 0
        self.axes = self.rest[:at] + self.shared + self.rest[at:]

    def rows(self, x: Op) -> tuple[Op, Op]:
        """`x` with the indexed axes merged into a first one, and the index along that."""
        rows = ng.axes_with_order(x, self.indexed + self.rest)
        rows = reshaped(
            rows, [dims.product([*map(size_of, self.indexed)]), *map(size_of, self.rest)]
        )
        return on(rows, rows.axes[:1] + self.rest), flat_index("index", self.parts, self.indexed)


@translator("index.Tensor", "_unsafe_index")
def index(x: Op, indices: list[Op | None]) -> Op:
    subscript = _Subscript(x, indices)
    used = [axis for part in subscript.parts for axis in part.axes]
    if len(set(used)) == len(used):  # each index has axes of its own, so they can take turns
        for part, axis in zip(subscript.parts, subscript.indexed, strict=True):
            x = ng.take(x, from_front(part, axis), axis)
        return ng.broadcast(x, subscript.axes)
    rows, flat = subscript.rows(x)
    return ng.broadcast(ng.take(rows, flat, rows.axes[0]), subscript.axes)


@translator("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(x: Op, indices: list[Op | None], values: Op, accumulate: bool, *_: bool) -> Op:
    given = [(k, index) for k, index in enumerate(indices) if index is not None]
    x, values = tensor(x, computing(x.dtype)), tensor(values, computing(x.dtype))
    if len(given) == 1 and given[0][1].dtype == BOOL:
        return _put_where(x, *given[0], values, accumulate)
    subscript = _Subscript(x, indices)
    rows, flat = subscript.rows(x)
    spare = max(len(values.axes) - len(subscript.axes), 0)
    values = expanded(reshaped(values, shape_of(values)[spare:]), subscript.axes)
    values = ng.axes_with_order(values, subscript.shared + subscript.rest)
    flat = ng.broadcast(flat, subscript.shared)
    rows = combined(rows, flat, values, "add" if accumulate else "replace")
    order = subscript.indexed + subscript.rest
    return ng.axes_with_order(on(reshaped(rows, [*map(size_of, order)]), order), x.axes)


def _put_where(x: Op, dim: int, mask: Op, values: Op, accumulate: bool) -> Op:
    """`x[mask] = values`, where all the chosen places get the same."""
    after = x.axes[dim + len(mask.axes) :]
    shape = shape_of(values)
    if any(n != 1 for n in shape[: max(len(shape) - len(after), 0)]):
        raise ValueError("a mask makes the shape depend on the data")
    values = fitted(reshaped(values, shape[max(len(shape) - len(after), 0) :]), after)
    mask = on(mask, x.axes[dim : dim + len(mask.axes)])
    return ng.axes_with_order(ng.where(mask, x + values if accumulate else values, x), x.axes)


@translator("index_add")
def index_add(x: Op, dim: int, indices: Op, source: Op, *, alpha: Scalar) -> Op:
    source = elementwise(ng.multiply, source, tensor(alpha, source.dtype))
    return _index_into(x, dim, indices, source, accumulate=True)


@translator("index_copy")
def index_copy(x: Op, dim: int, indices: Op, source: Op) -> Op:
    return _index_into(x, dim, indices, source, accumulate=False)


def _index_into(x: Op, dim: int, indices: Op, source: Op, accumulate: bool) -> Op:
    x, axis = along(x, dim)
    indices = checked_indices("index", along(indices, 0)[0], axis)
    subscript: list[Op | None] = [*[None] * place(dim, len(x.axes)), indices]
    return index_put(x, subscript, along(source, dim)[0], accumulate)


@translator("masked_scatter")
def masked_scatter(x: Op, mask: Op, source: Op, *, call: Call) -> Op:
    axes, count = new_axes(call.shape), dims.product(call.shape)
    x, mask = (reshaped(expanded(each, axes), [count]) for each in (x, mask))
    source, mask = apart(reshaped(source, [dims.product(shape_of(source))])), on(mask, x.axes)
    taken = ng.where(mask, ng.cumsum(mask, x.axes[0]) - 1, 0)
    source = ng.pad(source, [(0, 1)]) if source.axes.size == 0 else source
    return reshaped(ng.where(mask, ng.take(source, taken, source.axes[0]), x), call.shape)
