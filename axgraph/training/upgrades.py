"""Bringing what an earlier release saved to the state that a model has today.

An optimizer says, in a tensor's metadata, how to do without it. `formerly` is the role under which
a file may hold it, and `if_missing` the number to fill it with otherwise.

The ONNX importer says which tensors were once constants, or tied to others that were merely equal.
Their `formerly_stored_in` is None, or the one tensor that stood for them all.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping

import numpy as np

from axgraph.graph import Storage
from axgraph.ir.nodes import Slot
from axgraph.training.checkpoint_file import Tensor
from axgraph.training.stored import axis_names
from axgraph.training.traits import Traits

Keyed = Mapping[str, tuple[Storage, Slot]]


def state_traits(tensors: Mapping[str, Tensor]) -> dict[str, Traits]:
    """For a file without traits, the role and variable of optimizer state, as its key has them."""
    traits = {}
    for key in (key for key, tensor in tensors.items() if tensor.of_optimizer):
        name = re.sub(r"#\d+$", "", key)
        owner, _, role = name.rpartition("/")
        traits[key] = Traits.from_json([role, owner] if owner in tensors else [name])
    return traits


def refiled(
    ops: Mapping[str, Storage],
    saved: Mapping[str, Traits],
    pairs: Mapping[str, str],
    fits: Callable[[str, str], bool],
) -> dict[str, str]:
    """More `pairs` of the model's keys with the file's, for state that is filed otherwise there.

    It had another role, or it is a count for several variables. That is filed under the first of
    them, and which comes first depends on how the layers are built.
    """
    saved_keys = {op: pairs[key] for key, op in ops.items() if key in pairs}
    taken = set(pairs.values())
    left = {key: x for key, x in saved.items() if x.owner is not None and key not in taken}
    found = {}
    for key, op in ops.items():
        if key in pairs or not op.metadata.keys() & {"formerly", "shared_by"}:
            continue
        role = op.metadata.get("formerly", op.metadata["role"])
        owners = set(map(saved_keys.get, op.metadata.get("shared_by", [op.metadata["state_of"]])))
        for other, traits in left.items():
            if traits.name == role and traits.owner in owners and fits(key, other):
                found[key] = other
                del left[other]
                break
    return found


def fills(ops: Iterable[Storage], loaded: Container[Storage]) -> dict[Storage, np.ndarray]:
    """Values for those of `ops` that a file need not have, where it has their variable."""
    return {
        op: np.broadcast_to(np.array(fill, op.dtype), op.axes.lengths)
        for op in ops
        if op not in loaded
        and (fill := op.metadata.get("if_missing")) is not None
        and op.metadata["state_of"] in loaded
    }


def stand_ins(keyed: Keyed, pairs: Mapping[str, str]) -> dict[str, Tensor]:
    """The `fills`, as if a checkpoint held them."""
    keys = {op: key for key, (op, _) in keyed.items()}
    values = fills(keys, {op for op, key in keys.items() if key in pairs})
    return {keys[op]: Tensor(x, axis_names(op.axes), True) for op, x in values.items()}


def once_unstored(keyed: Keyed, found: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What a checkpoint implies for such tensors, and for an optimizer's state of them."""

    def place(op: Storage) -> tuple[Storage, str | None]:
        return op.metadata.get("state_of", op), op.metadata.get("role")

    saved = {place(op): found[key] for key, (op, _) in keyed.items() if key in found}
    implied = {}
    for key, (op, slot) in keyed.items():
        owner, role = place(op)
        if not found or key in found or "formerly_stored_in" not in getattr(owner, "metadata", ()):
            continue
        former = owner.metadata["formerly_stored_in"]
        if former is None or (former, None) in saved:
            twin = saved.get((former, role))
            value = np.broadcast_to(slot.initial, slot.shape) if twin is None else twin.array
            implied[key] = Tensor(value, axis_names(op.axes), role is not None)
    return implied
