"""`SubGraph`: a named part of a graph, which knows its variables, inputs, outputs and writes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar, cast

import axgraph as ng
from axgraph.axes import NO_AXES
from axgraph.errors import warn
from axgraph.graph import Assign, Storage, ordered
from axgraph.graph.context import CONTEXT
from axgraph.graph.names import NameScope, checked_name, within
from axgraph.graph.op import SERIALS
from axgraph.graph.origins import Origin
from axgraph.nn.attributes import Holder, holders_in
from axgraph.nn.ensembles import for_each_member
from axgraph.nn.features import one_warning_per_axis

F = TypeVar("F", bound=Callable[..., Any])

_RUNNING: ContextVar[SubGraph | None] = ContextVar("axgraph_subgraph", default=None)
_OUTERMOST: ContextVar[int | None] = ContextVar("axgraph_outermost_call", default=None)


def outermost_call() -> int | None:
    """A number for the call that is under way of a layer which no other layer has called."""
    return _OUTERMOST.get()


class Call(NamedTuple):
    """One recorded call. The ops that it made have serial numbers from `since`."""

    since: int
    arguments: list[ng.Op]
    results: list[ng.Op]
    callees: list[SubGraph]

    def reached(self) -> list[ng.Op]:
        """The ops that it made for its results, and the older ones that those use directly."""
        given = set(self.arguments)
        return ordered(
            self.results, lambda op: op.args if op.serial >= self.since and op not in given else ()
        )

    def is_input(self, op: ng.Op) -> bool:
        if op.is_placeholder or op in self.arguments:
            return True
        return op.serial < self.since and not (isinstance(op, Storage) or op.is_constant)


def _ops_in(value: Any) -> Iterator[ng.Op]:
    if isinstance(value, ng.Op):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _ops_in(entry)


def _is_unclear(op: Storage) -> bool:
    """Whether its transformer is gone, or several hold different values."""
    holders = op.living_holders()
    if len(holders) < 2:
        return bool(op.holders) and not holders
    first, *others = (holder.get_value(op) for holder in holders)
    return any(first.tobytes() != other.tobytes() for other in others)


class SubGraph(Holder):
    """The ops made by the methods that `scope_op_creation` decorates, or else all behind `ops`.

    Its name scope lies within the scope in which it was constructed or, if there was none, that of
    its first call. Its dicts are keyed by names relative to its own scope.

    Attributes:
        initialized: Whether a call has finished, so that its weights exist.
        metadata: Entries for the metadata of each op that it makes.
    """

    metadata: Mapping[str, Any] = {}
    initialized = False
    scope: NameScope | None = None
    _outer_scope: NameScope | None = None
    _given_name: str | None = None
    _origin: Origin | None = None
    _member_axes = NO_AXES
    _is_frozen: bool | None = None
    _calls: tuple[Call, ...] = ()
    _callees: list[SubGraph]

    def __init__(self, ops: Iterable[ng.Op] | None = None, name: str | None = None) -> None:
        self._given_name = None if name is None else checked_name(name)
        self._outer_scope = CONTEXT.get().scope
        self._origin = Origin.here()
        if ops is not None:
            self._calls = (Call(0, [], [ops] if isinstance(ops, ng.Op) else list(ops), []),)

    @property
    def name(self) -> str:
        """The name of its scope; before the first call, the name given or that of its class."""
        return self.scope.name if self.scope else self._given_name or type(self).__name__

    def __repr__(self) -> str:
        results = self._calls[0].results if self._calls else []
        gives = ", ".join(str(op.axes) for op in results) if results else "not yet called"
        return f"<{type(self).__name__} {self.name!r}: {gives}>"

    @staticmethod
    def scope_op_creation(method: F) -> F:
        """Decorate a method so that its ops are named in this scope, tagged and recorded."""

        @functools.wraps(method)
        def recording(self: SubGraph, *args: Any, **kwargs: Any) -> Any:
            caller = _RUNNING.get()
            if caller is self:  # an override that calls `super()` is still one call
                return method(self, *args, **kwargs)
            context = CONTEXT.get()
            if context.ensembles is None and (axes := context.members | self._member_axes):
                return for_each_member(
                    self, axes, lambda a, k: recording(self, *a, **k), (args, kwargs)
                )
            if context.ensembles and not self.initialized:
                self._member_axes = context.ensembles.axes
            if self.scope is None:
                parent = self._outer_scope or CONTEXT.get().scope
                self.scope = NameScope(self.name, parent, self._origin)
            since, self._callees = next(SERIALS), []
            token, outermost = _RUNNING.set(self), _OUTERMOST.set(_OUTERMOST.get() or since)
            try:
                with (
                    ng.name_scope(self.scope),
                    ng.metadata(**self.metadata),
                    one_warning_per_axis(),
                ):
                    result = method(self, *args, **kwargs)
            finally:
                _RUNNING.reset(token)
                _OUTERMOST.reset(outermost)
            arguments, results = list(_ops_in([args, kwargs])), list(_ops_in(result))
            self._calls += (Call(since, arguments, results, self._callees),)
            self.initialized = True
            if self._is_frozen is not None:
                for op in self._calls[-1].reached():
                    if op.is_trainable and op.serial >= since:  # an inner layer has the first say
                        vars(op).setdefault("is_frozen", self._is_frozen)
            if caller is not None:
                caller._callees.append(self)
            return result

        return cast(F, recording)

    def freeze(self) -> Self:
        """Make optimizers that are called later leave its variables alone, and return it.

        This covers the layers inside it, and the weights that it has yet to make.
        """
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Undo `freeze`, also for a part of a frozen layer, and return it."""
        return self._set_frozen(False)

    def _set_frozen(self, is_frozen: bool) -> Self:
        for holder in holders_in(self):
            if isinstance(holder, SubGraph):
                holder._is_frozen = is_frozen
                for op in (*holder._own_ops(), *holder.variables.values()):
                    if op.is_trainable:
                        op.is_frozen = is_frozen
        return self

    def _own_ops(self) -> Iterator[ng.Op]:
        return _ops_in([value for name, value in vars(self).items() if name != "_calls"])

    def __getstate__(self) -> Any:
        """A copy's weights start from the transformer's, if it is clear which that is."""
        if any(isinstance(op, Storage) and _is_unclear(op) for op in self._own_ops()):
            warn(
                UserWarning,
                f"the weights of {self.name} are the transformer's, and no single one holds them",
                remedy="Copy or pickle it together with its transformer, or use save_checkpoint.",
            )
        return super().__getstate__()

    @property
    def variables(self) -> dict[str, ng.Op]:
        """Its trainable variables, with those of the layers inside it, oldest first."""
        return self._select(lambda call, op: op.is_trainable and op not in call.arguments)

    @property
    def inputs(self) -> dict[str, ng.Op]:
        """The placeholders and the outside ops that it computes with."""
        return self._select(Call.is_input)

    @property
    def outputs(self) -> dict[str, ng.Op]:
        """The ops that its calls returned."""
        return self._keyed(op for call in self._calls for op in call.results)

    @property
    def side_effects(self) -> dict[str, ng.Op]:
        """The assignments that run when its outputs are computed."""
        return self._select(lambda call, op: isinstance(op, Assign) and op.serial >= call.since)

    def _select(self, wanted: Callable[[Call, ng.Op], bool]) -> dict[str, ng.Op]:
        found = {op for call in self._calls for op in call.reached() if wanted(call, op)}
        return self._keyed(sorted(found, key=lambda op: op.serial))

    def _keyed(self, ops: Iterable[ng.Op]) -> dict[str, ng.Op]:
        keyed: dict[str, ng.Op] = {}
        for op in ops:
            key = op.name.removeprefix(within(self.scope, ""))
            while keyed.setdefault(key, op) is not op:  # an outside op may have an inside name
                key += "'"
        return keyed
