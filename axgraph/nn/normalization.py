"""Normalising layers, and dropout. Statistics of 16-bit inputs are taken in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph.axes import SERIALS, AxesLike, AxisLike, listed
from axgraph.errors import report
from axgraph.graph import Size
from axgraph.graph.dtypes import INT64, floating, promote, working
from axgraph.graph.floats import needs_floats
from axgraph.graph.matching import own_axes, own_axis
from axgraph.graph.turns import in_turn
from axgraph.nn.features import check_kept
from axgraph.nn.inference import only_for_training
from axgraph.nn.initializers import Init, known_shape
from axgraph.nn.layer import Layer, count
from axgraph.nn.subgraph import SubGraph
from axgraph.ops.complex import squared_magnitude


def _fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(report(f"{name} must be from 0 to 1, not {value!r}"))
    return float(value)


def _epsilon(value: float) -> float:
    if not value >= 0:
        raise ValueError(report(f"eps must be a number from 0 up, not {value!r}"))
    return float(value)


def _widened(x: ng.Op) -> ng.Op:
    return ng.cast(ng.value_of(x), working(x.dtype))


def _moments(x: ng.Op, over: ng.Axes) -> tuple[ng.Op, ng.Op, ng.Op]:
    """The mean, `x` less the mean, and the variance, which is taken from that difference."""
    mean = ng.mean(x, reduction_axes=over)
    centred = x - mean
    return mean, centred, ng.mean(squared_magnitude(centred), reduction_axes=over)


def _batch_statistics(x: ng.Op, over: ng.Axes, mask: ng.Op | None) -> tuple[ng.Op, ...]:
    """The number of positions where `mask` is not 0, and the `_moments` of those."""
    if mask is None:
        return Size(over, INT64), *_moments(_widened(x), over)
    size = ng.sum(ng.broadcast(ng.not_equal(mask, 0), over), out_axes=())
    mean = ng.sum(ng.where(mask, _widened(x), 0), over=over) / ng.maximum(size, 1)
    centred = ng.where(mask, _widened(x) - mean, 0)
    return size, mean, centred, ng.sum(squared_magnitude(centred), over=over) / ng.maximum(size, 1)


class BatchNorm(Layer):
    """Normalises each channel over all other axes, then scales by `gamma` and adds `beta`.

    An input without the call's `channel_axes` is normalised for each feature, over its batch and
    recurrent axes. The result has the channels or features first.

    Training uses the batch's mean and biased variance, and moves the stored `gmean` and `gvar` a
    fraction `1 − rho` of the way towards them. Inference uses those stored values. If a computation
    holds several training calls, each moves them, in the order in which the calls were made. An
    empty batch leaves them as they are.
    """

    gamma: ng.Op
    beta: ng.Op
    gmean: ng.Op
    gvar: ng.Op

    def __init__(
        self,
        rho: float = 0.9,
        eps: float = 1e-3,
        init_gamma: Init = 1.0,
        init_beta: Init = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.rho, self.eps = _fraction("rho", rho), _epsilon(eps)
        self.init_gamma, self.init_beta = init_gamma, init_beta

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, channel_axes: AxesLike = "C") -> ng.Op:
        return self._normalised(x, channel_axes)

    @SubGraph.scope_op_creation
    def _normalised(self, x: ng.Op, channel_axes: AxesLike, mask: ng.Op | None = None) -> ng.Op:
        """The statistics leave out the positions where `mask` is 0."""
        kept = x.axes & channel_axes or x.axes.feature_axes()
        over = x.axes - kept
        if not over and not Layer.inference_mode:
            problem = "the input has no axis to take statistics over"
            raise self._error(problem, x, "Name the batch axis 'N'.")
        if not x.axes & channel_axes:
            check_kept(self.name, kept, "name the channels with channel_axes=")
        if not self.initialized:
            self.gamma = self._weight("gamma", kept, self.init_gamma, x)
            self.beta = self._weight("beta", kept, self.init_beta, x)
            self.gmean = ng.persistent_tensor(kept, working(self.gamma.dtype), 0.0, name="gmean")
            self.gvar = ng.persistent_tensor(kept, working(self.gamma.dtype), 1.0, name="gvar")
        self._require_same(self.gamma.axes, kept, x)

        if Layer.inference_mode:
            centred, variance = _widened(x) - self.gmean, self.gvar
        else:
            with only_for_training():
                size, mean, centred, variance = _batch_statistics(x, over, mask)
        y = centred * (self.gamma / ng.sqrt(variance + self.eps)) + self.beta
        y = ng.axes_with_order(ng.cast(y, promote(x.dtype, self.gamma.dtype)), kept + over)
        if Layer.inference_mode:
            return y
        updates = [self._follow(self.gmean, mean, size), self._follow(self.gvar, variance, size)]
        return ng.sequential([*updates, y])

    def _follow(self, stored: ng.Op, batch: ng.Op, size: ng.Op) -> ng.Op:
        since = next(SERIALS)
        moved = self.rho * stored + (1 - self.rho) * batch
        with needs_floats(), ng.metadata(guard=True):  # it only picks
            moved = ng.where(size, moved, stored)
        return in_turn(ng.assign(stored, moved), since)


def batch_norm_from(option: bool | BatchNorm, dtype: np.dtype | None) -> BatchNorm | None:
    """The layer that a `batch_norm` argument asks for, if any."""
    if isinstance(option, BatchNorm):
        return option
    if option not in (True, False, None):
        raise ValueError(report(f"batch_norm must be True, False or a BatchNorm, not {option!r}"))
    return BatchNorm(dtype=dtype) if option else None


class _OverFeatures(Layer):
    gamma: ng.Op

    def __init__(self, axes: AxesLike, eps: float, **options: Any) -> None:
        super().__init__(**options)
        self.axes = None if axes is None else listed(axes)
        self.eps = _epsilon(eps)

    def _over(self, x: ng.Op) -> ng.Axes:
        """The axes to normalise. The first call makes `gamma` on them."""
        over = x.axes.feature_axes() if self.axes is None else own_axes(self.name, x, self.axes)
        if not over:
            raise self._error("the input has no axis to normalise", x, "Give axes.")
        if self.axes is None:
            check_kept(self.name, over, "list the axes to normalise in axes=")
        if not self.initialized:
            self.gamma = self._weight("gamma", over, 1.0, x)
        self._require_same(self.gamma.axes, over, x)
        return over


def _like(x: ng.Op, y: ng.Op, weight: ng.Op) -> ng.Op:
    return ng.axes_with_order(ng.cast(y, promote(x.dtype, weight.dtype)), x.axes)


class LayerNorm(_OverFeatures):
    """Normalises over `axes`, by default the feature axes, then scales and shifts.

    `gamma`, from 1, and `beta`, from 0, have those axes. The result keeps the input's order.
    """

    beta: ng.Op

    def __init__(self, axes: AxesLike = None, eps: float = 1e-5, **options: Any) -> None:
        super().__init__(axes, eps, **options)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        over = self._over(x)
        if not self.initialized:
            self.beta = self._weight("beta", over, 0.0, x)
        _, centred, variance = _moments(_widened(x), over)
        y = centred * ng.reciprocal(ng.sqrt(variance + self.eps)) * self.gamma + self.beta
        return _like(x, y, self.gamma)


class RMSNorm(_OverFeatures):
    """Divides by the root of the mean square over `axes`, by default the feature axes.

    It then scales by `gamma`, which has those axes and starts at 1.
    """

    def __init__(self, axes: AxesLike = None, eps: float = 1e-6, **options: Any) -> None:
        super().__init__(axes, eps, **options)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        over, wide = self._over(x), _widened(x)
        scale = ng.rsqrt(ng.mean(squared_magnitude(wide), over=over) + self.eps)
        return _like(x, wide * scale * self.gamma, self.gamma)


class GroupNorm(Layer):
    """Normalises each sample's channels in `groups` equal runs, over all other axes too.

    `gamma`, from 1, and `beta`, from 0, then scale and shift each channel. An input without the
    call's `channel_axes` must have one feature axis, which stands for them.
    """

    gamma: ng.Op
    beta: ng.Op

    def __init__(self, groups: int, eps: float = 1e-5, **options: Any) -> None:
        super().__init__(**options)
        self.groups, self.eps = count("groups", groups), _epsilon(eps)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, channel_axes: AxisLike = "C") -> ng.Op:
        channels = x.axes & channel_axes or x.axes.feature_axes()
        if len(channels) != 1:
            raise self._error("the input has no channel axis", x, "Name it with channel_axes=.")
        check_kept(self.name, x.axes.sample_axes() - channels, flags=["batch"])
        (length,) = known_shape(channels)
        if length % self.groups:
            problem = f"{length} channels cannot be shared equally among {self.groups} groups"
            raise self._error(problem, x, "Choose a number of groups that divides them.")
        if not self.initialized:
            self.gamma = self._weight("gamma", channels, 1.0, x)
            self.beta = self._weight("beta", channels, 0.0, x)
        self._require_same(self.gamma.axes, channels, x)
        parts = ng.make_axis(self.groups), ng.make_axis(length // self.groups)
        grouped = ng.split_axis(_widened(x), channels[0], parts)
        _, centred, variance = _moments(grouped, grouped.axes.sample_axes() - parts[0])
        y = ng.axes_with_order(centred * ng.rsqrt(variance + self.eps), grouped.axes)
        return _like(x, ng.reshape(y, x.axes) * self.gamma + self.beta, self.gamma)


class LRN(Layer):
    """Local response normalisation: divides by `(k + alpha·m)^beta`.

    `m` is the mean square of `size` neighbouring channels, with zeros beyond the ends.
    """

    def __init__(
        self, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 2.0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.size, self.alpha, self.beta, self.k = count("size", size), alpha, beta, k

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, channel_axes: AxisLike = "C") -> ng.Op:
        channel = own_axis(self.name, x, channel_axes)
        ends = (self.size // 2, (self.size - 1) // 2)
        wide = _widened(x)
        squares = ng.pad(
            squared_magnitude(wide), [ends if axis == channel else 0 for axis in x.axes]
        )
        mean_square = ng.pool(squares, {channel.label: self.size}, "avg", stride=1)
        return ng.cast((self.k + self.alpha * mean_square) ** -self.beta * wide, floating(x.dtype))


class Dropout(Layer):
    """In training, zeroes each element at random. Give `rate` or `keep`; neither is `keep=0.5`.

    Args:
        rate: The chance to drop an element. Training divides the others by `1 − rate`, and
            inference changes nothing.
        keep: The chance to keep one. Training leaves those unscaled, and inference multiplies by
            `keep`.

    Attributes:
        mask: The latest training call's op of 0s and 1s.
    """

    mask: ng.Op
    _scales_in_training = False

    def __init__(
        self, *unnamed: float, rate: float | None = None, keep: float | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        if unnamed:
            chance = unnamed[0]
            problem = f"Dropout: {chance} could be the chance to drop an element, or to keep it"
            remedy = f"Write Dropout(keep={chance}) to keep, or Dropout(rate={chance}) to drop."
            raise ValueError(report(problem, remedy=remedy))
        if rate is not None and keep is not None:
            remedy = "Give only rate=, the chance to drop an element."
            raise ValueError(report(f"{self.name}: give rate or keep, not both", remedy=remedy))
        if rate is not None:
            self.keep, self._scales_in_training = 1 - _fraction("rate", rate), True
        else:
            self.keep = _fraction("keep", 0.5 if keep is None else keep)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        dtype = floating(x.dtype)
        if Layer.inference_mode:
            return ng.cast(x, dtype) if self._scales_in_training else self.keep * x
        if self.keep == 1:
            self.mask = ng.constant(1, x.axes, dtype)
        else:
            with only_for_training():
                self.mask = ng.less(ng.uniform(x.axes), self.keep, dtype=dtype)
        if self._scales_in_training and 0 < self.keep < 1:
            return ng.cast(_widened(x * self.mask) * (1 / self.keep), dtype)
        return x * self.mask
