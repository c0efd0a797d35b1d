"""The file of an exported model's state.

It holds `MAGIC`, the format's version, a digest of the model, the tensors as they lie in memory,
and their checksum. The versions differ only in what the digest covers.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axgraph.errors import report
from axgraph.export.image import ALIGNMENT
from axgraph.export.version_1 import kinds_in_version_1
from axgraph.graph import Op, Storage
from axgraph.lowering import Source
from axgraph.plan.dims import round_up
from axgraph.support.files import PathLike, expanded

MAGIC = b"axgraph"
HEADER_WORDS = 4

Header = tuple[int, ...]


def headers(
    name: str,
    sources: Mapping[str, Source],
    storage: Sequence[Storage | None],
    stored: Sequence[tuple[tuple[int, ...], str, list[int]]],
) -> list[Header]:
    """The model's header in each version, newest first, whichever processor it is compiled for.

    For each of the file's tensors, `storage` has the user's op, if any, and `stored` has its shape,
    its dtype and the order of its dimensions.
    """
    in_order = [sources[key] for key in sorted(sources)]
    kinds = [[op.kind for op in source.ops] for source in in_order]
    wiring = [_wiring(source, storage) for source in in_order]
    first_kinds = list(map(kinds_in_version_1, in_order))
    return [_header(2, (name, kinds, stored, wiring)), _header(1, (name, first_kinds, stored))]


def _wiring(source: Source, storage: Sequence[Storage | None]) -> Any:
    """Each op's operands, and where in the graph each of the file's tensors is."""
    number: dict[Op | None, int] = {op: k for k, op in enumerate(source.ops)}
    operands = [[number[x] for x in source.operands(op)] for op in source.ops]
    return operands, [number.get(op) for op in storage]


def _header(version: int, model: object) -> Header:
    start = MAGIC + bytes([version])
    digest = hashlib.blake2b(ascii(model).encode(), digest_size=8 * HEADER_WORDS - len(start))
    return _words(start + digest.digest())


def _words(data: bytes) -> Header:
    return tuple(np.frombuffer(data, "<i8", HEADER_WORDS).tolist())


def header_of(path: PathLike, tensors: Sequence[np.ndarray]) -> Header:
    """That of an existing file, which must be whole and have room for just these tensors."""
    data, start = expanded(path).read_bytes(), 8 * HEADER_WORDS
    size = sum(round_up(tensor.nbytes, ALIGNMENT) for tensor in tensors)
    if not data.startswith((MAGIC + b"\1", MAGIC + b"\2")):
        problem = "is no weights file of this or an earlier axgraph"
    elif len(data) != start + size + 8:
        problem = f"has {len(data)} bytes, but this model's weights have {start + size + 8}"
    elif data[-8:] != _checksum(data[start:-8]):
        problem = "is damaged"
    else:
        return _words(data)
    raise ValueError(report(f"to_c: {os.fspath(path)!r} {problem}"))


def contents(header: Header, tensors: Sequence[np.ndarray]) -> bytes:
    parts = (tensor.tobytes() for tensor in tensors)
    data = b"".join(part + bytes(-len(part) % ALIGNMENT) for part in parts)
    return np.array(header, "<i8").tobytes() + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    words = np.frombuffer(data, "<u8")
    return (words * np.arange(1, 2 * len(words), 2, dtype=np.uint64)).sum(keepdims=True).tobytes()
