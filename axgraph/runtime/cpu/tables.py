"""Write launches out as the driver's commands and the kernels' arguments."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from axgraph.codegen.cpu.launch import (
    POLL_INTERVAL,
    Launch,
    Linked,
    Tiles,
    cycles_of,
)
from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.symbolic import surely, typical
from axgraph.plan.dims import ceil_div
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Access, Buffer, Halt, Loop
from axgraph.runtime.cpu.driver import COMMAND_WORDS, Driver, EachTile, Opcode, Polling
from axgraph.runtime.cpu.formulas import Formulas, Word
from axgraph.runtime.cpu.linking import Linker
from axgraph.target import Target

_SHORT_RUN = 10_000  # cycles
_MOST_SLICES = 8
_CYCLES_A_SLICE = 30_000  # finer slices even out a core that is slowed, at a few cycles each

_Commands = list[tuple[Word, ...]]
_Moving = list[
    tuple[int, Access]
]  # the addresses of the arguments that feeds, loops and tiles may move


class _Level(NamedTuple):
    """A loop, or a band's tiles. The pass is `first` plus `sign` times the word at `counter`."""

    counter: int
    first: int
    sign: int


_Levels = tuple[_Level, ...]


class Tables:
    """At `passed` lie the addresses of those buffers, which each call fills in.

    `addresses` has the other buffers' and the closed routines'; `closures` has those routines and
    what they capture. If `timed`, `clocks` gives for each launch the words in which its nanoseconds
    add up: one for each thread that runs it by itself. If it `polls`, so do all the commands before
    the halt.
    """

    def __init__(
        self,
        steps: Sequence[Any],
        prologue: Sequence[Launch],
        passed: Sequence[Buffer],
        addresses: Mapping[Any, Any],
        closures: Mapping[Routine, tuple[Routine, list[int]]],
        formulas: Formulas,
        target: Target,
        pool: int,
        polls: bool = False,
        timed: bool = False,
        ranks: Ranks | None = None,
    ) -> None:
        self.linker = Linker(ranks)
        self.formulas, self._addresses, self._closures = formulas, addresses, closures
        self._pool, self._target, self._threads = pool, target, target.threads
        self._passed: dict[Buffer | None, int] = {buffer: k for k, buffer in enumerate(passed)}
        self.passed = self._words([0] * (len(passed) + 2))
        self._zero, self._unread = self.passed + 8 * len(passed), self.passed + 8 * len(passed) + 8
        self._records: dict[Routine, int] = {}
        self.clocks: dict[Launch, list[np.ndarray]] = {}
        self.uses_workers = self._polls = self._may_stop = self._timed = False
        self.prologue = self._table(prologue, ())
        self._polls, self._may_stop, self._timed = polls, polls, timed
        self.commands = self._table(steps, ())

    def _words(self, values: Sequence[Word], routine: Routine | None = None) -> int:
        """The address of `values`. What `routine` captures lies just below."""
        captured = self._closures[routine][1] if self._closures and routine else []
        return self.formulas.place([*reversed(captured), *values])[0] + 8 * len(captured)

    def _code(self, routine: Routine) -> int:
        return self._addresses[self._closures[routine][0] if self._closures else routine]

    def _table(self, steps: Sequence[Any], levels: _Levels) -> int:
        """The address of a table of commands for steps that lie within these `levels`."""
        body, moving = self._commands_for(steps, levels)
        setup: _Commands = [(Opcode.CLOCK, self._unread)] if self._timed else []
        for word, access in moving:
            strides = [stride * _itemsize(access) for stride in access.loop_strides]
            moves = [
                (level, step) for level, step in zip(levels, strides, strict=False) if step != 0
            ]
            was_left = self._may_stop and set(strides) - {0}  # by a call that was given up
            if moves or was_left or access.buffer in self._passed:
                position = self._passed.get(access.buffer, len(self._passed))
                offset = self._word_for(access) + sum(level.first * step for level, step in moves)
                setup.append((Opcode.MOVE, word, self.passed + 8 * position, offset))
            setup += [(Opcode.STEP, word, x.counter, x.sign * step) for x, step in moves]
        rows = (row + (0,) * (COMMAND_WORDS - len(row)) for row in (*setup, *body, (Opcode.END,)))
        return self._words([word for row in rows for word in row])

    def _commands_for(self, steps: Sequence[Any], levels: _Levels) -> tuple[_Commands, _Moving]:
        commands: _Commands = []
        moving: _Moving = []
        for step in steps:
            if isinstance(step, Halt):
                commands.append((Opcode.HALT, self._word_for(step.fault)))
                self._polls = False
            elif isinstance(step, Loop):
                left = self._words([0])
                within = (*levels, _Level(left, step.count, -1))
                body, inside = self._commands_for(step.steps[bool(step.condition) :], within)
                commands += self._loop(step, left, body, inside, len(levels))
                moving += inside
            elif isinstance(step, Tiles):
                commands += self._tiles(step, levels) + self._poll(step)
            else:
                _add_launch(commands, self._launch(step, moving), self._poll(step))
        return commands, moving

    def _poll(self, after: Launch | Tiles | None = None) -> _Commands:
        if not self._polls:
            return []
        cycles = cycles_of([after], self._target) + self._target.machine.launch_cycles
        is_unknown = isinstance(after, Launch) and after.is_of_unknown_cost
        return [(Opcode.POLL, int(POLL_INTERVAL if is_unknown else min(cycles, POLL_INTERVAL)))]

    def _tiles(self, tiles: Tiles, levels: _Levels) -> _Commands:
        """Each thread gets a copy of the launches, with its own arguments and private buffers."""
        addresses, threads = self._addresses, self._threads
        arguments = [addresses[Driver()], self._pool, tiles.count - 1]
        self._threads = 1
        for thread in range(threads):
            tile, tables = self._words([0]), []
            start = addresses[tiles.memory] + thread * tiles.memory.shape[1]
            for steps, offsets in zip(tiles.versions, tiles.offsets, strict=True):
                private = {buffer: start + offset for buffer, offset in offsets.items()}
                self._addresses = ChainMap(private, addresses)  # type: ignore[arg-type]
                tables.append(self._table(steps, (*levels, _Level(tile, 0, 1))))
            arguments += [tile, tables[0], tables[-1]]
        self._addresses, self._threads = addresses, threads
        call = (addresses[EachTile()], self._words(arguments), tiles.count)
        self.uses_workers |= threads > 1
        slices = min(ceil_div(typical(tiles.count), threads), 2 * _MOST_SLICES)
        commands: _Commands = [
            (Opcode.PARALLEL, *call, slices) if threads > 1 else (Opcode.RUN, *call)
        ]
        return commands + [(Opcode.CLOCK, self._unread)] * self._timed

    def _loop(
        self, loop: Loop, left: int, body: _Commands, moving: _Moving, depth: int
    ) -> _Commands:
        steps = [
            (word, access.loop_strides[depth] * _itemsize(access))
            for word, access in moving
            if access.loop_strides[depth : depth + 1] not in ((), (0,))
        ]
        count, condition = loop.count, loop.condition
        before: _Commands = [(Opcode.MOVE, left, self._zero, count)]
        if steps:
            body = [
                *body,
                (Opcode.ADVANCE, self._words([x for pair in steps for x in pair]), len(steps)),
            ]
        after: _Commands = [(Opcode.MOVE, word, word, -count * step) for word, step in steps]
        if condition is not None:  # it may leave passes out, at either end
            remaining = self._word_for(condition.remaining)
            body = [*self._poll(), *body]
            body.insert(0, (Opcode.SKIP, remaining, len(body) + 1))
            after += [(Opcode.STEP, word, left, step) for word, step in steps]
            if condition.counts_down:
                before = [(Opcode.MOVE, left, remaining, 0)]
                before += [(Opcode.MOVE, word, word, count * step) for word, step in steps]
                before += [(Opcode.STEP, word, left, -step) for word, step in steps]
        return [*before, *body, (Opcode.REPEAT, left, len(body)), *after]

    def _launch(self, launch: Launch, moving: _Moving) -> _Commands:
        words: list[Any] = list(launch.arguments)
        accesses = []
        for k, x in enumerate(words):
            if type(x) is int:  # as most are
                continue
            words[k] = (
                self.linker(launch.source, x.name) if type(x) is Linked else self._word_for(x)
            )
            if type(x) is Access:
                accesses.append((k, x))
        start = self._words(words, launch.routine)
        moving += [(start + 8 * k, x) for k, x in accesses]
        call = (self._code(launch.routine), start, launch.tasks)
        is_long = launch.is_of_unknown_cost or launch.cycles > POLL_INTERVAL / 4
        is_divided = not surely(launch.tasks <= 1)
        if self._polls and is_long and is_divided:
            call = (self._addresses[Polling()], self._words([self._pool, *call[:2]]), launch.tasks)
        commands: _Commands = [(Opcode.RUN, *call)]
        if self._threads > 1 and is_divided and launch.cycles >= self._target.worth_sharing:
            self.uses_workers = True
            commands = [(Opcode.PARALLEL, *call, self._slices(launch))]
        if self._timed:
            address, clock = self.formulas.place([0])
            self.clocks.setdefault(launch, []).append(clock)
            commands.append((Opcode.CLOCK, address))
        return commands

    def _slices(self, launch: Launch) -> int:
        worthwhile = int(launch.cycles / self._threads / _CYCLES_A_SLICE)
        return max(1, min(_MOST_SLICES, worthwhile, typical(launch.tasks) // self._threads))

    def _word_for(self, argument: Any) -> Word:
        """For a buffer that is passed, the offset alone."""
        if isinstance(argument, Access):
            buffer = argument.buffer
            start = 0 if buffer is None or buffer in self._passed else self._addresses[buffer]
            return start + argument.offset * _itemsize(argument)
        if isinstance(argument, Routine):
            if argument not in self._records:
                self._records[argument] = self._words([self._code(argument)], argument)
            return self._records[argument]
        if isinstance(argument, np.generic):
            return int.from_bytes(argument.tobytes().ljust(8, b"\0"), "little", signed=True)
        return argument


def _add_launch(commands: _Commands, launch: _Commands, poll: _Commands) -> None:
    """After a run of short launches, one poll stands for all."""
    if poll and commands and commands[-1][0] == Opcode.POLL:
        cycles = cast(int, commands[-1][1]) + cast(int, poll[0][1])
        if cycles < _SHORT_RUN:
            commands.pop()
            poll = [(Opcode.POLL, cycles)]
    commands += launch + poll


def _itemsize(access: Access) -> int:
    return 1 if access.buffer is None else access.buffer.dtype.itemsize
