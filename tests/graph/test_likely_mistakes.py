"""Each likely mistake is reported at the user's line, and each way to say what is meant helps.

Axes that look alike warn, and the rest raise.
The project's tests run with `AxisWarning` as an error, so whatever is merely built here is quiet.
"""

import inspect
import warnings

import numpy as np
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer


def tensor(dtype=None, **lengths):
    return ng.placeholder(lengths, dtype)


def flagged(name, **flags):
    return ng.placeholder(ng.make_axis(4, name, **flags))


def value(op, *pairs):
    return allocate_transformer("numpy").computation(op, *pairs[::2])(*pairs[1::2])


def warned(build, match):
    """What `build`, a one-line function, gives. It must warn once, from that line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = build()
    assert [w.category for w in caught] == [ng.AxisWarning]
    assert match in str(caught[0].message)
    assert (caught[0].filename, caught[0].lineno) == (__file__, inspect.getsourcelines(build)[1])
    return result


def refused(build, match, error=ng.AxisError):
    """`build`, a one-line function, must raise, name that line and end with a fix."""
    with pytest.raises(error, match=match) as caught:
        build()
    rows = str(caught.value).split("\n")
    assert rows[1] == f"  at {__file__}:{inspect.getsourcelines(build)[1]}"
    assert len(rows[0].split(": ")) <= 2
    assert rows[-1][0].isupper() and rows[-1].endswith(".")


y, t = tensor(N=4, out=3), tensor(N=4, outt=3)
LOOKALIKES = [
    lambda: y - t,
    lambda: ng.maximum(y, t),
    lambda: y < t,
    lambda: ng.sum(y == t, out_axes=()),
    lambda: y & t,
    lambda: ng.where(y, t, 0),
    lambda: ng.where(1, y, t),
    lambda: ng.clip(y, t, None),
    lambda: ng.dot(y[0], t[0]),
    lambda: tensor(a=None) * tensor(b=None),
    lambda: tensor(a=1) * tensor(b=1),
    lambda: y[0] + ng.constant([1, 2, 3]),
    lambda: y - ng.one_hot(tensor(N=4), t.axes[1]),
    lambda: (y + ng.arange(y.axes[0])) - t,
    lambda: (y + ng.sum(ng.arange(y.axes[1]) * y, over="out")) - t,
    lambda: y - ng.rename(tensor(N=4, label=3), {"label": "outt"}),
    lambda: tensor(N=4) * tensor(n=4),
    lambda: tensor(N=4) * tensor(NN=4),
    lambda: tensor(N=None) * tensor(batch=None),
    lambda: tensor(REC=4) * tensor(RCE=4),
    lambda: tensor(REC=4) * tensor(time=4),
    lambda: ng.placeholder(ng.make_axis(4, "items", batch=True)) * tensor(itmes=4),
    lambda: flagged("batch", batch=True) * tensor(btach=4),
    lambda: flagged("time", recurrent=True) * tensor(tine=4),
    lambda: flagged("seq", recurrent=True) * tensor(REC=4),
    lambda: ng.flatten(y) + ng.flatten(ng.axes_with_order(y, ["out", "N"])),
    lambda: ng.flatten(y) + ng.flatten(t),
    lambda: ng.split_axis(y, "N", {"a": 1, "b": 4}) + ng.split_axis(y, "N", {"a": 1, "bb": 4}),
    lambda: ng.split_axis(y + ng.arange(y.axes[0]), "N", {"a": 2, "b": 2}) - t[0],
]


@pytest.mark.parametrize("build", LOOKALIKES)
def test_axes_that_look_alike(build):
    warned(build, "but different")


def test_only_known_lengths_are_called_equal():
    warned(lambda: y - t, "are equally long but")
    warned(lambda: tensor(a=None) * tensor(b=None), "are both of a fed length but")


@pytest.mark.parametrize("length", [4, None])
def test_axes_of_one_make_axes_call_are_known_to_differ(length):
    row, column, N, n = ng.make_axes(dict.fromkeys(["row", "column", "N", "n"], length))
    (other,) = ng.make_axes({"other": length})
    a, b = ng.placeholder(row), ng.placeholder(column)
    quiet = [a - b, ng.dot(a, b), ng.where(a, b, 0), a[1:] * b[1:], a * tensor(column=length)]
    quiet.append(ng.placeholder(N) * ng.placeholder(n))
    assert all(len(x.axes) == 2 for x in quiet)
    warned(lambda: a - ng.placeholder(other), "but different")
    warned(lambda: a - ng.placeholder(row - 1), "but different")


def test_a_draw_on_a_renamed_axis_with_a_length_of_its_own():
    points, other = tensor(point=3), ng.make_axis(3, "other")
    renamed = ng.rename(points, {"point": other})
    again = ng.rename(renamed, {other: "third"})
    draws = [ng.normal(renamed), ng.uniform(renamed.axes), ng.normal([other]), ng.normal(again)]
    assert all(len((points * x).axes) == 2 for x in [*draws, ng.ones_like(renamed)])
    warned(lambda: points * ng.normal({"pont": 3}), "but different")
    warned(lambda: points * ng.placeholder(other), "but different")


def test_the_message_names_both_axes_and_ends_with_the_fix():
    with pytest.raises(ng.AxisWarning, match=r"(?s)'out' and 'outt'.*ng\.outer\(x, y\) first\.$"):
        y - t


def test_a_warning_changes_no_value():
    a, b = tensor(a=2), tensor(b=2)
    difference = warned(lambda: a - b, "equally long")
    assert value(difference, a, [1, 2], b, [10, 20]).tolist() == [[-9, -19], [-8, -18]]


def test_ways_to_mean_every_combination():
    out, outt = y.axes[1], t.axes[1]
    left, right = ng.outer(t, y)
    assert left.axes.names == right.axes.names == ("N", "outt", "out")
    assert ng.outer(y[0], y)[0].axes.names == ("out", "N")
    twice = ng.tanh(ng.rename(ng.rename(y, {"out": "other"}), {"other": outt}))
    results = [
        left - right,
        ng.broadcast(y, left.axes) - t,
        ng.dot(y, t, over=()),
        ng.dot(tensor(N=4, out=3, k=2), tensor(k=2, outt=3)),
        ng.where(left, y, t),
        y * ng.exp(-ng.square(ng.arange(outt) + t)),
        y - twice,
        y - ng.cast_axes(y, t.axes),
        ng.rename(y, {"out": "i"}) - ng.rename(y + 1, {"out": ng.make_axis(3, "j")}),
        ng.scan(lambda state, x: (state, x * t[0]), None, y + ng.arange(out), "N")[1],
        ng.scan(lambda state, x: (state, x * 2), None, twice, "N")[1] - y,
    ]
    assert all(len(result.axes) == 3 for result in results)


@pytest.mark.parametrize("name", ["F", "in", "n_heads", "hidden", "REC"])
def test_the_batch_axis_is_unlike_other_names(name):
    assert (tensor(N=4) * tensor(**{name: 4})).axes.names == ("N", name)


def test_other_words_do_not_resemble_a_role():
    pairs = [
        *((tensor(REC=4), tensor(**{name: 4})) for name in ("res", "record", "recipe")),
        (flagged("batch", batch=True), tensor(branch=4)),
        (flagged("batch", batch=True), tensor(beach=4)),
        *((flagged("time", recurrent=True), tensor(**{x: 4})) for x in ("theme", "tile", "tide")),
        (tensor(N=4), flagged("sample", batch=False)),
        (tensor(REC=4), flagged("time", recurrent=False)),
    ]
    assert all(len((a * b).axes) == 2 for a, b in pairs)


def test_positions_and_renamings_are_followed_through_reshapes():
    row, column = ng.make_axes({"row": 2, "column": 3})
    grid, image = ng.arange(row) * 3 + ng.arange(column), ng.placeholder([row, column])
    products = [
        ng.flatten(grid) * tensor(frequency=6),
        ng.reshape(grid, {"pixel": 6}) * tensor(frequency=6),
        ng.split_axis(ng.flatten(grid), "(row*column)", {"a": 6}) * tensor(frequency=6),
        ng.flatten(image) * ng.flatten(ng.rename(image, {row: "i", column: "j"})),
    ]
    assert all(product.axes.lengths == (6, 6) for product in products)


def test_a_dot_that_sums_the_batch_axis():
    refused(lambda: ng.dot(y, y), "batch axis 'N'")
    refused(lambda: ng.dot(tensor(item=4), flagged("item", batch=True)), "batch axis 'item'")
    assert not ng.dot(ng.placeholder(y.axes[0] - 1), y[:, 0]).axes  # a dual says what is meant
    assert ng.dot(y, y, over="out").axes.names == ("N",)
    assert not ng.dot(y, y, over=["N", "out"]).axes


@pytest.mark.parametrize("name", ["batch", "Batch", "BATCH_SIZE", "batch_size"])
def test_an_axis_named_batch_is_the_batch_axis(name):
    plain = tensor(a=4, k=3)
    spellings = [
        tensor(**{name: 4}, k=3),
        ng.placeholder([ng.make_axis(4).named(name), plain.axes[1]]),
        ng.placeholder([ng.make_axis(4, name, recurrent=False), plain.axes[1]]),
        ng.rename(plain, {"a": name}),
        ng.cast_axes(plain, [name, "k"]),
        ng.cast_role(plain, {name: None, "k": None}),
        ng.split_axis(ng.flatten(plain), "(a*k)", {name: None, "k": 3}),
        tensor(**{name: 8}, k=3)[::2],
    ]
    assert [ng.sum(x).axes.names for x in spellings] == [(name,)] * len(spellings)
    assert (spellings[0] * flagged(name, batch=True)).axes.batch_axis().name == name
    feature = flagged(name, batch=False)
    same = [feature, feature[1:], ng.rename(feature, {name: name}), ng.cast_axes(feature, [name])]
    assert not any(ng.sum(x).axes for x in same)
    refused(lambda: spellings[0] + feature, "in one operand only")


x = tensor(Sample=4, k=3)
BY_DEFAULT = [
    lambda: ng.sum(x),
    lambda: x.mean(),
    lambda: ng.softmax(x),
    lambda: ng.logsumexp(x),
    lambda: ng.argmax(x),
    lambda: ng.variance(x),
    lambda: ng.L2_norm(x),
    lambda: ng.batch_size(x),
    lambda: ng.mean_squared_error(x, x),
    lambda: ng.cross_entropy_multi(ng.softmax(x, over="k"), x),
    lambda: ng.cross_entropy_binary(x, x),
    lambda: ng.max(tensor(seq_len=2)),
]


@pytest.mark.parametrize("build", BY_DEFAULT)
def test_a_feature_that_is_named_like_the_batch_or_like_time(build):
    refused(build, "treated as a feature")


def test_ways_to_say_which_axes_are_features():
    assert ng.sum(x, over="k").axes.names == ng.sum(x, out_axes="Sample").axes.names == ("Sample",)
    assert ng.sum(ng.placeholder(ng.make_axis(2, "time", recurrent=True))).axes.names == ("time",)
    assert not ng.sum(ng.placeholder(ng.make_axis(2, "time", recurrent=False))).axes
    assert not ng.sum(tensor(batch_norm=2, timestamp=3)).axes
    assert not ng.squared_L2(tensor(time=2)).axes  # it would reduce a recurrent axis too


marked = ng.placeholder([ng.make_axis(4, "Sample", batch=True), x.axes[1]])
PAIRINGS = [
    lambda: marked + x,
    lambda: ng.dot(x, marked, over="k"),
    lambda: ng.concat_along_axis([x, marked], "k"),
    lambda: ng.take(x, marked[:, 0], "k"),
    lambda: ng.assign(marked, x),
    lambda: ng.broadcast(x, marked.axes),
    lambda: ng.accuracy(x, marked[:, 0]),
    lambda: ng.normal(marked.axes, loc=x),
    lambda: ng.deriv(x * x, x, error=marked),
    lambda: tensor(N=2) * ng.placeholder(ng.make_axis(2, "N", batch=False)),
]


@pytest.mark.parametrize("build", PAIRINGS)
def test_one_name_with_different_flags(build):
    refused(build, "in one operand only")


def test_flags_do_not_matter_on_an_axis_that_the_result_lacks():
    signal = flagged("time", recurrent=True)
    assert ng.dot(signal, tensor(time=4, out=2)).axes.names == ("out",)
    assert ng.dot(marked, tensor(Sample=4), over="Sample").axes.names == ("k",)
    assert ng.conv(signal, tensor(time=2), {"time": "time"}).axes.recurrent_axis().length == 3
    assert ng.take(signal, tensor(np.int32, time=2), "time").axes.lengths == (2,)


def test_casting_to_an_axis_s_own_name_keeps_its_flags():
    assert ng.cast_axes(marked, ["Sample", "q"]).axes.batch_axis() == marked.axes[0]


def test_a_name_in_a_dict_or_one_that_an_axis_gets_back_keeps_its_flags():
    there = ng.rename(marked, {"Sample": "other"})
    further = ng.cast_axes(there, [ng.make_axis(4, "third"), "k"]) * 2
    results = [
        ng.rename(there, {"other": "Sample"}),
        ng.cast_axes(further, ["Sample", "k"]),
        ng.cast_axes(marked, {"Sample": 4, "k": 3}),
        ng.reshape(marked, {"Sample": 4, "one": 1, "k": 3}),
        ng.broadcast(marked, {"Sample": 4, "copy": 2, "k": 3}),
        ng.split_axis(marked, "Sample", {"Sample": 4, "one": 1}),
    ]
    assert not there.axes.batch_axes()
    assert all(ng.sum(marked * x).axes.names == ("Sample",) for x in results)


def test_flags_that_agree_and_flags_that_are_set_on_purpose():
    assert (tensor(N=2) * ng.placeholder(ng.make_axis(2, "N", batch=True))).axes.batch_axis()
    assert (ng.cast_axes(x, marked.axes) + marked).axes.batch_axis()


MIXING = [
    lambda: ng.reshape(y, ["out", "N"]),
    lambda: ng.reshape(tensor(C=6, N=4), [ng.make_axis(2), "N", ng.make_axis(3)]),
    lambda: ng.reshape(tensor(N=None, F=4), ["F", "N"]),
    lambda: ng.reshape(tensor(a=None, b=None), ["b", "a"]),
    lambda: ng.reshape(y, {"out": 4, "N": 3}),
    lambda: ng.reshape(tensor(I=2, N=None, C=3), ["N", ng.make_axis(6, "C")]),
]


@pytest.mark.parametrize("build", MIXING)
def test_a_reshape_that_mixes_an_axis(build):
    refused(build, "are mixed")


@pytest.mark.parametrize("batch", [5, None])
@pytest.mark.parametrize(
    ("parts", "merged"),
    [
        ({"I": 2, "J": 2, "C": 3}, {"C": 12}),
        ({"I": 2, "C": 3, "J": 2}, {"C": 12}),
        ({"C": 3, "H": 4, "i": 2, "W": 4, "j": 2}, {"C": 3, "H": 8, "W": 8}),
        ({"i": 2, "H": 4, "j": 2, "W": 4}, {"H": 8, "W": 8}),
    ],
)
def test_merging_neighbours_into_an_axis_and_splitting_them_off_mix_nothing(parts, merged, batch):
    for old, new in ((parts, merged), (merged, parts)):
        for first, last in (({"N": batch}, {}), ({}, {"N": batch})):
            axes = {**first, **new, **last}
            assert ng.reshape(tensor(**first, **old, **last), axes).axes.names == tuple(axes)


def test_reshapes_that_mix_nothing():
    z, rest = tensor(N=None, T=6, one=1, F=4), ng.make_axis(name="rest")
    for axes in (["N", rest], [rest, "F"], ["one", "N", "T", "F"], ["N", *ng.make_axes({"a": 24})]):
        assert len(ng.reshape(z, axes).axes) == len(axes)


def test_split_axis():
    z, data = tensor(T=None, N=2), np.arange(12).reshape(6, 2)
    split = ng.split_axis(z, "T", {"T": None, "k": 3})
    assert split.axes.names == ("T", "k", "N")
    np.testing.assert_array_equal(value(split, z, data), data.reshape(2, 3, 2))
    with pytest.raises(ng.AxisError, match="groups of 3"):
        value(split, z, data[:4])
    with pytest.raises(ng.AxisError, match="cannot be divided"):
        ng.split_axis(y, "N", {"a": 3, "b": 2})


@pytest.mark.parametrize("function", [ng.variance, ng.squared_L2, ng.L1_norm])
def test_axes_by_position_that_are_kept(function):
    refused(lambda: function(y, "out"), "kept, not reduced")
    assert function(y, "N", reduction_axes="out").axes.names == ("N",)
    assert function(y, over="out").axes.names == function(y, out_axes="N").axes.names == ("N",)
    assert not function(y, ()).axes


@pytest.mark.parametrize(
    "view",
    [y[:1], y[:1][0], ng.axes_with_order(y, ["out", "N"]), ng.rename(y, {"N": "M"}), ng.flatten(y)],
)
def test_a_derivative_with_respect_to_an_unused_view(view):
    total = ng.sum(y * y, out_axes=())
    refused(lambda: ng.deriv(total, view), "does not use this")
    ng.deriv(ng.sum(ng.stop_gradient(y) * (y > 0), out_axes=()), view)
    ng.deriv(ng.sum(ng.stop_gradient(view), out_axes=()) + total, view)
    ng.deriv(ng.sum(t, out_axes=()), view)


@pytest.mark.parametrize("length", [4, None])
@pytest.mark.parametrize("made", [lambda x: x, ng.value_of, ng.absolute])
def test_a_slice_that_the_dependent_uses_no_element_of_rightly_gets_zeros(length, made):
    fed = tensor(k=length)
    z = made(fed)
    first, second, rest = z[0], z[1], z[2:]
    gradients = ng.deriv(first**2 + ng.sum(rest), [first, second])
    assert value(gradients, fed, [3, 4, 5, 6]) == (6, 0)
    refused(lambda: ng.deriv(first**2, z[0]), "does not use this")
    refused(lambda: ng.deriv(first**2, z[:]), "does not use this")
    refused(lambda: ng.deriv(first**2 + ng.sum(z), second), "does not use this")


def test_slices_of_slices_are_told_apart():
    refused(lambda: ng.deriv(y[::-1][0][1], y[3][1:]), "does not use this")
    for used, other in [(y[0][0], y[0][1]), (y[1:][::2], y[::2]), (y[:, ::-1][:, 0], y[2][:2])]:
        assert not value(ng.deriv(ng.sum(used, out_axes=()), other), y, 1).any()


def test_a_second_derivative_may_rightly_miss_a_view():
    z = tensor(i=2)
    other = ng.rename(z, {"i": "j"})
    slope = ng.deriv(ng.sum(z * other), other)
    assert value(ng.deriv(ng.sum(slope), other), z, [1, 2]).tolist() == [0, 0]


@pytest.mark.parametrize("draw", [ng.normal, ng.uniform])
def test_noise_that_is_shared(draw):
    refused(lambda: draw(y.axes[1], y), "same noise")
    assert draw(y.axes, y[0]).axes == y.axes


@pytest.mark.parametrize(("dtype", "number"), [(np.float16, -1e9), ("bfloat16", 3.4e38)])
def test_a_number_that_overflows_a_narrow_float(dtype, number):
    mask = tensor(dtype, k=2)
    refused(lambda: (1 - mask) * number, "overflows", ValueError)
    refused(lambda: ng.where(mask, mask, number), "overflows", ValueError)
    assert ng.where(mask, mask * 65504, -np.inf).dtype == mask.dtype


def test_a_python_bool_as_a_condition():
    refused(lambda: ng.where(y is t, y, 0), "Python's False", ValueError)


def test_a_target_without_the_axis_of_the_classes():
    labels, p = tensor(np.int32, N=4), ng.softmax(y)
    refused(lambda: ng.cross_entropy_multi(p, labels), "lacks")
    refused(lambda: ng.cross_entropy_multi(y, labels), "lacks")
    tokens = ng.softmax(tensor(N=4, token=2, word=3), over="word")
    moved = ng.axes_with_order(tokens, ["word", "token", "N"])
    refused(lambda: ng.cross_entropy_multi(moved, tensor(N=4, token=2)), "lacks")
    assert ng.cross_entropy_multi(p, ng.one_hot(labels, y.axes[1])).axes.names == ("N",)
    assert ng.cross_entropy_multi(p, 1 / 3).axes.names == ("N",)


REDUCTIONS = [
    *(ng.sum, ng.prod, ng.max, ng.min, ng.mean, ng.variance, ng.argmax, ng.argmin, ng.logsumexp),
    *(ng.squared_L2, ng.L1_norm, ng.L2_norm, ng.tensor_size, ng.softmax, ng.log_softmax),
]


@pytest.mark.parametrize("function", REDUCTIONS)
def test_over_is_the_longer_keyword(function):
    data = np.random.default_rng(0).normal(size=(4, 3))
    longer = {"normalization_axes" if "softmax" in function.__name__ else "reduction_axes": "N"}
    found, expected = value([function(y, over="N"), function(y, **longer)], y, data)
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="twice"):
        function(y, over="N", **longer)


def test_argmax_takes_an_axis_where_its_dtype_goes():
    z = tensor(f=2, F=3)  # both are also NumPy's codes for dtypes
    assert ng.argmax(z, "F").axes.names == ng.argmin(z, z.axes[1]).axes.names == ("f",)
    assert ng.argmax(z, "int64").dtype == np.int64 and ng.argmax(y, "f").dtype == np.float32


def test_an_axis_that_is_renamed_into_another(transformer_factory):
    A, B = ng.make_axes({"a": 2, "b": None})
    u, v = ng.placeholder(A), ng.placeholder(B)
    product = ng.broadcast(u, [A, B]) * v
    call = transformer_factory().computation(product, u, v)
    B.name = "a"
    with pytest.raises(ng.AxisError, match="were different"):
        call([1, 2], [10, 20])
    with pytest.raises(ng.AxisError, match="were different"):
        ng.deriv(product, u, product)
    B.name = "c"
    np.testing.assert_allclose(call([1, 2], [10, 20]), [[10, 20], [20, 40]], rtol=1e-3)


def test_an_axis_that_is_renamed_away_from_its_equal():
    u, v = tensor(a=2), tensor(a=2)
    total = u + v
    u.axes[0].named("b")
    with pytest.raises(ng.AxisError, match="were one"):
        value(total, u, [1, 2], v, [3, 4])
