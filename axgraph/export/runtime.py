"""The functions of an exported library. They call only the C library and POSIX threads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from axgraph.codegen.llvm import system
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.values import INT32, INT64, UINT8, Pointer, Value
from axgraph.export.image import Address, Base
from axgraph.export.weights import HEADER_WORDS, Header
from axgraph.runtime.cpu import pool as threads
from axgraph.runtime.cpu.driver import Status

# The first words of a state. Each worker's (thread, state, number) follow them.
_ALLOCATION, _WORKERS, _ALARMS = range(3)
_MUTEX, _CONDITION, _FIRST_WORKER = 16, 32, 48  # no system's objects are larger

_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_SUFFIX_BYTES = 26  # a dot, sixteen letters, ".partial" and the end
_LOCK_SH, _LOCK_EX, _LOCK_NB = 1, 2, 4
_NAME_IN_DIRENT = 19  # the offset of `d_name`, on 64-bit Linux

IMPORTS = frozenset(
    [
        *(f"pthread_{x}" for x in ("create", "join", "mutex_init", "mutex_destroy")),
        *(f"pthread_mutex_{x}" for x in ("lock", "unlock")),
        *(f"pthread_cond_{x}" for x in ("init", "destroy", "wait", "broadcast")),
        *("sched_yield", "clock_gettime"),
    ]
)
"""Those of the names that it needs which an exported function could have too."""


def first_words(thread_count: int) -> int:
    return _FIRST_WORKER + 3 * thread_count


class Model(NamedTuple):
    """Where things lie. The `state` is one run of `state_bytes`.

    It opens a weights file with any of the `headers`, and writes the first.
    """

    table_bytes: int
    memory_bytes: int
    pool: Address
    threads: int
    state: Address
    state_bytes: int
    headers: tuple[Header, ...]
    uses_tiles: bool


class _Emitter:
    def __init__(self, f: Function, model: Model, block: Pointer | None = None) -> None:
        self.f, self.model = f, model
        self.block = f.pointer_parameter() if block is None else block

    def c(self, name: str, *args: Any, result: str = "i64") -> Value:
        listed = [x.address() if isinstance(x, Pointer) else self.f.index(x) for x in args]
        call = self.f.assign(self.f.external(name, result, listed))
        return Value(self.f, call, INT64 if result == "i64" else INT32)

    def status(self, name: str, *args: Any) -> Value:
        """Whether a function that gives an `int` has failed."""
        return self.c(name, *args, result="i32").differs(0)

    def at(self, address: Address) -> Pointer:
        if address.base == Base.CODE:
            return (self.f.symbol("axgraph.code") + address.offset).load().as_pointer()
        start = self.model.table_bytes * (address.base == Base.MEMORY)
        return (self.block.to(UINT8) + (start + address.offset)).to(INT64)

    def text(self, data: bytes) -> Pointer:
        place = self.f.stack_array(len(data) + 1, UINT8)
        for k, byte in enumerate(data + b"\0"):
            (place + k).store(byte)
        return place

    def checksum(self) -> Value:
        total, words = Variable(self.f.index(0)), self.at(self.model.state)
        with self.f.loop_if_any(0, self.model.state_bytes // 8) as k:
            total.set(total.get() + (words + k).load() * (k * 2 + 1))
        return total.get()

    def ring(self) -> None:
        block = self.block
        self.status("pthread_mutex_lock", block + _MUTEX)
        (block + _ALARMS).store((block + _ALARMS).load() + 1)
        self.status("pthread_cond_broadcast", block + _CONDITION)
        self.status("pthread_mutex_unlock", block + _MUTEX)

    def free(self) -> None:
        self.f.emit(self.f.external("free", "void", [(self.block + _ALLOCATION).load()]))


@dataclass(frozen=True)
class Live(Routine):
    """A worker's thread. It serves the pool each time that it is woken."""

    model: Model
    serve: Address

    def emit(self, f: Function) -> None:
        own, seen = f.pointer_parameter(), Variable(f.index(0))
        e = _Emitter(f, self.model, block := (own + 1).load().as_pointer())
        pool = e.at(self.model.pool)
        with f.forever():
            e.status("pthread_mutex_lock", block + _MUTEX)
            with f.forever() as woken:
                with f.when((block + _ALARMS).load().differs(seen.get())):
                    f.jump(woken)
                e.status("pthread_cond_wait", block + _CONDITION, block + _MUTEX)
            seen.set((block + _ALARMS).load())
            e.status("pthread_mutex_unlock", block + _MUTEX)
            with f.when((pool + threads.STOPPING).acquire().differs(0)):
                f.give(0)
            f.call(e.at(self.serve).address(), pool, (own + 2).load())
            (pool + threads.DROWSY).release(1)


@dataclass(frozen=True)
class Open(Routine):
    """`open(path, threads)`."""

    model: Model
    live: Address

    def emit(self, f: Function) -> None:
        path, wanted, model = f.integer_parameter(), f.integer_parameter(), self.model
        e = _Emitter(f, model, f.stack_array(1))
        with f.when(path.equals(0)):
            f.give(0)
        if model.uses_tiles:
            with f.when(e.c("syscall", *system.TILES_REQUEST).differs(0)):
                f.give(0)
        size = model.table_bytes + model.memory_bytes
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE else 4096
        with f.when((allocation := e.c("calloc", size + alignment, 1)).equals(0)):
            f.give(0)
        e.block = ((allocation + (alignment - 1)) & -alignment).as_pointer()
        if size >= _HUGE_PAGE and "linux" in f.machine.triple:
            e.status("madvise", e.block, size, _MADV_HUGEPAGE)
        self._copy_image(e)
        (e.block + _ALLOCATION).store(allocation)
        with f.when(~self._is_read(e, path)):
            e.free()
            f.give(0)
        count = wanted.resized(INT32).resized(INT64)
        self._start_workers(e, (count < 1).select(model.threads, count.at_most(model.threads)))
        f.give(e.block.address())

    def _copy_image(self, e: _Emitter) -> None:
        f = e.f
        starts = {
            Base.TABLES: e.block,
            Base.MEMORY: e.at(Address(Base.MEMORY, 0)),
            Base.CONSTANTS: f.symbol("axgraph.constants"),
        }
        with f.loop(0, self.model.table_bytes // 8) as k:
            word, base = (
                (f.symbol("axgraph.words") + k).load(),
                (f.symbol("axgraph.bases", UINT8) + k).load(),
            )
            for kind, start in starts.items():
                word = base.equals(kind).select(word + start.address(), word)
            (e.block + k).store(word)
            with f.when(base.equals(Base.CODE)):
                (e.block + k).store((f.symbol("axgraph.code") + word).load())

    def _is_read(self, e: _Emitter, path: Value) -> Value:
        f, model, is_whole = e.f, self.model, Variable(e.f.index(0).differs(0))
        with f.when((file := e.c("fopen", path, e.text(b"rb"))).differs(0)):
            ends = f.stack_array(HEADER_WORDS)
            ends.store(f.constant(0, INT64, HEADER_WORDS))
            has_header = e.c("fread", ends, 8, HEADER_WORDS, file).equals(HEADER_WORDS)
            matches = (
                reduce(and_, ((ends + k).load().equals(word) for k, word in enumerate(header)))
                for header in model.headers
            )
            with f.when(has_header & reduce(or_, matches)):
                count = e.c("fread", e.at(model.state), 1, model.state_bytes, file)
                is_all = count.equals(model.state_bytes) & e.c("fread", ends, 1, 9, file).equals(8)
                is_whole.set(is_all & e.checksum().equals(ends.load()))
            e.status("fclose", file)
        return is_whole.get()

    def _start_workers(self, e: _Emitter, count: Value) -> None:
        """If the system has no more threads to give, those that have started do all the work."""
        f, block = e.f, e.block
        (e.at(self.model.pool) + threads.THREADS).store(count)
        e.status("pthread_mutex_init", block + _MUTEX, 0)
        e.status("pthread_cond_init", block + _CONDITION, 0)
        with f.loop_if_any(1, count) as number:
            started = (block + _WORKERS).load()
            own = block + _FIRST_WORKER + started * 3
            (own + 1).store(block.address())
            (own + 2).store(number)
            with f.when(~e.status("pthread_create", own, 0, e.at(self.live), own)):
                (block + _WORKERS).store(started + 1)


@dataclass(frozen=True)
class Close(Routine):
    model: Model

    def emit(self, f: Function) -> None:
        e = _Emitter(f, self.model)
        with f.when(e.block.address().differs(0)):
            (e.at(self.model.pool) + threads.STOPPING).release(1)
            e.ring()
            with f.loop_if_any(0, (e.block + _WORKERS).load()) as k:
                e.status("pthread_join", (e.block + _FIRST_WORKER + k * 3).load(), 0)
            e.status("pthread_cond_destroy", e.block + _CONDITION)
            e.status("pthread_mutex_destroy", e.block + _MUTEX)
            e.free()


@dataclass(frozen=True)
class Save(Routine):
    """`save(state, path)` writes a draft, which takes the place of `path` once it is on disk."""

    model: Model

    def emit(self, f: Function) -> None:
        e, path = _Emitter(f, self.model), f.integer_parameter()
        with f.when(e.block.address().equals(0) | path.equals(0)):
            f.give(-1)
        length = e.c("strlen", path)
        with f.when((draft := e.c("malloc", length + _SUFFIX_BYTES)).equals(0)):
            f.give(-1)
        e.c("memmove", draft, path, length)
        e.c("memmove", draft + length, e.text(b"." * 18 + b"partial"), _SUFFIX_BYTES)
        if "linux" in f.machine.triple:
            self._remove_dead_drafts(e, draft, length)
        unique = e.block.address() ^ system.nanoseconds(f) << 16
        with f.loop(0, 16) as k:
            (draft.as_pointer(UINT8) + length + k + 1).store(
                ((unique >> k * 4 & 15) + ord("a")).resized(UINT8)
            )
        has_failed = Variable(draft.differs(0))
        with f.when((file := e.c("fopen", draft, e.text(b"wbx"))).differs(0)):
            e.status("flock", e.c("fileno", file, result="i32"), _LOCK_EX)  # until it is closed
            has_failed.set(self._write(e, file))
            with f.when(~has_failed.get()):
                has_failed.set(e.status("rename", draft, path))
            with f.when(has_failed.get()):
                e.status("remove", draft)
            e.status("fclose", file)
        f.emit(f.external("free", "void", [draft]))
        f.give(has_failed.get().select(f.index(-1), 0))

    def _remove_dead_drafts(self, e: _Emitter, draft: Value, length: Value) -> None:
        """Those that a killed process left. It overwrites the letters in the path `draft`."""
        f, slash = e.f, e.c("strrchr", draft, ord("/"))
        name = slash.equals(0).select(draft, slash + 1)
        stem = draft + length + 1 - name  # the length of the file's name and a dot
        first = name.as_pointer(UINT8).load()
        name.as_pointer(UINT8).store(0)  # for a moment, `draft` is the folder
        folder = e.c("opendir", slash.equals(0).select(e.text(b".").address(), draft))
        name.as_pointer(UINT8).store(first)
        letters, ending = e.text(b"abcdefghijklmnop"), e.text(b".partial")
        with f.when(folder.differs(0)):
            with f.forever() as done:
                with f.when((entry := e.c("readdir", folder)).equals(0)):
                    f.jump(done)
                found = entry + _NAME_IN_DIRENT
                with (
                    f.when(~e.status("strncmp", found, name, stem)),
                    f.when(e.c("strspn", found + stem, letters).equals(16)),
                    f.when(~e.status("strcmp", found + stem + 16, ending)),
                ):
                    e.c("memmove", name + stem, found + stem, 16)
                    self._remove_unless_held(e, draft)
            e.status("closedir", folder)

    def _remove_unless_held(self, e: _Emitter, draft: Value) -> None:
        """An empty one stays, since its writer may be just about to lock it."""
        with e.f.when((file := e.c("fopen", draft, e.text(b"rb"))).differs(0)):
            descriptor = e.c("fileno", file, result="i32")
            with (
                e.f.when(e.c("fgetc", file, result="i32").differs(-1)),
                e.f.when(~e.status("flock", descriptor, _LOCK_SH | _LOCK_NB)),
            ):
                e.status("remove", draft)
            e.status("fclose", file)

    def _write(self, e: _Emitter, file: Value) -> Value:
        """Whether it has failed."""
        model, ends = self.model, e.f.stack_array(HEADER_WORDS + 1)
        words: list[Any] = [*model.headers[0], e.checksum()]
        for k, word in enumerate(words):
            (ends + k).store(word)
        parts = (
            (ends, 8 * HEADER_WORDS),
            (e.at(model.state), model.state_bytes),
            (ends + HEADER_WORDS, 8),
        )
        has_failed = file.equals(0)
        for start, size in parts:
            has_failed = has_failed | e.c("fwrite", start, 1, size, file).differs(size)
        has_failed = has_failed | e.status("fflush", file)
        return has_failed | e.status("fsync", e.c("fileno", file, result="i32"))


@dataclass(frozen=True)
class Compute(Routine):
    """`compute(state, feeds…, results…)`. The results are copied out only if all went well."""

    model: Model
    run: Address
    call: Address
    feeds: int
    results: tuple[tuple[Address, int], ...]  # with their bytes
    fault: Address | None
    uses_workers: bool

    def emit(self, f: Function) -> None:
        e = _Emitter(f, self.model)
        given = [f.integer_parameter() for _ in range(self.feeds + len(self.results))]
        with f.when(e.block.address().equals(0)):
            f.give(-1)
        addresses = f.stack_array(len(given) + 1)
        own = (e.at(place).address() for place, _ in self.results)
        for k, address in enumerate((*given[: self.feeds], *own)):
            (addresses + k).store(address)
        if self.uses_workers:
            with f.when((drowsy := e.at(self.model.pool) + threads.DROWSY).acquire().differs(0)):
                drowsy.release(0)
                e.ring()
        status = f.call(
            e.at(self.run).address(), e.at(self.call), addresses, addresses + self.feeds
        )
        if self.fault is not None:
            with f.when(status.differs(Status.DONE)):
                f.give(e.at(self.fault).load())
        for target, (place, size) in zip(given[self.feeds :], self.results, strict=True):
            with f.when(target.differs(0)):
                e.c("memmove", target, e.at(place), size)
