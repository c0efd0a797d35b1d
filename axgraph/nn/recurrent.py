"""Layers that loop along the recurrent axis, each as one `scan`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import promote
from axgraph.nn.activations import Transform
from axgraph.nn.arguments import recurrent_sizes, refusing_sizes
from axgraph.nn.containers import with_feature_axis
from axgraph.nn.features import check_summed
from axgraph.nn.initializers import GlorotInit, Init
from axgraph.nn.layer import Layer, as_transform, count
from axgraph.nn.normalization import BatchNorm, Dropout, batch_norm_from
from axgraph.nn.projection import project
from axgraph.nn.shared_axes import shadows
from axgraph.nn.states import (
    CarriedStates,
    after,
    continued,
    features_first,
    hidden_size,
    kept_for_next_call,
    real_steps,
    state_axis,
    time_axis,
    with_axis,
)
from axgraph.nn.subgraph import SubGraph

States = tuple[ng.Op, ...]
ByGate = Mapping[str, ng.Op]


class Recurrent(Layer):
    """A plain recurrent layer: `h = activation(W_input·x + W_recur·h + b)` at each time step.

    The result has the axes `(hidden, REC, N)`. The hidden axis is that of the call's `init_state`;
    otherwise it is named after the input's feature axis, if there is just one.

    Args:
        nout: The length of the hidden axis, or the axis itself.
        init: The initialiser of `W_input`; by default `GlorotInit()`. `b` starts at zero.
        init_inner: The initialiser of `W_recur`; by default `init`.
        activation: By default tanh.
        batch_norm: True or a `BatchNorm`, to normalise `W_input·x`.
        reset_cells: If true, each call of a computation starts from zeros. If false, it starts
            from the state that the call before left in `h_init`, until `reset_state()` runs.
        return_sequence: If false, the result is the last state alone, on `(hidden, N)`.
        backward: Run from the last time step to the first. The result stays in time order.
        layers: How many such layers to stack. The result is the top one's.
        dropout: The rate of the dropout between them.

    Attributes:
        h_init: The state from which the latest graph starts.
        above: The rest of the stack, from the second layer up. This one's weights are the first's.
    """

    W_input: Any
    W_recur: Any
    b: Any
    h_init: ng.Op
    _gates: ClassVar[Sequence[str]] = ("",)
    _state_names: ClassVar[Sequence[str]] = ("h_init",)

    @refusing_sizes(recurrent_sizes)
    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_inner: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        *,
        layers: int = 1,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.layers, self._dropout = count("layers", layers), Dropout(rate=dropout)
        self.above: list[Recurrent] = []
        self.nout = hidden_size(nout)
        self._hidden = nout if isinstance(nout, ng.Axis) else None
        self.init = GlorotInit() if init is None else init
        self.init_inner = self.init if init_inner is None else init_inner
        self.activation = as_transform("activation", activation, ng.tanh)
        self.batch_norm: Any = batch_norm_from(batch_norm, self.dtype)
        self.reset_cells, self.return_sequence = reset_cells, return_sequence
        self.backward = backward
        self._carried = CarriedStates()

    @SubGraph.scope_op_creation
    def __call__(
        self, x: ng.Op, init_state: Any = None, *, lengths: Any = None, mask: Any = None
    ) -> ng.Op:
        """Run over `x`. `init_state` replaces `h_init`, and may lack the batch axis.

        A stack takes one such state for all its layers, or a list. `lengths`, on the batch axis, or
        a `mask` that is 0 at padding, say which steps count. The others may hold anything: they
        leave the state as it is, and their outputs are 0.
        """
        states = _for_each_layer(self.name, init_state, self.layers, isinstance(init_state, ng.Op))
        given = [None if state is None else [state] for state in states]
        return self._run_stack(x, given, real_steps(self.name, x, lengths, mask))[0]

    def reset_state(self) -> ng.Op:
        """An op that zeroes the state which `reset_cells=False` carries between calls."""
        if not self.initialized:
            problem = f"{self.name} has no state to reset yet"
            raise ValueError(report(problem, remedy="Call it on an input first."))
        return ng.doall([layer._carried.reset() for layer in (self, *self.above)])

    def _advance(self, inputs: ByGate, recurrent: ByGate, states: States) -> States:
        """The next states, from each gate's `W_input·x + b` and `W_recur·h`."""
        return (self.activation(inputs[""] + recurrent[""]),)

    def _by_gate(self, attribute: Any) -> Mapping[str, Any]:
        return attribute if isinstance(attribute, Mapping) else {"": attribute}

    def _run_stack(self, x: ng.Op, given: Sequence[Any], mask: ng.Op | None) -> list[ng.Op]:
        if not self.initialized:
            self.above = [self._another(number) for number in range(2, self.layers + 1)]
        *lower, (top, state) = zip((self, *self.above), given, strict=True)
        for layer, own in lower:
            x = layer._run(x, own, mask, True)[0]
            x = self._dropout(x) if self._dropout.keep < 1 else x
        return top._run(x, state, mask, self.return_sequence)

    def _another(self, number: int) -> Recurrent:
        other = copy.copy(self)
        other.scope, other._given_name, other._outer_scope = None, f"layer{number}", self.scope
        other.layers, other.above, other._carried = 1, [], CarriedStates()
        if self.batch_norm:
            norms = {gate: _unused_copy(x) for gate, x in self._by_gate(self.batch_norm).items()}
            other.batch_norm = norms.get("", norms)
        return other

    @SubGraph.scope_op_creation
    def _run(
        self, x: ng.Op, given: Sequence[ng.Op] | None, mask: ng.Op | None, whole: bool
    ) -> list[ng.Op]:
        """Each state's `whole` sequence, or else its last value."""
        time, features = time_axis(self.name, x), x.axes.feature_axes()
        check_summed(self.name, features, ["batch"])  # it has its one recurrent axis
        theirs = [state_axis(self.name, state, self.nout) for state in given or ()]
        if not self.initialized:
            self._create(x, theirs)
        assert self._hidden is not None
        hidden, outputs = self._hidden, ng.make_axes(self._hidden)
        W_input, W_recur, b = map(self._by_gate, (self.W_input, self.W_recur, self.b))
        first = W_input[self._gates[0]]
        self._require_same(first.axes[1:], features, x)

        axes, dtype = outputs + (x.axes - features - time), promote(x.dtype, first.dtype)
        carried = not self.reset_cells
        starts = given or [self._carried.start(n, axes, dtype, carried) for n in self._state_names]
        for name, start in zip(self._state_names, starts, strict=True):
            setattr(self, name, start)
        theirs = theirs or [hidden] * len(starts)
        init = tuple(
            ng.broadcast(ng.cast(with_axis(continued(start, x), axis, hidden), dtype), axes)
            for start, axis in zip(starts, theirs, strict=True)
        )

        def products(weights: ByGate, x: ng.Op) -> ByGate:
            return {gate: project(weights[gate], x, outputs) for gate in self._gates}

        def step(states: States, pair: Any) -> tuple[States, States]:
            now, is_real = pair
            inputs = now if self.batch_norm else products(W_input, now)
            inputs = {gate: inputs[gate] + b[gate] for gate in self._gates}
            new = self._advance(inputs, products(W_recur, states[0]), states)
            if is_real is None:
                return new, new
            kept = tuple(ng.where(is_real, *pair) for pair in zip(new, states, strict=True))
            return kept, tuple(ng.where(is_real, state, 0) for state in new)

        if mask is not None:
            x = ng.axes_with_order(ng.where(mask, x, 0), x.axes)
        xs: Any = x
        if self.batch_norm:  # its statistics span all time steps
            norms = self._by_gate(self.batch_norm)
            xs = {
                gate: norms[gate](y, outputs)
                if mask is None
                else norms[gate]._normalised(y, outputs, mask)
                for gate, y in products(W_input, x).items()
            }
        last, sequences = ng.scan(step, init, (xs, mask), time, reverse=self.backward)
        finals = [with_axis(y, hidden, axis) for y, axis in zip(last, theirs, strict=True)]
        effects = kept_for_next_call(starts, finals) if carried else []
        return [
            after(effects, features_first(with_axis(y, hidden, axis)))
            for y, axis in zip(sequences if whole else last, theirs, strict=True)
        ]

    def _create(self, x: ng.Op, theirs: Sequence[ng.Axis]) -> None:
        features = x.axes.feature_axes()
        if self._hidden is None:
            self._hidden = ng.make_axis(self.nout)
            like = theirs[:1] or features
            if len(like) == 1 and not like[0].is_flattened:
                self._hidden = like[0].with_extent(self._hidden.extent)
        hidden = ng.make_axes(self._hidden)

        def weights(name: str, axes: ng.Axes, init: Init) -> Any:
            made = {
                gate: self._weight(f"{name}_{gate}" if gate else name, axes, init, x)
                for gate in self._gates
            }
            return made.get("", made)

        self.W_input = weights("W_input", shadows(hidden) + features, self.init)
        self.W_recur = weights("W_recur", shadows(hidden) + hidden, self.init_inner)
        self.b = weights("b", hidden, 0.0)


class Gated(Recurrent):
    """A recurrent layer whose weights and batch norms are dicts by gate."""

    @refusing_sizes(recurrent_sizes)
    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_inner: Init = None,
        activation: Transform | None = None,
        gate_activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            nout,
            init=init,
            init_inner=init_inner,
            activation=activation,
            batch_norm=batch_norm,
            reset_cells=reset_cells,
            return_sequence=return_sequence,
            backward=backward,
            **options,
        )
        self.gate_activation = as_transform("gate_activation", gate_activation, ng.sigmoid)
        if self.batch_norm:
            self.batch_norm = {gate: _unused_copy(self.batch_norm) for gate in self._gates}


def _unused_copy(norm: BatchNorm) -> BatchNorm:
    if norm.initialized:
        problem = f"{norm.name} is in use, but each gate needs a batch norm of its own"
        raise ValueError(report(problem, remedy="Give a new BatchNorm, or True."))
    return copy.copy(norm)


class LSTM(Gated):
    """Long short-term memory: `c = f·c + i·g` and `h = o·activation(c)`.

    `W_input`, `W_recur`, `b` and `batch_norm` are dicts over the gates `i`, `f`, `o` and `g`.
    `g` uses `activation`, by default tanh, and the others `gate_activation`, by default the
    logistic. The other arguments are `Recurrent`'s.

    Attributes:
        c_init: The cell state from which the latest graph starts.
    """

    c_init: ng.Op
    _gates = ("i", "f", "o", "g")
    _state_names = ("h_init", "c_init")
    metadata: Mapping[str, Any] = {"gates": list(_gates)}

    @SubGraph.scope_op_creation
    def __call__(
        self,
        x: ng.Op,
        init_state: Any = None,
        return_cell_state: bool = False,
        *,
        lengths: Any = None,
        mask: Any = None,
    ) -> Any:
        """As `Recurrent`'s, from the pair `init_state`; give `(h, c)` if `return_cell_state`."""
        is_one = self.layers == 1 or _is_pair_of_ops(init_state)
        states = _for_each_layer(self.name, init_state, self.layers, is_one)
        if any(state is not None and not _is_pair(state) for state in states):
            raise ValueError(report(f"{self.name}: init_state must be a pair (h, c)"))
        h, c = self._run_stack(x, states, real_steps(self.name, x, lengths, mask))
        return (h, c) if return_cell_state else h

    def _advance(self, inputs: ByGate, recurrent: ByGate, states: States) -> States:
        i, f, o = (self.gate_activation(inputs[gate] + recurrent[gate]) for gate in "ifo")
        c = f * states[1] + i * self.activation(inputs["g"] + recurrent["g"])
        return o * self.activation(c), c


class GRU(Gated):
    """A gated recurrent unit: `h = z·h + (1 − z)·n`.

    `n = activation(W_input·x + b + r·(W_recur·h))`. The weights are dicts over the gates `r`, `z`
    and `n`. The arguments are `LSTM`'s, and the call is `Recurrent`'s.
    """

    _gates = ("r", "z", "n")
    metadata: Mapping[str, Any] = {"gates": list(_gates)}

    def _advance(self, inputs: ByGate, recurrent: ByGate, states: States) -> States:
        r, z = (self.gate_activation(inputs[gate] + recurrent[gate]) for gate in "rz")
        n = self.activation(inputs["n"] + r * recurrent["n"])
        return (n + z * (states[0] - n),)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_pair_of_ops(value: Any) -> bool:
    return _is_pair(value) and all(isinstance(state, ng.Op) for state in value)


def _for_each_layer(what: str, state: Any, layers: int, is_one: bool) -> Sequence[Any]:
    if state is None or is_one or not isinstance(state, tuple | list):
        return [state] * layers
    if len(state) != layers:
        raise ValueError(report(f"{what}: give one state, or a list with one for each of {layers}"))
    return state


class BiRNN(Layer):
    """Two recurrent layers: `fwd_rnn`, and `bwd_rnn`, which runs from the end.

    The result is the pair of theirs, or with `sum_out` their sum, or with `concat_out` the two end
    to end along the hidden axis. `layer` is their class: `Recurrent`, `LSTM` or `GRU`. The other
    arguments are `Recurrent`'s.

    Each of a stack's `layers` reads both directions of the one below. `above` has those after the
    first, and `init_state` is the first's alone.
    """

    @refusing_sizes(recurrent_sizes)
    def __init__(
        self,
        nout: int | ng.Axis,
        init: Init = None,
        init_inner: Init = None,
        activation: Transform | None = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        sum_out: bool = False,
        concat_out: bool = False,
        *,
        layer: type[Recurrent] = Recurrent,
        layers: int = 1,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if sum_out and concat_out:
            raise ValueError(report("give at most one of sum_out and concat_out"))
        if not (isinstance(layer, type) and issubclass(layer, Recurrent)):
            raise ValueError(report(f"layer must be Recurrent, LSTM or GRU, not {layer!r}"))
        self.sum_out, self.concat_out = sum_out, concat_out
        norm = batch_norm_from(batch_norm, self.dtype)
        self._dropout = Dropout(rate=dropout)
        self.above: list[BiRNN] = []
        shared: dict[str, Any] = {"init": init, "init_inner": init_inner, "activation": activation}
        shared |= {"reset_cells": reset_cells, "dtype": self.dtype}
        for number in range(2, count("layers", layers) + 1):
            is_top = number == layers
            self.above.append(
                BiRNN(
                    nout,
                    batch_norm=_unused_copy(norm) if norm else False,
                    return_sequence=return_sequence or not is_top,
                    sum_out=sum_out and is_top,
                    concat_out=concat_out or not is_top,
                    layer=layer,
                    name=f"layer{number}",
                    **shared,
                )
            )
        self.fwd_rnn, self.bwd_rnn = (
            layer(
                nout,
                batch_norm=_unused_copy(norm) if norm else False,
                return_sequence=return_sequence or bool(self.above),
                backward=name == "bwd_rnn",
                name=name,
                **shared,
            )
            for name in ("fwd_rnn", "bwd_rnn")
        )

    @SubGraph.scope_op_creation
    def __call__(
        self, x: Any, init_state: Any = None, *, lengths: Any = None, mask: Any = None
    ) -> Any:
        """Run over `x`. It and `init_state` serve both directions, or are pairs with one each.

        `lengths` and `mask` are as for `Recurrent`.
        """
        is_one_lstm_state = isinstance(self.fwd_rnn, LSTM) and _is_pair_of_ops(init_state)
        states = [init_state] * 2 if is_one_lstm_state else self._both("init_state", init_state)
        inputs = self._both("the input", x)
        mask = real_steps(self.name, inputs[0], lengths, mask)
        padding: Any = {} if mask is None else {"mask": mask}
        forward = self.fwd_rnn(inputs[0], states[0], **padding)
        backward = self.bwd_rnn(inputs[1], states[1], **padding)
        if not (self.sum_out or self.concat_out or self.above):
            return forward, backward
        (hidden,) = forward.axes.feature_axes()
        backward = with_feature_axis(backward, hidden)
        if self.sum_out and not self.above:
            return forward + backward
        y = ng.concat_along_axis([forward, backward], hidden)
        for layer in self.above:
            y = layer(self._dropout(y) if self._dropout.keep < 1 else y, **padding)
        return y

    def reset_state(self) -> ng.Op:
        """An op that zeroes the states which both directions carry between calls."""
        parts: list[Recurrent | BiRNN] = [self.fwd_rnn, self.bwd_rnn, *self.above]
        return ng.doall([x.reset_state() for x in parts])

    def _both(self, what: str, value: Any) -> Sequence[Any]:
        if not isinstance(value, tuple | list):
            return value, value
        if not _is_pair(value):
            raise ValueError(report(f"{self.name}: {what} must be one op or a pair of them"))
        return value
