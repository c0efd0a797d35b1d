"""Locks that a `fork` never finds taken.

The forking thread waits for running calls to end, so the child gets whole state and free locks.
"""

from __future__ import annotations

import threading
from functools import cache
from weakref import WeakSet

from axgraph.support.host import at_fork

COMPILER_LOCK = threading.RLock()
"""Held while compiling. A call takes it after its transformer's lock, so a fork must too."""

REGIONS_LOCK = threading.RLock()
"""Held while a deferred region's ops are made. Call `guard_forks` before taking it."""

NAMES_LOCK = threading.RLock()
"""Held while claiming a name, which compiling may do. Call `guard_forks` before taking it."""

_registry = threading.RLock()
_locks: WeakSet[threading.RLock] = WeakSet()
_held: list[threading.RLock] = []


def fork_safe_lock() -> threading.RLock:
    guard_forks()
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


def _acquire_all() -> None:
    _registry.acquire()
    for lock in [*_locks, COMPILER_LOCK, REGIONS_LOCK, NAMES_LOCK]:
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _registry.release()


@cache
def guard_forks() -> None:
    """Add the hooks at the first need, so that importing leaves the process as it was."""
    at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
