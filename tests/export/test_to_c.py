"""Exported libraries, through ctypes and from C, against the `cpu` transformer."""

import ctypes
import fcntl
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scripts import EXAMPLES

import axgraph as ng
from axgraph import nn
from axgraph.codegen.llvm import machine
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


def two_matrices(is_swapped=False, in_a_loop=False):
    values = [[[1, 2], [3, 4]], [[0, 1], [1, 0]]][:: -1 if is_swapped else 1]
    made = [ng.variable({"i": 2, "j": 2}, initial_value=value) for value in values]
    (a, b), x = made[:: -1 if is_swapped else 1], ng.placeholder({"i": 2})

    def step(x):
        return ng.dot(ng.dot(x, a), b)

    y = ng.while_loop(lambda x: ng.max(x, "i") < 9, step, x, 5) if in_a_loop else step(x)
    return {"run": allocate_transformer("cpu").computation(y, x)}


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_variables_that_were_made_in_another_order_give_null(tmp_path, in_a_loop):
    for folder, is_swapped in {"first": False, "again": False, "swapped": True}.items():
        to_c(two_matrices(is_swapped, in_a_loop), tmp_path / folder, "m")
    library = Exported(tmp_path / "first", "m")
    assert library.open(tmp_path / "again/m.weights") is not None
    assert library.open(tmp_path / "swapped/m.weights") is None


def attending():
    """A step of generation, and a step of training."""
    x, position = ng.placeholder({"REC": 3, "F": 4}), ng.placeholder((), np.int32)
    norm, layer = nn.LayerNorm(), nn.Attention(2, causal=True, init=0.25)
    loss = ng.sum(x + layer(norm(x)), out_axes=())
    y = layer(x, cache=nn.KVCache(8), position=position)
    transformer = allocate_transformer("cpu", rng_seed=0)
    return {
        "generate": transformer.computation(y, x, position),
        "train": transformer.computation([loss, Adam()(loss)], x),
    }


def language_model():
    np.random.seed(0)
    tokens = ng.placeholder({"N": 2, "REC": 3}, np.int32)
    h = nn.LookupTable(5, 4)(tokens)
    h = h + nn.Attention(2, causal=True, rope=100, kv_heads=1)(nn.LayerNorm()(h))
    gate, up = (nn.Affine(axes={"H": 6})(h) for _ in range(2))
    h = nn.Affine(nout=3, activation=ng.gelu)(ng.silu(gate) * ng.gelu(up, approximate=True))
    logits = nn.Affine(axes={"V": 5})(h)
    loss = ng.mean(ng.cross_entropy(logits, tokens, "V"), out_axes=())
    transformer = allocate_transformer("cpu", rng_seed=0)
    return {
        "predict": transformer.computation(logits, tokens),
        "train": transformer.computation([loss, Adam()(loss)], tokens),
    }


def test_weights_of_version_1_open_though_layers_have_other_ops(tmp_path):
    """The release that wrote version 1 exported this file, and the next. They never change."""
    to_c(language_model(), tmp_path, "m")
    old = Path(__file__).with_name("version_1_language_model.weights")
    assert old.read_bytes()[32:] == (tmp_path / "m.weights").read_bytes()[32:]
    assert Exported(tmp_path, "m").open(old) is not None


def test_weights_of_version_1_with_a_cache_open_when_they_are_vouched_for(tmp_path):
    """A cache lay otherwise in that version, so its entries cannot be carried over unasked."""
    old = Path(__file__).with_name("version_1_attending.weights")
    to_c(attending(), tmp_path, "m")
    to_c(attending(), tmp_path, "vouched", also_opens=old)
    assert old.read_bytes()[32:] == (tmp_path / "m.weights").read_bytes()[32:]
    assert Exported(tmp_path, "m").open(old) is None
    assert Exported(tmp_path, "vouched").open(old) is not None


def test_weights_of_version_1_still_open(tmp_path):
    """The file is `two_matrices()`'s, with twice its values in the first. It never changes."""
    old, y = Path(__file__).with_name("version_1.weights"), np.zeros(2, np.float32)
    to_c(two_matrices(), tmp_path, "m")
    to_c(two_matrices(), tmp_path, "renamed")
    to_c(two_matrices(), tmp_path, "vouched", also_opens=old)
    assert Exported(tmp_path, "renamed").open(old) is None
    for library in (Exported(tmp_path, "m"), Exported(tmp_path, "vouched")):
        library.state = library.open(old)
        assert library("run", np.ones(2, np.float32), y) == 0 and y.tolist() == [12, 8]
    data = old.read_bytes()
    for problem, other in {"bytes": data[:-8], "damaged": data[:-1] + b"?", "no weig": b""}.items():
        (tmp_path / "other").write_bytes(other)
        with pytest.raises(ValueError, match=f"other' .*{problem}"):
            to_c(two_matrices(), tmp_path, "m", also_opens=tmp_path / "other")


@pytest.mark.skipif(sys.platform != "linux", reason="only there does it look for drafts")
@pytest.mark.parametrize("folder", ["", "./", "sub/"])
def test_a_save_removes_the_drafts_of_killed_ones(trained, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir(exist_ok=True)
    dead, live = (f"w.{letter * 16}.partial" for letter in "ap")
    others = [live, f"v{dead[1:]}", f"{dead}s", f"w.{'z' * 16}.partial", "w.partial"]
    for name in (dead, *others):
        Path(folder, name).write_bytes(b"begun")
    with open(folder + live) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        path = np.frombuffer(f"{folder}w\0".encode(), np.uint8)
        assert Exported(trained[0], "a")("save", path) == 0
    assert sorted(os.listdir(folder or ".")) == sorted(["w", *others])


def test_an_export_that_fails_leaves_all_the_older_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    to_c(two_matrices(), "~", "m")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    large = allocate_transformer("cpu").computation(ng.sum(ng.variable({"F": 1 << 19}), "F"))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, usual[1]))
    try:
        with pytest.raises(OSError, match=tmp_path.name):
            to_c({"run": large}, tmp_path, "m")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert len(before) == 4 and {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("host", "generic"),
    [("arm64-apple-darwin23", 183), ("x86_64-apple-darwin23", 62), ("x86_64-pc-windows-msvc", 62)],
)
def test_named_targets_are_for_linux_on_any_host(tmp_path, monkeypatch, host, generic):
    computations, here = two_matrices(), machine.current()._replace(triple=host)
    monkeypatch.setattr(machine, "current", lambda: here)
    monkeypatch.setenv("PATH", "")
    for target, processor in {"neon": 183, "avx2": 62, "avx512": 62, "generic": generic}.items():
        to_c(computations, tmp_path, "m", target=target)
        code = (tmp_path / "m.o").read_bytes()
        assert (code[:4], code[18]) == (b"\x7fELF", processor)


@pytest.mark.parametrize("points", [48, 37])
def test_fourier_transforms(tmp_path, points):
    x = ng.placeholder({"N": None, "T": points})
    real, imaginary = ng.fft.rfft(x, "T")
    power = allocate_transformer("cpu").computation(real**2 + imaginary**2, x)
    to_c({"power": power}, tmp_path, "f", {"N": 20})
    value = np.random.default_rng(0).standard_normal((20, points), np.float32)
    found = np.zeros((20, points // 2 + 1), np.float32)
    assert Exported(tmp_path, "f")("power", value, found) == 0
    np.testing.assert_allclose(found, np.abs(np.fft.rfft(value)) ** 2, 1e-4, 1e-4)
