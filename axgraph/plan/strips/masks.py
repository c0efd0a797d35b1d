"""Find the columns that a mask hides from a whole range of rows, so that they can be left out.

Only masks that follow from positions and constants count. What they hide is taken to be finite: a
NaN in a block that is left out does not reach the rows that it is hidden from.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from axgraph.ir import build, functions, nodes
from axgraph.ir.instances import holds_symbols
from axgraph.ir.interpreter import Evaluator
from axgraph.ir.nodes import Node
from axgraph.ir.program import ordered
from axgraph.plan.strips.blocks import Recipe, Span, fetch_at
from axgraph.plan.strips.regions import Piece, Region

_ELEMENTS_AT_ONCE = 1 << 22
_UNKNOWN = np.array(np.nan)


class Masks:
    """Works with one number for each column: what all rows hold there, or else NaN."""

    def __init__(self) -> None:
        self._columns: dict[Hashable, np.ndarray] = {}
        self._known: dict[Node, bool] = {}

    def needed(self, region: Region, recipe: Recipe, rows: Span) -> np.ndarray:
        """For each column, whether any exit gets something from it in these rows."""
        values: dict[Piece | None, np.ndarray] = {None: _UNKNOWN}
        needed = np.zeros(region.shape[region.column], bool)
        for piece, makers in recipe.pieces.items():
            node, values[piece] = piece.node, _UNKNOWN
            if isinstance(node, nodes.Gather):
                return ~np.zeros_like(needed)
            if node in region.exits:
                function = node.function if isinstance(node, nodes.Reduce) else "add"
                nothing = functions.identity_of(function, node.dtype)
                is_idle = np.zeros_like(needed)
                for maker in makers:
                    is_idle |= values[maker] == nothing
                is_kept = piece.column not in node.dims  # type: ignore[attr-defined]
                needed |= ~is_idle | (is_kept and piece.row not in node.dims)  # type: ignore[attr-defined]
            elif isinstance(node, nodes.Map) and node in region.wide:
                args = [
                    self._mask(recipe, piece, x, maker, rows)
                    if self._is_known(x)
                    else values[maker]
                    for x, maker in zip(node.args, makers, strict=True)
                ]
                values[piece] = _applied(node, args)
        return needed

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
