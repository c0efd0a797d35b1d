"""Low-rank adaptation: fine-tuning through a few new weights."""

from __future__ import annotations

import math
from typing import Any

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import Storage
from axgraph.graph.dtypes import working
from axgraph.graph.roles import is_shadow_axis
from axgraph.nn.attention import Attention
from axgraph.nn.attributes import holders_in
from axgraph.nn.imported import Imported
from axgraph.nn.initializers import UniformInit
from axgraph.nn.layer import Layer, count
from axgraph.nn.linear import Linear
from axgraph.nn.merging import added, behind, refuse_other_uses, remainder_for
from axgraph.nn.projection import ADAPTERS, LowRank
from axgraph.nn.subgraph import SubGraph


class LoRA:
    """`LoRA(rank, alpha)(layer)` is a layer that adds `alpha / rank · B·A` to each weight matrix.

    `layer` is a dense or attention layer or a wrapped module that has been called, a model from
    ONNX, or any layer that holds such ones. It is frozen, so that only `A` and `B` train. `alpha`
    is `rank` by default.
    """

    def __init__(self, rank: int, alpha: float | None = None, *, name: str | None = None) -> None:
        self.rank, self.name = count("rank", rank), name
        self.alpha = float(rank if alpha is None else alpha)

    def __call__(self, layer: Layer) -> Adapted:
        make = _AdaptedModel if isinstance(layer, Imported) and layer._has_own_inputs else Adapted
        return make(layer, self.rank, self.alpha / self.rank, self.name or "LoRA")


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
        self._reads: list[ng.Op] = []
        self._remainders: dict[ng.Op, ng.Op | None] = {}
        layer.freeze()
        axis = ng.make_axis(rank)
        for weight, outputs in weights.items():
            inputs, dtype = weight.axes - outputs, working(weight.dtype)
            bound, name = 1 / math.sqrt(max(math.prod(inputs.lengths), 1)), weight.given_name or "W"
            start = UniformInit(-bound, bound)
            self.A[weight] = ng.variable(axis + inputs, dtype, start, name=f"{name}/lora_A")
            self.B[weight] = ng.variable(outputs + axis, dtype, 0, name=f"{name}/lora_B")

    @SubGraph.scope_op_creation
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = {
            w: LowRank(
                ng.cast(self.A[w], w.dtype), ng.cast(self.B[w], w.dtype), self.scale, self._reads
            )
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
        factors = [*self.A.values(), *self.B.values()]
        if isinstance(self.layer, Imported):
            return self.layer.variables | self._keyed(factors)
        return self._keyed([*super().variables.values(), *factors])

    def merge(self) -> ng.Op:
        """An op that adds the products to the layer's weights and zeroes `B`. No result changes.

        So a weight that the model also uses without the adapter, as a tied embedding does, raises
        `ValueError` here. A 16-bit weight is rounded, and the next merge makes up for that. If
        rounding would lose over a quarter of a product's norm, the call raises and changes nothing.
        """
        self._refuse_tied_weights()
        writes = []
        for weight, A in self.A.items():
            if weight not in self._remainders:
                self._remainders[weight] = remainder_for(weight)
            change = ng.dot(self.B[weight], A, over=A.axes[0]) * self.scale
            writes += [*added(weight, change, self._remainders[weight]), ng.fill(self.B[weight], 0)]
        return ng.doall(writes)

    def _refuse_tied_weights(self) -> None:
        """Look at the layer's own results, and at the computed ones that the adapter affects."""
        scopes = {part.scope for part in _projecting(self.layer)}

        def is_the_layers(read: ng.Op) -> bool:
            return read.scope in scopes

        if self.initialized:
            results = [op for call in self._calls_in_force() for op in call.results]
            refuse_other_uses(results, self.A, set(self._reads).__contains__)
        else:
            refuse_other_uses(getattr(self.layer, "outputs", {}).values(), self.A, is_the_layers)
        factors = set(self.B.values())
        holders = {x for op in factors if isinstance(op, Storage) for x in op.living_holders()}
        for transformer in holders:
            for graph in (
                *transformer._graphs,
                *(x._definition for x in transformer._computations),
            ):
                affected = set(factors)
                for op in behind(graph.args):
                    if not affected.isdisjoint(op.args):
                        affected.add(op)
                # A loss may compare the layer with the adapted one, and that is meant to change.
                refuse_other_uses(affected.intersection(graph.args), self.A, is_the_layers)


class _AdaptedModel(Adapted):
    """Of a model that comes with its inputs. It has the same, and `outputs` of its own for them."""

    def __init__(self, layer: Layer, rank: int, scale: float, name: str) -> None:
        super().__init__(layer, rank, scale, name)
        self(*layer.inputs.values())

    @property
    def inputs(self) -> dict[str, ng.Op]:
        return self.layer.inputs

    @property
    def outputs(self) -> dict[str, ng.Op]:
        return dict(zip(self.layer.outputs, self._calls[0].results, strict=True))


def _projecting(layer: Any) -> list[Linear | Attention | Imported]:
    kinds = Linear, Attention, Imported
    return [x for x in holders_in(layer) if isinstance(x, kinds) and x.initialized]


def _matrices(layer: Any) -> dict[ng.Op, ng.Axes]:
    """The weights to adapt, each with its axes for the outputs."""
    found: dict[ng.Op, ng.Axes] = {}
    for part in _projecting(layer):
        if isinstance(part, Imported):
            found |= {weight: weight.axes - inputs for weight, inputs in part._matrices().items()}
            continue
        for weight in part.W.values() if isinstance(part, Attention) else [part.W]:
            found[weight] = ng.Axes([own for own in weight.axes if is_shadow_axis(own)])
    if not found or any(getattr(weight, "member", None) is not None for weight in found):
        remedy = "Give a dense, attention or imported layer that has been called, and no ensemble."
        raise ValueError(report(f"LoRA: {layer!r} has no weight matrix to adapt", remedy=remedy))
    return found
