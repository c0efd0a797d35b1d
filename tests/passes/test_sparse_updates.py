"""An update of a few rows of a table touches only those."""

import math

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import Adagrad, GradientDescentMomentum
from axgraph.transformers import allocate_transformer

START = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)


def lookup():
    table, rows = (
        ng.variable({"f": 3, "row": 500}, initial_value=START),
        ng.placeholder({"N": 4}, np.int32),
    )
    return table, rows, ng.sum(ng.square(ng.take(table, rows, "row")), over="f")


def kernels_over_the_table(call):
    return [x for x in call.explain().splitlines() if x.startswith("kernel:") and "500" in x]


@pytest.fixture(params=["cpu", "gpu"])
def transformer(request):
    return allocate_transformer(
        request.param, **({"simulate": True} if request.param == "gpu" else {})
    )


def test_plain_descent(transformer):
    table, rows, cost = lookup()
    step = transformer.computation([cost, GradientDescentMomentum(0.5)(cost)], rows)
    assert not kernels_over_the_table(step) and "float32[500, 3]" in step.explain()
    with pytest.raises(IndexError):
        step([7, 8, 9, 500])
    found, _ = step([7, 499, 7, 0])
    expected = START * (1 - np.bincount([7, 499, 7, 0]) / 4)
    np.testing.assert_allclose(found, np.square(START[:, [7, 499, 7, 0]]).sum(0), rtol=1e-6)
    np.testing.assert_allclose(transformer.get_value(table), expected, rtol=1e-6)


@pytest.mark.parametrize(("count", "width"), [(5, 3), (300, 16), (2000, 70)])
def test_the_scatter_scales_its_rows_itself(transformer, count, width):
    rng = np.random.default_rng(0)
    start, chosen = rng.normal(size=(50_000, width)), rng.integers(0, count // 2, count)
    table = ng.variable({"row": 50_000, "f": width}, initial_value=start)
    rows, fed = ng.placeholder({"N": count}, np.int32), ng.placeholder({"N": count, "f": width})
    cost = ng.sum(ng.take(table, rows, "row") * fed, over="f")
    step = transformer.computation(GradientDescentMomentum(0.5)(cost), rows, fed)
    step(chosen, values := rng.normal(size=(count, width)))
    np.subtract.at(start, chosen, 0.5 * values / count)
    np.testing.assert_allclose(transformer.get_value(table), start, atol=1e-5)
    if transformer.transformer_name == "cpu" and width >= 16:  # shorter rows are summed beforehand
        assert f"scratch float32[{count}, {width}]" not in step.text("plan")


def test_when_the_new_table_is_used_too(transformer):
    table, rows, cost = lookup()
    new = table + ng.deriv(ng.sum(cost, over="N"), table) / 2
    found, _ = transformer.computation([new - table, ng.assign(table, new)], rows)([1, 2, 2, 3])
    change = START * np.bincount([1, 2, 2, 3], minlength=500)
    np.testing.assert_allclose(found, change, atol=1e-6)
    np.testing.assert_allclose(transformer.get_value(table), START + change, rtol=1e-6)


def test_a_loops_gradient(transformer):
    table, rows, _ = lookup()

    def step(state):
        return state[0] + 1, state[1] + ng.sum(ng.take(table, rows + state[0], "row"), out_axes=())

    start = ng.constant(0, dtype=np.int32), 0.0
    total = ng.while_loop(lambda state: state[0] < 2, step, start, 9)[1]
    call = transformer.computation(ng.deriv(total, table), rows)
    expected = np.bincount([0, 1, 1, 2, 5, 6, 5, 6], minlength=500)
    np.testing.assert_array_equal(call([0, 1, 5, 5]), [expected] * 3)
    assert not [
        x for x in call.explain().splitlines() if x.startswith("    kernel:") and "500" in x
    ]


def test_a_where_that_changes_one_position_of_state_writes_only_there():
    expected = np.arange(60, dtype=np.float32).reshape(3, 5, 4)
    cache = ng.variable({"A": 3, "S": 5, "K": 4}, initial_value=expected)
    new, position = ng.placeholder({"A": 3, "K": 4}), ng.placeholder((), np.int32)
    updated = ng.where(ng.equal(ng.arange(cache.axes[1]), position), new, cache)
    transformer = allocate_transformer("cpu")
    call = transformer.computation(
        [ng.sum(updated, out_axes=()), ng.assign(cache, updated)], new, position
    )
    for k in (2, -1, 5, 0, 4):
        expected[:, np.arange(5) == k] = k
        assert call(k, k)[0] == expected.sum()
        np.testing.assert_array_equal(transformer.get_value(cache), expected)
    assert "scatter [3, 4]" in call.explain() or "scatter [4, 3]" in call.explain()


@pytest.mark.parametrize("indices", [{"N": 512, "B": 8}, {"N": 40, "T": 7, "B": 3}, {"N": 999}])
@pytest.mark.parametrize("width", [8, 64, 200])
def test_the_rows_of_a_sparse_update_lie_together(indices, width):
    ids, table = ng.placeholder(indices, np.int32), ng.variable({"V": 5000, "D": width})
    bags = ng.sum(ng.take(table, ids, "V"), out_axes=["N", "D"])
    loss = ng.square(ng.dot(bags, ng.variable({"D": width, "H": 32})))
    step = allocate_transformer("cpu").computation(Adagrad(0.1, sparse=True)(loss), ids)
    rows = math.prod(indices.values())
    assert f"[{rows}, {width}]" in step.text("plan")
    assert f"[{width}, {rows}]" not in step.text("plan")
