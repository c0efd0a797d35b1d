"""Compiled code and artifacts on disk. A bad entry is a miss, so a fault costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from axgraph.support import sources

LARGEST_BYTES = 256 << 20
_DIGEST_BYTES = 16
_SUFFIX = ".kernel"
_BLOCK_BYTES = 4096  # the least that a file takes on disk


def folder() -> Path:
    if chosen := os.environ.get("AXGRAPH_CACHE_DIR"):
        return Path(chosen).expanduser()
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


def write(key: str, code: bytes, is_private: bool = False) -> None:
    write_all({key: code}, is_private)


def write_all(entries: Mapping[str, bytes], is_private: bool = False) -> None:
    """Looking whether the sources have changed takes as long as a small kernel does to compile.

    Only its owner can read an entry that `is_private`, since it may hold the user's numbers.
    """
    if entries and sources.are_as_imported():
        for key, code in entries.items():
            _write(key, code, 0o600 if is_private else 0o666)


def _write(key: str, code: bytes, mode: int) -> None:
    """Other processes see the whole entry or none of it."""
    path = folder() / (key + _SUFFIX)
    draft = path.with_name(f"{key}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(mode)
            draft.write_bytes(_digest(key, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        # Keys are hashes, so this looks at the size once in 256 writes, or in 8 MiB of large ones.
        if int(key[-2:], 16) <= len(code) >> 15:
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
