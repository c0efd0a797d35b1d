"""Operators that make a tensor from next to nothing: constants, ranges and random draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import axgraph as ng
from axgraph import Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.files import dtype_of
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import new_axes, new_axis, positions, reshaped
from axgraph.graph.dtypes import BOOL, FLOAT32, is_float
from axgraph.nn import Layer
from axgraph.nn.inference import only_for_training
from axgraph.ops.conversion import widened


@importer("Constant")
def constant(
    *,
    value: np.ndarray | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Op:
    if value is None:
        forms = [(value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
        (value,) = [np.array(data, dtype) for data, dtype in forms if data is not None]
    return ng.constant(value, dtype=value.dtype)


@importer("ConstantOfShape")
def constant_of_shape(shape: Op, *, value: np.ndarray | None = None) -> Op:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return ng.constant(fill, new_axes(known.counts(shape)), fill.dtype)


@importer("Range", wide=True)
def range_(start: Op, limit: Op, delta: Op, *, stash_type: int = 1) -> Op:
    count: dims.Size
    if any(map(known.needs_measuring, (start, limit, delta))):
        first, end, step = (reshaped(x, []) for x in (start, limit, delta))
        steps = ng.ceil((end - first) / step) if is_float(start.dtype) else -((first - end) // step)
        count = known.measure(ng.maximum(steps, 0))
    elif is_float(start.dtype):
        low, high, gap = (known.array(x).reshape(()) for x in (start, limit, delta))
        count = math.ceil((high - low) / gap)
    else:
        (begin,), (stop,) = known.sizes(start), known.sizes(limit)
        count = -dims.quotient(begin - stop, known.integer(delta))
    steps = ng.cast(ng.arange(new_axis(dims.larger(count, 0))), start.dtype)
    return steps * reshaped(delta, []) + reshaped(start, [])


@importer("EyeLike")
def eye_like(x: Op, *, dtype: int | None = None, k: int = 0) -> Op:
    rows, columns = x.axes
    wanted = x.dtype if dtype is None else dtype_of(dtype)
    return ng.equal(positions(rows) + k, positions(columns), dtype=wanted)


@importer("RandomNormal", "RandomNormalLike")
def normal(
    like: Op | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Op:
    """The transformer's generator makes the draws, so a node with a `seed` is refused."""
    axes, own = (new_axes(shape), FLOAT32) if like is None else (like.axes, like.dtype)
    return ng.normal(axes, mean, scale, dtype=own if dtype is None else dtype_of(dtype))


@importer("RandomUniform", "RandomUniformLike")
def uniform(
    like: Op | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Op:
    axes, own = (new_axes(shape), FLOAT32) if like is None else (like.axes, like.dtype)
    return ng.uniform(axes, low, high, dtype=own if dtype is None else dtype_of(dtype))


@importer("Bernoulli")
def bernoulli(chance: Op, *, dtype: int | None = None) -> Op:
    return ng.cast(
        ng.random.bernoulli(chance.axes, chance), chance.dtype if dtype is None else dtype_of(dtype)
    )


@importer("Multinomial")
def multinomial(logits: Op, *, dtype: int = TensorProto.INT32, sample_size: int = 1) -> Op:
    rows, classes = logits.axes
    each = ng.broadcast(logits, [rows, new_axis(sample_size), classes])
    return ng.cast(ng.random.categorical(each, classes), dtype_of(dtype))


@importer("Dropout", since=7)
def dropout(
    x: Op, ratio: Op | float | None = None, training: Op | None = None, *, seed: int | None = None
) -> tuple[Op, Op]:
    is_training = training is not None and known.integer(training)
    rate = 0.0 if not is_training else known.array(ratio).item() if isinstance(ratio, Op) else 0.5
    if not 0 <= rate <= 1:
        raise ValueError(f"the ratio must be from 0 to 1, not {rate}")
    if not rate or Layer.inference_mode:
        return x, ng.constant(True, x.axes, BOOL)
    if seed is not None:
        raise ValueError("the attribute 'seed' is not supported in training mode")
    with only_for_training():
        is_kept = ng.less(ng.uniform(x.axes), 1 - rate, dtype=BOOL)
    return ng.cast(ng.where(is_kept, widened(x), 0) * (1 / (1 - rate or 1)), x.dtype), is_kept
