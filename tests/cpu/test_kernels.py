"""Kernels agree with the interpreter on each target, and repeat bit for bit."""

import ctypes

import numpy as np
import pytest
from plans import compiled, on_cpu
from random_ir import KINDS, Maker, assert_close, interpret
from random_programs import RandomProgram

import axgraph as ng
from axgraph.codegen.cpu.exchange import ForeignCall
from axgraph.codegen.cpu.launch import Launch
from axgraph.codegen.cpu.loops import schedule as loops
from axgraph.codegen.cpu.loops.nest import Nest
from axgraph.codegen.cpu.matmul import schedule as products
from axgraph.codegen.cpu.matmul.microkernel import Microkernel
from axgraph.codegen.llvm import machine
from axgraph.compiler import pipeline
from axgraph.plan.steps import Fence
from axgraph.runtime.cpu import pool
from axgraph.transformers import allocate_transformer
from axgraph.transformers.cpu import executable


def check_program(kind, seed, threads):
    program, feeds = getattr(Maker(seed), kind)()
    backend = on_cpu(threads)
    executable = compiled(backend, program)
    first, *repeats = (executable.run(feeds) for _ in range(4))
    backend.close()
    assert_close(first, interpret(program, feeds))
    for repeat in repeats:
        assert [x.tobytes() for x in repeat] == [x.tobytes() for x in first]


@pytest.mark.parametrize(("seed", "threads"), [(0, 1), (1, 2), (2, 7), (3, 64)])
@pytest.mark.parametrize("kind", KINDS)
def test_random_kernels(target, kind, seed, threads):
    check_program(kind, seed + 100 * machine.available().index(target), threads)


def test_a_users_program(target):
    RandomProgram(len(target), 16).check(allocate_transformer("cpu"))


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
def test_training_repeats_bit_for_bit_in_a_new_transformer(threads):
    rng = np.random.default_rng(0)
    data, start = rng.normal(size=(301, 130)), rng.normal(size=(130, 70)) / 10
    x, w = ng.placeholder({"N": 301, "F": 130}), ng.variable({"F": 130, "H": 70}, None, start)
    y = ng.tanh(ng.dot(x, w))
    cost = ng.mean(y * y * ng.uniform(y), out_axes=())
    step = [cost, w, ng.assign(w, w - ng.deriv(cost, w))]

    def train(name, **options):
        with allocate_transformer(name, rng_seed=0, **options) as transformer:
            call = transformer.computation(step, x)
            return [call(data)[:2] for _ in range(10)][-1]

    first, second = train("cpu", threads=threads), train("cpu", threads=threads)
    for ours, again, theirs in zip(first, second, train("numpy"), strict=True):
        assert ours.tobytes() == again.tobytes()
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_nan_or_an_infinity_in_any_lane_survives_fusion(target, bad):
    x, w = ng.placeholder({"N": 37, "A": 37}), ng.variable({"A": 37, "B": 19}, initial_value=1)
    results = [ng.max(ng.relu(x) + 1), ng.min(ng.clip(x, -9, 9), "N"), ng.sum(x * 0)]
    results += [ng.relu(ng.dot(x, w) + 1), ng.pool(x, {"A": 2}), ng.sum(ng.tanh(x), out_axes=())]
    fed = np.where(np.eye(37), bad, 0)
    found, expected = (
        allocate_transformer(name).computation(results, x)(fed) for name in ("cpu", "numpy")
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_a_long_sum_keeps_its_accuracy_along_either_axis(target):
    x = ng.placeholder({"A": 500_000, "B": 4})
    fed = np.full((500_000, 4), 0.1, np.float32)
    means = [ng.mean(x), ng.mean(x, "A"), ng.dot(x, ng.rename(x, {"B": "C"})) / 50_000]
    whole, columns, product = allocate_transformer("cpu").computation(means, x)(fed)
    np.testing.assert_allclose([whole, *columns], 0.1, rtol=1e-5)
    np.testing.assert_allclose(product, 0.1, rtol=1e-4)  # adding one by one is off by 4e-3


def test_the_target_is_named_and_an_impossible_one_is_refused(target, monkeypatch):
    x = ng.placeholder([])
    assert target in allocate_transformer("cpu").computation(x + 1, x).explain()
    monkeypatch.setenv("AXGRAPH_CPU_TARGET", "abacus")
    with pytest.raises(ValueError, match=f"'abacus'.*{target}"):
        allocate_transformer("cpu")


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(ValueError, match="threads must be"):
        allocate_transformer("cpu", threads=threads)


def test_the_callers_arithmetic_keeps_its_subnormal_numbers():
    x = ng.placeholder([])
    allocate_transformer("cpu").computation(x * 2, x)(1)
    assert (np.float32(1e-38) / np.float32(100)).view(np.uint32) != 0


def test_plans_that_take_turns_share_the_memory_of_their_padding():
    x = ng.placeholder({"N": None, "H": 6, "W": 5})
    padded = ng.pad(x * 2, [0, (1, 2), (3, 0)])
    transformer = ng.transformers.allocate_transformer("cpu")
    sums = transformer.computation(ng.sum(ng.exp(padded), over="N"), x)
    other = transformer.computation(ng.softmax(x + 7, over="N"), x)
    for batch in (9, 2, 9, 4, 2):
        data = np.full((batch, 6, 5), 0.5, np.float32)
        expected = np.exp(np.pad(data * 2, [(0, 0), (1, 2), (3, 0)])).sum(0)
        np.testing.assert_allclose(sums(data), expected, rtol=1e-6)
        assert "padded" in sums.explain()
        other(data)
    room = transformer._backend._workspace.pool.words[pool.ARENA_BYTES]
    assert room < executable._HEADROOM * 1.5 * 9 * 9 * 8 * 4


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize("width", [24, 100])
def test_threads_share_a_scatter_of_rows_and_keep_the_serial_order(threads, width):
    rng = np.random.default_rng(0)
    x = ng.placeholder({"node": 15000, "F": width})
    source, target = (ng.placeholder({"edge": None}, np.int32) for _ in range(2))
    near = ng.scatter(ng.take(x, source, "node"), target, x.axes[0])
    call = allocate_transformer("cpu", threads=threads).computation(near, x, source, target)
    table, edges = (
        rng.random((15000, width), np.float32),
        rng.integers(0, 15000, (2, 40001), np.int32),
    )
    expected = np.zeros_like(table)
    np.add.at(expected, edges[1], table[edges[0]])
    np.testing.assert_array_equal(call(table, *edges), expected)
    launches = call._plans.kept[-1].executable._scheduled.launches
    assert any(
        x.routine.rows and x.tasks >= threads for x in launches if hasattr(x.routine, "rows")
    )


@pytest.mark.parametrize("terms", [700, None])
@pytest.mark.parametrize(("rows", "columns"), [(203, 1001), (517, 640)])
def test_a_transposed_factor_is_staged_while_the_other_is_fetched_ahead(
    target, rows, columns, terms
):
    x, y = ng.placeholder({"N": terms, "F": rows}), ng.placeholder({"N": terms, "G": columns})
    call = allocate_transformer("cpu", threads=2).computation(ng.dot(x, y, over="N"), x, y)
    rng = np.random.default_rng(0)
    for n in {700, terms or 333}:
        a, b = (rng.integers(-9, 9, (n, width)).astype(np.float32) for width in (rows, columns))
        np.testing.assert_array_equal(call(a, b), a.T @ b)
    assert any(x.stages and x.pace for x in microkernels_of(call))


def test_workers_are_kept_awake_while_the_padding_is_filled(monkeypatch):
    transformer, seen = allocate_transformer("cpu", threads=2), []
    words = transformer._backend._workspace.pool.words
    look = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: seen.append(words[pool.IN_CALL]) or 0)
    launch = Launch(ForeignCall(0), (ctypes.cast(look, ctypes.c_void_p).value,), 1, 0, Fence())
    monkeypatch.setattr(pipeline, "launch_fills", lambda buffers: [launch])
    x = ng.placeholder({"N": 1 << 20})
    transformer.computation(ng.tanh(x), x)(np.ones(1 << 20, np.float32))
    assert seen == [1]


def microkernels_of(call):
    launches = call._plans.kept[-1].executable._scheduled.launches
    return [x for launch in launches for x in launch.arguments if isinstance(x, Microkernel)]


@pytest.mark.parametrize(
    ("rows", "terms", "columns"), [(13, 203, 2048), (61, 515, 700), (None, 129, 1024)]
)
def test_the_first_strip_packs_the_weights_for_the_others(
    target, rows, terms, columns, monkeypatch
):
    monkeypatch.setattr(products, "_NARROWEST_PACKED_IN_PASSING", 0)  # as with AVX-512
    rng = np.random.default_rng(0)
    weights = rng.integers(-9, 9, (terms, columns)).astype(np.float32)
    x, w = ng.placeholder({"N": rows, "F": terms}), ng.placeholder({"F": terms, "G": columns})
    call = allocate_transformer("cpu", threads=2).computation(ng.relu(ng.dot(x, w)), x, w)
    for n in [rows] if rows else [17, 19, 23, 31]:
        data = rng.integers(-9, 9, (n, terms)).astype(np.float32)
        np.testing.assert_array_equal(call(data, weights), np.maximum(data @ weights, 0))
    assert any(x.packs for x in microkernels_of(call))
    assert any(x.unrolled > 1 for x in microkernels_of(call))


def jammed_nests(call):
    launches = call._plans.kept[-1].executable._scheduled.launches
    nests = (launch.routine for launch in launches if isinstance(launch.routine, Nest))
    return [nest for nest in nests if any(level.jam > 1 for level in nest.levels)]


@pytest.mark.parametrize(
    ("batch", "side", "channels", "window", "stride"),
    [(6, 16, 40, 3, 1), (None, 13, 37, 5, 1), (9, 28, 24, 3, 2), (5, None, 48, 3, 1)],
)
def test_a_depthwise_filter_and_its_gradients_are_jammed(
    target, batch, side, channels, window, stride
):
    x = ng.placeholder({"N": batch, "H": side, "W": side, "C": channels})
    w = ng.placeholder({"R": window, "S": window, "C": channels})
    y = ng.conv(x, w, {"H": "R", "W": "S"}, stride=stride, padding=window // 2, keep="C")
    results = [y, *ng.deriv(ng.sum(y * y, out_axes=()), [x, w])]
    call = allocate_transformer("cpu", threads=3).computation(results, x, w)
    rng = np.random.default_rng(0)
    shapes = (batch or 11, side or 19, side or 18, channels), (window, window, channels)
    feeds = [rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    expected = allocate_transformer("numpy").computation(results, x, w)(*feeds)
    for ours, theirs in zip(call(*feeds), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert jammed_nests(call)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_random_kernels_with_the_code_for_long_ones(monkeypatch, kind, seed):
    monkeypatch.setattr(loops, "_WORTH_JAMMING", 0)
    monkeypatch.setattr(products, "_LONG_MATMUL", 0)
    check_program(kind, 900 + seed, 2)
