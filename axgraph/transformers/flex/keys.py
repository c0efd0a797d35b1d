"""The names under which scales are saved, and which of a file's belongs to which tensor.

A name has two digests. The *place* is the layer, the variable that is being updated, and the axes:
what the user's program says, and no change to the library's graphs moves. The *lineage* says how
the tensor is computed from its operands, and tells the tensors of one place apart. Older files have
lineages alone. All files list their tensors in the order in which they were made.

A change to one op moves the lineage of all that follows from it. So a tensor is looked up by the
lineages that its operands had *in the file*, and the change goes no further than the op itself.
"""

from __future__ import annotations

import bisect
import hashlib
import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from axgraph import graph
from axgraph.graph import Op
from axgraph.graph.regions import original

_NAME = re.compile(r"flex/(?:([0-9a-f]{12})/)?(.*)-([0-9a-f]{12})(/exp|/sum|)#\d+", re.DOTALL)
_MOST_CANDIDATES = 32
_MOST_WITNESSES = 64


class Key(NamedTuple):
    """`part` is "" for an op's own value. `place` is "" in an older file."""

    place: str
    kind: str
    lineage: str
    part: str

    @classmethod
    def parsed(cls, name: str) -> Key | None:
        match = _NAME.fullmatch(name)
        return None if match is None else cls(*match.groups(""))

    @property
    def stem(self) -> str:
        """The name, without the number that tells twins apart."""
        return f"flex/{self.place}{'/' * bool(self.place)}{self.kind}-{self.lineage}{self.part}"


def operands(op: Op) -> Sequence[Op]:
    """Guards, and how loops hand values on, are left out of a lineage."""
    args = [] if isinstance(op, graph.Random) else map(original, op.args)
    return [x.args[1] if x.kind == "where" and "guard" in x.metadata else x for x in args]


def place_of(op: Op) -> str:
    scope = None if op.scope is None else op.scope.given_name
    return _digest(scope, op.given_name, op.metadata.get("updating"), _axis_names(op))


def lineage_of(op: Op, lineages: Mapping[Op, str]) -> str:
    """`lineages` has its operands'. Stored files depend on this very formula."""
    return _digest(op.kind, op.given_name, _axis_names(op), [lineages[x] for x in operands(op)])


def _axis_names(op: Op) -> list[str]:
    return sorted(axis.label for axis in op.axes if axis.is_named)


def _digest(*facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=6).hexdigest()


def paired(ours: Sequence[tuple[Op, Key]], theirs: Sequence[Key]) -> dict[int, int]:
    """For positions among a model's tensors, those among a file's. Both come oldest first."""
    keys = [key for _, key in ours]
    pairs: dict[int, int] = {}
    _pair_equals([key[1:] for key in keys], [key[1:] for key in theirs], pairs)
    if len(pairs) < min(len(ours), len(theirs)):
        former = _Tracer(ours, theirs, pairs).lineages()
        traced = [(key.kind, former[op], key.part) for op, key in ours]
        _pair_equals(traced, [key[1:] for key in theirs], pairs)
        _pair_by_place(keys, theirs, pairs)
        _pair_gaps(keys, theirs, pairs)
    return pairs


def _positions(
    labels: Iterable[Hashable], without: Iterable[int] = ()
) -> dict[Hashable, list[int]]:
    positions, taken = defaultdict(list), set(without)
    for k, label in enumerate(labels):
        if k not in taken:
            positions[label].append(k)
    return positions


def _pair_equals(
    ours: Sequence[Hashable], theirs: Sequence[Hashable], pairs: dict[int, int]
) -> None:
    """Twins pair in their order."""
    saved = _positions(theirs, pairs.values())
    for label, own in _positions(ours, pairs).items():
        pairs.update(zip(own, saved.get(label, ()), strict=False))


def _pair_by_place(ours: Sequence[Key], theirs: Sequence[Key], pairs: dict[int, int]) -> None:
    """Where a place has as many ops of a kind as it had, those that are left pair in order."""
    labels = [[key._replace(lineage="") for key in keys] for keys in (ours, theirs)]
    counts, saved_counts = map(Counter, labels)
    saved = _positions(labels[1], pairs.values())
    for label, own in _positions(labels[0], pairs).items():
        if counts[label] == saved_counts[label] and len(own) == len(saved.get(label, ())):  # type: ignore[index]
            pairs.update(zip(own, saved[label], strict=True))


def _pair_gaps(ours: Sequence[Key], theirs: Sequence[Key], pairs: dict[int, int]) -> None:
    """In a file without places, the gap between two paired tensors serves as one.

    What follows the last pair may be another computation altogether, so it must agree throughout.
    """
    ends = [(-1, -1), *sorted(pairs.items()), (len(ours), len(theirs))]
    taken = set(pairs.values())
    for (start, saved_start), (end, saved_end) in pairwise(ends):
        gap = range(saved_start + 1, saved_end)
        if end == start + 1 or any(k in taken or theirs[k].place for k in gap):
            continue
        own = _positions((key.kind, key.part) for key in ours[start + 1 : end])
        saved = _positions((theirs[k].kind, theirs[k].part) for k in gap)
        if end == len(ours) and own != saved:
            continue
        for kind, positions in own.items():
            if len(positions) == len(saved.get(kind, ())):
                found = {start + 1 + i: gap[j] for i, j in zip(positions, saved[kind], strict=True)}
                pairs.update(found)
                taken.update(found.values())


class _Tracer:
    """Finds the lineages that a model's ops had when a file was written.

    Where the file lacks a tensor's lineage, it tries those of the file's tensors of that kind. The
    right one shows itself: with it, the tensor's users get lineages that the file has.
    """

    def __init__(
        self, ours: Sequence[tuple[Op, Key]], theirs: Sequence[Key], pairs: Mapping[int, int]
    ) -> None:
        self._tensors = {op: key for op, key in ours if not key.part}
        self._ops = graph.ordered(self._tensors, operands)
        self._users: dict[Op, list[Op]] = defaultdict(list)
        for op in self._ops:
            for x in dict.fromkeys(operands(op)):
                self._users[x].append(op)
        self._theirs = theirs
        self._saved = {key.lineage: k for k, key in enumerate(theirs)}
        self._by_kind = _positions([key.part or key.kind for key in theirs], pairs.values())
        self._found: dict[Op, str] = {}
        for op in self._ops:
            self._found[op] = lineage_of(op, self._found)

    def lineages(self) -> dict[Op, str]:
        found, left, latest = self._found, Counter(k.lineage for k in self._theirs if not k.part), 0
        for op in sorted(self._ops, key=lambda op: op.serial):  # operands come first
            found[op] = lineage_of(op, found)
            if op in self._tensors and found[op] not in self._saved:
                found[op] = self._best(op, self._candidates(op, latest, left))
            if op in self._tensors and found[op] in self._saved:
                latest = self._saved[found[op]]
                left[found[op]] -= 1
        return found

    def _candidates(self, op: Op, latest: int, left: Counter[str]) -> list[str]:
        """The file's lineages of the same kind, those first that come next after `latest`."""
        positions = self._by_kind.get(op.kind, [])
        k = bisect.bisect(positions, latest)
        near = positions[k : k + _MOST_CANDIDATES] + positions[max(k - _MOST_CANDIDATES, 0) : k]
        keys = sorted(
            (self._theirs[k] for k in near), key=lambda key: key.place != self._tensors[op].place
        )
        return [key.lineage for key in keys if left[key.lineage] > 0]

    def _best(self, op: Op, candidates: list[str]) -> str:
        """The candidate that the most users bear out. If none does, the lineage stays."""
        return max([self._found[op], *candidates], key=lambda x: self._witnesses(op, x))

    def _witnesses(self, op: Op, lineage: str) -> int:
        """How many of the tensors that follow from `op` the file has, if that is its lineage."""
        trial = ChainMap({op: lineage}, self._found)
        witnesses, queue = set(), list(self._users[op][:_MOST_WITNESSES])
        for user in queue:  # which grows
            trial[user] = lineage_of(user, trial)
            if trial[user] in self._saved:
                witnesses.add(user)
            if user in witnesses or user not in self._tensors:
                queue += self._users[user][: _MOST_WITNESSES - len(queue)]
        return len(witnesses)
