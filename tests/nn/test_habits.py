"""What PyTorch's users write by habit either works, or gets our spelling."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam

DATA = np.ones((2, 3))


def network():
    return nn.Sequential([nn.Affine(nout=4), ng.relu, nn.Affine(nout=2)])


@pytest.mark.parametrize(
    "data", [DATA, xarray.DataArray(DATA, dims=["N", "F"]), pd.DataFrame(DATA), torch.ones(2, 3)]
)
@pytest.mark.parametrize(
    "make", [network, nn.LayerNorm, lambda: nn.Attention(1), lambda: nn.GRU(2)]
)
def test_a_layer_on_data(make, data):
    with pytest.raises(TypeError, match=r"(?s)takes an op, not the data.*ng.placeholder"):
        make()(data)


@pytest.mark.parametrize(
    ("habit", "error", "spelling"),
    [
        (lambda w: w.grad, AttributeError, "ng.deriv"),
        (lambda w: w.numpy(), AttributeError, "get_value"),
        (lambda w: ng.sum(w).backward(), AttributeError, "Adam"),
        (lambda w: w.view(-1), AttributeError, "merge_axes"),
        (np.asarray, TypeError, "get_value"),
        (lambda w: np.array([w, w]), TypeError, "get_value"),
        (lambda _: network().parameters(), AttributeError, "variables"),
        (lambda _: network().eval(), AttributeError, "training=False"),
        (lambda _: Adam().step(), AttributeError, "computation"),
    ],
)
def test_the_error_shows_our_spelling(habit, error, spelling):
    with pytest.raises(error, match=spelling):
        habit(ng.variable({"F": 3}))


def test_a_layer_of_your_own_may_use_those_names():
    class Own(nn.Layer):
        def __init__(self):
            super().__init__()
            self.parameters = [1]

        def train(self):
            return 2

    assert (Own().parameters, Own().train()) == ([1], 2)
    assert not hasattr(network(), "parameters")


def test_a_sequential_is_a_sequence():
    model, x = network(), ng.placeholder({"N": 2, "F": 3})
    y = model(x)
    assert (len(model), list(model), model[-1]) == (3, model.layers, model.layers[2])
    np.testing.assert_array_equal(*ng.evaluate([model[2](model[:2](x)), y], {x: DATA}))
    model[2] = nn.Affine(axes={"Y": 5})
    assert model(x).axes.names == ("Y", "N") and len(model.variables) == 4
    assert nn.Sequential([])
