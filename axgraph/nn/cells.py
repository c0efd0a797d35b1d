"""Cells, which make one time step, and `unroll`, which loops over any of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import axgraph as ng
from axgraph.axes import AxesLike
from axgraph.graph.dtypes import default_float, promote
from axgraph.graph.matching import axes_error
from axgraph.nn.activations import Transform
from axgraph.nn.arguments import refusing_sizes
from axgraph.nn.initializers import Init
from axgraph.nn.layer import Layer, as_transform, count
from axgraph.nn.linear import Affine, Linear
from axgraph.nn.normalization import BatchNorm
from axgraph.nn.states import (
    CarriedStates,
    after,
    continued,
    features_first,
    hidden_size,
    kept_for_next_call,
    state_axis,
    time_axis,
    with_axis,
)
from axgraph.nn.subgraph import SubGraph

States = Mapping[str, ng.Op]


class RNNCell(Layer):
    """One step of a plain recurrent network: `h = activation(i2h(x) + h2h(h))`.

    `i2h` is an `Affine` with `init`, `bias_init` and `batch_norm`; `h2h` is a `Linear` with
    `init_h2h`, by default `init`. The other arguments are `Recurrent`'s.

    Attributes:
        feature_axes: The hidden axis, as `Axes`.
    """

    @refusing_sizes(lambda *sizes: f"nout={sizes[:2][-1]}")
    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_h2h: Init = None,
        bias_init: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.nout = hidden_size(nout)
        self.feature_axes = ng.make_axes(nout if isinstance(nout, ng.Axis) else ng.make_axis(nout))
        self.activation = as_transform("activation", activation, ng.tanh)
        self.reset_cells = reset_cells
        shared: dict[str, Any] = {"axes": self.feature_axes, "dtype": self.dtype}
        self.i2h = Affine(
            init=init, bias_init=bias_init, batch_norm=batch_norm, name="i2h", **shared
        )
        self.h2h = Linear(init=init if init_h2h is None else init_h2h, name="h2h", **shared)
        self._carried = CarriedStates()

    def initialize_states(self, batch_axis: AxesLike, reset_cells: bool = True) -> dict[str, ng.Op]:
        """`{"h": state}`: zeros, or with `reset_cells=False` storage that starts as zeros."""
        axes, dtype = self.feature_axes + batch_axis, self.dtype or default_float()
        return {"h": self._carried.start("h_init", axes, dtype, not reset_cells)}

    def reset_state(self) -> ng.Op:
        """An op that zeroes the states that are carried between calls."""
        return self._carried.reset()

    @SubGraph.scope_op_creation
    def __call__(self, x: ng.Op, states: States | None = None) -> tuple[ng.Op, dict[str, ng.Op]]:
        """`(h, {"h": h})` after one step on `x`, from `states` or else `initialize_states`."""
        if states is not None:
            return self._advance(self.i2h(x), states)
        starts = self.initialize_states(x.axes.batch_axes(), self.reset_cells)
        h, _ = self._advance(self.i2h(x), {"h": continued(starts["h"], x)})
        h = after(kept_for_next_call(starts.values(), [h]), h)
        return h, {"h": h}

    def _advance(self, projected: ng.Op, states: States) -> tuple[ng.Op, dict[str, ng.Op]]:
        theirs, (ours,) = state_axis(self.name, states["h"], self.nout), self.feature_axes
        before = ng.cast(with_axis(states["h"], theirs, ours), projected.dtype)
        h = with_axis(features_first(self.activation(self.h2h(before) + projected)), ours, theirs)
        return h, {"h": h}

    @SubGraph.scope_op_creation
    def _loop_normalised(self, x: ng.Op, states: States, time: ng.Axis, reverse: bool) -> Any:
        """The loop for a cell with a batch norm, whose statistics span all time steps."""
        return _loop(self._advance, self.i2h(x), states, time, reverse)


def _loop(cell: Any, x: ng.Op, states: States, time: ng.Axis, reverse: bool) -> Any:
    """The last states, the last output and all outputs."""
    batch = x.axes.batch_axes()
    init = {
        name: ng.broadcast(ng.cast(state, promote(state.dtype, x.dtype)), state.axes | batch)
        for name, state in states.items()
    }
    returned: list[Any] = []

    def step(states: States, now: ng.Op) -> tuple[States, ng.Op]:
        returned.extend(cell(now, dict(states)))
        return returned[1], returned[0]

    last, outputs = ng.scan(step, init, x, time, reverse=reverse)
    same = [name for name, state in returned[1].items() if state is returned[0]]
    return last, last[same[0]] if same else None, outputs


def unroll(
    cell: Any,
    num_steps: int | None,
    inputs: ng.Op,
    init_states: States | None = None,
    reset_cells: bool = True,
    return_sequence: bool = True,
    reverse_mode: bool = False,
) -> ng.Op:
    """Run `cell` along the recurrent axis of `inputs`, as a loop: the graph has one step.

    Args:
        cell: An `RNNCell`, or any `cell(x, states) -> (output, states)` with a dict of states.
        num_steps: How many time steps to take from the start of `inputs`; None for all.
        inputs: A tensor with a recurrent axis.
        init_states: The first states; by default `cell.initialize_states(batch_axis, reset_cells)`.
        reset_cells: If false, here or in the cell, the last states are written into those first
            states that are persistent tensors, for the computation's next call.
        return_sequence: If false, give only the output of the step that runs last.
        reverse_mode: Run from the last time step to the first. The result stays in time order.
    """
    time = time_axis("unroll", inputs)
    if num_steps is not None and num_steps != time.length:
        if time.length is not None and count("num_steps", num_steps) > time.length:
            problem = f"the input is shorter than num_steps={num_steps}"
            raise axes_error("unroll", problem, [inputs], "Give None for the whole input.")
        inputs = inputs[{time: slice(count("num_steps", num_steps))}]
        time = time_axis("unroll", inputs)
    reset_cells = reset_cells and getattr(cell, "reset_cells", True)
    if init_states is None:
        init_states = cell.initialize_states(inputs.axes.batch_axis(), reset_cells)
    starts = {name: continued(state, inputs) for name, state in init_states.items()}
    if isinstance(cell, RNNCell) and cell.i2h.batch_norm:
        last, output, outputs = cell._loop_normalised(inputs, starts, time, reverse_mode)
    else:
        last, output, outputs = _loop(cell, inputs, starts, time, reverse_mode)
    if return_sequence:
        output = outputs
    elif output is None:
        output = outputs[{time: 0 if reverse_mode else -1}]
    effects = [] if reset_cells else kept_for_next_call(init_states.values(), last.values())
    return after(effects, features_first(output))
