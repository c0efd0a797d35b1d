"""Large scatters use the whole device, and their results do not depend on the threads' order."""

import math
import re

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)
ROWS = ng.make_axis(40, "row")


def fed(count, width, dtype):
    return ng.placeholder({"k": count, "F": width}, dtype), ng.placeholder({"k": count}, np.int32)


def assert_parallel(computation):
    assert "ordered additions" not in computation.explain()


def values_of(dtype, shape):
    if np.dtype(dtype).kind != "f":
        return rng.integers(-100, 100, shape).astype(dtype)
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf], shape)
    usual = rng.normal(size=shape) + 9 * rng.integers(-1, 2, shape[1])
    return np.where(rng.random(shape) < 0.01, odd, usual).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int8", "uint32", "int64", "bool"]
)
@pytest.mark.parametrize(("count", "width"), [(300, 5), (1500, 1)])
def test_extremes_and_put(gpu, dtype, count, width):
    (x, indices), old = (
        fed(count, width, dtype),
        ng.placeholder([ROWS, ng.make_axis(width, "F")], dtype),
    )
    results = [ng.scatter(x, indices, ROWS, combine=how) for how in ("max", "min")]
    results.append(ng.put(old, indices, ROWS, x))
    feeds = (
        values_of(dtype, (count, width)),
        rng.integers(0, 38, count),
        values_of(dtype, (40, width)),
    )
    ours, theirs = (
        t.computation(results, x, indices, old) for t in (gpu(), allocate_transformer("numpy"))
    )
    for found, expected in zip(ours(*feeds), theirs(*feeds), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert_parallel(ours)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("count", "width"), [(300, 9), (20_000, 1)])
def test_sums_are_accurate_and_the_same_in_any_order(gpu, dtype, count, width):
    (x, indices), rows = fed(count, width, dtype), rng.integers(0, 38, count)
    sizes = 10.0 ** (rows[:, None] - 20 + rng.integers(-6, 1, (count, width)))
    values = (rng.normal(size=(count, width)) * sizes).astype(dtype)
    values[:4, 0], rows[:4] = [np.inf, np.inf, -np.inf, np.nan], [0, 1, 1, 2]
    run = gpu().computation(ng.scatter(x, indices, ROWS), x, indices)
    found, order = run(values, rows), rng.permutation(count)
    np.testing.assert_array_equal(found, run(values[order], rows[order]))
    np.testing.assert_array_equal(found[:3, 0], [np.inf, np.nan, np.nan])
    for row in range(3, 40):
        terms = values[rows == row]
        error = abs(found[row] - list(map(math.fsum, terms.T)))
        assert (error <= np.finfo(dtype).eps * abs(terms).sum(axis=0)).all()
    assert_parallel(run)


@pytest.mark.parametrize("count", [200_000, None])
def test_no_kernel_over_many_indices_is_one_block(gpu, count):
    (x, indices), table = fed(count, 1, np.float32), ng.variable([ROWS, ng.make_axis(1, "F")])
    cost = ng.sum(ng.square(ng.take(table, indices, ROWS) - x), out_axes=())
    results = [ng.segment_softmax(x, indices, ROWS), ng.put(table, indices, ROWS, x)]
    results.append(ng.assign(table, table - ng.deriv(cost, table)))
    run = gpu().computation(results, x, indices)
    launches = run.explain(np.zeros((200_000, 1)), np.zeros(200_000)).partition("launches:")[2]
    blocks = re.findall(r"scatter.*200000.*, (\d+) × \d+ threads", launches)
    assert len(blocks) > 3 and min(map(int, blocks)) > 16
