"""Shapes that depend on values, branches and open loops, against ONNX Runtime."""

import copy

import numpy as np
import pytest
from onnx_helpers import assert_same, floats, imported, in_runtime, written

import axgraph as ng
from axgraph.frontends import onnx
from axgraph.transformers import allocate_transformer

MASKED = """g (float[n, 3] x) => (float[n, 3] y, int64[2, k] at) {
    zero = Constant<value = float {0}>()
    mask = Greater(x, zero)
    at = NonZero(mask)
    rows = Transpose(at)
    kept = GatherND(x, rows)
    squares = Mul(kept, kept)
    y = ScatterND(x, rows, squares)
}"""
PREDICTED = """g (float[n, 3] x) => (float[1, t, 3] y) {
    sizes = Abs(x)
    total = ReduceSum<keepdims = 0>(sizes)
    count = Cast<to = 7>(total)
    front = Constant<value = int64[1] {0}>()
    length = Unsqueeze(count, front)
    one = Constant<value = int64[1] {1}>()
    shape = Concat<axis = 0>(one, length, one)
    ones = ConstantOfShape<value = float[1] {1}>(shape)
    peak = ReduceMax(x, front)
    y = Mul(ones, peak)
}"""
BRANCH = """g (float[n, 3] x) => (float[m, 3] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value = float {0}>()
    is_up = Greater(total, zero)
    y = If(is_up) <
        then_branch = a () => (float[m, 3] twice) { twice = Concat<axis = 0>(x, x) },
        else_branch = b () => (float[m, 3] turned) { turned = Neg(x) }>
}"""
LOOP = """g (float[n, 3] x) => (float[n, 3] y, float[t] totals) {
    yes = Constant<value = bool {1}>()
    y, totals = Loop("", yes, x) <body = b (int64 i, bool c, float[n, 3] v)
            => (bool more, float[n, 3] w, float size) {
        w = Add(v, v)
        size = ReduceL1<keepdims = 0>(w)
        limit = Constant<value = float {500}>()
        more = Less(size, limit)
    }>
}"""
UNIQUE = """g (float[n, 3] x) => (float[k, 3] y, int64[k] i, int64[n] back, int64[k] counts) {
    signs = Sign(x)
    y, i, back, counts = Unique<axis = 0, sorted = 0>(signs)
}"""
SUPPRESSED = """g (float[n, 3] x) => (int64[k, 3] y) {
    first = Constant<value = int64[1] {0}>()
    wide = Concat<axis = 1>(x, x)
    order = Constant<value = int64[4] {0, 1, 2, 4}>()
    corners = Gather<axis = 1>(wide, order)
    moved = Constant<value = float[4] {0, 0, 1, 2}>()
    shifted = Add(corners, moved)
    boxes = Unsqueeze(shifted, first)
    turned = Transpose(x)
    scores = Unsqueeze(turned, first)
    most = Constant<value = int64[1] {4}>()
    overlap = Constant<value = float[1] {0.2}>()
    y = NonMaxSuppression(boxes, scores, most, overlap)
}"""
MODELS = {name.lower(): text for name, text in dict(vars()).items() if name.isupper()}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("transformer", ["numpy", "cpu"])
def test_one_computation_serves_any_values(tmp_path, name, transformer):
    path = written(tmp_path, MODELS[name])
    call = imported(path, allocate_transformer(transformer))
    for x in (floats(12, 3), -floats(12, 3), -abs(floats(11, 3)) / 40):
        assert_same(call(x), in_runtime(path, x))


def test_gradients_copies_and_inspection_go_through_the_stages(tmp_path):
    model, values = onnx.load(written(tmp_path, MASKED)), floats(5, 3)
    x, transformer = model.inputs["x"], allocate_transformer("numpy")
    call = transformer.computation(ng.deriv(ng.sum(model.outputs["y"], out_axes=()), x), x)
    for each in (call, copy.deepcopy(call)):
        np.testing.assert_allclose(
            each(feed_dict={each.parameters[0]: values}), np.where(values > 0, 2 * values, 1)
        )
    assert "stage 2" in call.explain(values) and call.plan_count == 2
    assert call.profile(values, repeats=1).kernels
    with pytest.raises(ValueError, match="takes 1 values, but got 2"):
        call(values, values)


def test_later_stages_see_the_draws_that_gave_their_lengths(tmp_path):
    text = """g (float[n] x) => (float[k] y, float[n] drawn) {
        drawn = RandomUniformLike(x)
        kept = Greater(drawn, x)
        y = Compress(drawn, kept)
    }"""
    call = imported(written(tmp_path, text), allocate_transformer("cpu"))
    (y, drawn), (_, later) = (call(np.full(2000, 0.75)) for _ in range(2))
    np.testing.assert_array_equal(y, drawn[drawn > 0.75])
    assert 420 < len(y) < 580 and (drawn != later).all()


def test_draws_follow_their_distributions(tmp_path):
    text = """g (float[n] p, float[1, 3] logits) => (int32[n] coins, int64[1, 9000] picks) {
        coins = Bernoulli<dtype = 6>(p)
        picks = Multinomial<dtype = 7, sample_size = 9000>(logits)
    }"""
    call = imported(written(tmp_path, text), allocate_transformer("numpy", rng_seed=0))
    coins, picks = call(np.full(9000, 0.2), np.log([[0.1, 0.3, 0.6]]))
    assert (coins.dtype, picks.dtype, picks.shape) == (np.int32, np.int64, (1, 9000))
    np.testing.assert_allclose(
        [coins.mean(), *np.bincount(picks[0]) / 9000], [0.2, 0.1, 0.3, 0.6], atol=0.02
    )


def test_a_negative_length_names_its_node(tmp_path):
    call = imported(written(tmp_path, "g (int64[1] s) => (float[n] y) { y = ConstantOfShape(s) }"))
    assert call([2])[0].shape == (2,)
    with pytest.raises(ValueError, match=r"(?s)is -2, which is negative.*ConstantOfShape"):
        call([-2])


def test_only_the_chosen_branch_runs_and_the_model_can_be_saved_again(tmp_path):
    text = """g (float[3] x, int64 i, bool c) => (float y) {
        y = If(c) <then_branch = a () => (float one) { one = Gather(x, i) },
                   else_branch = b () => (float all) { all = ReduceSum<keepdims = 0>(x) }>
    }"""
    model, x = onnx.load(written(tmp_path, text)), np.float32([1, 2, 4])
    transformer = allocate_transformer("cpu")
    call = transformer.computation(model.outputs["y"], *model.inputs.values())
    assert (call(x, 99, False), call(x, 1, True)) == (7, 2)
    with pytest.raises(IndexError):
        call(x, 99, True)
    onnx.save(transformer, tmp_path / "again.onnx", model.inputs, model.outputs)
    assert [in_runtime(tmp_path / "again.onnx", x, 1, c)[0] for c in (False, True)] == [7, 2]
