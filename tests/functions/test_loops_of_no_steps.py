"""What a step computes without its state runs only if there is a step."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.graph import Call, Scan, all_ops, ordered
from axgraph.optimizers import Adam
from axgraph.testing import assert_allclose, executor

N, V, A, B = ng.make_axes({"N": 3, "V": 3, "A": 2, "B": 2})


@ng.custom_op("()->()")
def refusing(x, out):
    if x > 2:
        raise KeyError("too large")
    out[0] = x


def looked_up(w, k):
    return ng.take(w, k, V)


def factored(w, k):
    matrix = ng.constant(np.eye(2), [A, B]) * ng.sum(w, over=V) * (2 - k)
    return ng.sum(ng.linalg.cholesky(matrix, [A, B]), over=[A, B])


def drawn(w, k):
    return ng.sum(w, over=V) + 0 * ng.random.normal([], 0, ng.cast(2 - k, np.float32) - 0.5)


def endless(w, k):
    return ng.sum(w, over=V) + ng.while_loop(lambda n: n != 2, lambda n: n + 1, k, 9)


def in_a_branch(w, k):
    return ng.cond(k > 0, lambda: ng.take(w, k, V), lambda: 0.0)


each_kind = pytest.mark.parametrize(
    ("work", "error"),
    [
        (looked_up, IndexError),
        (factored, np.linalg.LinAlgError),
        (endless, RuntimeError),
        (in_a_branch, IndexError),
        (lambda w, k: ng.sum(w, over=V) * refusing(k), KeyError),
    ],
)


def inputs():
    w = ng.variable([V], initial_value=[1.0, 2, 3])
    return w, ng.placeholder((), np.int32), ng.placeholder(())


@each_kind
def test_a_while_loop(transformer_factory, work, error):
    w, k, x = inputs()
    y = ng.while_loop(lambda s: s < 1, lambda s: s + work(w, k), x, 5)
    with executor([y, ng.deriv(y, w), work(w, ng.constant(1, dtype=np.int32))], x, k) as run:
        value, gradient, one = run(4, 7)
        assert value == 4 and not gradient.any()
        value, gradient, _ = run(0, 1)
        assert_allclose(value, one, rtol=1e-3)
        assert gradient.any()
        with pytest.raises(error):
            run(0, 7)


@each_kind
@pytest.mark.parametrize("recompute", [False, True])
def test_a_scan_over_a_fed_length(transformer_factory, work, error, recompute):
    w, k, _ = inputs()
    xs = ng.placeholder({"T": None})
    y, _ = ng.scan(lambda s, x: (s + x * work(w, k), None), 4.0, xs, "T", recompute=recompute)
    with executor([y, ng.deriv(y, w)], xs, k) as run:
        value, gradient = run(np.zeros(0), 7)
        assert value == 4 and not gradient.any()
        with pytest.raises(error):
            run(np.ones(1), 7)


def test_a_draw_and_a_print(transformer_factory, capfd):
    w, k, x = inputs()

    def step(s):
        return ng.sequential([ng.doall([ng.PrintOp(k, "seen")]), s + drawn(w, k)])

    with executor(ng.while_loop(lambda s: s < 10, step, x), x, k) as run:
        assert run(11, 7) == 11 and "seen" not in capfd.readouterr().out
        assert run(0, 1) == 12 and capfd.readouterr().out.count("seen") == 1


@pytest.mark.parametrize("is_substituted", [False, True])
def test_each_element_starts_by_itself(transformer_factory, is_substituted):
    w, k, x = inputs()
    ks, xs = ng.placeholder([N], np.int32), ng.placeholder([N])

    def looped(k, x):
        return ng.while_loop(lambda s: s < 4, lambda s: s + looked_up(w, k), x, 5)

    y = ng.substitute(looped(k, x), {k: ks, x: xs}) if is_substituted else looped(ks, xs)
    with executor([y, ng.deriv(ng.sum(y, over=N), w)], xs, ks) as run:
        assert [r.tolist() for r in run([9, 0, 0], [7, 1, 2])] == [[9, 4, 6], [0, 2, 2]]
        assert [r.tolist() for r in run([9, 9, 9], [7, 7, 7])] == [[9, 9, 9], [0, 0, 0]]
        with pytest.raises(IndexError):
            run([9, 0, 0], [1, 7, 2])


def test_elements_that_meet_in_a_step_are_all_computed(transformer_factory):
    w, ks, xs = inputs()[0], ng.placeholder([N], np.int32), ng.placeholder([N])
    y = ng.while_loop(lambda s: s < 4, lambda s: s + ng.sum(looked_up(w, ks) + 0 * s, over=N), xs)
    with executor(y, xs, ks) as run:
        assert run([9, 0, 0], [0, 1, 2]).tolist() == [9, 6, 6]


def test_the_work_stays_out_of_the_steps():
    w, k, x = inputs()
    y = ng.while_loop(lambda s: s < 1, lambda s: s + factored(w, k), x)
    (steps,) = (op for op in ordered([y]) if isinstance(op, Scan) and op.kind == "while_loop")
    assert not any(isinstance(op, Call) for op in all_ops([steps]))


def test_rows_that_no_step_used_stay(transformer_factory):
    w, k, x = inputs()
    y = ng.while_loop(lambda s: s < 1, lambda s: s + looked_up(w, k), x, 5)
    with executor(ng.sequential([Adam(0.5, sparse=True)(y), w]), x, k) as run:
        assert_allclose(run(0, 1), [1, 1.5, 3], rtol=1e-3)
        assert_allclose(run(4, 1), [1, 1.5, 3], rtol=1e-3)


@pytest.mark.parametrize("uses_state", [False, True])
def test_a_step_reads_after_the_write_that_it_orders_first(transformer_factory, uses_state):
    w, k, x = inputs()
    write = ng.assign(w, 10)

    def step(s):
        return s + ng.sequential([write, looked_up(w, k) + (s if uses_state else 0)])

    with executor(ng.while_loop(lambda s: s < 1, step, x), x, k) as run:
        assert run(0, 1) == 10
