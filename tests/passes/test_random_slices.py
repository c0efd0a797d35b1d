"""Random programs that keep small parts of their tensors, with and without the passes."""

import os

import numpy as np
import pytest
from thresholds import as_if_large

import axgraph as ng
from axgraph.transformers import allocate_transformer

FIRST = int(os.environ.get("AXGRAPH_FUZZ_FIRST", "0"))
EXAMPLES = int(os.environ.get("AXGRAPH_FUZZ_EXAMPLES", "24"))
NAMES = "ABC"


def program(rng):
    """Results, their placeholders, and arrays for those."""
    lengths = dict(zip(NAMES, map(int, rng.integers(6, 14, 3)), strict=True))
    is_fed = rng.random() < 0.3
    x = ng.placeholder(lengths | ({"A": None} if is_fed else {}), np.float64)
    w = ng.placeholder({"C": lengths["C"], "K": lengths["C"]}, np.float64)

    def pick(options):
        return options[rng.integers(len(options))]

    def short(y, name):
        start = int(rng.integers(0, 3))
        part = pick([start, -1 - start, slice(start, start + 2), slice(-3, -1), slice(3, None, -2)])
        return y[{name: part}]

    def padded(y, name):
        before = int(rng.integers(0, lengths[name] - 1))
        return ng.pad(y[{name: slice(2)}], {name: (before, lengths[name] - 2 - before)})

    def shifted(y, other, name):
        early, late = y[{name: slice(-1)}], other[{name: slice(1, None)}]
        return ng.pad(ng.sin(early * late), {name: pick([(0, 1), (1, 0)])})

    def stencil(y):
        p = ng.pad(y, {"B": 1, "C": 2})
        return p[{"B": slice(2, None), "C": slice(-4)}] * 3 - p[{"B": slice(-2), "C": slice(3, -1)}]

    def looped(y):
        def step(h, now):
            h = ng.exp(-ng.square(now * w[:, 0])) * stencil(h) / 4 + now
            return h, ng.sum(h * now, "C")

        return y + ng.scan(step, y[{"A": 0}], y, "A")[1]

    def filtered(y, name):
        parts = [part[{name: slice(2)}] for part in ng.fft.rfft(y, ["A", name])]
        return ng.fft.irfft(tuple(parts), ["A", name], lengths[name])

    values = [x]
    for _ in range(rng.integers(3, 8)):
        y, other, name = pick(values[-2:]), pick(values), pick(NAMES[1:])
        steps = [
            lambda y, other, name: ng.tanh(y) * other,
            lambda y, other, name: ng.where(other > 0, y, 0) / 3 - other,
            lambda y, other, name: ng.rename(ng.dot(y, w), {"K": "C"}) / 3,
            lambda y, other, name: y - ng.mean(y * other, name),
            lambda y, other, name: ng.softmax(y, name) + short(other, name).sum() / 50,
            lambda y, other, name: padded(y, name) * pick([2.0, padded(other, name)]),
            lambda y, other, name: ng.fft.fft((y, padded(other, name)), name)[1] / 4,
            lambda y, other, name: stencil(y) / 3,
            lambda y, other, name: shifted(y, other, pick(NAMES)),
            lambda y, other, name: looped(ng.tanh(y)),
            lambda y, other, name: filtered(y, name),
        ]
        values.append(
            ng.axes_with_order(pick(steps)(y, other, name), rng.permutation([*NAMES]).tolist())
        )
    name = pick(NAMES)
    kept = pick([short(values[-1], name)] * 2 + [values[-1][{name: slice(1, None)}]])
    loss = ng.sum(ng.sin(kept), out_axes=()) + ng.sum(w * w, out_axes=())
    slopes = ng.deriv(loss, [x, w])
    second = ng.deriv(ng.sum(ng.square(short(slopes[0], pick(NAMES))), out_axes=()) + loss, w)
    arrays = rng.normal(size=list(lengths.values())), rng.normal(size=w.axes.lengths)
    return [kept, *slopes, second][: rng.integers(1, 5)], (x, w), arrays


@pytest.mark.parametrize("seed", range(FIRST, FIRST + EXAMPLES))
@pytest.mark.slow
def test_the_passes_change_no_value(seed):
    results, ops, arrays = program(np.random.default_rng(seed))
    expected = allocate_transformer("numpy", passes=()).computation(results, *ops)(*arrays)
    with as_if_large() if seed % 2 else np.errstate():
        found = allocate_transformer("cpu").computation(results, *ops)(*arrays)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-8, 1e-9 * max(np.abs(theirs).max(), 1))
