"""Where eigenvalues or singular values meet, a gradient is right or is refused."""

import numpy as np
import pytest
import torch

import axgraph as ng
from axgraph.transformers import allocate_transformer

IJ, K = ("i", "j"), ng.make_axis(name="k")
rng = np.random.default_rng(0)
FUNCTIONS = {
    "sqrt": (ng.sqrt, np.sqrt, 4),
    "log": (ng.log, np.log, 1),  # which is 0 there, and so are the vectors' errors
    "exp": (ng.exp, np.exp, 0),
    "shifted": (lambda x: ng.sqrt(x) - 2, np.sqrt, 4),
}


def factors(a, kind, check=True):
    if kind == "svd":
        return ng.linalg.svd(a, IJ, K, check=check)
    values, vectors = ng.linalg.eigh(a, IJ, K, check=check)
    return vectors, values, ng.rename(vectors, {"i": "j"})


def applied(function, a, kind, check=True):
    left, values, right = factors(a, kind, check)
    return ng.dot(left * function(values), right, over="k")


def total(x):
    return ng.sum(x, out_axes=())


def symmetric(n):
    x = rng.normal(size=(n, n))
    return x + x.T


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_the_square_root_of_a_multiple_of_the_identity(exact_factory, kind):
    a, calls = ng.placeholder({"B": 2, "i": 3, "j": 3}), ng.persistent_tensor(())
    off_diagonal = ng.constant(1 - np.eye(3), a.axes[1:])
    checked, unchecked = (
        ng.deriv(total(applied(ng.sqrt, a, kind, check) * off_diagonal), a)
        for check in (True, False)
    )
    transformer, x = exact_factory(), [np.diag([1, 4, 9]), 4 * np.eye(3)]
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)are equal.*B=1"):
        transformer.computation([checked, ng.assign(calls, 1)], a)(x)
    assert transformer.get_value(calls) == 0
    apart, equal = transformer.computation(unchecked, a)(x)
    np.testing.assert_allclose(apart, (1 - np.eye(3)) / np.add.outer([1, 2, 3], [1, 2, 3]), 0, 1e-6)
    assert np.isnan(equal).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "name"), [*(("eigh", name) for name in FUNCTIONS), ("svd", "sqrt"), ("svd", "log")]
)
def test_as_a_gap_closes_the_gradient_is_right_until_it_is_nan(kind, name, dtype):
    function, in_numpy, centre = FUNCTIONS[name]
    a, weights = ng.placeholder({"B": None, "i": 4, "j": 4}, dtype), symmetric(4)
    y, w = applied(function, a, kind, check=False), ng.constant(weights, a.axes[1:], dtype)
    results = [ng.deriv(total(y * w), a)]
    results += [ng.axes_with_order(ng.jvp(y, {a: w}), a.axes)] if centre else []
    gaps = np.array([0, *10.0 ** -np.arange(1, 18, 0.5)])
    values = centre + gaps[:, None] * np.arange(4)
    # Divided differences, as the mean slope between two values; slopes by a complex step.
    places, shares = np.polynomial.legendre.leggauss(8)
    between = (
        values[:, :, None, None]
        + (values[:, None] - values[..., None])[..., None] * (places + 1) / 2
    )
    slopes = in_numpy(between + 1e-30j).imag * 1e30 @ shares / 2
    run = allocate_transformer("numpy").computation(results, a)
    for q in np.eye(4), np.linalg.qr(symmetric(4))[0]:
        expected = q @ (slopes * (q.T @ weights @ q)) @ q.T
        for found in run(q * values[:, None] @ q.T):
            error = np.abs(found - expected).max((1, 2)) / np.abs(expected).max()
            assert not (error > (1e-2 if dtype == np.float32 else 2e-5)).any()
            assert np.isfinite(error[gaps >= (1e-3 if dtype == np.float32 else 1e-9)]).all()


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_losses_that_do_not_turn_the_equal_vectors(exact_factory, kind):
    a, w = ng.placeholder({"i": 4, "j": 4}, np.float64), symmetric(4)
    left, values, right = factors(a, kind)
    top, both = (-1, slice(2, 4)) if kind == "eigh" else (0, slice(0, 2))
    weights = ng.constant(w, a.axes, np.float64)
    losses = [
        total(ng.log(values)),
        total(ng.dot((left * values)[{"k": top}], weights) * right[{"k": top}]),
        total(ng.take(left, top % 4, "k") * weights * values[top] * right[{"k": top}]),
        total(left[{"k": both}] * weights * right[{"k": both}]),
    ]
    q = np.linalg.qr(symmetric(4))[0]

    def by_differences(x, loss):
        def at(x):
            found, v = np.linalg.eigh(x)
            top = found[-1] * v[:, -1] @ w @ v[:, -1]
            return [np.log(found).sum(), top, top, np.trace(v[:, 2:].T @ w @ v[:, 2:])][loss]

        return (at(x + 1e-5 * direction) - at(x - 1e-5 * direction)) / 2e-5

    direction, transformer = symmetric(4), exact_factory()
    for k, loss in enumerate(losses):
        run, spectrum = (
            transformer.computation(ng.deriv(loss, a), a),
            [1, 1, 3, 3 if k in (0, 3) else 5],
        )
        for x in np.diag(spectrum), q * spectrum @ q.T:
            assert (run(x) * direction).sum() == pytest.approx(by_differences(x, k), 1e-6, 1e-7)


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_a_matrix_that_is_masked_out_gets_zeros(exact_factory, kind):
    a, mask = ng.placeholder({"B": 2, "i": 3, "j": 3}), ng.placeholder({"B": 2})
    each = ng.sum(ng.sin(applied(ng.exp, a, kind)), over=IJ)
    gradients = [ng.deriv(total(x), a) for x in (ng.where(mask, each, 0), mask * each)]
    for found in exact_factory().computation(gradients, a, mask)([symmetric(3), np.eye(3)], [1, 0]):
        assert found[0].all() and np.isfinite(found[0]).all() and not found[1].any()


def test_the_nearest_rotation_to_a_rotation_and_a_singular_value_of_zero():
    a, w = ng.placeholder({"i": None, "j": 3}, np.float64), rng.normal(size=(3, 3))
    u, s, v = factors(a, "svd")
    q = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    gradient = ng.deriv(total(ng.dot(u, v, over="k") * ng.constant(w, a.axes, np.float64)), a)
    np.testing.assert_allclose(ng.evaluate(gradient, {a: q}), (w - q @ w.T @ q) / 2, 0, 1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="one of them is 0"):
        ng.evaluate(ng.deriv(total(u * s * v), a), {a: np.eye(4, 3) * [2, 1, 0]})


def test_whitening_many_features_in_float32_is_not_refused():
    a = ng.placeholder({"B": 4, "i": 128, "j": 128})
    x, w = rng.normal(size=(4, 128, 512)), symmetric(128)
    x = (x @ x.mT / 512).astype(np.float32)
    found = ng.evaluate(
        ng.deriv(total(applied(ng.rsqrt, a, "eigh") * ng.constant(w, a.axes[1:])), a), {a: x}
    )
    t = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    values, vectors = torch.linalg.eigh(t)
    (vectors * values.rsqrt()[:, None] @ vectors.mT * torch.tensor(w)).sum().backward()
    np.testing.assert_allclose(found, t.grad, 0, 1e-4 * t.grad.abs().max().item())


def test_second_derivatives_of_the_values_are_not_made_up():
    a = ng.placeholder({"i": 2, "j": 2}, np.float64)
    curvature = ng.hessian(total(ng.log(factors(a, "eigh")[1])), a)
    with pytest.raises(np.linalg.LinAlgError, match="are equal"):
        ng.evaluate(curvature, {a: np.eye(2)})


def test_errors_in_bfloat16_need_a_wider_gap():
    a, w = ng.placeholder({"B": 2, "i": 2, "j": 2}, "bfloat16"), np.array([[1, 2], [2, -3]])
    y = applied(ng.sqrt, a, "eigh", check=False) * ng.constant(w, a.axes[1:], "bfloat16")
    x = [[[4, off], [off, 4]] for off in (2, 2**-8)]
    apart, close = ng.evaluate(ng.deriv(total(y), a), {a: x}).astype(float)
    assert np.isfinite(apart).all() and np.isnan(close).all()
