"""Scalars, vectors and pointers of a function being written. Their operators emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Function: TypeAlias = Any  # that of `function.py`, which builds on this module

BOOL, UINT8, INT32, INT64 = map(np.dtype, (bool, np.uint8, np.int32, np.int64))
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def is_float(dtype: np.dtype) -> bool:
    """The 16-bit floats do not count: kernels see only their bits."""
    return dtype.kind == "f" and dtype.itemsize > 2


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    if is_float(dtype):
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def literal(number: Any, dtype: np.dtype, lanes: int) -> str:
    if is_float(dtype):
        text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    else:
        text = str(int(number))
    return text if lanes == 1 else f"splat ({type_name(dtype)} {text})"


@dataclass(slots=True, eq=False)
class Value:
    """`lanes` numbers of one dtype. A scalar or a Python number stretches to meet a vector."""

    f: Function
    name: str
    dtype: np.dtype
    lanes: int = 1
    known: Any = None  # the number in every lane, if it is a constant

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer the emitter; use `when` or `select`")

    def like(self, number: Value | float) -> Value:
        return number if isinstance(number, Value) else self.f.constant(number, self.dtype)

    def made(self, instruction: str, dtype: np.dtype | None = None, lanes: int = 0) -> Value:
        """The result of `instruction`, by default of this value's type."""
        dtype = self.dtype if dtype is None else dtype
        return Value(self.f, self.f.assign(instruction), dtype, lanes or self.lanes)

    # Arithmetic. Each operator rounds by itself, so that copies of an expression give equal bits.

    def binary(self, other: Value | float, floats: str, signed: str, unsigned: str = "") -> Value:
        a, b = stretched(self, self.like(other))
        opcode = floats if is_float(a.dtype) else signed if a.dtype.kind == "i" else unsigned
        opcode = opcode or signed
        return a.made(f"{opcode} {a}, {b.name}", BOOL if "cmp" in opcode else None)

    def _is_unchanged_by(self, other: Value | float, neutral: int) -> bool:
        return isinstance(other, int) and other == neutral and not is_float(self.dtype)

    def __add__(self, other: Value | float) -> Value:
        return self if self._is_unchanged_by(other, 0) else self.binary(other, "fadd", "add")

    def __sub__(self, other: Value | float) -> Value:
        return self.binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        if isinstance(other, int) and other == 0 and not is_float(self.dtype):
            return self.like(0)
        return self if self._is_unchanged_by(other, 1) else self.binary(other, "fmul", "mul")

    __radd__ = __add__
    __rmul__ = __mul__

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        """`self * factor + term`, rounded once if the processor has an instruction for that."""
        return self.intrinsic("fmuladd", factor, term)

    def __truediv__(self, other: Value | float) -> Value:
        """For integers, truncating division."""
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __mod__(self, other: Value | float) -> Value:
        """The remainder with the dividend's sign, as in C."""
        return self.binary(other, "frem", "srem", "urem")

    def __divmod__(self, divisor: Value | int) -> tuple[Value, Value]:
        """For indices, which are never negative."""
        quotient = self.binary(divisor, "", "udiv")
        return quotient, self - quotient * divisor

    def __neg__(self) -> Value:
        return self.made(f"fneg {self}") if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Value:
        if is_float(self.dtype):
            return self.intrinsic("fabs")
        return self if self.dtype.kind == "u" else (self < 0).select(-self, self)

    def __and__(self, other: Value | int) -> Value:
        return self.binary(other, "", "and")

    def __or__(self, other: Value | int) -> Value:
        return self.binary(other, "", "or")

    def __xor__(self, other: Value | int) -> Value:
        return self.binary(other, "", "xor")

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Value | int) -> Value:
        return self.binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp oeq", "icmp eq")

    def differs(self, other: Value | float) -> Value:
        return self.binary(other, "fcmp une", "icmp ne")

    def is_nan(self) -> Value:
        return self.binary(self, "fcmp uno", "icmp ne")

    def select(self, if_true: Value | float, if_false: Value | float) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        _, a, b = stretched(self, model.like(if_true), model.like(if_false))
        return a.made(f"select {self}, {a}, {b}")

    def at_most(self, bound: Value | float) -> Value:
        """A NaN here stays; a NaN bound is ignored."""
        if self._is_clamped_by_neon(bound):
            return self.intrinsic("minimum", bound)
        return (self.like(bound) < self).select(bound, self)

    def at_least(self, bound: Value | float) -> Value:
        if self._is_clamped_by_neon(bound):
            return self.intrinsic("maximum", bound)
        return (self.like(bound) > self).select(bound, self)

    def _is_clamped_by_neon(self, bound: Value | float) -> bool:
        """x86 has the comparison and the choice as one instruction. NEON's passes any NaN on."""
        return self.f.machine.is_arm and is_float(self.dtype) and not isinstance(bound, Value)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """Call `llvm.<name>`, whose operands and result share one type."""
        args = stretched(self, *map(self.like, others))
        first, kind = args[0], "f" if is_float(self.dtype) else "i"
        suffix = f"{f'v{first.lanes}' if first.lanes > 1 else ''}{kind}{8 * self.dtype.itemsize}"
        return first.made(self.f.external(f"llvm.{name}.{suffix}", first.type, args))

    # Conversions

    def convert(self, opcode: str, dtype: np.dtype) -> Value:
        target = type_name(dtype, self.lanes)
        if target == self.type:
            return Value(self.f, self.name, dtype, self.lanes)
        return self.made(f"{opcode} {self} to {target}", dtype)

    def bitcast(self, dtype: np.dtype) -> Value:
        return self.convert("bitcast", dtype)

    def regrouped(self, dtype: np.dtype) -> Value:
        """The same bits, as lanes of another width."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.made(f"bitcast {self} to {type_name(dtype, lanes)}", dtype, lanes)

    def resized(self, dtype: np.dtype) -> Value:
        """This integer or bool as an integer of another width."""
        widen = "sext" if self.dtype.kind == "i" else "zext"
        return self.convert("trunc" if dtype.itemsize < self.dtype.itemsize else widen, dtype)

    def as_pointer(self, dtype: np.dtype = INT64) -> Pointer:
        return Pointer(self.f, self.f.assign(f"inttoptr {self} to ptr"), dtype)

    # Lanes

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.known is not None:
            return self.f.constant(self.known, self.dtype, lanes)
        assert self.lanes == 1
        return self.f.constant(0, self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def any(self) -> Value:
        """Whether some lane of this bool is true."""
        bits = self.f.assign(f"bitcast {self} to i{self.lanes}")
        return self.made(f"icmp ne i{self.lanes} {bits}, 0", lanes=1)

    def lane(self, k: int) -> Value:
        return self if self.lanes == 1 else self.made(f"extractelement {self}, i32 {k}", lanes=1)

    def with_lane(self, k: int, scalar: Value) -> Value:
        return scalar if self.lanes == 1 else self.made(f"insertelement {self}, {scalar}, i32 {k}")

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Lanes picked from this vector followed by `other`, which is as long."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {k}' for k in picks)}>"
        second = self if other is None else other
        return self.made(f"shufflevector {self}, {second}, {mask}", lanes=len(picks))

    def padded(self, lanes: int, fill: float) -> Value:
        """This vector followed by `fill`, up to `lanes`."""
        if lanes == self.lanes:
            return self
        if self.lanes == 1:
            return self.f.constant(fill, self.dtype, lanes).with_lane(0, self)
        filler = self.f.constant(fill, self.dtype, self.lanes)
        return self.shuffle([min(k, self.lanes) for k in range(lanes)], filler)


def stretched(*values: Value) -> list[Value]:
    lanes = max(value.lanes for value in values)
    return [value.splat(lanes) for value in values]


def from_lanes(scalars: Sequence[Value]) -> Value:
    vector = scalars[0].f.constant(0, scalars[0].dtype, len(scalars))
    for k, scalar in enumerate(scalars):
        vector = vector.with_lane(k, scalar)
    return vector


class Live(NamedTuple):
    """The lanes, up to the `last`, with which a vector may touch memory."""

    last: Value
    mask: Value


@dataclass(slots=True, eq=False)
class Pointer:
    """The address of a `dtype`. Adding to it counts elements. In memory a bool is a byte."""

    f: Function
    name: str
    dtype: np.dtype

    type = "ptr"

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, elements: Value | int) -> Pointer:
        offset = self.f.index(elements)
        if offset.known == 0:
            return self
        step = f"getelementptr {type_name(self._stored)}, {self}, {offset}"
        return Pointer(self.f, self.f.assign(step), self.dtype)

    @property
    def _stored(self) -> np.dtype:
        return UINT8 if self.dtype.kind == "b" else self.dtype

    def to(self, dtype: np.dtype) -> Pointer:
        return Pointer(self.f, self.name, dtype)

    def address(self) -> Value:
        return Value(self.f, self.f.assign(f"ptrtoint {self} to i64"), INT64)

    def load(self, lanes: int = 1, stride: int = 1) -> Value:
        """`lanes` elements that lie `stride` apart; with a stride of 0, the one scalar."""
        if stride == 0:
            lanes = 1
        live = self._live(lanes)
        if lanes > 1 and stride == -1 and not live:
            return (self + (1 - lanes)).load(lanes).shuffle(range(lanes - 1, -1, -1))
        if lanes > 1 and stride != 1:
            return from_lanes([self.at_lane(k, lanes, stride).load() for k in range(lanes)])
        zeros = self.f.constant(0, self._stored, lanes)
        if live:
            load = self._masked("load", zeros.type, zeros, [self, live.mask, zeros])
        else:
            load = f"load {zeros.type}, {self}, align {self.dtype.itemsize}"
        return zeros.made(load).differs(0) if self.dtype.kind == "b" else zeros.made(load)

    def store(self, value: Value | int, stride: int = 1) -> None:
        if not isinstance(value, Value):
            value = self.f.constant(value, self.dtype)
        if value.dtype.kind == "b":
            value = value.resized(UINT8)
        live = self._live(value.lanes)
        if value.lanes > 1 and stride != 1:
            for k in range(value.lanes)[
                :: -1 if live else 1
            ]:  # the last live lane has the last say
                self.at_lane(k, value.lanes, stride).store(value.lane(k))
        elif live:
            self.f.emit(self._masked("store", "void", value, [value, self, live.mask]))
        else:
            self.f.emit(f"store {value}, {self}, align {self.dtype.itemsize}")

    def at_lane(self, k: int, lanes: int, stride: int) -> Pointer:
        """The place of one of `lanes`. For one that is not live, that of the last which is."""
        live = self._live(lanes)
        return self + (live.last.at_most(k) * stride if live and k else k * stride)

    def _live(self, lanes: int) -> Live | None:
        live = self.f.live
        assert live is None or lanes in (1, live.mask.lanes)
        return live if lanes > 1 else None

    def _masked(self, verb: str, result: str, like: Value, args: list[Any]) -> str:
        """LLVM upgrades this form, with the alignment among the arguments, to its own."""
        kind = f"v{like.lanes}{'f' if is_float(like.dtype) else 'i'}{8 * like.dtype.itemsize}"
        args.insert(args.index(self) + 1, self.f.constant(self.dtype.itemsize, INT32))
        return self.f.external(f"llvm.masked.{verb}.{kind}.p0", result, args)

    def prefetch(self, near: bool = True) -> None:
        """Ask for the line in the first level of cache, or else in the second."""
        hints = [self.f.constant(n, INT32) for n in (0, 3 if near else 2, 1)]  # read, level, data
        self.f.emit(self.f.external("llvm.prefetch.p0", "void", [self, *hints]))

    # Words that threads share

    def acquire(self) -> Value:
        return Value(self.f, self.f.assign(f"load atomic i64, {self} acquire, align 8"), INT64)

    def release(self, value: Value | int) -> None:
        self.f.emit(f"store atomic {self.f.index(value)}, {self} release, align 8")

    def atomic_add(self, value: Value | int) -> None:
        self.f.assign(f"atomicrmw add {self}, {self.f.index(value)} acq_rel")

    def compare_and_swap(self, expected: Value, new: Value) -> Value:
        """Whether the word held `expected`, and so now holds `new`."""
        pair = self.f.assign(f"cmpxchg {self}, {expected}, {new} acq_rel acquire")
        return Value(self.f, self.f.assign(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)
