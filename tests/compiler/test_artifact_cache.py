"""A program is planned once: in a process, and among those that share a cache folder."""

import json
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.codegen import cache as disk
from axgraph.compiler import cache, pipeline, records
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer


@pytest.fixture
def planned(monkeypatch):
    """Gains an entry whenever a program is laid out or planned."""
    calls = []
    for name in ("build", "layouts_of"):
        usual = getattr(pipeline, name)
        monkeypatch.setattr(
            pipeline, name, lambda *args, f=usual, **more: calls.append(1) or f(*args, **more)
        )
    return calls


def training(seed, batch=5, rate=0.1, name="cpu", **options):
    np.random.seed(seed)
    x = ng.placeholder({"N": batch, "F": 6})
    model = nn.Sequential([nn.Affine(nout=7, activation=ng.tanh), nn.Affine(nout=3)])
    loss = ng.mean(ng.square(ng.sort(model(x), model(x).axes.feature_axes()[0])), out_axes=())
    return allocate_transformer(name, **options).computation([loss, Adam(rate)(loss)], x)


def losses(step, batch=5):
    return [step(np.linspace(-1, 1, 6 * batch).reshape(batch, 6))[0] for _ in range(3)]


@pytest.mark.parametrize("batch", [5, None])
@pytest.mark.parametrize("options", [{}, {"name": "gpu", "simulate": True}], ids=["cpu", "gpu"])
def test_an_equal_model_is_not_planned_again_and_has_its_own_weights(planned, batch, options):
    first = losses(training(1, batch, **options))
    assert planned
    planned.clear()
    second = losses(training(2, batch, **options))
    assert losses(training(1, batch, **options)) == first != second and not planned
    np.testing.assert_allclose(second, losses(training(2, batch, name="numpy")), rtol=1e-5)


@pytest.mark.parametrize(
    "change",
    [{"rate": 0.2}, {"batch": 6}, {"threads": 3}, {"passes": ()}, {"precision": "bfloat16"}],
)
def test_whatever_it_depends_on_is_in_the_key(planned, change):
    training(1, threads=2).scratch_bytes()
    training(1, **{"threads": 2, **change}).scratch_bytes()
    assert len(planned) == 2


@pytest.mark.parametrize("size", [3, 5000])
def test_constants_are_in_it_too(size):
    x = ng.placeholder({"F": size})
    for last in (1.0, 2.0, -0.0, 0.0):
        values = np.append(np.ones(size - 1), last)
        call = allocate_transformer("cpu").computation(x / ng.constant(values, x.axes, "f4"), x)
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(call(1), 1 / values)


def test_so_is_the_layout_that_earlier_computations_chose():
    start = np.arange(600.0).reshape(20, 30)
    for summed in "ABA":
        w, transformer = ng.variable({"A": 20, "B": 30}, None, start), allocate_transformer("cpu")
        i = ng.placeholder({"N": 4}, np.int32)
        transformer.computation(ng.take(w, i, summed), i)(1)
        np.testing.assert_array_equal(transformer.computation(w + 1)(), start + 1)


def test_each_model_keeps_its_own_custom_ops_and_its_own_lines(planned):
    def scaled(factor):
        @ng.custom_op("()->()", compile=False)
        def times(x, out):
            out[...] = factor * x

        return times

    x, i = ng.placeholder({"F": 2}), ng.placeholder((), np.int32)
    first = ng.take(scaled(2)(x), i, "F")
    second = ng.take(scaled(3)(x), i, "F")
    calls = [allocate_transformer("cpu").computation(y, x, i) for y in (first, second)]
    assert [call([1, 1], 0) for call in calls] == [2, 3] and len(planned) == 1
    assert calls[1].remarks()[0].location == second.location != first.location
    with pytest.raises(IndexError, match=str(second.location)):
        calls[1]([1, 1], 2)


def test_a_pass_of_the_users_runs_each_time(planned):
    seen = []
    for _ in range(2):
        training(1, passes=["cse", lambda program: seen.append(1) or program]).scratch_bytes()
    assert (len(seen), len(planned)) == (2, 1)


def foreign_class(entry):
    symbols, kinds, listed, root = json.loads(zlib.decompress(entry))
    return zlib.compress(json.dumps([symbols, ["os:system", *kinds[1:]], listed, root]).encode())


@pytest.mark.parametrize("spoil", [lambda x: x[:-9], lambda x: b"", foreign_class])
@pytest.mark.parametrize("has_digest", [True, False])
def test_a_damaged_entry_is_a_miss(planned, monkeypatch, tmp_path, spoil, has_digest):
    monkeypatch.setenv("AXGRAPH_CACHE_DIR", str(tmp_path))
    expected, (path,) = losses(training(1)), tmp_path.glob("artifact*")
    assert os.name != "posix" or path.stat().st_mode & 0o077 == 0
    if has_digest:
        disk.write(path.stem, spoil(disk.read(path.stem)))
    else:
        path.write_bytes(path.read_bytes()[:16] + spoil(path.read_bytes()[16:]))
    for _ in range(2):
        monkeypatch.setattr(cache, "_kept", {})
        assert losses(training(1)) == expected and len(planned) == 2


def test_the_cache_is_bounded(monkeypatch, tmp_path):
    monkeypatch.setenv("AXGRAPH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_kept", {})
    monkeypatch.setattr(cache, "_MOST_KEPT", 10_000)
    for batch in range(2, 10):
        training(1, batch).scratch_bytes()
    assert (
        0 < sum(map(len, cache._kept.values())) <= 10_000 < 8 * min(map(len, cache._kept.values()))
    )
    monkeypatch.setattr(cache, "LARGEST_ENTRY", 100)
    training(1, 11).scratch_bytes()
    assert len(list(tmp_path.glob("artifact*"))) == 8


def test_only_plain_data_can_be_written():
    x = ng.placeholder(())
    outside = records.Outside(cache.Listing(cache.Program((), ())), None)
    with pytest.raises(TypeError, match="plain data"):
        records.written([x], outside, 1000)


SCRIPT = """
import hashlib, sys
sys.path.insert(0, sys.argv[1])
from test_artifact_cache import losses, ng, pipeline, training

for _ in range(int(sys.argv[2])):  # so that ops, axes and variables get other made-up names
    ng.variable([ng.make_axis(2)]).name
if sys.argv[3] == "warm":
    pipeline.build = pipeline.layouts_of = lambda *_, **__: sys.exit('planned')
step = training(1, None)
print(losses(step), losses(step, 9))
for stage in ("program", "optimized", "plan"):
    print(hashlib.sha256(step.text(stage).encode()).hexdigest())
"""


def test_other_processes_print_the_same_and_plan_nothing(tmp_path):
    def started(folder, names, start):
        settings = {"AXGRAPH_CACHE_DIR": str(tmp_path / folder), "PYTHONHASHSEED": str(names)}
        command = [sys.executable, "-c", SCRIPT, os.path.dirname(__file__), str(names), start]
        return subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE)

    together = [started("shared", 0, "cold"), started("shared", 3, "cold")]
    outputs = [process.communicate()[0] for process in together]
    outputs.append(started("shared", 7, "warm").communicate()[0])
    assert len(set(outputs)) == 1 and len(outputs[0].splitlines()) == 4
