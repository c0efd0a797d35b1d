"""Whether a file's tensor fits a model's, and what kind of state that is."""

from __future__ import annotations

import numpy as np

from axgraph.graph import Storage
from axgraph.training.checkpoint_file import Tensor
from axgraph.training.stored import axis_names, pair_axes


def is_of_optimizer(op: Storage) -> bool:
    return "state_of" in op.metadata


def is_scratch(op: Storage) -> bool:
    return op.metadata.get("scratch") is True


def arranged(tensor: Tensor, op: Storage, shape: tuple[int, ...]) -> np.ndarray | None:
    """The tensor's array with its dimensions in the order of `op`'s axes, if it fits."""
    names, owner = axis_names(op.axes), op.metadata.get("state_of", op)
    # In older files an ensemble's members shared what a layer's `__init__` made.
    is_shared = isinstance(owner, Storage) and "made_by_init" in owner.metadata
    lacking = max(len(names) - len(tensor.axes), 0) if is_shared else 0
    order = pair_axes(tensor.axes, names[lacking:])
    value = None if order is None else tensor.array.transpose(order)
    if value is not None and lacking:
        value = np.broadcast_to(value, shape[:lacking] + value.shape)
    fits = value is not None and (value.shape, value.dtype) == (shape, op.dtype)
    return value if fits else None
