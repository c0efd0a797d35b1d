"""Recurrent, LSTM, GRU, BiRNN, RNNCell and unroll."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from against_torch import Case, evaluate, on, pick, random_init, seeds

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.testing import assert_allclose

TORCH = {
    nn.Recurrent: (torch.nn.RNN, ""),
    nn.LSTM: (torch.nn.LSTM, "ifgo"),
    nn.GRU: (torch.nn.GRU, "rzn"),
}


def by_torch(layer, t, x, states=None):
    """PyTorch's own layer with `layer`'s weights: all of h in time order, and the last states."""
    kind, gates = TORCH[type(layer)]
    W, U, b = (
        torch.cat([t[weights[gate]] for gate in gates]) if gates else t[weights]
        for weights in (layer.W_input, layer.W_recur, layer.b)
    )
    weights = {"weight_ih_l0": W, "weight_hh_l0": U, "bias_ih_l0": b, "bias_hh_l0": 0 * b}
    if states is not None:
        states = tuple(state[None] for state in states)
        states = states if kind is torch.nn.LSTM else states[0]
    module = kind(x.shape[2], layer.nout, dtype=torch.float64)
    inputs = x.flip(0) if layer.backward else x, states
    sequence, last = torch.func.functional_call(module, weights, inputs)
    return sequence.flip(0) if layer.backward else sequence, last


def check_recurrent(case, kind):
    steps, batch, width, nout = (int(n) for n in case.rng.integers(1, 6, 4))
    backward, whole, given = case.seed % 2 == 1, case.seed % 4 in (0, 3), case.seed % 3 == 1
    x = case.input(REC=steps, N=batch, F=width)
    states = [case.input(N=batch, H=nout) for _ in range(given * (1 + (kind is nn.LSTM)))]
    layer = kind(nout, return_sequence=whole, backward=backward)
    y = layer(x, (states if kind is nn.LSTM else states[0]) if given else None)
    hidden = "H" if given else "F"
    assert y.axes.names == ((hidden, "REC", "N") if whole else (hidden, "N"))

    def formula(t):
        sequence, _ = by_torch(layer, t, t[x], [t[state] for state in states] or None)
        return sequence if whole else sequence[0 if backward else -1]

    case.check(layer, y, ["REC", "N", hidden][1 - whole :], formula)


@pytest.mark.parametrize("kind", TORCH)
def test_recurrent_layers_match_pytorch(transformer_factory, kind):
    for seed in seeds(transformer_factory, 12):
        check_recurrent(Case(seed), kind)


def test_an_lstm_returns_its_cell_state(transformer_factory):
    case, layer = Case(0), nn.LSTM(ng.make_axis(3, "H"), return_sequence=False)
    x = case.input(REC=4, N=2, F=5)
    _, c = layer(x, return_cell_state=True)
    assert layer.metadata["gates"] == list(layer.W_input) == ["i", "f", "o", "g"]
    case.check(layer, c, ["N", "H"], lambda t: by_torch(layer, t, t[x])[1][1][0])


def test_gates_are_logistic_unless_told():
    for kind in (nn.LSTM, nn.GRU):
        assert kind(2, activation=ng.relu).gate_activation is ng.sigmoid
        assert nn.BiRNN(2, activation=ng.relu, layer=kind).bwd_rnn.gate_activation is ng.sigmoid
    assert nn.LSTM(2, gate_activation=ng.relu).activation is ng.tanh
    x = on(REC=1, N=1, F=1)
    y = nn.LSTM(1, 1.0, activation=nn.Identity(), gate_activation=lambda z: z + 1)(x)
    assert evaluate(y, {x: 2}).item() == 3 * (3 * 2)


@pytest.mark.parametrize("join", ["sum_out", "concat_out"])
def test_a_bidirectional_layer_joins_both_directions(transformer_factory, join):
    case = Case(3)
    xs = case.input(REC=4, N=2, F=3), case.input(REC=4, N=2, G=2)
    kind = nn.GRU if join == "sum_out" else nn.Recurrent
    layer = nn.BiRNN(3, reset_cells=True, layer=kind, **{join: True})
    y = layer(xs)
    assert layer.bwd_rnn.backward and not layer.fwd_rnn.backward

    def formula(t):
        both = [by_torch(layer.fwd_rnn, t, t[xs[0]])[0], by_torch(layer.bwd_rnn, t, t[xs[1]])[0]]
        return sum(both) if join == "sum_out" else torch.cat(both, 2)

    case.check(layer, y, ["REC", "N", "F"], formula)


def test_a_bidirectional_layer_takes_one_state_or_one_for_each_direction():
    x, a, b = on(REC=2, N=2, F=3), on(H=4, N=2), on(H=4, N=2)
    plain, lstm = nn.BiRNN(4), nn.BiRNN(4, layer=nn.LSTM)
    assert [y.axes.names for y in plain(x, (a, b))] == [("H", "REC", "N")] * 2
    assert plain.fwd_rnn.h_init is a and plain.bwd_rnn.h_init is b
    lstm(x, (a, b))
    assert lstm.bwd_rnn.h_init is a and lstm.bwd_rnn.c_init is b
    lstm(x, [(a, b), (b, a)])
    assert lstm.bwd_rnn.h_init is b and lstm.bwd_rnn.c_init is a


@pytest.mark.parametrize("layers", [1, 2])
def test_a_bidirectional_layer_starts_from_zeros_unless_told(layers):
    x = on(REC=2, N=2, F=3)
    for options in ({}, {"reset_cells": False}):
        y = nn.BiRNN(4, sum_out=True, layers=layers, **options)(x)
        run = ngt.allocate_transformer("numpy").computation(y, x)
        assert (run(1) != run(1)).any() == bool(options)


def plain_loop(inputs, U, backward=False):
    h, sequence = torch.zeros_like(inputs[0]), []
    for now in inputs.flip(0) if backward else inputs:
        sequence.append(h := torch.tanh(now + h @ U.T))
    return torch.stack(sequence[::-1] if backward else sequence)


def normalised(x, norm, t):
    flat = F.batch_norm(x.flatten(0, 1), None, None, t[norm.gamma], t[norm.beta], True, eps=1e-3)
    return flat.reshape(x.shape)


@pytest.mark.beyond_flex("terms of the gradient cancel to less than their rounding errors")
def test_batch_norm_covers_the_input_product_over_time_and_batch(transformer_factory):
    case, layer = Case(4), nn.Recurrent(4, batch_norm=True)
    x = case.input(REC=3, N=5, F=2)

    def formula(t):
        inputs = normalised(t[x] @ t[layer.W_input].T, layer.batch_norm, t) + t[layer.b]
        return plain_loop(inputs, t[layer.W_recur])

    case.check(layer, layer(x), ["REC", "N", "F"], formula)


def test_each_gate_has_its_own_batch_norm():
    layer = nn.LSTM(4, batch_norm=nn.BatchNorm(rho=0.5))
    layer(on(REC=3, N=5, F=2))
    assert len({norm.gamma for norm in layer.batch_norm.values() if norm.rho == 0.5}) == 4
    assert len(layer.variables) == 20 and len(layer.side_effects) == 8


def check_unroll(case):
    norm, backward, whole = case.seed % 2 == 1, case.seed % 3 == 1, case.seed % 4 != 1
    steps = pick(case.rng, None, 3, 4)
    x = case.input(REC=4, N=3, F=2)
    cell = nn.RNNCell(5, batch_norm=norm)
    y = nn.unroll(cell, steps, x, return_sequence=whole, reverse_mode=backward)
    assert y.axes == cell.feature_axes + ng.make_axes({"REC": None, "N": None})[1 - whole :]

    def formula(t):
        inputs = t[x][:steps] @ t[cell.i2h.linear.W].T
        inputs = normalised(inputs, cell.i2h.batch_norm, t) if norm else inputs + t[cell.i2h.bias.W]
        sequence = plain_loop(inputs, t[cell.h2h.W], backward)
        return sequence if whole else sequence[0 if backward else -1]

    case.check(cell, y, ["REC", "N", *cell.feature_axes][1 - whole :], formula)


def test_an_unrolled_cell_matches_a_plain_loop(transformer_factory):
    for seed in seeds(transformer_factory, 12):
        check_unroll(Case(seed))


def test_unroll_takes_any_cell(transformer_factory):
    def running_total(x, states):
        total = states["total"] + x
        return 2 * total, {"total": total}

    x, start = on(N=1, REC=3), {"total": ng.constant(1)}
    whole = nn.unroll(running_total, 3, x, start)
    last = nn.unroll(running_total, 3, x, start, return_sequence=False, reverse_mode=True)
    found = evaluate([whole, last], {x: [[1, 2, 3]]})
    assert_allclose(found[0], [[4], [8], [14]])
    assert_allclose(found[1], [14])


def test_a_cell_steps_by_hand_and_can_carry_its_state(transformer_factory):
    x, state = on(F=1, N=1), on(N=1, H=2)
    cell = nn.RNNCell(2, 1.0, 0.25, activation=nn.Identity(), reset_cells=False)
    given, states = cell(x, {"h": state})
    assert states == {"h": given} and given.axes.names == ("H", "N")
    with ngt.make_transformer() as transformer:
        assert_allclose(transformer.computation(given, x, state)(1, [[1, 3]]), [[2], [2]])
        step = transformer.computation(cell(x)[0], x)
        assert_allclose([step(1)[0, 0] for _ in range(3)], [1, 1.5, 1.75])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.RNNCell])
@pytest.mark.beyond_flex("a value jumps between the calls, and saturates", "RNNCell")
def test_a_carried_state_joins_calls_into_one_sequence(transformer_factory, kind):
    rng = np.random.default_rng(0)
    x, values = on(REC=None, N=2, F=3), rng.normal(size=(6, 2, 3))
    layer = kind(4, random_init(rng), reset_cells=False)
    y = nn.unroll(layer, None, x) if kind is nn.RNNCell else layer(x)
    assert set(y.variables()) == set(layer.variables.values())
    assert len(layer.variables) == (3 if kind is nn.RNNCell else 12)
    with ngt.make_transformer() as transformer:
        run, reset = transformer.computation(y, x), transformer.computation(layer.reset_state())
        parts = np.concatenate([run(values[:3]), run(values[3:])], axis=1)
        reset()
        assert_allclose(parts, run(values), atol=1e-6)


def test_gradients_start_from_the_state_that_the_last_call_left(transformer_factory):
    x = on(REC=1, N=1, F=1)
    layer = nn.Recurrent(1, 1.0, 0.25, nn.Identity(), reset_cells=False)
    gradient = ng.deriv(ng.sum(y := layer(x), out_axes=()), layer.W_recur)
    with ngt.make_transformer() as transformer:
        transformer.set_value(layer.h_init, 1)
        run = transformer.computation([gradient, y], x)
        assert_allclose([run(1)[0].item() for _ in range(3)], [1, 1.25, 1.3125])


def test_each_batch_size_carries_its_own_state():
    layer, states = nn.Recurrent(3, reset_cells=False), []
    for batch in (4, 1, 4):
        layer(on(REC=2, N=batch, F=2))
        states.append(layer.h_init)
    assert states[0] is states[2] and states[1].axes.lengths == (3, 1)
    assert len(layer.variables) == 3


def test_no_time_steps_leave_the_first_state(transformer_factory):
    x, state = on(REC=0, N=2, F=3), on(H=2)
    layer = nn.GRU(2, return_sequence=False)
    last, sequence = layer(x, state), nn.GRU(2)(x)
    gradient = ng.deriv(ng.sum(last, out_axes=()), layer.W_recur["n"])
    found = evaluate([last, sequence, gradient], {x: np.zeros((0, 2, 3)), state: [1, 2]})
    assert_allclose(found[0], [[1, 1], [2, 2]])
    assert found[1].shape == (2, 0, 2) and not found[2].any()


def test_recurrent_layers_stack_and_take_several_feature_axes():
    y = nn.Sequential([nn.LSTM(5), nn.GRU(3), nn.Recurrent(4)])(on(N=2, REC=3, F=6))
    assert str(y.axes) == "(F=4, REC=3, N=2)"
    y = nn.LSTM(5)(on(A=2, B=3, REC=3))
    assert y.axes.lengths == (5, 3) and not y.axes[0].is_named


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.Recurrent(2)(on(F=2, N=2)), "needs one recurrent axis"),
        (lambda x: nn.Recurrent(2)(x, on(H=3, N=2)), "one feature axis, of length 2"),
        (lambda x: nn.Recurrent(2)(x, x), "no recurrent one"),
        (lambda x: nn.Recurrent(2)(x, on(H=2, N=5)), "two lengths"),
        (lambda x: nn.Recurrent(2)(x, np.zeros((2, 2))), "a state must be an op"),
        (lambda x: nn.Recurrent(ng.make_axis(2, "N")), "hidden axis cannot be 'N'"),
        (lambda x: nn.Recurrent(2).reset_state(), "no state to reset yet"),
        (lambda x: nn.LSTM(2)(x, on(H=2, N=2)), r"must be a pair \(h, c\)"),
        (lambda x: nn.BiRNN(2, sum_out=True, concat_out=True), "at most one"),
        (lambda x: nn.BiRNN(2, layer=nn.GRU(2)), "layer must be"),
        (lambda x: nn.BiRNN(2)([x, x, x]), "one op or a pair"),
        (lambda x: nn.unroll(nn.RNNCell(2), 4, x), "shorter than num_steps=4"),
    ],
)
def test_misuse_of_recurrent_layers_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(on(REC=3, N=2, F=2))


@pytest.mark.parametrize("kind", ["layer", "cell", "unrolled"])
def test_a_call_that_is_fed_by_another_starts_where_that_ended(kind):
    options = {"activation": nn.Identity(), "reset_cells": False}
    hidden, x = ng.make_axis(1, "F"), on(F=1, REC=1, N=1)
    cell = nn.RNNCell(hidden, 1.0, 10.0, **options)
    step = {
        "layer": nn.Recurrent(hidden, 1.0, 10.0, **options),
        "cell": lambda x: cell(x)[0],
        "unrolled": lambda x: nn.unroll(cell, None, x),
    }[kind]
    y = step(step(x[{"REC": 0}] if kind == "cell" else x))
    run = ngt.allocate_transformer("numpy").computation(y, x)
    assert [run(1).item(), run(1).item()] == [11, 111 * 11]
