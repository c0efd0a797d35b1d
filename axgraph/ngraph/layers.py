"""nGraph's layers and their helpers, where they differ from those of `axgraph.nn`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import axgraph as ng
from axgraph import nn
from axgraph.errors import report
from axgraph.nn.activations import Transform
from axgraph.nn.convolution import Conv
from axgraph.nn.initializers import Init
from axgraph.nn.layer import count
from axgraph.nn.recurrent import Gated
from axgraph.ops.slicing import width_pair


class Dropout(nn.Dropout):
    """`nn.Dropout`, where a number by position is `keep`."""

    def __init__(self, keep: float | None = None, **options: Any) -> None:
        super().__init__(keep=keep, **options)


class Linear(nn.Linear):
    """`nn.Linear`, where any number by position is an initialiser."""

    _refuses_sizes = False


class Bias(nn.Bias):
    """`nn.Bias`, where any number by position is an initialiser."""

    _refuses_sizes = False


class Affine(nn.Affine):
    """`nn.Affine`, where any number by position is an initialiser."""

    _refuses_sizes = False


class LookupTable(nn.LookupTable):
    """`nn.LookupTable`, where any number by position is an initialiser."""

    _refuses_sizes = False


class Recurrent(nn.Recurrent):
    """`nn.Recurrent`, where any number by position is an initialiser."""

    _refuses_sizes = False


class RNNCell(nn.RNNCell):
    """`nn.RNNCell`, where any number by position is an initialiser."""

    _refuses_sizes = False


class _GatesFollowActivation(Gated):
    _refuses_sizes = False

    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_inner: Init = None,
        activation: Transform | None = None,
        gate_activation: Transform | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        gates = activation if gate_activation is None else gate_activation
        super().__init__(nout, init, init_inner, activation, gates, *args, **options)


class LSTM(_GatesFollowActivation, nn.LSTM):
    """`nn.LSTM`, whose gates use `activation` if that alone is given."""


class GRU(_GatesFollowActivation, nn.GRU):
    """`nn.GRU`, whose gates use `activation` if that alone is given."""


class BiRNN(nn.BiRNN):
    """`nn.BiRNN`, which carries its state from call to call unless `reset_cells` is true."""

    _refuses_sizes = False

    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_inner: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | nn.BatchNorm = False,
        reset_cells: bool = False,
        *args: Any,
        **options: Any,
    ) -> None:
        given = nout, init, init_inner, activation, batch_norm, reset_cells
        super().__init__(*given, *args, **options)


class ConvBase(Conv):
    """A `Convolution` without bias or activation. Its weights are `W`.

    `filter_shape` is a dict with the key `K` and any of `D`, `H` and `W`, which are otherwise 1.
    `strides`, `padding` and `dilation` are dicts by those three letters. Other keys are ignored.
    """

    def __init__(
        self,
        filter_shape: Mapping[str, int],
        init: Init = None,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        **options: Any,
    ) -> None:
        if isinstance(filter_shape, Mapping):
            filter_shape = {"W": 1} | _only("DHWK", filter_shape)
        window = (_only("DHW", option) for option in (strides, padding, dilation))
        super().__init__(filter_shape, init, *window, **options)


def _only(letters: str, option: Any) -> Any:
    if not isinstance(option, Mapping):
        return option
    return {letter: option[letter] for letter in letters if letter in option}


def conv_output_dim(
    X: int, S: int, padding: Any, strides: int, pooling: bool = False, dilation: int = 1
) -> int:
    """How many places a window of size `S` takes along an axis of length `X`.

    `padding` is a count for both ends, or a pair. With `pooling`, it must be less than the window.
    """
    widths, reach = width_pair("conv_output_dim", padding), _reach(S, dilation)
    if pooling and max(widths) >= reach:
        problem = f"with padding {padding}, a pooling window of {reach} would hold only padding"
        raise ValueError(report(problem, remedy="Pad less."))
    padded = X + sum(widths)
    if padded < reach:
        problem = f"a window of {reach} does not fit an axis of {padded} with its padding"
        raise ValueError(report(problem, remedy="Pad more, or shrink the window."))
    return (padded - reach) // count("strides", strides) + 1


def deconv_output_dim(X: int, S: int, padding: Any, strides: int, dilation: int = 1) -> int:
    """The length to which a deconvolution with a window of size `S` takes an axis of length `X`."""
    whole = count("strides", strides) * (X - 1) + _reach(S, dilation)
    length = whole - sum(width_pair("deconv_output_dim", padding))
    if length < 1:
        problem = f"padding {padding} leaves nothing of a result of length {whole}"
        raise ValueError(report(problem, remedy="Pad less."))
    return length


def _reach(size: int, dilation: int) -> int:
    return count("dilation", dilation) * (count("S", size) - 1) + 1
