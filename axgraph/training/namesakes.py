"""Which tensor of a file belongs to which of a model, where several have one name.

They pair in the order in which they were made, unless the lines that made them say otherwise. The
graph then has a veto. It never reorders by itself: it may see only some of a network's layers,
and half a swap is worse than none.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from axgraph.errors import report
from axgraph.graph import Storage
from axgraph.support.files import PathLike
from axgraph.training.checkpoint_file import refusal
from axgraph.training.traits import Traits, grouped

_REMEDY = (
    "If the same lines made a model twice, as a notebook's cell may, and both are still in use,\n"
    "pass only=model with if_ambiguous='last', or make a new transformer with each model.\n"
    "Layers that are meant to differ need different names, as in name='actor'. To load this file,\n"
    "make and call them as the program that saved it did, or pass if_ambiguous='first' to pair\n"
    "them in the order of their first calls."
)


def checked_choice(if_ambiguous: str) -> str:
    if if_ambiguous not in ("raise", "first", "last"):
        problem = f"if_ambiguous must be 'raise', 'first' or 'last', not {if_ambiguous!r}"
        raise ValueError(report(problem))
    return if_ambiguous


@dataclass
class Matcher:
    """Pairs the model's keys, `ours`, with the file's, `theirs`. Both come oldest first.

    Attributes:
        wanted: The model's tensors that are to be loaded, by key.
        fits: Whether the file's tensor, the second key, has the shape of the model's.
        hints: The file's key for some of the model's, for when nothing else decides.
    """

    path: PathLike
    ours: Mapping[str, Traits]
    theirs: Mapping[str, Traits]
    wanted: Mapping[str, Storage]
    fits: Callable[[str, str], bool]
    if_ambiguous: str
    hints: Mapping[str, str] = field(default_factory=dict)

    def pairs(self, known: Mapping[str, str] | None = None) -> dict[str, str]:
        """The file's key for each of the model's that has one. Raises if a wanted one is unsure.

        The pairs that are `known` already are among them.
        """
        self._doubts: list[str] = []
        self._trained = {traits.owner for traits in self.theirs.values()}
        saved = grouped(self.theirs, lambda key: self.theirs[key][:2])
        found = dict(known or {})
        # A variable is older than its optimizer state, and so is paired before it.
        for (name, owner), ours in grouped(self.ours, lambda key: self.ours[key][:2]).items():
            if owner is None or owner in found:
                found |= self._pair(ours, saved[name, owner and found[owner]])
        if self._doubts:
            problem = "is ambiguous: it cannot tell which of its tensors belong to which here"
            raise refusal(self.path, problem, *self._doubts, remedy=_REMEDY)
        return found

    def _pair(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        if len(ours) == len(theirs) == 1:
            return {ours[0]: theirs[0]}
        ours_by_line = _by_line(ours, self.ours)
        theirs_by_line = _by_line(theirs, self.theirs)
        shared = ours_by_line.keys() & theirs_by_line.keys()
        alike = self._split(ours, theirs, lambda t: frozenset(shared.intersection(t.lines)))
        places = ((ours_by_line[line], theirs_by_line[line]) for line in shared)
        if len(ours) == len(theirs) and all(a <= b or b <= a for a, b in places):  # none moved
            found = dict(zip(ours, theirs, strict=True))
        else:
            found = {}
            for some, others in alike:
                found |= self._pair_alike(some, others)
            found |= self._pair_rest(ours, theirs, found)
        if disputed := self._disputed(found, [some for some, _ in alike]):
            if self.if_ambiguous != "raise":
                return self._from_one_end(ours, theirs)
            for key in disputed:
                self._doubt(key, [other for other in theirs if other in disputed.values()])
        return found

    def _split(
        self, ours: list[str], theirs: list[str], label: Callable[[Traits], Hashable]
    ) -> list[tuple[list[str], list[str]]]:
        """Both sides' keys for each label that the model has."""
        saved = grouped(theirs, lambda key: label(self.theirs[key]))
        own = grouped(ours, lambda key: label(self.ours[key]))
        return [(keys, saved[value]) for value, keys in own.items()]

    def _pair_alike(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        """Pair tensors that the same lines made."""
        if len(ours) == len(theirs):
            return dict(zip(ours, theirs, strict=True))
        found: dict[str, str] = {}
        for some, others in self._split(ours, theirs, lambda t: t.inputs):
            found |= self._in_order(some, others)
        return found | self._in_order(_without(ours, found), _without(theirs, found.values()))

    def _in_order(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        """All of the fewer, if there is a reason to pass over the others; otherwise none."""
        trained = [key for key in theirs if key in self._trained]
        if len(ours) > len(theirs):
            ours = [key for key in ours if key in self.wanted]
        elif len(trained) == len(ours) and trained == theirs[: len(ours)]:  # as with a target net
            theirs = trained
        if len(ours) == len(theirs):
            return dict(zip(ours, theirs, strict=True))
        if self.if_ambiguous != "raise":
            return self._from_one_end(ours, theirs)
        return {key: self.hints[key] for key in ours if self.hints.get(key) in theirs}

    def _pair_rest(
        self, ours: list[str], theirs: list[str], found: Mapping[str, str]
    ) -> dict[str, str]:
        """Pair what the lines left over with its own key, if nothing else that is left would do."""
        usual = dict(zip(ours, theirs, strict=False))
        some, others = _without(ours, found), _without(theirs, found.values())
        if self.if_ambiguous != "raise":
            return self._from_one_end(some, others)
        fitting = {key: [other for other in others if self.fits(key, other)] for key in some}
        rest = {}
        for key, candidates in fitting.items():
            rivals = [rival for rival in some if usual.get(key) in fitting[rival]]
            if candidates == [usual.get(key)] and rivals == [key]:
                rest[key] = usual[key]
            elif candidates:
                self._doubt(key, candidates)
            elif usual.get(key) in others and not rivals:
                rest[key] = usual[key]  # so that the error gives both shapes
        return rest

    def _from_one_end(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        step = -1 if self.if_ambiguous == "last" else 1
        return dict(zip(ours[::step], theirs[::step], strict=False))

    def _disputed(self, found: Mapping[str, str], alike: list[list[str]]) -> dict[str, str]:
        """The pairs that seem to have changed places. `alike` groups the keys by their lines."""
        pairs = {key: (self.ours[key], self.theirs[other]) for key, other in found.items()}
        keys = _swapped({key: (a.inputs, b.inputs) for key, (a, b) in pairs.items()})
        keys |= _swapped({key: (a.uses, b.uses) for key, (a, b) in pairs.items()})
        positions = {key: (a.position, b.position) for key, (a, b) in pairs.items()}
        for group in alike:  # results are reordered freely, so that counts for less than lines
            keys |= _swapped({key: positions[key] for key in group if key in positions})

        # Layers that one line makes, as a loop does, must also have kept their order of making.
        unedited = [key for key, (a, b) in pairs.items() if a.layer_lines[:1] == b.layer_lines[:1]]
        siblings = grouped(unedited, lambda key: tuple(tuple(t.layer_lines) for t in pairs[key]))
        for group in siblings.values():
            group.sort(key=lambda key: [t.layer_rank for t in pairs[key]])
            for first, second in pairwise(group):
                if pairs[first][1].layer_rank > pairs[second][1].layer_rank:
                    keys |= {first, second}
        return {key: other for key, other in found.items() if key in keys}

    def _doubt(self, key: str, candidates: Sequence[str]) -> None:
        if key in self.wanted:
            listed = " or ".join(map(repr, candidates))
            self._doubts.append(f"{key!r}, made at {self.wanted[key].location}, may be {listed}")


def _by_line(keys: Sequence[str], traits: Mapping[str, Traits]) -> dict[str, set[int]]:
    """For each line, the positions of the tensors that it helped to make."""
    positions = defaultdict(set)
    for position, key in enumerate(keys):
        for line in traits[key].lines:
            positions[line].add(position)
    return positions


def _without(keys: Iterable[str], taken: Iterable[str]) -> list[str]:
    taken = set(taken)
    return [key for key in keys if key not in taken]


def _swapped(labels: Mapping[str, tuple[str | None, str | None]]) -> set[str]:
    """Keys whose label here, the first, is another's in the file, all the way round a cycle.

    A label that merely differs says nothing: a graph for inference is not the one that trained.
    """
    moves = {key: (a, b) for key, (a, b) in labels.items() if a and b and a != b}
    swapped: set[str] = set()
    while True:
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for key in _without(moves, swapped):
            sorter.add(*moves[key])
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            swapped |= {key for key, move in moves.items() if {*move} <= {*error.args[1]}}
        else:
            return swapped
