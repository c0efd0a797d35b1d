import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer


def test_examples_feeds_and_initial_weights():
    x = ng.placeholder({"N": None}, example=np.array([1, 2, 3]))
    w = ng.variable((), initial_value=2)
    found = ng.evaluate({"y": x * w, "more": [ng.sum(x, over="N"), None]})
    assert found["y"].tolist() == [2, 4, 6] and found["more"] == (6, None)
    assert ng.evaluate(x * w, {x: [5], w: 3}).tolist() == [15]


@pytest.mark.fixed_point
def test_it_sees_a_transformers_state_and_changes_none(transformer_factory):
    w, transformer = ng.variable({"k": 2}, initial_value=1), transformer_factory()
    doubled, draw = ng.sequential([ng.assign(w, w * 2), w]), ng.uniform(())
    transformer.computation(doubled)()
    assert ng.evaluate(doubled, transformer=transformer).tolist() == [4, 4]
    assert transformer.get_value(w).tolist() == [2, 2]
    expected = ng.evaluate(draw, transformer=transformer)
    assert transformer.computation(draw)() == pytest.approx(expected, abs=2**-8)


def test_a_placeholder_without_a_value_is_named():
    with pytest.raises(ValueError, match=r"'lonely'(.|\n)*example="):
        ng.evaluate(ng.placeholder((), name="lonely") + 1)


def test_an_example_gives_its_lengths_where_its_values_are_not_needed():
    x = ng.placeholder({"N": None}, example=np.array([1, 2, 3]))
    assert ng.evaluate(ng.deriv(ng.sum(2 * x, over="N"), x)).tolist() == [2, 2, 2]


def trained(transformer, w):
    transformer.computation(ng.assign(w, w * 2))()
    return transformer


@pytest.mark.fixed_point
def test_without_a_transformer_it_uses_the_one_that_holds_the_weights(transformer_factory):
    w, unheld = ng.variable({"k": 2}, initial_value=1), ng.variable((), initial_value=10)
    assert ng.evaluate(w + unheld).tolist() == [11, 11]
    transformer = trained(transformer_factory(), w)
    assert ng.evaluate(w + unheld).tolist() == [12, 12]
    assert ng.evaluate(ng.sequential([ng.assign(w, 7), w])).tolist() == [7, 7]
    assert ng.evaluate(w).tolist() == transformer.get_value(w).tolist() == [2, 2]
    assert ng.evaluate(w, {w: 3}).tolist() == [3, 3]


def test_transformers_that_hold_a_weight_must_agree_on_it():
    w, v = ng.variable({"k": 2}, initial_value=[1, np.nan]), ng.variable((), initial_value=1)
    first, second, third = (trained(allocate_transformer("numpy"), x) for x in (w, w, v))
    assert ng.evaluate(w * v)[0] == 4
    trained(second, w)
    with pytest.raises(ValueError, match=r"(?s)several transformers.*transformer=\.$"):
        ng.evaluate(w * v)
    assert ng.evaluate(w, transformer=first)[0] == 2 and ng.evaluate(v) == third.get_value(v)
    first.cycle = first
    del first
    assert ng.evaluate(w)[0] == 4


def test_a_failed_evaluation_leaves_no_stale_copy_of_the_weights():
    w = ng.variable({"k": 2}, initial_value=1)
    with pytest.raises(IndexError) as caught:  # its traceback keeps the interpreter alive
        ng.evaluate(ng.take(w, 5, "k"))
    transformer = trained(allocate_transformer("numpy"), w)
    assert caught.tb and ng.evaluate(w).tolist() == transformer.get_value(w).tolist() == [2, 2]
