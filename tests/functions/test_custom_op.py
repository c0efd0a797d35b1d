import pickle

import numpy as np
import pytest
import scipy.special

import axgraph as ng
from axgraph.testing import assert_allclose, executor

pytestmark = pytest.mark.fixed_point
N, T = ng.make_axes({"N": 3, "T": 5})
DATA = np.arange(15.0).reshape(3, 5) % 4


def smooth(x, decay, out):
    total = 0.0
    for t in range(len(x)):
        total = decay * total + x[t]
        out[t] = total


def smoothed(x, decay):
    return np.array(
        [
            [row[: t + 1] @ d ** np.arange(t, -1, -1) for t in range(len(row))]
            for row, d in zip(x, decay, strict=True)
        ]
    )


OPS = {
    compiled: ng.custom_op("(T),()->(T)", compile=compiled)(smooth) for compiled in (True, False)
}


@pytest.fixture(params=OPS.values(), ids=["compiled", "python"])
def op(request):
    return request.param


def test_any_order_of_axes_and_any_view(transformer_factory, op):
    x, decay = ng.placeholder([T, N]), ng.placeholder([N])
    rates = np.array([0.5, 1, -1])
    results = [
        op(x, decay),
        op(x[::-1] + 1, 0.5),
        op(x[:, 0], decay),
        op(ng.broadcast(decay, [N, T]), 1.0),
    ]
    with executor(results, x, decay) as run:
        found = run(DATA.T, rates)
    assert_allclose(found[0], smoothed(DATA, rates).T)
    assert_allclose(found[1], smoothed(DATA[:, ::-1] + 1, [0.5] * 3).T)
    assert_allclose(found[2], smoothed([DATA[0]] * 3, rates).T)
    assert_allclose(found[3], rates[:, None] * np.arange(1, 6))


def test_with_a_gradient_in_a_scan_and_under_substitute(transformer_factory, op):
    def differentiable(x):
        return ng.custom_gradient(op(x, 0.5), [x], lambda g: [differentiable(g[::-1])[::-1]])

    xs, many = ng.placeholder([N, T]), ng.placeholder({"e": 2, "N": 3, "T": 5})
    last, _ = ng.scan(lambda h, x: (differentiable(h + x), None), ng.constant(0, [T]), xs, N)
    with executor(ng.substitute([last, ng.deriv(last[4], xs)], {xs: many}), many) as run:
        found, slopes = run([DATA, -DATA])
    matrix = smoothed(np.eye(5), [0.5] * 5)
    powers = np.array([np.linalg.matrix_power(matrix, k) for k in (3, 2, 1)])
    expected = np.einsum("nt,ntu->u", DATA, powers)
    assert_allclose(found, [expected, -expected])
    assert_allclose(slopes, powers[:, :, 4])  # which the extra axis does not reach


@pytest.mark.parametrize("compile", [True, False])
def test_several_outputs_new_axes_and_empty_ones(transformer_factory, compile):
    @ng.custom_op("(T)->(bin),()", dtypes=(np.int32, bool), lengths={"bin": 4}, compile=compile)
    def histogram(x, counts, is_empty):
        for value in x:
            counts[int(value)] += 1
        is_empty[0] = len(x) == 0

    x = ng.placeholder({"N": None, "T": None})
    with executor(histogram(x), x) as run:
        counts, is_empty = run(DATA)
        assert counts.tolist() == [np.bincount(row.astype(int)).tolist() for row in DATA]
        assert not is_empty.any()
        assert run(np.zeros((2, 0)))[1].tolist() == [True, True]
        assert run(np.zeros((0, 2)))[0].shape == (0, 4)


@pytest.mark.parametrize("compile", [True, False])
def test_an_exception_reaches_the_caller_and_changes_nothing(transformer_factory, compile):
    @ng.custom_op("()->()", compile=compile)
    def picky(x, out):
        if x < 0:
            raise ArithmeticError("negative")
        out[0] = x

    x, count = ng.placeholder({"k": 1000}), ng.variable((), initial_value=0)
    transformer = transformer_factory()
    run = transformer.computation([picky(x), ng.assign(count, count + 1)], x)
    for _ in range(2):
        with pytest.raises(ArithmeticError, match="negative"):
            run(np.where(np.arange(1000) == 777, -1, 1))
        assert run(2)[0].tolist() == [2] * 1000
    assert transformer.get_value(count) == 2


def test_plain_python_may_use_scipy_and_the_transformer(transformer_factory):
    transformer, y = transformer_factory(), ng.placeholder([T])
    halved = transformer.computation(y / 2, y)

    @ng.custom_op("(T)->(T)", compile=False)
    def bessel(x, out):
        out[:] = scipy.special.j0(halved(x))

    x = ng.placeholder([N, T])
    run = transformer.computation(bessel(x + 1) * (x + 1), x)
    assert_allclose(run(DATA), scipy.special.j0((DATA + 1) / 2) * (DATA + 1), rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_positions_are_still_known_after_it(op):
    assert (op(ng.arange(T) * 1.0, 0.5) * ng.placeholder({"U": 5})).axes.names == ("T", "U")


def test_what_is_refused(op):
    x = ng.placeholder([N, T])
    with pytest.raises(ValueError, match="custom_gradient"):
        ng.deriv(ng.sum(op(x, 1.0), out_axes=()), x)
    with pytest.raises(ng.AxisError, match="'T'"):
        op(ng.placeholder([N]), 1.0)
    with pytest.raises(ValueError, match="not a signature"):
        ng.custom_op("T->T")
    with pytest.raises(ValueError, match="compile=False"):
        ng.custom_op("()->()")(lambda x, out: out.fill(scipy.special.j0(x)))(x)


def pick(x, position, out):
    out[0] = x[position]


def mark(x, position, out):
    out[position] = 1


@pytest.mark.parametrize(("function", "signature"), [(pick, "(T),()->()"), (mark, "(T),()->(T)")])
def test_a_bad_index_raises_and_changes_nothing(transformer_factory, function, signature):
    x, at, calls = ng.placeholder([N, T]), ng.placeholder([N], np.int32), ng.persistent_tensor(())
    checked = pickle.loads(pickle.dumps([ng.custom_op(signature)(function)(x, at), x, at]))
    unchecked = ng.custom_op(signature, boundscheck=False)(function)(x, at)
    transformer = transformer_factory()
    run = transformer.computation([checked[0], ng.assign(calls, 1)], *checked[1:])
    for bad in 5, -6, 2**30:
        with pytest.raises(IndexError):
            run(DATA, [0, bad, 0])
    assert transformer.get_value(calls) == 0
    good = DATA, [0, 4, -1]
    assert (run(*good)[0] == transformer.computation(unchecked, x, at)(*good)).all()
