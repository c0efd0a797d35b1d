"""What emitted code needs of the processor and the operating system."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
import time
from collections.abc import Iterator
from contextlib import contextmanager

from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import INT32, INT64, Value

_X86_FLUSH_BITS = 0x8040  # MXCSR: flush results to zero, and treat operands so
_ARM_FLUSH_BIT = 1 << 24  # FPCR


@contextmanager
def flushing_subnormals(f: Function, flush: bool = True) -> Iterator[None]:
    """Momentum decays into subnormal numbers, on which some processors crawl.

    The mode belongs to the thread, and is put back afterwards.
    """
    if f.machine.is_x86:
        saved, wanted = f.stack_array(1, INT32), f.stack_array(1, INT32)
        f.emit(f.external("llvm.x86.sse.stmxcsr", "void", [saved]))
        wanted.store(saved.load() | _X86_FLUSH_BITS if flush else saved.load() & ~_X86_FLUSH_BITS)
        f.emit(f.external("llvm.x86.sse.ldmxcsr", "void", [wanted]))
        yield
        f.emit(f.external("llvm.x86.sse.ldmxcsr", "void", [saved]))
    elif f.machine.is_arm:
        mode = Value(f, f.assign(f.external("llvm.aarch64.get.fpcr", "i64", [])), INT64)
        changed = mode | _ARM_FLUSH_BIT if flush else mode & ~_ARM_FLUSH_BIT
        f.emit(f.external("llvm.aarch64.set.fpcr", "void", [changed]))
        yield
        f.emit(f.external("llvm.aarch64.set.fpcr", "void", [mode]))
    else:
        yield


def pause(f: Function) -> None:
    """Tell the core that this is a spinning wait."""
    if f.machine.is_x86:
        f.emit(f.external("llvm.x86.sse2.pause", "void", []))
    elif f.machine.is_arm:
        f.emit(f.external("llvm.aarch64.hint", "void", [f.constant(1, INT32)]))


def yield_core(f: Function) -> None:
    f.assign(f.external("sched_yield", "i32", []))


def nanoseconds(f: Function) -> Value:
    now = f.stack_array(2)
    f.assign(f.external("clock_gettime", "i32", [f.constant(time.CLOCK_MONOTONIC, INT32), now]))
    return now.load() * 10**9 + (now + 1).load()


@cache
def may_use_tiles() -> bool:
    """Linux lets a process use AMX only once it has asked, with `arch_prctl`."""
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(158, 0x1023, 18) == 0
