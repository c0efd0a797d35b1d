"""`Saver` and its `.npz` files, which `save_checkpoint` supersedes."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from axgraph.errors import report, warn
from axgraph.graph import Storage
from axgraph.graph.names import printable, storable, unused
from axgraph.support.files import PathLike, replacing
from axgraph.training import npz, upgrades
from axgraph.training.checkpoint_file import refusal
from axgraph.training.checkpoints import write_all
from axgraph.training.namesakes import Matcher, checked_choice
from axgraph.training.ranks import on_first_rank
from axgraph.training.stored import graphs_of, stable_keys, stored_in
from axgraph.training.traits import Traits, traits_of
from axgraph.training.weight_values import unfit_values
from axgraph.transformers import Transformer, feeds

_ALIASES = "__aliases__"
"""The entry that maps each tensor's checkpoint key to its name, where any of those differ."""


class Saver:
    """Keeps the variables and persistent tensors that a computation reaches in an `.npz` file.

    `computation` is an `ng.computation` or a dict of ops. The arguments of the `setup_` methods may
    be given to `save` and `restore` instead. Tensors are stored by name. Those whose names got
    suffixes are found as `load_checkpoint` finds them.
    """

    def __init__(self) -> None:
        self._for_save: dict[str, Any] = {}
        self._for_restore: dict[str, Any] = {}

    def setup_save(self, transformer: Transformer, computation: Any) -> None:
        """Choose what `save` writes."""
        self._for_save = {"transformer": transformer, "computation": computation}

    def setup_restore(self, transformer: Transformer, computation: Any, filename: PathLike) -> None:
        """Choose what `restore` reads, and from where."""
        self._for_restore = {
            "transformer": transformer,
            "computation": computation,
            "filename": filename,
        }

    def save(
        self,
        filename: PathLike,
        compress: bool = False,
        transformer: Transformer | None = None,
        computation: Any = None,
    ) -> None:
        """Write the present values to `filename`, to which ".npz" is added if it lacks that."""
        owner, graph = _given(
            "save", self._for_save, transformer=transformer, computation=computation
        )
        graph = _reusable(graph)
        keys = stable_keys(stored_in(graph))
        names = _entry_names(keys)
        with owner._lock:
            arrays = {names[op]: owner.get_value(op) for op in keys}
        if any(key != names[op] for op, key in keys.items()):
            arrays[_ALIASES] = np.array(json.dumps({key: names[op] for op, key in keys.items()}))
        traits = traits_of(names, graphs_of(graph))
        on_first_rank(owner, lambda: _write(_path(filename), arrays, traits, compress))

    def restore(
        self,
        transformer: Transformer | None = None,
        computation: Any = None,
        filename: PathLike | None = None,
        *,
        if_ambiguous: str = "raise",
    ) -> None:
        """Set each tensor that the file has, and warn of the others. An error changes nothing.

        `if_ambiguous` is `load_checkpoint`'s.
        """
        checked_choice(if_ambiguous)
        owner, graph, filename = _given(
            "restore",
            self._for_restore,
            transformer=transformer,
            computation=computation,
            filename=filename,
        )
        graph = _reusable(graph)
        path, ops = _path(filename), stored_in(graph)
        arrays, traits = on_first_rank(owner, lambda: _read(path))
        if traits:
            found = _by_traits(path, graph, arrays, traits, if_ambiguous)
        else:
            found = _by_names(ops, arrays)
        found |= upgrades.fills(ops, found)
        with owner._lock:
            values = {}
            for op, array in found.items():
                slot = owner._slot_of(op)
                if array.shape != slot.shape:
                    row = f"{op.name}: shape {array.shape} in the file, but {slot.shape} here"
                    raise refusal(path, "does not fit this model", row)
                array = feeds.as_array(array, op, slot.shape)
                if problem := unfit_values(array, op):
                    raise refusal(path, "does not fit this model", f"{op.name}: {problem}")
                values[slot] = feeds.conformed(array, op, slot.shape)
            if missing := [printable(op.name) for op in ops if op not in found]:
                remedy = "They stay as they were. To leave them out, give a smaller computation."
                warn(UserWarning, f"{path!r} has no values for {', '.join(missing)}", remedy=remedy)
            write_all(owner, values)


def _given(method: str, prepared: Mapping[str, Any], **arguments: Any) -> list[Any]:
    values = {key: prepared.get(key) if v is None else v for key, v in arguments.items()}
    if missing := [key for key, value in values.items() if value is None]:
        remedy = f"Call setup_{method} first, or pass them as keywords."
        raise ValueError(report(f"{method} lacks its {' and '.join(missing)}", remedy=remedy))
    return list(values.values())


def _reusable(graph: Any) -> Any:
    return list(graph) if isinstance(graph, Iterator) else graph


def _path(filename: PathLike) -> str:
    return os.fspath(filename).removesuffix(".npz") + ".npz"


def _entry_names(ops: Iterable[Storage]) -> dict[Storage, str]:
    """Each op's name, unless an archive cannot hold that. They stay in order."""
    wanted = {op: storable(op.name) for op in ops}
    taken = {_ALIASES}
    for op in sorted(wanted, key=lambda op: wanted[op] != op.name):
        wanted[op] = unused(wanted[op], taken)
        taken.add(wanted[op])
    return wanted


def _write(
    path: str, arrays: Mapping[str, np.ndarray], traits: Mapping[str, Traits], compress: bool
) -> None:
    """As `np.savez`, with each tensor's traits as its entry's comment, which `np.load` ignores."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.name == "bfloat16":  # which .npy lacks, and float32 holds exactly
                array = array.astype(np.float32)
            info = zipfile.ZipInfo(f"{name}.npy")
            info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            if name in traits:
                info.comment = json.dumps(traits[name].to_json()).encode()
            with archive.open(info, "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def _read(path: str) -> tuple[dict[str, np.ndarray], dict[str, Traits]]:
    """As `np.load`, which would take a tensor called "w.npy" for the one called "w"."""
    arrays, traits, problem = {}, {}, "is not a whole .npz file of numbers"
    with npz.opened(path, lambda cause: refusal(path, f"{problem}: {cause}")) as archive:
        for info in archive.infolist():
            if (name := info.filename.removesuffix(".npy")) == info.filename:
                archive.open(info).close()  # which raises if its name was damaged
                continue
            arrays[name] = npz.array_in(archive, info)
            if info.comment.startswith(b'["'):
                traits[name] = Traits.from_json(json.loads(info.comment))
    return arrays, traits


def _by_traits(
    path: str,
    graph: Any,
    arrays: Mapping[str, np.ndarray],
    traits: Mapping[str, Traits],
    if_ambiguous: str,
) -> dict[Storage, np.ndarray]:
    """Each op's array as in a checkpoint, and by its name where that leaves a choice or a gap."""
    names = _entry_names(stable_keys(stored_in(graph)))
    ops = {name: op for op, name in names.items()}
    ours = traits_of(names, graphs_of(graph))

    def fits(name: str, saved: str) -> bool:
        return arrays[saved].shape == tuple(axis.length for axis in ops[name].axes)

    same = {name: name for name in ops if name in arrays}
    pairs = Matcher(path, ours, traits, ops, fits, if_ambiguous, hints=same).pairs()
    pairs = {name: name for name in same.keys() - pairs.values()} | pairs
    pairs |= upgrades.refiled(ops, traits, pairs, fits)
    return {op: arrays[pairs[name]] for name, op in ops.items() if name in pairs}


def _by_names(ops: list[Storage], arrays: Mapping[str, np.ndarray]) -> dict[Storage, np.ndarray]:
    """For a file without traits: by name, unless the checkpoint keys find more, or all of it."""
    aliases = json.loads(str(arrays.get(_ALIASES, "{}")))
    keys = {op: aliases.get(key, key) for op, key in stable_keys(ops).items()}
    by_name, by_key = (
        {op: arrays[name] for op, name in names.items() if name in arrays}
        for names in ({op: op.name for op in ops}, keys)
    )
    complete = len(ops) == len(by_key) == len(arrays.keys() - {_ALIASES})
    return by_key if complete or len(by_key) > len(by_name) else by_name
