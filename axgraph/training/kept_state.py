"""Optimizer state that was loaded before the training computation was added."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

import numpy as np

from axgraph.graph import Storage
from axgraph.support.files import PathLike
from axgraph.training import upgrades
from axgraph.training.checkpoint_file import Tensor, refusal
from axgraph.training.namesakes import Matcher
from axgraph.training.shapes import arranged, is_of_optimizer
from axgraph.training.traits import Traits, traits_of

_REMEDY = "To start this optimizer afresh, load the weights alone, with only=[ops or layers]."


class KeptState:
    """A file's `tensors`, which the transformer keeps until it makes the state that they are.

    `variables` has the file's key for each tensor that was loaded.
    """

    def __init__(
        self,
        path: PathLike,
        tensors: Mapping[str, Tensor],
        traits: Mapping[str, Traits],
        variables: Mapping[Storage, str],
        if_ambiguous: str,
    ) -> None:
        self._path, self.variables, self._if_ambiguous = (
            os.fspath(path),
            dict(variables),
            if_ambiguous,
        )
        self._tensors, self._traits = dict(tensors), {key: traits[key] for key in tensors}

    def __call__(self, new: Mapping[Storage, tuple[int, ...]]) -> dict[Storage, np.ndarray]:
        """Hand over the values for the optimizer state among the `new` tensors, by their shapes.

        Another kind of optimizer than the file's finds none, and starts afresh. Finding only a
        part is an error, as it is for a computation that was added before the load.
        """
        states = sorted(filter(is_of_optimizer, new), key=lambda op: op.serial)
        if not states or not self._tensors:
            return {}
        ops = {f"{op.name}#{op.serial}": op for op in states}

        def value(key: str, saved: str) -> np.ndarray | None:
            return arranged(self._tensors[saved], ops[key], new[ops[key]])

        def fits(key: str, saved: str) -> bool:
            return value(key, saved) is not None

        everything = {key: op for op, key in self.variables.items()} | ops
        traits = traits_of({op: key for key, op in everything.items()}, [])
        ours = {key: traits[key] for key in ops}
        pairs = {key: key for key in self.variables.values()}
        pairs = Matcher(self._path, ours, self._traits, ops, fits, self._if_ambiguous).pairs(pairs)
        pairs |= upgrades.refiled(everything, self._traits, pairs, fits)
        found = {op: value(key, pairs[key]) for key, op in ops.items() if key in pairs}
        if not found:
            return {}
        values = {op: array for op, array in found.items() if array is not None}
        values |= upgrades.fills(states, {*self.variables, *found})
        if missing := [f"{op.name}: not in the file" for op in states if op not in values]:
            problem = "has only a part of this optimizer's state"
            raise refusal(self._path, problem, *missing, remedy=_REMEDY)
        for key in ops.keys() & pairs.keys():
            del self._tensors[pairs[key]], self._traits[pairs[key]]
        return values

    def entries(self, keys: Mapping[Storage, str]) -> Iterable[tuple[str, Tensor, Traits]]:
        """What is left, for a new file in which the transformer's tensors have these `keys`."""
        owners = {saved: keys[op] for op, saved in self.variables.items()}
        taken = set(keys.values())
        for saved, traits in self._traits.items():
            owner = None if traits.owner is None else owners[traits.owner]
            key = name = traits.name if owner is None else f"{owner}/{traits.name}"
            number = 1
            while key in taken:
                number += 1
                key = f"{name}#{number}"
            taken.add(key)
            yield key, self._tensors[saved], traits._replace(owner=owner)
