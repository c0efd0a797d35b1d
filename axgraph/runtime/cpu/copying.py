"""Copy memory with several threads and past the caches, for a device to read next."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache

from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.llvm import machine
from axgraph.codegen.llvm.compiler import Library, Routine
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import INT64, UINT8
from axgraph.runtime.cpu import pool as threads
from axgraph.runtime.cpu.entry import runtime_for
from axgraph.runtime.cpu.memory import address_of
from axgraph.target.machine import Machine

LINE_BYTES = 64
_SLICES = 2  # for each thread
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


@dataclass(frozen=True)
class CopyLines(Routine):
    """A kernel whose arguments are a target and a source, and whose tasks are cache lines."""

    def emit(self, f: Function) -> None:
        arguments, first, end, _ = Signature.declare(f)
        target, source = arguments.pointer(UINT8), arguments.pointer(UINT8)
        with f.loop(first * LINE_BYTES, end * LINE_BYTES, LINE_BYTES) as at:
            line = (source + at).load(LINE_BYTES).name
            words = f.assign(f"bitcast <{LINE_BYTES} x i8> {line} to <{LINE_BYTES // 8} x i64>")
            stored = f"store <{LINE_BYTES // 8} x i64> {words}, {target + at}, align {LINE_BYTES}"
            f.emit(stored + ", !nontemporal !{i32 1}")
        f.emit("fence seq_cst")


@dataclass(frozen=True)
class ParallelCopy(Routine):
    """`copy(pool, kernel, target, source, lines)`."""

    def emit(self, f: Function) -> None:
        pool = f.pointer_parameter()
        kernel, target, source, lines = (f.integer_parameter() for _ in range(4))
        arguments = f.stack_array(2, INT64)
        arguments.store(target)
        (arguments + 1).store(source)
        threads.parallel_for(f, pool, kernel, arguments.address(), lines, f.index(_SLICES))


class Copier:
    """Its threads start with the first copy, and wait busily for a millisecond after each."""

    def __init__(self, count: int) -> None:
        host = machine.current()
        self._pool = threads.Pool(count, runtime_for(host).serve)
        self._address, addresses = address_of(self._pool.words), _library(host).addresses
        self._kernel, self._share = addresses[CopyLines()], _PROTOTYPE(addresses[ParallelCopy()])

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """`target` is a multiple of `LINE_BYTES`."""
        if self._pool.words[threads.DROWSY]:
            self._pool.wake()
        lines, rest = divmod(nbytes, LINE_BYTES)
        self._share(self._address, self._kernel, target, source, lines)
        if rest:
            ctypes.memmove(target + nbytes - rest, source + nbytes - rest, rest)

    def close(self) -> None:
        self._pool.close()


@cache
def _library(host: Machine) -> Library:
    return Library([CopyLines(), ParallelCopy()], host)
