"""Rebuild the nodes of a loop for one block: some rows, and a range of columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.dimensions import followed
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import operands_of, spread
from axgraph.plan.attention.scores import BlockLoop, Piece, operands


class Span(NamedTuple):
    start: int
    length: int


Fetch = Callable[[Node, int | None, int | None], Node]
"""Gives a block of a value from outside, given the dimensions that are its rows and its columns."""


class Recipe:
    """`pieces` lists what a loop computes itself, each with its operands' pieces, or None."""

    def __init__(self, loop: BlockLoop, levels: Mapping[Node, int]) -> None:
        self.scores, self._level, self._levels = loop.scores, loop.level, levels
        self.reductions = [self.scores.piece(x) for x in loop.reductions]
        order = _in_order(self.reductions, self._makers)
        self.pieces: dict[Piece, list[Piece | None]] = {x: self._makers(x) for x in order}
        self._uses = Counter(x for makers in self.pieces.values() for x in makers)

    def _makers(self, piece: Piece) -> list[Piece | None]:
        return [self._maker(piece, x) for x in operands(piece.node)]

    def _maker(self, user: Piece, x: Node) -> Piece | None:
        scores, (base, index) = self.scores, build.unview(x)
        if base in scores.members or (base in scores.reductions and self._is_late(base)):
            return scores.piece(base)
        row, column = (followed(index, x.shape, base.shape, dim) for dim in user[1:])
        if self._is_late(base):
            return Piece(base, row, None)
        # A mask, for one, is made anew for each block.
        matrix = scores.shape[scores.row] * scores.shape[scores.column]
        if not isinstance(user.node, nodes.Map) or typical(base.size) < typical(matrix):
            return None
        if row is None or (column is None and user.column in build.varying_dims(x)):
            return None
        return Piece(base, row, column) if isinstance(base, nodes.Map) else None

    def _is_late(self, node: Node) -> bool:
        return self._levels[node] > self._level

    @property
    def reads_a_matrix(self) -> bool:
        """Whether a value from outside varies along both the rows and the columns."""
        return any(
            maker is None and {piece.row, piece.column} <= set(build.varying_dims(x))
            for piece, makers in self.pieces.items()
            for x, maker in zip(operands(piece.node), makers, strict=True)
        )

    def block(self, rows: int, columns: int | None, fetch: Fetch, wanted: Any = None) -> list[Node]:
        """The reductions, or other `wanted` pieces, for so many rows and columns; None for all."""
        made: dict[Piece, Node] = {}
        wanted = wanted or self.reductions
        for piece in _in_order(wanted, self.pieces.__getitem__):
            args = []
            for x, maker in zip(operands(piece.node), self.pieces[piece], strict=True):
                shape = _cut(x.shape, piece, rows, columns)
                if maker is None:
                    args.append(_fetched(x, piece, shape, fetch))
                else:
                    args.append(build.view(made[maker], shape, build.unview(x)[1], x.origin))
            made[piece] = self._rebuilt(piece, args)
        return [made[piece] for piece in wanted]

    def _rebuilt(self, piece: Piece, args: Sequence[Node]) -> Node:
        node = piece.node
        if isinstance(node, nodes.Reduce):
            return build.reduce(node.function, args[0], node.dims, node.origin)
        if isinstance(node, nodes.Contract):
            is_last_use = [x is not None and self._uses[x] == 1 for x in self.pieces[piece]]
            return _product(node, args, is_last_use)
        if isinstance(node, nodes.Gather):
            return replace(node, args=(build.unview(args[0])[0], args[1]), shape=args[1].shape)
        return replace(node, args=tuple(args), shape=args[0].shape)


def _in_order(pieces: Any, makers: Any) -> list[Any]:
    return ordered(pieces, lambda piece: filter(None, makers(piece)))


def _product(like: nodes.Contract, args: Sequence[Node], is_last_use: Sequence[bool]) -> Node:
    """A factor that is the same for all terms, as a softmax's total is, scales the small result."""
    kept, is_plain = range(len(like.shape)), not like.masked and like.factors is None
    for k, x in enumerate(args):
        factors = operands_of(x, "multiply") if is_last_use[k] and is_plain else None
        for wide, scale in (factors, factors[::-1]) if factors else ():
            is_uniform = set(build.varying_dims(scale)).issubset(kept)
            if is_uniform and build.varying_dims(wide) == build.varying_dims(x):
                total = build.contract(wide, args[1 - k], like.dims, like.origin)
                return build.apply("multiply", total, build.transpose(scale, kept))
    return build.contract_like(like, args[0], args[1], like.dims)


def _cut(shape: Shape, piece: Piece, rows: int, columns: int | None) -> Shape:
    lengths = {piece.row: rows} | ({} if columns is None else {piece.column: columns})
    return tuple(lengths.get(k, n) for k, n in enumerate(shape))


def _fetched(x: Node, user: Piece, shape: Shape, fetch: Fetch) -> Node:
    """What is broadcast stays so within the loop."""
    if (number := build.uniform_value(x)) is not None:
        return build.full(number, shape, x.dtype, x.origin)
    dims = build.varying_dims(x)
    row, column = (dims.index(dim) if dim in dims else None for dim in user[1:])
    return spread(fetch(build.transpose(x, dims), row, column), dims, shape)


def fetch_at(rows: Span, columns: Span | None) -> Fetch:
    def fetch(x: Node, row: int | None, column: int | None) -> Node:
        x = x if row is None else build.narrow(x, row, *rows)
        return x if column is None or columns is None else build.narrow(x, column, *columns)

    return fetch
