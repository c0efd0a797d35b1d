"""One LLVM function, written as text, with structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from axgraph.codegen.llvm.values import INT32, INT64, Live, Pointer, Value, literal, type_name
from axgraph.ir.symbolic import Symbolic
from axgraph.target.machine import Machine

Index = Value | int


class Stepping(NamedTuple):
    """Whole steps of `width`, unless it is 0; then steps of `lanes`, which may need a mask."""

    width: int
    lanes: int
    is_masked: bool = True


class Variable:
    """A value that changes as loops run. The compiler keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self._model = start
        self._lanes = 1 << (start.lanes - 1).bit_length()  # LLVM keeps any other number as scalars
        self._type = type_name(start.dtype, self._lanes)
        self._place = start.f.stack_slot(self._type)
        self.set(start)

    def get(self) -> Value:
        held = self._model.made(f"load {self._type}, ptr {self._place}", lanes=self._lanes)
        return held if held.lanes == self._model.lanes else held.shuffle(range(self._model.lanes))

    def set(self, value: Value | int) -> None:
        stored = self._model.like(value).splat(self._model.lanes).padded(self._lanes, 0)
        self._model.f.emit(f"store {stored}, ptr {self._place}")


class Function:
    """Parameters are declared by asking for them, in order. All results are one int64.

    The numbers that its routine captures lie just below the address in its first parameter.
    """

    def __init__(self, name: str, machine: Machine) -> None:
        self.name = name
        self.machine = machine
        self._parameters: list[str] = []
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._count = 0
        self._prologue: list[str] = []
        self._sizes: dict[int, Value] = {}
        self.live: Live | None = None
        self.spills_vectors = False  # if so, the stack is aligned for them, which takes a register

    def text(self) -> str:
        bits = 8 * self.machine.vector_bytes
        width = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        width += f" alignstack({self.machine.vector_bytes})" * self.spills_vectors
        header = f"define i64 @{self.name}({', '.join(self._parameters)}) nounwind {width} {{"
        body = ["entry:", *self._stack, *self._prologue, *self._lines, "ret i64 0", "}"]
        return "\n".join([*self._declarations, header, *body])

    def integer_parameter(self) -> Value:
        self._parameters.append(f"i64 {(name := self._fresh())}")
        return Value(self, name, INT64)

    def pointer_parameter(self, dtype: np.dtype = INT64) -> Pointer:
        self._parameters.append(f"ptr {(name := self._fresh())}")
        return Pointer(self, name, dtype)

    # Instructions and values

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        self._lines.append(f"{(name := self._fresh())} = {instruction}")
        return name

    def _fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Value:
        if isinstance(number, Symbolic):
            lines, self._lines = self._lines, self._prologue
            value = self._size(number)
            self._lines = lines
            return value.resized(dtype).splat(lanes)
        return Value(self, literal(number, dtype, lanes), dtype, lanes, number)

    def _size(self, size: int) -> Value:
        if not isinstance(size, Symbolic):
            return self.index(size)
        if size not in self._sizes:
            number = size.symbols.number_of(size)
            self._sizes[size] = self._sum(size) if number < 0 else self._atom(size, number)
        return self._sizes[size]

    def _sum(self, size: Symbolic) -> Value:
        terms = []
        for monomial, factor in sorted(size.terms.items()):
            atoms = [self._size(size.symbols.numbered(k)) for k in monomial]
            terms.append(reduce(mul, atoms) * factor if atoms else self.index(factor))
        return reduce(add, terms)

    def _atom(self, size: Symbolic, number: int) -> Value:
        operation, left, right = size.symbols.atoms[number]
        if operation is None:
            return (Pointer(self, self._parameters[0].split()[1], INT64) + ~number).load()
        return size_operation(operation, self._size(left), self._size(right))

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INT64)

    def ramp(self, step: int, dtype: np.dtype, lanes: int) -> Value:
        """0, `step`, 2 `step`, …"""
        if isinstance(step, Symbolic):
            return self.ramp(1, dtype, lanes) * step
        numbers = ", ".join(str(self.constant(k * step, dtype)) for k in range(lanes))
        return Value(self, f"<{numbers}>", dtype, lanes)

    def stack_slot(self, kind: str) -> str:
        self._stack.append(f"{(name := self._fresh())} = alloca {kind}")
        return name

    def stack_array(self, length: int, dtype: np.dtype = INT64) -> Pointer:
        return Pointer(self, self.stack_slot(f"[{length} x {type_name(dtype)}]"), dtype)

    def stack_vectors(self, count: int, dtype: np.dtype) -> Pointer:
        """Aligned room for `count` of the processor's vectors."""
        vector = type_name(dtype, self.machine.lanes(dtype))
        return Pointer(self, self.stack_slot(f"[{count} x {vector}]"), dtype)

    def static_word(self) -> Pointer:
        """A word that starts at 0 and lasts from call to call."""
        name = f"@static{len(self._declarations)}"
        self._declarations[f"{name} = internal global i64 0"] = None
        return Pointer(self, name, INT64)

    def symbol(self, name: str, dtype: np.dtype = INT64) -> Pointer:
        """Data that another module of the same object file defines."""
        self._declarations[f"@{name} = external global i8"] = None
        return Pointer(self, f"@{name}", dtype)

    def keep_order(self) -> None:
        """Stop LLVM moving later loads above here, which on Arm it does until registers spill."""
        if self.machine.is_arm:
            self.emit('fence syncscope("singlethread") seq_cst')

    # Calls

    def external(self, name: str, result: str, args: Sequence[Value | Pointer]) -> str:
        """The instruction that calls a function of LLVM or of the process."""
        types = ", ".join(arg.type for arg in args)
        self._declarations[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def call(self, address: Value, *args: Index | Pointer) -> Value:
        """Call another `Function` by its address."""
        listed = ", ".join(str(x if isinstance(x, Pointer) else self.index(x)) for x in args)
        return Value(self, self.assign(f"call i64 {address.as_pointer().name}({listed})"), INT64)

    def call_closure(self, closure: Value, *args: Index | Pointer) -> Value:
        """Call a routine whose address lies at `closure`, which becomes its first parameter."""
        return self.call(closure.as_pointer().load(), closure.as_pointer(), *args)

    # Control flow

    def label(self) -> str:
        return self._fresh()

    def enter(self, label: str) -> None:
        """Fall through into the block called `label`."""
        self._lines += [f"br label {label}", f"{label[1:]}:"]

    def jump(self, label: str) -> None:
        self._leave(f"br label {label}")

    def give(self, result: Index) -> None:
        """Return `result`."""
        self._leave(f"ret {self.index(result)}")

    def _leave(self, terminator: str) -> None:
        self._lines += [terminator, f"{self.label()[1:]}:"]

    def _branch(self, condition: Value, taken: str, other: str, next_block: str) -> None:
        self._lines += [f"br {condition}, label {taken}, label {other}", f"{next_block[1:]}:"]

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        assert isinstance(condition, Value)
        inside, after = self.label(), self.label()
        self._branch(condition, inside, after, inside)
        yield
        self.enter(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat until the body jumps to the label that this yields."""
        top, after = self.label(), self.label()
        self.enter(top)
        yield after
        self.jump(top)
        self.enter(after)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, where the range is known not to be empty."""
        known = [x for x in (start, step, stop) if isinstance(x, int)]
        if len(known) == 3 and known[0] + known[1] >= known[2]:
            yield self.index(start)
            return
        counter, top, after = Variable(self.index(start)), self.label(), self.label()
        self.enter(top)
        position = counter.get()
        yield position
        following = position.binary(step, "", "add nsw")
        counter.set(following)
        self._branch(following < stop, top, after, after)

    @contextmanager
    def loop_if_any(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """As `loop`, for a range that may be empty."""
        with self.when(self.index(start) < stop), self.loop(start, stop, step) as position:
            yield position

    @contextmanager
    def only_first(self, count: Index, lanes: int) -> Iterator[None]:
        """Vectors of `lanes` reach memory with just their first `count`, which is at least 1."""
        if lanes == 1:
            yield
            return
        last = self.index(count).at_most(lanes) - 1
        mask = self.ramp(1, INT32, lanes) <= last.resized(INT32)
        outside, self.live = self.live, Live(last, mask)
        yield
        self.live = outside

    def over_vectors(
        self, first: Index, end: Index, stepping: Stepping, visit: Callable[[Value, int], None]
    ) -> None:
        """Call `visit(position, lanes)` for a range whose length is known only at run time."""
        width, lanes, is_masked = stepping
        rest = first
        if width:
            rest = self.index(end) - (self.index(end) - first).binary(width, "", "urem")
            with self.loop_if_any(first, rest, width) as position:
                visit(position, width)
        with (
            self.loop_if_any(rest, end, lanes) as position,
            self.only_first(end - position, lanes) if is_masked else nullcontext(),
        ):
            visit(position, lanes)


def size_operation(operation: str, a: Value, b: Value) -> Value:
    """One of `symbolic.OPERATIONS`."""
    if operation != "floordivide":
        return a.at_least(b) if operation == "maximum" else a.at_most(b)
    b = b.at_least(1) if b.known is None else b
    return (a < 0).select(a - (b - 1), a) / b
