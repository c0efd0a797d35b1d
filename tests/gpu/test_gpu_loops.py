"""Loops and branches run within the device's graph, unless their steps need the host."""

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def check(gpu, results, inputs, *calls, on_host=False):
    ours, theirs = (t.computation(results, *inputs) for t in (gpu(), allocate_transformer("numpy")))
    for feeds in calls:
        for found, expected in zip(ours(*feeds), theirs(*feeds), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5)
    assert ("through the host" in ours.explain()) == on_host
    assert any(remark.kind == "host" for remark in ours.remarks()) == on_host
    assert on_host or "steered by the device" in ours.explain()
    return ours


def halved(x, step=lambda x: x / 2, max_steps=12):
    return ng.while_loop(lambda x: ng.max(abs(x), out_axes=()) > 1, step, x, max_steps)


@pytest.mark.parametrize("length", [5, None])
def test_a_loop_and_its_gradient_take_any_number_of_steps(gpu, length):
    x = ng.placeholder({"F": length})
    y = halved(x, lambda x: x / 2 + ng.sin(x) / 9)
    calls = [[np.linspace(0, top, 5)] for top in (0.5, 300, 1.5, 20)]
    run = check(gpu, [y, ng.deriv(ng.sum(y * y, "F"), x)], [x], *calls)
    assert run.profile(*calls[1], repeats=1).kernels
    with pytest.raises(RuntimeError, match="max_steps=12"):
        run(np.full(5, 1e9))


def test_loops_and_branches_within_each_other(gpu):
    xs = ng.placeholder({"T": 3, "F": 4})

    def inner(x):
        return ng.cond(ng.sum(x, "F") > 0, lambda: halved(x) + x / 3, lambda: x / 4)

    last, each = ng.scan(lambda s, x: (y := halved(s + x, inner), y * x), 0 * xs[0], xs, "T")
    gradient = ng.deriv(ng.sum(each, out_axes=()), xs)
    check(gpu, [last, each, gradient], [xs], *([rng.normal(size=(3, 4)) * k] for k in (0.1, 9)))


def test_products_in_a_loop(gpu, method):
    x, w = (
        ng.placeholder({"N": 6, "F": 8}),
        ng.variable({"F": 8, "G": 8}, initial_value=np.eye(8) / 2),
    )
    y = halved(x, lambda x: ng.rename(ng.dot(x, w), {"G": "F"}))
    check(gpu, [y], [x], [rng.normal(size=(6, 8)) * 9])
    gradient = ng.deriv(ng.sum(y * y, out_axes=()), w)  # whose products walk the tape
    check(gpu, [gradient], [x], [rng.normal(size=(6, 8)) * 9], on_host=method == "cuBLAS")


def test_a_cache_stays_on_the_device(gpu):
    x, position = ng.placeholder({"N": 1, "REC": 1, "F": 4}), ng.placeholder((), np.int32)
    y = nn.Attention(2, causal=True)(x, cache=nn.KVCache(600), position=position)
    check(gpu, [y], [x, position], *((rng.normal(size=(1, 1, 4)), k) for k in (0, 1, 300, 599)))


def test_a_loop_that_sorts_needs_the_host(gpu):
    x = ng.placeholder({"F": 5})
    y = halved(x, lambda x: ng.sort(halved(x / 9) + x, "F") / 2)
    check(gpu, [y], [x], [rng.normal(size=5) * 50], on_host=True)
