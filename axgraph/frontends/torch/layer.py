"""`wrap`: a module of PyTorch's as an axgraph layer."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.axes import SERIALS
from axgraph.errors import report
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import new_axes, on, size_of
from axgraph.frontends.torch import naming
from axgraph.frontends.torch.capture import Capture, captured
from axgraph.frontends.torch.dtypes import (
    NUMPY_DTYPES,
    from_numpy,
    to_numpy,
)
from axgraph.frontends.torch.internals import are_plain_leaves
from axgraph.frontends.torch.snapshots import restoring
from axgraph.graph.names import NameScope
from axgraph.graph.turns import in_turn
from axgraph.nn import Layer, SubGraph
from axgraph.nn.imported import Imported, with_adapters


def wrap(module: torch.nn.Module, *, name: str | None = None) -> Wrapped:
    """A layer that computes what `module` does, with weights that start as copies of its own.

    It takes ops where the module takes tensors, with their axes in the tensor's order, and gives
    ops in the module's own structure. An axis keeps its name wherever its dimension passes through.
    An operator that axgraph lacks raises `NotImplementedError`.
    """
    if not isinstance(module, torch.nn.Module):
        raise ValueError(report(f"wrap: expected a torch.nn.Module, not {module!r}"))
    return Wrapped(module, name or type(module).__name__)


class Wrapped(Imported):
    """What `wrap` gives. Its parts are in the modes that the module's are in, unless it is told.

    Attributes:
        module: The module, which only `copy_to_module` changes.
    """

    def __init__(self, module: torch.nn.Module, name: str) -> None:
        super().__init__(name)
        self.module, self.scope = module, NameScope(name, self._outer_scope, self._origin)
        self._stored: dict[str, Op] = {}
        self._unnamed: dict[tuple[int, int], Axis] = {}  # the results' own axes, alike in all calls
        self._store()

    def _tensors(self) -> dict[str, Tensor]:
        """A tensor that is tied goes by the first of its names."""
        return dict([*self.module.named_parameters(), *self.module.named_buffers()])

    def _store(self) -> None:
        for name, x in self._tensors().items():
            if name in self._stored or x.dtype not in NUMPY_DTYPES:
                continue
            if torch.nn.parameter.is_lazy(x) or x.is_meta:
                remedy = "Load its weights, or call it once in PyTorch."
                raise ValueError(report(f"wrap: {name!r} has no values yet", remedy=remedy))
            if x.is_leaf and not are_plain_leaves([x]):
                problem = f"wrap: {name!r} has a hook on its gradient, which would not be called"
                remedy = "Remove the hook, or train with compile_step."
                raise NotImplementedError(report(problem, remedy=remedy))
            is_weight = isinstance(x, torch.nn.Parameter) and x.is_floating_point()
            make = ng.variable if is_weight else ng.persistent_tensor
            with ng.name_scope(self.scope):
                op = make(new_axes(x.shape), NUMPY_DTYPES[x.dtype], to_numpy(x), name=name)
            if is_weight and not x.requires_grad:
                op.is_frozen = True
            self._stored[name] = op

    @property
    def variables(self) -> dict[str, Op]:
        """Its parameters, by PyTorch's names. Those that require no gradient are frozen."""
        return {name: op for name, op in self._stored.items() if op.is_trainable}

    @property
    def buffers(self) -> dict[str, Op]:
        """Its other stored tensors, by PyTorch's names."""
        return {name: op for name, op in self._stored.items() if not op.is_trainable}

    def copy_to_module(self, transformer: Any) -> None:
        """Write the values that `transformer` holds into the module's parameters and buffers."""
        tensors = self._tensors()
        values = {name: from_numpy(transformer.get_value(op)) for name, op in self._stored.items()}
        with torch.no_grad():
            for name, value in values.items():
                tensors[name].copy_(value)

    @SubGraph.scope_op_creation
    def __call__(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        self._store()
        module, since = self.module, next(SERIALS)
        stored = {id(x): self._stored[k] for k, x in self._tensors().items() if k in self._stored}
        with restoring(module):
            if Layer.inference_mode:
                module.eval()
            elif training and not module.training:
                module.train()
            capture = captured(module, stored, args, kwargs)
        outputs = self._named(capture)
        made = [*outputs.values(), *capture.writes.values(), *capture.checks]
        adapted = dict(zip(made, with_adapters(made, since), strict=True))
        outputs = {key: adapted[x] for key, x in outputs.items()}
        checks = [adapted[x] for x in capture.checks]
        writes = [
            in_turn(ng.assign(x, on(adapted[new], x.axes)), since)
            for x, new in capture.writes.items()
        ]
        if writes or checks:  # the results read what the tensors held before
            effects = [ng.doall([*outputs.values(), *checks]), ng.doall(writes)]
            outputs = {key: ng.sequential([*effects, x]) for key, x in outputs.items()}
        return copy.deepcopy(capture.result, stored | outputs)

    def _named(self, capture: Capture) -> dict[int, Op]:
        results = list(capture.outputs.values())
        origins = naming.origins(results, {own: x.axes for own, x in capture.inputs.items()})
        open_axes = {
            size_of(a): a for x in capture.inputs.values() for a in x.axes if a.length is None
        }
        named = []
        for k, (x, theirs) in enumerate(zip(results, origins, strict=True)):
            axes: list[Axis] = []
            for dim, (own, axis) in enumerate(zip(x.axes, theirs, strict=True)):
                size = size_of(own)
                axis = axis or open_axes.get(size)
                if axis is None or axis in axes:
                    axis = self._unnamed.setdefault((k, dim), Axis())
                axes.append(axis if size_of(axis) == size else axis.with_extent(dims.extent(size)))
            named.append(graph.Rename(x, Axes(axes), "wrap", capture.ties))
        return dict(zip(capture.outputs, named, strict=True))
