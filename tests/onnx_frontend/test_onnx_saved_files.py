"""What `save` leaves on disk: external data, later saves, failures, modes and odd names."""

import errno
import itertools
import os
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import assert_same, floats, imported, in_runtime

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.frontends.onnx import load, save
from axgraph.frontends.onnx.writing import files

LARGE, SMALL = 600, 3
BOTH = ["model.onnx", "model.onnx.data"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 2000)
    monkeypatch.chdir(tmp_path)
    return Path("model.onnx")


def variable(value, axes):
    return ng.variable(axes, initial_value=value)


def saved(path, length, seed, store=variable):
    x = ng.placeholder({"F": length})
    y = x * store(floats(length, seed=seed), x.axes) + store(floats(length, seed=9), x.axes)
    save(ngt.allocate_transformer("numpy"), path, {"x": x}, {"y": y})


def assert_holds(path, length, seed):
    expected = [floats(length) * floats(length, seed=seed) + floats(length, seed=9)]
    onnx.checker.check_model(path, full_check=True)
    assert_same(in_runtime(path, floats(length)), expected)
    assert_same(imported(path)(floats(length)), expected)


def contents():
    return {name: Path(name).read_bytes() for name in sorted(os.listdir())}


@pytest.mark.parametrize(
    "store",
    [variable, ng.constant, lambda value, axes: ng.persistent_tensor(axes, initial_value=value)],
    ids=["weights", "constants", "statistics"],
)
def test_large_data_goes_beside_the_file(store, path):
    saved(path, LARGE, 1, store)
    assert list(contents()) == BOTH and path.stat().st_size < files.LARGEST_FILE
    assert_holds(path, LARGE, 1)


def test_later_saves_replace_the_data_or_remove_it(path):
    for seed, length in enumerate([LARGE, LARGE + 9, LARGE, SMALL, LARGE]):
        saved(path, length, seed)
        assert list(contents()) == BOTH[: 1 + (length > SMALL)]
        assert_holds(path, length, seed)


def test_a_save_over_the_model_that_was_loaded(path):
    saved(path, LARGE, 1)
    model, transformer = load(path), ngt.allocate_transformer("numpy")
    transformer.set_value(next(iter(model.variables.values())), floats(LARGE, seed=2))
    save(transformer, path, model.inputs, model.outputs)
    assert list(contents()) == BOTH
    assert_holds(path, LARGE, 2)


def test_a_renamed_model_keeps_its_data(path):
    saved(path, LARGE, 1)
    best = path.rename("best.onnx")
    for seed, length in enumerate([LARGE, LARGE, SMALL], 2):
        saved(path, length, seed)
        assert_holds(path, length, seed)
        assert_holds(best, LARGE, 1)
    assert list(contents()) == ["best.onnx", *BOTH]


def test_links_are_replaced_and_their_targets_stay(path):
    Path("store").mkdir()
    saved("store" / path, LARGE, 1)
    for name in BOTH:
        Path(name).symlink_to(Path("store", name))
    saved(path, LARGE, 2)
    assert_holds(path, LARGE, 2)
    assert_holds("store" / path, LARGE, 1)


@pytest.mark.parametrize("lengths", list(itertools.product([SMALL, LARGE], repeat=2)), ids=str)
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_older_files(lengths, failure, path, monkeypatch):
    saved(path, lengths[0], 1)
    before = contents()

    def failing(function):
        def call(*args):
            is_a_folder = isinstance(args[0], int) and stat.S_ISDIR(os.fstat(args[0]).st_mode)
            # A folder is synced once the save is done.
            if not is_a_folder and next(steps) == fatal_step:
                raise failure
            return function(*args)

        return call

    monkeypatch.setattr(os, "fsync", failing(os.fsync))
    monkeypatch.setattr(os, "replace", failing(os.replace))
    for fatal_step in itertools.count():  # noqa: B007  (`call` reads it)
        steps = itertools.count()
        try:
            saved(path, lengths[1], 2)
            break
        except type(failure) as error:
            assert isinstance(error, KeyboardInterrupt) or error.filename == "model.onnx"
            assert contents() == before
    assert fatal_step >= 2
    assert_holds(path, lengths[1], 2)


def test_paths_that_cannot_be_written(path):
    Path("file").touch()
    with pytest.raises(OSError, match=r"file/model\.onnx"):
        saved("file" / path, SMALL, 1)
    path.mkdir()
    with pytest.raises(ValueError, match=r"model\.onnx.*a folder"):
        saved(path, LARGE, 1)


def test_modes_follow_the_umask_or_the_older_model(path):
    def modes():
        return [stat.S_IMODE(os.stat(name).st_mode) for name in BOTH]

    umask = os.umask(0o027)
    try:
        saved(path, LARGE, 1)
    finally:
        os.umask(umask)
    assert modes() == [0o640] * 2
    path.chmod(0o600)
    saved(path, LARGE, 2)
    assert modes() == [0o600] * 2


def test_lone_surrogates_in_names(path):
    odd, transformer = "caf\udce9", ngt.allocate_transformer("numpy")
    x = ng.placeholder({odd: None, odd + "s": LARGE})
    y = x * ng.variable(x.axes[1:], initial_value=2, name=odd)
    save(transformer, odd, {"x": x}, {"y": y})
    model = load(odd)
    assert list(model.variables) == [r"caf\udce9"]
    assert model.inputs["x"].axes.names == (r"caf\udce9", r"caf\udce9s")
    assert_same(imported(odd)(floats(2, LARGE)), [2 * floats(2, LARGE)])
    with pytest.raises(ValueError, match=r"caf\\udce9.*lone surrogate"):
        save(transformer, path, {"x": x}, {odd: y})


def test_empty_and_scalar_constants(path):
    x = ng.placeholder({"F": 0})
    outputs = {"y": x + ng.constant(np.zeros(0), x.axes), "z": ng.constant(True, dtype=bool)}
    save(ngt.allocate_transformer("numpy"), path, {"x": x}, outputs)
    assert_same(in_runtime(path, floats(0)), [floats(0), np.array(True)])


def test_a_model_and_its_data_in_the_home_folder(path, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    saved("~/new/model.onnx", LARGE, 1)
    assert_holds(tmp_path / "home/new/model.onnx", LARGE, 1)
    assert len(load("~/new/model.onnx").variables) == 2
