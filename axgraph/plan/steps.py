"""What a plan is made of: buffers, kernels over them, and loops. None is changed once made."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from axgraph.ir import functions
from axgraph.ir.calls import CustomFunction
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.instances import as_typical
from axgraph.ir.symbolic import Symbols, are_numbers, symbols_of, typical


@dataclass(eq=False)
class Buffer:
    """A dense block of memory. What `source` holds depends on the kind:

    | kind     | source              | the memory                                            |
    |----------|---------------------|-------------------------------------------------------|
    | input    | the feed's position | is the caller's, and only read                        |
    | state    | the `Slot`          | is the back end's, in the order its `Layouts` give    |
    | constant | the array           | is filled once                                        |
    | padded   | a `Padding`         | keeps its borders; kernels rewrite only the interior  |
    | scratch  | None                | is a part of the arena that others use at other times |
    | tape     | None                | is needed only as far as an open loop gets            |
    """

    kind: Literal["input", "state", "constant", "padded", "scratch", "tape"]
    shape: Shape
    dtype: np.dtype
    source: Any = None
    origin: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Border(NamedTuple):
    """`runs` of `length` elements, from `start` on, which begin `stride` apart."""

    start: int
    length: int
    runs: int
    stride: int


class Padding(NamedTuple):
    """The `borders` cover all that must hold `fill`."""

    fill: int | float
    borders: tuple[Border, ...]


def _typical(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(typical, sizes))


@dataclass(frozen=True)
class Access:
    """Where the elements of a tensor lie in a buffer, counted in elements.

    Pass `p` of the enclosing loop at nesting level `k` adds `p * loop_strides[k]`; levels beyond
    the tuple add nothing. Without a buffer, the address itself is the value: see `Position`.
    """

    buffer: Buffer | None
    offset: int
    strides: tuple[int, ...]
    loop_strides: tuple[int, ...] = ()

    @staticmethod
    def whole(buffer: Buffer) -> Access:
        return Access(buffer, 0, row_major(buffer.shape))

    @property
    def typical(self) -> Access:
        """For estimates, which do not look at the buffer's shape."""
        strides = _typical(self.strides), _typical(self.loop_strides)
        return Access(self.buffer, typical(self.offset), *strides)

    def through(self, index: IndexMap) -> Access:
        offset = self.offset + index.start(self.strides)
        return Access(self.buffer, offset, index.strides(self.strides), self.loop_strides)

    def start(self, passes: Sequence[int]) -> int:
        """The offset, in these passes of the enclosing loops."""
        return self.offset + sum(map(operator.mul, passes, self.loop_strides))

    def span(self, shape: Shape) -> tuple[int, int]:
        """Its lowest element, counted from its first, and how many lie up to its highest."""
        reach = [(n - 1) * stride for n, stride in zip(shape, self.strides, strict=True)]
        return (0, 0) if 0 in shape else (sum(r for r in reach if r < 0), 1 + sum(map(abs, reach)))

    def view(self, span: np.ndarray, shape: Shape) -> np.ndarray:
        """The tensor, given the elements of its `span`."""
        start, strides = (
            -self.span(shape)[0] * span.itemsize,
            np.multiply(self.strides, span.itemsize),
        )
        return np.ndarray(shape, span.dtype, span.view(np.uint8), start, tuple(map(int, strides)))


# A kernel's code is a list of these. Each makes one value per element; `args`, `index` and an
# output's `value` are positions in the list, and `operand` is a position in `Kernel.operands`.


@dataclass(frozen=True)
class Load:
    """Read an operand, moved by `clamp(index, 0, limit - 1) * stride` if there is an index."""

    dtype: np.dtype
    operand: int
    index: int | None = None
    stride: int = 0
    limit: int = 0


@dataclass(frozen=True)
class Position:
    """The address that an operand without a buffer works out to."""

    dtype: np.dtype
    operand: int


@dataclass(frozen=True)
class Immediate:
    """An integer, a bool or a floating-point zero, which is compiled in."""

    dtype: np.dtype
    value: int


@dataclass(frozen=True)
class Scalar:
    """`Kernel.scalars[position]`: a number that reaches the compiled code as data."""

    dtype: np.dtype
    position: int


@dataclass(frozen=True)
class Apply:
    """A function of `ir.functions`, or one of its conversions."""

    dtype: np.dtype
    function: str
    args: tuple[int, ...]


@dataclass(frozen=True)
class MatmulValue:
    """The element of `Kernel.matmul`."""

    dtype: np.dtype


Instruction = Load | Position | Immediate | Scalar | Apply | MatmulValue


@dataclass(frozen=True)
class Store:
    """Write each element. The kernel may also load the same operand, element for element."""

    operand: int
    value: int


@dataclass(frozen=True)
class Reduction:
    """Overwrite the operand with the values combined along the dimensions where its stride is 0."""

    operand: int
    value: int
    function: str


@dataclass(frozen=True)
class Accumulation:
    """Add each element to the operand, which an earlier kernel filled; several may land together.

    The index works as in `Load`. Elements that differ along an `exclusive` dimension never meet.
    With another `function`, which is one of `nodes.Scatter`'s, they land in the order of the loops.
    If `direct` is not 0, only so many are added to a position one by one; the others are summed
    apart first. If it `is_unordered`, any order gives the same bits.
    """

    operand: int
    value: int
    exclusive: tuple[bool, ...]
    index: int | None = None
    stride: int = 0
    limit: int = 0
    function: str = "add"
    direct: int = 0
    is_unordered: bool = False


Output = Store | Reduction | Accumulation


def _at_typical(x: Any) -> Any:
    """An instruction or an output. Only those with an index hold sizes."""
    return x if getattr(x, "index", None) is None else as_typical(x)


def cost_of(operands: Sequence[Any], code: Sequence[Any], outputs: Sequence[Output]) -> int:
    """Roughly, a kernel's instructions for one vector of positions, without any product."""
    applied = (i.function for i in code if isinstance(i, Apply))
    return sum(map(functions.cost, applied)) + len(operands) + len(outputs)


class Matmul(NamedTuple):
    """A contraction. Its operands' strides run over the kernel's shape and then over `depth`.

    If it is `masked`, a term whose left factor is 0 is 0, whatever the right one. `factors` and
    `is_causal` are as in `nodes.Contract`.
    """

    left: Access
    right: Access
    depth: Shape
    masked: bool = False
    factors: np.dtype | None = None
    is_causal: bool = False


@dataclass(eq=False, repr=False)
class Kernel:
    """For every position in `shape`, which is never empty of elements, run `code` and `outputs`.

    No dimension has length 1, and the last is the one that most operands hold contiguously.
    With a product, the code is its epilogue. `origins` are the user's ops that were fused here.
    """

    shape: Shape
    operands: tuple[Access, ...]
    code: tuple[Instruction, ...]
    outputs: tuple[Output, ...]
    scalars: tuple[np.generic, ...] = ()
    matmul: Matmul | None = None
    origins: tuple[Any, ...] = ()
    part_of: Kernel | None = None  # the plan's kernel, if a back end has cut this one out of it

    @property
    def whole(self) -> Kernel:
        return self.part_of or self

    @cached_property
    def typical(self) -> Kernel:
        """The kernel at typical lengths, for estimates."""
        strides = (x.strides for x in self.accesses)
        if all(map(are_numbers, (self.space, *strides))):
            return self
        operands, matmul = tuple(x.typical for x in self.operands), self.matmul
        if matmul is not None:
            left, right, depth = (
                matmul.left.typical,
                matmul.right.typical,
                _typical(matmul.depth),
            )
            matmul = matmul._replace(left=left, right=right, depth=depth)
        code, outputs = tuple(map(_at_typical, self.code)), tuple(map(_at_typical, self.outputs))
        return Kernel(_typical(self.shape), operands, code, outputs, self.scalars, matmul)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.operands if self.matmul is None else (*self.operands, *self.matmul[:2])

    @property
    def written(self) -> tuple[Access, ...]:
        return tuple(self.operands[output.operand] for output in self.outputs)

    @property
    def space(self) -> Shape:
        """The shape, and then the product's depth."""
        return self.shape if self.matmul is None else (*self.shape, *self.matmul.depth)

    @property
    def matmul_dtype(self) -> np.dtype:
        return next(i.dtype for i in self.code if isinstance(i, MatmulValue))

    @property
    def reductions(self) -> list[Reduction]:
        return [output for output in self.outputs if isinstance(output, Reduction)]

    def kept_by(self, reduction: Reduction) -> dict[int, int]:
        """The dimensions that `reduction` does not reduce, with their lengths."""
        strides = self.operands[reduction.operand].strides
        return {k: n for k, n in enumerate(self.shape) if strides[k]}

    @property
    def cost(self) -> int:
        return cost_of(self.operands, self.code, self.outputs)

    @property
    def flops(self) -> int:
        """One for each function applied or value combined, and two for each term of a product."""
        each = sum(isinstance(instruction, Apply) for instruction in self.code)
        each += sum(not isinstance(output, Store) for output in self.outputs)
        if self.matmul is not None:
            each += 2 * math.prod(self.matmul.depth)
        return each * math.prod(self.shape)


@dataclass(eq=False, repr=False)
class Loop:
    """Run `steps` `count` times, or fewer if the first of them is a `While`."""

    count: int
    steps: tuple[Any, ...]
    origins: tuple[Any, ...] = ()

    @property
    def condition(self) -> While | None:
        return self.steps[0] if self.steps and isinstance(self.steps[0], While) else None


@dataclass(eq=False, repr=False)
class Tiled:
    """`count` tiles that may run in any order, or at once, and count as a loop around their steps.

    `versions` are the steps of a whole tile and, if it is smaller, those of the last. No tile
    leaves anything in the `private` buffers.
    """

    count: int
    versions: tuple[tuple[Step, ...], ...]
    private: frozenset[Buffer]


class Opaque:
    """A step that is no kernel and no loop. Schedules move it whole, or not at all.

    One that `keeps_order` passes no other that does, nor any write to state.
    """

    origins: tuple[Any, ...] = ()
    keeps_order = True
    flops = 0

    @property
    def read(self) -> tuple[Access, ...]:
        return ()

    @property
    def written(self) -> tuple[Access, ...]:
        return ()

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.read, *self.written)

    @property
    def title(self) -> str:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class While(Opaque):
    """Leave the loop unless the int64 `remaining`, which no loop moves, is above 0.

    A loop that `counts_down` leaves out its first passes, so that just that many remain.
    """

    remaining: Access
    counts_down: bool

    @property
    def read(self) -> tuple[Access, ...]:
        return (self.remaining,)

    @property
    def title(self) -> str:
        return "leave the loop if it is done"


@dataclass(eq=False, repr=False)
class Halt(Opaque):
    """If the first of the two int64 in `fault` is not 0, the call has failed.

    Every write to state comes later, and must then not happen. A halt is never inside a loop. If it
    `is_last`, nothing else comes later, so the call can be given up until it is nearly over.
    """

    fault: Access
    is_last: bool = False

    @property
    def read(self) -> tuple[Access, ...]:
        return (self.fault,)

    @property
    def title(self) -> str:
        return "stop here if a check failed"


@dataclass(eq=False, repr=False)
class Fence(Opaque):
    """Work is not to be put off past here, since its operands are meant to be freed."""

    @property
    def title(self) -> str:
        return "recompute from here"


@dataclass(eq=False, repr=False)
class Exchange(Opaque):
    """A `Collective` from one whole buffer into another. Every rank meets them in one order.

    `request` is room for what MPI notes about it while it is under way.
    """

    function: str
    counts: tuple[int, ...]
    source: Access
    target: Access
    request: Access
    serial: int
    origins: tuple[Any, ...] = ()

    @property
    def read(self) -> tuple[Access, ...]:
        return (self.source,)

    @property
    def written(self) -> tuple[Access, ...]:
        return (self.target,)

    @property
    def nbytes(self) -> int:
        """Those of the whole tensor, which are the same on every rank."""
        whole = (self.source if self.function == "scatter" else self.target).buffer
        assert whole is not None
        return whole.nbytes

    @property
    def title(self) -> str:
        names = {"gather": "allgather", "scatter": "reduce-scatter"}
        return f"{names.get(self.function, f'allreduce ({self.function})')} of {self.nbytes} bytes"


@dataclass(eq=False, repr=False)
class Await(Opaque):
    """In a processor's schedule an `exchange` only begins. This waits for its end."""

    exchange: Exchange

    keeps_order = False

    @property
    def read(self) -> tuple[Access, ...]:
        return self.exchange.read

    @property
    def written(self) -> tuple[Access, ...]:
        return self.exchange.written


@dataclass(eq=False, repr=False)
class Prefix(Opaque):
    """An associative scan, in place, along the middle of a row-major tensor of `shape`."""

    function: str
    target: Access
    shape: tuple[int, int, int]
    reverse: bool
    origins: tuple[Any, ...] = ()

    keeps_order = False

    @property
    def written(self) -> tuple[Access, ...]:
        return (self.target,)

    @property
    def title(self) -> str:
        return f"associative scan ({self.function}) {list(self.shape)}"


@dataclass(eq=False, repr=False)
class CustomCall(Opaque):
    """`operands` are the inputs, whose cores are row-major, and the outputs, which wholly are.

    Neither need be for a call that `is_strided` in the program.
    """

    function: CustomFunction
    operands: tuple[Access, ...]
    shapes: tuple[Shape, ...]
    origins: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        self.keeps_order = not self.function.is_pure

    @property
    def read(self) -> tuple[Access, ...]:
        return self.operands[: len(self.function.input_ranks)]

    @property
    def written(self) -> tuple[Access, ...]:
        return self.operands[len(self.function.input_ranks) :]

    @property
    def looped(self) -> Shape:
        return self.shapes[0][: len(self.shapes[0]) - self.function.input_ranks[0]]

    @property
    def title(self) -> str:
        if self.function.is_pure:
            return f"{self.function.name} {list(self.shapes[0])}"
        return f"custom op {self.function.name!r} {list(self.looped)}"


Step = Kernel | Loop | Tiled | Opaque


@dataclass(eq=False, repr=False)
class Plan:
    """The steps of one call. `results` and `fault` are scratch that lasts until the call ends."""

    steps: tuple[Step, ...]
    inputs: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    fault: Buffer | None
    claims: Any = None  # the planner's `Claims`, until the plan has been verified

    @property
    def symbols(self) -> Symbols | None:
        return symbols_of(buffer.shape for buffer in self.inputs)

    @property
    def is_stoppable(self) -> bool:
        return any(isinstance(step, Halt) and step.is_last for step in self.steps)

    @property
    def exchanges(self) -> list[tuple[int, str, int]]:
        """In order. The ranks of a job must agree on them."""
        found = (x for x in leaves(self.steps) if isinstance(x, Exchange))
        return [(x.serial, x.function, x.nbytes) for x in found]

    @property
    def kept(self) -> tuple[Buffer, ...]:
        return self.results if self.fault is None else (*self.results, self.fault)


def leaves(steps: Iterable[Any]) -> Iterator[Any]:
    """The steps other than loops and tiles, in order, those inside these included."""
    for step in steps:
        if isinstance(step, Loop):
            yield from leaves(step.steps)
        elif isinstance(step, Tiled):
            yield from leaves(inner for version in step.versions for inner in version)
        else:
            yield step


def buffers_of(steps: Sequence[Any]) -> list[Buffer]:
    """Every buffer that the steps touch, in order of first use."""
    touched = (access.buffer for step in leaves(steps) for access in step.accesses)
    return [buffer for buffer in dict.fromkeys(touched) if buffer is not None]
