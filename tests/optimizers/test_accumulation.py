"""`accumulate=k` against one large batch."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import EMA, Adam, GradientDescentMomentum
from axgraph.testing import assert_allclose
from axgraph.transformers import allocate_transformer, make_transformer

COSTS = {
    "for each sample": lambda loss, mask: loss,
    "a mean": lambda loss, mask: ng.mean(loss, over="N"),
    "by hand": lambda loss, mask: 2 * ng.sum(loss, over="N") / ng.batch_size(loss) + 1,
    "a masked mean": lambda loss, mask: ng.sum(loss * mask, over="N") / ng.sum(mask, over="N"),
}


@pytest.mark.beyond_flex("steps of 2⁻⁸ are too coarse for the mask's shares", "a masked mean")
@pytest.mark.parametrize("name", COSTS)
@pytest.mark.fixed_point  # the gradients jump from batch to batch
def test_unequal_batches_give_the_step_of_one_large_batch(transformer_factory, name):
    x, mask = ng.placeholder({"N": None, "F": 3}), ng.placeholder({"N": None})
    weights = [ng.variable({"F": 3}, initial_value=0.3) for _ in range(2)]
    costs = [COSTS[name](ng.sin(ng.dot(w, x)), mask) + 0.1 * ng.sum(w * w) for w in weights]
    atol = 2 * 2**-8 if transformer_factory.name == "flex" else 1e-6  # its steps are 2⁻⁸
    rng = np.random.default_rng(0)
    with make_transformer() as transformer:
        part, whole = (
            transformer.computation(
                GradientDescentMomentum(0.2, 0.5, clip_norm=0.6, accumulate=k)(cost), x, mask
            )
            for cost, k in zip(costs, (3, 1), strict=True)
        )
        for _ in range(3):
            data, masks = rng.uniform(-1, 1, (8, 3)), np.array([1, 0.25, 0, 1, 1, 0, 1, 0.5])
            for rows in np.split(np.arange(8), rng.choice([[1, 3], [4, 7]])):
                part(data[rows], masks[rows])
            whole(data, masks)
            assert_allclose(*map(transformer.get_value, weights), atol=atol)


def test_empty_batches_and_batches_of_fixed_sizes():
    w, optimizer = ng.variable(()), GradientDescentMomentum(1, accumulate=3)
    transformer, steps = allocate_transformer("numpy"), {}
    for n in 0, 1, 3:
        x = ng.placeholder({"N": n})
        steps[n] = transformer.computation([optimizer(w * x), w], x)
    batches = [], [8], [0, 0, 0], [], [], [], [1, 1, 1], [], [5]
    assert [steps[len(x)](x)[1] for x in batches][2::3] == pytest.approx([-2, -2, -4])


def test_sums_and_given_gradients_count_each_call_once():
    x, w, v = ng.placeholder({"N": None}), ng.variable(()), ng.variable(())
    first = GradientDescentMomentum(1, accumulate=2)(ng.sum(w * x, over="N"))
    second = GradientDescentMomentum(1, accumulate=2).apply({v: ng.sum(x, over="N")})
    step = allocate_transformer("numpy").computation([first, second, w, v], x)
    assert [step(batch)[2:] for batch in ([4], [1, 1, 1])] == [(0, 0), (-3.5, -3.5)]


@pytest.mark.parametrize("is_built_first", [False, True])
@pytest.mark.parametrize("in_a_branch", [False, True])
def test_averages_follow_updates_and_not_calls(transformer_factory, is_built_first, in_a_branch):
    def averages(accumulate):
        w, idle = ng.variable({"F": 2}, initial_value=1), ng.variable((), initial_value=3)
        emas = EMA([idle, w], 0.5), EMA([w], 0.75)
        moves = [ema.update() for ema in emas] if is_built_first else None
        update = Adam(0.1, accumulate=accumulate)(ng.sum(w * w))
        if in_a_branch:
            update = ng.cond(ng.constant(1), lambda: update, lambda: None)
        moves = ng.doall(moves or [ema.update() for ema in emas])
        with make_transformer() as transformer:
            results = [ng.sequential([update, moves]), *(ema.averages[w] for ema in emas)]
            step = transformer.computation(results)
            return np.array([step()[1:] for _ in range(4 * accumulate)])

    plain, accumulated = averages(1), averages(3)
    assert_allclose(accumulated[2::3], plain)
    assert (accumulated[3:5] == accumulated[2]).all() and (plain[1] < plain[0]).all()
