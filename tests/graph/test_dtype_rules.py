import numpy as np
import pytest

import axgraph as ng


def tensor(dtype):
    return ng.placeholder({"A": 2}, dtype) if isinstance(dtype, str) else dtype


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "int32", "int32"),
        ("uint8", "int8", "int16"),
        ("uint64", "int64", "int64"),
        ("bool", "uint8", "uint8"),
        ("bool", "bool", "int32"),
        ("bool", "float16", "float16"),
        ("int64", "float16", "float16"),
        ("float32", "float64", "float64"),
        ("bfloat16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("int8", 2, "int8"),
        ("bool", 2, "int32"),
        ("int8", 2.0, "float32"),
        ("bool", 2.0, "float32"),
        ("float64", 0.1, "float64"),
        ("bfloat16", 0.1, "bfloat16"),
        ("float32", np.float64(2), "float32"),
        ("float32", 10**30, "float32"),
        ("float32", np.ones(2), "float32"),
        ("int32", np.arange(2), "int32"),
        (1, 2, "float32"),
    ],
)
def test_promotion(left, right, result):
    x, y = tensor(left), tensor(right)
    assert ng.add(x, y).dtype.name == ng.multiply(y, x).dtype.name == result


def test_the_default_is_float32_whatever_the_data():
    assert ng.constant(np.arange(3)).dtype == ng.as_op(np.ones(3)).dtype == np.float32
    assert ng.variable((), initial_value=np.float64(1)).dtype == np.float32


def test_results_of_integers():
    k = tensor("int16")
    floats = [k / k, k / 100_000, ng.exp(k), ng.mean(k), k < k, ng.equal(k, 1), ng.isnan(k)]
    assert {op.dtype.name for op in floats} == {"float32"}
    assert {op.dtype.name for op in (k // k, -k, ng.floor(k), ng.max(k), k**2)} == {"int16"}
    assert ng.sum(k).dtype == ng.argmax(k).dtype == np.int32
    assert ng.sum(k, dtype=np.int64).dtype == ng.add(k, k, np.int64).dtype == np.int64


def test_an_integer_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="uint8 cannot hold 300"):
        tensor("uint8") + 300


@pytest.mark.parametrize("dtype", [np.clongdouble, str, object, "nonsense"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(ValueError, match="dtype"):
        ng.placeholder((), dtype)


def test_values_across_dtypes(transformer_factory):
    x, small = ng.placeholder({"A": 5}), ng.placeholder({"B": 2}, np.uint8)
    results = [ng.cast(x, np.int8), small < 300, ng.sum(small), ng.add(small, small, np.int32)]
    with ng.testing.executor(results, x, small) as run:
        cast, below, total, doubled = run([-1.9, 1.9, 1e3, -1e3, np.nan], [200, 255])
    assert cast.tolist() == [-1, 1, 127, -128, 0]
    assert below.tolist() == [1, 1] and total == 455 and doubled.tolist() == [400, 510]


def test_a_number_keeps_float64_precision():
    x = ng.placeholder((), np.float64)
    assert ng.transformers.allocate_transformer("numpy").computation(x * 0.1, x)(1) == 0.1


def test_composed_ops_on_float16_accumulate_in_float32():
    x = ng.placeholder({"A": 1000}, np.float16)
    run = ng.transformers.allocate_transformer("numpy").computation([ng.mean(x), ng.L2_norm(x)], x)
    assert run(1000) == (1000, np.float16(1000**1.5))
