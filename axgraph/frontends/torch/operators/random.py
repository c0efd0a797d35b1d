"""Random draws. They have PyTorch's distributions, and come from our own generator."""

from __future__ import annotations

import math
from typing import Any

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.tensors import fitted, new_axes, new_axis
from axgraph.frontends.torch.operators.operands import Scalar, tensor
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import FLOAT64, working
from axgraph.ops.conversion import widened
from axgraph.ops.elementwise import apply


@translator("rand", "rand_like", reads_operands=False)
def rand(_like: object, *, call: Call) -> Op:
    return ng.uniform(new_axes(call.shape), dtype=call.dtype)


@translator("randn", "randn_like", reads_operands=False)
def randn(_like: object, *, call: Call) -> Op:
    return ng.normal(new_axes(call.shape), dtype=call.dtype)


@translator("uniform", "uniform_")
def uniform(x: Op, low: float, high: float) -> Op:
    return ng.uniform(x.axes, low, high, dtype=x.dtype)


@translator("geometric", "geometric_")
def geometric(x: Op, chance: float) -> Op:
    return ng.floor(ng.log1p(-ng.uniform(x.axes, dtype=FLOAT64)) / math.log1p(-chance)) + 1


@translator("normal_", "normal_functional")
def normal_in_place(x: Op, mean: float, deviation: float) -> Op:
    return ng.normal(x.axes, mean, deviation, dtype=x.dtype)


@translator("normal")
def normal(mean: Scalar, deviation: Scalar, _shape: object = None, *, call: Call) -> Op:
    axes, dtype = new_axes(call.shape), working(call.dtype)
    loc, scale = (ng.stop_gradient(fitted(tensor(x, dtype), axes)) for x in (mean, deviation))
    return ng.normal(axes, dtype=dtype) * scale + loc


@translator("exponential", "exponential_")
def exponential(x: Op, rate: float) -> Op:
    """Never 0, since samplers divide by it."""
    draws = ng.uniform(x.axes, dtype=working(x.dtype))
    return -ng.log1p(-ng.maximum(draws, math.ldexp(1, -60))) / rate


@translator("bernoulli", "bernoulli_")
def bernoulli(x: Op, chance: Scalar | None = None) -> Op:
    chance = x if chance is None else chance
    chance = fitted(widened(chance), x.axes) if isinstance(chance, Op) else chance
    return apply("less", ng.uniform(x.axes), chance)


@translator("randint", "randint_like", reads_operands=False)
def randint(*args: Any, call: Call) -> Any:
    """The bounds are the sizes among `args`: before the shape, or after the tensor."""
    if any(isinstance(x, Op) for x in args[1:]):
        return NotImplemented
    bounds = [dims.fixed(x) for x in args if not isinstance(x, Op | list | tuple)]
    return ng.random.randint(new_axes(call.shape), *bounds)


@translator("randperm")
def permutation(count: Size) -> Op:
    return ng.random.permutation(new_axis(count))


def dropped(x: Op, rate: float) -> tuple[Op, Op]:
    """`x` with a share `rate` of zeros and the rest scaled up, and where it was kept."""
    is_kept = apply("less", ng.uniform(x.axes), 1 - rate)
    return widened(x) * ng.cast(is_kept, working(x.dtype)) * (1 / (1 - rate or 1)), is_kept


@translator("dropout")
def dropout(x: Op, rate: float, train: bool) -> Op:
    return dropped(x, rate)[0]


@translator("native_dropout")
def native_dropout(x: Op, rate: float, train: bool | None) -> tuple[Op, Op]:
    return (x, ng.ones_like(x)) if train is False else dropped(x, rate)
