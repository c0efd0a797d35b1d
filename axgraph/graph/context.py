"""What a new op takes from its surroundings: a scope, metadata, a source line and traces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar, cast

from axgraph.axes import NO_AXES, Axes
from axgraph.errors import Location
from axgraph.graph.names import SCOPES, NameScope, checked_name, within

F = TypeVar("F", bound=Callable[..., Any])


class Trace:
    """One run of a user's function that is to become a region of the op `kind`."""

    def __init__(self, kind: str, may_assign: bool = True) -> None:
        self.kind, self.may_assign = kind, may_assign

    def entered(self) -> AbstractContextManager[None]:
        return changed_context(traces=(*CONTEXT.get().traces, self))


class Ensembles(NamedTuple):
    """New `storage` is for one member, and has a counterpart there which has the `axes` too."""

    axes: Axes
    storage: dict[Any, Any]


class Context(NamedTuple):
    """`location` stands in for the running line. `traces` are those under way, innermost last.

    `members` are the axes of `nn.independent`, which nothing reduces by default. There are
    `ensembles` while a layer's call is built for a single member.
    """

    scope: NameScope | None = None
    metadata: Mapping[str, Any] = MappingProxyType({})
    location: Location | None = None
    traces: tuple[Trace, ...] = ()
    members: Axes = NO_AXES
    ensembles: Ensembles | None = None
    gradient_of: str | None = None  # the kind of op whose gradient is being built


MEMBER_AXES: set[str] = set()
"""The names of all axes that have been among the `members`."""

_OUTERMOST = Context()
CONTEXT: ContextVar[Context] = ContextVar("axgraph_context", default=_OUTERMOST)


@contextmanager
def changed_context(**changes: Any) -> Iterator[None]:
    token = CONTEXT.set(CONTEXT.get()._replace(**changes))
    try:
        yield
    finally:
        CONTEXT.reset(token)


@contextmanager
def name_scope(
    name: str | NameScope | None = None, reuse_scope: bool = False
) -> Iterator[NameScope]:
    """Prefix the names of the ops made inside with `name/`, and yield the scope.

    A name in use gets a numeric suffix, unless `reuse_scope` asks to enter that scope again.
    Passing a scope that was yielded before enters it again from anywhere.
    """
    if isinstance(name, NameScope):
        scope = name
    else:
        parent = CONTEXT.get().scope
        name = "scope" if name is None else checked_name(name)
        existing = SCOPES.owner(within(parent, name)) if reuse_scope else None
        scope = existing or NameScope(name, parent)
    with changed_context(scope=scope):
        yield scope


@contextmanager
def metadata(**entries: Any) -> Iterator[None]:
    """Add `entries` to the metadata of the ops made inside. The innermost value of a key wins."""
    with changed_context(metadata={**CONTEXT.get().metadata, **entries}):
        yield


def with_op_metadata(method: F) -> F:
    """Decorate a method so that the ops it makes carry its object's `metadata` dict."""

    @functools.wraps(method)
    def tagging(*args: Any, **kwargs: Any) -> Any:
        entries = getattr(args[0], "metadata", {}) if args else {}
        with metadata(**entries):
            return method(*args, **kwargs)

    return cast(F, tagging)
