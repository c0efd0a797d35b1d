"""How many threads LAPACK may start while a computation runs.

Left alone it starts one for each core, also inside each of ours, and its results' last bits depend
on their number. The setting belongs to the process, so it is put back after each call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any, TypeVar

from axgraph.codegen.cpu.launch import Launch
from axgraph.ir.symbolic import surely

T = TypeVar("T")

_lock = threading.RLock()  # taken only within calls, whose end a fork waits for
_wanted: dict[object, int] = {}  # by each call that is running
_found: dict[Any, int] = {}  # each library's own count, while it has another


def limited(
    run: Callable[[Any], T], launches: Iterable[Launch], threads: int
) -> Callable[[Any], T]:
    """`run`, with LAPACK on `threads` threads; on one if ours share a stack of matrices.

    If no matrix is large enough for LAPACK to start threads, it is `run` itself.
    """
    large = [x for x in launches if getattr(x.routine, "may_start_threads", False)]
    if not large:
        return run
    count = threads if all(surely(x.tasks <= 1) for x in large) else 1

    @wraps(run)
    def with_limit(feeds: Any) -> T:
        call = object()
        try:
            _wanted[call] = count
            _settle()
            return run(feeds)
        finally:
            _wanted.pop(call, None)
            _settle()

    return with_limit


def _settle() -> None:
    """Give each library the least count that a running call wants, or else its own."""
    with _lock:
        wanted = min(_wanted.copy().values(), default=None)
        for library in _libraries():
            now = library.get_num_threads()
            count = _found.get(library, now) if wanted is None else wanted
            if count != now:
                _found.setdefault(library, now)
                library.set_num_threads(count)
        if wanted is None:
            _found.clear()


@cache
def _libraries() -> list[Any]:
    """Those that are loaded, as SciPy's is once a launch has its routines' addresses."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
