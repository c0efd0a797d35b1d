"""`Layer`, and the checks that layers share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import as_dtype, floating
from axgraph.graph.matching import axes_error
from axgraph.nn.inference import Frame, recalling
from axgraph.nn.initializers import Init, known_shape
from axgraph.nn.keywords import answer_offer
from axgraph.nn.mode import InferenceMode, is_inference, mode_block
from axgraph.nn.starting_values import starting_value
from axgraph.nn.subgraph import SubGraph


class Layer(SubGraph):
    """A callable that makes its weights on its first call, and reuses them afterwards.

    A subclass decorates its `__call__` with `SubGraph.scope_op_creation`. Every layer's call takes
    `training=False`, which builds the graph for inference: no dropout, and stored statistics.

    Args:
        name: The name of its scope; by default that of its class.
        dtype: The dtype of its weights; by default the first input's, if that is a float.

    Attributes:
        inference_mode: Whether the graph being built is for inference. Assigning to it on `Layer`
            sets it for all threads.
    """

    inference_mode = InferenceMode()
    dtype: np.dtype | None = None
    _refuses_sizes = True  # see `axgraph.nn.arguments`

    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name=name)
        self.dtype = None if dtype is None else as_dtype(dtype)
        if self.dtype is not None and self.dtype != floating(self.dtype):
            raise ValueError(report(f"a layer's weights need a float dtype, not {self.dtype}"))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(call := vars(cls).get("__call__")):
            cls.__call__ = _taking_training(call)  # type: ignore[method-assign]

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    @staticmethod
    @contextmanager
    def inference_mode_on() -> Iterator[bool]:
        """Make the layers that this thread or task calls inside build graphs for inference."""
        with mode_block(Layer, "inference_mode", True):
            yield True

    def _dtype_for(self, x: ng.Op) -> np.dtype:
        return floating(x.dtype) if self.dtype is None else self.dtype

    def _weight(self, name: str, axes: ng.Axes, init: Init, x: ng.Op) -> ng.Op:
        """A new variable, for use with the input `x`."""
        known_shape(axes)
        value = partial(starting_value, f"{self.name}/{name}", init)
        return ng.variable(axes, self._dtype_for(x), value, name=name)

    def _error(self, problem: str, x: ng.Op, remedy: str) -> ng.IncompatibleAxesError:
        return axes_error(self.name, problem, [x], remedy)

    def _require_same(self, before: ng.Axes, now: ng.Axes, x: ng.Op) -> None:
        """Refuse an input on other axes than the weights have: it would broadcast in silence."""
        if before.is_not_equal_set(now):
            problem = f"its weights are for the axes {before}, not {now}"
            raise self._error(problem, x, "Rename the input's axes, or use a layer of its own.")


def _taking_training(call: Callable[..., Any]) -> Callable[..., Any]:
    parameters = list(inspect.signature(call).parameters.values())
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    position = names.index("training") if "training" in names else None
    named = {p.name for p in parameters}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    receives = takes_all or "training" in named

    @wraps(call)
    def in_mode(*args: Any, **kwargs: Any) -> Any:
        training = kwargs.get("training") if receives else kwargs.pop("training", None)
        if not takes_all:
            kwargs = answer_offer(kwargs, named.__contains__)
        if position is not None and position < len(args):
            training = args[position]
        is_told = isinstance(training, bool | Integral | np.bool_)
        if not is_told and training is not None and not receives:
            raise ValueError(report(f"training must be True or False, not {training!r}"))

        def again() -> Any:
            if position is not None and position < len(args):
                return in_mode(*args[:position], False, *args[position + 1 :], **kwargs)
            return in_mode(*args, **kwargs | {"training": False})

        with mode_block(Layer, "inference_mode", not training) if is_told else nullcontext():
            is_handed = "training" in named and (is_told or training is None)
            frame = Frame(
                args[0],
                depends=is_handed,
                is_pinned=is_inference(Layer, "inference_mode"),
                passes_on=is_handed or (takes_all and is_told),
            )
            return recalling(frame, is_told, partial(call, *args, **kwargs), again)

    return in_mode


def count(name: str, value: Any) -> int:
    """`value`, which must be a whole number from 1 up."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0:
        return int(value)
    raise ValueError(report(f"{name} must be a whole number from 1 up, not {value!r}"))


def as_transform(name: str, function: Any, default: Any) -> Any:
    """`function`, which must map an op to an op, or `default` in place of None."""
    if function is None:
        return default
    if isinstance(function, type) or not callable(function):
        remedy = "Give a function such as ng.relu, or an object such as Tanh()."
        raise ValueError(report(f"{name} cannot be {function!r}", remedy=remedy))
    return function
