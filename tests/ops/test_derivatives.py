"""What `deriv` promises beyond the table of cases."""

import numpy as np
import pytest

import axgraph as ng
from axgraph import graph
from axgraph.autodiff.backward import RULES
from axgraph.autodiff.elementwise import PARTIALS, STEPWISE
from axgraph.ir.functions import FUNCTIONS
from axgraph.testing import assert_allclose, executor

nan, inf = np.nan, np.inf


def derivatives(function, values, order=1):
    """The gradient of the sum of `function`, the gradient of the sum of that, and so on."""
    x = ng.placeholder({"A": len(values)})
    results = [function(x)]
    for _ in range(order):
        results.append(ng.deriv(ng.sum(results[-1], out_axes=()), x))
    with executor(results[1:], x) as run:
        return run(values)


def test_every_primitive_has_a_rule():
    exported = [getattr(graph, name) for name in graph.__all__]
    primitives = {
        kind for kind in exported if isinstance(kind, type) and issubclass(kind, graph.Op)
    }
    bases = {graph.Op, graph.Result}
    assert primitives - set(RULES) == bases | {graph.Assign, graph.DoAll, graph.ComputationOp}
    on_floats = {name for name, f in FUNCTIONS.items() if "f" in f.kinds and not f.gives_bool}
    assert on_floats - set(PARTIALS) - STEPWISE == {"multiply_add"}  # which only lowering makes


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        pytest.param(lambda x: ng.maximum(x, 1), [0, 1, 2], [0, 0, 1], id="maximum tie"),
        pytest.param(lambda x: ng.minimum(1, x), [0, 1, 2], [1, 1, 0], id="minimum tie"),
        pytest.param(ng.max, [3, 1, 3], [0.5, 0, 0.5], id="max shares"),
        pytest.param(ng.prod, [2, 0, 3], [0, 6, 0], id="prod with a zero"),
        pytest.param(ng.prod, [2, 0, 0], [0, 0, 0], id="prod with two zeros"),
        pytest.param(lambda x: x / (x + 2), [0], [0.5], id="quotient at zero"),
        pytest.param(lambda x: x**2 + x**1 + x**0, [0, -1], [1, -1], id="powers at zero"),
        pytest.param(lambda x: x ** (x + 2), [0], [0], id="variable power at zero"),
        pytest.param(lambda x: x * ng.stop_gradient(x), [2, 3], [2, 3], id="stop_gradient"),
        pytest.param(lambda x: ng.uniform(x) + ng.normal(x), [1], [0], id="random"),
        pytest.param(ng.softplus, [0, 100, -100], [0.5, 1, 0], id="softplus"),
        pytest.param(lambda x: ng.safelog(x, -2), [-0.1], [0], id="safelog below its limit"),
        pytest.param(lambda x: ng.sequential([x * 5, x * 2]), [1], [2], id="sequential"),
        pytest.param(lambda x: ng.PrintOp(x) * 2, [1], [2], id="print"),
    ],
)
def test_gradients_at_corners(transformer_factory, function, values, expected):
    assert_allclose(derivatives(function, values)[0], expected)


@pytest.mark.beyond_flex("the infinities of that branch take its scales to 1")
def test_the_branch_not_chosen_puts_no_nan_into_any_derivative(transformer_factory):
    def function(x):
        return ng.where(x > 0, ng.log(ng.sqrt(x)) * 2 + 0 * x**0.5 / x, x * x)

    first, second = derivatives(function, [-1, 0, 2], order=2)
    assert_allclose(first, [-2, 0, 0.5])
    assert_allclose(second, [2, 2, -0.25])


def test_higher_orders(transformer_factory):
    assert_allclose(np.ravel(derivatives(lambda x: x**4, [2], order=5)), [32, 48, 48, 24, 0])


def test_second_derivative_of_a_product_with_zeros(transformer_factory):
    assert_allclose(derivatives(ng.prod, [2, 0, 3], order=2)[1], [3, 5, 2])
    assert_allclose(derivatives(ng.prod, [2, 0, 0], order=2)[1], [0, 2, 2])


def test_any_op_may_be_independent_and_the_result_is_built_alike(transformer_factory):
    x, count = ng.placeholder(()), ng.placeholder((), np.int32)
    c, middle, unrelated = ng.constant(3), x * x, ng.variable({"A": 2})
    y = c * middle * (count * count)
    gradients = ng.deriv(
        y, {"x": x, "c": c, "middle": middle, "count": count, "unrelated": unrelated}
    )
    assert isinstance(ng.deriv(y, [x]), list) and isinstance(ng.deriv(y, (x,)), tuple)
    with executor(gradients, x, count) as run:
        found = {key: value.tolist() for key, value in run(2, 5).items()}
    assert found == {"x": 300, "c": 100, "middle": 75, "count": 120, "unrelated": [0, 0]}


def test_a_loss_from_logits_still_has_a_gradient_for_the_probabilities(transformer_factory):
    logits, target = np.array([0.5, -1.0]), np.array([0.25, 0.75])
    x, t = ng.placeholder({"A": 2}), ng.placeholder({"A": 2})
    soft, logistic = ng.softmax(x), ng.sigmoid(x)
    results = ng.deriv(ng.cross_entropy_multi(soft, t), [soft, x])
    results += ng.deriv(ng.cross_entropy_binary(logistic, t), [logistic, x])
    p, q = np.exp(logits) / np.exp(logits).sum(), 1 / (1 + np.exp(-logits))
    with executor(results, x, t) as run:
        expected = [-target / p, p - target, (q - target) / (q * (1 - q)), q - target]
        assert_allclose(run(logits, target), expected)


def test_custom_gradient(transformer_factory):
    def straight_through(x):
        return ng.custom_gradient(ng.floor(x), [x], lambda error: [error * x])

    first, second = derivatives(straight_through, [1.5, 2.5], order=2)
    assert_allclose(first, [1.5, 2.5])
    assert_allclose(second, [1, 1])


def test_a_custom_rule_must_give_one_gradient_for_each_input():
    x = ng.variable(())
    with pytest.raises(ValueError, match="2 gradients for 1 inputs"):
        ng.deriv(ng.custom_gradient(x * 2, [x], lambda error: [error, error]), x)


@pytest.mark.fixed_point
def test_a_gradient_sees_the_writes_that_its_expression_sees(transformer_factory):
    x, w = ng.placeholder(()), ng.variable((), initial_value=1)
    y = ng.sequential([ng.assign(w, w + 1), w * x]) * w  # the last read comes before the write
    with executor([ng.deriv(y, x), w], x) as run:
        assert run(5) == (2, 2)


def test_a_gradient_runs_no_write_that_it_does_not_need(transformer_factory):
    x, calls = ng.placeholder(()), ng.variable(())
    y = ng.sequential([ng.assign(calls, calls + 1), x * x])
    with executor([ng.deriv(y, x), calls], x) as run:
        assert run(3) == (6, 0)


@pytest.mark.parametrize("values", [[0, 2, 3, 5], [0, 0, 0, 5], [0, 0, 0, 0]])
def test_prod_has_derivatives_of_any_order_at_zeros(values):
    x = ng.placeholder({"k": 4}, np.float64)
    y = ng.prod(x)
    for k in range(4):
        y = ng.deriv(y, x)[k]
        assert ng.evaluate(y, {x: values}) == np.prod(values[k + 1 :])
