"""The product of a layer's weight matrix with its input, which an adapter may add to."""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

import axgraph as ng


class LowRank(NamedTuple):
    """`scale · B·A`. `A` has a rank axis and the inputs, and `B` the outputs and that axis.

    The weight's reads to which it has been added are noted in `reads`.
    """

    A: ng.Op
    B: ng.Op
    scale: float
    reads: list[ng.Op]


ADAPTERS: ContextVar[tuple[dict[ng.Op, LowRank], ...]] = ContextVar("axgraph_adapters", default=())
"""For each adapter whose call is under way, what it adds to some weights."""


def project(weight: ng.Op, x: ng.Op, outputs: ng.Axes) -> ng.Op:
    """`weight · x`, where `weight` has the shadows of `outputs` and then axes of `x`.

    The result has `outputs`, and then the other axes of `x`.
    """
    inputs = weight.axes[len(outputs) :]
    read = ng.value_of(weight)
    kept, product = x.axes - inputs, ng.dot(read, x, over=inputs)
    for A, B, scale, reads in (adapter[weight] for adapter in ADAPTERS.get() if weight in adapter):
        reads.append(read)
        rank = A.axes[0]
        product = product + ng.dot(B, ng.dot(A, x, over=inputs) * scale, over=rank)
    product = ng.axes_with_order(product, weight.axes[: len(outputs)] + kept)
    return ng.cast_axes(product, outputs + kept)
