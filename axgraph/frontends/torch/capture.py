"""One call of a module, as ops on the user's own.

Dynamo traces the call on empty tensors. The graph is translated, and never run.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from axgraph import Op
from axgraph.errors import report
from axgraph.frontends.torch import assumptions, internals
from axgraph.frontends.torch.backend import refusal
from axgraph.frontends.torch.dtypes import NUMPY_DTYPES, TORCH_DTYPES, constant_of
from axgraph.frontends.torch.internals import tree_leaves, tree_map_only
from axgraph.frontends.torch.layouts import typical
from axgraph.frontends.torch.partition import Partition, example_of
from axgraph.frontends.torch.step import LOGGED_ONCE, with_own_code
from axgraph.graph.op import Tie, operand

_TRIAL_LENGTHS = (32, 8, 256, 3)  # for an open axis: the module must take one of them


@dataclass
class Capture:
    """
    Attributes:
        result: What the module returned, with an empty tensor for each of `outputs`, by its `id`.
        inputs: For each op that stands for an argument, the user's op.
        writes: The new values of stored tensors.
        checks: Ops that run only to fail.
        ties: What must hold of the open lengths.
    """

    result: Any = None
    outputs: dict[int, Op] = field(default_factory=dict)
    inputs: dict[Op, Op] = field(default_factory=dict)
    writes: dict[Op, Op] = field(default_factory=dict)
    checks: list[Op] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)


def _calling(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


def captured(module: torch.nn.Module, stored: Mapping[int, Op], args: Any, kwargs: Any) -> Capture:
    """`stored` has the op for each of the module's tensors, by its `id`."""
    ops = [x for x in tree_leaves([args, kwargs]) if isinstance(x, Op)]
    failures: list[Exception] = []
    for length in _TRIAL_LENGTHS if any(None in x.axes.lengths for x in ops) else (0,):
        try:
            return _Tracer(stored, ops, length).run(module, args, kwargs)
        except internals.TracedCodeError as error:
            failures.append(error)
        except internals.Untraceable as error:
            problem = "wrap: PyTorch cannot capture this module as one graph"
            failures.append(NotImplementedError(report(problem, *str(error).splitlines()[:12])))
    raise failures[0]


class _Tracer:
    def __init__(self, stored: Mapping[int, Op], ops: Sequence[Op], length: int) -> None:
        self._stored, self._capture = stored, Capture()
        self._empties = {op: _empty_for(op, length) for op in ops}
        self._given = {id(x): op for op, x in self._empties.items()}
        self._error: Exception | None = None
        self._made: list[Any] = []

    def run(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Capture:
        traced = torch.compile(with_own_code(_calling), backend=self._translate, fullgraph=True)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            internals.every_number_fixed(),
            internals.without_logging("debug", "info", "warning", *LOGGED_ONCE),
        ):
            result = traced(module, *tree_map_only(Op, self._empties.__getitem__, (args, kwargs)))
        if self._error is not None:
            raise self._error
        self._capture.result = result
        for op, x in self._empties.items():  # one may be returned as it is
            self._capture.outputs[id(x)] = read = operand(op)
            self._capture.inputs[read] = op
        return self._capture

    def _translate(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """The back end. An error is kept for later, since Dynamo would wrap it in its own."""
        results = module.graph.output_node().args[0]
        self._made = [_empty_like(example_of(x)) for x in results]
        try:
            self._fill(
                module, dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
            )
        except (NotImplementedError, ValueError) as error:
            self._error = error
        return lambda *_: self._made

    def _fill(self, module: fx.GraphModule, inputs: dict[fx.Node, Any]) -> None:
        capture, known = self._capture, {**self._stored, **self._given}
        with internals.outside_tracing():
            supplied = {
                node: known[id(x)] if id(x) in known else constant_of(x)
                for node, x in inputs.items()
                if isinstance(x, Tensor) and x.dtype in NUMPY_DTYPES
            }
        partition = Partition(module, supplied)
        if partition.refused or partition.interrupted:
            raise refusal(partition.refused or partition.interrupted)
        draft = partition.drafts[-1]
        capture.ties = assumptions.ties(supplied, draft.recording.symbols)
        capture.checks = draft.recording.checks
        for node, made in zip(module.graph.output_node().args[0], self._made, strict=True):
            if isinstance(made, Tensor):
                capture.outputs[id(made)] = draft.recording.alias(draft.values[node]).read()
        for node, own, alias in zip(draft.inputs, draft.operands, draft.aliases, strict=True):
            if id(inputs[node]) in self._given:
                capture.inputs[own.value] = supplied[node]
            elif alias.writes and id(inputs[node]) in self._stored:
                capture.writes[supplied[node]] = alias.read()
            elif alias.writes:
                problem = "wrap: the module writes to a tensor that is no buffer or parameter"
                raise NotImplementedError(report(problem, remedy="Give it to register_buffer."))


def _empty_for(op: Op, length: int) -> Tensor:
    shape = [length if n is None else n for n in op.axes.lengths]
    empty = torch.empty(shape, dtype=TORCH_DTYPES[op.dtype])
    for dim, n in enumerate(op.axes.lengths):
        (internals.maybe_mark_dynamic if n is None else internals.mark_static)(empty, dim)
    return empty


def _empty_like(example: Any) -> Any:
    with internals.outside_tracing():
        if isinstance(example, Tensor):
            return torch.empty([typical(n) for n in example.shape], dtype=example.dtype)
        return typical(example)


def twin(module: torch.nn.Module) -> torch.nn.Module:
    """A copy that shares the tensors, so that tracing can set its attributes without harm."""
    tensors = [*module.parameters(), *module.buffers()]
    tensors += [
        x for part in module.modules() for x in vars(part).values() if isinstance(x, Tensor)
    ]
    return copy.deepcopy(module, {id(x): x for x in tensors})
