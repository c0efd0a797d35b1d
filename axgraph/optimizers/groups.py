"""Which variables an optimizer updates, and the settings that differ for some of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import axgraph as ng
from axgraph.errors import report
from axgraph.graph import Storage
from axgraph.graph.dtypes import is_inexact


class Group(NamedTuple):
    """`variables` is as the user gave it, since a layer may have none yet."""

    variables: Any
    settings: dict[str, Any]


def checked_groups(groups: Any, checks: Mapping[str, Callable[[Any], Any]]) -> list[Group]:
    """`checks` turns what is given for each setting that may differ into its value."""
    if isinstance(groups, Mapping) or not isinstance(groups, Iterable):
        raise ValueError(report(f"groups must be a list of dicts, not {groups!r}"))
    found = []
    for group in groups:
        if not isinstance(group, Mapping) or "variables" not in group:
            raise ValueError(report(f'each group must be a dict with "variables", not {group!r}'))
        given = dict(group)
        variables = given.pop("variables")
        if unknown := given.keys() - checks.keys():
            problem = f"this optimizer has no setting {min(map(str, unknown))!r} for a group"
            raise ValueError(report(problem, remedy=f"It has {' and '.join(checks)}."))
        if isinstance(variables, Iterable) and not isinstance(variables, Mapping | str):
            variables = list(variables)
        found.append(Group(variables, {key: checks[key](value) for key, value in given.items()}))
    return found


def settings_of(variables: Sequence[ng.Op], groups: Sequence[Group]) -> dict[ng.Op, dict[str, Any]]:
    settings: dict[ng.Op, dict[str, Any]] = {variable: {} for variable in variables}
    for group in groups:
        for variable in listed(group.variables, variables):
            own = settings.get(variable, {})
            if twice := own.keys() & group.settings.keys():
                raise ValueError(report(f"two groups give the {min(twice)} of {variable!r}"))
            own.update(group.settings)
    return settings


def listed(parts: Any, candidates: Sequence[ng.Op] = ()) -> list[ng.Op]:
    """The variables of layers, ops, and lists or dicts of those. A predicate picks `candidates`."""
    if isinstance(parts, ng.Op):
        if not (isinstance(parts, Storage) and parts.is_persistent and is_inexact(parts.dtype)):
            remedy = "Give variables with a float dtype."
            raise ValueError(report(f"an optimizer cannot update {parts!r}", remedy=remedy))
        return [parts]
    if hasattr(parts, "variables"):
        return listed(parts.variables)
    if callable(parts):
        return list(filter(parts, candidates))
    if not isinstance(parts, Iterable) or isinstance(parts, str):
        remedy = "Give variables or layers."
        raise ValueError(report(f"an optimizer cannot update {parts!r}", remedy=remedy))
    entries = parts.values() if isinstance(parts, Mapping) else parts
    return list(dict.fromkeys(op for entry in entries for op in listed(entry, candidates)))


def chosen(cost: ng.Op, variables: Any, subgraph: Any = None) -> list[ng.Op]:
    """The storage to update: what was asked for, as far as `cost` depends on it, in graph order."""
    if not isinstance(cost, ng.Op):
        raise ValueError(report(f"the cost must be an op, not {cost!r}"))
    if subgraph is not None:
        if variables is not None:
            raise ValueError(report("give either variables or subgraph, not both"))
        variables = subgraph.variables
    found = [variable for variable in cost.variables() if is_inexact(variable.dtype)]
    if variables is not None:
        wanted = set(listed(variables, found))
        found = [op for op in ng.Op.ordered_ops([cost]) if op in wanted]
    return [op for op in found if not op.is_frozen]
