"""Whole numbers that may be known late: the lengths of axes, and what is worked out from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from axgraph.ir.ordering import ordered
from axgraph.support.pickling import portable


class Length:
    """Either *free*, with a value that may be set, changed or left None, or a formula.

    Lengths are told apart by identity. A formula takes its operands' values, and raises
    `ValueError` or `IndexError` where they make no sense.
    """

    __slots__ = ("_as_of", "_value", "formula", "operands")

    _changes: ClassVar[int] = 0  # any change to a free length outdates every formula's value

    def __init__(self, value: int | None = None) -> None:
        self.formula: Callable[..., int] | None = None
        self.operands: tuple[Length, ...] = ()
        self._value = value
        self._as_of = -1

    def __reduce__(self) -> Any:
        if self is ZERO:
            return "ZERO"
        state = {"formula": portable(self.formula), "operands": self.operands}
        return Length, (self._value,), (None, state)

    @staticmethod
    def derive(formula: Callable[..., int], *operands: Length) -> Length:
        """The length `formula(*operands)`, which is tried at once if the operands are known."""
        length = Length()
        length.formula, length.operands = formula, operands
        length._refresh()
        return length

    @property
    def value(self) -> int | None:
        """The value as things stand, or None while it depends on an unset length."""
        if not self._is_current():
            self._refresh()
        return self._value

    def set(self, value: int | None) -> None:
        """Change a free length."""
        self._value = value
        Length._changes += 1

    def apply(self, values: list[int | None]) -> int | None:
        """The formula's result for these values of the operands."""
        return None if self.formula is None or None in values else self.formula(*values)

    def _is_current(self) -> bool:
        return self.formula is None or self._as_of == Length._changes

    def _refresh(self) -> None:
        for length in operands_first([self], skip=Length._is_current):
            length._value = length.apply([operand._value for operand in length.operands])
            length._as_of = Length._changes


class Measured(Length):
    """A length that each call finds out anew: the value of `count`, a scalar op of integers."""

    __slots__ = ("count",)

    def __init__(self, count: Any = None) -> None:
        super().__init__()
        self.count = count

    def __reduce__(self) -> Any:
        return Measured, (), (None, {"count": self.count})


def operands_first(roots: Iterable[Length], skip: Callable[[Length], bool]) -> list[Length]:
    """`roots` and all that they are worked out from, without entering those to `skip`."""

    def entered(lengths: Iterable[Length]) -> list[Length]:
        return [length for length in lengths if not skip(length)][::-1]

    return ordered(entered(roots), lambda length: entered(length.operands))


ZERO = Length(0)
