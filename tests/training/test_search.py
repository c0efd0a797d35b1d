import itertools
import math
import sys

import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.nn import Affine, Dropout, Sequential
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.training import BayesianSearcher, GridSearcher, RandomSearcher, Range


def test_a_grid_tries_each_combination_once():
    space = {"size": [1, 2, 3], "function": [math.sin, math.cos], "shape": [(1, 2)]}
    searcher = GridSearcher(space, maximize=True)
    for trials in 4, None, None:
        best = searcher.search(lambda size, function, shape: function(size), trials)
    tried = [tuple(trial.settings.values()) for trial in searcher.trials]
    assert len(tried) == 6 and set(tried) == set(itertools.product(*space.values()))
    assert best == ({"size": 2, "function": math.sin, "shape": (1, 2)}, math.sin(2))


def test_random_trials_follow_the_ranges_and_the_seed():
    def tried(seed):
        searcher = RandomSearcher({"rate": Range(1e-6, 1, log=True), "n": Range(1, 3)}, seed=seed)
        searcher.search(lambda rate, n: rate, 40)
        return [trial.settings for trial in searcher.trials]

    settings = tried(0)
    assert settings == tried(0) != tried(1)
    assert {entry["n"] for entry in settings} == {1, 2, 3}
    assert 1e-4 < np.median([entry["rate"] for entry in settings]) < 1e-2


def test_bayesian_trials_close_in_and_survive_divergence():
    def objective(x):
        if x > 8:
            raise FloatingPointError
        return math.nan if x < -8 else abs(x - 3)

    searcher = BayesianSearcher({"x": Range(-10.0, 10.0)}, seed=0)
    assert searcher.search(objective, 50).value < 0.2
    gaps = [abs(trial.settings["x"] - 3) for trial in searcher.trials]
    assert np.median(gaps[30:]) < 2.5  # that of uniform draws is 5
    assert any(math.isnan(trial.value) for trial in searcher.trials)


def test_misuse(monkeypatch):
    for attempt, message in [
        (lambda: Range(0, 1, log=True), "above 0"),
        (lambda: GridSearcher({"x": Range(0, 1)}), "list of choices"),
        (lambda: RandomSearcher({"x": []}), "list of choices"),
        (lambda: RandomSearcher({"x": [1]}).search(float), "number of trials"),
        (lambda: GridSearcher({"x": [1]}).search(lambda x: math.nan), "no trial"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(ZeroDivisionError):
        GridSearcher({"x": [0]}).search(lambda x: 1 / x)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r"pip install.*\[search\]"):
        GridSearcher({"x": [0]})


@pytest.mark.parametrize("optimizer", [Adam, GradientDescentMomentum])
def test_another_rate_or_seed_compiles_nothing(monkeypatch, optimizer):
    from llvmlite.binding import TargetMachine

    compiled, emit = [], TargetMachine.emit_object
    monkeypatch.setattr(TargetMachine, "emit_object", lambda *a: compiled.append(a) or emit(*a))

    def objective(rate, seed):
        x = ng.placeholder(ng.make_axes({"N": 3, "F": 2}))
        loss = ng.squared_L2(Sequential([Dropout(keep=0.5), Affine(nout=2)])(x) - 1)
        with ngt.allocate_transformer("cpu", rng_seed=seed) as transformer:
            step = transformer.computation([loss, optimizer(rate)(loss)], x)
            return [step(1)[0].sum() for _ in range(2)][-1]

    objective(0.3, 0)
    compiled.clear()
    searcher = GridSearcher({"rate": [0.001, 0.02, 0.5], "seed": [1, 2]})
    searcher.search(objective)
    assert len({trial.value for trial in searcher.trials}) == 6
    assert not compiled


def stored_in(folder):
    return {"storage": f"sqlite:///{folder}/s.db", "study_name": "s\udce9", "load_if_exists": True}


def test_a_resumed_grid_finishes_each_point_once(tmp_path):
    space, finished = {"a": [1, 2, 3], "b\udce9": ["x\udce9", None]}, []

    def objective(**settings):
        finished.append(tuple(settings.values()))
        return settings["a"]

    def interrupted(**settings):
        raise KeyboardInterrupt

    GridSearcher(space, seed=0, **stored_in(tmp_path)).search(objective, 2)
    with pytest.raises(KeyboardInterrupt):
        GridSearcher(space, seed=1, **stored_in(tmp_path)).search(interrupted)
    killed = GridSearcher(space, **stored_in(tmp_path)).study.ask()
    killed.suggest_categorical("a", space["a"])
    for _ in range(2):
        best = GridSearcher(space, **stored_in(tmp_path)).search(objective)
    assert sorted(finished, key=str) == sorted(itertools.product(*space.values()), key=str)
    assert best.value == 1


@pytest.mark.parametrize("kind", [RandomSearcher, BayesianSearcher])
def test_a_resumed_search_with_the_same_seed_draws_anew(tmp_path, kind):
    for _ in range(3):
        searcher = kind({"x": Range(0.0, 1.0)}, seed=0, **stored_in(tmp_path))
        searcher.search(lambda x: x, 2)
    assert len({trial.value for trial in searcher.trials}) == 6


def test_another_search_does_not_resume_a_study(tmp_path):
    GridSearcher({"x": [1, 2]}, **stored_in(tmp_path)).search(lambda x: x, 1)
    for space, maximize, message in [
        ({"x": [1, 2]}, True, "to minimize, not to maximize"),
        ({"x": [1, 3]}, False, "other choices for 'x'"),
        ({"x": [1, 2], "y": [0]}, False, "other choices for 'y'"),
    ]:
        with pytest.raises(ValueError, match=message):
            GridSearcher(space, maximize=maximize, **stored_in(tmp_path))


def test_choices_that_compare_equal_are_all_tried():
    searcher = GridSearcher({"x": [0, False, 1, 1.0], "y": [math.nan]})
    searcher.search(lambda x, y: x)
    assert sorted(repr(t.settings["x"]) for t in searcher.trials) == ["0", "1", "1.0", "False"]
