"""The ops that NumPy's, SciPy's and JAX's users look for, against those libraries."""

import threading

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import torch

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum
from axgraph.transformers import allocate_transformer

rng = np.random.default_rng(0)
IJ = "i", "j"


def given(**lengths):
    """A float64 constant, and its array."""
    value = rng.normal(size=list(lengths.values()))
    return ng.constant(value, lengths, np.float64), value


def close(op, expected, **options):
    np.testing.assert_allclose(
        ng.evaluate(op), expected, **{"rtol": 1e-9, "atol": 1e-12, **options}
    )


@pytest.mark.parametrize(
    "formula",
    [
        "ij,jk,lk->il",
        "ii->",
        "iji->ji",
        "i,j->ji",
        "ij,ij,j->",
        "...ij,j->...i",
        "ij,k->i",
        "ab,bc,cd,de,ef,fg->ga",
        "...i,...i->...",
    ],
)
def test_einsum(formula):
    lengths = {letter: 2 + k % 3 for k, letter in enumerate("abcdefgijkl")}
    operands = []
    for term in formula.split("->")[0].split(","):
        own = {f"x{k}": lengths[letter] for k, letter in enumerate(term.strip("."))}
        operands.append(given(**({"N": 5} if "..." in term else {}), **own))
    spaced = "".join(f"{x} " if x.isalpha() else x for x in formula)
    found = ng.einsum(spaced, *(op for op, _ in operands))
    close(found, np.einsum(formula, *(array for _, array in operands)))
    assert "".join(found.axes.names) == formula.split("->")[1].replace("...", "N")


def test_einsum_multiplies_in_a_good_order():
    a, v = ng.placeholder({"r": 300, "c": 300}), ng.placeholder({"n": None})
    chain = ng.einsum("i j, j k, k -> i", a, a, v)
    assert all(len(op.axes) < 2 for op in ng.Op.ordered_ops(chain) if op.kind == "dot")


@pytest.mark.parametrize(
    ("formula", "problem"),
    [
        ("ij -> i", "spaces"),
        ("i j", "->"),
        ("i j -> k", "operand's"),
        ("i j, j -> i", "2 operands"),
        ("... N -> N", "also the name"),
        ("i i -> i", "einsum"),
        ("i ... -> i", "come first"),
    ],
)
def test_a_bad_formula(formula, problem):
    with pytest.raises((ValueError, ng.AxisError), match=problem):
        ng.einsum(formula, ng.placeholder({"N": 2, "F": 3}))


def test_merge_axes_undoes_split_axis():
    x = ng.placeholder({"N": None, "C": 6, "T": None})
    parts, value = ng.split_axis(x, "C", {"A": 2, "K": 3}), rng.normal(size=(2, 6, 5))
    results = [ng.merge_axes(parts, ["A", "K"], "C"), ng.merge_axes(parts, ["T", "A"], "A")]
    assert [y.axes.names for y in results] == [("N", "C", "T"), ("N", "A", "K")]
    same, mixed = ng.evaluate(results, {x: value})
    np.testing.assert_allclose(same, value, 1e-6)
    expected = value.reshape(2, 2, 3, 5).transpose(0, 3, 1, 2).reshape(2, 10, 3)
    np.testing.assert_allclose(mixed, expected, 1e-6)
    with pytest.raises(ng.AxisError):
        ng.merge_axes(parts, ["A", "K"], ng.make_axis(7, "C"))


@pytest.mark.parametrize("n", [1, 2, 7, 10])
def test_grids_and_frequencies(n):
    axis, (x, value) = ng.make_axis(n, "T"), given(B=2, T=n)
    close(ng.linspace(axis, 0.1, 0.7) * ng.constant(1, dtype=np.float64), np.linspace(0.1, 0.7, n))
    close(ng.linspace(axis, x[0, 0], 3), np.linspace(value[0, 0], 3, n))
    close(ng.linspace(axis, 0.1, 9, dtype=np.float64), np.linspace(0.1, 9, n))
    close(ng.diff(x, "T"), np.diff(value))
    close(ng.fft.fftfreq(axis, 0.1) + 0 * x[0], np.fft.fftfreq(n, 0.1))
    close(ng.fft.fftshift((x, x), ["B", "T"])[1], np.fft.fftshift(value))


@pytest.mark.parametrize("knots", [1, 2, 9])
def test_interp(knots):
    (x, at), (fp, values) = given(T=40), given(K=knots, C=2)
    xp = np.sort(rng.normal(size=knots))
    y = ng.interp(x, xp, fp, "K")
    close(y, np.stack([np.interp(at, xp, column) for column in values.T], 1))
    slope = (np.interp(at + 1e-7, xp, values[:, 0]) - np.interp(at - 1e-7, xp, values[:, 0])) / 2e-7
    close(ng.deriv(ng.sum(y[{"C": 0}], "T"), x), slope, rtol=1e-5, atol=1e-7)
    if knots > 1:
        with pytest.raises(ValueError, match="ascend"):
            ng.evaluate(ng.interp(x, xp[::-1], fp, "K"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms(exact_factory, dtype):
    x, y = ng.placeholder({"i": None}, dtype), ng.placeholder({"i": None}, dtype)
    run = exact_factory().computation([ng.log2(x), ng.log10(x), ng.xlogy(y, x)], x, y)
    assert (run(2.0 ** np.arange(-99, 99), 0)[0] == np.arange(-99, 99)).all()
    assert (run(10.0 ** np.arange(11), 0)[1] == np.arange(11)).all()
    a, b = np.array([0, 0, 0.3, 7, np.inf, -1, np.nan]), np.array([0, 1, 2, 0, 0, 0, 0])
    with np.errstate(all="ignore"):
        expected = np.log2(a), np.log10(a), scipy.special.xlogy(b, a)
    np.testing.assert_allclose(run(a, b), expected, 1e-6)
    assert ng.evaluate(ng.deriv(ng.sum(ng.log2(x), "i"), x), {x: [4]}) == pytest.approx(
        0.25 / np.log(2)
    )


def assert_two_derivatives(y, x, value):
    results = [ng.sum(ng.sin(y), out_axes=())]
    direction = rng.normal(size=value.shape)
    direction = direction + direction.mT if value.shape[-1] == value.shape[-2] else direction
    for _ in range(2):
        results.append(ng.sum(ng.deriv(results[-1], x) * direction, out_axes=()))
    run = allocate_transformer("cpu").computation(results, x)
    above, below = (np.array(run(value + step * direction)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(run(value)[1:], (above - below)[:-1] / 2e-6, 1e-6, 1e-7)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (4, 4)])
def test_lstsq(shape):
    a = ng.placeholder(dict(zip(IJ, shape, strict=True)), np.float64)
    b, right = given(i=shape[0], k=2)
    x, value = ng.linalg.lstsq(a, b, IJ), rng.normal(size=shape) + 4 * np.eye(*shape)
    for matrix in value, np.outer(value[:, 0], value[0]):
        expected = np.linalg.lstsq(matrix, right)[0]
        np.testing.assert_allclose(ng.evaluate(x, {a: matrix}), expected, 1e-8)
    assert_two_derivatives(x, a, value)
    assert_two_derivatives(x, a, np.eye(*shape))  # whose singular values are equal


def test_sqrtm_and_trace():
    a, factor = ng.placeholder({"B": 2, "i": 3, "j": 3}, np.float64), rng.normal(size=(3, 3))
    root, value = ng.linalg.sqrtm(a, IJ), np.stack([factor @ factor.T + np.eye(3), 4 * np.eye(3)])
    found, trace = ng.evaluate([root, ng.linalg.trace(a, IJ)], {a: value})
    np.testing.assert_allclose(found, [scipy.linalg.sqrtm(x) for x in value], atol=1e-12)
    np.testing.assert_allclose(trace, np.trace(value, axis1=1, axis2=2))
    assert_two_derivatives(root, a, value)
    np.testing.assert_allclose(ng.evaluate(root, {a: np.ones((2, 3, 3))}), 3**-0.5, 1e-6)
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)negative.*B=1"):
        ng.evaluate(root, {a: value * np.array([1, -1])[:, None, None]})


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("poisson", (rate,)) for rate in (0.3, 9.9, 10, 77, 1e8)]
    + [("binomial", pair) for pair in ((1, 0.5), (19, 0.5), (20, 0.5), (300, 0.99), (1e8, 0.7))],
)
def test_counts_have_their_distribution(name, parameters):
    ops = [ng.placeholder((), np.float64) for _ in parameters]
    draws = getattr(ng.random, name)({"N": 50_000}, *ops)
    found = allocate_transformer("cpu", rng_seed=0).computation(draws, *ops)(*parameters)
    law = {"poisson": scipy.stats.poisson, "binomial": scipy.stats.binom}[name](*parameters)
    points = np.unique(found)
    shares = np.searchsorted(np.sort(found), points, "right") / len(found)
    assert found.dtype == np.int32 and np.abs(shares - law.cdf(points)).max() < 0.008


def test_certain_counts_and_impossible_ones():
    chances = ng.constant([0, 1], {"i": 2})
    assert ng.evaluate(ng.random.binomial((), 7, chances)).tolist() == [0, 7]
    assert ng.evaluate(ng.random.poisson((), 0)) == 0
    with pytest.raises(ValueError, match="rate"):
        ng.evaluate(ng.random.poisson((), chances - 1))
    with pytest.raises(ValueError, match="whole"):
        ng.random.binomial((), 2.5, 0.5)


def test_every_draw_takes_a_dtype():
    axis, random = ng.make_axis(300, "i"), ng.random
    draws = [f(axis, dtype=np.float64) for f in (random.normal, random.uniform, random.permutation)]
    for f in random.gamma, random.bernoulli, random.poisson, random.randint:
        draws.append(f(axis, 1, dtype=np.float64))
    draws += [f(axis, 1, 1, dtype=np.float64) for f in (random.beta, random.binomial)]
    found = ng.evaluate([*draws, random.categorical(draws[0], axis, dtype=np.float64)])
    assert {x.dtype for x in found} == {np.dtype(np.float64)}
    assert (found[0] != found[0].astype(np.float32)).any()
    for too_narrow in (
        lambda: random.permutation(axis, dtype=np.int8),
        lambda: random.randint(axis, 999, dtype=np.int8),
    ):
        with pytest.raises(ValueError, match="int8"):
            ng.evaluate(too_narrow())


def test_the_default_dtype():
    in_thread = []
    with ng.default_dtype(np.float64):
        x, i = ng.placeholder({"N": 2, "F": 3}), ng.arange(ng.make_axis(3, "F"))
        layers = nn.Sequential([nn.Affine(nout=2, batch_norm=True), nn.LayerNorm()])
        made = [x, ng.variable(()), ng.constant(0.1), i / 3, ng.exp(i), i > 1, ng.mean(i, "F")]
        made += [layers(x), *layers.variables.values(), ng.uniform(x), ng.random.normal(x.axes)]
        assert (ng.placeholder((), np.float32) * 2).dtype == np.float32
        thread = threading.Thread(target=lambda: in_thread.append(ng.constant(1).dtype))
        thread.start()
        thread.join()
    assert {op.dtype for op in made} == {np.dtype(np.float64)}
    assert ng.evaluate(made[2]) == 0.1 and in_thread == [np.float32] == [ng.constant(1).dtype]
    with pytest.raises(ValueError, match="float32 or float64"), ng.default_dtype(np.int32):
        pass


def test_grad_is_a_partial_derivative():
    q = ng.placeholder((), np.float64)
    p = 3 * q

    def energy(state, mass=1):
        return state["p"] ** 2 / mass + state["q"] ** 2 + q

    slopes, by_mass = ng.grad(energy, (0, 1))({"q": q, "p": p}, 2)
    twice = ng.grad(ng.grad(lambda x: x**3))(p)
    assert ng.evaluate([slopes["q"], slopes["p"], by_mass, twice], {q: 2}) == (4, 6, -9, 36)
    with pytest.raises(ng.AxisError, match="jacobian"):
        ng.grad(ng.sin)(ng.placeholder({"i": 2}))
    assert ng.evaluate(ng.grad(lambda unused: q * q)(q), {q: 2}) == 0
    close(ng.grad(ng.sin)(np.float64(0.1)), np.cos(0.1), rtol=1e-14)


def test_nested_jacobians():
    (x, a), (y, b) = given(i=2), given(j=3)

    def f(x, y, m=torch):
        return (m.sin(x) * y.sum(), y * y * x[0])

    found = ng.jacobian(f(x, y, ng), {"x": x, "y": y})
    tensors = torch.tensor(a), torch.tensor(b)
    for ours, theirs in zip(found, torch.autograd.functional.jacobian(f, tensors), strict=True):
        close(ours["x"], theirs[0])
        close(ours["y"], theirs[1])
    theirs = torch.autograd.functional.hessian(lambda *z: f(*z)[1].sum(), tensors)
    close(ng.hessian(f(x, y, ng)[1].sum(), [x, y])[0][1], theirs[0][1])
    moved = ng.jvp({"both": f(x, y, ng)}, {x: x, y: 1})["both"]
    theirs = torch.autograd.functional.jvp(f, tensors, (tensors[0], torch.ones(3).double()))[1]
    for ours, own in zip(moved, theirs, strict=True):
        close(ours, own)


def test_forward_mode_needs_no_limit_on_a_loop():
    x = ng.placeholder({"i": 2}, np.float64)
    root = ng.while_loop(lambda r: abs(r * r - x) > 1e-14, lambda r: (r + x / r) / 2, x)
    found = ng.evaluate([ng.jvp(root, {x: 1}), ng.jacobian(root[0], x)], {x: [4, 9]})
    np.testing.assert_allclose(found, [[1 / 4, 1 / 6], [1 / 4, 0]])
    with pytest.raises(ValueError, match="max_steps"):
        ng.deriv(root[0], x)


def test_a_loop_that_runs_out_names_the_position_and_a_float64_start_stays_one():
    x = ng.placeholder({"T": 1, "N": 3}, np.float64)

    def step(total, row):
        return total + ng.while_loop(lambda y: y > 1, lambda y: y / 2, row, 5)[0], None

    last, _ = ng.scan(step, np.float64(0), x, "T")
    assert ng.evaluate(last, {x: [[0.1, 2, 3]]}) == 0.1
    with pytest.raises(RuntimeError, match=r"(?s)max_steps=5.*N=1"):
        ng.evaluate(last, {x: [[1, 99, 1]]})


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (np.exp, r"ng\.exp"),
        (len, "tensor_size"),
        (lambda x: x.T, "ng.rename"),
        (lambda x: np.ones((2, 2)) @ x, "ng.dot"),
        (lambda x: np.ones(3) * x, "ng.constant"),
        (lambda x: np.ones(2).__imul__(x), r"a = a \* op"),
    ],
)
def test_numpys_habits_get_our_spelling(habit, spelling):
    with pytest.raises((TypeError, AttributeError, ng.AxisError), match=spelling):
        habit(ng.placeholder({"i": 2}))


@pytest.mark.parametrize("dtype", [None, np.int32, np.float64])
def test_linspace_hits_whole_numbers(dtype):
    assert ng.evaluate(ng.linspace({"t": 50}, 0, 49, dtype=dtype)).tolist() == list(range(50))


def test_linspace_of_integers_and_complex_numbers():
    close(ng.linspace({"t": 5}, -3, 0, dtype=np.int32), np.linspace(-3, 0, 5, dtype=int))
    close(ng.linspace({"t": 4}, 1, 0.1j, dtype=np.complex128), np.linspace(1, 0.1j, 4))
    close(ng.linspace({"t": 4}, 1, 0.1j), np.linspace(1, 0.1j, 4), rtol=1e-6)


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        ([0, 1, 1, 2, 2], [0, 1, 5, 6, 8]),
        ([0, 1, 2], [1, 2, np.inf]),
        ([1], [3]),
        ([0, 2], [1, 1j]),
    ],
)
def test_interp_at_the_points_themselves(xp, fp):
    at = [-np.inf, -1, 0, 0.5, 1, 1.5, 2, 3, np.inf]
    close(ng.interp(ng.constant(at, dtype=float), xp, fp, {"K": len(xp)}), np.interp(at, xp, fp))


def test_interp_has_a_slope_at_the_points_themselves():
    x = ng.constant([-1, 0, 1, 2, 3], {"i": 5}, np.float64)
    total = ng.sum(ng.interp(x, [0, 1, 2], [0, 2, 6], {"K": 3}), "i")
    close(ng.deriv(total, x), [0, 2, 4, 4, 0])


def test_merging_into_an_axis_given_as_a_dict():
    x, value = given(i=2, j=3)
    close(ng.merge_axes(x, ["j", "i"], {"k": 6}), value.T.ravel())
    with pytest.raises(ng.AxisError):
        ng.merge_axes(x, ["j", "i"], {"k": 5})


def test_a_rate_policy_follows_the_default_dtype():
    with ng.default_dtype(np.float64):
        w = ng.variable((), initial_value=1)
        update = GradientDescentMomentum({"name": "exp", "base_lr": 0.1, "gamma": 0.9})(w * w / 2)
    transformer = allocate_transformer("numpy")
    step = transformer.computation(update)
    step(), step()
    assert transformer.get_value(w) == pytest.approx(0.9 * 0.91, 1e-14)


def test_a_repeated_label_of_two_lengths_is_named():
    with pytest.raises(ng.AxisError, match=r"label 'a' .* \(2, 3\)"):
        ng.einsum("a a -> a", ng.placeholder({"i": 2, "j": 3}))
