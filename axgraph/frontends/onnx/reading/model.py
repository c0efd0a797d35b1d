"""`load`, and the model that it returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from onnx import ModelProto, ValueInfoProto

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.axes import SERIALS
from axgraph.errors import report
from axgraph.frontends.onnx.reading.files import dtype_of, parsed
from axgraph.frontends.onnx.reading.graphs import Scope, about
from axgraph.frontends.onnx.reading.known import Symbol, importing
from axgraph.frontends.onnx.reading.operators import Operators, opsets_of
from axgraph.frontends.onnx.reading.weights import take_weights, weights_of
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.tensors import size_of
from axgraph.lengths import Length
from axgraph.nn import SubGraph
from axgraph.nn.imported import Imported, with_adapters


class Model(Imported):
    """An imported model, with dicts by ONNX name, in the file's order.

    It is also a layer. A call takes an op for each input, by position or by name, with its axes in
    the file's order. It gives the one output, or else a dict of them.
    """

    _has_own_inputs = True

    def __init__(self, path: Path, lengths: Mapping[str, int]) -> None:
        super().__init__("onnx_model")
        proto = parsed(path)
        Operators(proto).check(proto)
        self._path, self._weights = path, take_weights(proto, path, about)
        self._serialised = proto.SerializeToString()
        stored = weights_of(proto.graph, self._weights)
        fed = [entry for entry in proto.graph.input if entry.name not in stored]
        self._names = _AxisNames(fed, lengths)
        self._inputs = {entry.name: self._names.placeholder(entry) for entry in fed}
        self._output_names = list(dict.fromkeys(entry.name for entry in proto.graph.output))
        self(*self._inputs.values())

    @property
    def inputs(self) -> dict[str, Op]:
        """The placeholders to feed."""
        return self._inputs

    @property
    def outputs(self) -> dict[str, Op]:
        """The ops that it computes from those."""
        return dict(zip(self._output_names, self._calls[0].results, strict=True))

    @property
    def variables(self) -> dict[str, Op]:
        """The trainable weights that the outputs depend on."""
        return {name: op for name, op in self._used().items() if op.is_trainable}

    @property
    def buffers(self) -> dict[str, Op]:
        """The running statistics of its batch norms."""
        return {name: op for name, op in self._used().items() if not op.is_trainable}

    def _used(self) -> dict[str, Op]:
        reached = set(graph.ordered(self._calls[0].results))
        stored = [op for op in self._weights if isinstance(op, graph.Storage) and op in reached]
        prefix = "" if not stored or stored[0].scope is None else f"{stored[0].scope.given_name}/"
        return {str(op.given_name).removeprefix(prefix): op for op in stored}

    @SubGraph.scope_op_creation
    def __call__(self, /, *args: Op, training: bool | None = None, **named: Op) -> Any:
        since, given = next(SERIALS), self._matched(args, named)
        theirs: dict[Length, Axis] = {}  # the caller's axis for each symbolic dimension
        fed = {name: _fitted(name, x, self._inputs[name], theirs) for name, x in given.items()}
        proto = ModelProto.FromString(self._serialised)
        scope = Scope(self._path, Operators(proto), opsets_of(proto), self._weights)
        scope.store(proto.graph)
        scope.values.update(fed)
        with importing():
            scope.run_main(proto.graph)
        values = {e.name: (e, scope.value(e.name)) for e in proto.graph.output}.values()
        if self.initialized:
            pairs = zip(values, self.outputs.values(), strict=True)
            results = [_named_like(x, own, theirs) for (_, x), own in pairs]
        else:
            results = [self._names.output(entry, x) for entry, x in values]
        outputs = dict(zip(self._output_names, with_adapters(results, since), strict=True))
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def _matched(self, args: Sequence[Op], named: dict[str, Op]) -> dict[str, Op]:
        given = dict(zip(self._inputs, args, strict=False)) | named
        is_whole = given.keys() == self._inputs.keys() and len(given) == len(args) + len(named)
        if not is_whole or not all(isinstance(x, Op) for x in given.values()):
            problem = f"{self.name}: expected one op for each of the inputs {list(self._inputs)}"
            raise ValueError(report(problem))
        return {name: given[name] for name in self._inputs}


def _fitted(name: str, x: Op, own: Op, theirs: dict[Length, Axis]) -> Op:
    """`x` in the place of the model's `own` placeholder."""
    if x.dtype != own.dtype or len(x.axes) != len(own.axes):
        raise ValueError(report(f"the input {name!r} must be {own.dtype}{own.axes}, not {x!r}"))
    axes = []
    for axis, given in zip(own.axes, x.axes, strict=True):
        first = theirs.setdefault(axis.extent, given) if isinstance(axis.extent, Symbol) else axis
        axes.append(axis.with_extent(first.extent) if axis.length is None else axis)
    return x if x is own else graph.Rename(x, Axes(axes), "onnx")


def _named_like(x: Op, own: Op, theirs: Mapping[Length, Axis]) -> Op:
    """`x` on the axes of the model's `own` output, but for those that come from the caller."""
    axes: list[Axis] = []
    for axis, computed in zip(own.axes, x.axes, strict=True):
        axis = theirs.get(axis.extent, axis)
        axis = Axis() if axis in axes else axis
        size = size_of(computed)
        axes.append(axis if size_of(axis) == size else axis.with_extent(dims.extent(size)))
    return graph.Rename(x, Axes(axes), "onnx")


def load(path: str | os.PathLike[str], lengths: Mapping[str, int] | None = None) -> Model:
    """Read an ONNX file as a graph that can be run, differentiated and trained.

    Symbolic dimensions become axes of those names. `lengths` fixes some of them; the others are
    taken from the arrays that are fed. A file that is faulty, or that uses what axgraph does not
    support, raises a `ValueError` that names the file and the cause.
    """
    path = Path(path)
    with about(f"cannot load {str(path)!r}"):
        return Model(path, lengths or {})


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
