"""Initialisers: each is called with a weight's axes, and draws from NumPy's global generator.

Within `seed`, they draw from that block's own instead.

A weight's *fan-out* is the size of its shadow axes, and its *fan-in* the size of the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.roles import is_shadow_axis
from axgraph.support.arrays import dimension_names

Init: TypeAlias = "Callable[[ng.Axes], ArrayLike] | ArrayLike | None"
"""An initialiser, the starting values themselves, or None for the layer's own choice."""


_SEEDED: ContextVar[Any] = ContextVar("axgraph_seeded", default=None)


@contextmanager
def seed(n: int) -> Iterator[None]:
    """Within the block, and in this thread alone, initial weights come from a generator seeded so.

    Layers make their weights at their first call. NumPy's global generator is left as it is.
    """
    if not isinstance(n, Integral) or n < 0:
        raise ValueError(report(f"a seed must be a whole number from 0 up, not {n!r}"))
    token = _SEEDED.set(np.random.RandomState(np.random.MT19937(int(n))))
    try:
        yield
    finally:
        _SEEDED.reset(token)


def _generator() -> Any:
    return _SEEDED.get() or np.random


def known_shape(axes: ng.Axes) -> tuple[int, ...]:
    axes = ng.make_axes(axes)
    if None in axes.lengths:
        remedy = "Set the lengths of feature axes before a layer's first call."
        raise ng.AxisError(report(f"a weight on {axes} needs known lengths", remedy=remedy))
    return axes.lengths


def _fans(axes: ng.Axes) -> tuple[int, int]:
    """The fan-in and fan-out. An empty weight's are 1, which keeps the formulas finite."""
    lengths = dict(zip(ng.make_axes(axes), known_shape(axes), strict=True))
    fan_in = math.prod(length for axis, length in lengths.items() if not is_shadow_axis(axis))
    fan_out = math.prod(length for axis, length in lengths.items() if is_shadow_axis(axis))
    return max(fan_in, 1), max(fan_out, 1)


@dataclass(eq=False)
class ConstantInit:
    """`val` everywhere; it may be an array that broadcasts to the weight."""

    val: ArrayLike = 0.0

    def __call__(self, axes: ng.Axes) -> Any:
        if dimension_names(self.val) or np.ma.is_masked(self.val):
            return self.val  # the variable matches its names, or refuses its mask
        return np.full(known_shape(axes), self.val)


@dataclass(eq=False)
class GaussianInit:
    """Normal, with the given mean and standard deviation."""

    mean: float = 0.0
    std: float = 0.01

    def __call__(self, axes: ng.Axes) -> np.ndarray:
        return _generator().normal(self.mean, self.std, known_shape(axes))


@dataclass(eq=False)
class UniformInit:
    """Uniform from `low` to `high`."""

    low: float = -0.01
    high: float = 0.01

    def __call__(self, axes: ng.Axes) -> np.ndarray:
        return _generator().uniform(self.low, self.high, known_shape(axes))


@dataclass(eq=False)
class GlorotInit:
    """Uniform within ±√(6/(fan-in + fan-out))."""

    def __call__(self, axes: ng.Axes) -> np.ndarray:
        bound = math.sqrt(6 / sum(_fans(axes)))
        return UniformInit(-bound, bound)(axes)


@dataclass(eq=False)
class XavierInit:
    """Uniform within ±√(3/fan-in)."""

    def __call__(self, axes: ng.Axes) -> np.ndarray:
        bound = math.sqrt(3 / _fans(axes)[0])
        return UniformInit(-bound, bound)(axes)


@dataclass(eq=False)
class KaimingInit:
    """Normal, with mean 0 and standard deviation √(2/fan-in)."""

    def __call__(self, axes: ng.Axes) -> np.ndarray:
        return GaussianInit(0.0, math.sqrt(2 / _fans(axes)[0]))(axes)
