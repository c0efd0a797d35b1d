"""A plan's exchanges with other ranks, as launches that call MPI without leaving native code."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from axgraph.codegen.cpu.launch import Argument, Launch, Linked, Signature
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.plan.steps import Access, Await, Exchange
from axgraph.target import Target

_CALLING_CYCLES = 2000
_WAITING_CYCLES = 1e6  # the other ranks may be late, so a call with an exchange counts as long


@dataclass(frozen=True)
class ForeignCall(Routine):
    """Calls the C function whose address is the first argument, with the `count` that follow.

    On 64-bit little-endian processors, a whole word may be passed where an `int` is expected.
    """

    count: int

    def emit(self, f: Function) -> None:
        arguments = Signature.declare(f).arguments
        f.call(*(arguments.integer() for _ in range(1 + self.count)))


def launch_exchange(step: Exchange, target: Target) -> list[Launch]:
    kind, comm, operation = map(Linked, ("datatype", "communicator", "operation"))
    assert step.source.buffer is not None
    source, count = step.source, math.prod(step.source.buffer.shape)
    arguments: tuple[Argument, ...]
    if step.function == "gather":
        places = Linked("sizes"), Linked("starts")
        arguments = Linked("MPI_Iallgatherv"), source, count, kind, step.target, *places, kind
    elif step.function == "scatter":
        name = Linked("MPI_Ireduce_scatter")
        arguments = name, source, step.target, Linked("sizes"), kind, operation
    else:
        arguments = Linked("MPI_Iallreduce"), source, step.target, count, kind, operation
    return [_call(step, (*arguments, comm, step.request), _CALLING_CYCLES)]


def launch_await(step: Await, target: Target) -> list[Launch]:
    """The buffers are among its arguments so that their memory is kept until then."""
    exchange = step.exchange
    launch = _call(exchange, (Linked("MPI_Wait"), *_notes(exchange)[::2]), _WAITING_CYCLES)
    return [replace(launch, arguments=(*launch.arguments, exchange.source, exchange.target))]


def launch_progress(step: Exchange) -> Launch:
    """MPI moves data only while it is being called. This lets it go on with all that has begun."""
    return _call(step, (Linked("MPI_Test"), *_notes(step)), _CALLING_CYCLES)


def _notes(step: Exchange) -> list[Access]:
    """Where MPI keeps the request's handle, whether it is done, and its status."""
    return [replace(step.request, offset=k) for k in range(3)]


def _call(step: Exchange, arguments: tuple[Argument, ...], cycles: float) -> Launch:
    """One task, so that the calling thread runs it."""
    return Launch(ForeignCall(len(arguments) - 1), arguments, 1, cycles, step)
