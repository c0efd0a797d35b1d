"""What calling an optimizer updates, in which order, and in which precision."""

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn, optimizers
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.testing import assert_allclose

RULES = sorted(
    {*optimizers.__all__} - {"EMA", "Optimizer", "UpdateStep", "minimize", "least_squares"}
)


def scalars(*values):
    return [ng.variable((), initial_value=value) for value in values]


def test_the_cost_and_all_gradients_use_the_weights_from_before(transformer_factory):
    a, b = scalars(2, 3)
    cost = a * b
    with ngt.make_transformer() as transformer:
        step = transformer.computation([GradientDescentMomentum(0.25)(cost), cost, a, b])
        assert_allclose(step(), [0, 6, 1.25, 2.5])


def test_the_gradient_is_divided_by_the_fed_batch_size_alone(transformer_factory):
    x, (w, v) = ng.placeholder({"N": None, "REC": 2}), scalars(8, 8)
    sgd = GradientDescentMomentum(0.25)
    updates = ng.doall([sgd(w * x), sgd(ng.sum(v * x, out_axes=()))])
    with ngt.make_transformer() as transformer:
        step = transformer.computation([updates, w, v], x)
        assert_allclose(step(np.ones((4, 2)))[1:], [7.5, 6])
        assert_allclose(step(np.ones((2, 2)))[1:], [7, 5])
        assert_allclose(step(np.ones((0, 2)))[1:], [7, 5])


def test_only_the_chosen_variables_change(transformer_factory):
    chosen, spared, unused = scalars(1, 1, 1)
    update = GradientDescentMomentum(0.25, wdecay=1)(chosen + spared, variables=[chosen, unused])
    with ngt.make_transformer() as transformer:
        step = transformer.computation([update, chosen, spared, unused])
        assert_allclose(step()[1:], [0.5, 1, 1])


def test_calls_on_the_same_variables_share_their_state(transformer_factory):
    (w,), sgd = scalars(4), GradientDescentMomentum(1, momentum_coef=0.5)
    with ngt.make_transformer() as transformer:
        first, second = (transformer.computation([sgd(cost), w]) for cost in (w, 0.5 * w))
        assert_allclose([first()[1], second()[1]], [3, 2])


def test_the_norm_clip_counts_a_variables_batch_axis_and_survives_zero(transformer_factory):
    w, x = ng.variable({"N": 2}, initial_value=1), ng.placeholder({"N": 2})
    update = GradientDescentMomentum(1, gradient_clip_norm=1)(ng.dot(w, x, over="N"))
    with ngt.make_transformer() as transformer:
        step = transformer.computation([update, w], x)
        assert_allclose(step([3, 4])[1], [0.4, 0.2])
        assert_allclose(step([0, 0])[1], [0.4, 0.2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda w: Adam()(w, variables=[w], subgraph=nn.SubGraph([w])), "not both"),
        (lambda w: Adam()(w, variables=[w + 1]), "cannot update"),
        (lambda w: Adam()(1.0), "must be an op"),
        (lambda w: Adam(beta_1=1), r"beta_1 must be a number in \[0, 1\)"),
        (lambda w: Adam(gradient_clip_norm=0), "gradient_clip_norm must be"),
        (lambda w: Adam(clip_norm=-1), "clip_norm must be"),
        (lambda w: optimizers.RMSProp(decay_rate=2), "decay_rate must be"),
        (lambda w: GradientDescentMomentum(0.1, wdecay=-1), "wdecay must be"),
    ],
)
def test_misuse_of_an_optimizer_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(ng.variable(()))


def test_an_axis_named_batch_divides_the_gradient():
    w, x = ng.variable(()), ng.placeholder({"Batch": 4, "time": 3})
    update = GradientDescentMomentum(1)(w * x)
    assert ngt.allocate_transformer("numpy").computation([update, w], x)(1)[1] == -3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "axes", [{"N": 4, "time": 3}, {"batch": 1}, [ng.make_axis(4, "samples", batch=False)]]
)
def test_no_flag_would_change_these_divisors(axes):
    w = ng.variable(())
    update = GradientDescentMomentum(1)(w * ng.placeholder(axes, initial_value=1))
    found = ngt.allocate_transformer("numpy").computation([update, w])()[1]
    assert found == -ng.make_axes(axes).sample_axes().size


def test_an_empty_batch_puts_no_nan_into_the_state(transformer_factory):
    x = ng.placeholder({"N": None, "REC": 2, "F": 3})
    model = nn.Sequential([nn.GRU(2, batch_norm=True), nn.LayerNorm(), nn.Affine(nout=2)])
    cost = ng.mean(ng.square(model(x)), out_axes=())
    update = Adam(clip_norm=1)(cost)
    with ngt.make_transformer() as transformer:
        transformer.computation(update, x)(np.ones((0, 2, 3)))
        stored = [op for op in ng.Op.ordered_ops([update]) if op.is_persistent]
        assert all(np.isfinite(transformer.get_value(op)).all() for op in stored)


def test_a_cost_without_variables_is_refused():
    w, other = ng.variable(()), ng.variable(())
    with pytest.raises(ValueError, match="no variable"):
        Adam()(ng.placeholder(()))
    with pytest.raises(ValueError, match="no variable"):
        Adam()(w * w, [other])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", RULES)
def test_16_bit_weights_have_float32_state_and_one_rounding(name, dtype):
    """After each step they are the weights of a float32 run, rounded to nearest."""
    narrow = ng.variable({"F": 50}, dtype, np.linspace(-1, 1, 50))
    wide = ng.variable(narrow.axes, initial_value=narrow.initial_value)
    x = ng.placeholder(narrow.axes, dtype)
    options = {"momentum_coef": 0.9} if name == "GradientDescentMomentum" else {}
    updates = [
        getattr(optimizers, name)(learning_rate=0.1, **options)(ng.dot(w, x))
        for w in (narrow, wide)
    ]
    transformer = ngt.allocate_transformer("numpy")
    step = transformer.computation([*updates, narrow, wide], x)
    for gradient in np.random.default_rng(0).normal(0, 0.1, (10, 50)):
        *_, rounded, exact = step(gradient)
        np.testing.assert_array_equal(rounded, exact.astype(narrow.dtype))
    assert (rounded != narrow.initial_value).any()


@pytest.mark.parametrize("name", RULES)
def test_small_steps_add_up_in_16_bits(transformer_factory, name):
    """With a gradient of −1, each rule's step is far below half of bfloat16's spacing at 1."""
    rate = 0.1 if name == "Adadelta" else 1e-3
    cases = ("float32", False), ("bfloat16", False), ("bfloat16", True)
    weights = [ng.variable({"F": 1000}, dtype, 1) for dtype, _ in cases]
    updates = [
        getattr(optimizers, name)(learning_rate=rate, stochastic_round=stochastic)(-ng.sum(w))
        for w, (_, stochastic) in zip(weights, cases, strict=True)
    ]
    np.random.seed(0)
    with ngt.make_transformer() as transformer:
        step = transformer.computation(updates)
        for _ in range(50):
            step()
        exact, nearest, random = (transformer.get_value(w).astype(float) - 1 for w in weights)
    assert exact.min() > 2**-7 and np.abs(nearest - exact).max() <= 2**-8
    assert random.std() > 0
    assert random.mean() == pytest.approx(exact.mean(), rel=0.1)
