"""Each pass does its job on a small program, whose values stay those of the plain interpreter."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.ir import nodes
from axgraph.ir.ordering import ordered
from axgraph.ir.program import all_nodes
from axgraph.passes import DEFAULT
from axgraph.transformers import allocate_transformer

T, N, F, H, K = ng.make_axes({"T": 6, "N": 5, "F": 7, "H": 4, "K": 4})


def fed(*axes):
    return ng.placeholder(axes, np.float64)


def rewritten(results, passes):
    """The program that `passes` make, once it has given the same values as with no passes."""
    computation, made = ng.computation(results, "all"), []
    rng = np.random.default_rng(0)
    feeds = [rng.normal(size=x.axes.lengths) / 2 for x in computation.parameters]
    found, expected = (
        allocate_transformer("numpy", passes=chosen, rng_seed=0).add_computation(computation)(
            *feeds
        )
        for chosen in ([*passes, lambda program: made.append(program) or program], ())
    )
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12, strict=True)
    return made[0]


def without(name):
    return [other for other in DEFAULT if other != name]


def of_kind(kind, found):
    return [node for node in found if isinstance(node, kind)]


def count(kind, program):
    return len(of_kind(kind, all_nodes(program.roots)))


def functions(program):
    return sorted(node.function for node in of_kind(nodes.Map, all_nodes(program.roots)))


def products_in_loops(program):
    loops = of_kind(nodes.Scan, ordered(program.roots))
    return [len(of_kind(nodes.Contract, ordered(loop.body.outputs))) for loop in loops]


def test_simplify_drops_identities_but_nothing_that_may_be_a_nan():
    x = fed(F)
    assert functions(rewritten([ng.negative(-(x * 1 + 0)) / 1], ["simplify"])) == []
    assert functions(rewritten([x**2], ["simplify"])) == ["multiply"]
    assert functions(rewritten([x * 0, x - x], DEFAULT)) == ["multiply", "subtract"]


def test_simplify_computes_before_it_broadcasts():
    program = rewritten([ng.exp(ng.broadcast(fed(F), [N, F]))], ["simplify"])
    assert [node.shape for node in of_kind(nodes.Map, ordered(program.roots))] == [(7,)]


def test_fold_computes_constants_but_keeps_no_huge_ones():
    table = ng.sin(ng.constant(np.arange(7), [F], np.float64)) * 2
    assert functions(rewritten([fed(F) + table], ["fold"])) == ["add"]
    rows, columns = (ng.arange(ng.make_axis(500)) for _ in range(2))
    assert functions(rewritten([rows * columns], ["fold"])) == ["multiply"]


def test_share_merges_equal_work_but_no_two_draws():
    x, y = fed(F), fed(F)
    assert functions(rewritten([ng.sin(x * y), ng.sin(y * x)], ["cse"])) == ["multiply", "sin"]
    first, second = rewritten([ng.uniform([F]), ng.uniform([F])], DEFAULT).results
    assert first is not second


def test_dead_drops_unused_state_and_writes_that_change_nothing():
    start, v = fed(H), ng.variable([H])
    (used, _), _ = ng.scan(
        lambda s, x: ((s[0] + x, ng.sin(s[1])), ng.cos(x)), (start, start), fed(T, H), T
    )
    program = rewritten([used, ng.assign(v, v)], ["dce"])
    assert functions(program) == ["add"] and not program.writes


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, w: ng.sum(x * w, F),
        lambda x, w: ng.mean(-(w * x) * 3, F),
        lambda x, w: ng.deriv(ng.sum(ng.sin(ng.sum(x * w, F)), out_axes=()), w),
    ],
)
def test_a_sum_of_products_is_a_contraction(spelling):
    program = rewritten([spelling(fed(N, F), fed(F, H))], DEFAULT)
    assert count(nodes.Contract, program) >= 1
    maps = of_kind(nodes.Map, ordered(program.roots))
    assert all(node.size < N.length * F.length * H.length for node in maps)


def test_a_convolutions_input_gradient_is_a_convolution():
    x, filters = ng.placeholder({"N": 2, "C": 3, "W": 30}, np.float64), fed(K, ng.make_axis(3, "S"))
    y = ng.conv(x, filters, {"W": "S"}, padding="same")
    results = [ng.deriv(y, x, ng.sin(y))]
    assert count(nodes.Fold, rewritten(results, without("convolutions"))) == 1
    assert count(nodes.Fold, rewritten(results, DEFAULT)) == 0


def test_small_pooling_windows_are_written_out():
    x = fed(N, T, H)
    y = ng.pool(x, {T: 2, H: 2})
    results = [y, ng.deriv(y, x, y)]
    assert count(nodes.Reduce, rewritten(results, without("windows"))) == 2
    assert count(nodes.Reduce, rewritten(results, DEFAULT)) == 0


def test_joins_are_not_built_to_be_taken_apart_or_added_up():
    x = fed(T)
    joined = ng.concat_along_axis([x, ng.sin(x)], T)
    assert count(nodes.Assemble, rewritten([joined[7:10]], ["joins"])) == 0
    gradient = ng.deriv(ng.sum(x[:2]) * ng.sum(x[2:4]) * ng.sum(x[4:]), x)
    assert count(nodes.Assemble, rewritten([gradient], ())) == 3
    assert count(nodes.Assemble, rewritten([gradient], ["joins"])) == 1


def gated_cell():
    """The cost of a cell with three gates, and its weights."""
    inputs, recurrent = [fed(F, K) for _ in range(3)], [fed(H, K) for _ in range(3)]

    def step(h, x):
        a, b, c = (ng.dot(x, w) + ng.dot(h, u) for w, u in zip(inputs, recurrent, strict=True))
        return (ng.rename(ng.sigmoid(a) * ng.tanh(b) + ng.sin(c), {K: H}),) * 2

    _, states = ng.scan(step, fed(N, H), fed(T, N, F), T)
    return ng.sum(ng.sin(states), out_axes=()), [*inputs, *recurrent]


def test_the_inputs_projection_leaves_the_loop_and_the_gates_merge():
    cost, _ = gated_cell()
    assert products_in_loops(rewritten([cost], ())) == [6]
    assert products_in_loops(rewritten([cost], ["hoist"])) == [3]
    assert products_in_loops(rewritten([cost], ["merge_gates"])) == [2]
    assert products_in_loops(rewritten([cost], DEFAULT)) == [1]


def test_weight_gradients_are_computed_after_the_backward_loop():
    cost, weights = gated_cell()
    results = [cost, *ng.deriv(cost, weights)]
    assert products_in_loops(rewritten(results, without("sink")))[1] > 1
    assert products_in_loops(rewritten(results, DEFAULT)) == [1, 1]


def test_the_gates_weight_gradients_are_one_product_for_each_operand():
    cost, weights = gated_cell()
    results = ng.deriv(cost, weights)
    apart, together = (
        sum(isinstance(node, nodes.Contract) for node in ordered(rewritten(results, names).roots))
        for names in (without("slices"), DEFAULT)
    )
    assert apart - together == 6 - 2


def test_the_gradient_of_a_normalisation_makes_its_sums_in_one_pass():
    x, error = (ng.placeholder({"N": 4096, "C": 32}) for _ in range(2))
    centred = x - ng.mean(x, "N")
    gradient = ng.deriv(centred / ng.sqrt(ng.mean(centred * centred, "N")), x, error)
    feeds = np.random.default_rng(0).standard_normal((2, 4096, 32), np.float32)
    ours, plain = (
        allocate_transformer("cpu", passes=passes).computation(gradient, x, error)
        for passes in (DEFAULT, [name for name in DEFAULT if name != "sums"])
    )
    np.testing.assert_allclose(ours(*feeds), plain(*feeds), atol=1e-5)
    assert ours.explain().count("sum [4096, 32]") == plain.explain().count("sum [4096, 32]") - 1


def test_a_depthwise_gradient_and_a_loss_need_no_zeros_to_add_to():
    x, w = ng.placeholder({"H": 20, "W": 20, "C": 16}), ng.placeholder({"C": 16, "R": 3, "S": 3})
    labels = ng.placeholder({"H": 20, "W": 20}, np.int32)
    y = ng.conv(x, w, {"H": "R", "W": "S"}, padding=1, keep="C")
    gradient = ng.deriv(ng.sum(ng.logsumexp(y, "C") - ng.take(y, labels, "C"), out_axes=()), x)
    rng = np.random.default_rng(0)
    feeds = rng.random((20, 20, 16)), rng.random((16, 3, 3)), rng.integers(0, 16, (20, 20))
    ours = allocate_transformer("cpu").computation(gradient, x, w, labels)
    plain = allocate_transformer("numpy", passes=()).computation(gradient, x, w, labels)
    np.testing.assert_allclose(ours(*feeds), plain(*feeds), atol=1e-5)
    assert "fold [" not in ours.explain() and "scatter [" not in ours.explain()


@pytest.mark.parametrize("order", ["NTK", "KNT"])
def test_the_gradient_of_attention_reuses_its_result(order):
    lengths = {"N": 1, "T": 9, "K": 4}
    scores, error = (
        ng.placeholder({"T": 9, "S": 11}),
        ng.placeholder({k: lengths[k] for k in order}),
    )
    values = ng.placeholder({"K": 4, "S": 11})
    y = ng.broadcast(ng.dot(ng.softmax(scores, "S"), values), error.axes)
    results, inputs = [y, ng.deriv(y, scores, error)], (scores, values, error)
    feeds = [np.random.default_rng(0).standard_normal(op.axes.lengths) for op in inputs]
    ours, plain = (
        allocate_transformer("cpu", passes=passes).computation(results, *inputs)
        for passes in (DEFAULT, [name for name in DEFAULT if name != "reassociate"])
    )
    np.testing.assert_allclose(ours(*feeds)[1], plain(*feeds)[1], atol=1e-6)
    assert ours.explain().count("sum [9, 11]") == plain.explain().count("sum [9, 11]") - 1
