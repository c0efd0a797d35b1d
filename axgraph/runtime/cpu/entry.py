"""The way in from Python: a built-in function that checks the feeds, makes results, and runs.

A small step takes less time than Python needs to find one array's address, so this is native too.
It uses functions of CPython's stable ABI, and reads the fields that NumPy's own macros read.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from axgraph.codegen.llvm import python as cpython
from axgraph.codegen.llvm.compiler import Library, Routine
from axgraph.codegen.llvm.function import Function, Variable
from axgraph.codegen.llvm.values import INT32, INT64, Pointer, Value
from axgraph.ir.symbolic import Symbolic, are_numbers
from axgraph.plan.steps import Buffer
from axgraph.runtime.cpu import pool as threads
from axgraph.runtime.cpu.driver import Driver, Status
from axgraph.runtime.cpu.formulas import Bind
from axgraph.runtime.cpu.memory import address_of
from axgraph.runtime.cpu.run import CallRecord, Run
from axgraph.runtime.cpu.tables import Tables
from axgraph.runtime.cpu.team import Member, RunInTeam, TeamRecord
from axgraph.target.machine import Machine

_HEADER_WORDS = object.__basicsize__ // 8  # its last word is the object's type
_DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = range(_HEADER_WORDS, _HEADER_WORDS + 7)
_ROW_MAJOR_AND_ALIGNED = 0x0101


class _Context(NamedTuple):
    """Then (dtype, rank, lengths…) for each feed, and (maker, rank, lengths…) for each result.

    A feed's length is -1 if it is symbolic. The maker of a result with none such knows the shape.
    """

    bind: Any
    cells: Any
    lengths: Any  # room for those that are symbolic
    run: Any
    call: Any
    pool: Any
    wakes_workers: Any
    is_long: Any  # other Python threads may run meanwhile
    feeds: Any
    results: Any
    addresses: Any  # room for those of the feeds and the results
    ndarray: Any
    none: Any
    wake: Any
    on_halt: Any  # raises


@dataclass(frozen=True)
class CheckSignals(Routine):
    """Runs Python's signal handlers. If one raises, its exception is left for the entry."""

    def emit(self, f: Function) -> None:
        python = cpython.Python(f)
        with python.holding_the_lock():
            failed = python("PyErr_CheckSignals", result="i32")
        f.give(failed.resized(INT64))


class _Call:
    """Emits the parts that the entries share. `given` is their one argument."""

    def __init__(self, f: Function) -> None:
        self._f, self.python = f, cpython.Python(f)
        owner, self.given = f.integer_parameter(), f.integer_parameter()
        address = self.python("PyTuple_GetItem", owner, 0)
        self.words = self.python("PyLong_AsVoidPtr", address).as_pointer()
        self.context = _Context(*((self.words + k).load() for k in range(len(_Context._fields))))

    def decline_if(self, condition: Value) -> None:
        with self._f.when(condition):
            self.python.do("Py_IncRef", self.context.none)
            self._f.give(self.context.none)

    def checked(self, outcome: Value) -> Value:
        with self._f.when(outcome.equals(0)):
            self._f.give(0)
        return outcome

    def new_list(self, length: Value | int) -> Value:
        return self.checked(self.python("PyList_New", length))

    def take_pool(self) -> None:
        """Other Python may run in here, and call or close this function. From then on none does."""
        context, pool = self.context, self.context.pool.as_pointer()
        self.decline_if((pool + threads.IS_BUSY).load().differs(0))
        is_drowsy = (pool + threads.DROWSY).acquire().differs(0)
        with self._f.when(context.wakes_workers.differs(0) & is_drowsy):
            woken = self.checked(self.python("PyObject_CallNoArgs", context.wake))
            self.python.do("Py_DecRef", woken)
            self.decline_if((self.words + _Context._fields.index("feeds")).load() < 0)

    def run(self, addresses: Pointer, results: Value) -> None:
        """Run, and return the list `results` or raise."""
        f, python, context = self._f, self.python, self.context
        pool, thread_state = context.pool.as_pointer(), Variable(f.index(0))
        (pool + threads.IS_BUSY).store(1)
        with f.when(context.is_long.differs(0)):
            thread_state.set(python("PyEval_SaveThread"))
        status = f.call(context.run, context.call, addresses, addresses + context.feeds)
        with f.when(context.is_long.differs(0)):
            python.do("PyEval_RestoreThread", thread_state.get())
        (pool + threads.IS_BUSY).store(0)
        with f.when(status.equals(Status.DONE)):
            f.give(results)
        python.do("Py_DecRef", results)
        with f.when(status.equals(Status.HALTED)):
            f.give(python("PyObject_CallNoArgs", context.on_halt))


@dataclass(frozen=True)
class Entry(Routine):
    """`try_run(self, feeds)`, where `self` is a tuple that starts with the context's address.

    It declines a call from a signal handler or a custom op, amid another that has the same pool.
    """

    header_words: int

    def emit(self, f: Function) -> None:
        call = _Call(f)
        python, context, feeds, decline_if = call.python, call.context, call.given, call.decline_if
        addresses = context.addresses.as_pointer()
        cursor = Variable(f.index(len(_Context._fields)))

        def next_word() -> Value:
            cursor.set(cursor.get() + 1)
            return (call.words + (cursor.get() - 1)).load()

        decline_if(python("PyTuple_Size", feeds).differs(context.feeds))
        call.take_pool()
        taken = Variable(f.index(0))
        with f.loop_if_any(0, context.feeds) as k:
            array: Any = python("PyTuple_GetItem", feeds, k).as_pointer()
            decline_if((array + (self.header_words - 1)).load().differs(context.ndarray))
            flags = (array + _FLAGS).to(INT32).load() & _ROW_MAJOR_AND_ALIGNED
            rank = (array + _RANK).to(INT32).load().resized(INT64)
            decline_if(flags.differs(_ROW_MAJOR_AND_ALIGNED))
            decline_if((array + _DTYPE).load().differs(next_word()) | rank.differs(next_word()))
            with f.loop_if_any(0, rank) as dim:
                length, expected = ((array + _SHAPE).load().as_pointer() + dim).load(), next_word()
                decline_if((expected >= 0) & length.differs(expected))
                with f.when(expected < 0):
                    (context.lengths.as_pointer() + taken.get()).store(length)
                    taken.set(taken.get() + 1)
            (addresses + k).store((array + _DATA).load())
        decline_if(f.call(context.bind, context.cells, context.lengths).differs(0))

        # Whatever can fail comes before the run, which may write state.
        results, targets = call.new_list(context.results), addresses + context.feeds

        def or_fail(outcome: Value, *held: Value) -> Value:
            with f.when(outcome.equals(0)):
                for reference in (*held, results):
                    python.do("Py_DecRef", reference)
                f.give(0)
            return outcome

        with f.loop_if_any(0, context.results) as k:
            maker, rank, made = next_word(), next_word(), Variable(f.index(0))
            with f.when(rank.equals(0)):
                made.set(python("PyObject_CallNoArgs", maker))
            with f.when(rank > 0):
                shape = or_fail(python("PyTuple_New", rank))
                with f.loop(0, rank) as dim:
                    length = or_fail(python("PyLong_FromSsize_t", next_word()), shape)
                    python("PyTuple_SetItem", shape, dim, length, result="i32")
                made.set(python("PyObject_CallOneArg", maker, shape))
                python.do("Py_DecRef", shape)
            array = or_fail(made.get())
            (targets + k).store((array.as_pointer() + _DATA).load())
            python("PyList_SetItem", results, k, array, result="i32")

        call.run(addresses, results)


@dataclass(frozen=True)
class EntryAtAddresses(Routine):
    """As `Entry`, for bytes: the addresses of the feeds and the results, then the fed lengths."""

    def emit(self, f: Function) -> None:
        call = _Call(f)
        context = call.context
        call.decline_if(context.feeds < 0)
        call.take_pool()
        addresses = call.checked(call.python("PyBytes_AsString", call.given)).as_pointer()
        lengths = addresses + context.feeds + context.results
        call.decline_if(f.call(context.bind, context.cells, lengths).differs(0))
        call.run(addresses, call.new_list(0))


class Runtime:
    """The routines that every computation shares. They stay loaded for the life of the process."""

    def __init__(self, machine: Machine) -> None:
        entries = Entry(_HEADER_WORDS), EntryAtAddresses()
        routines = Driver(), Bind(), Run(), threads.Worker(), RunInTeam(), Member(), *entries
        library = Library(routines, machine)
        self.addresses = library.addresses
        self.serve = threads.SERVE(library.addresses[threads.Worker()])
        self._definitions = [
            cpython.MethodDefinition(b"try_run", self.addresses[x], cpython.ONE_ARGUMENT, None)
            for x in entries
        ]
        cpython.keep_for_ever(library, self._definitions)

    def function(
        self,
        tables: Tables,
        pool: threads.Pool,
        inputs: Sequence[Buffer],
        results: Sequence[Buffer],
        *,
        takes_addresses: bool,
        is_long: bool,
        poll: int,
        on_halt: Callable[[], NoReturn],
        keeps: Any,
    ) -> Callable[[Any], list[np.ndarray] | None]:
        """An `Executable.try_run`. `keeps` stays alive with the function."""
        wake, formulas, pool_words = pool.wake, tables.formulas, address_of(pool.words)
        dtypes = [np.dtype(buffer.dtype.type) for buffer in inputs]
        call = CallRecord(
            self.addresses[Driver()],
            tables.commands,
            tables.prologue,
            pool_words,
            poll,
            tables.uses_workers,
            len(inputs),
            len(results),
            tables.passed,
        )
        run, record = self.addresses[Run()], formulas.place(call)[0]
        if tables.uses_workers and pool.openmp:
            roles = self.addresses[Member()], self.addresses[threads.Worker()], run
            team = TeamRecord(*pool.openmp, *roles, record, pool_words)
            run, record = self.addresses[RunInTeam()], formulas.place(team)[0]
        context = _Context(
            self.addresses[Bind()],
            0,
            formulas.place([0] * (1 + sum(len(buffer.shape) for buffer in inputs)))[0],
            run,
            record,
            pool_words,
            tables.uses_workers and not pool.openmp,
            is_long or tables.uses_workers,
            len(inputs),
            len(results),
            formulas.place([0] * (1 + len(inputs) + len(results)))[0],
            id(np.ndarray),
            id(None),
            id(wake),
            id(on_halt),
        )
        words, makers = list(context), []
        for buffer, dtype in zip(inputs, dtypes, strict=True):
            lengths = (-1 if isinstance(n, Symbolic) else n for n in buffer.shape)
            words += [id(dtype), len(buffer.shape), *lengths]
        for buffer in results:
            if are_numbers(buffer.shape):
                makers.append(partial(np.empty, buffer.shape, buffer.dtype))
                words += [id(makers[-1]), 0]
            else:
                makers.append(partial(np.empty, dtype=buffer.dtype))
                words += [id(makers[-1]), len(buffer.shape), *buffer.shape]
        address, table = formulas.place(words)
        table[_Context._fields.index("cells")] = formulas.finished(pool_words)
        owner = (address, table, [wake, makers, dtypes, on_halt, formulas, keeps])
        definition = self._definitions[takes_addresses]
        return cpython.new_function(ctypes.addressof(definition), owner, None)


def retire(function: Any) -> None:
    """Make a function decline every call from now on, and release what it kept alive."""
    _, table, kept = function.__self__
    table[_Context._fields.index("feeds")] = -1
    kept.clear()


runtime_for = cache(Runtime)
