"""Run on every rank of a job: the results are those of a single process."""

import networks
import numpy as np
import pytest
from on_ranks import RANKS, assert_ranks_agree, collectives, interpreted_hetr, only_on
from random_programs import RandomProgram

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

FEATURES = {"mlp": "hidden", "conv_net": "C", "lstm": "hidden"}


def compiled_hetr(**options):
    return allocate_transformer("hetr", threads=1, **options)


def assert_follows(transformer, build, steps=20, optimizer=lambda: None):
    """`transformer` must have the seed 0."""
    losses, variables = networks.train(build(), transformer, steps, optimizer())
    alone = allocate_transformer("numpy", rng_seed=0)
    expected_losses, expected = networks.train(build(), alone, steps, optimizer())
    assert np.ptp(expected_losses) > 1e-3
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4, atol=1e-5)
    for name, value in expected.items():
        np.testing.assert_allclose(variables[name], value, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("by_feature", [False, True])
@pytest.mark.parametrize("name", FEATURES)
def test_networks_with_uneven_shares(name, by_feature):
    transformer = compiled_hetr(parallel=FEATURES[name] if by_feature else None, rng_seed=0)
    assert_follows(transformer, lambda: networks.NETWORKS[name](batch=5))


@only_on(3)
@pytest.mark.parametrize("by_feature", [False, True])
@pytest.mark.parametrize("name", FEATURES)
def test_networks_with_fewer_samples_than_ranks(name, by_feature):
    transformer = interpreted_hetr(parallel=FEATURES[name] if by_feature else None, rng_seed=0)
    assert_follows(transformer, lambda: networks.NETWORKS[name](batch=2, dtype=np.float64), 8)


@only_on(2)
@pytest.mark.parametrize(
    ("name", "parallel", "passes"),
    [
        ("transformer", "V", None),  # the embedding's rows
        ("transformer", "F", None),
        ("transformer", "REC", None),
        ("conv_net", "H", None),  # windows reach across the shares
        ("lstm", "REC", None),  # the loop's own axis
        ("lstm", None, ()),  # the gradients are added up inside the loop
        ("mlp", "Y", None),  # the softmax's axis
    ],
)
def test_other_axes_with_a_clipped_norm(name, parallel, passes):
    assert_follows(
        interpreted_hetr(parallel=parallel, passes=passes, rng_seed=0),
        lambda: networks.NETWORKS[name](batch=3, dtype=np.float64),
        steps=3,
        optimizer=lambda: Adam(0.05, epsilon=1e-3, clip_norm=0.1),
    )


@only_on(2)
def test_metadata_splits_one_layer_by_feature_and_the_rest_by_batch():
    def build():
        hidden = ng.make_axis(7, "hidden")
        pair = nn.Sequential([nn.Affine(axes=hidden, activation=ng.tanh), nn.Affine(nout=4)])

        class ByFeature(nn.Layer):
            @nn.SubGraph.scope_op_creation
            def __call__(self, x):
                with ng.metadata(parallel=hidden):
                    return pair(x)

        layers = [nn.Affine(nout=5, batch_norm=True), ByFeature()]
        return networks._classifier(layers, *networks._inputs({"N": 5, "F": 6}, np.float32), 3)

    transformer = interpreted_hetr(rng_seed=0)
    assert_follows(transformer, build, steps=5)
    split = [
        slot.shape
        for slot, held in transformer._rewriter.backend.placed.items()
        if held.dim is not None
    ]
    assert sorted(split) == sorted([(7, 5), (7,), (4, 7)] * 2)  # each weight has a velocity


@pytest.mark.filterwarnings("ignore:cross_entropy")
@pytest.mark.parametrize("seed", range(100 * RANKS, 100 * RANKS + (10 if RANKS > 1 else 3)))
def test_random_programs(seed):
    make = compiled_hetr if seed % 100 < 2 else interpreted_hetr
    parallel, passes = [None, "A", None, "B"][seed % 4], () if seed % 5 == 3 else None
    RandomProgram(seed, size=14).check(make(parallel=parallel, passes=passes))


@only_on(3)
@pytest.mark.filterwarnings("ignore:cross_entropy")
@pytest.mark.parametrize("seed", range(8))
def test_plans_for_uneven_shares_meet_in_one_order(seed):
    program = RandomProgram(seed, without=["assignment", "update"])
    step = compiled_hetr(parallel="NAB"[seed % 3]).computation(program.results, *program.feeds[0])
    assert_ranks_agree(collectives(step))


def assert_same(transformer, results, feeds):
    found = transformer.computation(results, *feeds)(feed_dict=feeds)
    alone = allocate_transformer("numpy", rng_seed=0)
    expected = alone.computation(results, *feeds)(feed_dict=feeds)
    for op, ours, theirs in zip(results, found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), 1e-5, 1e-6, True, str(op)
        )


@only_on(3)
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_reductions_in_every_dtype(dtype):
    x = ng.placeholder(ng.make_axes({"F": 4, "N": 7}), dtype)
    values = np.random.default_rng(0).integers(-100, 100, (4, 7)).astype(dtype)  # some wrap around
    if values.dtype.kind == "f":
        values /= 64
        values[0, 0], values[1, 6], values[2, 3] = np.nan, np.nan, -np.inf
    reductions = (ng.sum, ng.prod, ng.max, ng.min, ng.argmax, ng.argmin)
    results = [reduce(x, reduction_axes="N") for reduce in reductions]
    make = compiled_hetr if dtype == "float16" else interpreted_hetr
    assert_same(make(), [*results, ng.maximum(x, x)], {x: values})


@only_on(2)
def test_ops_along_the_split_axis():
    N, F, M = ng.make_axes({"N": 5, "F": 3, "M": 4})
    x, picks = ng.placeholder([F, N]), ng.placeholder([M], np.int32)
    last, running = ng.scan(lambda s, row: (ng.tanh(s + row),) * 2, ng.constant(0, [F]), x, N)
    moved = [
        *(ng.cumsum(x, N), x[:, ::-1], x[:, 1:4], ng.pad(x, [0, (1, 2)]), ng.flatten(x)),
        *(ng.concat_along_axis([x, x * 2], N), ng.take(x * 2, picks, N), ng.softmax(x, N)),
        *(ng.dot(x, ng.rename(x, {"N": "other"})), ng.pool(x, {N: 2}, stride=1), last, running),
        x * ng.normal(x.axes) + ng.arange(N),
    ]
    gradients = [ng.deriv(ng.sum(ng.sin(y), out_axes=()), x) for y in moved]
    feeds = {x: np.random.default_rng(0).normal(size=(3, 5)), picks: [4, 0, 4, 2]}
    assert_same(interpreted_hetr(rng_seed=0), [*moved, *gradients], feeds)


@only_on(2)
def test_simulated_gpu():
    transformer = allocate_transformer("hetr", device="gpu", simulate=True, rng_seed=0)
    assert_follows(transformer, lambda: networks.mlp(batch=5), steps=3)


@only_on(2)
@pytest.mark.parametrize(("batch", "length"), [(4, 511), (2, 1023), (8, 257)])
@pytest.mark.parametrize("values_first", [False, True])
def test_attention_that_only_one_rank_cuts_into_blocks(batch, length, values_first):
    q = ng.placeholder({"N": batch, "T": length, "K": 8})
    k, v = (ng.rename(f(q), {"T": "S"}) for f in (ng.sin, ng.cos))
    weights = ng.softmax(ng.dot(q, k, over="K"), "S")
    mixed = ng.dot(*(weights, v)[:: -1 if values_first else 1], over="S")
    results = [mixed, ng.deriv(ng.sum(ng.square(mixed), out_axes=()), q)]
    feed = np.random.default_rng(0).standard_normal(q.axes.lengths, np.float32)
    found = compiled_hetr(parallel="T").computation(results, q)(feed)
    expected = allocate_transformer("numpy").computation(results, q)(feed)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
