"""The checkpoint format: a safetensors file with a checksummed table of contents."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from axgraph.errors import report
from axgraph.graph.dtypes import as_dtype, is_complex, real_dtype
from axgraph.graph.names import printable
from axgraph.support.files import PathLike, expanded, replacing
from axgraph.training.traits import Traits

FORMAT = "axgraph-checkpoint"
VERSION = 1
_INTERNAL, _EXTRA = ".transformer/", ".extra/"
_MOST_ROWS = 20
_UNLISTED_SCRATCH = re.compile(r"/(cached_(keys|values|mask)|(fwd|bwd)_rnn/[hc]_init)(#\d+)?$")
"""In files that do not list them, the keys of caches and of the states that a `BiRNN` carried."""


class Tensor(NamedTuple):
    """An array, the name of each of its axes (None if unnamed), and who keeps it.

    A scratch tensor, such as a cache's, is one that a model is whole without. An outdated one
    belongs to a model that a notebook's cell has since made again.
    """

    array: np.ndarray
    axes: list[str | None]
    of_optimizer: bool
    is_scratch: bool = False
    is_outdated: bool = False


class Contents(NamedTuple):
    """What a checkpoint holds: the user's tensors, the transformer's own, and `extra`.

    `traits` has those of each of the user's tensors, or is None for a file that records none.
    """

    tensors: dict[str, Tensor]
    internal: dict[str, np.ndarray]
    extra: Any
    traits: dict[str, Traits] | None


def refusal(path: PathLike, problem: str, *rows: str, remedy: str = "") -> ValueError:
    """An error that names the file and, one a row, the first tensors at fault."""
    more = [f"and {len(rows) - _MOST_ROWS} more"] if len(rows) > _MOST_ROWS else []
    headline = f"the checkpoint {os.fspath(path)!r} {problem}"
    return ValueError(report(headline, *map(printable, rows[:_MOST_ROWS]), *more, remedy=remedy))


def write(path: PathLike, contents: Contents) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save

    arrays = {key: tensor.array for key, tensor in contents.tensors.items()}
    arrays |= {_INTERNAL + name: array for name, array in contents.internal.items()}
    found: list[tuple[list[str | int], np.ndarray]] = []
    extra = _without_arrays(contents.extra, [], found)
    arrays |= {f"{_EXTRA}{k}": array for k, (_, array) in enumerate(found)}
    arrays = {
        key: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for key, array in arrays.items()
    }
    table = json.dumps(
        {
            "tensors": {key: _facts(array) for key, array in arrays.items()},
            "axes": {key: tensor.axes for key, tensor in contents.tensors.items()},
            "optimizer": [key for key, tensor in contents.tensors.items() if tensor.of_optimizer],
            "scratch": [key for key, tensor in contents.tensors.items() if tensor.is_scratch],
            "outdated": [key for key, tensor in contents.tensors.items() if tensor.is_outdated],
            "traits": {key: entry.to_json() for key, entry in (contents.traits or {}).items()},
            "extra": extra,
            "extra_arrays": [place for place, _ in found],
        },
        separators=(",", ":"),
    )
    metadata = {"format": FORMAT, "version": str(VERSION), "contents": table}
    try:
        data = save(
            {key: _in_reals(x) for key, x in arrays.items()},
            metadata | {"sha256": _digest(table.encode())},
        )
    except SafetensorError as error:
        remedy = "Outside its arrays, extra may take 100 MB. Turn long lists into NumPy arrays."
        raise refusal(path, f"cannot be written: {error}", remedy=remedy) from None
    with replacing(path) as file:
        file.write(data)


def read(path: PathLike) -> Contents:
    """All of a checkpoint, once every byte of it has passed its checks."""
    from safetensors import SafetensorError, deserialize

    data = expanded(path).read_bytes()
    header, start = _header(path, data)
    table = _table(path, header.pop("__metadata__", None))
    try:
        found = dict(deserialize(data))
    except SafetensorError as error:
        lost = [key for key, entry in header.items() if _ends_after(entry, len(data) - start)]
        if lost:
            raise refusal(path, "is cut off, within or before these tensors", *lost) from None
        raise refusal(path, f"is damaged: {error}") from None

    facts = table["tensors"]
    altered = [key for key in {**facts, **found} if not _agrees(found.get(key), facts.get(key))]
    if altered:
        raise refusal(path, "has been altered: these tensors fail their checksums", *altered)
    arrays = {key: _array(found[key]["data"], facts[key]) for key in facts}

    optimizer = set(table["optimizer"])
    scratch = set(table.get("scratch", filter(_UNLISTED_SCRATCH.search, table["axes"])))
    outdated = set(table.get("outdated", ()))
    holder = [table["extra"]]
    for k, place in enumerate(table["extra_arrays"]):
        steps: list[Any] = [0, *place]
        parent: Any = holder
        for entry in steps[:-1]:
            parent = parent[entry]
        parent[steps[-1]] = arrays[f"{_EXTRA}{k}"]
    return Contents(
        {
            key: Tensor(arrays[key], axes, key in optimizer, key in scratch, key in outdated)
            for key, axes in table["axes"].items()
        },
        {key.removeprefix(_INTERNAL): a for key, a in arrays.items() if key.startswith(_INTERNAL)},
        holder[0],
        {key: Traits.from_json(entry) for key, entry in table.get("traits", {}).items()} or None,
    )


def _header(path: PathLike, data: bytes) -> tuple[dict[str, Any], int]:
    """The safetensors header, which the library does not give for a file that is cut off."""
    end = 8 + int.from_bytes(data[:8], "little")
    try:
        header = json.loads(data[8:end]) if end <= len(data) else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise refusal(path, "has no whole header: it is cut off, damaged or no safetensors file")
    return header, end


def _table(path: PathLike, metadata: Any) -> dict[str, Any]:
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
        remedy = "Read other safetensors files with that library, and use transformer.set_value."
        raise refusal(path, "was not written by save_checkpoint", remedy=remedy)
    if (version := metadata.get("version")) != str(VERSION):
        problem = f"has format version {version}, but this axgraph reads only version {VERSION}"
        raise refusal(path, problem, remedy="Use a newer axgraph.")
    table = str(metadata.get("contents"))
    if _digest(table.encode(errors="replace")) != metadata.get("sha256"):
        raise refusal(path, "has been altered: its table of contents fails its checksum")
    return json.loads(table)


def _ends_after(entry: Any, size: int) -> bool:
    try:
        return entry["data_offsets"][1] > size
    except (LookupError, TypeError):
        return False


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _in_reals(array: np.ndarray) -> np.ndarray:
    """Safetensors has no complex128, so the parts of either complex dtype lie along a last axis."""
    return array[..., None].view(real_dtype(array.dtype)) if is_complex(array.dtype) else array


def _facts(array: np.ndarray) -> dict[str, Any]:
    digest = _digest(array.reshape(-1).view(np.uint8))
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}


def _agrees(entry: Any, facts: Any) -> bool:
    """Whether what safetensors found is what the table of contents describes."""
    if entry is None or facts is None:
        return False
    code, shape = facts["dtype"], facts["shape"]
    if code.startswith("complex"):
        code, shape = real_dtype(np.dtype(code)).name, [*shape, 2]
    for word, letter in ("float", "f"), ("uint", "u"), ("int", "i"):
        code = code.replace(word, letter)  # so bfloat16 is "BF16"
    found = entry["dtype"], list(entry["shape"]), _digest(entry["data"])
    return found == (code.upper(), shape, facts["sha256"])


def _array(data: Any, facts: Mapping[str, Any]) -> np.ndarray:
    dtype = as_dtype(facts["dtype"])
    array = np.frombuffer(data, dtype.newbyteorder("<")).reshape(facts["shape"])
    return np.require(array, dtype, ["ALIGNED", "WRITEABLE"])


def _without_arrays(value: Any, place: list[str | int], found: list[Any]) -> Any:
    """`value` as JSON can hold it. Each array becomes None, and joins `found` with its place."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise _unstorable("mask of the array", place)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and _is_storable(value.dtype):
        found.append((place, value))
        return None
    if isinstance(value, list | tuple):
        return [_without_arrays(entry, [*place, k], found) for k, entry in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _without_arrays(entry, [*place, key], found) for key, entry in value.items()}
    raise _unstorable(type(value).__name__, place)


def _unstorable(what: str, place: list[str | int]) -> ValueError:
    where = "extra" + "".join(f"[{entry!r}]" for entry in place)
    remedy = "Use None, numbers, text, arrays of numbers, lists, and dicts with text keys."
    return ValueError(report(f"a checkpoint cannot hold the {what} at {where}", remedy=remedy))


def _is_storable(dtype: np.dtype) -> bool:
    return dtype.name == "bfloat16" or (dtype.kind in "biufc" and real_dtype(dtype).itemsize <= 8)
