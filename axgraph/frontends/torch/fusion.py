"""A piece that ends in a loss, with its backward pass and the update, as one function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Op
from axgraph.frontends.positional.tensors import on, shape_of, transposed
from axgraph.frontends.torch import internals
from axgraph.frontends.torch.dtypes import NUMPY_DTYPES
from axgraph.frontends.torch.gradients import Function, Output, gradients_of
from axgraph.frontends.torch.layouts import Overlaps, inverse, order_of
from axgraph.frontends.torch.native import Operand
from axgraph.frontends.torch.optimizers import RULES, Group, Rule
from axgraph.graph.dtypes import FLOAT64
from axgraph.ops.conversion import widened


class _Trained(NamedTuple):
    """An operand that the optimizer updates. Those of one `cohort` share group and age."""

    position: int
    cohort: int


class Fusion:
    """For a `function` whose output number `loss` is to be minimised."""

    def __init__(self, function: Function, loss: int) -> None:
        self._function, self._loss = function, function.outputs[loss]
        self._steps: dict[Any, tuple[Function, Overlaps]] = {}
        sources = self._loss.sources
        self._reached = [k for k in range(len(function.operands)) if sources >> k & 1]

    def step(
        self, tensors: Sequence[Tensor], optimizer: Any, clip_norm: float | None
    ) -> Sequence[Tensor] | None:
        """The function's outputs, after a whole training step; or None if it cannot be fused."""
        rule = RULES.get(type(optimizer))
        if rule is None or internals.has_step_hooks(optimizer):
            return None
        groups = optimizer.param_groups
        homes = {
            id(p): g for g, group in enumerate(groups) for p in group["params"] if p.grad is None
        }
        if len(homes) != sum(len(group["params"]) for group in groups):
            return None  # the function has left gradients of its own
        wanted = [k for k in self._reached if tensors[k].requires_grad]
        if not internals.are_plain_leaves([tensors[k] for k in wanted]):
            return None
        positions = tuple([k for k in wanted if id(tensors[k]) in homes])
        weights = [tensors[k] for k in positions]
        own = [(homes[id(x)], optimizer.state.get(x, {})) for x in weights]
        cohorts: dict[tuple[int, float], int] = {}
        members = tuple([cohorts.setdefault((g, rule.age(x)), len(cohorts)) for g, x in own])
        names = [rule.state(group) for group in groups]
        new: list[tuple[Tensor, str, Tensor]] = []

        def start(x: Tensor, name: str, group: Group) -> Tensor:
            new.append((x, name, rule.start(name, x, group, optimizer.defaults)))
            return new[-1][2]

        states = [
            kept if (kept := state.get(name)) is not None else start(x, name, groups[g])
            for x, (g, state) in zip(weights, own, strict=True)
            for name in names[g]
        ]
        settings = [groups[home] for home, _ in cohorts]
        if not weights or any(x.get("differentiable") or x.get("capturable") for x in settings):
            return None
        numbers = [rule.numbers(groups[home], age) for home, age in cohorts]
        switches = tuple(bool(x[name]) for x in settings for name in (*rule.switches, "maximize"))
        key = rule, positions, members, switches, clip_norm is None, *[x.dtype for x in states[:1]]
        if key not in self._steps:
            if any(x.sources for x in self._function.writes.values() if _needs_history(x, tensors)):
                return None
            trained = list(map(_Trained, positions, members))
            update = _Update(self._function, rule, settings, numbers)
            self._steps[key] = update.finished(self._loss, trained, states, clip_norm is not None)
        function, overlaps = self._steps[key]
        fed = [clip_norm or 0, *(n for each in numbers for n in each.values())]
        given = [*tensors, torch.tensor(fed, dtype=torch.float64, device="cpu"), *states]
        if overlaps(given):
            return None
        outputs = function(given)
        for x, name, kept in new:  # only now, so that a step that fails leaves nothing behind
            optimizer.state[x][name] = kept
        internals.note_step(optimizer)
        return outputs


def _needs_history(write: Output, tensors: Sequence[Tensor]) -> bool:
    return any(x.requires_grad and write.sources >> k & 1 for k, x in enumerate(tensors))


class _Update:
    """Builds the fused function. It also takes one vector of all numbers, and then the state."""

    def __init__(
        self, function: Function, rule: Rule, groups: list[Group], numbers: list[dict[str, float]]
    ) -> None:
        self._function, self._rule, self._groups = function, rule, groups
        fed = Operand.new([1 + sum(map(len, numbers))], FLOAT64, (0,))
        values = (fed.value[k] for k in range(fed.value.axes.size or 0))
        self._clip_norm = next(values)
        self._numbers = [{name: next(values) for name in each} for each in numbers]
        self._operands = [*function.operands, fed]
        self._writes = {k: x._replace(sources=0) for k, x in function.writes.items()}
        self._cast = functools.cache(ng.cast)

    def finished(
        self, loss: Output, trained: list[_Trained], states: list[Tensor], clips: bool
    ) -> tuple[Function, Overlaps]:
        weights = [self._operands[x.position] for x in trained]
        found = gradients_of([(loss.value, ng.ones_like(loss.value))], weights)
        gradients = [
            widened(transposed(g, inverse(w.order))) for g, w in zip(found, weights, strict=True)
        ]
        remaining = iter(states)
        for own, gradient in zip(
            trained, self._clipped(gradients) if clips else gradients, strict=True
        ):
            names = self._rule.state(self._groups[own.cohort])
            self._update(own, gradient, {name: next(remaining) for name in names})
        outputs = [x._replace(sources=0) for x in self._function.outputs]
        function = Function(self._operands, outputs, self._writes, self._function.checks)
        kept = (k for k, x in enumerate(self._operands) if x.is_parameter or k in self._writes)
        settled = {k for k in kept if self._operands[k].is_static}
        return function, Overlaps(len(self._operands), set(self._writes), settled)

    def _clipped(self, gradients: list[Op]) -> list[Op]:
        """As `clip_grad_norm_` does it."""
        squares = [ng.cast(ng.sum(ng.square(g), g.axes), FLOAT64) for g in gradients]
        norm = ng.sqrt(functools.reduce(operator.add, squares))
        factor = ng.minimum(self._clip_norm / (norm + 1e-6), 1)
        return [g * self._cast(factor, g.dtype) for g in gradients]

    def _update(self, own: _Trained, gradient: Op, state: dict[str, Tensor]) -> None:
        weight, group = self._operands[own.position], self._groups[own.cohort]
        w = self._writes[own.position].value if own.position in self._writes else weight.value
        w, places, values = widened(on(w, gradient.axes)), {}, {}
        for name, tensor in state.items():
            shape = [] if name == "step" else shape_of(w)
            if tensor.ndim != len(shape):
                raise RuntimeError(f"the optimizer's {name!r} does not have its parameter's shape")
            kept = Operand.new(shape, NUMPY_DTYPES[tensor.dtype], order_of(tensor), True)
            places[name] = len(self._operands)
            values[name] = kept.value + 1 if name == "step" else widened(on(kept.value, w.axes))
            self._operands.append(kept)
        numbers = {name: self._cast(x, w.dtype) for name, x in self._numbers[own.cohort].items()}
        new = self._rule.update(
            group, numbers, w, -gradient if group["maximize"] else gradient, values
        )
        for position, value in [(own.position, new), *((places[x], values[x]) for x in places)]:
            kept = self._operands[position]
            value = ng.axes_with_order(value, w.axes) if value.axes else value
            self._writes[position] = Output(ng.cast(value, kept.storage.dtype), kept.order, 0)
