"""A NaN or an infinity reaches just the positions that can attend to it."""

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer

KINDS = {
    "causal": {"causal": True},
    "window": {"window": 3},
    "both": {"causal": True, "window": 4, "kv_heads": 1, "rope": 100},
    "mask": {},
}


def seen_by(options, length, bad):
    t = np.arange(length)
    if not options:
        return t == bad
    is_near = np.abs(t - bad) < options.get("window", length)
    return is_near & (t >= bad) if options.get("causal") else is_near


@pytest.mark.parametrize(
    ("name", "length", "value"), [("numpy", 9, np.nan), ("cpu", 9, -np.inf), ("cpu", 600, np.nan)]
)
@pytest.mark.parametrize("kind", KINDS)
def test_results_and_gradients(name, length, value, kind):
    x = ng.placeholder({"N": 2, "REC": length if kind != "causal" else None, "F": 8})
    mask, counted = (ng.placeholder(x.axes[:2]) for _ in range(2))
    layer = nn.Attention(2, **KINDS[kind])
    y = layer(x, mask=mask if kind == "mask" else None)
    loss = ng.sum(ng.square(ng.where(counted, y, 0)), out_axes=())
    results = [y, *ng.deriv(loss, [x, *layer.variables.values()])]
    call = allocate_transformer(name).computation(results, x, mask, counted)
    clean, bad = np.random.default_rng(0).normal(size=(2, length, 8)), 2 * length // 3
    spoiled, shown, is_blind = clean.copy(), np.ones((2, length)), np.ones((2, length), bool)
    spoiled[1, bad, 5], shown[1, bad], is_blind[1] = value, 0, ~seen_by(KINDS[kind], length, bad)
    (found, *gradients), (expected, *right) = (call(z, shown, is_blind) for z in (spoiled, clean))
    np.testing.assert_array_equal(found[is_blind], expected[is_blind])
    assert np.isnan(found[~is_blind]).all()
    for ours, theirs in zip(gradients, right, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=False)


def test_a_mask_for_each_query_of_another_source():
    x, source = ng.placeholder({"T": 3, "F": 4}), ng.placeholder({"S": 5, "F": 4})
    mask = ng.placeholder({"T": 3, "S": 5})
    layer = nn.Attention(2, axis="T")
    y = layer(x, source, mask, "S")
    call = allocate_transformer("cpu").computation([y, layer.attention], x, source, mask)
    fed, shown = np.ones((5, 4)), np.ones((3, 5))
    fed[2, 0], shown[:2, 2] = np.nan, 0
    found, weights = call(1, fed, shown)
    assert np.isfinite(found[:2]).all() and np.isnan(found[2]).all()
    assert np.isfinite(weights[:, :2]).all() and np.isnan(weights[:, 2]).all()


@pytest.mark.parametrize("name", ["numpy", "cpu"])
@pytest.mark.parametrize("window", [None, 2])
def test_with_a_cache(name, window):
    layer, cache = nn.Attention(2, causal=True, window=window), nn.KVCache(8)
    x, position = ng.placeholder({"REC": 3, "F": 4}), ng.placeholder((), np.int32)
    call = allocate_transformer(name).computation(
        layer(x, cache=cache, position=position), x, position
    )
    clean = np.random.default_rng(0).normal(size=(6, 4))
    spoiled = clean.copy()
    spoiled[2, 1] = np.inf
    found, expected = (np.concatenate([call(z[:3], 0), call(z[3:], 3)]) for z in (spoiled, clean))
    is_blind = ~seen_by({"causal": True, "window": window or 8}, 6, 2)
    np.testing.assert_array_equal(found[is_blind], expected[is_blind])
    assert np.isnan(found[~is_blind]).all() and np.isfinite(expected).all()
