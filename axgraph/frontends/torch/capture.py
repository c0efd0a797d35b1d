"""One call of a module, as ops on the user's own.

Dynamo traces the call on empty tensors. The graph is translated, and never run.
"""

from __future__ import annotations

import copy
import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, fx

from axgraph import Op
from axgraph.errors import AxisError, report
from axgraph.frontends.torch import assumptions, internals
from axgraph.frontends.torch.backend import refusal
from axgraph.frontends.torch.dtypes import NUMPY_DTYPES, TORCH_DTYPES, constant_of
from axgraph.frontends.torch.internals import tree_leaves, tree_map_only
from axgraph.frontends.torch.layouts import typical
from axgraph.frontends.torch.partition import Partition, example_of
from axgraph.frontends.torch.probing import Probe
from axgraph.frontends.torch.snapshots import restoring
from axgraph.frontends.torch.step import LOGGED_ONCE, with_own_code
from axgraph.graph.op import Tie, operand

_TRIAL_LENGTHS = (32, 256, 8, 3)  # for an open axis: the module must take one of them
_PRODUCTS = r"linear|conv(_transpose)?\dd|matmul|b?mm|addmm|baddbmm"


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
            failures.append(_misfit(ops, _cause_of(error)))
        except assumptions.TooShort as error:
            failures.append(AxisError(report(str(error), remedy="Set the inputs' lengths.")))
        except internals.Untraceable as error:
            problem = "wrap: PyTorch cannot capture this module as one graph"
            failures.append(NotImplementedError(report(problem, *str(error).splitlines()[:12])))
    raise failures[0]


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """PyTorch logs each shape error that it raises. We report it, or get past it by trial."""
    logger = logging.getLogger(internals.FakeTensor.__module__)

    def is_no_error(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger.addFilter(is_no_error)
    try:
        yield
    finally:
        logger.removeFilter(is_no_error)


def _misfit(ops: Iterable[Op], cause: str) -> ValueError:
    inputs = ", ".join(f"{op.dtype}{op.axes}" for op in ops)
    return ValueError(report(f"wrap: the module fails on {inputs or 'these arguments'}", cause))


def _cause_of(error: Exception) -> str:
    """The operator's own complaint, without Dynamo's advice."""
    found = re.search(r"(?:call_\w+ (?:<[\w -]*?)?(\w+)(?: of| at|>|\().*)?: got (.*)", str(error))
    return ": ".join(filter(None, found.groups())) if found else str(error)


def _check_products(graph: fx.Graph, ops: Iterable[Op]) -> None:
    """PyTorch multiplies only tensors of one dtype, but does not look at that while it traces."""
    names = {node: getattr(node.target, "__name__", node.target) for node in graph.nodes}
    if torch.is_autocast_enabled("cpu") or "_enter_autocast" in names.values():
        return
    for node, name in names.items():
        if node.op.startswith("call") and re.fullmatch(_PRODUCTS, name):
            operands = [x for x in map(example_of, node.all_input_nodes) if isinstance(x, Tensor)]
            dtypes = dict.fromkeys(str(x.dtype) for x in operands)
            if len(dtypes) > 1:
                raise _misfit(ops, f"{name} is given both {' and '.join(dtypes)}")


class _Tracer:
    def __init__(self, stored: Mapping[int, Op], ops: Sequence[Op], length: int) -> None:
        self._stored, self._length, self._capture = stored, length, Capture()
        self._empties = {op: _empty_for(op, length) for op in ops}
        self._given = {id(x): op for op, x in self._empties.items()}
        self._error: Exception | None = None
        self._made: list[Any] = []
        self._graph: fx.GraphModule | None = None
        self._inputs: dict[fx.Node, Any] = {}
        self._supplied: dict[fx.Node, Op] = {}
        self._originals: dict[int, Tensor] = {}  # by `id`, the results that are simply inputs

    def run(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Capture:
        traced = torch.compile(with_own_code(_calling), backend=self._translate, fullgraph=True)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            internals.every_number_fixed(),
            _without_tracebacks(),
            internals.without_logging("debug", "info", "warning", warnings.warn, *LOGGED_ONCE),
        ):
            empties = tree_map_only(Op, self._empties.__getitem__, (args, kwargs))
            held = [*module.parameters(), *module.buffers()]
            with restoring(module):
                result = self._own_copy(traced(module, *empties), held)
                after = _attributes(module)
        if self._graph is not None:
            _check_products(self._graph.graph, self._empties)
        if self._error is not None:
            raise self._error
        self._capture.result = result
        if self._graph is not None:
            written = [
                x for x in module.parameters() if self._stored.get(id(x)) in self._capture.writes
            ]
            state = [*module.buffers(), *written]
            call = module, (args, kwargs), self._graph, self._inputs, self._given
            probe = Probe(*call, state, result, self._made)
            self._capture.ties = assumptions.ties(self._supplied, probe, self._length)
        for op, x in self._empties.items():  # one may be returned as it is
            self._capture.outputs[id(x)] = read = operand(op)
            self._capture.inputs[read] = op
        self._follow_assignments(_attributes(module), after)
        return self._capture

    def _own_copy(self, result: Any, held: list[Tensor]) -> Any:
        """The same tensors in new containers, since the module may keep those that it returns."""
        known = [*self._made, *self._empties.values(), *held]
        return copy.deepcopy(result, {id(x): x for x in known if isinstance(x, Tensor)})

    def _follow_assignments(self, before: dict[str, Tensor], after: dict[str, Tensor]) -> None:
        """A statement such as `self.mean = 0.9 * self.mean + x` is a write too.

        Where it cannot be one, it does no harm unless the call has read the earlier value.
        """
        capture, names = self._capture, Counter(map(id, before.values()))
        values = {key: capture.writes.get(x, x) for key, x in self._stored.items()}
        values |= capture.outputs
        read = set(map(id, self._inputs.values()))
        for name, old in before.items():
            new = after.get(name)
            if new is None or self._originals.get(id(new), new) is old:
                continue
            stored = self._stored.get(id(old))
            value = operand(values[id(new)]) if id(new) in values else constant_of(new)
            if stored is None:
                remedy = "Give it to register_buffer."
            elif names[id(old)] > 1:
                remedy = "It has another name too, so write to it in place."
            elif (value.axes.lengths, value.dtype) != (stored.axes.lengths, stored.dtype):
                remedy = "A buffer must keep its shape and its dtype."
            else:
                capture.writes[stored] = value
                continue
            if id(old) in read and new.dtype == old.dtype:  # a cast gives the same at each call
                problem = f"wrap: the module replaces {name!r}, which its next call would read"
                raise NotImplementedError(report(problem, remedy=remedy))

    def _translate(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """The back end. An error is kept for later, since Dynamo would wrap it in its own."""
        self._made = [_empty_like(example_of(x)) for x in _results_of(module)]
        self._graph = module
        self._inputs = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        try:
            self._fill(module, self._inputs)
        except (NotImplementedError, ValueError) as error:
            self._error = error
        return lambda *_: self._made

    def _fill(self, module: fx.GraphModule, inputs: dict[fx.Node, Any]) -> None:
        capture, known = self._capture, {**self._stored, **self._given}
        with internals.outside_tracing():
            self._supplied = supplied = {
                node: known[id(x)] if id(x) in known else constant_of(x)
                for node, x in inputs.items()
                if isinstance(x, Tensor) and x.dtype in NUMPY_DTYPES
            }
        assumptions.require_room(supplied)
        partition = Partition(module, supplied)
        if partition.refused or partition.interrupted:
            raise refusal(partition.refused or partition.interrupted)
        results = list(zip(_results_of(module), self._made, strict=True))
        if not partition.drafts:  # it computes nothing, and hands on what it has
            for node, made in results:
                if node in supplied:
                    capture.outputs[id(made)] = read = operand(supplied[node])
                    if id(inputs[node]) in self._given:
                        capture.inputs[read] = supplied[node]
            return
        draft = partition.drafts[-1]
        capture.checks = draft.recording.checks
        for node, made in results:
            if isinstance(made, Tensor):
                alias = draft.recording.alias(draft.values[node])
                capture.outputs[id(made)] = alias.read()
                if alias.position is not None:
                    self._originals[id(made)] = inputs[draft.inputs[alias.position]]
        for node, own, alias in zip(draft.inputs, draft.operands, draft.aliases, strict=True):
            if id(inputs[node]) in self._given:
                capture.inputs[own.value] = supplied[node]
            elif alias.writes and id(inputs[node]) in self._stored:
                capture.writes[supplied[node]] = alias.read()
            elif alias.writes:
                problem = "wrap: the module writes to a tensor that is no buffer or parameter"
                raise NotImplementedError(report(problem, remedy="Give it to register_buffer."))


def _attributes(module: torch.nn.Module) -> dict[str, Tensor]:
    """The tensors that it and its parts hold, whether or not they are buffers, by name."""
    return {
        f"{path}.{name}".removeprefix("."): x
        for path, part in module.named_modules()
        for name, x in [
            *vars(part).items(),
            *part.named_buffers(recurse=False, remove_duplicate=False),
        ]
        if isinstance(x, Tensor)
    }


def _results_of(module: fx.GraphModule) -> Sequence[fx.Node]:
    return cast(Sequence[fx.Node], module.graph.output_node().args[0])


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
