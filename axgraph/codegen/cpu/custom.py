"""A custom call: its native code on all threads; then, if need be, its Python on the caller's."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from axgraph.codegen.cpu.launch import (
    Launch,
    Linked,
    Signature,
)
from axgraph.codegen.llvm import python as cpython
from axgraph.codegen.llvm import system
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.ir import calls
from axgraph.ir.remarks import Missed
from axgraph.ir.symbolic import typical, typical_product
from axgraph.plan.steps import Access, CustomCall
from axgraph.target import Target


@dataclass(frozen=True)
class NativeCall(Routine):
    """The arguments are the function, a word to set if it fails, and the function's `words`."""

    def emit(self, f: Function) -> None:
        arguments, first, end, _ = Signature.declare(f)
        function, failed = arguments.integer(), arguments.integer().as_pointer()
        with system.flushing_subnormals(f, False):
            status = f.call(function, arguments.words(0), first, end)
        with f.when(status.differs(0)):
            failed.release(1)


@dataclass(frozen=True)
class PythonCall(Routine):
    """The arguments are a callable, a word that says whether to call it, and the operands.

    It is called with the address of a table of each operand's address, lengths and strides. Its
    exception stops the call.
    """

    def emit(self, f: Function) -> None:
        arguments, python = Signature.declare(f).arguments, cpython.Python(f)
        function, is_needed = arguments.integer(), arguments.integer().as_pointer()
        with f.when(is_needed.load().equals(0)):
            f.give(0)
        with system.flushing_subnormals(f, False), python.holding_the_lock():
            address = python("PyLong_FromVoidPtr", arguments.words(0))
            outcome = python("PyObject_CallOneArg", function, address)
            python.do("Py_DecRef", address)
            python.do("Py_DecRef", outcome)
        f.give(outcome.equals(0).select(f.index(1), 0))


def launch_custom_call(step: CustomCall, target: Target) -> tuple[list[Launch], list[Launch]]:
    """The launches that may run once before the enclosing loop, and those that run in its place."""
    if not step.function.is_pure:
        return [], _launch_users_function(step, target)
    if all(0 in shape for shape in step.shapes[len(step.read) :]):
        return [], []
    from axgraph.codegen.cpu.fourier.schedule import launch_transform  # few models need these
    from axgraph.codegen.cpu.library import launch_library_call

    if step.function.name.endswith("fft"):
        return launch_transform(step, target)
    return [], [launch_library_call(step, target)]


def _launch_users_function(step: CustomCall, target: Target) -> list[Launch]:
    """Nothing tells what a position costs, so any two are worth sharing."""
    function, positions = step.function, math.prod(step.looped)
    elements = sum(map(typical_product, step.shapes))
    cycles = 0 if function.address else _CYCLES_IN_PYTHON * typical(positions) + elements
    pairs = list(zip(step.operands, step.shapes, strict=True))
    places: list[Any] = [word for x, shape in pairs for word in (x, *shape, *x.strides)]
    last = Launch(PythonCall(), (Linked("python"), Linked("flag"), *places), 1, cycles, step)
    if not function.address:
        reason = "it is Python, on one thread, a position at a time"
        return [replace(last, missed=Missed("python", reason))]
    words = calls.words(function, [(x, shape, _in_bytes(x)) for x, shape in pairs])
    arguments = (Linked("native"), Linked("flag"), *words)
    cycles = max(_CYCLES_AN_ELEMENT * elements, math.ceil(target.worth_sharing))
    return [Launch(NativeCall(), arguments, positions, cycles, step, is_of_unknown_cost=True), last]


_CYCLES_IN_PYTHON, _CYCLES_AN_ELEMENT = 20_000, 2


def link_custom_call(step: CustomCall) -> tuple[dict[str, int], Any]:
    """The words for its launches' `Linked` arguments, and what must live while they are in use."""
    if step.function.is_pure:
        from axgraph.codegen.cpu.library import lapack

        return lapack.addresses(step.function), None
    flag = np.array(not step.function.address, np.int64)
    in_python = partial(_run, step, flag)
    words = {"native": step.function.address, "flag": flag.ctypes.data, "python": id(in_python)}
    return words, in_python


def _in_bytes(access: Access) -> list[int]:
    assert access.buffer is not None
    return [stride * access.buffer.dtype.itemsize for stride in access.strides]


def _run(step: CustomCall, flag: np.ndarray, table: int) -> None:
    flag[...] = not step.function.address
    ranks = list(map(len, step.shapes))
    words = iter((ctypes.c_int64 * (len(ranks) + 2 * sum(ranks))).from_address(table))
    arrays = []
    for access, rank in zip(step.operands, ranks, strict=True):
        address, shape, strides = (
            next(words),
            tuple(islice(words, rank)),
            tuple(islice(words, rank)),
        )
        arrays.append(_array_at(address, Access(access.buffer, 0, strides), shape))
    calls.run(step.function, arrays[: len(step.read)], arrays[len(step.read) :])


def _array_at(address: int, access: Access, shape: tuple[int, ...]) -> np.ndarray:
    assert access.buffer is not None
    dtype, (low, count) = access.buffer.dtype, access.span(shape)
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address + low * dtype.itemsize)
    return access.view(np.frombuffer(memoryview(memory), np.uint8).view(dtype), shape)
