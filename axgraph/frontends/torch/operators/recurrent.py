"""Recurrent layers. Each layer and direction is one `scan`, with its input's product before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Axis, Op
from axgraph.frontends.positional.tensors import (
    apart,
    joined,
    new_axis,
    on,
    reshaped,
    size_of,
    transposed,
)
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.operators.random import dropped
from axgraph.frontends.torch.operators.registry import translator
from axgraph.ops.conversion import widened

State: TypeAlias = tuple[Op, ...]
Cell: TypeAlias = Callable[[Op, Op, State], State]
"""From the input's and the hidden state's parts of each gate, and the state, to the next state."""


def _lstm(given: Op, past: Op, state: State) -> State:
    admit, keep, new, show = (given[k] + past[k] for k in range(4))
    memory = ng.sigmoid(keep) * state[1] + ng.sigmoid(admit) * ng.tanh(new)
    return ng.sigmoid(show) * ng.tanh(memory), memory


def _gru(given: Op, past: Op, state: State) -> State:
    reset, keep = (ng.sigmoid(given[k] + past[k]) for k in range(2))
    new = ng.tanh(given[2] + reset * past[2])
    return (new + keep * (state[0] - new),)


def _one_way(
    cell: Cell, x: Op, starts: State, weights: Sequence[Op], has_biases: bool, reverse: bool
) -> tuple[Op, State]:
    """`x` is on (time, batch, feature). `weights` may end with an LSTM's projection."""
    (time, batch, feature), units = x.axes, size_of(starts[-1].axes[-1])
    gate, hidden = new_axis(size_of(weights[0].axes[0]) // units), new_axis(units)
    projection = weights[-1] if len(weights) % 2 else None
    shown = hidden if projection is None else new_axis(size_of(projection.axes[0]))
    before = shown.alias()

    def by_gate(w: Op, *last: Axis) -> Op:
        axes = [gate, hidden, *last]
        return on(reshaped(w, [size_of(axis) for axis in axes]), axes)

    given, recurrent = ng.dot(by_gate(weights[0], feature), x, feature), by_gate(weights[1], before)
    given = given + by_gate(weights[2]) if has_biases else given

    def step(state: State, given: Op) -> tuple[State, Op]:
        past = ng.dot(recurrent, ng.rename(state[0], {shown: before}), before)
        h, *rest = cell(given, past + by_gate(weights[3]) if has_biases else past, state)
        h = h if projection is None else ng.dot(on(projection, [shown, hidden]), h, hidden)
        return (h, *rest), h

    first = tuple(on(x, [batch, axis]) for x, axis in zip(starts, (shown, hidden), strict=False))
    last, outputs = ng.scan(step, first, given, time, reverse)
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
    "rnn_tanh": lambda given, past, _: (ng.tanh(given + past)[0],),
    "rnn_relu": lambda given, past, _: (ng.relu(given + past)[0],),
}
for _name, _cell in _CELLS.items():
    translator(f"{_name}.input", shape_rule=_fake_results)(partial(_layers, _cell))
    internals.capture_whole(getattr(torch.ops.aten, _name).input, _fake_results)
