"""The flex transformer's options, its checkpoints, and whole networks trained on it."""

import logging
import os
from pathlib import Path

import numpy as np
import pytest
from networks import NETWORKS, train
from oracle import RefusedError
from random_programs import RandomProgram

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn, optimizers
from axgraph.testing.pytest_plugin import chosen_transformers
from axgraph.training import NgraphArgparser, load_checkpoint, save_checkpoint
from axgraph.transformers.flex.records import Recorder
from axgraph.transformers.flex.rewriter import Flex


def flex(**options):
    return ngt.allocate_transformer("flex", threads=1, rng_seed=0, **options)


@pytest.fixture
def restored_factory():
    previous = ngt.get_transformer_factory()
    yield
    ngt.set_transformer_factory(previous)


def is_on_a_grid(values):
    steps = (values * 2.0**exponent for exponent in range(32))
    return any((k == k.astype(np.int64).astype(np.int16)).all() for k in steps)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.slow
def test_networks_train_as_in_float32(name, pytestconfig):
    if name != "conv_net" and "flex" not in chosen_transformers(pytestconfig):
        pytest.skip("slow to compile; runs with --transformer flex")
    losses, weights = train(NETWORKS[name](), flex(), steps=4)
    expected, _ = train(NETWORKS[name](), ngt.allocate_transformer("numpy", rng_seed=0), steps=4)
    np.testing.assert_allclose(losses, expected, rtol=0.05)
    assert all(map(is_on_a_grid, weights.values()))


def test_adam_keeps_its_moments_in_floats_unless_told_otherwise():
    """Beside a gradient of 1, the square of 10⁻³ rounds to 0 in flex."""

    def first_step(**metadata):
        w = ng.variable({"k": 2}, initial_value=0.5)
        cost = ng.sum(w * np.array([1, 1e-3]), out_axes=())
        with ng.metadata(**metadata):
            update = optimizers.Adam(0.01)(cost)
        return flex().computation([w, update])()[0]

    np.testing.assert_allclose(first_step(), 0.49, atol=2**-15)
    assert is_on_a_grid(first_step())
    assert first_step(flex=True)[1] < 0


def test_layers_and_optimizers_leave_the_key_flex_to_the_user():
    x = ng.placeholder({"N": 2, "REC": 5, "F": 4})
    y = nn.BatchNorm()(nn.Attention(2, causal=True)(x))
    update = optimizers.Adam(0.01, clip_norm=1)(ng.sum(y, out_axes=()))
    keys = {key for op in ng.graph.ordered([update]) for key in op.metadata}
    assert {"needs_floats", "prefers_floats"} <= keys and "flex" not in keys


def test_masked_attention_keeps_its_resolution():
    x = ng.placeholder({"N": 2, "REC": 5, "F": 4})
    y = nn.Attention(2, causal=True)(x)
    values = np.random.default_rng(0).normal(size=x.axes.lengths)
    expected = ngt.allocate_transformer("numpy").computation(y, x)(values)
    np.testing.assert_allclose(flex().computation(y, x)(values), expected, atol=2e-3)


def trainer(transformer):
    x, w = ng.placeholder({"k": 3}), ng.variable({"k": 3}, initial_value=[0.5, -0.2, 0.1])
    cost = ng.tanh(ng.dot(w, x * ng.uniform(x)))
    results = [cost, optimizers.GradientDescentMomentum(0.1, 0.9)(cost)]
    step = transformer.computation(results, x)
    return lambda *levels: [step(level)[0].tolist() for level in levels]


def test_a_checkpoint_keeps_the_scales(tmp_path):
    first, second = flex(), flex()
    steps = trainer(first)
    steps(1, 0.5, 1)
    save_checkpoint(first, tmp_path / "state")
    expected = steps(9, 9, 1)  # a jump, which saturates only if the scales are remembered
    resumed = trainer(second)
    load_checkpoint(second, tmp_path / "state")
    assert resumed(9, 9, 1) == expected
    load_checkpoint(first, tmp_path / "state")
    assert steps(9, 9, 1) == expected


def in_front_of(name):
    transformer = ngt.allocate_transformer(
        name, rng_seed=0, **{"simulate": True} if name == "gpu" else {}
    )
    transformer._put_in_front(Flex, Recorder(collect=False, verbose=False))
    return transformer


@pytest.mark.parametrize("name", ["numpy", "gpu"])
def test_flex_gives_the_same_bits_in_front_of_any_back_end(name):
    levels = 1, 0.5, 1, 9, 9, 1
    assert trainer(in_front_of(name))(*levels) == trainer(flex())(*levels)

    transformer, v = in_front_of(name), ng.variable(())
    held = []
    for value in 1, 5, 10:
        transformer.set_value(v, value)
        held.append(transformer.get_value(v))
    np.testing.assert_allclose(held, [1, 1.9999, 7.9997], atol=1e-4)  # each jump saturates


@pytest.mark.parametrize("make", [flex, lambda: in_front_of("numpy")], ids=["cpu", "numpy"])
def test_a_checkpoint_of_the_first_release_brings_its_scales(make):
    """It was saved after `steps(1, 0.5, 1)`, and the costs are those that followed then."""
    transformer = make()
    steps = trainer(transformer)
    load_checkpoint(
        transformer, Path(__file__).parents[1] / "training/stored/version_1_flex.safetensors"
    )
    assert steps(9, 9, 1) == [-0.1763458251953125, -0.4621124267578125, -0.456146240234375]


def test_checkpoints_cross_to_and_from_floats(tmp_path):
    def holding(transformer):
        v = ng.variable({"k": 2}, initial_value=1e-3, name="v")
        return v, transformer.computation(v * 2)

    plain, quantised = ngt.allocate_transformer("numpy"), flex()
    (v, plain_double), (_, double) = holding(plain), holding(quantised)
    double()
    plain.set_value(v, [100.3, 0.3])
    save_checkpoint(plain, tmp_path / "floats")
    load_checkpoint(quantised, tmp_path / "floats")
    expected = [2 * int(value * 256) / 256 for value in (100.3, 0.3)]  # the old scales are gone
    assert double().tolist() == expected
    save_checkpoint(quantised, tmp_path / "flex")
    load_checkpoint(plain, tmp_path / "flex")
    assert plain_double().tolist() == expected


def test_a_failed_call_and_a_profile_leave_the_scales_alone():
    x, k = ng.placeholder({"k": 2}), ng.placeholder((), np.int32)
    transformer = flex(collect_flex_data=True)
    run = transformer.computation(ng.take(x, k, "k"), x, k)
    with pytest.raises(IndexError):
        run([1000, 0], 2)
    run.profile([1000, 0], 0, repeats=1)
    assert run([1, 0], 0) == 1
    run.profile([1000, 0], 0, repeats=1)
    assert run([5, 0], 0) == 32767 / 2**14
    assert transformer.flex_data[x.name].steps.tolist() == [0, 1]
    assert "flex: 1 tensors" in run.explain()


def test_scales_outlast_a_change_of_batch_size():
    x = ng.placeholder([ng.make_axis(name="N")])
    run = flex().computation(x, x)
    assert run([1.0]).tolist() == [1]
    assert run([5.0, 1.0]).tolist() == [32767 / 2**14, 1]


def test_ops_can_keep_their_floats():
    with ng.metadata(flex=False):
        x = ng.placeholder(())
        large = x * 1e6
    transformer = flex(collect_flex_data=True)
    kept, saturated = transformer.computation([large, -large], x)(0.3)
    assert (kept, saturated) == (np.float32(0.3) * np.float32(1e6), -32768)
    assert [record.op.kind for record in transformer.flex_data.values()] == ["negative"]


def test_verbose_reports_changes_and_overflows(caplog):
    x = ng.placeholder((), name="signal")
    transformer = flex(flex_verbose=True)
    run = transformer.computation(x, x)
    with caplog.at_level(logging.INFO, "axgraph.flex"):
        for value in (1, 1.5, 5, 5):
            run(value)
    where = f"{x.name} ({x.location})"
    assert caplog.messages == [
        f"flex step 0: {where}: scale 2^-14",
        f"flex step 2: {where}: scale 2^-14 -> 2^-13, overflow",
        f"flex step 3: {where}: scale 2^-13 -> 2^-11",
    ]
    assert transformer.flex_data == {}


def test_verbose_needs_no_logging_setup(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("axgraph.flex"), "propagate", False)
    x = ng.placeholder(())
    flex(flex_verbose=True).computation(x, x)(1)
    assert "scale 2^-14" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["flex", "flexgpu"])
def test_the_parser_passes_its_flags(name, restored_factory):
    flags = ["fixed_point", "flex_verbose", "collect_flex_data"]
    for flag in flags:
        NgraphArgparser().parse_args(["-b", name, f"--{flag}"])
        transformer = ngt.make_transformer()
        assert transformer.transformer_name == name
        assert [other for other in flags if getattr(transformer, other)] == [flag]


def test_the_tolerance_floors(restored_factory):
    ngt.set_transformer_factory(ngt.make_transformer_factory("flex"))
    step = 2.0**-8  # of the scale that fits 100
    ng.testing.assert_allclose([100.9, 8 * step], [100, 0])
    for actual, options in [
        ([101.1, 0], {}),
        ([100, 9 * step], {}),
        ([100, step], {"transformer_overwrite": False}),
    ]:
        with pytest.raises(AssertionError):
            ng.testing.assert_allclose(actual, [100, 0], **options)


def test_numeric_derivatives_are_not_quantised(restored_factory):
    """The step is far below the scale, so differences taken in flex would all be 0."""
    ngt.set_transformer_factory(ngt.make_transformer_factory("flex"))
    x = ng.placeholder({"k": 3}, np.float64)
    ng.testing.check_derivative(ng.sin(x), x, 1e-7, [0.5, 1, 3])


@pytest.mark.parametrize("seed", range(int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", "0")) or 1))
def test_neither_passes_nor_threads_change_a_bit(seed):
    program = RandomProgram(seed, 10)
    try:
        program.expected()
    except RefusedError:
        pytest.skip("this program's writes conflict")
    plain = program.computation(ngt.allocate_transformer("flex", passes=(), threads=2, rng_seed=0))
    optimised = program.computation(flex())
    for feeds in program.feeds:
        np.testing.assert_equal(optimised(feed_dict=feeds), plain(feed_dict=feeds))
