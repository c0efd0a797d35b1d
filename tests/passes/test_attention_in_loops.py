"""Attention is tiled inside loops and branches too, whose gradients would keep its scores."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer

LAYERS = ng.make_axis(3, "layer")


def attended(x, w, mask):
    keys = ng.rename(ng.tanh(x * w), {"T": "S"})
    t, s = ng.outer(ng.arange(x.axes[1]), ng.arange(keys.axes[1]))
    shares = ng.softmax(mask(ng.dot(x, keys, over="K"), t, s), "S")
    return ng.axes_with_order(ng.dot(shares, keys, over="S"), x.axes)


def in_a_scan(x, w, mask, reverse=False):
    def layer(h, own):
        return h + attended(h, own, mask), ng.sum(h, out_axes=())

    last, sums = ng.scan(layer, x, w, LAYERS, reverse=reverse)
    return last + 1e-4 * ng.sum(sums, LAYERS)


def in_branches(x, w, mask):
    first, second = (lambda k=k: attended(x, w[{LAYERS: k}], mask) for k in range(2))
    return ng.cond(ng.sum(x, x.axes) > 0, first, second)


def in_a_while_loop(x, w, mask):
    def layer(state):
        return state[0] + 1, attended(state[1], w[{LAYERS: 0}], mask)

    return ng.while_loop(lambda state: state[0] < 2, layer, (0.0, x), 3)[1]


PLACES = {
    "scan": in_a_scan,
    "reverse": lambda *args: in_a_scan(*args, reverse=True),
    "cond": in_branches,
    "while_loop": in_a_while_loop,
}
MASKS = {
    "none": lambda x, t, s: x,
    "causal": lambda x, t, s: ng.where(s <= t, x, -np.inf),
    "random": lambda x, t, s: x + ng.uniform(x.axes),
}


def gradients(place, mask, length, name="cpu", **options):
    x = ng.placeholder({"N": 2, "T": length, "K": 8})
    w = ng.variable([LAYERS, x.axes[2]], initial_value=np.linspace(-1, 1, 24).reshape(3, 8))
    loss = ng.sum(ng.square(PLACES[place](x, w, MASKS[mask])), out_axes=())
    transformer = allocate_transformer(name, rng_seed=0, **options)
    return transformer.computation([loss, *ng.deriv(loss, [x, w])], x)


@pytest.mark.parametrize(("length", "fed"), [(2000, 2000), (9000, 9000), (None, 5000)])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.slow
def test_no_scores_are_stored(place, mask, length, fed):
    call, x = gradients(place, mask, length), np.broadcast_to(0, (2, fed, 8))
    assert call.scratch_bytes(x) < 12 * 4 * 2 * fed * 128  # a few blocks of queries
    assert "tiling" not in [remark.kind for remark in call.remarks(x)]


@pytest.mark.parametrize(
    ("place", "mask", "length"),
    [
        ("scan", "causal", 1100),
        ("reverse", "random", 1100),
        ("cond", "causal", None),
        ("while_loop", "none", 1100),
    ],
)
def test_the_values_are_the_interpreters(place, mask, length):
    ours, theirs = (
        gradients(place, mask, length),
        gradients(place, mask, length, "numpy", passes=()),
    )
    x = np.random.default_rng(0).standard_normal((2, 1100, 8), np.float32)
    for found, expected in zip(ours(x), theirs(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * abs(expected).max())
