"""`load`, and the model that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from onnx import ValueInfoProto

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.onnx.reading.files import dtype_of, parsed
from axgraph.frontends.onnx.reading.graphs import Scope, about
from axgraph.frontends.onnx.reading.known import Symbol, importing
from axgraph.frontends.onnx.reading.operators import Operators, opsets_of
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import size_of
from axgraph.lengths import Length


@dataclass(frozen=True)
class Model:
    """An imported model. Each attribute is a dict by ONNX name, in the file's order.

    Attributes:
        inputs: The placeholders to feed.
        outputs: The ops that it computes.
        variables: The trainable weights that the outputs depend on.
    """

    inputs: dict[str, Op]
    outputs: dict[str, Op]
    variables: dict[str, Op]


def load(path: str | os.PathLike[str], lengths: Mapping[str, int] | None = None) -> Model:
    """Read an ONNX file as a graph that can be run, differentiated and trained.

    Symbolic dimensions become axes of those names. `lengths` fixes some of them; the others are
    taken from the arrays that are fed. A file that is faulty, or that uses what axgraph does not
    support, raises a `ValueError` that names the file and the cause.
    """
    path = Path(path)
    with about(f"cannot load {str(path)!r}"), importing():
        proto = parsed(path)
        operators = Operators(proto)
        operators.check(proto)
        scope = Scope(path, operators, opsets_of(proto))
        scope.store(proto.graph)
        fed = [entry for entry in proto.graph.input if entry.name not in scope.values]
        names = _AxisNames(fed, lengths or {})
        inputs = {entry.name: names.placeholder(entry) for entry in fed}
        scope.values.update(inputs)
        scope.run_main(proto.graph)
        outputs = {e.name: names.output(e, scope.value(e.name)) for e in proto.graph.output}
    return Model(inputs, outputs, _variables(outputs.values()))


def _variables(outputs: Iterable[Op]) -> dict[str, Op]:
    stored = [op for op in graph.ordered(outputs) if op.is_trainable]
    prefix = "" if not stored or stored[0].scope is None else f"{stored[0].scope.given_name}/"
    in_order = sorted(stored, key=lambda op: op.serial)
    return {str(op.given_name).removeprefix(prefix): op for op in in_order}


def _declared(entry: ValueInfoProto) -> list[Any]:
    return list(entry.type.tensor_type.shape.dim)


def _symbol_name(entry: ValueInfoProto, position: int) -> str | None:
    """The name of an input's dimension, unless it has a fixed length."""
    dim = _declared(entry)[position]
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return None
    return dim.dim_param if dim.dim_param not in ("", "?") else f"{entry.name}_{position}"


class _AxisNames:
    """Names the axes of a model's inputs and outputs."""

    def __init__(self, inputs: list[ValueInfoProto], lengths: Mapping[str, int]) -> None:
        names = [_symbol_name(entry, k) for entry in inputs for k in range(len(_declared(entry)))]
        self._symbols = {name: Symbol(name, None) for name in names if name is not None}
        for name, length in lengths.items():
            if name not in self._symbols:
                choices = ", ".join(map(repr, self._symbols)) or "none"
                raise ValueError(f"it has no symbolic dimension {name!r}; it has {choices}")
            if not isinstance(length, Integral) or isinstance(length, bool) or length < 0:
                raise ValueError(f"the length of {name!r} must be a whole number, not {length!r}")
            self._symbols[name].set(int(length))

    def placeholder(self, entry: ValueInfoProto) -> Op:
        with about(f"input {entry.name!r}"):
            _require_tensor(entry.type.HasField("tensor_type"))
            if not entry.type.tensor_type.HasField("shape"):
                raise ValueError("the model does not say how many dimensions it has")
            labels: list[tuple[str, Length]] = []
            for position, dim in enumerate(_declared(entry)):
                name = _symbol_name(entry, position)
                fixed = (dim.denotation, Length(dim.dim_value))
                labels.append(fixed if name is None else (name, self._symbols[name]))
            dtype = dtype_of(entry.type.tensor_type.elem_type)
            return ng.placeholder(_axes(labels), dtype, name=entry.name)

    def output(self, entry: ValueInfoProto, x: Any) -> Op:
        """`x` on axes that are named after the symbols that they follow, or as `entry` has them."""
        with about(f"output {entry.name!r}"):
            _require_tensor(isinstance(x, Op))
        declared = _declared(entry) if len(_declared(entry)) == len(x.axes) else None
        labels = []
        for position, axis in enumerate(x.axes):
            name = declared[position].denotation or declared[position].dim_param if declared else ""
            extent = dims.extent(size_of(axis))
            if name in self._symbols and self._symbols[name].value == extent.value is not None:
                extent = self._symbols[name]
            labels.append((extent.name if isinstance(extent, Symbol) else name, extent))
        return graph.Rename(x, _axes(labels), "onnx")


def _require_tensor(is_tensor: bool) -> None:
    if not is_tensor:
        raise ValueError("only tensors are supported, not sequences, maps or optional values")


def _axes(labels: list[tuple[str, Length]]) -> Axes:
    """Axes with these names, if any, and lengths. A name that is repeated gets a suffix."""
    axes: list[Axis] = []
    given, used = {name for name, _ in labels}, set()
    for name, extent in labels:
        unique, repeats = name, 0
        while name and (unique in used or (repeats and unique in given)):
            repeats += 1
            unique = f"{name}_{repeats}"
        used.add(unique)
        is_batch = not repeats and name.lower() in ("batch", "batch_size", "data_batch")
        axes.append(Axis(name=unique or None, batch=is_batch or None).with_extent(extent))
    return Axes(axes)
