"""A translated piece as a function of tensors, which PyTorch's autograd can differentiate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Op
from axgraph.autodiff.backward import backpropagate, zeros_like
from axgraph.frontends.positional.tensors import on, shape_of, transposed
from axgraph.frontends.torch.dtypes import TORCH_DTYPES
from axgraph.frontends.torch.internals import version_of
from axgraph.frontends.torch.layouts import Order, inverse
from axgraph.frontends.torch.native import Definition, Native, Operand, Record, Result


class Output(NamedTuple):
    """As `Result`. `sources` are the operands that its gradient reaches, as a set of bits."""

    value: Op
    order: Order
    sources: int


@dataclass(eq=False)
class Function:
    """Gives the `outputs` and makes the `writes`, which are new values for operands, by position.

    `cloned` are the operands that the user's code copies, and so may write to before the backward
    pass. The other attributes are as in `Definition`.
    """

    operands: Sequence[Operand]
    outputs: Sequence[Output]
    writes: Mapping[int, Output] = field(default_factory=dict)
    checks: Sequence[Op] = ()
    streams: Mapping[Any, int] = field(default_factory=dict)
    cloned: Set[int] = frozenset()

    def __post_init__(self) -> None:
        self._variants: dict[tuple[bool, ...], _Variant] = {}
        self._has_history = any(x.sources for x in (*self.outputs, *self.writes.values()))

    def __call__(self, tensors: Sequence[Tensor], seed: Tensor | None = None) -> Sequence[Tensor]:
        key = tuple([x.requires_grad for x in tensors]) if self._has_history else ()
        if key not in self._variants:
            self._variants[key] = _Variant(self, sum(1 << k for k, x in enumerate(key) if x))
        return self._variants[key](tensors, seed)


def gradients_of(seeds: Sequence[tuple[Op, Op]], operands: Sequence[Operand]) -> list[Op]:
    """For each operand, its gradient in the order of its memory."""
    found = backpropagate(seeds, {x.memory for x in operands})
    return [found[x.memory] if x.memory in found else zeros_like(x.memory) for x in operands]


class _Variant:
    """A function for the case that the operands in the set `wanted` require a gradient.

    A write that autograd must know of, or to a tensor whose shape may change, is left to PyTorch:
    the call gives the new value as a further output.

    An operand that the gradients depend on is copied first, if it is written or may be later.
    """

    def __init__(self, function: Function, wanted: int) -> None:
        operands, writes = function.operands, function.writes
        self._function, self._wanted = function, wanted
        self._copied = [
            k for k, x in writes.items() if x.sources & wanted or not operands[k].is_static
        ]
        outputs = [*function.outputs, *(writes[k] for k in self._copied)]
        self.reached = [x.sources & wanted for x in outputs]
        self.differentiable = [k for k, reached in enumerate(self.reached) if reached]
        self.targets = [k for k in range(len(operands)) if reduce(or_, self.reached, 0) >> k & 1]
        ends = [outputs[k] for k in self.differentiable]
        cotangents = [Operand.new(shape_of(x.value), x.value.dtype, x.order) for x in ends]
        seeds = [
            (x.value, on(c.value, x.value.axes)) for x, c in zip(ends, cotangents, strict=True)
        ]
        targets = [operands[k] for k in self.targets]
        gradients = [
            Result(transposed(gradient, inverse(x.order)), x.order)
            for gradient, x in zip(gradients_of(seeds, targets), targets, strict=True)
        ]
        in_place = {k: x.value for k, x in writes.items() if k not in self._copied}
        results = [Result(x.value, x.order) for x in outputs]
        self.native = Native(
            Definition(
                operands,
                results,
                in_place,
                function.checks,
                cotangents,
                gradients,
                function.streams,
            )
        )
        self._renewed = [
            *self._copied,
            *(k for k in function.cloned - writes.keys() if k in self.needed),
        ]
        self._remembered = [k for k in in_place if k in self.needed]

    @cached_property
    def needed(self) -> set[int]:
        """The operands that the gradients depend on. The cotangents count as further ones."""
        definition = self.native.definition
        operands = [*definition.operands, *definition.cotangents]
        used = set(ng.Op.ordered_ops([x.value for x in definition.gradients]))
        return {k for k, x in enumerate(operands) if x.memory in used}

    def __call__(self, tensors: Sequence[Tensor], seed: Tensor | None) -> Sequence[Tensor]:
        if not self.targets:
            results: Sequence[Tensor] = self.native(tensors, seed)[0]
        else:
            with torch.enable_grad():  # the graph may have turned it on itself
                given = list(tensors)
                for k in self._renewed:
                    given[k] = tensors[k].clone()
                before = (
                    given.copy()
                )  # the call writes to these in place, so it needs the originals
                for k in self._remembered:
                    before[k] = tensors[k].clone()
                results = _Compiled.apply(self, _Start(seed, before), *given)
        count = len(self._function.outputs)
        for k, value in zip(self._copied, results[count:], strict=True):
            with torch.set_grad_enabled(value.requires_grad):
                tensors[k].copy_(value)
        return results[:count]

    @cached_property
    def derivative(self) -> Function:
        """From the operands and the cotangents to the gradients, so that those have a history."""
        definition = self.native.definition
        operands = [*definition.operands, *definition.cotangents]
        sources = sum(1 << k for k in self.needed) | self._wanted
        outputs = [Output(*x, sources) for x in definition.gradients]
        return Function(operands, outputs, streams=self.native.streams)


class _Start(NamedTuple):
    """What it takes to make a call again: its seed, and its operands as they were before it."""

    seed: Tensor | None
    operands: list[Tensor]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, variant: _Variant, start: _Start, *tensors: Tensor) -> Any:
        results, record = variant.native(tensors, start.seed)
        ctx.save_for_backward(*record.tensors)
        ctx.variant, ctx.sizes, ctx.seed = variant, record.sizes, record.seed
        ctx.operands, ctx.versions = start.operands, [version_of(x) for x in start.operands]
        ctx.shapes = [x.shape for x in results]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(x for x, own in zip(results, variant.reached, strict=True) if not own)
        )
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # Dynamo would trace it, if a compiled function asks for gradients
    def backward(ctx: Any, *given: Tensor | None) -> Any:
        variant: _Variant = ctx.variant
        cotangents = [given[k] for k in variant.differentiable]
        if torch.is_grad_enabled():
            gradients = _with_history(ctx, cotangents)
        else:
            record = Record(ctx.sizes, list(ctx.saved_tensors), ctx.seed)
            gradients = variant.native.backward(record, cotangents)
        # An operand that only unused results depend on gets no gradient, rather than zeros.
        reached = reduce(
            or_, (own for own, x in zip(variant.reached, given, strict=True) if x is not None), 0
        )
        found: list[Tensor | None] = [None] * len(ctx.operands)
        for k, gradient in zip(variant.targets, gradients, strict=True):
            found[k] = gradient if reached >> k & 1 else None
        return None, None, *found


def _with_history(ctx: Any, cotangents: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """For `create_graph=True`. The forward pass is made again, with the same draws."""
    variant: _Variant = ctx.variant
    pairs = enumerate(zip(ctx.operands, ctx.versions, strict=True))
    if any(version_of(x) != version for k, (x, version) in pairs if k in variant.needed):
        raise RuntimeError("create_graph=True: an input of the compiled function has been modified")
    filled = [
        torch.zeros(ctx.shapes[k], dtype=TORCH_DTYPES[own.storage.dtype]) if x is None else x
        for k, x, own in zip(
            variant.differentiable, cotangents, variant.native.definition.cotangents, strict=True
        )
    ]
    return variant.derivative([*ctx.operands, *filled], ctx.seed)
