"""`pickle` and `copy.deepcopy` of transformers, computations and layers."""

import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

VALUE = np.random.default_rng(0).normal(size=(3, 4, 2))
each_way = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def trained(transformer):
    x = ng.placeholder({"N": None, "REC": None, "F": 2})
    layers = [
        nn.GRU(3),
        nn.Dropout(rate=0.3),
        lambda x: x[{"REC": slice(1, None)}],
        nn.Affine(nout=2, batch_norm=True),
    ]
    model = nn.Sequential(layers)
    loss = ng.mean(ng.square(ng.log_softmax(model(x))), out_axes="N")
    step = transformer.computation([loss, Adam(lambda i: 0.1 / (1 + i))(loss)], x)
    step(VALUE)
    return model, x, loss, step


def prediction(model, transformer):
    x = ng.placeholder({"N": 3, "REC": 4, "F": 2})
    return transformer.computation(model(x, training=False), x)(VALUE)


@each_way
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["numpy", "cpu", "flex"])
@pytest.mark.slow
def test_a_copy_goes_on_as_the_original_does(copied, name):
    model, x, loss, step = trained(allocate_transformer(name))
    twin, twin_x, twin_loss, twin_step = copied((model, x, loss, step))
    assert twin_step.transformer is not step.transformer
    for _ in range(2):
        assert (twin_step(VALUE)[0] == step(VALUE)[0]).all()
    assert (prediction(twin, twin_step.transformer) == prediction(model, step.transformer)).all()
    pairs = (x, loss, step.transformer), (twin_x, twin_loss, twin_step.transformer)
    ours, theirs = (
        ng.evaluate(ng.deriv(ng.sum(y, out_axes=()), x), {x: VALUE}, t) for x, y, t in pairs
    )
    assert (ours == theirs).all()


@each_way
def test_a_trained_layer_alone_predicts_as_it_did_or_raises(copied):
    model, *_, step = trained(allocate_transformer("numpy"))
    expected = prediction(model, step.transformer)
    assert (prediction(copied(model), allocate_transformer("numpy")) == expected).all()
    del step
    gc.collect()
    with pytest.raises(ValueError, match="is gone"):
        copied(model)


@each_way
def test_a_layer_that_several_transformers_hold(copied):
    layer, x = nn.Bias(init=1), ng.placeholder({"F": 2})
    first, second = allocate_transformer("numpy"), allocate_transformer("numpy")
    for transformer in first, second:
        transformer.computation(layer(x), x)
    copied(layer)
    first.set_value(layer.W, 5)
    with pytest.raises(ValueError, match="several transformers"):
        copied(layer)
    own, twin = copied((first, layer))
    assert own.get_value(twin.W).tolist() == [5, 5]


@each_way
def test_a_layer_that_was_only_used_outlives_its_transformer(copied):
    layer, x = nn.Bias(init=1), ng.placeholder({"F": 2})
    allocate_transformer("numpy").computation(layer(x), x)(0)
    gc.collect()
    assert ng.evaluate(copied(layer).W).tolist() == [1, 1]


@each_way
def test_a_deep_graph_with_a_custom_op(copied):
    @ng.custom_op("()->()", compile=False)
    def twice(x, out):
        out[0] = 2 * x

    y = x = ng.placeholder(())
    for _ in range(2000):
        y = y + 1
    assert copied(allocate_transformer("numpy").computation(twice(y), x))(1) == 4002


def test_in_another_process(tmp_path):
    model, *_, step = trained(allocate_transformer("cpu"))
    model.layers[2] = abs  # the other process cannot import this file
    step = step.transformer.computation(
        model(x := ng.placeholder({"N": 3, "REC": 4, "F": 2}), training=False), x
    )
    (tmp_path / "step").write_bytes(pickle.dumps((copy.deepcopy(model), step(VALUE), VALUE)))
    script = """if True:
        import pickle, sys, numpy as np, axgraph as ng
        model, expected, value = pickle.load(open(sys.argv[1], "rb"))
        x = ng.placeholder({"N": 3, "REC": 4, "F": 2})
        y = model(x, training=False)
        assert not y.axes & [ng.make_axis() for _ in range(100_000)]
        np.testing.assert_allclose(ng.evaluate(y, {x: value}), expected, 1e-4, 1e-5)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "step"], check=True)
