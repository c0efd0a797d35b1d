"""`compile_step`: the forward pass, the backward pass and the update in one native call.

Dynamo traces the user's function, and then a mark on its loss. Where the piece that gives the
marked loss starts from the parameters themselves, it takes the whole step. Otherwise it acts as any
piece does, and autograd and the optimizer do the rest.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, fx

from axgraph.frontends.torch.backend import runner
from axgraph.frontends.torch.fusion import Fusion
from axgraph.frontends.torch.internals import tree_map_only, without_logging
from axgraph.frontends.torch.partition import Partition
from axgraph.support.collector import collector_paused

LOGGED_ONCE = "warning_once", "info_once"
"""What `transformers` adds to loggers. Such a call would cut each step in two, and say nothing."""

_MOST_CAPTURES = 64  # a mode, a set of frozen parameters or a kind of batch may each need one
_SERIALS = itertools.count()


@dataclass
class _Step:
    """A call that is under way."""

    optimizer: Any
    clip_norm: float | None
    is_taken: bool = False
    graphs: int = 0  # that have been captured during it


_STEP: ContextVar[_Step | None] = ContextVar("axgraph_torch_step", default=None)


def compile_step(
    function: Callable[..., Any],
    optimizer: torch.optim.Optimizer,
    *,
    clip_norm: float | None = None,
    fallback: bool = True,
) -> Callable[..., Any]:
    """A callable that takes one training step, and gives the result of `function`, detached.

    It does `optimizer.zero_grad()`, `function(...)`, `backward()`, `clip_grad_norm_` of the
    optimizer's parameters, and `optimizer.step()`. It need not fill `.grad`. `SGD`, `Adam`,
    `AdamW`, `RMSprop` and `Adagrad` are compiled into the step; any other optimizer runs in
    PyTorch.

    Args:
        function: Gives the loss, or a tuple that begins with it, or a mapping with `"loss"`.
        clip_norm: The limit on the joint norm of the gradients, if any.
        fallback: Whether PyTorch runs the operators that axgraph lacks. Otherwise they raise
            `NotImplementedError`.
    """
    if not callable(function):
        raise ValueError(f"compile_step: expected a function that gives the loss, not {function!r}")
    if not hasattr(optimizer, "param_groups"):
        raise ValueError(f"compile_step: expected an optimizer of PyTorch's, not {optimizer!r}")
    if clip_norm is not None and not (isinstance(clip_norm, Real) and clip_norm > 0):
        raise ValueError(f"compile_step: clip_norm must be a positive number, not {clip_norm!r}")
    return _Stepper(function, optimizer, clip_norm, _BACKENDS[bool(fallback)])


class _Stepper:
    def __init__(
        self, function: Callable[..., Any], optimizer: Any, clip_norm: float | None, backend: Any
    ) -> None:
        self._function, self._optimizer, self._clip_norm = function, optimizer, clip_norm
        self._backend, self._is_first = backend, True
        self._traced = self._untraced()

    def _untraced(self) -> Any:
        options: Any = {"backend": self._backend, "recompile_limit": _MOST_CAPTURES}
        return torch.compile(with_own_code(_marking), **options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._optimizer, torch.optim.LBFGS):  # it asks for gradients again and again
            results: list[Any] = []
            self._optimizer.step(lambda: _loss_in(_noted(results, self._run(args, kwargs)[0])))
            return results[0]
        result, is_updated = self._run(args, kwargs)
        if not is_updated:
            self._optimizer.step()
        return result

    def _run(self, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """The result, and whether the update has been made too; otherwise `.grad` is filled."""
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        if any(p.grad is not None for p in parameters):
            self._optimizer.zero_grad()
        token = _STEP.set(call := _Step(self._optimizer, self._clip_norm))
        try:
            with without_logging(*LOGGED_ONCE):
                result = self._traced(self._function, args, kwargs)
        finally:
            _STEP.reset(token)
        if self._is_first and call.graphs > 1:
            self._traced = self._untraced()  # often only a first call's set-up divides the graph
        self._is_first = False
        if call.is_taken:
            return _detached(result), True
        if (loss := _loss_in(result)) is None:
            raise ValueError(
                "compile_step: the function must give the loss, a tuple that begins with it, or a "
                f'mapping with "loss", and it gave a {type(result).__name__} without one'
            )
        loss.backward()
        if self._clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(parameters, self._clip_norm)
        return _detached(result), False


def _detached(result: Any) -> Any:
    if isinstance(result, Tensor):  # the usual case, which need not pay for a walk
        return result.detach() if result.requires_grad else result
    return tree_map_only(Tensor, Tensor.detach, result)


def _noted(results: list[Any], result: Any) -> Any:
    results.append(result)
    return result


def with_own_code(function: Any) -> Any:
    """A copy. Dynamo keeps its graphs, and what it has learnt of sizes, by a function's code."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_SERIALS)}")
    return types.FunctionType(code, function.__globals__, code.co_name)


def _loss_in(result: Any) -> Any:
    if isinstance(result, Mapping):
        result = result.get("loss")
    elif isinstance(result, tuple | list) and result:
        result = result[0]
    return result if isinstance(result, Tensor) else None


def _marking(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    loss = _loss_in(result)
    if loss is not None:
        _mark(loss)
    return result


@torch.compiler.allow_in_graph
def _mark(loss: Tensor) -> None:
    """Only shows in the graph which tensor is the loss."""


@collector_paused()
def _compile(module: fx.GraphModule, _inputs: Sequence[Any], fallback: bool) -> Callable[..., Any]:
    if (step := _STEP.get()) is not None:
        step.graphs += 1
    marks = module.graph.find_nodes(op="call_function", target=_mark)
    if not marks:
        return runner(module, Partition(module), fallback)
    (loss,), output = marks[-1].args, module.graph.output_node()
    for mark in marks:
        module.graph.erase_node(mark)
    results: Any = output.args[0]
    output.args = ((*results, loss),)
    module.recompile()
    partition = Partition(module)
    if (found := partition.ending_in(loss)) and loss.meta["example_value"].numel() == 1:
        piece, position = found
        piece.run_by = partial(_stepping, piece.function, Fusion(piece.function, position))
    run = runner(module, partition, fallback)
    return lambda *args: run(*args)[:-1]


def _stepping(function: Any, fusion: Fusion, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    step = _STEP.get()
    outputs = None if step is None else fusion.step(tensors, step.optimizer, step.clip_norm)
    if step is None or outputs is None:
        return function(tensors)
    step.is_taken = True
    return outputs


def _with_fallback(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    return _compile(module, inputs, True)


def _without_fallback(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    return _compile(module, inputs, False)


_BACKENDS = {True: _with_fallback, False: _without_fallback}
