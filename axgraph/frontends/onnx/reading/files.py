"""Opening a model's file, and reading the tensors that it stores."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from axgraph.graph.dtypes import as_dtype
from axgraph.support.files import expanded

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"} | {
    name: name.lower()
    for name in ["BOOL", "FLOAT16", "BFLOAT16"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}


def dtype_of(code: int) -> np.dtype:
    """The dtype for one of ONNX's element types."""
    name = TensorProto.DataType.Name(code)
    if name not in _DTYPES:
        raise ValueError(f"the element type {name} is not supported")
    return as_dtype(_DTYPES[name])


def code_of(dtype: np.dtype) -> int:
    """ONNX's element type for a dtype."""
    name = next(name for name, ours in _DTYPES.items() if ours == dtype.name)
    return TensorProto.DataType.Value(name)


def parsed(path: Path) -> onnx.ModelProto:
    """The model in the file, without its external data."""
    try:
        model = onnx.ModelProto.FromString(expanded(path).read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.ir_version > 0 and model.graph.output and model.opset_import):
        raise ValueError("it is not an ONNX model, or it is cut off")
    return model


def array_of(tensor: TensorProto, path: Path) -> np.ndarray:
    """The data of a tensor of the model at `path`."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ValueError(f"tensor {tensor.name!r} has the shape {shape}")
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _external_bytes(tensor, expanded(path), math.prod(shape) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)
    try:
        return numpy_helper.to_array(tensor).view(dtype)
    except ValueError:
        raise ValueError(f"the data of tensor {tensor.name!r} does not fit {shape}") from None


def _external_bytes(tensor: TensorProto, path: Path, count: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = Path(entries.get("location", "")), int(entries.get("offset", 0))
    what = f"the data of tensor {tensor.name!r}, in {str(location)!r},"
    file = (path.parent / location).resolve()
    if location.is_absolute() or ".." in location.parts or not _belongs(path, location):
        raise ValueError(f"{what} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{what} is missing")
    if int(entries.get("length", count)) != count or not 0 <= offset <= file.stat().st_size - count:
        raise ValueError(f"{what} is cut off, or does not fit the tensor's shape")
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(count)


def _belongs(model: Path, location: Path) -> bool:
    """Whether the links from `location` end in the model's folder, or in its download cache.

    In Hugging Face's cache, the model and its data are links into `<cache>/<repository>/blobs`.
    From huggingface_hub 2 on, either may lead on to `<cache>/blobs/<prefix>/<hash>`.
    """
    data = model.parent / location
    file, blobs = data.resolve(), _linked_folder(model)
    if any(map(file.is_relative_to, (model.parent.resolve(), blobs, model.resolve().parent))):
        return True
    is_a_blob = model.is_symlink() and blobs.name == "blobs" and _linked_folder(data) == blobs
    return is_a_blob and file.parent.parent == blobs.parent.parent / "blobs"


def _linked_folder(path: Path) -> Path:
    """The folder that holds `path`, after one step if it is a link."""
    return (path.parent / path.readlink() if path.is_symlink() else path).parent.resolve()
