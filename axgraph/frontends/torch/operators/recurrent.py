"""Recurrent layers. Each layer and direction is one `scan`, with its input's product before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    apart,
    cut,
    joined,
    new_axis,
    on,
    size_of,
    transposed,
)
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.operators.random import dropped
from axgraph.frontends.torch.operators.registry import translator
from axgraph.ops.conversion import widened

State: TypeAlias = tuple[Op, ...]
Cell: TypeAlias = Callable[[list[Op], list[Op], State], State]
"""From the input's and the hidden state's parts of each gate, and the state, to the next state."""


def _lstm(given: list[Op], past: list[Op], state: State) -> State:
    admit, keep, new, show = (given[k] + past[k] for k in range(4))
    memory = ng.sigmoid(keep) * state[1] + ng.sigmoid(admit) * ng.tanh(new)
    return ng.sigmoid(show) * ng.tanh(memory), memory


def _gru(given: list[Op], past: list[Op], state: State) -> State:
    reset, keep = (ng.sigmoid(given[k] + past[k]) for k in range(2))
    new = ng.tanh(given[2] + reset * past[2])
    return (new + keep * (state[0] - new),)


def _one_way(
    cell: Cell, x: Op, starts: State, weights: Sequence[Op], has_biases: bool, reverse: bool
) -> tuple[Op, State]:
    """`x` is on (time, batch, feature). `weights` may end with an LSTM's projection."""
    (time, batch, feature), units = x.axes, size_of(starts[-1].axes[-1])
    gates, hidden = apart(weights[0]).axes[0], new_axis(units)
    projection = weights[-1] if len(weights) % 2 else None
    shown = hidden if projection is None else new_axis(size_of(projection.axes[0]))
    before = shown.alias()

    def product(number: int, x: Op, inner: Axis) -> Op:
        """The gates stay one axis, so that the weights are used, and updated, as they lie."""
        y = ng.dot(x, on(weights[number], [gates, inner]), inner)
        return y + on(weights[number + 2], [gates]) if has_biases else y

    def by_gate(x: Op) -> list[Op]:
        starts = range(0, dims.fixed(size_of(gates)), dims.fixed(units))
        return [on(cut(x, -1, start, units), [batch, hidden]) for start in starts]

    def step(state: State, given: Op) -> tuple[State, Op]:
        past = product(1, on(ng.axes_with_order(state[0], [batch, shown]), [batch, before]), before)
        h, *rest = cell(by_gate(given), by_gate(past), state)
        h = h if projection is None else ng.dot(on(projection, [shown, hidden]), h, hidden)
        return (h, *rest), h

    first = tuple(on(x, [batch, axis]) for x, axis in zip(starts, (shown, hidden), strict=False))
    last, outputs = ng.scan(step, first, product(0, x, feature), time, reverse)
    return ng.axes_with_order(outputs, [time, batch, shown]), last


def _layers(
    cell: Cell,
    x: Op,
    starts: Op | list[Op],
    weights: list[Op],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Op, ...]:
    x = widened(transposed(x, [1, 0, 2]) if batch_first else x)
    starts = [widened(x) for x in ([starts] if isinstance(starts, Op) else starts)]
    count = len(weights) // (layers * (1 + bidirectional))
    lasts: list[State] = []
    for layer in range(layers):
        x, outputs = apart(dropped(x, dropout)[0] if layer and dropout and train else x), []
        for reverse in [False, True][: 1 + bidirectional]:
            k = len(lasts)
            own = [widened(w) for w in weights[k * count : (k + 1) * count]]
            y, last = _one_way(cell, x, tuple(x[k] for x in starts), own, has_biases, reverse)
            outputs.append(y)
            lasts.append(last)
        x = joined(outputs, 2)
    stacks = [
        ng.stack([on(x, states[0].axes) for x in states], Axis(len(states)))
        for states in zip(*lasts, strict=True)
    ]
    return transposed(x, [1, 0, 2]) if batch_first else x, *stacks


def _fake_results(
    x: Tensor, starts: Any, weights: list[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    """PyTorch would unroll the loop, which takes long and fixes the number of steps."""
    starts, (bidirectional, batch_first) = (
        [starts] if isinstance(starts, Tensor) else starts,
        options[-2:],
    )
    history = sum(each.sum() for each in (x, *starts, *weights)).to(x.dtype)  # type: ignore[union-attr]
    steps = x.transpose(0, 1) if batch_first else x
    y = x.new_empty(*steps.shape[:2], starts[0].shape[-1] * (1 + bidirectional)) + history
    return y.transpose(0, 1) if batch_first else y, *(
        x.new_empty(s.shape) + history for s in starts
    )


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, past, _: (ng.tanh(given[0] + past[0]),),
    "rnn_relu": lambda given, past, _: (ng.relu(given[0] + past[0]),),
}
for _name, _cell in _CELLS.items():
    translator(f"{_name}.input", shape_rule=_fake_results)(partial(_layers, _cell))
    internals.capture_whole(getattr(torch.ops.aten, _name).input, _fake_results)
