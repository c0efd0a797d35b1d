"""Functions of single elements that both front ends need, and axgraph itself does not offer."""

from __future__ import annotations

import math

import axgraph as ng
from axgraph import Op

_HUGE = 1e9  # from here on, x² + 1 is x² even in float64


def arcsinh(x: Op) -> Op:
    size, square = abs(x), ng.square(x)
    near = ng.log1p(size + square / (1 + ng.sqrt(1 + square)))
    value = ng.sign(x) * ng.where(size < _HUGE, near, ng.log(size) + math.log(2))
    return ng.custom_gradient(value, x, lambda error: error / ng.sqrt(1 + square))


def arccosh(x: Op) -> Op:
    near = ng.log1p(x - 1 + ng.sqrt(x - 1) * ng.sqrt(x + 1))
    return ng.where(x < _HUGE, near, ng.log(x) + math.log(2))
