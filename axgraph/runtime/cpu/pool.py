"""The threads that share a kernel's tasks.

The caller cuts the tasks into equal slices for each thread and publishes them. Every thread takes
its own slices first, so that data stays in the same core's cache from kernel to kernel, and then
any that others have not begun. So the caller can finish alone: a worker that sleeps, was lost in a
fork or is waiting for a core holds nothing up.

Slices are numbered by tickets that only grow, and a thread's counter holds its next ticket. A
worker with stale news therefore cannot claim anything.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from axgraph.codegen.llvm import system
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.runtime.cpu.memory import address_of, aligned_zeros
from axgraph.support.host import at_fork

# The pool's words. Those that different threads write are 128 bytes apart.
_LINE = 16
END_TICKET, KERNEL, ARGUMENTS, TASKS, SLICES, SCRATCH, SCRATCH_STRIDE, THREADS = range(8)
FINISHED = _LINE
IN_CALL, DROWSY, STOPPING = range(2 * _LINE, 2 * _LINE + 3)
GIVEN_UP = 2 * _LINE + 3  # all threads drop the call as soon as they see it set
# Only the caller uses these.
IS_BUSY, POLL, NEXT_POLL, ARENA, ARENA_BYTES, ARENA_USER = range(3 * _LINE, 3 * _LINE + 6)
_COUNTERS = 4 * _LINE

_SPINS_BEFORE_YIELDING = 1024
_IDLE_NANOSECONDS = 1_000_000
_POLL_NANOSECONDS = 100_000_000


def word_count(threads: int) -> int:
    return _COUNTERS + threads * _LINE


def poll(f: Function, pool: Pointer, thread: Value) -> None:
    """Emit the caller's occasional call of the function at POLL, which may have it give up."""
    with f.when(thread.equals(0)), f.when((pool + POLL).load().differs(0)):
        now, due = system.nanoseconds(f), (pool + NEXT_POLL).load()
        with f.when(now >= due):
            (pool + NEXT_POLL).store(now + _POLL_NANOSECONDS)
            with f.when(due.differs(0) & ~has_given_up(pool)):
                (pool + GIVEN_UP).release(f.call((pool + POLL).load()))


def has_given_up(pool: Pointer) -> Value:
    return (pool + GIVEN_UP).acquire().differs(0)


def parallel_for(
    f: Function, pool: Pointer, kernel: Value, arguments: Value, tasks: Value, slices: Value
) -> None:
    """Emit the caller's side: publish a kernel, work on it, and wait until it is done."""
    end = (pool + END_TICKET).load() + slices
    for word, value in ((KERNEL, kernel), (ARGUMENTS, arguments), (TASKS, tasks), (SLICES, slices)):
        (pool + word).store(value)
    (pool + END_TICKET).release(end)
    _work(f, pool, f.index(0), end)
    spins = Variable(f.index(0))
    with f.forever() as done:
        with f.when((pool + FINISHED).acquire().equals(end * (pool + THREADS).load())):
            f.jump(done)
        spins.set(spins.get() + 1)
        system.pause(f)
        with f.when(spins.get() > _SPINS_BEFORE_YIELDING):
            poll(f, pool, f.index(0))
            system.yield_core(f)


def _work(f: Function, pool: Pointer, thread: Value, end: Value) -> None:
    threads, finished = (pool + THREADS).load(), Variable(f.index(0))
    with f.loop(0, threads) as k:
        owner = (thread + k < threads).select(thread + k, thread + k - threads)
        counter = pool + _COUNTERS + owner * _LINE
        with f.forever() as exhausted:
            ticket = counter.acquire()
            with f.when(ticket >= end):
                f.jump(exhausted)
            with f.when(counter.compare_and_swap(ticket, ticket + 1)):
                _run_slice(f, pool, thread, owner, end - ticket)
                finished.set(finished.get() + 1)
        with f.when(finished.get() > 0):
            (pool + FINISHED).atomic_add(finished.get())
            finished.set(0)
        with f.when((pool + FINISHED).acquire() >= end * threads):
            f.jump(stop := f.label())
    f.enter(stop)


def _run_slice(f: Function, pool: Pointer, thread: Value, owner: Value, left: Value) -> None:
    """`left` counts the owner's slices from this one on."""
    tasks, slices, threads = ((pool + word).load() for word in (TASKS, SLICES, THREADS))
    number, count = (owner + 1) * slices - left, slices * threads
    first, end = ((k * tasks + count - 1) / count for k in (number, number + 1))
    with f.when(first < end):
        scratch = (pool + SCRATCH).load() + thread * (pool + SCRATCH_STRIDE).load()
        arguments = (pool + ARGUMENTS).load().as_pointer()
        f.call((pool + KERNEL).load(), arguments, first, end, scratch.as_pointer(), thread)


@dataclass(frozen=True)
class Worker(Routine):
    """`serve(pool, thread)`: take slices as they come, until none has come for a while."""

    def emit(self, f: Function) -> None:
        pool, thread = f.pointer_parameter(), f.integer_parameter()
        seen, spins, idle_since = (Variable(f.index(0)) for _ in range(3))
        with system.flushing_subnormals(f), f.forever() as leave:
            end = (pool + END_TICKET).acquire()
            with f.when(end.differs(seen.get())):
                _work(f, pool, thread, end)
                seen.set(end)
                spins.set(0)
            with f.when((pool + STOPPING).acquire().differs(0)):
                f.jump(leave)
            system.pause(f)
            spins.set(spins.get() + 1)
            with f.when(spins.get() >= _SPINS_BEFORE_YIELDING):
                now = system.nanoseconds(f)
                is_fresh = spins.get().equals(_SPINS_BEFORE_YIELDING)
                idle_since.set(is_fresh.select(now, idle_since.get()))
                is_bored = now - idle_since.get() > _IDLE_NANOSECONDS
                with f.when(is_bored & (pool + IN_CALL).acquire().equals(0)):
                    f.jump(leave)
                with f.when(is_bored):  # the caller may be in a library with threads of its own
                    system.doze(f)
                system.yield_core(f)
        (pool + DROWSY).release(1)  # here, since its Python may wait long for the interpreter lock


class OpenMP(NamedTuple):
    """The addresses of `GOMP_parallel` and `omp_get_thread_num` in a loaded OpenMP runtime."""

    parallel: int
    thread_number: int


class Pool:
    """The workers start on the first `wake`, and end when the pool is closed or dropped.

    Given `openmp`, it starts none: see `axgraph.runtime.cpu.team`.
    """

    def __init__(
        self, threads: int, serve: Callable[[int, int], int], openmp: OpenMP | None = None
    ) -> None:
        self.openmp = openmp
        self.words = aligned_zeros(word_count(threads), np.dtype(np.int64))
        self.words[THREADS] = threads
        self.words[DROWSY] = 1
        self._serve = serve
        self._memory: dict[int, list[np.ndarray]] = {SCRATCH: [], ARENA: []}
        self._workers: list[tuple[threading.Thread, threading.Lock]] = []
        self._stop = weakref.finalize(self, _stop, self.words, self._workers)
        _pools.add(self)
        _watch_forks()

    def wake(self) -> None:
        """A call does this first whenever DROWSY is set."""
        self.words[DROWSY] = 0
        for thread in range(len(self._workers) + 1, self.words[THREADS]):
            alarm = threading.Lock()
            args = (self._serve, self.words, thread, alarm)
            worker = threading.Thread(target=_live, args=args, name="axgraph-worker", daemon=True)
            self._workers.append((worker, alarm))  # first, so that no two can get one number
            try:
                worker.start()
            except RuntimeError:  # the system has no more threads to give; the rest cope
                self._workers.pop()
                break
        _ring(self._workers)

    def use(self, word: int, memory: np.ndarray, size: int) -> None:
        """Give it a SCRATCH and its stride, or an ARENA and its size.

        The words point into memory that is kept alive, wherever this may be interrupted.
        """
        self._memory[word].append(memory)
        self.words[word : word + 2] = address_of(memory), size
        del self._memory[word][:-1]

    def close(self) -> None:
        for word in self._memory:
            self.use(word, np.zeros(0), 0)
        _stop(self.words, self._workers)

    def _forget_workers(self) -> None:
        """In a forked child, which has none of them and may have cut a kernel off."""
        self._workers.clear()
        self.words[END_TICKET] = self.words[FINISHED] = self.words[_COUNTERS:] = 0
        self.words[DROWSY], self.words[IS_BUSY] = 1, 0


def _live(
    serve: Callable[[int, int], int], words: np.ndarray, thread: int, alarm: threading.Lock
) -> None:
    while alarm.acquire() and not words[STOPPING]:
        serve(address_of(words), thread)


def _ring(workers: list[tuple[threading.Thread, threading.Lock]]) -> None:
    for _, alarm in workers:
        if alarm.locked():
            alarm.release()


def _stop(words: np.ndarray, workers: list[tuple[threading.Thread, threading.Lock]]) -> None:
    words[STOPPING] = 1
    _ring(workers)
    # The collector may drop a pool on any thread, even on one of its own workers.
    if all(worker is not threading.current_thread() for worker, _ in workers):
        for worker, _ in workers:
            if worker.is_alive():
                worker.join()
        words[STOPPING] = 0
    workers.clear()
    words[DROWSY] = 1


@cache
def _watch_forks() -> None:
    at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    for pool in _pools:
        pool._forget_workers()


SERVE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
