"""Event files, as TensorBoard's own reader sees them."""

import shutil
import sys

import numpy as np
import pytest
from small_run import Run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def curves(folder):
    reader = EventAccumulator(str(folder)).Reload()
    tags = reader.Tags()["scalars"]
    return {tag: [(event.step, event.value) for event in reader.Scalars(tag)] for tag in tags}


def logged(history):
    return {
        tag: [(x["step"], np.float32(x[tag])) for x in history.records if tag in x]
        for tag in ("train/loss", "eval/loss")
    }


def test_the_events_are_the_logs_numbers_and_are_there_at_once(tmp_path):
    folder, seen = tmp_path / "runs" / "one", []
    look = [lambda history: seen.append(curves(folder) == logged(history))]
    history = Run().fit(epochs=3, log_every=4, tensorboard=folder, callbacks=look)
    assert seen == [True] * 3 and len(logged(history)["train/loss"]) == 6


def test_a_resumed_run_has_each_step_once(tmp_path):
    options = {"tensorboard": tmp_path / "events", "checkpoint": tmp_path / "run"}
    Run().fit(epochs=1, **options)
    shutil.copy(tmp_path / "run", tmp_path / "early")
    Run().fit(epochs=4, **options)
    shutil.copy(tmp_path / "early", tmp_path / "run")  # as if it had been killed before it saved
    Run().fit(epochs=2, **options)
    assert curves(tmp_path / "events") == logged(Run().fit(epochs=2))


def test_the_missing_extra_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    run = Run()
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[tensorboard\]"):
        run.fit(epochs=1, tensorboard=tmp_path)
    assert run.bits() == Run().bits()
