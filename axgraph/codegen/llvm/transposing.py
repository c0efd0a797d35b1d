"""Turn columns into vectors with shuffles, which is several times faster than lane by lane."""

from __future__ import annotations

from axgraph.codegen.llvm.values import Pointer, Value

LINES = 4


def transpose(
    source: Pointer,
    columns: int,
    stride: int,
    target: Pointer,
    line_stride: int | Value,
    last: Value | None = None,
) -> None:
    """`target[line][column] = source[column · stride + line]` for `LINES` lines.

    It works by 4×4 transposes side by side. A last vector that the columns do not fill ends in 0.
    Any columns beyond the `last` repeat it.
    """
    lanes = source.f.machine.lanes(source.dtype)
    groups = range(0, lanes, LINES)

    def four_of(column: int) -> Value:
        if column >= columns:
            return source.f.constant(0, source.dtype, LINES)
        if last is not None:
            return (source + last.at_most(column) * stride).load(LINES)
        return (source + column * stride).load(LINES)

    def in_fours(picks: tuple[int, int, int, int], x: Value, y: Value) -> Value:
        return x.shuffle([g + k % 4 + k // 4 * lanes for g in groups for k in picks], y)

    for first in range(0, columns, lanes):
        a, b, c, d = (joined([four_of(first + g + i) for g in groups]) for i in range(LINES))
        for half, picks in enumerate([(0, 4, 1, 5), (2, 6, 3, 7)]):
            front, back = in_fours(picks, a, b), in_fours(picks, c, d)
            for k, pairs in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)]):
                (target + (2 * half + k) * line_stride + first).store(in_fours(pairs, front, back))


def joined(pieces: list[Value]) -> Value:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [x.shuffle(range(2 * x.lanes), y) for x, y in pairs]
    return pieces[0]
