"""What tracing has assumed of open lengths, as checks that each call of a wrapped module makes.

A module may branch on a length. `torch.compile` would then trace again for the other branch, but a
graph is built once. So a length for which it does not hold is refused.

Most assumptions only say that some size is not 0 or 1, and make no difference to any result. Each
of those is tried at lengths that break it, and is dropped if the graph and the module agree there.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
from torch import fx

from axgraph import Axis, Op
from axgraph.errors import AxisError, report
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.partition import example_of
from axgraph.frontends.torch.probing import Probe
from axgraph.frontends.torch.symbols import evaluated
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
_USUAL, _LONGEST_PROBED = (4, 32), 64
_Lengths = dict[Axis, int]


class TooShort(ValueError):
    """Strides have brought an open length down to 1, so the graph holds for short inputs alone."""


def require_room(supplied: Mapping[fx.Node, Op]) -> None:
    sizes = [n for node in supplied for n in example_of(node).shape if not isinstance(n, int)]
    for guard in internals.guards_of(sizes[0].node.shape_env) if sizes else ():
        kinds = {type(x).__name__ for x in sympy.preorder_traversal(guard)}
        is_strided = "FloorDiv" in kinds and not kinds & {"Mod", "PythonMod"}
        if isinstance(guard, sympy.Equality) and guard.rhs in (0, 1) and is_strided:
            raise TooShort("wrap: the module shrinks an open length too far to be traced")


def ties(supplied: Mapping[fx.Node, Op], probe: Probe, traced_at: int) -> list[Tie]:
    """The checks for a graph that was traced with the length `traced_at` for each open axis."""
    axes: dict[sympy.Symbol, Axis] = {}
    for node, op in supplied.items():
        for size, axis in zip(example_of(node).shape, op.axes, strict=True):
            if axis.length is not None:
                continue
            if isinstance(size, int) or not size.node.expr.free_symbols:
                problem = f"wrap: the module's code needs to know the length of axis {axis.label!r}"
                raise AxisError(report(problem, remedy="Set that length."))
            axes[internals.symbol_of(size)], shape_env = axis, size.node.shape_env
    if not axes:
        return []
    guards = [x for x in internals.guards_of(shape_env) if set() < x.free_symbols <= axes.keys()]
    firm = [x for x in guards if not _is_about_one(x)]
    doubtful = [*_unspoken(axes), *filter(_is_about_one, guards)]
    found = []
    for condition in (*firm, *_needed(doubtful, firm, axes, probe, traced_at)):
        used = sorted(condition.free_symbols, key=str)
        # PyTorch's symbols are positive, so that a copy of `s != 0` would simplify to True.
        own = {s: sympy.Symbol(str(s), integer=True, nonnegative=True) for s in used}
        names = {own[s]: axes[s].label for s in used}
        check = functools.partial(_checked, condition.xreplace(own), names)
        length = Length.derive(check, *(axes[s].extent for s in used))
        found.append(Tie(Axis().with_extent(length), Axis(1)))
    return found


def _groups(items: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Each alone, each pair, and all together."""
    sizes = sorted({1, 2, len(items)})
    return [group for size in sizes for group in itertools.combinations(items, size)]


def _unspoken(axes: Mapping[sympy.Symbol, Axis]) -> list[sympy.Basic]:
    """Tracing takes every length to be 2 or more, and does not note where that has mattered."""
    symbols = list({axis: symbol for symbol, axis in axes.items()}.values())
    return [
        *(sympy.Ne(symbol, 0, evaluate=False) for symbol in symbols),
        *(sympy.Ne(sympy.Mul(*group), 1, evaluate=False) for group in _groups(symbols)),
    ]


def _needed(
    doubtful: Sequence[sympy.Basic],
    firm: Sequence[sympy.Basic],
    axes: Mapping[sympy.Symbol, Axis],
    probe: Probe,
    traced_at: int,
) -> list[sympy.Basic]:
    """The `doubtful` conditions, but for those that the graph is seen to be right without."""
    distinct = list(dict.fromkeys(axes.values()))

    def by_symbol(point: _Lengths) -> dict[sympy.Symbol, int]:
        return {symbol: point[axis] for symbol, axis in axes.items()}

    def holds(condition: sympy.Basic, point: _Lengths) -> bool:
        try:
            return bool(_value(condition, by_symbol(point)))
        except ZeroDivisionError:
            return False

    @functools.cache
    def agrees(*lengths: int) -> bool | None:
        point = dict(zip(distinct, lengths, strict=True))
        return probe.agrees(point, by_symbol(point))

    def is_idle(condition: sympy.Basic) -> bool:
        for usual in (*_USUAL, traced_at):  # a module may fail at one, whatever the condition
            breaking = (p for p in _points(distinct, usual) if not holds(condition, p))
            point = next((p for p in breaking if all(holds(x, p) for x in firm)), None)
            if point is not None and (verdict := agrees(*point.values())) is not None:
                return verdict
        return False

    return [condition for condition in doubtful if not is_idle(condition)]


def _points(axes: Sequence[Axis], usual: int) -> Iterator[_Lengths]:
    """Lengths that depart from the usual in few axes first. Empty tensors show least: last."""
    for lengths in (range(_LONGEST_PROBED, 0, -1), [0]):
        for group, n in itertools.product(_groups(axes), lengths):
            yield dict.fromkeys(axes, usual) | dict.fromkeys(group, n)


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
