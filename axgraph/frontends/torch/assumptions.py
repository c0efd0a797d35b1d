"""What tracing has assumed of open lengths, as checks that each call of a wrapped module makes.

A module may branch on a length. `torch.compile` would then trace again for the other branch, but a
graph is built once. So a length for which it does not hold is refused.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from torch import fx

from axgraph import Axis, Op
from axgraph.errors import AxisError, report
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.partition import example_of
from axgraph.frontends.torch.symbols import Symbols, evaluated
from axgraph.graph.op import Tie
from axgraph.lengths import Length

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": max,
    "Min": min,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "GreaterThan": operator.ge,
    "StrictLessThan": operator.lt,
    "StrictGreaterThan": operator.gt,
}


def ties(supplied: Mapping[fx.Node, Op], symbols: Symbols) -> list[Tie]:
    axes: dict[sympy.Symbol, Axis] = {}
    for node, op in supplied.items():
        for size, axis in zip(example_of(node).shape, op.axes, strict=True):
            if axis.length is not None:
                continue
            if isinstance(size, int) or not size.node.expr.free_symbols:
                problem = f"wrap: the module's code needs to know the length of axis {axis.label!r}"
                raise AxisError(report(problem, remedy="Set that length."))
            axes[internals.symbol_of(size)] = axis
    found = []
    for condition in internals.guards_of(symbols.shape_env):
        used = sorted(condition.free_symbols, key=str)
        if used and all(symbol in axes for symbol in used) and not _is_about_one(condition):
            check = functools.partial(_checked, condition, {s: axes[s].label for s in used})
            length = Length.derive(check, *(axes[s].extent for s in used))
            found.append(Tie(Axis().with_extent(length), Axis(1)))
    return found


def _is_about_one(condition: sympy.Basic) -> bool:
    """PyTorch asks all the time whether a length is 0 or 1, to choose among equal ways."""
    if isinstance(condition, sympy.Unequality):
        return condition.rhs in (0, 1) or condition.lhs in (0, 1)
    if isinstance(condition, sympy.StrictGreaterThan | sympy.StrictLessThan):
        return condition.lts in (0, 1)
    return isinstance(condition, sympy.GreaterThan | sympy.LessThan) and condition.lts == 2


def _checked(condition: sympy.Basic, names: dict[sympy.Symbol, str], *lengths: int) -> int:
    if not _value(condition, dict(zip(names, lengths, strict=True))):
        shown = condition.xreplace({s: sympy.Symbol(name) for s, name in names.items()})
        fed = ", ".join(f"{name}={n}" for name, n in zip(names.values(), lengths, strict=True))
        problem = f"wrap: the module was traced for lengths with {shown}, and is given {fed}"
        raise AxisError(
            report(problem, remedy="Call the layer on an input with these lengths set.")
        )
    return 1


def _value(expr: sympy.Basic, lengths: dict[sympy.Symbol, int]) -> Any:
    """In Python's arithmetic, which a plan for a whole class of lengths can follow."""
    if expr.is_Symbol or expr.is_Integer:
        return lengths[expr] if expr.is_Symbol else int(expr)
    if (function := _FUNCTIONS.get(type(expr).__name__)) is None:
        return evaluated(expr, {s: operator.index(lengths[s]) for s in expr.free_symbols})
    return functools.reduce(function, (_value(x, lengths) for x in expr.args))
