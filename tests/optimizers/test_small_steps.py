"""Steps below half of the last place add up: in 16-bit weights, in averages, and in one row."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.frontends.neon import Saver
from axgraph.optimizers import EMA, Adam, GradientDescentMomentum, Optimizer
from axgraph.training import load_checkpoint, save_checkpoint
from axgraph.transformers import allocate_transformer, make_transformer


class Plain(Optimizer):
    def update(self, step):
        return step.weight - step.rate * step.gradient


RULES = {
    "decay": lambda: GradientDescentMomentum(1e-4, wdecay=1),
    "own": lambda: Plain(1e-4),
    "sparse": lambda: Adam(1e-4, sparse=True),
    "accumulated": lambda: GradientDescentMomentum(1e-4, 0.5, accumulate=2, sparse=True),
}


@pytest.mark.beyond_flex("the float32 table is rounded too, at every step", "sparse-float16")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", RULES)
def test_a_16_bit_table_follows_a_float32_one(transformer_factory, name, dtype):
    i = ng.placeholder({"N": 2}, np.int32)
    tables = [ng.variable({"V": 5, "F": 3}, each, 1.5) for each in (dtype, "float32")]
    updates = [RULES[name]()(ng.sum(ng.take(table, i, "V"))) for table in tables]
    with make_transformer() as transformer:
        step = transformer.computation([ng.doall(updates), *tables], i)
        narrow, wide = [step([1, 3]) for _ in range(200)][-1][1:]
    assert (narrow[1] < 1.5).all()
    np.testing.assert_array_equal(narrow, wide.astype(narrow.dtype))


def test_what_else_writes_the_weight_wins(tmp_path):
    w, transformer = ng.variable((), "bfloat16", 100, name="w"), allocate_transformer("cpu")
    step = transformer.computation([GradientDescentMomentum(2**-3)(w), w])
    save_checkpoint(transformer, tmp_path / "start")
    assert step()[1] == 100  # and an eighth is owed
    save_checkpoint(transformer, tmp_path / "owing")
    transformer.set_value(w, 1)
    assert step()[1] == 0.875
    transformer.computation(ng.assign(w, 0))()
    assert step()[1] == -0.125
    load_checkpoint(transformer, tmp_path / "start", only=[w])
    assert [step()[1] for _ in range(3)] == [100, 100, 99.5]
    load_checkpoint(transformer, tmp_path / "owing")
    assert [step()[1] for _ in range(2)] == [100, 99.5]


@pytest.mark.filterwarnings("error")
def test_a_savers_file_may_lack_the_master_copy(tmp_path):
    w, transformer = ng.variable((), "bfloat16", 1, name="w"), allocate_transformer("numpy")
    graph = ng.computation([GradientDescentMomentum(0.25)(w), w])
    step = transformer.add_computation(graph)
    np.savez(tmp_path / "old.npz", **{w.name: np.float32(3)})
    Saver().restore(transformer=transformer, computation=graph, filename=tmp_path / "old.npz")
    assert step()[1] == 2.75


def test_two_optimizers_of_one_weight_lose_nothing():
    w = ng.variable((), "bfloat16", 1)
    updates = [GradientDescentMomentum(rate)(-w) for rate in (3e-4, -1e-4)]
    transformer = allocate_transformer("numpy")
    steps = [transformer.computation(update) for update in updates]
    for step in 500 * steps:
        step()
    assert float(transformer.get_value(w)) == pytest.approx(1.1, abs=2**-8)


@pytest.mark.parametrize(("dtype", "decay"), [("float32", 1 - 1e-8), ("bfloat16", 1 - 1e-7)])
def test_an_average_moves_at_a_decay_near_1(transformer_factory, dtype, decay):
    with ng.metadata(flex=False):
        w = ng.variable({"F": 3}, dtype, 1)
    ema = EMA([w], decay)
    with make_transformer() as transformer:
        step = transformer.computation(ema.update())
        step()
        transformer.set_value(w, 1.5)
        for _ in range(1000):
            step()
        moved = transformer.get_value(ema.averages[w]).astype(float) - 1
        np.testing.assert_allclose(moved, 0.5 * (1 - decay**1000), rtol=0, atol=2**-24)

        transformer.set_value(w, 0)
        transformer.set_value(ema.averages[w], 0)
        step()
        assert not transformer.get_value(ema.averages[w]).any()


def in_a_branch(function):
    return ng.cond(ng.constant(1), function, lambda: 0.0)


@pytest.mark.parametrize("wrap", [lambda function: function(), in_a_branch])
@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"momentum_coef": 1e-9}])
def test_a_rows_many_small_terms_are_summed_before_they_meet_it(options, wrap):
    table, i = ng.variable({"V": 40_000, "F": 2}, None, 1), ng.placeholder({"N": 16_384}, np.int32)
    cost = wrap(lambda: ng.sum(ng.mean(ng.square(ng.take(table, i, "V") - 0.9), over="N")))
    transformer = allocate_transformer("cpu")
    step = transformer.computation(GradientDescentMomentum(1e-3, sparse=True, **options)(cost), i)
    for _ in range(50 * options.get("accumulate", 1)):
        step(np.full(16_384, 7))
    np.testing.assert_allclose(transformer.get_value(table)[7], 0.9 + 0.1 * 0.998**50, atol=1e-5)
