"""Scaled dot-product attention, in the ops that the compiler tiles."""

from __future__ import annotations

import math

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    common_shape,
    fitted,
    new_axes,
    reshaped,
    shape_of,
)
from axgraph.frontends.torch.operators.random import dropped
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import BOOL
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


def _in_groups(x: Op, groups: int) -> Op:
    """The dimension of heads as two, of which the second runs within a group."""
    *batch, heads, rows, columns = [1] * (3 - len(x.axes)) + shape_of(x)
    split = (1, 1) if heads == 1 else (groups, heads // groups)
    return reshaped(x, [*batch, *split, rows, columns])


@translator("scaled_dot_product_attention")
def attention(
    queries: Op,
    keys: Op,
    values: Op,
    mask: Op | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
    call: Call,
) -> Op:
    if enable_gqa:
        groups = dims.fixed(shape_of(keys)[-3])
        queries, keys, values = (_in_groups(x, groups) for x in (queries, keys, values))
        mask = None if mask is None else _in_groups(mask, groups)
    q, k, v = map(shape_of, (queries, keys, values))
    batch = new_axes(common_shape(q[:-2], k[:-2], v[:-2]))
    asking, offered, inner, outer = new_axes([q[-2], k[-2], q[-1], v[-1]])
    scale = 1 / math.sqrt(dims.fixed(q[-1]) or 1) if scale is None else scale
    queries = widened(fitted(queries, batch + asking + inner)) * scale
    scores = ng.dot(queries, widened(fitted(keys, batch + offered + inner)), inner)
    if is_causal:
        is_seen = apply("less_equal", ng.arange(offered), ng.arange(asking))
        scores = ng.where(is_seen, scores, -math.inf)
    if mask is not None:
        mask = fitted(mask, batch + asking + offered)
        scores = ng.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    shares = ng.softmax(scores, offered)
    shares = dropped(shares, dropout)[0] if dropout else shares
    mixed = ng.dot(shares, widened(fitted(values, batch + offered + outer)), offered)
    return reshaped(ng.broadcast(mixed, batch + asking + outer), call.shape)
