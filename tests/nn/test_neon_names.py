"""`axgraph.frontends.neon`."""

import itertools

import numpy as np
import pytest
from against_torch import evaluate, on

from axgraph import nn, optimizers, training
from axgraph.frontends import neon


def test_neon_has_every_name():
    for module in (nn, optimizers, training):
        for name in module.__all__:
            ours, theirs = getattr(module, name), getattr(neon, name)
            assert theirs is ours or (theirs.__name__ == name and issubclass(theirs, ours))
        assert set(module.__all__) < set(neon.__all__)
    assert len(set(neon.__all__)) == len(neon.__all__)
    assert all(hasattr(neon, name) for name in neon.__all__)
    assert {"Saver", "FlexNgraphArgparser", "ConvBase"} < set(neon.__all__)
    assert neon.flex_gpu_transformer_name == "flexgpu"
    assert "".join(getattr(neon.ax, letter).name for letter in "CDHWRSTJKMPQ") == "CDHWRSTJKMPQ"


@pytest.mark.filterwarnings("error")
def test_neon_keeps_ngraphs_meanings():
    assert [neon.Dropout(0.3).keep, neon.Dropout().keep] == [0.3, 0.5]
    assert neon.Dropout(rate=0.25).keep == 0.75
    for kind in (neon.LSTM, neon.GRU):
        assert kind(2, activation=abs).gate_activation is abs
        assert kind(2, 1, 1, abs, np.tanh, False, False).gate_activation is np.tanh
        assert kind(2).gate_activation is nn.LSTM(2).gate_activation
    x = on(REC=1, N=1, F=1)
    assert evaluate(neon.LSTM(1, 1, activation=nn.Identity())(x), {x: 2}).item() == 8
    both = neon.BiRNN(2, 1, layers=2)
    both(x)
    assert len(both.side_effects) == 4 and neon.BiRNN(2, reset_cells=True).fwd_rnn.reset_cells
    dense = neon.Sequential([neon.Linear(2, 3), neon.Bias(1), neon.Affine(1, 1, 5)])
    assert evaluate(dense(x), {x: 1}).item() == 14
    assert neon.Recurrent(2, 3).init == neon.RNNCell(2, 3).h2h.init == 3


def test_conv_base_ignores_unknown_keys():
    x = on(C=1, W=5, N=1)
    layer = neon.ConvBase(
        {"W": 2, "K": 1, "R": 9}, neon.ConstantInit(1), {"W": 2, "str_h": 7}, {}, {}
    )
    np.testing.assert_array_equal(evaluate(layer(x), {x: np.c_[1:6][None]}).ravel(), [3, 7])
    assert layer.W.axes.lengths == (1, 1, 1, 2, 1)


def test_the_length_formulas_agree_with_the_layers():
    for size, padding, stride, dilation in itertools.product(
        (1, 3), (0, 1, (2, 1)), (1, 3), (1, 2)
    ):
        x, window = on(W=8, N=1), ((size, 1), None, stride, padding, dilation)
        length = neon.conv_output_dim(8, size, padding, stride, dilation=dilation)
        assert length == nn.Convolution(*window)(x).axes[0].length
        length = neon.deconv_output_dim(8, size, padding, stride, dilation)
        assert length == nn.Deconvolution(*window)(x).axes[0].length


def test_the_length_formulas_refuse_what_cannot_be():
    with pytest.raises(ValueError, match="does not fit"):
        neon.conv_output_dim(2, 3, 0, 1)
    with pytest.raises(ValueError, match="only padding"):
        neon.conv_output_dim(8, 2, 2, 1, pooling=True)
    with pytest.raises(ValueError, match="leaves nothing"):
        neon.deconv_output_dim(1, 2, 1, 1)
