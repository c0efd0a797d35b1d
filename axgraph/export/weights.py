"""The file of an exported model's state.

It holds `MAGIC`, a digest of the model, the tensors as they lie in memory, and their checksum.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from axgraph.export.image import ALIGNMENT

MAGIC = b"axgraph\x01"  # the last byte is the format's version
HEADER_WORDS = 4


def header(model: object) -> tuple[int, ...]:
    """`model` is whatever tells it from others, whichever processor it is compiled for."""
    digest = hashlib.blake2b(ascii(model).encode(), digest_size=8 * HEADER_WORDS - len(MAGIC))
    return tuple(np.frombuffer(MAGIC + digest.digest(), "<i8").tolist())


def contents(first: Sequence[int], tensors: Iterable[np.ndarray]) -> bytes:
    parts = (tensor.tobytes() for tensor in tensors)
    data = b"".join(part + bytes(-len(part) % ALIGNMENT) for part in parts)
    words = np.frombuffer(data, "<u8")
    checksum = (words * np.arange(1, 2 * len(words), 2, dtype=np.uint64)).sum(keepdims=True)
    return np.array(first, "<i8").tobytes() + data + checksum.tobytes()
