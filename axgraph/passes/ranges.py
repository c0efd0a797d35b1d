"""Bounds on the scalars that follow from constants and fed lengths, such as a mean's 1 / n."""

from __future__ import annotations

import itertools
import math

import numpy as np

from axgraph.ir import build, functions, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import Symbolic

_UNKNOWN = (-math.inf, math.inf)
_DEEPEST = 6

# Their extremes lie where their operands' do, as long as no divisor passes through 0.
_MONOTONE = {"add", "subtract", "multiply", "divide", "negative", "sqrt", "maximum", "minimum"}


def range_of(x: Node, depth: int = 0) -> tuple[float, float]:
    """Finite bounds, or else both infinities, which also stand for a NaN."""
    base, index = build.unview(x)
    corners: list[float] = []
    if (known := build.uniform_value(x)) is not None:
        corners = [float(known)]
    elif isinstance(base, nodes.Iota) and not build.varying_dims(x):
        (size,) = index.offsets
        corners = list(size.symbols.range_of(size) if isinstance(size, Symbolic) else [size])
    elif isinstance(base, nodes.Map) and not base.shape and depth < _DEEPEST:
        corners = _corners(base, [range_of(arg, depth + 1) for arg in base.args])
    return (min(corners), max(corners)) if corners and np.isfinite(corners).all() else _UNKNOWN


def _corners(node: nodes.Map, ranges: list[tuple[float, float]]) -> list[float]:
    if _UNKNOWN in ranges or node.function not in (*_MONOTONE, "cast"):
        return []
    if node.function == "divide" and ranges[1][0] <= 0 <= ranges[1][1]:
        return []
    with np.errstate(all="ignore"):
        points = np.array(list(itertools.product(*ranges)), np.float64).T
        values = functions.evaluate(node.function, np.dtype(np.float64), *points)
        rounded = functions.cast(values, node.dtype).astype(np.float64)
    return rounded.tolist() if node.dtype.kind == "f" or (rounded == values).all() else []
