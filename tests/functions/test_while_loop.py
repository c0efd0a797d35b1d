import numpy as np
import pytest
import torch

import axgraph as ng
from axgraph.testing import assert_allclose, executor

N, F = ng.make_axes({"N": 5, "f": 3})
G = ng.make_axis(3, "g")


def grown(x, w, max_steps=50):
    """Each sample is multiplied up until its own size passes 4."""

    def step(h):
        return h * 1.3 + ng.rename(ng.tanh(ng.dot(h, w, over=F)), {G: F}) * 0.1

    return ng.while_loop(lambda h: ng.sum(h * h, over=F) < 16, step, x, max_steps)


def grown_by_torch(x, w):
    rows = []
    for h in x:
        while (h * h).sum() < 16:
            h = h * 1.3 + torch.tanh(h @ w) * 0.1
        rows.append(h)
    return torch.stack(rows)


def values(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(5, 3)) * [[0.3], [1], [9], [0.5], [2]]
    return [torch.tensor(v, requires_grad=True) for v in (x, rng.normal(size=(3, 3)))]


def test_collatz(transformer_factory):
    start = ng.placeholder((), np.int64)

    def step(s):
        n = s["n"]
        return {"n": ng.where(n % 2 == 0, n // 2, 3 * n + 1), "steps": s["steps"] + 1}

    init = {"n": start, "steps": ng.constant(0, dtype=np.int32)}
    with executor(ng.while_loop(lambda s: s["n"] != 1, step, init), start) as run:
        assert [run(n)["steps"] for n in (27, 1, 6)] == [111, 0, 8]


@pytest.mark.beyond_flex("the values grow from step to step")
def test_samples_stop_by_themselves_to_the_second_derivative(transformer_factory):
    x, w = ng.placeholder([N, F], np.float64), ng.placeholder([F, G], np.float64)
    y = grown(x, w)
    first = ng.deriv(ng.sum(ng.sin(y), over=[N, F]), [x, w])
    second = ng.deriv(ng.sum(ng.square(first[1]), over=[F, G]), [x, w])
    with executor([y, first, second], x, w) as run:
        for seed in range(2):
            a, b = values(seed)
            expected = grown_by_torch(a, b)
            slopes = torch.autograd.grad(expected.sin().sum(), [a, b], create_graph=True)
            curves = torch.autograd.grad(slopes[1].square().sum(), [a, b])
            found, *orders = run(a, b)
            assert_allclose(found, expected.detach(), rtol=1e-9)
            for ours, theirs in zip([*orders[0], *orders[1]], [*slopes, *curves], strict=True):
                assert_allclose(ours, theirs.detach(), rtol=1e-7, atol=1e-9)


@pytest.mark.beyond_flex("the values grow from step to step")
def test_within_a_scan_and_around_one(transformer_factory):
    T = ng.make_axis(4, "T")
    xs = ng.placeholder([T], np.float64)

    def step(h, x):
        def inner(v):
            return ng.scan(lambda u, y: (u + ng.square(y * v) * 0.1 + 0.2, None), v, xs, T)[0]

        return ng.sin(ng.while_loop(lambda v: v < 3, inner, h + x, 100)), None

    last, _ = ng.scan(step, ng.constant(0, dtype=np.float64), xs, T)
    a, h = torch.tensor([0.3, -1.0, 4.0, 0.7], dtype=torch.float64, requires_grad=True), 0
    for x in a:
        h = h + x
        while h < 3:
            h = h + ((a * h) ** 2 * 0.1 + 0.2).sum()
        h = h.sin()
    with executor([last, ng.deriv(last, xs)], xs) as run:
        found = run(a)
    assert_allclose(found[0], h.detach(), rtol=1e-9)
    assert_allclose(found[1], torch.autograd.grad(h, a)[0], rtol=1e-8)


def test_a_stopped_element_puts_no_nan_into_a_gradient(transformer_factory):
    x = ng.placeholder({"k": 3})
    y = ng.while_loop(lambda v: v > 1, ng.log, x, 10)
    with executor(ng.deriv(ng.sum(y), x), x) as run:
        assert_allclose(run([-1, 0, 10]), [1, 1, 1 / 10 / np.log(10)], rtol=1e-6)


@pytest.mark.fixed_point
def test_too_many_steps_raise_and_change_nothing(transformer_factory):
    x, total = ng.placeholder(()), ng.variable((), initial_value=0)
    y = ng.while_loop(lambda v: v < 10, lambda v: v + 1, x, max_steps=3)
    with transformer_factory() as transformer:
        run = transformer.computation([y, ng.assign(total, total + 1)], x)
        assert run(7)[0] == 10
        with pytest.raises(RuntimeError, match=r"max_steps=3(.|\n)*test_while_loop.py"):
            run(6)
        assert transformer.get_value(total) == 1
        assert run(12)[0] == 12


def test_a_bad_index_ends_a_loop_that_has_no_limit(transformer_factory):
    table = ng.constant([1, 2, 7], {"k": 3}, np.int32)
    start = ng.placeholder((), np.int32)
    end = ng.while_loop(lambda k: k != 0, lambda k: ng.take(table, k, "k"), start)
    with executor(end, start) as run, pytest.raises(IndexError, match="index 7"):
        run(1)


def test_each_step_draws_afresh_and_prints(transformer_factory, capsys):
    def step(state):
        return state[0] + 1, ng.PrintOp(ng.uniform(()), "drew")

    init = ng.constant(0, dtype=np.int32), ng.constant(0.0)
    with executor(ng.while_loop(lambda s: s[0] < 3, step, init)[1]) as run:
        last = run()
    draws = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert len(set(draws)) == len(draws) == 3
    assert draws[-1] == pytest.approx(last)


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_a_limit_takes_no_memory_beyond_the_steps_taken(name):
    x = ng.placeholder({"k": 100_000})  # 10⁶ states would take 400 GB
    y = ng.while_loop(lambda v: ng.max(v) < 1000, lambda v: v * v + 1, x, 10**6)
    run = ng.transformers.allocate_transformer(name).computation(ng.deriv(ng.sum(y), x), x)
    assert_allclose(run(1), np.full(100_000, 2 * 4 * 10 * 52 * 1354))


def test_what_is_refused():
    x = ng.placeholder([N, F])
    with pytest.raises(ValueError, match="max_steps"):
        ng.deriv(ng.sum(grown(x, ng.variable([F, G]), None), over=[N, F]), x)
    with pytest.raises(ng.AxisError, match="some of the state lacks"):
        ng.while_loop(lambda s: s[0] < 1, lambda s: s, (x, ng.constant(0.0)))
    with pytest.raises(ValueError, match="assign"):
        ng.while_loop(lambda v: v < 1, lambda v: ng.sequential([ng.assign(x, v), v]), x)


MIXING = {
    "inner loop": lambda v: ng.scan(lambda h, _: (ng.mean(v * h), None), 1, None, {"T": 1})[0],
    "branch": lambda v: ng.cond(v[0] > 0, lambda: ng.mean(v), lambda: 0),
    "scan": lambda v: ng.scan(lambda h, x: (h + x, h + x), 0, v, "k")[1],
    "take": lambda v: ng.take(v, ng.constant([2, 0, 1], v.axes, np.int32), "k"),
    "custom op": ng.custom_op("(k)->(k)", compile=False)(lambda x, out: out.fill(x.sum())),
    "window": lambda v: ng.pool(v, {"k": 3}, stride=1, padding=1),
    "join": lambda v: ng.concat_along_axis([v[:1], v[:2]], "k"),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_step_that_mixes_elements_sees_the_stopped_ones_as_they_are(name):
    x = ng.placeholder({"k": 3})
    expected = start = np.array([50, 1, 30], np.float32)
    while (expected < 40).any():
        mixed = ng.evaluate(MIXING[name](x), {x: expected})
        expected = np.where(expected < 40, expected + mixed / 8, expected)
    last = ng.while_loop(lambda v: v < 40, lambda v: v + MIXING[name](v) / 8, x)
    assert_allclose(ng.evaluate(last, {x: start}), expected, rtol=1e-6)


def test_a_row_that_never_starts_trips_no_check_of_a_tensor_with_fewer_axes():
    x, rows = ng.placeholder({"a": 2, "b": 3}), ng.placeholder({"a": 2}, np.int32)
    table = ng.constant(np.arange(4, dtype=np.float32), {"V": 4})

    def step(v):
        return v + ng.take(table, rows + ng.cast(v < 0, np.int32), "V")

    last = ng.while_loop(lambda v: v < 5, step, x)
    start = np.array([[1, 2, 6], [7, 8, 9]], np.float32)
    assert ng.evaluate(last, {x: start, rows: [2, 9]}).tolist() == [[5, 6, 6], [7, 8, 9]]
    with pytest.raises(IndexError, match="index 9"):
        ng.evaluate(last, {x: start[::-1], rows: [2, 9]})
