"""Linear quantisation into 8, 16 and 32-bit integers, and products of such tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph import Axes, Op
from axgraph.frontends.onnx.importers.products import matmul
from axgraph.frontends.onnx.importers.windows import GEOMETRY, conv
from axgraph.frontends.onnx.reading.files import dtype_of
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional.tensors import axis_at, elementwise, on, reshaped
from axgraph.graph import Size
from axgraph.graph.dtypes import FLOAT32, INT32
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


def _beside(x: Op, parameter: Op, axis: int = 1, block_size: int = 0) -> Op:
    """A scale or zero point on `x`'s axes: one in all, one along `axis`, or one for each block."""
    if parameter.axes.size == 1:
        return reshaped(parameter, [])
    along = axis_at(x, axis)
    if not block_size:
        return on(parameter, [along])
    blocks = axis_at(parameter, axis).alias()
    parameter = on(parameter, [blocks if own == along else own for own in x.axes])
    return ng.take(parameter, ng.arange(along) // block_size, blocks)


def _rounded(scaled: Op, zero: Op | int, dtype: np.dtype) -> Op:
    return ng.cast(apply("rint", widened(scaled)) + zero, dtype)


@importer("QuantizeLinear", attributes=("axis", "block_size"))
def quantize(
    x: Op,
    scale: Op,
    zero: Op | None = None,
    *,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    **along: int,
) -> Op:
    within = dtype_of(precision) if precision else scale.dtype
    scaled = ng.cast(x, within) / ng.cast(_beside(x, scale, **along), within)
    if zero is None:
        return _rounded(scaled, 0, dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8))
    return _rounded(scaled, _beside(x, zero, **along), zero.dtype)


def _centred(x: Op, zero: Op | None, axis: int = 1, block_size: int = 0) -> Op:
    x = ng.cast(x, INT32)
    return x if zero is None else x - ng.cast(_beside(x, zero, axis, block_size), INT32)


@importer("DequantizeLinear", attributes=("axis", "block_size"))
def dequantize(x: Op, scale: Op, zero: Op | None = None, output_dtype: int = 0, **along: int) -> Op:
    y = ng.cast(_centred(x, zero, **along), FLOAT32) * _beside(x, scale, **along)
    return ng.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _by_line(parameter: Op, axis: int) -> Op:
    """A matrix's scale or zero point, which as a vector runs along `axis`, ready to broadcast."""
    is_for_rows = axis == -2 and len(parameter.axes) == 1 and parameter.axes.size != 1
    return ng.expand_dims(parameter, ng.make_axis(1), 1) if is_for_rows else parameter


@importer("MatMulInteger")
def matmul_integer(a: Op, b: Op, a_zero: Op | None = None, b_zero: Op | None = None) -> Op:
    """(a − p)(b − q) = ab − p Σb − q Σa + n p q, of which ab is a product of int8."""
    (a, p), (b, q) = _signed(a, a_zero, -2), _signed(b, b_zero, -1)
    if min(len(a.axes), len(b.axes)) < 2:
        return matmul(elementwise(ng.subtract, a, p), elementwise(ng.subtract, b, q))

    def sums(x: Op, axis: int) -> Op:
        return ng.expand_dims(ng.sum(x, x.axes[axis]), ng.make_axis(1), len(x.axes) + axis)

    rows = elementwise(lambda x, p: x - p * Size(Axes(a.axes[-1]), INT32), sums(a, -1), p)
    return elementwise(
        lambda ab, p, columns, q, rows: ab - p * columns - q * rows,
        matmul(a, b),
        p,
        sums(b, -2),
        q,
        rows,
    )


def _signed(x: Op, zero: Op | None, axis: int) -> tuple[Op, Op]:
    """`x` and its zero point as int32, both moved so that `x` holds values of int8."""
    shift = 128 * (x.dtype == np.uint8)
    zero = ng.constant(0, dtype=INT32) if zero is None else ng.cast(_by_line(zero, axis), INT32)
    return ng.cast(ng.cast(ng.cast(x, INT32) - shift, np.int8), INT32), zero - shift


def _factor(x: Op, zero: Op | None, axis: int) -> Op:
    """Centred, it no longer fits 8 bits. The casts tell the compiler that it fits 16."""
    return ng.cast(ng.cast(_centred(x, zero, axis), np.int16), INT32)


@importer("QLinearMatMul")
def quantized_matmul(
    a: Op, a_scale: Op, a_zero: Op, b: Op, b_scale: Op, b_zero: Op, scale: Op, zero: Op
) -> Op:
    factor = elementwise(lambda x, y, z: x * y / z, _by_line(a_scale, -2), b_scale, scale)
    product = ng.cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32)
    return _rounded(elementwise(ng.multiply, product, factor), reshaped(zero, []), zero.dtype)


@importer("ConvInteger", attributes=(*GEOMETRY, "group"))
def conv_integer(
    x: Op, w: Op, x_zero: Op | None = None, w_zero: Op | None = None, **options: Any
) -> Op:
    return conv(_factor(x, x_zero, 1), _factor(w, w_zero, 0), **options)


@importer("QLinearConv", attributes=(*GEOMETRY, "group"))
def quantized_conv(
    x: Op,
    x_scale: Op,
    x_zero: Op,
    w: Op,
    w_scale: Op,
    w_zero: Op,
    scale: Op,
    zero: Op,
    bias: Op | None = None,
    **options: Any,
) -> Op:
    y = conv(_factor(x, x_zero, 1), _factor(w, w_zero, 0), bias, **options)
    factor = reshaped(x_scale, []) * _beside(y, w_scale, 1) / reshaped(scale, [])
    return _rounded(y * factor, reshaped(zero, []), zero.dtype)
