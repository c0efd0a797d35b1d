"""Tensors by name, from the files in which models are published. Nothing here unpickles."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from axgraph.errors import report
from axgraph.graph.dtypes import as_dtype
from axgraph.support.arrays import to_numpy
from axgraph.support.files import expanded
from axgraph.training import npz
from axgraph.training.weight_patterns import Misfit

SAFETENSORS_DTYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
"""NumPy's name for each."""

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_CONVERT = "Pickles are never opened. Convert it to safetensors, or pass its tensors as a dict."


class Facts(NamedTuple):
    """`dtype` is the name of the type that is stored. Reading may widen it."""

    shape: tuple[int, ...]
    dtype: str


class Stored(NamedTuple):
    """`facts` and `read` are called only for the tensors that are wanted."""

    facts: Callable[[], Facts]
    read: Callable[[], np.ndarray]


def refusal(path: Any, problem: str, remedy: str = "") -> ValueError:
    return ValueError(
        report(f"cannot load weights from {os.fspath(path)!r}: {problem}", remedy=remedy)
    )


def tensors_in(source: Any) -> dict[str, Stored]:
    if isinstance(source, Mapping):
        return {key: _whole(partial(source.__getitem__, key)) for key in source}
    if not isinstance(source, str | os.PathLike):
        raise ValueError(report(f"weights come from a path or a dict, not from {source!r}"))
    path = expanded(source)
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


def _whole(get: Callable[[], Any]) -> Stored:
    """Reading it for its facts also shows that it can be read."""

    def facts() -> Facts:
        array = _numbers(tensor := get())
        is_torch = str(getattr(tensor, "dtype", "")).startswith("torch.")
        return Facts(array.shape, str(tensor.dtype).split(".")[1] if is_torch else array.dtype.name)

    return Stored(facts, lambda: _numbers(get()))


def _numbers(tensor: Any) -> np.ndarray:
    try:
        array = to_numpy(tensor)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Misfit(f"it is no plain array: {error}") from None
    if array.dtype.name.startswith("float8"):
        return array.astype(np.float32)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise Misfit(f"it holds no real numbers, but {array.dtype}")
    return array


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
    except (ValueError, KeyError, TypeError, RecursionError):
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

    def facts(key: str) -> Facts:
        lengths, dtype = header[key]
        if dtype not in SAFETENSORS_DTYPES:
            raise Misfit(f"it has the dtype {dtype}, which is not supported")
        return Facts(tuple(lengths), SAFETENSORS_DTYPES[dtype])

    with _opened(path) as file:
        parts = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        header = {key: (part.get_shape(), part.get_dtype()) for key, part in parts.items()}
    return {key: Stored(partial(facts, key), partial(read, key)) for key in header}


def _in_npz(path: Path) -> dict[str, Stored]:
    def refuse(cause: str) -> ValueError:
        return refusal(path, f"it is cut off, damaged or holds objects: {cause}")

    def read(name: str) -> np.ndarray:
        with npz.opened(path, refuse) as archive:
            return npz.array_in(archive, archive.getinfo(name))

    with npz.opened(path, refuse) as archive:
        names = archive.namelist()
    if any(name.endswith("data.pkl") for name in names):
        raise refusal(path, "it is a pickle of PyTorch's", _CONVERT)
    return {name.removesuffix(".npy"): _whole(partial(read, name)) for name in names}


def write_safetensors(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """That library writes only to a path, by a draft of its own, or to a copy in memory."""
    codes = {name: code for code, name in SAFETENSORS_DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}  # which transformers asks for
    keys, end = sorted(arrays, key=lambda key: -arrays[key].itemsize), 0  # so all are aligned
    for key in keys:
        array = arrays[key]
        start, end = end, end + array.nbytes
        header[key] = {
            "dtype": codes[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for key in keys:
        file.write(arrays[key].reshape(-1).view(np.uint8).data)
