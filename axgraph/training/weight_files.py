"""Tensors by name, from the files in which models are published. Nothing here unpickles."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from axgraph.arrays import to_numpy
from axgraph.errors import report
from axgraph.graph.dtypes import as_dtype

_DAMAGE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, TypeError)
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_CONVERT = "Pickles are never opened. Convert it to safetensors, or pass its tensors as a dict."


class Stored(NamedTuple):
    """`shape` and `read` are called only for the tensors that are wanted."""

    shape: Callable[[], tuple[int, ...]]
    read: Callable[[], np.ndarray]


def refusal(path: Any, problem: str, remedy: str = "") -> ValueError:
    return ValueError(
        report(f"cannot load weights from {os.fspath(path)!r}: {problem}", remedy=remedy)
    )


def tensors_in(source: Any) -> dict[str, Stored]:
    if isinstance(source, Mapping):
        return {key: _whole(lambda key=key: to_numpy(source[key])) for key in source}  # type: ignore[misc]
    if not isinstance(source, str | os.PathLike):
        raise ValueError(report(f"weights come from a path or a dict, not from {source!r}"))
    path = Path(source).expanduser()
    if path.is_dir():
        return _in_folder(path)
    if path.name.endswith(".index.json"):
        return _in_shards(path)
    with open(path, "rb") as file:  # a blob in a download cache has no suffix
        start = file.read(9)
    if start.startswith(b"PK\3\4"):
        return _in_npz(path)
    if path.suffix in _PICKLES and not start.endswith(b"{"):
        raise refusal(path, "it is no safetensors file", _CONVERT)
    if start == b"version h":
        raise refusal(path, "it is only a Git LFS pointer", "Fetch the file with git lfs pull.")
    return _in_safetensors(path)


def _whole(read: Callable[[], np.ndarray]) -> Stored:
    """Reading it for its shape also shows that it can be read."""
    return Stored(lambda: read().shape, read)


def _in_folder(folder: Path) -> dict[str, Stored]:
    def files(pattern: str) -> list[Path]:
        return sorted(x for x in folder.glob(pattern) if not x.name.startswith("."))

    if (main := folder / "model.safetensors").exists():
        return _in_safetensors(main)
    if indexes := files("model.safetensors.index.json") or files("*.safetensors.index.json"):
        if len(indexes) > 1:
            raise refusal(folder, "it has several indexes", "Give the path of one.")
        return _in_shards(indexes[0])
    if not (paths := files("*.safetensors") or files("*.npz")):
        has_pickles = any(x.suffix in _PICKLES for x in files("*"))
        raise refusal(folder, "it has no safetensors file", _CONVERT * has_pickles)
    found: dict[str, Stored] = {}
    for path in paths:
        own = tensors_in(path)
        if twice := found.keys() & own.keys():
            problem = f"{min(twice)!r} is in {path.name} and in another file"
            raise refusal(folder, problem, "Give the path of one file.")
        found |= own
    return found


def _in_shards(index: Path) -> dict[str, Stored]:
    try:
        places = dict(json.loads(index.read_bytes())["weight_map"])
        names = {name: PurePath(name) for name in places.values()}
    except (ValueError, KeyError, TypeError):
        raise refusal(index, "it is no index of shards, or is damaged") from None
    shards = {}
    for name, relative in names.items():
        if relative.anchor or ".." in relative.parts:
            raise refusal(index, f"the shard {name!r} lies outside its folder")
        if not (index.parent / name).is_file():
            raise refusal(index, f"the shard {name!r} is missing")
        shards[name] = _in_safetensors(index.parent / name)
    return {key: shards[name][key] for key, name in places.items() if key in shards[name]}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    as_dtype("bfloat16")  # which teaches NumPy that name
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, TypeError, AttributeError) as error:
        raise refusal(path, f"it is cut off, damaged or no safetensors file: {error}") from None


def _in_safetensors(path: Path) -> dict[str, Stored]:
    """The file is mapped anew for each tensor, or all its pages would stay in memory."""

    def read(key: str) -> np.ndarray:
        with _opened(path) as file:
            return file.get_tensor(key)

    def shape(key: str) -> tuple[int, ...]:
        lengths, dtype = facts[key]
        if not dtype.startswith(("F16", "F32", "F64", "BF16", "I", "U", "BOOL")):
            raise refusal(path, f"{key!r} has the dtype {dtype}, which is not supported")
        return tuple(lengths)

    with _opened(path) as file:
        parts = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        facts = {key: (part.get_shape(), part.get_dtype()) for key, part in parts.items()}
    return {key: Stored(partial(shape, key), partial(read, key)) for key in facts}


def _in_npz(path: Path) -> dict[str, Stored]:
    def attempt(action: Callable[[Any], Any]) -> Any:
        try:
            with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
                return action(archive)
        except _DAMAGE as error:
            raise refusal(path, f"it is cut off, damaged or holds objects: {error}") from None

    def read(key: str) -> np.ndarray:
        array = np.asarray(attempt(lambda archive: archive[key]))
        if array.dtype.kind not in "biuf":
            raise refusal(path, f"{key!r} holds no real numbers, but {array.dtype}")
        return array

    keys = attempt(list)
    if any(key.endswith("data.pkl") for key in keys):
        raise refusal(path, "it is a pickle of PyTorch's", _CONVERT)
    return {key: _whole(partial(read, key)) for key in keys}
