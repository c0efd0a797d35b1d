"""The norm clips at the ends of the range of floats, and what else could overflow."""

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import optimizers
from axgraph.optimizers import Adam, GradientDescentMomentum


def weights_after(optimizer, gradients, dtype="float32"):
    """Two variables, from 0, after one step with each pair of `gradients`."""
    a, b = (ng.variable((), dtype) for _ in range(2))
    x = ng.placeholder({"F": 2}, dtype)
    with ngt.make_transformer(check_nans=True) as transformer:
        step = transformer.computation([optimizer(a * x[0] + b * x[1]), a, b], x)
        return np.array([step(gradient)[1:] for gradient in gradients])


@pytest.mark.beyond_flex("no scale holds these gradients")
@pytest.mark.parametrize("clip", ["clip_norm", "gradient_clip_norm"])
@pytest.mark.parametrize(
    ("dtype", "sizes", "limit"),
    [
        ("float32", [1e20, 8e37, 2], 5),
        ("float32", [8e37, 1e-25], 5e-30),
        ("float64", [1e160, 4e307, 2], 5),
        ("float64", [4e307, 1e-280], 5e-290),
    ],
)
def test_any_finite_gradient_is_brought_to_the_limit(
    transformer_factory, clip, dtype, sizes, limit
):
    gradients = np.outer(sizes, [3, 4])
    path = weights_after(GradientDescentMomentum(1e-3, **{clip: limit}), gradients, dtype)
    steps = np.diff(path, axis=0, prepend=0)
    expected = np.tile([-0.6e-3 * limit, -0.8e-3 * limit], (len(sizes), 1))
    np.testing.assert_allclose(steps, expected, rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_gradients_within_the_limit_stay_as_they_are(dtype):
    gradients = [[0, 0], [0.3, -0.4], [1e-30, 0]]
    clipped, plain = (weights_after(Adam(clip_norm=n), gradients, dtype) for n in (1, None))
    np.testing.assert_array_equal(clipped, plain)


def test_the_norm_joins_variables_of_all_dtypes():
    a, b = ng.variable((), "float16"), ng.variable({"F": 4}, "float64")
    cost = 3000 * a + ng.sum(2000 * b) + ng.sum(ng.variable({"G": 0}))
    update = GradientDescentMomentum(1, clip_norm=5)(cost)
    _, *found = ngt.allocate_transformer("numpy").computation([update, a, b])()
    np.testing.assert_allclose(np.hstack(found), [-3, -2, -2, -2, -2])


def test_a_spike_does_not_enter_the_moments(transformer_factory):
    path = weights_after(Adam(0.1, clip_norm=1), [[1e30, 0]] + 5 * [[-1, 0]])
    assert (np.diff(path[:, 0]) > 0).all()


@pytest.mark.beyond_flex("the sums saturate, and its average starts at 1", "RMSProp")
@pytest.mark.parametrize("name", ["Adam", "RMSProp", "Adagrad", "Adadelta"])
def test_a_batchs_sum_is_divided_before_it_is_squared(transformer_factory, name):
    x, w = ng.placeholder({"N": None}), ng.variable(())
    update, found = getattr(optimizers, name)(learning_rate=0.1)(w * x), []
    for batch in (1, 64):
        with ngt.make_transformer() as transformer:
            found.append(transformer.computation([update, w], x)(np.full(batch, 2.0**60))[1])
    assert found[0] < 0 and found[1] == pytest.approx(found[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Adam", "RMSProp"])
def test_ngraphs_spelling_is_the_same_clip(transformer_factory, name):
    def path(**clips):
        rule = getattr(optimizers, name)(learning_rate=0.1, **clips)
        return weights_after(rule, [[1e4, 0], [-1, 0.5], [3, 4]]).tolist()

    assert (
        path(gradient_clip_norm=2) == path(clip_norm=2) == path(clip_norm=2, gradient_clip_norm=9)
    )


def test_the_norm_of_float32_gradients_takes_one_pass():
    x, w = ng.placeholder({"F": 1000}), ng.variable({"F": 1000})
    step = ngt.allocate_transformer("cpu").computation(Adam(clip_norm=1)(ng.dot(w, x)), x)
    kernels = [line for line in step.explain().splitlines() if line.startswith("kernel")]
    assert sum("[1000]" in line for line in kernels) == 2  # the norm, and the update
