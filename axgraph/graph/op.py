"""`Op`, and the storage that ops read."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from axgraph.axes import NO_AXES, SERIALS, Axes, Axis
from axgraph.errors import Location, report, user_location
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import FLOAT32, is_single
from axgraph.graph.names import Registry, checked_name, within
from axgraph.graph.operators import Operators
from axgraph.graph.origins import Origin
from axgraph.ir.ordering import ordered
from axgraph.lengths import Length
from axgraph.support.pickling import Ahead, Portable, portable

_NAMES: Registry[Op] = Registry()


class Tie(NamedTuple):
    """Two axes that an op pairs, so that their lengths must agree whenever it runs."""

    left: Axis
    right: Axis


class Op(Operators["Op"], Portable):
    """A tensor, or an effect, in a graph. Only its name and metadata ever change.

    Attributes:
        args: The ops that it is computed from.
        axes: Its axes, in the order of the array that a computation returns for it.
        dtype: Its NumPy dtype.
        kind: A word for what it does, such as "add" or "variable".
        has_value: False for assignments and their like, which are only run.
        metadata: A dict of the user's own, begun from the enclosing `ng.metadata` blocks.
        scope: The name scope in which it was made, or None.
        given_name: The name that was asked for, with its scopes but no suffix; None if unnamed.
        location: The file and line of the user's code that made it.
    """

    kind = "op"
    has_value = True
    is_constant = False
    is_trainable = False
    is_frozen = False  # whether optimizers leave this variable alone
    is_placeholder = False
    is_persistent = False
    draws: Set[Any] = frozenset()  # the random `Draw`s that it makes, or its region does
    has_users_rule = False  # whether it is a `custom_gradient`, or its region holds one
    nesting = 0  # for a loop, how many levels of loops it is, itself included
    enclosed_by: str | None = None  # the kind of op in whose region a copy has taken its place
    is_weak = False  # see `axgraph.ops.precision`
    twin: Op | None = None  # a weak op in float64, once that has been needed
    ancestry: Mapping[str, frozenset[str]] = {}  # see `axgraph.graph.lookalikes`
    gradient_of: str | None = None  # the kind of op whose gradient it is a part of
    given_name: str | None = None
    _name: str | None = None

    def __init__(
        self,
        args: Iterable[Op] = (),
        axes: Axes = NO_AXES,
        dtype: np.dtype = FLOAT32,
        ties: Iterable[Tie] = (),
    ) -> None:
        self.args: tuple[Op, ...] = self._operands(args)
        self.axes = axes
        self.dtype = dtype
        self.ties = tuple(ties)
        context = CONTEXT.get()
        self.scope, self.traces = context.scope, context.traces
        self.metadata: dict[str, Any] = dict(context.metadata) if context.metadata else {}
        self.location: Location = context.location or user_location()
        self.serial = next(SERIALS)
        if context.gradient_of:
            self.gradient_of = context.gradient_of
        for arg in self.args:
            if arg.is_weak:
                self.is_weak = is_single(dtype) and self._stays_weak()
                break

    def __getstate__(self) -> Any:
        earlier = ordered([self], lambda op: [x for x in op.args if not Ahead.has(x)])[:-1]
        return Ahead(earlier), self._copied_state()

    def _copied_state(self) -> dict[str, Any]:
        return portable(vars(self))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1])
        if (behind := self.serial - next(SERIALS)) > 0:  # it comes from another process
            deque(islice(SERIALS, behind), 0)

    def _stays_weak(self) -> bool:
        for arg in self.args:  # noqa: SIM110 (this runs for most ops, and a generator is slower)
            if not arg.is_weak and is_single(arg.dtype):
                return False
        return True

    @property
    def is_random(self) -> bool:
        """Whether it draws random numbers, or its step does."""
        return bool(self.draws)

    @property
    def running_args(self) -> Sequence[Op]:
        """The args that run when this op does."""
        return self.args

    def rebuilt(self, args: Sequence[Op], r: Any) -> Op:
        """The same operation on the counterparts of its args, which may have extra axes.

        `r` is the `Rebuilder` at work.
        """
        raise NotImplementedError

    def follows_lengths(self, changes: Callable[[Length], bool]) -> bool:
        """Whether it has to be rebuilt if these lengths change, even on the same args."""
        return any(map(changes, self.extents()))

    def on(self, args: Sequence[Op], dtype: np.dtype) -> Self:
        """The same operation, unnamed, on other operands that have the same axes."""
        other = copy.copy(self)
        other.is_weak, other.twin, other.given_name, other._name = False, None, None, None
        other.args, other.dtype = other._operands(args), dtype
        other.metadata, other.serial = dict(self.metadata), next(SERIALS)
        other.traces, other.enclosed_by = CONTEXT.get().traces, None
        return other

    def _operands(self, args: Iterable[Op]) -> tuple[Op, ...]:
        return tuple([operand(arg) for arg in args])

    @property
    def name(self) -> str:
        """A name that no other living op has. Setting it adds the scope, and perhaps a suffix."""
        if self._name is None:
            self._name = _NAMES.claim(self.scope, self.kind, self)
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        name = checked_name(name)
        self.given_name = name if self.scope is None else f"{self.scope.given_name}/{name}"
        self._name = _NAMES.claim(self.scope, name, self, instead_of=self._name)

    def named(self, name: str) -> Self:
        """Set the name, and return this op."""
        self.name = name
        return self

    def labelled(self, name: str | None, metadata: Mapping[str, Any] | None) -> Self:
        """Set the name and add to the metadata, each if given, and return this op."""
        if not isinstance(metadata, Mapping | None):
            raise ValueError(report(f"metadata must be a dict, not {metadata!r}"))
        self.metadata.update(metadata or {})
        return self if name is None else self.named(name)

    def take_name_from(self, other: Op) -> None:
        """Both ops are in one scope. The other is left unnamed."""
        if other.given_name is not None:
            name, other.given_name = other.given_name, None
            self._name = _NAMES.claim(self.scope, other.unscoped_name, self, instead_of=other._name)
            self.given_name, other._name = name, None

    @property
    def unscoped_name(self) -> str:
        """The name without its scopes."""
        return self.name.removeprefix(within(self.scope, ""))

    @property
    def shape(self) -> Axes:
        """An older name for `axes`."""
        return self.axes

    @property
    def tensor(self) -> Op:
        """The storage that a read refers to; otherwise the op that supplies the value."""
        return self

    def variables(self) -> OpSet:
        """The trainable variables that this op depends on."""
        return OpSet(op for op in ordered([self]) if op.is_trainable)

    def placeholders(self) -> OpSet:
        """The placeholders that this op depends on."""
        return OpSet(op for op in ordered([self]) if op.is_placeholder)

    @staticmethod
    def ordered_ops(roots: Op | Iterable[Op]) -> list[Op]:
        """`roots` and all that they depend on, each op after its `args`."""
        return ordered([roots] if isinstance(roots, Op) else roots)

    def extents(self) -> Iterable[Length]:
        """The lengths that running this op needs, apart from its operands' and its ties'."""
        return [axis.extent for axis in self.axes]

    def describe(self) -> str:
        """The axes and the user's line, for error messages."""
        source = self.tensor
        name = "" if source.given_name is None else f"{source.given_name!r} "
        return f"{name}{self.axes}, made at {source.location}"

    def __repr__(self) -> str:
        name = "" if self.given_name is None else f" {self.name!r}"
        value = f" {self.dtype}{self.axes}" if self.has_value else ""
        return f"<{self.kind}{name}{value} at {self.location}>"


class Leaf(Op):
    """A tensor that holds data of its own: storage or a constant.

    `coordinates` are those of the `xarray.DataArray` that gave it its value, if one did.
    """

    coordinates: Any = None

    def follows_lengths(self, changes: Callable[[Length], bool]) -> bool:
        return False


class Storage(Leaf):
    """A tensor that can be written. Ops take it through a `Read`, except as `Assign`'s target.

    `kind` is "placeholder", "variable", "persistent_tensor" or "temporary". `initial_value` is None
    if none was given (stored state then starts as zeros), or else a read-only array of `dtype`.
    It broadcasts, as NumPy does, to the lengths that were known when it was given.
    `is_persistent` says that the value is kept between calls even if nothing assigns to it.
    `example` is what `evaluate` takes for a placeholder that is not fed. An ensemble's storage has
    a `member`, which stands for it while a layer's call is built for just one. `holders` refers
    weakly to the transformers that keep it. A copy starts from what the last of them holds.
    """

    example: np.ndarray | None = None
    member: Storage | None = None
    holders: tuple[Callable[[], Any], ...] = ()

    def __init__(
        self, kind: str, axes: Axes, dtype: np.dtype, initial_value: np.ndarray | None = None
    ) -> None:
        super().__init__((), axes, dtype)
        self.kind = kind
        self.initial_value = initial_value
        self.origin = Origin.here()
        self.is_trainable = kind == "variable"
        self.is_placeholder = kind == "placeholder"
        self.is_persistent = initial_value is not None or kind in ("variable", "persistent_tensor")

    def living_holders(self) -> list[Any]:
        return [holder for reference in self.holders if (holder := reference()) is not None]

    def _copied_state(self) -> dict[str, Any]:
        state = portable({key: value for key, value in vars(self).items() if key != "holders"})
        if holders := self.living_holders():
            state["initial_value"] = holders[-1].get_value(self)
        return state


class Read(Op):
    """What `storage`, its one arg, holds at one moment.

    Each use of storage as an operand makes a read of its own. A gradient reuses the reads of the
    expression that it differentiates.
    """

    kind = "read"

    def __init__(self, storage: Storage) -> None:
        super().__init__((), storage.axes, storage.dtype)
        self.args = (storage,)
        self.storage = storage

    @property
    def tensor(self) -> Op:
        return self.storage

    def rebuilt(self, args: Sequence[Op], r: Any) -> Op:
        return operand(args[0])

    def follows_lengths(self, changes: Callable[[Length], bool]) -> bool:
        return False


def operand(op: Op) -> Op:
    """`op` as something to compute with: storage is read, and an op without a value refused."""
    if isinstance(op, Storage):
        return Read(op)
    if not op.has_value:
        remedy = "Run it before a value with ng.sequential([effect, value])."
        raise ValueError(report(f"{op!r} has no value to compute with", remedy=remedy))
    return op


class OpSet(Set[Op]):
    """A set of ops that keeps the order in which they were found, and can be indexed."""

    def __init__(self, ops: Iterable[Op] = ()) -> None:
        self._ops = dict.fromkeys(ops)

    def __contains__(self, op: object) -> bool:
        return op in self._ops

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)

    def __getitem__(self, position: Any) -> Any:
        return list(self._ops)[position]

    def __repr__(self) -> str:
        return f"OpSet({list(self._ops)})"
