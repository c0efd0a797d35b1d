"""The functions of `ng.fft`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import AxisError, called_from, report
from axgraph.graph import Arange, Call, Op, Pad, Rename, Size, Span
from axgraph.graph.dtypes import INT32, floating
from axgraph.graph.matching import joint_axes, own_axes
from axgraph.graph.roles import check_flags
from axgraph.ir.symbolic import smaller
from axgraph.lengths import Length
from axgraph.ops.arranging import part_of
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    converted,
    filled,
    operands_in,
    widened,
)
from axgraph.ops.elementwise import where
from axgraph.ops.library import Library
from axgraph.ops.shape import permuted
from axgraph.ops.windows import whole

Pair = tuple[Op, Op]
Arrays = Sequence[np.ndarray]


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    return np.stack([real, imaginary], -1).view(f"c{2 * real.itemsize}")[..., 0]


def _errors(call: Call, cotangents: Mapping[int, Op]) -> Pair:
    like = next(iter(cotangents.values()))
    real, imaginary = (cotangents.get(k, filled(0, like.dtype, like.axes)) for k in range(2))
    return real, imaginary


def _mirrored(half: Axis, full: Axis) -> Op:
    """Bool: which frequencies of a real signal stand for their mirror images too."""
    return (Arange(half) > 0) & (2 * Arange(half) < Size(Axes(full), INT32))


class _Transform(Library):
    """The last output is a status, which says that pocketfft could not get its own memory."""

    error = MemoryError
    remedy = "Transform a shorter axis, or a length with small prime factors."

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        *parts, status = outputs
        found = self._of_arrays(inputs, parts[0].shape[-1])
        parts[0][...], status[...] = found.real, 0
        if parts[1:]:
            parts[1][...] = found.imag

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        """The transform in NumPy, which is to have this `length`."""
        raise NotImplementedError


class _Complex(_Transform):
    """`flag` is "inverse"."""

    name = "fft"

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        return (np.fft.ifft if self.flag else np.fft.fft)(_complex(*inputs))

    def gradients(self, call: Call, cotangents: Mapping[int, Op]) -> Sequence[Op]:
        """With its parts swapped, a pair is transformed by the conjugate matrix."""
        real, imaginary = _errors(call, cotangents)
        return _transformed((imaginary, real), call.cores[0][0], self.flag)[::-1]


class _FromReal(_Transform):
    name = "rfft"

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        return np.fft.rfft(inputs[0])

    def gradients(self, call: Call, cotangents: Mapping[int, Op]) -> Sequence[Op]:
        (full,), (half,), dtype = call.cores[0], call.output_cores[0], self.input_dtypes[0]
        scale = Size(Axes(full), dtype) * where(_mirrored(half, full), filled(0.5, dtype), 1)
        real, imaginary = (x * scale for x in _errors(call, cotangents))
        return [_to_real((real, imaginary), half, full)]


class _ToReal(_Transform):
    name = "irfft"

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        return np.fft.irfft(_complex(*inputs), length)

    def gradients(self, call: Call, cotangents: Mapping[int, Op]) -> Sequence[Op]:
        (half,), (full,), dtype = call.cores[0], call.output_cores[0], self.input_dtypes[0]
        scale = where(_mirrored(half, full), filled(2, dtype), 1) / Size(Axes(full), dtype)
        return [x * scale for x in _from_real(cotangents[0], full, half)]


def _called(
    kind: type[Library],
    operands: Sequence[Op],
    old: Axis,
    new: Axis,
    count: int,
    flag: bool = False,
) -> list[Op]:
    cores, failure = [(x, [old]) for x in operands], "there is not enough memory for its work"
    return kind.applied(cores, [[new]] * count, flag=flag, failure=failure)


def _transformed(pair: Sequence[Op], axis: Axis, inverse: bool) -> list[Op]:
    return _called(_Complex, pair, axis, axis, 2, inverse)


def _from_real(x: Op, full: Axis, half: Axis) -> list[Op]:
    return _called(_FromReal, [x], full, half, 2)


def _to_real(pair: Sequence[Op], half: Axis, full: Axis) -> Op:
    return _called(_ToReal, pair, half, full, 1)[0]


def _points(what: str, axis: Axis, length: int) -> int:
    if length == 0:
        raise AxisError(report(f"{what}: axis {axis.label!r} has no points to transform"))
    return length


def _axes(what: str, x: Op, axis: AxesLike) -> Axes:
    if not (axes := own_axes(what, x, axis)):
        raise ValueError(report(f"{what}: name the axis to transform along"))
    return axes


def _pair(what: str, pair: Any) -> tuple[list[Op], np.dtype]:
    """Both parts on the same axes, in the dtype to compute in; and the result's dtype."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        remedy = "Give (real, imaginary), where either may be a number such as 0."
        raise ValueError(report(f"{what}: {pair!r} is not a pair", remedy=remedy))
    dtype = floating(common_dtype(pair))
    parts = operands_in(what, dtype, pair)
    if at := called_from(__name__):
        check_flags(what, parts, at)
    axes = joint_axes(what, parts[::-1])[0]
    return [permuted(widened(x), axes) for x in parts], dtype


def _along_each(what: str, pair: Sequence[Op], axes: Sequence[Axis], inverse: bool) -> Sequence[Op]:
    for axis in axes:
        checked = axis.resized(partial(_points, what, axis))
        pair = [
            Rename(x, pair[0].axes, what)
            for x in _called(_Complex, pair, axis, checked, 2, inverse)
        ]
    return pair


def _finished(pair: Sequence[Op], dtype: np.dtype) -> Pair:
    return converted(pair[0], dtype), converted(pair[1], dtype)


def fft(pair: tuple[Operand, Operand], axis: AxesLike) -> Pair:
    """The discrete Fourier transform of `(real, imaginary)` along `axis`, which may be several."""
    parts, dtype = _pair("fft", pair)
    return _finished(_along_each("fft", parts, _axes("fft", parts[0], axis), False), dtype)


def ifft(pair: tuple[Operand, Operand], axis: AxesLike) -> Pair:
    """The inverse of `fft`."""
    parts, dtype = _pair("ifft", pair)
    return _finished(_along_each("ifft", parts, _axes("ifft", parts[0], axis), True), dtype)


def rfft(x: Operand, axis: AxesLike) -> Pair:
    """`fft` of a real `x`. The last of the axes keeps only the frequencies from 0 to n // 2."""
    x = as_op(x)
    *others, last = _axes("rfft", x, axis)
    half = last.resized(lambda n: _points("rfft", last, n) // 2 + 1)
    pair = _along_each("rfft", _from_real(widened(x), last, half), others, False)
    return _finished(pair, floating(x.dtype))


def irfft(pair: tuple[Operand, Operand], axis: AxesLike, length: int | Axis | None = None) -> Op:
    """The inverse of `rfft`. The last of the axes gets `length`: a number, or that of an axis.

    By default it is 2·(m − 1) for m frequencies. Any that are too many are dropped, and any that
    are missing count as 0.
    """
    parts, dtype = _pair("irfft", pair)
    *others, last = _axes("irfft", parts[0], axis)
    if length is None:
        full = last.resized(lambda m: _points("irfft", last, 2 * (_points("irfft", last, m) - 1)))
    else:
        full = last.with_extent(
            length.extent if isinstance(length, Axis) else Length(whole("irfft", "length", length))
        )
    half = full.resized(lambda n: _points("irfft", last, n) // 2 + 1)
    parts = [fitted(x, half) for x in parts]
    return converted(_to_real(_along_each("irfft", parts, others, True), half, full), dtype)


def fitted(x: Op, axis: Axis) -> Op:
    """`x` cut, or padded with zeros, to the length of `axis`."""
    part = part_of(x, axis.resized(smaller, x.axes[x.axes.index(axis)]))
    return Pad(part, list(map(Span, part.axes)), Axes([axis if a == axis else a for a in x.axes]))
