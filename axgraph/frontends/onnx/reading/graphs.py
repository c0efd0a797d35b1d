"""The walk over a graph's nodes, and into the graphs and functions that they hold."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

import axgraph as ng
from axgraph.errors import Location
from axgraph.frontends.onnx.reading import known
from axgraph.frontends.onnx.reading.files import array_of
from axgraph.frontends.onnx.reading.operators import (
    Operators,
    Opsets,
    opsets_of,
    standard_body,
    title,
)
from axgraph.frontends.onnx.reading.registry import Importer
from axgraph.frontends.onnx.reading.shape_arithmetic import followed, may_be_followed
from axgraph.frontends.onnx.reading.weights import weights_of
from axgraph.frontends.positional.dims import OpenLength
from axgraph.graph.context import changed_context

DEEPEST = 50
"""How many functions may call each other in a row."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Turn whatever a faulty model causes into a `ValueError` that begins with `subject`."""
    try:
        yield
    except OpenLength as error:
        raise ValueError(f"{subject}: {known.asking_for([error.size.extent])}") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise ValueError(f"{subject}: {error}") from error


@dataclass
class Scope:
    """What a node can refer to: `values` by name, and the `attributes` of its function's call."""

    path: Path
    operators: Operators
    opsets: Opsets
    weights: list[ng.Op]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def store(self, graph: GraphProto) -> None:
        """Let the nodes refer to a graph's initialisers."""
        self.values.update(weights_of(graph, self.weights))

    def value(self, name: str) -> Any:
        if name not in self.values:
            raise ValueError(f"nothing gives the value {name!r} before it is used")
        return self.values[name]

    def run_main(self, graph: GraphProto) -> None:
        """Import the model's own graph. Its ops give their node's number as their line."""
        for number, node in enumerate(graph.node):
            with changed_context(location=Location(f"{self.path.name}#{node.op_type}", number)):
                self.run([node])

    def run(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            with about(f"{title(node)} node {node.name or next(iter(node.output), '')!r}"):
                inputs = [self.value(name) if name else None for name in node.input]
                results = self._results(node, inputs)
                if any(node.output[len(results) :]):
                    raise ValueError(f"only its first {len(results)} outputs are supported")
                self.values.update(zip(node.output, results, strict=False))

    def _results(self, node: NodeProto, inputs: list[Any]) -> Sequence[Any]:
        way, attributes = self.operators.way(node, self.opsets), self._attributes(node)
        if way is None:
            raise ValueError("the operator is not supported")
        if isinstance(way, Importer):
            return self._imported(way, node, inputs, attributes)
        if not isinstance(way, FunctionProto):
            call = helper.make_node(node.op_type, node.input, node.output)
            call.attribute.extend(attributes.values())
            way = standard_body(way, call, inputs, self.opsets[""])
        return self._called(way, inputs, attributes)

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        """The node's attributes, with those that refer to its function's filled in."""
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif attribute.ref_attr_name in self.attributes:
                found[attribute.name] = copy = AttributeProto()
                copy.CopyFrom(self.attributes[attribute.ref_attr_name])
                copy.name = attribute.name
        return found

    def _imported(
        self, way: Importer, node: NodeProto, inputs: list[Any], protos: Mapping[str, Any]
    ) -> Sequence[Any]:
        attributes = {
            name: self._plain(helper.get_attribute_value(a)) for name, a in protos.items()
        }
        while inputs and inputs[-1] is None:
            inputs.pop()

        def run(operands: Sequence[Any]) -> Sequence[Any]:
            return way(operands, attributes, len(node.output))[: len(node.output)]

        results = run(inputs)
        if any(map(known.is_symbolic, inputs)):
            results = followed(node.op_type, inputs, attributes, results, run)
        elif all(x is None or known.is_constant(x) for x in inputs):
            return [known.folded(x) for x in results]

        def once_measured() -> Sequence[Any]:
            operands = [None if x is None else known.measured(x) for x in inputs]
            return followed(node.op_type, operands, attributes, results, run)

        is_fed = all(x is None or getattr(x, "is_placeholder", False) for x in inputs)
        if may_be_followed(node.op_type, inputs, results) and not is_fed:
            known.follow_later(results, once_measured)
        return results

    def _plain(self, value: Any) -> Any:
        """An attribute's value as importers take it."""
        if isinstance(value, list):
            return [self._plain(entry) for entry in value]
        if isinstance(value, TensorProto):
            return array_of(value, self.path)
        if isinstance(value, GraphProto):
            return Subgraph(self, value)
        return value.decode() if isinstance(value, bytes) else value

    def _called(
        self, function: FunctionProto, inputs: list[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        if self.depth == DEEPEST:
            raise ValueError(f"functions call each other more than {DEEPEST} deep")
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = replace(
            self,
            opsets={**self.opsets, **opsets_of(function)},
            values=ChainMap(given),
            attributes={default.name: default for default in function.attribute_proto}
            | dict(attributes),
            depth=self.depth + 1,
        )
        inner.run(function.node)
        return [inner.values.get(name) for name in function.output]


class Subgraph:
    """A graph in an attribute, as a function from ops to ops. It sees the values around it."""

    def __init__(self, outer: Scope, graph: GraphProto) -> None:
        self._graph = graph
        self._scope = replace(outer, values=outer.values.new_child())
        self._scope.store(graph)

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [entry.name for entry in self._graph.input]
        if len(names) != len(inputs):
            raise ValueError(f"its graph takes {len(names)} inputs, not {len(inputs)}")
        given = dict(zip(names, inputs, strict=True))
        inner = replace(self._scope, values=self._scope.values.new_child(given))
        inner.run(self._graph.node)
        return [inner.value(entry.name) for entry in self._graph.output]
