"""Layers refuse an axis that is named like the batch or time, if its flag would matter."""

from functools import partial

import pytest
from against_torch import on

import axgraph as ng
from axgraph import nn


def refused(layer, x):
    """The name of the axis for which calling `layer` raises, or None."""
    try:
        layer(x)
    except ng.AxisError as error:
        assert "treated as a feature" in str(error) and f"at {__file__}:" in str(error)
        return str(error).split("'")[1]
    return None


def unrolled(x):
    return nn.unroll(nn.RNNCell(2), None, x)


DENSE = {"N": 2, "time": 3, "F": 4}
SEQUENCE = {"sample": 2, "REC": 3, "F": 4}
MISTAKEN = [
    (partial(nn.Linear, nout=2), DENSE),
    (partial(nn.Affine, nout=2, activation=ng.softmax), DENSE),
    (partial(nn.Affine, nout=2, keep_axes=["N", "time"], activation=ng.softmax), DENSE),
    (partial(nn.Affine, nout=2, keep_axes=["N", "time"], activation=nn.Softmax()), DENSE),
    (nn.Bias, DENSE),
    (partial(nn.Bias, shared=False), {"sample": 2, "C": 3}),
    (nn.BatchNorm, DENSE),
    (nn.LayerNorm, DENSE),
    (nn.Softmax, DENSE),
    (partial(nn.Activation, ng.log_softmax), DENSE),
    (partial(nn.Sequential, [ng.squared_L2]), SEQUENCE),
    (partial(nn.Parallel, [ng.tanh, ng.relu]), {"N": 2, "time": 3}),
    (partial(nn.Attention, 2), SEQUENCE),
    (partial(nn.LSTM, 2, batch_norm=True), SEQUENCE),
    (partial(nn.BiRNN, 2, reset_cells=True, sum_out=True), SEQUENCE),
    (partial(nn.RNNCell, 2), {"sample": 2, "F": 4}),
    (lambda: unrolled, SEQUENCE),
    (lambda: nn.Sequential([nn.LayerNorm(), nn.Bias(), nn.Affine(nout=2), ng.softmax]), DENSE),
]


@pytest.mark.parametrize(("make", "lengths"), MISTAKEN)
def test_each_mistake_is_refused_until_a_flag_is_given(make, lengths):
    (name,) = {"sample", "time"} & set(lengths)
    assert refused(make(), on(**lengths)) == name
    flag = {"batch" if name == "sample" else "recurrent": False}
    axes = [ng.make_axis(n, key, **flag if key == name else {}) for key, n in lengths.items()]
    assert refused(make(), ng.placeholder(axes)) is None


def test_names_count_in_any_case_and_a_refused_layer_can_be_called_again():
    layer = nn.Affine(nout=2)
    assert refused(layer, on(Samples=1, SEQ_LEN=3, timer=4)) == "Samples"
    assert refused(layer, on(Batch=1, SEQ_LEN=3, timer=4)) == "SEQ_LEN"
    assert layer(on(Batch=1, REC=3, timer=4)).axes.lengths == (2, 1, 3)


@pytest.mark.parametrize(("make", "lengths"), [x for x in MISTAKEN if "sample" in x[1]])
def test_an_axis_named_batch_is_treated_as_n_is(make, lengths):
    results = [
        make()(on(**{name if key == "sample" else key: n for key, n in lengths.items()}))
        for name in ("N", "batch")
    ]
    usual, named = (x[0] if isinstance(x, tuple) else x for x in results)
    assert named.axes.lengths == usual.axes.lengths
    assert named.axes.batch_axes().names == ("batch",)


def test_attention_checks_its_source():
    attend = partial(nn.Attention(2), on(N=2, REC=3, F=4))
    assert refused(attend, on(**SEQUENCE)) == "sample"


BOTH = {"sample": 2, "time": 3, "F": 4}
SIGNAL = {"N": 2, "C": 3, "time": 4}
ALONG_TIME = {"spatial_axes": {"W": "time"}}


@pytest.mark.parametrize(
    ("layer", "lengths"),
    [
        (nn.Affine(nout=2, keep_axes=["sample", "time"], activation=ng.relu), BOTH),
        (nn.Affine(nout=2, keep_axes=["sample", "time"], batch_norm=True), BOTH),
        (nn.Affine(axes={"samples": 5}), {"N": 2, "F": 3}),
        (nn.ResidualModule([nn.LayerNorm("F"), nn.Dropout(rate=0.1), nn.Tanh()]), BOTH),
        (nn.Activation(partial(ng.softmax, normalization_axes="F")), BOTH),
        (partial(nn.BatchNorm(), channel_axes="F"), BOTH),
        (nn.Sequential([nn.Bias(), nn.BatchNorm(), nn.LRN()]), SIGNAL),
        (nn.Parallel([ng.tanh, ng.relu]), SIGNAL),
        (partial(nn.Convolution((3, 2), bias_init=0), **ALONG_TIME), SIGNAL),
        (partial(nn.Deconvolution((3, 2), batch_norm=True), **ALONG_TIME), SIGNAL),
        (partial(nn.Pooling((2,)), **ALONG_TIME), SIGNAL),
        (nn.Attention(2, axis="time"), DENSE),
        (nn.LookupTable(5, 2), {"sample": 2, "time": 3}),
        (nn.GRU(2), {"N": 2, "REC": 3, "time": 4}),
        (nn.Sequential([ng.squared_L2]), DENSE),
        (nn.Sequential([nn.LayerNorm(), nn.Softmax()]), {"sample": 1, "F": 4}),
    ],
)
def test_nothing_is_refused_where_no_flag_would_change_the_result(layer, lengths):
    assert refused(layer, on(**lengths)) is None
