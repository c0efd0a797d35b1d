import runpy

import numpy as np
import torch
from scripts import EXAMPLES, run_example

import axgraph as ng


def test_the_implicit_gradient_is_that_of_many_steps():
    N, hidden = ng.make_axes({"N": 3, "hidden": 4})
    layer = runpy.run_path(str(EXAMPLES / "fixed_point.py"))["FixedPoint"](hidden, 1e-12)
    x = ng.placeholder([N, hidden], np.float64)
    z = layer(x)
    results = [z, *ng.deriv(ng.sum(ng.sin(z), over=[N, hidden]), [x, layer.W])]

    rng = np.random.default_rng(0)
    a, b = (torch.tensor(rng.normal(size=(n, 4)) / 3, requires_grad=True) for n in (3, 4))
    w, h = b / (b.abs().sum(1, keepdim=True) / 0.9).clamp(min=1), torch.zeros_like(a)
    for _ in range(300):
        h = torch.tanh(h @ w.T + a)
    expected = [h.detach(), *torch.autograd.grad(h.sin().sum(), [a, b])]
    for ours, theirs in zip(ng.evaluate(results, {x: a, layer.W: b}), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_higher_and_forward_derivatives_are_those_of_finite_differences():
    N, hidden = ng.make_axes({"N": 2, "hidden": 3})
    layer = runpy.run_path(str(EXAMPLES / "fixed_point.py"))["FixedPoint"](hidden, 1e-13)
    x, rng = ng.placeholder([N, hidden], np.float64), np.random.default_rng(0)
    z = layer(x)
    loss = ng.sum(ng.sin(z), over=[N, hidden])
    feeds = {x: rng.normal(size=(2, 3)), layer.W: rng.normal(size=(3, 3)) / 2}
    for op, value in feeds.items():
        direction, gradient = rng.normal(size=value.shape), ng.deriv(loss, op)
        tangent = ng.constant(direction, op.axes, np.float64)
        second = ng.deriv(gradient, op, tangent)
        higher = [ng.jvp(z, {op: tangent}), ng.hessian(loss, op), ng.deriv(second, op, tangent)]
        found = list(ng.evaluate(higher, feeds))
        found[1] = np.tensordot(found[1], direction)
        above, below = (
            ng.evaluate([z, gradient, second], feeds | {op: value + step * direction})
            for step in (1e-5, -1e-5)
        )
        for ours, a, b in zip(found, above, below, strict=True):
            np.testing.assert_allclose(ours, (a - b) / 2e-5, 1e-6, 1e-7)


def test_it_learns_the_digits():
    lines = run_example("fixed_point", "-b", "cpu", "-r", 0, "-e", 5, "--no_progress_bar")
    assert float(lines[-1].removeprefix("test accuracy ")) >= 0.93
