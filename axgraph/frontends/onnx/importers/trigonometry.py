"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

import axgraph as ng
from axgraph import Op
from axgraph.frontends.onnx.reading.registry import importer

_HUGE = 1e9  # from here on, x² + 1 is x² even in float64


def _asinh(x: Op) -> Op:
    size, square = abs(x), ng.square(x)
    near = ng.log1p(size + square / (1 + ng.sqrt(1 + square)))
    value = ng.sign(x) * ng.where(size < _HUGE, near, ng.log(size) + math.log(2))
    return ng.custom_gradient(value, x, lambda error: error / ng.sqrt(1 + square))


def _acosh(x: Op) -> Op:
    near = ng.log1p(x - 1 + ng.sqrt(x - 1) * ng.sqrt(x + 1))
    return ng.where(x < _HUGE, near, ng.log(x) + math.log(2))


def _read_once(function: Callable[[Op], Op]) -> Callable[[Op], Op]:
    return lambda x: function(ng.value_of(x))


_FUNCTIONS: dict[str, Callable[[Op], Op]] = {
    "Sin": ng.sin,
    "Cos": ng.cos,
    "Tan": ng.tan,
    "Asin": ng.arcsin,
    "Acos": ng.arccos,
    "Atan": ng.arctan,
    "Sinh": ng.sinh,
    "Cosh": ng.cosh,
    "Tanh": ng.tanh,
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": ng.arctanh,
}

for _name, _function in _FUNCTIONS.items():
    importer(_name, wide=True)(_read_once(_function))
