"""Imported models: their axes and weights, open lengths, and training them."""

import itertools

import numpy as np
import pytest
from onnx_helpers import assert_same, floats, imported, in_runtime, written
from scripts import process_settings_kept

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.frontends.onnx import load, save
from axgraph.frontends.positional import dims
from axgraph.lengths import Length
from axgraph.optimizers import Adam


def ints(*values):
    return np.array(values, np.int64)


ATTENTION = """
g (int64[batch_size, tokens] ids) => (float[batch_size, tokens, 4] y, float[a, b, c, d] p) {
    shape = Shape(ids)
    count = Gather(shape, one)
    end = Unsqueeze(count, first)
    places = Slice(table, first, end, first)
    words = Gather(table, ids)
    x = Add(words, places)
    halves = Concat<axis = 0>(shape, rest)
    split = Reshape(x, halves)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    steps = Range(zero, count, one)
    column = Unsqueeze(steps, second)
    seen = LessOrEqual(steps, column)
    masked = Where(seen, scores, low)
    p = Softmax(masked)
    mixed = MatMul(p, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    y = Reshape(back, joined)
}"""


@pytest.fixture
def attention(tmp_path):
    scalars = {"zero": np.int64(0), "one": np.int64(1), "low": np.float32(-1e9)}
    vectors = {"first": ints(0), "second": ints(1), "rest": ints(-1, 2), "joined": ints(0, 0, -1)}
    return written(tmp_path, ATTENTION, table=floats(9, 4), **scalars, **vectors)


def test_one_computation_serves_every_length(attention, transformer_factory):
    with transformer_factory() as transformer:
        run = imported(attention, transformer)
        for shape in (1, 1), (3, 5):
            ids = np.random.default_rng(0).integers(9, size=shape)
            for ours, theirs in zip(run(ids), in_runtime(attention, ids), strict=True):
                ng.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)
        with pytest.raises(ValueError, match="10"):
            run(np.zeros((1, 10), int))
        with pytest.raises(IndexError, match="9"):
            run([[9]])


@pytest.mark.parametrize("lengths", [{}, {"batch_size": 3}, {"batch_size": 3, "tokens": 5}])
def test_axes_take_the_names_of_symbols(attention, lengths):
    model = load(attention, lengths)
    batch, tokens = model.inputs["ids"].axes
    assert (batch.name, batch.length, batch.is_batch) == (
        "batch_size",
        lengths.get(batch.name),
        True,
    )
    assert (tokens.name, tokens.length) == ("tokens", lengths.get("tokens"))
    assert model.outputs["y"].axes[:2] == [batch, tokens]
    assert model.outputs["y"].axes.lengths == (batch.length, tokens.length, 4)
    if not lengths:
        assert model.outputs["p"].axes.names == ("batch_size", "b", "tokens", "tokens_1")


def test_repeated_and_nameless_symbols(tmp_path):
    model = load(
        written(tmp_path, "g (float[n, n, n_1, ?] x) => (float y) { y = Neg(x) }"), {"n": 2}
    )
    assert model.inputs["x"].axes.names == ("n", "n_2", "n_1", "x_3")
    assert model.inputs["x"].axes.lengths == (2, 2, None, None)


def test_wrong_lengths(attention):
    with pytest.raises(
        ValueError, match="no symbolic dimension 'batch'; it has 'batch_size', 'tok"
    ):
        load(attention, {"batch": 3})
    with pytest.raises(ValueError, match="length of 'tokens' must be a whole number"):
        load(attention, {"tokens": -1})


def test_length_that_the_import_needs_is_asked_for(tmp_path):
    path = written(tmp_path, "g (float[n, width] x) => (float y) { y = Squeeze(x) }")
    with pytest.raises(ValueError, match=r"length of 'width'(.|\n)*lengths=\{'width': \.\.\.\}"):
        load(path, {"n": 3})
    assert load(path, {"n": 3, "width": 1}).outputs["y"].axes.lengths == (3,)


def test_which_initialisers_are_trained(tmp_path):
    text = """
    g (float[n, 2, 3] x, float[2] scale) => (float y) {
        same = Identity(variance)
        a = BatchNormalization(x, scale, bias, mean, same)
        factors = Concat<axis = 0>(ones, two)
        b = Resize(a, "", factors)
        c = Mul(b, half)
        y = Add(c, shift)
    }"""
    vectors = {name: floats(2) ** 2 for name in ("scale", "bias", "mean", "variance", "unused")}
    others = {"ones": np.float32([1, 1]), "two": np.float32([2]), "shift": np.float32([1])}
    path = written(tmp_path, text, half=np.float32(0.5), **vectors, **others)
    model = load(path)
    assert list(model.inputs) == ["x"]
    assert list(model.variables) == ["scale", "bias", "shift"]
    assert set(model.outputs["y"].variables()) == set(model.variables.values())
    assert_same(imported(path)(floats(4, 2, 3)), in_runtime(path, floats(4, 2, 3)))


def test_fine_tuned_model_is_saved_with_its_new_weights(attention, tmp_path):
    model, ids = load(attention), np.array([[1, 2, 3], [4, 2, 8]])
    loss = ng.sum(ng.square(model.outputs["y"]))
    with ngt.allocate_transformer("numpy") as transformer:
        results = [ng.mean(loss, out_axes=()), Adam(0.1)(loss)]
        step = transformer.computation(results, model.inputs["ids"])
        losses = [step(ids)[0] for _ in range(10)]
        save(transformer, tmp_path / "tuned.onnx", model.inputs, model.outputs)
        predict = transformer.computation(list(model.outputs.values()), model.inputs["ids"])
    assert losses[-1] < losses[0] / 2
    assert_same(in_runtime(tmp_path / "tuned.onnx", ids[:1, :2]), predict(ids[:1, :2]))


BODIES = {
    "expand": """s = Shape(x)  head = Slice(s, first, second)
        t = Concat<axis = 0>(head, last, last)  open = Equal(t, last)  u = Where(open, second, t)
        z = ReduceSum(x, first)  y = Expand(z, u)""",
    "halves": """s = Shape<start = 2>(x)  h = Div(s, two)  a = Slice(x, first, h, two)
        r = Sub(s, h)  both = Concat<axis = 0>(h, r)  b, c = Split<axis = 2>(x, both)
        d = Add(a, b)  y = Concat<axis = 2>(c, d)""",
    "scaled": "s = Size(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  y = Div(x, r)",
    "backwards": "y = Slice(x, last, far, two, last)",
    "reflect": 'y = Pad<mode = "reflect">(x, pads)',
    "grouped": "y = Conv<group = 2, strides = [2], pads = [2, 1]>(x, w)",
    "same": 'y = Conv<group = 2, strides = [2], auto_pad = "SAME_UPPER">(x, w)',
    "transposed": "y = ConvTranspose<group = 2, strides = [3], output_padding = [1]>(x, w)",
    "average": """y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1,
        count_include_pad = 1>(x)""",
    "resize": 'y = Resize<mode = "linear">(x, "", scales)',
    "top": "y, i = TopK(x, two)",
    "logsumexp": "e = Exp(x)  s = ReduceSum(e, two)  y = Log(s)",
    "lstm": """t = Transpose<perm = [2, 0, 1]>(x)  s = Shape<end = 1>(x)
        counts = ConstantOfShape<value = int32[1] {3}>(s)
        y = LSTM<hidden_size = 3, direction = "bidirectional", clip = 1.5>(t, W, R, B, counts)""",
    "gru": """t = Transpose<perm = [2, 0, 1]>(x)  a, y = GRU<hidden_size = 3, direction = "reverse",
        linear_before_reset = 1, activations = ["HardSigmoid", "Elu"],
        activation_alpha = [0.3, 2.0], activation_beta = [0.4]>(t, GW, GR, GB)""",
    "loop": """s = Shape<start = 2>(x)  on = Constant<value = bool {1}>()
        y = Loop(s, on, x)
        <body = b (int64 i, bool c, float[n, 2, m] v) => (bool d, float[n, 2, m] u)
        { u = Sin(v)  limit = Constant<value_int = 4>()  d = Less(i, limit) }>""",
    "branch": """top = ReduceMax<keepdims = 0>(x)  limit = Constant<value_float = 2.0>()
        c = Less(top, limit)  y = If(c) <then_branch = t () => (float[n, 2, m] r) { r = Neg(x) },
        else_branch = e () => (float[n, 2, m] r) { r = Atan(x) }>""",
    "sequence": """q = SplitToSequence<axis = 1>(x)  one = Constant<value_int = 1>()
        a = SequenceAt(q, one)  r = SequenceErase(q)  s = SequenceConstruct(a, a)
        t = SequenceInsert(r, a)  y = ConcatFromSequence<axis = 0, new_axis = 1>(t)""",
    "function": "y = local.Scaled<by = 3.0>(x)",
}
FUNCTION = """<domain: "local", opset_import: ["": 18]>
Scaled <by> (x) => (y) { c = Constant<value_float: float = @by>()  y = Mul(x, c) }"""


@pytest.mark.parametrize("name", BODIES)
def test_open_lengths_against_the_runtime(name, tmp_path):
    stored = {"first": ints(0), "second": ints(1), "two": ints(2), "last": ints(-1)}
    stored |= {"far": ints(-(2**63)), "pads": ints(0, 0, 2, 0, 0, 1), "w": floats(2, 1, 3)}
    stored |= {"W": floats(2, 12, 2), "R": floats(2, 12, 3), "B": floats(2, 24)}
    stored |= {"GW": floats(1, 9, 2), "GR": floats(1, 9, 3), "GB": floats(1, 18)}
    text = f"g (float[n, 2, m] x) => (float[] y) {{ {BODIES[name]} }} {FUNCTION}"
    path = written(tmp_path, text, scales=np.float32([1, 1, 1.5]), **stored)
    run = imported(path)
    for shape in (1, 2, 4), (3, 2, 7), (2, 2, 40):
        assert_same(run(floats(*shape)), in_runtime(path, floats(*shape)))


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {name}(x)" for name in ["Asin", "Acos", "Atan", "Asinh", "Atanh", "Sinh", "Cosh"]),
        *(f"y = {name}(x)" for name in ["LogSoftmax", "Celu", "Mish", "LpNormalization"]),
        "e = Exp(x)  s = ReduceSum(e)  y = Log(s)",
        "k = Constant<value_ints = [2]>()  y, i = TopK(x, k)",
        "k = Constant<value_int = 1>()  y = CumSum<exclusive = 1, reverse = 1>(x, k)",
        "i = Constant<value = int64[2, 1] {1, 0}>()  u = Neg(x)  y = ScatterND(x, i, u)",
    ],
)
def test_gradient_of_a_composed_operator(body, tmp_path):
    model = load(written(tmp_path, f"g (double[2, 3] x) => (double y) {{ {body} }}"))
    values = np.array([[0.0, 0.5, -0.7], [0.9, -0.2, 0.3]])
    with process_settings_kept():
        ngt.set_transformer_factory(ngt.make_transformer_factory("numpy"))
        ng.testing.check_derivative(model.outputs["y"], model.inputs["x"], 1e-5, values, atol=1e-7)


def test_gaussian_draws_are_fresh_and_of_the_asked_spread(tmp_path):
    text = "g (float[n] x) => (float[n] y) { y = RandomNormalLike<mean = 3.0, scale = 2.0>(x) }"
    run = imported(written(tmp_path, text), ngt.allocate_transformer("numpy", rng_seed=0))
    (first,), (second,) = run(np.zeros(10_000)), run(np.zeros(10_000))
    np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.1)
    assert (first != second).any()


def test_slice_of_an_open_length_is_pythons():
    n = Length()
    bounds = [-dims.ENDLESS, -5, -1, 0, 1, 3, dims.ENDLESS]
    for start, stop, step in itertools.product(bounds, bounds, [-2, -1, 1, 3]):
        n.set(None)
        first, count = map(dims.extent, dims.sliced(dims.of(n), start, stop, step))
        for length in range(7):
            n.set(length)
            found = range(first.value, first.value + count.value * step, step)
            assert found == range(length)[start:stop:step]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "way", ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"]
)
def test_the_nearest_element_is_that_of_the_runtime(tmp_path, way, rounding):
    options = f'coordinate_transformation_mode = "{way}", nearest_mode = "{rounding}"'
    text = f'g (float[n] x) => (float[m] y) {{ y = Resize<{options}>(x, "", scales) }}'
    for scale in 1 / 3, 0.3, 0.7, 7 / 3:
        path = written(tmp_path, text, 19, scales=np.float32([scale]))
        for n in 9, 10, 21, 42:
            x = np.arange(n, dtype=np.float32)
            assert_same(imported(path)(x), in_runtime(path, x), 0)


@pytest.mark.parametrize("scale", [0.7, 1.05, 1 / 3])
def test_an_open_length_is_scaled_in_float32(tmp_path, scale):
    """Whether 1.05 times a multiple of 20 rounds up to a whole number depends on the multiple."""
    text = 'g (float[n] x) => (float[m] y) { y = Resize(x, "", scales) }'
    path = written(tmp_path, text, scales=np.float32([scale]))
    run = imported(path, ngt.allocate_transformer("cpu"))
    for n in 30, 60, 100, 120, 140, 180, 240:
        x = np.arange(n, dtype=np.float32)
        assert_same(run(x), in_runtime(path, x), 0)
