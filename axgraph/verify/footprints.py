"""The exact set of elements that a strided access reaches, at given lengths."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Footprint(NamedTuple):
    """The elements `low + Σ stride · k`, for each `k` from 0 to `last` of the (stride, last)."""

    low: int
    high: int
    walks: tuple[tuple[int, int], ...]

    @staticmethod
    def of(start: int, dims: Iterable[tuple[int, int]]) -> Footprint:
        """`dims` are (length, stride) pairs. An empty footprint has `high` below `low`."""
        low = high = start
        walks = []
        for length, stride in dims:
            if length < 1:
                return Footprint(0, -1, ())
            reach = stride * (length - 1)
            low, high = low + min(reach, 0), high + max(reach, 0)
            walks += [(abs(stride), length - 1)] if reach else []
        return Footprint(low, high, tuple(walks))

    def meets(self, other: Footprint) -> bool:
        """Whether walking up from our lowest element, and down from its highest, can coincide."""
        if max(self.low, other.low) > min(self.high, other.high):
            return False
        lasts = Counter[int]()
        for stride, last in (*self.walks, *other.walks):
            lasts[stride] += last
        return _is_a_sum(other.high - self.low, sorted(lasts.items(), reverse=True))


def _is_a_sum(total: int, walks: list[tuple[int, int]]) -> bool:
    """Branch and bound, largest stride first. With nested strides, each has few candidates."""
    if not walks:
        return total == 0
    if total % math.gcd(*(stride for stride, _ in walks)):
        return False
    (stride, last), *rest = walks
    reach = sum(step * count for step, count in rest)
    fewest, most = max(-((reach - total) // stride), 0), min(total // stride, last)
    return any(_is_a_sum(total - stride * k, rest) for k in range(fewest, most + 1))
