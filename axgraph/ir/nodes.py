"""The primitives of the pure graph. Nodes are never changed once made; build them with `build`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, Self, TypeGuard

import numpy as np

from axgraph.ir.calls import CustomFunction
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.ordering import Roots


@dataclass(eq=False)
class Slot:
    """One tensor of a transformer's state. A back end fills it from `initial` on first use."""

    name: str
    shape: Shape
    dtype: np.dtype
    initial: np.ndarray  # broadcastable to `shape`

    @property
    def parts(self) -> tuple[Slot, ...]:
        """The slots that programs and back ends see."""
        return (self,)


@dataclass(eq=False)
class ComplexSlot(Slot):
    """A transformer's name for two real slots."""

    @cached_property
    def parts(self) -> tuple[Slot, ...]:
        halves = {"real": self.initial.real, "imaginary": self.initial.imag}
        return tuple(Slot(f"{self.name}/{k}", self.shape, x.dtype, x) for k, x in halves.items())


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A value. `origin` is the user's op that it serves, for messages, or None."""

    args: tuple[Node, ...]
    shape: Shape
    dtype: np.dtype
    origin: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def attribute_names(self) -> tuple[str, ...]:
        """The fields that the node's class adds."""
        kind: type = type(self)
        return _attribute_names(kind)

    def attributes(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.attribute_names()])

    def with_args(self, args: Sequence[Node]) -> Self:
        """The same operation on other operands of the same shapes and dtypes."""
        args = tuple(args)
        if args == self.args:
            return self
        return type(self)(args, self.shape, self.dtype, self.origin, *self.attributes())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)}>"


@cache
def _attribute_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))[len(fields(Node)) :]


@dataclass(eq=False, slots=True, repr=False)
class Input(Node):
    """The array fed at `position`.

    If it `is_late`, only the program's second entry is given it: see `compiler/entries.py`.
    """

    position: int
    is_late: bool = False


@dataclass(eq=False, slots=True, repr=False)
class State(Node):
    """What `slot` holds when the call begins. A program has one such node a slot."""

    slot: Slot


@dataclass(eq=False, slots=True, repr=False)
class Parameter(Node):
    """A value that a scan hands to its body."""


@dataclass(eq=False, slots=True, repr=False)
class Constant(Node):
    """Known data. A uniform tensor is a `View` of a 0-d constant."""

    value: np.ndarray


@dataclass(eq=False, slots=True, repr=False)
class Iota(Node):
    """0, 1, … along its one dimension, in an integer dtype."""


@dataclass(eq=False, slots=True, repr=False)
class Map(Node):
    """A function from `functions.FUNCTIONS`, element by element. Operands have the node's shape."""

    function: str


@dataclass(eq=False, slots=True, repr=False)
class View(Node):
    """`out[i] = x[index(i)]`, always within bounds."""

    index: IndexMap


@dataclass(eq=False, slots=True, repr=False)
class Assemble(Node):
    """`out[places[j](i)] = args[j][i]`, and `fill` elsewhere: padding, joining and merging.

    No two elements, of one part or of two, land on the same position. The zeros of one that
    `is_gradient`, of a slice, stand for no term at all: a product may leave them out, and so miss a
    NaN that the slice left out too.
    """

    places: tuple[IndexMap, ...]
    fill: int | float
    is_gradient: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Fold(Node):
    """`out[index(i)] += x[i]`, from zeros: col2im, the transpose of a view of windows that overlap.

    In the planner, a second operand may give what is added to. Nothing else uses that operand.
    """

    index: IndexMap


@dataclass(eq=False, slots=True, repr=False)
class Gather(Node):
    """`out[i] = x[index(i)]`, with position `indices[i]` along `dim`, which `index` leaves at 0.

    Operands are `(x, indices)`; `indices` is an integer tensor of the node's shape. Indices are
    clamped into the dimension, which is not empty; reporting them is `Program.fault`'s job.
    """

    index: IndexMap
    dim: int


@dataclass(eq=False, slots=True, repr=False)
class Scatter(Node):
    """The transpose of `Gather`: combines `(values, indices)`, of one shape, into a tensor.

    With the `function` "add" it is a scatter-add, into zeros. With another of `Reduce`'s, or with
    "replace", it combines into a third operand. Values then meet along one dimension at most, and
    the last of those that replace wins.

    In the planner a sum may have a third operand too, and "replace" may lack it, which leaves the
    other positions undefined. `direct` and `is_unordered` are `Accumulation`'s.
    """

    index: IndexMap
    dim: int
    function: str = "add"
    direct: int = 0
    is_unordered: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Reduce(Node):
    """Combine along the sorted `dims` with "add", "multiply", "maximum" or "minimum"."""

    function: str
    dims: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Prefix(Node):
    """An associative scan: `Reduce`'s `function` of all up to each position along `dim`."""

    function: str
    dim: int
    reverse: bool


@dataclass(eq=False, slots=True, repr=False)
class Contract(Node):
    """The sum along the sorted `dims` of the product of two operands of one shape.

    The operands are views that broadcast, so the product is never stored. One that also slides a
    window makes this a convolution. If it is `masked`, its products are "masked_multiply".

    If it has a dtype for its `factors`, the operands are first rounded to that. In the planner they
    may then have any dtype whose values it holds. One that `is_causal` must be summed term by term.
    """

    dims: tuple[int, ...]
    masked: bool
    factors: np.dtype | None = None
    is_causal: bool = False


@dataclass(eq=False)
class Body:
    """One step of a scan. It reaches outer values through its parameters alone."""

    parameters: tuple[Parameter, ...]
    outputs: tuple[Node, ...]

    def __post_init__(self) -> None:
        self.outputs = Roots(self.outputs)


@dataclass(eq=False, slots=True, repr=False)
class Scan(Node):
    """Run `body` `length` times. It has no value of its own: see `ScanResult`.

    The operands match the body's parameters: first `carries` starting values, then `sequences`
    tensors whose dimension 0 is walked (backwards if `reverse`), then values that every step
    shares. The body's outputs are the next carries, then values to stack along a new dimension 0,
    each at its step's own position.

    If it `is_open`, it takes a step only while its first carry, an int64 scalar, is above 0. In
    reverse, it begins one below that carry. Its stacks are *tapes*: undefined, and without memory,
    where it took no step. Only a loop of as many steps may read one.
    """

    body: Body
    carries: int
    sequences: int
    length: int
    reverse: bool
    is_open: bool


@dataclass(eq=False, slots=True, repr=False)
class ScanResult(Node):
    """What the scan made of its body's output at `position`: the last carry, or the stack."""

    position: int

    @property
    def scan(self) -> Scan:
        assert isinstance(self.args[0], Scan)
        return self.args[0]

    @property
    def is_tape(self) -> bool:
        return self.scan.is_open and self.position >= self.scan.carries


@dataclass(eq=False, slots=True, repr=False)
class Call(Node):
    """Apply `function` at each position of `looped`, the shape that every operand begins with.

    It has no value of its own: see `CallResult`. Outputs have `looped` and their `cores`. In the
    planner, one that `is_strided` needs neither its inputs' cores nor its outputs to be row-major.
    """

    function: CustomFunction
    looped: Shape
    cores: tuple[Shape, ...]
    serial: int = 0  # see `has_effects`
    is_strided: bool = False


@dataclass(eq=False, slots=True, repr=False)
class CallResult(Node):
    """The call's output at `position`."""

    position: int

    @property
    def call(self) -> Call:
        assert isinstance(self.args[0], Call)
        return self.args[0]


@dataclass(eq=False, slots=True, repr=False)
class Barrier(Node):
    """The first operand, once the others are known. No pass looks, or moves work, through it."""


@dataclass(eq=False, slots=True, repr=False)
class Collective(Node):
    """Combine the operand with those of the other ranks of an MPI job.

    `function` is a reduction's; or "gather", which joins the ranks' operands along dimension 0; or
    "scatter", which adds them and gives each rank its shard there. For those two, `counts` has the
    length of each rank's shard.
    """

    function: str
    counts: tuple[int, ...]
    serial: int = 0  # see `has_effects`


def has_effects(node: Node) -> bool:
    """Whether it meets other ranks, or runs the user's code, which may print or raise.

    Such nodes run in the order of their `serial` numbers, if they have been given any, from 1 up.
    """
    return isinstance(node, Collective) or (isinstance(node, Call) and not node.function.is_pure)


def is_scatter_add(node: Node) -> TypeGuard[Scatter]:
    return isinstance(node, Scatter) and node.function == "add"
