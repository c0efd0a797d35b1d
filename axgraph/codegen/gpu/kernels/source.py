"""Write the text of one kernel.

A kernel is straight-line code and loops that all threads take alike. Its every operation is a call
of a function from a small vocabulary, which `cuda/vocabulary.py` defines for numba and
`simulation/vocabulary.py` for NumPy. A thread's value is one number or a *pack* of them, such as
`lanes(4)`; functions work lane by lane and keep their first operand's dtype. Where threads would
branch, they pass a mask: a load that is not `live` gives 0, and such a store does nothing.

No text of the user's reaches the source: only dtypes, lengths and strides. Those that follow from
fed lengths are parameters.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from axgraph.codegen.gpu.code import Code, Parameter
from axgraph.ir.symbolic import (
    Symbolic,
    surely,
)
from axgraph.plan.dims import Dim, merged
from axgraph.plan.steps import Access

Index = str | None
"""The name of an integer, or None for one that is known to be 0."""

Mask = str | None
"""The name of a bool, or None for one that is known to be true."""


def type_name(dtype: np.dtype) -> str:
    """How a dtype is held in memory. Kernels know the 16-bit floats only as bit patterns."""
    if dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize > 2):
        return dtype.name
    return f"uint{8 * dtype.itemsize}"


def constant(value: float, dtype: np.dtype) -> str:
    return str(bool(value)) if dtype.kind == "b" else f"{type_name(dtype)}({value!r})"


class Source:
    """`index_type` is that of positions and offsets. Equal expressions get one name.

    `counters` has, by its level, where each loop that the device steers counts its passes.
    """

    def __init__(self, threads: int, index_type: str, counters: Mapping[int, Access]) -> None:
        self.threads, self.index_type, self._counters = threads, index_type, counters
        self.arguments: list[Access | np.generic | int] = []
        self._parameters: list[Parameter] = []
        self._places: dict[Access, int] = {}
        self._sizes: dict[int, str] = {}
        self._shared: dict[tuple[str, int, str], str] = {}
        self._lines: list[str] = []
        self._scopes: list[dict[str, str]] = [{}]
        self.thread = self.let(f"{index_type}(cuda.threadIdx.x)")
        self.block = self.let(f"{index_type}(cuda.blockIdx.x)")

    def code(self) -> Code:
        names = ", ".join(f"p{k}" for k in range(len(self._parameters)))
        lines = [f"    {name} = shared({t}(0), {n})" for (t, n, _), name in self._shared.items()]
        text = "\n".join([f"def kernel({names}):", *lines, *self._lines, ""])
        return Code(text, tuple(self._parameters), self.threads)

    def pointer(self, access: Access, written: bool = False) -> str:
        """Where the access begins: an address or, if it has no buffer, an integer."""
        start = Access(access.buffer, access.offset, (), access.loop_strides)
        if start not in self._places:
            self._places[start] = len(self.arguments)
            if access.buffer is None:
                self._parameter(start, Parameter(self.index_type, False))
            else:
                self._parameter(start, Parameter(type_name(access.buffer.dtype), True))
        k = self._places[start]
        if written:
            self._parameters[k] = self._parameters[k]._replace(is_written=True)
        walked = self.total(
            *(
                (self._passes(level), stride)
                for level, stride in enumerate(access.loop_strides)
                if level in self._counters and stride != 0
            )
        )
        if walked is None:
            return f"p{k}"
        return self.let(f"{'add' if access.buffer is None else 'moved'}(p{k}, {walked})")

    def _passes(self, level: int) -> str:
        counter = self.pointer(self._counters[level])
        return self.let(f"{self.index_type}(load({counter}, {self.named(None)}, True))")

    def number(self, value: np.generic) -> str:
        """A number that arrives as data, so that the code serves for any other too."""
        name = type_name(value.dtype)
        return self._parameter(np.array([value]).view(name)[0], Parameter(name, False))

    def count(self, value: int) -> str:
        """As `number`, for a size."""
        if not isinstance(value, Symbolic):
            return self.number(np.dtype(self.index_type).type(value))
        if value not in self._sizes:
            self._sizes[value] = self._parameter(value, Parameter(self.index_type, False))
        return self._sizes[value]

    def size(self, value: int | str) -> str:
        """Its digits, if they are known."""
        return self.count(value) if isinstance(value, Symbolic) else str(value)

    def shared(self, dtype: np.dtype, size: int, role: str = "") -> str:
        key = (type_name(dtype), size, role)
        return self._shared.setdefault(key, f"shared{len(self._shared)}")

    def line(self, text: str) -> None:
        self._lines.append("    " * len(self._scopes) + text)

    def barrier(self) -> None:
        self.line("cuda.syncthreads()")

    def variable(self, expression: str) -> str:
        """A new name, for a value that depends on memory or will be assigned again."""
        name = f"v{len(self._lines)}"
        self.line(f"{name} = {expression}")
        return name

    def let(self, expression: str) -> str:
        for scope in self._scopes:
            if expression in scope:
                return scope[expression]
        name = self._scopes[-1][expression] = self.variable(expression)
        return name

    @contextmanager
    def loop(self, count: int | str) -> Iterator[Index]:
        if count == 1:
            yield None
            return
        counter = f"i{len(self._lines)}"
        self.line(f"for {counter} in range({self.size(count)}):")
        self._scopes.append({})
        yield self.variable(f"{self.index_type}({counter})")
        self._scopes.pop()

    def lanes(self, count: int) -> Index:
        return None if count == 1 else self.let(f"{self.index_type}(lanes({count}))")

    def named(self, index: Index) -> str:
        return index or f"{self.index_type}(0)"

    def total(self, *terms: tuple[Index, int]) -> Index:
        """The sum of indices, each times its factor."""
        total = None
        for index, factor in terms:
            if index is not None and factor != 0:
                alone = total is None and factor == 1
                advanced = f"advance({total or 0}, {index}, {self.size(factor)})"
                total = index if alone else self.let(advanced)
        return total

    def quotient(self, index: Index, divisor: int) -> Index:
        return (
            index
            if divisor == 1 or not index
            else self.let(f"above({index}, {self.size(divisor)})")
        )

    def remainder(self, index: Index, divisor: int) -> Index:
        return (
            None
            if divisor == 1 or not index
            else self.let(f"within({index}, {self.size(divisor)})")
        )

    def below(self, index: Index, end: int | str, reach: int | None = None) -> Mask:
        """Whether `index < end`, given that `index < reach`."""
        if index is None or (
            not isinstance(end, str) and reach is not None and surely(reach <= end)
        ):
            return None
        return self.let(f"less({index}, {self.size(end)})")

    def both(self, first: Mask, second: Mask) -> Mask:
        return self.let(f"bitwise_and({first}, {second})") if first and second else first or second

    def load(self, pointer: str, dtype: np.dtype, at: Index, live: Mask) -> str:
        value = f"load({pointer}, {self.named(at)}, {live or True})"
        return self.variable(f"not_equal({value}, 0)" if dtype.kind == "b" else value)

    def store(
        self, pointer: str, dtype: np.dtype, at: Index, value: str, live: Mask, how: str = "store"
    ) -> None:
        """With "store_alike", several threads may write one place, all with the same value."""
        value = f"uint8({value})" if dtype.kind == "b" else value
        self.line(f"{how}({pointer}, {self.named(at)}, {value}, {live or True})")

    def _parameter(self, argument: Access | np.generic | int, parameter: Parameter) -> str:
        self.arguments.append(argument)
        self._parameters.append(parameter)
        return f"p{len(self.arguments) - 1}"


class Place(NamedTuple):
    """A position in a kernel's space: for each group of dimensions, an index counted through it."""

    groups: tuple[tuple[Index, Sequence[Dim]], ...] = ()

    def at(self, index: Index, dims: Sequence[Dim]) -> Place:
        return Place((*self.groups, (index, dims)))

    def offset(self, s: Source, operand: int) -> Index:
        return s.total(
            *(term for index, dims in self.groups for term in _terms(s, index, dims, operand))
        )


def _terms(s: Source, index: Index, dims: Iterable[Dim], operand: int) -> list[tuple[Index, int]]:
    own = merged(dim.of(operand) for dim in dims)
    terms, inner = [], 1
    for k, dim in reversed(list(enumerate(own))):
        if dim.strides[0] != 0:
            digit = s.quotient(index, inner)
            terms.append((s.remainder(digit, dim.length) if k else digit, dim.strides[0]))
        inner *= dim.length
    return terms
