"""Exported models pass the checker, and give axgraph's results in ONNX Runtime."""

import runpy
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from cases import CASES
from networks import NETWORKS, train
from onnx_helpers import assert_same, floats, imported, in_runtime
from random_programs import EFFECTS, RandomProgram
from science_cases import FOURIER, LINALG
from scripts import EXAMPLES

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import graph, nn
from axgraph.frontends.onnx import load, save
from axgraph.frontends.onnx.reading.operators import all_nodes
from axgraph.frontends.onnx.writing.writer import RULES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def numpy():
    return ngt.allocate_transformer("numpy", rng_seed=0)


def exported(path, inputs, outputs, transformer=None):
    """Save and check the model. Returns the same graph as a computation."""
    transformer = transformer or numpy()
    names = {f"x{k}": x for k, x in enumerate(inputs)}, {f"y{k}": y for k, y in enumerate(outputs)}
    save(transformer, path, *names)
    onnx.checker.check_model(path, full_check=True)
    return transformer.computation(outputs, *inputs)


def operators(path):
    return Counter(node.op_type for node in all_nodes(onnx.load(path).graph.node))


REFUSED = [
    *LINALG,
    *FOURIER,
    *(
        case
        for case in CASES
        if case.name in ("lgamma", "digamma", "erfc", "erfinv", "log_ndtr", "arctan2")
        or case.name in ("cumprod", "cummax", "logcumsumexp", "searchsorted")
    ),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case.name)
def test_what_onnx_lacks_is_refused_by_name(case, path):
    inputs, y = case.graph(np.float32)
    name = {"inv": "solve", "expm": "while_loop", "logcumsumexp": "cummax", "ifft": "fft"}
    name["irfft_odd"] = "fft"  # along its first axis
    with pytest.raises(ValueError, match=f"cannot export {name.get(case.name, case.name[:2])}"):
        exported(path, inputs, [y])
    assert not path.exists()


@pytest.mark.parametrize("lengths_known", [True, False], ids=["fixed", "fed"])
@pytest.mark.parametrize("case", [c for c in CASES if c not in REFUSED], ids=lambda c: c.name)
@pytest.mark.slow
def test_op_and_its_gradient(case, lengths_known, path):
    inputs, y = case.graph(np.float32, lengths_known)
    results = [y]
    if y.dtype == np.float32:
        results += ng.deriv(y, [x for x in inputs if x.dtype == np.float32], ng.cos(y))
    values = [value.astype(x.dtype) for x, value in zip(inputs, case.values(), strict=True)]
    expected = exported(path, inputs, results)(*values)
    assert_same(imported(path)(*values), expected)
    if lengths_known or case.name != "scan_of_nothing":  # ONNX Runtime refuses a Scan of no steps
        assert_same(in_runtime(path, *values), expected)


def test_a_lookup_that_all_steps_share_at_a_fed_length(path):
    xs, k = ng.placeholder({"T": None}), ng.placeholder((), np.int32)
    w = ng.variable({"V": 3}, initial_value=[1, 2, 3])
    y, _ = ng.scan(lambda s, x: (s + x * ng.take(w * w, k, "V"), None), 0.0, xs, "T")
    exported(path, [xs, k], [y, ng.deriv(y, w)])
    total, gradient = in_runtime(path, np.float32([1, 4]), np.array(2, np.int32))
    assert total == 45 and gradient.tolist() == [0, 0, 30]


@pytest.mark.parametrize("seed", range(6))
def test_random_program(seed, path):
    program = RandomProgram(seed, dtype=np.float32, without=EFFECTS)
    feeds, (bounds, _) = program.feeds[0], program.expected()
    program.batch.length = None if program.batch_is_fed else program.batch.length
    exported(path, list(feeds), program.results)
    results = in_runtime(path, *(np.asarray(value, op.dtype) for op, value in feeds.items()))
    for actual, (value, slack) in zip(results, bounds, strict=True):
        assert actual.shape == value.shape
        assert (np.abs(actual - value) <= slack).all()


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("mlp", {"MatMul": 2}),
        ("conv_net", {"Conv": 2, "MaxPool": 2, "AveragePool": 1, "MatMul": 1, "Gather": 0}),
        ("lstm", {"Scan": 1}),
        ("transformer", {"Softmax": 1, "Gather": 3}),
    ],
)
def test_trained_network(name, wanted, path, transformer_factory):
    network = NETWORKS[name]()
    with transformer_factory() as transformer:
        train(network, transformer, steps=2)
        network.x.axes.batch_axis().length = None
        exported(path, [network.x], [network.output], transformer)
        reference = numpy()
        for op in ng.Op.ordered_ops(network.output):
            if op.is_persistent:
                reference.set_value(op, transformer.get_value(op))
    predict = reference.computation([network.output], network.x)
    assert {kind: operators(path)[kind] for kind in wanted} == wanted
    for values in network.feeds[0], network.feeds[0][:1]:
        assert_same(in_runtime(path, values), predict(values))
        assert_same(imported(path)(values), predict(values))


@pytest.mark.parametrize(
    ("script", "arguments", "lengths", "dtype"),
    [
        ("fashion_convnet", [], {"H": 28, "W": 28}, np.float32),
        ("char_model", ["lstm"], {"REC": None}, np.int32),
        ("char_model", ["gru"], {"REC": None}, np.int32),
        ("char_model", ["transformer"], {"REC": 9}, np.int32),
        ("digit_strings_ctc", [], {"REC": None, "H": 8}, np.float32),
    ],
)
def test_model_of_an_example(script, arguments, lengths, dtype, path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    build_model = runpy.run_path(EXAMPLES / f"{script}.py")["build_model"]
    x = ng.placeholder(ng.make_axes({"N": None, **lengths}), dtype)
    with nn.Layer.inference_mode_on():
        predict = exported(path, [x], [build_model(*arguments, ng.make_axis(10, "Y"))(x)])
    for size in 1, 3:
        shape = [size, *(length or size + 4 for length in lengths.values())]
        values = np.random.default_rng(size).integers(10, size=shape).astype(dtype)
        assert_same(in_runtime(path, values), predict(values))


WINDOWS = {
    "same": lambda x, w: ng.conv(x, w, {"H": "R"}, 2, "same"),
    "causal": lambda x, w: ng.conv(x, w, {"H": "R"}, 1, "causal", 2),
    "depthwise": lambda x, w: ng.conv(x, w, {"H": "R"}, padding=1, keep="C"),
    "transposed": lambda x, w: ng.conv_transpose(x, w, {"H": "R"}, 2, 1, output_padding=1),
    "transposed_same": lambda x, w: ng.conv_transpose(x, w, {"H": "R"}, 4, "same"),
    "max": lambda x, w: ng.pool(x, {"H": 3}, "max", 2, 1, ceil_mode=True),
    "avg": lambda x, w: ng.pool(x, {"H": 3}, "avg", 2, 1, ceil_mode=True),
    "avg_same": lambda x, w: ng.pool(x, {"H": 4}, "avg", 3, "same"),
    "avg_of_zeros": lambda x, w: ng.pool(ng.pad(x, {"H": 1}), {"H": 3}, "avg"),
    "slices": lambda x, w: x[:, -2:0:-2] * x[:, -1] + ng.sum(x[:, 2:6][:, 1::3], "H"),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_lengths_that_follow_from_the_feed(name, path):
    N, H, C, R, K = ng.make_axes({"N": None, "H": None, "C": 2, "R": 3, "K": 4})
    x = ng.placeholder([N, H, C])
    y = WINDOWS[name](x, ng.variable([K, R, C], initial_value=floats(4, 3, 2)))
    run = exported(path, [x], [y, ng.mean(y, "H"), ng.deriv(y, x, y)])
    again = imported(path)
    for length in range(3, 9):
        values = floats(2, length, 2)
        assert_same(in_runtime(path, values), run(values))
        assert_same(again(values), run(values))
    if name.startswith("transposed"):
        assert operators(path)["ConvTranspose"]


def test_names_of_axes(path):
    N, H, C, R = ng.make_axes({"N": None, "height": None, "colour": 3, "R": 2})
    x, extra = ng.placeholder([N, H, C]), ng.placeholder([ng.make_axis(name="N"), ng.make_axis(2)])
    y = ng.conv(x, ng.variable([R], initial_value=1, name="filter"), {H: R})
    exported(path, [x, extra], [y * extra[:, 0]])
    proto = onnx.load(path).graph
    shapes = [entry.type.tensor_type.shape.dim for entry in (*proto.input, *proto.output)]
    assert [[(d.dim_param or d.dim_value, d.denotation) for d in shape] for shape in shapes] == [
        [("N", ""), ("height", ""), (3, "colour")],
        [("N", ""), (2, "")],
        [("N", ""), ("height_1", "height"), (3, "colour")],
    ]
    model = load(path)
    assert model.inputs["x0"].axes == model.outputs["y0"].axes == x.axes
    assert list(model.variables) == ["filter"]


def test_shared_weights_stay_shared_and_statistics_are_not_trained(path):
    x = ng.placeholder(ng.make_axes({"N": None, "F": 3}))
    w = ng.variable(ng.make_axes({"F": 3, "H": 2}), initial_value=floats(3, 2), name="w")
    shift = ng.persistent_tensor(x.axes[1:], initial_value=2)
    run = exported(path, [x], [ng.dot(ng.dot(x - shift, w), w)])
    assert list(load(path).variables) == ["w"]
    assert_same(in_runtime(path, floats(4, 3)), run(floats(4, 3)))


def test_graph_is_cut_at_any_input(path):
    x = ng.placeholder(ng.make_axes({"N": None, "H": 6}))
    middle = ng.pad(x + ng.uniform(x), {"H": 1})
    run = exported(path, [middle], [ng.pool(middle, {"H": 2}, "avg"), middle])
    assert_same(in_runtime(path, floats(2, 8)), run(floats(2, 8)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "float16"])
def test_dtypes(dtype, path):
    x, y = (ng.placeholder(ng.make_axes({"N": 6}), dtype) for _ in range(2))
    results = [x * y, x - y, x // y, x % y, ng.where(x < y, x, y), ng.maximum(x, y), ng.max(x, "N")]
    values = np.array([[100, 7, 0, 3, -7, 1], [3, -2, 5, 0, 2, 1]]).astype(dtype)
    expected = exported(path, [x, y], results)(*values)
    assert_same(in_runtime(path, *values), expected, 0)


def test_bfloat16_rounds_as_it_does_here(path):
    x = ng.placeholder(ng.make_axes({"F": 8}))
    w = ng.variable(x.axes, ml_dtypes.bfloat16, floats(8, seed=1))
    run = exported(path, [x], [ng.cast(ng.cast(x, "bfloat16") * w + w, "float32")])
    assert_same(in_runtime(path, floats(8)), run(floats(8)), 0)


def test_extreme_values(path):
    x = ng.placeholder(ng.make_axes({"N": 2, "F": 4}))
    results = [ng.cast(x, dtype) for dtype in ("int8", "int32", "uint64", "bool")]
    results += [ng.softmax(x), ng.log_softmax(x), ng.log1p(abs(x)), ng.expm1(x), x // 3, 3 // x]
    values = np.float32([[-np.inf] * 4, [1e-20, 300.5, -3e9, 3e19]])
    expected = exported(path, [x], results)(values)
    for ours, theirs in zip(expected, in_runtime(path, values), strict=True):
        np.testing.assert_allclose(theirs, ours, 1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, w: x * ng.uniform(x), "cannot export uniform"),
        (lambda x, w: nn.Dropout()(x), "inference_mode_on"),
        (lambda x, w: nn.BatchNorm()(x), "cannot export assign"),
        (lambda x, w: ng.assign(w, 1), "cannot export assign"),
        (lambda x, w: x * ng.arange(ng.make_axis(name="steps")), "axis 'steps' has no length"),
        (lambda x, w: x * ng.placeholder(w.axes, name="gain"), "'gain'"),
    ],
)
def test_refusal_names_the_op_and_the_line(build, message, path):
    x = ng.placeholder(ng.make_axes({"N": None, "F": 3}))
    y = build(x, ng.variable(x.axes[1:]))
    path.write_text("older")
    with pytest.raises(ValueError, match=message) as caught:
        save(numpy(), path, {"x": x}, {"y": y})
    assert f"{__file__}:{build.__code__.co_firstlineno}" in str(caught.value)
    assert [file.read_text() for file in path.parent.iterdir()] == ["older"]


def test_wrong_arguments(path):
    x = ng.placeholder(ng.make_axes({"F": 3}))
    for inputs, outputs, message in [
        ([x], {"y": x}, "inputs must be a dict"),
        ({"x": x}, {"y": 3}, "outputs must map names to ops"),
        ({"x": x}, {}, "at least one output"),
        ({"x": x}, {"x": -x}, "both an input and an output"),
        ({"x": x, "z": x}, {"y": -x}, "listed 2 times"),
    ]:
        with pytest.raises(ValueError, match=message):
            save(numpy(), path, inputs, outputs)


def test_every_primitive_has_a_rule():
    exported_with_others = {graph.Assign, graph.Parameter, graph.Scan, graph.Storage}
    kinds = [getattr(graph, name) for name in graph.__all__]
    primitives = {kind for kind in kinds if isinstance(kind, type) and issubclass(kind, ng.Op)}
    never_run = {ng.Op, ng.ComputationOp, graph.Result, graph.Recomputable}
    refused = {graph.Call}
    assert primitives - set(RULES) == never_run | refused | exported_with_others


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_maxima_and_their_kin_keep_a_nan(path, dtype):
    x, K = ng.placeholder({"N": None, "C": 16, "H": None, "W": 8}, dtype), ng.make_axis(3, "K")
    results = [f(x, over=axis) for f in (ng.max, ng.min, ng.argmax, ng.argmin) for axis in "CW"]
    results += [ng.pool(x, {"H": 2, "W": 2}), ng.pool(x, {"W": 3}, stride=1, padding=1)]
    results += [ng.scatter(x, ng.arange(x.axes[3]) % 3, K, how) for how in ("max", "min")]
    results += [ng.relu(x), ng.clip(x, -1, 1), ng.minimum(x, ng.roll(x, "W", 1)), ng.sort(x, "W")]
    results += [f(x, over="W") for f in (ng.softmax, ng.log_softmax, ng.logsumexp)]
    run, rng = exported(path, [x], results), np.random.default_rng(0)
    for shares in (0.97, 0.01, 0.02), (0.1, 0.1, 0.8), (0, 0.8, 0.2):
        kinds = rng.choice(3, (2, 16, 6, 8), p=shares)
        value = np.choose(kinds, [floats(*kinds.shape), np.nan, -np.inf]).astype(dtype)
        assert_same(in_runtime(path, value), run(value), 2e-3)


@pytest.mark.parametrize("name", ["take", "one_hot", "scatter"])
def test_a_bad_index_fails_in_the_runtime_too(path, name):
    at, K = ng.placeholder({"N": None}, np.int32), ng.make_axis(3, "K")
    results = {
        "take": ng.take(ng.constant([5.0, 6, 7], K), at, K),
        "one_hot": ng.one_hot(at, K),
        "scatter": ng.scatter(ng.cast(at, np.float32), at, K),
    }
    run, good = exported(path, [at], [results[name]]), np.int32([2, 0])
    assert_same(in_runtime(path, good), run(good))
    for bad in -1, 3:
        with pytest.raises(Exception, match="out of data bounds"):
            in_runtime(path, np.int32([0, bad]))
