"""Memory and estimated time grow with a model's tensors and arithmetic, on any machine."""

import importlib
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from plans import with_cache

import axgraph as ng
from axgraph import nn
from axgraph.transformers import allocate_transformer

MACHINES = [
    with_cache(512 << 10, "avx2"),
    with_cache(2 << 20, "avx512"),
    with_cache(1 << 20, "neon"),
]


def planned_for(call, machine, threads=2):
    call.transformer._target = replace(
        call.transformer._target, machine=machine.machine, threads=threads
    )
    return call


def cycles(call, *values):
    call.scratch_bytes(*values)
    return sum(estimate.time for estimate in call._latest().executable.estimates())


def attention_step(tokens, width, batch=1, depth=1, machine=MACHINES[0], **options):
    h = x = ng.placeholder({"N": batch, "REC": tokens, "F": width})
    layers = [nn.Attention(width // 64, causal=True, init=0.0, **options) for _ in range(depth)]
    for layer in layers:
        h = h + layer(h)
    loss = ng.mean(ng.square(h), out_axes=())
    gradients = ng.deriv(loss, [x, *(w for layer in layers for w in layer.variables.values())])
    return planned_for(allocate_transformer("cpu").computation([loss, *gradients], x), machine)


@pytest.mark.parametrize(
    ("tokens", "width", "batch", "depth", "machine"),
    [
        (2047, 512, 1, 1, 0),
        (2048, 512, 1, 1, 1),
        (8192, 768, 1, 1, 2),
        (20_000, 256, 1, 1, 0),
        (2048, 128, 2, 2, 0),
        (1024, 64, 16, 3, 1),
        (4096, 2048, 3, 1, 2),
    ],
)
def test_attention_takes_memory_in_proportion_to_its_tokens(tokens, width, batch, depth, machine):
    step = attention_step(tokens, width, batch, depth, MACHINES[machine])
    # A layer keeps about ten tensors for its gradient, and a block of scores counts for two.
    assert step.scratch_bytes() < (16 + 12 * depth) * 4 * batch * tokens * width
    assert not {"tiling", "masking"} & {remark.kind for remark in step.remarks()}


@pytest.mark.parametrize("tokens", [1500, 5000, 20_000])
def test_so_it_does_at_fed_lengths(tokens):
    feed = np.broadcast_to(0, (1, tokens, 256))
    assert attention_step(None, 256).scratch_bytes(feed) < 30 * 4 * feed.size


@pytest.mark.parametrize("tokens", [3000, None])
def test_so_it_does_when_the_loss_is_a_plain_sum(tokens):
    q = ng.placeholder({"T": tokens, "K": 64})
    k = ng.rename(q, {"T": "S"})
    y = ng.dot(ng.softmax(ng.dot(q, k, over="K"), "S"), k, over="S")
    step = allocate_transformer("cpu").computation(ng.deriv(ng.sum(y, y.axes), q), q)
    assert step.scratch_bytes(np.zeros((3000, 64))) < 16 * 4 * 3000 * 64


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_window_takes_time_in_proportion_to_the_length(is_fed):
    lengths, times = (1250, 5000, 20_000), []
    for tokens in lengths:
        step = attention_step(None if is_fed else tokens, 128, window=64)
        times.append(cycles(step, np.broadcast_to(0, (1, tokens, 128))) / tokens)
    assert max(times) < 1.6 * min(times)
    assert max(times) * 20_000 < cycles(attention_step(20_000, 128)) / 10


@pytest.mark.parametrize("machine", MACHINES, ids=lambda x: x.machine.name)
@pytest.mark.parametrize(("tokens", "width", "words"), [(4096, 128, 32_000), (20_000, 768, 50_000)])
def test_the_logits_of_a_large_vocabulary_are_not_stored(tokens, width, words, machine):
    x, labels = ng.placeholder({"N": tokens, "F": width}), ng.placeholder({"N": tokens}, np.int32)
    hidden, head = ng.variable({"F": width, "G": width}), ng.variable({"G": width, "V": words})
    logits = ng.dot(ng.tanh(ng.dot(x, hidden)), head)
    loss = ng.mean(ng.cross_entropy(logits, labels, "V"), out_axes=())
    step = allocate_transformer("cpu").computation(
        [loss, *ng.deriv(loss, [hidden, head])], x, labels
    )
    assert planned_for(step, machine).scratch_bytes() < 8 * 4 * (tokens + words) * width


def merged(x):
    return ng.merge_axes(x, ["N", "REC"], "N")


LOSSES = {
    "plain": lambda z, t: ng.cross_entropy(z, t, "V"),
    "classes last": lambda z, t: ng.cross_entropy(ng.axes_with_order(z, t.axes | z.axes), t, "V"),
    "looked up": lambda z, t: -ng.take(ng.log_softmax(z, "V"), t, "V"),
    "merged": lambda z, t: ng.cross_entropy(merged(z), merged(t), "V"),
    "merged and looked up": lambda z, t: -ng.take(ng.log_softmax(merged(z), "V"), merged(t), "V"),
    "shifted": lambda z, t: ng.cross_entropy(
        z[{"REC": slice(-1)}], t[{"REC": slice(1, None)}], "V"
    ),
    "shifted and merged": lambda z, t: ng.cross_entropy(
        merged(z[{"REC": slice(-1)}]), merged(t[{"REC": slice(1, None)}]), "V"
    ),
}


@pytest.mark.parametrize("spelling", LOSSES)
@pytest.mark.parametrize(("tokens", "is_fed"), [(256, False), (301, True)])
def test_logits_are_not_stored_in_any_spelling(spelling, tokens, is_fed):
    axes = {"N": 4, "REC": None if is_fed else tokens}
    x = ng.placeholder(axes | {"F": 8})
    labels, head = ng.placeholder(x.axes[:2], np.int32), nn.Affine(axes={"V": 9000})
    loss = ng.sum(LOSSES[spelling](head(x), labels), out_axes=())
    step = allocate_transformer("cpu").computation([loss, ng.deriv(loss, x)], x, labels)
    rng = np.random.default_rng(0)
    fed = rng.normal(size=(4, tokens, 8)), rng.integers(0, 9000, (4, tokens))
    assert step.scratch_bytes(*fed) < 4 * (4 * tokens * 9000) / 2

    w, b = map(step.transformer.get_value, head.variables.values())
    rows, wanted = (fed[0][:, :-1], fed[1][:, 1:]) if "shifted" in spelling else fed
    chances = scipy.special.softmax(rows @ w.T + b, axis=-1)
    total, gradient = step(*fed)
    assert total == pytest.approx(
        -np.log(np.take_along_axis(chances, wanted[..., None], -1)).sum(), 1e-5
    )
    np.testing.assert_allclose(gradient[:, : rows.shape[1]], chances @ w - w[wanted], atol=1e-5)
    assert not gradient[:, rows.shape[1] :].any()


@pytest.mark.parametrize("name", ["numpy", "cpu", "gpu"])
def test_scratch_is_told_even_if_it_cannot_be_had(name):
    x = ng.placeholder({"I": None})
    square = ng.multiply(*ng.outer(x, ng.rename(x, {"I": "J"})))
    transformer = allocate_transformer(name, **{"simulate": True} if name == "gpu" else {})
    call = transformer.computation(ng.max(ng.cumsum(square, "I"), out_axes=()), x)
    assert call.scratch_bytes(np.broadcast_to(0.0, 10**6)) >= 4 * 10**12
    with pytest.raises(MemoryError):
        call(np.zeros(10**6, np.float32))


def test_five_fed_axes_need_few_plans():
    axes = [ng.make_axis(name=name) for name in "ABCDE"]
    lines = [ng.placeholder([axis]) for axis in axes]
    call = allocate_transformer("cpu").computation(sum(ng.sum(x, x.axes) for x in lines), *lines)
    lengths = np.exp(np.random.default_rng(0).uniform(0, math.log(1024), (160, 5))).astype(int)
    for _ in range(2):
        for own in lengths:
            assert call(*map(np.ones, own)) == own.sum()
        assert call.plan_count == len({tuple(own == 1) for own in lengths}) <= 32


@pytest.mark.parametrize(("asks", "plans"), [(False, 1), (True, 4)])
def test_a_pass_of_the_users_shares_plans_unless_it_asks_for_numbers(asks, plans):
    def mine(program):
        assert not asks or int(program.inputs[0].shape[0]) in range(20, 24)
        return program

    x = ng.placeholder({"T": None})
    call = allocate_transformer("cpu", passes=[mine]).computation(ng.sum(x, "T"), x)
    assert [call(np.ones(n)) for n in range(20, 24)] == [20, 21, 22, 23]
    assert call.plan_count == plans


# The axis that each benchmark's arithmetic and tensors grow with, in proportion.
GROWING = {
    "blocks": dict.fromkeys(
        ["mlp", "wide", "chain", "lenet", "resblock", "lstm", "attention"], "n"
    ),
    "models": dict.fromkeys(["resnet", "mobilenet", "unet", "gpt", "gpt_long", "pinn", "ode"], "n")
    | {"recommender": "n", "graph": "edges"},
}


@pytest.mark.parametrize(
    ("number", "suite", "name"),
    [(k, suite, name) for suite, names in GROWING.items() for k, name in enumerate(names)],
)
@pytest.mark.slow
def test_the_benchmarks_at_other_sizes(monkeypatch, number, suite, name):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("AXGRAPH_VERIFY", "0")  # other tests verify such plans, and these are many
    workloads, module = (
        importlib.import_module(f"{suite}.{x}") for x in ("workloads", "with_axgraph")
    )
    key, costs = GROWING[suite][name], []
    weights, _ = workloads.make(name, workloads.SIZES[name])
    for factor in (0.25, 2, 16):
        sizes = workloads.SIZES[name] | {key: max(int(workloads.SIZES[name][key] * factor), 1)}
        step, _ = module.build(name, sizes, weights, workloads.RATES[name], "")
        (call,) = (cell.cell_contents for cell in step.__closure__)
        # The plan's own growth is meant, so tensors cost no more for outgrowing a cache.
        free = dict.fromkeys(["cache_bytes_a_cycle", "memory_bytes_a_cycle"], 10**9)
        target = MACHINES[number % 3]
        planned_for(call, replace(target, machine=target.machine._replace(**free)))
        costs.append((sizes[key], call.scratch_bytes(), cycles(call)))
    for (small, *before), (large, *after) in pairwise(costs):
        assert after[0] <= 1.5 * large / small * before[0] + (1 << 20)  # the arena has holes
        assert after[1] <= 1.25 * large / small * before[1]
