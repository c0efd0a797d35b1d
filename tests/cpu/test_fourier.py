"""The native Fourier transforms, against NumPy's in float64."""

import itertools
import json
import re

import numpy as np
import pytest
import torch

import axgraph as ng
from axgraph.codegen.llvm import machine
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def close(actual, expected, dtype):
    if isinstance(actual, tuple | list):
        actual = actual[0] + 1j * actual[1]
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 12 * np.finfo(dtype).eps * np.abs(expected).max()


def all_transforms(axes, dtype):
    """Gives a check of the four transforms along T, at a shape."""
    x, y = (ng.placeholder(axes, dtype) for _ in range(2))
    points, dim = x.axes.get_by_names("T"), list(axes).index("T")
    results = [ng.fft.fft((x, y), "T"), ng.fft.ifft((x, y), "T"), ng.fft.rfft(x, "T")]
    run = allocate_transformer("cpu").computation(
        [*results, ng.fft.irfft((x, y), "T", points)], x, y
    )

    def check(shape):
        a, b = rng.normal(size=(2, *shape)).astype(dtype).astype(np.float64)
        z, n = a + 1j * b, shape[dim]
        expected = [f(z, axis=dim) for f in (np.fft.fft, np.fft.ifft)]
        expected += [np.fft.rfft(a, axis=dim), np.fft.irfft(z, n, axis=dim)]
        for ours, theirs in zip(run(a, b), expected, strict=True):
            close(ours, theirs, dtype)

    return check


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["BT", "TB"])
def test_every_fed_length(order, dtype):
    check = all_transforms(dict.fromkeys(order), dtype)
    for n, rows in itertools.product([*range(16, 64), *range(256, 300), 1001], [1, 19]):
        check([{"B": rows, "T": n}[name] for name in order])


@pytest.mark.parametrize("target", machine.available())
@pytest.mark.parametrize(
    "axes",
    [
        {"T": 1},
        {"B": 9, "T": 2},
        {"T": 3, "B": 5},
        {"A": 2, "T": 14, "B": 17},
        {"T": 2 * 10007},
        {"A": 3, "B": 7, "T": 34},
        {"B": 16, "T": 143},
        {"B": 2, "T": 2**16},
        {"T": 60, "B": 64},
    ],
    ids=str,
)
def test_fixed_lengths(axes, target, monkeypatch):
    monkeypatch.setenv("AXGRAPH_CPU_TARGET", target)
    all_transforms(axes, np.float32 if len(axes) % 2 else np.float64)(list(axes.values()))


def test_rows_keep_apart_and_the_ends_of_a_spectrum_are_real():
    x = ng.placeholder({"B": 20, "T": 48})
    value = rng.normal(size=(20, 48)) * np.logspace(-15, 15, 20)[:, None]
    value[7, 3] = np.nan
    real, imaginary = allocate_transformer("cpu").computation(ng.fft.rfft(x, "T"), x)(value)
    assert np.isnan(real[7]).all() and not imaginary[:7, [0, -1]].any()
    for row in set(range(20)) - {7}:
        close((real[row], imaginary[row]), np.fft.rfft(value[row]), np.float32)


@pytest.mark.parametrize("name", ["cpu", "numpy"])
@pytest.mark.parametrize(("side", "modes"), [(32, 5), (21, 4), (12, 7)])
def test_a_spectral_filter_and_its_gradient(name, side, modes):
    x = ng.placeholder({"N": 2, "H": side, "W": side, "C": 9}, np.float64)
    kept = [part[{"W": slice(modes)}] for part in ng.fft.rfft(x, ["H", "W"])]
    y = ng.fft.irfft((kept[0] * kept[1], kept[1]), ["H", "W"], side)
    run = allocate_transformer(name).computation(
        [y, ng.deriv(ng.sum(ng.sin(y), out_axes=()), x)], x
    )
    t = torch.tensor(rng.normal(size=x.axes.lengths), requires_grad=True)
    z = torch.fft.rfft2(t, dim=(1, 2))[:, :, :modes]
    theirs = torch.fft.irfft2(torch.complex(z.real * z.imag, z.imag), (side, side), dim=(1, 2))
    theirs.sin().sum().backward()
    for ours, expected in zip(run(t.detach().numpy()), (theirs.detach(), t.grad), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)
    if name == "cpu":  # no tensor holds the frequencies that are dropped, or is copied
        buffers = re.findall(r": (?:scratch|padded) float64(.*)", run.text("plan"))
        assert any(side // 2 + 1 in json.loads(shape) for shape in buffers) == (modes == 7)
        assert "copy" not in run.explain() and "a row in each lane" in run.explain()
