"""Exported libraries, through ctypes and from C, against the `cpu` transformer."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scripts import EXAMPLES

import axgraph as ng
from axgraph import nn
from axgraph.export import to_c
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


class Exported:
    def __init__(self, folder, name):
        self._library, self._name = ctypes.CDLL(str(folder / f"lib{name}.so")), name
        self._function("open").restype = ctypes.c_void_p
        self.state = self.open(folder / f"{name}.weights")

    def _function(self, key):
        return getattr(self._library, f"{self._name}_{key}")

    def open(self, path):
        return self._function("open")(os.fsencode(path), 2)

    def __call__(self, key, *arrays):
        given = [
            os.fsencode(x) if isinstance(x, Path) else ctypes.c_void_p(x.ctypes.data)
            for x in arrays
        ]
        return self._function(key)(ctypes.c_void_p(self.state), *given)


def classifier(activation=ng.relu, rate=0.2, **options):
    x, labels = ng.placeholder({"N": None, "F": 96}), ng.placeholder({"N": None}, np.int32)
    layers = [nn.Affine(nout=128, activation=activation), nn.Dropout(rate=rate)]
    logits = nn.Sequential([*layers, nn.Affine(axes=ng.make_axis(10, "Y"))])(x)
    loss = ng.cross_entropy(logits, labels, "Y")
    transformer = allocate_transformer("cpu", threads=2, **options)
    return transformer.computation([ng.mean(loss, "N"), ng.doall([Adam(1e-3)(loss)])], x, labels)


def batch():
    rng = np.random.default_rng(0)
    return rng.standard_normal((256, 96), np.float32), rng.integers(0, 10, 256, np.int32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, train = tmp_path_factory.mktemp("a; b $(c) 'd'"), classifier()
    train(*batch())
    to_c({"train": train}, folder, "a", {"N": 256})
    return folder, train


def test_training_goes_on_bit_for_bit_through_faults_and_saves(trained, tmp_path):
    (folder, train), (x, labels), loss = trained, batch(), np.zeros((), np.float32)
    library = Exported(folder, "a")
    assert library("save", tmp_path / "same") == 0
    assert (tmp_path / "same").read_bytes() == (folder / "a.weights").read_bytes()
    for _ in range(3):
        assert library("train", x, labels, loss) == 0
        expected = train(x, labels)[0]
        assert library("train", x, labels + 5, loss) > 0
        assert loss == expected
        assert library("save", tmp_path / "later") == 0
        library("close")
        library.state = library.open(tmp_path / "later")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["later", "same"]


def test_a_damaged_file_gives_null(trained, tmp_path):
    library, data = Exported(trained[0], "a"), (trained[0] / "a.weights").read_bytes()
    flipped = data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]
    for damaged in (b"", data[:20], data[:-1], data[:-8], data + b"0", flipped, bytes(len(data))):
        (tmp_path / "damaged").write_bytes(damaged)
        assert library.open(tmp_path / "damaged") is None


def test_a_save_that_runs_out_of_room_leaves_the_older_file(trained, tmp_path):
    (tmp_path / "old").write_bytes(b"whole")
    script = """if True:
        import ctypes, resource, signal, sys
        library = ctypes.CDLL(sys.argv[1] + "/liba.so")
        library.a_open.restype = ctypes.c_void_p
        state = ctypes.c_void_p(library.a_open(sys.argv[1].encode() + b"/a.weights", 1))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        sys.exit(library.a_save(state, b"old") != -1)"""
    subprocess.run([sys.executable, "-c", script, trained[0]], cwd=tmp_path, check=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


def test_two_models_on_several_threads_under_the_address_sanitizer(trained, tmp_path):
    for path in trained[0].iterdir():
        shutil.copy(path, tmp_path)
    to_c({"train": classifier(ng.tanh, precision="bfloat16")}, tmp_path, "b", {"N": 256})
    source = Path(__file__).with_name("two_models.c")
    flags = ["-fsanitize=address", "-Wall", "-Werror", "-I.", "-lm", "-pthread"]
    subprocess.run(["cc", source, "a.o", "b.o", *flags], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, text=True)
    assert 0 < float.fromhex(printed) < 1


def test_convolutions_loops_constants_and_sorting_share_one_state(tmp_path):
    x, limit = ng.placeholder({"N": 4, "C": 3, "H": 9, "W": 9}), ng.placeholder(())
    w = ng.variable({"K": 8, "C": 3, "R": 3, "S": 3}, initial_value=np.random.randn(8, 3, 3, 3))
    y = ng.conv(x, w, {"H": "R", "W": "S"}, padding=1) * ng.constant(np.arange(9.0), {"W": 9})
    grown = ng.while_loop(lambda s: s < limit, lambda s: s * 1.5, ng.max(abs(y), out_axes=()), 100)
    transformer = allocate_transformer("cpu")
    calls = {
        "first": transformer.computation({"y": ng.sort(y, "K"), "g": ng.deriv(grown, w)}, x, limit),
        "halve": transformer.computation(ng.assign(w, w / 2)),
    }
    to_c(calls, tmp_path, "m")
    library, feeds = (
        Exported(tmp_path, "m"),
        (np.random.randn(4, 3, 9, 9).astype("f4"), np.array(900, "f4")),
    )
    for _ in range(2):
        expected = list(calls["first"](*feeds).values())
        found = list(map(np.zeros_like, expected))
        assert library("first", *feeds, *found) == 0
        np.testing.assert_equal(found, expected)
        assert library("halve") == 0
        calls["halve"]()


def test_names_stay_text_in_the_header(tmp_path):
    x = ng.placeholder({"*/ #error é ??/\n": 3}, name="/* \\\n*/ oops")
    to_c({"twice": allocate_transformer("numpy").computation(x * 2, x)}, tmp_path, "m")
    subprocess.run(
        ["cc", "-fsyntax-only", "-trigraphs", "-Wall", "-Werror", tmp_path / "m.h"], check=True
    )
    result = np.zeros(3, np.float32)
    assert Exported(tmp_path, "m")("twice", np.arange(3, dtype=np.float32), result) == 0
    assert result.tolist() == [0, 2, 4]


def test_without_a_compiler_there_is_no_shared_library(tmp_path, monkeypatch):
    x = ng.placeholder({"F": 3})
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    to_c({"twice": allocate_transformer("cpu").computation(x * 2, x)}, tmp_path, "m", target="neon")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.h", "m.o", "m.weights"]
    assert (tmp_path / "m.o").read_bytes()[18] == 183  # ELF's number for AArch64


@pytest.mark.parametrize(
    ("make", "options", "problem"),
    [
        (abs, {"name": "my-model"}, "no C identifier"),
        (abs, {"key": "é"}, "no C identifier"),
        (abs, {"key": "save"}, "is taken"),
        (abs, {"lengths": {}}, "axis 'N' .* takes its length from the feed"),
        (abs, {"lengths": {"N": 2, "M": 3}}, "no parameter has an axis 'M'"),
        (abs, {"lengths": {"N": 2, "i": 3}}, "already has the length 20"),
        (abs, {"target": "z80"}, "the targets are"),
        (abs, {"transformer": "flex"}, "flex transformer needs Python"),
        (ng.PrintOp, {}, "PrintOp needs Python"),
        (lambda x: ng.fft.rfft(x, "i")[0], {}, "rfft needs Python"),
        (lambda x: ng.linalg.cholesky(x, ("i", "j")), {}, "cholesky .* needs LAPACK"),
    ],
)
def test_refusals_write_nothing(tmp_path, make, options, problem):
    x, options = (
        ng.placeholder({"N": None, "i": 20, "j": 20}),
        {"name": "m", "lengths": {"N": 2}, **options},
    )
    call = allocate_transformer(options.pop("transformer", "cpu")).computation(make(x), x)
    with pytest.raises(ValueError, match=problem):
        to_c({options.pop("key", "run"): call}, tmp_path, **options)
    assert not list(tmp_path.iterdir())


ARM = ("aarch64-linux-gnu-gcc", "qemu-aarch64")


@pytest.mark.parametrize("target", [None, *["neon"] * all(map(shutil.which, ARM))])
def test_the_example(tmp_path, target):
    options = ["--target", target] if target else []
    script = [sys.executable, EXAMPLES / "export_c" / "train.py", "-r", "0", "--out", tmp_path]
    in_python = subprocess.check_output([*script, *options], text=True)
    sources = [EXAMPLES / "export_c" / "main.c", "digits.o", "-I.", "-lm", "-pthread"]
    subprocess.run(
        [*([ARM[0], "-static"] if target else ["cc"]), *sources], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output([*ARM[1:] * bool(target), "./a.out"], cwd=tmp_path, text=True)
    before, after = printed.splitlines()
    assert before == in_python.strip()
    assert int(after.split()[0]) > max(int(before.split()[0]), 1700)
    assert (tmp_path / "libdigits.so").stat().st_size < 1 << 20
