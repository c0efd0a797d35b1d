"""The back end that `torch.compile(model, backend="axgraph")` finds by its entry point."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from axgraph.frontends.torch.internals import has_dual_level
from axgraph.frontends.torch.layouts import Overlaps
from axgraph.frontends.torch.partition import Partition, example_of
from axgraph.frontends.torch.symbols import free_symbols
from axgraph.support.collector import collector_paused

_LOG = logging.getLogger("axgraph.torch")
_logged: set[str] = set()


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` tunes Inductor, and means nothing here."""
    options = dict(options or {})
    fallback = options.pop("fallback", True)
    if options:
        raise ValueError(f"the axgraph back end has the one option 'fallback', not {list(options)}")
    with collector_paused():
        return runner(module, Partition(module), fallback)


def refusal(refused: Mapping[str, Any]) -> NotImplementedError:
    lines = [f"  {what}" + f", at {where}" * (where is not None) for what, where in refused.items()]
    return NotImplementedError("\n".join(["axgraph cannot compile:", *lines]))


def runner(module: fx.GraphModule, partition: Partition, fallback: bool) -> Callable[..., Any]:
    if partition.refused and not fallback:

        def refuse(*_: Any) -> None:  # raised now, Dynamo would wrap it in an error of its own
            raise refusal(partition.refused)

        return refuse
    for what in partition.refused.keys() - _logged:
        _LOG.warning("axgraph leaves this to PyTorch, and compiles the rest: %s", what)
        _logged.add(what)
    if partition.graph is None:
        return module.forward
    run = fx.GraphModule(module, partition.graph).forward
    overlaps = _overlaps(module, partition) if partition.written else None

    def choose(*args: Any) -> Any:
        if has_dual_level():  # a piece would drop its inputs' tangents
            if not fallback:
                raise refusal({"a derivative in forward mode": None})
            return module.forward(*args)
        return (module.forward if overlaps and overlaps(args) else run)(*args)

    return choose


def _overlaps(module: fx.GraphModule, partition: Partition) -> Callable[[Sequence[Any]], bool]:
    """Tells whether an argument that a piece writes shares memory with another."""
    inputs = module.graph.find_nodes(op="placeholder")
    tensors = [k for k, x in enumerate(inputs) if _is_in_memory(example_of(x))]
    written = {k for k, at in enumerate(tensors) if inputs[at] in partition.written}
    examples = [example_of(inputs[at]) for at in tensors]
    settled = {
        k
        for k, x in enumerate(examples)
        if (k in written or isinstance(x, torch.nn.Parameter)) and not free_symbols(x)
    }
    overlaps = Overlaps(len(tensors), written, settled)
    return lambda args: overlaps([args[k] for k in tensors])


def _is_in_memory(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_cpu and x.layout is torch.strided and not x.is_nested
