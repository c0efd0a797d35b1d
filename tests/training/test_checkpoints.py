import copy
import errno
import hashlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from attention_run import attention_run
from scripts import PYTHON
from small_run import Run

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import EMA, Adam, GradientDescentMomentum
from axgraph.training import checkpoint_file, load_checkpoint, read_log, save_checkpoint
from axgraph.training.stored import stored_in

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def advance(run, steps):
    if not hasattr(run, "step"):
        run.step = run.stepper()
    for _ in range(steps):
        if run.data.index == len(run.data):
            run.data.reset()
        run.step(next(run.data))
    return run


def holding(*ops, backend="numpy"):
    transformer = ngt.allocate_transformer(backend)
    transformer.computation(ops)
    return transformer


def keys_in(path):
    with safetensors.safe_open(path, "np") as file:
        return {key for key in list(file.keys()) if not key.startswith(".")}


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("numpy", "float32"), ("numpy", "float16"), ("numpy", "bfloat16"), ("cpu", "float32")],
)
def test_training_goes_on_bit_for_bit(path, backend, dtype):
    first = advance(Run(backend, dtype=dtype), 4)
    save_checkpoint(first.transformer, path, first.data.state_dict())
    second = advance(Run(backend, seed=1, dtype=dtype), 1)
    second.data.load_state_dict(load_checkpoint(second.transformer, path))
    assert advance(second, 5).bits() == advance(first, 5).bits()


def test_flex_keeps_its_scales(path):
    def model():
        w = ng.variable((), initial_value=1.0, name="w")
        transformer = ngt.allocate_transformer("flex")
        return transformer, transformer.computation(ng.sequential([ng.assign(w, w * 3), w]))

    (first, step), (second, resumed) = model(), model()
    step(), step()
    save_checkpoint(first, path)
    load_checkpoint(second, path)
    expected = [step() for _ in range(4)]
    assert expected[-1] < 0.9 * 3**6  # it saturates, which fresh scales would not
    assert [resumed() for _ in range(4)] == expected


def test_the_random_generator_moves_between_transformers(path):
    def drawing(backend, seed):
        transformer = ngt.allocate_transformer(backend, rng_seed=seed)
        return transformer, transformer.computation(ng.uniform(ng.make_axes({"A": 4})))

    (first, draw), (second, resumed) = drawing("numpy", 1), drawing("cpu", 2)
    draw()
    save_checkpoint(first, path)
    load_checkpoint(second, path)
    np.testing.assert_array_equal(resumed(), draw())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float64"])
def test_tensors_match_by_axis_name_in_any_order(path, transformer_factory, dtype):
    A, B, none = ng.make_axes({"A": 2, "B": 2, "none": 0})
    value = np.arange(24).reshape(2, 3, 2, 2).astype(dtype)

    def tensors(axes, value):
        return [
            ng.persistent_tensor(axes, dtype, value, name="w"),
            ng.persistent_tensor([none], dtype),
            ng.persistent_tensor([], dtype),
        ]

    save_checkpoint(holding(*tensors([A, ng.make_axis(3), B, ng.make_axis(2)], value)), path)
    wanted = tensors([B, A, ng.make_axis(3), ng.make_axis(2)], 0)
    with transformer_factory() as transformer:
        transformer.computation(wanted)
        load_checkpoint(transformer, path)
        loaded = transformer.get_value(wanted[0])
    assert loaded.dtype == value.dtype
    np.testing.assert_array_equal(loaded, value.transpose(2, 0, 1, 3))


def test_keys_ignore_the_rest_of_the_process(path):
    other = advance(Run(), 0)
    save_checkpoint(advance(Run(), 0).transformer, path)
    keys = keys_in(path)
    assert {"Sequential/body/BatchNorm/gmean", "Sequential/head/Bias/W", "Adam/iteration"} < keys
    assert any(key.startswith("Sequential/head/Bias/W/") for key in keys)
    save_checkpoint(other.transformer, path)
    assert keys_in(path) == keys

    names = ["w", "w", "w#2", None, "__metadata__", ".extra/0", 'é "\n']
    ops = [ng.variable((), initial_value=k, name=name) for k, name in enumerate(names)]
    save_checkpoint(holding(*ops), path, np.ones(1))
    assert {"w", "w#2", "variable", 'é "\n'} < keys_in(path)
    again = [ng.variable((), name=name) for name in names]
    load_checkpoint(transformer := holding(*reversed(again)), path)
    assert [transformer.get_value(op) for op in again] == list(range(len(names)))


def test_extra_comes_back(path):
    half = np.ones(2, ml_dtypes.bfloat16)
    extra = {"n": 2**70, "nested": [None, "é", {"x": np.eye(2)[::-1]}], "inf": np.inf, "half": half}
    save_checkpoint(transformer := holding(), path, extra)
    np.testing.assert_equal(load_checkpoint(transformer, path), extra)
    with pytest.raises(ValueError, match=r"cannot hold the set at extra\['a'\]\[0\]"):
        save_checkpoint(transformer, path, {"a": [set()]})
    assert load_checkpoint(transformer, path)["n"] == 2**70


def flip_in_tensor(data):
    size = int.from_bytes(data[:8], "little")
    at = 8 + size + json.loads(data[8 : 8 + size])["Sequential/head/Bias/W"]["data_offsets"][0]
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-3], "cut off.*Sequential/"),
        (lambda data: data[:100], "cut off"),
        (lambda data: b"", "cut off"),
        (lambda data: data + b"x", "damaged"),
        (flip_in_tensor, "altered.*Sequential/head/Bias/W"),
        (lambda data: data.replace(b'\\"F\\"', b'\\"G\\"'), "altered"),
        (lambda data: data.replace(b'"F32"', b'"I32"', 1), "altered"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "version 2"),
        (lambda data: safetensors.numpy.save({"w": np.ones(1)}), "not written by save_checkpoint"),
    ],
)
def test_a_damaged_file_is_refused(path, damage, message):
    save_checkpoint(advance(Run(), 1).transformer, path)
    path.write_bytes(damage(path.read_bytes()))
    run = advance(Run(seed=1), 0)
    before = run.bits()
    with pytest.raises(ValueError, match=f"(?s)model.safetensors.*{message}"):
        load_checkpoint(run.transformer, path)
    assert run.bits() == before


def test_no_changed_byte_goes_unnoticed(path):
    w = ng.variable(ng.make_axes({"A": 2}), initial_value=[1, 2], name="w")
    save_checkpoint(transformer := holding(w), path, {"step": 3})
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            load_checkpoint(transformer, path)


@pytest.mark.parametrize(
    ("change", "row"),
    [
        ({"classes": 4}, r"head/Bias/W: float32\(Y=3\) in the file, but float32\(Y=4\)"),
        ({"dtype": "float64"}, "float32.* in the file, but float64"),
    ],
)
def test_another_model_is_refused(path, change, row):
    save_checkpoint(advance(Run(), 1).transformer, path)
    run = advance(Run(seed=1, **change), 0)
    before = run.bits()
    with pytest.raises(ValueError, match=f"(?s)model.safetensors.*{row}"):
        load_checkpoint(run.transformer, path)
    assert run.bits() == before


def test_missing_and_surplus_tensors_and_renamed_axes_are_named(path):
    A, B = ng.make_axes({"A": 2, "B": 2})
    save_checkpoint(holding(ng.variable([A], name="w"), ng.variable([], name="old")), path)
    rows = r"(?s)w: float32\(A=2\).*new: not in the file.*old: only in the file"
    with pytest.raises(ValueError, match=rows):
        load_checkpoint(holding(ng.variable([B], name="w"), ng.variable([], name="new")), path)


def test_part_of_a_model_is_loaded_on_request(path):
    trained = advance(Run(), 2)
    save_checkpoint(trained.transformer, path)

    def body(run):
        stored = run.body.linear.W, run.body.batch_norm.gmean
        return [run.transformer.get_value(op).tolist() for op in stored]

    tuned = advance(Run(seed=1, classes=4), 0)
    with pytest.raises(ValueError, match="head/Linear/W"):
        load_checkpoint(tuned.transformer, path, only=tuned.model)
    assert body(tuned) != body(trained)
    load_checkpoint(tuned.transformer, path, only=tuned.body)
    assert body(tuned) == body(trained)

    tuned = advance(Run(seed=1, classes=4), 0)
    with pytest.warns(UserWarning, match="head/Linear/W"):
        load_checkpoint(tuned.transformer, path, partial=True)
    assert body(tuned) == body(trained)
    with pytest.raises(ValueError, match="none of the tensors"):
        load_checkpoint(holding(ng.variable((), name="other")), path, partial=True)


def test_a_training_checkpoint_serves_for_inference(path):
    def predictor(run):
        predict = run.transformer.computation(run.output, run.inputs["x"])
        return lambda: predict(np.ones((8, 5))).tolist()

    trained, whole, part = advance(Run(), 2), Run(seed=1), Run(seed=2)
    save_checkpoint(trained.transformer, path)
    predict = predictor(whole)
    load_checkpoint(whole.transformer, path)
    load_checkpoint(part.transformer, path, only=part.model)
    assert predict() == predictor(part)() == predictor(trained)()


def loaded_early(path, backend="numpy"):
    run = Run(backend, seed=1)
    for op in stored_in(run.loss):
        run.transformer.get_value(op)
    run.data.load_state_dict(load_checkpoint(run.transformer, path))
    return run


@pytest.mark.parametrize("way", ["plain", "saved again", "copied", "without traits"])
@pytest.mark.parametrize("backend", ["numpy", "cpu", "flex"])
@pytest.mark.slow
def test_optimizer_state_waits_for_its_computation(path, backend, way):
    first = advance(Run(backend), 3)
    save_checkpoint(first.transformer, path, first.data.state_dict())
    if way == "without traits":
        checkpoint_file.write(path, checkpoint_file.read(path)._replace(traits=None))
    second = loaded_early(path, backend)
    if way == "saved again":
        keys = keys_in(path)
        save_checkpoint(second.transformer, path, second.data.state_dict())
        assert keys_in(path) == keys
        second = loaded_early(path, backend)
    second = copy.deepcopy(second) if way == "copied" else second
    assert advance(second, 3).bits() == advance(first, 3).bits()


def test_waiting_state_goes_to_no_other_optimizer(path):
    first = advance(Run(), 3)
    save_checkpoint(first.transformer, path, first.data.state_dict())
    run = loaded_early(path)
    with pytest.raises(ValueError, match="only a part"):
        run.transformer.computation(Adam()(run.loss * ng.variable(())), "all")
    run.transformer.computation(GradientDescentMomentum(0.1, 0.9)(run.loss), "all")
    assert advance(run, 3).bits() == advance(first, 3).bits()


LIMITED = """
import resource, signal, sys
import numpy as np
import axgraph.transformers as ngt
from axgraph.training import save_checkpoint

signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
transformer = ngt.allocate_transformer("numpy")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    save_checkpoint(transformer, sys.argv[1], np.zeros(100_000))
except OSError as error:
    sys.exit(error.errno if error.filename == sys.argv[1] else 1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize(
    ("handler", "status", "drafts"),
    [("SIG_IGN", errno.EFBIG, []), ("SIG_DFL", -getattr(signal, "SIGXFSZ", 0), [100_000])],
    ids=["out of space", "killed"],
)
def test_a_failed_write_leaves_the_old_file(path, handler, status, drafts):
    """At the limit on a file's size the system refuses the write, or kills the process."""
    save_checkpoint(transformer := holding(), path, "old")
    command = [*PYTHON, "-B", "-c", LIMITED, path.resolve(), handler]
    assert subprocess.run(command, timeout=120).returncode == status
    assert load_checkpoint(transformer, path) == "old"
    assert [draft.stat().st_size for draft in path.parent.glob("*.partial")] == drafts
    save_checkpoint(transformer, path)
    assert not list(path.parent.glob("*.partial"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_saving_keeps_permissions(path, tmp_path):
    save_checkpoint(transformer := holding(), path)
    path.chmod(0o600)
    save_checkpoint(transformer, path, "new")
    assert load_checkpoint(transformer, path) == "new"
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ValueError, match="folder"):
        save_checkpoint(transformer, tmp_path)


def test_the_format_is_as_documented(path):
    w = ng.variable([ng.make_axis(2, "A"), ng.make_axis(1)], initial_value=1, name="w")
    save_checkpoint(holding(w), path, {"a": [np.arange(2)]})
    with safetensors.safe_open(path, "np") as file:
        metadata, value = file.metadata(), file.get_tensor("w")
    assert (metadata["format"], metadata["version"]) == ("axgraph-checkpoint", "1")
    assert metadata["sha256"] == hashlib.sha256(metadata["contents"].encode()).hexdigest()
    contents = json.loads(metadata["contents"])
    digest = hashlib.sha256(np.ones(2, "<f4").tobytes()).hexdigest()
    assert contents["tensors"]["w"] == {"dtype": "float32", "shape": [2, 1], "sha256": digest}
    assert contents["axes"] == {"w": ["A", None]} and value.tolist() == [[1], [1]]
    assert contents["extra_arrays"] == [["a", 0]]


def test_files_of_version_1_still_open(tmp_path):
    """`stored` holds what `Run().fit(steps=8, …)` once wrote. Those files never change."""
    path = tmp_path / "copy"
    path.write_bytes((STORED / "version_1.safetensors").read_bytes())
    logged = read_log(STORED / "version_1.jsonl")
    assert [record["step"] for record in logged] == [6, 6, 8, 8]
    run = Run(seed=1)
    load_checkpoint(run.transformer, path, only=run.model)
    loss = run.fit(steps=0).metrics["loss"]
    assert loss == pytest.approx(logged[-1]["eval/loss"], rel=1e-5)
    history = Run(seed=2).fit(steps=24, checkpoint=path)
    assert history.records[:4] == logged and history.metrics["loss"] < loss


TEXT = np.random.default_rng(0).normal(size=(1, 4, 6))


def language_model(cache=None):
    """A transformer, its model and a call: of training, or with a `cache` of generating."""
    x, position = ng.placeholder({"N": 1, "REC": None, "F": 6}), ng.placeholder((), np.int32)
    model = nn.Sequential([nn.Attention(2, causal=True) for _ in range(2)])
    transformer = ngt.allocate_transformer("numpy")
    if cache is None:
        y = model(x)
        return transformer, model, transformer.computation([y, Adam()(ng.sum(y, y.axes))], x)
    y = model(x, cache=nn.KVCache(cache), position=position)
    return transformer, model, transformer.computation(y, x, position)


@pytest.mark.filterwarnings("ignore:the optimizer state")
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_generator_loads_the_trained_model(path, is_whole):
    trainer, _, train = language_model()
    train(TEXT)
    save_checkpoint(trainer, path)
    expected = train(TEXT)[0]
    generator, model, generate = language_model(cache=4)
    load_checkpoint(generator, path, only=None if is_whole else model)
    np.testing.assert_allclose(generate(TEXT[:, :3], 0), expected[:, :3], atol=1e-5)

    save_checkpoint(generator, path)  # in the middle of a text
    generator, model, generate = language_model(cache=4)
    load_checkpoint(generator, path, only=None if is_whole else model)
    np.testing.assert_allclose(generate(TEXT[:, 3:], 3), expected[:, 3:], atol=1e-5)

    generator, model, generate = language_model(cache=9)
    with pytest.raises(ValueError, match="cached_keys"):
        load_checkpoint(generator, path)
    load_checkpoint(generator, path, only=model)
    np.testing.assert_allclose(generate(TEXT, 0), expected, atol=1e-5)


def test_a_carried_state_need_not_be_on_both_sides(path):
    def model(batch, **options):
        x, layer = ng.placeholder({"N": batch, "REC": 4, "F": 6}), nn.LSTM(3, **options)
        transformer = ngt.allocate_transformer("numpy")
        return transformer, layer, transformer.computation(layer(x), x)

    transformer, _, call = model(2, reset_cells=False)
    expected = call(np.concatenate([TEXT, TEXT]))[..., :1]
    save_checkpoint(transformer, path)
    for carries in (False, True):
        transformer, layer, call = model(1, reset_cells=not carries)
        load_checkpoint(transformer, path, only=layer if carries else None)
        np.testing.assert_allclose(call(TEXT), expected, atol=1e-6)


def test_attention_resumes_from_a_released_file():
    transformer, step, loss = attention_run()
    load_checkpoint(transformer, STORED / "version_1_attention.safetensors")
    np.testing.assert_allclose([step() for _ in range(3)], [1.020625, 0.970877, 0.923083], 1e-5)
    first = [w.given_name.removeprefix("Sequential/") for w in loss.variables()][:3]
    assert first == ["b/W_output", "b/W_query", "a/W_output"]


@pytest.mark.parametrize("has_traits", [True, False])
def test_shared_counts_load_whichever_variable_comes_first(path, has_traits):
    def model(order):
        a, b, c, d = (ng.variable((), initial_value=k + 1, name=x) for k, x in enumerate("abcd"))
        steps, transformer = [], ngt.allocate_transformer("numpy")
        for pair in (a, b), (c, d):
            first, second = pair[::order]
            loss = ng.square(first) * ng.square(second)
            update = ng.sequential([Adam(0.1, accumulate=2)(loss), EMA(loss.variables()).update()])
            steps.append(transformer.computation([loss, update]))
        return transformer, lambda k, count: [steps[k]()[0] for _ in range(count)]

    (first, run), (second, resumed) = model(1), model(-1)
    run(0, 3), run(1, 6)
    save_checkpoint(first, path)
    if not has_traits:
        checkpoint_file.write(path, checkpoint_file.read(path)._replace(traits=None))
    load_checkpoint(second, path)
    assert [resumed(0, 4), resumed(1, 4)] == [run(0, 4), run(1, 4)]
