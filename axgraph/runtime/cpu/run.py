"""A whole call as a C function that knows nothing of Python: `int64 run(call, feeds, results)`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.runtime.cpu import pool as threads
from axgraph.runtime.cpu.driver import Status


class CallRecord(NamedTuple):
    """The words that `call` points to."""

    driver: Any
    commands: Any
    prologue: Any  # commands that make the arena ready, if another has used it since
    pool: Any
    poll: Any  # 0, or `int64 poll(void)`, which now and then may return 1 to give the call up
    uses_workers: Any
    feeds: Any
    results: Any
    addresses: Any  # where the commands look for those of the feeds and the results


@dataclass(frozen=True)
class Run(Routine):
    """`feeds` and `results` are arrays of addresses. It returns a `Status`. `Bind` comes first.

    The results are computed where they lie, so a call that fails leaves them undefined.
    """

    def emit(self, f: Function) -> None:
        words, feeds, results = (f.pointer_parameter() for _ in range(3))
        call = CallRecord(*((words + k).load() for k in range(len(CallRecord._fields))))
        pool = call.pool.as_pointer()
        with f.loop_if_any(0, call.feeds) as k:
            (call.addresses.as_pointer() + k).store((feeds + k).load())
        with f.loop_if_any(0, call.results) as k:
            (call.addresses.as_pointer() + call.feeds + k).store((results + k).load())
        (pool + threads.POLL).store(call.poll)
        (pool + threads.NEXT_POLL).store(0)
        scratch = (pool + threads.SCRATCH).load()
        with f.when(call.uses_workers.differs(0)):  # or they fall asleep during the prologue
            (pool + threads.IN_CALL).release(1)
        with f.when((pool + threads.ARENA_USER).load().differs(words.address())):
            (pool + threads.ARENA_USER).store(0)
            f.call(call.driver, call.prologue, pool, scratch, 0)
            (pool + threads.ARENA_USER).store(words.address())
        status = f.call(call.driver, call.commands, pool, scratch, 0)
        (pool + threads.IN_CALL).release(0)
        with f.when(status.differs(Status.DONE)):
            (pool + threads.GIVEN_UP).release(0)
        f.give(status)
