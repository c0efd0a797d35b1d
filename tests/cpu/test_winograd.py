"""Winograd's method gives PyTorch's convolutions and gradients."""

import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import axgraph as ng
from axgraph.codegen.cpu.winograd import matrices, schedule
from axgraph.codegen.llvm import machine
from axgraph.transformers import allocate_transformer

SEEDS = range(int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", 0)) // 40 or 3)
BY_WINOGRAD = "by Winograd's method"


@pytest.mark.parametrize("taps", range(1, 8))
def test_the_matrices_make_a_correlation(taps):
    rng = np.random.default_rng(taps)
    for points in matrices.choices(taps):
        image, filters, output = map(np.array, matrices.matrices(points, taps))
        x, w = rng.normal(size=points), rng.normal(size=taps)
        found = output.T @ ((image @ x) * (filters @ w))
        np.testing.assert_allclose(found, np.correlate(x, w), atol=1e-12)


def convolve(rng, shape, window, outputs, padding, dtype, spoil=None, **options):
    """The result and both gradients, ours and then PyTorch's, and our plan.

    `spoil` may change the image, the filters and the error.
    """
    (n, h, w, c), (r, s) = shape, window
    image, weights = (rng.normal(size=size).astype(dtype) for size in (shape, (r, s, c, outputs)))
    sides = (h + 2 * padding - r + 1, w + 2 * padding - s + 1)
    fed = rng.normal(size=(n, *sides, outputs)).astype(dtype)
    if spoil:
        spoil(image, weights, fed)
    x = ng.placeholder({"N": n, "H": h, "W": w, "C": c}, dtype)
    filters = ng.variable({"R": r, "S": s, "C": c, "K": outputs}, dtype, weights)
    y = ng.conv(x, filters, {"H": "R", "W": "S"}, padding=padding)
    y = ng.axes_with_order(y, ["N", "H", "W", "K"])
    error = ng.placeholder(y.axes, dtype)
    results = [ng.relu(y + 1), *ng.deriv(y, [x, filters], error)]
    call = allocate_transformer("cpu", **options).computation(results, x, error)

    given = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (image, weights)]
    theirs = F.conv2d(given[0].permute(0, 3, 1, 2), given[1].permute(3, 2, 0, 1), padding=padding)
    theirs = theirs.permute(0, 2, 3, 1)
    gradients = torch.autograd.grad(theirs, given, torch.tensor(fed, dtype=torch.float64))
    expected = [(theirs + 1).relu().detach(), *gradients]
    return call(image, fed), [a.numpy() for a in expected], call.explain()


def assert_near(found, expected, epsilons):
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = epsilons * np.finfo(ours.dtype).eps * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("most_error", [schedule._MOST_ERROR, 1e-9], ids=["by points", "directly"])
def test_awkward_shapes(target, monkeypatch, seed, most_error):
    monkeypatch.setattr(schedule, "_MOST_ERROR", most_error)
    monkeypatch.setattr(schedule, "_LEAST_SAVING", -1e15)  # wherever it can be used
    rng = np.random.default_rng([seed, machine.available().index(target)])
    window = [int(rng.choice([1, 2, 3, 3, 4, 5, 7])), int(rng.choice([2, 3, 3, 5, 6]))]
    rng.shuffle(window)
    sides = [int(size + rng.integers(1, 14)) for size in window]
    n, c, k = (int(rng.choice(sizes)) for sizes in ([1, 2, 9], [2, 16, 19, 70], [3, 16, 33, 80]))
    dtype, threads = [np.float32, np.float64][seed % 3 // 2], 1 + seed % 3
    padding = int(rng.integers(min(window)))
    found, expected, plan = convolve(
        rng, (n, *sides, c), window, k, padding, dtype, threads=threads
    )
    assert BY_WINOGRAD in plan
    assert_near(found, expected, 100)


@pytest.mark.parametrize("winograd", [True, False])
def test_a_large_convolution_uses_it_unless_told_not_to(winograd):
    rng = np.random.default_rng(0)
    found, expected, plan = convolve(
        rng, (8, 16, 16, 64), (3, 3), 64, 1, np.float32, threads=2, winograd=winograd
    )
    assert plan.count(BY_WINOGRAD) == 3 * winograd
    assert_near(found, expected, 20)


def test_a_small_convolution_is_summed_directly():
    plan = convolve(np.random.default_rng(0), (2, 6, 6, 16), (3, 3), 16, 1, np.float32)[2]
    assert BY_WINOGRAD not in plan


def one_infinite_pixel(image, weights, error):
    image[1, 9, 6, 3], error[2, 5, 5, 7] = np.inf, np.nan


def huge_later_rows(image, weights, error):
    image[:, 9:], error[:, 8:] = -1e9, 0


def zeros_before_huge_rows(image, weights, error):
    image[:, :9], image[:, 9:], error[:, :6], error[:, 6:] = 0, 1e9, 0, 1e9


def huge_rows_behind_masked_taps(image, weights, error):
    image[:, 9:], weights[2] = 1e9, 0


@pytest.mark.parametrize(
    "spoil",
    [one_infinite_pixel, huge_later_rows, zeros_before_huge_rows, huge_rows_behind_masked_taps],
)
def test_no_position_feels_an_input_that_it_does_not_depend_on(spoil):
    rng = np.random.default_rng(0)
    found, expected, plan = convolve(rng, (8, 16, 16, 64), (3, 3), 64, 1, np.float32, spoil)
    assert plan.count(BY_WINOGRAD) == 3
    for ours, theirs in zip(found, expected, strict=True):
        is_finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~is_finite], theirs[~is_finite])
        ours, theirs = (np.where(is_finite, a, 0) for a in (ours, theirs))
        assert (abs(ours - theirs) <= 1e-4 * abs(theirs).max(axis=-1, keepdims=True)).all()


def test_a_causal_convolution_does_not_see_later_steps():
    rng = np.random.default_rng(0)
    x = ng.placeholder({"N": 8, "T": 256, "C": 128})
    filters = ng.variable(
        {"R": 3, "C": 128, "K": 128}, initial_value=rng.normal(size=(3, 128, 128))
    )
    y = ng.conv(x, filters, {"T": "R"}, padding="causal")
    call, data = allocate_transformer("cpu").computation(y, x), rng.normal(size=(8, 256, 128))
    before = call(data)
    assert [remark.kind for remark in call.remarks() if remark.cost > 0.5] == ["winograd"]
    for later in (-1e9, 1e4, np.nan):
        data[:, 101:] = later
        np.testing.assert_array_equal(call(data)[:, :101], before[:, :101])


def zeros_before(x):
    return ng.concat_along_axis([ng.constant(0, {"N": 8, "T": 4, "C": 64}), x], "T")


@pytest.mark.parametrize("length", [256, None])
@pytest.mark.parametrize(
    ("prepared", "padding"),
    [
        (lambda x: x, "causal"),
        (lambda x: x, {"T": (4, 0)}),
        (lambda x: ng.tanh(ng.pad(x, [(0, 0), (4, 0), (0, 0)])), 0),
        (zeros_before, 0),
    ],
    ids=["causal", "before", "pad", "concat"],
)
def test_a_causal_convolution_does_not_feel_later_inputs(prepared, padding, length):
    rng = np.random.default_rng(0)
    x = ng.placeholder({"N": 8, "T": length, "C": 64})
    filters = ng.variable({"R": 5, "C": 64, "K": 64}, initial_value=rng.normal(size=(5, 64, 64)))
    y = ng.axes_with_order(ng.conv(prepared(x), filters, {"T": "R"}, padding=padding), list("NTK"))
    early = ng.sum(ng.where(ng.arange(y.axes[1]) < 101, y * y, 0), out_axes=())
    transformer = allocate_transformer("cpu")
    call = transformer.computation([y, ng.deriv(early, x)], x)
    feed = rng.standard_normal((8, 256, 64), np.float32)
    first, gradient = call(feed)
    feed[:, 101:] = rng.normal(size=feed[:, 101:].shape)
    np.testing.assert_array_equal(call(feed)[0][:, :101], first[:, :101])
    assert gradient[:, :101].all() and not gradient[:, 101:].any()
    centred = transformer.computation(ng.conv(x, filters, {"T": "R"}, padding=2), x)
    assert BY_WINOGRAD in centred.explain(feed)
