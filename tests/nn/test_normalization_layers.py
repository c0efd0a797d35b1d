"""BatchNorm, LayerNorm, LRN and Dropout."""

import numpy as np
import pytest
import torch.nn.functional as F
from against_torch import Case, evaluate, on

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.testing import assert_allclose


@pytest.mark.parametrize("lengths", [{"N": 4, "C": 3, "H": 2}, {"N": 4, "F": 3, "REC": 2}])
def test_batch_norm_matches_pytorch(transformer_factory, lengths):
    case, layer = Case(0), nn.BatchNorm()
    x = case.input(**lengths)
    y = layer(x)
    assert y.axes[0].name == list(lengths)[1]

    def formula(t):
        return F.batch_norm(t[x], None, None, t[layer.gamma], t[layer.beta], True, eps=1e-3)

    case.check(layer, y, list(lengths), formula)


@pytest.mark.beyond_flex("the running statistics jump, and saturate")
def test_batch_norm_follows_the_statistics_and_infers_from_them(transformer_factory):
    x, layer = on(F=3, N=None), nn.BatchNorm(rho=0.7, eps=0.01, init_gamma=2.0, init_beta=0.5)
    training = layer(x)
    with nn.Layer.inference_mode_on():
        inference = layer(x)
    assert len(layer.side_effects) == 2
    mean, variance, rng = np.zeros((3, 1)), np.ones((3, 1)), np.random.default_rng(0)
    with ngt.make_transformer() as transformer:
        train, infer = (transformer.computation(y, x) for y in (training, inference))
        for batch in rng.normal(1, 2, (3, 3, 16)):
            train(batch)
            mean = 0.7 * mean + 0.3 * batch.mean(1, keepdims=True)
            variance = 0.7 * variance + 0.3 * batch.var(1, keepdims=True)
        sample = np.array([[1.0], [-2.0], [3.0]])
        assert_allclose(infer(sample), 2 * (sample - mean) / np.sqrt(variance + 0.01) + 0.5)
        assert_allclose(transformer.get_value(layer.gmean), mean[:, 0])
        assert_allclose(transformer.get_value(layer.gvar), variance[:, 0])


@pytest.mark.fixed_point
def test_two_branches_share_a_batch_norm(transformer_factory):
    a, b, layer = on(F=1, N=2), on(F=1, N=2), nn.BatchNorm(rho=0.5, eps=0)
    first, second, feeds = layer(a), layer(b), {a: [[0, 2]], b: [[5, 1]]}
    difference, mean, variance = evaluate([first - second, layer.gmean, layer.gvar], feeds)
    assert_allclose(difference, [[-2, 2]])
    assert (mean.item(), variance.item()) == (1.75, 2.5)
    _, mean = evaluate([ng.sequential([first, second]), layer.gmean], feeds)
    assert_allclose(mean, [1.75])
    with pytest.raises(ValueError, match="in no order"):
        evaluate([first, ng.fill(layer.gmean, 0)], feeds)


def test_batch_norm_of_one_sample_is_its_beta(transformer_factory):
    x = on(F=3, N=1)
    y = nn.BatchNorm(init_beta=0.5)(x)
    value, gradient = evaluate([y, ng.deriv(ng.squared_L2(y, ()), x)], {x: [[1], [-2], [3]]})
    assert_allclose(value, np.full((3, 1), 0.5))
    assert_allclose(gradient, np.zeros((3, 1)), atol=1e-5)


@pytest.mark.parametrize(
    ("lengths", "fed"),
    [
        ({"N": None, "F": 2}, (0, 2)),
        ({"N": 0, "F": 2}, (0, 2)),
        ({"N": 3, "C": 2, "W": None}, (3, 2, 0)),
        ({"N": 3, "REC": None, "F": 2}, (3, 0, 2)),
    ],
)
def test_an_empty_batch_leaves_the_statistics_alone(transformer_factory, lengths, fed):
    x, norm = on(**lengths), nn.BatchNorm()
    y = nn.Recurrent(2, batch_norm=norm)(x) if "REC" in lengths else norm(x)
    with ngt.make_transformer() as transformer:
        transformer.set_value(norm.gmean, [0.5, -1])
        _, mean, variance = transformer.computation([y, norm.gmean, norm.gvar], x)(np.ones(fed))
    assert mean.tolist() == [0.5, -1] and variance.tolist() == [1, 1]


def test_batch_norm_keeps_its_precision_far_from_zero():
    x, values = on(F=1, N=64), 1000 + np.random.default_rng(0).normal(size=(1, 64))
    expected = (values - values.mean()) / np.sqrt(values.var() + 1e-3)
    assert_allclose(evaluate(nn.BatchNorm()(x), {x: values}), expected, atol=1e-3)


def test_layer_norm_matches_pytorch(transformer_factory):
    case, layer = Case(1), nn.LayerNorm(["A", "B"])
    x = case.input(N=2, T=3, A=4, B=2)
    y = layer(x)
    assert y.axes == x.axes
    case.check(
        layer, y, list("NTAB"), lambda t: F.layer_norm(t[x], (4, 2), t[layer.gamma], t[layer.beta])
    )


@pytest.mark.parametrize("size", [4, 5])
def test_lrn_matches_pytorch(transformer_factory, size):
    case, layer = Case(2), nn.LRN(size, alpha=2.0, k=1.5)
    x = case.input(N=2, C=6, W=3)
    case.check(layer, layer(x), list("NCW"), lambda t: F.local_response_norm(t[x], size, 2, k=1.5))


def test_dropout_masks_each_element_anew_and_scales_for_inference(transformer_factory):
    x, layer = on(F=50, N=40), nn.Dropout(keep=0.8)
    y = layer(x)
    with nn.Layer.inference_mode_on():
        inference = layer(x)
    results = [y, layer.mask, ng.deriv(ng.sum(y, out_axes=()), x), inference]
    np.random.seed(0)
    with ngt.make_transformer() as transformer:
        run = transformer.computation(results, x)
        (kept, mask, gradient, scaled), (_, later, *_) = run(3), run(3)
    assert set(np.unique(mask)) == {0, 1} and mask.mean() == pytest.approx(0.8, abs=0.04)
    assert (mask != later).any() and (mask[:, 0] != mask[:, 1]).any()
    assert_allclose(kept, 3 * mask)
    assert_allclose(gradient, mask)
    assert_allclose(scaled, np.full((50, 40), 2.4))


@pytest.mark.parametrize(("rate", "scale"), [(0, 1), (0.2, 1.25), (1, 0)])
def test_dropout_with_a_rate_scales_while_training(transformer_factory, rate, scale):
    x, layer = on(F=50, N=40), nn.Dropout(rate=rate)
    y = layer(x)
    with nn.Layer.inference_mode_on():
        inference = layer(x)
    results = [y, layer.mask, ng.deriv(ng.sum(y, out_axes=()), x), inference]
    np.random.seed(0)
    kept, mask, gradient, same = evaluate(results, {x: 3})
    assert mask.mean() == pytest.approx(1 - rate, abs=0.04)
    assert_allclose(kept, 3 * scale * mask)
    assert_allclose(gradient, scale * mask)
    assert (same == 3).all()


def test_dropout_rounds_a_16_bit_result_once():
    x, layer = ng.placeholder({"F": 200}, "bfloat16"), nn.Dropout(rate=0.1)
    values = np.linspace(1, 2, 200).astype(x.dtype)
    y, mask = evaluate([layer(x), layer.mask], {x: values})
    np.testing.assert_array_equal(y, (values.astype(float) / 0.9).astype(x.dtype) * mask)


@pytest.mark.parametrize("chance", [0, 0.3, 0.9, 1])
def test_dropout_refuses_a_number_by_position(chance):
    with pytest.raises(ValueError, match=rf"keep={chance}\).*rate={chance}\)"):
        nn.Dropout(chance)
    named = nn.Dropout(), nn.Dropout(keep=chance), nn.Dropout(rate=chance)
    assert [layer.keep for layer in named] == [0.5, chance, 1 - chance]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Dropout(keep=1.5), "keep must be from 0 to 1"),
        (lambda: nn.Dropout(rate=1.5), "rate must be from 0 to 1"),
        (lambda: nn.Dropout(keep=0.5, rate=0.5), "rate or keep"),
        (lambda: nn.BatchNorm(rho=-1), "rho must be from 0 to 1"),
        (lambda: nn.BatchNorm(eps=-1), "eps must be"),
        (lambda: nn.BatchNorm()(on(F=3)), "no axis to take statistics over"),
        (lambda: nn.LayerNorm()(on(N=3)), "no axis to normalise"),
        (lambda: nn.LRN()(on(F=3, N=2)), "no axis 'C'"),
    ],
)
def test_misuse_of_normalising_layers_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def _in_a_branch(norm, x):
    return ng.cond(ng.sum(abs(x), out_axes=()) > 0, lambda: norm(x), lambda: x)


def _both_in_a_branch(norm, a, b):
    return ng.cond(
        ng.sum(abs(a), out_axes=()) > 0, lambda: [norm(a), norm(b)][::-1], lambda: [a, b]
    )


@pytest.mark.parametrize(
    ("calls", "order"),
    [
        (lambda norm, a, b: [norm(a), norm(b)], "ab"),
        (lambda norm, a, b: [norm(b), norm(a), norm(b)][::-1], "bab"),
        (lambda norm, a, b: [norm(a), norm(b), norm(a)][1:], "ba"),
        (lambda norm, a, b: norm(norm(a) * 0 + b), "ab"),
        (lambda norm, a, b: ng.sequential([norm(a), norm(b)][::-1]), "ba"),
        (lambda norm, a, b: [ng.sequential([norm(a), norm(b)][::-1]), norm(b)], "bab"),
        (lambda norm, a, b: [ng.recompute(norm)(x) for x in (a, b)][::-1], "ab"),
        (lambda norm, a, b: [y := norm(a), ng.substitute(y, {a: b})][::-1], "ab"),
        (lambda norm, a, b: ng.substitute([norm(a), norm(b)][::-1], {a: b, b: a}), "ba"),
        (lambda norm, a, b: [norm(b), _in_a_branch(norm, a), norm(a)][::-1], "baa"),
        (lambda norm, a, b: [y := _in_a_branch(norm, a), ng.substitute(y, {a: b})], "ab"),
        (_both_in_a_branch, "ab"),
    ],
)
def test_batch_norm_learns_from_each_call_in_turn(transformer_factory, calls, order):
    a, b, norm = on(F=2, N=5), on(F=2, N=5), nn.BatchNorm(rho=0.75)
    values = dict(zip("ab", np.random.default_rng(0).normal(1, 2, (2, 2, 5)), strict=True))
    mean, variance = np.zeros(2), np.ones(2)
    with ngt.make_transformer() as transformer:
        run = transformer.computation(calls(norm, a, b), a, b)
        for _ in range(2):
            run(*values.values())
            for name in order:
                mean = 0.75 * mean + 0.25 * values[name].mean(1)
                variance = 0.75 * variance + 0.25 * values[name].var(1)
        assert_allclose(transformer.get_value(norm.gmean), mean, rtol=1e-5)
        assert_allclose(transformer.get_value(norm.gvar), variance, rtol=1e-5)
