"""Writes to places that a tensor gives, with PyTorch's gradients where several meet."""

from __future__ import annotations

import axgraph as ng
from axgraph import Op, graph
from axgraph.frontends.positional.indexing import flat_elements, scattered
from axgraph.frontends.positional.tensors import cut, expanded, on, reshaped, shape_of
from axgraph.frontends.torch.operators.operands import Scalar, along, computing, tensor
from axgraph.frontends.torch.operators.registry import translator
from axgraph.graph.dtypes import BOOL, INT64, is_float
from axgraph.ir.functions import identity_of
from axgraph.ops.conversion import filled
from axgraph.ops.elementwise import apply
from axgraph.ops.indexing import checked_indices


def combined(x: Op, index: Op, values: Op, how: str, rival: Op | None = None) -> Op:
    """As `scattered`. At a tied extreme, `rival` takes a share of the gradient in place of `x`."""
    how = {"add": "maximum", "multiply": "minimum"}.get(how, how) if x.dtype == BOOL else how
    values = on(values, index.axes + x.axes[1:])
    y = scattered(x, index, values, how)
    if how == "add" or not is_float(x.dtype):
        return y

    def read(whole: Op) -> Op:
        return ng.take(whole, index, x.axes[0])

    def count(holds: Op) -> Op:
        return graph.Scatter(ng.cast(ng.broadcast(holds, values.axes), x.dtype), index, 0, x.axes)

    def of_replacement(g: Op) -> list[Op]:
        """Even a value that another has overwritten gets the place's gradient."""
        return [scattered(ng.broadcast(g, x.axes), index, ng.zeros_like(values), how), read(g)]

    def of_product(g: Op) -> list[Op]:
        is_zero = apply("equal", values, 0)
        factors = ng.where(is_zero, 1, values)
        others = read(g * scattered(x, index, factors, how)) / factors
        has_no_other_zero = apply("equal", read(count(is_zero)), ng.cast(is_zero, x.dtype))
        whole = scattered(ng.ones_like(x), index, values, how)
        return [g * whole, ng.where(has_no_other_zero, others, 0)]

    def of_extreme(g: Op) -> list[Op]:
        wins, stays = (
            apply("equal", values, read(y)),
            ng.equal(x if rival is None else rival, y, x.dtype),
        )
        share = g / (stays + count(wins))
        return [stays * share, ng.cast(wins, x.dtype) * read(share)]

    rule = {"replace": of_replacement, "multiply": of_product}.get(how, of_extreme)
    return ng.custom_gradient(y, [x, values], rule)


def _flattened(x: Op, dim: int, indices: Op, source: Scalar) -> tuple[Op, Op, Op]:
    """The operands of a scatter, as `combined` takes them."""
    x, axis = along(tensor(x, computing(x.dtype)), dim)
    indices = checked_indices("scatter", along(indices, dim)[0], axis)
    source = tensor(source, x.dtype)
    for k, size in enumerate(shape_of(indices) if source.axes else ()):
        source = cut(source, k, 0, size)
    return *flat_elements(x, indices, dim), expanded(source, indices.axes)


@translator("scatter")
def scatter(x: Op, dim: int, indices: Op, source: Scalar, *, reduce: str = "replace") -> Op:
    if indices.axes.size == 0:
        return x
    return reshaped(combined(*_flattened(x, dim, indices, source), reduce), shape_of(x))


@translator("scatter_add")
def scatter_add(x: Op, dim: int, indices: Op, source: Op) -> Op:
    return scatter(x, dim, indices, source, reduce="add")


_COMBINED = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


@translator("scatter_reduce")
def scatter_reduce(x: Op, dim: int, indices: Op, source: Op, how: str, *, include_self: bool) -> Op:
    if indices.axes.size == 0:
        return x
    function, (flat, index, values) = _COMBINED[how], _flattened(x, dim, indices, source)
    counts: Op = graph.Scatter(filled(1, INT64, index.axes), index, 0, flat.axes)
    neutral = tensor(identity_of(function, flat.dtype), flat.dtype)
    start = flat if include_self else ng.where(apply("equal", counts, 0), flat, neutral)
    total = combined(start, index, values, function, rival=flat)
    if how == "mean":
        counts = ng.cast(ng.maximum(counts + int(include_self), 1), total.dtype)
        total = total / counts if is_float(x.dtype) else total // counts
    return reshaped(total, shape_of(x))
