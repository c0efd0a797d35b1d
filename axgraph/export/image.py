"""The memory of an exported model's state, described so that it can be set up at any address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from axgraph.codegen.llvm.compiler import Routine
from axgraph.ir.symbolic import value_of
from axgraph.plan.dims import round_up

ALIGNMENT = 128


class Base(IntEnum):
    """What a word of the image is counted from."""

    NUMBER = 0
    TABLES = 1  # the start of a state's block, where the image is copied to
    MEMORY = 2  # the zeros that follow it
    CONSTANTS = 3  # in the library, which all states share
    CODE = 4  # then the word numbers a routine


@dataclass(frozen=True)
class Address:
    base: Base
    offset: int

    def __add__(self, distance: int) -> Address:
        return Address(self.base, self.offset + distance)


class Image:
    """It stands in for `Formulas`. `values` are those of the symbols of the plan being placed."""

    def __init__(self) -> None:
        self.values: Sequence[int] = []
        self.memory_bytes = 0
        self.routines: dict[Routine, int] = {}
        self._words: list[int] = []
        self._bases: list[int] = []
        self._constants = bytearray()
        self._known: dict[bytes, Address] = {}

    @property
    def table_bytes(self) -> int:
        return round_up(8 * len(self._words), ALIGNMENT)

    def place(self, words: Sequence[Any], alignment: int = 64) -> tuple[Any, None]:
        gap = -len(self._words) % (alignment // 8)
        start = Address(Base.TABLES, 8 * (len(self._words) + gap))
        for word in (*[0] * gap, *words):
            address = word if isinstance(word, Address) else Address(Base.NUMBER, word)
            self._words.append(int(self.number(address.offset)))
            self._bases.append(address.base)
        return start, None

    def number(self, size: int) -> int:
        return value_of(size, self.values)

    def zeros(self, nbytes: int) -> Address:
        start = Address(Base.MEMORY, self.memory_bytes)
        self.memory_bytes += round_up(self.number(nbytes), ALIGNMENT)
        return start

    def constant(self, value: np.ndarray) -> Address:
        data = np.ascontiguousarray(value).tobytes()
        if data not in self._known:
            self._known[data] = Address(Base.CONSTANTS, len(self._constants))
            self._constants += data + bytes(-len(data) % 64)
        return self._known[data]

    def code(self, routine: Routine) -> Address:
        return Address(Base.CODE, self.routines.setdefault(routine, len(self.routines)))

    def as_llvm(self) -> str:
        """The globals "axgraph.words", ".bases", ".constants" and ".code"."""
        count = self.table_bytes // 8
        arrays = {
            "words": np.array(self._words, "<i8").tobytes().ljust(8 * count, b"\0"),
            "bases": bytes(self._bases).ljust(count, b"\0"),
            "constants": bytes(self._constants) or b"\0",
        }
        lines = [
            f'@axgraph.{name} = constant [{len(data)} x i8] c"\\{data.hex(chr(92))}", align 64'
            for name, data in arrays.items()
        ]
        names = [f"@{self.symbol_of(routine)}" for routine in self.routines]
        listed = ", ".join(f"ptr {name}" for name in names)
        lines += [f"declare i64 {name}()" for name in names]
        return "\n".join([*lines, f"@axgraph.code = constant [{len(names)} x ptr] [{listed}]"])

    def symbol_of(self, routine: Routine) -> str:
        return f"axgraph.{type(routine).__name__}.{self.routines[routine]}"
