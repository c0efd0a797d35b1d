"""Every case of the table: values, axes, dtypes, and first and second derivatives."""

import re

import numpy as np
import pytest
import torch
from cases import CASES

import axgraph as ng
from axgraph.transformers import allocate_transformer

each_case = pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])


def is_float(value):
    return np.dtype(value.dtype).kind == "f"


def with_derivatives(inputs, y):
    """`y`, its gradients for an error, and the gradients of the sum of those gradients' sines.

    The error is one more input, so that the derivative rules of linear ops are tested both ways.
    """
    error = ng.placeholder(y.axes, y.dtype if is_float(y) else np.float32)
    floats = [x for x in inputs if is_float(x)]
    first = ng.deriv(y, floats, error)
    total = sum(ng.sum(ng.sin(gradient), out_axes=()) for gradient in first)
    return [*inputs, error], [y, *first, *ng.deriv(total, [*floats, error])]


def expected_of(case):
    """What to feed `with_derivatives`, and what PyTorch makes of it in float64."""

    def gradients(y, xs, error=None):
        if not y.requires_grad:
            return [torch.zeros_like(x) for x in xs]
        return torch.autograd.grad(y, xs, error, create_graph=True, materialize_grads=True)

    values = case.values()
    inputs = [torch.tensor(value, requires_grad=is_float(value)) for value in values]
    floats = [x for x in inputs if x.requires_grad]
    y = case.reference(*inputs)
    error = torch.tensor(np.random.default_rng(0).uniform(-1, 1, y.shape), requires_grad=True)
    first = gradients(y, floats, error)
    total = sum((gradient.sin().sum() for gradient in first), torch.tensor(0.0))
    results = [y, *first, *gradients(total, [*floats, error])]
    return [*values, error.detach().numpy()], [result.numpy(force=True) for result in results]


@each_case
@pytest.mark.beyond_flex(
    "terms of the second derivative cancel to less than their rounding errors",
    "softmax",
    "softmax_of_one_axis",
    "cross_entropy_of_labels",
)
def test_case(transformer_factory, case):
    inputs, y = case.graph(np.float32)
    assert "".join(y.axes.names) == case.result
    parameters, results = with_derivatives(inputs, y)
    feeds, expected = expected_of(case)
    with transformer_factory() as transformer:
        actual = transformer.computation(results, *parameters)(*feeds)
    assert y.dtype == actual[0].dtype == (case.dtype or np.float32)
    for k, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.shape == theirs.shape
        scale = np.abs(theirs.astype(float)).max(initial=1)
        ng.testing.assert_allclose(ours, theirs, 1e-5, 1e-5 * scale, err_msg=f"result {k}")


@each_case
@pytest.mark.parametrize(("name", "passes"), [("numpy", ()), ("cpu", None)])
@pytest.mark.slow
def test_case_in_float64_with_lengths_from_the_feed(case, name, passes):
    inputs, y = case.graph(np.float64, lengths_known=False)
    parameters, results = with_derivatives(inputs, y)
    feeds, expected = expected_of(case)
    call = allocate_transformer(name, passes=passes).computation(results, *parameters)
    actual = call(*feeds)
    assert not re.search("one plan for .*=", call.explain()), "a length was made a constant"
    assert actual[0].dtype == (case.dtype or np.float64)
    tolerance = 1e-6 if case.dtype else 1e-10
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("case", [c for c in CASES if not c.dtype], ids=lambda case: case.name)
def test_case_against_finite_differences(case):
    inputs, y = case.graph(np.float64)
    rng = np.random.default_rng(1)
    values, error = case.values(), rng.uniform(-1, 1, y.axes.lengths)
    directions = [rng.uniform(-1, 1, v.shape) if is_float(v) else None for v in values]
    moved = [(x, d) for x, d in zip(inputs, directions, strict=True) if d is not None]
    gradients = ng.deriv(y, [x for x, _ in moved], error)
    run = allocate_transformer("numpy").computation([y, *gradients], *inputs)

    def at(step):
        return run(
            *(v if d is None else v + step * d for v, d in zip(values, directions, strict=True))
        )

    slope = sum((g * d).sum() for g, (_, d) in zip(at(0)[1:], moved, strict=True))
    difference = ((at(1e-6)[0] - at(-1e-6)[0]) * error).sum() / 2e-6
    np.testing.assert_allclose(slope, difference, 1e-6, 1e-7)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("case", [c for c in CASES if not c.dtype], ids=lambda case: case.name)
def test_case_keeps_16_bit_floats(case, dtype):
    inputs, y = case.graph(dtype)
    mixes_in_float32 = case.name in ("mask", "cross_entropy_of_labels")
    assert y.dtype.name == ("float32" if mixes_in_float32 else dtype)
    floats = [x for x in inputs if x.dtype.name == dtype]
    gradients = ng.deriv(y, floats, ng.placeholder(y.axes, y.dtype))
    assert all(gradient.dtype.name == dtype for gradient in gradients)
