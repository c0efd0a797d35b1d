import pickle
from functools import partial

import numpy as np
import pytest
from small_run import Run, arrays

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum
from axgraph.training import (
    ArrayIterator,
    LogWriter,
    fit,
    load_checkpoint,
    plot_log,
    read_log,
    save_checkpoint,
)


class Descent:
    """Each step at the rate 0.25 halves the distance from `w`, at first 0, to the data's 8."""

    def __init__(self):
        self.x = ng.placeholder(ng.make_axes({"N": 2}))
        self.w = ng.variable((), name="w")
        self.loss = ng.square(self.w - self.x)
        self.transformer = ngt.allocate_transformer("numpy")

    def fit(self, data=({"x": [8, 8]},) * 2, rate=0.25, **options):
        optimizer, options = GradientDescentMomentum(rate), {"progress": False} | options
        return fit(self.transformer, {"x": self.x}, self.loss, optimizer, data, **options)

    @property
    def weight(self):
        return self.transformer.get_value(self.w)


@pytest.mark.parametrize(
    ("limits", "steps"),
    [({"epochs": 2}, 4), ({"steps": 5}, 5), ({"epochs": 2, "steps": 3}, 3), ({"epochs": 0}, 0)],
)
def test_it_stops_at_the_first_limit(limits, steps):
    run = Descent()
    assert run.fit(**limits).steps == steps
    assert run.weight == 8 - 8 / 2**steps


def test_the_log_has_mean_losses_and_evaluations(tmp_path, capsys):
    run, path = Descent(), tmp_path / "new" / "log.jsonl"
    held_out = ArrayIterator({"x": np.array([1, 2, 6])}, 2, total_iterations=1)
    metrics = {"gap": run.w - run.x}
    history = run.fit(steps=3, metrics=metrics, eval_data=held_out, log=path, progress=True)
    assert history.records == read_log(path)
    assert history.records == [
        {"step": 2, "epoch": 1, "train/loss": (64 + 16) / 2},
        {"step": 2, "epoch": 1, "eval/gap": 6 - 3},
        {"step": 3, "epoch": 2, "train/loss": 4},
        {"step": 3, "epoch": 2, "eval/gap": 7 - 3},
    ]
    printed = capsys.readouterr()
    assert "3/3" in printed.err and "loss" in printed.err and "step 3: gap 4" in printed.out


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_patience_runs_out_and_the_best_is_kept(tmp_path, goal, sign):
    run, best = Descent(), tmp_path / "best"
    watching = {"metrics": {"m": sign * run.loss}, "eval_data": [{"x": [6, 6]}], goal: "m"}
    history = run.fit(epochs=9, eval_every=1, patience=3, best_checkpoint=best, **watching)
    assert (history.steps, history.stopped_early, history.best) == (5, True, 0)
    load_checkpoint(run.transformer, best)
    assert run.weight == 6


def test_iteration_counts_over_the_epochs():
    x, iteration, w = ng.placeholder(()), ng.placeholder(()), ng.variable(())
    transformer, inputs = ngt.allocate_transformer("numpy"), {"x": x, "iteration": iteration}
    update = ng.assign(w, w + iteration)
    fit(transformer, inputs, x, update, [{"x": 0, "iteration": 1}], epochs=4, progress=False)
    assert transformer.get_value(w) == 1 + 2 + 3 + 4


def test_a_loaders_exception_reaches_the_caller():
    def failing():
        yield {"x": [8, 8]}
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        Descent().fit(failing(), epochs=1)
    with pytest.raises(ValueError, match="no batch in epoch 2"):
        Descent().fit(iter([{"x": [8, 8]}]), epochs=2)


def test_a_nan_loss_stops_the_run_and_spares_the_checkpoint(tmp_path):
    run, data = Descent(), [{"x": [8, 8]}, {"x": [8, np.nan]}]
    with pytest.raises(FloatingPointError, match="step 2"):
        run.fit(data, epochs=1, checkpoint=tmp_path / "run", checkpoint_every=1)
    load_checkpoint(run.transformer, tmp_path / "run")
    assert run.weight == 4


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_step_with_a_nan_loss_changes_nothing(backend):
    good, bad = arrays(8), arrays(8)
    bad["x"][2, 3] = np.nan
    run, unspoiled = Run(backend), Run(backend)
    with pytest.raises(FloatingPointError, match="NaN at step 2"):
        run.fit([good, bad], epochs=1)
    run.stepper()(good)
    step = unspoiled.stepper()
    step(good), step(good)
    assert run.bits() == unspoiled.bits()


def test_an_optimizers_class_is_refused():
    run = Descent()
    with pytest.raises(ValueError, match="optimizer is a class"):
        fit(run.transformer, {"x": run.x}, run.loss, GradientDescentMomentum, [], epochs=1)


def test_a_bad_label_is_not_taken_for_a_nan_loss():
    with pytest.raises(IndexError, match="index 3 is outside"):
        Run().fit([arrays(8) | {"y": np.full(8, 3)}], epochs=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_gradient_spares_the_checkpoint(tmp_path):
    run = Descent()
    run.loss = ng.sqrt((run.w + 1) * run.x)  # at x = 0 it is 0, and its slope is 0 / 0
    data = [{"x": [4, 4]}, {"x": [0, 0]}]
    with pytest.raises(FloatingPointError, match=r"(?s)a NaN after step 2.*'w"):
        run.fit(data, epochs=1, checkpoint=tmp_path / "run", checkpoint_every=1)
    load_checkpoint(run.transformer, tmp_path / "run")
    assert run.weight == -0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "when to stop"),
        ({"epochs": 1.5}, "epochs"),
        ({"epochs": 1, "eval_data": []}, "metrics"),
        ({"epochs": 1, "metrics": ["loss"], "eval_data": []}, "a dict by name"),
        ({"epochs": 1, "data": {"x": [8, 8]}}, "data must yield batches"),
        ({"epochs": 1, "eval_data": {"x": [8, 8]}}, "eval_data must yield batches"),
        ({"epochs": 1, "patience": 1}, "minimize or maximize"),
        ({"epochs": 1, "checkpoint_every": 1}, "needs a checkpoint"),
        ({"epochs": 1, "checkpoint": "."}, "folder"),
        ({"epochs": 1, "checkpoint": "a", "best_checkpoint": "./a"}, "are one file"),
        ({"epochs": 1, "checkpoint": "a", "log": "a"}, "checkpoint and log are one file"),
    ],
)
def test_misuse_is_refused_before_training(options, message):
    run = Descent()
    with pytest.raises(ValueError, match=message):
        run.fit(**options)
    assert run.weight == 0


def test_a_foreign_checkpoint_is_not_overwritten(tmp_path):
    run = Descent()
    save_checkpoint(run.transformer, tmp_path / "mine", "precious")
    with pytest.raises(ValueError, match="not written by fit"):
        run.fit(epochs=1, checkpoint=tmp_path / "mine")
    assert load_checkpoint(Descent().transformer, tmp_path / "mine") == "precious"


def test_fit_equals_a_loop_written_by_hand():
    fitted, looped = Run(), Run()
    fitted.fit(ArrayIterator(arrays(), 8), epochs=2)
    step = looped.stepper()
    for batch in 2 * list(ArrayIterator(arrays(), 8)):
        step(batch)
    assert fitted.bits() == looped.bits()


@pytest.mark.parametrize("training_graph", [False, True])
def test_evaluating_leaves_the_run_as_it_would_have_been(transformer_factory, training_graph):
    plain, watched = Run(), Run()
    plain.transformer, watched.transformer = (ngt.make_transformer(rng_seed=0) for _ in range(2))
    plain.fit(ArrayIterator(arrays(), 8), steps=4, metrics=None, eval_data=None)
    metrics = {"loss": watched.loss} if training_graph else watched.metrics
    watched.fit(ArrayIterator(arrays(), 8), steps=4, metrics=metrics, eval_every=1)
    assert watched.bits() == plain.bits()


class Noisy(nn.Layer):
    def __call__(self, x):
        return x / 2 if nn.Layer.inference_mode else x + ng.normal(x.axes)


class Told(nn.Layer):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = nn.Affine(axes={"F": 3}), nn.Dropout(rate=0.5)

    @nn.SubGraph.scope_op_creation
    def __call__(self, x, training=True):
        y = self.dropout(self.dense(x), training=training)
        return ng.softmax(y * (5 if training else 1), "F")


class AlwaysDropping(nn.Dropout):
    def __call__(self, x):
        return super().__call__(x, training=True)


def _stepping(layer):
    return lambda x: ng.scan(lambda h, now: (layer(h + now), h), x[{"REC": 0}], x, "REC")[0]


def _branching(layer):
    return lambda x: ng.cond(ng.constant(1), lambda: layer(x), lambda: x)


def _ensemble(layer):
    def call(x):
        with nn.independent(ng.make_axis(2, "member")):
            return layer(x)

    return call


def _normalised():
    return nn.Sequential([nn.Affine(axes={"F": 3}, batch_norm=True), nn.Dropout(rate=0.5)])


def _told_to_train(layer):
    return lambda x: layer(x, training=not nn.Layer.inference_mode)


def _by_default(layer):
    return lambda x: layer(x, training=False) if nn.Layer.inference_mode else layer(x)


def _adapted(layer):
    layer(ng.placeholder({"N": 4, "REC": 2, "F": 3}))
    return nn.LoRA(1)(layer)


def _substituted(layer):
    stand_in = ng.placeholder({"N": None, "REC": 2, "F": 3})
    return lambda x: ng.substitute(layer(stand_in), {stand_in: x})


def _saturated(layer):
    return lambda x: ng.cross_entropy_binary_inner(layer(x), 0.0) / 100


def _classified(layer):
    return lambda x: ng.cross_entropy_multi(layer(x), ng.constant([0, 1, 0], {"F": 3}))


@pytest.mark.parametrize(
    "build",
    [
        _normalised,
        lambda: nn.Dropout(keep=0.5),
        lambda: nn.Sequential([Noisy(), AlwaysDropping(keep=0), nn.Bias()]),
        lambda: nn.Sequential([Noisy(), nn.BatchNorm(), Noisy()]),
        lambda: _classified(_by_default(Told())),
        lambda: _told_to_train(nn.Sequential([Told(), _normalised()])),
        lambda: _by_default(_adapted(Told())),
        lambda: ng.recompute(_normalised()),
        lambda: _ensemble(_normalised()),
        lambda: _saturated(_ensemble(nn.Sequential([nn.Dropout(), lambda x: ng.sigmoid(9 * x)]))),
        lambda: _substituted(_normalised()),
        lambda: _stepping(nn.Dropout(keep=0.5)),
        lambda: _branching(nn.Dropout(rate=0.5)),
        lambda: nn.Sequential([_stepping(_by_default(Told()))]),
        lambda: nn.Sequential([_branching(nn.BatchNorm())]),
        lambda: partial(nn.GRU(3, layers=2, dropout=0.5, batch_norm=True), lengths=[2, 1, 2, 1]),
    ],
)
def test_metrics_are_evaluated_as_for_inference(build):
    model, bias, x = build(), nn.Bias(), ng.placeholder({"N": 4, "REC": 2, "F": 3})

    def losses():
        y = model(bias(x))
        return ng.mean(ng.square(y), over=y.axes - "N")

    loss, transformer = losses(), ngt.allocate_transformer("numpy")
    data = [{"x": np.random.default_rng(0).normal(2, 3, (4, 2, 3))}]
    options = {"metrics": {"loss": loss}, "eval_data": data, "steps": 2, "progress": False}
    history = fit(transformer, {"x": x}, loss, GradientDescentMomentum(0.01), data, **options)
    with nn.Layer.inference_mode_on():
        expected = transformer.computation(losses(), x)(data[0]["x"]).mean()
    assert history.metrics["loss"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "metric",
    [
        lambda x: ng.deriv(ng.sum(nn.Dropout()(x), out_axes=()), x) * x,
        lambda x: _branching(nn.BatchNorm())(x),
        lambda x: x + pickle.loads(pickle.dumps(nn.Dropout()(ng.constant(1, x.axes)))),
    ],
)
def test_metrics_that_cannot_be_turned_to_inference_are_refused(metric):
    run = Descent()
    with pytest.raises(ValueError, match=r"training=False\.$"):
        run.fit(steps=1, metrics={"m": metric(run.x)}, eval_data=[{"x": [1, 2]}])


def test_writes_last_through_one_evaluation_and_no_longer(monkeypatch):
    run, seen = Descent(), ng.persistent_tensor((), name="seen")
    metrics = {"seen": ng.sequential([ng.assign(seen, seen + 1), seen + 0 * run.x])}
    read, copied = run.transformer._read, set()
    monkeypatch.setattr(run.transformer, "_read", lambda slot: copied.add(slot.name) or read(slot))
    history = run.fit(epochs=2, metrics=metrics, eval_data=[{"x": [0, 0]}] * 3)
    assert history.metrics == {"seen": 2}
    assert seen.name in copied and run.w.name not in copied
    with pytest.raises(ValueError, match="keys"):
        run.fit(epochs=1, metrics=metrics, eval_data=[{"x": [0, 0]}, {}])
    assert run.transformer.get_value(seen) == 0


def test_a_log_is_strict_json_and_can_be_plotted_while_it_grows(tmp_path):
    path, log = tmp_path / "log", LogWriter(tmp_path / "log")
    log.write({"step": 1, "train/loss": np.float32(2), "eval/loss": np.inf, "_$\\odd$": 1})
    log.write({"step": 2, "train/loss": 1})
    log.close()
    assert '"eval/loss": null' in path.read_text()
    path.write_text(path.read_text() + '{"step": 3, "tr')
    losses, odd = plot_log(path, tmp_path / "plot.png").axes
    assert losses.lines[0].get_xydata().tolist() == [[1, 2], [2, 1]] and len(losses.lines) == 2
    assert odd.get_legend().get_texts()[0].get_text() == "_$\\odd$"
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    path.write_text(path.read_text() + "\n")
    with pytest.raises(ValueError, match="line 3"):
        read_log(path)


def test_it_resumes_from_the_home_folder(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    Descent().fit(steps=2, checkpoint="~/run")
    run = Descent()
    run.fit(steps=3, checkpoint="~/run", rate=0)
    assert run.weight == 6


@pytest.mark.parametrize(("bad", "what"), [(np.nan, "a NaN"), (np.inf, "an infinity")])
def test_a_feed_that_spoils_the_loss_is_named(bad, what):
    data = arrays()
    data["x"][10, 3] = bad
    message = f"(?s)NaN at step 2.*the feed 'x' holds {what}, first at N=2, F=3"
    with pytest.raises(FloatingPointError, match=message) as raised:
        Run().fit(ArrayIterator(data, 8), epochs=1)
    assert "learning rate" not in str(raised.value)
