"""Runs the test cases that the `onnx` package has for single operators."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

from axgraph import graph
from axgraph.frontends.onnx import load


@functools.cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = {case.name: case for case in collect_testcases(None)}
    # These answers were worked out in float32, and miss an exact 0 by more than the tolerance.
    for name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        (x, *_), answers = cases[name].data_sets[0]
        exact = np.fft.ifft(x.astype(float).view(complex), axis=1).view(float)
        np.testing.assert_allclose(answers[0], exact, atol=1e-5)
        answers[0] = exact.astype(x.dtype)
    return cases


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def loaded(case, path):
    """The model and its feeds. An input that the import asks for is stored in the file."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    names = [entry.name for entry in proto.graph.input]
    feeds = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=False))
    while True:
        path.write_bytes(proto.SerializeToString())
        try:
            return load(path), feeds
        except ValueError as error:
            _, asks, wanted = str(error).partition("computed from the input")
            if not asks:
                raise
        for name in [name for name in feeds if repr(name) in wanted]:
            proto.graph.initializer.append(
                numpy_helper.from_array(np.asarray(feeds.pop(name)), name)
            )


def check(case, model, feeds, transformer):
    """Compare within the tolerances that the `onnx` package's own runner uses."""
    computation = transformer.computation(list(model.outputs.values()), *model.inputs.values())
    results = computation(*(feeds[name] for name in model.inputs))
    for actual, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        expected = np.asarray(expected)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if any(op.is_random for op in graph.ordered(model.outputs.values())):
            continue  # the answers are one generator's; the distributions have a test of their own
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            actual, expected = actual.astype(float), expected.astype(float)
            np.testing.assert_allclose(actual, expected, rtol=rtol, atol=case.atol)
