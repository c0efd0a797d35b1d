"""Run on both ranks of a job: seeds, feeds, files and errors."""

import numpy as np
import pytest
from on_ranks import RANK, RANKS, assert_ranks_agree, interpreted_hetr

import axgraph as ng
from axgraph import training
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.plan.steps import Plan
from axgraph.transformers import allocate_transformer
from axgraph.transformers.hetr import RankMismatchError, job


def test_values_and_seeds_come_from_the_first_rank():
    np.random.seed(RANK)
    early = training.ArrayIterator(np.arange(50), 50, shuffle=True)
    N, H = ng.make_axes({"N": 4, "H": 5})
    w = ng.variable([H], initial_value=np.arange(5) + RANK)
    unused = ng.variable([H], initial_value=RANK)
    offsets = ng.constant(np.arange(4) * (1 + RANK), [N])
    transformer = interpreted_hetr(parallel=H, rng_seed=7 + RANK)
    late = training.ArrayIterator(np.arange(50), 50, shuffle=True)
    noise = ng.uniform([N, H])
    sums, drawn = transformer.computation([offsets + w, noise])()
    np.testing.assert_array_equal(sums, np.add.outer(np.arange(4), np.arange(5)))
    alone = allocate_transformer("numpy", rng_seed=7).computation(noise)()
    np.testing.assert_array_equal(drawn, alone)
    assert not transformer.get_value(unused).any()
    transformer.set_value(w, np.full(5, 3 + RANK))
    assert (transformer.get_value(w) == 3).all()
    assert_ranks_agree([next(early)[0], next(late)[0], interpreted_hetr().computation(noise)()])


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("length", [1, 5])
def test_each_rank_may_feed_only_its_share(length, declared):
    N, F = ng.make_axis(length if declared else None, "N"), ng.make_axis(3, "F")
    x, scale = ng.placeholder([F, N]), ng.placeholder([F])
    transformer = interpreted_hetr(feed_shares=True)
    call = transformer.computation([ng.mean(x, out_axes=F) * scale, ng.cumsum(x, N)], x, scale)
    values = np.arange(3.0 * length).reshape(3, length)
    mean, running = call(values[:, transformer.share(length)], [1, 2, 3])
    np.testing.assert_allclose(mean, values.mean(1) * [1, 2, 3], rtol=1e-6)
    np.testing.assert_array_equal(running, values.cumsum(1))
    with pytest.raises(ng.IncompatibleAxesError, match="shards of"):
        call(np.zeros((3, 7 if RANK else 3)), 1)


@pytest.mark.parametrize("shape", [(3, 2), (64, 251), (500, 64)])
@pytest.mark.parametrize("change", ["one bit", "two samples"])
def test_whole_feeds_must_be_equal(shape, change):
    x, total = ng.placeholder(dict(zip("NF", shape, strict=True))), ng.variable(())
    transformer = interpreted_hetr()
    call = transformer.computation(ng.assign(total, total + ng.sum(x, out_axes=())), x)
    same = np.random.default_rng(0).random(shape, np.float32)
    other = same.copy()
    if RANK and change == "one bit":
        other.view(np.uint32)[-2, -1] ^= 1
    elif RANK:
        other[[0, -1]] = other[[-1, 0]]
    with pytest.raises(RankMismatchError, match="ranks 0 and 1 were fed different arrays"):
        call(other)
    call(same)
    np.testing.assert_allclose(transformer.get_value(total), same.sum(), rtol=1e-5)


def test_ranks_compare_the_order_of_their_planned_collectives(monkeypatch):
    x = ng.placeholder({"N": 4})
    call = allocate_transformer("hetr").computation(ng.sum(x - ng.max(x, "N"), "N"), x)
    planned = Plan.exchanges.fget
    monkeypatch.setattr(Plan, "exchanges", property(lambda x: planned(x)[:: -1 if RANK else 1]))
    with pytest.raises(RankMismatchError):
        call(np.ones(4))


def test_fit_trains_on_shares_but_will_not_evaluate_on_them():
    x, w = ng.placeholder([ng.make_axis(name="N")]), ng.variable(())
    transformer, loss = interpreted_hetr(feed_shares=True), ng.square(x - w)
    data = [{"x": np.full(2, 10.0 * RANK)}]
    arguments = transformer, {"x": x}, loss, GradientDescentMomentum(0.5), data
    with pytest.raises(ValueError, match="needs whole batches"):
        training.fit(*arguments, steps=1, metrics={"loss": loss}, eval_data=data)
    training.fit(*arguments, steps=1, progress=False)
    assert transformer.get_value(w) == 5
    with pytest.raises(ValueError, match="needs whole batches"):
        training.loop_eval(data, training.make_bound_computation(transformer, {0: loss}, {"x": x}))


def test_ranks_that_feed_shares_keep_their_own_numpy_seeds():
    np.random.seed(RANK)
    noise = interpreted_hetr(feed_shares=True).computation(ng.uniform(ng.make_axes({"F": 3})))
    assert len(set(job.current().world.from_all(np.random.rand()))) == RANKS
    assert_ranks_agree(noise())


@pytest.mark.parametrize("parallel", ["N", "F"])
def test_a_bad_index_on_one_rank_raises_on_all_and_changes_nothing(parallel):
    N, V, F = ng.make_axes({"N": 4, "V": 3, "F": 2})
    table, rows = ng.variable([V, F], initial_value=1), ng.placeholder([N], np.int32)
    cost = ng.sum(ng.take(table, rows, V), out_axes=())
    transformer = allocate_transformer("hetr", parallel=parallel, threads=1)
    step = transformer.computation([cost, ng.assign(table, table - ng.deriv(cost, table))], rows)
    with pytest.raises(IndexError, match="index 9 is outside axis 'V'"):
        step([0, 1, 2, 9])  # only the last rank's share of N has it
    with pytest.raises(ValueError, match=r"cannot hold 0\.5"):
        step([0, 1, 2, 0.5 if RANK else 2])
    assert step([0, 1, 2, 2])[0] == 8
    np.testing.assert_array_equal(transformer.get_value(table), [[0, 0], [0, 0], [-1, -1]])


def test_a_nan_in_one_share_is_reported_at_its_place_in_the_whole():
    x = ng.placeholder(ng.make_axes({"N": 4}))
    with pytest.raises(FloatingPointError, match="N=3"):
        interpreted_hetr(check_nans=True).computation(ng.log(x), x)([1, 1, 1, -1])


def test_different_graphs_are_refused_with_the_line():
    x, transformer = ng.placeholder(ng.make_axes({"N": 4})), interpreted_hetr()
    for different in (ng.sin(x) if RANK else ng.cos(x), x * (2 + RANK)):
        with pytest.raises(
            RankMismatchError, match=r"(?s)different graphs.*rank 1 has.*together.py"
        ):
            transformer.computation(different, x)
    part = transformer.computation(x[RANK : RANK + 2], x)
    with pytest.raises(RankMismatchError, match="rank 1 runs the program"):
        part(np.arange(4))


def test_different_calls_are_refused_and_the_job_goes_on():
    x, transformer = ng.placeholder([ng.make_axis(name="N")]), interpreted_hetr()
    total, top = (transformer.computation(f(x, out_axes=()), x) for f in (ng.sum, ng.max))
    with pytest.raises(RankMismatchError, match="different things"):
        (top if RANK else total)(np.ones(4))
    with pytest.raises(RankMismatchError, match=r"(?s)\(4,\).*\(5,\)"):
        total(np.ones(4 + RANK))
    with pytest.raises(RankMismatchError, match="rank 1 waits for what rank 0 does alone"):
        transformer.on_first_rank(lambda: total(np.ones(4)))
    if RANK == 0:
        assert "collective" in total.explain(np.ones(9))  # explaining needs no other rank
    assert total(np.ones(6)) == 6


def test_the_first_rank_hands_on_its_result_or_its_exception():
    transformer = interpreted_hetr()
    assert transformer.on_first_rank(lambda: transformer.rank + 5) == 5
    with pytest.raises(ZeroDivisionError):
        transformer.on_first_rank(lambda: 1 / transformer.rank)
    with pytest.raises(Exception, match="local object"):
        transformer.on_first_rank(lambda: lambda: None)


def test_only_the_first_rank_prints(capsys):
    x = ng.placeholder(ng.make_axes({"N": 2}))
    interpreted_hetr().computation(ng.PrintOp(x * 2, "twice"), x)([1, 2])
    assert capsys.readouterr().out == ("" if RANK else "twice [2. 4.]\n")


def fitted(transformer, steps, **options):
    N, F, H = ng.make_axes({"N": 5, "F": 3, "H": 7})
    rng = np.random.default_rng(0)
    x = ng.placeholder([N, F])
    w = ng.variable([F, H], initial_value=rng.normal(size=(3, 7)), name="w")
    loss = ng.sum(ng.square(ng.dot(x, w) * ng.uniform([N, H]) - 1), out_axes=[N])
    data = training.ArrayIterator({"x": rng.normal(size=(20, 3))}, 5, shuffle=True, seed=1)
    training.fit(transformer, {"x": x}, loss, Adam(0.1), data, steps=steps, **options)
    return transformer.get_value(w)


def test_a_checkpoint_resumes_with_another_split_and_on_another_transformer(tmp_path, capsys):
    first = interpreted_hetr(parallel="H", rng_seed=0)
    shared = first.on_first_rank(lambda: tmp_path) / "run.safetensors"
    fitted(first, 3, checkpoint=shared, log=tmp_path / "log", log_every=1)
    assert len(list(tmp_path.iterdir())) == (0 if RANK else 2)
    assert any(capsys.readouterr()) == (RANK == 0)
    fitted(interpreted_hetr(), 6, checkpoint=shared)
    own = tmp_path / "own.safetensors"
    own.write_bytes(shared.read_bytes())
    job.current().world.from_all(None)  # every rank has its copy before the file changes again
    expected = fitted(allocate_transformer("numpy", rng_seed=0), 9)
    for transformer, path in [
        (allocate_transformer("numpy"), own),
        (interpreted_hetr(parallel="F"), shared),
    ]:
        resumed = fitted(transformer, 9, checkpoint=path)
        np.testing.assert_allclose(resumed, expected, rtol=1e-4, atol=1e-5)
