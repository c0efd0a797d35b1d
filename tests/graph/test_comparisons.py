"""`==`, `!=` and the logical operators."""

import copy
import pickle

import numpy as np
import pytest

import axgraph as ng

A, B = np.array([0, 1, 2, np.nan], np.float32), np.array([0, 0, 2, np.nan], np.float32)


@pytest.mark.beyond_flex("it has no NaN")
def test_values(transformer_factory):
    a, b = ng.placeholder({"k": 4}), ng.placeholder({"k": 4})
    p, q = A != 0, B != 0
    cases = [
        (a == b, A == B),
        (a != b, A != B),
        (a == 0, A == 0),
        (np.float32(2) != a, A != 2),
        (a == B, A == B),
        (a == [0, 0, 2, 3], [1, 0, 1, 0]),
        (a == range(4), [1, 1, 1, 0]),
        (ng.where(a == 0, 1.0, 2.0), [1, 2, 2, 2]),
        (a & b, p & q),
        (a | b, p | q),
        (a ^ b, p ^ q),
        (~a, ~p),
        (q & a, p & q),
        (0.5 | (a == 7), [1, 1, 1, 1]),
        ((a > 0) & ~(b == 2), [0, 1, 0, 0]),
    ]
    found = transformer_factory().computation([op for op, _ in cases], a, b)(A, B)
    for actual, (_, expected) in zip(found, cases, strict=True):
        np.testing.assert_array_equal(actual, np.float32(expected), strict=True)


def test_bools_give_bools():
    m, k = ng.placeholder({"k": 4}, bool), ng.placeholder({"k": 4}, np.int32)
    assert [op.dtype for op in (m & m, ~m, m | True, m & k)] == [bool, bool, bool, np.float32]


def test_the_truth_value_is_identity():
    a, b = ng.placeholder({"k": 4}), ng.placeholder({"k": 5})
    assert [bool(x) for x in (a == a, a != b, a == b, a != a)] == [True, True, False, False]
    assert all(a != other for other in (None, "a", np.str_("a"), (), [0], np.float32, a.axes))
    assert [b, "a", a].index(a) == 2 and a not in [b, None] and {a: 1, b: 2}[b] == 2
    used = a == a
    assert (used + 1).axes == a.axes and used
    for other in (used + 1, ng.equal(a, a), a < 1, used & used):
        with pytest.raises(TypeError, match="no truth value"):
            bool(other)


@pytest.mark.parametrize(
    "data", [0, 1.5, True, np.int8(0), np.False_, np.zeros(4), np.ones((2, 2))]
)
def test_a_comparison_with_a_number_or_an_array_has_no_truth_value(data):
    a = ng.placeholder({"k": 4})
    used = a == 0
    assert (used + 1).axes == a.axes
    for comparison in (a == data, a != data, data == a, data != a, used, copy.copy(a == data)):
        with pytest.raises(TypeError, match=r"(?s)no truth value.*test_comparisons.py.*ng\.where"):
            bool(comparison)


def test_the_checks_come_with_the_first_use():
    a = ng.placeholder({"k": 4})
    for wrong in (ng.placeholder({"k": 5}), np.ones(3), ["x"], ng.assign(a, 0)):
        comparison = a == wrong
        assert "equal" in repr(comparison)
        with pytest.raises(ValueError):
            ng.sum(comparison)


def test_it_is_as_if_it_had_been_built_where_it_was_written():
    a, data = ng.placeholder({"k": 4}), np.zeros(4)
    with ng.name_scope("inner") as scope, ng.metadata(tag=1):
        comparison = a == data
    data[:] = 1
    assert (comparison.scope, comparison.metadata) == (scope, {"tag": 1})
    with ng.testing.executor(comparison, a) as call:
        assert call([0, 1, 0, 1]).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_one_that_has_not_been_used_can_be_copied(duplicate):
    a = ng.placeholder({"k": 2})
    comparison, a = duplicate((a == 3, a))
    with ng.testing.executor(comparison, a) as call:
        assert call([3, 4]).tolist() == [1, 0]


def test_a_long_chain_of_them():
    bits = np.random.default_rng(0).integers(2, size=600)
    parity = start = ng.placeholder(())
    for bit in bits:
        parity = parity != bit
    transformer = ng.transformers.allocate_transformer("numpy")
    assert transformer.computation(parity, start)(0) == bits.sum() % 2
