"""The gpu transformer as a user meets it. `make test-gpu` also runs the shared tests on it."""

import numpy as np
import pytest
from cases import CASES
from networks import NETWORKS, train
from random_programs import RandomProgram

import axgraph as ng
from axgraph.optimizers import Adam
from axgraph.runtime.gpu import transfers
from axgraph.transformers import allocate_transformer
from axgraph.transformers.gpu import call as call_module


def launches(computation):
    return [line.strip() for line in computation.explain().split("launches:\n")[1].splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_cases_and_their_gradients(gpu, case):
    inputs, y = case.graph(np.float32)
    floats = [x for x in inputs if x.dtype.kind == "f"]
    results = [y, *ng.deriv(ng.sum(ng.sin(ng.cast(y, np.float32)), out_axes=()), floats)]
    found, expected = (
        transformer.computation(results, *inputs)(*case.values())
        for transformer in (gpu(), allocate_transformer("numpy"))
    )
    for ours, theirs in zip(found, expected, strict=True):
        scale = np.abs(theirs.astype(float)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5 * scale, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(gpu, seed, monkeypatch):
    if seed % 2:  # as for a large model, whose scratch memory is used again and again
        monkeypatch.setattr(call_module, "LARGEST_UNSHARED", 0)
    RandomProgram(seed).check(gpu())


@pytest.mark.parametrize("name", NETWORKS)
def test_training_agrees_with_numpy_and_repeats_exactly(gpu, name):
    network = NETWORKS[name]()
    transformers = gpu(rng_seed=0), gpu(rng_seed=0), allocate_transformer("numpy", rng_seed=0)
    first, second, expected = (train(network, transformer, steps=2) for transformer in transformers)
    np.testing.assert_equal(first, second)
    np.testing.assert_allclose(first[0], expected[0], 1e-5)
    for key, value in expected[1].items():
        np.testing.assert_allclose(first[1][key], value, 1e-4, 1e-5, err_msg=key)


def test_draws_have_the_bits_of_the_other_transformers(gpu):
    draw = ng.uniform(ng.placeholder({"A": 37, "B": 11}).axes)
    ours, theirs = gpu(rng_seed=5), allocate_transformer("numpy", rng_seed=5)
    calls = ours.computation(draw), theirs.computation(draw)
    for _ in range(2):
        np.testing.assert_array_equal(calls[0](), calls[1]())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_storage(gpu, dtype):
    x = ng.placeholder({"A": 500})
    stored = ng.variable(x.axes, dtype=dtype, initial_value=0.5)
    update = ng.assign(stored, ng.cast(ng.where(x > 3, 2.0, x), dtype) + stored)
    fed, values = np.random.default_rng(0).normal(0, 2, 500), []
    for transformer in (gpu(), allocate_transformer("numpy")):
        transformer.computation(update, x)(fed)
        values.append(transformer.get_value(stored))
    assert values[0].dtype.name == dtype and values[0].tobytes() == values[1].tobytes()


def test_a_bad_index_raises_and_leaves_the_state(gpu, method):
    rows, width, batch = ng.make_axes({"V": 9, "E": 6, "N": 4})
    table = ng.variable([rows, width], initial_value=np.arange(54.0).reshape(9, 6) / 54)
    weights = ng.variable([width, ng.make_axis(5, name="H")], initial_value=0.5)
    indices = ng.placeholder([batch], np.int32)
    cost = ng.sum(ng.tanh(ng.dot(ng.take(table, indices, rows), weights)), out_axes=[batch])
    transformer = gpu()
    step = transformer.computation(Adam()(cost), indices)
    step([0, 1, 2, 8])
    before = [transformer._read(slot) for _, slot in transformer._state()]
    with pytest.raises(IndexError, match="77"):
        step([0, 77, 2, 8])
    np.testing.assert_equal([transformer._read(slot) for _, slot in transformer._state()], before)
    step([0, 1, 2, 8])
    assert (transformer.get_value(table) != before[0]).any()


def test_check_nans_names_the_op(gpu):
    x = ng.placeholder({"A": 3})
    call = gpu(check_nans=True).computation(ng.log(x) + 1, x)
    with pytest.raises(FloatingPointError, match="log"):
        call([1, -1, 2])


def test_later_calls_only_replay_one_graph(gpu, monkeypatch):
    network, transformer = NETWORKS["lstm"](), gpu()
    captured, capture = [], transformer._device.capture
    monkeypatch.setattr(transformer._device, "capture", lambda f: captured.append(f) or capture(f))
    step = transformer.computation([network.cost, Adam()(network.cost)], network.x, network.labels)
    first = step(*network.feeds)[0]
    for name in ("allocate", "allocate_pinned", "launch", "copy"):
        monkeypatch.setattr(transformer._device, name, None)
    assert step(*network.feeds)[0].sum() < first.sum()
    assert len(captured) == 1


def test_a_softmax_is_one_launch_but_not_across_its_rows(gpu):
    x = ng.placeholder({"N": 200, "Y": 50})
    batch, classes = x.axes
    along = ng.softmax(x, normalization_axes=[classes])
    assert len(launches(gpu().computation(along, x))) == 1
    centred = gpu().computation(along - ng.mean(along, reduction_axes=[batch]), x)
    assert len(launches(centred)) > 2
    fed = np.random.default_rng(0).normal(size=(200, 50))
    expected = np.exp(fed) / np.exp(fed).sum(1, keepdims=True)
    np.testing.assert_allclose(centred(fed), expected - expected.mean(0), atol=1e-6)


def test_profile_times_every_launch_and_keeps_the_state(gpu):
    network, transformer = NETWORKS["mlp"](), gpu()
    step = transformer.computation(Adam()(network.cost), network.x, network.labels)
    before = [transformer._read(slot) for _, slot in transformer._state()]
    profile = step.profile(*network.feeds, repeats=2)
    assert len(profile.kernels) == len(launches(step))
    assert all(timing.seconds > 0 for timing in profile.kernels)
    assert "networks.py" in profile.table()
    np.testing.assert_equal([transformer._read(slot) for _, slot in transformer._state()], before)


@pytest.mark.parametrize("length", [30, 300, 10_001])
def test_large_feeds_and_results_go_in_pieces(gpu, length, monkeypatch):
    monkeypatch.setattr(transfers, "LARGEST_PLAIN", 100)
    monkeypatch.setattr(transfers, "LARGEST_DIRECT", 2000)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1024)
    x = ng.placeholder({"A": 3, "B": length})
    with gpu() as transformer:
        call = transformer.computation(x + 1, x)
        fed = np.arange(3 * length, dtype=np.float32).reshape(3, length)
        for value in (fed, fed[::-1], np.asfortranarray(fed)):
            np.testing.assert_array_equal(call(value), value + 1)


def test_computations_outlive_a_growing_workspace_and_closing(gpu):
    x = ng.placeholder([ng.make_axis(name="N")])
    total = ng.variable([], initial_value=0)
    transformer = gpu()
    add = transformer.computation(ng.assign(total, total + ng.sum(x, out_axes=())), x)
    for length in (3, 5000, 3):
        add(np.ones(length, np.float32))
    transformer.close()
    add(np.ones(3, np.float32))
    assert transformer.get_value(total) == 5009


class OnDevice:
    """A copy of `base` in the device's memory, seen as the NumPy view `view` sees the original."""

    def __init__(self, transformer, base, view):
        with transformer._device:
            self.memory = transformer._device.allocate(base.nbytes)
            transformer._device.upload(self.memory.address, base)
        address = self.memory.address + view.ctypes.data - base.ctypes.data
        self.__cuda_array_interface__ = {**view.__array_interface__, "data": (address, False)}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
def test_device_arrays_stay_on_the_device(gpu, dtype, monkeypatch):
    x, y = ng.placeholder({"A": 4, "B": 4}), ng.placeholder({"B": 4})
    transformer = gpu()
    call = transformer.computation(x * y, x, y)
    base, factors = np.arange(32).reshape(8, 4).astype(dtype), np.arange(1, 5)
    monkeypatch.setattr(transformer._device, "download", None)
    for view in (base[4:], base[:4].T, base[::-2]):
        found = call(OnDevice(transformer, base, view), factors)
        np.testing.assert_array_equal(found, view * factors)
    np.testing.assert_array_equal(call(base[:4], factors), base[:4] * factors)


def test_device_arrays_are_checked_like_others(gpu):
    x, transformer = ng.placeholder({"A": 3}, np.int8), gpu()
    call = transformer.computation(x + 1, x)
    base = np.array([1.0, 2.0, 3.0, 0.5])
    assert call(OnDevice(transformer, base, base[2::-1])).tolist() == [4, 3, 2]
    assert call(OnDevice(transformer, base, base[1, ...])).tolist() == [3, 3, 3]
    with pytest.raises(ValueError, match=r"cannot hold 0\.5"):
        call(OnDevice(transformer, base, base[1:]))
    with pytest.raises(ValueError, match="does not fit the axes"):
        call(OnDevice(transformer, base, base))
    elsewhere = OnDevice(transformer, base, base[:3])
    elsewhere.__cuda_array_interface__["data"] = (base.ctypes.data, False)
    with pytest.raises(ValueError, match=r"device array .* cannot be read"):
        call(elsewhere)
