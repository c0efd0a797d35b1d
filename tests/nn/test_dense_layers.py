"""Linear, Bias, Affine, LookupTable, the activations and the initialisers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from against_torch import Case, evaluate, on

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum
from axgraph.testing import assert_allclose


def test_affine_sums_the_features_and_keeps_time_and_batch(transformer_factory):
    case = Case(0)
    x = case.input(A=3, B=2, REC=4, N=5)
    layer = nn.Affine(axes={"A": 7}, activation=nn.Tanh())
    y = layer(x)
    W, b = layer.linear.W, layer.bias.W
    assert y.axes == ng.make_axes({"A": 7}) + (x.axes - x.axes.feature_axes())
    assert W.axes[1:] == x.axes.feature_axes() and nn.is_shadow_axis(W.axes[0])
    summed = "".join(W.axes[1:].names)

    def formula(t):
        return torch.tanh(torch.einsum(f"o{summed},ABtn->tno", t[W], t[x]) + t[b])

    case.check(layer, y, ["REC", "N", "A"], formula)


def test_linear_keeps_the_axes_that_it_is_told_to(transformer_factory):
    case = Case(1)
    x = case.input(F=3, T=4, N=2)
    layer = nn.Linear(axes={"P": 2, "Q": 3}, keep_axes=["T", "N"])
    y = layer(x)
    case.check(layer, y, list("PQTN"), lambda t: torch.einsum("pqf,ftn->pqtn", t[layer.W], t[x]))


def test_bias_is_for_each_channel_only_if_shared():
    x = on(N=2, C=3, H=4)
    shared, separate, plain = nn.Bias(), nn.Bias(shared=False), nn.Bias()
    assert shared(x).axes == separate(x).axes == x.axes
    plain(on(F=3, G=2, REC=2, N=2))
    assert [layer.W.axes.names for layer in (shared, separate, plain)] == [
        ("C",),
        ("C", "H"),
        ("F", "G"),
    ]


def test_affine_has_a_zero_bias_unless_it_has_a_batch_norm():
    plain, normalised = nn.Affine(nout=3), nn.Affine(nout=3, batch_norm=nn.BatchNorm(rho=0.5))
    plain(on(F=2, N=4)), normalised(on(F=2, N=4))
    assert not plain.bias.W.initial_value.any()
    assert normalised.bias is None and normalised.batch_norm.rho == 0.5
    assert list(normalised.variables) == ["Linear/W", "BatchNorm/gamma", "BatchNorm/beta"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(), "exactly one of nout and axes"),
        (lambda: nn.Linear(nout=2, axes={"F": 2}), "exactly one of nout and axes"),
        (lambda: nn.Linear(nout=0), "nout must be a whole number"),
        (lambda: nn.Linear(axes={"N": 2}), "kept or shadow"),
        (lambda: nn.Linear(axes=nn.make_shadow_axis(ng.make_axis(2))), "kept or shadow"),
        (lambda: nn.Linear(nout=2)(on(F=None, N=2)), "needs known lengths"),
        (lambda: nn.Linear(np.ones((3, 3)), nout=2)(on(F=4, N=2)), r"shape \(3, 3\)"),
        (lambda: nn.Linear(nout=2, dtype=np.int32), "float dtype"),
        (lambda: nn.Affine(nout=2, batch_norm=True, bias_init=0.0), "bias of its own"),
        (lambda: nn.Affine(nout=2, activation=nn.Tanh), "activation cannot be"),
        (lambda: nn.LookupTable(4, 2, pad_idx=4), "pad_idx must be from 0 to 3"),
        (lambda: nn.LookupTable(4, 2)(on(F=2, N=2)), "already have the output axis"),
    ],
)
def test_misuse_of_dense_layers_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("other", [{"G": 3, "N": 2}, {"F": 4, "N": 2}, {"F": 3, "G": 2, "N": 2}])
def test_a_layer_refuses_features_unlike_its_first(other):
    layer = nn.Affine(nout=2)
    layer(on(F=3, N=2))
    with pytest.raises(ng.IncompatibleAxesError, match=r"test_dense_layers\.py"):
        layer(on(**other))


def test_lookup_accumulates_repeats_and_spares_the_padding_row(transformer_factory):
    x, table = on(N=2, REC=3), np.arange(1.0, 9).reshape(4, 2)
    indices = np.array([[3, 1, 3], [0, 3, 1]])
    layer = nn.LookupTable(4, 2, table, pad_idx=1)
    y = layer(x)
    assert y.axes.names == ("F", "REC", "N") and layer.W.axes.names == ("V", "F")
    rows, gradient = evaluate([y, ng.deriv(ng.sum(y, out_axes=()), layer.W)], {x: indices})
    table[1] = 0
    assert_allclose(rows, table[indices].T)
    assert_allclose(gradient, [[1, 1], [0, 0], [0, 0], [3, 3]])


def test_lookup_refuses_an_index_out_of_range_and_trains_nothing(transformer_factory):
    x, layer = on(N=2), nn.LookupTable(4, 2, 1.0)
    update = GradientDescentMomentum(1.0)(ng.sum(layer(x)))
    with ngt.make_transformer() as transformer:
        step = transformer.computation(update, x)
        for index in (4, -1):
            with pytest.raises(IndexError, match=str(index)):
                step([0, index])
        assert_allclose(transformer.get_value(layer.W), np.ones((4, 2)))


def test_a_frozen_table_is_no_variable():
    layer = nn.LookupTable(4, 2, update=False)
    assert not layer(on(N=2)).variables()
    assert layer.W.initial_value.all()


def test_activations_and_their_gradients(transformer_factory):
    formulas = {
        nn.Identity(): lambda x: x,
        nn.Rectlin(): F.relu,
        nn.Rectlin(slope=0.2): lambda x: F.leaky_relu(x, 0.2),
        nn.Rectlinclip(slope=0.1, cutoff=0.4): lambda x: F.leaky_relu(x, 0.1).clamp(max=0.4),
        nn.Explin(alpha=0.7): lambda x: F.elu(x, 0.7),
        nn.Normalizer(4): lambda x: x / 4,
        nn.Softmax(): lambda x: F.softmax(x, 0),
        nn.Tanh(): torch.tanh,
        nn.Logistic(): torch.sigmoid,
    }
    case = Case(2)
    x = case.input(F=5, N=3)
    layer = nn.Parallel(map(nn.Activation, formulas), mode=None)
    y = ng.stack(layer(x), ng.make_axis(len(formulas), "A"))
    case.check(layer, y, list("AFN"), lambda t: torch.stack([f(t[x]) for f in formulas.values()]))


@pytest.mark.parametrize(
    ("init", "mean", "std", "bound"),
    [
        (nn.ConstantInit(3), 3, 0, 3),
        (nn.GaussianInit(1, 2), 1, 2, np.inf),
        (nn.UniformInit(-1, 3), 1, 4 / 12**0.5, 3),
        (nn.GlorotInit(), 0, (2 / 400) ** 0.5, (6 / 400) ** 0.5),
        (nn.XavierInit(), 0, (1 / 300) ** 0.5, (3 / 300) ** 0.5),
        (nn.KaimingInit(), 0, (2 / 300) ** 0.5, np.inf),
    ],
)
def test_initialisers_see_a_layers_fan_in_and_fan_out(init, mean, std, bound):
    def weights():
        np.random.seed(0)
        layer = nn.Linear(init, nout=100)
        layer(on(A=20, B=15, N=1))
        return layer.W.initial_value

    values = weights()
    assert values.shape == (100, 20, 15) and np.abs(values).max() <= bound
    assert values.mean() == pytest.approx(mean, abs=std / 40)
    assert values.std() == pytest.approx(std, rel=0.02)
    np.testing.assert_array_equal(values, weights())


@pytest.mark.parametrize(
    ("kind", "sizes", "meant"),
    [
        (nn.Linear, (2, 3), "Linear(nout=3)"),
        (nn.Linear, (np.int64(2), 3), "Linear(nout=3)"),
        (nn.Affine, (128,), "Affine(nout=128)"),
        (nn.Affine, (None, 4, 1), "bias_init=1"),
        (nn.Bias, (5,), "Bias()"),
        (nn.LookupTable, (9, 4, 1), "pad_idx=1"),
        (nn.Recurrent, (10, 20), "Recurrent(nout=20)"),
        (nn.LSTM, (10, 20, 2), "LSTM(nout=20, layers=2)"),
        (nn.GRU, (10, 20), "GRU(nout=20)"),
        (nn.BiRNN, (10, 20), "BiRNN(nout=20)"),
        (nn.RNNCell, (10, 20), "RNNCell(nout=20)"),
    ],
)
def test_a_size_in_an_initialisers_place_is_refused(kind, sizes, meant):
    with pytest.raises(ValueError, match="stands where the initialiser") as caught:
        kind(*sizes)
    assert meant in str(caught.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Linear(init=2, nout=3),
        lambda: nn.Linear(2.0, 3),
        lambda: nn.Affine(init=2, nout=3, bias_init=2),
        lambda: nn.Affine(weight_init=2, nout=3),
        lambda: nn.LSTM(3, init=2, layers=2),
        lambda: nn.BiRNN(3, init=2, layer=nn.GRU, layers=2),
        lambda: nn.RNNCell(3, init=2),
    ],
)
def test_a_whole_number_by_name_fills_the_weights(build):
    layer = build()
    layer(ng.placeholder({"N": 2, "F": 2} | ({} if hasattr(layer, "i2h") else {"REC": 2})))
    matrices = [op for op in layer.variables.values() if len(op.axes) == 2]
    assert matrices and all((op.initial_value == 2).all() for op in matrices)
