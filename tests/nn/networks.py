"""Small seeded networks with data, for any test that trains one on several transformers.

    network = conv_net()
    losses, variables = train(network, ngt.allocate_transformer("cpu", rng_seed=0))

Each builder takes `batch`, the batch size, and `dtype`, that of the inputs and weights.
"""

from typing import NamedTuple

import numpy as np

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum


class Network(NamedTuple):
    """`cost` has one value for each sample. `output` is the logits, built for inference."""

    model: nn.Layer
    x: ng.Op
    labels: ng.Op
    cost: ng.Op
    output: ng.Op
    feeds: tuple  # one batch of values for x and labels


def _classifier(layers, x, values, classes):
    Y = ng.make_axis(classes, "Y")
    model = nn.Sequential([*layers, nn.Affine(axes=Y)], name="model")
    np.random.seed(0)
    logits = model(x)
    labels = ng.placeholder(x.axes & (logits.axes - Y), np.int32, name="labels")
    cost = ng.cross_entropy_multi(ng.softmax(logits), ng.one_hot(labels, Y))
    with nn.Layer.inference_mode_on():
        output = model(x)
    answers = np.random.default_rng(1).integers(classes, size=labels.axes.lengths, dtype=np.int32)
    cost = ng.mean(cost, out_axes=x.axes.batch_axes())
    return Network(model, x, labels, cost, output, (values, answers))


def _inputs(lengths, dtype):
    x = ng.placeholder(ng.make_axes(lengths), dtype, name="x")
    return x, np.random.default_rng(0).normal(size=x.axes.lengths).astype(x.dtype)


def mlp(batch=8, dtype=np.float32, keep=0.8):
    """Two layers, with batch norm and dropout between them."""
    hidden = nn.Affine(axes=ng.make_axis(12, "hidden"), activation=ng.relu, batch_norm=True)
    return _classifier([hidden, nn.Dropout(keep=keep)], *_inputs({"N": batch, "F": 6}, dtype), 3)


def conv_net(batch=4, dtype=np.float32):
    """Two convolutions, with batch norm and both kinds of pooling."""
    layers = [
        nn.Convolution((3, 3, 4), padding="same", batch_norm=True, activation=ng.relu),
        nn.Pooling((2, 2), strides=2),
        nn.Convolution((3, 3, 5), bias_init=0.1, activation=ng.tanh),
        nn.Pooling((2, 2), pool_type="avg"),
    ]
    return _classifier(layers, *_inputs({"N": batch, "C": 2, "H": 8, "W": 8}, dtype), 3)


def lstm(batch=4, dtype=np.float32, layer=nn.LSTM):
    """A recurrent layer that labels each time step."""
    recurrent = layer(ng.make_axis(6, "hidden"))
    return _classifier([recurrent], *_inputs({"N": batch, "REC": 5, "F": 3}, dtype), 4)


def transformer(batch=4, dtype=np.float32):
    """An embedding and one causal transformer block that label each token."""
    width, tokens = ng.make_axis(8, "F"), 7
    inner = nn.Affine(axes=ng.make_axis(12, "hidden"), activation=ng.gelu)
    layers = [
        nn.LookupTable(tokens, width, dtype=dtype),
        nn.ResidualModule([nn.LayerNorm(), nn.Attention(2, causal=True)]),
        nn.ResidualModule([nn.LayerNorm(), inner, nn.Affine(axes=width)]),
    ]
    x = ng.placeholder(ng.make_axes({"N": batch, "REC": 5}), np.int32, name="x")
    values = np.random.default_rng(0).integers(tokens, size=x.axes.lengths, dtype=np.int32)
    return _classifier(layers, x, values, tokens)


NETWORKS = {build.__name__: build for build in (mlp, conv_net, lstm, transformer)}


def train(network, on, steps=3, optimizer=None):
    """Train on the transformer `on`; return the losses, and the variables' values by name."""
    optimizer = optimizer or GradientDescentMomentum(0.1, 0.9)
    results = [ng.mean(network.cost, out_axes=()), optimizer(network.cost)]
    step = on.computation(results, network.x, network.labels)
    losses = np.array([step(*network.feeds)[0] for _ in range(steps)])
    return losses, {name: on.get_value(op) for name, op in network.model.variables.items()}
