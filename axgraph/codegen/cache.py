"""Compiled code on disk. Whatever goes wrong here costs only time: a bad entry is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from axgraph import sources

LARGEST_BYTES = 256 << 20
_DIGEST_BYTES = 16
_SUFFIX = ".kernel"
_BLOCK_BYTES = 4096  # the least that a file takes on disk


def folder() -> Path:
    if chosen := os.environ.get("AXGRAPH_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("axgraph")


def version() -> str:
    """What every key must hold: our source, and what works out its constants."""
    return f"{sources.version()} {sys.version_info[:3]} {np.__version__}"


def key(kind: str, *identity: object) -> str:
    """The name of the code that `identity` describes in full."""
    return f"{kind}_{hashlib.blake2b(repr(identity).encode(), digest_size=16).hexdigest()}"


def read(key: str) -> bytes | None:
    path = folder() / (key + _SUFFIX)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _digest(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return code


def write(key: str, code: bytes) -> None:
    write_all({key: code})


def write_all(entries: Mapping[str, bytes]) -> None:
    """Looking whether the sources have changed takes as long as a small kernel does to compile."""
    if entries and sources.are_as_imported():
        for key, code in entries.items():
            _write(key, code)


def _write(key: str, code: bytes) -> None:
    """Other processes see the whole entry or none of it."""
    path = folder() / (key + _SUFFIX)
    draft = path.with_name(f"{key}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_digest(key, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if key.endswith("00"):  # keys are hashes, so one write in 256 pays for a look at the size
            trim()


def trim() -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = []
    for path in folder().glob("*" + _SUFFIX):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
    excess = sum(size for _, size, _ in entries) - LARGEST_BYTES
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= size


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + code, digest_size=_DIGEST_BYTES).digest()
