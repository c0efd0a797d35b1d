"""Groups of work, and the order among them, which stays free of cycles as they merge."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from axgraph.plan.work import Work

_LONGEST_SEARCH = 2000  # groups visited before a merge is given up, to keep planning near linear


@dataclass(eq=False)
class Group:
    """Work that becomes one step. Dicts serve as ordered sets, so that plans repeat exactly."""

    members: list[Work]
    place: int
    before: dict[Group, None] = field(default_factory=dict)
    after: dict[Group, bool] = field(default_factory=dict)  # true: it reads ours from memory


class Groups:
    """A graph of groups that keeps a topological order, as in Pearce and Kelly's algorithm."""

    def __init__(self, work: Iterable[Work]) -> None:
        """`work` comes with each item after those that it needs."""
        self.of: dict[Work, Group] = {}
        # Pairs with a step between them. That holds until either grows, perhaps by that very step.
        self._apart: set[tuple[Group, Group, int]] = set()
        for item in work:
            self.add(item)

    def add(self, item: Work) -> Group:
        group = self.of[item] = Group([item], len(self.of))
        for earlier in item.fusable:
            _connect(self.of[earlier], group, False)
        for earlier in item.finished:
            _connect(self.of[earlier], group, True)
        return group

    def merge(self, first: Group, second: Group) -> bool:
        """Make the two one, unless something must run between them."""
        if first.place > second.place:
            first, second = second, first
        pair = first, second, len(first.members) + len(second.members)
        if first.after.get(second) or pair in self._apart:
            return False
        keep, drop = sorted((first, second), key=lambda g: -len(g.members) - len(g.after))
        if all(group.place >= second.place for group in first.after):
            keep.place = second.place
        elif all(group.place <= first.place for group in second.before):
            keep.place = first.place
        else:
            descendants = _between(first, second, lambda group: group.after, _LONGEST_SEARCH)
            if descendants is None:
                self._apart.add(pair)
                return False
            ancestors = _between(second, first, lambda group: group.before, _LONGEST_SEARCH)
            if ancestors is None:
                return False
            _reorder([*ancestors, drop, keep, *descendants])
        keep.members += drop.members
        self.of.update(dict.fromkeys(drop.members, keep))
        for group in drop.before:
            _connect(group, keep, group.after.pop(drop))
        for group, through_memory in drop.after.items():
            del group.before[drop]
            _connect(keep, group, through_memory)
        return True

    def require(self, first: Group, second: Group) -> bool:
        """Make `first` run before `second`, unless it needs `second`."""
        if first.place > second.place:
            descendants = _between(second, first, lambda group: group.after, len(self.of))
            if descendants is None or first in second.after:
                return False
            ancestors = _between(first, second, lambda group: group.before, len(self.of))
            _reorder([*(ancestors or ()), first, second, *descendants])
        _connect(first, second, True)
        return True

    def scheduled(self, priority: Callable[[Group], Any]) -> list[Group]:
        """A topological order that takes, of the groups that are ready, the lowest priority."""
        waiting = {group: len(group.before) for group in self.of.values()}
        ready = [(priority(g), g.place, g) for g, count in waiting.items() if not count]
        heapq.heapify(ready)
        order = []
        while ready:
            order.append(heapq.heappop(ready)[2])
            for group in order[-1].after:
                waiting[group] -= 1
                if not waiting[group]:
                    heapq.heappush(ready, (priority(group), group.place, group))
        assert len(order) == len(waiting)
        return order


def _connect(first: Group, second: Group, through_memory: bool) -> None:
    if first is not second:
        first.after[second] = through_memory or first.after.get(second, False)
        second.before[first] = None


def _between(
    start: Group, end: Group, neighbours: Callable[[Group], Iterable[Group]], limit: int
) -> list[Group] | None:
    """What `start` reaches among the groups placed between the two, in order of place.

    None if one of those reaches `end`, or if there are more than `limit`.
    """
    low, high = sorted((start.place, end.place))
    found = {group: None for group in neighbours(start) if low < group.place < high}
    pending = list(found)
    while pending:
        for group in neighbours(pending.pop()):
            if group is end or len(found) > limit:
                return None
            if low < group.place < high and group not in found:
                found[group] = None
                pending.append(group)
    return sorted(found, key=lambda group: group.place)


def _reorder(groups: list[Group]) -> None:
    """Deal the groups' own places out again, in the order of the list."""
    for group, place in zip(groups, sorted(group.place for group in groups), strict=True):
        group.place = place
