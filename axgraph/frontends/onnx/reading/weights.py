"""A model's initialisers as variables, stored statistics and constants."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto

import axgraph as ng
from axgraph.frontends.onnx.reading.files import array_of
from axgraph.frontends.onnx.reading.operators import all_nodes
from axgraph.frontends.positional.tensors import new_axes
from axgraph.graph.dtypes import is_float

_ATTRIBUTE_PATH = r"[\w.]*[^\W\d][\w.]*"  # as in `blocks.0.scale`
_FOLDED = r"onnx::\w+"  # a value that the exporter has worked out from parameters


def take_weights(
    model: ModelProto, path: Path, about: Callable[[str], AbstractContextManager[None]]
) -> list[ng.Op]:
    """An op for each initialiser. In `model` it leaves only the name, and the op's number."""
    weights: list[ng.Op] = []
    is_traced = _is_traced_by_pytorch(model)
    sources = _separate_copies(model.graph) if is_traced else {}
    named: dict[str, ng.Op] = {}
    for graph in _graphs_in(model):
        if graph.sparse_initializer:
            raise ValueError("sparse initialisers are not supported")
        statistics = _running_statistics(graph)
        for tensor in graph.initializer:
            name = tensor.name
            is_parameter = is_traced and re.fullmatch(_ATTRIBUTE_PATH, name) is not None
            with about(f"initialiser {name!r}"):
                op = _stored(array_of(tensor, path), name, name in statistics, is_parameter)
                tensor.CopyFrom(TensorProto(name=name, int64_data=[len(weights)]))
            if name in sources or (op.is_persistent and not op.axes):  # for older checkpoints
                twin = named[sources[name]] if name in sources and op.axes else None
                for each in [op] if twin is None else [op, twin]:
                    each.metadata["formerly_stored_in"] = twin
            named[name] = op
            weights.append(op)
    return weights


def weights_of(graph: GraphProto, weights: list[ng.Op]) -> dict[str, ng.Op]:
    """Those of a graph's own initialisers, by name."""
    return {tensor.name: weights[tensor.int64_data[0]] for tensor in graph.initializer}


def _stored(data: np.ndarray, name: str, is_statistic: bool, is_parameter: bool) -> ng.Op:
    """Most scalars are a formula's constants, so one trains only if it is known as a parameter."""
    axes = new_axes(data.shape)
    if not (is_float(data.dtype) and data.size and (data.ndim or is_parameter)):
        return ng.constant(data, axes, data.dtype)
    storage = ng.persistent_tensor if is_statistic else ng.variable
    return storage(axes, data.dtype, data, name=name)


def _graphs_in(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for owner in (model.graph, *model.functions):
        for node in all_nodes(owner.node):
            yield from (a.g for a in node.attribute if a.type == AttributeProto.GRAPH)


def _is_traced_by_pytorch(model: ModelProto) -> bool:
    """Whether `torch.onnx.export(dynamo=False)` wrote it, which keeps constants in nodes.

    The other exporter keeps them in initialisers. It leaves metadata, and names them `val_0`, …
    """
    graph = model.graph
    return (
        model.producer_name == "pytorch"
        and not any(getattr(x, "metadata_props", None) for x in (graph, *graph.node))
        and not any(re.fullmatch(r"val_\d+", tensor.name) for tensor in graph.initializer)
    )


def _separate_copies(graph: GraphProto) -> dict[str, str]:
    """Give each weight its own initialiser again, and return the name that each is a copy of.

    Of weights that are merely equal the exporter stores one, and an `Identity` under the name of
    each other. One that is tied has a single name, and no such node.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    outputs, sources = {entry.name for entry in graph.output}, {}
    for k, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Identity" or len(node.input) != 1 or len(node.output) != 1:
            continue
        (source,), (name,) = node.input, node.output
        is_weight = re.fullmatch(f"{_ATTRIBUTE_PATH}|{_FOLDED}", name) and name not in outputs
        if source in tensors and is_weight:
            copy = graph.initializer.add()
            copy.CopyFrom(tensors[source])
            copy.name, sources[name] = name, source
            graph.node[k].output[0] = ""  # the node stays, so that the others keep their numbers
    return sources


def _running_statistics(graph: GraphProto) -> set[str]:
    """The values that are, or are merely passed on as, a batch norm's mean or variance."""
    names: set[str] = set()
    for node in reversed(list(all_nodes(graph.node))):
        if node.op_type == "BatchNormalization":
            names.update(node.input[3:5])
        elif node.op_type in ("Identity", "Cast") and names.intersection(node.output):
            names.update(node.input)
    return names
