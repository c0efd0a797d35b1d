import h5py
import numpy as np
import pytest
import xarray as xr
from small_run import Run, arrays

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.training import (
    ArrayIterator,
    CallbackContainer,
    CallbackPhase,
    TrainCostCallback,
    TrainLoggerCallback,
    loop_eval,
    loop_train,
    make_bound_computation,
    make_default_callbacks,
    read_log,
)

X = np.random.default_rng(0).random((11, 3))


def bound(batch_size, outputs):
    x = ng.placeholder(ng.make_axes({"N": batch_size, "F": 3}))
    return make_bound_computation(ngt.allocate_transformer("numpy"), outputs(x), {"x": x})


def test_a_bound_computation_maps_dicts():
    function = bound(11, lambda x: {"twice": 2 * x, "sum": ng.sum(x)})
    assert (function.input_keys, function.output_keys) == (("x",), ("sum", "twice"))
    np.testing.assert_allclose(function({"x": X, "other": 1})["sum"], X.sum(1), 1e-6)
    with pytest.raises(ValueError, match=r"keys \['x'\], not the keys \['y'\]"):
        function({"y": X})


@pytest.mark.parametrize("batch_size", [4, None])
@pytest.mark.parametrize("kind", ["wrapping", "shuffled", "endless", "short"])
def test_each_sample_is_evaluated_once(batch_size, kind):
    data = ArrayIterator(
        {"x": X}, 4, 10**9 if kind == "endless" else None, shuffle=kind == "shuffled"
    )
    next(data)
    if kind == "short":
        data = [{"x": X[start : start + 4]} for start in (0, 4, 8)]
    function = bound(
        batch_size, lambda x: {"x": ng.axes_with_order(x, ["F", "N"]), "max": ng.max(x)}
    )
    assert loop_eval(data, function) == pytest.approx({"x": X.mean(), "max": X.max(1).mean()})


@pytest.mark.parametrize("size", [2, 4, 7, 8, 11, 16])
def test_the_samples_that_fill_a_fixed_batch_count_towards_no_mean(size):
    calls = ng.persistent_tensor(())
    function = bound(
        size, lambda x: {"mean": ng.mean(x, out_axes=()), "count": ng.assign(calls, calls + 1)}
    )
    short = [{"x": X[start : start + size]} for start in range(0, len(X), size)]
    labelled = [{"x": xr.DataArray(batch["x"], dims=["N", "F"]).T} for batch in short]
    kinds = [short, labelled, *([ArrayIterator({"x": X}, size)] if size <= len(X) else [])]
    for data in kinds:
        assert loop_eval(data, function) == pytest.approx({"mean": X.mean()})
    assert function.computation.transformer.get_value(calls) == len(kinds) * len(short)


def test_outputs_without_samples_and_plain_functions():
    data = ArrayIterator({"x": X}, 4)

    def mean(x):
        return {"mean": ng.mean(x, out_axes=())}

    assert loop_eval(data, bound(None, mean))["mean"] == pytest.approx(X.mean())
    with pytest.raises(ValueError, match="fill up the last batch"):
        loop_eval(data, lambda batch: {"mean": batch["x"].mean()})
    assert loop_eval(data, lambda batch: {"x": batch["x"]})["x"] == pytest.approx(X.mean())
    with pytest.raises(ValueError, match="no samples"):
        loop_eval([], bound(4, mean))


def test_loop_train_only_fires_the_phases():
    seen = []
    callbacks = CallbackContainer("transformer", None, 2)
    callbacks.append(lambda *args: seen.append((args[0], *args[2:])))
    loop_train("ab", lambda batch: pytest.fail("the callbacks take the step"), callbacks)
    assert {call[0] for call in seen} == {"transformer"}
    assert [call[1:] for call in seen] == [
        (CallbackPhase.train_pre_, None, None),
        (CallbackPhase.minibatch_pre_, "a", 0),
        (CallbackPhase.minibatch_post, "a", 0),
        (CallbackPhase.minibatch_pre_, "b", 1),
        (CallbackPhase.minibatch_post, "b", 1),
        (CallbackPhase.train_post, None, None),
    ]
    assert not list(CallbackContainer("transformer", None, 2))


def test_the_logger_averages_whole_intervals_and_the_log_grows(tmp_path, capsys):
    path, lines = tmp_path / "log.jsonl", []
    callbacks = CallbackContainer(None, path, 4, [TrainLoggerCallback(2)])
    callbacks.insert(0, TrainCostCallback(lambda cost: {"batch_cost": cost}))
    callbacks.append(lambda *args: lines.append(len(read_log(path))))
    loop_train([1, 2, 3, 5], None, callbacks)
    assert capsys.readouterr().out == "step 2: training cost 1.5\nstep 4: training cost 4\n"
    assert callbacks.callback_data["cost/train"].tolist() == [1, 2, 3, 5]
    assert lines == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("name", ["log.jsonl", "log.h5"])
def test_the_default_callbacks_train_evaluate_and_write(tmp_path, capsys, name):
    run, path = Run(), tmp_path / name
    step, measure = run.stepper(), make_bound_computation(run.transformer, run.metrics, run.inputs)
    held_out = ArrayIterator(arrays(20, 1), 8)
    callbacks = make_default_callbacks(run.transformer, path, 10, step, 30, held_out, measure)
    loop_train(ArrayIterator(arrays(), 8, 30), step, callbacks)

    data = callbacks.callback_data
    assert len(data["cost/train"]) == 30 and len(data["cost/loss"]) == 3
    assert data["cost/loss"][0] > data["cost/loss"][2] == loop_eval(held_out, measure)["loss"]
    printed = capsys.readouterr()
    assert "at the end" in printed.out and "30/30" in printed.err
    for key, values in data.items():
        if name.endswith(".h5"):
            with h5py.File(path) as file:
                assert list(file[key]) == list(values)
        else:
            assert [record[key] for record in read_log(path) if key in record] == list(values)
