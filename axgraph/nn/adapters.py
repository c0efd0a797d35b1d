"""Low-rank adaptation: fine-tuning through a few new weights."""

from __future__ import annotations

import math
from typing import Any

import axgraph as ng
from axgraph.errors import report
from axgraph.graph.dtypes import working
from axgraph.graph.roles import is_shadow_axis
from axgraph.nn.attention import Attention
from axgraph.nn.attributes import holders_in
from axgraph.nn.initializers import UniformInit
from axgraph.nn.layer import Layer, count
from axgraph.nn.linear import Linear
from axgraph.nn.projection import ADAPTERS, LowRank
from axgraph.nn.subgraph import SubGraph


class LoRA:
    """`LoRA(rank, alpha)(layer)` is a layer that adds `alpha / rank · B·A` to each weight matrix.

    `layer` is a dense or attention layer that has been called, or any layer that holds such ones.
    It is frozen, so that only `A` and `B` train. `alpha` is `rank` by default.
    """

    def __init__(self, rank: int, alpha: float | None = None, *, name: str | None = None) -> None:
        self.rank, self.name = count("rank", rank), name
        self.alpha = float(rank if alpha is None else alpha)

    def __call__(self, layer: Layer) -> Adapted:
        return Adapted(layer, self.rank, self.alpha / self.rank, self.name or "LoRA")


class Adapted(Layer):
    """What `LoRA` makes of `layer`. It is called as that is.

    Attributes:
        layer: The layer, which by itself still computes without the adapter.
        A, B: The factors, by the weight that they add to. `B` starts at zero.
    """

    def __init__(self, layer: Layer, rank: int, scale: float, name: str) -> None:
        super().__init__(name)
        self.layer, self.scale, weights = layer, scale, _matrices(layer)
        self.A: dict[ng.Op, ng.Op] = {}
        self.B: dict[ng.Op, ng.Op] = {}
        layer.freeze()
        axis = ng.make_axis(rank)
        for weight in weights:
            outputs = ng.Axes([own for own in weight.axes if is_shadow_axis(own)])
            inputs, dtype = weight.axes - outputs, working(weight.dtype)
            bound, name = 1 / math.sqrt(max(math.prod(inputs.lengths), 1)), weight.given_name or "W"
            start = UniformInit(-bound, bound)
            self.A[weight] = ng.variable(axis + inputs, dtype, start, name=f"{name}/lora_A")
            self.B[weight] = ng.variable(outputs + axis, dtype, 0, name=f"{name}/lora_B")

    @SubGraph.scope_op_creation
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = {
            w: LowRank(ng.cast(self.A[w], w.dtype), ng.cast(self.B[w], w.dtype), self.scale)
            for w in self.A
        }
        token = ADAPTERS.set((*ADAPTERS.get(), own))
        try:
            return self.layer(*args, **kwargs)
        finally:
            ADAPTERS.reset(token)

    @property
    def variables(self) -> dict[str, ng.Op]:
        """The factors, and once it has been called the layer's own."""
        return self._keyed([*super().variables.values(), *self.A.values(), *self.B.values()])

    def merge(self) -> ng.Op:
        """An op that adds the products to the layer's weights and zeroes `B`. No result changes."""
        writes = []
        for weight, A in self.A.items():
            change = ng.dot(self.B[weight], A, over=A.axes[0]) * self.scale
            writes += [ng.assign(weight, weight + change), ng.fill(self.B[weight], 0)]
        return ng.doall(writes)


def _matrices(layer: Any) -> list[ng.Op]:
    found: list[ng.Op] = []
    for part in holders_in(layer):
        if isinstance(part, Linear | Attention) and part.initialized:
            found += part.W.values() if isinstance(part, Attention) else [part.W]
    if not found or any(getattr(weight, "member", None) is not None for weight in found):
        remedy = "Give a dense or attention layer that has been called, and is no ensemble."
        raise ValueError(report(f"LoRA: {layer!r} has no weight matrix to adapt", remedy=remedy))
    return list(dict.fromkeys(found))
