"""Regions that lie deep within each other, or follow each other: what they cost, and give."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import axgraph as ng
from axgraph.axes import SERIALS
from axgraph.graph import Scan, all_ops, ordered
from axgraph.graph.rebuilding import Rebuilder

F = ng.make_axis(3, "f")
X, W = np.array([0.4, 0.9, -0.3]), np.array([1.1, 0.8, 1.3])


def recompute(f, h):
    return ng.recompute(f)(h)


def cond(f, h):
    return ng.cond(ng.sum(h) > 100, lambda: h * 2, lambda: f(h))


def counting_cond(f, h):
    count = ng.persistent_tensor(())
    return cond(lambda h: ng.sequential([ng.assign(count, count + 1), f(h)]), h)


def scan(f, h):
    return ng.scan(lambda h, _: (f(h), None), h, None, {"k": 1})[0]


def while_loop(f, h):
    return ng.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, h), 1)[1]


KINDS = {f.__name__: [f] for f in (recompute, cond, counting_cond, scan, while_loop)}
KINDS["mixed"] = [recompute, cond, scan, while_loop]


def plain(h, w):
    return ng.tanh(h * w)


def with_rule(h, w):
    """Its value needs no `1 / w`, so the regions around the rule do not capture that."""
    y, inverse = ng.tanh(h * w), 1 / w
    return ng.custom_gradient(y, [h, w], lambda e: [e * (1 - y * y) / inverse, e * (1 - y * y) * h])


def nested(kinds, depth, h, w, layer=plain):
    if depth == 0:
        return layer(h, w)
    return kinds[depth % len(kinds)](
        lambda h: h + nested(kinds, depth - 1, layer(h, w), w, layer), h
    )


def chained(kinds, depth, h, w, layer=plain):
    for k in range(depth):
        h = kinds[k % len(kinds)](lambda h: layer(h, w), h)
    return h


def loss_in_numpy(depth, x, w):
    total = 0
    for _ in range(depth):
        total, x = total + x, np.tanh(x * w)
    return np.sum(np.sin(total + np.tanh(x * w)))


def slopes(f, at, delta=1e-4):
    return np.array([(f(at + step) - f(at - step)) / (2 * delta) for step in delta * np.eye(3)])


def inputs():
    return [ng.placeholder([F], np.float64, example=value) for value in (X, W)]


def ops_made(build, kinds, depth, layer):
    """By a program, its gradient, and `substitute` of that."""
    (x, w), start = inputs(), next(SERIALS)
    gradients = ng.deriv(ng.sum(build(kinds, depth, x, w, layer)), [x, w])
    ng.substitute(gradients, {x: x + 1})
    return next(SERIALS) - start


@pytest.mark.parametrize("layer", [plain, with_rule])
@pytest.mark.parametrize("kind", KINDS)
def test_a_chain_is_linear_and_nesting_at_most_cubic(kind, layer):
    short, long = (ops_made(chained, KINDS[kind], n, layer) for n in (8, 16))
    assert long < 2.05 * short
    shallow, deep = (ops_made(nested, KINDS[kind], n, layer) for n in (6, 12))
    assert deep < 8 * shallow


@pytest.mark.parametrize("layer", [plain, with_rule])
@pytest.mark.parametrize("kind", ["cond", "counting_cond"])
def test_differentiating_a_ladder_of_branches_is_quadratic(kind, layer):
    def made(depth):
        (x, w), start = inputs(), next(SERIALS)
        ng.deriv(ng.sum(nested(KINDS[kind], depth, x, w, layer)), [x, w])
        return next(SERIALS) - start

    assert made(20) < 4.4 * made(10)


def test_recompute_does_not_double_under_extra_axes_or_fresh_draws():
    def made(depth):
        (x, w), start = inputs(), next(SERIALS)
        noisy = lambda h, w: plain(h, w) * ng.uniform([F], dtype=np.float64)  # noqa: E731
        y = scan(lambda h: nested([recompute], depth, h, w, noisy), x)
        many = ng.placeholder({"N": 2, "f": 3}, np.float64)
        ng.deriv(ng.sum(ng.substitute(y, {x: many}), out_axes=()), w)
        return next(SERIALS) - start

    assert made(12) < 8 * made(6)


@pytest.mark.parametrize("kind", KINDS)
def test_two_derivatives_against_finite_differences(kind):
    depth, (x, w) = 6, inputs()
    loss = ng.sum(ng.sin(nested(KINDS[kind], depth, x, w, with_rule)))
    dx, dw = ng.deriv(loss, [x, w])
    found = ng.evaluate([loss, dx, dw, ng.deriv(ng.sum(dx), w)])

    def by_x(w):
        return slopes(lambda x: loss_in_numpy(depth, x, w), X)

    by_w = slopes(lambda w: loss_in_numpy(depth, X, w), W)
    expected = [loss_in_numpy(depth, X, W), by_x(W), by_w, slopes(lambda w: by_x(w).sum(), W)]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.beyond_flex("results are compared in float64")
def test_a_deep_mixture_on_each_transformer(transformer_factory):
    x, w = inputs()
    gradient = ng.deriv(ng.sum(ng.sin(nested(KINDS["mixed"], 8, x, w, with_rule))), w)
    found = transformer_factory().computation(gradient, x, w)(X, W)
    np.testing.assert_allclose(found, slopes(lambda w: loss_in_numpy(8, X, w), W), rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("level", [0, 2, 6])
def test_a_rule_uses_an_op_from_any_level_around_it(kind, level):
    """`factor` follows from that level's `h`, and nothing but the rule needs it."""
    kinds, (x, _) = KINDS[kind], inputs()

    def inside(depth, h, factor):
        factor = ng.cos(h) if depth == level else factor
        if depth == 7:
            return ng.custom_gradient(h, h, lambda e: e * factor)
        return kinds[depth % len(kinds)](lambda h: inside(depth + 1, h * 2, factor), h)

    gradient = ng.deriv(ng.sum(inside(0, x, None)), x)
    expected = 128 * np.cos(X * 2**level)
    np.testing.assert_allclose(ng.evaluate(gradient), expected)
    np.testing.assert_allclose(
        ng.evaluate(ng.deriv(ng.sum(gradient), x)), -128 * 2**level * np.sin(X * 2**level)
    )


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", ["recompute", "cond", "mixed"])
def test_a_copy_of_a_deep_graph_has_the_same_gradient(kind, copied):
    x, w = inputs()
    loss = ng.sum(ng.sin(nested(KINDS[kind], 7, x, w, with_rule)))
    loss, w, before = copied((loss, w, ng.deriv(loss, w)))
    for found in ng.evaluate([before, ng.deriv(loss, w)]):
        np.testing.assert_allclose(found, slopes(lambda w: loss_in_numpy(7, X, w), W), rtol=1e-4)


def test_threads_that_walk_one_graph_find_the_same_ops():
    x, w = inputs()
    gradient = ng.deriv(ng.sum(nested([cond], 12, x, w)), w)
    with ThreadPoolExecutor(4) as pool:
        walks = list(pool.map(lambda _: all_ops(ordered([gradient])), range(4)))
    assert all(set(walk) == set(walks[0]) for walk in walks)
    bodies = [op.body for op in walks[0] if isinstance(op, Scan)]
    assert len(set(bodies)) == len(bodies)


def test_recompute_can_be_rebuilt_a_thousand_times():
    x, w = inputs()
    y = ng.sum(recompute(lambda h: plain(h, w), x))
    for _ in range(1200):
        y = ng.substitute(y, {x: (x := inputs()[0])})
    np.testing.assert_allclose(ng.evaluate(ng.deriv(y, x)), W / np.cosh(X * W) ** 2)


def test_a_copy_that_was_passed_over_can_be_differentiated_and_the_gradient_carried_over():
    """A `custom_gradient` whose rule calls `deriv` does this."""
    (x, w), (second, _), (third, _) = inputs(), inputs(), inputs()
    loss = ng.sum(ng.sin(nested([scan], 5, x, w)))
    loss = Rebuilder({x: second}, is_shallow=True)(loss)
    onwards = Rebuilder({second: third}, is_shallow=True)
    onwards(loss)
    gradient = onwards(ng.deriv(loss, w))
    found = ng.evaluate(gradient, {third: 2 * X})
    np.testing.assert_allclose(found, slopes(lambda w: loss_in_numpy(5, 2 * X, w), W), rtol=1e-4)
