"""Sorting and indexed writes: sizes, dtypes, ties, NaN and indices outside the axis."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)


def hard_values(shape, dtype):
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return rng.choice(np.array([limits.min, limits.max, 0, 1, 2, 100], dtype), shape)
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1, 1e-40], shape)
    return np.where(rng.random(shape) < 0.3, odd, rng.normal(size=shape)).astype(dtype)


def descending(x):
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.uint64])
def test_order_is_stable_at_any_length(dtype):
    x, values = (ng.placeholder({"B": 3, name: None}, dtype) for name in "TV")
    results = [
        ng.argsort(x, "T"),
        ng.argsort(x, "T", descending=True),
        ng.searchsorted(ng.sort(x, "T"), values, "T"),
    ]
    run = allocate_transformer("cpu").computation(results, x, values)
    for n in (0, 1, 100, 129, 9000) if dtype == np.float32 else (60, 9000):
        a, b = hard_values((3, n), dtype), hard_values((3, 21), dtype)
        up, down, places = run(a, b)
        assert (up == np.argsort(a, kind="stable")).all() and (down == descending(a)).all()
        assert (places == [np.searchsorted(np.sort(p), q) for p, q in zip(a, b, strict=True)]).all()


@pytest.mark.parametrize("k", [0, 1, 5, 300])
def test_top_k_of_many(k):
    x = ng.placeholder({"B": 4, "T": None})
    run = allocate_transformer("cpu").computation(ng.top_k(x, "T", k), x)
    for n in (k, 5003):
        a = np.float32([hard_values(n, np.float32), rng.normal(size=n), np.arange(n), np.ones(n)])
        values, indices = run(a)
        assert (indices == descending(a)[:, :k]).all()
        np.testing.assert_array_equal(values, np.take_along_axis(a, indices, 1))
    if k > 1:
        with pytest.raises(ng.AxisError, match=f"'T' has 1 positions, fewer than k={k}"):
            run(np.zeros((4, 1)))


def test_quantiles_of_nan_one_and_nothing(exact_factory):
    x, q = ng.placeholder({"B": 2, "T": None}), ng.constant([0, 0.3, 1], {"q": 3})
    run = exact_factory().computation(ng.quantile(x, q, "T"), x)
    for a in ([[1, 5, 2], [3, np.nan, 1]], [[4], [7]]):
        np.testing.assert_allclose(run(a), np.quantile(a, [0, 0.3, 1], 1), 1e-6)
    assert np.isnan(run(np.zeros((2, 0)))).all()


@pytest.mark.parametrize("combine", ["add", "mean", "max", "min"])
def test_scatter_of_many_or_none(exact_factory, combine):
    x = ng.placeholder({"E": None, "F": 19})
    indices = ng.placeholder(x.axes[0], np.int32)
    run = exact_factory().computation(ng.scatter(x, indices, {"V": 40}, combine), x, indices)
    function = {"add": np.sum, "mean": np.mean, "max": np.max, "min": np.min}[combine]
    for n in (0, 1, 150):
        a, i = rng.normal(size=(n, 19)), rng.integers(0, 39, n)
        a[5:6, 3] = np.nan
        expected = [function(a[i == v], 0) if v in i else np.zeros(19) for v in range(40)]
        np.testing.assert_allclose(run(a, i), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize("name", ["scatter", "segment_softmax", "put", "cross_entropy"])
def test_an_index_outside_raises_and_changes_nothing(exact_factory, name, bad):
    table, i = ng.variable({"V": 4}), ng.placeholder({"E": 2}, np.int32)
    values = ng.constant(1, i.axes)
    if name == "put":
        new = ng.put(table, i, "V", values)
    elif name == "cross_entropy":
        new = ng.sum(ng.cross_entropy(ng.outer(table, values)[0], i, "V"))
    else:
        new = ng.sum(getattr(ng, name)(values, i, table.axes[0]))
    transformer = exact_factory()
    with pytest.raises(IndexError, match=r"(?s)'V'.*test_ordering_and_scatter"):
        transformer.computation(ng.assign(table, new), i)([1, bad])
    assert not transformer.get_value(table).any()


def test_put_back_touches_only_what_it_writes():
    table, i = ng.variable({"V": 100_000, "F": 8}), ng.placeholder({"E": 3}, np.int32)
    rows = ng.placeholder(i.axes + table.axes[1])
    transformer = allocate_transformer("cpu")
    run = transformer.computation(ng.assign(table, ng.put(table, i, "V", rows)), i, rows)
    run([7, 9, 7], np.arange(3)[:, None] + np.ones(8))
    assert transformer.get_value(table)[6:10, 0].tolist() == [0, 3, 0, 2]
    assert "[3, 8]" in run.explain() and "800000" not in run.explain()


def test_small_helpers():
    x = ng.placeholder({"F": 5}, np.int32)
    results = [
        *ng.split(x, "F", [2, 0, 3]),
        ng.zeros_like(x),
        ng.ones_like(x),
        x.sum(),
        x.max(),
        x.min(),
    ]
    found = ng.evaluate(results, {x: [3, 1, 4, 1, 5]})
    assert [r.tolist() for r in found] == [[3, 1], [], [4, 1, 5], [0] * 5, [1] * 5, 14, 5, 1]
    assert {r.dtype for r in found} == {np.dtype(np.int32)}
    with pytest.raises(ng.AxisError, match="do not fill"):
        ng.split(x, "F", [2, 2])


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_convolution_pads_as_numpy_does(mode):
    x, w = ng.placeholder({"T": None}), ng.constant([1, 2, 3, 4, 5], {"R": 5})
    y = ng.conv(x, w, {"T": "R"}, padding="same", padding_mode=mode)
    for a in ([2.0], rng.normal(size=2), rng.normal(size=9)):
        expected = np.correlate(np.pad(a, 2, mode), [1, 2, 3, 4, 5])
        np.testing.assert_allclose(ng.evaluate(y, {x: a}), expected, 1e-5, 1e-5)


def test_a_star_import_shadows_nothing_of_pythons():
    names = {}
    exec("from axgraph import *", names)
    assert not names.keys() & {"abs", "round", "any", "all", "random"}
