"""Take some rows of the operands through a transform, wherever they lie.

A real signal of an even length is transformed as a complex one of half that length: its even points
are the real parts, and its odd points the imaginary ones. Rows never mix, so neither a NaN nor the
rounding error of a large row reaches another.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from axgraph.codegen.cpu.fourier.planes import MARGIN, Complex, Planes, Signals
from axgraph.codegen.cpu.library.positions import Positions, Task
from axgraph.codegen.llvm.compiler import Routine
from axgraph.codegen.llvm.function import Function, Index, Stepping
from axgraph.codegen.llvm.scalar_functions import cast
from axgraph.codegen.llvm.transposing import LINES, transpose
from axgraph.codegen.llvm.values import Pointer, Value
from axgraph.ir.symbolic import Symbolic, smaller


@dataclass(frozen=True)
class Transform(Routine):
    """`name` and `flag` are those of the function. Inputs and outputs have their `lengths`, and
    each operand has one of the `strides` from point to point.

    After the operands come the tables; the elements in each of their planes, and in each of the
    scratch's four; an `AnyLength`; and its passes.
    """

    positions: Positions
    name: str
    flag: bool
    points: int
    lengths: tuple[int, int]
    strides: tuple[int, ...]

    def emit(self, f: Function) -> None:
        f.spills_vectors = True
        with self.positions.each_task(f) as task:
            emitter = _Emitter(self, task)
            {"fft": emitter.fft, "rfft": emitter.rfft, "irfft": emitter.irfft}[self.name]()


class _Emitter:
    def __init__(self, transform: Transform, task: Task) -> None:
        self.transform, self.task, self.f = transform, task, task.size.f
        self.dtype, self.width = task.operands[0].dtype, transform.positions.width
        self.signals = Signals.of(self.width, task.operands[0])
        arguments = task.arguments
        self.roots = Planes(arguments.pointer(self.dtype) + MARGIN, arguments.integer())
        self.x = Planes(task.scratch.to(self.dtype) + MARGIN, arguments.integer())
        self.spare = self.x.following()
        self.any_length, self.passes = arguments.integer(), arguments.words(0)
        self.n, (self.given, self.wanted) = transform.points, transform.lengths

    def fft(self) -> None:
        self.read(0, self.x.re, self.n)
        self.read(1, self.x.im, self.n)
        found, _ = self.transformed(self.x, self.spare, self.n, is_inverse=self.transform.flag)
        for operand, plane in enumerate((found.re, found.im), 2):
            if self.transform.flag:
                self.signals.scale(plane, self.n, self.over_points(1))
            self.write(operand, plane, self.n)

    def rfft(self) -> None:
        signals, x, half = self.signals, self.x, self.n // 2

        def even() -> Planes:
            self.read(0, self.spare.re, self.n)
            with signals.each(x, 0, half) as k:
                signals.put(x, k, self.pairs(self.spare.re, k))
            z, found = self.transformed(x, self.spare, half, step=2)
            z.store(half * self.width, z.load(0, self.width))  # a spectrum is periodic
            with signals.each(x, 0, self.wanted) as k:
                total, gap = self.with_mirror_image(z, k)
                rotated = gap.turned().times(signals.factors(self.roots, k))
                signals.put(found, k, total.plus(rotated).scaled(0.5))
            return found

        def odd() -> Planes:
            self.read(0, x.re, self.n)
            signals.clear(x.im, 0, self.n)
            return self.transformed(x, self.spare, self.n)[0]

        found = self.by_parity(even, odd)
        self.weigh_ends(found, 0.5 if self.transform.flag else 1)
        for operand, plane in enumerate((found.re, found.im), 1):
            if self.transform.flag:
                signals.scale(plane, self.wanted, self.over_points(2))
            self.write(operand, plane, self.wanted)

    def irfft(self) -> None:
        signals, x, half = self.signals, self.x, self.n // 2
        given = smaller(self.given, half + 1)
        for operand, plane in enumerate((x.re, x.im)):
            self.read(operand, plane, given)
            signals.clear(plane, given, half + 1)
        self.weigh_ends(x, 2 if self.transform.flag else 1)

        def even() -> Planes:
            with signals.each(x, 0, half) as k:
                total, gap = self.with_mirror_image(x, k)
                rotated = gap.turned().times(signals.factors(self.roots, k).conjugate())
                signals.put(self.spare, k, total.minus(rotated))
            z, found = self.transformed(self.spare, x, half, step=2, is_inverse=True)
            with signals.each(x, 0, half) as k:
                self.put_pairs(found.re, k, signals.at(z, k))
            return found

        def odd() -> Planes:
            with signals.each(x, half + 1, self.n) as k:
                signals.put(x, k, signals.at(x, self.n - k, -1).conjugate())
            return self.transformed(x, self.spare, self.n, is_inverse=True)[0]

        found = self.by_parity(even, odd)
        scale = self.f.constant(0.5, self.dtype) if self.transform.flag else self.over_points(1)
        signals.scale(found.re, self.n, scale)
        self.write(2, found.re, self.n)

    def transformed(
        self, x: Planes, spare: Planes, length: int, step: int = 1, is_inverse: bool = False
    ) -> tuple[Planes, Planes]:
        """The planes with the result, which is not scaled, and the other two."""
        if is_inverse:
            found, other = self.transformed(x.swapped(), spare.swapped(), length, step)
            return found.swapped(), other.swapped()
        places = x.re, spare.re, self.roots.re, x.apart, self.roots.apart
        address = self.f.call_closure(self.any_length, self.passes, *places, length, step)
        rest = x.re.address() + spare.re.address() - address
        found, other = (Planes(at.as_pointer(self.dtype), x.apart) for at in (address, rest))
        return found, other

    # Real signals

    def over_points(self, numerator: float) -> Value:
        return float(numerator) / cast(self.f.index(self.n), self.dtype)

    def by_parity(self, even: Callable[[], Planes], odd: Callable[[], Planes]) -> Planes:
        if not isinstance(self.n, Symbolic):
            return odd() if self.n % 2 else even()
        found = self.f.stack_array(1)
        for parity, emit in enumerate((even, odd)):
            with self.f.when((self.f.index(self.n) & 1).equals(parity)):
                found.store(emit().re.address())
        return Planes(found.load().as_pointer(self.dtype), self.x.apart)

    def with_mirror_image(self, z: Planes, k: Value) -> tuple[Complex, Complex]:
        """The sum and the difference of point `k` and the conjugate of point `n / 2 − k`."""
        own, image = self.signals.at(z, k), self.signals.at(z, self.n // 2 - k, -1).conjugate()
        return own.plus(image), own.minus(image)

    def weigh_ends(self, spectrum: Planes, factor: float) -> None:
        """The frequencies that are their own mirror images are real."""

        def weigh(k: int) -> None:
            re = spectrum.load(k * self.width, self.width).re * float(factor)
            spectrum.store(k * self.width, Complex(re, self.f.constant(0, self.dtype, self.width)))

        weigh(0)
        with self.f.when((self.f.index(self.n) & 1).equals(0)):
            weigh(self.n // 2)

    def pairs(self, plane: Pointer, k: Value) -> Complex:
        """Points `2 k` and `2 k + 1`."""
        lanes = self.signals.lanes
        first, second = ((plane + k * (2 * self.width) + j).load(lanes) for j in (0, lanes))
        if self.width > 1:
            return Complex(first, second)
        return Complex(*(first.shuffle(range(j, 2 * lanes, 2), second) for j in range(2)))

    def put_pairs(self, plane: Pointer, k: Value, z: Complex) -> None:
        lanes = self.signals.lanes
        picks = [j // 2 + j % 2 * lanes if self.width == 1 else j for j in range(2 * lanes)]
        (plane + k * (2 * self.width)).store(z.re.shuffle(picks, z.im))

    # Between the operands and the scratch

    def read(self, operand: int, plane: Pointer, count: int) -> None:
        f, source, width = self.f, self.task.operands[operand], self.width
        along, across = self.transform.strides[operand], self.task.strides[operand]
        if width == 1:
            return self.copy(source, along, plane, 1, count)
        done: Index = 0
        if along == 1 and across != 1 and width >= LINES:
            done = count // LINES * LINES
            with f.loop_if_any(0, done, LINES) as k:
                transpose(source + k, width, across, plane + k * width, width, self.task.size - 1)

        def point(k: Value) -> None:
            self.fetch_for_next_task(source + k * along, across)
            (plane + k * width).store((source + k * along).load(width, across).splat(width))

        return self.each_point(done, count, point)

    def write(self, operand: int, plane: Pointer, count: int) -> None:
        f, target, width = self.f, self.task.operands[operand], self.width
        along, across = self.transform.strides[operand], self.task.strides[operand]
        if width == 1:
            return self.copy(plane, 1, target, along, count)
        done: Index = 0
        if along == 1 and width >= LINES:
            done = self.task.size.equals(width).select(f.index(count // width * width), 0)
            with f.loop(0, width, LINES) as row, f.loop_if_any(0, done, width) as k:
                transpose(plane + k * width + row, width, width, target + row * across + k, across)

        def point(k: Value) -> None:
            self.fetch_for_next_task(target + k * along, across)
            (target + k * along).store((plane + k * width).load(width), across)

        return self.each_point(done, count, point)

    def fetch_for_next_task(self, point: Pointer, across: int) -> None:
        """A task's points lie far apart, so the processor does not fetch ahead by itself."""
        if across == 1:
            (point + self.width).prefetch(near=False)

    def each_point(self, first: Index, end: int, move: Callable[[Value], None]) -> None:
        f, rows = self.f, self.task.size
        with f.when(rows.equals(self.width)), f.loop_if_any(first, end) as k:
            move(k)
        with (
            f.when(rows < self.width),
            f.only_first(rows, self.width),
            f.loop_if_any(first, end) as k,
        ):
            move(k)

    def copy(self, source: Pointer, stride: int, target: Pointer, step: int, count: int) -> None:
        def move(k: Value, lanes: int) -> None:
            (target + k * step).store((source + k * stride).load(lanes, stride).splat(lanes), step)

        self.f.over_vectors(0, count, Stepping(self.signals.lanes, 1, False), move)
