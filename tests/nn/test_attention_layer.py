"""Attention."""

import numpy as np
import pytest
import torch
from against_torch import Case, evaluate, on, seeds

import axgraph as ng
from axgraph import nn
from axgraph.testing import assert_allclose


def by_torch(layer, t, x, source, **masks):
    """PyTorch's own layer with `layer`'s weights, on (position, sample, feature)."""
    width, W, b = x.shape[2], layer.W, layer.b
    projections = [t[W[role]].flatten(0, 1) for role in ("query", "key", "value")]
    weights = {
        "in_proj_bias": torch.cat([t[b["query"]], 0 * t[b["query"]], t[b["value"]]]).flatten(),
        "out_proj.weight": t[W["output"]].flatten(1),
        "out_proj.bias": t[b["output"]],
    }
    if source.shape[2] == width:
        weights["in_proj_weight"] = torch.cat(projections)
    else:
        weights |= {f"{k}_proj_weight": w for k, w in zip("qkv", projections, strict=True)}
    module = torch.nn.MultiheadAttention(
        width, layer.heads, kdim=source.shape[2], vdim=source.shape[2], dtype=torch.float64
    )
    return torch.func.functional_call(module, weights, (x, source, source), masks)[0]


def check_attention(case):
    heads, width, steps, batch = (int(n) for n in case.rng.integers(1, 5, 4))
    crossed, causal = case.seed % 2 == 1, case.seed % 4 in (0, 3)
    x = case.input(REC=steps + 1, N=batch, F=heads * width)
    source = case.input(REC=6, N=batch, G=5) if crossed else x
    shown = case.rng.random((batch, 6 if crossed else steps + 1)) < 0.7
    shown[:, 0] = True
    mask = ng.constant(shown, source.axes.get_by_names("N", "REC"), bool)
    layer = nn.Attention(heads, causal)
    y = layer(x, source if crossed else None, mask)
    assert y.axes == x.axes

    def formula(t):
        later = torch.ones(steps + 1, shown.shape[1], dtype=bool).triu(1) if causal else None
        return by_torch(
            layer, t, t[x], t[source], key_padding_mask=torch.tensor(~shown), attn_mask=later
        )

    case.check(layer, y, ["REC", "N", "F"], formula)


def test_attention_matches_pytorch(transformer_factory):
    for seed in seeds(transformer_factory, 12):
        check_attention(Case(seed))


def test_a_fully_masked_row_attends_to_nothing(transformer_factory):
    x, mask = on(T=2, F=4), on(T=2, S=2)
    layer = nn.Attention(2, axis="T")
    y = layer(x, ng.rename(x, {"T": "S"}), mask, source_axis="S")
    assert layer.attention.axes.names == ("head", "T", "S")
    gradients = ng.deriv(ng.sum(y, out_axes=()), [x, *layer.variables.values()])
    feeds = {x: np.arange(8).reshape(2, 4) / 8, mask: [[0, 0], [1, 0]], layer.b["output"]: 0.5}
    value, attention, *found = evaluate([y, layer.attention, *gradients], feeds)
    assert_allclose(attention, [[[0, 0], [1, 0]]] * 2)
    assert_allclose(value[0], [0.5] * 4)
    assert all(np.isfinite(gradient).all() for gradient in found)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.Attention(0), "heads must be"),
        (lambda x: nn.Attention(3)(x), "4 features cannot be shared equally among 3 heads"),
        (lambda x: nn.Attention(2)(on(T=3, F=4)), "no recurrent axis"),
        (lambda x: nn.Attention(2)(x, mask=on(N=2)), "the mask needs axis 'REC'"),
        (lambda x: nn.Attention(2)(x, mask=x), "no feature axis"),
    ],
)
def test_misuse_of_attention_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(on(REC=3, N=2, F=4))


def _twice_by_hand(layer, x, **cached):
    return layer(ng.tanh(layer(x, **cached)), **cached)


def _with_positions_made_anew(layer, x, position=0, **cached):
    for _ in range(3):
        x = ng.recompute(layer)(x, position=position + 0, **cached)
    return x


def _in_a_branch(layer, x, **cached):
    return layer(ng.cond(ng.constant(1), lambda: layer(x, **cached), lambda: x), **cached)


def _side_by_side(layer, x, **cached):
    return nn.ResidualModule(layer, [ng.tanh, layer])(x, **cached)


def _as_an_ensemble(layer, x, **cached):
    with nn.independent(ng.make_axis(2, "member")):
        return ng.sum(_twice_by_hand(layer, x, **cached), over="member")


@pytest.mark.parametrize(
    "model",
    [
        _twice_by_hand,
        lambda layer, x, **cached: nn.Sequential([layer, nn.Sequential([layer] * 2)])(x, **cached),
        _with_positions_made_anew,
        _in_a_branch,
        _side_by_side,
        _as_an_ensemble,
    ],
)
def test_a_layer_that_is_applied_twice_caches_each_application(model):
    layer, cache = nn.Attention(2, causal=True, rope=100), nn.KVCache(6)
    whole, prompt, token = (ng.placeholder({"N": 2, "REC": n, "F": 4}) for n in (5, 3, 1))
    position, text = ng.placeholder((), np.int32), np.random.default_rng(0).normal(size=(2, 5, 4))
    transformer = ng.transformers.allocate_transformer("numpy")

    def computation(x, **cached):
        y = ng.axes_with_order(model(layer, x, **cached), x.axes)
        return transformer.computation(y, x, position)

    expected = computation(whole)(text, 0)
    read, step = (computation(x, cache=cache, position=position) for x in (prompt, token))
    parts = [read(text[:, :3], 0), step(text[:, 3:4], 3), step(text[:, 4:], 4)]
    np.testing.assert_allclose(np.concatenate(parts, 1), expected, atol=1e-5)


@pytest.mark.parametrize("combine", [list, ng.sequential, lambda ys: ng.sequential(ys[::-1])])
def test_two_sequences_cannot_share_a_cache(combine):
    layer, cache = nn.Attention(2, causal=True), nn.KVCache(4)
    position, xs = ng.placeholder((), np.int32), [ng.placeholder({"REC": 1, "F": 4}) for _ in "ab"]
    ys = [layer(x, cache=cache, position=position) for x in xs]
    with pytest.raises(ValueError, match="a KVCache of its own"):
        ng.transformers.allocate_transformer("numpy").computation(combine(ys), *xs, position)


def test_steps_that_feed_each_other_share_the_entries():
    layer, cache = nn.Attention(2, causal=True), nn.KVCache(4)
    x = ng.placeholder({"N": 1, "REC": 1, "F": 4})
    for _ in range(2):  # a second graph meets the first one's positions
        steps = [x]
        for position in range(3):
            steps.append(_twice_by_hand(layer, steps[-1], cache=cache, position=position))
        steps = [ng.sequential(steps[: k + 1]) for k in range(4)]
        whole = _twice_by_hand(layer, ng.concat_along_axis(steps[:3], "REC"))
        last, expected = ng.evaluate([steps[-1], whole], {x: [[[1, -2, 3, 0]]]})
        np.testing.assert_allclose(last, expected[:, 2:], atol=1e-5)
