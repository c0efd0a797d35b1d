"""The recurrent layers. Each direction is one `scan`, with the input's product taken before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.onnx.importers import activations
from axgraph.frontends.onnx.reading.registry import chosen, importer
from axgraph.frontends.positional.tensors import (
    apart,
    new_axis,
    on,
    positions,
    reshaped,
    size_of,
    transposed,
)

Activation = Callable[[Op], Op]
State = tuple[Op, ...]

_ACTIVATIONS: dict[str, tuple[Callable[..., Op], Sequence[str]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ["alpha", "beta"]),
    "elu": (activations.elu, ["alpha"]),
    "hardsigmoid": (activations.hard_sigmoid, ["alpha", "beta"]),
    "leakyrelu": (activations.leaky_relu, ["alpha"]),
    "relu": (ng.relu, []),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * ng.tanh(beta * x), ["alpha", "beta"]),
    "sigmoid": (ng.sigmoid, []),
    "softplus": (ng.softplus, []),
    "softsign": (ng.softsign, []),
    "tanh": (ng.tanh, []),
    "thresholdedrelu": (activations.thresholded_relu, ["alpha"]),
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Options(NamedTuple):
    """The attributes that the three layers share."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0

    def functions(self, defaults: list[str]) -> Iterator[Activation]:
        """Each direction's activations in turn, which use up the alphas and betas."""
        numbers = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        for name in self.activations or defaults * 2:
            function, keys = chosen("activations", name.lower(), _ACTIVATIONS)
            yield partial(function, **{key: numbers[key].pop(0) for key in keys if numbers[key]})


class _Cell(NamedTuple):
    """One direction. `r` has the axes (gate, hidden, before), and `r_bias` the first two."""

    number: int
    r: Op
    r_bias: Op
    functions: list[Activation]
    clip: float | None

    def recurrence(self, h: Op, gates: int | slice = slice(None)) -> Op:
        _, hidden, before = self.r.axes
        return ng.dot(ng.rename(h, {hidden: before}), self.r[gates], before) + self.r_bias[gates]

    def activate(self, which: int, x: Op) -> Op:
        return self.functions[which](x if self.clip is None else ng.clip(x, -self.clip, self.clip))

    def gate(self, x: Op, number: int) -> Op:
        return x[{self.r.axes[0]: number}]


def _layer(
    step: Callable[[_Cell, State, Op], State],
    gates: int,
    defaults: list[str],
    inputs: Sequence[Any],
    states: int,
    options: _Options,
) -> tuple[Op, ...]:
    """All hidden states, then each last state. `inputs` are X, W, R, B, lengths and starts."""
    x, w, r, *optional = inputs
    biases, lengths, *starts = [*optional, *[None] * 4][: 2 + states]
    x = apart(transposed(x, [1, 0, 2]) if options.layout else x)
    (time, batch, feature), units = x.axes, size_of(r.axes[-1])
    gate, hidden, before = Axis(gates), new_axis(units), new_axis(units)
    ways, functions = chosen("direction", options.direction, _REVERSED), options.functions(defaults)
    alive = None if lengths is None else positions(time) < on(lengths, [batch])

    def split(weights: Op, *axes: Axis) -> Op:
        return on(reshaped(weights, [size_of(axis) for axis in axes]), axes)

    def run(number: int, reverse: bool) -> tuple[Op, ...]:
        both = ng.constant(0, [Axis(2), gate, hidden], x.dtype)
        both = both if biases is None else split(biases[number], *both.axes)
        own = [function for _, function in zip(defaults, functions, strict=False)]
        cell = _Cell(number, split(r[number], gate, hidden, before), both[1], own, options.clip)
        projected = ng.dot(x, split(w[number], gate, hidden, feature), feature) + both[0]

        def advance(state: State, given: tuple[Op, Op | None]) -> tuple[State, Op]:
            new, is_alive = step(cell, state, given[0]), given[1]
            if is_alive is None:
                return new, new[0]
            kept = tuple(ng.where(is_alive, *pair) for pair in zip(new, state, strict=True))
            return kept, ng.where(is_alive, new[0], 0)

        first = tuple(
            ng.constant(0, [batch, hidden], x.dtype)
            if start is None
            else on(start[:, number] if options.layout else start[number], [batch, hidden])
            for start in starts
        )
        last, ys = ng.scan(advance, first, (projected, alive), time, reverse)
        order = [batch, time, hidden] if options.layout else [time, batch, hidden]
        return ng.axes_with_order(ys, order), *last

    ys, *lasts = zip(*(run(*way) for way in enumerate(ways)), strict=True)
    direction = Axis(len(ways))
    stacked = (ng.stack(last, direction, options.layout) for last in lasts)
    return ng.stack(ys, direction, 1 + options.layout), *stacked


@importer("RNN", since=7, wide=True, attributes=_Options._fields)
def rnn(*inputs: Op | None, **options: Any) -> tuple[Op, ...]:
    def step(cell: _Cell, state: State, given: Op) -> State:
        return (cell.activate(0, cell.gate(given + cell.recurrence(state[0]), 0)),)

    return _layer(step, 1, ["Tanh"], inputs, 1, _Options(**options))


@importer("GRU", since=7, wide=True, attributes=_Options._fields)
def gru(*inputs: Op | None, linear_before_reset: int = 0, **options: Any) -> tuple[Op, ...]:
    def step(cell: _Cell, state: State, given: Op) -> State:
        (h,) = state
        past = cell.recurrence(h, slice(3 if linear_before_reset else 2))
        keep, reset = (cell.activate(0, cell.gate(given, k) + cell.gate(past, k)) for k in (0, 1))
        memory = (
            reset * cell.gate(past, 2) if linear_before_reset else cell.recurrence(reset * h, 2)
        )
        return ((1 - keep) * cell.activate(1, cell.gate(given, 2) + memory) + keep * h,)

    return _layer(step, 3, ["Sigmoid", "Tanh"], inputs, 1, _Options(**options))


@importer("LSTM", since=7, wide=True, attributes=_Options._fields)
def lstm(*inputs: Op | None, input_forget: int = 0, **options: Any) -> tuple[Op, ...]:
    peepholes = inputs[7] if len(inputs) > 7 else None

    def step(cell: _Cell, state: State, given: Op) -> State:
        total, hidden = given + cell.recurrence(state[0]), cell.r.axes[1]

        def gate(number: int, seen: Op) -> Op:
            value = cell.gate(total, number)
            if peepholes is not None:
                rows = reshaped(peepholes[cell.number], [3, size_of(hidden)])
                value = value + on(rows[number], [hidden]) * seen
            return cell.activate(0, value)

        admit = gate(0, state[1])
        keep = 1 - admit if input_forget else gate(2, state[1])
        memory = keep * state[1] + admit * cell.activate(1, cell.gate(total, 3))
        return gate(1, memory) * cell.functions[2](memory), memory

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _layer(step, 4, defaults, inputs, 2, _Options(**options))
