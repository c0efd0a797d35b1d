"""The base classes, the containers, the summary, and whole networks."""

import numpy as np
import pytest
from against_torch import evaluate, on
from networks import NETWORKS, train

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum
from axgraph.testing import assert_allclose


class Scale(nn.Layer):
    metadata = {"kind": "scale"}  # noqa: RUF012

    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        if not self.initialized:
            self.factor = ng.variable(x.axes.feature_axes(), initial_value=2, name="factor")
        return (self.factor * x).named("result")


def test_a_layer_of_ones_own_is_scoped_tagged_and_recorded():
    x, layer = on(F=2, N=3).named("features_to_scale"), Scale(name="my_scale")
    assert not layer.initialized and not layer.variables
    assert repr(layer) == "<Scale 'my_scale': not yet called>"
    y, again = layer(x), layer(x)
    assert repr(layer) == "<Scale 'my_scale': (F=2, N=3)>"
    assert layer.initialized and y.name == "my_scale/result" and y.metadata == {"kind": "scale"}
    assert layer.variables == {"factor": layer.factor}
    assert layer.inputs == {"features_to_scale": x}
    assert layer.outputs == {"result": y, "result_1": again}
    assert not layer.side_effects


def test_a_layer_has_its_inner_layers_variables_but_not_earlier_ones():
    first, second = nn.Affine(nout=2), nn.Sequential([nn.Affine(nout=2), Scale()])
    cost = ng.sum(second(first(on(F=2, N=3))))
    assert list(second.variables) == ["Affine/Linear/W", "Affine/Bias/W", "Scale/factor"]
    update = GradientDescentMomentum(0.1)(cost, subgraph=second)
    written = {op.args[0] for op in nn.SubGraph([update]).side_effects.values()}
    assert written == set(second.variables.values())


def test_containers_chain_join_and_add(transformer_factory):
    x = on(C=2, N=1)
    chain = nn.Sequential([nn.Preprocess(lambda z: z + 1), Scale(), nn.Activation(None)])
    parallel = nn.Parallel([Scale(), [Scale(), ng.negative]])
    dense = nn.Parallel([nn.Linear(1.0, nout=1), nn.Linear(2.0, nout=2)])
    results = [
        (chain(x), [[4], [6]]),
        (parallel(x), [[2], [4], [-2], [-4]]),
        (parallel(x, merge_axis="N"), [[2, -2], [4, -4]]),
        (dense(x), [[3], [6], [6]]),
        (nn.ResidualModule(nn.Linear(1.0, nout=2))(x), [[4], [5]]),
        (nn.ResidualModule(Scale(), ng.square)(x), [[3], [8]]),
    ]
    found = evaluate([y for y, _ in results], {x: [[1], [2]]})
    for ours, (_, expected) in zip(found, results, strict=True):
        assert_allclose(ours, expected)


def test_misuse_of_containers_is_named():
    x = on(F=2, N=1)
    with pytest.raises(ng.UnmatchedAxesError, match="same axes"):
        nn.ResidualModule(nn.Linear(axes={"G": 2}))(x)
    with pytest.raises(TypeError, match="takes the keyword 'chanel_axes'"):
        nn.Sequential([nn.Bias(), ng.relu])(x, chanel_axes="F")
    with pytest.raises(ValueError, match="cannot be part of a network"):
        nn.Sequential([nn.Dropout])
    with pytest.raises(ValueError, match="mode must be"):
        nn.Parallel([Scale()], mode="sum")


def test_the_summary_counts_a_shared_layer_once():
    scale, dense = Scale(), nn.Affine(nout=1000)
    model = nn.Sequential([scale, scale, dense, nn.Dropout()], name="summed_up")
    with pytest.raises(ValueError, match="no weights yet"):
        nn.summary(model)
    y = model(on(N=None, F=3))
    assert nn.summary(model).splitlines() == [
        "Name          Axes         Parameters",
        "------------  -----------  ----------",
        "summed_up     (1000, N=?)       4,003",
        "  Scale       (N=?, F=3)            3",
        "    factor    (F=3)                 3",
        "  Scale       (N=?, F=3)       shared",
        "  Affine      (1000, N=?)       4,000",
        "    Linear/W  (1000, F=3)       3,000",
        "    Bias/W    (1000)            1,000",
        "  Dropout     (1000, N=?)",
        "------------  -----------  ----------",
        "Total                           4,003",
    ]
    rows = [line.split() for line in nn.summary(y).splitlines()]
    assert ["summed_up/Scale/factor", "(F=3)", "3"] in rows and rows[-1] == ["Total", "4,003"]


def test_the_summary_keeps_a_name_on_its_line():
    layer = Scale(name="two\nlines")
    layer(on(F=2))
    assert nn.summary(layer).splitlines()[2].startswith(r"two\nlines")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_and_then_serves_another_batch_size(transformer_factory, name):
    network = NETWORKS[name]()
    single = ng.placeholder(ng.make_axis(1, "N") + network.x.axes[1:], network.x.dtype)
    with nn.Layer.inference_mode_on():
        output = network.model(single)
    assert set(output.variables()) == set(network.cost.variables())
    np.random.seed(0)
    with ngt.make_transformer() as transformer:
        losses, _ = train(network, transformer, steps=12)
        infer = transformer.computation([network.output, output], network.x, single)
        whole, first = infer(network.feeds[0], network.feeds[0][:1])
    assert losses[-1] < 0.97 * losses[0]
    assert_allclose(first, whole[..., :1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_networks_gradient_matches_finite_differences(name):
    network, rng = NETWORKS[name](dtype=np.float64), np.random.default_rng(0)
    variables, cost = list(network.cost.variables()), ng.sum(network.cost, out_axes=())
    transformer = ngt.allocate_transformer("numpy", rng_seed=0)
    results = [cost, *ng.deriv(cost, variables)]
    run = transformer.computation(results, network.x, network.labels, *variables)
    direction = [rng.normal(size=op.axes.lengths) for op in variables]

    def at(distance):
        transformer.rng_reset()
        moved = (
            op.initial_value + distance * d for op, d in zip(variables, direction, strict=True)
        )
        return run(*network.feeds, *moved)

    slope = sum((g * d).sum() for g, d in zip(at(0)[1:], direction, strict=True))
    assert slope == pytest.approx((at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", NETWORKS)
def test_weights_and_results_take_the_inputs_dtype(name, dtype):
    network = NETWORKS[name](dtype=dtype)
    found = [network.output, *network.model.outputs.values(), *network.cost.variables()]
    assert {op.dtype.name for op in found} == {dtype}


class PassingOn(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __call__(self, x, **keywords):
        return self.inner(x, **keywords)


@pytest.mark.parametrize(
    "wrap",
    [
        ng.recompute,
        nn.LoRA(2),
        PassingOn,
        lambda layer: lambda x, **keywords: layer(x, **keywords),
        lambda layer: ng.recompute(nn.Sequential([nn.LoRA(2)(layer)])),
    ],
)
def test_keywords_pass_a_wrapped_layer_as_they_do_the_layer(wrap):
    x, mask = ng.placeholder({"N": 1, "REC": 3, "F": 4}), ng.constant([1, 1, 0], {"REC": 3})
    attention, dense = nn.Attention(2), nn.Affine(axes={"F": 4})
    layers = [attention, nn.Sequential([dense, nn.Dropout(rate=0.5)]), dense]
    plain = nn.Sequential(layers)(x, mask=mask, training=False)
    wrapped = nn.Sequential([wrap(layer) for layer in layers])(x, mask=mask, training=False)
    values = np.random.default_rng(0).normal(size=(1, 3, 4))
    np.testing.assert_allclose(*ng.evaluate([wrapped, plain], {x: values}), atol=1e-6)
    for layer in layers[1:]:
        with pytest.raises(TypeError, match="takes the keyword 'mask'"):
            nn.Sequential([wrap(layer)])(x, mask=mask)


def _weights(*layers):
    return {op for layer in layers for op in layer.variables.values()}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("change", ["replace", "append", "pop", "new list", "function"])
def test_variables_follow_a_changed_container(change, is_nested):
    x = ng.placeholder({"N": 2, "F": 3})
    trunk, old, head = (nn.Affine(axes={"F": 3}) for _ in range(3))
    inner = nn.Sequential([trunk, (lambda h: old(h)) if change == "function" else old])
    model = nn.ResidualModule([ng.recompute(inner)]) if is_nested else inner
    model(x)
    assert _weights(model) == _weights(trunk, old)
    if change == "append":
        inner.layers.append(head)
    elif change == "pop":
        inner.layers.pop()
    elif change == "new list":
        inner.layers = [trunk, head]
    else:
        inner.layers[1] = head
    kept = [trunk, old] if change == "append" else [trunk]
    assert _weights(model) == _weights(*kept)
    with pytest.raises(ValueError, match="changed since it was called"):
        nn.summary(model)
    y = model(x)
    assert _weights(model) == _weights(*kept, head) == set(y.variables())
    assert list(model.outputs.values()) == [y]
    assert nn.summary(model).split()[-1] == str(6 * len(y.variables()))
    assert _weights(model.freeze()) == {op for op in _weights(trunk, old, head) if op.is_frozen}
    assert len(nn.LoRA(1)(model).A) == len(y.variables()) / 2


def test_variables_follow_a_replaced_weight_or_attribute():
    x, layer, other = ng.placeholder({"N": 2, "F": 3}), nn.Affine(nout=2), nn.Linear(nout=2)
    layer(x), other(x)
    layer.linear.W = tied = ng.variable(layer.linear.W.axes)
    assert _weights(layer) == {tied, layer.bias.W}
    layer.linear, layer.bias = other, None
    assert _weights(layer) == {other.W}


@pytest.mark.parametrize("was_called", [False, True])
def test_a_new_head_in_a_frozen_model_trains(was_called):
    x, model = ng.placeholder({"N": 2, "F": 3}), nn.Sequential([nn.Bias(), nn.Bias()])
    if was_called:
        model(x)
    model.freeze().layers[1] = nn.Affine(nout=2)
    model(x)
    assert [op.is_frozen for op in model.variables.values()] == [True, False, False]
