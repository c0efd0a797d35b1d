"""Run on both ranks of a job: what travels between them, and what each one holds."""

import networks
import numpy as np
from on_ranks import RANK, collectives

import axgraph as ng
from axgraph.optimizers import GradientDescentMomentum
from axgraph.runtime.cpu.cores import default_threads
from axgraph.transformers import allocate_transformer
from axgraph.transformers.hetr import collectives as building


def wide(n=60, f=1024, h=2048, y=10):
    N, F, H, Y = ng.make_axes({"N": n, "F": f, "H": h, "Y": y})
    x, target = ng.placeholder([N, F]), ng.placeholder([N, Y])
    weights = [ng.variable(axes) for axes in ([F, H], [H], [H, Y], [Y])]
    hidden = ng.tanh(ng.dot(x, weights[0]) + weights[1])
    error = ng.tanh(ng.dot(hidden, weights[2]) + weights[3]) - target
    cost = ng.sum(0.5 * error * error, out_axes=[N])
    return [ng.mean(cost, out_axes=()), GradientDescentMomentum(0.01, 0.9)(cost)], x, target


def state_bytes(computation):
    number, unit = computation.explain().rpartition("state ")[2].split()[:2]
    return float(number) * {"B": 1, "K": 2**10, "M": 2**20}[unit[0]]


def test_model_parallel_wide_keeps_half_the_state_and_sends_only_the_outputs():
    step = allocate_transformer("hetr", parallel="H").computation(*wide())
    assert collectives(step) == [(False, "allreduce", 60 * 10 * 4)]
    whole = state_bytes(allocate_transformer("cpu").computation(*wide()))
    assert 0.49 < state_bytes(step) / whole < 0.51


def test_small_gradients_and_the_loss_share_a_bucket(monkeypatch):
    sizes = [4 * n for n in (100 * 200, 200, 200 * 10, 10, 1)]
    step = allocate_transformer("hetr").computation(*wide(f=100, h=200))
    assert collectives(step) == [(False, "allreduce", sum(sizes))]
    monkeypatch.setattr(building, "BUCKET_BYTES", 1 << 16)
    step = allocate_transformer("hetr").computation(*wide(f=100, h=200))
    found = [size for *_, size in collectives(step)]
    assert sum(found) == sum(sizes) and max(found) == sizes[0] and len(found) <= 3


def training_step(network, **options):
    results = [ng.mean(network.cost, out_axes=()), GradientDescentMomentum(0.1)(network.cost)]
    return allocate_transformer("hetr", **options).computation(results, network.x, network.labels)


def test_splitting_the_batch_gathers_nothing_and_keeps_collectives_out_of_loops():
    lstm, plain_lstm = (training_step(networks.lstm(), passes=passes) for passes in (None, ()))
    for step in (training_step(networks.conv_net()), lstm, plain_lstm):
        assert {found[:2] for found in collectives(step)} == {(False, "allreduce")}


def test_a_weight_used_twice_sends_its_gradient_once():
    N, F, G = ng.make_axes({"N": 4, "F": 30, "G": 20})
    x, w = ng.placeholder([N, F]), ng.variable([F, G])
    cost = ng.sum(ng.tanh(ng.dot(x, w)) * ng.dot(ng.sin(x), w), out_axes=())
    gradient = allocate_transformer("hetr").computation(ng.deriv(cost, w), x)
    assert collectives(gradient) == [(False, "allreduce", 30 * 20 * 4)]


def test_a_split_embedding_is_never_gathered():
    step = training_step(networks.transformer(), parallel="V")
    assert f"holds [{4 - RANK}, 8] of" in step.explain()
    assert {kind for _, kind, _ in collectives(step)} == {"allreduce"}


def test_a_rename_carries_the_split_to_a_weight():
    w = ng.variable(ng.make_axes({"A": 6, "F": 3}), initial_value=1)
    total = ng.sum(ng.tanh(ng.rename(w, {"A": "H"})), out_axes=())
    assert "holds [3, 3]" in allocate_transformer("hetr", parallel="H").computation(total).explain()


def test_draws_without_a_feed_are_split():
    mean = ng.mean(ng.uniform(ng.make_axes({"N": 8, "Z": 3})), out_axes="Z")
    assert collectives(allocate_transformer("hetr").computation(mean)) == [(False, "allreduce", 12)]


def test_a_later_computation_may_split_whole_state():
    H = ng.make_axis(5, "H")
    w = ng.variable([H], initial_value=np.arange(5))
    with ng.metadata(parallel=H):
        double = ng.assign(w, w * 2)
    transformer = allocate_transformer("hetr", threads=1)
    add_one, double = (transformer.computation(op) for op in (ng.assign(w, w + 1), double))
    add_one()
    assert "holds" not in add_one.explain()
    for step in (double, add_one, double):
        step()
    assert "holds" in add_one.explain()
    np.testing.assert_array_equal(transformer.get_value(w), ((np.arange(5) + 1) * 2 + 1) * 2)
    assert "allgather" not in str(double.profile())


def test_ranks_divide_the_cores():
    def threads(**options):
        explained = allocate_transformer("hetr", **options).computation(ng.constant(0)).explain()
        return int(explained.splitlines()[1].split()[-2])

    assert threads() == default_threads(2)
    assert threads(threads=3) == 3
