"""A plan's exchanges with other ranks, as launches that call MPI without leaving native code."""

from __future__ import annotations

from dataclasses import dataclass

from axgraph.codegen.cpu.launch import Argument, Launch, Linked, Signature
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.plan.steps import Exchange
from axgraph.target import Target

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
    """One task, so that the calling thread runs it."""
    function, count, kind, comm = map(Linked, ("function", "count", "datatype", "communicator"))
    arguments: tuple[Argument, ...]
    if step.function == "gather":  # MPI_Allgatherv
        places = Linked("sizes"), Linked("starts")
        arguments = function, step.source, count, kind, step.target, *places, kind, comm
    elif step.function == "scatter":  # MPI_Reduce_scatter
        sizes, operation = Linked("sizes"), Linked("operation")
        arguments = function, step.source, step.target, sizes, kind, operation, comm
    else:  # MPI_Allreduce
        arguments = function, step.source, step.target, count, kind, Linked("operation"), comm
    return [Launch(ForeignCall(len(arguments) - 1), arguments, 1, _WAITING_CYCLES, step)]
