"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from collections.abc import Callable

import axgraph as ng
from axgraph import Op
from axgraph.frontends.onnx.reading.registry import importer
from axgraph.frontends.positional.functions import arccosh, arcsinh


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
    "Asinh": arcsinh,
    "Acosh": arccosh,
    "Atanh": ng.arctanh,
}

for _name, _function in _FUNCTIONS.items():
    importer(_name, wide=True)(_read_once(_function))
