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
from axgraph.graph.op import operand
from axgraph.graph.roles import check_flags
from axgraph.ir.symbolic import smaller
from axgraph.lengths import Length
from axgraph.ops.arranging import part_of, roll
from axgraph.ops.complex import complex as complex_of
from axgraph.ops.complex import imag, real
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
from axgraph.ops.indexing import one_axis
from axgraph.ops.library import Library
from axgraph.ops.shape import permuted
from axgraph.ops.windows import whole

Pair = tuple[Op, Op]
Arrays = Sequence[np.ndarray]


def _complex(re: np.ndarray, im: np.ndarray) -> np.ndarray:
    return np.stack([re, im], -1).view(f"c{2 * re.itemsize}")[..., 0]


def _errors(call: Call, cotangents: Mapping[int, Op]) -> Pair:
    like = next(iter(cotangents.values()))
    re, im = (cotangents.get(k, filled(0, like.dtype, like.axes)) for k in range(2))
    return re, im


def _images(frequencies: int, points: int) -> np.ndarray:
    """How often each frequency of a real signal occurs in its whole spectrum."""
    k = np.arange(frequencies)
    return np.where((k > 0) & (2 * k < points), 2, 1).astype(np.float32)


class _Transform(Library):
    is_linear = takes_any_strides = True

    def evaluate(self, inputs: Arrays, outputs: Arrays) -> None:
        found = self._of_arrays(inputs, outputs[0].shape[-1])
        for output, part in zip(outputs, (found.real, found.imag), strict=False):
            output[...] = part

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
        re, im = _errors(call, cotangents)
        (axis,) = call.cores[0]
        return _called(_Complex, (im, re), axis, axis, self.flag)[::-1]


class _FromReal(_Transform):
    """With the `flag`, it is the transpose of `irfft`, which weighs the frequencies otherwise."""

    name, has_open_output = "rfft", True

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        found = np.fft.rfft(inputs[0], norm="forward" if self.flag else None)[..., :length]
        return found * _images(length, inputs[0].shape[-1]) if self.flag else found

    def gradients(self, call: Call, cotangents: Mapping[int, Op]) -> Sequence[Op]:
        (full,), (half,) = call.cores[0], call.output_cores[0]
        return _called(_ToReal, _errors(call, cotangents), half, full, not self.flag)


class _ToReal(_Transform):
    """With the `flag`, it is the transpose of `rfft`."""

    name, has_open_input = "irfft", True

    def _of_arrays(self, inputs: Arrays, length: int) -> np.ndarray:
        spectrum = _complex(*inputs)
        if not (given := spectrum.shape[-1]):
            return np.zeros(())
        if not self.flag:
            return np.fft.irfft(spectrum, length)
        return np.fft.irfft(spectrum / _images(given, length), length, norm="forward")

    def gradients(self, call: Call, cotangents: Mapping[int, Op]) -> Sequence[Op]:
        (half,), (full,) = call.cores[0], call.output_cores[0]
        return _called(_FromReal, [cotangents[0]], full, half, not self.flag)


def _called(
    kind: type[Library], operands: Sequence[Op], old: Axis, new: Axis, flag: bool = False
) -> list[Op]:
    outputs = [[new]] * (1 if kind is _ToReal else 2)
    return kind.applied([(x, [old]) for x in operands], outputs, flag=flag)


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
    if isinstance(pair, Op):
        pair = real(z := operand(pair)), imag(z)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        remedy = "Give an op, or (real, imaginary), where either may be a number such as 0."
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
            Rename(x, pair[0].axes, what) for x in _called(_Complex, pair, axis, checked, inverse)
        ]
    return pair


def _finished(pair: Sequence[Op], dtype: np.dtype, as_one_op: bool) -> Any:
    return complex_of(*pair) if as_one_op else tuple(converted(x, dtype) for x in pair)


def fft(pair: Op | tuple[Operand, Operand], axis: AxesLike) -> Any:
    """The discrete Fourier transform along `axis`, which may be several.

    An op gives a complex op, and a pair `(real, imaginary)` gives a pair.
    """
    parts, dtype = _pair("fft", pair)
    found = _along_each("fft", parts, _axes("fft", parts[0], axis), False)
    return _finished(found, dtype, isinstance(pair, Op))


def ifft(pair: Op | tuple[Operand, Operand], axis: AxesLike) -> Any:
    """The inverse of `fft`."""
    parts, dtype = _pair("ifft", pair)
    found = _along_each("ifft", parts, _axes("ifft", parts[0], axis), True)
    return _finished(found, dtype, isinstance(pair, Op))


def rfft(x: Operand, axis: AxesLike, *, complex: bool = False) -> Any:
    """`fft` of a real `x`, as a pair or as one `complex` op.

    The last of the axes keeps only the frequencies from 0 to n // 2.
    """
    x = as_op(x)
    *others, last = _axes("rfft", x, axis)
    half = last.resized(lambda n: _points("rfft", last, n) // 2 + 1)
    pair = _along_each("rfft", _called(_FromReal, [widened(x)], last, half), others, False)
    return _finished(pair, floating(x.dtype), complex)


def irfft(
    pair: Op | tuple[Operand, Operand], axis: AxesLike, length: int | Axis | None = None
) -> Op:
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
    given = half.resized(smaller, last)
    spectrum = _along_each("irfft", [part_of(x, given) for x in parts], others, True)
    return converted(_called(_ToReal, spectrum, given, full)[0], dtype)


def fitted(x: Op, axis: Axis) -> Op:
    """`x` cut, or padded with zeros, to the length of `axis`."""
    part = part_of(x, axis.resized(smaller, x.axes[x.axes.index(axis)]))
    return Pad(part, list(map(Span, part.axes)), Axes([axis if a == axis else a for a in x.axes]))


def fftfreq(axis: Axis, spacing: Operand = 1.0) -> Op:
    """The frequency at each position of `fft`'s result along `axis`, in cycles a unit."""
    axis = one_axis("fftfreq", axis)
    position, points = Arange(axis), Size(Axes(axis), INT32)
    return where(2 * position < points, position, position - points) / points / spacing


def fftshift(x: Any, axis: AxesLike) -> Any:
    """`x`, or both parts of a pair, with frequency 0 moved to the middle of each `axis`."""
    if isinstance(x, tuple | list):
        return tuple(fftshift(part, axis) for part in x)
    x = as_op(x)
    for own in _axes("fftshift", x, axis):
        half = Size(Axes(own), INT32) // 2 if own.length is None else own.length // 2
        x = roll(x, own, half)
    return x
