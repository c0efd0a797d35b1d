"""`keep=`, `jvp`, `jacobian` and `hessian`, against a backward pass each, and PyTorch."""

import numpy as np
import pytest
import torch

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)

MODELS = {
    "dense": (
        {"F": 5},
        lambda: [nn.Affine(nout=4, activation=ng.tanh), nn.LayerNorm(), nn.Affine(nout=2)],
    ),
    "batch_norm": (
        {"F": 5},
        lambda: [nn.Affine(nout=4, batch_norm=True, activation=ng.tanh), nn.Affine(nout=2)],
    ),
    "convolution": (
        {"C": 2, "H": 5, "W": 4},
        lambda: [
            nn.Convolution((3, 3, 2), padding=1, bias_init=0.1),
            nn.Pooling((2, 2), 2),
            nn.Affine(nout=2),
        ],
    ),
    "recurrent": ({"F": 3, "REC": 4}, lambda: [nn.LSTM(3), nn.Dropout(rate=0.3)]),
    "attention": ({"F": 4, "REC": 3}, lambda: [ng.recompute(nn.Attention(2, causal=True))]),
    "lookup": ({"REC": 3}, lambda: [lambda x: abs(x) % 5, nn.LookupTable(5, 3, dtype=np.float64)]),
    "shifted": (
        {"F": 2},
        lambda: [nn.Affine(nout=2), lambda x: x * ng.cumsum(ng.roll(x, "N", 1), "N")],
    ),
    "sorted": (
        {"F": 4},
        lambda: [nn.Affine(axes={"G": 4}), lambda x: ng.sort(x, "G") * ng.arange(x.axes[0])],
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("batch", [3, None])
def test_each_samples_gradient(name, batch):
    features, layers = MODELS[name]
    x, model = ng.placeholder({**features, "N": batch}, np.float64), nn.Sequential(layers())
    loss = ng.sum(ng.sin(model(x)), out_axes="N")
    weights, error = [*model.variables.values(), x], ng.placeholder(loss.axes, np.float64)
    each = ng.deriv(loss, weights, keep="N")
    assert each[0].axes == loss.axes + weights[0].axes and each[-1].axes.names[-1] == "N'"
    results = each, ng.deriv(loss, weights, error)
    run = allocate_transformer("cpu" if batch is None else "numpy").computation(results, x, error)
    value = rng.normal(size=(*features.values(), 3)) * 3
    for sample, unit in enumerate(np.eye(3)):
        for ours, theirs in zip(*run(value, unit), strict=True):
            np.testing.assert_allclose(ours[sample], theirs, 1e-9, 1e-12)


def test_samples_that_never_meet_share_one_pass():
    x, layer = ng.placeholder({"N": 64, "F": 8}), nn.Affine(nout=8, activation=ng.tanh)
    each = ng.deriv(ng.sum(layer(x)), layer.linear.W, keep="N")
    assert max(op.axes.size for op in ng.Op.ordered_ops([each])) == 64 * 8 * 8


@pytest.mark.parametrize("outputs", [2, 7], ids=["reverse", "forward"])
def test_jacobian_hessian_and_jvp(exact_factory, outputs):
    a, value, tangent = (
        rng.normal(size=(outputs, 4)),
        rng.normal(size=(3, 4)),
        rng.normal(size=(3, 4)),
    )
    x = ng.placeholder({"N": 3, "F": 4}, np.float64)
    y = ng.tanh(ng.dot(ng.cumsum(x, "F"), ng.constant(a, {"G": outputs, "F": 4}, np.float64)))
    y = ng.rename(y, {"G": "F"})
    total = ng.sum(y**3, out_axes=())
    results = [
        ng.jacobian(y, x),
        ng.jacobian(y, x, batch="N"),
        ng.hessian(total, x),
        ng.jvp(y, {x: tangent}),
    ]
    names = ["N F N' F'", "N F F'", "N F N' F'", "N F"]
    assert [" ".join(op.axes.names) for op in results] == names

    def function(x):
        return (x.cumsum(1) @ torch.tensor(a).T).tanh()

    full = torch.func.jacrev(function)(torch.tensor(value)).numpy()
    second = torch.func.hessian(lambda x: (function(x) ** 3).sum())(torch.tensor(value))
    expected = [full, np.einsum("nfng->nfg", full), second, np.einsum("nfmg,mg->nf", full, tangent)]
    for ours, theirs in zip(exact_factory().computation(results, x)(value), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12)


def test_through_loops_and_solves():
    x = ng.placeholder({"i": 3}, np.float64)
    matrix = ng.eye(x.axes[0], ng.make_axis(3, "j")) * 3 + ng.sin(x)
    start = ng.rename(ng.linalg.solve(matrix, x, ("i", "j")), {"j": "i"})
    y = ng.while_loop(
        lambda s: ng.sum(s * s) < 50, lambda s: s * 2 + ng.cos(x), start, max_steps=20
    )
    run = allocate_transformer("cpu").computation([y, ng.jacobian(y, x), ng.jvp(y, {x: 1})], x)
    value = np.array([0.3, -0.8, 0.5])
    slopes = np.transpose(
        [(run(value + d)[0] - run(value - d)[0]) / 2e-6 for d in np.eye(3) * 1e-6]
    )
    np.testing.assert_allclose(run(value)[1], slopes, 1e-6)
    np.testing.assert_allclose(run(value)[2], slopes.sum(1), 1e-6)


def test_mistakes_are_named():
    x = ng.placeholder({"N": 3, "F": 4})
    with pytest.raises(ng.AxisError, match="not a scalar"):
        ng.deriv(x * x, x, keep="N")
    with pytest.raises(ng.AxisError, match="not a scalar"):
        ng.hessian(x, x)
    with pytest.raises(ValueError, match="tangent"):
        ng.jvp(x, [x])


def test_forward_mode_refuses_a_rule_that_iterates_on_its_error():
    x = ng.placeholder((), np.float64)

    def rule(error):  # twice the error, as error + error / 2 + …
        def step(state):
            return state[0] + state[1], state[1] / 2

        return ng.while_loop(lambda s: abs(s[1]) > 1e-12, step, (error, error / 2), 99)[0]

    y = ng.custom_gradient(2 * x, [x], rule)
    assert ng.evaluate(ng.deriv(y, x), {x: 1}) == pytest.approx(2)
    with pytest.raises(ValueError, match="whose end depends on the error"):
        ng.jvp(y, {x: 1})
    halved = ng.recompute(lambda x: ng.while_loop(lambda s: s > 1, lambda s: s / 2, x * x, 9))(x)
    assert ng.evaluate(ng.jvp(halved, {x: 1}), {x: 2}) == 1


@pytest.mark.parametrize("each_stops", [False, True])
def test_forward_mode_through_a_while_loop_keeps_no_tape(exact_factory, each_stops):
    x = ng.placeholder({"i": 3}, np.float64)

    def goes_on(state):
        return (state[1] if each_stops else ng.max(state[1], "i")) > 0.05

    rate = ng.tanh(x) / 2 + 0.1
    y, _ = ng.while_loop(goes_on, lambda s: (ng.sin(s[0] * s[1]) + rate, s[1] * rate), (x, x), 999)
    slopes = ng.jacobian(y, x)
    results = [slopes, ng.jvp(y, {x: x}), ng.deriv(ng.sum(ng.square(slopes), out_axes=()), x)]

    def in_torch(x):
        state, rate = (x, x), x.tanh() / 2 + 0.1
        while (going := state[1] > 0.05).any():
            new = (state[0] * state[1]).sin() + rate, state[1] * rate
            state = [a.where(going | (not each_stops), b) for a, b in zip(new, state, strict=True)]
        return state[0]

    value = torch.tensor([0.3, 2.0, 0.01], dtype=torch.float64, requires_grad=True)
    theirs = torch.autograd.functional.jacobian(in_torch, value, create_graph=True)
    expected = theirs, theirs @ value, *torch.autograd.grad(theirs.square().sum(), value)
    found = exact_factory().computation(results, x)(value.detach().numpy())
    for ours, own in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, own.detach(), 1e-9, 1e-12)
    assert "tape" not in allocate_transformer("cpu").computation(results[:2], x).text("plan")


def test_forward_mode_meets_a_loops_own_draws_and_inner_loops():
    x = ng.placeholder({"i": 2}, np.float64)

    def step(state):
        count, u = state
        u = u * ng.random.uniform(u.axes)
        return count + 1, ng.while_loop(lambda v: ng.max(v, "i") < 5, lambda v: v * 1.5, u, 99)

    y = ng.while_loop(lambda state: state[0] < 4, step, (0, x), 9)[1]
    value, slope = allocate_transformer("cpu").computation([y, ng.jvp(y, {x: x})], x)([1.0, 2.0])
    np.testing.assert_allclose(slope, value)  # as for any function that is linear near x


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_forward_mode_by_16_bits_that_a_loop_uses_from_outside(exact_factory, dtype):
    x, other, speed = (ng.placeholder((), dtype) for _ in range(3))

    def step(state):
        return state[0] + 1, ng.cast(ng.cast(x, np.float32) * 3, dtype), state[1]

    _, _, y = ng.while_loop(lambda state: state[0] < 3, step, (0, x, other))
    assert exact_factory().computation(ng.jvp(y, {x: speed}), x, other, speed)(1, 1, 5) == 5 * 3
