"""Compute a large, cheap value again in each kernel that needs it, instead of storing it.

A normalised activation, for one, is a few operations away from a tensor that is stored anyway.
"""

from __future__ import annotations

from axgraph.ir import functions, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.symbolic import typical
from axgraph.plan.groups import Group, Groups
from axgraph.plan.work import Breakdown, Work
from axgraph.target import Target

_HIGHEST_COST = 20
_READS_A_WRITE = 2  # what storing a tensor costs, in passes that read one


def recompute_cheap_values(
    breakdown: Breakdown, groups: Groups, target: Target
) -> dict[Work, Work]:
    """Add copies of the work to the groups that use it. Returns each copy's original."""
    users: dict[Work, list[Work]] = {item: [] for item in breakdown.work}
    in_memory = {maker for item in breakdown.work for maker in item.finished}
    for item in breakdown.work:
        for maker in item.fusable:
            users[maker].append(item)
    overwritten = {
        old for _, old in breakdown.overwrites if typical(old.nbytes) >= target.within_cache
    }
    unstored: set[Work] = set()
    originals: dict[Work, Work] = {}
    for item in list(breakdown.work):
        if item in in_memory or item.kind != "compute" or item.node in breakdown.accesses:
            continue
        others = dict.fromkeys(groups.of[user] for user in users[item])
        others.pop(groups.of[item], None)
        if others:
            if typical(item.node.nbytes) < target.within_cache:
                continue
            recipe = _recipe(item, unstored)
            if recipe is None or _extra_reads(recipe, list(others)) > _READS_A_WRITE:
                continue
            if any(node in overwritten for step in recipe for node in step.reads):
                continue  # reading it later would keep it from being updated in place
            for group in others:
                present = {member.node for member in group.members if member.kind == "compute"}
                for step in (step for step in recipe if step.node not in present):
                    copy = Work("compute", step.node, step.space, reads=step.reads)
                    group.members.append(copy)
                    groups.of[copy], originals[copy] = group, step
        unstored.add(item)
    breakdown.work += originals
    transient = {item.node for item in unstored}
    for group in dict.fromkeys(groups.of[item] for pair in originals.items() for item in pair):
        _drop_unused(group, transient)
    return originals


def _recipe(item: Work, unstored: set[Work]) -> list[Work] | None:
    """The work that makes the item's value from what is in memory, if it is cheap."""
    recipe, pending, cost = {item: None}, [item], 0
    while pending:
        step = pending.pop()
        if not isinstance(step.node, nodes.Map):
            return None
        cost += functions.cost(step.node.function)
        if cost > _HIGHEST_COST:
            return None
        fresh = [maker for maker in step.fusable if maker in unstored and maker not in recipe]
        recipe.update(dict.fromkeys(fresh))
        pending += dict.fromkeys(fresh)
    return list(recipe)


def _extra_reads(recipe: list[Work], groups: list[Group]) -> int:
    size, made = typical(recipe[0].node.size), {step.node for step in recipe}
    large = {x for step in recipe for x in step.reads if 2 * typical(x.size) >= size} - made
    already = ({node for member in group.members for node in member.reads} for group in groups)
    return sum(len(large - read) - 1 for read in already)


def _drop_unused(group: Group, unstored: set[Node]) -> None:
    computed = {member.node for member in group.members if member.kind == "compute"}
    roots = [x.node for x in group.members if x.kind == "copy" or x.node not in unstored]
    needed = set(ordered(roots, lambda node: node.args if node in computed else ()))
    group.members = [member for member in group.members if member.node in needed]
