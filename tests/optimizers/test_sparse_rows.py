"""`sparse=True`, wherever the lookup is, and the state of a rule of one's own."""

import numpy as np
import pytest

import axgraph as ng
from axgraph.optimizers import AdamW, GradientDescentMomentum, Muon, Optimizer
from axgraph.testing import assert_allclose
from axgraph.transformers import allocate_transformer, make_transformer

START = np.linspace(0.5, 1.5, 18).reshape(6, 3)


def read(table, i):
    return ng.sum(ng.sin(ng.take(table, i, "V")), out_axes=())


def scanned(table, i):
    return ng.scan(lambda s, k: (s + read(table, k), s), ng.constant(0.0), i, "T")[0]


def looped(table, i):
    def advance(state):
        k, total = state
        return k + 1, total + read(table, ng.take(i, k, "T"))

    start = ng.constant(0, dtype=np.int32), ng.constant(0.0)
    return ng.while_loop(lambda state: state[0] < 2, advance, start, max_steps=5)[1]


def carried(table, i):
    def advance(state, k):
        return (state[0], state[1] + read(state[0], k)), k

    return ng.scan(advance, (table, ng.constant(0.0)), i, "T")[0][1]


def chosen(table, i, inner=read):
    return ng.cond(i[0] >= 0, lambda: inner(table, i), lambda: read(table, 0 * i + 5))


def after_a_write(table, i):
    gain = ng.persistent_tensor(())
    return ng.sequential([ng.assign(gain, 1), gain * read(table, i)])


PLACES = {
    "cond": chosen,
    "scan": scanned,
    "while_loop": looped,
    "a carry": carried,
    "scan in cond": lambda table, i: chosen(table, i, scanned),
    "cond in scan": lambda table, i: ng.scan(
        lambda s, k: (s + ng.cond(k < 5, lambda: read(table, k), lambda: 0.0), s),
        ng.constant(0.0),
        i,
        "T",
    )[0],
    "recompute": lambda table, i: ng.recompute(lambda k: read(table, k))(i),
    "recompute in cond": lambda table, i: chosen(table, i, ng.recompute(read)),
    "inside and outside": lambda table, i: chosen(table, i[:1]) + read(table, i[1:]),
    "scaled first": lambda table, i: read(0.5 * (table * 2), i),
    "after a write": after_a_write,
}


def trained(cost, optimizer, batches=([1, 3], [2, 2], [3, 0]), repeats=1):
    table, i = ng.variable({"V": 6, "F": 3}, None, START), ng.placeholder({"T": 2}, np.int32)
    with make_transformer() as transformer:
        step = transformer.computation([optimizer(cost(table, i)), table], i)
        return [step(batch)[1] for batch in batches for _ in range(repeats)][-1]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.fixed_point  # the gradients jump from batch to batch
def test_unused_rows_stay(transformer_factory, place):
    expected, velocity = START.copy(), np.zeros_like(START)
    for batch in [1, 3], [2, 2], [3, 0]:
        for row in set(batch):
            gradient = batch.count(row) * np.cos(expected[row]) + 0.5 * expected[row]
            velocity[row] = 0.9 * velocity[row] - 0.1 * gradient
            expected[row] += velocity[row]
    atol = 5 * 2**-8 if transformer_factory.name == "flex" else 1e-6  # its steps are 2⁻⁸
    for k in (1, 2) if transformer_factory.name == "numpy" else (1,):
        optimizer = GradientDescentMomentum(0.1, 0.9, 0.5, sparse=True, accumulate=k)
        assert_allclose(trained(PLACES[place], optimizer, repeats=k), expected, atol=atol)


def test_a_table_that_a_branch_uses_whole_is_updated_whole(transformer_factory):
    def cost(table, i):
        return chosen(table, i, lambda table, i: read(table, i) + 0 * ng.sum(table))

    found = trained(cost, GradientDescentMomentum(0.5, wdecay=1, sparse=True), [[0, 0]])
    assert_allclose(found[1:], START[1:] / 2)


@pytest.mark.parametrize(("place", "k"), [(read, 1), (read, 2), (chosen, 1)])
def test_muon_gives_a_sparse_table_adamw(transformer_factory, place, k):
    expected = trained(read, AdamW(0.1, wdecay=0.1, sparse=True))
    assert_allclose(trained(place, Muon(0.1, sparse=True, accumulate=k), repeats=k), expected)


class Normalised(Optimizer):
    def update(self, step):
        ratio = ng.sqrt(ng.sum(ng.square(step.weight)) / ng.sum(ng.square(step.gradient)))
        return step.weight - step.rate * ratio * step.gradient


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.fixed_point  # the gradients jump from batch to batch
def test_a_rule_that_takes_a_norm_sees_the_whole_table(transformer_factory, k):
    found = trained(read, Normalised(0.1, sparse=True, accumulate=k), repeats=k)
    assert_allclose(found, trained(read, Normalised(0.1)), atol=1e-6)


class Anchored(Optimizer):
    """It never sets its state."""

    def update(self, step):
        return step.state("anchor", initial=step.weight) + step.rate * step.count


@pytest.mark.parametrize("k", [1, 2])
def test_state_that_is_never_set_keeps_its_first_value(transformer_factory, k):
    assert_allclose(trained(read, Anchored(1, accumulate=k), repeats=k), START + 3)
    last_uses = np.array([3, 1, 2, 3, 0, 0])[:, None]
    found = trained(read, Anchored(1, accumulate=k, sparse=True), repeats=k)
    assert_allclose(found, START + last_uses)


def test_state_starts_at_a_variables_own_first_update():
    w, v = (ng.variable((), initial_value=5) for _ in range(2))
    rule, transformer = Anchored(1), allocate_transformer("numpy")
    transformer.computation(rule(ng.stop_gradient(w) + v))()
    assert transformer.computation([rule(w + v), w, v])()[1:] == (7, 7)


def test_state_may_be_set_before_it_is_read():
    class Delayed(Optimizer):
        def update(self, step):
            step.set_state("last", step.gradient)
            return step.weight - step.state("last", initial=10)

    w = ng.variable(())
    step = allocate_transformer("numpy").computation([Delayed(1)(2 * w), w])
    assert [step()[1], step()[1]] == [-10, -12]
