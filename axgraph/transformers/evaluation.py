"""`evaluate`: values at once, from the interpreter, on a copy of the state."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.graph import ComputationOp, Op, Storage
from axgraph.lowering import Source
from axgraph.ops.storage import EXAMPLES
from axgraph.transformers.base import Transformer
from axgraph.transformers.reference import NumPyTransformer


class _Interpreter(NumPyTransformer):
    """Its state is a passing copy, so it does not count as holding any weight."""

    _is_holder = False


def evaluate(
    results: Any, feeds: Mapping[Op, Any] | None = None, transformer: Transformer | None = None
) -> Any:
    """The values of `results` now, computed by the interpreter. No state changes.

    Weights are `transformer`'s. Without one they come from the transformers that hold them, which
    must agree, and a weight that none holds has its initial value. `feeds` is a dict by op, as a
    call's `feed_dict` is. A placeholder that it lacks takes its `example`.
    """
    if not isinstance(feeds, Mapping | None):
        raise ValueError(report(f"evaluate: feeds must be a dict by op, not {type(feeds)}"))
    if not isinstance(transformer, Transformer | None):
        raise ValueError(report(f"evaluate: {transformer!r} is not a transformer"))
    values = dict(feeds or {})
    wanted = ComputationOp(results, *values)
    source = Source(wanted.args, wanted.parameters)
    needed = [op for op in source.storage if op not in values]
    state = _held_state(needed) if transformer is None else _state_of(transformer, set(needed))
    for op in needed:
        if op.example is not None and op not in state:
            values[op] = op.example
    given = {axis for op in (*values, *needed) for axis in op.axes}
    for axis in (axis for op in source.ops for axis in op.axes):  # a gradient may need only lengths
        if axis.length is None and axis not in given and axis.extent in EXAMPLES:
            values[EXAMPLES[axis.extent]] = EXAMPLES[axis.extent].example
    available = {*values, *state, *source.ordering.final}
    if missing := [
        x for x in needed if x.is_placeholder and not (x.is_persistent or x in available)
    ]:
        problem = "evaluate: the results need placeholders that have no value"
        remedy = "Give them in feeds, or make them with placeholder(..., example=array)."
        raise ValueError(report(problem, *map(repr, missing), remedy=remedy))

    interpreter = _Interpreter(rng_seed=0, passes=())
    for key, value in state.items():
        if isinstance(key, Storage):
            interpreter._store([key], lambda axis, op=key, x=value: x.shape[op.axes.index(axis)])  # type: ignore[misc]
        slot = interpreter._stored[key] if isinstance(key, Storage) else interpreter._internal[key]
        interpreter._write(slot, value)
    return interpreter.computation(wanted.results, *values)(*values.values())


def _held_state(needed: Sequence[Storage]) -> dict[Any, Any]:
    """The state of the transformers that hold any of `needed`. They must agree on each tensor."""
    state, conflict = _merged_state(needed)
    if conflict is not None:
        gc.collect()  # a transformer that the user has dropped may linger in a reference cycle
        state, conflict = _merged_state(needed)
    if conflict is not None:
        problem = f"evaluate: several transformers hold {conflict!r}, with different values"
        holders = map(repr, conflict.living_holders())
        raise ValueError(report(problem, *holders, remedy="Say which to use with transformer=."))
    return state


def _merged_state(needed: Sequence[Storage]) -> tuple[dict[Any, Any], Storage | None]:
    """Also a tensor on which they differ, if any. Random numbers follow the last of them."""
    state: dict[Any, Any] = {}
    for holder in dict.fromkeys(x for op in needed for x in op.living_holders()):
        for key, value in _state_of(holder, set(needed)).items():
            if isinstance(key, Storage) and not _are_equal(state.get(key, value), value):
                return state, key
            state[key] = value
    return state, None


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return first is second or np.array_equal(first, second, equal_nan=True)


def _state_of(transformer: Transformer, needed: set[Storage]) -> dict[Any, Any]:
    """What it holds of `needed`, and by position the state of its random numbers."""
    with transformer._lock:
        slots: dict[Any, Any] = {op: x for op, x in transformer._stored.items() if op in needed}
        slots.update(enumerate([transformer._slots.seed, transformer._slots.counter]))
        return {key: transformer._read(slot) for key, slot in slots.items()}
