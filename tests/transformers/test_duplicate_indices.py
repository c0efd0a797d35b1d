"""Many small terms that land on one position add up, as they do in float64."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import GradientDescentMomentum
from axgraph.transformers import allocate_transformer


@pytest.fixture(params=["numpy", "cpu", "gpu"])
def transformer(request):
    options = {"gpu": {"simulate": True}, "cpu": {"threads": 3}}.get(request.param, {})
    return allocate_transformer(request.param, **options)


@pytest.mark.parametrize(
    ("rows", "width", "lookups"), [(10_000, 1, 4096), (5000, 9, 2048), (3, 16, 1500)]
)
def test_descent_on_a_row_that_is_looked_up_many_times(transformer, rows, width, lookups):
    table = ng.variable({"row": rows, "F": width}, initial_value=1)
    indices = ng.placeholder({"N": lookups}, np.int32)
    cost = ng.sum(ng.square(ng.take(table, indices, "row") - 0.9), "F")
    step = transformer.computation(GradientDescentMomentum(1e-4)(cost), indices)
    for _ in range(5):
        step(np.full(lookups, 2))
    found = transformer.get_value(table)
    np.testing.assert_allclose(1 - found[2], 0.1 * (1 - (1 - 2e-4) ** 5), rtol=3e-3)
    assert (np.delete(found, 2, 0) == 1).all()


@pytest.mark.parametrize(("width", "count"), [(1, 3_000_000), (8, 400_000), (37, 100_000)])
@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_a_long_sum_in_scatter(name, width, count):
    indices = ng.placeholder({"N": count}, np.int32)
    values = ng.placeholder({"F": width}) + ng.constant(0, indices.axes)
    total = ng.axes_with_order(ng.scatter(values, indices, ng.make_axis(3, "bin")), ["bin", "F"])
    fed = np.arange(count) % 7 // 5
    found = allocate_transformer(name).computation(total, indices, *values.placeholders())(fed, 0.1)
    expected = np.bincount(fed, minlength=3)[:, None] * np.full(width, np.float32(0.1), float)
    np.testing.assert_allclose(found, expected, rtol=2e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_updates_in_any_layout(name, seed):
    """Rows of one or two axes, indices on two axes or for each member, and skewed indices."""
    rng = np.random.default_rng(seed)
    lengths = {"row": 9000, "F": [1, 5, 8, 70][seed % 4], "G": [1, 3][seed // 6], "M": 2}
    table_axes = [str(x) for x in rng.permutation(list(lengths))]
    index_axes = {"N": None if seed % 2 else 50, "T": 41} | ({"M": 2} if seed % 3 == 0 else {})
    start = rng.normal(size=[lengths[x] for x in table_axes])
    table = ng.variable({x: lengths[x] for x in table_axes}, initial_value=start)
    indices = ng.placeholder(index_axes, np.int32)
    cost = ng.sum(ng.sin(ng.take(table, indices, "row")), out_axes=())
    fed = np.minimum(rng.zipf(2, (50, 41, 2)[: len(index_axes)]), 9000) - 1
    found = []
    for each in (allocate_transformer(name, **{"simulate": True} if name == "gpu" else {}), None):
        each = each or allocate_transformer("numpy")
        each.computation(GradientDescentMomentum(0.01)(cost), indices)(fed)
        found.append(each.get_value(table))
    np.testing.assert_allclose(*found, rtol=2e-5, atol=1e-5)
    assert np.abs(found[0] - start).max() > 1
