"""`fit` ends with its best state and calls back, and a resumed run does so bit for bit."""

import pytest
from small_run import Run

import axgraph as ng
from axgraph.optimizers import EMA
from axgraph.training import Metric, ProgressCallback, load_checkpoint


def scripted(run, *values):
    """Options under which the evaluations give these values, one after the other."""
    left = iter(values)
    return {"metrics": {"m": Metric(lambda _: next(left), run.loss)}, "minimize": "m"}


@pytest.mark.parametrize("backend", ["numpy", "flex"])
def test_the_best_state_is_restored_without_a_file(backend):
    run, shorter = Run(backend), Run(backend)
    history = run.fit(epochs=9, patience=2, restore_best=True, **scripted(run, 3, 1, 2, 4))
    shorter.fit(epochs=2)
    assert (history.steps, history.best, history.stopped_early) == (24, 1, True)
    assert run.bits() == shorter.bits()


@pytest.mark.parametrize("stop", [1, 2, 3])
def test_the_best_state_outlasts_a_resume(tmp_path, stop):
    values, options = (3, 1, 2, 4), {"restore_best": True, "checkpoint": tmp_path / "run"}
    best, last, first, second = Run(), Run(), Run(), Run(seed=1)
    best.fit(epochs=2)
    last.fit(epochs=4)
    first.fit(epochs=stop, **options, **scripted(first, *values))
    second.fit(epochs=4, **options, **scripted(second, *values[stop:]))
    assert second.bits() == best.bits()
    load_checkpoint(second.transformer, tmp_path / "run")
    assert second.bits() == last.bits()


@pytest.mark.parametrize("goal", [{"maximize": "loss"}, {"minimize": "other"}])
def test_a_best_value_is_not_resumed_for_another_goal(tmp_path, goal):
    run = Run()
    options = {"checkpoint": tmp_path / "run", "metrics": run.metrics | {"other": -run.loss}}
    best = run.fit(epochs=1, minimize="loss", **options).best
    assert run.fit(epochs=2, **options).best == best
    with pytest.raises(ValueError, match="best value for minimize='loss'"):
        run.fit(epochs=3, **goal, **options)
    assert run.fit(epochs=3, minimize="loss", **options).best < best


def test_the_best_state_has_what_a_callback_changes():
    def averaged(run, epochs, **options):
        ema = EMA(run.model, 0.5)
        update = run.transformer.computation(ema.update())
        left = iter([3, 2, 1, 4, 5])
        metrics = {"m": Metric(lambda _: next(left), ng.substitute(run.output, ema.averages))}
        run.fit(epochs=epochs, metrics=metrics, callbacks=[lambda _: update()], **options)
        return [run.transformer.get_value(x).tobytes() for x in ema.averages.values()]

    # The third evaluation, which is the best, sees two updates.
    assert averaged(Run(), 5, minimize="m", restore_best=True) == averaged(Run(), 2)


def test_the_best_state_is_restored_after_an_error():
    run, shorter = Run(), Run()
    with pytest.raises(ValueError, match="not one number"):
        run.fit(epochs=9, restore_best=True, **scripted(run, 1, 2, None))
    shorter.fit(epochs=1)
    assert run.bits() == shorter.bits()


def test_restoring_needs_a_goal_and_the_best_weights(tmp_path):
    with pytest.raises(ValueError, match="restore_best"):
        Run().fit(epochs=1, restore_best=True)
    options = {"minimize": "loss", "checkpoint": tmp_path / "run"}
    Run().fit(epochs=1, **options)
    with pytest.raises(ValueError, match="lacks the best weights"):
        Run().fit(epochs=2, restore_best=True, **options)


class Counting:
    """Stops the run at its `limit`th call."""

    def __init__(self, limit):
        self.limit, self.steps = limit, []

    def __call__(self, history):
        self.steps.append(history.steps)
        return len(self.steps) == self.limit

    def state_dict(self):
        return self.steps

    def load_state_dict(self, steps):
        self.steps = steps


@pytest.mark.parametrize("measures", [{}, {"metrics": None, "eval_data": None}])
def test_callbacks_follow_each_evaluation_and_may_stop(measures):
    stopper, seen = Counting(3), []
    callbacks = [stopper, lambda history: seen.append(list(history.metrics))]
    history = Run().fit(epochs=9, eval_every=4, callbacks=callbacks, **measures)
    assert (stopper.steps, history.steps, history.stopped_early) == ([4, 8, 12], 12, True)
    assert seen == [[] if measures else ["loss"]] * 3


def test_a_run_with_callbacks_resumes_exactly_and_stays_stopped(tmp_path):
    unbroken, path = Run(), tmp_path / "run"
    history = unbroken.fit(epochs=9, callbacks=[Counting(3)])
    Run().fit(epochs=2, callbacks=[Counting(3)], checkpoint=path)
    for seed in 1, 2:
        resumed, stopper = Run(seed=seed), Counting(3)
        assert resumed.fit(epochs=9, callbacks=[stopper], checkpoint=path) == history
        assert (stopper.steps, resumed.bits()) == ([6, 12, 18], unbroken.bits())
    with pytest.raises(ValueError, match="state of 1 callbacks"):
        Run().fit(epochs=9, callbacks=[Counting(3), Counting(4)], checkpoint=path)
    assert Run().fit(epochs=4, checkpoint=path).steps == 24


@pytest.mark.parametrize("callbacks", [print, [3], [ProgressCallback()]])
def test_other_things_are_no_callbacks(callbacks):
    with pytest.raises(ValueError, match="list of functions"):
        Run().fit(epochs=1, callbacks=callbacks)
