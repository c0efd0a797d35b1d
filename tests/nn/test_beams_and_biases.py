"""Attention with a scale and a bias on its scores, and caches whose rows go their own ways."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def tokens(count=None, batch=3):
    return ng.placeholder({"N": batch, "REC": count, "F": 8}, np.float64)


@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize("causal", [False, True])
def test_scale_and_bias_are_pytorchs(kv_heads, causal):
    x, bias = tokens(5), ng.placeholder({"head": 4, "REC": 5, "REC'": 5}, np.float64)
    layer = nn.Attention(4, causal, kv_heads=kv_heads, bias=False, scale=0.3)
    y = layer(x, score_bias=bias)
    results = [y, *ng.deriv(ng.sum(ng.sin(y), out_axes=()), [x, bias])]
    values = rng.normal(size=(3, 5, 8)), rng.normal(size=(4, 5, 5))
    transformer = allocate_transformer("cpu")
    W = {role: torch.tensor(transformer.get_value(w)) for role, w in layer.W.items()}
    given, added = (torch.tensor(value, requires_grad=True) for value in values)
    q, k, v = (torch.einsum("hkf,ntf->nhtk", W[role], given) for role in ("query", "key", "value"))
    mask = added + causal * torch.full((5, 5), -1e30).triu(1)
    mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)
    expected = torch.einsum("fhk,nhtk->ntf", W["output"], mixed)
    expected = [expected, *torch.autograd.grad(expected.sin().sum(), [given, added])]
    found = transformer.computation(results, x, bias)(*values)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), 1e-9, 1e-10)


def by_distance(here, there):
    slopes = ng.constant([0.1, 0.02, 0.3, 0], {"head": 4}, np.float64)
    return -ng.multiply(*ng.outer(slopes, ng.subtract(*ng.outer(here, there))))


@pytest.mark.parametrize(("room", "lengths"), [(9, [2, 7, 4]), (600, [3, 530, 256])])
@pytest.mark.parametrize("options", [{}, {"kv_heads": 2, "rope": 100, "window": 300}])
def test_each_row_goes_on_from_its_own_position(room, lengths, options):
    layer, cache = nn.Attention(4, causal=True, **options), nn.KVCache(room)
    x, position = tokens(), ng.placeholder({"N": 3}, np.int32)
    steps = ng.arange(x.axes[1])
    whole = layer(x, score_bias=by_distance(steps, ng.rename(steps, {"REC": "REC'"})))
    bias = by_distance(position + steps, ng.arange(cache.axis))
    transformer = allocate_transformer("numpy")
    y = layer(x, cache=cache, position=position, score_bias=bias)
    step, text = transformer.computation(y, x, position), rng.normal(size=(3, max(lengths) + 2, 8))
    expected = transformer.computation(whole, x)(text)
    prompts = np.where(np.arange(text.shape[1])[:, None] < np.reshape(lengths, (3, 1, 1)), text, 9)
    step(prompts, 0)
    for at in np.array(lengths), np.array(lengths) + 1:
        found = step(text[range(3), at][:, None], at)
        np.testing.assert_allclose(found[:, 0], expected[range(3), at], 1e-9)


@pytest.mark.parametrize("place", ["apart", "before", "after"])
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_reordered_rows_continue_each_others_text(place, backend):
    model = nn.Sequential([nn.Attention(2, causal=True), nn.Attention(4, causal=True, rope=10)])
    x, cache, transformer = tokens(), nn.KVCache(6), allocate_transformer(backend)
    position, rows = ng.placeholder((), np.int32), ng.placeholder({"N": 3}, np.int32)
    y, reorder = model(x, cache=cache, position=position), cache.reorder(rows)
    step, whole = transformer.computation(y, x, position), transformer.computation(model(x), x)
    text, order = rng.normal(size=(3, 4, 8)), [2, 0, 2]
    if place == "after":
        transformer.computation(ng.sequential([y, reorder]), x, position, rows)(
            text[:, :3], 0, order
        )
    else:
        step(text[:, :3], 0)
    if place == "apart":
        transformer.computation(reorder, rows)(order)
    if place == "before":
        both = transformer.computation(ng.sequential([reorder, y]), x, position, rows)
        found = both(text[:, 3:], 3, order)
    else:
        found = step(text[:, 3:], 3)
    text[:, :3] = text[order, :3]
    np.testing.assert_allclose(found, whole(text)[:, 3:], 1e-9)


def test_mistakes_are_named():
    x, layer, cache = tokens(2), nn.Attention(2), nn.KVCache(4)
    with pytest.raises(ValueError, match=r"score_bias needs the source's positions.*REC'"):
        layer(x, score_bias=ng.placeholder({"REC": 2}))
    for mask in ng.placeholder({"REC'": 2}, bool), ng.placeholder({"REC'": 2}) > 0:
        with pytest.raises(ValueError, match="score_bias is a mask"):
            layer(x, score_bias=mask)
    with pytest.raises(ValueError, match="the mask needs axis 'REC'"):
        layer(x, mask=np.ones((3, 2)))
    with pytest.raises(ValueError, match="batch axis"):
        layer(x, cache=cache, position=ng.placeholder({"F": 8}))
    with pytest.raises(ValueError, match="Call the model with the cache first"):
        cache.reorder([0, 1, 2])
    layer(x, cache=cache)
    with pytest.raises(ValueError, match="no entries for 2 rows"):
        cache.reorder([0, 1])
    with pytest.raises(IndexError, match="index 3"):
        allocate_transformer("numpy").computation(cache.reorder([0, 1, 3]))()
    with pytest.raises(ValueError, match="reorder was made before"):
        nn.Attention(2)(x, cache=cache)
