"""Operators whose result has as many rows as a mask has true elements.

Dynamo only puts them into a graph under `fullgraph=True`. Each becomes three steps: one piece lists
the true places, with room for all; the list is cut to their number; and the next piece uses it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from axgraph.frontends.torch.evaluation import example_of, name_of

_NONZERO = {"nonzero", "nonzero.default", "Tensor.nonzero", "argwhere", "Tensor.argwhere"}
_MASKED_SELECT = {"masked_select", "masked_select.default", "Tensor.masked_select"}


def divide_selections(module: fx.GraphModule) -> None:
    for node in list(module.graph.nodes):
        examples = [example_of(x) if isinstance(x, fx.Node) else None for x in node.args]
        are_arrays = examples and all(isinstance(x, Tensor) and x.ndim for x in examples)
        if node.kwargs or not are_arrays:
            continue
        if name_of(node) in _NONZERO:
            _divide(node, node.args[0], Tensor.clone)
        elif _takes_by_mask(node, *examples):
            _divide(node, node.args[1], _at, node.args[0])
    module.recompile()


def _takes_by_mask(node: fx.Node, *examples: Any) -> bool:
    if name_of(node) in _MASKED_SELECT:
        return bool(examples[0].shape == examples[1].shape)
    return node.target is operator.getitem and examples[1].dtype == torch.bool


def _divide(node: fx.Node, mask: Any, finish: Callable[..., Tensor], *args: Any) -> None:
    result = example_of(node)
    with node.graph.inserting_before(node):
        listed = node.graph.call_function(_places, (mask,))
        places = node.graph.call_function(first_rows, (listed,))
    with result.fake_mode:
        example = torch.empty(result.shape[0], example_of(mask).ndim, dtype=torch.int64)
    places.meta["example_value"] = example
    node.op, node.target, node.args = "call_function", finish, (*args, places)


def _places(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates of the true elements, then rows that mean nothing; and how many are true."""
    is_true, size = (mask != 0).flatten(), mask.numel()
    rows = torch.where(is_true, is_true.cumsum(0) - 1, size)
    flat = rows.new_zeros(size + 1).scatter(0, rows, torch.arange(size, device=mask.device))
    shape = [torch.sym_max(n, 1) for n in mask.shape]
    columns = [flat // math.prod(shape[k + 1 :]) % n for k, n in enumerate(shape)]
    return torch.stack(columns, 1), is_true.sum()


def first_rows(listed: tuple[Tensor, Tensor]) -> Tensor:
    return listed[0][: int(listed[1])]


def _at(x: Tensor, places: Tensor) -> Tensor:
    return x[places.unbind(1)]
