"""Divide a loop's blocks into stages, each of which takes only the columns that its rows need.

causal: a few stages, each wider         a window: one stage whose columns slide
██··········                             ███·········
██··········                             ·███········
██████······                             ··███·······
██████······                             ···███······
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axgraph.ir.symbolic import (
    Symbolic,
    are_numbers,
    as_unknown,
    larger,
    smaller,
    surely,
    typical,
)
from axgraph.plan.attention.blocks import Recipe, Span
from axgraph.plan.attention.masks import Masks
from axgraph.plan.dims import ceil_div, round_up

_MOST_STAGES = 8  # with so many, a causal mask wastes a ninth of the work
_STAGES_OF_FED_LENGTHS = 4
_STAGE_COST = 0.02  # each has kernels of its own to compile, and its own copies of the factors
_COLUMNS_APART = 16  # so that a block's rows hold whole vectors
_LARGEST_EVALUATED = 1 << 24  # positions of a mask, if its diagonals have told much already


class Stage(NamedTuple):
    """So many `blocks` from row `start` on, each of so many `rows`, which take these `columns`.

    None stands for all columns. If they slide, each block's lie `rows` beyond the last one's.
    """

    start: int
    blocks: int
    rows: int
    columns: Span | None
    slides: bool = False


def choose_stages(recipe: Recipe, masks: Masks) -> list[Stage]:
    """The last block may be shorter, but no dimension of a plan has length 1."""
    scores = recipe.scores
    length, width = scores.shape[scores.row], scores.shape[scores.column]
    band = _Band(length, width, scores.block_rows, masks.reach(-1), masks.reach(1))
    if not are_numbers((length, width)):
        options = [list(band.stages_of_fed_lengths())]
    elif band.is_bounded and length * width > _LARGEST_EVALUATED and band.is_numeric:
        options = band.stages(band.needed)
    else:
        options = band.stages(masks.needed)
    if band.left is not None and band.right is not None and band.is_numeric:
        if recipe.reads_a_matrix:
            reason = "a window's columns cannot slide, since a whole mask or bias is read with them"
            scores.decline("masking", reason)
        elif sliding := band.sliding_stages():
            options.append(sliding)

    def cost(stages: list[Stage]) -> float:
        area = sum(
            typical(x.blocks * x.rows * (x.columns or Span(0, width)).length) for x in stages
        )
        return area * (1 + _STAGE_COST * len(stages))

    return min(options, key=cost)


class _Band(NamedTuple):
    """Row `t` of `length` needs no columns of `width` but `t + left` to `t + right`."""

    length: int
    width: int
    rows: int
    left: int | None
    right: int | None

    @property
    def is_bounded(self) -> bool:
        return self.left is not None or self.right is not None

    @property
    def is_numeric(self) -> bool:
        return are_numbers((self.left, self.right))

    def needed(self, rows: Span) -> np.ndarray:
        columns = np.arange(self.width)
        first = -np.inf if self.left is None else rows.start + self.left
        return (columns >= first) & (
            columns < sum(rows) + (np.inf if self.right is None else self.right)
        )

    def stages(self, needed_by: Callable[[Span], np.ndarray]) -> list[list[Stage]]:
        """Ways with one to `_MOST_STAGES` stages, for lengths that are numbers."""
        length, rows = self.length, self.rows
        count = length // rows - (length % rows == 1)
        edges = sorted(
            {count * k // _MOST_STAGES * rows for k in range(_MOST_STAGES + 1)} | {length}
        )
        needed = [needed_by(Span(a, b - a)) for a, b in pairwise(edges)]
        whole = edges.index(count * rows)

        def stage(first: int, end: int) -> Stage:
            start, total = edges[first], edges[end] - edges[first]
            blocks = total // rows if first < whole else 1
            return Stage(start, blocks, total // blocks, _hull(np.any(needed[first:end], 0)))

        cuts = (
            sorted({whole * k // n for k in range(n + 1)} | {len(needed)}) for n in (1, 2, 4, 8)
        )
        return [[stage(a, b) for a, b in pairwise(cut)] for cut in cuts]

    def stages_of_fed_lengths(self) -> Iterator[Stage]:
        """To skip columns, the stages have fixed numbers of blocks, whose height varies."""
        length, stages = self.length, _STAGES_OF_FED_LENGTHS
        count = typical(length) // self.rows // stages
        rows = (length - 2) // max(stages * count, 1)
        if self.is_bounded and count and surely(rows >= 2):
            yield from (self._stage(k * count * rows, count, rows) for k in range(stages))
            yield self._stage(stages * count * rows, 1, length - stages * count * rows)
        elif surely((count := (length - 2) // self.rows) >= 2):
            yield Stage(0, count, self.rows, None)
            yield Stage(count * self.rows, 1, length - count * self.rows, None)
        else:
            yield Stage(0, 1, length, None)

    def sliding_stages(self) -> list[Stage] | None:
        """The blocks whose window lies within the columns slide; those at both ends do not."""
        assert self.left is not None and self.right is not None
        length, rows = self.length, self.rows
        left = self.left // _COLUMNS_APART * _COLUMNS_APART
        span = round_up(max(rows + self.right - left, 2), _COLUMNS_APART)
        overhang = left + span - rows + length - self.width  # of the last row's block
        if isinstance(overhang, Symbolic):
            return None
        before, after = (max(ceil_div(n, rows), 0) for n in (-left, overhang - 2))
        count = (length - 2) // rows - before - after
        if not surely(count >= 2):
            return None
        start, end = before * rows, (before + count) * rows
        return [
            *([self._stage(0, before, rows)] if before else []),
            Stage(start, count, rows, Span(start + left, span), slides=True),
            *([self._stage(end, after, rows)] if after else []),
            self._stage(end + after * rows, 1, length - end - after * rows),
        ]

    def _stage(self, start: int, blocks: int, rows: int) -> Stage:
        _, width, _, left, right = self
        first = 0 if left is None else smaller(larger(start + left, 0), width - 2)
        end = width if right is None else smaller(start + blocks * rows + right, width)
        if (first, end) == (0, width):
            return Stage(start, blocks, rows, None)
        # With one unknown for its width, each stage has the code of the others.
        return Stage(start, blocks, rows, Span(first, as_unknown(larger(end - first, 2))))


def _hull(needed: np.ndarray) -> Span | None:
    found = np.flatnonzero(needed).tolist() or [0]
    start = max(min(found[0], len(needed) - 2), 0) // _COLUMNS_APART * _COLUMNS_APART
    end = min(round_up(found[-1] + 1, _COLUMNS_APART), len(needed))
    return None if end - start == len(needed) else Span(start, end - start)
