"""Record that an optimisation looked at a candidate and declined, as LLVM's remarks do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from axgraph.ir.nodes import Node


class Missed(NamedTuple):
    """Why a kernel is off the fast path. `kind` names what it lacks."""

    kind: str
    reason: str


class Declined(NamedTuple):
    """`kind` names the optimisation. `origins` are those of the work that went without it."""

    kind: str
    reason: str
    origins: tuple[Any, ...]


_RECORD: ContextVar[dict[Declined, None] | None] = ContextVar("axgraph_remarks", default=None)


def decline(kind: str, reason: str, affected: Iterable[Node]) -> None:
    """The first of the `affected` nodes gives the remark its line, and all give it its cost."""
    if (record := _RECORD.get()) is not None:
        origins = dict.fromkeys(node.origin for node in affected if node.origin is not None)
        record[Declined(kind, reason, tuple(origins))] = None


@contextmanager
def recording() -> Iterator[dict[Declined, None]]:
    """Yields an ordered set, which gains what is declined within the block."""
    record: dict[Declined, None] = {}
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)
