"""Run on every rank of a job: what data-parallel ranks hold, send, and agree on."""

import re

import numpy as np
import pytest
from on_ranks import RANK, RANKS, assert_ranks_agree, collectives

import axgraph as ng
from axgraph import nn, optimizers, training
from axgraph.transformers import allocate_transformer


class Network:
    """Its large weights have 200 × 181 elements. Equal ones start alike."""

    def __init__(self, optimizer, transformer, batch=7, layers=2):
        np.random.seed(0)
        self.x = ng.placeholder({"N": batch, "F": 200})
        hidden = [
            nn.Affine(nout=(181, 200)[k % 2], activation=ng.tanh, batch_norm=k == 1)
            for k in range(layers)
        ]
        self.model = nn.Sequential([*hidden, nn.Affine(nout=3)])
        cost = ng.squared_L2(self.model(self.x) - 1)
        self.update, self.transformer = optimizer(cost), transformer
        self.step = transformer.computation([ng.mean(cost, over="N"), self.update], self.x)

    def train(self, *sizes):
        rng = np.random.default_rng(0)
        return [self.step(rng.normal(size=(n, 200)))[0] for n in sizes]

    def state(self):
        stored = [op for op in ng.Op.ordered_ops(self.update) if op.is_persistent]
        return list(map(self.transformer.get_value, stored))


def hetr(**options):
    return allocate_transformer("hetr", **{"threads": 1} | options)


def test_unlike_processors_end_with_the_same_bits(monkeypatch):
    if RANK:
        monkeypatch.setenv("AXGRAPH_CPU_TARGET", "generic")
    network = Network(optimizers.Adam(0.01, clip_norm=0.1), hetr(threads=1 + RANK))
    norms = [ng.sum(ng.exp(w), out_axes=()) for w in network.model.variables.values()]
    assert_ranks_agree(network.train(7, 7, 7))
    assert_ranks_agree([network.state(), network.transformer.computation(norms)()])


def assert_alike(ours, theirs, *sizes):
    np.testing.assert_allclose(ours.train(*sizes), theirs.train(*sizes), 1e-4)
    for a, b in zip(ours.state(), theirs.state(), strict=True):
        np.testing.assert_allclose(a, b, 2e-3, 2e-4)


RULES = {  # each with its tensors of state for a weight
    "momentum": (lambda: optimizers.GradientDescentMomentum(0.01, 0.9, wdecay=0.1), 1),
    "AdamW": (lambda: optimizers.AdamW(1e-3, epsilon=1e-3, clip_norm=1), 2),
    "accumulating": (lambda: optimizers.RMSProp(learning_rate=1e-4, epsilon=1e-2, accumulate=2), 2),
}


@pytest.mark.parametrize("name", list(RULES)[: 1 if RANKS == 3 else None])
def test_each_rank_keeps_and_updates_its_shard_of_the_state(name):
    make, tensors = RULES[name]
    ours, theirs = Network(make(), hetr()), Network(make(), allocate_transformer("numpy"))
    shards = re.findall(r"holds \[(\d+), (\d+)\]", ours.step.explain())
    assert len(shards) == 2 * tensors
    assert all(int(a) * int(b) < 1.02 * 200 * 181 / RANKS for a, b in shards)
    large = [kind for _, kind, size in collectives(ours.step) if size >= 4 * 200 * 181]
    assert sorted(large) == ["allgather"] * 2 + ["reduce-scatter"] * 2
    assert_alike(ours, theirs, 7, 7, 7, 7)
    assert_ranks_agree(ours.state())


def test_a_checkpoint_holds_divided_state_whole(tmp_path):
    make, _ = RULES["momentum"]
    ours, theirs = Network(make(), hetr()), Network(make(), allocate_transformer("numpy"))
    path = ours.transformer.on_first_rank(lambda: tmp_path / "run")
    ours.train(7, 7)
    training.save_checkpoint(ours.transformer, path)
    training.load_checkpoint(theirs.transformer, path)
    resumed = Network(make(), hetr())
    training.load_checkpoint(resumed.transformer, path)
    assert_alike(resumed, theirs, 7, 7)


@pytest.mark.parametrize("momentum", [0, 0.9][: 4 - RANKS])
@pytest.mark.parametrize("layers", [12, 30])
def test_gradients_travel_while_the_backward_pass_goes_on(momentum, layers):
    network = Network(optimizers.GradientDescentMomentum(0.01, momentum), hetr(), 64, layers)
    lines = network.step.explain().splitlines()
    large = r"(allreduce.*|reduce-scatter) of \d{6}"
    first = next(k for k, line in enumerate(lines) if re.match(large, line))
    assert "travels while" in "".join(lines[first : first + 3])
    assert sum("product" in line for line in lines[first:]) >= layers // 2


def test_one_plan_serves_a_class_of_batch_sizes():
    make, _ = RULES["momentum"]
    ours, theirs = (Network(make(), x, None) for x in (hetr(), allocate_transformer("numpy")))
    assert_alike(ours, theirs, *range(17, 65, 5))
    assert ours.step.plan_count == 1
    assert_alike(ours, theirs, 2, 3, 4)


@pytest.mark.parametrize("parallel", ["N", "REC", "F"][: 1 if RANKS == 3 else None])
def test_fed_lengths_along_and_beside_the_split_axis(parallel):
    np.random.seed(0)
    x = ng.placeholder({"N": None, "REC": None, "F": 4})
    y = ng.cumsum(nn.Attention(2, causal=True)(x), "REC") + ng.arange(x.axes[0])
    results = [y, y > 0, ng.deriv(ng.sum(ng.sin(y), out_axes=()), x)]
    ours = hetr(parallel=parallel).computation(results, x)
    theirs = allocate_transformer("numpy").computation(results, x)
    for n, t in [(5, 16), (16, 5), (7, 7), (8, 13), (11, 6)]:
        value = np.random.default_rng(n).normal(size=(n, t, 4))
        for a, b in zip(ours(value), theirs(value), strict=True):
            np.testing.assert_allclose(a, b, 1e-3, 1e-4)
    assert ours.plan_count == 1


def test_sums_that_threads_share_travel_too():
    """The parts of such a sum are moved apart, which the verifier must be able to follow."""
    make, _ = RULES["AdamW"]
    ours = Network(make(), hetr(threads=2, check_nans=True, verify=True))
    assert_alike(ours, Network(make(), allocate_transformer("numpy")), 7, 7)
