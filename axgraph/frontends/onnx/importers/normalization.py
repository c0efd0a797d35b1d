"""Normalising operators."""

from __future__ import annotations

import axgraph as ng
from axgraph import Op, graph
from axgraph.axes import SERIALS
from axgraph.frontends.onnx.reading.files import dtype_of
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional.tensors import (
    axis_at,
    fitted,
    on,
    place,
    reshaped,
    shape_of,
    standardised,
    with_ones,
)
from axgraph.graph.dtypes import INT64
from axgraph.graph.turns import in_turn
from axgraph.nn import Layer
from axgraph.nn.inference import only_for_training
from axgraph.ops.conversion import widened


@importer("BatchNormalization", since=7)
def batch_normalization(
    x: Op,
    scale: Op,
    bias: Op,
    mean: Op,
    variance: Op,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    outputs: int = 1,
) -> tuple[Op, ...]:
    """Before operator set 14, a node asks for training by having further outputs."""
    kept = x.axes[1:2] if spatial else x.axes[1:]
    wide, stored = widened(x), [mean, variance]

    def normalised(mean: Op, variance: Op) -> Op:
        y = (wide - mean) * (on(scale, kept) / ng.sqrt(variance + epsilon)) + on(bias, kept)
        return ng.cast(y, x.dtype)

    if not (training_mode or outputs > 1) or Layer.inference_mode:
        before = [on(each, kept) for each in stored]
        return normalised(*map(widened, before)), *before, *before
    with only_for_training():
        batch = [ng.mean(wide, out_axes=kept), ng.variance(wide, out_axes=kept)]

    def moved(old: Op, new: Op) -> Op:
        """An empty batch leaves it as it is."""
        blend = momentum * widened(on(old, kept)) + (1 - momentum) * new
        count = graph.Size(x.axes - kept, INT64)
        return ng.where(count, ng.cast(blend, old.dtype), on(old, kept))

    pairs, writes = list(zip(stored, batch, strict=True)), []
    for old, new in pairs:
        if (storage := _storage_under(old)) is not None:
            since = next(SERIALS)
            writes.append(in_turn(ng.assign(storage, on(moved(storage, new), storage.axes)), since))
    results = [normalised(*batch), *(moved(*pair) for pair in pairs), *batch]
    effects = [ng.doall(results[1:3]), *writes] if writes else []
    return tuple(ng.sequential([*effects, y]) if effects else y for y in results)


def _storage_under(statistic: Op) -> Op | None:
    """None if the model is fed the statistic, or computes it, and so has nowhere to keep it."""
    while statistic.kind in ("read", "cast", "rename"):
        statistic = statistic.args[0]
    is_stored = isinstance(statistic, graph.Storage) and not statistic.is_placeholder
    return statistic if is_stored else None


@importer("LayerNormalization")
def layer_normalization(
    x: Op,
    scale: Op,
    bias: Op | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Op, ...]:
    y, *statistics = standardised(widened(x), x.axes[place(axis, len(x.axes)) :], epsilon)
    y = y * fitted(scale, x.axes)
    y = y if bias is None else y + fitted(bias, x.axes)
    stashed = (with_ones(ng.cast(each, dtype_of(stash_type)), x.axes) for each in statistics)
    return ng.cast(y, x.dtype), *stashed


@importer("InstanceNormalization", wide=True)
def instance_normalization(x: Op, scale: Op, bias: Op, *, epsilon: float = 1e-5) -> Op:
    channel = x.axes[1:2]
    return standardised(x, x.axes[2:], epsilon)[0] * on(scale, channel) + on(bias, channel)


@importer("GroupNormalization", since=21, wide=True)
def group_normalization(
    x: Op, scale: Op, bias: Op, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Op:
    n, c, *space = shape_of(x)
    groups = reshaped(x, [n, num_groups, c // num_groups, *space])
    y = reshaped(standardised(groups, groups.axes[2:], epsilon)[0], shape_of(x))
    return y * on(scale, y.axes[1:2]) + on(bias, y.axes[1:2])


@importer("LpNormalization", wide=True)
def lp_normalization(x: Op, *, axis: int = -1, p: int = 2) -> Op:
    total = ng.sum(chosen("p", p, {1: ng.absolute, 2: ng.square})(x), axis_at(x, axis))
    return ng.where(total, x / (total if p == 1 else ng.sqrt(total)), 0)


@importer("LRN", wide=True)
def local_response(
    x: Op, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Op:
    channel = x.axes[1]
    squares = ng.pad(ng.square(x), {channel: ((size - 1) // 2, size // 2)})
    return (bias + alpha * ng.pool(squares, {channel: size}, "avg", 1)) ** -beta * x
