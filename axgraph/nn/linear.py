"""Fully connected layers, biases and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

import axgraph as ng
from axgraph.axes import AxesLike, listed
from axgraph.errors import report
from axgraph.graph.dtypes import default_float
from axgraph.graph.matching import own_axes
from axgraph.graph.roles import is_shadow_axis
from axgraph.nn.activations import Identity, Transform
from axgraph.nn.arguments import dense_sizes, refusing_sizes
from axgraph.nn.features import applied, check_kept, check_summed
from axgraph.nn.initializers import GaussianInit, GlorotInit, Init
from axgraph.nn.layer import Layer, as_transform, count
from axgraph.nn.normalization import BatchNorm, batch_norm_from
from axgraph.nn.projection import project
from axgraph.nn.shared_axes import make_shadow_axis, shadows
from axgraph.nn.starting_values import starting_value
from axgraph.nn.subgraph import SubGraph
from axgraph.ops.storage import initial_array


class Linear(Layer):
    """Multiplies by the weights `W`, which have the output axes and then the summed input axes.

    The result has the output axes, and then the kept ones.

    Args:
        init: The initialiser of `W`; by default `GlorotInit()`.
        nout: The length of a new, unnamed output axis.
        axes: The output axes, in place of `nout`. They may reuse the names of summed axes.
        keep_axes: The input axes not to sum over; by default the batch and recurrent axes.
    """

    W: ng.Op

    @refusing_sizes(dense_sizes)
    def __init__(
        self,
        init: Init = None,
        nout: int | None = None,
        axes: AxesLike = None,
        keep_axes: AxesLike = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (nout is None) == (axes is None):
            raise ValueError(report(f"{self.name}: give exactly one of nout and axes"))
        self.axes = ng.make_axes(ng.make_axis(count("nout", nout)) if axes is None else axes)
        self.init = GlorotInit() if init is None else init
        self.keep_axes = None if keep_axes is None else listed(keep_axes)
        kept = self.axes - self.axes.feature_axes() if keep_axes is None else self.axes & keep_axes
        for axis in self.axes:
            if axis in kept or is_shadow_axis(axis):
                problem = f"{self.name}: {axis.label!r} is a kept or shadow axis, not an output"
                raise ng.IncompatibleAxesError(report(problem, remedy="Choose another name."))

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        if self.keep_axes is None:
            inputs = x.axes.feature_axes()
            check_summed(self.name, inputs, alternative="list the axes to keep in keep_axes=")
        else:
            inputs = x.axes - own_axes(self.name, x, self.keep_axes)
        if not self.initialized:
            self.W = self._weight("W", shadows(self.axes) + inputs, self.init, x)
        self._require_same(self.W.axes[len(self.axes) :], inputs, x)
        return project(self.W, x, self.axes)


class Bias(Layer):
    """Adds the weights `W`: one for each channel if `shared`, and otherwise for each feature.

    `init` defaults to zeros. The call's `channel_axes` name the channels; an input without them
    gets a weight for each feature.
    """

    W: ng.Op

    @refusing_sizes(lambda *_: "")
    def __init__(self, init: Init = None, shared: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.init = 0.0 if init is None else init
        self.shared = shared

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, channel_axes: AxesLike = "C") -> ng.Op:
        channels = x.axes & channel_axes
        if channels and self.shared:
            axes = channels
        else:
            axes = x.axes.feature_axes()
            check_kept(self.name, axes)
        if not self.initialized:
            self.W = self._weight("W", axes, self.init, x)
        self._require_same(self.W.axes, axes, x)
        return self.W + x


class Finishing(Layer):
    """A layer that follows its product with a bias or a batch norm, and then an activation."""

    def __init__(
        self,
        bias_init: Init,
        activation: Transform | None,
        batch_norm: bool | BatchNorm,
        default_bias: Init,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if batch_norm and bias_init is not None:
            problem = f"{self.name}: batch_norm has a bias of its own, so bias_init cannot be given"
            raise ValueError(report(problem, remedy="Use batch_norm=BatchNorm(init_beta=...)."))
        self.activation = as_transform("activation", activation, Identity())
        self.batch_norm = batch_norm_from(batch_norm, self.dtype)
        init = default_bias if bias_init is None else bias_init
        self.bias = None if batch_norm or init is None else Bias(init=init, dtype=self.dtype)

    def _finish(self, product: ng.Op, channel_axes: AxesLike) -> ng.Op:
        shift = self.batch_norm or self.bias
        return applied(self.activation, shift(product, channel_axes) if shift else product)


class Affine(Finishing):
    """A fully connected layer: `.linear`, then `.bias` or `.batch_norm`, then `activation`.

    `init` (or `weight_init`), `nout`, `axes` and `keep_axes` are `Linear`'s. The bias starts at
    zero unless `bias_init` is given. `batch_norm`, True or a `BatchNorm`, takes the bias's place.
    """

    @refusing_sizes(dense_sizes)
    def __init__(
        self,
        weight_init: Init = None,
        nout: int | None = None,
        bias_init: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        axes: AxesLike = None,
        *,
        init: Init = None,
        keep_axes: AxesLike = None,
        **options: Any,
    ) -> None:
        super().__init__(bias_init, activation, batch_norm, 0.0, **options)
        if init is not None and weight_init is not None:
            raise ValueError(report(f"{self.name}: give init or weight_init, which are the same"))
        init = weight_init if init is None else init
        self.linear = Linear(init=init, nout=nout, axes=axes, keep_axes=keep_axes, dtype=self.dtype)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        outputs = self.linear.axes
        return self._finish(self.linear(x), outputs & "C" or outputs)


class LookupTable(Layer):
    """An embedding: replaces each index by its row of `W`, which has the axes `(V, F)`.

    The result has `F` first and the batch axis last.

    Args:
        vocab_size: The number of rows.
        embed_dim: Their length, or an axis to use in place of `F`.
        init: The initialiser of `W`; by default normal with a standard deviation of 1.
        update: If false, `W` is stored but not trainable, so that no optimizer changes it.
        pad_idx: A row that starts at zero and gets no gradient.
    """

    W: ng.Op

    @refusing_sizes(lambda *sizes: f"..., pad_idx={sizes[-1]}")
    def __init__(
        self,
        vocab_size: int,
        embed_dim: int | ng.Axis,
        init: Init = None,
        update: bool = True,
        pad_idx: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._rows = ng.make_axis(count("vocab_size", vocab_size), "V")
        if not isinstance(embed_dim, ng.Axis):
            embed_dim = ng.make_axis(count("embed_dim", embed_dim), "F")
        self._features = embed_dim
        if pad_idx is not None and pad_idx not in range(vocab_size):
            raise ValueError(report(f"pad_idx must be from 0 to {vocab_size - 1}, not {pad_idx!r}"))
        self.init = GaussianInit(std=1.0) if init is None else init
        self.update, self.pad_idx = update, None if pad_idx is None else int(pad_idx)

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op) -> ng.Op:
        if self._features in x.axes:
            problem = f"the indices already have the output axis {self._features.label!r}"
            raise self._error(problem, x, "Rename it, or give another axis as embed_dim.")
        if not self.initialized:
            self.W = self._table()
        rows = self._rows.alias()
        found = ng.take(ng.cast_axes(self.W, [rows, self._features]), x, rows)
        if not self.update:
            found = ng.stop_gradient(found)
        elif self.pad_idx is not None:
            is_padding = ng.equal(ng.cast(x, np.int64), self.pad_idx)
            found = ng.where(is_padding, ng.stop_gradient(found), found)
        order = self._features + x.axes.sample_axes() + x.axes.batch_axes()
        return ng.axes_with_order(found, order)

    def _table(self) -> ng.Op:
        dtype = default_float() if self.dtype is None else self.dtype

        def value(axes: ng.Axes) -> Any:
            init = self.init
            if callable(init):
                init = init(self._rows + make_shadow_axis(self._features))
            rows = starting_value(f"{self.name}/W", init, axes)
            if self.pad_idx is not None:
                rows = np.full(axes.lengths, initial_array("variable", axes, dtype, rows))
                rows[self.pad_idx] = 0
            return rows

        storage = ng.variable if self.update else ng.persistent_tensor
        return storage(self._rows + self._features, dtype, value, name="W")
