"""Matrix products, Einstein sums, and the Fourier transforms, which are products too."""

from __future__ import annotations

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.products import einsum, matmul
from axgraph.frontends.positional.tensors import (
    apart,
    axis_at,
    cut,
    elementwise,
    new_axis,
    on,
    positions,
    size_of,
    transposed,
)
from axgraph.graph.dtypes import FLOAT64
from axgraph.ops.fourier import fitted as resized_to

importer("MatMul")(matmul)
importer("Einsum", wide=True)(einsum)


@importer("Gemm")
def gemm(
    a: Op,
    b: Op,
    c: Op | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Op:
    def turned(x: Op) -> Op:
        rank = len(x.axes)
        return transposed(x, [*range(rank - 2), -1, -2]) if rank > 1 else x

    y = matmul(turned(a) if transA else a, turned(b) if transB else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = elementwise(ng.add, y, c if beta == 1 else beta * c)
    return ng.cast(y, a.dtype)


@importer("Det", wide=True)
def determinant(x: Op) -> Op:
    sign, size = ng.linalg.slogdet(x, x.axes[-2:], check=False)
    return sign * ng.exp(size)


def _parts(x: Op) -> tuple[Op, Op | int]:
    """The last dimension holds the real part, and perhaps the imaginary one."""
    return x[..., 0], x[..., 1] if dims.fixed(size_of(x.axes[-1])) == 2 else 0


def _fourier(x: Op, along: Axis, inverse: int, onesided: int) -> Op:
    """In float64, so that a term that should be 0 is as small beside the others as can be."""
    real, imaginary = _parts(ng.cast(x, FLOAT64))
    if onesided and not isinstance(imaginary, Op):
        pair = ng.fft.rfft(real, along)
    else:
        pair = (ng.fft.ifft if inverse else ng.fft.fft)((real, imaginary), along)
    y = ng.stack([ng.axes_with_order(part, real.axes.names) for part in pair], Axis(2), -1)
    y = ng.cast(y, x.dtype)
    return cut(y, y.axes.index(along), 0, size_of(along) // 2 + 1) if onesided else y


def _dft(x: Op, length: Op | None, axis: int, inverse: int, onesided: int) -> Op:
    along = axis_at(x, axis)
    usual = 2 * (size_of(along) - 1) if inverse and onesided else size_of(along)
    (n,) = [usual] if length is None else known.sizes(length)
    points = along.with_extent(dims.extent(n))
    if inverse and onesided:
        signal = ng.cast(ng.fft.irfft(_parts(ng.cast(x, FLOAT64)), along, points), x.dtype)
        return ng.broadcast(signal, signal.axes + Axis(1))
    return _fourier(x if n == usual else resized_to(x, points), points, inverse, onesided)


@importer("DFT", wide=True)
def dft_by_attribute(
    x: Op, length: Op | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Op:
    return _dft(x, length, axis, inverse, onesided)


@importer("DFT", since=20, wide=True)
def dft(
    x: Op, length: Op | None = None, axis: Op | None = None, *, inverse: int = 0, onesided: int = 0
) -> Op:
    return _dft(x, length, -2 if axis is None else known.integer(axis), inverse, onesided)


@importer("STFT", wide=True)
def stft(
    x: Op, step: Op, window: Op | None = None, length: Op | None = None, *, onesided: int = 1
) -> Op:
    x, hop = apart(x), known.integer(step)
    x = ng.broadcast(x, x.axes + Axis(1)) if len(x.axes) == 2 else x  # as PyTorch exports it
    time = x.axes[1]
    if length is not None:
        (n,) = known.sizes(length)
    else:
        n = size_of(time if window is None else window.axes[0])
    frames, within = new_axis((size_of(time) - n) // hop + 1), new_axis(n)
    framed = ng.take(x, positions(frames) * hop + positions(within), time)
    framed = framed if window is None else framed * on(window, [within])
    return _fourier(framed, within, 0, onesided)
