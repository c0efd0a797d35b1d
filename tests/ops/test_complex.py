"""Complex tensors, against NumPy for values and PyTorch for gradients."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn, optimizers, solvers
from axgraph.ir.program import all_nodes
from axgraph.training import load_checkpoint, save_checkpoint

pytestmark = pytest.mark.beyond_flex("it asks for the accuracy of floats")
RANDOM = np.random.default_rng(0)
DTYPES = [np.complex64, np.complex128]


def draw(*shape, dtype=np.complex128):
    return (RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape)).astype(dtype)


def fed(array, names):
    return ng.placeholder(dict(zip(names.split(), array.shape, strict=True)), array.dtype)


def close(found, expected, dtype=np.complex128):
    tolerance = 3e-5 if dtype == np.complex64 else 1e-10
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def run(transformer_factory):
    with transformer_factory() as transformer:
        yield lambda results, feeds: transformer.computation(results, *feeds)(*feeds.values())


# Each is given a library, two complex matrices on (i, j), and a real one.
ELEMENTWISE = {
    "arithmetic": lambda m, z, w, x: (z + w) * (1 - z) / (w - 2j) - x * z + w / x + x / w,
    "exp and log": lambda m, z, w, x: m.exp(z) + m.log(w) + m.exp(1j * x) + m.log10(z),
    "roots and powers": lambda m, z, w, x: m.sqrt(z) + w**3 + z**-2 + z**w + w**0.3 + 2**z,
    "parts": lambda m, z, w, x: m.real(z) * m.conj(w) + m.imag(w) + m.angle(z) + abs(w) * 1j,
    "waves": lambda m, z, w, x: m.sin(z) + m.cos(w) + m.tanh(z) + m.sinh(w) * m.cosh(z) + m.tan(w),
    "choice": lambda m, z, w, x: m.where(x > 0, z, -w) + m.square(z),
}
SHAPED = {
    "sum": (lambda z, w, x: ng.sum(z, over="j"), lambda z, w, x: z.sum(1)),
    "mean": (lambda z, w, x: ng.mean(z * w, over="i"), lambda z, w, x: (z * w).mean(0)),
    "prod": (lambda z, w, x: ng.prod(z, over="j"), lambda z, w, x: z.prod(1)),
    "variance": (lambda z, w, x: ng.variance(z, over="j"), lambda z, w, x: z.var(1, correction=0)),
    "norm": (lambda z, w, x: ng.squared_L2(z, over="j"), lambda z, w, x: (abs(z) ** 2).sum(1)),
    "cumsum": (lambda z, w, x: ng.cumsum(z, "j"), lambda z, w, x: z.cumsum(1)),
    "cumprod": (lambda z, w, x: ng.cumprod(z, "j"), lambda z, w, x: z.cumprod(1)),
    "dot": (lambda z, w, x: ng.dot(z, ng.rename(w, {"i": "k"})), lambda z, w, x: z @ w.T),
    "dot with a real": (
        lambda z, w, x: ng.einsum("a b, c b -> a c", x, w),
        lambda z, w, x: (x + 0j) @ w.T,
    ),
    "views": (
        lambda z, w, x: ng.pad(ng.concat_along_axis([z[1:], x], "i"), {"j": (1, 0)}),
        lambda z, w, x: torch.nn.functional.pad(torch.cat([z[1:], x]), (1, 0)),
    ),
    "take": (lambda z, w, x: ng.take(z, [2, 0, 2], "i"), lambda z, w, x: z[[2, 0, 2]]),
    "fft": (
        lambda z, w, x: ng.fft.ifft(ng.fft.fft(z, ["i", "j"]) * w, "j"),
        lambda z, w, x: torch.fft.ifft(torch.fft.fft2(z) * w),
    ),
    "rfft": (
        lambda z, w, x: ng.fft.irfft(ng.fft.rfft(x, "j", complex=True) * z[:, :3], "j"),
        lambda z, w, x: torch.fft.irfft(torch.fft.rfft(x) * z[:, :3]),
    ),
    "solve": (
        lambda z, w, x: ng.linalg.solve(z, w[:, 0], ("i", "j")),
        lambda z, w, x: torch.linalg.solve(z, w[:, 0]),
    ),
    "lstsq": (
        lambda z, w, x: ng.linalg.lstsq(z[:, :2], x[:, 0], ("i", "j")),
        lambda z, w, x: torch.linalg.pinv(z[:, :2]) @ (x[:, 0] + 0j),
    ),
    "inv": (lambda z, w, x: ng.linalg.inv(z, ("i", "j")), lambda z, w, x: torch.linalg.inv(z)),
    "cholesky": (
        lambda z, w, x: ng.linalg.cholesky(ng.einsum("i k, j k -> i j", z, ng.conj(z)), ("i", "j")),
        lambda z, w, x: torch.linalg.cholesky(z @ z.mH),
    ),
    "lower triangle": (
        lambda z, w, x: ng.linalg.solve_triangular(z, w[:, 0], ("i", "j")),
        lambda z, w, x: torch.linalg.solve_triangular(z, w[:, :1], upper=False)[:, 0],
    ),
    "upper triangles": (
        lambda z, w, x: ng.linalg.solve_triangular(z, x[0], ("j", "i"), lower=False),
        lambda z, w, x: torch.linalg.solve_triangular(z.T, x[:1].T + 0j, upper=True)[:, 0],
    ),
    "slogdet": (
        lambda z, w, x: ng.add(*ng.linalg.slogdet(z, ("i", "j"))),
        lambda z, w, x: torch.add(*torch.linalg.slogdet(z)),
    ),
    "expm": (lambda z, w, x: ng.linalg.expm(z, ("i", "j")), lambda z, w, x: torch.matrix_exp(z)),
    "scan": (
        lambda z, w, x: ng.scan(lambda s, y: (s * y + 1j, s), w[0], z, "i")[1],
        lambda z, w, x: torch.stack(
            [s := w[0], s := s * z[0] + 1j, s := s * z[1] + 1j, s * z[2] + 1j]
        ),
    ),
}


def agrees_with_torch(run, ours, theirs, dtype, order=1):
    arrays = draw(4, 4, dtype=dtype), draw(4, 4, dtype=dtype), draw(4, 4, dtype=dtype).real.copy()
    arrays[0][...] += 2 * np.eye(4)
    ops = [fed(x, "i j") for x in arrays]
    tensors = [torch.tensor(x.astype(np.promote_types(x.dtype, float))) for x in arrays]
    tensors = [x.requires_grad_() for x in tensors]
    found, expected = ours(*ops), theirs(*tensors)
    assert found.dtype == (dtype if expected.is_complex() else arrays[2].dtype)
    weights = draw(*expected.shape)
    loss = ng.sum(ng.real(found * ng.constant(weights, found.axes)), out_axes=())
    their_loss = (expected * torch.tensor(weights)).real.sum()
    for k in range(order):
        gradients = ng.deriv(loss, ops)
        their_gradients = torch.autograd.grad(
            their_loss, tensors, create_graph=k + 1 < order, materialize_grads=True
        )
        loss = sum(ng.squared_L2(x, out_axes=()) for x in gradients)
        their_loss = sum((x * x.conj()).real.sum() for x in their_gradients)
    values = run([found, *gradients], dict(zip(ops, arrays, strict=True)))
    for value, wanted in zip(values, [expected, *their_gradients], strict=True):
        scale = max(float(wanted.detach().abs().max()), 1)
        close(value / scale, wanted.numpy(force=True) / scale, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_functions_and_their_gradients(run, name, dtype):
    f = ELEMENTWISE[name]
    agrees_with_torch(run, lambda *x: f(ng, *x), lambda *x: f(torch, *x), dtype)


@pytest.mark.parametrize("name", ["arithmetic", "exp and log", "roots and powers", "parts"])
def test_second_derivatives(name):
    f, transformer = ELEMENTWISE[name], ngt.allocate_transformer("numpy")

    def run(results, feeds):
        return transformer.computation(results, *feeds)(*feeds.values())

    agrees_with_torch(run, lambda *x: f(ng, *x), lambda *x: f(torch, *x), np.complex128, order=2)


@pytest.mark.parametrize("name", SHAPED)
def test_ops_along_axes_and_their_gradients(run, name):
    agrees_with_torch(run, *SHAPED[name], DTYPES[len(name) % 2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_hermitian_eigenvectors(run, dtype):
    def ours(z, w, x):
        both = z + ng.conj(ng.rename(z, {"i": "j", "j": "i"}))
        values, vectors = ng.linalg.eigh(both, ("i", "j"), ng.make_axis(name="k"))
        return ng.dot(vectors * ng.sin(values), ng.conj(ng.rename(vectors, {"i": "j"})), over="k")

    def theirs(z, w, x):
        values, vectors = torch.linalg.eigh(z + z.mH)
        return vectors * values.sin() @ vectors.mH

    agrees_with_torch(run, ours, theirs, dtype)


def test_a_loss_of_the_eigenvectors_phases_has_their_true_gradient(run):
    h, direction = (x + x.conj().T for x in (draw(3, 3), draw(3, 3)))
    stack = np.stack([h, h + 1e-6 * direction, h - 1e-6 * direction])
    z = fed(stack, "run i j")
    losses = ng.sum(ng.imag(ng.linalg.eigh(z, ("i", "j"), "k")[1]), out_axes="run")
    (_, above, below), gradient = run([losses, ng.deriv(losses[0], z)], {z: stack})
    assert np.vdot(gradient[0], direction).real == pytest.approx((above - below) / 2e-6, 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_branch_cuts_and_extremes_are_numpys(run, dtype):
    limits = np.finfo(dtype)
    sizes = [0.0, 1.0, 2.5, float(limits.max) / 4, float(limits.tiny) * 1e3]
    reals = [sign * size for size in sizes for sign in (1, -1)]
    values = np.array([complex(a, b) for a in reals for b in reals], dtype)
    z = fed(values, "i")
    formulas = [
        lambda m, z: abs(z),
        lambda m, z: m.sqrt(z),
        lambda m, z: m.log(z),
        lambda m, z: m.angle(z),
        lambda m, z: m.sqrt(1 - z),
        lambda m, z: m.sqrt(-1 * z),
        lambda m, z: m.log(m.conj(z)),
        lambda m, z: z / m.conj(z),
        lambda m, z: (1 + 2j) / z,
    ]
    for found, f in zip(run([f(ng, z) for f in formulas], {z: values}), formulas, strict=True):
        with np.errstate(all="ignore"):
            expected = f(np, values)
        np.testing.assert_allclose(found, expected, 8 * limits.eps, 4 * limits.tiny)


def test_infinities_follow_numpy(run):
    values = np.array([complex(math.inf, math.nan), complex(1, -math.inf), complex(-math.inf, 1)])
    z = fed(values, "i")
    size, root, is_nan = run([abs(z), ng.sqrt(z[1:]), ng.isnan(z)], {z: values})
    assert (size == math.inf).all() and (root == np.sqrt(values[1:])).all()
    assert is_nan.tolist() == [1, 0, 0]


def test_dtypes_and_weak_numbers(run):
    k, x = ng.arange(ng.make_axis(5, "k")), ng.placeholder((), np.float64)
    turns = ng.exp(-2j * np.pi * k / 5)
    assert turns.dtype == ng.as_op(1j).dtype == ng.complex(k, 1).dtype == np.complex64
    assert (x * 1j).dtype == ng.complex(x, k).dtype == np.complex128
    close(run(turns * x, {x: 1}), np.exp(-2j * np.pi * np.arange(5) / 5))
    with ng.default_dtype(np.float64):
        assert ng.constant([1j]).dtype == (k * 1j).dtype == np.complex128


@pytest.mark.parametrize(
    "f",
    [
        lambda z: z < 1,
        lambda z: ng.maximum(z, 0),
        lambda z: ng.max(z),
        lambda z: ng.argmin(z),
        lambda z: ng.sort(z, "i"),
        lambda z: ng.cummax(z, "i"),
        lambda z: ng.softmax(z),
        lambda z: ng.relu(z),
        lambda z: ng.scatter(z, [0, 0, 1], {"v": 2}, "max"),
    ],
)
def test_ordering_is_refused(f):
    with pytest.raises(TypeError, match="no order"):
        f(ng.placeholder({"i": 3}, np.complex64))


def test_no_imaginary_part_is_dropped(run):
    z, x = ng.placeholder({"i": 3}, np.complex64), ng.variable({"i": 3})
    for f in (
        lambda: ng.cast(z, np.float32),
        lambda: ng.assign(x, z),
        lambda: ng.take(x, z, "i"),
        lambda: ng.deriv(ng.sum(z), z),
        lambda: ng.erf(z),
        lambda: ng.random.normal((), z),
    ):
        with pytest.raises(TypeError, match=r"ng\.real"):
            f()
    with pytest.raises(ValueError, match=r"dtype=np\.complex64"):
        ng.variable({"i": 3}, initial_value=[1j, 0, 0])
    with pytest.raises(ValueError, match="real numbers"):
        run(x * 1, {x: [1j, 0, 0]})


def test_back_ends_see_reals_which_fuse():
    programs = []
    z, w = (ng.placeholder({"i": None}, np.complex64) for _ in range(2))
    with ngt.allocate_transformer("cpu", passes=[lambda x: programs.append(x) or x]) as transformer:
        f = transformer.computation(z * w + ng.conj(z) * 2, z, w)
        for n in (40, 50, 60):
            a, b = draw(2, n, dtype=np.complex64)
            close(f(a, b), a * b + a.conj() * 2, np.complex64)
        close(f(a.real, 1j), a.real * (2 + 1j), np.complex64)
        assert f.plan_count == 1 and len(f.profile(a, b).kernels) == 1
    assert {x.dtype.kind for x in all_nodes(programs[0].roots)} == {"f"}


def test_loops_branches_and_prints(run, capsys):
    c = draw(6) / 2
    z = fed(c, "i")
    steps, last = ng.while_loop(
        lambda s: (abs(s[1]) < 2) & (s[0] < 9),
        lambda s: (s[0] + 1, s[1] * s[1] + z),
        (ng.zeros_like(ng.real(z)), z),
        max_steps=9,
    )
    chosen = ng.cond(steps[0] > 0, lambda: ng.PrintOp(last[0], "z"), lambda: z[0] * 0)
    found, first = run([last, chosen], {z: c})
    expected = c.copy()
    for _ in range(9):
        expected = np.where(abs(expected) < 2, expected**2 + c, expected)
    close(found, expected)
    assert complex(capsys.readouterr().out.removeprefix("z ")) == pytest.approx(first)


@pytest.mark.parametrize("name", ["Adam", "GradientDescentMomentum"])
def test_training_is_pytorchs_and_resumes(transformer_factory, name, tmp_path):
    start, x, y = draw(3, 2), draw(3), draw(2)
    w = ng.variable({"i": 3, "j": 2}, np.complex128, start, name="w")
    loss = ng.squared_L2(ng.dot(w, ng.constant(x, {"i": 3}, np.complex128)) - y)
    theirs = torch.tensor(start, requires_grad=True)
    if name == "Adam":
        update = optimizers.Adam(0.1, epsilon=0)(loss)
        optimizer = torch.optim.Adam([theirs], 0.1, eps=0)
    else:
        update = optimizers.GradientDescentMomentum(0.01, 0.9, clip_norm=3)(loss)
        optimizer = torch.optim.SGD([theirs], 0.01, 0.9)
    for k in range(2):
        with transformer_factory() as transformer:
            step = transformer.computation(update)
            if k:
                load_checkpoint(transformer, tmp_path / "run")
            for _ in range(3):
                step()
                optimizer.zero_grad()
                (abs(torch.tensor(x) @ theirs - torch.tensor(y)) ** 2).sum().backward()
                theirs.grad *= 1 if name == "Adam" else min(3 / theirs.grad.norm(), 1)
                optimizer.step()
            save_checkpoint(transformer, tmp_path / "run", {"note": x})
            np.testing.assert_allclose(transformer.get_value(w), theirs.detach(), 1e-6)
            transformer.set_value(w, 1j)
            assert (transformer.get_value(w) == 1j).all()
            assert (load_checkpoint(transformer, tmp_path / "run")["note"] == x).all()


@pytest.mark.parametrize("fit", ["minimize", "least_squares"])
def test_scipy_fits_complex_variables(fit):
    a, b = draw(5, 2), draw(5)
    w, transformer = ng.variable({"j": 2}, np.complex128), ngt.allocate_transformer("numpy")
    errors = ng.dot(ng.constant(a, {"i": 5, "j": 2}), w) - b
    getattr(optimizers, fit)(transformer, ng.squared_L2(errors) if fit == "minimize" else errors)
    np.testing.assert_allclose(transformer.get_value(w), np.linalg.lstsq(a, b)[0], 1e-4)


def test_solvers_take_complex_states(run):
    root = scipy.sparse.csr_array(draw(4, 4) * (RANDOM.random((4, 4)) < 0.6))
    h, start = root @ root.conj().T + scipy.sparse.eye_array(4), draw(4).real.copy()
    matrix, y0 = ng.sparse(h, ("j", "i")), fed(start, "i")

    def times(y):
        return ng.rename(ng.dot(matrix, y), {"j": "i"})

    when = ng.constant([0, 0.5], {"t": 2})
    states = solvers.odeint(lambda t, y: -1j * times(y), y0, when, rtol=1e-9, atol=1e-9)
    evolved, solved = run([states[1], solvers.cg(times, y0 + 0j)], {y0: start})
    np.testing.assert_allclose(evolved, scipy.linalg.expm(-0.5j * h.toarray()) @ start, 1e-6)
    np.testing.assert_allclose(solved, np.linalg.solve(h.toarray(), start), 1e-7)


def test_forward_mode(run):
    x, v = draw(3).real.copy(), draw(3)
    op, z = fed(x, "i"), fed(v, "i")
    slopes, pushed = run(
        [ng.jacobian(ng.exp(2j * op), op), ng.jvp(ng.log(z), {z: 1j})], {op: x, z: v}
    )
    close(slopes, np.diag(2j * np.exp(2j * x)))
    close(pushed, 1j / v)
    with pytest.raises(TypeError, match="both complex"):
        ng.jacobian(z * z, z)


def test_losses_measure_the_magnitude_of_the_error():
    z = ng.placeholder({"i": 2}, np.complex64)
    losses = [ng.mean_squared_error(z, 0 * z), ng.huber(z, 0 * z)]
    assert [x.dtype for x in losses] == [np.float32] * 2
    assert ng.evaluate(losses, {z: [0.5j, 3 + 4j]}) == pytest.approx([25.25 / 2, 4.625 / 2])


def test_a_real_that_was_cast_to_complex_has_a_complex_gradient():
    x, w = draw(3).real.copy(), draw(3)
    op, factor = fed(x, "i"), fed(w, "i")
    z = ng.cast(op, np.complex128)
    results = [ng.deriv(ng.real(ng.dot(z, factor)), z), ng.substitute(z * factor, {z: factor})]
    close(ng.evaluate(results, {op: x, factor: w}), [w.conj(), w * w])


@pytest.mark.parametrize("base", [1.5, 1.5 - 2j])
def test_an_exponent_that_is_a_constant_has_derivatives(base):
    x, c = fed(np.array(base), ""), ng.constant(2, dtype=np.float64)
    power = ng.real(x**c)
    results = [ng.deriv(power, c), ng.deriv(ng.real(ng.deriv(power, x)), c)]
    expected = base**2 * np.log(base), base * (1 + 2 * np.log(base))
    close(ng.evaluate(results, {x: base}), np.real(expected))


def test_the_gradient_of_a_power_of_zero():
    z, n = ng.placeholder({"i": 3}, np.complex128), ng.constant([0, 1, 2], {"i": 3})
    close(ng.evaluate(ng.deriv(ng.sum(ng.real(z**n), "i"), z), {z: 0}), [0, 1, 0])


def test_the_square_root_of_a_hermitian_matrix():
    def ours(z, w, x):
        return ng.linalg.sqrtm(ng.einsum("i k, j k -> i j", z, ng.conj(z)), ("i", "j"))

    def theirs(z, w, x):
        values, vectors = torch.linalg.eigh(z @ z.mH)
        return vectors * values.sqrt() @ vectors.mH

    agrees_with_torch(ng.evaluate, ours, theirs, np.complex128, order=2)


@pytest.mark.parametrize("name", ["RMSNorm", "LayerNorm"])
def test_norms_divide_by_the_size_of_complex_numbers(transformer_factory, name):
    z, value = ng.placeholder({"F": 3}, np.complex64), np.array([1, 1j, 2 - 1j])
    found = transformer_factory().computation(getattr(nn, name)(eps=1e-12)(z), z)(value)
    centred = value - value.mean() * (name == "LayerNorm")
    np.testing.assert_allclose(found, centred / np.sqrt(np.mean(abs(centred) ** 2)), 1e-5)
