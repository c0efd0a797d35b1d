"""Run on every rank of a job: what data-parallel ranks hold, send, and agree on."""

import numpy as np
from on_ranks import RANK, assert_ranks_agree

import axgraph as ng
from axgraph import nn, optimizers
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
