"""`mean(weights=)` against NumPy's average, and against PyTorch's mean of a cross-entropy."""

import numpy as np
import pytest
import torch

import axgraph as ng

rng = np.random.default_rng(0)


@pytest.mark.parametrize("over", ["N", "F", ("F", "N")])
@pytest.mark.parametrize("names", ["N", "F", "NF", ""])
def test_against_numpy(over, names):
    sizes, x = {"N": 3, "F": 4}, ng.placeholder({"N": None, "F": 4})
    w = ng.placeholder({name: sizes[name] for name in names})
    values, weights = rng.normal(size=(3, 4)), rng.uniform(1, 2, w.axes.lengths)
    spread = np.broadcast_to(weights[:, None] if names == "N" else weights, (3, 4))
    expected = np.average(values, tuple(map("NF".index, over)), spread)
    found = ng.evaluate(ng.mean(x, over=over, weights=w), {x: values, w: weights})
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def test_a_weight_of_zero_hides_anything():
    x = ng.placeholder({"N": 3})
    mean = x.mean(over="N", weights=[3, 0, 1])
    value, slope = ng.evaluate([mean, ng.deriv(mean, x)], {x: [1, np.nan, 5]})
    assert (value, slope.tolist()) == (2, [0.75, 0, 0.25])
    with pytest.raises(ng.AxisError, match="x lacks"):
        ng.mean(x, over="N", weights=ng.placeholder({"F": 2}))


@pytest.mark.parametrize(("given", "smoothing"), [(None, 0), ("op", 0), ("op", 0.1), ("list", 0.1)])
def test_the_mean_of_a_cross_entropy_is_pytorchs(given, smoothing):
    logits, labels = ng.placeholder({"N": 6, "Y": 3}), ng.placeholder({"N": 6}, np.int32)
    numbers, values, classes = [0.3, 0, 2], rng.normal(size=(6, 3)), [0, 2, -100, 1, 2, 2]
    weights = ng.constant(numbers, {"Y": 3})
    options = {"ignore_index": -100, "label_smoothing": smoothing}
    inner = {None: None, "op": weights, "list": numbers}[given]
    loss = ng.cross_entropy(logits, labels, "Y", weights=inner, **options)
    each = ng.take(weights, ng.maximum(labels, 0), "Y") * (labels != -100)
    mean = ng.mean(loss, over="N", weights=each)
    tensors = torch.tensor(values, requires_grad=True), torch.tensor(classes)
    theirs = torch.nn.functional.cross_entropy(*tensors, torch.tensor(numbers).double(), **options)
    value, slope = ng.evaluate([mean, ng.deriv(mean, logits)], {logits: values, labels: classes})
    assert value == pytest.approx(theirs.item(), 1e-5)
    np.testing.assert_allclose(slope, torch.autograd.grad(theirs, tensors[0])[0], 1e-4, 1e-6)
