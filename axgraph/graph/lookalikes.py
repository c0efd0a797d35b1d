"""Warnings about operands whose axes look alike, but are not taken to be the same."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from axgraph.axes import Axis
from axgraph.errors import AxisWarning, Location, warn
from axgraph.graph.calls import CallResult
from axgraph.graph.loops import ScanResult, Stacked
from axgraph.graph.matching import operand_rows
from axgraph.graph.op import Op
from axgraph.graph.regions import Parameter
from axgraph.graph.roles import apparent_role, check_flags
from axgraph.graph.sources import Arange, Constant, Random
from axgraph.graph.views import Rename, Reshape

_POSITIONS = ""  # stands for `arange` among the labels of axes, which are never empty
_KEYBOARD_ROWS = "qwertyuiop asdfghjkl zxcvbnm"


def check_operands(what: str, operands: Sequence[Op], at: Location) -> None:
    """Check the operands of an elementwise op: their axes' roles, and axes that look alike."""
    check_flags(what, operands, at)
    check_outer(what, operands, at, "write x, y = ng.outer(x, y) first")


def check_outer(what: str, operands: Sequence[Op], at: Location, spelling: str) -> None:
    """`spelling` says how to ask for every combination of two axes."""
    for x, y in itertools.combinations(operands, 2):
        for ours, theirs in _equally_long(x, y):
            if len(operands) > 2 and any(ours in z.axes and theirs in z.axes for z in operands):
                continue
            if _were_made_together(ours, theirs) or _have_different_roles(ours, theirs):
                continue
            if _are_related(x, ours, y, theirs):
                continue
            alike = "both of a fed length" if ours.length is None else "equally long"
            problem = (
                f"{what}: axes {ours.label!r} and {theirs.label!r} are {alike} "
                "but different, so the result has both"
            )
            remedy = f"If they are one axis, give it one name. If both are meant, {spelling}."
            warn(AxisWarning, problem, *operand_rows([x, y]), remedy=remedy, at=at)
            return


def _equally_long(x: Op, y: Op) -> list[tuple[Axis, Axis]]:
    """The pairs of one length, or of none, of which each operand lacks one."""
    left, right = {axis.label: axis for axis in x.axes}, []
    for axis in y.axes:
        if left.pop(axis.label, None) is None:
            right.append(axis)
    return [(a, b) for a in left.values() for b in right if a.length == b.length]


def _were_made_together(first: Axis, second: Axis) -> bool:
    """Whether one call of `make_axes` named both, which shows that they are meant to differ."""
    names = {first.name, second.name}
    return len(names) == 2 and (names <= first._made_with or names <= second._made_with)


def _have_different_roles(first: Axis, second: Axis) -> bool:
    """Whether one is the batch or recurrent axis, and the other's name does not resemble it."""
    roles = _role(first), _role(second)
    if not any(roles):
        return False
    for role, other in zip(roles, (second, first), strict=True):
        is_denied = other._has_flags and _role(other) != role
        if role and role == apparent_role(other) and not is_denied:
            return False
    return not _resemble(first.name.lower(), second.name.lower())


def _role(axis: Axis) -> str | None:
    return "batch" if axis.is_batch else "recurrent" if axis.is_recurrent else None


def _resemble(first: str, second: str) -> bool:
    """Whether two names differ only by decoration, as `N` and `N2` do, or by a slip of the hand."""
    ours, theirs = (re.sub(r"[\W\d_]|(.)(?=\1)", "", name) for name in (first, second))
    if min(len(ours), len(theirs)) < 3:
        return ours == theirs != ""
    return ours[0] == theirs[0] and _is_a_slip(*sorted((ours, theirs), key=len))


def _is_a_slip(short: str, long: str) -> bool:
    """Whether letters changed places, one was left out, or the key beside one was hit."""
    if len(short) < len(long):
        return any(long[:k] + long[k + 1 :] == short for k in range(len(long)))
    changed = [a + b for a, b in zip(short, long, strict=True) if a != b]
    if len(changed) == 1:
        return changed[0] in _KEYBOARD_ROWS or changed[0][::-1] in _KEYBOARD_ROWS
    return sorted(short) == sorted(long)


def _are_related(x: Op, ours: Axis, y: Op, theirs: Axis) -> bool:
    """Whether one of the axes counts positions, or they are one axis under two names."""
    if ours.extent is theirs.extent and ours.name != theirs.name:
        return True
    second = _ancestry(y, theirs.label)
    if _POSITIONS in second or not _ancestry(x, ours.label).isdisjoint({_POSITIONS, *second}):
        return True
    return (
        ours.is_flattened
        and theirs.is_flattened
        and ours.axes.lengths == theirs.axes.lengths
        and all(_are_related(x, a, y, b) for a, b in zip(ours.axes, theirs.axes, strict=True))
    )


def _ancestry(op: Op, label: str) -> frozenset[str]:
    """The labels that `op`'s axis has had. Ops keep the answers, so all searches are linear."""
    stack: list[tuple[Op, str, list[tuple[Op, str]] | None]] = [(op, label, None)]
    while stack:
        user, own, sources = stack.pop()
        if sources is not None:
            found = {own, *_known_at_the_source(user, own)}
            for arg, name in sources:
                is_a_part = name != own and isinstance(user, Reshape)  # and so not the same axis
                found |= arg.ancestry[name] & {_POSITIONS} if is_a_part else arg.ancestry[name]
            user.ancestry = {**user.ancestry, own: frozenset(found)}
        elif own not in user.ancestry:
            sources = _sources(user, own)
            stack.append((user, own, sources))
            stack += [(arg, name, None) for arg, name in sources]
    return op.ancestry[label]


def _known_at_the_source(op: Op, label: str) -> Iterable[str]:
    """The ancestry of an axis that `op` was made on, with no operand to follow it through."""
    if isinstance(op, Arange) and op.is_users:
        return [_POSITIONS]
    if isinstance(op, Random) or (isinstance(op, Constant) and not op.value.ndim):
        return op.axes[op.axes.index(label)]._stands_for if label in op.axes else ()
    return ()


def _sources(op: Op, label: str) -> list[tuple[Op, str]]:
    """The ops from which `op` has the axis `label`, each with its own label for it."""
    args: Sequence[Op] = op.args
    if isinstance(op, Rename):
        pairs = zip(op.axes, args[0].axes, strict=True)
        return [(args[0], old.label) for new, old in pairs if new.label == label]
    if isinstance(op, Reshape) and not _carries(args[0], label):
        return [(args[0], old.label) for old in args[0].axes - op.axes]
    if isinstance(op, Parameter):
        args = () if op.source is None else (op.source,)
    elif isinstance(op, CallResult):
        args = op.call.args
    elif isinstance(op, ScanResult):
        args = (*op.scan.args, *op.scan.updates, *([op.inner] if isinstance(op, Stacked) else ()))
    return [(arg, label) for arg in args if _carries(arg, label)]


def _carries(op: Op, label: str) -> bool:
    """A flattened axis carries its components through a reshape."""
    return any(a.label == label or (a.is_flattened and label in a.axes) for a in op.axes)
