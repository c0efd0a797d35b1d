"""Awkward names, full disks, interrupts and other readers lose nothing."""

import contextlib
import errno
import io
import itertools
import json
import os
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.frontends import onnx
from axgraph.optimizers import Adam
from axgraph.support.files import replacing
from axgraph.training import (
    CallbackData,
    LogWriter,
    Saver,
    fit,
    load_checkpoint,
    load_weights,
    plot_log,
    read_log,
    save_checkpoint,
    save_weights,
)

LONE = os.fsdecode(b"caf\xe9")
NAMES = [LONE, os.fsdecode(b"caf\xe8"), "caf\\udce9", "a\0b", "a\0c", "a\\x00b", "a", "a/b", "a//b"]
NAMES += ["/a", "a/", ".", "/", "..", "a\nb", "a.npy", "__aliases__"]


def saver_save(transformer, ops, path):
    Saver().save(path, transformer=transformer, computation=ng.computation(ops))


def saver_load(transformer, ops, path):
    Saver().restore(transformer, ng.computation(ops), path)


FORMATS = {
    "checkpoint": (
        lambda t, _, path: save_checkpoint(t, path),
        lambda t, _, path: load_checkpoint(t, path),
    ),
    "saver": (saver_save, saver_load),
}


@pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)
def test_awkward_names_stay_apart(tmp_path, save, load):
    def model(names, value):
        ops = {n: ng.variable([ng.make_axis(1, n)], None, value(n), name=n) for n in names}
        transformer = ngt.allocate_transformer("numpy")
        transformer.computation(ops)
        return transformer, ops

    path = tmp_path / LONE / f"{LONE}.npz"
    save(*model(NAMES, NAMES.index), path)
    transformer, ops = model(NAMES[::-1], lambda name: -1)
    load(transformer, ops, path)
    assert [transformer.get_value(ops[name])[0] for name in NAMES] == list(range(len(NAMES)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_run_full_of_awkward_names_is_shown_logged_and_resumed(tmp_path, encoding):
    def run(steps):
        x = ng.placeholder(ng.make_axes({"N": 2, LONE: 3}), name=LONE)
        loss = ng.squared_L2(nn.Affine(nout=2, name=LONE)(x))
        data, files = [{LONE: np.ones((2, 3))}], {"checkpoint": tmp_path / LONE, "log": log}
        metrics = dict.fromkeys([*NAMES[:4], "é"], loss)
        ng.draw(loss).save(tmp_path / f"{LONE}.dot")
        transformer, optimizer = ngt.allocate_transformer("numpy"), Adam(name=LONE)
        options = {"steps": steps, "metrics": metrics, "eval_data": data, **files}
        return fit(transformer, {LONE: x}, loss, optimizer, data, **options)

    log, screen = tmp_path / f"{LONE}.jsonl", io.TextIOWrapper(io.BytesIO(), encoding)
    with contextlib.redirect_stdout(screen):
        first, second = run(1), run(2)
    assert second.records[:2] == first.records and read_log(log) == second.records
    screen.seek(0)
    shown = screen.read().splitlines()[-1].partition(": ")[2].split(", ")
    assert "caf\\udce9" in shown[0] and len({entry.split()[0] for entry in shown}) == 5
    titles = {panel.get_title() for panel in plot_log(log, tmp_path / LONE).axes}
    assert len(titles) == 6 and (tmp_path / f"{LONE}.png").read_bytes().startswith(b"\x89PNG")


def test_an_hdf5_log_keeps_every_key(tmp_path):
    data = CallbackData(path := tmp_path / f"{LONE}.h5", None)
    for k, name in enumerate(NAMES):
        data.record(name, k, 1)
    data["files"] = np.array([LONE])
    data.close()
    found = {}

    def note(name, entry):
        if isinstance(entry, h5py.Dataset):
            found[json.loads(entry.attrs["key"]) if "key" in entry.attrs else name] = entry[0]

    with h5py.File(path) as file:
        file.visititems(note)
    assert found == {name: k for k, name in enumerate(NAMES)} | {"files": b"caf\\udce9"}


READER = """
import sys, h5py
with h5py.File(sys.argv[1], "r") as file:
    print(file["cost/train"][:].tolist(), flush=True)
    input()
    print(file["cost/train"][:].tolist())
"""


def test_another_process_holds_an_hdf5_log_open_while_it_grows(tmp_path):
    data = CallbackData(path := tmp_path / "log.h5", None)
    data.record("cost/train", 5, 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", READER, path], **pipes) as reader:
        assert reader.stdout.readline() == "[5.0]\n"
        data.record("cost/train", 4, 2)
        data.record("cost/loss", 3, 2)
        data.close()
        assert reader.communicate("\n", timeout=60)[0] == "[5.0]\n"
    with h5py.File(path) as file:
        assert (list(file["cost/train"]), list(file["cost/loss"])) == ([5, 4], [3])


@contextlib.contextmanager
def disk_full_at(size, path):
    """Expect the block to fail, naming `path`, when no file can grow beyond `size`."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))


W = ng.variable({"F": 30}, initial_value=1, name="w")
MAPPING = {"w": (W, "F")}


def fresh():
    return ngt.allocate_transformer("numpy")


def write_trace(path):
    fresh().computation(W + 1).profile().save_trace(path)


def write_log(path):
    with contextlib.closing(LogWriter(path)) as log:
        log.write({"step": 1})


WRITERS = {
    "weights.npz": lambda path: saver_save(fresh(), W, path),
    "weights.safetensors": lambda path: save_weights(fresh(), path, MAPPING),
    "model.onnx": lambda path: onnx.save(fresh(), path, {}, {"y": W + 1}),
    "graph.dot": lambda path: ng.draw(ng.constant(1)).save(path),
    "trace.json": write_trace,
    "plot.png": lambda path: plot_log([{"step": 1, "loss": 2}], path),
    "log.h5": lambda path: CallbackData(path, None).record("cost", 1, 1),
    "n" * 255: lambda path: save_checkpoint(fresh(), path),
}
READERS = {
    "weights.npz": lambda path: saver_load(fresh(), W, path),
    "weights.safetensors": lambda path: load_weights(fresh(), path, MAPPING),
    "model.onnx": onnx.load,
    "n" * 255: lambda path: load_checkpoint(fresh(), path),
    "log.jsonl": read_log,
}
ALL_WRITERS = {**WRITERS, "log.jsonl": write_log}


def each_of(writers):
    return pytest.mark.parametrize("name", writers, ids=lambda name: name[:12])


@each_of(WRITERS)
def test_a_full_disk_is_named_and_the_old_file_kept(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    before = path.read_bytes()
    with disk_full_at(50, path):
        WRITERS[name](path)
    assert path.read_bytes() == before and os.listdir(tmp_path) == [name]


@each_of(ALL_WRITERS)
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_replaced_and_its_target_stays(tmp_path, name, link):
    (blob := tmp_path / "blob").write_bytes(b"shared")
    link(blob, path := tmp_path / name)
    ALL_WRITERS[name](path)
    assert blob.read_bytes() == b"shared" != path.read_bytes() and not path.is_symlink()


@each_of(ALL_WRITERS)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    ALL_WRITERS[name](f"~/new/{name}")
    assert os.listdir() == ["home"] and os.listdir("home/new") == [name]
    if name in READERS:
        READERS[name](f"~/new/{name}")


def test_an_open_descriptor_is_written_to(tmp_path):
    with open(path := tmp_path / "redirected", "wb") as file:
        write_log(f"/dev/fd/{file.fileno()}")
    assert read_log(path) == [{"step": 1}]


def test_only_dead_drafts_of_ours_are_removed(tmp_path):
    recent = {"run.0123abcd.partial": False, "run.axgraph-0123abcd.older": False}
    recent |= {"run.partial": True, "recent.axgraph-0123abcd.partial": True}
    old = {"old.axgraph-0123abcd.partial": False, "download.0123abcd.partial": True}
    old |= {"model.onnx.axgraph-0123abcd.older": True}
    for name in recent | old:
        (tmp_path / name).touch()
    for name in old:
        os.utime(tmp_path / name, (0, 0))
    with replacing(path := tmp_path / "run") as slower:
        slower.write(b"last")
        save_checkpoint(fresh(), path)
    assert path.read_bytes() == b"last"
    assert set(os.listdir(tmp_path)) == {
        "run",
        *(x for x, stays in (recent | old).items() if stays),
    }


def weights_save(transformer, ops, path):
    save_weights(transformer, path, {op.name: (op, "_" * len(op.axes)) for op in ops})


def weights_load(transformer, ops, path):
    load_weights(transformer, path, {op.name: (op, "_" * len(op.axes)) for op in ops})


def deflated(transformer, ops, path):
    Saver().save(path, True, transformer, ng.computation(ops))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("save", "load"),
    [FORMATS["checkpoint"], FORMATS["saver"], (deflated, saver_load), (saver_save, weights_load)],
    ids=["checkpoint", "saver", "deflated", "weights"],
)
def test_a_flipped_bit_is_harmless_or_named(tmp_path, save, load):
    def model(*values):
        transformer = fresh()
        for op, value in zip(ops, values, strict=True):
            transformer.set_value(op, value)
        return transformer

    ops = [ng.variable([ng.make_axis(2)], name=name) for name in ("first", "second")]
    save(model([1, 2], [3, 4]), ops, path := tmp_path / "w.npz")
    data = path.read_bytes()
    for k in range(len(data)):
        path.write_bytes(data[:k] + bytes([data[k] ^ 1 << k % 7]) + data[k + 1 :])
        transformer, expected = model(0, 0), [[1, 2], [3, 4]]
        try:
            load(transformer, ops, path)
        except ValueError as error:
            assert "w.npz" in str(error)
            expected = [[0, 0], [0, 0]]
        assert [transformer.get_value(op).tolist() for op in ops] == expected


def test_an_archive_that_ends_in_zeros_is_not_taken_for_empty(tmp_path):
    saver_save(fresh(), W, path := tmp_path / "w.npz")
    path.write_bytes(path.read_bytes()[:-18] + bytes(18))
    with pytest.raises(ValueError, match=r"w\.npz.*its directory is lost"):
        saver_load(fresh(), W, path)


def test_a_saver_refuses_what_overflows(tmp_path):
    narrow = ng.variable((), np.float16, name="narrow")
    np.savez(tmp_path / "w.npz", **{narrow.name: 1e5})
    with pytest.raises(ValueError, match="float16 cannot hold its value 100000"):
        saver_load(fresh(), narrow, tmp_path / "w.npz")


@pytest.mark.parametrize("append", [False, True])
def test_a_log_keeps_whole_lines_through_a_full_disk(tmp_path, append):
    log = LogWriter(path := tmp_path / "log.jsonl", append=append)
    log.write({"step": 1})
    with disk_full_at(20, path):
        log.write({"step": 2})
    log.write({"step": 3, "nested": {"x": (np.float32("nan"),)}})
    log.close()
    assert read_log(path) == [{"step": 1}, {"step": 3, "nested": {"x": [None]}}]


@pytest.mark.parametrize(("end", "steps"), [("", [1]), ('{"ste', [1]), ('{"step": 2}', [1, 2])])
def test_a_log_is_appended_to_after_a_kill(tmp_path, end, steps):
    (path := tmp_path / "log").write_text('{"step": 1}\n' + end)
    with contextlib.closing(LogWriter(path, append=True)) as log:
        log.write({"step": 3})
    assert [record["step"] for record in read_log(path)] == [*steps, 3]


def test_what_a_checkpoint_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"mask of the array at extra\[0\]"):
        extra = [np.ma.array([1, 2], mask=[0, 1])]
        save_checkpoint(ngt.allocate_transformer("numpy"), tmp_path / "run", extra)


@contextlib.contextmanager
def raising_at_call(count, error):
    """Raise `error` on entering or leaving a function of axgraph for the `count`-th time."""
    events = itertools.count()

    def trace(frame, event, value):
        if not frame.f_globals.get("__name__", "").startswith("axgraph."):
            return None
        if event in ("call", "return") and frame.f_code.co_name[0] != "<" and next(events) == count:
            raise error
        return trace

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(usual)


@pytest.mark.parametrize(
    ("save", "load"), [*FORMATS.values(), (weights_save, weights_load)], ids=[*FORMATS, "weights"]
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("backend", "error"),
    [("numpy", MemoryError), ("cpu", KeyboardInterrupt), ("flex", KeyboardInterrupt)],
)
def test_an_interrupted_load_is_all_or_nothing(tmp_path, save, load, backend, error):
    ops = [ng.variable((), initial_value=k + 1, name=name) for k, name in enumerate("ab")]
    transformer, path = ngt.allocate_transformer(backend), tmp_path / "w.npz"
    step = transformer.computation([ng.assign(op, op * 2 + ng.uniform(())) for op in ops])

    def state():
        return [transformer._read(slot).tobytes() for _, slot in transformer._state()]

    save(transformer, ops, path)
    step()
    old = state()
    with transformer._state_kept():
        load(transformer, ops, path)
        new = state()
    assert state() == old != new
    stride = 23 if (backend, load) == ("flex", weights_load) else 1  # it makes thousands of calls
    for count in itertools.count(0, stride):
        with transformer._state_kept():
            try:
                with raising_at_call(count, error):
                    load(transformer, ops, path)
            except error:
                assert state() in (old, new), count
            else:
                break
    assert count > 50
