"""Which operators can be imported: by an importer, or as a function of other operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from axgraph import Op
from axgraph.frontends.onnx import importers  # noqa: F401  (it fills the table)
from axgraph.frontends.onnx.reading.files import code_of
from axgraph.frontends.onnx.reading.registry import NEWEST_OPSET, Importer, importer_for

Opsets = Mapping[str, int]

_DEFINED_BEYOND_REACH = ("SequenceMap",)  # its function uses what is not supported


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def title(node: NodeProto) -> str:
    """The operator's name, after its domain if that is not the standard one."""
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else str(node.op_type)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """`nodes`, and those of the graphs in their attributes."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from all_nodes(attribute.g.node)


def standard_way(name: str, opset: int) -> Importer | defs.OpSchema | None:
    """The importer of a standard operator, or else the schema that defines it as a function."""
    if opset > defs.onnx_opset_version() or not defs.has(name):
        return None
    try:
        schema = defs.get_schema(name, opset)
    except defs.SchemaError:
        return None
    entry = importer_for(name, opset)
    if entry is not None and schema.since_version <= NEWEST_OPSET:
        return entry
    return schema if _body_versions(schema) and name not in _DEFINED_BEYOND_REACH else None


def _body_versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def standard_body(schema: Any, node: NodeProto, inputs: Sequence[Any], opset: int) -> FunctionProto:
    """The function that the standard gives for a node with these inputs."""
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(x).SerializeToString() for x in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    if not data:
        raise ValueError("the standard does not define it for these inputs")
    body = FunctionProto.FromString(data)
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    body.attribute_proto.extend(default for default in defaults if default.type)
    return body


def _type_of(x: Any) -> onnx.TypeProto:
    if not isinstance(x, Op):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(code_of(x.dtype), x.axes.lengths)


class Operators:
    """The operators of one model: the standard ones, and the functions that it defines."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def way(self, node: NodeProto, opsets: Opsets) -> Any:
        """The node's importer, function or schema; None if it has none."""
        if (key := (node.domain, node.op_type, node.overload)) in self._functions:
            return self._functions[key]
        if _domain(node.domain) or not isinstance(node.op_type, str):
            return None
        return standard_way(node.op_type, opsets.get("", 0))

    def check(self, model: onnx.ModelProto) -> None:
        """Refuse a model that has unsupported operators, naming them all."""
        opsets, newest = opsets_of(model), defs.onnx_opset_version()
        if opsets.get("", 0) > newest:
            raise ValueError(
                f"it uses operator set {opsets['']}, but the installed onnx package ends at "
                f"{newest}\nRun: pip install --upgrade onnx"
            )
        missing, seen, pending = set(), set(), [(model.graph.node, opsets)]
        for nodes, own in pending:  # the list grows as functions are met
            for node in all_nodes(nodes):
                way = self.way(node, own)
                if way is None:
                    missing.add(title(node))
                elif isinstance(way, FunctionProto) and id(way) not in seen:
                    seen.add(id(way))
                    pending.append((way.node, opsets | opsets_of(way)))
        if missing:
            raise ValueError(f"these operators are not supported: {', '.join(sorted(missing))}")
