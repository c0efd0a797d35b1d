"""What emitted code needs of the processor and the operating system."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import INT32, INT64, Value

_X86_FLUSH_BITS = 0x8040  # MXCSR: flush results to zero, and treat operands so
_ARM_FLUSH_BIT = 1 << 24  # FPCR
_FULL_SYSTEM = 15  # the one defined operand of Arm's `isb`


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
        # Common Arm cores take `yield` for a no-op. An instruction barrier does make them wait.
        f.emit(f.external("llvm.aarch64.isb", "void", [f.constant(_FULL_SYSTEM, INT32)]))


def yield_core(f: Function) -> None:
    f.assign(f.external("SwitchToThread" if f.machine.is_windows else "sched_yield", "i32", []))


def doze(f: Function) -> None:
    """Sleep for a moment. Windows has no sleep that is short enough."""
    if not f.machine.is_windows:
        f.assign(f.external("usleep", "i32", [f.constant(1, INT32)]))


def nanoseconds(f: Function) -> Value:
    now = f.stack_array(2)
    if f.machine.is_windows:
        f.assign(f.external("QueryPerformanceCounter", "i32", [now]))
        f.assign(f.external("QueryPerformanceFrequency", "i32", [now + 1]))
        seconds, ticks = divmod(now.load(), rate := (now + 1).load())
        return seconds * 10**9 + ticks * 10**9 / rate
    monotonic = 6 if "apple" in f.machine.triple else 1
    f.assign(f.external("clock_gettime", "i32", [f.constant(monotonic, INT32), now]))
    return now.load() * 10**9 + (now + 1).load()


TILES_REQUEST = (158, 0x1023, 18)
"""The system call by which a Linux process asks for AMX: `arch_prctl`, a request, a feature."""


@cache
def may_use_tiles() -> bool:
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*TILES_REQUEST) == 0
