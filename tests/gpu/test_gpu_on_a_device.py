"""What no simulation can show."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_programs import product
from networks import NETWORKS, train
from plans import compiled
from random_ir import Maker, assert_close, interpret

import axgraph as ng
from axgraph.transformers import allocate_transformer, gpu_count

pytestmark = pytest.mark.skipif(not gpu_count(), reason="needs a GPU")


def test_tf32_is_off_unless_asked_for():
    program, feeds = product(1, 1024, 512, 1024)
    exact = feeds[0][0].astype(float) @ feeds[1][0].T.astype(float)
    plain, rounded = (
        np.abs(
            compiled(allocate_transformer("gpu", tf32=tf32)._backend, program).run(feeds)[0] - exact
        )
        for tf32 in (False, True)
    )
    assert plain.max() < 5e-4 < rounded.max() < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_large_random_products(seed):
    program, feeds = Maker(seed).product()
    executable = compiled(allocate_transformer("gpu")._backend, program)
    assert_close(executable.run(feeds), interpret(program, feeds))


def test_more_elements_than_32_bits_can_count():
    x, y = ng.placeholder({"A": 70_000}, np.int8), ng.placeholder({"B": 70_000}, np.int8)
    table = x * y
    call = allocate_transformer("gpu").computation(
        ng.slice_along_axis(table, x.axes[0], 69_999), x, y
    )
    total = allocate_transformer("gpu").computation(
        ng.sum(ng.cast(table, np.int64), out_axes=()), x, y
    )
    fed = (np.arange(70_000) % 7).astype(np.int8)
    np.testing.assert_array_equal(call(fed, fed), fed * fed[-1])
    assert total(fed, fed) == int(fed.sum(dtype=np.int64)) ** 2


def test_tensors_that_pytorch_is_still_computing():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch built for CUDA")
    x = ng.placeholder({"A": 2048, "B": 2048})
    call = allocate_transformer("gpu").computation(ng.sum(x, out_axes=[x.axes[0]]), x)
    ones = torch.ones(2048, 2048, device="cuda")
    for k in range(1, 4):
        late = torch.linalg.matrix_power(ones / 2048, 64) * (2048 * k)
        assert (call(late.T) == 2048 * k).all()
    assert (call(ones.bfloat16()) == 2048).all()


def test_threads_train_side_by_side():
    network = NETWORKS["conv_net"]()

    def losses(_):
        gc.collect()  # frees earlier transformers' memory while other threads capture
        return train(network, allocate_transformer("gpu", rng_seed=0))[0]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(losses, range(12))
    np.testing.assert_equal(others, [first] * 11)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_run():
    x = ng.placeholder({"A": 2})
    call = allocate_transformer("gpu").computation(x + 1, x)
    call([1, 2])

    def child():
        with pytest.raises(RuntimeError, match="forked process"):
            call([1, 2])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0 and call([3, 4]).tolist() == [4, 5]


def test_a_failed_allocation_leaves_the_device_usable():
    transformer, x = allocate_transformer("gpu"), ng.placeholder({"A": 2})
    with pytest.raises(MemoryError, match="are free"), transformer._device:
        transformer._device.allocate(1 << 42)
    assert transformer.computation(x + 1, x)([1, 2]).tolist() == [2, 3]
