"""Large products are computed in blocks of rows, hidden columns are skipped, and values hold."""

import math
from dataclasses import replace

import numpy as np
import pytest
from plans import GPU, on_cpu, outcome, outcome_of_program, plan_of, program_of, with_cache

import axgraph as ng
from axgraph import nn
from axgraph.ir.instances import as_typical
from axgraph.plan.steps import Kernel, Loop, buffers_of
from axgraph.target import Target
from axgraph.target.machine import Accelerator
from axgraph.transformers import allocate_transformer

SMALL, WHOLE = with_cache(1 << 12, guards=True), with_cache(1 << 40)


def with_a_small_cache(transformer):
    small = transformer._target.machine._replace(cache_bytes=1 << 12)
    transformer._target = replace(transformer._target, machine=small)


def arrays(*ops):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(op.axes.lengths).astype(op.dtype) for op in ops]


def terms(steps):
    return sum(
        step.count * terms(step.steps) if isinstance(step, Loop) else math.prod(step.space)
        for step in steps
        if isinstance(step, Loop) or (isinstance(step, Kernel) and step.matmul)
    )


def largest(plan):
    return max(x.nbytes for x in buffers_of(plan.steps) if x.kind not in ("input", "constant"))


def compiled_with(target, program):
    backend = on_cpu(2)
    cache = backend.target.machine._replace(cache_bytes=target.machine.cache_bytes)
    return backend.compile(program, replace(backend.target, machine=cache))


def checked_plan(program, feeds, target=SMALL, is_compiled=False):
    plan, expected = plan_of(program, target), outcome_of_program(program, feeds)
    found = compiled_with(target, program).run(feeds) if is_compiled else outcome(plan, {}, feeds)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    return plan


LOWEST = float(np.finfo(np.float32).min)
MASKS = {  # with the share of the products' work that may remain
    "none": (lambda x, t, s: x, 1.17),
    "causal": (lambda x, t, s: ng.where(s <= t, x, -np.inf), 0.8),
    "future": (lambda x, t, s: ng.where(s > t, -np.inf, x * 0.5), 0.8),
    "window": (lambda x, t, s: ng.where(abs(s - t) < 20, x, -np.inf), 0.6),
    "added": (lambda x, t, s: x + ng.where(s >= t, 0.0, -np.inf), 0.95),
    "ahead": (lambda x, t, s: ng.where((s >= t - 3) & (s < t + 40), x, -np.inf), 0.6),
    "-1e9": (lambda x, t, s: ng.where(s <= t, x, -1e9), 0.8),
    "lowest": (lambda x, t, s: ng.where(s > t, LOWEST, x) * 0.5, 0.8),
    "added -1e9": (lambda x, t, s: x / 2 + ng.where(s <= t, 0.0, -1e9), 0.8),
    "product": (lambda x, t, s: x + (1 - ng.cast(s <= t, np.float32)) * LOWEST, 0.8),
    "subtracted": (lambda x, t, s: x - 1e9 * ng.cast(s > t, np.float32), 0.8),
    "finite": (lambda x, t, s: ng.where(s <= t, x, -3.0), 1.17),
    "alibi": (lambda x, t, s: x - 0.1 * ng.cast(abs(s - t), np.float32), 1.17),
    "empty rows": (lambda x, t, s: ng.where(s < t - 200, x, -np.inf), 0.4),
}


def attention(mask, rows, columns=300, order="A T K"):
    lengths = {"A": 2, "T": rows, "K": 8}
    q = ng.placeholder({name: lengths[name] for name in order.split()})
    k, v = (ng.placeholder({"S": columns, "A": 2, "K": 8}) for _ in range(2))
    t, s = ng.outer(ng.arange(q.axes[order.split().index("T")]), ng.arange(k.axes[0]))
    y = ng.dot(ng.softmax(mask(ng.dot(q, k, over="K"), t, s), "S"), v, over="S")
    loss = ng.sum(
        ng.sin(ng.dot(y, ng.constant(np.eye(8) + 0.1, {"K": 8, "G": 8}, "f4"))), out_axes=()
    )
    return [y, *ng.deriv(loss, [q, k, v])], (q, k, v)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize(("rows", "order"), [(321, "A T K"), (300, "K T A")])
@pytest.mark.slow
def test_attention_with_any_mask(name, rows, order):
    mask, share = MASKS[name]
    results, inputs = attention(mask, rows, order=order)
    program = program_of(results, *inputs)
    plan = checked_plan(program, arrays(*inputs), is_compiled=name == "causal")
    whole = plan_of(program, WHOLE)
    assert 3 * largest(plan) < largest(whole)
    assert terms(plan.steps) <= share * terms(whole.steps)


def merged_around_the_softmax(q, k, v, mask):
    scores = mask(ng.dot(q, k, over="K"))
    flat = ng.reshape(ng.axes_with_order(scores, list("NATS")), {"NA": 6, "T": 320, "S": 320})
    weights = ng.reshape(ng.softmax(flat, "S"), {"N": 3, "A": 2, "T": 320, "S": 320})
    return ng.dot(weights, v, over="S")


def split_around_the_mask(q, k, v, mask):
    q = ng.reshape(q, {"NA": 6, "T": 320, "K": 8})
    k, v = (ng.reshape(x, {"NA": 6, "S": 320, "K": 8}) for x in (k, v))
    flat = ng.axes_with_order(ng.dot(q, k, over="K"), ["NA", "T", "S"])
    masked = mask(ng.reshape(flat, {"N": 3, "A": 2, "T": 320, "S": 320}))
    flat = ng.reshape(ng.axes_with_order(masked, list("NATS")), flat.axes)
    return ng.dot(ng.softmax(flat, "S"), v, over="S")


def as_one_matrix(q, k, v, mask):
    scores = ng.axes_with_order(mask(ng.dot(q, k, over="K")), list("NATS"))
    weights = ng.softmax(ng.reshape(scores, {"rows": 1920, "S": 320}), "S")
    return ng.dot(ng.reshape(weights, scores.axes), v, over="S")


def plainly(q, k, v, mask):
    return ng.dot(ng.softmax(mask(ng.dot(q, k, over="K")), "S"), v, over="S")


@pytest.mark.parametrize(
    "spelling", [merged_around_the_softmax, split_around_the_mask, as_one_matrix]
)
def test_reshaped_scores_get_the_same_plan(spelling):
    q, k, v = (ng.placeholder({"N": 3, "A": 2, x: 320, "K": 8}) for x in "TSS")
    t, s = ng.outer(ng.arange(q.axes[2]), ng.arange(k.axes[2]))
    plans = []
    for attend in (plainly, spelling):
        y = attend(q, k, v, lambda x: ng.where(s <= t, x, -np.inf))
        gradients = ng.deriv(ng.sum(ng.sin(y), out_axes=()), [q, k, v])
        plans.append(checked_plan(program_of([y, *gradients], q, k, v), arrays(q, k, v)))
    assert terms(plans[0].steps) == terms(plans[1].steps)
    assert largest(plans[0]) == largest(plans[1]) < 6 * 320 * 320


def test_a_known_mask_hides_tiles_beside_a_fed_one():
    real = ng.placeholder({"S": 320})
    results, inputs = attention(
        lambda x, t, s: ng.where((s <= t) & (real > -1), x, -np.inf), 320, 320
    )
    program = program_of(results, *inputs, real)
    plan = checked_plan(program, arrays(*inputs, real))
    assert terms(plan.steps) < 0.8 * terms(plan_of(program, WHOLE).steps)


FED_MASKS = MASKS | {
    "both": (lambda x, t, s: ng.where((s <= t + 5) & ~(t - s > 30), x, -np.inf), 0.6),
    "either": (lambda x, t, s: ng.where((abs(s - t) < 9) | (s < 3), x, -np.inf), 1.17),
    "steep": (lambda x, t, s: ng.where(s <= t + t, x, -np.inf), 1.17),
}


@pytest.mark.parametrize("name", ["causal", "added", "empty rows", "both", "either", "steep"])
def test_masks_at_fed_lengths(name):
    mask, share = FED_MASKS[name]
    results, inputs = attention(mask, None, None)
    ours, theirs = (allocate_transformer(kind) for kind in ("cpu", "numpy"))
    with_a_small_cache(ours)
    ours, theirs = (each.computation(results, *inputs) for each in (ours, theirs))
    rng = np.random.default_rng(0)
    for rows, columns in [(257, 600), (611, 258), (331, 331)]:
        shapes = (2, rows, 8), (columns, 2, 8), (columns, 2, 8)
        feeds = [rng.standard_normal(shape, np.float32) for shape in shapes]
        for found, expected in zip(ours(*feeds), theirs(*feeds), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert ours.plan_count == 1
    steps = as_typical(ours._latest().executable._plan).steps
    unmasked = 6 * 2 * 512 * 512 * 8  # the terms of six products, at the typical lengths
    assert terms(steps) <= (share + 0.05) * unmasked


def test_a_mask_that_is_an_array_hides_tiles_too():
    seen = ng.constant(np.tri(320, dtype=bool), {"T": 320, "S": 320})
    results, inputs = attention(lambda x, t, s: ng.where(seen, x, -np.inf), 320, 320)
    program = program_of(results, *inputs)
    plan = checked_plan(program, arrays(*inputs))
    assert terms(plan.steps) < 0.8 * terms(plan_of(program, WHOLE).steps)


@pytest.mark.parametrize("axes", [{"S": 300}, {"T": 320, "S": 300}, {"A": 2, "T": 320, "S": 300}])
def test_a_fed_bias_and_its_gradient(axes):
    bias = ng.placeholder(axes)
    results, inputs = attention(lambda x, t, s: ng.where(s <= t, x + bias, -np.inf), 320)
    results.append(ng.deriv(ng.sum(ng.square(results[0]), out_axes=()), bias))
    checked_plan(program_of(results, *inputs, bias), arrays(*inputs, bias))


def test_probabilities_that_are_asked_for_are_stored():
    q, k = ng.placeholder({"T": 320, "K": 8}), ng.placeholder({"S": 300, "K": 8})
    plan = checked_plan(program_of([ng.softmax(ng.dot(q, k), "S")], q, k), arrays(q, k))
    assert not any(isinstance(step, Loop) for step in plan.steps)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ng.softmax(ng.softmax(x, "S"), "T"),
        lambda x: x / ng.sum(x * x, "S") / ng.sum(x * x, "T"),
        lambda x: ng.tanh(x + ng.rename(x, {"S": "T", "T": "S"})),
        lambda x: ng.exp(x - ng.max(x, out_axes=())),
        lambda x: ng.relu(x) / ng.rename(ng.sum(ng.exp(x / 9), "S"), {"T": "S"}),
    ],
)
def test_rows_that_meet(function):
    x = ng.placeholder({"T": 260, "K": 4})
    keys = ng.rename(x, {"T": "S"})
    loss = ng.mean(ng.sin(ng.dot(function(ng.dot(x, keys)), keys)), out_axes=())
    checked_plan(program_of([loss, ng.deriv(loss, x)], x), arrays(x))


def test_logits_and_their_gradient_are_one_loop():
    h, labels = (
        ng.placeholder({"N": 3, "T": 520, "D": 260}),
        ng.placeholder({"N": 3, "T": 520}, "i4"),
    )
    w = ng.placeholder({"V": 1100, "D": 260})
    loss = ng.mean(ng.cross_entropy(ng.dot(h, w) * 0.1, labels, "V"), out_axes=())
    program = program_of([loss, ng.deriv(loss, h)], h, w, labels)
    feeds = [*arrays(h, w), np.random.default_rng(1).integers(0, 1100, (3, 520), np.int32)]
    target = with_cache(1 << 15)
    plan, whole = checked_plan(program, feeds, target, True), plan_of(program, WHOLE)
    assert 2 * largest(plan) < largest(whole)
    assert terms(plan.steps) == terms(whole.steps)


@pytest.mark.slow
def test_the_layer_with_groups_recompute_and_fed_lengths():
    x = ng.placeholder({"N": None, "REC": None, "F": 32})
    layer = nn.Attention(4, causal=True, kv_heads=2, rope=100)
    loss = ng.mean(ng.sin(layer(ng.recompute(layer)(x))), out_axes=())
    results = [loss, *ng.deriv(loss, [x, layer.W["key"]])]
    ours, theirs = (allocate_transformer(name, rng_seed=1) for name in ("cpu", "numpy"))
    with_a_small_cache(ours)
    ours, theirs = (each.computation(results, x) for each in (ours, theirs))
    for length in (300, 257, 321):
        feed = np.random.default_rng(length).standard_normal((2, length, 32), np.float32)
        for found, expected in zip(ours(feed), theirs(feed), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6)
    assert "loop" in ours.explain()


def test_the_gpu_gets_blocks_too():
    results, inputs = attention(MASKS["causal"][0], 321)
    program, feeds = program_of(results, *inputs), arrays(*inputs)
    plan = checked_plan(program, feeds, Target(device=Accelerator(108, cache_bytes=1 << 13)))
    assert 3 * largest(plan) < largest(plan_of(program, GPU))


@pytest.mark.parametrize(
    "mask",
    [
        lambda t, s: s + (2**31 - 200) <= t + (2**31 - 200),
        lambda t, s: s - (2**31 - 200) - 400 <= t - (2**31 - 200) - 400,
        lambda t, s: abs(t - s + (2**31 - 100)) > 2**31 - 150,
        lambda t, s: ng.cast(ng.cast(s, np.int64) + 2**32, np.int32) <= t,
    ],
)
def test_a_mask_whose_arithmetic_wraps_at_fed_lengths(mask):
    q = ng.placeholder({"T": None, "K": 8})
    k = ng.rename(ng.sin(q), {"T": "S"})
    t, s = ng.arange(q.axes[0]), ng.arange(k.axes[0])
    mixed = ng.dot(ng.softmax(ng.where(mask(t, s), ng.dot(q, k), -np.inf), "S"), k, over="S")
    ours, theirs = (allocate_transformer(name) for name in ("cpu", "numpy"))
    with_a_small_cache(ours)
    feed = np.random.default_rng(0).standard_normal((700, 8), np.float32)
    found, expected = (x.computation(mixed, q)(feed) for x in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)
