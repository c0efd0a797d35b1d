"""`SubGraph`: a named part of a graph, which knows its variables, inputs, outputs and writes."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar, cast

import axgraph as ng
from axgraph.axes import NO_AXES
from axgraph.errors import report
from axgraph.graph import Assign, Storage, ordered
from axgraph.graph.context import CONTEXT
from axgraph.graph.names import NameScope, checked_name, within
from axgraph.graph.op import SERIALS
from axgraph.graph.origins import Origin
from axgraph.nn.attributes import Holder, holders_in, parts_in
from axgraph.nn.ensembles import for_each_member, give_each_member
from axgraph.ops.storage import CHANGED
from axgraph.support.habits import lacking
from axgraph.support.pickling import Ahead

F = TypeVar("F", bound=Callable[..., Any])

_RUNNING: ContextVar[SubGraph | None] = ContextVar("axgraph_subgraph", default=None)
_OUTERMOST: ContextVar[int | None] = ContextVar("axgraph_outermost_call", default=None)


def outermost_call() -> int | None:
    """A number for the call that is under way of a layer which no other layer has called."""
    return _OUTERMOST.get()


class Application(NamedTuple):
    """One recorded call, of this `version` of its layer.

    The ops that it made have serial numbers from `since`. Each of the `callees` comes with the
    number of its own call.
    """

    since: int
    arguments: list[ng.Op]
    results: list[ng.Op]
    callees: list[tuple[SubGraph, int]]
    version: int = 0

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


def _unclear(op: Storage) -> tuple[str, str] | None:
    """Why a copy of `op` has no value to start from, and the remedy; or None if it has one."""
    holders = op.living_holders()
    if not holders and op.holders and op in CHANGED:
        return "the transformer that changed it is gone", "Keep that, or use save_checkpoint."
    if len(holders) < 2 or any(map(Ahead.has, holders)):  # which takes its own values along
        return None
    if len({holder.get_value(op).tobytes() for holder in holders}) == 1:
        return None
    remedy = "Copy (transformer, layer), in that order, or use save_checkpoint."
    return "several transformers hold it, with different values", remedy


def _noting_its_ops(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def noting(self: SubGraph, *args: Any, **kwargs: Any) -> None:
        since = next(SERIALS)
        init(self, *args, **kwargs)
        self._constructed = range(since, next(SERIALS))

    return noting


def _is_data(x: Any) -> bool:
    return not isinstance(x, ng.Op) and hasattr(x, "__array__")


_TO_RUN = (
    "Call it once on x = ng.placeholder(axes), and then feed the data: "
    "transformer.computation(model(x), x)(data)."
)
_HABITS = {
    "parameters named_parameters": "After a call, layer.variables is a dict of its weights.",
    "state_dict load_state_dict": "Use training.save_checkpoint and load_checkpoint.",
    "train eval": "Each call has its own mode: write model(x, training=False) for inference.",
    "to cuda": 'The transformer decides on the device: allocate_transformer("gpu").',
    "zero_grad": "Each call of a computation takes fresh gradients.",
}


@lacking("a layer", _HABITS)
class SubGraph(Holder):
    """The ops made by the methods that `scope_op_creation` decorates, or else all behind `ops`.

    Its name scope lies within the scope in which it was constructed or, if there was none, that of
    its first call. Its dicts are keyed by names relative to its own scope. If a layer, function or
    variable in its attributes is replaced, added or removed, they follow.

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
    _calls: tuple[Application, ...] = ()
    _callees: list[tuple[SubGraph, int]]
    _constructed = range(0)  # the serial numbers of the ops that its `__init__` made
    _known_parts: tuple[Any, ...] | None = None
    _version = 0  # how often its parts have been changed from outside

    def __init__(self, ops: Iterable[ng.Op] | None = None, name: str | None = None) -> None:
        self._given_name = None if name is None else checked_name(name)
        self._outer_scope = CONTEXT.get().scope
        self._origin = Origin.here()
        if ops is not None:
            self._calls = (Application(0, [], [ops] if isinstance(ops, ng.Op) else list(ops), []),)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"__init__", "__post_init__"}:
            setattr(cls, name, _noting_its_ops(vars(cls)[name]))

    @property
    def name(self) -> str:
        """The name of its scope; before the first call, the name given or that of its class."""
        return self.scope.name if self.scope else self._given_name or type(self).__name__

    def __repr__(self) -> str:
        results = self._calls_in_force()[0].results if self._calls else []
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
                give_each_member(self._storage_from_init(), context.ensembles)
            self._notice_changes()
            if self.scope is None:
                parent = self._outer_scope or CONTEXT.get().scope
                self.scope = NameScope(self.name, parent, self._origin)
            since, self._callees = next(SERIALS), []
            token, outermost = _RUNNING.set(self), _OUTERMOST.set(_OUTERMOST.get() or since)
            try:
                with ng.name_scope(self.scope), ng.metadata(**self.metadata):
                    result = method(self, *args, **kwargs)
            except AttributeError as error:
                if not (data := list(filter(_is_data, args))):
                    raise
                kind = type(data[0]).__name__
                problem = f"{self.name}: a layer takes an op, not the data ({kind})"
                raise TypeError(report(problem, remedy=_TO_RUN)) from error
            finally:
                _RUNNING.reset(token)
                _OUTERMOST.reset(outermost)
            arguments, results = list(_ops_in([args, kwargs])), list(_ops_in(result))
            self._calls += (Application(since, arguments, results, self._callees, self._version),)
            self.initialized, self._known_parts = True, self._parts()
            if self._is_frozen is not None:
                for op in self._calls[-1].reached():
                    if op.is_trainable and op.serial >= since:  # an inner layer has the first say
                        vars(op).setdefault("is_frozen", self._is_frozen)
            if caller is not None:
                caller._callees.append((self, len(self._calls) - 1))
            return result

        return cast(F, recording)

    def _attributes(self) -> list[Any]:
        records = "_calls", "_callees", "_known_parts"
        return [value for name, value in vars(self).items() if name not in records]

    def _contents(self) -> Any:
        """A layer that it calls from within a function is known from the calls alone."""
        return [self._attributes(), [call.callees for call in self._current_calls()]]

    def _parts(self) -> tuple[Any, ...]:
        """The layers, functions and variables in its own attributes."""
        parts = parts_in(self._attributes())
        return tuple(x for x in parts if not isinstance(x, ng.Op) or x.is_trainable)

    def _notice_changes(self) -> None:
        """Begin a new version if its parts are not those that it left."""
        parts = self._parts()
        known = parts if self._known_parts is None else self._known_parts
        if list(map(id, parts)) != list(map(id, known)):
            self._version, self._known_parts = self._version + 1, parts
            old = set(map(id, known))
            for holder in holders_in([x for x in parts if id(x) not in old]):
                if isinstance(holder, SubGraph) and self._is_frozen and holder._is_frozen is None:
                    holder._is_frozen = False  # a new head in a frozen model is there to be trained

    def _current_calls(self) -> list[Application]:
        """Those since which neither it nor any layer that they called has been changed."""
        noticed: set[int] = set()

        def is_current(layer: SubGraph, call: Application) -> bool:
            if id(layer) not in noticed:
                noticed.add(id(layer))
                layer._notice_changes()
            return call.version == layer._version and all(
                is_current(callee, callee._calls[number]) for callee, number in call.callees
            )

        return [call for call in self._calls if is_current(self, call)]

    def _calls_in_force(self) -> list[Application]:
        """The current calls or, until there is one again, the former ones."""
        return self._current_calls() or list(self._calls)

    def _storage_from_init(self) -> list[Storage]:
        """What its `__init__` made, also in the layers inside it that have not been called."""
        made = self._constructed
        layers = [x for x in holders_in(self) if isinstance(x, SubGraph) and not x.initialized]
        held = [op for layer in layers for op in layer._own_ops()]
        ops = ordered(held, lambda op: op.args if op.serial in made else ())
        return [op for op in ops if isinstance(op, Storage) and op.serial in made]

    def freeze(self) -> Self:
        """Make optimizers that are called later leave its variables alone, and return it.

        This covers the layers inside it, and the weights that it has yet to make, but no layer
        that is put into it later.
        """
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Undo `freeze`, also for a part of a frozen layer, and return it."""
        return self._set_frozen(False)

    def _set_frozen(self, is_frozen: bool) -> Self:
        for holder in holders_in(self):
            if isinstance(holder, SubGraph):
                holder._notice_changes()
                holder._is_frozen, holder._known_parts = is_frozen, holder._parts()
                for op in (*holder._own_ops(), *holder.variables.values()):
                    if op.is_trainable:
                        op.is_frozen = is_frozen
        return self

    def _own_ops(self) -> Iterator[ng.Op]:
        return _ops_in(self._attributes())

    def __getstate__(self) -> Any:
        """A copy's weights start from the transformer's, so it must be clear which that is."""
        for op in self._own_ops():
            if isinstance(op, Storage) and _unclear(op):
                gc.collect()  # a transformer that the user has dropped may linger in a cycle
                if reason := _unclear(op):
                    problem = f"{self.name}: cannot copy {op!r}, since {reason[0]}"
                    raise ValueError(report(problem, remedy=reason[1]))
        return super().__getstate__()

    @property
    def variables(self) -> dict[str, ng.Op]:
        """Its trainable variables, with those of the layers inside it, oldest first."""
        found: set[ng.Op] = set()
        layers = [self] if self._calls else []
        for layer in layers:  # the list grows by the parts of those that have been changed
            calls = layer._current_calls()
            for call in calls:
                found.update(
                    x for x in call.reached() if x.is_trainable and x not in call.arguments
                )
            if not calls or len(calls) < len(layer._calls):
                parts = layer._parts()
                found.update(x for x in parts if isinstance(x, ng.Op))
                layers += [x for x in parts if isinstance(x, SubGraph) and x not in layers]
        return self._keyed(sorted(found, key=lambda op: op.serial))

    @property
    def inputs(self) -> dict[str, ng.Op]:
        """The placeholders and the outside ops that it computes with."""
        return self._select(Application.is_input)

    @property
    def outputs(self) -> dict[str, ng.Op]:
        """The ops that its calls returned."""
        return self._keyed(op for call in self._calls_in_force() for op in call.results)

    @property
    def side_effects(self) -> dict[str, ng.Op]:
        """The assignments that run when its outputs are computed."""
        return self._select(lambda call, op: isinstance(op, Assign) and op.serial >= call.since)

    def _select(self, wanted: Callable[[Application, ng.Op], bool]) -> dict[str, ng.Op]:
        found = {op for call in self._calls_in_force() for op in call.reached() if wanted(call, op)}
        return self._keyed(sorted(found, key=lambda op: op.serial))

    def _keyed(self, ops: Iterable[ng.Op]) -> dict[str, ng.Op]:
        keyed: dict[str, ng.Op] = {}
        for op in ops:
            key = op.name.removeprefix(within(self.scope, ""))
            while keyed.setdefault(key, op) is not op:  # an outside op may have an inside name
                key += "'"
        return keyed
