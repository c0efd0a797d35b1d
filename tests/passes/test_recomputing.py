"""Cheap values are computed again where they are used, instead of being stored."""

import os

import numpy as np
import pytest
from networks import conv_net, train
from random_programs import RandomProgram

import axgraph as ng
from axgraph.target import Target
from axgraph.transformers import allocate_transformer


def large_tensors_written(first_step):
    x = ng.placeholder({"N": 512, "F": 512})
    made = first_step(x)
    results = ng.sum(ng.sin(made - ng.mean(made, out_axes=())), out_axes=())
    call = allocate_transformer("cpu").computation(results, x)
    fed = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32)
    expected = allocate_transformer("numpy").computation(results, x)(fed)
    np.testing.assert_allclose(call(fed), expected, atol=0.05)  # of 262,144 terms near 1
    written = [line for line in call.explain().splitlines() if "writes" in line]
    return sum(line.count("[512, 512]") for line in written)


def test_a_cheap_value_is_not_stored_but_a_costly_one_is():
    assert large_tensors_written(lambda x: 2 * x + 1) == 0
    assert large_tensors_written(lambda x: ng.tanh(ng.exp(x))) == 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", 0)) // 10 or 4))
def test_random_programs_keep_their_values(monkeypatch, seed):
    monkeypatch.setattr(Target, "within_cache", 0)
    RandomProgram(700 + seed, 30).check(allocate_transformer("cpu"))


def test_a_network_trains_alike(monkeypatch):
    monkeypatch.setattr(Target, "within_cache", 0)
    model = conv_net()
    found, expected = (train(model, allocate_transformer(x, rng_seed=0)) for x in ("cpu", "numpy"))
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
