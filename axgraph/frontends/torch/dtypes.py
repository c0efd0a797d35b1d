"""PyTorch's dtypes as NumPy's, and which of its tensors we can compute with."""

from __future__ import annotations

import numpy as np
import torch

from axgraph import Op, graph
from axgraph.frontends.positional.tensors import new_axes
from axgraph.graph.dtypes import as_dtype

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"
NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {
    getattr(torch, name): as_dtype(name) for name in _NAMES.split()
}
TORCH_DTYPES: dict[np.dtype, torch.dtype] = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


class Unsupported(Exception):
    """What a graph does here cannot be translated. The message names the operator or the cause."""


def require_plain(x: torch.Tensor) -> None:
    """Refuse all but a dense array of real numbers in the processor's memory."""
    if x.device.type != "cpu":
        raise Unsupported(f"a tensor on {x.device.type}")
    if x.layout != torch.strided or x.is_nested:
        raise Unsupported("a sparse or nested tensor")
    if x.dtype not in NUMPY_DTYPES:
        raise Unsupported(f"a tensor of {x.dtype}")
    if x.is_neg():
        raise Unsupported("a lazily negated tensor")


def to_numpy(x: torch.Tensor) -> np.ndarray:
    """A copy of a real tensor's values."""
    values = x.detach().cpu()
    values = values.float() if x.dtype == torch.bfloat16 else values  # NumPy's own have none such
    return values.numpy().astype(NUMPY_DTYPES[x.dtype])


def from_numpy(x: np.ndarray) -> torch.Tensor:
    dtype = TORCH_DTYPES[x.dtype]
    return torch.from_numpy(x.astype(np.float32) if dtype == torch.bfloat16 else x).to(dtype)


def constant_of(x: torch.Tensor) -> Op:
    return graph.Constant(to_numpy(x), new_axes(x.shape))
