"""Run the nodes of Dynamo's graph on fake tensors, under a recording.

Some nodes hold graphs of their own: a user's `autograd.Function`, a checkpoint or a branch. Each of
those has a counterpart among our ops.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import attrgetter, or_
from typing import Any

import torch
from torch import Tensor, fx

import axgraph as ng
from axgraph import Op
from axgraph.errors import Location
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import (
    cut,
    joined,
    on,
    reshaped,
    shape_of,
)
from axgraph.frontends.torch.dtypes import Unsupported
from axgraph.frontends.torch.internals import (
    HigherOrderOperator,
    is_batched,
    tree_leaves,
    tree_map_only,
)
from axgraph.frontends.torch.recording import Recording
from axgraph.graph.context import changed_context

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def example_of(node: fx.Node) -> Any:
    """What Dynamo found it to give."""
    return node.meta.get("example_value")


def name_of(node: fx.Node) -> str:
    target = node.target
    if isinstance(target, str):
        return f"Tensor.{target}" if node.op == "call_method" else target
    return getattr(target, "__name__", str(target))


def location_of(node: fx.Node) -> Location | None:
    """The innermost line behind it that is not PyTorch's own."""
    frames = _FRAME.findall(node.stack_trace or "")
    file, line = next((x for x in frames[::-1] if not x[0].startswith(_PYTORCH)), (None, 0))
    return None if file is None else Location(file, int(line))


def evaluate(node: fx.Node, value_of: Callable[[fx.Node], Any], recording: Recording) -> Any:
    args, kwargs = fx.map_arg(node.args, value_of), fx.map_arg(node.kwargs, value_of)
    if node.op == "call_module":
        raise Unsupported(f"the module {node.target}")
    function: Any = node.target
    if node.op == "call_method":
        function, args = getattr(args[0], function), args[1:]
    is_autocast = torch.is_autocast_enabled("cpu")
    recording.autocast = torch.get_autocast_dtype("cpu") if is_autocast else None
    with changed_context(location=location_of(node)):
        if isinstance(function, HigherOrderOperator):
            if function.name() not in _REGIONS:
                raise Unsupported(function.name())
            return _REGIONS[function.name()](recording, *args, **kwargs)
        with recording:
            results = function(*args, **kwargs)
    for x in tree_leaves(results):
        if isinstance(x, Tensor) and not is_batched(x):
            recording.alias(x)
    return results


def _inline(recording: Recording, module: fx.GraphModule, *args: Any, **_: Any) -> Any:
    values: dict[fx.Node, Any] = dict(
        zip(module.graph.find_nodes(op="placeholder"), args, strict=True)
    )
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = attrgetter(node.target)(module)
        elif node.op == "output":
            return fx.map_arg(node.args[0], values.__getitem__)
        elif node.op != "placeholder":
            values[node] = evaluate(node, values.__getitem__, recording)


def _tensors(tree: Any) -> list[Tensor]:
    return list({id(x): x for x in tree_leaves(tree) if isinstance(x, Tensor)}.values())


def _with_values(recording: Recording, results: Any, values: dict[int, Op], sources: int) -> Any:
    """`results`, with new tensors in place of those that have `values`, by their `id`."""
    new = {id(x): torch.empty_like(x) for x in _tensors(results) if id(x) in values}
    for key, fake in new.items():
        recording.bind(fake, values[key], sources)
    return tree_map_only(Tensor, lambda x: new.get(id(x), x), results)


def _without_writes(recording: Recording, module: fx.GraphModule, args: Sequence[Any]) -> Any:
    roots, since = {recording.alias(x).root for x in _tensors(args)}, len(recording.written)
    results = _inline(recording, module, *args)
    if not roots.isdisjoint(recording.written[since:]):
        raise Unsupported("a branch or a backward function that writes to its argument")
    return results


def _checkpoint(recording: Recording, module: fx.GraphModule, *args: Any, **_: Any) -> Any:
    """Results that share memory with other tensors are simply kept."""
    given = {recording.alias(x).root for x in _tensors(args)}
    for x in _tensors(args):
        recording.alias(x).read()
    found: list[Any] = []

    def run() -> dict[int, Op]:
        found.append(_inline(recording, module, *args))
        aliases = [recording.alias(x) for x in _tensors(found)]
        roots = [*given, *(x.root for x in aliases)]
        return {id(x.fake): x.read() for x in aliases if x.sources and roots.count(x.root) == 1}

    values = ng.recompute(run)()
    results = found[0]
    for x in _tensors(results):
        if id(x) in values:
            results = _with_values(recording, results, {id(x): values[id(x)]}, recording.sources(x))
    return results


def _cond(recording: Recording, predicate: Any, *branches_and_operands: Any) -> Any:
    *branches, operands = branches_and_operands
    if not isinstance(predicate, Tensor):
        raise Unsupported("cond on a size")
    for x in _tensors(operands):
        recording.alias(x).read()
    found: list[Any] = []
    axes: list[ng.Axes] = []

    def run(module: fx.GraphModule) -> list[Op]:
        found.append(_without_writes(recording, module, operands))
        values = [recording.read(x) for x in found[-1]]
        axes[:] = axes or [x.axes for x in values]
        return [on(x, own) for x, own in zip(values, axes, strict=True)]

    is_true = reshaped(recording.read(predicate), [])
    values = ng.cond(is_true, *(partial(run, module) for module in branches))
    results = tuple(torch.empty_like(x) for x in found[0])
    for fake, value, *pair in zip(results, values, *found, strict=True):
        recording.bind(fake, value, recording.sources(pair))
    return results


def _users_function(
    recording: Recording,
    forward: fx.GraphModule,
    backward: fx.GraphModule,
    *args: Any,
    non_differentiable_idx: Sequence[int] = (),
    dirty_idx: Sequence[int] = (),
    **_: Any,
) -> Any:
    """An `autograd.Function`. Its backward is translated now, on stand-ins for the cotangents."""
    if dirty_idx:
        raise Unsupported("an autograd.Function that calls mark_dirty")
    sources = [recording.sources(x) for x in args]
    with torch.no_grad():
        results, saved = _inline(recording, forward, *args)
    if not any(sources):
        return results
    inputs = {k: recording.read(x) for k, x in enumerate(args) if isinstance(x, Tensor)}
    listed = results if isinstance(results, list | tuple) else [results]
    outputs = [x for k, x in enumerate(listed) if k not in non_differentiable_idx]
    outputs = [x for x in _tensors(outputs) if x.is_floating_point()]
    if not outputs:
        return results
    whole, parts = _packed([recording.alias(x).constant() for x in outputs])
    stand_in = ng.placeholder(whole.axes, whole.dtype)
    cotangents = dict(zip(map(id, outputs), parts(stand_in), strict=True))
    for x in _tensors(listed):
        cotangents.setdefault(id(x), ng.zeros_like(recording.read(x)))
    seeds = _with_values(recording, listed, cotangents, 0)
    # A second derivative goes through the saved inputs and outputs, and holds all else fixed.
    own_value = ng.placeholder(whole.axes, whole.dtype)
    own = dict(zip(map(id, outputs), parts(own_value), strict=True))
    saved = _with_values(recording, saved, {k: own[k] for k in own.keys() - map(id, args)}, 0)
    found = _without_writes(recording, _with_gradients(backward), [*seeds, *saved])
    gradients = [
        None if found[k] is None else _like(recording.read(found[k]), x) for k, x in inputs.items()
    ]

    def rule(cotangent: Op) -> list[Op | None]:
        return ng.substitute(gradients, {stand_in: cotangent, own_value: made})

    values = parts(made := ng.custom_gradient(whole, list(inputs.values()), rule))
    reached = reduce(or_, (sources[k] for k in inputs if found[k] is not None), 0)
    return _with_values(
        recording, results, dict(zip(map(id, outputs), values, strict=True)), reached
    )


def _with_gradients(backward: fx.GraphModule) -> fx.GraphModule:
    """A copy that leaves gradients on, as they are under `create_graph`. Dynamo turns them off."""
    graph = copy.deepcopy(backward.graph)
    for node in [x for x in graph.nodes if name_of(x) == "_set_grad_enabled"]:
        graph.erase_node(node)
    return fx.GraphModule(backward, graph)


def _packed(values: list[Op]) -> tuple[Op, Callable[[Op], list[Op]]]:
    """One op that holds them all, so that one rule gets all their cotangents; and the way back."""
    if len(values) == 1:
        return values[0], lambda whole: [whole]
    shapes = [shape_of(x) for x in values]
    sizes = [dims.product(shape) for shape in shapes]
    places = list(zip(shapes, sizes, accumulate(sizes), strict=True))
    whole = joined([reshaped(x, [size]) for x, size in zip(values, sizes, strict=True)], 0)
    return whole, lambda x: [reshaped(cut(x, 0, end - n, n), shape) for shape, n, end in places]


def _like(gradient: Op, x: Op) -> Op:
    """Autograd sums a gradient along the dimensions that its input was broadcast along."""
    shape = [1] * (len(gradient.axes) - len(x.axes)) + shape_of(x)
    over = [axis for axis, n in zip(gradient.axes, shape, strict=True) if n == 1]
    return on(reshaped(ng.sum(gradient, over) if over else gradient, shape_of(x)), x.axes)


_REGIONS: dict[str, Callable[..., Any]] = {
    "autograd_function_apply": _users_function,
    "tag_activation_checkpoint": _checkpoint,
    "cond": _cond,
    "wrap": _inline,
    "invoke_subgraph": lambda recording, module, _name, *args: _inline(recording, module, *args),
}
