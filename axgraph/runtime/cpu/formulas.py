"""Words that depend on a call's lengths or on where the arena lies, and how they are filled in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Variable, size_operation
from axgraph.codegen.llvm.values import FLOAT64
from axgraph.ir.indexing import Shape
from axgraph.ir.symbolic import OPERATIONS, Symbolic, symbols_of
from axgraph.plan.dims import round_up
from axgraph.runtime.cpu import pool as threads
from axgraph.runtime.cpu.memory import address_of, aligned_zeros

_BLOCK_WORDS = 4096
_ROW_WORDS = 5
_LARGEST = 2.0**62


@dataclass(slots=True)
class InArena:
    """The address of a byte of the arena, which moves when it grows."""

    offset: int

    def __add__(self, distance: int) -> InArena:
        return InArena(self.offset + distance)


Word = InArena | int


class _Code(IntEnum):
    """A row is a code and `to, a, b, c`, which number cells. The `OPERATIONS` come after these."""

    STORE = 0  # the word at the address `to` becomes a + b + the number `c`
    MULTIPLY_ADD = 1  # to = a b + c
    REQUIRE = 2  # decline the call if a < b


class _Cells(NamedTuple):
    """The first cells. The fed lengths follow, and then what is worked out from them."""

    rows: Any
    end_of_rows: Any
    pool: Any
    latest: Any  # where to leave the lengths of the latest call that was accepted
    lengths: Any  # how many
    is_bound: Any
    zero: Any
    arena: Any
    arena_bytes: Any
    scratch_bytes: Any


_CELL = _Cells(*range(len(_Cells._fields)))
_FROM_POOL = {
    _CELL.arena: threads.ARENA,
    _CELL.arena_bytes: threads.ARENA_BYTES,
    _CELL.scratch_bytes: threads.SCRATCH_STRIDE,
}


@dataclass(frozen=True)
class Bind(Routine):
    """`bind(cells, lengths)` gives 0, or 1 if the plan or its memory does not suit the lengths."""

    def emit(self, f: Function) -> None:
        cells, lengths = f.pointer_parameter(), f.pointer_parameter()
        first = _Cells(*((cells + k).load() for k in _CELL))
        pool, is_same = first.pool.as_pointer(), Variable(first.is_bound.differs(0))

        def take(cell: Any, value: Any) -> None:
            is_same.set(is_same.get() & (cells + cell).load().equals(value))
            (cells + cell).store(value)

        for cell, word in _FROM_POOL.items():
            take(cell, (pool + word).load())
        with f.loop_if_any(0, first.lengths) as k:
            take(k + len(_CELL), (lengths + k).load())
        with f.when(is_same.get()):
            f.jump(accepted := f.label())

        (cells + _CELL.is_bound).store(0)
        with f.loop_if_any(first.rows, first.end_of_rows, 8 * _ROW_WORDS) as row:
            code, to, i, j, c = ((row.as_pointer() + k).load() for k in range(_ROW_WORDS))
            a, b, following = (cells + i).load(), (cells + j).load(), f.label()
            with f.when(code.equals(_Code.STORE)):
                to.as_pointer().store(a + b + c)
                f.jump(following)
            with f.when(code.equals(_Code.MULTIPLY_ADD)):
                (cells + to).store(a * b + (cells + c).load())
                roughly = a.convert("sitofp", FLOAT64) * b.convert("sitofp", FLOAT64)
                with f.when(abs(roughly) < _LARGEST):
                    f.jump(following)
                f.give(1)
            with f.when(code.equals(_Code.REQUIRE) & (a < b)):
                f.give(1)
            for number, operation in enumerate(OPERATIONS, len(_Code)):
                with f.when(code.equals(number)):
                    (cells + to).store(size_operation(operation, a, b))
            f.enter(following)
        (cells + _CELL.is_bound).store(1)
        (pool + threads.ARENA_USER).store(0)  # the padding has moved
        f.enter(accepted)
        with f.loop_if_any(0, first.lengths) as k:
            (first.latest.as_pointer() + k).store((lengths + k).load())


class Formulas:
    """Holds words for a plan whose feeds have `shapes`. `Bind` takes their symbolic lengths."""

    def __init__(self, shapes: Sequence[Shape], latest: np.ndarray) -> None:
        self._blocks = [latest]
        self._free, self._address = np.zeros(0, np.int64), 0
        self._rows: list[int] = []
        fed = {(k, dim): n for k, shape in enumerate(shapes) for dim, n in enumerate(shape)}
        fed = {place: n for place, n in fed.items() if isinstance(n, Symbolic)}
        self._cells = list(_Cells(0, 0, 0, address_of(latest), len(fed), 0, 0, 0, 0, 0))
        self._cells += [0] * len(fed)
        self._known: dict[Any, int] = {0: _CELL.zero}
        self._atoms: list[int] = []
        if (symbols := symbols_of(shapes)) is None:
            return
        given = {place: cell for cell, place in enumerate(fed, len(_CELL))}
        codes = {name: code for code, name in enumerate(OPERATIONS, len(_Code))}
        for operation, left, right in symbols.atoms:
            if operation is None:
                cell = given.get((left, right)) or self._cell(shapes[left][right])
            else:
                cell = self._computed(codes[operation], self._cell(left), self._cell(right))
            self._atoms.append(cell)
        for size in symbols.conditions():
            self.require(size, 0)
        for place, n in fed.items():
            self._require(given[place], self._cell(n))
            self._require(self._cell(n), given[place])

    def place(self, words: Sequence[Word]) -> tuple[int, np.ndarray]:
        """The address and the memory of these words, which begin a cache line of their own."""
        count = round_up(len(words), 8)
        if count > len(self._free):
            self._free = aligned_zeros(max(count, _BLOCK_WORDS), np.dtype(np.int64))
            self._address = address_of(self._free)
            self._blocks.append(self._free)
        address, memory = self._address, self._free[: len(words)]
        self._address, self._free = address + 8 * count, self._free[count:]
        memory[:] = [
            word if isinstance(word, int) else self._store(address + 8 * k, word)
            for k, word in enumerate(words)
        ]
        return address, memory

    def _store(self, address: int, word: Word) -> int:
        """Have `Bind` write `word`. Until then it is the number that this gives."""
        base, size = (_CELL.arena, word.offset) if isinstance(word, InArena) else (_CELL.zero, word)
        if isinstance(size, Symbolic):
            self._rows += _Code.STORE, address, base, self._varying(size), size.terms.get((), 0)
        else:
            self._rows += _Code.STORE, address, base, _CELL.zero, size
        return 0

    def require(self, larger: int, smaller: int) -> None:
        self._require(self._cell(larger), self._cell(smaller))

    def require_room(self, arena_bytes: int, scratch_bytes: int) -> None:
        self._require(_CELL.arena_bytes, self._cell(arena_bytes))
        self._require(_CELL.scratch_bytes, self._cell(scratch_bytes))

    def finished(self, pool: int) -> int:
        """The address of the cells, for `Bind`. They last as long as this object."""
        rows = np.array(self._rows, np.int64)
        self._cells[:3] = address_of(rows), address_of(rows) + rows.nbytes, pool
        self._blocks += rows, np.array(self._cells, np.int64)
        del self._rows, self._cells, self._known
        return address_of(self._blocks[-1])

    def _require(self, larger: int, smaller: int) -> None:
        if larger != smaller:
            self._rows += _Code.REQUIRE, 0, larger, smaller, 0

    def _new_cell(self, key: Any, value: int) -> int:
        self._known[key] = len(self._cells)
        self._cells.append(value)
        return self._known[key]

    def _computed(self, code: int, a: int, b: int, c: int = _CELL.zero) -> int:
        if (code, a, b, c) not in self._known:
            self._rows += code, self._new_cell((code, a, b, c), 0), a, b, c
        return self._known[code, a, b, c]

    def _cell(self, size: int) -> int:
        if not isinstance(size, Symbolic):
            return self._known[size] if size in self._known else self._new_cell(size, size)
        if () not in size.terms:
            return self._varying(size)
        one, constant = self._cell(1), self._cell(size.terms[()])
        return self._computed(_Code.MULTIPLY_ADD, self._varying(size), one, constant)

    def _varying(self, size: Symbolic) -> int:
        """The cell for `size` without its constant term."""
        if size not in self._known:
            total = _CELL.zero
            for monomial, factor in sorted(size.terms.items())[() in size.terms :]:
                term = self._atoms[monomial[0]]
                for number in monomial[1:]:
                    term = self._computed(_Code.MULTIPLY_ADD, term, self._atoms[number])
                if factor != 1 or total != _CELL.zero:
                    term = self._computed(_Code.MULTIPLY_ADD, term, self._cell(factor), total)
                total = term
            self._known[size] = total
        return self._known[size]
