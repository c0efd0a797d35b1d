"""Settings, and the scalar factors that are worked out before they touch a tensor."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.context import MEMBER_AXES
from axgraph.graph.floats import prefers_floats

Scalar: TypeAlias = "float | ng.Op"


def setting(
    name: str, value: Any, *, least: float = -math.inf, most: float = math.inf, exclude: str = ""
) -> float:
    """`value` as a float from `least` to `most`. `exclude` names an end that is not allowed."""
    try:
        number = math.nan if isinstance(value, str | ng.Op) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    excluded = {"least": least, "most": most}.get(exclude)
    if math.isfinite(number) and least <= number <= most and number != excluded:
        return number
    opening = "(" if exclude == "least" or math.isinf(least) else "["
    closing = ")" if exclude == "most" or math.isinf(most) else "]"
    interval = f"{opening}{least:g}, {most:g}{closing}"
    raise ValueError(report(f"{name} must be a number in {interval}, not {value!r}"))


def fraction(name: str, value: Any) -> float:
    return setting(name, value, least=0, most=1)


def not_negative(name: str, value: Any) -> float:
    return setting(name, value, least=0)


def scalar_op(name: str, op: ng.Op) -> ng.Op:
    """One read of `op`, which must have no axes but those of an ensemble's members."""
    if any(axis.name not in MEMBER_AXES for axis in op.axes):
        remedy = "Only the axis of an nn.independent block that has begun is allowed."
        problem = f"{name} must be a scalar, but it has the axes {op.axes}"
        raise ValueError(report(problem, remedy=remedy))
    return ng.value_of(op)


def product(*factors: Scalar) -> Any:
    """The product, with the plain numbers multiplied out first and then the ops in their order."""
    number = math.prod(factor for factor in factors if not isinstance(factor, ng.Op))
    ops = [factor for factor in factors if isinstance(factor, ng.Op)]
    terms = ops if ops and number == 1 else [number, *ops]
    if len(terms) == 1:
        return terms[0]
    with prefers_floats():  # a rate over a batch size may be below the least that fixed point holds
        first = math.prod(terms[1:-1], start=terms[0])
    return first * terms[-1]


def in_dtype(scalar: Scalar, dtype: np.dtype) -> Scalar:
    return ng.cast(scalar, dtype) if isinstance(scalar, ng.Op) else scalar


class Gradient(NamedTuple):
    """`factor · tensor`, kept apart so that further factors cost no pass over the tensor."""

    tensor: ng.Op
    factor: Scalar

    def times(self, *factors: Scalar) -> ng.Op:
        """The gradient, multiplied by `factors`."""
        return product(*factors, self.factor, self.tensor)

    def squared_times(self, *factors: Scalar) -> ng.Op:
        """Its square, multiplied by `factors`. It overflows only if that result does."""
        return self.times(*factors) * self.times()

    def times_twice(self, half: Scalar) -> Gradient:
        """The gradient times `half²`, a number which may be too small for the dtype."""
        if not isinstance(half, ng.Op) and half == 1:
            return self
        with prefers_floats():
            return Gradient(self.tensor * half * half, self.factor)
