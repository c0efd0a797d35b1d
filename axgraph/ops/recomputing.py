"""`recompute`: trade time for the memory that a backward pass needs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from axgraph.errors import report
from axgraph.graph import Op, Print, Recomputable, Recomputed, Sequential
from axgraph.graph.context import Trace
from axgraph.graph.regions import close
from axgraph.support import trees


def recompute(function: Callable[..., Any]) -> Any:
    """A function, or layer, that does the same, but keeps only its inputs for the backward pass.

    That pass computes the rest again, with the same random draws and without any assignment. A
    layer's attributes, such as its `variables`, are those of the result too.
    """
    if not callable(function):
        raise ValueError(report(f"recompute: expected a function or a layer, not {function!r}"))
    if not inspect.isroutine(function):
        return _RecomputingLayer(function)
    return functools.wraps(function)(lambda *args, **kwargs: _call(function, args, kwargs))


class _RecomputingLayer:
    def __init__(self, layer: Callable[..., Any]) -> None:
        self.__wrapped__ = layer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    trace = Trace("recompute")
    with trace.entered():
        returned = function(*args, **kwargs)
    leaves = trees.leaves(returned)
    values = [
        x for x in leaves if isinstance(x, Op) and x.has_value and x.args and trace in x.traces
    ]
    values = [x for x in dict.fromkeys(values) if not x.is_weak]

    def without_effects(op: Op) -> Op | None:
        return op.args[-1] if isinstance(op, Sequential | Print) and trace in op.traces else None

    producer = Recomputable(*close(trace, (), values, stand_in=without_effects, is_shallow=False))
    new = {id(x): Recomputed(x, producer, position) for position, x in enumerate(values)}
    return trees.rebuilt(returned, (new.get(id(leaf), leaf) for leaf in leaves))
