"""Convolution, deconvolution, pooling and upsampling layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import axgraph as ng
from axgraph.axes import AxisLike
from axgraph.errors import report
from axgraph.nn.activations import Transform
from axgraph.nn.initializers import Init, KaimingInit, known_shape
from axgraph.nn.layer import Layer, count
from axgraph.nn.linear import Finishing
from axgraph.nn.normalization import BatchNorm
from axgraph.nn.shared_axes import make_shadow_axis
from axgraph.nn.spatial import (
    SPATIAL,
    Layout,
    Shape,
    SpatialAxes,
    by_letter,
    option_by_letter,
    sizes_by_letter,
)
from axgraph.nn.subgraph import SubGraph


class Conv(Layer):
    """The bare product inside a `Convolution`. `W` has the axes `(C / groups, D, H, W, K)`."""

    W: ng.Op
    _weight_order: ClassVar[str] = "CDHWK"
    _product: ClassVar[Callable[..., ng.Op]] = staticmethod(ng.conv)

    def __init__(
        self,
        filter_shape: Shape,
        init: Init = None,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        *,
        groups: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.groups = count("groups", groups)
        self.filter_shape = sizes = sizes_by_letter("filter_shape", filter_shape, (*SPATIAL, "K"))
        if "K" not in sizes or len(sizes) < 2:
            problem = f"filter_shape {filter_shape!r} needs a window and a number of filters"
            remedy = "Give (W, K), (H, W, K), (D, H, W, K) or a dict with those keys."
            raise ValueError(report(problem, remedy=remedy))
        self.init = KaimingInit() if init is None else init
        self.strides = option_by_letter("strides", strides, SPATIAL, sizes)
        self.padding = option_by_letter("padding", padding, SPATIAL, sizes)
        self.dilation = option_by_letter("dilation", dilation, SPATIAL, sizes)

    @SubGraph.scope_op_creation
    def __call__(
        self, x: ng.Op, channel_axes: AxisLike = "C", spatial_axes: SpatialAxes = SPATIAL
    ) -> ng.Op:
        layout = Layout(self.name, x, channel_axes, spatial_axes)
        letters = layout.sliding(self.filter_shape, SPATIAL)
        x = layout.expanded(x, ["C", *letters])
        channel = x.axes.get_by_names(layout.labels["C"])
        if self.groups > 1 and (
            known_shape(channel)[0] % self.groups or self.filter_shape["K"] % self.groups
        ):
            problem = f"the channels and filters cannot be shared among {self.groups} groups"
            raise self._error(problem, x, "Choose a number of groups that divides both.")
        if not self.initialized:
            own = {key: ng.make_axis(self.filter_shape.get(key, 1), key) for key in "DHWK"}
            own |= {"C": channel.alias("C"), "K": make_shadow_axis(own["K"])}
            if self.groups > 1:
                own["C"] = ng.make_axis(known_shape(channel)[0] // self.groups, "C")
            axes = ng.make_axes([own[key] for key in self._weight_order])
            self.W = self._weight("W", axes, self.init, x)

        # The filters get axes that cannot clash with the input's, whatever this call names them.
        own = dict(zip(self._weight_order, self.W.axes, strict=True))
        used = {key: own[key].alias() for key in own if key in ("K", *letters)}
        used["C"] = channel.with_extent(own["C"].extent)
        filters = ng.reshape(self.W, [used[key] for key in own if key in used])
        grouping: dict[str, Any] = {}
        if self.groups > 1:
            grouping["keep"] = group = ng.make_axis(self.groups)
            within = ng.make_axis(self.filter_shape["K"] // self.groups)
            x = ng.split_axis(x, channel, [group, used["C"]])
            filters = ng.split_axis(filters, used["K"], [group, within])
        y = type(self)._product(
            x,
            filters,
            layout.by_axis(used, letters, None),
            stride=layout.by_axis(self.strides, letters, 1),
            padding=layout.by_axis(self.padding, letters, 0),
            dilation=layout.by_axis(self.dilation, letters, 1),
            **grouping,
        )
        if grouping:
            others = y.axes - [group, within]
            y = ng.reshape(ng.axes_with_order(y, others + group + within), others + used["K"])
        out = channel.with_extent(own["K"].extent)
        y = ng.cast_axes(y, [out if axis == used["K"] else axis for axis in y.axes])
        return layout.restored(self._cropped(y, layout))

    def _cropped(self, y: ng.Op, layout: Layout) -> ng.Op:
        return y


class Deconv(Conv):
    """The bare product inside a `Deconvolution`. `W` has the axes `(K, D, H, W, C)`."""

    _weight_order = "KDHWC"
    _product = staticmethod(ng.conv_transpose)

    def __init__(self, *args: Any, out_shape: Shape | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.out_shape = {}
        if out_shape is not None:
            self.out_shape = sizes_by_letter("deconv_out_shape", out_shape, SPATIAL)

    def _cropped(self, y: ng.Op, layout: Layout) -> ng.Op:
        crops = {}
        for letter, wanted in self.out_shape.items():
            label = layout.labels[letter]
            length = y.axes.get_by_names(label).length if label in y.axes else 1
            if length is None or length < wanted:
                problem = f"cannot crop axis {label!r} of length {length} to {wanted}"
                raise self._error(problem, y, "deconv_out_shape must fit within known lengths.")
            if length > wanted:
                start = (length - wanted) // 2
                crops[label] = slice(start, start + wanted)
        return y[crops] if crops else y


class Convolution(Finishing):
    """Slides K filters over one to three spatial axes: `.conv`, any bias, then `activation`.

    The result keeps the input's axis names and order, with K channels.

    Args:
        filter_shape: `(W, K)`, `(H, W, K)`, `(D, H, W, K)`, or a dict with such keys.
        filter_init: The initialiser of `.conv.W`, on `(C, D, H, W, K)`; by default `KaimingInit()`.
        strides: The window's step: one number, or a dict by letter. So is `dilation`.
        padding: A number, a pair (before, after), "valid", "same", "full" or "causal"; or a dict
            of those by letter.
        bias_init: The initialiser of `.bias`. Without it there is no bias.
        batch_norm: True or a `BatchNorm`, in place of a bias.
        groups: Divide the channels and the filters into this many runs. A filter sees only its own
            run's channels, so `.conv.W` has that many times fewer.
    """

    def __init__(
        self,
        filter_shape: Shape,
        filter_init: Init = None,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        bias_init: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        *,
        groups: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(bias_init, activation, batch_norm, None, **options)
        self.groups = groups
        self.conv = self._make_conv(filter_shape, filter_init, strides, padding, dilation)

    def _make_conv(self, *settings: Any) -> Conv:
        return Conv(*settings, groups=self.groups, dtype=self.dtype)

    @SubGraph.scope_op_creation
    def __call__(
        self, x: ng.Op, channel_axes: AxisLike = "C", spatial_axes: SpatialAxes = SPATIAL
    ) -> ng.Op:
        layout = Layout(self.name, x, channel_axes, spatial_axes)
        y = self.conv(layout.expanded(x, "C"), channel_axes, spatial_axes)
        return layout.restored(self._finish(y, layout.labels["C"]))


class Deconvolution(Convolution):
    """The transpose of a `Convolution`, which enlarges the spatial axes by `strides`.

    `.conv.W` has the axes `(K, D, H, W, C)`. `deconv_out_shape`, lengths for `(D, H, W)`, crops
    the result about its centre. The other arguments are `Convolution`'s.
    """

    def __init__(
        self,
        filter_shape: Shape,
        filter_init: Init = None,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        bias_init: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        deconv_out_shape: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        self.deconv_out_shape = deconv_out_shape
        window = filter_shape, filter_init, strides, padding, dilation
        super().__init__(*window, bias_init, activation, batch_norm, **options)

    def _make_conv(self, *settings: Any) -> Conv:
        if self.groups != 1:
            raise ValueError(report("a Deconvolution has no groups"))
        return Deconv(*settings, out_shape=self.deconv_out_shape, dtype=self.dtype)


class Pooling(Layer):
    """Takes the maximum, or with `pool_type="avg"` the mean, of each window. Padding never counts.

    `pool_shape` gives sizes for the last of `(C, D, H, W)`, or is a dict with such keys. `strides`
    and `padding` are as for `Convolution`; note that `strides` is 1 unless given.
    """

    def __init__(
        self,
        pool_shape: Shape,
        strides: Any = 1,
        padding: Any = 0,
        pool_type: str = "max",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if pool_type not in ("max", "avg"):
            raise ValueError(report(f"pool_type must be 'max' or 'avg', not {pool_type!r}"))
        self.pool_type = pool_type
        self.pool_shape = sizes = sizes_by_letter("pool_shape", pool_shape, "CDHW")
        self.strides = option_by_letter("strides", strides, "CDHW", sizes)
        self.padding = option_by_letter("padding", padding, "CDHW", sizes)

    @SubGraph.scope_op_creation
    def __call__(
        self, x: ng.Op, channel_axes: AxisLike = "C", spatial_axes: SpatialAxes = SPATIAL
    ) -> ng.Op:
        layout = Layout(self.name, x, channel_axes, spatial_axes)
        mentioned = self.pool_shape | self.strides | self.padding
        letters = layout.sliding(self.pool_shape, [key for key in "CDHW" if key in mentioned])
        y = ng.pool(
            layout.expanded(x, letters),
            layout.by_axis(self.pool_shape, letters, 1),
            self.pool_type,
            stride=layout.by_axis(self.strides, letters, 1),
            padding=layout.by_axis(self.padding, letters, 0),
        )
        return layout.restored(y)


class Upsample(Layer):
    """Makes the spatial axes `factor` times as long, rounded down, with `ng.resize`'s `method`.

    `factor` is one number, or a dict by letter.
    """

    def __init__(self, factor: Any = 2, method: str = "nearest", **options: Any) -> None:
        super().__init__(**options)
        factors = factor if isinstance(factor, Mapping) else dict.fromkeys(SPATIAL, factor)
        self.factors, self.method = by_letter("factor", factors, SPATIAL), method
        if not all(isinstance(x, Real) and 0 < float(x) < math.inf for x in self.factors.values()):
            raise ValueError(report(f"factor must be a positive number, not {factor!r}"))

    @SubGraph.scope_op_creation
    def __call__(
        self, x: ng.Op, channel_axes: AxisLike = "C", spatial_axes: SpatialAxes = SPATIAL
    ) -> ng.Op:
        layout, lengths = Layout(self.name, x, channel_axes, spatial_axes), {}
        for letter in filter(layout.has, self.factors):
            axis, ratio = (
                x.axes.get_by_names(layout.labels[letter]),
                Fraction(str(self.factors[letter])),
            )
            lengths[axis] = axis.resized(partial(_scaled, ratio.limit_denominator(10**6)))
        return ng.resize(x, lengths, self.method)


def _scaled(ratio: Fraction, length: int) -> int:
    return length * ratio.numerator // ratio.denominator
