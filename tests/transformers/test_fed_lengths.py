"""One plan serves a class of fed lengths, and acts in each call as one made for just that call."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from guarded import fence_scratch, guarded

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.codegen.llvm import compiler
from axgraph.frontends import onnx
from axgraph.optimizers import Adam
from axgraph.runtime.cpu import pool

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["cpu", "gpu"])
def make(request):
    options = {"simulate": True} if request.param == "gpu" else {}
    return lambda **more: ngt.allocate_transformer(request.param, rng_seed=0, **options, **more)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def encoder():
    x, memory = (ng.placeholder({"N": None, name: None, "F": 16}) for name in ("REC", "S"))
    attended = nn.Attention(heads=2, causal=True)(nn.LayerNorm()(x))
    weights = ng.softmax(ng.dot(attended, memory, over="F") / 4, over="S")
    return ng.dot(weights, memory, over="S"), (x, memory), lambda n, t: [(n, t, 16), (n, t + 3, 16)]


def convolutional():
    x = ng.placeholder({"N": None, "H": None, "W": None, "C": 3})
    options = {"padding": "same", "batch_norm": True, "activation": ng.tanh}
    layers = [nn.Convolution((3, 3, 16), strides=stride, **options) for stride in (2, 1)]
    y = ng.pool(nn.Sequential(layers)(x), {"H": 2, "W": 3}, "avg", 2)
    return y, (x,), lambda n, t: [(n, t, t + 1, 3)]


def recurrent():
    x = ng.placeholder({"N": None, "REC": None, "F": 5})
    both = nn.BiRNN(ng.make_axis(8, "hidden"), layer=nn.GRU, concat_out=True, reset_cells=True)
    return nn.Dropout(keep=0.9)(both(x)), (x,), lambda n, t: [(n, t, 5)]


def training(model, transformer):
    np.random.seed(0)
    y, inputs, shapes = model()
    loss = ng.mean(ng.square(y - 0.5), out_axes=())
    return transformer.computation(
        [ng.sequential([Adam(1e-3, epsilon=1e-3)(loss), loss]), y], *inputs
    ), shapes


each_model = pytest.mark.parametrize("model", [encoder, convolutional, recurrent])


@each_model
@pytest.mark.slow
def test_a_class_is_planned_and_compiled_once(make, model, monkeypatch):
    fence_scratch(monkeypatch)
    transformer, reference = make(), ngt.allocate_transformer("numpy", rng_seed=0)
    (step, shapes), (expected, _) = training(model, transformer), training(model, reference)
    codes, device = set(), getattr(transformer, "_device", None)
    if device is not None:
        monkeypatch.setattr(device, "prepare", codes.add)
    counts = set()
    for n, t in [(3, 30), (2, 17), (4, 61), (3, 32), (2, 49)][: 3 if device else None]:
        feeds = [guarded(normal(*shape)) for shape in shapes(n, t)]
        for ours, theirs in zip(step(*feeds), expected(*feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4, strict=True)
        counts.add(len(codes) if device else compiler._compiled.cache_info().misses)
    assert len(counts) == 1 and step.plan_count == 1


@each_model
@pytest.mark.slow
def test_bits_owe_nothing_to_earlier_calls(model):
    """The first call chooses how weights lie in memory, and a plan is made in some call."""
    _, shapes = training(model, ngt.allocate_transformer("numpy"))
    feeds, outcomes = [normal(*shape) for shape in shapes(7, 40)], []
    for earlier in ([], [(1, 5)], [(16, 17), (70, 5)], [(5, 61), (2, 300)]):
        transformer = ngt.allocate_transformer("cpu", rng_seed=0)
        step, _ = training(model, transformer)
        with transformer._state_kept():
            for lengths in earlier:
                step(*(normal(*shape) for shape in shapes(*lengths)))
        outcomes.append([x.tobytes() for _ in range(2) for x in step(*feeds)])
    assert all(outcome == outcomes[0] for outcome in outcomes)


def test_two_thousand_lengths_take_a_few_plans_and_the_memory_of_the_longest():
    x = ng.placeholder({"T": None, "C": 4})
    filters = ng.variable({"R": 3, "C": 4, "K": 4}, initial_value=1)
    y = ng.conv(ng.exp(x), filters, {"T": "R"}, 2, "same")[{"T": slice(None, None, -1)}]
    transformer, fresh = ngt.allocate_transformer("cpu"), ngt.allocate_transformer("cpu")
    call, zeros = transformer.computation(ng.sum(y, over="K"), x), np.zeros((2000, 4), np.float32)
    for n in RANDOM.permutation(2000) + 1:
        windows = np.pad(np.ones(n), (n % 2, 1))
        expected = 16 * np.convolve(windows, np.ones(3), "valid")[::2][::-1]
        np.testing.assert_array_equal(call(zeros[:n]), expected)
    assert call.plan_count <= 9
    fresh.computation(call.results, x)(zeros)
    ours, least = (t._backend._workspace.pool.words[pool.ARENA_BYTES] for t in (transformer, fresh))
    assert 0 < ours <= least


def test_lengths_that_follow_from_fed_ones(make):
    x, y = ng.placeholder({"A": None, "B": None}), ng.placeholder({"A": None})
    other = ng.placeholder([ng.make_axis(None, "A"), x.axes[1]])
    joined = ng.concat_along_axis([x, other], "A")
    positions = ng.arange(x.axes[1]) * ng.tensor_size(y)
    results = [joined, ng.flatten(x[{"A": slice(1, None, 2)}] + positions), ng.cumsum(x + y, "B")]
    call = make().computation(results, x, y, other)
    for a, b, c in [(9, 20, 5), (16, 64, 16), (5, 17, 11), (12, 33, 12)]:
        u, v, w = normal(a, b), normal(a), normal(c, b)
        expected = np.r_[u, w], (u[1::2] + np.arange(b) * a).ravel(), (u + v[:, None]).cumsum(1)
        for ours, theirs in zip(call(u, v, w), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)
    assert call.plan_count == 1


def test_a_reshape_that_fits_only_some_lengths(make):
    x = ng.placeholder({"A": None})
    pairs = ng.placeholder({"B": None, "two": 2})
    call = make().computation(ng.reshape(x, pairs.axes) + pairs, x, pairs)
    for n in (10, 12, 16):
        assert call(np.arange(n), np.ones((n // 2, 2))).ravel().tolist() == list(range(1, n + 1))
    with pytest.raises(ValueError, match="reshape"):
        call(np.zeros(14, np.float32), np.zeros((6, 2), np.float32))
    assert call.plan_count == 1


def test_draws_are_those_of_a_fixed_build(make):
    N, T = ng.make_axes({"N": None, "T": None})
    x = ng.placeholder([N, T])
    noisy = x + ng.uniform(x, 0, 1) + ng.normal(x, 0, 1)
    call, reference = make().computation(noisy, x), ngt.allocate_transformer("numpy", rng_seed=0)
    for N.length, T.length in [(5, 17), (16, 64), (7, 33)]:
        zeros = np.zeros(x.axes.lengths)
        np.testing.assert_allclose(call(zeros), reference.computation(noisy, x)(zeros), 0, 1e-5)
    assert call.plan_count == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_custom_ops_and_open_loops(make, compiled):
    @ng.custom_op("(T)->(T)", compile=compiled)
    def sort(row, out):
        out[:] = np.sort(row)

    x = ng.placeholder({"N": None, "T": None})
    halved = ng.while_loop(lambda v: ng.max(v, out_axes=()) > 1, lambda v: v / 2, x, max_steps=1000)
    call = make().computation([sort(x), ng.deriv(ng.sum(halved, out_axes=()), x)], x)
    for n, t, steps in [(5, 17, 2), (16, 64, 5), (6, 20, 0), (9, 40, 7)]:
        data = RANDOM.uniform(0.6, 1, (n, t)).astype(np.float32) * 2**steps
        found, gradient = call(data)
        np.testing.assert_array_equal(found, np.sort(data))
        np.testing.assert_array_equal(gradient, np.full((n, t), 0.5**steps))
    assert call.plan_count == 1


def test_errors_speak_of_their_own_call_and_change_nothing(make):
    table, indices = ng.placeholder({"V": None}), ng.placeholder({"N": None}, np.int32)
    weights, calls = ng.placeholder(indices.axes), ng.variable([])
    pooled = ng.pool(ng.take(table, indices, "V") * weights, {"N": 8}, "max")
    transformer = make()
    call = transformer.computation([pooled, ng.assign(calls, calls + 1)], table, indices, weights)
    ones, twelves = np.ones(16, np.float32), np.full(16, 12, np.int32)
    for _ in range(2):
        call(ones, twelves, ones)
        with pytest.raises(IndexError, match="index 12 is outside axis 'V', of length 11"):
            call(ones[:11], twelves, ones)
        call.explain(ones, twelves, ones)
        with pytest.raises(IndexError, match="of length 11"):
            call(ones[:11], twelves, ones)
        with pytest.raises(ValueError, match="'N' has two lengths, 16 and 15"):
            call(ones, twelves, ones[:15])
        with pytest.raises(ValueError, match="spans 8 positions, but the axis has only 7"):
            call(ones, twelves[:7], ones[:7])
    assert transformer.get_value(calls) == 2 and call.plan_count == 1


def test_a_nan_is_placed_by_the_lengths_of_its_call(make):
    x = ng.placeholder({"N": None, "T": None})
    call = make(check_nans=True).computation(ng.log(x), x)
    call(np.ones((5, 5), np.float32))
    data = np.ones((7, 9), np.float32)
    data[6, 2] = -1
    with pytest.raises(FloatingPointError, match="N=6, T=2"):
        call(data)


def test_a_call_that_is_too_large_is_refused_though_its_class_has_a_plan(monkeypatch, make):
    x = ng.placeholder({"A": None})
    transformer = make()
    monkeypatch.setattr("axgraph.ir.memory.host_limit", lambda: 2**25)
    monkeypatch.setattr(getattr(transformer, "_device", make), "memory_bytes", 2**25, raising=False)
    call = transformer.computation(x * ng.rename(x, {"A": "B"}), x)
    call(np.ones(1025, np.float32))
    with pytest.raises(MemoryError, match=r"float32\[4000, 4000\]"):
        call(np.ones(4000, np.float32))
    assert call.plan_count == 1


def test_explain_and_profile_describe_the_latest_call(make):
    x = ng.placeholder({"N": None, "f": 3})
    call = make().computation(ng.exp(x), x)
    for n in (20, 41, 64):
        call(normal(n, 3))
        assert f"float32[{n}, 3]" in call.explain()
        assert max(kernel.flops for kernel in call.profile(normal(n - 1, 3)).kernels) == 3 * (n - 1)
    assert "one plan for N from 17 to 64\n" in call.explain()


def test_a_pass_of_the_users_that_asks_for_numbers_gets_them():
    x, seen = ng.placeholder({"N": None}), []
    spy = lambda program: seen.append(tuple(map(int, program.inputs[0].shape))) or program  # noqa: E731
    call = ngt.allocate_transformer("cpu", passes=[spy]).computation(-x, x)
    assert [call(np.ones(n)).sum() for n in (5, 6, 5)] == [-5, -6, -5]
    assert seen == [(5,), (6,)]


def test_an_imported_model_shares_its_plan(tmp_path):
    y, inputs, shapes = encoder()
    transformer = ngt.allocate_transformer("numpy")
    expected = transformer.computation(y, *inputs)
    onnx.save(transformer, tmp_path / "model.onnx", dict(zip("ab", inputs, strict=True)), {"y": y})
    model = onnx.load(tmp_path / "model.onnx")
    (output,) = model.outputs.values()
    call = ngt.allocate_transformer("cpu").computation(output, *model.inputs.values())
    for lengths in itertools.product((5, 16), (17, 40)):
        feeds = [normal(*shape) for shape in shapes(*lengths)]
        np.testing.assert_allclose(call(*feeds), expected(*feeds), 1e-4, 1e-5)
    assert call.plan_count == 1


def test_a_guard_page_stops_a_stray_read():
    program = (
        "import ctypes, numpy, guarded; x = guarded.guarded(numpy.ones(3)); print(x, flush=True);"
        "ctypes.string_at(x.ctypes.data, x.nbytes + 1)"
    )
    folder = Path(__file__).parents[1] / "support"
    ended = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert ended.stdout and ended.returncode < 0
