"""Saving and loading a transformer's state."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from axgraph.errors import warn
from axgraph.graph import Storage
from axgraph.graph.names import printable
from axgraph.ir.nodes import Slot
from axgraph.support.files import PathLike
from axgraph.training import checkpoint_file, upgrades
from axgraph.training.checkpoint_file import Contents, Tensor, refusal
from axgraph.training.kept_state import KeptState
from axgraph.training.namesakes import Matcher, checked_choice
from axgraph.training.ranks import on_first_rank
from axgraph.training.reruns import forget_replaced, outdated
from axgraph.training.shapes import arranged, is_of_optimizer, is_scratch
from axgraph.training.stored import axis_names, graphs_of, listed, stable_keys, stored_in
from axgraph.training.traits import Traits, traits_of
from axgraph.training.undo import all_or_nothing
from axgraph.transformers import Transformer

_REMEDY = (
    "Build the same model and optimizer, and add their computations, before loading.\n"
    "To load a part, such as the weights alone, pass only=[ops or layers] or partial=True."
)


def save_checkpoint(transformer: Transformer, path: PathLike, extra: Any = None) -> None:
    """Write all of the transformer's state, and `extra`, to one safetensors file.

    `extra` may nest lists, and dicts with text keys, of None, numbers, text and NumPy arrays. An
    older file at `path` stays whole until the new one is complete. A model or an optimizer that a
    second run of its lines has replaced, as in a notebook, is left out once nothing else holds it.
    """
    with transformer._lock:
        forget_replaced(transformer)
    save_state(transformer, path, extra)


def save_state(transformer: Transformer, path: PathLike, extra: Any) -> None:
    """`save_checkpoint`, without the look for what is no longer held, which takes a while."""
    with transformer._lock:
        keyed, old = keyed_state(transformer), outdated(transformer)
        tensors = {}
        for key, (op, slot) in keyed.items():
            kinds = is_of_optimizer(op), is_scratch(op), op in old
            tensors[key] = Tensor(transformer._read(slot), axis_names(op.axes), *kinds)
        traits = _traits(transformer, keyed)
        kept = transformer._starts
        if isinstance(kept, KeptState) and not any(x.of_optimizer for x in tensors.values()):
            for key, tensor, entry in kept.entries({op: key for key, (op, _) in keyed.items()}):
                tensors[key], traits[key] = tensor, entry
        own = [slot for op, slot in transformer._state() if op is None]
        internal = {slot.name: transformer._read(slot) for slot in own}
    contents = Contents(tensors, internal, extra, traits)
    on_first_rank(transformer, lambda: checkpoint_file.write(path, contents))


def load_checkpoint(
    transformer: Transformer,
    path: PathLike,
    *,
    only: Any = None,
    partial: bool = False,
    if_ambiguous: str = "raise",
) -> Any:
    """Restore the state that `save_checkpoint` wrote, on any transformer, and return its `extra`.

    Add the computations first: the file must hold just the tensors that the transformer does. If
    it does not, or is damaged, `ValueError` is raised. After any error or interrupt the state is
    wholly old or wholly new. A transformer without any optimizer state keeps the file's for a
    training computation that is added later. Caches and carried states need not be on both sides.

    Args:
        only: Ops and layers whose stored tensors, and no others, are loaded. An op stands for all
            that it depends on. Each must be in the file.
        partial: Load what fits, and warn of the tensors that stay as they were.
        if_ambiguous: What to do if tensors share a name, as those of unnamed layers do, and it is
            not clear which is which: "raise", or pair them in the order in which they were made,
            counting from the "first" or from the "last".

    With `only` or `partial`, the random generator stays as it was too.
    """
    contents = on_first_rank(transformer, lambda: checkpoint_file.read(path))
    restore(transformer, path, contents, only, partial, checked_choice(if_ambiguous))
    return contents.extra


def restore(
    transformer: Transformer,
    path: PathLike,
    contents: Contents,
    only: Any = None,
    partial: bool = False,
    if_ambiguous: str = "raise",
) -> None:
    """`load_checkpoint`, for a file that has been read already.

    If the two sides do not fit, it tries again without the outdated models of either.
    """
    options = only, partial, if_ambiguous
    with transformer._lock:
        if keyed_state(transformer).keys() - contents.tensors.keys():
            forget_replaced(transformer)
        try:
            return _restore(transformer, path, contents, (), *options)
        except ValueError:
            old = outdated(transformer).difference(stored_in([] if only is None else only))
            current = {key: x for key, x in contents.tensors.items() if not x.is_outdated}
            if not old and len(current) == len(contents.tensors):
                raise
        traits = contents.traits and {key: contents.traits[key] for key in current}
        _restore(
            transformer, path, contents._replace(tensors=current, traits=traits), old, *options
        )


def _restore(
    transformer: Transformer,
    path: PathLike,
    contents: Contents,
    left_out: Container[Storage],
    only: Any,
    partial: bool,
    if_ambiguous: str,
) -> None:
    whole = only is None and not partial
    parts = [] if only is None else listed(only)
    with transformer._lock:
        chosen = {transformer._slot_of(op) for op in stored_in(parts)}
        keyed = {key: x for key, x in keyed_state(transformer).items() if x[0] not in left_out}
        wanted = {key: op for key, (op, slot) in keyed.items() if only is None or slot in chosen}

        def fits(key: str, saved: str) -> bool:
            op, slot = keyed[key]
            return arranged(contents.tensors[saved], op, slot.shape) is not None

        if contents.traits is None:
            pairs = {key: key for key in keyed if key in contents.tensors}
        else:
            ours = _traits(transformer, keyed, parts)
            pairs = Matcher(path, ours, contents.traits, wanted, fits, if_ambiguous).pairs()
        saved = contents.traits or upgrades.state_traits(contents.tensors)
        pairs |= upgrades.refiled({key: op for key, (op, _) in keyed.items()}, saved, pairs, fits)
        found = {key: contents.tensors[saved] for key, saved in pairs.items()}
        found |= upgrades.stand_ins(keyed, pairs)
        found |= upgrades.once_unstored(keyed, found)
        values, misfits = _fitted(found, {key: keyed[key] for key in wanted}, whole)
        trains = any(map(is_of_optimizer, wanted.values()))
        paired = set(pairs.values())
        kept = [key for key, tensor in contents.tensors.items() if not tensor.is_scratch]
        surplus = [key for key in kept if whole and key not in paired]
        unused = {key for key in surplus if contents.tensors[key].of_optimizer and not trains}
        misfits += [f"{key}: only in the file" for key in surplus if key not in unused]
        if not values and not whole:
            raise refusal(path, "holds none of the tensors to load", *misfits)
        if misfits and not partial:
            raise refusal(path, "does not fit this model", *misfits, remedy=_REMEDY)
        if misfits:
            problem = f"not loaded from {os.fspath(path)!r}:"
            remedy = "They stay as they were. To choose what is loaded, pass only=[ops or layers]."
            warn(UserWarning, problem, *map(printable, misfits), remedy=remedy)
        if whole:
            own = transformer._rewriter.renamed(contents.internal)
            values |= _own_state(transformer, own)
        write_all(transformer, values)
        if whole:
            left = {key: x for key, x in contents.tensors.items() if key in unused}
            loaded = {keyed[key][0]: other for key, other in pairs.items()}
            transformer._starts = (
                KeptState(path, left, saved, loaded, if_ambiguous) if left else None
            )


def write_all(transformer: Transformer, values: Mapping[Slot, np.ndarray]) -> None:
    """Write all of `values` or, after an error or an interrupt, none."""

    def write() -> None:
        for slot, value in values.items():
            transformer._write(slot, value)

    all_or_nothing(transformer, values, write)


def _own_state(transformer: Transformer, saved: Mapping[str, np.ndarray]) -> dict[Slot, np.ndarray]:
    """What the file has of the transformer's own state. Another kind of transformer's is unused."""
    return {
        slot: value
        for op, slot in transformer._state()
        if op is None
        and (value := saved.get(slot.name)) is not None
        and (value.shape, value.dtype) == (slot.shape, slot.dtype)
    }


def keyed_state(transformer: Transformer) -> dict[str, tuple[Storage, Slot]]:
    """The user's stored tensors, by their keys in a checkpoint."""
    slots = {op: slot for op, slot in transformer._state() if op is not None}
    return {key: (op, slots[op]) for op, key in stable_keys(slots).items()}


def _traits(
    transformer: Transformer, keyed: Mapping[str, tuple[Storage, Slot]], parts: Sequence[Any] = ()
) -> dict[str, Traits]:
    keys = {op: key for key, (op, _) in keyed.items()}
    return traits_of(keys, graphs_of([*transformer._graphs, *parts]))


def _fitted(
    tensors: Mapping[str, Tensor], wanted: Mapping[str, tuple[Storage, Slot]], whole: bool
) -> tuple[dict[Slot, np.ndarray], list[str]]:
    """The file's value for each slot that it fits, and a line about each other.

    A scratch tensor that the file lacks starts afresh in a `whole` load. In any other it stays as
    it is, also if the file's has another shape.
    """
    values, misfits = {}, []
    for key, (op, slot) in wanted.items():
        if key in tensors and (value := arranged(tensors[key], op, slot.shape)) is not None:
            values[slot] = np.asarray(value, order="C")
        elif is_scratch(op) and not whole:
            continue
        elif is_scratch(op) and key not in tensors:
            values[slot] = np.broadcast_to(slot.initial, slot.shape).copy()
        elif key not in tensors:
            misfits.append(f"{key}: not in the file")
        else:
            saved = _describe(tensors[key].array, tensors[key].axes)
            own = _describe(slot, axis_names(op.axes))
            misfits.append(f"{key}: {saved} in the file, but {own} in the model")
    return values, misfits


def _describe(tensor: np.ndarray | Slot, axes: Sequence[str | None]) -> str:
    pairs = zip(axes, tensor.shape, strict=True)
    return f"{tensor.dtype}({', '.join(f'{name}={n}' if name else str(n) for name, n in pairs)})"
