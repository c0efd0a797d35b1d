"""What recurrent layers and cells share: the time axis, and states that outlive a call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import Assign, ordered
from axgraph.graph.matching import axes_error
from axgraph.nn.attributes import Holder
from axgraph.nn.layer import count
from axgraph.ops.conversion import constant_beside, numeric_array
from axgraph.ops.ctc import checked_counts


def time_axis(what: str, x: ng.Op) -> ng.Axis:
    """The one recurrent axis of `x`."""
    found = [axis for axis in x.axes if axis.is_recurrent]
    if len(found) != 1:
        problem = f"the input needs one recurrent axis, but has {len(found)}"
        remedy = "Name the time axis 'REC', or make it with recurrent=True."
        raise axes_error(what, problem, [x], remedy)
    return found[0]


def hidden_size(nout: int | ng.Axis) -> int:
    if not isinstance(nout, ng.Axis):
        return count("nout", nout)
    if nout.is_batch or nout.is_recurrent:
        raise ValueError(report(f"the hidden axis cannot be {nout.label!r}, which is no feature"))
    return count(f"the length of {nout.label!r}", nout.length)


def state_axis(what: str, state: Any, length: int) -> ng.Axis:
    """The hidden axis of a state that the caller gave."""
    if not isinstance(state, ng.Op):
        raise ValueError(report(f"{what}: a state must be an op, not {state!r}"))
    features = state.axes.feature_axes()
    if len(state.axes.sample_axes()) != 1 or features.lengths not in [(None,), (length,)]:
        problem = f"a state needs one feature axis, of length {length}, and no recurrent one"
        raise axes_error(what, problem, [state], "Give it the hidden axis and the batch axis.")
    return features[0]


def real_steps(what: str, x: ng.Op, lengths: Any, mask: Any) -> ng.Op | None:
    """What is 0 at the padding of `x`, if the caller said where that is."""
    if lengths is None and mask is None:
        return None
    if lengths is not None and mask is not None:
        raise ValueError(report(f"{what}: give lengths or mask, not both"))
    time, given = time_axis(what, x), mask if lengths is None else lengths
    axes = x.axes - x.axes.feature_axes() - ([] if lengths is None else time)
    if not isinstance(given, ng.Op):
        given = constant_beside(what, given, numeric_array(given).dtype, [ng.constant(0, axes)])
    if given.axes - axes or (lengths is None and time not in given.axes):
        problem = "a mask needs the time axis" if lengths is None else "lengths lack the time axis"
        remedy = f"Give it the axes {axes}."
        raise axes_error(what, f"{problem}, and no feature axis", [x, given], remedy)
    return given if lengths is None else ng.arange(time) < checked_counts(what, given, time)


def with_axis(x: ng.Op, old: ng.Axis, new: ng.Axis) -> ng.Op:
    return x if old == new else ng.rename(x, {old: new})


def features_first(x: ng.Op) -> ng.Op:
    """`x` with its feature axes, then its recurrent axis, then its batch axis."""
    return ng.axes_with_order(x, x.axes.feature_axes() | x.axes.sample_axes() | x.axes)


def scratch_tensor(axes: ng.Axes, dtype: DTypeLike, value: Any, name: str) -> ng.Op:
    """Storage that a model is whole without, so that a checkpoint need not hold it."""
    return ng.persistent_tensor(axes, dtype, value, name=name, metadata={"scratch": True})


class CarriedStates(Holder):
    """Stored states, made on first use: one for each name and batch size."""

    def __init__(self) -> None:
        self._stored: list[tuple[str, ng.Op]] = []

    def start(self, name: str, axes: ng.Axes, dtype: np.dtype, carried: bool) -> ng.Op:
        """Zeros, or if `carried` the storage that holds the state which the last call left."""
        if not carried:
            return ng.constant(0, axes, dtype, name=name)
        for known, stored in self._stored:
            if known == name and stored.dtype == dtype and _same_shape(stored.axes, axes):
                return stored
        self._stored.append((name, scratch_tensor(axes, dtype, 0, name)))
        return self._stored[-1][1]

    def reset(self) -> ng.Op:
        return ng.doall([ng.fill(stored, 0) for _, stored in self._stored])


def _same_shape(ours: ng.Axes, theirs: ng.Axes) -> bool:
    return ours == theirs and all(
        a.extent is b.extent or (a.length is not None and a.length == b.length)
        for a, b in zip(ours, theirs, strict=True)
    )


def is_stored(start: ng.Op) -> bool:
    """Whether a first state is storage, which can carry a last state to the next call."""
    return start.kind == "persistent_tensor"


def continued(start: ng.Op, x: ng.Op) -> ng.Op:
    """The first state for `x`: if `x` comes from an earlier call, what that call has left."""
    if not is_stored(start):
        return start
    ops = ordered([x], lambda op: op.args if op.serial > start.serial else ())
    if any(isinstance(op, Assign) and op.storage is start for op in ops):
        return ng.sequential([x, start])
    return start


def kept_for_next_call(starts: Iterable[ng.Op], finals: Iterable[ng.Op]) -> list[ng.Op]:
    """The effect, if any, that writes each final state into its start, where that is stored."""
    writes = [
        ng.assign(start, final)
        for start, final in zip(starts, finals, strict=True)
        if is_stored(start)
    ]
    return [ng.doall(writes)] if writes else []


def after(effects: list[ng.Op], result: ng.Op) -> ng.Op:
    return ng.sequential([*effects, result]) if effects else result
