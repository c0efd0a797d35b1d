"""Nested tuples, lists and dicts of ops. None is a tree without leaves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from axgraph.errors import report


def is_branch(tree: Any) -> bool:
    return isinstance(tree, Mapping | tuple | list)


def leaves(tree: Any) -> list[Any]:
    if is_branch(tree):
        branches = tree.values() if isinstance(tree, Mapping) else tree
        return [leaf for branch in branches for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, new_leaves: Iterable[Any], lists: type = list) -> Any:
    """A tree built like `tree`, from `new_leaves` in order. Its lists become `lists`."""
    return _rebuilt(tree, iter(new_leaves), lists)


def _rebuilt(tree: Any, new_leaves: Iterator[Any], lists: type) -> Any:
    if isinstance(tree, Mapping):
        return {key: _rebuilt(branch, new_leaves, lists) for key, branch in tree.items()}
    if not is_branch(tree):
        return None if tree is None else next(new_leaves)
    branches = [_rebuilt(branch, new_leaves, lists) for branch in tree]
    return getattr(type(tree), "_make", lists if isinstance(tree, list) else tuple)(branches)


def paired(first: Any, second: Any, problem: str, roles: tuple[str, str]) -> list[tuple[Any, Any]]:
    """The leaves of two trees that are built alike, in the first one's order. None counts as one.

    Trees that differ raise `problem`, and are shown under their `roles`.
    """
    if isinstance(first, Mapping) and isinstance(second, Mapping) and first.keys() == second.keys():
        branches = [(first[key], second[key]) for key in first]
    elif all(isinstance(tree, tuple | list) for tree in (first, second)) and len(first) == len(
        second
    ):
        branches = list(zip(first, second, strict=True))
    elif is_branch(first) or is_branch(second):
        raise ValueError(report(problem, f"{roles[0]}: {first!r}", f"{roles[1]}: {second!r}"))
    else:
        return [(first, second)]
    return [pair for branch in branches for pair in paired(*branch, problem, roles)]
