"""A call of a compiled kernel, and how its arguments reach it.

A kernel is `f(int64* arguments, int64 first_task, int64 end_task, void* scratch, int64 thread)`.
Tasks are independent, so any thread may run any range of them; `scratch` belongs to that thread.
It returns 0, or anything else to stop the call; only a launch of one task may do that.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function
from axgraph.codegen.llvm.values import UINT8, Pointer, Value
from axgraph.ir.remarks import Missed
from axgraph.ir.symbolic import larger, typical
from axgraph.plan.dims import ceil_div, round_up
from axgraph.plan.steps import Access, Buffer, Kernel, Loop, Opaque, leaves
from axgraph.target import Target


class Linked(NamedTuple):
    """An address or a handle that only the running process knows. Its step tells which."""

    name: str


Argument = Access | Routine | Linked | np.generic | int
"""Each takes one word: an address, a number's bits, or a size. A routine comes as a closure."""

POLL_INTERVAL = 1e9
"""The estimated cycles for which a thread may work without looking whether it is to stop."""


@dataclass(eq=False, repr=False)
class Launch:
    """`source` is the step that this does all or part of; `kernel` is just what it does."""

    routine: Routine
    arguments: tuple[Argument, ...]
    tasks: int
    cycles: float  # estimated, for one thread
    source: Kernel | Opaque
    kernel: Kernel | None = None
    scratch_bytes: int = 0
    is_of_unknown_cost: bool = False
    method: str = ""  # for people: how it works, if that is unusual
    missed: Missed | None = None

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Access))

    @property
    def planned(self) -> Kernel | Opaque:
        return self.source.whole if isinstance(self.source, Kernel) else self.source


@dataclass(eq=False, repr=False)
class Tiles:
    """A band's launches, which a thread runs from first to last for each tile that it takes.

    The last tile runs the last of the `versions`, and the others the first. Each version's private
    buffers lie at its `offsets` in the thread's own row of `memory`.
    """

    count: int
    versions: tuple[tuple[Any, ...], ...]
    memory: Buffer
    offsets: tuple[dict[Buffer, int], ...]
    depth: int  # of the loops around it

    @property
    def accesses(self) -> tuple[Access, ...]:
        shared = (
            Access(x.buffer, 0, (), outer if any(outer := x.loop_strides[: self.depth]) else ())
            for steps, private in zip(self.versions, self.offsets, strict=True)
            for step in leaves(steps)
            for x in step.accesses
            if x.buffer not in private
        )
        return (Access(self.memory, 0, ()), *dict.fromkeys(shared))


def launches_in(steps: Iterable[Any], times: int = 1) -> Iterator[tuple[Launch, int]]:
    """Each launch, and how often the loops around it run it. Tiles and open loops count once."""
    for step in steps:
        if isinstance(step, Loop):
            yield from launches_in(
                step.steps, times * (1 if step.condition else typical(step.count))
            )
        elif isinstance(step, Tiles):
            yield from launches_in(itertools.chain(*step.versions), times)
        elif isinstance(step, Launch):
            yield step, times


def elapsed(steps: Iterable[Any], target: Target) -> Iterator[tuple[Launch, float]]:
    """The estimated cycles that the caller waits for each launch. An open loop counts once."""
    for step in steps:
        if isinstance(step, Loop):
            times = 1 if step.condition else typical(step.count)
            yield from ((launch, times * n) for launch, n in elapsed(step.steps, target))
        elif isinstance(step, Tiles):
            times, alone = ceil_div(typical(step.count), target.threads), replace(target, threads=1)
            yield from ((launch, times * n) for launch, n in elapsed(step.versions[0], alone))
        elif isinstance(step, Launch):
            yield step, target.elapsed(step.cycles, step.tasks) + target.machine.launch_cycles


def cycles_of(steps: Iterable[Any], target: Target) -> float:
    """Estimated, for one thread."""
    alone = target if target.threads == 1 else replace(target, threads=1)
    return sum(cycles for _, cycles in elapsed(steps, alone))


class Arguments:
    """Reads a kernel's arguments, in the order of `Launch.arguments`."""

    def __init__(self, words: Pointer) -> None:
        self._words = words
        self._taken = 0

    def words(self, count: int) -> Pointer:
        self._taken += count
        return self._words + (self._taken - count)

    def integer(self) -> Value:
        return self.words(1).load()

    def number(self, dtype: np.dtype) -> Value:
        return self.words(1).to(dtype).load()

    def pointer(self, dtype: np.dtype) -> Pointer:
        return self.integer().as_pointer(dtype)


class Signature(NamedTuple):
    arguments: Arguments
    first_task: Value
    end_task: Value
    scratch: Pointer

    @staticmethod
    def declare(f: Function) -> Signature:
        arguments = Arguments(f.pointer_parameter())
        first_task, end_task = f.integer_parameter(), f.integer_parameter()
        return Signature(arguments, first_task, end_task, f.pointer_parameter(UINT8))


def even_share(total: int, largest: int, multiple: int = 1) -> int:
    """The size, a multiple of `multiple`, that cuts `total` into even pieces near `largest`."""
    return round_up(ceil_div(total, ceil_div(total, larger(largest, 1))), multiple)
