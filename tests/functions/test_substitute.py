import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.testing import assert_allclose, executor

F, E = ng.make_axes({"f": 3, "extra": 4})


@pytest.mark.fixed_point
def test_replacements_are_simultaneous(transformer_factory):
    x, y = ng.placeholder(()), ng.placeholder(())
    with executor(ng.substitute({"d": [x - 2 * y]}, {x: y, y: x + 1}), x, y) as run:
        assert run(3, 1) == {"d": (-7,)}


@pytest.mark.beyond_flex("results are compared with floats")
def test_an_extra_axis_goes_through_layers_loops_and_gradients(transformer_factory):
    x, many = (
        ng.placeholder({"N": 2, "REC": 5, "f": 3}),
        ng.placeholder({"N": 2, "REC": 5, "extra": 4, "f": 3}),
    )
    model = nn.Sequential([nn.LSTM(3), nn.Affine(nout=2, activation=ng.softmax)])
    loss = ng.sum(ng.square(model(x)), out_axes=())
    results = [loss, *ng.deriv(loss, list(loss.variables()))]
    transformer = transformer_factory()
    data = np.random.default_rng(0).normal(size=(2, 5, 4, 3))
    together = transformer.computation(ng.substitute(results, {x: many}), many)(data)
    alone = transformer.computation(results, x)
    for k in range(4):
        for ours, theirs in zip(together, alone(data[:, :, k]), strict=True):
            assert_allclose(ours[k], theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.fixed_point
def test_loops_and_branches_go_by_element(transformer_factory):
    x, many = ng.placeholder(()), ng.placeholder([E])
    table = ng.constant([5.0, 6, 7], [F])
    doubled = ng.while_loop(lambda v: v < 8, lambda v: v * 2, x, 10)
    y = ng.cond(x < 3, lambda: ng.take(table, ng.cast(x, np.int32), F) * x, lambda: doubled)
    mapped = ng.substitute([y, ng.deriv(y, x)], {x: many})
    with executor([*mapped, ng.deriv(ng.sum(mapped[0]), many)], many) as run:
        found, *slopes = run([1, 3, 9, 2])
    assert_allclose(found, [6, 12, 9, 14])
    assert_allclose(slopes, [[6, 4, 1, 7]] * 2)


@pytest.mark.fixed_point
def test_a_users_rule_is_rebuilt_with_what_it_closes_over(transformer_factory):
    x, scale, many = ng.placeholder([F]), ng.placeholder(()), ng.placeholder([E])
    y = ng.custom_gradient(x, [x], lambda error: [error * scale])
    total = ng.sum(ng.substitute(y * scale, {scale: many}), out_axes=())
    with executor(ng.deriv(total, x), x, many) as run:
        assert_allclose(run(0, [1, 2, 3, 0]), [14] * 3)


def test_draws_are_shared_along_an_extra_axis(transformer_factory):
    x, many = ng.placeholder([F]), ng.placeholder([E, F])
    with executor(ng.substitute(x + ng.uniform([F]), {x: many}), many) as run:
        found = run(0)
    assert (found == found[0]).all() and len(set(found[0])) == 3


def test_a_replacement_may_have_other_lengths():
    x, longer = ng.placeholder({"N": 2}), ng.placeholder({"N": 4})
    y = ng.substitute(ng.mean(x[1:] * ng.arange(x.axes[0])[1:], over="N"), {x: longer})
    assert ng.evaluate(y, {longer: [9, 1, 1, 2]}) == 3


def test_what_is_refused():
    x, v = ng.placeholder([F]), ng.variable([F])
    with pytest.raises(ng.AxisError, match="already use the extra axis"):
        ng.substitute(x * ng.placeholder([E]), {x: ng.placeholder([E, F])})
    with pytest.raises(ng.AxisError, match="reach an assignment"):
        ng.substitute(ng.assign(v, x), {x: ng.placeholder([E, F])})


def in_inference(layer, x):
    with nn.Layer.inference_mode_on():
        return layer(x)


IMAGES, SEQUENCES = {"N": 2, "C": 2, "H": 4, "W": 4}, {"N": 2, "REC": 3, "f": 4}
LAYERS = {
    "convolution": (IMAGES, lambda x: nn.Pooling((2, 2))(nn.Convolution((2, 2, 3))(x))),
    "deconvolution": (IMAGES, lambda x: nn.Deconvolution((2, 2, 3))(x)),
    "batch norm": (IMAGES, lambda x: in_inference(nn.BatchNorm(), x)),
    "layer norm": (SEQUENCES, lambda x: nn.LayerNorm()(x)),
    "attention": (SEQUENCES, lambda x: nn.Attention(2, causal=True)(x)),
    "gru": (SEQUENCES, lambda x: nn.GRU(3, reset_cells=True)(x)),
    "both ways": (SEQUENCES, lambda x: nn.BiRNN(3, sum_out=True, reset_cells=True)(x)),
    "table": (SEQUENCES, lambda x: nn.LookupTable(4, 2)(ng.argmax(x, "f"))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_of_layers_along_an_extra_axis(name):
    axes, layer = LAYERS[name]
    x, many = ng.placeholder(axes, np.float64), ng.placeholder({"extra": 2, **axes}, np.float64)
    loss = ng.sum(ng.sin(layer(x)), out_axes=())
    results = [loss, *ng.deriv(loss, list(loss.variables()))]
    data = np.random.default_rng(0).normal(size=many.axes.lengths)
    together = ng.evaluate(ng.substitute(results, {x: many}), {many: data})
    for k in range(2):
        for ours, theirs in zip(together, ng.evaluate(results, {x: data[k]}), strict=True):
            assert_allclose(ours[k], theirs, rtol=1e-5, atol=1e-6)


def test_a_branch_is_checked_only_where_it_is_chosen():
    x, y = ng.placeholder(()), ng.placeholder(())
    table = ng.constant([1, 2, 3], {"k": 3})
    z = ng.cond(
        (x + y < 3) & (x > 0),
        lambda: ng.take(table, ng.cast(x + y, np.int32), "k") * ng.log(x),
        lambda: 0,
    )
    xs, ys = ng.placeholder([F]), ng.placeholder({"g": 2})
    slopes = ng.substitute(ng.deriv(z, x), {x: xs, y: ys})
    transformer = ng.transformers.allocate_transformer("numpy", check_nans=True)
    found = transformer.computation(slopes, xs, ys)([0, 2, 1], [0, 1])
    assert found.tolist() == [[0, 0], [1.5, 0], [2, 3]]


ENCLOSING = {
    "nothing": lambda f, x: f(x),
    "cond": lambda f, x: ng.cond(x > 0, lambda: f(x), lambda: x),
    "scan": lambda f, x: ng.scan(lambda h, _: (f(h), None), x, None, {"T": 1})[0],
    "recompute": lambda f, x: ng.recompute(f)(x),
}


@pytest.mark.parametrize("name", ENCLOSING)
def test_what_is_skipped_for_accuracy_can_be_replaced_and_fed(name):
    x, number = ng.placeholder((), np.float64, example=1), ng.constant(2.0)
    logits, given = ng.placeholder([F], example=0), ng.placeholder([F], example=[0.5, 0.25, 0.25])
    y, target = ng.softmax(logits), ng.constant([1, 0, 0], [F])
    loss = ENCLOSING[name](lambda x: ng.cross_entropy_multi(y, target * x) + x * number, x)
    assert_allclose(ng.evaluate(loss, {y: given.example, number: 3}), np.log(2) + 3, rtol=1e-6)
    if name in ("nothing", "scan"):  # whose step leaves the logarithm outside
        assert_allclose(ng.evaluate(ng.deriv(loss, y)), [-3, 0, 0], rtol=1e-6)
    else:
        with pytest.raises(ValueError, match="skips these probabilities"):
            ng.deriv(loss, y)

    y, loss = ng.substitute([y, loss], {logits: logits + 1})
    loss = ng.substitute(loss, {y: given, number: 3})
    found, slopes = ng.evaluate([loss, ng.deriv(loss, given)])
    assert_allclose(found, np.log(2) + 3, rtol=1e-6)
    assert_allclose(slopes, [-2, 0, 0])


def test_an_assignment_moves_to_other_storage():
    v, longer = ng.variable([F]), ng.variable({"f": 5})
    marked = ng.sequential([ng.assign(v[-1:], 7), v])
    assert ng.evaluate(ng.substitute(marked, {v: longer})).tolist() == [0, 0, 0, 0, 7]
    with pytest.raises(ng.AxisError, match="reach an assignment"):
        ng.substitute(marked, {v: ng.variable([E, F])})
    with pytest.raises(ValueError, match="step cannot write"):
        ng.scan(lambda h, _: (ng.substitute(marked, {v: longer})[0], None), 0, None, E)


def test_a_gradients_rule_is_carried_through_thousands_of_substitutions():
    x = ng.placeholder(())
    y = ng.custom_gradient(x, x, lambda error, x=x: error * 3 * x)
    for _ in range(2000):
        old, x = x, ng.placeholder(())
        y = ng.substitute(y, {old: x})
    assert ng.evaluate(ng.deriv(y, x), {x: 2}) == 6
