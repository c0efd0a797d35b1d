"""`ng.random` against SciPy's distributions."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import axgraph as ng
from axgraph.transformers import allocate_transformer

S = ng.make_axis(20_000, "S")


def drawn(results):
    return allocate_transformer("cpu", rng_seed=1).computation(results)()


def test_continuous_draws():
    shapes = [0.1, 1, 7.5, 3000]
    a = ng.constant(shapes, {"A": 4}, np.float64)
    random = ng.random
    normal, uniform, gamma, beta = drawn(
        [
            random.normal(S, a, 2),
            random.uniform(S, -1, a),
            random.gamma(S, a),
            random.beta(S, a, 2.5),
        ]
    )
    assert {x.dtype for x in (normal, uniform, gamma, beta)} == {np.dtype(np.float64)}
    for k, shape in enumerate(shapes):
        laws = (
            stats.norm(shape, 2),
            stats.uniform(-1, shape + 1),
            stats.gamma(shape),
            stats.beta(shape, 2.5),
        )
        for draws, law in zip((normal, uniform, gamma, beta), laws, strict=True):
            assert stats.kstest(draws[:, k], law.cdf).pvalue > 1e-3


def test_discrete_draws():
    chances = np.array([0.1, 0, 0.6, 0.3])
    with np.errstate(divide="ignore"):
        logits = ng.broadcast(
            ng.constant(np.log(chances) + 500, {"K": 4}), [S, ng.make_axis(4, "K")]
        )
    order = ng.random.permutation(S)
    coins, dice, classes, order = drawn(
        [
            ng.random.bernoulli(S, 0.3),
            ng.random.randint(S, -2, 4),
            ng.random.categorical(logits, "K"),
            order,
        ]
    )
    assert stats.binomtest(int(coins.sum()), S.length, 0.3).pvalue > 1e-3
    assert (dice.min(), dice.max()) == (-2, 3) and stats.chisquare(
        np.bincount(dice + 2)
    ).pvalue > 1e-3
    counts = np.bincount(classes)
    assert (
        counts[1] == 0
        and stats.chisquare(counts[chances > 0], chances[chances > 0] * S.length).pvalue > 1e-3
    )
    assert (np.sort(order) == np.arange(S.length)).all() and stats.spearmanr(
        order, np.sort(order)
    ).pvalue > 1e-3


def test_a_gamma_draw_moves_with_its_quantile():
    shapes = np.tile([0.2, 1, 30, 5000], 5)
    a = ng.constant(shapes, {"A": 20}, np.float64)
    draw = ng.random.gamma((), a)
    z, slope = drawn([draw, ng.deriv(draw, a, ng.ones_like(a))])
    share, step = stats.gamma.cdf(z, shapes), 1e-5 * shapes
    expected = (stats.gamma.ppf(share, shapes + step) - stats.gamma.ppf(share, shapes - step)) / (
        2 * step
    )
    np.testing.assert_allclose(slope, expected, 1e-5)


def test_the_mean_of_a_beta_draws_derivative():
    a = ng.constant(2, dtype=np.float64)
    assert drawn(ng.deriv(ng.mean(ng.random.beta(S, a, 3)), a)) == pytest.approx(3 / 25, rel=0.02)


def test_draws_follow_the_transformers_counter(exact_factory):
    transformer = exact_factory(rng_seed=3)
    run = transformer.computation(ng.random.gamma({"F": 5}, 2))
    first, second = run(), run()
    transformer.rng_reset()
    assert (first != second).all() and (run() == first).all()


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("normal", (0, -1)),
        ("uniform", (2, 1)),
        ("bernoulli", (1.5,)),
        ("randint", (3, 3)),
        ("gamma", (0,)),
        ("beta", (1, -1)),
    ],
)
def test_impossible_parameters_are_refused(name, args):
    with pytest.raises(ValueError, match=name):
        getattr(ng.random, name)(S, *args)


@pytest.mark.parametrize(
    ("draw", "good", "bad"),
    [
        (lambda x: ng.random.normal((), 0, x), 0, [-1, np.nan]),
        (lambda x: ng.random.uniform((), 1, x), 1, [0, np.nan, np.inf]),
        (lambda x: ng.random.bernoulli((), x), 1, [-0.1, 1.5, np.nan]),
        (lambda x: ng.random.randint((), ng.cast(x, np.int32)), 1, [0, -3]),
        (lambda x: ng.random.gamma((), x), 2, [0, np.nan, np.inf]),
        (lambda x: ng.random.beta((), 1, x), 2, [-1, np.nan]),
    ],
)
def test_impossible_parameters_that_are_fed_fail_the_call(exact_factory, draw, good, bad):
    x, calls = ng.placeholder({"B": None}), ng.persistent_tensor(())
    transformer = exact_factory()
    run = transformer.computation([draw(x), ng.assign(calls, calls + 1)], x)
    for value in bad:
        with pytest.raises(ValueError, match=r"(?s)must.*B=1"):
            run([good, value, good])
    assert np.isfinite(run([good] * 3)[0]).all() and transformer.get_value(calls) == 1


@pytest.mark.parametrize("bad", [[0, 1, np.nan, 50], [-np.inf] * 4, [np.inf, np.nan, 0, 0]])
def test_logits_that_are_no_distribution_fail_the_call(exact_factory, bad):
    row, rows = ng.placeholder({"K": 4}), ng.placeholder({"T": 2, "K": 4})
    token, good = ng.random.categorical(row, "K"), [0, -np.inf, 1, 2]
    _, in_a_loop = ng.scan(lambda _, x: (None, ng.random.categorical(x, "K")), None, rows, "T")
    for tokens in ng.random.categorical(rows, "K"), ng.substitute(token, {row: rows}), in_a_loop:
        run, fresh = (exact_factory(rng_seed=5).computation(tokens, rows) for _ in range(2))
        with pytest.raises(ValueError, match=r"(?s)categorical.*test_distributions"):
            run([good, bad])
        assert all((run([good, good]) == fresh([good, good])).all() for _ in range(5))


def test_flex_rounds_no_uniform_draw_up_to_high():
    draws = ng.transformers.allocate_transformer("flex").computation(
        ng.random.uniform(S, 999, 1000)
    )
    assert 999.99 < draws().max() < 1000


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_uniform_draws_stay_within_their_ends(exact_factory, dtype):
    large = 4 / float(ml_dtypes.finfo(dtype).eps)  # where the numbers are 4 apart
    ends = np.array([(0, 1), (-1, 0), (-3, -2), (0.5, 0.75), (large, large + 8), (2, 2)])
    low, high = (ng.placeholder({"E": len(ends)}, dtype) for _ in range(2))
    draws = [ng.random.uniform(S, low, high), ng.uniform([S, *low.axes], low, high, dtype=dtype)]
    odd = ng.uniform(S, 0.7, 0.9, dtype=dtype)  # ends that the dtype lacks
    *found, odd = exact_factory().computation([*draws, odd], low, high)(*ends.T)
    for x in found:
        assert x.dtype == dtype
        x = x.astype(np.float64)
        assert (x >= ends[:, 0]).all() and (x < ends[:, 1])[:, :-1].all() and (x[:, -1] == 2).all()
        np.testing.assert_allclose(x.mean(0)[:4], ends.mean(1)[:4], atol=0.01)
        assert set(x[:, 4]) == {large, large + 4}
    assert 0.7 <= float(odd.min()) < 0.71 and 0.89 < float(odd.max()) < 0.9
