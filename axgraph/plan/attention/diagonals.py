"""What a comparison of positions gives far from the diagonal, whatever the lengths are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import surely
from axgraph.plan.attention.scores import Piece

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_DEEPEST = 6  # functions between a position and the comparison


class _Line(NamedTuple):
    """`rows` times the row, plus `columns` times the column, plus `constant`."""

    rows: int
    columns: int
    constant: int

    def plus(self, other: _Line, sign: int = 1) -> _Line:
        return _Line(*(a + sign * b for a, b in zip(self, other, strict=True)))


_ZERO = _Line(0, 0, 0)


class Diagonals:
    """Evaluates comparisons to the left (`side` −1) or to the right (1) of all of `offsets`.

    An offset is the column less the row on a diagonal at which some comparison may change.
    """

    def __init__(self, side: int) -> None:
        self._side = side
        self.offsets: list[int] = []

    def compared(self, piece: Piece) -> float:
        """0 or 1; NaN if it is no such comparison."""
        node = piece.node
        if not isinstance(node, nodes.Map) or node.function not in _COMPARISONS:
            return np.nan
        x, y = (self._line(arg, piece, _DEEPEST) for arg in node.args)
        sign = x and y and self._sign(x.plus(y, -1))
        return float(getattr(np, node.function)(sign, 0)) if sign else np.nan

    def _sign(self, line: _Line) -> int | None:
        if (line.rows, line.columns) not in ((1, -1), (-1, 1)):
            return None
        self.offsets.append(line.constant * line.rows)
        return line.columns * self._side

    def _line(self, x: Node, piece: Piece, depth: int) -> _Line | None:
        """`x` as a line, if it is one and its arithmetic cannot wrap at any position."""
        line = self._unbounded_line(x, piece, depth) if x.dtype.kind == "i" and depth else None
        if line is None:
            return None
        lengths = (1 if k is None else x.shape[k] for k in piece[1:])
        reach = sum(abs(step) * (n - 1) for step, n in zip(line, lengths, strict=False))
        largest = int(np.iinfo(x.dtype).max)
        fits = all(surely(reach + sign * line.constant <= largest) for sign in (-1, 1))
        return line if fits else None

    def _unbounded_line(self, x: Node, piece: Piece, depth: int) -> _Line | None:
        base, index = build.unview(x)
        if (number := build.uniform_value(x)) is not None:
            return _Line(0, 0, int(number))
        if isinstance(base, nodes.Iota) and set(build.varying_dims(x)) <= set(piece[1:]):
            steps = index.strides((1,))
            rows, columns = (0 if k is None else steps[k] for k in piece[1:])
            return _Line(rows, columns, index.offsets[0])
        if not isinstance(base, nodes.Map):
            return None
        args = [self._line(build.view(arg, x.shape, index), piece, depth - 1) for arg in base.args]
        match base.function, *args:
            case "cast", _Line() as line:
                return line
            case "add", _Line() as first, _Line() as second:
                return first.plus(second)
            case "subtract", _Line() as first, _Line() as second:
                return first.plus(second, -1)
            case "absolute", _Line() as line if sign := self._sign(line):
                return _ZERO.plus(line, sign)
        return None
