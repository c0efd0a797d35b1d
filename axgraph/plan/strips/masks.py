"""Find the columns that a mask hides from a whole range of rows, so that they can be left out.

Only masks that follow from positions and constants count. What they hide is taken to be finite: a
NaN in a block that is left out does not reach the rows that it is hidden from.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import reduce

import numpy as np

from axgraph.ir import build, functions, nodes
from axgraph.ir.instances import holds_symbols
from axgraph.ir.interpreter import Evaluator
from axgraph.ir.nodes import Node
from axgraph.ir.program import ordered
from axgraph.ir.symbolic import larger, smaller
from axgraph.plan.strips.blocks import Recipe, Span, fetch_at
from axgraph.plan.strips.diagonals import Diagonals
from axgraph.plan.strips.regions import Piece, Region

_ELEMENTS_AT_ONCE = 1 << 22
_UNKNOWN = np.array(np.nan)


Known = Callable[[Piece, Node, Piece | None], np.ndarray | None]
"""Given a user, its operand and that one's maker: the operand's value, if it knows better."""


def reach(region: Region, recipe: Recipe, side: int) -> int | None:
    """The furthest that a needed column lies from its row, to the left (−1) or the right (1).

    This holds for fed lengths too. It is negative to the left of the row, and None without a limit.
    """
    diagonals = Diagonals(side)

    def known(user: Piece, x: Node, maker: Piece | None) -> np.ndarray | None:
        value = build.uniform_value(x)
        if value is None and (maker is None or np.isnan(value := diagonals.compared(maker))):
            return None
        return np.array(value, np.float64)

    if _is_needed(region, recipe, known) or not diagonals.offsets:
        return None
    return reduce(larger if side > 0 else smaller, diagonals.offsets)


def _is_needed(region: Region, recipe: Recipe, known: Known) -> np.ndarray:
    values: dict[Piece | None, np.ndarray] = {None: _UNKNOWN}
    needed = np.array(False)
    for piece, makers in recipe.pieces.items():
        node, values[piece] = piece.node, _UNKNOWN
        if isinstance(node, nodes.Gather):
            return np.array(True)
        if node in region.exits:
            function = node.function if isinstance(node, nodes.Reduce) else "add"
            nothing = functions.identity_of(function, node.dtype)
            is_idle = reduce(np.logical_or, (values[maker] == nothing for maker in makers))
            is_kept = piece.column not in node.dims  # type: ignore[attr-defined]
            needed = needed | ~is_idle | (is_kept and piece.row not in node.dims)  # type: ignore[attr-defined]
        elif isinstance(node, nodes.Map) and piece.column is not None:
            args = [
                values[maker] if (value := known(piece, x, maker)) is None else value
                for x, maker in zip(node.args, makers, strict=True)
            ]
            values[piece] = _applied(node, args)
    return needed


class Masks:
    """Works with one number for each column: what all rows hold there, or else NaN."""

    def __init__(self) -> None:
        self._columns: dict[Hashable, np.ndarray] = {}
        self._known: dict[Node, bool] = {}

    def needed(self, region: Region, recipe: Recipe, rows: Span) -> np.ndarray:
        """For each column, whether any exit gets something from it in these rows."""

        def known(user: Piece, x: Node, maker: Piece | None) -> np.ndarray | None:
            if not self._is_known(x):
                return None
            # The parts of a known mask are not evaluated one by one.
            is_part = self._is_known(user.node)
            return _UNKNOWN if is_part else self._mask(recipe, user, x, maker, rows)

        return np.broadcast_to(_is_needed(region, recipe, known), region.shape[region.column])

    def _is_known(self, x: Node) -> bool:
        for node in ordered([x], lambda node: () if node in self._known else _parts(node)):
            if node not in self._known:
                self._known[node] = (
                    isinstance(node, nodes.Map | nodes.View | nodes.Constant | nodes.Iota)
                    and all(self._known[arg] for arg in node.args)
                    and not holds_symbols([node.shape, getattr(node, "index", ())])
                )
        return self._known[x]

    def _mask(
        self, recipe: Recipe, user: Piece, x: Node, maker: Piece | None, rows: Span
    ) -> np.ndarray:
        if (number := build.uniform_value(x)) is not None:
            return np.array(number, np.float64)
        dims, (base, index) = build.varying_dims(x), build.unview(x)
        key = base, index, x.shape, user[1:], rows
        if user.column not in dims or user.row is None:
            return _UNKNOWN
        if key not in self._columns:
            count, ends = max(_ELEMENTS_AT_ONCE * x.shape[user.row] // base.size, 1), []
            for start in range(rows.start, sum(rows), count):
                part = Span(start, min(count, sum(rows) - start))
                if maker is None:
                    block = build.narrow(x, user.row, *part)
                else:
                    (made,) = recipe.block(part.length, None, fetch_at(part), [maker])
                    shape = [part.length if k == user.row else n for k, n in enumerate(x.shape)]
                    block = build.view(made, shape, index)
                (value,) = Evaluator([build.transpose(block, dims)])({})
                others = tuple(k for k, dim in enumerate(dims) if dim != user.column)
                ends += [value.min(others), value.max(others)]
            low, high = np.min(ends, 0), np.max(ends, 0)
            self._columns[key] = np.where(low == high, low.astype(np.float64), np.nan)
        return self._columns[key]


def _parts(node: Node) -> tuple[Node, ...]:
    return node.args if isinstance(node, nodes.Map | nodes.View) else ()


def _applied(node: nodes.Map, args: list[np.ndarray]) -> np.ndarray:
    function, x, y = node.function, args[0], args[-1]
    if function == "where":
        return np.where(np.isnan(x), np.where(args[1] == y, y, np.nan), np.where(x, args[1], y))
    if function in ("and", "or") and node.dtype == bool:
        decisive = int(function == "or")
        return np.where((x == decisive) | (y == decisive), decisive, np.where(x == y, x, np.nan))
    if function == "xor" and node.dtype == bool:
        return np.abs(x - y)
    if function in ("multiply", "masked_multiply"):
        return np.where(
            (x == 0) | (y == 0),
            0,
            np.where(np.isinf(x) | np.isinf(y), _safely(np.multiply, x, y), np.nan),
        )
    if function == "divide":
        return np.where(x == 0, 0, np.where(np.isinf(x), _safely(np.divide, x, y), np.nan))
    if function in ("add", "subtract"):
        y = -y if function == "subtract" else y
        return np.where(
            (x == -np.inf) | (y == -np.inf), -np.inf, np.where((x == 0) & (y == 0), 0, np.nan)
        )
    if function == "exp":
        return np.where(x == -np.inf, 0, np.nan)
    if function == "negative":
        return -x if node.dtype.kind == "f" else _UNKNOWN
    if function == "cast" and node.dtype.kind == "f":
        return np.where((x == 0) | np.isinf(x), x, np.nan)
    return _UNKNOWN


def _safely(function: np.ufunc, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return function(x, y)
