"""Writing a model's file and its external data, so that a failure leaves the older ones whole."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto

from axgraph.frontends.onnx.reading.files import parsed
from axgraph.frontends.onnx.writing.builder import raw_bytes
from axgraph.support.files import expanded, naming, replacing_together

LARGEST_FILE = 2**31 - 2**26
"""A file cannot exceed 2 GiB. If it would have more bytes than this, its data goes beside it."""

_SMALLEST_EXTERNAL = 1024  # shape inference reads small tensors, and only from the model's file
_ALIGNMENT = 4096  # which ONNX asks of offsets, so that runtimes can map the data


def write(model: ModelProto, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Store `model`, whose tensors have yet to be given their data, the `arrays` of their names."""
    with naming(path):
        _write(model, arrays, expanded(path))


def _write(model: ModelProto, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    tensors = [(tensor, arrays[tensor.name]) for tensor in _tensors(model)]
    is_large = model.ByteSize() + sum(array.nbytes for _, array in tensors) > LARGEST_FILE
    data, is_ours = _data_file(path)
    with replacing_together() as drafts:
        stream = drafts.open(data, like=path) if is_large else None
        if is_ours and not is_large:
            drafts.remove(data)
        main = drafts.open(path)
        for tensor, array in tensors:
            if stream is None or array.nbytes < _SMALLEST_EXTERNAL:
                tensor.raw_data = bytes(raw_bytes(array))
            else:
                _append(stream, data.name, tensor, array)
        main.write(model.SerializeToString())


def _tensors(model: ModelProto) -> list[TensorProto]:
    """The weights and constants, which we put in the outermost graph."""
    nodes = [node for node in model.graph.node if node.op_type == "Constant"]
    return [*model.graph.initializer, *(value.t for node in nodes for value in node.attribute)]


def _data_file(path: Path) -> tuple[Path, bool]:
    """Where the data of a model at `path` goes, and whether an older model there keeps its own so.

    A file that the older model does not refer to is passed over: a renamed model may need it.
    """
    stem = re.sub("[\ud800-\udfff]", "_", path.name)
    names = itertools.chain([f"{stem}.data"], (f"{stem}.{k}.data" for k in itertools.count(1)))
    usual = re.compile(re.escape(stem) + r"(\.\d+)?\.data")
    taken = set(filter(usual.fullmatch, os.listdir(path.parent) if path.is_file() else ()))
    if taken and (ours := [x for x in taken & _locations(path) if path.with_name(x).is_file()]):
        return path.with_name(min(ours)), True
    free = (path.with_name(name) for name in names)
    return next(file for file in free if not os.path.lexists(file)), False


def _locations(path: Path) -> set[str]:
    try:
        tensors = _tensors(parsed(path))
    except (OSError, ValueError):
        return set()
    return {x.value for tensor in tensors for x in tensor.external_data if x.key == "location"}


def _append(stream: BinaryIO, location: str, tensor: TensorProto, array: np.ndarray) -> None:
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    tensor.data_location = TensorProto.EXTERNAL
    entries = {"location": location, "offset": stream.tell(), "length": array.nbytes}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    stream.write(raw_bytes(array))
