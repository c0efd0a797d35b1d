"""What translators share: PyTorch's rules for numbers, dtypes and dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

import axgraph as ng
from axgraph import Axes, Op, graph
from axgraph.frontends.positional.tensors import axis_at, elementwise, reshaped
from axgraph.frontends.torch.dtypes import NUMPY_DTYPES
from axgraph.frontends.torch.operators.registry import Call, translator
from axgraph.graph.dtypes import is_float, working
from axgraph.ops.elementwise import apply

Scalar: TypeAlias = Op | float
"""A tensor, or what PyTorch takes in place of one."""


def tensor(x: Scalar, dtype: np.dtype) -> Op:
    """`x` as an op of `dtype`. A number that is too large for that wraps or overflows."""
    if isinstance(x, Op):
        return ng.cast(x, dtype)
    with np.errstate(all="ignore"):
        return graph.Constant(np.array(x).astype(dtype))


def computing(dtype: np.dtype) -> np.dtype:
    """The dtype in which a result of `dtype` is computed."""
    return working(dtype) if is_float(dtype) else dtype


def common_dtype(call: Call) -> np.dtype:
    """That to which PyTorch promotes the first two arguments."""
    # Only its type counts, so a symbolic number need not give its value away.
    kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    first, second = (kinds.get(type(x), x) for x in call.args[:2])
    return NUMPY_DTYPES[torch.result_type(first, second)]


def pointwise(*names: str) -> Callable[[Callable[..., Op]], Callable[..., Op]]:
    """Register a function of ops, which it gets broadcast, and in the result's dtype."""

    def register(function: Callable[..., Op]) -> Callable[..., Op]:
        def translate(*args: Scalar, call: Call) -> Op:
            return in_dtype(function, call.dtype, *args)

        translator(*names)(translate)
        return function

    return register


def in_dtype(function: Callable[..., Op], dtype: np.dtype, *args: Scalar) -> Op:
    return elementwise(function, *(tensor(x, computing(dtype)) for x in args))


def along(x: Op, dim: int) -> tuple[Op, ng.Axis]:
    """`x` and its axis at `dim`. To PyTorch a scalar has a dimension 0, so it is given one."""
    x = x if x.axes else reshaped(x, [1])
    return x, axis_at(x, dim)


def reduced_axes(x: Op, dims: int | Sequence[int] | None) -> Axes:
    """None, and an empty list, stand for all."""
    if not x.axes or dims is None or dims in ([], ()):
        return x.axes
    return Axes([axis_at(x, dim) for dim in ([dims] if isinstance(dims, int) else dims)])


def each(values: Sequence[Any], rank: int) -> list[Any]:
    """An argument that has a value for each dimension, or one for all."""
    return list(values) * (rank if len(values) == 1 else 1)


def is_nan(x: Op) -> Op:
    return apply("not_equal", x, x)


def root(x: Op) -> Op:
    """A square root whose slope at 0 is taken as 0, as in PyTorch's norms."""
    return ng.where(apply("equal", x, 0), 0, ng.sqrt(x))
