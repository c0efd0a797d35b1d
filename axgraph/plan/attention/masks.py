"""Find the columns that a mask hides from a whole range of rows, so that they can be skipped.

The nodes of a loop are evaluated abstractly, with one number for each column: what all the rows
hold there, or NaN for "unknown". A column is needed if some reduction gets a term from it:

    column is        visible    hidden by −inf    hidden by −10⁹
    s + mask         unknown    −inf              at most −¾ · 10⁹, if s is not huge
    exp(· - peak)    unknown    0                 0, if the peak is not hugely negative
    contract(·, v)   needed     idle              idle

Only masks that follow from positions and constants count. The conditions in the last column are
left to `guards`. What −inf hides is taken to be finite: a NaN in a block that is skipped does not
reach the rows that it is hidden from.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import reduce

import numpy as np

from axgraph.ir import build, functions, nodes
from axgraph.ir.instances import holds_symbols
from axgraph.ir.interpreter import Evaluator
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.symbolic import larger, smaller
from axgraph.plan.attention.blocks import Recipe, Span, fetch_at
from axgraph.plan.attention.diagonals import Diagonals
from axgraph.plan.attention.guards import Assumptions, upper_bound
from axgraph.plan.attention.scores import Piece

_ELEMENTS_AT_ONCE = 1 << 22  # of a known mask, as it is evaluated
_UNKNOWN = np.array(np.nan)
_HUGE = 1e6  # below minus this, a number stands for "at most that". Scores seldom come near it
_SHARE = 0.25  # of such a number, that what is added to it may take back

Known = Callable[[Piece, Node, Piece | None], np.ndarray | None]
"""Given a user, its operand and that one's maker: the operand's value, if it knows better."""


def _is_huge(x: np.ndarray) -> np.ndarray:
    return np.isfinite(x) & (x < -_HUGE)


class Masks:
    """The hidden columns of one loop. `assumptions` gains what that rests on, unless it is None.

    `tables` is shared among the loops of a program, which often have one mask.
    """

    def __init__(self, recipe: Recipe, assumptions: Assumptions | None, tables: Tables) -> None:
        self._recipe, self._scores, self._tables = recipe, recipe.scores, tables
        self.assumptions = assumptions
        self.wanted_a_guard = False

    def reach(self, side: int) -> int | None:
        """The furthest that a needed column lies from its row, to the left (−1) or the right (1).

        This holds at any lengths. It is negative to the left of the row, and None without a limit.
        """
        diagonals = Diagonals(side)

        def known(user: Piece, x: Node, maker: Piece | None) -> np.ndarray | None:
            value = build.uniform_value(x)
            if value is None and (maker is None or np.isnan(value := diagonals.compared(maker))):
                return None
            return np.array(value, np.float64)

        if self._is_needed(known) or not diagonals.offsets:
            return None
        return reduce(larger if side > 0 else smaller, diagonals.offsets)

    def needed(self, rows: Span) -> np.ndarray:
        """For each column, whether these rows need it. The lengths must be numbers."""
        tables = self._tables

        def known(user: Piece, x: Node, maker: Piece | None) -> np.ndarray | None:
            if not tables.is_known(x):
                return None
            # The parts of a known mask are not evaluated one by one.
            is_part = tables.is_known(user.node)
            return _UNKNOWN if is_part else tables.columns(self._recipe, user, x, maker, rows)

        return np.broadcast_to(self._is_needed(known), self._scores.shape[self._scores.column])

    def _is_needed(self, known: Known) -> np.ndarray:
        values: dict[Piece | None, np.ndarray] = {None: _UNKNOWN}
        needed = np.array(False)
        for piece, makers in self._recipe.pieces.items():
            node, values[piece] = piece.node, _UNKNOWN
            if isinstance(node, nodes.Gather):
                return np.array(True)
            if isinstance(node, nodes.Reduce | nodes.Contract) and node in self._scores.reductions:
                is_idle = reduce(np.logical_or, (self._is_idle(node, values[x]) for x in makers))
                keeps_both = piece.column not in node.dims and piece.row not in node.dims
                needed = needed | ~is_idle | keeps_both
            elif isinstance(node, nodes.Map) and piece.column is not None:
                args = [
                    values[maker] if (value := known(piece, x, maker)) is None else value
                    for x, maker in zip(node.args, makers, strict=True)
                ]
                with np.errstate(all="ignore"):
                    values[piece] = self._applied(node, args)
        return needed

    def _is_idle(self, reduction: nodes.Reduce | nodes.Contract, terms: np.ndarray) -> np.ndarray:
        function = reduction.function if isinstance(reduction, nodes.Reduce) else "add"
        is_idle = terms == functions.identity_of(function, reduction.dtype)
        if function == "maximum":
            is_idle = is_idle | self._assuming(reduction, -1, terms, _is_huge(terms))
        return is_idle

    def _assuming(self, x: Node, sign: int, huge: np.ndarray, where: np.ndarray) -> np.ndarray:
        """`where`, if a guard can check that `sign · x` is small beside `huge` there."""
        if not where.any():
            return where
        if self.assumptions is None or upper_bound(x, sign, self._scores.members) is None:
            self.wanted_a_guard = True
            return np.array(False)
        key = build.unview(x)[0], sign
        limit = -_SHARE * float(np.broadcast_to(huge, where.shape)[where].max())
        self.assumptions[key] = min(limit, self.assumptions.get(key, limit))
        return where

    def _applied(self, node: nodes.Map, args: list[np.ndarray]) -> np.ndarray:
        function, x, y = node.function, args[0], args[-1]
        if function == "where":
            either = np.where(args[1] == y, y, np.nan)
            return np.where(np.isnan(x), either, np.where(x, args[1], y))
        if node.dtype == bool and function in ("and", "or"):
            decisive = int(function == "or")
            is_decided = (x == decisive) | (y == decisive)
            return np.where(is_decided, decisive, np.where(x == y, x, np.nan))
        # Small whole numbers, such as a mask and its complement, are the same in every dtype.
        are_plain = reduce(np.logical_and, (np.isin(z, (0, 1)) for z in args))
        if function in ("cast", "equal", "not_equal", "xor") and (
            function != "xor" or node.dtype == bool
        ):
            plain = x if function == "cast" else (x == y) == (function == "equal")
            is_kept = function == "cast" and node.dtype.kind == "f" and node.dtype.itemsize >= 4
            return np.where(are_plain, plain, np.where(is_kept & (x < -_HUGE), x, np.nan))
        if function in ("multiply", "masked_multiply", "divide"):
            value = x / y if function == "divide" else x * y
            is_zero = (x == 0) | ((y == 0) & (function != "divide"))
            is_kept = (value < -_HUGE) & (node.dtype.kind == "f")
            return np.where(is_zero, 0, np.where(is_kept | are_plain, value, np.nan))
        if function in ("add", "subtract"):
            return self._sum(node, x, y, are_plain)
        if function == "exp":
            return np.where(x < -_HUGE, 0, np.nan)
        if function == "negative" and node.dtype.kind == "f":
            return np.where(_is_huge(x), np.nan, -x)
        return _UNKNOWN

    def _sum(
        self, node: nodes.Map, x: np.ndarray, y: np.ndarray, are_plain: np.ndarray
    ) -> np.ndarray:
        sign = 1 if node.function == "add" else -1
        y = y if sign > 0 else np.where(_is_huge(y), np.nan, -y)
        total = x + y
        if node.dtype.kind != "f":
            return np.where(are_plain & (total >= 0), total, np.nan)
        total = np.where(are_plain | (total < -_HUGE), total, np.nan)
        for huge, other, operand, its_sign in ((x, y, node.args[1], sign), (y, x, node.args[0], 1)):
            bound = huge * (1 - _SHARE)
            is_bounded = self._assuming(operand, its_sign, huge, _is_huge(bound) & np.isnan(other))
            total = np.where(is_bounded, bound, total)
        return np.where((x == -np.inf) | (y == -np.inf), -np.inf, total)


class Tables:
    """Evaluates the masks that follow from constants and from positions of known lengths."""

    def __init__(self) -> None:
        self._columns: dict[Hashable, np.ndarray] = {}
        self._known: dict[Node, bool] = {}

    def is_known(self, x: Node) -> bool:
        for node in ordered([x], lambda node: () if node in self._known else _parts(node)):
            if node not in self._known:
                self._known[node] = (
                    isinstance(node, nodes.Map | nodes.View | nodes.Constant | nodes.Iota)
                    and all(self._known[arg] for arg in node.args)
                    and not holds_symbols([node.shape, getattr(node, "index", ())])
                )
        return self._known[x]

    def columns(
        self, recipe: Recipe, user: Piece, x: Node, maker: Piece | None, rows: Span
    ) -> np.ndarray:
        """For each column, what `x` holds in all of these rows, or else NaN."""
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
                    (made,) = recipe.block(part.length, None, fetch_at(part, None), [maker])
                    shape = [part.length if k == user.row else n for k, n in enumerate(x.shape)]
                    block = build.view(made, shape, index)
                (value,) = Evaluator([build.transpose(block, dims)])({})
                others = tuple(k for k, dim in enumerate(dims) if dim != user.column)
                ends += [value.min(others), value.max(others)]
            low, high = np.min(ends, 0), np.max(ends, 0)
            is_one = (low == high) | (high.astype(np.float64) < -_HUGE) & (x.dtype.kind == "f")
            self._columns[key] = np.where(is_one, high.astype(np.float64), np.nan)
        return self._columns[key]


def _parts(node: Node) -> tuple[Node, ...]:
    return node.args if isinstance(node, nodes.Map | nodes.View) else ()
