"""PyTorch's symbolic numbers, as sizes and as scalar ops.

Dynamo writes a size that may change as a SymPy expression. Each of its symbols becomes a length
that is fed, and so one plan serves a class of sizes. A number that is only computed with, such as a
temperature, becomes a fed scalar.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

import sympy
import torch

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.frontends.positional.formulas import expression
from axgraph.frontends.positional.tensors import scalar
from axgraph.frontends.torch.dtypes import Unsupported
from axgraph.graph.dtypes import FLOAT64, INT64
from axgraph.lengths import Length

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class NeedsNumbers(Exception):
    """A translation can go on once these symbols have been fixed at their present values."""

    def __init__(self, symbols: Iterable[sympy.Symbol], what: str = "a symbolic size") -> None:
        super().__init__(what)
        self.symbols = set(symbols)


def free_symbols(x: Any) -> set[sympy.Symbol]:
    """Those of a number, or of a tensor's shape."""
    sizes = x.shape if isinstance(x, torch.Tensor) else [x]
    return {s for size in sizes if isinstance(size, SYMBOLIC) for s in size.node.expr.free_symbols}


def evaluated(expr: Any, values: dict[sympy.Symbol, Any]) -> int | float | bool:
    result = sympy.sympify(expr.xreplace({s: sympy.sympify(x) for s, x in values.items()}))
    if result in (sympy.true, sympy.false):
        return bool(result)
    return int(result) if expr.is_integer else float(result)


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


# By the names of the expressions' classes.
_ON_SIZES: dict[str, Callable[..., Size]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Max": _folded(dims.larger),
    "Min": _folded(dims.smaller),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], dims.quotient),
    **dict.fromkeys(["Mod", "PythonMod"], lambda a, b: a - dims.quotient(a, b) * b),
}
_ON_OPS: dict[str, Callable[..., Op]] = {
    "Add": _folded(ng.add),
    "Mul": _folded(ng.multiply),
    "Max": _folded(ng.maximum),
    "Min": _folded(ng.minimum),
    "ToFloat": lambda x: ng.cast(x, FLOAT64),
    "TruncToInt": lambda x: ng.cast(x, INT64),
    "FloorToInt": lambda x: ng.cast(ng.floor(x), INT64),
    "CeilToInt": lambda x: ng.cast(ng.ceil(x), INT64),
    "OpaqueUnaryFn_sqrt": lambda x: ng.sqrt(ng.cast(x, FLOAT64)),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], _folded(ng.floordivide)),
    **dict.fromkeys(["Mod", "PythonMod"], _folded(ng.mod)),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], _folded(ng.power)),
    **dict.fromkeys(["FloatTrueDiv", "IntTrueDiv"], _folded(lambda a, b: ng.cast(a, FLOAT64) / b)),
}


class Symbols:
    """What one piece of a graph knows of the symbols.

    Args:
        shape_env: Dynamo's keeper of what is assumed of them.
        dimensions: The symbols in the shapes of tensors.
        known: All whose values can be had before the piece runs.

    Attributes:
        lengths, scalars: What must be fed for the symbols that have been used.
    """

    def __init__(
        self, shape_env: Any, dimensions: Container[sympy.Symbol], known: Container[sympy.Symbol]
    ) -> None:
        self.shape_env, self._dimensions, self._known = shape_env, dimensions, known
        self.lengths: dict[sympy.Symbol, Length] = {}
        self.scalars: dict[sympy.Symbol, Op] = {}
        self._sizes: dict[sympy.Expr, Size] = {}

    def adopt(self, example: torch.Tensor, given: Op) -> None:
        """Let the symbols in an input's shape be the lengths of the op that stands for it."""
        for size, axis in zip(example.shape, given.axes, strict=True):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self.lengths.setdefault(size.node.expr, axis.extent)

    def shape(self, x: torch.Tensor) -> list[Size]:
        return [self.size(n) for n in x.shape]

    def size(self, x: Any) -> Size:
        return x if isinstance(x, int) else self.size_of_expression(x.node.expr)

    def size_of_expression(self, expr: sympy.Expr) -> Size:
        if expr not in self._sizes:
            self._sizes[expr] = self._new_size(expr)
        return self._sizes[expr]

    def _new_size(self, expr: sympy.Expr) -> Size:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol and expr.is_integer:
            return expression(self._length(expr))
        if all(x.is_integer for x in expr.args):
            if type(expr).__name__ in _ON_SIZES:
                return _ON_SIZES[type(expr).__name__](*map(self.size_of_expression, expr.args))
            if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
                return dims.product([self.size_of_expression(expr.base)] * int(expr.exp))
        symbols = sorted(expr.free_symbols, key=str)
        if not all(symbol.is_integer for symbol in symbols):
            raise NeedsNumbers(symbol for symbol in symbols if not symbol.is_integer)
        # It goes through floats. A plan can follow that only for one value at a time.
        lengths = [dims.extent(self.size_of_expression(symbol)) for symbol in symbols]
        return expression(Length.derive(functools.partial(_at, expr, symbols), *lengths))

    def _length(self, symbol: sympy.Symbol) -> Length:
        if symbol not in self.lengths:
            self._require_known(symbol)
            if symbol not in self._dimensions and not self.shape_env.evaluate_expr(symbol >= 0):
                raise NeedsNumbers([symbol])
            self.lengths[symbol] = Length()
        return self.lengths[symbol]

    def _require_known(self, symbol: sympy.Symbol) -> None:
        if symbol not in self._known:
            raise Unsupported("a shape that depends on the data")

    def value(self, x: Any) -> Op | float:
        """A symbolic number that is not used as a size."""
        expr = x.node.expr
        return self._op(expr) if expr.free_symbols else evaluated(expr, {})

    def _op(self, expr: sympy.Expr) -> Op:
        if expr.is_integer and all(s in self._dimensions for s in expr.free_symbols):
            return scalar(self.size_of_expression(expr))
        if expr.is_Number:
            return ng.constant(float(expr), dtype=FLOAT64)
        if expr.is_Symbol:
            if expr not in self.scalars:
                self._require_known(expr)
                self.scalars[expr] = ng.placeholder((), INT64 if expr.is_integer else FLOAT64)
            return self.scalars[expr]
        if type(expr).__name__ not in _ON_OPS:
            raise NeedsNumbers(expr.free_symbols)
        return _ON_OPS[type(expr).__name__](*map(self._op, expr.args))

    def behind(self, size: dims.Dim) -> set[sympy.Symbol]:
        """The symbols on which a size depends; all in use, if that cannot be told."""
        found = {symbol for symbol, length in self.lengths.items() if length in size.leaves}
        for expr, own in self._sizes.items():  # one that goes through floats hides its lengths
            if isinstance(own, dims.Dim) and set(own.leaves) <= set(size.leaves):
                found |= expr.free_symbols
        return found or set(self.lengths)


def _at(expr: sympy.Expr, symbols: list[sympy.Symbol], *lengths: int) -> int:
    return int(evaluated(expr, dict(zip(symbols, map(operator.index, lengths), strict=True))))
