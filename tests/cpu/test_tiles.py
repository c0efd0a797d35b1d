"""Running kernels a tile of the batch at a time changes no result."""

import os

import numpy as np
import pytest
from networks import NETWORKS, train
from plans import compiled, on_cpu
from random_ir import KINDS, Maker, assert_close, interpret
from random_programs import RandomProgram

import axgraph as ng
from axgraph.transformers import allocate_transformer

SEEDS = range(int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", 0)) // 20 or 3)
IN_TILES = "a tile at a time"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_random_kernels_in_tiles(eagerly, kind, seed):
    program, feeds = getattr(Maker(500 + seed), kind)()
    assert_close(compiled(on_cpu(2 + seed % 2), program).run(feeds), interpret(program, feeds))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_in_tiles(eagerly, seed):
    RandomProgram(900 + seed).check(allocate_transformer("cpu", threads=2))


@pytest.mark.parametrize(("network", "threads"), list(zip(NETWORKS, (2, 3, 7, 64), strict=True)))
def test_networks_train_in_uneven_tiles(eagerly, network, threads):
    model = NETWORKS[network](batch=11)
    found, expected = (
        train(model, allocate_transformer(name, rng_seed=1, **options), steps=3)
        for name, options in (("cpu", {"threads": threads}), ("numpy", {}))
    )
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)


def hidden_layer(batch):
    x, labels = ng.placeholder({"N": batch, "F": 8}), ng.placeholder({"N": batch}, np.int32)
    start = np.random.default_rng(0).normal(size=(8, 256))
    w = ng.variable({"F": 8, "H": 256}, initial_value=start)
    cost = -ng.sum(ng.take(ng.log_softmax(ng.dot(x, w)), labels, "H"), out_axes=())
    return [cost, ng.assign(w, w - 1e-3 * ng.deriv(cost, w))], w, x, labels


def test_what_only_a_band_uses_does_not_grow_with_the_batch():
    def arena_bytes(batch):
        x, w = ng.placeholder({"N": batch, "F": 8}), ng.variable({"F": 8, "H": 1024})
        call = allocate_transformer("cpu", threads=2).computation(ng.logsumexp(ng.dot(x, w)), x)
        assert IN_TILES in call.explain()
        return call._latest().executable._scheduled.arena_bytes

    assert arena_bytes(100_000) < 100_000 * 1024 * 4 / 100


def test_a_bad_index_in_one_tile_leaves_the_state_alone():
    step, w, x, labels = hidden_layer(2000)
    transformer = allocate_transformer("cpu", threads=2)
    call, before = transformer.computation(step, x, labels), transformer.get_value(w)
    assert IN_TILES in call.explain()
    with pytest.raises(IndexError, match="256"):
        call(1, np.arange(2000) // 1999 * 256)
    np.testing.assert_array_equal(transformer.get_value(w), before)


def test_tiles_repeat_bit_for_bit_and_are_profiled():
    step, w, x, labels = hidden_layer(2001)
    feeds = np.random.default_rng(1).normal(size=(2001, 8)), np.arange(2001) % 256

    def trained(name, **options):
        transformer = allocate_transformer(name, **options)
        call = transformer.computation(step, x, labels)
        for _ in range(5):
            call(*feeds)
        return transformer.get_value(w), call

    (first, call), (second, _) = trained("cpu", threads=3), trained("cpu", threads=3)
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, trained("numpy")[0], atol=1e-5)
    assert "product over 8" in str(call.profile(*feeds))
