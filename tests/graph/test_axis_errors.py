"""What users are told when a graph is wrong, and when."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def test_a_mismatch_names_the_op_the_axis_the_lines_and_a_remedy():
    left, left_line = ng.tanh(ng.placeholder({"batch": 32, "hidden": 128})), here()
    right, right_line = ng.variable({"hidden": 64}), here()
    with pytest.raises(ng.IncompatibleAxesError) as caught:
        left + right
    problem, line, *operands, remedy = str(caught.value).splitlines()
    assert problem == "add: axis 'hidden' has two lengths, 128 and 64"
    assert line == f"  at {__file__}:{caught.tb.tb_lineno}"
    assert operands == [
        f"  left:  (batch=32, hidden=128), made at {left_line}",
        f"  right: (hidden=64), made at {right_line}",
    ]
    assert "rename" in remedy


def test_a_mismatch_found_at_the_call_points_at_the_op():
    x, y = ng.placeholder({"A": None}), ng.placeholder({"A": None})
    product, line = x * y, here()
    run = allocate_transformer("numpy").computation(product, x, y)
    with pytest.raises(ng.IncompatibleAxesError, match="two lengths, 2 and 3") as caught:
        run(np.ones(2), np.ones(3))
    assert line in str(caught.value)


def test_a_window_too_large_for_the_feed_points_at_the_op():
    x = ng.placeholder({"W": None})
    pooled, line = ng.pool(x, {"W": 4}), here()
    run = allocate_transformer("numpy").computation(pooled, x)
    with pytest.raises(ng.IncompatibleAxesError, match="'W' spans 4 positions") as caught:
        run(np.ones(3))
    assert line in str(caught.value)


def test_a_length_that_nothing_gives_is_named():
    with pytest.raises(ValueError, match="'Q' has no length"):
        allocate_transformer("numpy").computation(ng.arange(ng.make_axis(name="Q")))()


def test_unset_lengths_follow_the_axes_that_they_are_paired_with():
    T, S = ng.make_axes({"T": None, "S": None})
    x = ng.placeholder([T])
    earlier = ng.sum(ng.cast_axes(x, [S]) * (ng.arange(S) < ng.arange(T)), [S])
    run = allocate_transformer("numpy").computation(earlier, x)
    assert run([1, 2, 3]).tolist() == [0, 1, 3] and run([5, 6]).tolist() == [0, 5]


def test_lengths_are_read_when_a_computation_is_added():
    N = ng.make_axis(2, "N")
    x = ng.placeholder([N])
    average = ng.mean(x[1:], out_axes=())
    transformer = allocate_transformer("numpy")
    short = transformer.computation(average, x)
    N.length = 3
    long = transformer.computation(average, x)
    assert short([1, 2]) == 2 and long([1, 2, 4]) == 3


MISUSES = [
    ("no axis 'Q'", lambda t: ng.sum(t.x, "Q")),
    ("must divide the axes", lambda t: ng.sum(t.x, [t.A], [t.A])),
    ("has no axes", lambda t: t.x + np.ones(3)),
    ("two lengths, 2 and 1", lambda t: t.x + ng.placeholder({"A": 1})),
    ("two lengths", lambda t: ng.dot(t.x, ng.placeholder({"B": 4}))),
    ("paired with 'B\\+1'", lambda t: ng.dot(t.x, ng.placeholder([ng.make_axis(4, "B") + 1]))),
    ("no axis 'A'", lambda t: ng.dot(t.x, t.b, over="A")),
    ("leaves out", lambda t: ng.axes_with_order(t.x, [t.A])),
    ("not among", lambda t: ng.broadcast(t.x, [t.A, t.C])),
    ("paired with 'B'", lambda t: ng.cast_axes(t.x, [t.B, t.A])),
    ("1 axes", lambda t: ng.cast_axes(t.x, [t.A])),
    ("appears twice", lambda t: ng.rename(t.x, {"A": "B"})),
    ("appears twice", lambda t: ng.map_roles(t.x, {"A": "Q", "B": "Q"})),
    ("do not fit", lambda t: ng.reshape(t.x, [t.C])),
    ("cannot be divided", lambda t: ng.reshape(t.x, [t.C, ng.make_axis()])),
    ("index 3 is outside axis 'B'", lambda t: t.x[0, 3]),
    ("3 indices", lambda t: t.x[0, 0, 0]),
    ("not an index", lambda t: t.x[t.b]),
    ("not an index", lambda t: t.x[[0, 1]]),
    ("not an index", lambda t: t.x[::0]),
    ("not a padding", lambda t: ng.pad(t.x, [-1, 0])),
    ("there are 2 tensors", lambda t: ng.stack([t.x, t.x], t.C)),
    ("different axes", lambda t: ng.concat_along_axis([t.x, t.b], t.B)),
    ("two lengths", lambda t: ng.concat_along_axis([t.x, t.x[1:]], t.B)),
    ("no tensors", lambda t: ng.stack([], t.C)),
    ("already have axis", lambda t: ng.one_hot(t.x, t.A)),
    ("does not fit", lambda t: ng.constant(np.ones((3, 2)), [t.A, t.B])),
    ("does not fit", lambda t: ng.variable([t.A, t.B], initial_value=np.ones(2))),
    ("cannot be an initial value", lambda t: ng.variable([t.B], initial_value=t.b)),
    ("expected numbers", lambda t: t.x + "one"),
    ("not an axis", lambda t: ng.placeholder((2, 3))),
    ("cannot be written", lambda t: ng.assign(t.x + 1, 0)),
    ("cannot be written", lambda t: ng.assign(ng.constant(1), 0)),
    ("not among", lambda t: ng.assign(t.b, t.x)),
    ("no value", lambda t: ng.assign(t.b, 0) + 1),
    ("not a scalar", lambda t: ng.deriv(t.x, t.x)),
    ("error's axes", lambda t: ng.deriv(t.x, t.x, t.b)),
    ("which axis holds the classes", lambda t: ng.accuracy(t.x, 0)),
    ("spans 4 positions", lambda t: ng.conv(t.x, ng.placeholder([t.C]), {"B": "C"})),
    ("stride must be", lambda t: ng.conv(t.x, t.b, {"B": "B"}, stride=0)),
    ("not a padding", lambda t: ng.conv(t.x, t.b, {"B": "B"}, padding="half")),
    ("no window slides", lambda t: ng.conv(t.x, t.b, {"B": "B"}, stride={"A": 2})),
    ("fits inside the padding", lambda t: ng.pool(t.x, {"B": 2}, padding=2)),
    ("'max' or 'avg'", lambda t: ng.pool(t.x, {"B": 2}, "sum")),
    ("not a result of pooling", lambda t: ng.unpool(t.x, t.x)),
    ("cannot write", lambda t: ng.scan(lambda h, x: (h, ng.assign(t.b, x)), 0, t.x, "A")),
    ("adds axes", lambda t: ng.scan(lambda h, x: (h + x, None), 0, t.x, "A")),
    ("must return a pair", lambda t: ng.scan(lambda h, x: h, 0, t.x, "A")),
    ("not built like init", lambda t: ng.scan(lambda h, x: ((h, h), h), 0, t.x, "A")),
    ("must be a function", lambda t: ng.scan(t.x, 0, t.x, "A")),
    ("by its name, not its position", lambda t: ng.sum(t.x, 0)),
    ("make_axis\\(length, name\\)", lambda t: ng.make_axis("A", 3)),
    ("a list of tensors", lambda t: ng.concat_along_axis(t.x, t.A)),
    ("no position 'A'", lambda t: ng.expand_dims(t.x, t.C, "A")),
    ("old: new", lambda t: ng.rename(t.x, ["P", "Q"])),
    ("expected numbers", lambda t: ng.uniform(t.x, None)),
    ("each parameter", lambda t: ng.computation(t.x + 1, [t.x])),
    ("into float64", lambda t: ng.scan(lambda h, x: (ng.cast(h, float), h), 0, t.x, "A")),
]


@pytest.mark.parametrize(("message", "misuse"), MISUSES, ids=[message for message, _ in MISUSES])
def test_misuse_is_refused_at_once_with_the_users_line(message, misuse):
    A, B, C = ng.make_axes({"A": 2, "B": 3, "C": 4})
    tensors = SimpleNamespace(A=A, B=B, C=C, x=ng.placeholder([A, B]), b=ng.variable([B]))
    with pytest.raises(ValueError, match=message) as caught:
        misuse(tensors)
    assert f"at {__file__}:{misuse.__code__.co_firstlineno}" in str(caught.value)


def test_losses_need_one_set_of_axes_to_contain_the_other():
    y, t = ng.placeholder({"A": 2, "N": 3}), ng.placeholder({"B": 2, "N": 3})
    for loss in (ng.cross_entropy_multi, ng.cross_entropy_binary, ng.mean_squared_error, ng.huber):
        with pytest.raises(ng.UnmatchedAxesError):
            loss(y, t)


def test_class_numbers_as_targets_are_refused():
    y, labels = ng.placeholder({"A": 2, "N": 3}), ng.placeholder({"N": 3})
    with pytest.raises(ValueError, match="one_hot"):
        ng.cross_entropy_multi(ng.softmax(y), labels)


def test_positional_habits_are_pointed_to_the_named_way():
    x = ng.variable({"A": 2})
    with pytest.raises(TypeError, match=r"ng\.dot"):
        x @ x
    with pytest.raises(TypeError, match=r"ng\.assign"):
        x[0] = 1


def test_ops_have_no_truth_value_and_cannot_be_iterated():
    x = ng.placeholder({"A": 2})
    with pytest.raises(TypeError, match="where"):
        bool(x > 0)
    with pytest.raises(TypeError):
        list(x)


def test_out_axis_is_ignored_with_a_warning_and_other_keywords_are_refused():
    x = ng.placeholder({"A": 2, "N": 3})
    with pytest.warns(UserWarning, match="out_axes") as warned:
        assert ng.sum(x, out_axis=()).axes.names == ("N",)
    assert warned[0].filename == __file__
    with pytest.raises(TypeError):
        ng.sum(x, axis=0)
