"""Bringing what an earlier release saved to the state that a model has today.

An optimizer says, in a tensor's metadata, how to do without it. `formerly` is the role under which
a file may hold it, and `if_missing` the number to fill it with otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

import numpy as np

from axgraph.graph import Storage
from axgraph.ir.nodes import Slot
from axgraph.training.checkpoint_file import Contents, Tensor
from axgraph.training.stored import axis_names
from axgraph.transformers import Transformer

Keyed = Mapping[str, tuple[Storage, Slot]]


def former_pairs(
    keyed: Keyed, contents: Contents, pairs: Mapping[str, str], fits: Callable[[str, str], bool]
) -> dict[str, str]:
    """More `pairs` of the model's keys with the file's, for state that had another role."""
    saved_keys = {op: pairs[key] for key, (op, _) in keyed.items() if key in pairs}
    taken = set(pairs.values())
    left = [key for key, x in contents.tensors.items() if x.of_optimizer and key not in taken]
    found = {}
    for key, (op, _) in keyed.items():
        if key in pairs or (role := op.metadata.get("formerly")) is None:
            continue
        # A count for several variables may have been filed under another of them.
        owner = saved_keys.get(op.metadata["state_of"], "?") if op.axes else ""
        candidates = [x for x in left if x.endswith(f"{owner}/{role}") and fits(key, x)]
        if candidates:
            found[key] = candidates[0]
            left.remove(candidates[0])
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


def under_todays_names(
    transformer: Transformer, saved: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """A file's part of the transformer's own state, by the names that its slots have now."""
    rename = getattr(transformer._rewriter, "renamed", None)
    return saved if rename is None else rename(saved)
