"""Attention to a cache, a block of positions at a time, so that it costs what the cache holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import axgraph as ng
from axgraph.ops.elementwise import lowest
from axgraph.ops.loops import first_steps

_BLOCK = 256  # positions


class Sums(NamedTuple):
    """Over some positions: the highest score, and two sums weighted by exp(score − that)."""

    peak: ng.Op
    weight: ng.Op
    mixed: ng.Op

    @staticmethod
    def of(scores: ng.Op, values: ng.Op, axis: ng.Axis) -> Sums:
        peak = ng.stop_gradient(ng.maximum(ng.max(scores, axis), lowest(scores.dtype)))
        weights = ng.exp(scores - peak)
        return Sums(peak, ng.sum(weights, axis), ng.dot(weights, values, over=axis))

    def joined(self, other: Sums) -> Sums:
        peak = ng.stop_gradient(ng.maximum(self.peak, other.peak))
        ours, theirs = ng.exp(self.peak - peak), ng.exp(other.peak - peak)
        weight = self.weight * ours + other.weight * theirs
        return Sums(peak, weight, self.mixed * ours + other.mixed * theirs)

    def of_nothing(self) -> Sums:
        starts = zip((lowest(self.peak.dtype), 0, 0), self, strict=True)
        return Sums(*(ng.broadcast(ng.constant(n, dtype=x.dtype), x.axes) for n, x in starts))


def sum_earlier(
    own: Sums, sums: Callable[..., Sums], stored: Sequence[ng.Op], axis: ng.Axis, count: ng.Op
) -> Sums:
    """`own`, joined with `sums(an axis, *parts of stored)` over the first `count` along `axis`.

    Those parts may reach further, and `sums` must mask what lies beyond.
    """
    assert axis.length is not None
    done = 0
    if axis.length > _BLOCK:
        blocks, within = ng.make_axis(axis.length // _BLOCK), ng.make_axis(_BLOCK)
        done = axis.length // _BLOCK * _BLOCK
        split = [ng.split_axis(x[{axis: slice(done)}], axis, [blocks, within]) for x in stored]

        def step(so_far: Sequence[ng.Op], block: Sequence[ng.Op]) -> Sums:
            return Sums(*so_far).joined(sums(within, *block))

        needed = (count + (_BLOCK - 1)) // _BLOCK
        own = own.joined(Sums(*first_steps(step, own.of_nothing(), split, blocks, needed)))
    if done < axis.length:
        rest = [x[{axis: slice(done, None)}] for x in stored]
        last = rest[0].axes[rest[0].axes.index(axis)]
        own = own.joined(ng.cond(count > done, lambda: sums(last, *rest), own.of_nothing))
    return own
