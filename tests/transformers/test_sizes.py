"""Tensors and graphs that are very small, very large or of awkward lengths."""

import cProfile
import pstats

import numpy as np
import pytest
from settled import settled_executor

import axgraph as ng
from axgraph.testing import assert_allclose, executor
from axgraph.transformers import allocate_transformer


@pytest.mark.parametrize(
    "lengths", [(0, 3, 5), (3, 0, 5), (3, 5, 0), (1, 1, 1), (1, 67, 2), (31, 1, 17), (127, 13, 97)]
)
@pytest.mark.beyond_flex(
    "127 rounded terms of the gradient cancel to less than their errors", "lengths6"
)
def test_a_training_step_at_lengths_zero_one_and_primes(transformer_factory, lengths):
    N, F, H = map(ng.make_axis, lengths, "NFH")
    rng = np.random.default_rng(0)
    data, start = rng.normal(size=lengths[:2]), rng.normal(size=lengths[1:]) / 4
    x, w = ng.placeholder([N, F]), ng.variable([F, H], initial_value=start)
    y = ng.tanh(ng.dot(x, w))
    cost = ng.sum(y * y, out_axes=())
    with settled_executor([y, cost, w, ng.assign(w, w - ng.deriv(cost, w) / 8)], x) as run:
        found = run(data)
    hidden = np.tanh(data @ start)
    expected = hidden, (hidden**2).sum(), start - data.T @ (2 * hidden * (1 - hidden**2)) / 8
    for ours, theirs in zip(found[:3], expected, strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.beyond_flex("the sums exceed 32767")
def test_a_long_mean_and_a_shifted_variance_are_accurate(transformer_factory):
    x, y = ng.placeholder({"A": 10**7}), ng.placeholder({"B": 1009})
    rng = np.random.default_rng(0)
    many, shifted = rng.random(10**7, np.float32), rng.random(1009, np.float32) + 1000
    with executor([ng.mean(x), ng.variance(y)], x, y) as run:
        mean, variance = run(many, shifted)
    assert_allclose(mean, many.mean(dtype=float), rtol=1e-5)
    assert_allclose(variance, shifted.var(dtype=float), rtol=1e-4)


def test_fifteen_axes(transformer_factory):
    axes = ng.make_axes([ng.make_axis(2) for _ in range(15)])
    x, y = ng.placeholder(axes), ng.placeholder(axes[::-1])
    a, b = np.random.default_rng(0).random((2, *axes.lengths))
    kept = ng.sum(ng.tanh(x) * y, out_axes=axes[::2])
    with executor([kept, ng.deriv(ng.sum(kept), y)], x, y) as run:
        value, gradient = run(a, b)
    assert_allclose(value, (np.tanh(a) * b.T).sum(tuple(range(1, 15, 2))))
    assert_allclose(gradient, np.tanh(a).T)


def test_an_expression_of_a_thousand_inputs(transformer_factory):
    A = ng.make_axis(13)
    inputs = [ng.placeholder([A]) for _ in range(1000)]
    values = np.random.default_rng(0).random((1000, 13))
    with executor(sum(inputs), *inputs) as run:
        assert_allclose(run(*values), values.sum(0))


@pytest.mark.slow
def test_a_hundred_thousand_ops_need_no_recursion():
    x = y = ng.placeholder((), np.float64)
    for _ in range(50_000):
        y = -ng.sin(y)
    value, slope = 1.0, 1.0
    for _ in range(50_000):
        value, slope = -np.sin(value), -np.cos(value) * slope
    run = allocate_transformer("numpy", passes=()).computation([y, ng.deriv(y, x)], x)
    np.testing.assert_allclose(run(1), [value, slope])


def chain(x, count):
    for _ in range(count):
        x = ng.sin(x)
    return x


def fan(x, count):
    return sum(ng.sin(x * k) for k in range(count))


def slices(x, count):
    line = x * ng.arange(ng.make_axis(count))
    return sum(ng.sin(line[k]) for k in range(count))


def layers(x, count):
    weights = [ng.variable([], initial_value=1) for _ in range(count)]
    for w in weights:
        x = ng.tanh(x * w)
    pairs = zip(weights, ng.deriv(x, weights), strict=True)
    return ng.sequential([x, ng.doall([ng.assign(w, w - g) for w, g in pairs]), x])


def ordered_writes(x, count):
    v = ng.variable([])
    return ng.sequential([*(ng.assign(v, v + x) for _ in range(count)), v * x])


def unordered_writes(x, count):
    v = ng.variable([ng.make_axis(count)])
    return ng.sequential([ng.doall([ng.assign(v[k], x) for k in range(count)]), x])


@pytest.mark.parametrize("model", [chain, fan, slices, layers, ordered_writes, unordered_writes])
@pytest.mark.slow
def test_the_work_to_build_and_compile_grows_linearly(transformer_factory, model):
    def function_calls(count):
        with transformer_factory() as transformer, cProfile.Profile() as profile:
            x = ng.placeholder([])
            y = model(x, count)
            transformer.computation([y, ng.deriv(y, x)], x).explain()
        return pstats.Stats(profile).total_calls

    function_calls(2)  # imports and caches
    assert function_calls(120) < 7 * function_calls(30)  # quadratic work would give 16
