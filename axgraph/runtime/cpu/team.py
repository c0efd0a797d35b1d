"""Run a call on the threads of someone else's OpenMP runtime, such as PyTorch's.

Its idle threads spin for a while, and so do ours. Two sets of them that take turns would each keep
the cores from the other. So the whole call is one parallel region of that runtime: its first thread
runs the driver, and the others serve as the pool's workers until that is done.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import Pointer
from axgraph.runtime.cpu import pool as threads


class TeamRecord(NamedTuple):
    """The words that `RunInTeam` takes in place of a `CallRecord`. It fills in the last three."""

    parallel: Any
    thread_number: Any
    member: Any
    serve: Any
    run: Any
    call: Any
    pool: Any
    feeds: Any = 0
    results: Any = 0
    status: Any = 0


_PLACE = TeamRecord(*range(len(TeamRecord._fields)))


def _loaded(words: Pointer) -> TeamRecord:
    return TeamRecord(*((words + k).load() for k in _PLACE))


@dataclass(frozen=True)
class RunInTeam(Routine):
    """As `Run`, with a `TeamRecord`."""

    def emit(self, f: Function) -> None:
        words, feeds, results = f.pointer_parameter(), f.integer_parameter(), f.integer_parameter()
        (words + _PLACE.feeds).store(feeds)
        (words + _PLACE.results).store(results)
        team = _loaded(words)
        pool = team.pool.as_pointer()
        f.call(team.parallel, team.member, words, (pool + threads.THREADS).load(), 0)
        (pool + threads.STOPPING).release(0)
        f.give((words + _PLACE.status).load())


@dataclass(frozen=True)
class Member(Routine):
    """What each thread of the region does."""

    def emit(self, f: Function) -> None:
        words = f.pointer_parameter()
        team = _loaded(words)
        thread = f.call(team.thread_number) & 0xFFFFFFFF  # it gives a C int
        with f.when(thread.differs(0)):
            f.give(f.call(team.serve, team.pool, thread))
        (words + _PLACE.status).store(f.call(team.run, team.call, team.feeds, team.results))
        (team.pool.as_pointer() + threads.STOPPING).release(1)
