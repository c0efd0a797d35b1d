"""Work on what is sliced away, or padded with zeros, is left out; and stencils stay stencils."""

import numpy as np
import pytest
from plans import program_of

import axgraph as ng
from axgraph import nn
from axgraph.ir import nodes
from axgraph.ir.program import all_nodes
from axgraph.transformers import allocate_transformer


def assert_keeps_values(results, *feeds):
    """`feeds` pairs each placeholder with its array."""
    ops, arrays = zip(*feeds, strict=True)
    found, expected = (
        allocate_transformer(name, rng_seed=0, **options).computation(results, *ops)(*arrays)
        for name, options in (("cpu", {}), ("numpy", {"passes": ()}))
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)
    return found


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def terms(results, *parameters):
    products = (x for x in program_of(results, *parameters).order if isinstance(x, nodes.Contract))
    return sum(x.args[0].size for x in products)


def block(x, part):
    h = x + nn.Attention(2, axis="T")(nn.LayerNorm()(x))
    wide = nn.Affine(nout=64, activation=ng.gelu)(nn.LayerNorm()(h))
    h = h + nn.Affine(axes=h.axes.feature_axes())(wide)
    loss = ng.sum(ng.square(h[{"T": part}]), out_axes=())
    return [loss, *ng.deriv(loss, list(loss.variables()))]


def tokens(length):
    return ng.placeholder(
        [ng.make_axis(3, "N"), ng.make_axis(length, "T", recurrent=True), ng.make_axis(16, "C")]
    )


@pytest.mark.parametrize("length", [16, 37, 200])
@pytest.mark.parametrize("part", [0, -1, slice(2, 4)], ids=str)
def test_a_last_layer_runs_on_the_tokens_that_are_read(length, part):
    x = tokens(length)
    results = block(x, part)
    assert terms(results, x) < 0.35 * terms(block(x, slice(None)), x)
    assert_keeps_values(results, (x, normal(3, length, 16)))


@pytest.mark.parametrize("part", [0, -1])
def test_at_fed_lengths(part):
    x = tokens(None)
    results = block(x, part)
    for length in 1, 2, 5, 23, 31:
        assert_keeps_values(results, (x, normal(3, length, 16)))


def test_a_slice_of_nearly_all_changes_nothing():
    x = tokens(32)
    assert terms(block(x, slice(-1)), x) == terms(block(x, slice(None)), x)


def test_padding_times_a_nan_is_a_nan():
    x, w = ng.placeholder({"i": 2, "k": 5}), ng.placeholder({"i": 8, "j": 6})
    padded, value = ng.pad(x, {"i": (0, 6)}), normal(8, 6)
    value[7, 1] = np.nan
    results = [ng.dot(padded, w), ng.sum(padded / w[:, 1], "i")]
    found = assert_keeps_values(results, (x, normal(2, 5)), (w, value))
    assert np.isnan(found[0][:, 1]).all() and np.isnan(found[1]).all()


def test_a_matrix_that_is_sliced_away_is_still_checked():
    a = ng.placeholder({"B": 6, "i": 2, "j": 2})
    run = allocate_transformer("cpu").computation(ng.linalg.cholesky(a, ("i", "j"))[0], a)
    with pytest.raises(np.linalg.LinAlgError):
        run(np.eye(2) * np.arange(4, -2, -1)[:, None, None])


@pytest.mark.parametrize("side", [8, 33, 100])
@pytest.mark.parametrize("reach", [1, 3])
@pytest.mark.parametrize("is_padded", [True, False])
def test_the_gradient_of_a_stencil_pads_once(side, reach, is_padded):
    side += 8 * reach
    u = ng.placeholder({"N": 2, "H": side, "W": side})
    p = ng.pad(u, {"H": reach, "W": reach}) if is_padded else u
    n = p.axes[1].length - 2 * reach

    def moved(down, across):
        return p[:, reach + down : reach + down + n, reach + across : reach + across + n]

    steps = [k for k in range(-reach, reach + 1) if k]
    y = sum(moved(k, 0) * (1 / k) - moved(0, k) for k in steps)
    gradient = ng.deriv(ng.sum(ng.sin(y), out_axes=()), u)
    found = all_nodes(program_of([gradient], u).roots)
    assert sum(isinstance(x, nodes.Assemble) for x in found) == 1 + is_padded
    assert_keeps_values([gradient], (u, normal(2, side, side)))
