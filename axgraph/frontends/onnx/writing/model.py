"""`save`."""

from __future__ import annotations

import os
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ValueInfoProto, helper

from axgraph import Axes, Op, graph
from axgraph.errors import report
from axgraph.frontends.onnx.reading.files import code_of
from axgraph.frontends.onnx.writing import (  # noqa: F401  (they fill the table of rules)
    elementwise,
    loops,
    reductions,
    structure,
    windows,
)
from axgraph.frontends.onnx.writing.builder import OPSET, Builder, Data, number
from axgraph.frontends.onnx.writing.files import write
from axgraph.frontends.onnx.writing.lengths import Lengths
from axgraph.frontends.onnx.writing.writer import Tensor, Writer, refusal
from axgraph.graph.dtypes import is_complex
from axgraph.graph.names import encodable
from axgraph.lowering import Source

if TYPE_CHECKING:
    from axgraph.transformers import Transformer


def save(
    transformer: Transformer,
    path: str | os.PathLike[str],
    inputs: Mapping[str, Op],
    outputs: Mapping[str, Op],
) -> None:
    """Write the graph from `inputs` to `outputs` as an ONNX model, with `transformer`'s weights.

    Both are dicts by the names that the model is to use. An input is a placeholder, or any other
    op, at which the graph is then cut. Lengths that are left to the feed stay symbolic. What ONNX
    cannot express raises `ValueError`. A save that fails leaves an older model at `path` as it was.
    """
    _check(inputs, outputs)
    source = Source(list(outputs.values()), list(inputs.values()))
    for op in source.ops:
        if isinstance(op, graph.Assign):
            remedy = "Build the outputs inside `with Layer.inference_mode_on():`, without updates."
            raise refusal(op, f"an ONNX model cannot change {op.storage!r}", remedy)
    computed = graph.all_ops(op for op in source.ops if op not in source.parameters)
    for op in (*inputs.values(), *computed):
        if is_complex(op.dtype):
            raise refusal(op, "ONNX's operators take no complex numbers")
    builder = Builder(reserved=[*inputs, *outputs])
    lengths = Lengths(builder, inputs, [tie for op in computed for tie in op.ties])
    tensors = _weights(transformer, builder, source)
    tensors |= {op: Tensor(builder.widened(name, op.dtype), op.axes) for name, op in inputs.items()}
    writer = Writer(builder, lengths, ChainMap(tensors))
    writer.run(outputs.values())
    for name, op in outputs.items():
        builder.node("Identity", [builder.narrowed(writer.in_order(op), op.dtype)], [name])
    ends = ([_declared(lengths, *entry) for entry in ops.items()] for ops in (inputs, outputs))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(
        builder.graph(Path(path).stem or "model", *ends),
        opset_imports=opsets,
        producer_name="axgraph",
    )
    write(model, builder.arrays, Path(path))


def _check(inputs: Mapping[str, Op], outputs: Mapping[str, Op]) -> None:
    for role, ops in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(ops, Mapping):
            raise ValueError(report(f"{role} must be a dict from names to ops, not {ops!r}"))
        for name, op in ops.items():
            if not (isinstance(name, str) and name and isinstance(op, Op)):
                raise ValueError(report(f"{role} must map names to ops, not {name!r} to {op!r}"))
            if encodable(name) != name:
                problem = f"ONNX cannot store the name {name!r}, which holds a lone surrogate"
                raise ValueError(report(problem, remedy=f"Choose another key in {role}."))
            if not op.has_value:
                raise refusal(op, f"{name!r} has no value")
    if not outputs:
        raise ValueError(report("a model needs at least one output"))
    if both := [name for name in inputs if name in outputs]:
        raise ValueError(report(f"{both[0]!r} names both an input and an output"))


def _weights(transformer: Transformer, builder: Builder, source: Source) -> dict[Op, Tensor]:
    """The stored tensors as they are now. One that is used once is stored as that use needs it."""
    scratch = [op for op in source.storage if op.kind == "temporary"]
    stored: Sequence[Op] = [op for op in source.storage if op not in (*source.parameters, *scratch)]
    with transformer._lock:
        if missing := [op for op in stored if not (op.is_persistent or op in transformer._stored)]:
            problem = "the outputs need tensors that are neither inputs nor stored"
            raise ValueError(report(problem, *map(repr, missing), remedy="List them in inputs."))
        arrays = {op: transformer.get_value(op) for op in stored}
    uses = Counter(arg for op in source.ops for arg in op.args)
    tensors: dict[Op, Tensor] = {op: Tensor(number(0, op.dtype), Axes()) for op in scratch}
    for op, array in arrays.items():
        data = Data(array, (op.given_name or op.kind) if op.is_trainable else None)
        tensors[op] = Tensor(data if uses[op] == 1 else builder.name(data), op.axes)
    return tensors


def _declared(lengths: Lengths, name: str, op: Op) -> ValueInfoProto:
    symbols = [lengths.symbol(axis) for axis in op.axes]
    shape = [encodable(x) if isinstance(x, str) else x for x in symbols]
    declared = helper.make_tensor_value_info(name, code_of(op.dtype), shape)
    for dim, axis in zip(declared.type.tensor_type.shape.dim, op.axes, strict=True):
        if axis.is_named and dim.dim_param != encodable(axis.label):
            dim.denotation = encodable(axis.label)
    return declared
