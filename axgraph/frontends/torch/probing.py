"""Whether a graph that was traced for some lengths does what its module does at others.

PyTorch runs both, on made-up inputs and on copies of what they may write.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import torch
from torch import Tensor, fx

from axgraph import Axis, Op
from axgraph.errors import AxisError, report
from axgraph.frontends.torch.dtypes import TORCH_DTYPES
from axgraph.frontends.torch.internals import tree_leaves, tree_map_only
from axgraph.frontends.torch.partition import example_of
from axgraph.frontends.torch.snapshots import restoring
from axgraph.frontends.torch.symbols import evaluated


@dataclass
class Probe:
    """A traced call. Tensors are known by their `id`.

    Attributes:
        call: The positional and the keyword arguments, which hold the user's ops.
        inputs: What each placeholder of `graph` was given.
        given: The user's op for each tensor that stood for one.
        state: The tensors that a run may write.
        result: What the call returned. Its tensors that `graph` gave are `made`, in order.
    """

    module: torch.nn.Module
    call: tuple[Any, Any]
    graph: fx.GraphModule
    inputs: Mapping[fx.Node, Any]
    given: Mapping[int, Op]
    state: list[Tensor]
    result: Any
    made: list[Any]

    def agrees(self, lengths: Mapping[Axis, int], symbols: Mapping[Any, int]) -> bool | None:
        """None if the module itself fails at these lengths."""
        generator = torch.Generator().manual_seed(0)
        feeds = {op: _made_up(op, lengths, generator) for op in self.given.values()}
        theirs = None
        try:
            with warnings.catch_warnings(action="ignore"), torch.enable_grad():
                theirs = _seeded(lambda: self._eagerly(feeds))
                ours = _seeded(lambda: self._as_traced(feeds, symbols))
        except Exception:  # the user's code may raise anything
            return None if theirs is None else False
        if len(ours) != len(theirs):
            return False
        pairs = list(zip(ours, theirs, strict=True))
        if any(isinstance(x, Number) and isinstance(y, Number) and x != y for x, y in pairs):
            problem = "wrap: the module returns a number that depends on an open length"
            raise AxisError(report(problem, remedy="Set that length, or return a tensor."))
        return all(_is_alike(x, y) for x, y in pairs)

    def _copies(self) -> dict[int, Tensor]:
        return {id(x): copy.deepcopy(x.detach() if x.grad_fn else x) for x in self.state}

    def _eagerly(self, feeds: Mapping[Op, Tensor]) -> list[Any]:
        state = self._copies()
        args, kwargs = tree_map_only(Op, lambda op: feeds[op].clone(), self.call)
        with restoring(self.module, state):
            return [*tree_leaves(self.module(*args, **kwargs)), *state.values()]

    def _as_traced(self, feeds: Mapping[Op, Tensor], symbols: Mapping[Any, int]) -> list[Any]:
        state = self._copies()
        values = state | {key: feeds[op].clone() for key, op in self.given.items()}
        operands = [
            values.get(id(x), x) if isinstance(x, Tensor) else _size(example_of(node), symbols)
            for node, x in self.inputs.items()
        ]
        results = _CheckingShapes(self.graph, symbols).run(*operands)
        values |= {id(x): y for x, y in zip(self.made, results, strict=True) if torch.is_tensor(x)}
        return [*(values.get(id(x), x) for x in tree_leaves(self.result)), *state.values()]


class _CheckingShapes(fx.Interpreter):
    """Fails where a tensor has another shape than was traced, as after `squeeze`."""

    def __init__(self, graph: fx.GraphModule, symbols: Mapping[Any, int]) -> None:
        super().__init__(graph)
        self._symbols = symbols

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if isinstance(value, Tensor) and isinstance(example := example_of(n), Tensor):
            traced = [_size(size, self._symbols) for size in example.shape]
            pairs = zip(traced, value.shape, strict=True)
            if any(size not in (None, actual) for size, actual in pairs):
                raise ValueError(f"{n} was traced with the shape {traced}")
        return value


def _size(size: Any, symbols: Mapping[Any, int]) -> Any:
    """None for one that depends on values."""
    if not isinstance(size, torch.SymInt):
        return size
    expr = size.node.expr
    return evaluated(expr, dict(symbols)) if expr.free_symbols <= symbols.keys() else None


def _made_up(op: Op, lengths: Mapping[Axis, int], generator: torch.Generator) -> Tensor:
    """Values that suit most modules: chances, and ones for indices and masks."""
    shape: Iterable[int] = [lengths[a] if a.length is None else a.length for a in op.axes]
    dtype = TORCH_DTYPES[op.dtype]
    if dtype.is_floating_point:
        return torch.rand(tuple(shape), generator=generator).to(dtype)
    return torch.ones(tuple(shape), dtype=dtype)


def _seeded(run: Callable[[], list[Any]]) -> list[Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return run()


def _is_alike(x: Any, y: Any) -> bool:
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        return type(x) is type(y)
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return False
    tolerance = torch.finfo(x.dtype).eps ** 0.5 if x.is_floating_point() else 0
    return torch.allclose(x, y, tolerance, tolerance / 100, equal_nan=True)
