"""Factorizations and transforms at sizes on both sides of each method, and their failures."""

import ctypes
import sys

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl
import torch

import axgraph as ng
from axgraph.codegen.cpu.library import lapack
from axgraph.transformers import allocate_transformer

IJ = ("i", "j")
rng = np.random.default_rng(0)


def close(actual, expected, dtype=np.float64):
    scale = np.abs(expected).max(initial=1) * np.finfo(dtype).eps * 300
    np.testing.assert_allclose(actual, expected, 0, scale, strict=False)
    assert np.shape(actual) == np.shape(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_square_matrices_at_fed_sizes(dtype):
    a = ng.placeholder({"B": None, "i": None, "j": None}, dtype)
    b = ng.placeholder([*a.axes[:2], ng.make_axis(name="k")], dtype)
    la = ng.linalg
    general = a + ng.roll(a, "j", 1) * 3  # which needs pivoting
    results = [la.cholesky(a, IJ), la.solve(general, b, IJ), *la.slogdet(general, IJ)]
    results += [la.solve_triangular(a, b, IJ, lower) for lower in (True, False)]
    run = allocate_transformer("cpu").computation(results, a, b)
    for batch, n, k in [
        (37, 5, 1),
        (1, 16, 70),
        (3, 17, 1),
        (2, 70, 3),
        (1, 1, 1),
        (2, 0, 2),
        (0, 3, 1),
        (2, 20, 0),
    ]:
        x, y = rng.normal(size=(batch, n, n)), rng.normal(size=(batch, n, k)).astype(dtype)
        x = (x @ x.mT / max(n, 1) / 4 + np.eye(n)).astype(dtype)
        g = x + np.roll(x, 1, 2) * 3
        expected = [np.linalg.cholesky(x), np.linalg.solve(g, y), *np.linalg.slogdet(g)]
        expected += [np.linalg.solve(part(x), y) for part in (np.tril, np.triu)]
        for ours, theirs in zip(run(x, y), expected, strict=True):
            close(ours, theirs, dtype)


def test_decompositions_rebuild_the_matrix(exact_factory):
    a, new = ng.placeholder({"i": None, "B": 2, "j": None}, np.float64), ng.make_axis(name="k")
    gram = ng.dot(a, ng.rename(a, {"i": "m"}), over="j")
    factors = (
        ng.linalg.qr(a, IJ, new),
        ng.linalg.svd(a, IJ, new),
        ng.linalg.eigh(gram, ("i", "m"), ng.make_axis(name="e")),
    )
    ordered = [[ng.axes_with_order(x, ["B", *(x.axes - "B")]) for x in group] for group in factors]
    run = exact_factory().computation(ordered, a)
    for m, n in [(40, 7), (5, 30), (1, 1), (3, 0), (0, 2)]:
        x = rng.normal(size=(2, m, n))
        (q, r), (u, s, v), (values, vectors) = run(x.transpose(1, 0, 2))
        close(q @ r, x)
        close(r, np.triu(r))
        close(q.mT @ q, np.broadcast_to(np.eye(min(m, n)), (2, min(m, n), min(m, n))))
        close(u * s[:, None] @ v, x)
        close(s, np.linalg.svd(x, compute_uv=False))
        close(vectors * values[:, None] @ vectors.mT, x @ x.mT)
        close(values, np.linalg.eigvalsh(x @ x.mT))


@pytest.mark.parametrize("n", [3, 20])
@pytest.mark.parametrize("name", ["cholesky", "solve", "solve_triangular", "inv", "eigh", "svd"])
def test_a_bad_matrix_raises_at_the_users_line_or_is_nan_alone(exact_factory, name, n):
    a, calls = ng.placeholder({"B": 3, "i": n, "j": n}), ng.persistent_tensor(())
    more = {"solve": [ng.constant(1, a.axes[1])], "solve_triangular": [ng.constant(1, a.axes[1])]}
    new = [ng.make_axis(name="k")] if name in ("eigh", "svd") else []

    def result(check):
        found = getattr(ng.linalg, name)(a, *more.get(name, []), IJ, *new, check=check)
        return found[0] if new else found

    x = np.stack([np.eye(n)] * 3)
    x[1, -1, -1] = np.nan if new else 0
    transformer = exact_factory()
    with pytest.raises(
        np.linalg.LinAlgError, match=r"(?s)B=1.*test_linalg_and_fft|test_linalg_and_fft.*B=1"
    ):
        transformer.computation([result(True), ng.assign(calls, 1)], a)(x)
    assert transformer.get_value(calls) == 0
    found = transformer.computation(result(False), a)(x)
    assert np.isnan(found[1]).all() and np.isfinite(found[::2]).all()


@pytest.mark.parametrize("n", [2, 20])
def test_a_singular_determinant_and_an_ignored_triangle(exact_factory, n):
    a = ng.placeholder({"i": n, "j": n})
    transformer = exact_factory()
    assert transformer.computation(ng.linalg.slogdet(a, IJ), a)(1) == (0, -np.inf)
    results = ng.linalg.solve_triangular(a, np.ones(n), IJ), ng.linalg.cholesky(a, IJ)
    x, lower = transformer.computation(results, a)(np.eye(n) + np.triu(np.full((n, n), np.nan), 1))
    assert (x == 1).all() and (lower == np.eye(n)).all()


@pytest.mark.parametrize("n", [10, 20])
def test_a_badly_conditioned_system_has_a_small_residual(n):
    a, hilbert = ng.placeholder({"i": n, "j": n}, np.float64), scipy.linalg.hilbert(n)
    x = allocate_transformer("cpu").computation(ng.linalg.solve(a, hilbert.sum(1), IJ), a)(hilbert)
    assert np.abs(hilbert @ x - hilbert.sum(1)).max() < 1e-14 * np.abs(x).max()


def test_expm_of_small_and_large_norms():
    a = ng.placeholder({"B": 3, "i": 6, "j": 6}, np.float64)
    x = rng.normal(size=(3, 6, 6)) * np.array([1e-6, 1, 20])[:, None, None]
    found = allocate_transformer("cpu").computation(ng.linalg.expm(a, IJ), a)(x)
    for ours, theirs in zip(found, scipy.linalg.expm(x), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-12 * np.abs(theirs).max())


def test_only_large_matrices_need_scipy(monkeypatch):
    lapack._address.cache_clear()
    monkeypatch.setitem(sys.modules, "scipy.linalg.cython_lapack", None)
    a = ng.placeholder({"i": None, "j": None})
    run = allocate_transformer("cpu").computation(ng.linalg.cholesky(a, IJ), a)
    assert (run(np.eye(16)) == np.eye(16)).all()
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*science"):
        run(np.eye(17))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transforms_at_fed_lengths(dtype):
    x = ng.placeholder({"B": None, "T": None}, dtype)
    spectrum = ng.fft.rfft(x, "T")
    both = ng.fft.fft((x, -x), ["B", "T"])
    results = spectrum, ng.fft.irfft(spectrum, "T", x.axes[1]), both, ng.fft.ifft(both, ["B", "T"])
    run = allocate_transformer("cpu").computation(results, x)
    for shape in [(1, 1), (3, 2), (37, 101), (40, 96), (1, 10007)]:
        value = rng.normal(size=shape).astype(dtype)
        half, back, full, again = run(value)
        close(half[0] + 1j * half[1], np.fft.rfft(value), dtype)
        close(full[0] + 1j * full[1], np.fft.fft2(value - 1j * value), dtype)
        close([back, *again], [value, value, -value], dtype)
    with pytest.raises(ng.AxisError, match="no points"):
        run(np.zeros((2, 0)))


def test_no_python_runs_in_a_step():
    a = ng.placeholder({"i": 20, "j": 20})
    results = ng.linalg.inv(a, IJ), ng.fft.rfft(a, "i"), ng.sort(a, "j")
    assert "Python" not in allocate_transformer("cpu").computation(results, a).explain()


@pytest.mark.parametrize("name", ["cpu", "numpy"])
def test_the_derivatives_of_a_large_cholesky_factor(name):
    rng = np.random.default_rng(0)
    a, weights, direction = rng.standard_normal((3, 2, 70, 70))
    a, direction = a @ a.mT + 9 * np.eye(70), direction + direction.mT
    x = ng.placeholder({"b": 2, "i": 70, "j": 70}, np.float64)
    w, v = (ng.constant(array, x.axes, np.float64) for array in (weights, direction))
    first = ng.deriv(ng.sum(ng.sin(ng.linalg.cholesky(x, ("i", "j")) * w), out_axes=()), x)
    second = ng.deriv(ng.sum(first * v, out_axes=()), x)
    call = allocate_transformer(name).computation([first, second], x)
    t = torch.tensor(a, requires_grad=True)
    loss = (torch.linalg.cholesky(t) * torch.tensor(weights)).sin().sum()
    (once,) = torch.autograd.grad(loss, t, create_graph=True)
    (twice,) = torch.autograd.grad((once * torch.tensor(direction)).sum(), t)
    for found, expected in zip(call(a), (once.detach(), twice), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)
    assert name != "cpu" or "cholesky_gradient" in call.explain()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_expm_of_badly_scaled_matrices(exact_factory, dtype):
    def spring(w):
        return [[0, 1], [-w * w, 0]], [[np.cos(w), np.sin(w) / w], [-w * np.sin(w), np.cos(w)]]

    def triangle(a, b, c):
        between = b * (np.exp(a) - np.exp(c)) / (a - c)
        return [[a, b], [0, c]], [[np.exp(a), between], [0, np.exp(c)]]

    pairs = [spring(2000), spring(3), triangle(1, 2.0**60, -1), triangle(-(2.0**40), 1, -0.5)]
    x, expected = np.swapaxes([*pairs, triangle(-60, 1, -70), triangle(30, 1, 2.0**-30)], 0, 1)
    a = ng.placeholder({"B": None, "i": 2, "j": 2}, dtype)
    found = exact_factory().computation(ng.linalg.expm(a, IJ), a)(x)
    np.testing.assert_allclose(found, expected, 2e-7 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize(("stack", "threads", "wanted"), [(1, 1, 1), (1, 2, 2), (3, 2, 1)])
def test_lapack_has_the_transformers_threads_for_one_call(stack, threads, wanted):
    def counts():
        return {x["num_threads"] for x in threadpoolctl.threadpool_info() if "scipy" in x["prefix"]}

    @ng.custom_op("()->()", compile=False)
    def spy(x, out):
        out[0] = max(counts())

    a = ng.placeholder({"B": stack, "i": 200, "j": 200})
    lower = ng.linalg.cholesky(a, IJ)
    run = allocate_transformer("cpu", threads=threads).computation([lower, spy(lower[0, 0, 0])], a)
    x, found = rng.normal(size=(stack, 200, 300)), []
    for own in 1, 2:
        with threadpoolctl.threadpool_limits(own, "blas"):
            found.append(run(x @ x.mT))
            with pytest.raises(np.linalg.LinAlgError):
                run(-x @ x.mT)
            assert counts() == {own}
    assert (found[0][0] == found[1][0]).all() and found[0][1] == found[1][1] == wanted


def test_lapack_with_64_bit_integers(monkeypatch):
    """NumPy's wheels have such a build, which stands in for SciPy's."""
    paths = [
        x["filepath"] for x in threadpoolctl.threadpool_info() if "openblas64_" in x["filepath"]
    ]
    if not paths:
        pytest.skip("NumPy's LAPACK is no OpenBLAS with 64-bit integers")
    library = ctypes.CDLL(paths[0])
    monkeypatch.setattr(
        lapack,
        "_address",
        lambda name: ctypes.cast(library[f"scipy_{name}_64_"], ctypes.c_void_p).value,
    )
    a, la, new = (
        ng.placeholder({"B": 5, "i": 20, "j": 20}, np.float64),
        ng.linalg,
        ng.make_axis(name="k"),
    )
    x = rng.normal(size=(5, 20, 20))
    results = [*la.slogdet(a, IJ), la.inv(a, IJ), la.eigh(a, IJ, new)[0], la.svd(a, IJ, new)[1]]
    results += [la.qr(a, IJ, new)[1], la.cholesky(a + 30 * ng.eye(*a.axes[1:]), IJ)]
    expected = [
        *np.linalg.slogdet(x),
        np.linalg.inv(x),
        np.linalg.eigvalsh(x),
        np.linalg.svdvals(x),
    ]
    expected += [np.linalg.qr(x)[1], np.linalg.cholesky(x + 30 * np.eye(20))]
    for ours, theirs in zip(
        allocate_transformer("cpu").computation(results, a)(x), expected, strict=True
    ):
        close(ours, theirs)
