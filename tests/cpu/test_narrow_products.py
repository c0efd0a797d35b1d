"""Products of bfloat16 and int8, on each unit that this processor has, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import axgraph as ng
from axgraph.codegen.llvm import machine
from axgraph.training import NgraphArgparser
from axgraph.transformers import allocate_transformer, make_transformer

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HOST = machine.current()
WITHOUT = {"best": (), "no tiles": ("amx",), "no dot products": ("amx", "bf16", "vnni")}


@pytest.fixture(params=[*WITHOUT, *machine.available()[1:]])
def unit(request, monkeypatch):
    if request.param not in WITHOUT:
        return monkeypatch.setenv("AXGRAPH_CPU_TARGET", request.param)
    lacking = WITHOUT[request.param]
    kept = (x for x in HOST.features.split(",") if not any(word in x for word in lacking))
    host = HOST._replace(features=",".join(kept))
    monkeypatch.setattr(machine, "current", lambda: host)


def rounded(x):
    return x.astype(BFLOAT16).astype(np.float64)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize(("m", "k", "n"), [(37, 1101, 70), (5, 7, 9), (70, 33, 600)])
def test_a_product_and_its_derivatives_round_their_factors(unit, m, k, n):
    x, w, error = (
        ng.placeholder(dict(zip(names, lengths, strict=True)))
        for names, lengths in [("mk", (m, k)), ("kn", (k, n)), ("mn", (m, n))]
    )
    y = ng.dot(x, w)
    call = allocate_transformer("cpu", precision="bfloat16", threads=2).computation(
        [y, *ng.deriv(y, [x, w], error)], x, w, error
    )
    feeds = random(m, k), random(k, n), random(m, n)
    a, b, g = map(rounded, feeds)
    for found, expected in zip(call(*feeds), (a @ b, g @ b.T, a.T @ g), strict=True):
        assert_close(found, expected)
    assert call.explain().count("kernel: bfloat16 product") == 3


@pytest.mark.parametrize("orders", [("mk", "kn"), ("km", "nk"), ("bmk", "bnk"), ("kmb", "knb")])
def test_int8_into_int32_is_exact(unit, orders):
    lengths, rng = {"m": 35, "k": 1203, "n": 50, "b": 2}, np.random.default_rng(0)
    x, y = (ng.placeholder({name: lengths[name] for name in own}, np.int8) for own in orders)
    feeds = [rng.integers(-128, 128, op.axes.lengths, np.int8) for op in (x, y)]
    feeds[0][0], feeds[1][0] = -128, -128
    product = ng.dot(x, y, "k", dtype=np.int32)
    call = allocate_transformer("cpu").computation(product, x, y)
    equation = f"{orders[0]},{orders[1]}->{''.join(product.axes.names)}"
    np.testing.assert_array_equal(call(*feeds), np.einsum(equation, *feeds, dtype=np.int64))
    assert "int8 product" in call.explain()


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_at_fed_lengths(unit, stride):
    x = ng.placeholder({"N": None, "C": 5, "H": 9, "W": None})
    w = ng.placeholder({"K": 19, "C": 5, "R": 3, "S": 3})
    y = ng.conv(x, w, {"H": "R", "W": "S"}, stride=stride, padding=1)
    results = [y, *ng.deriv(y, [x, w], ng.sign(y))]
    ours = allocate_transformer("cpu", precision="bfloat16").computation(results, x, w)
    exact = allocate_transformer("numpy").computation(results, x, w)
    for batch, width in (3, 11), (2, 14):
        feeds = random(batch, 5, 9, width), random(19, 5, 3, 3)
        for found, expected in zip(ours(*feeds), exact(*map(rounded, feeds)), strict=True):
            assert_close(found, expected)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.int8])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_narrow_weights_are_read_as_they_are(dtype, rows):
    values = (30 * random(300, 200)).clip(-128, 127).astype(dtype)
    w, x = (
        ng.persistent_tensor({"n": 300, "k": 200}, dtype, values),
        ng.placeholder({"m": rows, "k": 200}),
    )
    call = allocate_transformer("cpu").computation(ng.dot(x, w, dtype=np.float32), x)
    assert_close(call(random(rows, 200)), random(rows, 200) @ values.astype(np.float64).T)
    assert call.explain().count("kernel:") == 1


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_only_dots_and_convolutions_are_rounded(name):
    options = {"simulate": True} if name == "gpu" else {}
    x, v, m = (
        ng.placeholder({"i": 20, "k": 30}),
        ng.placeholder({"k": 30}),
        ng.placeholder({"j": 21, "k": 30}),
    )
    wide = ng.dot(ng.cast(x, np.float64), ng.cast(m, np.float64))
    results = [ng.dot(x, v), ng.dot(x, m), ng.dot(x, v, over=()), ng.sum(x * m, "k"), wide]
    feeds = random(20, 30), random(30), random(21, 30)
    transformer = allocate_transformer(name, precision="bfloat16", **options)
    a, b, c = map(rounded, feeds)
    exact = feeds[0].astype(np.float64) @ feeds[2].T
    expected = a @ b, a @ c.T, a * b, exact, exact
    for pair in zip(transformer.computation(results, x, v, m)(*feeds), expected, strict=True):
        assert_close(*pair)


def test_ties_go_to_even_and_nan_stays(unit):
    x, w = ng.placeholder({"m": 6, "k": 4}), ng.placeholder({"k": 4, "n": 4})
    data = np.zeros((6, 4), np.float32)
    data[:, 0] = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, np.nan, np.inf, 3.4e38]
    call = allocate_transformer("cpu", precision="bfloat16").computation(ng.dot(x, w), x, w)
    found = call(data, np.ones((4, 4), np.float32))[:, 0]
    np.testing.assert_array_equal(found, [1, 1 + 2**-6, -1, np.nan, np.inf, np.inf])


def test_products_in_a_scan_stay_rounded_through_the_passes():
    x, w, u = (ng.placeholder(axes) for axes in ({"T": 3, "N": 8, "f": 8}, *[{"f": 8, "g": 8}] * 2))

    def last(dot):
        step = lambda h, x: (ng.rename(dot(h, w) + dot(ng.sign(h + x), u), {"g": "f"}), None)  # noqa: E731
        return ng.scan(step, x[0], x, "T")[0]

    def by_hand(a, b):
        return ng.dot(*(ng.cast(ng.cast(z, BFLOAT16), np.float32) for z in (a, b)))

    feeds = [np.round(64 * random(*op.axes.lengths)) + 1024 * k for k, op in enumerate((x, w, u))]
    ours = allocate_transformer("cpu", precision="bfloat16").computation(last(ng.dot), x, w, u)
    theirs = allocate_transformer("numpy").computation(last(by_hand), x, w, u)
    assert_close(ours(*feeds), theirs(*feeds))


def test_bad_options():
    x = ng.placeholder({"k": 3})
    with pytest.raises(ValueError, match="cannot be added up in int32"):
        ng.dot(x, x, dtype=np.int32)
    with pytest.raises(ValueError, match="precision must be"):
        allocate_transformer("cpu", precision="float16")
    with pytest.raises(ValueError, match="number format of its own"):
        allocate_transformer("flex", precision="bfloat16")


def test_the_parsers_option_gives_way_to_a_scripts_own():
    NgraphArgparser().parse_args(["--precision", "bfloat16"])
    assert make_transformer().precision == "bfloat16"
    parser = NgraphArgparser()
    parser.add_argument_group("mine").add_argument("--precision")
    assert parser.parse_args(["--precision", "bfloat16"]).precision == "bfloat16"
    assert make_transformer().precision == "float32"
    assert "--precision" in NgraphArgparser().format_help()
    with pytest.raises(SystemExit):
        NgraphArgparser().parse_args(["--precision", "bfloat16", "-b", "numpy"])
    NgraphArgparser().parse_args([])


@pytest.mark.parametrize("speeds", [1, 8, 40])
@pytest.mark.parametrize("source", ["fed", "range", "constant", "scaled"])
def test_a_factor_that_comes_from_integers_is_not_rounded(speeds, source):
    rates = np.float32(1.003) ** -np.arange(speeds, dtype=np.float32)
    left = ng.variable({"F": speeds, "one": 1}, initial_value=rates[:, None])
    fed, expected = ng.placeholder({"one": 1, "T": 300}, np.int64), np.arange(300.0)
    positions = {
        "fed": ng.cast(fed, np.float32),
        "range": ng.broadcast(ng.cast(ng.arange(fed.axes[1]), np.float32), fed.axes),
        "constant": ng.constant(expected[None], fed.axes, np.float32),
        "scaled": (fed + 4) * 0.25,
    }[source]
    transformer = allocate_transformer("cpu", precision="bfloat16")
    found = transformer.computation(ng.cos(ng.dot(left, positions)), fed)(np.arange(300)[None])
    angles = np.outer(rates, (expected + 4) / 4 if source == "scaled" else expected)
    np.testing.assert_allclose(found, np.cos(angles), atol=1e-4)
