"""The native loop that walks a table of commands, so that a whole step is one call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from axgraph.codegen.cpu.launch import Signature
from axgraph.codegen.llvm import system
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.runtime.cpu import pool as threads

COMMAND_WORDS = 5


class Opcode(IntEnum):
    """The first word of a command. Up to four operands follow."""

    RUN = 0  # kernel, arguments, tasks: on this thread; give up unless it returns 0
    PARALLEL = 1  # kernel, arguments, tasks, slices for each thread: on all threads
    MOVE = 2  # to, from, amount: the word at `to` becomes the word at `from` plus `amount`
    REPEAT = 3  # counter, commands: count down, and go back that far unless the counter is now 0
    HALT = 4  # flag: end unless the word at `flag` is 0; otherwise never give up from here on
    CLOCK = 5  # total: add to that word the nanoseconds since the last CLOCK
    END = 6
    STEP = 7  # to, count, amount: add to the word at `to` the word at `count` times `amount`
    SKIP = 8  # flag, commands: go forward that far unless the word at `flag` is above 0
    ADVANCE = 9  # pairs, count: add the second word of each pair to the word at its first
    POLL = 10  # cycles: end if the call is given up; about so many have passed since the last POLL


class Status(IntEnum):
    """How a call ended. Unless it is DONE, no state was written."""

    DONE = 0
    HALTED = 1
    GIVEN_UP = 2


_CYCLES_A_LOOK = 100_000  # at the clock
_QUICK_NANOSECONDS = 5_000_000


@dataclass(frozen=True)
class Driver(Routine):
    """`drive(commands, pool, scratch, thread)` returns a `Status`."""

    def emit(self, f: Function) -> None:
        first, pool, scratch = (f.pointer_parameter() for _ in range(3))
        thread = f.integer_parameter()
        position, status, clock, cycles = (Variable(f.index(0)) for _ in range(4))
        with system.flushing_subnormals(f), f.forever() as end:
            command = first + position.get() * COMMAND_WORDS
            kind, a, b, c, d = ((command + k).load() for k in range(COMMAND_WORDS))
            position.set(position.get() + 1)
            following = f.label()

            @contextmanager
            def case(opcode: Opcode) -> Iterator[None]:
                with f.when(kind.equals(opcode)):
                    yield
                    f.jump(following)

            with (
                case(Opcode.RUN),
                f.when(f.call(a, b.as_pointer(), 0, c, scratch, thread).differs(0)),
            ):
                status.set(Status.GIVEN_UP)
                f.jump(end)
            with case(Opcode.PARALLEL):
                threads.parallel_for(f, pool, a, b, c, d)
            with case(Opcode.MOVE):
                a.as_pointer().store(b.as_pointer().load() + c)
            with case(Opcode.STEP):
                a.as_pointer().store(a.as_pointer().load() + b.as_pointer().load() * c)
            with case(Opcode.ADVANCE), f.loop(0, b) as k:
                pair = a.as_pointer() + k * 2
                word = pair.load().as_pointer()
                word.store(word.load() + (pair + 1).load())
            with case(Opcode.REPEAT):
                left = a.as_pointer().load() - 1
                a.as_pointer().store(left)
                with f.when(left > 0):
                    position.set(position.get() - 1 - b)
            with case(Opcode.SKIP), f.when(a.as_pointer().load() <= 0):
                position.set(position.get() + b)
            with case(Opcode.POLL):
                cycles.set(cycles.get() + a)
                with f.when(cycles.get() >= _CYCLES_A_LOOK):
                    cycles.set(0)
                    threads.poll(f, pool, thread)
                with f.when(threads.has_given_up(pool)):
                    status.set(Status.GIVEN_UP)
                    f.jump(end)
            with case(Opcode.HALT):
                (pool + threads.POLL).store(0)
                with f.when(a.as_pointer().load().differs(0)):
                    status.set(Status.HALTED)
                    f.jump(end)
            with case(Opcode.CLOCK):
                now = system.nanoseconds(f)
                a.as_pointer().store(a.as_pointer().load() + (now - clock.get()))
                clock.set(now)
            f.jump(end)
            f.enter(following)
        f.give(status.get())


@dataclass(frozen=True)
class EachTile(Routine):
    """A kernel whose tasks are the tiles of a band.

    Its arguments are the driver, the pool and the last tile's number; then, for each thread, the
    word that is to hold the tile's number, the commands for a tile, and those for the last.
    """

    def emit(self, f: Function) -> None:
        arguments, first, end, scratch = Signature.declare(f)
        driver, pool, last = (arguments.integer() for _ in range(3))
        thread = f.integer_parameter()
        own = arguments.words(0) + thread * 3
        with f.loop(first, end) as tile:
            own.load().as_pointer().store(tile)
            commands = (own + tile.equals(last).select(f.index(2), 1)).load()
            with f.when(f.call(driver, commands, pool, scratch, thread).differs(0)):
                f.give(1)


@dataclass(frozen=True)
class Polling(Routine):
    """A kernel that runs another a few tasks at a time, more if they were quick.

    Its arguments are the pool, that kernel, and the address of its arguments.
    """

    def emit(self, f: Function) -> None:
        arguments, first, end, scratch = Signature.declare(f)
        pool = arguments.integer().as_pointer()
        kernel, own, thread = arguments.integer(), arguments.integer(), f.integer_parameter()
        start, count = Variable(first), Variable(f.index(1))
        began = Variable(system.nanoseconds(f))
        with f.forever() as done:
            stop = (start.get() + count.get()).at_most(end)
            f.call(kernel, own.as_pointer(), start.get(), stop, scratch, thread)
            with f.when(stop.equals(end) | threads.has_given_up(pool)):
                f.jump(done)
            now = system.nanoseconds(f)
            count.set((now - began.get() < _QUICK_NANOSECONDS).select(count.get() * 8, count.get()))
            with f.when(now - began.get() >= _QUICK_NANOSECONDS):
                threads.poll(f, pool, thread)
            start.set(stop)
            began.set(now)
