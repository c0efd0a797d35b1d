"""Assignments that are each right alone, but a mistake if one directly replaces the other."""

from __future__ import annotations

from typing import NamedTuple

from axgraph.errors import report
from axgraph.graph.ordering import Ordering, Version

RIVALS = "rival_writes"
"""The metadata key under which an assignment has its `Rivals`."""


class Rivals(NamedTuple):
    """The `label` of one assignment, those of the `others`, and what the user is told."""

    label: int
    others: frozenset[int]
    problem: str
    remedy: str


def refuse_rivals(ordering: Ordering) -> None:
    for version in ordering.final.values():
        while isinstance(version, Version) and isinstance(version.before, Version):
            first, second = version.before.write, version.write
            a, b = first.metadata.get(RIVALS), second.metadata.get(RIVALS)
            if a and b and (a.label in b.others or b.label in a.others):
                details = f"one is at {first.location}", f"the other is at {second.location}"
                raise ValueError(report(a.problem, *details, remedy=a.remedy))
            version = version.before
