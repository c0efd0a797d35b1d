"""Newer layers and options: values and gradients against PyTorch."""

import itertools
import json
import math
import re
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def compare(layer, x, y, reference, value=None, weights=None):
    """`reference` gets the input, then the weights, which are made random first."""
    weights, transformer = weights or list(layer.variables.values()), allocate_transformer("cpu")
    value = rng.normal(size=x.axes.lengths) if value is None else value
    values = [value, *(rng.normal(size=w.axes.lengths) / 2 for w in weights)]
    results = [y, *ng.deriv(ng.sum(ng.sin(y), out_axes=()), [x, *weights])]
    tensors = [torch.tensor(np.nan_to_num(v), requires_grad=True) for v in values]
    expected = reference(*tensors)
    expected = [expected, *torch.autograd.grad(expected.sin().sum(), tensors)]
    for ours, theirs in zip(
        transformer.computation(results, x, *weights)(*values), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs.detach(), 1e-9, 1e-10)


def grouped(x, w):
    return F.conv2d(x, w[:, 0].permute(3, 0, 1, 2), None, 2, 1, groups=6 // len(w))


IMAGE_LAYERS = {
    "rms": (lambda: nn.RMSNorm("W"), lambda x, g: F.rms_norm(x, [4], g, 1e-6)),
    "group": (lambda: nn.GroupNorm(3), lambda x, g, b: F.group_norm(x, 3, g, b)),
    "nearest": (lambda: nn.Upsample(2), lambda x: F.interpolate(x, scale_factor=2)),
    "linear": (
        lambda: nn.Upsample(3, "linear"),
        lambda x: F.interpolate(x, scale_factor=3, mode="bilinear"),
    ),
    "grouped": (lambda: nn.Convolution((3, 2, 4), strides=2, padding=1, groups=2), grouped),
    "depthwise": (lambda: nn.Convolution((3, 3, 6), strides=2, padding=1, groups=6), grouped),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_image_layers(name):
    make, reference = IMAGE_LAYERS[name]
    x, layer = ng.placeholder({"N": 2, "C": 6, "H": 5, "W": 4}, np.float64), make()
    compare(layer, x, ng.axes_with_order(layer(x), x.axes.names), reference)


def attention(x, q, k, v, o, window=None, causal=True):
    steps = torch.arange(x.shape[1])
    angles = (steps[:, None] * 100.0 ** -(torch.arange(2).double() / 2)).repeat(1, 2)
    q, k, v = (torch.einsum("ntf,hkf->nhtk", x, w) for w in (q, k, v))
    q, k = (
        y * angles.cos() + torch.cat([-y[..., 2:], y[..., :2]], -1) * angles.sin() for y in (q, k)
    )
    gaps = steps[:, None] - steps
    mask = (gaps.abs() < (window or 99)) & ((gaps >= 0) | (not causal))
    return torch.einsum(
        "nhtk,fhk->ntf", F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True), o
    )


@pytest.mark.parametrize(
    ("kv_heads", "window", "causal"), [(2, None, True), (1, 3, True), (4, 2, False)]
)
def test_grouped_rotary_attention(kv_heads, window, causal):
    x = ng.placeholder({"N": 2, "REC": 6, "F": 16}, np.float64)
    layer = nn.Attention(4, causal, kv_heads=kv_heads, rope=100, window=window, bias=False)
    compare(layer, x, layer(x), lambda *args: attention(*args, window, causal))
    assert layer.b == {} and layer.attention.axes.lengths == (4, 6, 6, 2)


@pytest.mark.parametrize("window", [None, 3])
def test_a_cache_gives_what_the_whole_sequence_does(exact_factory, window):
    x, position = ng.placeholder({"N": 2, "REC": None, "F": 8}), ng.placeholder((), np.int32)
    mask = ng.placeholder(x.axes[:2])
    model = nn.Sequential(
        [nn.Attention(4, True, kv_heads=2, rope=100, window=window) for _ in range(2)]
    )
    transformer, cache = exact_factory(), nn.KVCache(7)
    whole = transformer.computation(model(x, mask=mask), x, mask)
    part = transformer.computation(
        model(x, mask=mask, cache=cache, position=position), x, mask, position
    )
    part(np.full((2, 7, 8), np.nan), 1, 0)  # what an earlier sequence left must not count
    value, real = rng.normal(size=(2, 7, 8)), np.arange(7) >= [[0], [2]]
    pieces = [part(value[:, a:b], real[:, a:b], a) for a, b in [(0, 4), (4, 5), (5, 7)]]
    np.testing.assert_allclose(np.concatenate(pieces, 1), whole(value, real), 1e-4, 1e-5)
    with pytest.raises(IndexError, match="cached"):
        part(value[:, :2], 1, 6)
    assert (part(value[:, 5:], 1, 5) == pieces[2]).all()


def lstm(x, weights, reverse=False):
    """Of one sequence."""
    inputs, recurrent, biases = (
        torch.cat([weights[k + g] for g in (0, 1, 3, 2)]) for k in (0, 4, 8)
    )
    start = (x.new_zeros(1, 1, 3),) * 2
    x = (x.flip(0) if reverse else x)[:, None]
    y = torch.lstm(
        x, start, [inputs, recurrent, biases, 0 * biases], True, 1, 0.0, False, False, False
    )[0]
    return y[:, 0].flip(0) if reverse else y[:, 0]


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("both", [True, False], ids=["both_ways", "forward"])
def test_padding_changes_nothing_in_a_stack(both, whole):
    real = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [1, 1, 1, 1, 1]], bool)
    x, options = (
        ng.placeholder({"N": 3, "REC": 5, "F": 2}, np.float64),
        {"layers": 2, "return_sequence": whole, "reset_cells": True},
    )
    layer = (
        nn.BiRNN(3, concat_out=True, layer=nn.LSTM, **options) if both else nn.LSTM(3, **options)
    )
    y = layer(x, mask=ng.constant(real, x.axes[:2]))

    def reference(x, *weights):
        results = []
        for sequence, mask in zip(x, torch.tensor(real), strict=True):
            h, own = sequence[mask], iter(range(0, len(weights), 12))
            for _ in range(2):
                parts = [lstm(h, weights[next(own) :], reverse) for reverse in range(1 + both)]
                h = torch.cat(parts, 1)
            last = torch.cat([part[k - 1] for k, part in enumerate(parts)])
            results.append(h.new_zeros(5, h.shape[1]).index_put([mask], h).T if whole else last)
        return torch.stack(results, -1)

    compare(layer, x, y, reference, np.where(real[..., None], rng.normal(size=(3, 5, 2)), np.nan))


def test_lengths_and_a_batch_norm_ignore_padding():
    x, lengths = ng.placeholder({"N": 2, "REC": None, "F": 2}), ng.placeholder({"N": 2}, np.int32)
    layer = nn.GRU(3, batch_norm=True, backward=True, return_sequence=False)
    run = allocate_transformer("cpu").computation(layer(x, lengths=lengths), x, lengths)
    value = rng.normal(size=(2, 6, 2))
    np.testing.assert_allclose(run(value, [3, 2]), run(value[:, :3], [3, 2]), 1e-5)
    assert not run(value, [3, 0])[:, 1].any()
    with pytest.raises(IndexError, match="REC"):
        run(value, [7, 1])


def test_dropout_lies_between_the_layers_of_a_stack():
    x = ng.placeholder({"N": 2, "REC": 3, "F": 2})
    for layers, training, draws in [(3, True, 2), (3, False, 0), (1, True, 0)]:
        y = nn.GRU(3, layers=layers, dropout=0.5)(x, training=training)
        assert sum(op.kind == "uniform" for op in ng.Op.ordered_ops([y])) == draws


def test_lora_trains_only_its_factors_and_merges():
    x = ng.placeholder({"N": 2, "REC": 3, "F": 4})
    model = nn.Sequential([nn.Attention(2), nn.Affine(axes={"Y": 5})])
    plain, adapted = model(x), nn.LoRA(2, 6)(model)
    transformer, value = allocate_transformer("cpu"), rng.normal(size=(2, 3, 4))
    both = transformer.computation([plain, adapted(x)], x)
    before, same = both(value)
    np.testing.assert_allclose(same, before, 1e-6)
    step = transformer.computation(Adam(0.05)(ng.sum(adapted(x), out_axes="N")), x)
    for _ in range(3):
        step(value)
    untouched, tuned = both(value)
    assert len(adapted.A) == 5 and (untouched == before).all() and tuned.sum() < before.sum() - 1

    W = model.layers[1].linear.W
    old, A, B = map(transformer.get_value, (W, adapted.A[W], adapted.B[W]))
    transformer.computation(adapted.merge())()
    np.testing.assert_allclose(transformer.get_value(W), old + 3 * B @ A, 1e-5, 1e-6)
    np.testing.assert_allclose(both(value), [tuned, tuned], 1e-4, 1e-5)
    with pytest.raises(ValueError, match="has been called"):
        nn.LoRA(2)(nn.Affine(nout=2))


def test_training_reaches_any_layer():
    seen = []

    class Plain(nn.Layer):
        def __call__(self, x):
            seen.append(nn.Layer.inference_mode)
            return x

    class Asking(nn.Layer):
        @nn.SubGraph.scope_op_creation
        def __call__(self, x, training=None):
            seen.append(training)
            return Plain()(x)

    x = ng.placeholder({"F": 2})
    Plain()(x, training=False)
    nn.Sequential([Asking(), Plain()])(x, training=False)
    Asking()(x)
    with nn.Layer.inference_mode_on():
        Asking()(x, True)
    assert seen == [True, False, True, True, None, False, True, False]


def test_a_seed_belongs_to_its_thread():
    def weights():
        layer = nn.Linear(nout=2)
        layer(ng.placeholder({"F": 2}))
        return layer.W.initial_value.tolist()

    outside = np.random.get_state()[1:3]
    with nn.seed(7):
        first = weights()
    assert all(map(np.array_equal, outside, np.random.get_state()[1:3]))
    with nn.seed(7):
        other = threading.Thread(target=weights)
        other.start()
        other.join()
        assert weights() == first != weights()


@pytest.mark.parametrize("room", [256, 300, 512, 1100])
@pytest.mark.slow
def test_a_long_cache_is_read_a_block_at_a_time(room):
    x, position = ng.placeholder({"N": 2, "REC": None, "F": 8}), ng.placeholder((), np.int32)
    mask, layer = ng.placeholder(x.axes[:2]), nn.Attention(4, True, kv_heads=2, rope=100)
    transformer = allocate_transformer("cpu")
    whole = transformer.computation(layer(x, mask=mask), x, mask)
    y = layer(x, mask=mask, cache=nn.KVCache(room), position=position)
    part = transformer.computation(y, x, mask, position)
    value, real = rng.normal(size=(2, room, 8)) * 3, rng.random((2, room)) < 0.8
    cuts = sorted({min(n, room) for n in (0, 255, 256, 257, 258, 511, 512, 513, room - 1, room)})
    pieces = [part(value[:, a:b], real[:, a:b], a) for a, b in itertools.pairwise(cuts)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), whole(value, real), 1e-4, 1e-4)


@pytest.mark.parametrize("room", [1000, 2048, 32768])
def test_no_kernel_of_a_token_walks_the_whole_cache(room):
    x, position = ng.placeholder({"N": 1, "REC": 1, "F": 64}), ng.placeholder((), np.int32)
    y = nn.Attention(4, True)(x, cache=nn.KVCache(room), position=position)
    plan = allocate_transformer("cpu").computation(y, x, position).text("plan")
    shapes = [json.loads(shape) for shape in re.findall(r"kernel (\[.*\])", plan)]
    assert max(map(math.prod, shapes)) <= 256 * 64 and "loop while" in plan
