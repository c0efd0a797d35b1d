"""`nn.independent`: each member trains exactly as it would alone."""

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam, GradientDescentMomentum, Muon
from axgraph.training import load_checkpoint, save_checkpoint
from axgraph.training.stored import stored_in
from axgraph.transformers import allocate_transformer

M = ng.make_axis(3, "member")
K = ng.constant(0, {"K": 4})
RATES = [0.01, 0.1, 0.05]


class Scale(nn.Layer):
    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        if not self.initialized:
            self.gain = ng.variable(x.axes.feature_axes(), x.dtype, nn.GaussianInit(1, 0.1))
        return x * self.gain / ng.sum(abs(self.gain), out_axes=())


MODELS = {
    "dense": ({"F": 5}, lambda: [nn.Affine(nout=4, batch_norm=True, activation=ng.tanh), Scale()]),
    "convolution": (
        {"C": 2, "H": 4, "W": 4},
        lambda: [nn.Convolution((3, 3, 2), padding=1), nn.GroupNorm(2), nn.Pooling((2, 2), 2)],
    ),
    "sequence": (
        {"REC": 3},
        lambda: [
            abs,
            nn.LookupTable(9, 4, dtype=np.float64),
            nn.Attention(2),
            nn.GRU(3, reset_cells=False, return_sequence=False),
        ],
    ),
}


def training(name, x, labels, rate, optimizer):
    model = nn.Sequential([*MODELS[name][1](), nn.Affine(axes={"Y": 3})])
    scores = model(x)
    loss = ng.cross_entropy(scores, labels, "Y") + ng.mean(ng.square(scores))
    return model, loss, optimizer(rate, clip_norm=0.5)(loss)


@pytest.mark.parametrize(
    ("name", "optimizer", "has_axis"),
    [
        ("dense", GradientDescentMomentum, True),
        ("convolution", Adam, False),
        ("sequence", Muon, False),
    ],
)
def test_members_train_as_they_would_alone(name, optimizer, has_axis):
    features = MODELS[name][0]
    x, labels = ng.placeholder({**features, "N": 4}, np.float64), ng.placeholder({"N": 4}, np.int32)
    inputs = ng.placeholder(x.axes + M, np.float64) if has_axis else x
    with nn.independent(M):
        many, *results = training(
            name, inputs, labels, ng.constant(RATES, M, np.float64), optimizer
        )
    values = np.random.default_rng(0).normal(size=inputs.axes.lengths) * 2
    transformer = allocate_transformer("cpu")
    step, stored = transformer.computation(results, inputs, labels), stored_in(many)
    assert all(op.axes[0] == M for op in stored) and many.layers[-1].linear.W in stored
    starts = [transformer.get_value(op) for op in stored]
    first, second, _ = transformer.get_value(many.layers[-1].linear.W)
    assert (first != second).all()
    losses = [step(values, [0, 1, 2, 1])[0] for _ in range(3)]

    for member, rate in enumerate(RATES):
        model, *results = training(name, x, labels, rate, optimizer)
        assert list(model.variables) == list(many.variables)
        alone = allocate_transformer("numpy")
        step = alone.computation(results, x, labels)
        for op, start in zip(stored_in(model), starts, strict=True):
            alone.set_value(op, start[member])
        for loss in losses:
            np.testing.assert_allclose(
                loss[member],
                step(values[..., member] if has_axis else values, [0, 1, 2, 1])[0],
                1e-7,
            )
        for ours, theirs in zip(stored, stored_in(model), strict=True):
            np.testing.assert_allclose(
                transformer.get_value(ours)[member], alone.get_value(theirs), 1e-6, 1e-8
            )


def test_layers_keep_the_axis_when_called_outside(tmp_path):
    x, trunk = ng.placeholder({"N": None, "F": 400}), nn.Linear(axes={"H": 400})
    shared = trunk(x)
    with nn.independent(M):
        head = nn.Affine(nn.XavierInit(), axes={"Y": 2}, batch_norm=True)
        assert head(trunk(x)).axes.names == ("member", "Y", "N")
    assert M not in trunk.W.axes
    later = head(shared, training=False)
    assert later.axes.names == ("member", "Y", "N") and ng.sum(later).axes.names == ("N",)
    transformer = allocate_transformer("numpy")
    transformer.computation(later, x)
    assert np.abs(transformer.get_value(head.linear.W)).max() == pytest.approx(
        (3 / 400) ** 0.5, 0.01
    )
    save_checkpoint(transformer, tmp_path / "ensemble")
    load_checkpoint(transformer, tmp_path / "ensemble", only=head)


def test_mistakes_are_named():
    x, scale = ng.placeholder({"N": 2, "F": 2}), ng.constant(RATES, M)
    with (
        pytest.raises(ng.AxisError, match="cannot number"),
        nn.independent(ng.make_axis(name="open")),
    ):
        pass
    with nn.independent(M):
        with pytest.raises(ng.AxisError, match="as an argument"):
            nn.Sequential([lambda x: x * scale, nn.Bias()])(x)
        with pytest.raises(ValueError, match="learning rate has the axes"):
            Adam(scale)(ng.sum(ng.variable(x.axes[1]) * x))


def _noisy_steps(x):
    return ng.scan(lambda h, _: (h + ng.normal(h.axes),) * 2, x, ng.arange({"T": 3}), "T")[0]


def _noisy_while(x):
    return ng.while_loop(lambda h: ng.sum(h, out_axes=()) < 200, lambda h: h + ng.uniform(h), x)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Dropout(rate=0.5),
        lambda: nn.Activation(lambda x: x + ng.normal(x.axes)),
        lambda: nn.Activation(
            lambda x: x * ng.random.categorical(ng.broadcast(K, x.axes + K.axes), "K")
        ),
        lambda: nn.Activation(_noisy_steps),
        lambda: nn.Activation(_noisy_while),
        lambda: nn.Activation(lambda x: ng.cond(x[0, 0], lambda: x * ng.uniform(x), lambda: x)),
    ],
)
def test_each_member_draws_for_itself(transformer_factory, build):
    x = ng.placeholder({"N": 2, "F": 32})
    with nn.independent(M):
        y = ng.axes_with_order(build()(x), M + x.axes)
    with ng.transformers.make_transformer() as transformer:
        assert len(np.unique(transformer.computation(y, x)(1), axis=0)) == 3


def test_a_recomputed_gradient_has_each_members_mask(transformer_factory):
    x, bias = ng.placeholder({"N": 1, "F": 32}), nn.Bias(1.0)
    with nn.independent(M):
        y = nn.Sequential([ng.recompute(nn.Sequential([bias, nn.Dropout(keep=0.5)]))])(x)
    with ng.transformers.make_transformer() as transformer:
        masks, gradient = transformer.computation(
            [y, ng.deriv(y, bias.W, ng.constant(1, y.axes))], x
        )(0)
    assert len(np.unique(masks, axis=0)) == 3 and (masks.squeeze() == gradient).all()


class Eager(nn.Layer):
    def __init__(self, given):
        self.gain = ng.variable({"F": 2}, initial_value=[1, 2], name="gain")
        self.scale = ng.exp(ng.variable((), name="log_scale"))
        super().__init__()
        self.given = given

    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        return x * self.gain * self.scale + self.given


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_each_member_has_the_variables_that_init_makes(is_made_inside):
    x, shared = ng.placeholder({"N": 1, "F": 2}), ng.variable(())
    layer = Eager(shared)
    with nn.independent(M):
        layer = Eager(shared) if is_made_inside else layer
        model = nn.Sequential([layer])
        update = GradientDescentMomentum(1.0)(ng.sum(model(x)) * ng.constant([0, 1, 2], M))
    assert layer.given is shared and M in layer.scale.axes
    assert [M in op.axes for op in model.variables.values()] == [False, True, True]
    transformer = allocate_transformer("numpy")
    transformer.computation(update, x)(1)
    gains = transformer.get_value(layer.gain)
    assert gains.tolist() == [[1, 2], [0, 1], [-1, 0]]
    again = transformer.computation(ng.axes_with_order(layer(x)[{"N": 0}], layer.gain.axes), x)(1)
    np.testing.assert_allclose(again, gains * np.exp([[0], [-3], [-6]]) - 6, rtol=1e-6)


class Drawn(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = ng.variable({"F": 2}, None, nn.GaussianInit(1), name="g")

    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        return x * self.gain


def test_what_init_makes_is_drawn_for_each_member_and_loads_from_a_shared_one(tmp_path):
    x, one, many = ng.placeholder({"N": 1, "F": 2}), Drawn(), Drawn()
    old, new = allocate_transformer("numpy"), allocate_transformer("numpy")
    old.computation(Adam()(ng.sum(one(x))), x)(1)
    save_checkpoint(old, tmp_path / "shared")
    with nn.independent(M):
        new.computation(Adam()(ng.sum(many(x))), x)
    assert len(np.unique(new.get_value(many.gain))) == 6
    load_checkpoint(new, tmp_path / "shared")
    assert (new.get_value(many.gain) == old.get_value(one.gain)).all()
