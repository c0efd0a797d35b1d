"""Every op with a 16-bit result computes in float32 and rounds once, to nearest even."""

import ml_dtypes
import numpy as np
import pytest
import torch
from cases import CASES
from science_cases import FOURIER, LINALG

import axgraph as ng
from axgraph.training import load_checkpoint, save_checkpoint

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
SETTINGS = [(half, passes) for passes in (None, ()) for half in HALVES]

each_half = pytest.mark.parametrize("half", HALVES, ids=str)
both_ways = pytest.mark.parametrize("passes", [None, ()], ids=["passes", "no_passes"])

SEVERAL_OPS = {
    *("operators", "scalars", "mask", "integers_with_floats", "unpool", "sum_to_scalar"),
    *("sum_of_one", "sum_of_products", "scan", "scan_backwards", "scan_nested"),
    *("lgamma", "digamma", *(case.name for case in (*LINALG, *FOURIER))),
}
SINGLE_OPS = [case for case in CASES if not case.dtype and case.name not in SEVERAL_OPS]


def assert_nearest(actual, exact, half):
    """Where float32's own error could tip the rounding, either neighbour is right."""
    slack = 2e-6 * np.abs(exact).max(initial=0)
    low, high = ((exact + shift).astype(half) for shift in (-slack, slack))
    rounded = actual.astype(half)  # a few ops give float32
    assert ((low <= rounded) & (rounded <= high)).all(), f"{actual} is not {exact}"


@pytest.mark.parametrize("case", SINGLE_OPS, ids=lambda case: case.name)
@pytest.mark.slow
def test_an_op_rounds_once(exact_factory, case):
    """The interpreter gets every setting. A compiler gets one, which varies with the case."""
    turn = SINGLE_OPS.index(case) % len(SETTINGS)
    for half, passes in SETTINGS if exact_factory.name == "numpy" else [SETTINGS[turn]]:
        inputs, y = case.graph(half)
        values = [value.astype(x.dtype) for value, x in zip(case.values(), inputs, strict=True)]
        wide = [torch.tensor(v.astype(float) if v.dtype == half else v) for v in values]
        with exact_factory(passes=passes) as transformer:
            actual = transformer.computation(y, *inputs)(*values)
        assert_nearest(actual, case.reference(*wide).numpy(), half)


@each_half
@both_ways
def test_each_op_of_a_fused_chain_rounds(exact_factory, half, passes):
    """NumPy and ml_dtypes round after every operator too."""
    x, y = (ng.placeholder({"k": 1000}, half) for _ in range(2))
    there_and_back = ng.cast(ng.cast(((x * y + x) - y / 3) * 7, np.float32), half)
    result = there_and_back / (y * y + 1) + 100 - 100
    a, b = np.random.default_rng(0).normal(size=(2, 1000)).astype(half)
    actual = exact_factory(passes=passes).computation(result, x, y)(a, b)
    expected = (((a * b + a) - b / half.type(3)) * half.type(7)) / (b * b + half.type(1))
    expected = expected + half.type(100) - half.type(100)
    assert actual.dtype == expected.dtype == half
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))


@each_half
@both_ways
def test_what_follows_a_product_sees_it_rounded(exact_factory, half, passes):
    """Whole numbers keep every float32 sum exact, whatever its order."""
    w, x = ng.placeholder({"h": 20, "k": 30}, half), ng.placeholder({"k": 30, "n": 24}, half)
    steps = ng.make_axis(3, "step")
    repeated, _ = ng.scan(
        lambda total, _: (total + ng.dot(w, x), None), ng.dot(w, x), ng.arange(steps), steps
    )
    results = [ng.dot(w, x) + 1, ng.sum(w * x, out_axes=["h", "n"]), repeated]
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-50, 50, op.axes.lengths).astype(half) for op in (w, x))
    product = (a.astype(float) @ b.astype(float)).astype(half)
    of_rounded_terms = (a[:, :, None] * b).astype(float).sum(1).astype(half)
    expected = [product + half.type(1), of_rounded_terms, product + product + product + product]
    actual = exact_factory(passes=passes).computation(results, w, x)(a, b)
    np.testing.assert_array_equal(np.array(actual, float), np.array(expected, float))


@each_half
@both_ways
def test_sums_accumulate_in_float32(exact_factory, half, passes):
    """In 16 bits a count of ones would stop at 256, or at 2048."""
    n = 4099
    x, bias = ng.placeholder({"k": n}, half), ng.constant(0, {"c": 1}, half)
    taken = ng.take(bias, ng.constant(0, x.axes, np.int32), "c")
    stacked = ng.scan(lambda state, one: (state, one * bias), bias, x, "k")[1]
    counts = [
        ng.sum(x),
        ng.dot(x, x),
        ng.cumsum(x, "k")[-1],
        ng.squared_L2(x),
        ng.conv(x, ng.rename(x, {"k": "r"}), {"k": "r"})[0],
        *(ng.deriv(ng.sum(y), bias)[0] for y in (x + bias, taken, stacked)),
    ]
    ones = [ng.mean(x), ng.pool(x, {"k": n}, "avg")[0], ng.mean_squared_error(x, 0 * x)]
    results = [*counts, *ones, ng.softmax(x)[0]]
    actual = exact_factory(passes=passes).computation(results, x)(1)
    expected = np.array([n] * len(counts) + [1] * len(ones) + [1 / n]).astype(half)
    assert {value.dtype for value in actual} == {half}
    np.testing.assert_array_equal(np.array(actual, float), expected.astype(float))


@each_half
def test_state_has_two_bytes_also_in_checkpoints(exact_factory, half, tmp_path):
    values = np.random.default_rng(0).normal(size=100_000).astype(half)
    w = ng.variable({"k": values.size}, half, name="w")
    first, second = exact_factory(), exact_factory()
    first.set_value(w, values)
    first.computation(ng.assign(w, -w))()
    save_checkpoint(first, tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 2.02 * values.size
    read = second.computation(w)
    load_checkpoint(second, tmp_path / "state")
    assert read().dtype == half and read().tobytes() == (-values).tobytes()
